//! A folder of policies beside the organization's own: `SERVER/POLICY.json` or `.yaml`, and a lock
//! file that says which version each file came from. A toolbox has a folder as a server does.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, ensure};
use http::Method;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use toolgate_core::ids::{OrgId, PolicyId, ServerId};
use toolgate_desktop::rest::Client;
use toolgate_host::files;

use super::history::History;
use super::layout::{digest, file_named, free_name, policy_files, slug};

const LOCK_FILE: &str = "toolgate.lock";

#[derive(Serialize, Deserialize)]
pub struct Locked {
    pub id: PolicyId,
    pub version: i64,
    /// Of that version's text, to tell whether the file has been edited since.
    pub digest: String,
}

/// Files are named without their extension, so one can move from JSON to YAML.
#[derive(Serialize, Deserialize)]
pub struct Lock {
    pub organization: OrgId,
    pub servers: BTreeMap<String, ServerId>,
    pub policies: BTreeMap<String, Locked>,
    /// The digest of each entry in the other files.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub settings: BTreeMap<String, String>,
    /// For those entries, the dashboard's last edit that the file has taken in, by its id in the activity log.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub edits: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct Named {
    id: ServerId,
    name: String,
}

#[derive(Deserialize)]
pub struct Remote {
    pub id: PolicyId,
    server_id: Option<ServerId>,
    toolbox_id: Option<ServerId>,
    name: String,
    pub version: i64,
    pub updated_by: String,
    #[serde(default)]
    pub text: String,
}

pub struct Folder {
    pub dir: PathBuf,
    pub client: Client,
    pub lock: Lock,
    pub history: History,
    pub is_admin: bool,
    /// Both by their names in the lock.
    pub local: BTreeMap<String, PathBuf>,
    pub remote: BTreeMap<String, Remote>,
    toolboxes: Vec<ServerId>,
}

impl Folder {
    pub async fn open(dir: PathBuf, client: Client) -> anyhow::Result<Self> {
        let mut identity: Value = client.send(Method::GET, "/me", None).await?;
        let organization = serde_json::from_value(identity["organization"]["id"].take())?;
        let empty = Lock {
            organization,
            servers: BTreeMap::new(),
            policies: BTreeMap::new(),
            settings: BTreeMap::new(),
            edits: BTreeMap::new(),
        };
        let lock = files::read_json(&dir.join(LOCK_FILE))?.unwrap_or(empty);
        ensure!(
            lock.organization == organization,
            "{} was pulled from another organization than this API key's",
            dir.display()
        );
        let is_inside =
            |name: &String| name.split('/').all(|part| !part.is_empty() && !part.starts_with('.'));
        ensure!(
            lock.servers.keys().chain(lock.policies.keys()).all(is_inside),
            "{LOCK_FILE} names a path outside its folder"
        );
        let local = if dir.exists() { policy_files(&dir)? } else { BTreeMap::new() };
        let history = History::fetch(&client).await?;
        let mut folder = Self {
            dir,
            client,
            lock,
            history,
            is_admin: identity["role"] == "admin",
            local,
            remote: BTreeMap::new(),
            toolboxes: Vec::new(),
        };
        folder.fetch().await?;
        // One that an edit has made unrecognizable is invalid, and not gone.
        for name in folder.remote.keys() {
            if !folder.local.contains_key(name) {
                folder.local.extend(file_named(&folder.dir, name).map(|path| (name.clone(), path)));
            }
        }
        Ok(folder)
    }

    /// Reads the organization's side, or reads it again.
    pub async fn fetch(&mut self) -> anyhow::Result<()> {
        let Self { client, lock, local, remote, .. } = self;
        let mut servers: Vec<Named> = client.list("/servers").await?;
        let toolboxes: Vec<Named> = client.list("/toolboxes").await?;
        self.toolboxes = toolboxes.iter().map(|toolbox| toolbox.id).collect();
        servers.extend(toolboxes);
        lock.servers.retain(|_, id| servers.iter().any(|server| server.id == *id));
        for Named { id, name } in servers {
            if !lock.servers.values().any(|known| *known == id) {
                lock.servers
                    .insert(free_name(slug(&name), |name| lock.servers.contains_key(name)), id);
            }
        }
        remote.clear();
        let policies: Vec<Remote> = client.list("/policies").await?;
        let is_locked = |name: &str| {
            lock.policies
                .get(name)
                .is_some_and(|locked| policies.iter().any(|policy| policy.id == locked.id))
        };
        for Remote { id, server_id, toolbox_id, name, .. } in &policies {
            let Some((server, _)) =
                lock.servers.iter().find(|(_, known)| Some(**known) == server_id.or(*toolbox_id))
            else {
                continue;
            };
            let locked = lock
                .policies
                .iter()
                .find(|(_, locked)| locked.id == *id)
                .map(|(name, _)| name.clone());
            // One that was made from a file has that file's very name.
            let as_filed = Some(format!("{server}/{name}")).filter(|name| local.contains_key(name));
            let base = as_filed.unwrap_or_else(|| format!("{server}/{}", slug(name)));
            let name = locked.unwrap_or_else(|| {
                free_name(base, |name| remote.contains_key(name) || is_locked(name))
            });
            remote.insert(name, client.send(Method::GET, &format!("/policies/{id}"), None).await?);
        }
        Ok(())
    }

    /// The server or toolbox whose folder this name starts with, as a request names it.
    pub fn owner_of(&self, name: &str) -> anyhow::Result<Value> {
        let server = name.split('/').next().unwrap_or_default();
        let known = &self.lock.servers;
        let id = known.get(server).with_context(|| {
            format!(
                "no server goes by `{server}`; there are: {}",
                Vec::from_iter(known.keys().cloned()).join(", ")
            )
        })?;
        Ok(json!({if self.toolboxes.contains(id) { "toolbox_id" } else { "server_id" }: id}))
    }

    pub fn make_server_folders(&self) -> anyhow::Result<()> {
        let mut folders =
            self.lock.servers.keys().map(|server| self.dir.join(server)).chain([self.dir.clone()]);
        folders.try_for_each(|path| {
            std::fs::create_dir_all(&path)
                .with_context(|| format!("cannot make {}", path.display()))
        })
    }

    pub fn save_lock(&self) -> anyhow::Result<()> {
        files::write_json(&self.dir.join(LOCK_FILE), &self.lock)
    }
}

impl Remote {
    /// An equal text isn't enough: a rollback in the dashboard brings that back.
    pub fn is_as(&self, locked: Option<&Locked>) -> bool {
        locked.is_some_and(|locked| (locked.id, locked.version) == (self.id, self.version))
    }

    pub fn locked(&self) -> Locked {
        Locked { id: self.id, version: self.version, digest: digest(&self.text) }
    }
}
