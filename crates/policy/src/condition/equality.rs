//! Whether an argument equals a policy's value. Unsure means that their types differ.

use toolgate_core::effort;
use toolgate_core::json::{Json, Kind};
use toolgate_core::text::same_ignoring_case;

use super::{Truth, as_decimal};
use crate::decimal::Decimal;
use crate::literal::Literal;

/// An argument, decoded once however many values it is compared with.
struct Subject<'a> {
    json: Json<'a>,
    text: Option<std::borrow::Cow<'a, str>>,
    number: std::cell::OnceCell<Option<Decimal>>,
    ignore_case: bool,
}

impl<'a> Subject<'a> {
    fn new(json: Json<'a>, ignore_case: bool) -> Self {
        Self { json, text: json.as_str(), number: Default::default(), ignore_case }
    }

    fn equals(&self, value: &Literal) -> Option<bool> {
        let same =
            |part: Json<'_>, value: &Literal| equals(part, value, self.ignore_case) == Truth::True;
        match (value, &self.text) {
            // Each of these looks through the whole argument again.
            (Literal::List(_) | Literal::Map(_), _) if !effort::spend(self.json.raw().len()) => {
                None
            }
            (Literal::Text(value) | Literal::Number(value), _) if !effort::spend(value.len()) => {
                None
            }
            (Literal::Text(value), Some(text)) if self.ignore_case => {
                Some(same_ignoring_case(text, value))
            }
            (Literal::Text(value), Some(text)) => Some(text == value),
            (Literal::Text(_) | Literal::Number(_), _) => Some(
                *self.number.get_or_init(|| as_decimal(self.json)).as_ref()?
                    == value.as_decimal()?,
            ),
            (Literal::Bool(value), _) => Some(self.json.as_bool()? == *value),
            (Literal::Null, _) => (self.json.kind() == Kind::Null).then_some(true),
            (Literal::List(values), _) => {
                let mut elements = self.json.elements()?;
                let all_same = values.iter().all(|v| elements.next().is_some_and(|e| same(e, v)));
                Some(all_same && elements.next().is_none())
            }
            (Literal::Map(values), _) => {
                let members: Vec<_> = self.json.members()?.take(values.len() + 1).collect();
                let has = |(key, value): &(String, Literal)| {
                    effort::spend(members.len())
                        && members
                            .iter()
                            .any(|member| member.key == *key && same(member.value, value))
                };
                Some(members.len() == values.len() && values.iter().all(has))
            }
        }
    }
}

pub(super) fn equals(argument: Json<'_>, value: &Literal, ignore_case: bool) -> Truth {
    Subject::new(argument, ignore_case).equals(value).into()
}

/// Unsure only when the argument has the type of no member.
pub(super) fn one_of(argument: Json<'_>, members: &[Literal], ignore_case: bool) -> Truth {
    let subject = Subject::new(argument, ignore_case);
    members.iter().filter_map(|member| subject.equals(member)).max().into()
}
