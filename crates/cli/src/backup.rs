//! `toolgate backup` and `toolgate restore`.

use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, ensure};
use clap::Args;
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use toolgate_control_plane::backup::{Choices, Manifest, Restored, Revived, Tokens};
use toolgate_core::text::printable;

use toolgate_host::files::print;
use toolgate_host::runtime::interruptible;
use toolgate_serve::control_plane::Options;

#[derive(Args)]
#[command(
    after_help = "Example:\n  toolgate backup toolgate.backup.gz --env-file control-plane.env"
)]
pub struct Backup {
    /// The file to write
    file: PathBuf,
    #[command(flatten, next_help_heading = "The control plane's settings")]
    options: Options,
}

#[derive(Args)]
#[command(after_help = "Examples:
  toolgate restore toolgate.backup.gz --env-file control-plane.env
  toolgate restore --in-place --env-file control-plane.env")]
pub struct Restore {
    /// A file that `toolgate backup` wrote
    #[arg(required_unless_present = "in_place", conflicts_with = "in_place")]
    file: Option<PathBuf>,
    /// The database was put back by other means, such as a snapshot: only deal with its tokens
    #[arg(long)]
    in_place: bool,
    /// Replace a database that is in use
    #[arg(long)]
    replace: bool,
    /// Let the backup's tokens and keys work again, revoked since or not, and only list them
    #[arg(long)]
    keep_tokens: bool,
    /// The backup's audit key is lost for good: let the logs that it sealed go on, never to be signed again
    #[arg(long)]
    abandon_lost_audit_key: bool,
    #[command(flatten, next_help_heading = "The control plane's settings")]
    options: Options,
}

fn print_counts(Manifest { tables, .. }: &Manifest) {
    for table in tables {
        print(format_args!("{:24} {:>10} rows", table.name, table.rows));
    }
}

fn print_revived(heading: &str, revived: &[Revived]) {
    if !revived.is_empty() {
        print(format_args!("\n{heading}"));
    }
    for Revived { kind, name, organization, .. } in revived {
        let place = organization.as_ref().map(|name| format!(", in {name}")).unwrap_or_default();
        print(printable(&format!("  {kind}: {name}{place}"), 400));
    }
}

impl Backup {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        ensure!(self.file != Path::new("-"), "a backup goes to a file, not to standard output");
        let is_other = |file: File| {
            file.metadata().is_ok_and(|about| about.len() > 0)
                && GzDecoder::new(file).header().is_none()
        };
        ensure!(
            !File::open(&self.file).is_ok_and(is_other),
            "{} exists and is no backup; choose another name",
            self.file.display()
        );
        let unwritable = || format!("cannot write {}", self.file.display());
        // It is its owner's alone, and takes the file's name only once it is whole.
        let folder = self.file.parent().unwrap_or(Path::new("."));
        let draft = tempfile::NamedTempFile::new_in(folder).with_context(unwritable)?;
        let mut compressed = GzEncoder::new(draft.as_file(), Compression::fast());
        let manifest = interruptible(async {
            let plane = self.options.open_unbound()?;
            Ok(plane.back_up(self.options.owner_url()?, &mut compressed).await?)
        })?;
        compressed.finish().and_then(File::sync_all).with_context(unwritable)?;
        draft.persist(&self.file).with_context(unwritable)?;
        print_counts(&manifest);
        print(format_args!(
            "Wrote {}. Keep the keys too: its secrets don't open without them.",
            self.file.display()
        ));
        Ok(ExitCode::SUCCESS)
    }
}

impl Restore {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let open = |path: &PathBuf| {
            File::open(path).with_context(|| format!("cannot read {}", path.display()))
        };
        let file = self.file.as_ref().map(open).transpose()?.map(GzDecoder::new);
        ensure!(
            file.iter().all(|file| file.header().is_some()),
            "the file is no backup that `toolgate backup` wrote"
        );
        let tokens = if self.keep_tokens { Tokens::Keep } else { Tokens::End };
        let choices = Choices {
            replaces: self.replace,
            tokens,
            abandons_audit_key: self.abandon_lost_audit_key,
        };
        let Restored { manifest, revived, unreadable } = interruptible(async {
            let plane = self.options.open_unbound()?;
            let owner_url = self.options.owner_url()?;
            Ok(plane.restore(owner_url, file.map(BufReader::new).as_mut(), choices).await?)
        })?;
        if let Some(manifest) = manifest {
            print_counts(&manifest);
            print(format_args!(
                "Restored the backup of {}.",
                manifest.taken_at.format("%F %T UTC")
            ));
        }
        let (ended, working): (Vec<_>, Vec<_>) = revived.into_iter().partition(|way| way.is_ended);
        print_revived(
            "Ended, since they may have been revoked after the backup. Issue new ones:",
            &ended,
        );
        print_revived(
            "These work as they did at the backup. End any that was ended since:",
            &working,
        );
        if !unreadable.is_empty() {
            print(format_args!(
                "\nTOOLGATE_STORAGE_KEYS lacks the key for the secrets in {}. Add it before you start the control plane.",
                unreadable.join(", ")
            ));
        }
        Ok(ExitCode::SUCCESS)
    }
}
