//! One plane's settings, as `up` writes them down and then uses them.

use std::fs::{self, Permissions};
use std::marker::PhantomData;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use clap::{ArgMatches, Args, Command};

use toolgate_host::files;

struct Setting {
    flag: String,
    variable: String,
    value: String,
}

/// Holds only what `Options` takes, so a gateway's file never has the control plane's secrets.
pub struct EnvFile<Options>(Vec<Setting>, PhantomData<Options>);

/// A setting of `up` as it was typed, or its default.
pub fn given(matches: &ArgMatches, id: &str) -> Option<String> {
    Some(matches.try_get_raw(id).ok()??.next()?.to_string_lossy().into_owned())
}

impl<Options: Args> EnvFile<Options> {
    fn command() -> Command {
        Options::augment_args(Command::new("toolgate").no_binary_name(true))
    }

    /// `own` are the values that `up` has worked out; the rest are as it was given them.
    pub fn new(matches: &ArgMatches, own: &[(&str, String)]) -> Self {
        let command = Self::command();
        let settings = command.get_arguments().filter_map(|argument| {
            let variable = argument.get_env()?.to_str()?.to_owned();
            let own =
                own.iter().find(|(name, _)| *name == variable).map(|(_, value)| value.clone());
            let value = own.or_else(|| given(matches, argument.get_id().as_str()))?;
            Some(Setting { flag: argument.get_long()?.to_owned(), variable, value })
        });
        Self(settings.collect(), PhantomData)
    }

    pub fn parse(&self) -> anyhow::Result<Options> {
        let words = self.0.iter().map(|Setting { flag, value, .. }| format!("--{flag}={value}"));
        Ok(Options::from_arg_matches(&Self::command().try_get_matches_from(words)?)?)
    }

    pub fn write(&self, path: &Path) -> anyhow::Result<()> {
        if path.exists() {
            fs::set_permissions(path, Permissions::from_mode(0o600))?;
        }
        files::replace(path, self.text().as_bytes())
    }

    pub fn text(&self) -> String {
        let line = |Setting { variable, value, .. }: &Setting| {
            if value.chars().all(|c| c.is_ascii_alphanumeric() || "-_.,:/@=+[]%".contains(c)) {
                format!("{variable}={value}\n")
            } else {
                let quote =
                    ['\'', '`'].into_iter().find(|quote| !value.contains(*quote)).unwrap_or('"');
                format!("{variable}={quote}{value}{quote}\n")
            }
        };
        self.0.iter().map(line).collect()
    }
}
