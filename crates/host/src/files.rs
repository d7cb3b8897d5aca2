//! Reading the files that people name, and writing those that must never be seen half done.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::{self, File, Permissions};
use std::io::{Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::Path;

use anyhow::Context;
use serde::Serialize;
use serde::de::DeserializeOwned;
use toolgate_core::text::decode_unicode;

const TEXT_BYTES: usize = 1 << 20;

/// `-` is standard input. Reads one byte past `max_bytes` at most, so the caller can tell.
pub fn read(path: &Path, max_bytes: usize) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut take =
        |source: &mut dyn Read| source.take(max_bytes as u64 + 1).read_to_end(&mut bytes);
    let outcome = if path == Path::new("-") {
        take(&mut std::io::stdin())
    } else {
        File::open(path).and_then(|mut file| take(&mut file))
    };
    outcome.with_context(|| format!("cannot read {}", path.display()))?;
    Ok(bytes)
}

pub fn read_text(path: &Path) -> anyhow::Result<String> {
    let bytes = read(path, TEXT_BYTES)?;
    anyhow::ensure!(bytes.len() <= TEXT_BYTES, "{} is over the limit of 1 MiB", path.display());
    decode_unicode(&bytes).ok().with_context(|| format!("{} is not UTF-8 text", path.display()))
}

/// As Node and the clients built on it read an env file: the last line for a name counts, and `$` is plain text.
pub fn parse_env(text: &str) -> BTreeMap<String, String> {
    let mut variables = BTreeMap::new();
    deno_dotenv::parse_env_content_hook(text, &mut |name, value| {
        variables.insert(name.to_owned(), value.to_owned());
    });
    variables
}

/// `None` if there is no such file.
pub fn read_json<T: DeserializeOwned>(path: &Path) -> anyhow::Result<Option<T>> {
    let parse = || {
        let text = decode_unicode(&read(path, usize::MAX - 1)?).ok();
        let text = text.with_context(|| format!("{} is not UTF-8 text", path.display()))?;
        serde_json::from_str(&text).with_context(|| format!("{} is damaged", path.display()))
    };
    path.exists().then(parse).transpose()
}

/// Replaces the file in one step. It keeps its mode and its owner; a new one is for its owner alone.
pub fn replace(path: &Path, contents: &[u8]) -> anyhow::Result<()> {
    let write = || -> std::io::Result<()> {
        let path = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
        let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(Path::new(".")))?;
        file.write_all(contents)?;
        let existing = fs::metadata(&path);
        if let Ok(existing) = &existing {
            // Only root may give a file away.
            let _ = fchown(file.as_file(), Some(existing.uid()), Some(existing.gid()));
        }
        let mode =
            existing.map_or(Permissions::from_mode(0o600), |existing| existing.permissions());
        file.as_file().set_permissions(mode)?;
        file.as_file().sync_all()?;
        file.persist(&path).map(drop).map_err(|error| error.error)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// Keeps other processes out of the directory until it is dropped.
pub fn lock(dir: &Path) -> anyhow::Result<File> {
    // Its owner may have cleared it away while this runs.
    let dir = crate::user::private(dir.to_owned())?;
    let locking = File::create(dir.join("lock")).and_then(|file| file.lock().map(|()| file));
    locking.with_context(|| format!("cannot lock {}", dir.display()))
}

pub fn write_json(path: &Path, value: &impl Serialize) -> anyhow::Result<()> {
    replace(path, &serde_json::to_vec_pretty(value)?)
}

/// Much of what is printed comes from servers and configs. JSON stays valid, and means the same.
fn without_escape_codes(text: impl Display) -> String {
    let mut shown = String::new();
    for c in text.to_string().replace("\r\n", "\n").chars() {
        match c.is_control() && !matches!(c, '\n' | '\t') {
            true => shown += &format!("\\u{:04x}", u32::from(c)),
            false => shown.push(c),
        }
    }
    shown
}

/// Writes a line to standard output. A reader that has gone, as `head` does, is no error.
pub fn print(text: impl Display) {
    let _ = writeln!(std::io::stdout(), "{}", without_escape_codes(text));
}

/// Writes a line to standard error.
pub fn report(text: impl Display) {
    let _ = writeln!(std::io::stderr(), "{}", without_escape_codes(text));
}

/// Likewise, under our name, where a server's own lines go there too.
pub fn say(words: impl Display) {
    report(format_args!("toolgate: {words}"));
}

/// In one write, so that the lines of several processes never mix.
pub fn append_line(path: &Path, line: &impl std::fmt::Display) -> anyhow::Result<()> {
    let file = std::fs::File::options().create(true).append(true).open(path);
    file.and_then(|mut file| file.write_all(format!("{line}\n").as_bytes()))
        .with_context(|| format!("cannot write {}", path.display()))
}
