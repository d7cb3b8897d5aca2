//! Pulling and saving the folder's policies.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use http::Method;
use serde::Deserialize;
use serde_json::{Value, json};
use toolgate_control_plane::policies::{Difference, Report};
use toolgate_core::diff;
use toolgate_core::ids::PolicyId;
use toolgate_core::text::printable;
use toolgate_host::files::{self, print};

use super::layout::{FILE_BYTES, digest, read};
use super::state::{Folder, Remote};

const DIFFERENCES_SHOWN: usize = 15;
/// Starts the note of each version that came from a file.
const APPLIED: &str = "Applied from ";

pub fn extension_for(text: &str) -> &'static str {
    if text.trim_start().starts_with(['{', '/']) { "json" } else { "yaml" }
}

/// Gives the files that were changed on both sides.
pub fn pull(folder: &mut Folder, force: bool) -> anyhow::Result<Vec<String>> {
    let mut conflicts = Vec::new();
    for (name, remote) in &folder.remote {
        let path =
            folder.local.get(name).cloned().unwrap_or_else(|| {
                folder.dir.join(format!("{name}.{}", extension_for(&remote.text)))
            });
        let own = path.exists().then(|| read(&path)).transpose()?.map(|text| digest(&text));
        let theirs = digest(&remote.text);
        let base = folder.lock.policies.get(name).map(|locked| &locked.digest);
        if own.as_ref() == Some(&theirs) {
            print(format_args!("{}: up to date", path.display()));
        } else if force || own.is_none() || own.as_ref() == base {
            files::replace(&path, format!("{}\n", remote.text.trim_end()).as_bytes())?;
            print(format_args!("{}: version {}", path.display(), remote.version));
        } else if remote.is_as(folder.lock.policies.get(name)) {
            print(format_args!("{}: kept, with your edit", path.display()));
        } else {
            conflicts.push(path.display().to_string());
            continue;
        }
        folder.lock.policies.insert(name.clone(), remote.locked());
    }
    Ok(conflicts)
}

/// A file that is to be saved.
pub struct Step {
    pub name: String,
    path: PathBuf,
    text: String,
    /// The policy and the version that it replaces.
    replaces: Option<(PolicyId, i64)>,
}

#[derive(Deserialize)]
struct Saved {
    #[serde(flatten)]
    policy: Remote,
    enforced: bool,
}

async fn came_from_a_file(
    folder: &Folder,
    Remote { id, version, .. }: &Remote,
) -> anyhow::Result<bool> {
    let saved: Value = folder
        .client
        .send(Method::GET, &format!("/policies/{id}/versions/{version}"), None)
        .await?;
    Ok(saved["note"].as_str().is_some_and(|note| note.starts_with(APPLIED)))
}

fn was_deleted_in_dashboard(Folder { lock, history, .. }: &Folder, name: &str) -> bool {
    let made = history.last_made(lock, "policy", name).map(str::to_owned);
    let id = made.or(lock.policies.get(name).map(|locked| locked.id.to_string()));
    id.is_some_and(|id| history.edit_in_dashboard(&id).is_some())
}

/// `new_folders` are those of servers and toolboxes that are yet to be made.
pub async fn steps(
    folder: &Folder,
    force: bool,
    new_folders: &[String],
) -> anyhow::Result<Vec<Step>> {
    let mut steps = Vec::new();
    let mut drifted = Vec::new();
    for (name, path) in &folder.local {
        let text = read(path)?;
        let (shown, own) = (path.display(), digest(&text));
        let remote = folder.remote.get(name);
        let locked = folder.lock.policies.get(name);
        match remote {
            Some(remote) if digest(&remote.text) == own => continue,
            _ if force => {}
            Some(remote) if remote.is_as(locked) || came_from_a_file(folder, remote).await? => {}
            _ if locked.is_some_and(|locked| locked.digest == own) => {
                drifted.push(shown.to_string());
                continue;
            }
            Some(Remote { version, updated_by, .. }) => anyhow::bail!(
                "{shown}: {updated_by} saved version {version}, which this file didn't start from; pull it and redo the edit, or pass --force"
            ),
            None if was_deleted_in_dashboard(folder, name) => {
                drifted.push(shown.to_string());
                continue;
            }
            None => {}
        }
        toolgate_policy::read(text.as_bytes(), FILE_BYTES)
            .or_else(|invalid| toolgate_desktop::policy_file::refuse(path, &invalid))?;
        let step = Step {
            name: name.clone(),
            path: path.clone(),
            text,
            replaces: remote.map(|remote| (remote.id, remote.version)),
        };
        if !new_folders.iter().any(|new| name.split('/').next() == Some(new)) {
            step.check(folder).await?;
        }
        steps.push(step);
    }
    ensure!(
        drifted.is_empty(),
        "changed or deleted in Toolgate since it was pulled: {}; nothing was saved. `toolgate pull` takes Toolgate's, removing the file accepts a deletion, and `toolgate apply --force` puts yours back",
        drifted.join(", ")
    );
    Ok(steps)
}

fn print_report(Report { calls, changed, undetermined, differences, .. }: &Report) {
    print(format_args!(
        "Replayed {calls} calls: {changed} would change, {undetermined} undetermined."
    ));
    for Difference { tool, grant_name, from, to, rule, calls, examples, .. } in
        differences.iter().take(DIFFERENCES_SHOWN)
    {
        let to = to.map_or("undetermined", |to| to.as_str());
        let rule = rule.as_ref().map(|rule| format!(" by {rule}")).unwrap_or_default();
        let example = examples.first().map(|id| format!(", such as {id}")).unwrap_or_default();
        print(printable(
            &format!("  {calls} of {tool} from {grant_name}: {from} -> {to}{rule}{example}"),
            600,
        ));
    }
}

impl Step {
    fn with_owner(&self, folder: &Folder) -> anyhow::Result<Value> {
        let mut body =
            folder.owner_of(&self.name).with_context(|| self.path.display().to_string())?;
        body["document"] = self.text.as_str().into();
        Ok(body)
    }

    async fn check(&self, folder: &Folder) -> anyhow::Result<()> {
        let shown = self.path.display();
        let checked: Value = folder
            .client
            .send(Method::POST, "/policies/check", Some(self.with_owner(folder)?))
            .await?;
        for found in checked["diagnostics"].as_array().into_iter().flatten() {
            let [severity, message] =
                ["severity", "message"].map(|key| found[key].as_str().unwrap_or_default());
            print(format_args!(
                "{shown}:{}: {severity}: {}",
                found["line"],
                printable(message, 500)
            ));
        }
        ensure!(checked["valid"] == true, "{shown} is not valid");
        Ok(())
    }

    pub async fn show(&self, folder: &Folder) -> anyhow::Result<()> {
        let what = self.replaces.map_or("a new policy".to_owned(), |(_, version)| {
            format!("replaces version {version}")
        });
        let before = folder.remote.get(&self.name).map_or("", |remote| &remote.text);
        print(format_args!(
            "\n{}: {what}\n{}",
            self.path.display(),
            diff::unified(before, &self.text)
        ));
        // A server that is yet to be made has no calls.
        if let Ok(mut request) = self.with_owner(folder) {
            request["policy_id"] = json!(self.replaces.map(|(id, _)| id));
            print_report(
                &folder.client.send(Method::POST, "/policies/replay", Some(request)).await?,
            );
        }
        Ok(())
    }

    pub async fn take(&self, folder: &mut Folder) -> anyhow::Result<()> {
        let (method, route, mut body) = match self.replaces {
            Some((id, version)) => (
                Method::PUT,
                format!("/policies/{id}"),
                json!({"document": self.text, "base_version": version}),
            ),
            None => {
                let mut new = self.with_owner(folder)?;
                new["name"] = self.name.rsplit('/').next().into();
                (Method::POST, "/policies".to_owned(), new)
            }
        };
        body["note"] = format!("{APPLIED}{}", self.name).into();
        let Saved { policy, enforced } = folder
            .client
            .send(method, &route, Some(body))
            .await
            .with_context(|| self.path.display().to_string())?;
        print(format_args!(
            "{}: saved as version {}{}",
            self.path.display(),
            policy.version,
            if enforced { "" } else { ", and enforced once Redis is back" }
        ));
        folder.lock.policies.insert(self.name.clone(), policy.locked());
        folder.remote.insert(self.name.clone(), policy);
        Ok(())
    }
}

pub async fn delete(folder: &mut Folder, name: &str) -> anyhow::Result<()> {
    let route = format!("/policies/{}", folder.remote[name].id);
    folder
        .client
        .send::<Value>(Method::DELETE, &route, None)
        .await
        .with_context(|| name.to_owned())?;
    folder.lock.policies.remove(name);
    print(format_args!("{name}: deleted"));
    Ok(())
}
