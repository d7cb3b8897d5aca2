//! `toolgate marks`.

use std::process::ExitCode;

use anyhow::Context;
use clap::{Args, ValueEnum};
use http::Method;
use toolgate_control_plane::marks::{Mark, MarkCall};
use toolgate_core::ids::GrantId;
use toolgate_desktop::login::Account;
use toolgate_desktop::marks::MarkFile;
use toolgate_desktop::rest::Client;
use toolgate_host::files::print;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Action {
    List,
    Clear,
}

#[derive(Args)]
#[command(after_help = "Examples:
  toolgate marks                                   those that `wrap --policy` has set on this machine
  toolgate marks clear
  toolgate marks clear --member ann@example.com    a member's, in the organization that you are signed in to")]
pub struct Options {
    #[arg(default_value = "list")]
    action: Action,
    /// Only this mark
    #[arg(value_parser = mark_name)]
    name: Option<String>,
    /// A grant that is used with a token
    #[arg(long, value_name = "ID", conflicts_with = "member")]
    grant: Option<GrantId>,
    /// A member's address or id
    #[arg(long, value_name = "WHO")]
    member: Option<String>,
    /// Print the list as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    account: Account,
}

fn mark_name(text: &str) -> Result<String, &'static str> {
    toolgate_policy::is_label(text)
        .then(|| text.to_owned())
        .ok_or("a mark's name has only letters, digits, `_` and `-`")
}

impl Options {
    async fn route(&self, client: &Client) -> anyhow::Result<String> {
        let Some(who) = self.member.as_deref().map(str::trim) else {
            let route = format!("/grants/{}", self.grant.context("give --grant or --member")?);
            let grant: serde_json::Value = client.send(Method::GET, &route, None).await?;
            anyhow::ensure!(
                grant["access"] != "team",
                "on a team's URL each person has marks of their own; name one with --member"
            );
            return Ok(format!("{route}/marks"));
        };
        Ok(format!("{}/marks", crate::pause::route_of(client, "/members", who).await?))
    }

    /// Gives those that there were.
    async fn of_organization(&self) -> anyhow::Result<Vec<Mark>> {
        let client = self.account.client()?;
        let route = self.route(&client).await?;
        let mut marks: Vec<Mark> = client.list(&route).await?;
        marks.reverse();
        if self.action == Action::Clear {
            let query = url::form_urlencoded::Serializer::new(String::new())
                .extend_pairs(self.name.iter().map(|name| ("name", name)))
                .finish();
            client.send::<()>(Method::DELETE, &format!("{route}?{query}"), None).await?;
        }
        Ok(marks)
    }

    fn of_machine(&self) -> anyhow::Result<Vec<Mark>> {
        let file = MarkFile::open()?;
        let marks = if self.action == Action::Clear {
            file.clear(self.name.as_deref())?
        } else {
            file.read()?.0
        };
        Ok(marks.into_iter().map(Mark::from).collect())
    }

    pub fn run(self) -> anyhow::Result<ExitCode> {
        let mut marks = match self.grant.is_some() || self.member.is_some() {
            true => toolgate_host::runtime::until_done(async |stopping| {
                stopping.run_until_cancelled(self.of_organization()).await.context("interrupted")?
            })?,
            false => self.of_machine()?,
        };
        marks.retain(|mark| self.name.as_ref().is_none_or(|name| *name == mark.name));
        if self.json {
            print(serde_json::to_string(&marks)?);
        } else if marks.is_empty() {
            print(self.name.as_ref().map_or("No mark is set.".to_owned(), |name| {
                format!("The mark {name} isn't set.")
            }));
        } else if self.action == Action::Clear {
            print(format_args!(
                "Cleared {}.",
                Vec::from_iter(marks.iter().map(|mark| &*mark.name)).join(", ")
            ));
        } else {
            marks.iter().for_each(show);
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn show(mark: &Mark) {
    const TIME: &str = "%Y-%m-%d %H:%M UTC";
    print(format_args!(
        "{}{}, until {}",
        mark.name,
        if mark.shadow { " (shadow)" } else { "" },
        mark.until.format(TIME)
    ));
    for MarkCall { at, tool, subject, .. } in &mark.calls {
        let subject = subject.as_ref().map(|subject| format!(" ({subject})")).unwrap_or_default();
        print(format_args!("  set at {} by {tool}{subject}", at.format(TIME)));
    }
}
