//! `toolgate login`, and the credentials that the command line keeps.

use std::collections::BTreeMap;
use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use clap::Args;
use http::Method;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use url::Url;

use crate::rest::Client;
use toolgate_host::files::{self, print};
use toolgate_host::flags::public_url;
use toolgate_host::network::own_egress;
use toolgate_host::user;

const DEFAULT_SITE: &str = "http://127.0.0.1:8080";
const FILE: &str = "credentials.json";

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Credentials {
    /// The one that was last signed in to.
    site: Option<String>,
    api_keys: BTreeMap<String, String>,
    /// By proxy URL, for `wrap`.
    pub tokens: BTreeMap<String, String>,
}

impl Credentials {
    pub fn load() -> anyhow::Result<Self> {
        let Ok(dir) = user::config_dir() else { return Ok(Self::default()) };
        Ok(files::read_json(&dir.join(FILE))?.unwrap_or_default())
    }

    pub fn edit(change: impl FnOnce(&mut Self)) -> anyhow::Result<PathBuf> {
        let dir = user::private(user::config_dir()?)?;
        let _lock = files::lock(&dir)?;
        let mut credentials = Self::load()?;
        change(&mut credentials);
        files::write_json(&dir.join(FILE), &credentials).map(|()| dir.join(FILE))
    }
}

#[derive(Args)]
pub struct Account {
    /// The control plane [default: the one that you last signed in to, or http://127.0.0.1:8080]
    #[arg(long, env = "TOOLGATE_URL", value_name = "URL", value_parser = public_url)]
    url: Option<Url>,
    /// An API key [default: the one that `toolgate login` saved]
    #[arg(long, env = "TOOLGATE_API_KEY", hide_env_values = true, value_name = "KEY")]
    api_key: Option<String>,
    /// PEM certificates to trust, besides the system's
    #[arg(long, env = "TOOLGATE_CA_FILE", value_name = "FILE")]
    pub ca_file: Option<PathBuf>,
}

impl Account {
    fn site(&self) -> anyhow::Result<String> {
        match &self.url {
            Some(url) => Ok(url.origin().ascii_serialization()),
            None => Ok(Credentials::load()?.site.unwrap_or_else(|| DEFAULT_SITE.to_owned())),
        }
    }

    fn client_with(&self, key: &str) -> anyhow::Result<Client> {
        Client::new(own_egress(self.ca_file.clone())?, self.site()?, key)
    }

    pub fn client(&self) -> anyhow::Result<Client> {
        let site = self.site()?;
        let saved = || {
            Credentials::load()?.api_keys.remove(&site).with_context(|| {
                format!("you aren't signed in to {site}; run `toolgate login`, or give --api-key")
            })
        };
        self.client_with(&self.api_key.clone().map_or_else(saved, Ok)?)
    }
}

#[derive(Args)]
#[command(after_help = "Examples:
  toolgate login --url https://toolgate.example.com
  TOOLGATE_API_KEY=tgk_... toolgate login")]
pub struct Options {
    #[command(flatten)]
    account: Account,
}

impl Options {
    /// Makes a key for this machine, so that no password or session is kept.
    async fn key_for(&self, email: &str) -> anyhow::Result<String> {
        let password = match std::io::stdin().is_terminal() {
            true => rpassword::prompt_password("Password: ")?,
            false => user::ask("Password:").await?,
        };
        let session: Value = self
            .account
            .client_with("")?
            .send(Method::POST, "/signin", Some(json!({"email": email, "password": password})))
            .await?;
        let client = self.account.client_with(session["token"].as_str().unwrap_or_default())?;
        let made = client
            .send::<Value>(Method::POST, "/api-keys", Some(json!({"name": "Command line"})))
            .await;
        client.send::<Value>(Method::DELETE, "/session", None).await?;
        Ok(made.context("cannot make an API key")?["api_key"]
            .as_str()
            .unwrap_or_default()
            .to_owned())
    }

    async fn sign_in(&self) -> anyhow::Result<()> {
        let site = self.account.site()?;
        let given = match &self.account.api_key {
            Some(key) => key.trim().to_owned(),
            None => user::ask(&format!("Your email, or an API key from {site}/app/keys:")).await?,
        };
        let key = if given.contains('@') { self.key_for(&given).await? } else { given };
        let me: Value = self.account.client_with(&key)?.send(Method::GET, "/me", None).await?;
        let file = Credentials::edit(|saved| {
            saved.api_keys.insert(site.clone(), key);
            saved.site = Some(site);
        })?;
        print(format!(
            "Signed in to the organization {}. The key is in {}.",
            me["organization"]["name"],
            file.display()
        ));
        Ok(())
    }

    pub fn run(self) -> anyhow::Result<ExitCode> {
        toolgate_host::runtime::interruptible(self.sign_in()).map(|()| ExitCode::SUCCESS)
    }
}
