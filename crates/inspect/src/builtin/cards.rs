//! Payment card numbers: an issuer's range and length, the usual grouping, and the check digit.

use std::ops::Range;

use toolgate_core::effort;

use super::starts::{self, is_digit, runs_of};
use super::{Spans, ends_word};

const SHORTEST: usize = 13;
const LONGEST: usize = 19;
const CANDIDATE_STEPS: usize = 100;
const GROUPINGS: [&[usize]; 4] = [&[4, 4, 4, 4, 3], &[4, 4, 4, 4], &[4, 6, 5], &[4, 6, 4]];

fn is_issued(digits: &[u8], is_grouped: bool) -> bool {
    let start = digits[..4].iter().fold(0, |sum, digit| sum * 10 + u32::from(digit - b'0'));
    match (start, digits.len()) {
        // Visa, Mastercard and Mir.
        (4000..=4999, 13 | 16) | (5100..=5599 | 2221..=2720 | 2200..=2204, 16) => true,
        // American Express and Diners Club.
        (3400..=3499 | 3700..=3799, 15) | (3000..=3059 | 3600..=3699 | 3800..=3999, 14 | 16) => {
            true
        }
        // JCB, Discover, UnionPay, Maestro and RuPay.
        (
            3528..=3589
            | 6011
            | 6200..=6299
            | 6440..=6599
            | 5018
            | 5020
            | 5038
            | 5893
            | 6304
            | 6759..=6763,
            16,
        ) => true,
        (6200..=6299, 19) => true,
        // Nineteen digits in a row are far more often an id.
        (4000..=4999 | 6011 | 6440..=6599 | 3528..=3589, 19) => is_grouped,
        _ => false,
    }
}

fn passes_luhn(digits: &[u8]) -> bool {
    let weighted = digits.iter().rev().enumerate().map(|(place, digit)| {
        let value = u32::from(digit - b'0') << (place % 2);
        value / 10 + value % 10
    });
    weighted.sum::<u32>().is_multiple_of(10)
}

/// Not part of a word, a decimal fraction, a path or an id with dashes.
fn stands_alone(text: &[u8], span: &Range<usize>) -> bool {
    let is_tied = |mark: Option<&u8>, beyond: Option<&u8>| {
        matches!(mark, Some(b'.' | b'-')) && beyond.is_some_and(u8::is_ascii_digit)
    };
    let before = |back: usize| text.get(span.start.checked_sub(back)?);
    ends_word(text, span.end)
        && !is_tied(before(1), before(2))
        && !matches!((before(2), before(1)), (Some(b'-' | b'[' | b'(' | b','), Some(b'.')))
        && !is_tied(text.get(span.end), text.get(span.end + 1))
}

fn digits_at(text: &[u8], at: usize) -> &[u8] {
    &text[at..at + text[at..].iter().take(LONGEST + 1).take_while(|byte| is_digit(**byte)).count()]
}

/// Where the next group starts, after a space, a dash or a no-break space.
fn after_separator(text: &[u8], at: usize) -> Option<usize> {
    match text[at..] {
        [b' ' | b'-', ..] => Some(at + 1),
        [0xc2, 0xa0, ..] => Some(at + 2),
        _ => None,
    }
}

/// Where the card's number that starts here in groups of these lengths ends.
fn end_of(text: &[u8], start: usize, lengths: &[usize]) -> Option<usize> {
    let (mut digits, mut count, mut end) = ([0; LONGEST], 0, start);
    for &length in lengths {
        let at = if end == start { start } else { after_separator(text, end)? };
        let group = Some(digits_at(text, at)).filter(|group| group.len() == length)?;
        digits[count..count + length].copy_from_slice(group);
        (count, end) = (count + length, at + length);
    }
    let digits = &digits[..count];
    (is_issued(digits, lengths.len() > 1)
        && passes_luhn(digits)
        && stands_alone(text, &(start..end)))
    .then_some(end)
}

/// In a row of numbers, one stretch in forty that has a card's grouping would pass for one.
fn is_in_row(text: &[u8], span: &Range<usize>, lengths: &[usize]) -> bool {
    let before = match &text[..span.start] {
        [earlier @ .., b' '] => {
            earlier.iter().rev().take(LONGEST).take_while(|byte| is_digit(**byte)).count()
        }
        _ => 0,
    };
    let after =
        if text.get(span.end) == Some(&b' ') { digits_at(text, span.end + 1).len() } else { 0 };
    let expires = after == 2 && text.get(span.end + 3) == Some(&b'/');
    match lengths {
        [_] => false,
        [4, 4, ..] => before == 4 && after == 4,
        _ => before > 0 || (after > 0 && !expires),
    }
}

pub(super) fn find(text: &str) -> Spans {
    let (text, mut found) = (text.as_bytes(), Spans::new());
    if text.len() < SHORTEST {
        return found;
    }
    // Thirteen digits, or four that are soon followed by four more and then by four again.
    let shape = |digits: u128| {
        let fours = runs_of(4, digits);
        fours
            & (fours >> 4 & fours >> 8 & digits >> 12
                | !digits >> 4
                    & (fours >> 5 & (fours >> 10 | fours >> 12)
                        | fours >> 6 & (fours >> 12 | fours >> 14)))
    };
    starts::visit(text, is_digit, shape, |start| {
        let last_end = found.last().map(|last| last.end);
        if !matches!(text[start], b'2'..=b'6')
            || last_end > Some(start)
            || !effort::spend(CANDIDATE_STEPS)
        {
            return;
        }
        let whole = [digits_at(text, start).len()];
        let groupings = match whole {
            [4] => &GROUPINGS[..],
            [SHORTEST..=LONGEST] => &[&whole[..]],
            _ => return,
        };
        let follows_card = last_end.is_some_and(|end| end + 1 == start);
        found.extend(groupings.iter().find_map(|lengths| {
            Some(start..end_of(text, start, lengths)?)
                .filter(|span| follows_card || !is_in_row(text, span, lengths))
        }));
    });
    found
}
