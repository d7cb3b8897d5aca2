//! Who approves a rule's calls, and for how long an approval is remembered.

use super::reader::{Fields, Reader};
use super::tree::{Place, Value};
use crate::approval::{Ask, Remember};
use crate::diagnostic::Diagnostic;
use crate::document::Rule;

impl Reader {
    pub(super) fn approval_terms(&mut self, fields: &Fields<'_>, rule: &mut Rule) {
        rule.approvers =
            fields.get("approvers").map(|groups| self.one_or_more(Some(groups), Self::name_at));
        rule.remember = fields.get("remember").and_then(|place| self.remember(place));
        let Some(place) = fields.get("ask") else { return };
        rule.ask = self.word(place, Ask::WORDS);
        let other = [("approvers", rule.approvers.is_some()), ("two_person", rule.two_person)]
            .into_iter()
            .find(|(_, is_set)| *is_set);
        if let Some((other, _)) = other.filter(|_| rule.ask == Some(Ask::Caller)) {
            let message = format!(
                "`ask: caller` lets the caller confirm their own call, which `{other}` is there to prevent"
            );
            self.report(Diagnostic::error(&place.origin, message).fix("remove one of the two"));
        }
    }

    fn remember(&mut self, place: &Place<'_>) -> Option<Remember> {
        if !matches!(place.node.value, Value::Map(_)) {
            let error = Diagnostic::error(
                &place.origin,
                format!("`remember` takes an object, not {}", place.shown()),
            );
            return self.fail(error.fix("write {\"for\": \"1h\", \"by\": [\"args.url\"]}; with no `by`, an approval covers every call of the tool"));
        }
        let fields = self.fields(place, &["for", "by"])?;
        let seconds =
            self.required(&fields, "for", "\"1h\"").and_then(|place| self.duration(place));
        let mut by_destinations = false;
        let by = self.one_or_more(fields.get("by"), |reader, place| match &place.node.value {
            Value::Text(text) if text.trim() == Remember::DESTINATIONS => {
                by_destinations = true;
                None
            }
            _ => reader.path(place),
        });
        Some(Remember { seconds: seconds?, by, by_destinations })
    }
}
