//! Changing a few values of a document and leaving every other byte as it was.

use std::ops::Range;

use super::{Json, Object};

/// Text as a JSON string.
pub fn quote(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// Changes to one text. The values named must be slices of that text and must not overlap.
#[derive(Debug)]
pub struct Edits<'a> {
    text: &'a str,
    changes: Vec<(Range<usize>, String)>,
}

impl<'a> Edits<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, changes: Vec::new() }
    }

    fn span(&self, value: Json<'a>) -> Range<usize> {
        let start = value.raw().as_ptr().addr() - self.text.as_ptr().addr();
        start..start + value.raw().len()
    }

    pub fn replace(&mut self, value: Json<'a>, json: String) {
        self.changes.push((self.span(value), json));
    }

    /// Replaces a member's value, or adds the member to an object that already has others.
    pub fn set(&mut self, object: &Object<'a>, key: &str, json: String) {
        if let Some(value) = object.get(key) {
            self.replace(value, json);
        } else if let Some(last) = object.members().last() {
            let end = self.span(last.value).end;
            self.changes.push((end..end, format!(",{}:{json}", quote(key))));
        }
    }

    /// Removes a member from an object that has others.
    pub fn remove(&mut self, object: Json<'a>, members: &Object<'a>, key: &str) {
        let members = members.members();
        let Some(index) = members.iter().position(|member| member.key == key) else { return };
        let end = self.span(members[index].value).end;
        let span = match index.checked_sub(1) {
            Some(previous) => self.span(members[previous].value).end..end,
            None if members.len() == 1 => self.span(object).start + 1..end,
            None => {
                let comma = self.text[end..].find(',').map_or(0, |offset| offset + 1);
                self.span(object).start + 1..end + comma
            }
        };
        self.changes.push((span, String::new()));
    }

    /// The edited text, or `None` if nothing was changed.
    pub fn apply(mut self) -> Option<String> {
        if self.changes.is_empty() {
            return None;
        }
        self.changes.sort_by_key(|(span, _)| span.start);
        let mut edited = String::with_capacity(self.text.len());
        let mut copied = 0;
        for (span, json) in &self.changes {
            edited.push_str(&self.text[copied..span.start]);
            edited.push_str(json);
            copied = span.end;
        }
        Some(edited + &self.text[copied..])
    }
}
