//! Which files of a folder are policies, and what a name becomes on disk.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use serde_json::Value;
use toolgate_core::text::decode_unicode;
use toolgate_core::token::fingerprint;
use toolgate_host::files;
use unicode_normalization::UnicodeNormalization;

use super::kinds::Kind;

const EXTENSIONS: [&str; 4] = ["json", "jsonc", "yaml", "yml"];
const NAME_CHARS: usize = 50;
pub const FILE_BYTES: usize = 64 << 20;

/// Line endings and a last line break aside, which editors and git change.
pub fn digest(text: &str) -> String {
    fingerprint(text.trim_end().as_bytes())
}

pub fn read(path: &Path) -> anyhow::Result<String> {
    decode_unicode(&files::read(path, FILE_BYTES)?)
        .ok()
        .with_context(|| format!("{} is not UTF-8 or UTF-16 text", path.display()))
}

pub fn slug(name: &str) -> String {
    let words = name.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    let slug: String =
        words.collect::<Vec<_>>().join("-").to_lowercase().chars().take(NAME_CHARS).collect();
    if slug.is_empty() { "unnamed".to_owned() } else { slug }
}

/// This name, or else the first with a number after it that isn't taken.
pub fn free_name(base: String, is_taken: impl Fn(&str) -> bool) -> String {
    std::iter::once(base.clone())
        .chain((2..).map(|n| format!("{base}-{n}")))
        .find(|name| !is_taken(name))
        .unwrap_or(base)
}

/// By name.
pub fn visible_entries(dir: &Path) -> anyhow::Result<BTreeMap<String, PathBuf>> {
    let entries = std::fs::read_dir(dir)
        .and_then(Iterator::collect::<Result<Vec<_>, _>>)
        .with_context(|| format!("cannot read {}", dir.display()))?;
    let named = entries
        .into_iter()
        .map(|entry| (entry.file_name().to_string_lossy().into_owned(), entry.path()));
    Ok(named.filter(|(name, _)| !name.starts_with('.')).collect())
}

/// `None` for a file that is neither JSON nor YAML.
fn stem_of(path: &Path) -> Option<&str> {
    let (stem, extension) = path.file_name()?.to_str()?.rsplit_once('.')?;
    EXTENSIONS.contains(&&*extension.to_lowercase()).then_some(stem)
}

/// Tests, saved lists of tools and the organization's other files may lie beside policies.
pub fn is_policy_file(path: &Path) -> bool {
    let Some(stem) = stem_of(path) else { return false };
    let bytes = files::read(path, FILE_BYTES).unwrap_or_default();
    let value = toolgate_policy::read_value(&bytes)
        .ok()
        .or_else(|| serde_json::from_slice(&bytes).ok())
        .unwrap_or_default();
    let is_other = stem == "tests"
        || Kind::LISTS.iter().any(|kind| kind.file_stem() == stem)
        || [&value, &value["tests"], &value["tools"], &value["result"]["tools"]].iter().any(
            |part| part.as_array().is_some_and(|items| !items.iter().any(|item| item.is_string())),
        );
    let is_rule =
        |tool: &Value| ["action", "rules", "limits"].iter().any(|key| tool.get(key).is_some());
    let has_rules = value["tools"].as_array().is_some_and(|tools| tools.iter().any(is_rule));
    value.get("default").is_some() || has_rules || !is_other
}

/// The file that has a policy's name, `SERVER/POLICY`, whatever is in it.
pub fn file_named(dir: &Path, policy: &str) -> Option<PathBuf> {
    let (server, stem) = policy.split_once('/')?;
    let is_named = |own: &str, name: &str| own.nfc().eq(name.nfc());
    let (_, folder) =
        visible_entries(dir).ok()?.into_iter().find(|(own, _)| is_named(own, server))?;
    let mut all = visible_entries(&folder).ok()?.into_values();
    all.find(|path| stem_of(path).is_some_and(|own| is_named(own, stem)) && path.is_file())
}

fn files_of(dir: &Path, kind: Kind) -> impl Iterator<Item = PathBuf> {
    let all = visible_entries(dir).unwrap_or_default().into_values();
    all.filter(move |path| stem_of(path) == Some(kind.file_stem()) && path.is_file())
}

pub fn file_of(dir: &Path, kind: Kind) -> Option<PathBuf> {
    files_of(dir, kind).next()
}

fn warn_of_stray(path: &Path) {
    files::report(format_args!(
        "warning: {} is left out; a policy goes in its server's folder",
        path.display()
    ));
}

/// By `SERVER/POLICY`.
pub fn policy_files(dir: &Path) -> anyhow::Result<BTreeMap<String, PathBuf>> {
    if let Some(kind) = Kind::ALL.into_iter().find(|kind| files_of(dir, *kind).count() > 1) {
        bail!("{} has two files for the {}; keep one", dir.display(), kind.file_stem());
    }
    let mut found = BTreeMap::new();
    for (server, path) in visible_entries(dir)? {
        if !path.is_dir() {
            if is_policy_file(&path) && stem_of(&path) != Some(Kind::Baseline.file_stem()) {
                warn_of_stray(&path);
            }
            continue;
        }
        let inside = visible_entries(&path)?;
        let folders = inside.values().filter_map(|folder| visible_entries(folder).ok());
        folders
            .flat_map(BTreeMap::into_values)
            .filter(|file| is_policy_file(file))
            .for_each(|file| warn_of_stray(&file));
        for file in inside.into_values().filter(|file| is_policy_file(file)) {
            let stem = stem_of(&file).unwrap_or_default().to_owned();
            // macOS may store an accent apart from its letter.
            let twin = found.insert(format!("{server}/{stem}").nfc().collect(), file);
            ensure!(
                twin.is_none(),
                "{} has two files for the policy {stem}; keep one",
                path.display()
            );
        }
    }
    Ok(found)
}
