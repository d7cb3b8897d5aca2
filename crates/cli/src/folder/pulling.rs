//! Bringing the files that are no server's policy up to date with Toolgate.

use std::path::Path;

use anyhow::Context;
use serde_json::{Map, Value};
use toolgate_host::files::{self, print};

use super::Choices;
use super::kinds::{Directory, Kind};
use super::layout::{file_of, read};
use super::policies::extension_for;
use super::secrets::{Lead, Variables, has_plain_values, lead};
use super::settings::{digest_of, edit_in_dashboard, entries, lock_key, place};
use super::state::Folder;

/// Takes Toolgate's values, and leaves each key that means the same as it is typed, or left out.
fn taken_in(kind: Kind, own: Option<&Value>, theirs: &Value) -> anyhow::Result<Value> {
    let Some(mut merged) = own.filter(|own| own.is_object()).cloned() else {
        return Ok(theirs.clone());
    };
    let (before, after) = (kind.comparable(&merged)?, kind.comparable(theirs)?);
    let is_unclear = has_plain_values(&merged);
    for (key, value) in theirs.as_object().into_iter().flatten() {
        if before[key] != after[key] || (is_unclear && ["url", "headers"].contains(&&**key)) {
            merged[key] = value.clone();
        }
    }
    Ok(merged)
}

/// Comments and spelling stay, where the change can be made in place.
fn write_entries(path: &Path, entries: Map<String, Value>) -> anyhow::Result<()> {
    let entries = Value::Object(entries);
    match read(path).ok().and_then(|text| toolgate_policy::rewrite_value(&text, &entries)) {
        Some(text) => files::replace(path, text.as_bytes()),
        None => files::write_json(path, &entries),
    }
}

/// Gives the entries that were changed on both sides.
pub async fn pull(
    folder: &mut Folder,
    Choices { force, all, .. }: Choices,
) -> anyhow::Result<Vec<String>> {
    let mut conflicts = Vec::new();
    for kind in Kind::ALL {
        let file = file_of(&folder.dir, kind);
        if file.is_none() && !all {
            continue;
        }
        let own = file.as_deref().map(|path| entries(kind, path)).transpose()?.unwrap_or_default();
        let mut existing = kind.existing(folder, &Directory::fetch(folder).await?, &own).await?;
        existing.retain(|name, found| {
            !found.is_provided || !found.entry["role"].is_null() || own.contains_key(name)
        });
        let extension =
            existing.values().find_map(|found| found.entry.as_str()).map_or("json", extension_for);
        let path = file
            .clone()
            .unwrap_or_else(|| folder.dir.join(format!("{}.{extension}", kind.file_stem())));
        let mut merged = own.clone();
        for name in std::collections::BTreeSet::from_iter(own.keys().chain(existing.keys())) {
            let key = lock_key(kind, name);
            let moved = own.get(name).zip(existing.get(name)).and_then(|(own, found)| {
                let edit = folder.history.edit_of_key(&found.id, "url")?;
                let is_news = Some(&edit.id) > folder.lock.edits.get(&key);
                // The file's variables would lead the next `apply` back to where it was.
                (is_news && lead(own, &found.url) != Lead::Same).then(|| {
                    let mut entry = found.entry.clone();
                    entry["url"] =
                        Variables::beside(&merged).in_url(name, &found.url, &Value::Null).into();
                    entry
                })
            });
            let entry = moved.as_ref().or(existing.get(name).map(|found| &found.entry));
            let [ours, theirs] = [own.get(name), entry].map(|entry| {
                entry.map(|entry| kind.comparable(entry).map(|entry| digest_of(&entry))).transpose()
            });
            let (ours, theirs) = (ours.with_context(|| place(&path, name))?, theirs?);
            let base = folder.lock.settings.get(&key).filter(|_| file.is_some()).cloned();
            let edit = edit_in_dashboard(folder, kind, name, existing.get(name))
                .map(|deed| deed.id.clone());
            let is_news = edit.is_some() && edit.as_ref() != folder.lock.edits.get(&key);
            // The edit may have replaced a value that the file spells out.
            let is_unclear =
                moved.is_some() || is_news && own.get(name).is_some_and(has_plain_values);
            if is_unclear && !force {
                conflicts.push(place(&path, name));
                continue;
            } else if is_unclear || ours != theirs && (force || ours == base) {
                match entry {
                    Some(entry) => {
                        merged.insert(name.clone(), taken_in(kind, own.get(name), entry)?)
                    }
                    None => merged.shift_remove(name),
                };
            } else if ours != theirs && (theirs != base || is_news) {
                conflicts.push(place(&path, name));
                continue;
            }
            folder.lock.settings.remove(&key);
            folder.lock.settings.extend(theirs.map(|theirs| (key.clone(), theirs)));
            let earlier =
                existing.get(name).and_then(|found| folder.history.last_in_dashboard(&found.id));
            let taken = edit.or(earlier.map(|deed| deed.id.clone()));
            folder.lock.edits.extend(taken.map(|edit| (key, edit)));
        }
        match merged.values().next().and_then(Value::as_str) {
            _ if merged == own && (file.is_some() || kind == Kind::Baseline) => continue,
            Some(text) => files::replace(&path, format!("{}\n", text.trim_end()).as_bytes())?,
            None if kind == Kind::Baseline => std::fs::remove_file(&path)?,
            None => write_entries(&path, merged)?,
        }
        print(format_args!("{}: pulled", path.display()));
    }
    Ok(conflicts)
}
