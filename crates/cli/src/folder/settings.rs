//! Saving the files that are no server's policy. A kind with no file is left alone.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail, ensure};
use http::Method;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use toolgate_control_plane::Role;
use toolgate_core::diff;
use toolgate_core::text::printable;
use toolgate_desktop::policy_file::refuse;
use toolgate_host::files::print;

use super::Choices;
use super::history::Deed;
use super::kinds::{Directory, Existing, Kind};
use super::layout::{FILE_BYTES, digest, file_of, read, slug};
use super::secrets::{self, Lead, has_plain_values};
use super::state::Folder;

/// An entry that is to be made, changed or deleted.
pub struct Step {
    pub kind: Kind,
    pub name: String,
    path: PathBuf,
    /// As the file has it.
    written: Value,
    /// Both are comparable, and null where there is none.
    pub before: Value,
    pub after: Value,
    existing: Option<Existing>,
    sends_secrets: bool,
    /// The origin of a URL that a variable has changed, which no diff shows.
    moves_to: Option<String>,
}

pub(super) fn entries(kind: Kind, path: &Path) -> anyhow::Result<Map<String, Value>> {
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

fn members_only_in(entry: &Value, other: &Value) -> Vec<Value> {
    let others = other["members"].as_array().map_or(&[][..], Vec::as_slice);
    let own = entry["members"].as_array().into_iter().flatten();
    own.filter(|person| !others.contains(person)).cloned().collect()
}

/// Those to whom one of the steps opens a grant, through a group that they stay in or as to everyone.
pub async fn newly_admitted(folder: &Folder, steps: &[Step]) -> anyhow::Result<Vec<Value>> {
    if steps.iter().any(Step::opens_grant_to_everyone) {
        let leavers = steps.iter().flat_map(|step| members_only_in(&step.before, &step.after));
        return Ok(leavers.collect());
    }
    let is_admitted = |group: &str| {
        let names = |entry: &Value| {
            entry["groups"].as_array().is_some_and(|all| all.contains(&group.to_lowercase().into()))
        };
        steps.iter().any(|step| names(&step.after) && !names(&step.before))
    };
    let directory = Directory::fetch(folder).await?;
    let mut people = Vec::new();
    for group in folder.client.list::<Value>("/groups").await? {
        if let Some(name) = group["name"].as_str().filter(|name| is_admitted(name)) {
            let step = steps.iter().find(|step| step.kind == Kind::Groups && step.name == name);
            let leaving = step.map(|step| members_only_in(&step.before, &step.after));
            let [all, leaving] = [directory.names(&group["members"]), leaving.into()]
                .map(|people| json!({"members": people}));
            people.extend(members_only_in(&all, &leaving));
        }
    }
    Ok(people)
}

pub(super) fn lock_key(kind: Kind, name: &str) -> String {
    format!("{}/{name}", kind.file_stem())
}

pub(super) fn digest_of(comparable: &Value) -> String {
    digest(&comparable.to_string())
}

pub(super) fn place(path: &Path, name: &str) -> String {
    format!("{}: {}", path.display(), printable(name, 200))
}

/// If its last change was made there. One that is gone may have been deleted or renamed.
pub(super) fn edit_in_dashboard<'f>(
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

pub async fn steps(
    folder: &Folder,
    Choices { force, prune, secrets, .. }: Choices,
) -> anyhow::Result<Vec<Step>> {
    let mut steps: Vec<Step> = Vec::new();
    for (kind, path) in
        Kind::ALL.into_iter().filter_map(|kind| Some((kind, file_of(&folder.dir, kind)?)))
    {
        let directory = Directory::fetch(folder).await?;
        let own = entries(kind, &path)?;
        let mut lowered = BTreeSet::new();
        if kind == Kind::Groups
            && let Some(twin) = own.keys().find(|name| !lowered.insert(name.to_lowercase()))
        {
            bail!("{}: another group has that name, in other letters", place(&path, twin));
        }
        let mut existing: BTreeMap<_, _> = kind.existing(folder, &directory, &own).await?;
        for (name, written) in own {
            let after = kind.comparable(&written).with_context(|| place(&path, &name))?;
            let found = existing.remove(&name);
            let before = found
                .as_ref()
                .map(|found| kind.comparable(&found.entry))
                .transpose()?
                .unwrap_or_default();
            if found.is_none()
                && kind == Kind::Groups
                && let Some(twin) =
                    existing.keys().find(|other| other.to_lowercase() == name.to_lowercase())
            {
                bail!(
                    "{}: the group is named `{twin}`; write that, or rename it in the dashboard",
                    place(&path, &name)
                );
            }
            let stored = found.as_ref().filter(|_| folder.is_admin);
            let moves_to = match stored.map(|found| secrets::lead(&written, &found.url)) {
                Some(Lead::Elsewhere(origin)) => Some(origin),
                _ => None,
            };
            let has_moved = moves_to.is_some();
            let is_moved =
                has_moved || ["url", "headers"].iter().any(|key| before[key] != after[key]);

            let is_unclear = has_plain_values(&written);
            if is_unclear && before == after && !folder.is_admin {
                print(format_args!(
                    "{}: its headers and query are left as they are, since this key is no admin's",
                    place(&path, &name)
                ));
            }
            let is_unclear = is_unclear && folder.is_admin;
            let may_differ = before != after || is_unclear || has_moved;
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
                moves_to,
            };
            let is_step = may_differ || sends_secrets;
            let check = || {
                if is_step || prune {
                    step.check_names(folder, &directory, &steps, prune)?;
                }
                step.check_change()?;
                if may_differ && !force { step.check_drift(folder) } else { Ok(()) }
            };
            check().with_context(|| step.place())?;
            if is_step {
                steps.push(step);
            }
        }
        for (name, found) in existing.into_iter().filter(|(_, found)| !found.is_provided) {
            if !prune {
                print(format_args!("{}: has no entry, and is left as it is", place(&path, &name)));
                continue;
            }
            let before = kind.comparable(&found.entry)?;
            let own_folder = folder.lock.servers.iter().find(|(_, id)| id.to_string() == found.id);
            if let Some((own_folder, _)) = own_folder {
                ensure!(
                    !folder.local.keys().any(|policy| policy.split('/').next() == Some(own_folder)),
                    "{}: it is to be deleted, but the folder `{own_folder}` still has policies; remove them, or put its entry back",
                    place(&path, &name)
                );
            }
            let step = Step {
                kind,
                name,
                path: path.clone(),
                written: Value::Null,
                before,
                after: Value::Null,
                existing: Some(found),
                sends_secrets: false,
                moves_to: None,
            };
            if !force {
                step.check_drift(folder).with_context(|| step.place())?;
            }
            steps.push(step);
        }
    }
    Ok(steps)
}

impl Step {
    pub fn deletes(&self) -> bool {
        self.after.is_null()
    }

    pub fn id(&self) -> Option<&str> {
        self.existing.as_ref().map(|found| &*found.id)
    }

    pub fn place(&self) -> String {
        place(&self.path, &self.name)
    }

    /// Whether the list under this key loses someone, or the entry is no longer open to everyone.
    fn leaves_out(&self, key: &str) -> bool {
        let Some(after) = self.after[key].as_array().filter(|_| self.existing.is_some()) else {
            return false;
        };
        match self.before[key].as_array() {
            Some(before) => before.iter().any(|each| !after.contains(each)),
            None => self.before["members"].is_null() && self.before["groups"].is_null(),
        }
    }

    pub fn shrinks_group(&self) -> bool {
        self.kind == Kind::Groups && self.leaves_out("members")
    }

    fn opens_grant_to_everyone(&self) -> bool {
        let is_limited = |entry: &Value| !entry["groups"].is_null() || !entry["members"].is_null();
        self.kind == Kind::Grants
            && is_limited(&self.before)
            && self.after.is_object()
            && !is_limited(&self.after)
    }

    pub fn newcomers(&self) -> Vec<Value> {
        members_only_in(&self.after, &self.before)
    }

    /// All of a group's change of people, but for taking out those who stay for now.
    pub async fn move_people(&self, folder: &Folder, staying: &[Value]) -> anyhow::Result<()> {
        let mut leaving = members_only_in(&self.before, &self.after);
        leaving.retain(|person| !staying.contains(person));
        let directory = Directory::fetch(folder).await?;
        let ids = |people: Vec<Value>| directory.ids("email", &people.into());
        let mut body = json!({"add": ids(self.newcomers())?, "remove": ids(leaving)?});
        // Or newcomers would have the old role meanwhile, and keep it if a later step failed.
        let [old, new] =
            [&self.before, &self.after].map(|entry| Role::deserialize(&entry["role"]).ok());
        if new < old && !self.newcomers().is_empty() {
            body["role"] = self.after["role"].clone();
        }
        let route = format!("/groups/{}", self.id().unwrap_or_default());
        let moving = folder.client.send::<Value>(Method::PATCH, &route, Some(body));
        moving.await.map(drop).with_context(|| self.place())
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
        for gone in earlier.iter().filter(|step| step.kind == Kind::Groups && step.deletes()) {
            let named = self.after["groups"].as_array();
            ensure!(
                !named.is_some_and(|named| named.contains(&gone.name.to_lowercase().into())),
                "it names the group {}, which is to be deleted",
                gone.name
            );
        }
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

    fn changed_keys(&self) -> impl Iterator<Item = &str> {
        let keys = self.after.as_object().into_iter().flat_map(Map::keys);
        keys.filter(|key| self.before[key] != self.after[key]).map(String::as_str)
    }

    fn opens_to_everyone(&self) -> bool {
        let is_open = |entry: &Value| entry["members"].is_null() && entry["groups"].is_null();
        self.kind == Kind::Grants
            && !self.deletes()
            && is_open(&self.after)
            && (self.existing.is_none() || !is_open(&self.before))
    }

    /// Fails on what the API can't change, and on what is most likely a slip.
    fn check_change(&self) -> anyhow::Result<()> {
        if self.existing.is_some()
            && let Some(key) = self.changed_keys().find(|key| ["local", "package"].contains(key))
        {
            bail!("`{key}` can't be changed; make a server under another name");
        }
        // YAML reads a list whose last item was taken out as null. `pull` writes both keys so.
        for (key, other) in [("members", "groups"), ("groups", "members")] {
            let is_emptied = self.written.get(key).is_some_and(Value::is_null)
                && (!self.before[key].is_null() || self.written.get(other).is_none());
            ensure!(
                !(is_emptied && self.opens_to_everyone()),
                "`{key}` has no value, which would open it to everyone; write `{key}: []` for nobody, or take the key out"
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
        // A program may have changed something else of it since.
        let earlier = |found: &Existing| {
            let sent_again = ["url", "headers"].into_iter().filter(|_| self.sends_secrets);
            let mut edits = self
                .changed_keys()
                .chain(sent_again)
                .filter_map(|key| folder.history.edit_of_key(&found.id, key));
            edits.find(|edit| Some(&edit.id) > folder.lock.edits.get(&key))
        };
        match (edit.or_else(|| earlier(self.existing.as_ref()?)), &self.existing) {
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
            .try_for_each(|key| secrets::filled(&self.written[key]).map(drop))
            .with_context(|| self.place())
    }

    /// The baseline's file doesn't have its mode.
    fn is_in_shadow(&self) -> bool {
        self.kind == Kind::Baseline
            && self.existing.as_ref().is_some_and(|found| found.version[1] == "shadow")
    }

    pub fn show(&self) {
        let what = match &self.existing {
            None if self.opens_to_everyone() => "new, and open to everyone in the organization",
            None => "new",
            Some(_) if self.opens_to_everyone() => "to be opened to everyone in the organization",
            Some(_) if self.deletes() => "to be deleted, with whatever depends on it",
            Some(_) if self.before == self.after => {
                "its URL and headers are sent again, since stored values can't be compared"
            }
            Some(_) if self.leaves_out("members") || self.leaves_out("groups") => {
                "changed, and whoever loses a URL by it loses their clients and tokens there for good"
            }
            Some(_) if self.is_in_shadow() => {
                "changed, and stays in shadow mode, where it refuses nothing"
            }
            Some(_) => "changed",
        };
        let moving = self
            .moves_to
            .as_ref()
            .map(|to| format!("its URL's variables have changed, and lead to {to}"));
        let what = moving.as_deref().unwrap_or(what);
        let [before, after] = [&self.before, &self.after].map(|entry| match entry {
            Value::Null => String::new(),
            Value::String(text) => format!("{text}\n"),
            entry => format!("{entry:#}\n"),
        });
        print(format_args!("\n{}: {what}\n{}", self.place(), diff::unified(&before, &after)));
    }

    async fn request(
        &self,
        folder: &Folder,
        confirm: bool,
    ) -> anyhow::Result<(Method, String, Option<Value>)> {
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
                    let query =
                        if confirm && self.kind == Kind::Groups { "?confirm=true" } else { "" };
                    (Method::DELETE, format!("{list}/{}{query}", found.id), None)
                }
                (Some(found), _) => {
                    // Taking someone off a grant mustn't wait for a flag.
                    if self.kind == Kind::Servers || (confirm && self.kind != Kind::Groups) {
                        body["confirm"] = confirm.into();
                    }
                    (Method::PATCH, format!("{list}/{}", found.id), Some(body))
                }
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

    pub async fn take(&self, folder: &mut Folder, confirm: bool) -> anyhow::Result<()> {
        let saving = async {
            let (method, route, body) = self.request(folder, confirm).await?;
            folder.client.send::<Value>(method, &route, body).await
        };
        let in_own_words = |error| {
            anyhow!(format!("{error:#}").replace(
                r#"send `"confirm": true`, or `?confirm=true` with a DELETE"#,
                "pass --confirm"
            ))
        };
        let saved = saving.await.map_err(in_own_words).with_context(|| self.place())?;
        let key = lock_key(self.kind, &self.name);
        folder.lock.settings.remove(&key);
        folder.lock.settings.extend((!self.deletes()).then(|| (key, digest_of(&self.after))));
        let news = match (self.kind, saved["status"].as_str()) {
            _ if self.deletes() => "deleted".to_owned(),
            (Kind::Grants, _) => format!("saved, at {}", saved["url"].as_str().unwrap_or_default()),
            (Kind::Servers, Some(status)) if status != "ok" => {
                format!("saved, but its status is {}", printable(status, 300))
            }
            _ if self.is_in_shadow() => "saved, in shadow mode".to_owned(),
            _ => "saved".to_owned(),
        };
        print(format_args!("{}: {news}", self.place()));
        Ok(())
    }
}
