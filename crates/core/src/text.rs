//! Comparing and showing names that an untrusted party chose.

use std::borrow::Cow;

use caseless::Caseless;
use icu_properties::props::{BinaryProperty, DefaultIgnorableCodePoint};
use unicode_normalization::UnicodeNormalization;

#[derive(Debug, Clone, thiserror::Error)]
#[error("`{word}` is not one of {}", expected.join(", "))]
pub struct UnknownWord {
    word: String,
    expected: &'static [&'static str],
}

impl UnknownWord {
    pub fn new(word: &str, expected: &'static [&'static str]) -> Self {
        Self { word: printable(word, 60).into_owned(), expected }
    }
}

fn folded_chars(chars: impl Iterator<Item = char>) -> impl Iterator<Item = char> {
    // Java and .NET also treat the two Turkish letters as an `i`.
    chars.map(|c| if matches!(c, 'ı' | 'İ') { 'i' } else { c }).default_case_fold()
}

/// Unicode case folding.
pub fn fold_case(text: &str) -> Cow<'_, str> {
    if !text.is_ascii() {
        Cow::Owned(folded_chars(text.chars()).collect())
    } else if text.bytes().any(|byte| byte.is_ascii_uppercase()) {
        Cow::Owned(text.to_ascii_lowercase())
    } else {
        Cow::Borrowed(text)
    }
}

pub fn same_ignoring_case(left: &str, right: &str) -> bool {
    if left.is_ascii() && right.is_ascii() {
        left.eq_ignore_ascii_case(right)
    } else {
        folded_chars(left.chars()).eq(folded_chars(right.chars()))
    }
}

/// What a lenient server might take a name for: visible characters only, trimmed, NFKC and folded.
pub fn fold_name(name: &str) -> Cow<'_, str> {
    if name.bytes().all(|byte| byte.is_ascii_graphic()) {
        return fold_case(name);
    }
    let visible = name.chars().filter(|&c| !is_invisible(c));
    let folded: String = folded_chars(visible.nfkc()).nfkc().collect();
    Cow::Owned(folded.trim().to_owned())
}

/// Control characters, and those that take no room on a screen or reorder what is around them.
pub fn is_invisible(c: char) -> bool {
    let separates_lines = matches!(c, '\u{2028}' | '\u{2029}');
    c.is_control() || separates_lines || (!c.is_ascii() && DefaultIgnorableCodePoint::for_char(c))
}

/// Makes text safe to store and show: invisible characters are escaped and the length is capped.
pub fn printable(text: &str, max_chars: usize) -> Cow<'_, str> {
    if text.len() <= max_chars && !text.chars().any(is_invisible) {
        return Cow::Borrowed(text);
    }
    let mut shown = String::new();
    for (count, c) in text.chars().enumerate() {
        if count == max_chars {
            shown.push('…');
            break;
        }
        if is_invisible(c) {
            shown.extend(c.escape_unicode());
        } else {
            shown.push(c);
        }
    }
    Cow::Owned(shown)
}

/// A file's text, from UTF-8 or from what its byte-order mark names, with LF ending every line. The
/// error is the text up to where it stops being text.
pub fn decode_unicode(bytes: &[u8]) -> Result<String, String> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    match text.find(|c| c == '\0' || (is_malformed && c == char::REPLACEMENT_CHARACTER)) {
        Some(offset) => Err(text[..offset].to_owned()),
        None => Ok(text),
    }
}

/// `8 MiB` where the size is a whole number of some unit, otherwise the count of bytes. It names
/// limits, so it must be exact, and bytesize rounds.
pub fn byte_size(bytes: usize) -> String {
    [(30, "GiB"), (20, "MiB"), (10, "KiB")]
        .into_iter()
        .find(|(shift, _)| bytes > 0 && bytes.is_multiple_of(1 << shift))
        .map_or_else(
            || format!("{bytes} bytes"),
            |(shift, unit)| format!("{} {unit}", bytes >> shift),
        )
}

/// An error and its causes on one line, for logs.
pub fn cause_chain(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()) {
        let cause = cause.to_string();
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lookalikes_fold_to_one_name() {
        for name in ["Wipe ", "\tWIPE", "ｗｉｐｅ", "wi\u{200b}pe", "wıpe", "wipe\0", "\u{a0}wipe"]
        {
            assert_eq!(fold_name(name), "wipe", "{name:?}");
        }
        assert_ne!(fold_name("wi pe"), "wipe");
    }

    #[test]
    fn case_folding_goes_beyond_ascii() {
        assert!(same_ignoring_case("paramſ", "params"));
        assert!(same_ignoring_case("tas\u{212a}Id", "taskId"));
        assert!(!same_ignoring_case("name", "names"));
    }

    #[test]
    fn printable_text_is_escaped_and_capped() {
        assert_eq!(printable("a\0b\u{202e}", 10), "a\\u{0}b\\u{202e}");
        assert_eq!(printable("ééééé", 3), "ééé…");
        assert_eq!(printable("ééé", 3), "ééé");
    }
}
