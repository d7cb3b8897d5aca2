//! `secrets`: what has an issuer's shape, and what is given away by the words before it.

use std::ops::Range;
use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, MatchKind};
use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use regex_automata::meta::Regex;
use regex_automata::{Anchored, Input};
use toolgate_core::effort;

use super::{Spans, connection_strings, private_keys, regex, shapes};

const CANDIDATE_STEPS: usize = 50;
const SCHEME_BYTES: usize = 32;
/// Of a value that is read together with its key.
const MAX_KEYED_BYTES: usize = 4096;

/// What leads up to a secret, and a pattern for the rest. The group that matches is the secret.
const INTRODUCED: [(&[&str], &str); 13] = [
    // As PHP writes JSON. A regex for URLs looks much the same.
    (&[r":\/\/"], r#"[\w.%+-]{0,128}:([^\s/"'<>`\[(\\]{1,256})@\w"#),
    (
        &["://"],
        r#"[^\s/:"'<>,|?#]{0,128}:([^\s/"'<>`]{1,256})@[\w\[/${]|[\w.%+-]{0,128}:([\w+/=%!*.~-]{8,256})@[\w\[]"#,
    ),
    (&["Bearer ", "bearer "], r" *((?:\d+\|)?[\w.~+/%-]{20,}=*)"),
    (&["Basic "], r"([A-Za-z0-9+/]{8,1024}=*)"),
    (
        &["uthorization", "UTHORIZATION"],
        r#"\\*["']?(?:\]? ?(?:=>|[:=]) *\[?\\*["']?(?:(?:[A-Za-z]{2,16}|[A-Z][A-Za-z-]{2,19}) +(?:token=\\*"?)?|key=)?|[, ] *\\*["'][A-Za-z]{2,16} +)([\w.~+/%|-]{8,}(?::[\w+-]{20,})?=*)"#,
    ),
    (
        &["T_ACCESS_KEY", "t_access_key", "tAccessKey", "WS_SECRET_KEY", "ws_secret_key"],
        r#"[\\"'\]>:=,|\t -]{1,80}([A-Za-z0-9/+]{40,})|["']?(?:\s+|\r?\n[^\n{,]{0,200}? )value: *["']?([A-Za-z0-9/+]{40,})"#,
    ),
    // The file of keys that AWS's console gives.
    (&["AKIA"], r"[A-Z0-9]{16}[,:]([A-Za-z0-9/+]{40,})"),
    (&["ION_TOKEN", "ion_token", "ionToken"], r#"[\\"'\]>:=, ]{1,80}([A-Za-z0-9/+]{100,}=*)"#),
    (&["AccountKey=", "SharedAccessKey="], r"([A-Za-z0-9/+]{40,}=*)"),
    (&["?password=", "&password=", r"\u0026password="], r#"([^\s&#;"'<>`\\]{1,256})"#),
    (
        &["hooks.slack.com/", "/api/webhooks/"],
        r"(?:(?:services|workflows|triggers)/)?(?:[A-Z0-9]{8,}/){1,3}([\w-]{20,})",
    ),
    (&["oracle:thin:"], r#"[\w$#]{1,128}/([^\s@"'<>`]{1,256})@"#),
    (&[":AA"], r"([\w-]{33})(?:[^\w-]|$)"),
];

struct Introductions {
    keywords: AhoCorasick,
    /// `None` for the keywords of connection strings and private keys.
    rests: Vec<Option<Regex>>,
}

/// The short keywords, and the others. A search goes by as many bytes as its shortest has, so two are faster than one.
#[expect(clippy::expect_used, reason = "the keywords are constant")]
static INTRODUCTIONS: LazyLock<[Introductions; 2]> = LazyLock::new(|| {
    let mut all = Vec::new();
    for (keywords, rest) in INTRODUCED {
        let rest = regex(rest);
        all.extend(keywords.iter().map(|keyword| (*keyword, Some(rest.clone()))));
    }
    let others = connection_strings::KEYWORDS
        .into_iter()
        .chain([connection_strings::AFTER_PASSWORD])
        .chain([private_keys::KEYWORD])
        .chain(private_keys::BARE_KEYWORDS);
    all.extend(others.map(|keyword| (keyword, None)));
    let (short, long) = all.into_iter().partition(|(keyword, _)| keyword.len() < 4);
    [short, long].map(|group: Vec<_>| {
        let (keywords, rests): (Vec<_>, _) = group.into_iter().unzip();
        let keywords = AhoCorasick::builder().match_kind(MatchKind::LeftmostFirst).build(keywords);
        Introductions { keywords: keywords.expect("a few keywords fit"), rests }
    })
});

fn anchored(text: &str, at: usize) -> Input<'_> {
    Input::new(text).range(at..).anchored(Anchored::Yes)
}

/// A variable, a template's slot or a mask.
fn is_placeholder(value: &str) -> bool {
    let is_in_capitals = |name: &str| {
        let letters = name.trim_end_matches(char::is_numeric);
        !letters.is_empty() && letters.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_')
    };
    let is_variable = value.strip_prefix('$').is_some_and(|name| {
        name.starts_with(['{', '('])
            || name.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_')
            || name.len() == 1
            || is_in_capitals(name)
    });
    is_variable
        || value.starts_with("%(") && value.ends_with(")s")
        || value.starts_with("#{")
        || value
            .strip_prefix('%')
            .and_then(|name| name.strip_suffix('%'))
            .is_some_and(is_in_capitals)
        || matches!(value, "%s" | "%v" | "PASS" | "PASSWORD")
        || value.starts_with(['{', '[']) && value.ends_with(['}', ']'])
        || value.chars().all(|c| "*x•….".contains(c))
}

/// After `password=` it is as often a script's variable, or a switch.
fn is_password(value: &str) -> bool {
    !is_placeholder(value) && !matches!(value, "true" | "false" | "0" | "1")
}

/// Such as `postgres:postgres@localhost`, which every manual has and every test run is given.
fn is_local_default(authority: &str, password: &str) -> bool {
    let is_usual = ["postgres", "root", "guest", "test"].contains(&password);
    let host =
        is_usual.then(|| authority.strip_prefix(&format!("{password}:{password}@"))).flatten();
    let after =
        host.and_then(|host| host.strip_prefix("localhost").or(host.strip_prefix("127.0.0.1")));
    after
        .is_some_and(|after| !after.starts_with(|c: char| c.is_alphanumeric() || "-.@".contains(c)))
}

/// Base64 has slashes, and people paste it unescaped. In other URLs a slash starts the path.
fn may_have_slashes(before: &str, password: &str) -> bool {
    let scheme = before.rsplit(|c: char| !c.is_ascii_alphanumeric() && c != '+').next();
    let stores = [
        "postgres",
        "mysql",
        "mariadb",
        "mssql",
        "sqlserver",
        "clickhouse",
        "mongodb",
        "redis",
        "amqp",
    ];
    let first = password.split('/').next().unwrap_or_default().to_ascii_lowercase();
    // Or what stands for one, as in a manual's `host:DB_PORT/database@replica`.
    let is_port = first.parse::<u16>().is_ok() || first.rsplit(['_', '-']).next() == Some("port");
    !is_port && scheme.is_some_and(|scheme| stores.iter().any(|store| scheme.contains(store)))
}

fn is_user_and_password(encoded: &str) -> bool {
    let decoded = BASE64_STANDARD_NO_PAD.decode(encoded.trim_end_matches('='));
    decoded.is_ok_and(|pair| {
        pair.contains(&b':') && pair.iter().all(|byte| (b' '..=b'~').contains(byte))
    })
}

/// `lead` is what comes between the header's name and this.
fn is_authorization(is_capitalized: bool, lead: &str, value: &str) -> bool {
    let digits = value.bytes().filter(u8::is_ascii_digit).count();
    if lead.contains("asic ") {
        let encoded = value.trim_end_matches('.');
        !encoded.contains(['_', '.', '-'])
            && encoded.bytes().skip(1).any(|byte| !byte.is_ascii_lowercase())
    } else if lead.contains(char::is_alphabetic) {
        value.len() >= 20 && digits > 0
    } else {
        // In lower case it is as often a field that holds a record's id.
        is_capitalized && value.len() >= 24 && digits > 3 && !value.contains('/')
    }
}

fn introduced_at(text: &str, keyword: Range<usize>, rest: &Regex) -> Option<Range<usize>> {
    let input = anchored(text, keyword.end);
    rest.is_match(input.clone()).then_some(())?;
    let mut groups = rest.create_captures();
    rest.search_captures(&input, &mut groups);
    let secret = groups.get_group(1).or(groups.get_group(2))?.range();
    let value = text
        .get(secret.clone())
        .filter(|value| effort::spend(value.len() * 20) && !is_placeholder(value))?;
    match &text[keyword.clone()] {
        // A manual's example, or an image's tag and digest.
        "://"
            if matches!(
                &text[keyword.end..secret.end],
                "user:pass" | "user:password" | "username:password"
            ) || text[secret.end..].starts_with("@sha256:") =>
        {
            None
        }
        "://" if value.contains('/') => {
            let near = text.ceil_char_boundary(keyword.start.saturating_sub(SCHEME_BYTES));
            may_have_slashes(&text[near..keyword.start], value).then_some(secret)
        }
        "://" if is_local_default(&text[keyword.end..], value) => None,
        // A port, and then a query or a table's next cell that holds a mail address.
        "://" if ["http", "https"].iter().any(|web| text[..keyword.start].ends_with(web)) => {
            let rest = value.trim_start_matches(|c: char| c.is_ascii_digit());
            let goes_on =
                rest.starts_with([',', '|']) || rest.starts_with('?') && rest.contains('=');
            (rest.len() == value.len() || !goes_on).then_some(secret)
        }
        "uthorization" | "UTHORIZATION" => {
            let (is_capitalized, is_call) =
                (text[..keyword.start].ends_with('A'), text[secret.end..].starts_with('('));
            (!is_call && is_authorization(is_capitalized, &text[keyword.end..secret.start], value))
                .then_some(secret)
        }
        // A variable's default, or a table's next cell.
        "T_ACCESS_KEY" if value.starts_with('/') && !value.contains(char::is_uppercase) => None,
        "oracle:thin:" if value == "password" => None,
        "Basic " => is_user_and_password(value).then_some(secret),
        "?password=" | "&password=" | r"\u0026password=" => {
            (is_password(value) && !value.starts_with('$')).then_some(secret)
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
    let candidates = INTRODUCTIONS.iter().flat_map(|Introductions { keywords, rests }| {
        keywords.find_iter(text).map(|keyword| (keyword, &rests[keyword.pattern()]))
    });
    for (keyword, rest) in candidates.take_while(|_| effort::spend(CANDIDATE_STEPS * 10)) {
        found.extend(match rest {
            Some(rest) => introduced_at(text, keyword.range(), rest),
            None if &text[keyword.range()] == private_keys::KEYWORD => {
                private_keys::around(text, keyword.start())
            }
            None if private_keys::BARE_KEYWORDS.contains(&&text[keyword.range()]) => {
                private_keys::bare(text, keyword.start())
            }
            None if &text[keyword.range()] == connection_strings::AFTER_PASSWORD => {
                connection_strings::password_before(text, keyword.start())
                    .filter(|span| !is_placeholder(&text[span.clone()]))
            }
            None => connection_strings::password_after(text, keyword.range())
                .filter(|span| is_password(&text[span.clone()])),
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
        || !INTRODUCTIONS.iter().any(|group| group.keywords.is_match(key))
    {
        return find(text);
    }
    let start = key.len() + 1;
    let found = find(&format!("{key}={text}")).into_iter().filter(|span| span.end > start);
    found.map(|span| span.start.saturating_sub(start)..span.end - start).collect()
}
