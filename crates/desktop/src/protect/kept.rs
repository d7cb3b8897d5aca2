//! Policy files from earlier runs, which may have been edited and so are never replaced.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use toolgate_host::{files, user};
use toolgate_risk::Preset;

use crate::configs::{Config, Entry};

/// A link to the policy that this entry was last put under.
fn last_used(config: &Config, entry: &Entry) -> anyhow::Result<PathBuf> {
    let place = format!("{} {:?}", user::name_for(&config.path)?, entry.place);
    Ok(user::state_dir()?.join("entries").join(user::file_name(&entry.name, &place)))
}

/// It outlasts an undo, so that a new version number or setting doesn't cost the entry its policy.
pub fn earlier_policy(config: &Config, entry: &Entry) -> anyhow::Result<Option<PathBuf>> {
    Ok(last_used(config, entry)?.read_link().ok().filter(|policy| policy.exists()))
}

pub fn remember_policy(config: &Config, entry: &Entry, policy: &Path) -> anyhow::Result<()> {
    let link = last_used(config, entry)?;
    user::private(link.with_file_name(""))?;
    let _ = std::fs::remove_file(&link);
    std::os::unix::fs::symlink(policy, &link)
        .with_context(|| format!("cannot write {}", link.display()))
}

/// The one that the file was made from, if it still says so.
pub fn preset_of(policy: &Path) -> Option<Preset> {
    let text = files::read(policy, toolgate_mcp::saved::LIST_BYTES).ok()?;
    let document = toolgate_policy::read_value(&text).ok()?;
    document["description"].as_str()?.strip_prefix("The ")?.split(' ').next()?.parse().ok()
}

pub fn require_preset(policy: &Path, asked: Option<Preset>) -> anyhow::Result<()> {
    let Some(asked) = asked.filter(|_| policy.exists()) else { return Ok(()) };
    ensure!(
        preset_of(policy) == Some(asked),
        "its policy isn't the {asked} preset; to start from that, move {} away and protect it again",
        policy.display()
    );
    Ok(())
}

/// For an entry that is under a policy file already: fails if it can't start, or isn't as was asked.
pub fn check_protected(entry: &Entry, asked: Option<Preset>) -> anyhow::Result<()> {
    let Some(given) = entry.wrapped_with("--policy") else { return Ok(()) };
    let in_home = given.strip_prefix("~/").zip(std::env::home_dir());
    let policy = in_home.map_or_else(|| PathBuf::from(&given), |(rest, home)| home.join(rest));
    let made_at_start = entry.wrapped_with("--preset");
    let program = entry.words()?.into_iter().next().map(PathBuf::from);
    for needed in program.iter().chain(made_at_start.is_none().then_some(&policy)) {
        ensure!(
            needed.is_relative() || needed.exists(),
            "it can't start, since {} is gone; run `toolgate protect --undo`, and protect it again",
            needed.display()
        );
    }
    let own = if policy.exists() {
        preset_of(&policy)
    } else {
        made_at_start.and_then(|name| name.parse().ok())
    };
    match asked {
        Some(_) if own.is_none() && !policy.exists() => {
            bail!("its policy, {}, isn't found from this folder", policy.display())
        }
        Some(asked) if own != Some(asked) => bail!(
            "its policy is {}; for {asked}, run `toolgate protect --undo`, {} and protect it again",
            own.map_or("no preset".to_owned(), |own| format!("the {own} preset")),
            // One that was written by hand is worth keeping.
            format_args!(
                "{} {}",
                if own.is_some() { "delete" } else { "move away" },
                policy.display()
            )
        ),
        _ => Ok(()),
    }
}
