//! Pulling and saving the files that are no server's policy. A kind with no file is left alone.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use http::Method;
use serde_json::{Map, Value, json};
use toolgate_core::diff;
use toolgate_core::text::printable;
use toolgate_desktop::policy_file::refuse;
use toolgate_host::files::{self, print};

use super::Choices;
use super::history::Deed;
use super::kinds::{Directory, Existing, Kind, has_plain_values, secrets_filled};
use super::layout::{FILE_BYTES, digest, file_of, read, slug};
use super::policies::extension_for;
use super::state::Folder;

/// An entry that is to be made, changed or deleted.
pub struct Step {
    pub kind: Kind,
    name: String,
    path: PathBuf,
    /// As the file has it.
    written: Value,
    /// Both are comparable, and null where there is none.
    before: Value,
    after: Value,
    existing: Option<Existing>,
    sends_secrets: bool,
}

fn entries(kind: Kind, path: &Path) -> anyhow::Result<Map<String, Value>> {
    let text = read(path)?;
    if kind == Kind::Baseline {
        toolgate_policy::read(text.as_bytes(), FILE_BYTES)
            .or_else(|invalid| refuse(path, &invalid))?;
        return Ok(Map::from_iter([(kind.noun().to_owned(), text.into())]));
    }
    match toolgate_policy::read_value(text.as_bytes()).or_else(|invalid| refuse(path, &invalid))? {
        Value::Object(entries) => Ok(entries),
        _ => bail!("{} must have each {} under its name", path.display(), kind.noun()),
    }
}

fn lock_key(kind: Kind, name: &str) -> String {
    format!("{}/{name}", kind.file_stem())
}

fn digest_of(comparable: &Value) -> String {
    digest(&comparable.to_string())
}

fn place(path: &Path, name: &str) -> String {
    format!("{}: {}", path.display(), printable(name, 200))
}

/// If its last change was made there. One that is gone may have been deleted or renamed.
fn edit_in_dashboard<'f>(
    folder: &'f Folder,
    kind: Kind,
    name: &str,
    found: Option<&Existing>,
) -> Option<&'f Deed> {
    let organization = folder.lock.organization.to_string();
    let id = match found {
        Some(found) => &found.id,
        None if kind == Kind::Baseline => &organization,
        None => folder.history.last_made(&folder.lock, kind.noun(), name)?,
    };
    folder.history.edit_in_dashboard(id)
}

/// Gives the entries that were changed on both sides.
pub async fn pull(
    folder: &mut Folder,
    Choices { force, all, .. }: Choices,
) -> anyhow::Result<Vec<String>> {
    let mut conflicts = Vec::new();
    for kind in Kind::ALL {
        let file = file_of(&folder.dir, kind);
        if file.is_none() && !all {
            continue;
        }
        let own = file.as_deref().map(|path| entries(kind, path)).transpose()?.unwrap_or_default();
        let mut existing = kind.existing(folder, &Directory::fetch(folder).await?).await?;
        existing.retain(|name, found| {
            !found.is_provided || !found.entry["role"].is_null() || own.contains_key(name)
        });
        let extension =
            existing.values().find_map(|found| found.entry.as_str()).map_or("json", extension_for);
        let path = file
            .clone()
            .unwrap_or_else(|| folder.dir.join(format!("{}.{extension}", kind.file_stem())));
        let mut merged = own.clone();
        for name in std::collections::BTreeSet::from_iter(own.keys().chain(existing.keys())) {
            let entry = existing.get(name).map(|found| &found.entry);
            let [ours, theirs] = [own.get(name), entry].map(|entry| {
                entry.map(|entry| kind.comparable(entry).map(|entry| digest_of(&entry))).transpose()
            });
            let (ours, theirs) = (ours.with_context(|| place(&path, name))?, theirs?);
            let key = lock_key(kind, name);
            let base = folder.lock.settings.get(&key).filter(|_| file.is_some()).cloned();
            let edit = edit_in_dashboard(folder, kind, name, existing.get(name))
                .map(|deed| deed.id.clone());
            let is_news = edit.is_some() && edit.as_ref() != folder.lock.edits.get(&key);
            // The edit may have replaced a value that the file spells out.
            let is_unclear = is_news && own.get(name).is_some_and(has_plain_values);
            if is_unclear && !force {
                conflicts.push(place(&path, name));
                continue;
            } else if is_unclear || ours != theirs && (force || ours == base) {
                merged.shift_remove(name);
                merged.extend(entry.map(|entry| (name.clone(), entry.clone())));
            } else if ours != theirs && (theirs != base || is_news) {
                conflicts.push(place(&path, name));
                continue;
            }
            folder.lock.settings.remove(&key);
            folder.lock.settings.extend(theirs.map(|theirs| (key.clone(), theirs)));
            folder.lock.edits.extend(edit.map(|edit| (key, edit)));
        }
        match merged.values().next().and_then(Value::as_str) {
            _ if merged == own && (file.is_some() || kind == Kind::Baseline) => continue,
            Some(text) => files::replace(&path, format!("{}\n", text.trim_end()).as_bytes())?,
            None if kind == Kind::Baseline => std::fs::remove_file(&path)?,
            None => files::write_json(&path, &merged)?,
        }
        print(format_args!("{}: pulled", path.display()));
    }
    Ok(conflicts)
}

pub async fn steps(
    folder: &Folder,
    Choices { force, prune, secrets, .. }: Choices,
) -> anyhow::Result<Vec<Step>> {
    let mut steps: Vec<Step> = Vec::new();
    for (kind, path) in
        Kind::ALL.into_iter().filter_map(|kind| Some((kind, file_of(&folder.dir, kind)?)))
    {
        let directory = Directory::fetch(folder).await?;
        let mut existing: BTreeMap<_, _> = kind.existing(folder, &directory).await?;
        for (name, written) in entries(kind, &path)? {
            let after = kind.comparable(&written).with_context(|| place(&path, &name))?;
            let found = existing.remove(&name);
            let before = found
                .as_ref()
                .map(|found| kind.comparable(&found.entry))
                .transpose()?
                .unwrap_or_default();
            let is_moved = ["url", "headers"].iter().any(|key| before[key] != after[key]);

            let is_unclear = has_plain_values(&written);
            if is_unclear && before == after && !folder.is_admin {
                print(format_args!(
                    "{}: its headers and query are left as they are, since this key is no admin's",
                    place(&path, &name)
                ));
            }
            let is_unclear = is_unclear && folder.is_admin;
            let may_differ = before != after || is_unclear;
            let sends_secrets = kind == Kind::Servers
                && after["local"] != true
                && (secrets || is_moved || is_unclear);
            let step = Step {
                kind,
                name,
                path: path.clone(),
                written,
                before,
                after,
                existing: found,
                sends_secrets,
            };
            if may_differ || sends_secrets {
                step.check_names(folder, &directory, &steps, prune)
                    .and_then(
                        |()| if may_differ && !force { step.check_drift(folder) } else { Ok(()) },
                    )
                    .with_context(|| place(&path, &step.name))?;
                steps.push(step);
            }
        }
        for (name, found) in existing.into_iter().filter(|(_, found)| prune && !found.is_provided) {
            let before = kind.comparable(&found.entry)?;
            steps.push(Step {
                kind,
                name,
                path: path.clone(),
                written: Value::Null,
                before,
                after: Value::Null,
                existing: Some(found),
                sends_secrets: false,
            });
        }
    }
    Ok(steps)
}

impl Step {
    pub fn deletes(&self) -> bool {
        self.after.is_null()
    }

    /// Where the policies of a new server or toolbox are.
    pub fn new_folder(&self) -> Option<String> {
        (self.existing.is_none() && matches!(self.kind, Kind::Servers | Kind::Toolboxes))
            .then(|| slug(&self.name))
    }

    /// Fails on a name that neither the organization nor an earlier step has.
    fn check_names(
        &self,
        folder: &Folder,
        directory: &Directory,
        earlier: &[Self],
        prune: bool,
    ) -> anyhow::Result<()> {
        if let Some(new) = self.new_folder() {
            ensure!(
                !folder.lock.servers.contains_key(&new),
                "it is new, and the folder `{new}` is another's; use that one's exact name, or another name"
            );
        }
        directory.ids("email", &self.after["members"])?;
        let is_new = |group: &&Value| {
            earlier.iter().any(|step| {
                step.kind == Kind::Groups && !step.deletes() && **group == step.name.to_lowercase()
            })
        };
        directory.ids(
            "name",
            &self.after["groups"]
                .as_array()
                .into_iter()
                .flatten()
                .filter(|group| !is_new(group))
                .cloned()
                .collect(),
        )?;
        if self.kind == Kind::Grants
            && !earlier
                .iter()
                .filter_map(Self::new_folder)
                .any(|new| self.name.starts_with(&format!("{new}/")))
        {
            folder.owner_of(&self.name).context("a grant's name is SERVER/NAME")?;
        }
        for policy in self.kind.policies_in(&self.name, &self.after) {
            ensure!(
                folder.local.contains_key(&policy)
                    || (!prune && folder.remote.contains_key(&policy)),
                "there is no policy {policy}"
            );
        }
        Ok(())
    }

    fn check_drift(&self, folder: &Folder) -> anyhow::Result<()> {
        const ADVICE: &str = "nothing was saved. `toolgate pull` takes Toolgate's, and `toolgate apply --force` puts yours back";
        let key = lock_key(self.kind, &self.name);
        let base = folder.lock.settings.get(&key);
        let is_as_pulled = base == self.existing.as_ref().map(|_| digest_of(&self.before)).as_ref();
        let edit = edit_in_dashboard(folder, self.kind, &self.name, self.existing.as_ref())
            .filter(|edit| !is_as_pulled || folder.lock.edits.get(&key) != Some(&edit.id));
        match (edit, &self.existing) {
            (Some(edit), Some(_)) => bail!("{} changed it in the dashboard; {ADVICE}", edit.actor),
            (Some(edit), None) => {
                bail!("{} deleted or renamed it in the dashboard; {ADVICE}", edit.actor)
            }
            (None, None) if !is_as_pulled => {
                bail!("it was deleted or renamed in Toolgate since it was pulled; {ADVICE}")
            }
            (None, _) => Ok(()),
        }
    }

    pub fn require_secrets(&self) -> anyhow::Result<()> {
        let mut named = ["url", "headers"].into_iter().filter(|_| self.sends_secrets);
        named
            .try_for_each(|key| secrets_filled(&self.written[key]).map(drop))
            .with_context(|| place(&self.path, &self.name))
    }

    pub fn show(&self) {
        let what = match &self.existing {
            None => "new",
            Some(_) if self.deletes() => "to be deleted, with whatever depends on it",
            Some(_) if self.before == self.after => {
                "its URL and headers are sent again, since stored values can't be compared"
            }
            Some(_) => "changed",
        };
        let [before, after] = [&self.before, &self.after].map(|entry| match entry {
            Value::Null => String::new(),
            Value::String(text) => format!("{text}\n"),
            entry => format!("{entry:#}\n"),
        });
        print(format_args!(
            "\n{}: {what}\n{}",
            place(&self.path, &self.name),
            diff::unified(&before, &after)
        ));
    }

    async fn request(&self, folder: &Folder) -> anyhow::Result<(Method, String, Option<Value>)> {
        let list = format!("/{}", self.kind.file_stem());
        let version = self.existing.as_ref().map_or(&Value::Null, |found| &found.version);
        if self.kind == Kind::Baseline {
            let body = json!({"document": self.written, "base_version": version[0].as_i64().unwrap_or(0), "mode": version[1]});
            return Ok((Method::PUT, "/organization/baseline".to_owned(), Some(body)));
        }
        let directory = Directory::fetch(folder).await?;
        let is_sent = |key: &&String| {
            if ["url", "headers"].contains(&key.as_str()) {
                self.sends_secrets
            } else {
                self.before[key] != self.after[key]
            }
        };
        let keys = self.after.as_object().into_iter().flat_map(Map::keys).filter(is_sent);
        let fields = keys.map(|key| {
            self.kind.field((&self.name, key), &self.after, &self.written, folder, &directory)
        });
        let mut body = Value::Object(fields.collect::<anyhow::Result<_>>()?);
        Ok(
            match (&self.existing, self.name.split_once('/').filter(|_| self.kind == Kind::Grants))
            {
                (Some(found), _) if self.deletes() => {
                    (Method::DELETE, format!("{list}/{}", found.id), None)
                }
                (Some(found), _) => (Method::PATCH, format!("{list}/{}", found.id), Some(body)),
                (None, Some((_, own_name))) => {
                    folder
                        .owner_of(&self.name)?
                        .as_object()
                        .into_iter()
                        .flatten()
                        .for_each(|(key, id)| body[key] = id.clone());
                    (body["name"], body["access"]) = (own_name.into(), "team".into());
                    (Method::POST, list, Some(body))
                }
                (None, None) => {
                    body["name"] = self.name.as_str().into();
                    (Method::POST, list, Some(body))
                }
            },
        )
    }

    pub async fn take(&self, folder: &mut Folder) -> anyhow::Result<()> {
        let saving = async {
            let (method, route, body) = self.request(folder).await?;
            folder.client.send::<Value>(method, &route, body).await
        };
        let saved = saving.await.with_context(|| place(&self.path, &self.name))?;
        let key = lock_key(self.kind, &self.name);
        folder.lock.settings.remove(&key);
        folder.lock.settings.extend((!self.deletes()).then(|| (key, digest_of(&self.after))));
        let news = match (self.kind, saved["status"].as_str()) {
            _ if self.deletes() => "deleted".to_owned(),
            (Kind::Grants, _) => format!("saved, at {}", saved["url"].as_str().unwrap_or_default()),
            (Kind::Servers, Some(status)) if status != "ok" => {
                format!("saved, but its status is {}", printable(status, 300))
            }
            _ => "saved".to_owned(),
        };
        print(format_args!("{}: {news}", place(&self.path, &self.name)));
        Ok(())
    }
}
