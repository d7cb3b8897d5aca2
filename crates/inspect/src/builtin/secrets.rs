//! `secrets`: what has an issuer's shape, and what is given away by the words before it.

use std::ops::Range;
use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, MatchKind};
use regex_automata::meta::Regex;
use regex_automata::{Anchored, Input};
use toolgate_core::effort;

use super::{Spans, private_keys, regex, shapes};

const CANDIDATE_STEPS: usize = 50;
/// Of a value that is read together with its key.
const MAX_KEYED_BYTES: usize = 4096;

/// What leads up to a secret, and a pattern for the rest. Its group is the secret.
const INTRODUCED: [(&[&str], &str); 10] = [
    (&["://"], r#"[^\s/:@"'<>,|?#]{0,128}:([^\s/"'<>`]{1,256})@[\w\[]"#),
    (&["Bearer ", "bearer "], r" *([\w.~+/-]{20,}=*)"),
    (&["uthorization"], r#"["']?[:=] *["']?(?:[Bb]asic|[Tt]oken) +([A-Za-z0-9+/]{8,}=*)"#),
    (&["T_ACCESS_KEY", "t_access_key", "tAccessKey"], r#"["']? *[:= ] *["']?([A-Za-z0-9/+]{40,})"#),
    (&["ION_TOKEN", "ion_token", "ionToken"], r#"["']? *[:= ] *["']?([A-Za-z0-9/+]{100,}=*)"#),
    (&["AccountKey=", "SharedAccessKey="], r"([A-Za-z0-9/+]{40,}=*)"),
    (
        &[
            ";Password=",
            ";Pwd=",
            "; Password=",
            "; Pwd=",
            ";password=",
            ";pwd=",
            ";PASSWORD=",
            ";PWD=",
        ],
        r#"(?:["']\b)?([^\s;"']{1,256})"#,
    ),
    (&["?password=", "&password="], r#"([^\s&#;"'<>`]{1,256})"#),
    (
        &["hooks.slack.com/", "/api/webhooks/"],
        r"(?:(?:services|workflows|triggers)/)?(?:[A-Z0-9]{8,}/){1,3}([\w-]{20,})",
    ),
    (&[":AA"], r"([\w-]{33})(?:[^\w-]|$)"),
];

struct Introductions {
    keywords: AhoCorasick,
    /// For each keyword but the last, which is that of private keys.
    rests: Vec<Regex>,
}

#[expect(clippy::expect_used, reason = "the keywords are constant")]
static INTRODUCTIONS: LazyLock<Introductions> = LazyLock::new(|| {
    let keywords =
        INTRODUCED.iter().flat_map(|(keywords, _)| *keywords).chain([&private_keys::KEYWORD]);
    Introductions {
        keywords: AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostFirst)
            .build(keywords)
            .expect("a few keywords fit"),
        rests: INTRODUCED
            .iter()
            .flat_map(|(keywords, rest)| vec![regex(rest); keywords.len()])
            .collect(),
    }
});

fn anchored(text: &str, at: usize) -> Input<'_> {
    Input::new(text).range(at..).anchored(Anchored::Yes)
}

/// A variable, a template's slot or a mask.
fn is_placeholder(value: &str) -> bool {
    let is_variable = value.strip_prefix('$').is_some_and(|name| {
        name.starts_with(['{', '('])
            || name.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_')
    });
    is_variable
        || matches!(value, "%s" | "PASSWORD")
        || value.starts_with(['{', '[']) && value.ends_with(['}', ']'])
        || value.chars().all(|c| "*x•….".contains(c))
}

fn introduced_at(text: &str, keyword: Range<usize>, rest: &Regex) -> Option<Range<usize>> {
    let input = anchored(text, keyword.end);
    rest.is_match(input.clone()).then_some(())?;
    let mut groups = rest.create_captures();
    rest.search_captures(&input, &mut groups);
    let secret = groups.get_group(1)?.range();
    let value = text
        .get(secret.clone())
        .filter(|value| effort::spend(value.len() * 20) && !is_placeholder(value))?;
    match &text[keyword.clone()] {
        // A port, and then a query or a table's next cell that holds a mail address.
        "://" if ["http", "https"].iter().any(|web| text[..keyword.start].ends_with(web)) => {
            let rest = value.trim_start_matches(|c: char| c.is_ascii_digit());
            let goes_on =
                rest.starts_with([',', '|']) || rest.starts_with('?') && rest.contains('=');
            (rest.len() == value.len() || !goes_on).then_some(secret)
        }
        "uthorization" if text[keyword.end..secret.start].contains("oken") => {
            (value.len() >= 20 && value.contains(|c: char| c.is_ascii_digit())).then_some(secret)
        }
        // In lower case it is as often a script's, or a switch.
        ";password=" | ";pwd=" | "?password=" | "&password=" => {
            let is_slot = value.starts_with('$') || value.starts_with("%(");
            (!is_slot && !matches!(value, "true" | "false" | "0" | "1")).then_some(secret)
        }
        "Bearer " | "bearer " => value.contains(|c: char| c.is_ascii_digit()).then_some(secret),
        // A Telegram bot's token starts with its number.
        ":AA" => text[..keyword.start]
            .ends_with(|c: char| c.is_ascii_digit())
            .then_some(keyword.start + 1..secret.end),
        _ => Some(secret),
    }
}

pub(super) fn find(text: &str) -> Spans {
    if text.len() < 8 {
        return Vec::new();
    }
    let mut found = shapes::find(text);
    let Introductions { keywords, rests } = &*INTRODUCTIONS;
    for keyword in keywords.find_iter(text).take_while(|_| effort::spend(CANDIDATE_STEPS * 10)) {
        found.extend(match rests.get(keyword.pattern().as_usize()) {
            Some(rest) => introduced_at(text, keyword.range(), rest),
            None => private_keys::around(text, keyword.start()),
        });
    }
    found.sort_by_key(|span| span.start);
    found.dedup_by(|next, kept| {
        let overlaps = next.start < kept.end;
        if overlaps {
            kept.end = kept.end.max(next.end);
        }
        overlaps
    });
    found
}

/// Also the secrets that only their key gives away, as AWS's.
pub(crate) fn secrets_under(key: &str, text: &str) -> Spans {
    if !effort::spend(text.len()) {
        return Vec::new();
    } else if !(8..=MAX_KEYED_BYTES).contains(&text.len())
        || key.len() < 9
        || !INTRODUCTIONS.keywords.is_match(key)
    {
        return find(text);
    }
    let start = key.len() + 1;
    let found = find(&format!("{key}={text}")).into_iter().filter(|span| span.end > start);
    found.map(|span| span.start.saturating_sub(start)..span.end - start).collect()
}
