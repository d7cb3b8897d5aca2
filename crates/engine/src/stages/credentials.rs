//! A server's error may quote the request that it got, with a credential that the caller may not have.

use bytes::Bytes;
use secrecy::{ExposeSecret, SecretString};
use toolgate_core::effort;
use toolgate_core::json::{Edits, Json, Token, quote};
use toolgate_mcp::reply::{Reply, ReplyKind};

/// Before one character, in JSON that is inside JSON.
const MOST_BACKSLASHES: usize = 7;

/// A result is the tool's own work, and is left to the policy.
fn tells_of_trouble(reply: &Reply<'_>) -> bool {
    match &reply.kind {
        ReplyKind::Error { .. } => true,
        ReplyKind::Result => reply.payload.get("isError").and_then(Json::as_bool) == Some(true),
        ReplyKind::Initiated(method) => method == "notifications/message",
    }
}

/// What follows the byte, where the text starts with it: as it is, or as JSON or a URL escapes it.
fn after_byte(text: &[u8], byte: u8, is_repeated: bool, is_in_url: bool) -> Option<&[u8]> {
    if byte.is_ascii_alphanumeric() {
        return text.strip_prefix(&[byte]);
    }
    let backslashes = text.iter().take(MOST_BACKSLASHES).take_while(|own| **own == b'\\').count();
    let is_code = |digits: [u8; 2]| {
        str::from_utf8(&digits).is_ok_and(|digits| u8::from_str_radix(digits, 16) == Ok(byte))
    };
    match &text[backslashes..] {
        [b'%', high, low, rest @ ..] if is_in_url && is_code([*high, *low]) => Some(rest),
        [b'u', b'0', b'0', high, low, rest @ ..] if is_code([*high, *low]) => Some(rest),
        // The last of several takes those that escape them.
        rest if byte == b'\\' && !is_repeated => (backslashes > 0).then_some(rest),
        _ if byte == b'\\' => text.strip_prefix(b"\\"),
        rest => rest.strip_prefix(&[byte]),
    }
}

/// How long the credential is, where the text starts with it and it isn't the start of a longer word.
fn quoted_length(text: &[u8], credential: &[u8]) -> Option<usize> {
    // A credential may itself hold what looks like a URL's escape.
    let rest = [false, true].into_iter().find_map(|is_in_url| {
        credential.iter().enumerate().try_fold(text, |rest, (place, byte)| {
            let is_repeated = credential.get(place + 1) == Some(byte);
            after_byte(rest, *byte, is_repeated, is_in_url).filter(|_| effort::spend(1))
        })
    })?;
    let is_word = rest.first().is_some_and(u8::is_ascii_alphabetic)
        && credential.iter().all(u8::is_ascii_lowercase);
    (!is_word).then_some(text.len() - rest.len())
}

/// `None` if it quotes none of them.
fn without(credentials: &[SecretString], text: &str) -> Option<String> {
    let (mut shown, mut kept_from) = (String::new(), 0);
    let starts = text.char_indices().take_while(|_| effort::spend(credentials.len() * 8));
    for (at, _) in starts {
        let length_of = |credential: &SecretString| {
            quoted_length(&text.as_bytes()[at..], credential.expose_secret().as_bytes())
        };
        if at >= kept_from
            && let Some(length) = credentials.iter().find_map(length_of)
        {
            shown.extend([&text[kept_from..at], "…"]);
            kept_from = text.ceil_char_boundary(at + length);
        }
    }
    (kept_from > 0).then(|| shown + &text[kept_from..])
}

/// `message` is the reply as the stages have left it. Only the strings in its payload change.
pub(super) fn hide(credentials: &[SecretString], reply: &Reply<'_>, message: Bytes) -> Bytes {
    if credentials.is_empty() || !tells_of_trouble(reply) {
        return message;
    }
    let edited = Reply::read_all(&message).pop().and_then(|staged| {
        let mut edits = Edits::new(staged.text);
        for Token::Key(value) | Token::Value(value) in staged.payload_json.tokens() {
            if let Some(shown) = value.as_str().and_then(|text| without(credentials, &text)) {
                edits.replace(value, quote(&shown));
            }
        }
        edits.apply()
    });
    edited.map_or(message, Bytes::from)
}

#[test]
fn a_credential_is_hidden_in_any_spelling_and_the_message_stays_json() {
    let credentials =
        ["made+up/Key&1==", "12345678", "notifications", "postgres", "a%25b/c-1", r"a\\b\c-1"];
    let credentials = credentials.map(Into::into);
    let hidden = |data: &str| {
        let message = Bytes::from(format!(
            r#"{{"jsonrpc":"2.0","method":"notifications/message","params":{{"data":{data}}}}}"#
        ));
        let shown = hide(&credentials, &Reply::read_all(&message)[0], message.clone());
        let shown: serde_json::Value = serde_json::from_slice(&shown).unwrap();
        assert_eq!(shown["method"], "notifications/message");
        shown["params"]["data"].to_string()
    };
    for (data, expected) in [
        (r#""made\u002Bup\/Key\u00261==, é made+up/Key&1==""#, r#""…, é …""#),
        (r#""?key=made%2Bup%2fKey%261%3D%3D&a=1""#, r#""?key=…&a=1""#),
        (r#""{\"key\":\"made\\u002bup\\/Key&1==\"}""#, r#""{\"key\":\"…\"}""#),
        (r#"{"12345678":[12345678,"12345678"]}"#, r#"{"…":[12345678,"…"]}"#),
        (r#""a%25b/c-1 a%25b\\/c-1 a%2525b%2Fc-1""#, r#""… … …""#),
        (r#""a\\\\b\\c-1 a\\\\\\\\b\\\\c-1 a%5C%5Cb%5Cc-1""#, r#""… … …""#),
        (r#""see postgresql.conf""#, r#""see postgresql.conf""#),
    ] {
        assert_eq!(hidden(data), expected);
    }
}
