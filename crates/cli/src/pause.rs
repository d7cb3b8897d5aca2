//! `toolgate pause` and `toolgate resume`.

use std::process::ExitCode;

use anyhow::{Context, bail, ensure};
use clap::Args;
use http::Method;
use serde_json::{Value, json};
use toolgate_core::text::printable;
use toolgate_desktop::login::Account;
use toolgate_desktop::rest::Client;
use toolgate_host::files::print;

#[derive(Args)]
#[command(after_help = "Examples:
  toolgate pause                                    list what is paused
  toolgate pause --server GitHub --reason \"Leaked key\"
  toolgate resume --member ann@example.com")]
pub struct Options {
    #[command(flatten)]
    subject: Subject,
    /// What agents and the activity log are told
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    #[command(flatten)]
    account: Account,
}

#[derive(Args)]
#[group(multiple = false)]
struct Subject {
    /// A grant's name or id
    #[arg(long, value_name = "WHICH")]
    grant: Option<String>,
    /// A server's name or id
    #[arg(long, value_name = "WHICH")]
    server: Option<String>,
    /// A toolbox's name or id
    #[arg(long, value_name = "WHICH")]
    toolbox: Option<String>,
    /// A person's address or id
    #[arg(long, value_name = "WHO")]
    member: Option<String>,
    /// Every call in the organization
    #[arg(long)]
    organization: bool,
}

fn is_named(item: &Value, wanted: &str) -> bool {
    let mut names = ["id", "name", "email"].into_iter().filter_map(|key| item[key].as_str());
    names.any(|own| own.eq_ignore_ascii_case(wanted.trim()))
}

/// The route of the one item in a list that has this id, name or address.
pub async fn route_of(client: &Client, list: &str, wanted: &str) -> anyhow::Result<String> {
    let is_it = |item: &Value| is_named(item, wanted) && item["status"] != "revoked";
    let all: Vec<Value> = client.list(list).await?;
    let noun = list.trim_start_matches('/').trim_end_matches('s').replace("boxe", "box");
    match Vec::from_iter(all.into_iter().filter(is_it)).as_slice() {
        [one] => Ok(format!("{list}/{}", one["id"].as_str().unwrap_or_default())),
        [] => bail!("the organization has no {noun} {}", printable(wanted, 200)),
        _ => bail!("more than one {noun} is named {}; give its id", printable(wanted, 200)),
    }
}

/// Someone who has left stays paused, and is no longer among the members.
async fn paused_member(client: &Client, wanted: &str) -> anyhow::Result<Option<String>> {
    let pauses: Vec<Value> = client.list("/pauses").await?;
    let theirs = pauses.iter().find(|pause| pause["kind"] == "member" && is_named(pause, wanted));
    Ok(theirs.and_then(|pause| Some(format!("/members/{}", pause["id"].as_str()?))))
}

impl Subject {
    async fn route(&self, client: &Client) -> anyhow::Result<Option<String>> {
        let named = [
            ("/grants", &self.grant),
            ("/servers", &self.server),
            ("/toolboxes", &self.toolbox),
            ("/members", &self.member),
        ];
        Ok(match named.into_iter().find_map(|(list, wanted)| Some((list, wanted.as_ref()?))) {
            Some((list, wanted)) => Some(match route_of(client, list, wanted).await {
                Err(unknown) if list == "/members" => {
                    paused_member(client, wanted).await?.ok_or(unknown)?
                }
                route => route?,
            }),
            None => self.organization.then(|| "/organization".to_owned()),
        })
    }
}

async fn list(client: &Client) -> anyhow::Result<()> {
    let pauses: Vec<Value> = client.list("/pauses").await?;
    for pause in &pauses {
        let text = |key| printable(pause[key].as_str().unwrap_or_default(), 200).into_owned();
        print(
            format!(
                "The {} {} is paused, since {}. {}",
                text("kind"),
                text("name"),
                text("paused_at"),
                text("reason")
            )
            .trim_end(),
        );
    }
    if pauses.is_empty() {
        print("Nothing is paused.");
    }
    Ok(())
}

impl Options {
    pub fn run(self, verb: &str) -> anyhow::Result<ExitCode> {
        toolgate_host::runtime::interruptible(async {
            let client = self.account.client()?;
            let route = self.subject.route(&client).await?;
            if route.is_none() && verb == "pause" && self.reason.is_none() {
                return list(&client).await;
            }
            let route = route.context("give --grant, --server, --toolbox, --member or --organization")?;
            let saved: Value = client.send(Method::POST, &format!("{route}/{verb}"), Some(json!({"reason": self.reason}))).await?;
            ensure!(saved["enforced"] == true, "it is saved, but not enforced yet, since Redis is away; run this again to find out when it is");
            print(if verb == "pause" { "Paused. The next call is refused." } else { "Resumed." });
            Ok(())
        })
        .map(|()| ExitCode::SUCCESS)
    }
}
