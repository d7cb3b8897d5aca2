//! Running screens over JSON: every key, string and number, and the JSON that strings hold.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde::{Deserialize, Serialize};
use toolgate_core::effort;
use toolgate_core::json::{Document, Edits, Json, Kind, Rules, Token, quote};
use toolgate_core::text::same_ignoring_case;
use utoipa::ToSchema;

use crate::builtin::{self, Builtin};
use crate::check::{Answers, Question};
use crate::entry::{Action, Finder, Screen};
use crate::fields;

/// A key that is longer could be a sentence.
const LONGEST_NAME: usize = 24;
/// Of JSON in a string in JSON, and so on.
const MAX_NESTING: usize = 16;
const TOKEN_STEPS: usize = 40;
const FIND_STEPS: usize = 200;

/// How often one thing was found. What it was is never kept.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Find {
    /// A name from `find`, a field or a check.
    pub kind: String,
    pub count: u32,
    pub action: Action,
    /// The `inspect` entry, as a JSON Pointer into its policy.
    pub rule: String,
    /// The action was only recorded.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub shadow: bool,
}

/// Why what was inspected must go no further.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Objection {
    /// The screen's place in the list.
    pub screen: usize,
    /// A clause, such as "it holds card_number".
    pub why: String,
}

#[derive(Debug, Default)]
pub struct Findings {
    /// Each after the place of its screen.
    pub finds: Vec<(usize, Find)>,
    /// At most one for a screen, in their order.
    pub objections: Vec<Objection>,
    /// While there are any, the rest is incomplete.
    pub questions: Vec<Question>,
    /// Hidden text was taken out, so what stood around it may now read differently.
    pub has_removed_text: bool,
}

/// One finder of one screen.
struct Probe<'s> {
    screen: usize,
    finder: &'s Finder,
    redacts: bool,
    count: u32,
    /// Why its check gave no answer.
    failure: Option<String>,
}

struct Redaction {
    span: Range<usize>,
    marker: String,
}

pub struct Inspector<'s> {
    screens: &'s [Screen],
    answers: &'s Answers,
    probes: Vec<Probe<'s>>,
    has_fields: bool,
    is_masking: bool,
    unasked: BTreeMap<&'s str, BTreeSet<String>>,
    nesting: usize,
    is_unreadable: bool,
    has_removed_text: bool,
}

/// What a text is, as far as that changes how it is read.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role<'k> {
    Key,
    Number,
    /// With the key that it is under.
    Text(Option<&'k str>),
}

impl Role<'_> {
    /// Only such a text is worth an outside check's time.
    fn may_be_prose(self, text: &str) -> bool {
        let is_in_a_name = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
        match self {
            Self::Key => text.len() > LONGEST_NAME || !text.bytes().all(is_in_a_name),
            Self::Number => false,
            Self::Text(_) => !text.is_empty(),
        }
    }
}

/// Finds that overlap become one, named after the first.
fn redact(text: &str, mut redactions: Vec<Redaction>) -> Option<String> {
    redactions.first()?;
    redactions.sort_by_key(|redaction| (redaction.span.start, redaction.marker.is_empty()));
    let mut redacted = String::with_capacity(text.len());
    let mut copied = 0;
    for Redaction { span, marker } in redactions {
        if span.start >= copied {
            redacted += &text[copied..span.start];
            redacted += &marker;
        }
        copied = copied.max(span.end);
    }
    Some(redacted + &text[copied..])
}

impl Probe<'_> {
    fn names_field(&self, key: &str) -> bool {
        matches!(self.finder, Finder::Field(name) if same_ignoring_case(name, key))
    }
}

impl<'s> Inspector<'s> {
    pub fn new(screens: &'s [Screen], answers: &'s Answers) -> Self {
        let probes = Vec::from_iter(screens.iter().enumerate().flat_map(|(place, screen)| {
            screen.entry.finders.iter().map(move |finder| Probe {
                screen: place,
                finder,
                redacts: screen.redacts(),
                count: 0,
                failure: None,
            })
        }));
        Self {
            screens,
            answers,
            has_fields: probes.iter().any(|probe| matches!(probe.finder, Finder::Field(_))),
            is_masking: false,
            probes,
            unasked: BTreeMap::new(),
            nesting: 0,
            is_unreadable: false,
            has_removed_text: false,
        }
    }

    /// Redacts whatever is found, whatever the action, for a copy that is kept in a log.
    pub fn masking(mut self) -> Self {
        self.probes.iter_mut().for_each(|probe| probe.redacts = true);
        self.is_masking = true;
        self
    }

    pub(crate) fn give_up(&mut self) {
        self.is_unreadable = true;
    }

    /// JSON of any shape, such as a call's arguments.
    pub fn data<'a>(&mut self, json: Json<'a>, edits: &mut Edits<'a>) {
        let mut tokens = json.tokens();
        let (mut key, mut earlier) = (None, None::<Cow<'_, str>>);
        let mut redacted_keys = 0;
        let mut armour: Option<(Cow<'_, str>, Option<Cow<'_, str>>)> = None;
        let mut redacted_fields = Vec::new();
        while let Some(token) =
            tokens.next().filter(|_| effort::spend(TOKEN_STEPS * self.probes.len()))
        {
            match token {
                Token::Key(name) => {
                    key = name.as_str();
                    if let Some(redacted) = self.scan(key.as_deref().unwrap_or_default(), Role::Key)
                    {
                        key = Some(redacted.clone().into());
                        // Two keys that became the same would lose one's value.
                        redacted_keys += 1;
                        let is_first = redacted_keys == 1;
                        edits.replace(
                            name,
                            quote(&if is_first {
                                redacted
                            } else {
                                format!("{redacted} {redacted_keys}")
                            }),
                        );
                    }
                    let text = key.as_deref().unwrap_or_default();
                    redacted_fields.extend(self.field(text, || tokens.value_of_key()));
                }
                Token::Value(value) => {
                    // An earlier string may say what this is: a pair's name, or the first of a key's lines.
                    let own = key.take();
                    // A key's lines have one name, or none that says anything.
                    let column =
                        own.clone().filter(|own| own != "value" && own.parse::<u32>().is_err());
                    armour.take_if(|_| value.raw().contains("-END "));
                    let key_line = armour
                        .as_ref()
                        .filter(|(_, begun_in)| column.is_none() || *begun_in == column);
                    let named = earlier.as_deref().filter(|_| own.as_deref() == Some("value"));
                    let said = key_line.map(|(line, _)| &**line).or(named).or(own.as_deref());
                    self.scalar(value, said, edits);
                    if builtin::begins_key(value.raw()) {
                        armour = value.as_str().map(|line| (line, column));
                    }
                    match own.as_deref() {
                        Some("name" | "key") => earlier = value.as_str(),
                        None => {}
                        _ => earlier = None,
                    }
                }
            }
        }
        // Last, so that each outlasts a change to the same value.
        redacted_fields.into_iter().for_each(|(value, marker)| edits.replace(value, marker));
    }

    /// Gives the value and what replaces it, if it is to be redacted.
    pub(crate) fn field<'a>(
        &mut self,
        key: &str,
        value: impl Fn() -> Option<Json<'a>>,
    ) -> Option<(Json<'a>, String)> {
        self.has_fields.then_some(())?;
        let mut redaction = None;
        for probe in self.probes.iter_mut().filter(|probe| probe.names_field(key)) {
            let value = value()
                .filter(|value| value.kind() != Kind::Null && effort::spend(value.raw().len()))?;
            probe.count += 1;
            if probe.redacts {
                redaction = Some((value, quote(&probe.finder.marker())));
            }
        }
        redaction
    }

    pub(crate) fn scalar<'a>(&mut self, value: Json<'a>, key: Option<&str>, edits: &mut Edits<'a>) {
        let redacted = match value.as_str() {
            Some(text) => self.text(&text, key),
            None => self.scan(value.raw(), Role::Number),
        };
        if let Some(redacted) = redacted {
            edits.replace(value, quote(&redacted));
        }
    }

    pub(crate) fn key(&mut self, name: &str) -> Option<String> {
        self.scan(name, Role::Key)
    }

    /// The text with its finds redacted, or `None` if it stays as it is.
    pub fn text(&mut self, text: &str, key: Option<&str>) -> Option<String> {
        let may_be_json =
            text.trim_ascii_start().starts_with(['{', '[', '"']) && effort::spend(text.len());
        let Some(document) =
            may_be_json.then(|| Document::parse(text.as_bytes(), Rules::LENIENT).ok()).flatten()
        else {
            return self.scan(text, Role::Text(key));
        };
        if self.nesting == MAX_NESTING {
            self.give_up();
            return None;
        }
        let mut edits = Edits::new(document.text());
        self.nesting += 1;
        self.data(document.root(), &mut edits);
        self.nesting -= 1;
        edits.apply()
    }

    fn scan(&mut self, text: &str, role: Role<'_>) -> Option<String> {
        let mut redactions = self.find(text, role);
        if !redactions.iter().any(|redaction| redaction.marker.is_empty()) {
            self.consult_checks(text, role, &mut redactions);
            return redact(text, redactions);
        }
        self.has_removed_text = true;
        let check = self.probes.iter().find(|probe| matches!(probe.finder, Finder::Check(_)));
        // It was asked about another form of this text, so its spans can't be placed.
        if let Some(check) = check.filter(|_| self.is_masking) {
            return Some(check.finder.marker());
        }
        // Hidden characters may have split a secret in two.
        let visible = redact(text, std::mem::take(&mut redactions))?;
        let counts = Vec::from_iter(self.probes.iter().map(|probe| probe.count));
        for probe in &mut self.probes {
            redactions.extend(Self::find_by(probe, &visible, role));
        }
        // What only counts is still there, and has been counted.
        for (probe, before) in
            self.probes.iter_mut().zip(counts).filter(|(probe, _)| !probe.redacts)
        {
            probe.count = before.max(probe.count - before);
        }
        self.consult_checks(&visible, role, &mut redactions);
        Some(redact(&visible, redactions).unwrap_or(visible))
    }

    fn consult_checks(&mut self, text: &str, role: Role<'_>, redactions: &mut Vec<Redaction>) {
        for probe in &mut self.probes {
            let Finder::Check(name) = probe.finder else { continue };
            match self.answers.about(name, text) {
                _ if !role.may_be_prose(text) => {}
                None => drop(self.unasked.entry(name).or_default().insert(text.to_owned())),
                Some(Ok(spans)) => redactions.extend(Self::note(probe, spans.to_vec())),
                Some(Err(why)) => probe.failure = Some(format!("the check {name} {why}")),
            }
        }
    }

    fn find(&mut self, text: &str, role: Role<'_>) -> Vec<Redaction> {
        let mut redactions = Vec::new();
        for probe in &mut self.probes {
            redactions.extend(Self::find_by(probe, text, role));
        }
        if self.has_fields && matches!(role, Role::Text(_)) {
            self.find_fields(text, &mut redactions);
        }
        redactions
    }

    fn find_by(probe: &mut Probe<'_>, text: &str, role: Role<'_>) -> Vec<Redaction> {
        let spans = match (probe.finder, role) {
            (Finder::Builtin(Builtin::Secrets), Role::Text(Some(key))) => {
                builtin::secrets_under(key, text)
            }
            (Finder::Builtin(builtin), _) => builtin.find(text),
            (Finder::Regex { regex, .. }, _) => regex.find_all(text).unwrap_or_default(),
            (Finder::Field(_) | Finder::Check(_), _) => Vec::new(),
        };
        Self::note(probe, spans)
    }

    fn note(probe: &mut Probe<'_>, spans: Vec<Range<usize>>) -> Vec<Redaction> {
        probe.count = probe.count.saturating_add(spans.len() as u32);
        let wanted = spans.into_iter().take_while(|_| probe.redacts && effort::spend(FIND_STEPS));
        wanted.map(|span| Redaction { span, marker: probe.finder.marker() }).collect()
    }

    fn find_fields(&mut self, text: &str, redactions: &mut Vec<Redaction>) {
        let steps = TOKEN_STEPS * self.probes.len();
        for field in fields::all(text).take_while(|_| effort::spend(steps)) {
            for probe in self.probes.iter_mut().filter(|probe| probe.names_field(field.key)) {
                let span = field.value(text);
                if !matches!(text[span.clone()].trim_ascii(), "" | "null" | "None") {
                    let quoted = |Redaction { span, marker }| Redaction {
                        span,
                        marker: format!("{0}{marker}{0}", field.quote),
                    };
                    redactions.extend(Self::note(probe, vec![span]).into_iter().map(quoted));
                }
            }
        }
    }

    pub fn finish(self) -> Findings {
        let finds =
            Vec::from_iter(self.probes.iter().filter(|probe| probe.count > 0).map(|probe| {
                let Screen { entry, is_shadow, .. } = &self.screens[probe.screen];
                let find = Find {
                    kind: probe.finder.kind().to_owned(),
                    count: probe.count,
                    action: entry.action,
                    rule: entry.rule.clone(),
                    shadow: *is_shadow,
                };
                (probe.screen, find)
            }));
        let objection = |own: &[Probe<'_>]| {
            let screen = own[0].screen;
            let kinds = Vec::from_iter(
                own.iter().filter(|probe| probe.count > 0).map(|probe| probe.finder.kind()),
            );
            let why = if self.screens[screen].entry.action == Action::Deny && !kinds.is_empty() {
                format!("inspection found {}", kinds.join(" and "))
            } else if self.is_unreadable {
                "it is nested too deeply to inspect".to_owned()
            } else {
                own.iter().find_map(|probe| probe.failure.clone())?
            };
            Some(Objection { screen, why })
        };
        let questions = self.unasked.into_iter();
        Findings {
            objections: self
                .probes
                .chunk_by(|one, other| one.screen == other.screen)
                .filter_map(objection)
                .collect(),
            finds,
            questions: questions
                .map(|(check, texts)| Question {
                    check: check.to_owned(),
                    texts: Vec::from_iter(texts),
                })
                .collect(),
            has_removed_text: self.has_removed_text,
        }
    }
}
