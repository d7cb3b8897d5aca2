//! The single pass that accepts or refuses a text.

use std::borrow::Cow;
use std::collections::HashSet;

use super::value::{Json, Member, Object, unescape};
use crate::effort;
use crate::text::printable;

/// Objects this close to the root keep their members, so that reading them needs no second pass.
const OUTLINE_DEPTH: usize = 3;
/// Past this many kept objects, only large ones are worth keeping.
const OUTLINE_SMALL_OBJECTS: usize = 8;
const OUTLINE_LARGE_BYTES: usize = 4096;
/// For checking a value, and for finding it again when the document is read.
const VALUE_STEPS: usize = 100;

#[derive(Debug, Clone, Copy)]
pub struct Rules {
    max_depth: usize,
    unique_keys_depth: usize,
    portable_scalars: bool,
}

impl Rules {
    /// Refuses whatever two parsers could read differently: a repeated key at any depth, half a
    /// surrogate pair, a number that overflows a double.
    pub const fn strict(max_depth: usize) -> Self {
        Self { max_depth, unique_keys_depth: usize::MAX, portable_scalars: true }
    }

    /// Takes whatever any parser would.
    pub const LENIENT: Self =
        Self { max_depth: usize::MAX, unique_keys_depth: 0, portable_scalars: false };

    /// For a message whose payload isn't judged: only keys of the outer two levels must be unique.
    pub const ENVELOPE: Self =
        Self { max_depth: 10_000, unique_keys_depth: 2, portable_scalars: false };
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Problem {
    #[error("the text is not UTF-8")]
    NotUtf8,
    #[error("the text ends too soon")]
    Truncated,
    #[error("expected {0}")]
    Expected(&'static str),
    #[error("a string holds a control character or an invalid escape")]
    BadString,
    #[error("a string holds half of a surrogate pair")]
    LoneSurrogate,
    #[error("a number is too large for a double")]
    NumberTooLarge,
    #[error("the key \"{0}\" is repeated")]
    RepeatedKey(String),
    #[error("values are nested more than {0} deep")]
    TooDeep(usize),
    #[error("reading it was stopped")]
    Stopped,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{problem} (at byte {offset})")]
pub struct SyntaxError {
    pub offset: usize,
    pub problem: Problem,
}

/// A text that passed the check.
#[derive(Debug)]
pub struct Document<'a> {
    text: &'a str,
    root: Json<'a>,
    outline: Vec<(Json<'a>, Vec<Member<'a>>)>,
}

impl<'a> Document<'a> {
    pub fn parse(bytes: &'a [u8], rules: Rules) -> Result<Self, SyntaxError> {
        let text = simdutf8::compat::from_utf8(bytes).map_err(|error| SyntaxError {
            offset: error.valid_up_to(),
            problem: Problem::NotUtf8,
        })?;
        let mut checker = Checker {
            text,
            at: 0,
            rules,
            open: Vec::with_capacity(8),
            members: Vec::with_capacity(16),
            outline: Vec::new(),
        };
        let root = checker.run()?;
        Ok(Self { text, root, outline: checker.outline })
    }

    pub fn text(&self) -> &'a str {
        self.text
    }

    pub fn root(&self) -> Json<'a> {
        self.root
    }

    /// The members of one of this document's values, or `None` if it is no object.
    pub fn take_object(&mut self, value: Json<'a>) -> Option<Object<'a>> {
        let kept = self.outline.iter().position(|(object, _)| std::ptr::eq(object.0, value.0));
        match kept {
            Some(index) => Some(Object(self.outline.swap_remove(index).1)),
            None => value.as_object(),
        }
    }
}

struct Container {
    start: usize,
    /// For an object, where its members start in `Checker::members`.
    first_member: Option<usize>,
}

struct Checker<'a> {
    text: &'a str,
    at: usize,
    rules: Rules,
    open: Vec<Container>,
    members: Vec<Member<'a>>,
    outline: Vec<(Json<'a>, Vec<Member<'a>>)>,
}

impl<'a> Checker<'a> {
    /// A loop over an explicit stack, so that no input can overflow the real one.
    fn run(&mut self) -> Result<Json<'a>, SyntaxError> {
        loop {
            let Some(mut value) = self.start_value()? else { continue };
            loop {
                self.skip_space();
                let Some(container) = self.open.last() else {
                    return match self.peek() {
                        None => Ok(value),
                        Some(_) => Err(self.expected("nothing after the value")),
                    };
                };
                let in_object = container.first_member.is_some();
                if in_object && let Some(member) = self.members.last_mut() {
                    member.value = value;
                }
                match (self.peek(), in_object) {
                    (Some(b','), _) if !effort::spend(VALUE_STEPS) => {
                        return Err(self.error(Problem::Stopped));
                    }
                    (Some(b','), _) => {
                        self.at += 1;
                        if in_object {
                            self.key()?;
                        }
                        break;
                    }
                    (Some(b'}'), true) | (Some(b']'), false) => value = self.close()?,
                    (_, true) => return Err(self.expected("`,` or `}`")),
                    (_, false) => return Err(self.expected("`,` or `]`")),
                }
            }
        }
    }

    /// Reads a scalar or an empty container whole; `None` means that a container was entered.
    fn start_value(&mut self) -> Result<Option<Json<'a>>, SyntaxError> {
        self.skip_space();
        let start = self.at;
        match self.peek() {
            Some(b'{') => return self.enter(Some(self.members.len()), b'}'),
            Some(b'[') => return self.enter(None, b']'),
            Some(b'"') => drop(self.string()?),
            Some(b'-' | b'0'..=b'9') => self.number()?,
            _ => {
                let rest = &self.text.as_bytes()[start..];
                let word =
                    ["true", "false", "null"].into_iter().find(|w| rest.starts_with(w.as_bytes()));
                self.at += word.ok_or_else(|| self.expected("a value"))?.len();
            }
        }
        Ok(Some(Json(&self.text[start..self.at])))
    }

    fn enter(
        &mut self,
        first_member: Option<usize>,
        closer: u8,
    ) -> Result<Option<Json<'a>>, SyntaxError> {
        if self.open.len() == self.rules.max_depth {
            return Err(self.error(Problem::TooDeep(self.rules.max_depth)));
        }
        self.open.push(Container { start: self.at, first_member });
        self.at += 1;
        self.skip_space();
        if self.peek() == Some(closer) {
            return self.close().map(Some);
        }
        if first_member.is_some() {
            self.key()?;
        }
        Ok(None)
    }

    fn close(&mut self) -> Result<Json<'a>, SyntaxError> {
        let depth = self.open.len();
        let container = self.open.pop().ok_or_else(|| self.expected("a value"))?;
        self.at += 1;
        let value = Json(&self.text[container.start..self.at]);
        let Some(first) = container.first_member else { return Ok(value) };
        if depth <= self.rules.unique_keys_depth
            && let Some(key) = repeated_key(&self.members[first..])
        {
            let problem = Problem::RepeatedKey(printable(key, 60).into_owned());
            return Err(SyntaxError { offset: container.start, problem });
        }
        let worth_keeping = depth == 1
            || self.outline.len() < OUTLINE_SMALL_OBJECTS
            || value.0.len() > OUTLINE_LARGE_BYTES;
        if depth <= OUTLINE_DEPTH && worth_keeping {
            self.outline.push((value, self.members.split_off(first)));
        } else {
            self.members.truncate(first);
        }
        Ok(value)
    }

    fn key(&mut self) -> Result<(), SyntaxError> {
        self.skip_space();
        if self.peek() != Some(b'"') {
            return Err(self.expected("a key in double quotes"));
        }
        let start = self.at;
        let escaped = self.string()?;
        let inner = &self.text[start + 1..self.at - 1];
        let key = if escaped { Cow::Owned(unescape(inner)) } else { Cow::Borrowed(inner) };
        self.members.push(Member { key, value: Json::NULL });
        self.skip_space();
        if self.peek() != Some(b':') {
            return Err(self.expected("`:`"));
        }
        self.at += 1;
        Ok(())
    }

    /// Returns whether the string has escapes.
    fn string(&mut self) -> Result<bool, SyntaxError> {
        let mut escaped = false;
        self.at += 1;
        loop {
            self.at += plain_run(&self.text.as_bytes()[self.at..]);
            match self.peek() {
                Some(b'"') => {
                    self.at += 1;
                    return Ok(escaped);
                }
                Some(b'\\') => {
                    escaped = true;
                    self.escape()?;
                }
                Some(_) => return Err(self.error(Problem::BadString)),
                None => return Err(self.error(Problem::Truncated)),
            }
        }
    }

    fn escape(&mut self) -> Result<(), SyntaxError> {
        match self.text.as_bytes().get(self.at + 1) {
            Some(b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't') => self.at += 2,
            _ => {
                let unit = self.code_unit().ok_or_else(|| self.error(Problem::BadString))?;
                let whole = match unit {
                    _ if !self.rules.portable_scalars => true,
                    0xd800..=0xdbff => matches!(self.code_unit(), Some(0xdc00..=0xdfff)),
                    0xdc00..=0xdfff => false,
                    _ => true,
                };
                if !whole {
                    return Err(self.error(Problem::LoneSurrogate));
                }
            }
        }
        Ok(())
    }

    fn code_unit(&mut self) -> Option<u32> {
        let digits = self.text.as_bytes().get(self.at..self.at + 6)?.strip_prefix(b"\\u")?;
        let unit =
            digits.iter().try_fold(0, |unit, &d| Some(unit * 16 + char::from(d).to_digit(16)?))?;
        self.at += 6;
        Some(unit)
    }

    fn number(&mut self) -> Result<(), SyntaxError> {
        let start = self.at;
        self.eat(b"-");
        if !self.eat(b"0") {
            self.digits()?;
        }
        if self.eat(b".") {
            self.digits()?;
        }
        let has_exponent = self.eat(b"eE");
        if has_exponent {
            self.eat(b"+-");
            self.digits()?;
        }
        let number = &self.text[start..self.at];
        let could_overflow = has_exponent || number.len() > 300;
        if self.rules.portable_scalars
            && could_overflow
            && serde_json::from_str::<f64>(number).is_err()
        {
            return Err(SyntaxError { offset: start, problem: Problem::NumberTooLarge });
        }
        Ok(())
    }

    fn digits(&mut self) -> Result<(), SyntaxError> {
        let start = self.at;
        while self.peek().is_some_and(|byte| byte.is_ascii_digit()) {
            self.at += 1;
        }
        if self.at == start { Err(self.expected("a digit")) } else { Ok(()) }
    }

    fn eat(&mut self, any_of: &[u8]) -> bool {
        let found = self.peek().is_some_and(|byte| any_of.contains(&byte));
        self.at += usize::from(found);
        found
    }

    fn skip_space(&mut self) {
        while matches!(self.peek(), Some(b' ' | b'\t' | b'\n' | b'\r')) {
            self.at += 1;
        }
    }

    fn peek(&self) -> Option<u8> {
        self.text.as_bytes().get(self.at).copied()
    }

    fn expected(&self, what: &'static str) -> SyntaxError {
        self.error(if self.peek().is_some() { Problem::Expected(what) } else { Problem::Truncated })
    }

    fn error(&self, problem: Problem) -> SyntaxError {
        SyntaxError { offset: self.at, problem }
    }
}

fn is_special(byte: u8) -> bool {
    // Flipping one bit swaps the quote with the space, which puts it next to the control characters.
    (byte ^ (b'"' ^ b' ') <= b' ') | (byte == b'\\')
}

/// No early exit inside a block, so that the compiler tests it with vector instructions.
#[inline(always)]
fn plain_blocks<const SIZE: usize>(bytes: &[u8]) -> usize {
    let is_plain =
        |block: &&[u8; SIZE]| !block.iter().fold(false, |found, &byte| found | is_special(byte));
    bytes.as_chunks::<SIZE>().0.iter().take_while(is_plain).count() * SIZE
}

/// Most runs end with their line, and only longer ones gain from long blocks.
const LONG: usize = 256;

#[multiversion::multiversion(targets("x86_64+avx512bw", "x86_64+avx2"))]
fn plain_long_blocks(bytes: &[u8]) -> usize {
    plain_blocks::<LONG>(bytes)
}

/// How many leading bytes of a string's contents need no attention.
fn plain_run(bytes: &[u8]) -> usize {
    let mut skipped = plain_blocks::<16>(&bytes[..bytes.len().min(LONG)]);
    if skipped == LONG {
        skipped += plain_long_blocks(&bytes[skipped..]);
        skipped += plain_blocks::<16>(&bytes[skipped..]);
    }
    skipped + bytes[skipped..].iter().take_while(|&&byte| !is_special(byte)).count()
}

fn repeated_key<'m>(members: &'m [Member<'_>]) -> Option<&'m str> {
    let mut keys = members.iter().map(|member| &*member.key);
    if members.len() <= 16 {
        let repeats = |&(index, key): &(usize, &str)| members[..index].iter().any(|m| m.key == key);
        return keys.enumerate().find(repeats).map(|(_, key)| key);
    }
    let mut seen = HashSet::with_capacity(members.len());
    keys.find(|key| !seen.insert(*key))
}
