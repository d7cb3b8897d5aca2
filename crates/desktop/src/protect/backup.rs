//! Writing a config, and putting it back. Backups hold secrets, so they are kept away from the project.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use toolgate_core::token::fingerprint;

use crate::configs::{Config, Edit, Entry};
use toolgate_host::files::{self, print};
use toolgate_host::user;
use toolgate_mcp::saved::LIST_BYTES;

/// One run on one file.
#[derive(Serialize, Deserialize)]
struct Layer {
    /// Its real path, so that it can be found from any folder.
    #[serde(default)]
    file: Option<PathBuf>,
    /// A copy of the file as it was.
    copy: PathBuf,
    written: String,
    servers: Vec<Changed>,
}

#[derive(Serialize, Deserialize)]
struct Changed {
    place: Vec<String>,
    /// The server's fields afterwards.
    fields: Value,
    undo: Vec<Edit>,
}

pub struct Backup {
    before: Vec<u8>,
    config: Config,
    servers: Vec<Changed>,
    /// The file gets a token, so it becomes its owner's alone.
    pub holds_token: bool,
}

fn layers_of(config: &Path) -> anyhow::Result<(PathBuf, Vec<Layer>)> {
    let index = user::state_dir()?.join("backups").join(user::name_for(config)?).join("runs.json");
    let layers = files::read_json(&index)?.unwrap_or_default();
    Ok((index, layers))
}

impl Backup {
    /// Reads the file again: its client may have saved it while the servers were being listed.
    pub fn begin(planned: Config) -> anyhow::Result<Self> {
        let config = Config::read(&planned.path)?.context("it no longer has any servers")?;
        let fields = |config: &Config| {
            Vec::from_iter(config.entries.iter().map(|entry| entry.fields.clone()))
        };
        ensure!(
            fields(&config) == fields(&planned),
            "the servers in {} have changed meanwhile; run this again",
            config.path.display()
        );
        Ok(Self { before: config.bytes.clone(), config, servers: Vec::new(), holds_token: false })
    }

    pub fn edit(
        &mut self,
        Entry { place, fields, .. }: &Entry,
        edits: &[Edit],
    ) -> anyhow::Result<()> {
        self.config = self.config.edited(place, edits)?;
        let after = self
            .config
            .entries
            .iter()
            .find(|entry| entry.place == *place)
            .context("the server was lost in editing")?;
        self.servers.push(Changed {
            place: place.clone(),
            fields: after.fields.clone(),
            undo: edits.iter().map(|edit| edit.inverse(fields)).collect(),
        });
        Ok(())
    }

    pub fn write(self) -> anyhow::Result<()> {
        let (Config { path, bytes, .. }, false) = (&self.config, self.servers.is_empty()) else {
            return Ok(());
        };
        ensure!(
            files::read(path, LIST_BYTES)? == self.before,
            "{} has changed meanwhile; run this again",
            path.display()
        );
        let (index, mut layers) = layers_of(path)?;
        let copy = user::private(index.with_file_name(""))?
            .join(format!("before-{}", fingerprint(&self.before)));
        files::replace(&copy, &self.before)?;
        layers.push(Layer {
            file: path.canonicalize().ok(),
            copy: copy.clone(),
            written: fingerprint(bytes),
            servers: self.servers,
        });
        files::write_json(&index, &layers)?;
        let write = || {
            if self.holds_token {
                std::fs::set_permissions(path, Permissions::from_mode(0o600))?;
            }
            files::replace(path, bytes)
        };
        if let Err(error) = write() {
            layers.pop();
            return files::write_json(&index, &layers).and(Err(error));
        }
        print(format!(
            "Wrote {}; restart its client. `toolgate protect --undo` puts it back, from {}.",
            path.display(),
            copy.display()
        ));
        Ok(())
    }
}

impl Layer {
    /// For a file that has changed since: what others have written stays. It keeps the servers that it can't put back.
    fn revert(&mut self, mut config: Config) -> anyhow::Result<Vec<u8>> {
        for changed in std::mem::take(&mut self.servers) {
            let Changed { place, fields, undo } = &changed;
            let has_trace = |entry: &Entry| {
                let is_ours =
                    |edit: &Edit| !fields[edit.key()].is_null() && edit.fits(&entry.fields, fields);
                entry.is_partly_protected() || undo.iter().any(is_ours)
            };
            let at_its_place = config.entries.iter().find(|entry| entry.place == *place);
            let renamed = || {
                config
                    .entries
                    .iter()
                    .find(|entry| undo.iter().all(|edit| edit.fits(&entry.fields, fields)))
            };
            match at_its_place.or_else(renamed) {
                Some(entry) if undo.iter().all(|edit| edit.fits(&entry.fields, fields)) => {
                    config = config.edited(&entry.place, undo)?
                }
                Some(entry) if has_trace(entry) => {
                    print(format!(
                        "{} has been edited since, so it is left as it is. The old file is {}.",
                        place.join("."),
                        self.copy.display()
                    ));
                    self.servers.push(changed);
                }
                _ => {}
            }
        }
        Ok(config.bytes)
    }
}

/// Those that still exist.
pub fn changed_files() -> anyhow::Result<Vec<PathBuf>> {
    let mut all = Vec::new();
    for backups in user::state_dir()?
        .join("backups")
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .filter(|entry| entry.path().is_dir())
    {
        let layers: Vec<Layer> =
            files::read_json(&backups.path().join("runs.json"))?.unwrap_or_default();
        all.extend(layers.into_iter().find_map(|layer| layer.file).filter(|file| file.exists()));
    }
    Ok(all)
}

pub fn undo(path: &Path, was_named: bool) -> anyhow::Result<()> {
    let (index, mut layers) = layers_of(path)?;
    if layers.is_empty() {
        ensure!(!was_named, "{} has not been changed by `toolgate protect`", path.display());
        if Config::read(path).is_ok_and(|config| {
            config.is_some_and(|config| config.entries.iter().any(Entry::is_protected))
        }) {
            print(format!(
                "{} stays protected: there is no backup for it at this path. To undo it by hand, take `toolgate wrap` and its flags out of each command, or put the server's own URL back.",
                path.display()
            ));
        }
        return Ok(());
    }
    let mut bytes = files::read(path, LIST_BYTES)?;
    for layer in layers.iter_mut().rev() {
        bytes = match fingerprint(&bytes) == layer.written {
            true => {
                layer.servers.clear();
                files::read(&layer.copy, LIST_BYTES)?
            }
            false => match Config::parse(path, bytes.clone())
                .with_context(|| format!("cannot use {}", path.display()))?
            {
                Some(config) => layer.revert(config)?,
                None => {
                    layer.servers.clear();
                    bytes
                }
            },
        };
    }
    files::replace(path, &bytes)?;
    layers.retain(|layer| !layer.servers.is_empty());
    if !layers.is_empty() {
        files::write_json(&index, &layers)?;
        bail!("{} is only partly restored", path.display());
    }
    std::fs::remove_file(index)?;
    print(format!("Restored {}. Policies and grants stay as they are.", path.display()));
    let restored = Config::parse(path, bytes).ok().flatten();
    for entry in
        restored.iter().flat_map(|config| &config.entries).filter(|entry| entry.is_protected())
    {
        let name = toolgate_core::text::printable(&entry.name, 80);
        print(format!(
            "{name} still goes through Toolgate, since no backup has that entry as it is now."
        ));
    }
    Ok(())
}
