//! `toolgate audit verify`.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, ensure};
use clap::Subcommand;
use http::Method;
use serde_json::Value;
use toolgate_control_plane::audit::{SigningKey, SigningKeys, verify};

use toolgate_desktop::login::Account;
use toolgate_host::files::{self, print};

#[derive(Subcommand)]
pub enum Command {
    /// Check that no record was altered, dropped or moved, and that the right key signed the file
    Verify {
        /// An export of the call log or the activity log; `-` reads standard input
        file: PathBuf,
        /// The key that must have signed it: its fingerprint, the public key, or a file that holds either [default: one that the deployment you are signed in to vouches for]
        #[arg(long, env = "TOOLGATE_AUDIT_PUBLIC_KEY", value_name = "KEY")]
        key: Option<String>,
        #[command(flatten)]
        account: Account,
    },
}

fn is_expected(key: &SigningKey, expected: &str) -> anyhow::Result<bool> {
    let text = if Path::new(expected).is_file() {
        files::read_text(Path::new(expected))?
    } else {
        expected.to_owned()
    };
    let words = || text.split(|c: char| c.is_whitespace() || c == '"');
    let is_key = |word: &str| {
        (word.len() == key.public_key.len() && word.ends_with('='))
            || (word.len() == key.fingerprint.len() && word.bytes().all(|b| b.is_ascii_hexdigit()))
    };
    ensure!(
        words().any(is_key),
        "--key is neither a fingerprint, a public key nor a file that holds one"
    );
    Ok(words().any(|word| word == key.public_key || word.eq_ignore_ascii_case(&key.fingerprint)))
}

/// Gives the deployment's address.
async fn vouch_for(key: &SigningKey, account: &Account) -> anyhow::Result<String> {
    let client = account.client()?;
    client.send::<Value>(Method::GET, "/me", None).await?;
    let SigningKeys { current, others } = client.send(Method::GET, "/audit/key", None).await?;
    let is_own = others.iter().chain([&current]).any(|own| own.public_key == key.public_key);
    ensure!(is_own, "it is not a key of {}", client.site);
    Ok(client.site)
}

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let Self::Verify { file, key: expected, account } = self;
        let mut export: Box<dyn BufRead> = match file.to_str() {
            Some("-") => Box::new(std::io::stdin().lock()),
            _ => Box::new(BufReader::new(
                File::open(&file).with_context(|| format!("cannot read {}", file.display()))?,
            )),
        };
        let marked = export.fill_buf().ok().and_then(encoding_rs::Encoding::for_bom);
        let is_utf16 = marked.is_some_and(|(encoding, _)| encoding != encoding_rs::UTF_8);
        ensure!(
            !is_utf16,
            "{} was saved as UTF-16; download it again as it is, with `curl -o`",
            file.display()
        );
        let checkpoint =
            verify(export).with_context(|| format!("{} fails verification", file.display()))?;
        let key = SigningKey::of(checkpoint.public_key);
        print(format_args!("Key fingerprint: {}", key.fingerprint));
        match &expected {
            Some(expected) => ensure!(
                is_expected(&key, expected)?,
                "{} is signed by another key, whose fingerprint is {}",
                file.display(),
                key.fingerprint
            ),
            None => {
                let site = toolgate_host::runtime::interruptible(vouch_for(&key, &account)).map_err(|why| {
                    anyhow::anyhow!(
                        "anyone can sign a file, and nothing vouches for the key {} ({why:#}). Compare that with the fingerprint on the dashboard's Activity page or at /api/v1/audit/key, and pass the one that you find there as --key. An export from before the audit key was rotated takes the old key's",
                        key.fingerprint
                    )
                })?;
                print(format_args!("{site} vouches for that key."));
            }
        }
        let count = checkpoint.last_seq.saturating_sub(checkpoint.after_seq);
        let log = checkpoint.log;
        print(format_args!(
            "Verified {count} records of {log} of the organization {}, as of {}.",
            checkpoint.organization_id,
            checkpoint.at.format("%F %T UTC")
        ));
        match (checkpoint.after_seq, checkpoint.since) {
            (0, _) => {}
            (earlier, None) => {
                print(format_args!("The {earlier} before them are past their retention."))
            }
            (earlier, Some(since)) => print(format_args!(
                "The {earlier} before them are left out, since the export starts at {}.",
                since.format("%F %T UTC")
            )),
        }
        Ok(ExitCode::SUCCESS)
    }
}
