//! The operator's say over accounts: who may sign up, and how mail is sent.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::{Args, ValueEnum};
use toolgate_control_plane::accounts::SignUpRule;
use toolgate_control_plane::sign_on::Provider;
use toolgate_control_plane::{Mailer, Role};
use toolgate_host::files::read_text;

#[derive(Debug, Clone, Copy, PartialEq, ValueEnum)]
enum SignUpMode {
    Open,
    Domains,
    Invitation,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Accounts and mail")]
pub struct AccountSettings {
    /// Who may sign up [default: open, or domains where those are given]
    #[arg(long, env = "TOOLGATE_SIGNUP", value_name = "MODE")]
    signup: Option<SignUpMode>,
    /// The mail domains that may sign up, comma-separated
    #[arg(long, env = "TOOLGATE_SIGNUP_DOMAINS", value_name = "DOMAINS")]
    signup_domains: Option<String>,
    /// A JSON file that lists OpenID Connect providers, for single sign-on
    #[arg(long, env = "TOOLGATE_OIDC_FILE", value_name = "FILE")]
    oidc_file: Option<PathBuf>,
    /// How long a provider's word for someone counts, before they must sign in through it again
    #[arg(long, env = "TOOLGATE_SIGN_ON_SECONDS", default_value = "86400", value_name = "N", value_parser = clap::value_parser!(u64).range(1..=86400))]
    sign_on_seconds: u64,
    /// Whether people may sign in with a password
    #[arg(long, env = "TOOLGATE_PASSWORDS", default_value = "on", value_name = "on|off", hide_possible_values = true, action = clap::ArgAction::Set, value_parser = clap::builder::BoolishValueParser::new())]
    passwords: bool,
    /// The mail server: smtps://USER:PASSWORD@HOST, or smtp://USER:PASSWORD@HOST:587 for STARTTLS
    #[arg(long, env = "TOOLGATE_SMTP_URL", hide_env_values = true, value_name = "URL")]
    smtp_url: Option<String>,
    /// The sender of that mail
    #[arg(
        long,
        env = "TOOLGATE_MAIL_FROM",
        default_value = "Toolgate <toolgate@localhost>",
        value_name = "ADDRESS"
    )]
    mail_from: String,
}

impl AccountSettings {
    /// `host` is the name that it greets the server with.
    pub fn mailer(
        &self,
        host: Option<&str>,
        ca_file: Option<&std::path::Path>,
    ) -> anyhow::Result<Option<Mailer>> {
        let Some(url) = self.smtp_url.as_deref().filter(|url| !url.is_empty()) else {
            return Ok(None);
        };
        let trusted =
            ca_file.map(toolgate_egress::read_certificates).transpose()?.unwrap_or_default();
        Mailer::new(url, &self.mail_from, host, trusted.iter().map(|der| der.to_vec()))
            .map(Some)
            .map_err(anyhow::Error::msg)
    }

    pub fn sign_on_lifetime(&self) -> Duration {
        Duration::from_secs(self.sign_on_seconds)
    }

    pub fn has_passwords(&self) -> bool {
        self.passwords
    }

    pub fn providers(&self) -> anyhow::Result<Vec<Provider>> {
        let read = |path: &PathBuf| {
            serde_json::from_str(&read_text(path)?)
                .with_context(|| format!("{} is no list of providers", path.display()))
        };
        let providers: Vec<Provider> =
            self.oidc_file.as_ref().map(read).transpose()?.unwrap_or_default();
        ensure!(
            self.passwords || !providers.is_empty(),
            "with TOOLGATE_PASSWORDS off, TOOLGATE_OIDC_FILE must list a provider"
        );
        for (index, Provider { id, roles, organization, .. }) in providers.iter().enumerate() {
            let is_plain = !id.is_empty()
                && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
            ensure!(
                is_plain && providers[..index].iter().all(|other| other.id != *id),
                "a provider's id must be its own, in letters, digits and hyphens: `{id}`"
            );
            ensure!(
                roles.is_empty() != organization.is_some(),
                "the provider `{id}` needs both `roles` and `organization`, or neither"
            );
            ensure!(
                !providers.iter().any(|other| other.contradicts(&providers[index])),
                "the provider `{id}` shares a client with another, so they must agree on `trusts_addresses`"
            );
            if !roles.is_empty() && !roles.values().any(|role| *role == Role::Admin) {
                tracing::warn!(
                    "no group of the provider `{id}` is given the role admin, so it makes nobody one"
                );
            }
        }
        Ok(providers)
    }

    pub fn sign_up_rule(&self) -> anyhow::Result<SignUpRule> {
        let listed = self.signup_domains.as_deref().unwrap_or_default().split(',');
        let domains = listed.map(|domain| domain.trim().trim_start_matches('@').to_lowercase());
        let domains: Vec<_> = domains.filter(|domain| !domain.is_empty()).collect();
        let mode = self.signup.unwrap_or(if domains.is_empty() {
            SignUpMode::Open
        } else {
            SignUpMode::Domains
        });
        ensure!(
            domains.is_empty() != (mode == SignUpMode::Domains),
            "TOOLGATE_SIGNUP=domains and TOOLGATE_SIGNUP_DOMAINS go together"
        );
        if mode == SignUpMode::Domains && self.passwords && self.mailer(None, None)?.is_none() {
            tracing::warn!(
                "with no TOOLGATE_SMTP_URL addresses can't be verified, so only invitations and single sign-on admit people"
            );
        }
        Ok(match mode {
            SignUpMode::Open => SignUpRule::Open,
            SignUpMode::Domains => SignUpRule::Domains(domains),
            SignUpMode::Invitation => SignUpRule::Invitation,
        })
    }
}
