//! `toolgate audit verify`.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, ensure};
use clap::Subcommand;
use toolgate_control_plane::audit::{SigningKey, verify};

use crate::files::{self, print};

#[derive(Subcommand)]
pub enum Command {
    /// Check offline that no record was altered, dropped or moved, and print the signing key's fingerprint
    Verify {
        /// An export of the call log or the activity log; `-` reads standard input
        file: PathBuf,
        /// The key that must have signed it: its fingerprint, the public key, or a file that holds either
        #[arg(long, env = "TOOLGATE_AUDIT_PUBLIC_KEY", value_name = "KEY")]
        key: Option<String>,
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

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let Self::Verify { file, key: expected } = self;
        let mut export: Box<dyn BufRead> = match file.to_str() {
            Some("-") => Box::new(std::io::stdin().lock()),
            _ => Box::new(BufReader::new(
                File::open(&file).with_context(|| format!("cannot read {}", file.display()))?,
            )),
        };
        let is_utf16 = matches!(
            export.fill_buf(),
            Ok([0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [b'{', 0, ..] | [0, b'{', ..])
        );
        ensure!(
            !is_utf16,
            "{} was saved as UTF-16; download it again as it is, with `curl -o`",
            file.display()
        );
        let checkpoint =
            verify(export).with_context(|| format!("{} fails verification", file.display()))?;
        let key = SigningKey::of(checkpoint.public_key);
        if let Some(expected) = &expected {
            ensure!(
                is_expected(&key, expected)?,
                "{} is signed by another key, whose fingerprint is {}",
                file.display(),
                key.fingerprint
            );
        }
        let (count, log) =
            (checkpoint.last_seq.saturating_sub(checkpoint.after_seq), checkpoint.log);
        print(format_args!(
            "Verified {count} records of {log} of the organization {}, as of {}.",
            checkpoint.organization_id,
            checkpoint.at.format("%F %T UTC")
        ));
        if checkpoint.after_seq > 0 {
            print(format_args!(
                "The {} before them are past their retention.",
                checkpoint.after_seq
            ));
        }
        print(format_args!("Key fingerprint: {}", key.fingerprint));
        if expected.is_none() {
            print("Anyone can sign a file, so compare that with the one you know, or pass --key.");
        }
        Ok(ExitCode::SUCCESS)
    }
}
