//! The values of a call's arguments, for a server that records them. Secrets that are evident are
//! masked here, before they leave the gateway.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::value::RawValue;
use toolgate_core::json::{Json, Kind, Object, quote};
use toolgate_ledger::Values;

const KEPT_BYTES: usize = 8 << 10;
const MASKED: &str = r#""[masked]""#;
const LEFT_OUT: &str = r#""[too long]""#;

#[expect(clippy::expect_used, reason = "the patterns are constant")]
fn pattern(alternatives: &[&str]) -> Regex {
    Regex::new(&alternatives.join("|")).expect("a pattern is valid")
}

static SECRET_NAME: LazyLock<Regex> = LazyLock::new(|| {
    pattern(&[
        r"(?i-u:passw(or)?d|passphrase|secret|credential|authorization|cookie|token$|^(pwd|pass|pin|otp|cvv|cvc|ssn)$)",
        r"(?i-u:(api|access|private|signing|encryption)[-_ ]?key|card[-_ ]?number)",
    ])
});

static SECRET_TEXT: LazyLock<Regex> = LazyLock::new(|| {
    pattern(&[
        r"(?-u:\b(sk|rk|whsec|gh[pousr]|github_pat|glpat|xox[a-z]|npm|hf|tg[kgslpo])[-_][\w-]{12,})",
        r"(?-u:\b(AKIA|ASIA)[A-Z0-9]{16}|\bAIza[\w-]{30,}|\beyJ[\w-]{8,}\.[\w-]{8,}\.)",
        r"PRIVATE KEY-----|://[^/@: ]*:[^/@ ]+@",
        r"(?i-u:\bbearer +[\w.~+/-]{12,}|(password|secret|token|api_?key) *[=:] *[!-~]{6,})",
    ])
});

/// Writes the value, and says whether all of it is there.
fn write(name: &str, value: Json<'_>, out: &mut String) -> bool {
    let is_secret = match value.kind() {
        Kind::Null | Kind::Bool => false,
        _ => {
            SECRET_NAME.is_match(name)
                || value.as_str().is_some_and(|text| SECRET_TEXT.is_match(&text))
        }
    };
    let mut is_whole = !is_secret;
    if is_secret {
        *out += MASKED;
    } else if let Some(members) = value.members() {
        out.push('{');
        for (index, member) in members.enumerate() {
            *out += &format!("{}{}:", if index == 0 { "" } else { "," }, quote(&member.key));
            is_whole &= write(&member.key, member.value, out);
        }
        out.push('}');
    } else if let Some(elements) = value.elements() {
        out.push('[');
        for (index, element) in elements.enumerate() {
            *out += if index == 0 { "" } else { "," };
            is_whole &= write("", element, out);
        }
        out.push(']');
    } else {
        *out += value.raw();
    }
    is_whole
}

/// `None` where even the names don't fit.
pub(super) fn kept(arguments: &Object<'_>) -> Option<Values> {
    let names: usize =
        arguments.members().iter().map(|member| member.key.len() + LEFT_OUT.len()).sum();
    let (mut room, mut members, mut withheld) =
        (KEPT_BYTES.checked_sub(names)?, Vec::new(), Vec::new());
    for member in arguments.members() {
        let (mut text, left) =
            (format!("{}:", quote(&member.key)), room.checked_sub(member.value.raw().len()));
        room = left.unwrap_or(room);
        if left.is_none() {
            text += LEFT_OUT;
        }
        if left.is_none() || !write(&member.key, member.value, &mut text) {
            withheld.push(member.key.to_string());
        }
        members.push(text);
    }
    Some(Values {
        arguments: RawValue::from_string(format!("{{{}}}", members.join(","))).ok()?,
        withheld,
    })
}
