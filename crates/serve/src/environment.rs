//! Settings from the environment and from env files. A flag beats its variable, which beats the file.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{bail, ensure};
use clap::Command;
use regex::Regex;
use sys_traits::EnvSetVar;
use sys_traits::impls::RealSys;

use toolgate_host::files;

const PREFIX: &str = "TOOLGATE_";
/// `wrap` reads it itself, so that it is never a flag that `ps` would show.
const TOKEN: &str = "TOOLGATE_TOKEN";

fn settings_of(command: &Command) -> BTreeSet<String> {
    let own = command.get_arguments().filter_map(|flag| Some(flag.get_env()?.to_str()?.to_owned()));
    own.chain(command.get_subcommands().flat_map(settings_of)).chain([TOKEN.to_owned()]).collect()
}

fn near_miss<'a>(name: &str, known: &'a BTreeSet<String>) -> Option<&'a String> {
    let letters = |name: &str| name.to_uppercase().replace(['_', '-'], "");
    let distance = |other: &&String| strsim::damerau_levenshtein(&letters(name), &letters(other));
    known.iter().min_by_key(distance).filter(|nearest| distance(nearest) <= 2)
}

fn is_unknown(name: &str, known: &BTreeSet<String>) -> bool {
    name.to_uppercase().starts_with(PREFIX) && !known.contains(name)
}

fn load_file(path: &Path, known: &BTreeSet<String>) -> anyhow::Result<()> {
    let text = files::read_text(path)?;
    let shown = path.display();
    // The message leaves the line out, since it may hold a secret.
    let line_form = Regex::new(r"^\s*($|#|(export\s+)?[\w.-]+\s*=[^\x00]*$)")?;
    if let Some(index) = text.lines().position(|line| !line_form.is_match(line)) {
        bail!("line {} of {shown} is not NAME=value", index + 1);
    }
    // To Docker, a `#` in the middle of a password starts no comment.
    let glued_hash = Regex::new(r#"(?mR)^([^#=\n]+=[ \t]*)([^\s'"`#][^\s`#]*#[^\s`]*)"#)?;
    for (name, value) in files::parse_env(&glued_hash.replace_all(&text, "$1`$2`")) {
        let hint = || near_miss(&name, known).map(|meant| format!("; did you mean {meant}?"));
        ensure!(
            !is_unknown(&name, known),
            "{shown} has {name}, which is no setting{}",
            hint().unwrap_or_default()
        );
        if std::env::var_os(&name).is_none() {
            RealSys.env_set_var(name, value);
        }
    }
    Ok(())
}

/// Kubernetes makes up such names for a service called toolgate, so only a near miss is an error.
pub fn check_variables(command: &Command) -> anyhow::Result<()> {
    let known = settings_of(command);
    let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    for name in names.filter(|name| is_unknown(name, &known)) {
        match near_miss(&name, &known) {
            Some(meant) => bail!("{name} is no setting; did you mean {meant}?"),
            None => tracing::warn!("{name} is no setting, and is ignored"),
        }
    }
    Ok(())
}

/// Runs before the flags are parsed, and before there is a second thread.
pub fn load(command: &Command) -> anyhow::Result<()> {
    let words: Vec<_> = std::env::args_os().take_while(|word| word != "--").collect();
    let flag = words.iter().enumerate().find_map(|(index, word)| {
        match word.to_str()?.strip_prefix("--env-file")? {
            "" => words.get(index + 1).cloned(),
            rest => Some(rest.strip_prefix('=')?.into()),
        }
    });
    let path = flag.or_else(|| std::env::var_os("TOOLGATE_ENV_FILE")).map(PathBuf::from);
    path.map_or(Ok(()), |path| load_file(&path, &settings_of(command)))
}
