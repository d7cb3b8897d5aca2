//! A server's place in the organization: the team URL that leads to it, or a request for one.

use anyhow::{Context, bail, ensure};
use http::Method;
use serde::Deserialize;
use serde_json::{Value, json};
use toolgate_core::ids::GrantId;
use toolgate_core::masking::{
    has_unnamed_key, is_secret_setting, with_fingerprints, without_secrets,
};
use toolgate_core::token::Token;
use toolgate_host::user;
use toolgate_risk::Preset;

use super::plan::{Guard, Plan};
use crate::configs::{Entry, Target, package_of};
use crate::login::Credentials;
use crate::rest::{Client, UnknownKey};

pub struct Team {
    client: Client,
    /// What the deployment's proxy URLs start with.
    proxies: String,
    /// The key is an admin's, so it accepts its own requests.
    pub is_admin: bool,
}

#[derive(Clone, Deserialize)]
pub struct TeamUrl {
    id: String,
    pub url: String,
    pub name: String,
    pub toolbox_id: Option<String>,
    /// A member isn't told.
    pub policy_name: Option<String>,
    pub mode: Option<String>,
    access: String,
}

#[derive(Deserialize)]
pub struct Found {
    pub grant: Option<TeamUrl>,
    pub server_id: Option<String>,
}

/// What the organization is told of a server. None of it is a secret.
fn described(name: &str, target: &Target) -> Value {
    match target {
        Target::Command { words, .. } => json!({"name": name, "package": package_of(words)}),
        Target::Remote { url, .. } => json!({"name": name, "url": without_secrets(url)}),
    }
}

/// A parameter of its URL comes from the environment, and isn't one of those that are left out.
fn has_own_value(entry: &Entry) -> bool {
    let written = entry.url_key().and_then(|key| entry.fields[key].as_str()).unwrap_or_default();
    let mut pairs = written.split(['?', '&']).skip(1).filter_map(|pair| pair.split_once('='));
    pairs.any(|(name, value)| value.contains("${") && !is_secret_setting(name))
}

impl Team {
    pub async fn of(client: Client) -> anyhow::Result<Self> {
        let me: Value = client.send(Method::GET, "/me", None).await.map_err(|error| {
            if error.is::<UnknownKey>() {
                error.context("run `toolgate login` again")
            } else {
                error
            }
        })?;
        let proxies = format!("{}/mcp/", me["gateway_url"].as_str().unwrap_or_default());
        Ok(Self { is_admin: me["role"] == "admin", proxies, client })
    }

    pub async fn find(&self, name: &str, target: &Target) -> anyhow::Result<Found> {
        let mut wanted = described(name, target);
        if let Target::Remote { url, .. } = target {
            // The control plane can match a key without being told it.
            wanted["url"] = json!(with_fingerprints(url));
        }
        self.client.send(Method::POST, "/servers/find", Some(wanted)).await
    }

    /// Gives the request's id.
    async fn request(&self, plan: &Plan<'_>) -> anyhow::Result<String> {
        let mut request = described(&plan.entry.name, &plan.target);
        match &plan.target {
            Target::Command { .. } => request["tools"] = json!(plan.tools),
            Target::Remote { url, .. } => ensure!(
                self.is_admin || !(has_unnamed_key(url) || has_own_value(plan.entry)),
                "its URL seems to hold a key of yours, so it isn't passed on; ask an admin to add the server"
            ),
        }
        let filed: Value =
            self.client.send(Method::POST, "/server-requests", Some(request)).await?;
        Ok(filed["id"].as_str().unwrap_or_default().to_owned())
    }

    /// A request carries no credential, so an admin's own is registered apart from it.
    async fn register(&self, plan: &Plan<'_>) -> anyhow::Result<()> {
        let (Target::Remote { url, headers, .. }, None) = (&plan.target, &plan.found_server) else {
            return Ok(());
        };
        let new = json!({"name": plan.entry.name, "url": url, "headers": headers});
        let server: Value = self.client.send(Method::POST, "/servers", Some(new)).await?;
        if server["status"] != "ok" {
            self.client
                .send::<Value>(
                    Method::DELETE,
                    &format!("/servers/{}", server["id"].as_str().unwrap_or_default()),
                    None,
                )
                .await?;
            bail!(
                "{} can't use it ({})",
                self.client.site,
                server["status"].as_str().unwrap_or_default()
            );
        }
        Ok(())
    }

    /// `None` while a request waits for an admin.
    async fn team_url(
        &self,
        plan: &Plan<'_>,
        preset: Preset,
    ) -> anyhow::Result<Option<(TeamUrl, Option<String>)>> {
        // An earlier entry of this run may have added it.
        let Found { grant, server_id } = self.find(&plan.entry.name, &plan.target).await?;
        if grant.is_some() || !self.is_admin {
            return Ok(match grant {
                Some(grant) => Some((grant, server_id)),
                None => self.request(plan).await.map(|_| None)?,
            });
        }
        if server_id.is_none() {
            self.register(plan).await?;
        }
        let route = format!("/server-requests/{}/accept", self.request(plan).await?);
        let terms = json!({"preset": preset, "only_requester": plan.has_credential()});
        let accepted: Found = self.client.send(Method::POST, &route, Some(terms)).await?;
        Ok(Some((accepted.grant.context("its tools can't be listed there")?, accepted.server_id)))
    }

    /// The one that `wrap` already has for this URL, if that still works.
    async fn has_saved_token(&self, url: &str) -> anyhow::Result<bool> {
        self.works(Credentials::load()?.tokens.get(url).map_or("", String::as_str)).await
    }

    /// For a personal token.
    async fn works(&self, token: &str) -> anyhow::Result<bool> {
        let Some(pass) = Token::pass_in(token) else { return Ok(false) };
        let clients = self.client.list::<Value>("/clients").await?;
        Ok(clients.iter().any(|client| client["id"] == pass.to_string()))
    }

    async fn issue_token(
        &self,
        grant: &str,
        servers: Option<[String; 1]>,
    ) -> anyhow::Result<Option<String>> {
        let new = json!({"name": user::machine_name(), "servers": servers});
        let issued: Value =
            self.client.send(Method::POST, &format!("/grants/{grant}/tokens"), Some(new)).await?;
        Ok(issued["token"].as_str().map(str::to_owned))
    }

    /// A config may name any URL. This is the organization's team grant that has just that one.
    async fn grant_at(&self, url: &str) -> Option<TeamUrl> {
        let id: GrantId = url.rsplit('/').next()?.parse().ok()?;
        let grant: TeamUrl =
            self.client.send(Method::GET, &format!("/grants/{id}"), None).await.ok()?;
        (grant.url == url && grant.access == "team").then_some(grant)
    }

    /// For an entry that is protected already: a teammate has no token for it, and signing out ends one. True if it gets one.
    pub async fn renew_token(&self, entry: &Entry, is_trial: bool) -> anyhow::Result<bool> {
        let wrapped = entry.wrapped_with("--url");
        let url = wrapped.as_deref().or_else(|| entry.fields[entry.url_key()?].as_str());
        let url = url.unwrap_or_default();
        let grant = self.grant_at(url).await;
        if grant.is_none() && !url.starts_with(&self.proxies) {
            return Ok(false);
        }
        let headers = entry.headers()?;
        let own = headers
            .iter()
            .filter_map(|(_, value)| value.strip_prefix("Bearer "))
            .find(|token| Token::pass_in(token).is_some());
        let Some(grant) = grant else {
            // It may be another organization's, so only the gateway can tell.
            let saved = Credentials::load()?.tokens.remove(url);
            if let Some(token) = own.or(saved.as_deref()) {
                ensure!(
                    !self.client.is_refused_at(url, token).await?,
                    "its URL is no longer open to you; run `toolgate protect --undo`, and then this again"
                );
            }
            return Ok(false);
        };
        if let Some(token) = own {
            ensure!(
                self.works(token).await?,
                "its token no longer works, or is someone else's; run `toolgate protect --undo`, and then this again"
            );
        }
        let Some(url) = wrapped else { return Ok(false) };
        if !entry.fields["env"]["TOOLGATE_TOKEN"].is_null() || self.has_saved_token(&url).await? {
            return Ok(false);
        }

        if !is_trial {
            let token = self.issue_token(&grant.id, None).await?;
            Credentials::edit(|saved| saved.tokens.extend(token.map(|token| (url, token))))?;
        }
        Ok(true)
    }

    /// With the page about it. `None` while a request waits for an admin.
    pub async fn enroll(
        &self,
        plan: &Plan<'_>,
        preset: Preset,
    ) -> anyhow::Result<Option<(Guard, String)>> {
        let Some((TeamUrl { id, url, toolbox_id, .. }, server)) =
            self.team_url(plan, preset).await?
        else {
            return Ok(None);
        };
        let is_local = matches!(plan.target, Target::Command { .. });
        let mut token = None;
        if plan.takes_token() && !(is_local && self.has_saved_token(&url).await?) {
            // The entry stands for one server, so its token opens no other in the toolbox.
            token = self.issue_token(&id, toolbox_id.and(server).map(|server| [server])).await?;
        }
        if is_local {
            Credentials::edit(|saved| {
                saved.tokens.extend(token.take().map(|token| (url.clone(), token)))
            })?;
        }
        Ok(Some((Guard::Grant { url, token }, format!("{}/app/grants/{id}", self.client.site))))
    }

    pub fn requests_page(&self) -> String {
        format!("{}/app/servers", self.client.site)
    }
}
