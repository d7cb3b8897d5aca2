//! `toolgate pins`: reviewing the changes that wraps under policy files are holding back.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::ensure;
use clap::Args;
use toolgate_core::pin::Pinned;
use toolgate_core::text::printable;
use toolgate_core::tool::ToolDefinition;
use toolgate_host::files::print;
use toolgate_host::user;
use toolgate_risk::NewChange;

use super::pins::{FOLDER, PinFile};

const ID_CHARS: usize = 12;

#[derive(Args)]
#[command(after_help = "Examples:
  toolgate pins
  toolgate pins --accept 3fa9c1d2e07b")]
pub struct Review {
    /// Accept the change that is listed with this id
    #[arg(long, value_name = "ID", allow_hyphen_values = true)]
    accept: Option<String>,
    /// The folder that the wrap was given [default: every one in ~/.local/state/toolgate]
    #[arg(long, env = "TOOLGATE_STATE_DIR", value_name = "DIR")]
    state_dir: Option<PathBuf>,
}

fn entries(dir: &Path) -> Vec<PathBuf> {
    let mut paths =
        Vec::from_iter(dir.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()));
    paths.sort();
    paths
}

fn id_of(change: &NewChange) -> String {
    change.definition.digest().chars().take(ID_CHARS).collect()
}

fn show(file: &PinFile, kind: Pinned, change: &NewChange) {
    print(format_args!(
        "== {kind} {}, in {}",
        printable(change.definition.name(), 200),
        file.0.display()
    ));
    change.concerns.iter().for_each(print);
    print(ToolDefinition::diff(change.previous.as_ref(), &change.definition));
    print(format_args!("To accept it: toolgate pins --accept {}\n", id_of(change)));
}

impl Review {
    fn files(&self) -> anyhow::Result<Vec<PinFile>> {
        let dirs = match &self.state_dir {
            Some(dir) => {
                ensure!(dir.is_dir(), "there is no folder {}", dir.display());
                vec![dir.clone()]
            }
            None => entries(&user::state_dir()?.join("wraps")),
        };
        let paths = dirs.iter().flat_map(|dir| entries(&dir.join(FOLDER)));
        Ok(paths
            .filter(|path| path.extension().is_some_and(|ending| ending == "json"))
            .map(PinFile)
            .collect())
    }

    pub fn run(self) -> anyhow::Result<ExitCode> {
        let mut found = 0;
        for file in self.files()? {
            for (kind, own) in file.read()?.0 {
                for change in own.held.iter().filter(|change| {
                    self.accept.as_ref().is_none_or(|id| id.trim() == id_of(change))
                }) {
                    found += 1;
                    if self.accept.is_none() {
                        show(&file, kind, change);
                        continue;
                    }
                    file.edit(|pins| {
                        pins.0.entry(kind).or_default().accept(&change.definition.digest())
                    })?;
                    print(format_args!(
                        "Accepted the {kind} {}.",
                        printable(change.definition.name(), 200)
                    ));
                }
            }
        }
        if found == 0 {
            ensure!(
                self.accept.is_none(),
                "no change with that id is on hold; `toolgate pins` lists those that are"
            );
            print("No change is on hold.");
        }
        Ok(ExitCode::SUCCESS)
    }
}
