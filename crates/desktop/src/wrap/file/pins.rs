//! The definitions that were accepted from one command, and the changes to them that wait for review.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use toolgate_core::masking::is_path_key;
use toolgate_core::pin::{OnChange, Pinned, Pins, ServerTools, Sighting};
use toolgate_core::text::printable;
use toolgate_core::tool::ToolDefinition;
use toolgate_host::files::{self, say};
use toolgate_host::user;
use toolgate_risk::{NewChange, Showing, StoredTool, Turn, compare, facts};

pub(super) const MAX_TOOLS: usize = 5000;
pub(super) const FOLDER: &str = "pins";
const ON_CHANGE: OnChange = OnChange::HoldRisky;

/// Differs once the file has been replaced.
pub(super) type Stamp = Option<(u64, i64, i64)>;

pub(in crate::wrap) struct PinFile(pub PathBuf);

#[derive(Default, Serialize, Deserialize)]
#[serde(transparent)]
pub(super) struct ServerPins(pub BTreeMap<Pinned, OfOneKind>);

#[derive(Default, Serialize, Deserialize)]
pub(super) struct OfOneKind {
    accepted: Vec<StoredTool>,
    /// At most one for a name.
    pub held: Vec<NewChange>,
}

impl PinFile {
    /// Several servers may share one policy file. Its name has no argument in it, since one may be a secret.
    pub fn of_command(state_dir: &Path, command: &[OsString]) -> anyhow::Result<Self> {
        let program =
            command.first().and_then(|program| Path::new(program).file_name()).unwrap_or_default();
        // A remote server's "program" is the end of its URL.
        let label = Some(program.to_string_lossy()).filter(|label| !is_path_key(label));
        let name = user::file_name(
            &label.unwrap_or("remote".into()),
            &command.join("\0".as_ref()).to_string_lossy(),
        );
        Ok(Self(user::private(state_dir.join(FOLDER))?.join(name + ".json")))
    }

    /// Unless it has run before.
    pub fn begin_with(&self, tools: &[ToolDefinition], turn: Turn) -> anyhow::Result<()> {
        let sighting = |tool: &ToolDefinition| Sighting {
            kind: Pinned::Tool,
            tool: tool.clone(),
            is_held: false,
        };
        self.edit(|pins| {
            if !pins.0.contains_key(&Pinned::Tool) {
                pins.observe(&Vec::from_iter(tools.iter().map(sighting)), turn);
            }
        })
    }

    pub fn stamp(&self) -> Stamp {
        self.0.metadata().ok().map(|file| (file.ino(), file.mtime(), file.mtime_nsec()))
    }

    pub(super) fn read(&self) -> anyhow::Result<ServerPins> {
        Ok(files::read_json(&self.0)?.unwrap_or_default())
    }

    pub(super) fn edit(&self, change: impl FnOnce(&mut ServerPins)) -> anyhow::Result<()> {
        let _lock = files::lock(self.0.parent().unwrap_or(&self.0))?;
        let mut pins = self.read()?;
        change(&mut pins);
        // Indenting would reach into the definitions.
        files::replace(&self.0, &serde_json::to_vec(&pins)?)
    }
}

impl OfOneKind {
    /// Accepts the held change that has this digest.
    pub fn accept(&mut self, digest: &str) {
        for NewChange { definition, rating, .. } in
            self.held.extract_if(.., |change| change.definition.digest() == digest)
        {
            match self.accepted.iter_mut().find(|tool| tool.definition.name() == definition.name())
            {
                Some(tool) => tool.accept(definition, rating),
                None => {
                    self.accepted.push(StoredTool::new(definition, rating, self.accepted.len()))
                }
            }
        }
    }

    fn pins(&self) -> Pins {
        let accepted =
            self.accepted.iter().map(|tool| (tool.definition.name().to_owned(), tool.pin()));
        let held = self
            .held
            .iter()
            .map(|change| (change.definition.name().to_owned(), vec![change.definition.digest()]));
        Pins { accepted: accepted.collect(), held: held.collect() }
    }
}

impl ServerPins {
    pub fn server_tools(&self) -> ServerTools {
        ServerTools {
            facts: self
                .0
                .get(&Pinned::Tool)
                .map(|tools| facts(&tools.accepted))
                .unwrap_or_default(),
            pins: self.0.iter().map(|(kind, own)| (*kind, own.pins())).collect(),
            on_change: ON_CHANGE,
            awaits_first_list: false,
            records_arguments: false,
        }
    }

    /// By the rules of the control plane. `if_first` is for a command whose tools aren't pinned yet.
    pub fn observe(&mut self, sightings: &[Sighting], if_first: Turn) {
        let turn = if self.0.contains_key(&Pinned::Tool) { Turn::Later } else { if_first };
        for same_kind in sightings.chunk_by(|one, other| one.kind == other.kind) {
            let kind = same_kind[0].kind;
            let own = self.0.entry(kind).or_default();
            let showing = Showing {
                kind,
                sightings: same_kind.to_vec(),
                is_whole: false,
                max_tools: MAX_TOOLS,
            };
            let (accepted, changes) = compare(&own.accepted, showing, ON_CHANGE, turn);
            own.accepted = accepted;
            own.held.retain(|change| {
                same_kind.iter().all(|sighting| sighting.tool.name() != change.definition.name())
            });
            for change in changes.into_iter().filter(|change| change.is_held) {
                say(format_args!(
                    "holding back the changed {kind} {}; review it with `toolgate pins`",
                    printable(change.definition.name(), 200)
                ));
                own.held.push(change);
            }
        }
    }
}
