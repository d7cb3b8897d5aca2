//! `toolgate login` and `logout`, and the credentials that the command line keeps.

use std::collections::BTreeMap;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use clap::Args;
use http::Method;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use url::Url;

use crate::rest::{Client, UnknownKey};
use toolgate_host::files::{self, print};
use toolgate_host::flags::public_url;
use toolgate_host::network::own_egress;
use toolgate_host::user;

const DEFAULT_SITE: &str = "http://127.0.0.1:8080";
const ASK_EVERY: Duration = Duration::from_secs(1);
const FILE: &str = "credentials.json";

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Credentials {
    /// The one that was last signed in to.
    site: Option<String>,
    api_keys: BTreeMap<String, String>,
    /// By site, the id of the machine that its key is for. A key that was passed in has none.
    machines: BTreeMap<String, String>,
    /// By site, the machines of earlier logins, with their keys. Tokens that were made then still work.
    earlier: BTreeMap<String, Vec<(String, String)>>,
    /// By proxy URL, for `wrap`.
    pub tokens: BTreeMap<String, String>,
}

impl Credentials {
    fn set_key_aside(&mut self, site: &str) {
        let machine = self.machines.remove(site).zip(self.api_keys.remove(site));
        self.earlier.entry(site.to_owned()).or_default().extend(machine);
    }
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
  TOOLGATE_API_KEY=tgk_... toolgate login    save that key, for `plan`, `apply` and the like")]
pub struct Options {
    /// The name that this machine's calls are logged under [default: its host name]
    #[arg(long, env = "TOOLGATE_MACHINE", value_name = "NAME")]
    machine: Option<String>,
    #[command(flatten)]
    account: Account,
}

#[derive(Deserialize)]
struct Started {
    device_code: String,
    user_code: String,
}

#[derive(Deserialize)]
struct Issued {
    id: String,
    api_key: String,
}

pub fn log_out(account: &Account) -> anyhow::Result<ExitCode> {
    toolgate_host::runtime::interruptible(async {
        let site = account.site()?;
        let mut saved = Credentials::load()?;
        saved.set_key_aside(&site);
        let mut outcomes = Vec::new();
        for (id, key) in &saved.earlier[&site] {
            let route = format!("/machines/{id}");
            outcomes.push(account.client_with(key)?.send::<()>(Method::DELETE, &route, None).await);
        }
        // A key is also unknown while its person's sign-on has lapsed, but then all of them are.
        let is_admitted = outcomes.iter().any(Result::is_ok);
        let is_gone = |error: &anyhow::Error| is_admitted && error.is::<UnknownKey>();
        let ended = outcomes.into_iter().filter_map(Result::err).find(|error| !is_gone(error));
        Credentials::edit(|saved| {
            saved.set_key_aside(&site);
            saved.earlier.remove(&site);
        })?;
        ended.map_or(Ok(()), Err).context("the key is gone from this machine, but may still work; sign the machine out under Clients in the dashboard")?;
        print(format!("Signed out of {site}. `toolgate protect --undo` puts your configs back."));
        Ok(())
    })
    .map(|()| ExitCode::SUCCESS)
}

impl Options {
    /// The key that this gives can do no more than use its person's team URLs.
    async fn through_browser(&self) -> anyhow::Result<Issued> {
        let client = self.account.client_with("")?;
        let machine = self.machine.clone().unwrap_or_else(user::machine_name);
        let Started { device_code, user_code } =
            client.send(Method::POST, "/logins", Some(json!({"machine": machine}))).await?;
        let code =
            String::from_iter(user_code.chars().filter(|c| c.is_ascii_alphanumeric() || *c == '-'));
        let page = format!("{}/device?code={code}", client.site);
        let verb = if user::open_in_browser(&page) {
            "Confirm it in your browser, at"
        } else {
            "On any device, open"
        };
        print(format!("Your code is {code}. {verb}\n\n  {page}\n"));
        loop {
            if let Some(issued) = client
                .send(Method::POST, "/logins/key", Some(json!({"device_code": device_code})))
                .await?
            {
                return Ok(issued);
            }
            tokio::time::sleep(ASK_EVERY).await;
        }
    }

    async fn sign_in(&self) -> anyhow::Result<()> {
        let site = self.account.site()?;
        let (key, machine) = match &self.account.api_key {
            Some(key) => (key.trim().to_owned(), None),
            None => self.through_browser().await.map(|issued| (issued.api_key, Some(issued.id)))?,
        };
        let me: Value = self.account.client_with(&key)?.send(Method::GET, "/me", None).await?;
        let file = Credentials::edit(|saved| {
            saved.set_key_aside(&site);
            saved.api_keys.insert(site.clone(), key);
            saved.machines.extend(machine.map(|id| (site.clone(), id)));
            saved.site = Some(site);
        })?;
        let (organization, email) = (&me["organization"]["name"], &me["email"]);
        print(format!(
            "Signed in to the organization {organization} as {email}. The key is in {}.",
            file.display()
        ));
        Ok(())
    }

    pub fn run(self) -> anyhow::Result<ExitCode> {
        toolgate_host::runtime::interruptible(self.sign_in()).map(|()| ExitCode::SUCCESS)
    }
}
