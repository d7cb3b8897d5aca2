//! `toolgate catalog`: the operator's ways to fill the public catalog.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, ensure};
use clap::{Args, Subcommand};
use serde_json::Value;
use toolgate_control_plane::ControlPlane;
use toolgate_control_plane::catalog::{Importing, OFFICIAL_REGISTRY, Stored, SyncProgress};
use toolgate_core::ids::ServerId;
use toolgate_mcp::saved::read_values;
use url::Url;

use toolgate_host::files::{self, print};
use toolgate_mcp::saved::LIST_BYTES;
use toolgate_serve::control_plane::Options;

const REPORT_EVERY: usize = 50;

/// Each takes the control plane's settings, usually through --env-file.
#[derive(Subcommand)]
pub enum Command {
    /// Add every server of an MCP Registry, and scan those that are open. It goes on from where it last stopped
    Sync(WithPlane<Sync>),
    /// Add saved scans, saved lists, or JSON Lines with a `slug` and `tools` on each line. What is already there is skipped
    Import(WithPlane<Import>),
    /// Add a server that an organization has registered, without its credentials
    Publish(WithPlane<Publish>),
    /// Take a record out
    Remove(WithPlane<Remove>),
}

#[derive(Args)]
pub struct WithPlane<T: Args> {
    #[command(flatten)]
    pub own: T,
    #[command(flatten, next_help_heading = "The control plane's settings")]
    options: Options,
}

#[derive(Args)]
pub struct Sync {
    /// The registry
    #[arg(long, env = "TOOLGATE_REGISTRY_URL", default_value = OFFICIAL_REGISTRY, value_name = "URL")]
    registry_url: Url,
    /// Start from the first page
    #[arg(long)]
    restart: bool,
}

#[derive(Args)]
pub struct Import {
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
}

#[derive(Args)]
pub struct Publish {
    server_id: ServerId,
    /// Its name in the catalog's URLs
    #[arg(long)]
    slug: Option<String>,
}

#[derive(Args)]
pub struct Remove {
    slug: String,
}

impl<T: Args> WithPlane<T> {
    pub fn run(
        self,
        work: impl AsyncFnOnce(T, ControlPlane) -> anyhow::Result<()>,
    ) -> anyhow::Result<ExitCode> {
        toolgate_host::runtime::until_done(|stopping| async move {
            let working = work(self.own, self.options.open_unbound()?);
            stopping
                .run_until_cancelled(working)
                .await
                .context("interrupted; run it again to go on")?
        })?;
        Ok(ExitCode::SUCCESS)
    }
}

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Sync(command) => command.run(async |Sync { registry_url, restart }, plane| {
                let line = |SyncProgress { servers, scanned, skipped, .. }| {
                    format!(
                        "{servers} servers, {scanned} with their tools; {skipped} entries skipped"
                    )
                };
                let done = plane
                    .sync_catalog(&registry_url, restart, |progress| {
                        eprintln!("page {}: {}", progress.pages, line(progress))
                    })
                    .await?;
                print(format_args!(
                    "{}: {}.",
                    if done.is_resumed { "Resumed and finished" } else { "Finished" },
                    line(done)
                ));
                Ok(())
            }),
            Self::Import(command) => {
                command.run(async |Import { files }, plane| import(&plane, &files).await)
            }
            Self::Publish(command) => command.run(async |Publish { server_id, slug }, plane| {
                let slug = plane.publish_server(server_id, slug.as_deref()).await?;
                print(format_args!("Published at {}/catalog/{slug}", plane.settings.public_url));
                Ok(())
            }),
            Self::Remove(command) => {
                command.run(async |Remove { slug }, plane| Ok(plane.remove_record(&slug).await?))
            }
        }
    }
}

type Entries = Box<dyn Iterator<Item = (String, anyhow::Result<Importing>)>>;

/// Each with where it stands. JSON Lines are read one at a time, so the file may be of any size.
fn entries(path: &Path) -> anyhow::Result<Entries> {
    let lines = || {
        anyhow::Ok(
            BufReader::new(
                File::open(path).with_context(|| format!("cannot read {}", path.display()))?,
            )
            .split(b'\n'),
        )
    };
    let is_named = |line: &[u8]| {
        read_values(line).is_ok_and(|values| values.iter().any(|value| value["slug"].is_string()))
    };
    let name = path.display().to_string();
    if lines()?.take(3).map_while(Result::ok).any(|line| is_named(&line) && !line.contains(&0)) {
        let numbered = lines()?
            .zip(1..)
            .filter(|(line, _)| !line.as_ref().is_ok_and(|line| line.trim_ascii().is_empty()));
        let entry = |line: std::io::Result<Vec<u8>>| {
            Ok(Importing {
                entry: read_values(&line?)?.pop().unwrap_or(Value::Null),
                default_name: None,
            })
        };
        return Ok(Box::new(
            numbered.map(move |(line, number)| (format!("{name}:{number}"), entry(line))),
        ));
    }
    let values = read_values(&files::read(path, LIST_BYTES)?)
        .with_context(|| format!("cannot use {name}"))?;
    ensure!(!values.is_empty(), "{name} is empty");
    let default_name = path
        .file_stem()
        .map(|stem| stem.to_string_lossy().into_owned())
        .filter(|_| values.len() == 1);
    Ok(Box::new(values.into_iter().map(move |entry| {
        (name.clone(), Ok(Importing { entry, default_name: default_name.clone() }))
    })))
}

async fn import(plane: &ControlPlane, paths: &[PathBuf]) -> anyhow::Result<()> {
    let mut written = 0;
    let mut unchanged = 0;
    let mut failed = 0;
    let mut implied_slugs = BTreeSet::new();
    for path in paths {
        for (place, entry) in entries(path)? {
            let entry = entry.and_then(|entry| {
                ensure!(
                    entry.implied_slug().is_none_or(|slug| implied_slugs.insert(slug)),
                    "an earlier entry has this name, and would be replaced; give one a `slug`"
                );
                Ok(entry)
            });
            let stored = match entry {
                Ok(entry) => match plane.import_record(entry).await {
                    Err(error) if error.status().is_server_error() => {
                        return Err(error).context(place);
                    }
                    stored => stored.map_err(Into::into),
                },
                Err(error) => Err(error),
            };
            match stored {
                Ok(Stored::Written) => written += 1,
                Ok(Stored::Unchanged) => unchanged += 1,
                Err(why) => {
                    failed += 1;
                    toolgate_host::files::report(format_args!("{place}: {why}"));
                }
            }
            if (written + unchanged + failed) % REPORT_EVERY == 0 {
                eprintln!("{place}: {written} imported, {unchanged} unchanged");
            }
        }
    }
    print(format_args!("{written} imported, {unchanged} unchanged, {failed} failed."));
    ensure!(failed == 0, "some entries could not be imported");
    Ok(())
}
