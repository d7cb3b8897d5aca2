//! The things that a policy can find by name.

mod cards;
mod connection_strings;
mod personal;
mod private_keys;
mod secrets;
mod shapes;
mod starts;

use std::ops::Range;

use regex_automata::meta::Regex;
use regex_automata::util::syntax;
use toolgate_core::{effort, word_enum};

pub(crate) use self::private_keys::begins_key;
pub(crate) use self::secrets::secrets_under;

word_enum! {
    pub enum Builtin {
        Secrets = "secrets",
        CardNumber = "card_number",
        Iban = "iban",
        UsSsn = "us_ssn",
        Email = "email",
        Phone = "phone",
        IpAddress = "ip_address",
        HiddenText = "hidden_text",
    }
}

type Spans = Vec<Range<usize>>;

impl Builtin {
    /// The bytes that it finds, in order and with no overlap.
    pub fn find(self, text: &str) -> Spans {
        match self {
            _ if !effort::spend(text.len()) => Vec::new(),
            Self::Secrets => secrets::find(text),
            Self::CardNumber => cards::find(text),
            Self::Iban => personal::ibans(text),
            Self::UsSsn => personal::social_security_numbers(text),
            Self::Email => personal::emails(text),
            Self::Phone => personal::phones(text),
            Self::IpAddress => personal::ip_addresses(text),
            Self::HiddenText => personal::hidden_text(text),
        }
    }
}

/// In these patterns `\w`, `\d` and `\b` are ASCII.
#[expect(clippy::expect_used, reason = "the patterns are constant")]
fn regex(pattern: &str) -> Regex {
    let syntax = syntax::Config::new().unicode(false).utf8(false);
    Regex::builder().syntax(syntax).build(pattern).expect("a pattern is valid")
}

/// The longest of a terminal's codes for a colour that is looked for.
const COLOUR_BYTES: usize = 48;

/// `before` is what precedes the code's last letter. The escape may be spelt out, as `\u001b`.
fn ends_colour(before: &[u8]) -> bool {
    let is_parameter = |byte: &&u8| byte.is_ascii_digit() || b";:".contains(byte);
    let parameters = before.iter().rev().take(COLOUR_BYTES).take_while(is_parameter).count();
    matches!(before[..before.len() - parameters], [.., 0x1b, b'['] | [.., b'1', b'b' | b'B', b'['])
}

/// Whether a word can start here. An escape in text that was never unescaped, as `\n` or `%3D`, ends a word too.
fn starts_word(text: &[u8], at: usize) -> bool {
    match text[..at] {
        [.., b'\\', b'n' | b'r' | b't'] | [.., b'\\', b'u', b'0', b'0', _, _] => true,
        [.., b'%', b'0' | b'2' | b'3', low] if low.is_ascii_hexdigit() => true,
        [.., b'm' | b'K'] => ends_colour(&text[..at - 1]),
        [.., last] => !last.is_ascii_alphanumeric(),
        [] => true,
    }
}

fn ends_word(text: &[u8], at: usize) -> bool {
    text.get(at).is_none_or(|byte| !byte.is_ascii_alphanumeric())
}

/// A set of bytes.
struct Class([bool; 256]);

impl Class {
    const fn of(members: &[u8]) -> Self {
        let mut class = [false; 256];
        let mut index = 0;
        while index < members.len() {
            class[members[index] as usize] = true;
            index += 1;
        }
        Self(class)
    }

    /// The runs of its bytes that have at least this length. Looking back from where one would have
    /// to end passes over most of ordinary text unread.
    fn runs<'t>(&'t self, text: &'t [u8], shortest: usize) -> impl Iterator<Item = Range<usize>> {
        let is_outside = |byte: &u8| !self.0[usize::from(*byte)];
        let mut start = 0;
        std::iter::from_fn(move || {
            while let Some(gap) = text.get(start..start + shortest)?.iter().rposition(is_outside) {
                start += gap + 1;
            }
            let rest = &text[start + shortest..];
            let run =
                start..start + shortest + rest.iter().position(is_outside).unwrap_or(rest.len());
            start = run.end;
            Some(run)
        })
    }
}
