//! Who last touched each thing that a folder can hold, from the activity log. The lock can't tell
//! that: a job's checkout is read-only, so it never learns of what the job has saved.

use serde::Deserialize;
use toolgate_desktop::rest::Client;

use super::layout::slug;

const ACTIONS: &str = "group.created,group.edited,group.deleted,server.registered,server.edited,server.deleted,\
    toolbox.created,toolbox.edited,toolbox.deleted,grant.issued,grant.edited,grant.revoked,\
    baseline.saved,baseline.deleted,policy.created,policy.deleted";

#[derive(Deserialize)]
pub struct Deed {
    pub id: String,
    pub actor: String,
    api_key_id: Option<String>,
    action: String,
    subject_id: String,
    summary: String,
}

/// Oldest first.
pub struct History(Vec<Deed>);

impl Deed {
    /// `name` is as the folder has it, so a grant's or a policy's starts with its server's folder.
    fn made(&self, noun: &str, name: &str) -> bool {
        let Some((_, subject)) = self.summary.split_once(&format!(" the {noun} ")) else {
            return false;
        };
        let is_creation = ["created", "registered", "issued"]
            .iter()
            .any(|verb| self.action == format!("{noun}.{verb}"));
        is_creation
            && match name.split_once('/').filter(|_| matches!(noun, "grant" | "policy")) {
                Some((folder, own)) => subject
                    .strip_prefix(&format!("{own} for "))
                    .is_some_and(|server| slug(server) == folder),
                // A group's line goes on to name its people.
                None => subject
                    .strip_prefix(name)
                    .is_some_and(|rest| rest.is_empty() || rest.starts_with(';')),
            }
    }
}

impl History {
    pub async fn fetch(client: &Client) -> anyhow::Result<Self> {
        let mut deeds: Vec<Deed> = client.list(&format!("/activity?action={ACTIONS}")).await?;
        // It changes only a group's people, which no file has.
        deeds.retain(|deed| !deed.actor.starts_with("SCIM ("));
        Ok(Self(deeds))
    }

    /// The id of what a program with an API key last made under this name.
    pub fn last_made(&self, noun: &str, name: &str) -> Option<&str> {
        let made =
            self.0.iter().rev().find(|deed| deed.api_key_id.is_some() && deed.made(noun, name));
        made.map(|deed| &*deed.subject_id)
    }

    /// The last change to it, unless that was a program's with an API key, such as an earlier run of this.
    pub fn edit_in_dashboard(&self, id: &str) -> Option<&Deed> {
        self.0
            .iter()
            .rev()
            .find(|deed| deed.subject_id == id)
            .filter(|deed| deed.api_key_id.is_none())
    }
}
