//! `toolgate keys`.

use std::process::ExitCode;

use anyhow::ensure;
use clap::Subcommand;
use toolgate_control_plane::rotation::Resealed;
use toolgate_core::seal::Keyring;

use toolgate_host::files::print;
use toolgate_serve::control_plane;

#[derive(Subcommand)]
pub enum Command {
    /// Print a new key, to add to a TOOLGATE_*_KEYS setting
    New {
        /// Its version: higher than any that the setting has had
        #[arg(default_value = "1")]
        version: u16,
    },
    /// Encrypt everything again under each setting's first key, while the service runs
    #[command(after_help = "Example:\n  toolgate keys rotate --env-file control-plane.env")]
    Rotate {
        /// An audit key is lost for good: let the logs that it sealed go on, never to be signed again
        #[arg(long)]
        abandon_lost_audit_key: bool,
        #[command(flatten)]
        options: Box<control_plane::Options>,
    },
}

async fn rotate(options: &control_plane::Options, abandons: bool) -> anyhow::Result<()> {
    let plane = options.open_unbound()?;
    if abandons {
        print(format!(
            "Logs that can't be signed again: {}",
            plane.abandon_unreadable_seals().await?
        ));
    }
    let tables = plane.rotate_keys().await?;
    for Resealed { table, moved, unreadable } in &tables {
        print(format!("{table:18} {moved} encrypted again, {unreadable} unreadable"));
    }
    ensure!(
        tables.iter().all(|table| table.unreadable == 0),
        "some values don't open with any configured key; add the key that sealed them, and run this again"
    );
    print("Nothing that is stored needs the older keys any more, backups aside.");
    Ok(())
}

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::New { version } => {
                print(Keyring::generate_setting().replacen('1', &version.to_string(), 1))
            }
            Self::Rotate { options, abandon_lost_audit_key } => {
                toolgate_host::runtime::interruptible(rotate(&options, abandon_lost_audit_key))?
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}
