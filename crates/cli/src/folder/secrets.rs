//! A server's URL and headers in a file, where each secret is a `${VARIABLE}`.

use std::collections::BTreeSet;

use anyhow::ensure;
use serde_json::{Map, Value, json};
use toolgate_core::masking::{is_path_key, is_secret_setting, secrets_in};
use toolgate_desktop::configs::expand_own;
use unicode_normalization::UnicodeNormalization;
use url::Url;

pub const MASKED: &str = "…";

fn has_variable(text: &str) -> bool {
    text.contains("${")
}

fn variables_in(text: &str) -> impl Iterator<Item = &str> {
    text.split("${").skip(1).filter_map(|rest| Some(rest.split_once('}')?.0))
}

fn address_and_query(url: &str) -> (&str, impl Iterator<Item = &str>) {
    let (address, query) = url.split_once('?').unwrap_or((url, ""));
    (address, query.split('&').filter(|pair| !pair.is_empty()))
}

fn joined(segments: impl Iterator<Item = String>, pairs: impl Iterator<Item = String>) -> String {
    let all = [Vec::from_iter(segments).join("/"), Vec::from_iter(pairs).join("&")];
    all.join("?").trim_end_matches('?').to_owned()
}

/// Without what may be a secret: a key in its path, and its query's values.
pub fn masked_url(url: &str) -> String {
    let (address, query) = address_and_query(url);
    let segments = address.split('/').enumerate().map(|(place, part)| {
        if place > 2 && (is_path_key(part) || has_variable(part)) { MASKED } else { part }
            .to_owned()
    });
    let masked = |pair: &str| {
        pair.split_once('=').map_or(MASKED.to_owned(), |(name, _)| format!("{name}={MASKED}"))
    };
    joined(segments, query.map(masked))
}

/// Whether a server's entry spells out a value that is stored as a secret, and so can't be compared.
pub fn has_plain_values(written: &Value) -> bool {
    let (url, separators) = (written["url"].as_str().unwrap_or_default(), ['/', '?', '&']);
    let masked = masked_url(url);
    let parts = url.split(separators).zip(masked.split(separators));
    let headers = written["headers"].as_object().into_iter().flat_map(Map::values);
    parts
        .filter(|(own, shown)| own != shown)
        .map(|(own, _)| own)
        .chain(headers.filter_map(Value::as_str))
        .any(|value| !has_variable(value))
}

pub fn refuse_secrets<'h>(
    url: &'h str,
    headers: impl Iterator<Item = (&'h str, &'h str)>,
) -> anyhow::Result<()> {
    let (address, query) = address_and_query(url);
    let has_user = address.split('/').nth(2).is_some_and(|authority| authority.contains('@'));
    ensure!(!has_user, "its URL seems to hold a password; send that in a header, as ${{NAME}}");
    let is_clean = |text: &str| secrets_in(text).all(|found| found.contains("${"));
    ensure!(
        address.split('/').skip(3).filter(|segment| is_path_key(segment)).all(is_clean),
        "its URL's path seems to hold a secret; name a variable instead, as ${{NAME}}"
    );
    for (name, value) in headers.chain(query.filter_map(|pair| pair.split_once('='))) {
        let is_named_so = is_secret_setting(name) || name.eq_ignore_ascii_case("cookie");
        let mut defaults = variables_in(value).filter_map(|name| Some(name.split_once(":-")?.1));
        let has_default = defaults.any(|own| !["", "Bearer", "Basic", "Token"].contains(&own));
        ensure!(
            (!is_named_so || has_variable(value) && !has_default) && is_clean(value),
            "`{name}` seems to hold a secret; name a variable instead, as ${{NAME}}"
        );
    }
    Ok(())
}

/// With each `${NAME}` taken from the environment.
pub fn filled(written: &Value) -> anyhow::Result<Value> {
    Ok(match written {
        Value::String(text) => {
            // That is how a CI job gets a secret that it doesn't have.
            for name in variables_in(text).filter(|name| !name.contains(":-")) {
                ensure!(!expand_own(&format!("${{{name}}}"))?.is_empty(), "${{{name}}} is empty");
            }
            expand_own(text)?.into()
        }
        Value::Object(all) if !all.is_empty() => all
            .iter()
            .map(|(name, value)| Ok((name.clone(), filled(value)?)))
            .collect::<anyhow::Result<Value>>()?,
        _ => Value::Null,
    })
}

/// Where a file's URL leads, against where the stored one does.
#[derive(PartialEq)]
pub enum Lead {
    /// Or it has no variable, and is compared as it is.
    Same,
    /// A variable is not set.
    Unknown,
    /// To this origin.
    Elsewhere(String),
}

pub fn lead(written: &Value, stored: &str) -> Lead {
    let own = address_and_query(written["url"].as_str().unwrap_or_default()).0;
    if !has_variable(own) {
        return Lead::Same;
    }
    let Ok(Value::String(own)) = filled(&own.into()) else { return Lead::Unknown };
    let place = |url: &str| {
        let url = Url::parse(url).ok()?;
        Some((url.origin().ascii_serialization(), url.path().trim_end_matches('/').to_owned()))
    };
    // Only an admin is shown a key in the path.
    let without_keys = |url: &str| {
        if stored.contains(&format!("/{MASKED}")) { masked_url(url) } else { url.to_owned() }
    };
    match place(&without_keys(&own)) {
        own if own == place(stored) => Lead::Same,
        own => Lead::Elsewhere(own.unwrap_or_default().0),
    }
}

/// Whether some values of its variables would make the template this address.
fn may_expand_to(template: &str, address: &str) -> bool {
    let mut parts = template.trim_end_matches('/').split("${");
    let start = parts.next().unwrap_or_default();
    let literals = parts.map(|part| part.split_once('}').map_or(part, |(_, after)| after));
    let mut literals = Vec::from_iter(literals).into_iter();
    let between = address.trim_end_matches('/').strip_prefix(start);
    let between = literals.next_back().and_then(|end| between?.strip_suffix(end));
    between
        .and_then(|rest| literals.try_fold(rest, |rest, literal| Some(rest.split_once(literal)?.1)))
        .is_some()
}

/// Names the variables of stored servers. A file's own names stay, and no two secrets get one name.
pub struct Variables(BTreeSet<String>);

impl Variables {
    pub fn beside(file: &Map<String, Value>) -> Self {
        Self(variables_in(&json!(file).to_string()).map(str::to_owned).collect())
    }

    fn name(&mut self, server: &str, part: &str, written: Option<&str>) -> String {
        if let Some(own) = written.filter(|own| has_variable(own)) {
            return own.to_owned();
        }
        // A shell takes only ASCII in a name, and no digit first.
        let whole = String::from_iter(format!("{server} {part}").nfkd().filter(char::is_ascii))
            .to_uppercase();
        let mut words = Vec::from_iter(
            whole.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()),
        );
        if words.len() < 2 || words[0].starts_with(char::is_numeric) {
            words.insert(0, "SERVER");
        }
        let base = words.join("_");
        let mut names = std::iter::once(base.clone()).chain((2..).map(|n| format!("{base}_{n}")));
        format!("${{{}}}", names.find(|name| self.0.insert(name.clone())).unwrap_or_default())
    }

    /// `written` is the server's entry in the file, or null.
    pub fn in_url(&mut self, server: &str, stored: &str, written: &Value) -> String {
        let written = written["url"].as_str().unwrap_or_default().trim();
        let ((address, query), (own, own_query)) =
            (address_and_query(stored), address_and_query(written));
        let (own_query, is_own) = (Vec::from_iter(own_query), may_expand_to(own, address));
        // One variable may stand for all of it, with its query.
        if is_own && own_query.is_empty() && own.starts_with("${") && own.ends_with('}') {
            return own.to_owned();
        }
        let segment = |(place, part): (usize, &str)| {
            // Only an admin is shown it.
            if place > 2 && (is_path_key(part) || part == MASKED) {
                self.name(server, "key", None)
            } else {
                part.to_owned()
            }
        };
        let segments = if is_own {
            vec![own.to_owned()]
        } else {
            address.split('/').enumerate().map(segment).collect()
        };
        let pairs = query.enumerate().map(|(place, pair)| match pair.split_once('=') {
            Some((name, _)) => {
                let own =
                    own_query.iter().find_map(|own| own.strip_prefix(name)?.strip_prefix('='));
                format!("{name}={}", self.name(server, name, own))
            }
            None => self.name(server, "key", own_query.get(place).copied()),
        });
        joined(segments.into_iter(), pairs)
    }

    pub fn in_headers<'n>(
        &mut self,
        server: &str,
        stored: impl Iterator<Item = &'n str>,
        written: &Value,
    ) -> Value {
        let header = |name: &str| {
            let mut own = written["headers"].as_object().into_iter().flatten();
            let own = own.find(|(own, _)| own.eq_ignore_ascii_case(name));
            let value = self.name(server, name, own.and_then(|(_, value)| value.as_str()));
            (own.map_or(name, |(own, _)| own).to_owned(), value)
        };
        stored.map(header).collect()
    }
}
