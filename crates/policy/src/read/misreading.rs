//! Text that is valid, and means something other than what its author surely meant: a rule written
//! so would let through the very call that it is there to stop.

use toolgate_core::text::printable;

use super::reader::{MAX_DIAGNOSTICS, Reader};
use super::tree::{Place, Style, Value};
use crate::condition::Op;
use crate::condition::files::FilePatterns;
use crate::diagnostic::{Diagnostic, Origin};

const MAX_PATTERNS_CHECKED: usize = 200;

/// What it really does, and the fix.
pub(super) struct Misreading(String, String);

fn shown(text: &str) -> String {
    format!("`{}`", printable(text, 80))
}

fn has_leading_zero(text: &str) -> bool {
    text.len() > 1 && text.starts_with('0') && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn is_ordinary(word: &str) -> bool {
    word.chars().all(|c| c.is_alphanumeric() || "_-.*/:".contains(c))
}

/// `delete_repo` or `deleteRepo`, as opposed to a word of a name such as `Get weather`.
fn is_identifier(word: &str) -> bool {
    let has_hump = word
        .as_bytes()
        .windows(2)
        .any(|pair| pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase());
    word.contains(['_', '*', '-']) || has_hump
}

/// The text ahead of a comment that YAML doesn't know, or that is inside the quotes.
fn before_comment(text: &str) -> Option<&str> {
    [" //", " /*", " #", " --"]
        .into_iter()
        .find_map(|mark| Some(text.split_once(mark)?.0.trim_end()))
}

/// For a tool's or an argument's name, or a pattern.
pub(super) fn in_name(name: &str, style: Style) -> Option<Misreading> {
    let as_one = || {
        format!("{} is read as one name, so it matches none of those that are meant", shown(name))
    };
    let parts = |is_separator: fn(char) -> bool| {
        Vec::from_iter(
            name.split(is_separator)
                .filter(|part| !part.trim_matches('-').is_empty())
                .map(|part| part.trim_start_matches('-')),
        )
    };
    let one_a_line = |parts: &[&str]| match parts {
        [only] => format!("write {}", shown(only)),
        _ => format!(
            "give each its own entry: {}",
            Vec::from_iter(parts.iter().take(5).map(|part| shown(part))).join(", ")
        ),
    };
    let commented = before_comment(name).or_else(|| {
        name.split_once("//").map(|(name, _)| name).filter(|name| !name.ends_with(':'))
    });
    if let Some(own) =
        commented.filter(|own| !own.is_empty() && is_ordinary(own.trim_end_matches(',')))
    {
        let message = format!(
            "the comment in {} is read as part of the name, so it matches nothing",
            shown(name)
        );
        return Some(Misreading(
            message,
            format!("write {}; in YAML a comment starts with ` #`, outside any quotes", shown(own)),
        ));
    }
    let listed = parts(|c| c.is_whitespace() || ",;|".contains(c));
    let is_list = name.contains([',', ';', '|'])
        || style == Style::Joined
        || (listed.len() > 1
            && (name.contains(" -") || listed.iter().all(|word| is_identifier(word))));
    if is_list && !listed.is_empty() && listed.iter().all(|word| is_ordinary(word)) {
        return Some(Misreading(as_one(), one_a_line(&listed)));
    }
    let bare = name.trim_start_matches('^').trim_end_matches('$');
    let glob = [r"\w*", r"\w+", ".*", ".+"]
        .into_iter()
        .fold(bare.to_owned(), |glob, regex| glob.replace(regex, "*"));
    // `admin.*` is a fair pattern for `admin.delete`; after `_` or at the start, a dot is a regex's.
    let is_regex = name.starts_with('^')
        || name.starts_with(".*")
        || name.ends_with('$')
        || ["_.*", "-.*", ".+", ".*_", r"\w"].into_iter().any(|sign| name.contains(sign));
    let is_bracketed = name.contains('*') && name.contains(['(', '[', '{', '|', '?', '\\']);
    ((is_regex && is_ordinary(&glob)) || is_bracketed).then(|| {
        let message = format!("{} is no regex here: only `*` is special, and every other character must match as it is", shown(name));
        let fix = if is_bracketed { "list each name, or use `*` for any run of characters".to_owned() } else { format!("write {}", shown(&glob)) };
        Misreading(message, fix)
    })
}

/// The pattern and the flags of `/pattern/flags`.
fn between_slashes(text: &str) -> Option<(&str, &str)> {
    let (pattern, flags) = text.strip_prefix('/')?.rsplit_once('/')?;
    let is_flags = flags
        .char_indices()
        .all(|(at, flag)| "gimsu".contains(flag) && !flags[..at].contains(flag));
    (is_flags && !pattern.is_empty()).then_some((pattern, flags))
}

fn in_regex(text: &str, style: Style) -> Option<Misreading> {
    if text.starts_with("(?x") {
        return None;
    } else if style == Style::Block && text.trim_end_matches('\n').contains('\n') {
        let message = "the line breaks in this regex must match too".to_owned();
        return Some(Misreading(
            message,
            "write it on one line, or start it with `(?x)`".to_owned(),
        ));
    }
    let (pattern, flags) = between_slashes(text)?;
    // `/etc/` and `/usr/bin/sum` are fair ways to look for a path.
    let is_anchored = pattern.starts_with('^') || pattern.ends_with('$');
    let has_flags = !flags.is_empty() && !pattern.replace(r"\/", "").contains('/');
    let is_no_path = pattern.contains(r"\b")
        || pattern.contains(r"\s")
        || !pattern.contains(char::is_lowercase) && pattern.contains(char::is_uppercase);
    (is_anchored || has_flags || is_no_path).then(|| {
        let inline = String::from_iter(flags.chars().filter(|flag| "ims".contains(*flag)));
        let meant =
            if inline.is_empty() { pattern.to_owned() } else { format!("(?{inline}){pattern}") };
        Misreading(
            format!(
                "the slashes around {} must match too, and so must what follows them",
                shown(text)
            ),
            format!("write {}; if a slash is meant, write `\\/` for the first", shown(&meant)),
        )
    })
}

fn in_value(op: Op, text: &str, style: Style) -> Option<Misreading> {
    let is_regex = matches!(op, Op::Regex | Op::NotRegex);
    if style == Style::Block && text.ends_with('\n') && !(is_regex && text.starts_with("(?x")) {
        let message =
            "a YAML block keeps its last line break, so this matches only text that has one there"
                .to_owned();
        return Some(Misreading(
            message,
            "start the block with `|-`, or write the value on one line in quotes".to_owned(),
        ));
    }
    let is_bare = matches!(style, Style::Bare | Style::Joined);
    if let Some((own, _)) = text.split_once(" // ").filter(|_| is_bare) {
        let message = format!("the comment in {} is read as part of the value", shown(text));
        return Some(Misreading(
            message,
            format!("write {}; in YAML a comment starts with ` #`", shown(own.trim_end())),
        ));
    }
    match op {
        Op::Regex | Op::NotRegex => in_regex(text, style),
        Op::Under if text.contains('*') => {
            let folder = text
                .split('*')
                .next()
                .and_then(|start| start.rsplit_once('/'))
                .map_or("", |(folder, _)| folder);
            let message = format!(
                "`under` takes no pattern, so {} covers only a folder with `*` in its name",
                shown(text)
            );
            Some(Misreading(
                message,
                format!(
                    "write {}, which covers all that is inside it",
                    shown(if folder.is_empty() { "/" } else { folder })
                ),
            ))
        }
        Op::Under
            if text.ends_with(',')
                || [",/", ", /", " /", ";/"].into_iter().any(|mark| text.contains(mark)) =>
        {
            Some(Misreading(
                format!("{} is read as one folder", shown(text)),
                "give each folder its own entry in a list".to_owned(),
            ))
        }
        Op::PathLike
            if text.ends_with(',')
                || text.contains(", ")
                || text.contains(",*")
                || text.contains(",.")
                || text.contains('{') =>
        {
            Some(Misreading(
                format!(
                    "{} is read as one pattern, in which commas and braces must match too",
                    shown(text)
                ),
                "give each pattern its own entry in a list".to_owned(),
            ))
        }
        Op::In | Op::NotIn if style == Style::Joined || (is_bare && text.ends_with(',')) => {
            Some(Misreading(
                format!("{} is read as one value", shown(text)),
                "give each value its own entry with no comma, or put it in quotes".to_owned(),
            ))
        }
        _ => None,
    }
}

impl Reader {
    fn misread(&mut self, origin: &Origin, found: Option<Misreading>) {
        let Some(Misreading(message, fix)) = found else { return };
        if !self.is_stored {
            return self.report(Diagnostic::error(origin, message).fix(fix));
        }
        let warning = Diagnostic::warning(origin, message).fix(fix);
        self.misreadings
            .extend((self.misreadings.len() < MAX_DIAGNOSTICS).then(|| warning.clone()));
        self.report(warning);
    }

    pub(super) fn check_name(&mut self, name: &str, style: Style, origin: &Origin) {
        self.misread(origin, in_name(name, style));
    }

    /// A name in `hide` or `only_args`.
    pub(super) fn listed_name(&mut self, place: &Place<'_>) -> Option<String> {
        let name = self.name_at(place)?;
        self.check_name(&name, place.node.style, &place.origin);
        Some(name)
    }

    /// For a value that may be of any type: an account or a postcode would lose its zero.
    pub(super) fn check_zeros(&mut self, place: &Place<'_>) {
        match &place.node.value {
            Value::Number { json, typed } if has_leading_zero(typed) && json != "0" => {
                let message = format!("{} is read as the number {}", shown(typed), shown(json));
                let fix = format!(
                    "for text, write {}; for the number, leave the zero out",
                    shown(&format!("\"{typed}\""))
                );
                self.misread(&place.origin, Some(Misreading(message, fix)));
            }
            Value::List(items) => {
                for (index, item) in items.iter().enumerate() {
                    self.check_zeros(&place.element(index, item));
                }
            }
            _ => {}
        }
    }

    pub(super) fn check_hour(&mut self, place: &Place<'_>) {
        if let Value::Text(text) = &place.node.value
            && has_leading_zero(text)
        {
            let message = format!("{} is read as text, which is never the hour", shown(text));
            self.misread(
                &place.origin,
                Some(Misreading(message, format!("write {}", shown(&text[1..])))),
            );
        }
    }

    /// As in .gitignore, nothing is excepted from a folder that matches.
    pub(super) fn check_exceptions(&mut self, place: &Place<'_>) {
        let Value::List(items) = &place.node.value else { return };
        let mut earlier = FilePatterns::default();
        for (index, item) in items.iter().enumerate().take(MAX_PATTERNS_CHECKED) {
            let Value::Text(text) = &item.value else { continue };
            let folder =
                text.strip_prefix('!').and_then(|path| path.trim_end_matches('/').rsplit_once('/'));
            if let Some((folder, _)) =
                folder.filter(|(folder, _)| earlier.cover(folder) == Some(true))
            {
                let message = format!(
                    "{} excepts nothing, since an earlier pattern matches its whole folder",
                    shown(text)
                );
                let fix = format!(
                    "match what is in the folder, as {} does",
                    shown(&format!("{folder}/*"))
                );
                self.report(
                    Diagnostic::warning(&place.element(index, item).origin, message).fix(fix),
                );
            }
            earlier.add(text);
        }
    }

    pub(super) fn check_value(&mut self, op: Op, place: &Place<'_>) {
        let items = match &place.node.value {
            Value::Text(text) => {
                return self.misread(&place.origin, in_value(op, text, place.node.style));
            }
            Value::List(items) => items,
            _ => return,
        };
        for (index, item) in items.iter().enumerate() {
            let element = place.element(index, item);
            if let (Value::Number { typed: group, .. }, Some(Value::Number { typed: start, .. })) =
                (&item.value, index.checked_sub(1).map(|before| &items[before].value))
                && group
                    .split('.')
                    .next()
                    .is_some_and(|digits| digits.len() == 3 && digits.starts_with('0'))
                && item.position.column == items[index - 1].position.column + start.len() as u32 + 1
            {
                let message = format!("`{start},{group}` is read as two numbers");
                self.misread(
                    &element.origin,
                    Some(Misreading(message, format!("write `{start}{group}`"))),
                );
            }
            self.check_value(op, &element);
        }
    }
}
