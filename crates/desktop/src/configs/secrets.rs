//! Keeping a config's secrets out of what is printed, which ends up in logs and transcripts.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::Value;
use toolgate_core::json::quote;
use toolgate_core::masking::{is_path_key, is_secret_setting, looks_like_key, secrets_in};

use super::{Config, Entry};

const HIDDEN: &str = "<hidden>";
const SHORTEST_SECRET: usize = 4;
/// Any value in a table of headers or variables counts as a secret from this length.
const SHORTEST_TABLE_SECRET: usize = 6;

/// A name and its quoted value, in JSON or TOML, and in a comment too.
#[expect(clippy::expect_used, reason = "the pattern is a constant")]
static SETTING: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(([\w.-]*)["']?\s*[:=]\s*)("(?:[^"\\\n]|\\.)*"|'[^'\n]*'|[0-9]{4,})"#)
        .expect("a valid pattern")
});

/// Texts to hide.
pub struct Secrets(Vec<String>);

/// It only names a variable, and gives it no default.
fn is_reference(value: &str) -> bool {
    let name = value.strip_prefix("${").and_then(|rest| rest.strip_suffix('}'));
    name.is_some_and(|name| !name.contains(":-") && !name.contains('}'))
}

/// Its password or lone user, every value in its query, and any key in its path.
fn in_url(word: &str) -> Vec<&str> {
    let Some((_, rest)) = word.split_once("://") else { return Vec::new() };
    let (address, query) = rest.split_once(['?', ';']).unwrap_or((rest, ""));
    let (user, place) = address
        .rsplit_once('@')
        .filter(|(user, _)| !user.contains('/') || user.contains(':'))
        .unwrap_or(("", address));
    let values =
        query.split(['&', ';']).map(|pair| pair.split_once('=').map_or(pair, |(_, value)| value));
    let keys = place.split('/').skip(1).filter(|segment| is_path_key(segment));
    [user.split_once(':').map_or(user, |(_, password)| password)]
        .into_iter()
        .chain(values)
        .chain(keys)
        .collect()
}

fn in_words(words: &[&str]) -> Vec<String> {
    let mut found = Vec::new();
    for (index, word) in words.iter().enumerate() {
        let flag = index
            .checked_sub(1)
            .map(|before| words[before])
            .filter(|flag| flag.starts_with('-') && !flag.contains('='));
        let follows_flag = flag.is_some_and(is_secret_setting) && !word.starts_with('-');
        let named = word.split_once(['=', ':']).filter(|(name, _)| {
            is_secret_setting(name) || flag.is_some_and(|flag| ["-H", "--header"].contains(&flag))
        });
        let own = (follows_flag || looks_like_key(word) && named.is_none()).then_some(*word);
        let value = named.and_then(|(_, value)| value.split_whitespace().next_back());
        // As curl has it. Docker's `-u` takes a user and a group, mostly by their numbers.
        let is_user = flag.is_some_and(|flag| ["-u", "--user"].contains(&flag));
        let user = word.strip_prefix("--user=").or(is_user.then_some(word));
        let after_user = user
            .and_then(|user| Some(user.split_once(':')?.1))
            .filter(|own| own.parse::<u16>().is_err());
        // As Go's MySQL driver has it.
        let in_dsn = ["@tcp(", "@unix("]
            .iter()
            .find_map(|way| Some(word.split_once(way)?.0.split_once(':')?.1));
        let all = own
            .into_iter()
            .chain(value)
            .chain(in_dsn)
            .chain(after_user)
            .chain(word.split_whitespace().flat_map(in_url))
            .chain(secrets_in(word));
        found.extend(all.map(str::to_owned));
        if word.contains(' ') {
            found.extend(in_words(&Vec::from_iter(word.split_whitespace())));
        }
    }
    found
}

impl Secrets {
    /// Those that a server is started with.
    pub fn of_child(words: &[String], env: &BTreeMap<String, String>) -> Self {
        let mut found = in_words(&Vec::from_iter(words.iter().map(String::as_str)));
        for (name, value) in env {
            found.extend(in_words(&[value]));
            found.extend(is_secret_setting(name).then(|| value.clone()));
        }
        Self(found)
    }

    pub fn masked(&self, text: &str) -> String {
        let mut secrets =
            Vec::from_iter(self.0.iter().filter(|secret| secret.len() >= SHORTEST_SECRET));
        secrets.sort_by_key(|secret| Reverse(secret.len()));
        secrets.iter().fold(text.to_owned(), |text, secret| {
            let escaped = quote(secret);
            text.replace(&escaped[1..escaped.len() - 1], HIDDEN).replace(*secret, HIDDEN)
        })
    }
}

impl Entry {
    fn table_values(&self) -> impl Iterator<Item = &str> {
        let tables = ["headers", "http_headers", "env"].map(|key| self.fields[key].as_object());
        let values = tables.into_iter().flatten().flat_map(|table| table.values());
        values
            .filter_map(Value::as_str)
            .filter(|value| value.len() >= SHORTEST_TABLE_SECRET && !is_reference(value))
    }

    /// Hides the secrets in its arguments, its URL and its headers. What a shell would run is never hidden, since people agree to that.
    pub fn masked(&self, text: &str) -> String {
        let words = self.words().unwrap_or_default();
        let url = self.url_key().and_then(|key| self.fields[key].as_str());
        let mut secrets = in_words(&Vec::from_iter(words.iter().map(String::as_str).chain(url)));
        let headers = ["headers", "http_headers"].map(|key| self.fields[key].as_object());
        let values = headers.into_iter().flatten().flat_map(|table| table.values());
        let tokens = values.filter_map(|value| value.as_str()?.split_whitespace().next_back());
        secrets.extend(tokens.filter(|token| looks_like_key(token)).map(str::to_owned));
        let is_code =
            |secret: &str| ["${", "$(", "`", "|", "&&"].iter().any(|mark| secret.contains(mark));
        let is_shell = words.iter().any(|word| word == "-c" || word == "/c");
        secrets.retain(|secret| !(secret.starts_with("${") || is_shell && is_code(secret)));
        Secrets(secrets).masked(text)
    }
}

/// Hides what no entry has: arguments that are commented out, and a line of a value that has several.
fn masked_line(line: &str, values: &[&str]) -> String {
    let written = line.trim_start_matches(['+', '-']).trim();
    if written.starts_with("//") || written.starts_with('#') {
        return Secrets(in_words(&Vec::from_iter(written.split(['"', '\'']).skip(1).step_by(2))))
            .masked(line);
    }
    let parts = values.iter().flat_map(|value| value.lines()).map(str::trim);
    let shown = parts.filter(|part| written.split(r#"""""#).any(|own| own == *part));
    Secrets(shown.map(str::to_owned).collect()).masked(line)
}

impl Config {
    /// For a piece of the file, such as a diff.
    pub fn masked(&self, text: &str) -> String {
        let values = Vec::from_iter(self.entries.iter().flat_map(Entry::table_values));
        let text = SETTING.replace_all(text, |found: &Captures<'_>| {
            let (whole, [lead, name, literal]) = found.extract();
            let written = &literal[1..literal.len() - 1];
            let value = serde_json::from_str(literal).unwrap_or_else(|_| written.to_owned());
            let is_secret = values.contains(&&*value)
                || is_secret_setting(name)
                    && !is_reference(&value)
                    && !value.contains("$(")
                    && !value.contains('`');
            if is_secret { format!("{lead}{}", quote(HIDDEN)) } else { whole.to_owned() }
        });
        let text = values.iter().fold(text.into_owned(), |text, value| {
            text.replace(&quote(value), &quote(HIDDEN))
                .replace(&format!("'{value}'"), &format!("'{HIDDEN}'"))
        });
        let text =
            String::from_iter(text.split_inclusive('\n').map(|line| masked_line(line, &values)));
        let text = self.entries.iter().fold(text, |text, entry| entry.masked(&text));
        secrets_in(&text)
            .filter(|secret| !secret.contains(['"', '<']))
            .fold(text.clone(), |text, secret| text.replace(secret, HIDDEN))
    }
}

#[test]
fn a_password_after_a_user_is_masked_and_a_group_is_not() {
    let line = "run -u 1000:1000 -u me:made-up --user=you:also-made";
    let words = Vec::from_iter(line.split(' ').map(str::to_owned));
    let shown = Secrets::of_child(&words, &BTreeMap::new()).masked(line);
    assert!(shown.contains("1000:1000 -u me:") && !shown.contains("made"), "{shown}");
}
