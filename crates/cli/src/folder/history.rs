//! Who last touched each thing that a folder can hold, from the activity log. The lock can't tell
//! that: a job's checkout is read-only, so it never learns of what the job has saved.

use serde::Deserialize;
use toolgate_desktop::rest::Client;

use super::state::Lock;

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
    /// Its subject's name, and whatever the line goes on to say.
    fn subject(&self, noun: &str) -> Option<&str> {
        self.summary.split_once(&format!(" the {noun} ")).map(|(_, rest)| rest)
    }

    fn names(&self, noun: &str, name: &str) -> bool {
        let rest = self.subject(noun).and_then(|subject| subject.strip_prefix(name));
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(';') || rest.starts_with(" ("))
    }

    /// Whether it set this key of an entry, going by the words that the log has for that.
    fn touches(&self, key: &str) -> bool {
        let words: &[&str] = match (&*self.action, key) {
            ("group.edited", "members") => &["; added", "; removed"],
            (_, "members" | "groups") => &["who may use it"],
            (_, "url") => &["URL"],
            (_, "pass_headers" | "user_header") => &["told of callers"],
            (_, "on_change") => &["handling of changes"],
            (_, "record_arguments") => &["recording of arguments"],
            _ => &[key],
        };
        let parts = self.summary.find(['(', ';']).map_or("", |start| &self.summary[start..]);
        !self.action.ends_with(".edited") || words.iter().any(|word| parts.contains(word))
    }

    fn is_creation_of(&self, noun: &str) -> bool {
        let verb = self.action.strip_prefix(noun).unwrap_or_default();
        [".created", ".registered", ".issued"].contains(&verb)
    }
}

impl History {
    pub async fn fetch(client: &Client) -> anyhow::Result<Self> {
        let mut deeds: Vec<Deed> = client.list(&format!("/activity?action={ACTIONS}")).await?;
        // It changes only a group's people, which no file has.
        deeds.retain(|deed| !deed.actor.starts_with("SCIM ("));
        Ok(Self(deeds))
    }

    /// The id of what a program with an API key last made under this name. The name is as the folder
    /// has it, so a grant's or a policy's starts with its server's folder.
    pub fn last_made(&self, lock: &Lock, noun: &str, name: &str) -> Option<&str> {
        let mut made = self
            .0
            .iter()
            .rev()
            .filter(|deed| deed.api_key_id.is_some() && deed.is_creation_of(noun));
        let found = match name.split_once('/').filter(|_| matches!(noun, "grant" | "policy")) {
            Some((folder, own)) => {
                let (owner, start) = (lock.servers.get(folder)?.to_string(), format!("{own} for "));
                made.find(|deed| {
                    let server =
                        deed.subject(noun).and_then(|subject| subject.strip_prefix(&start));
                    server.is_some_and(|server| self.was_called(&owner, server))
                })
            }
            None => made.find(|deed| deed.names(noun, name)),
        };
        found.map(|deed| &*deed.subject_id)
    }

    fn was_called(&self, id: &str, name: &str) -> bool {
        let mut own = self.0.iter().filter(|deed| deed.subject_id == id);
        own.any(|deed| deed.names("server", name) || deed.names("toolbox", name))
    }

    /// Whatever programs have done to it since.
    pub fn last_in_dashboard(&self, id: &str) -> Option<&Deed> {
        self.0.iter().rev().find(|deed| deed.subject_id == id && deed.api_key_id.is_none())
    }

    /// The last change to one key of its entry, if that was made in the dashboard.
    pub fn edit_of_key(&self, id: &str, key: &str) -> Option<&Deed> {
        let last = self.0.iter().rev().find(|deed| deed.subject_id == id && deed.touches(key));
        last.filter(|deed| deed.api_key_id.is_none() && deed.action.ends_with(".edited"))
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
