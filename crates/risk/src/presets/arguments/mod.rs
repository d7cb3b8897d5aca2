//! The arguments that guards are about: those that take a file's path, and those that say where something goes.

mod files;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use toolgate_core::effort;
use toolgate_core::tool::{ArgumentRoles, Category};

use self::files::joined_files;
pub(super) use self::files::{files, moves_files};
use crate::fields::forms;
use crate::lexicon::{is_a, is_among, name_words};
use crate::report::Tool;

const FREE_TEXT: &str = "content text body data message code pattern query regex glob description string diff patch command script";
const MAX_DEPTH: usize = 6;
const MAX_ARGUMENTS: usize = 400;
const MAX_PATH_BYTES: usize = 512;
/// A schema that refers to itself has far more places than text.
const MAX_VISITS: usize = 20_000;

/// A place in a tool's arguments that its schema describes no further.
#[derive(Clone, Default)]
pub(super) struct Argument {
    /// As a policy writes it.
    pub path: String,
    /// The top-level argument that it is in.
    pub root: String,
    words: Vec<String>,
    about: String,
    pub is_text: bool,
    /// It is text, a number, a flag or a choice.
    is_scalar: bool,
    is_on_by_default: bool,
    /// Its top-level argument is.
    pub is_required: bool,
    /// The schema also lets something else stand there, or on the way, so a rule on the path could be unsure.
    pub may_differ: bool,
}

pub(super) fn step(key: &str) -> String {
    let is_plain =
        !key.is_empty() && key.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
    if is_plain { format!(".{key}") } else { format!("[{}]", Value::from(key)) }
}

fn path_of(root: &str) -> String {
    format!("args{}", step(root))
}

struct Walk<'s> {
    whole: &'s Value,
    found: Vec<Argument>,
    /// The types that may stand at each path.
    types: BTreeMap<String, BTreeSet<&'s str>>,
    visits: usize,
}

impl<'s> Walk<'s> {
    fn collect(&mut self, schema: &'s Value, mut at: Argument, depth: usize) {
        self.visits += 1;
        if depth > MAX_DEPTH || self.visits > MAX_VISITS || !effort::spend(2000) {
            return;
        }
        if let Some(text) = schema["description"].as_str() {
            at.about = text.chars().take(160).collect::<String>().to_lowercase();
        }
        for form in forms(schema, self.whole, 0) {
            if self.found.len() >= MAX_ARGUMENTS {
                return;
            }
            let properties = form["properties"].as_object();
            let named = form["type"].as_array().into_iter().flatten().chain([&form["type"]]);
            let mut types = BTreeSet::from_iter(named.filter_map(Value::as_str));
            types.remove("null");
            types.extend(properties.map(|_| "object"));
            self.types.entry(at.path.clone()).or_default().extend(&types);
            let members = properties.into_iter().flatten().take(MAX_ARGUMENTS);
            for (key, schema) in
                members.filter(|(key, _)| at.path.len() + key.len() <= MAX_PATH_BYTES)
            {
                let member = Argument {
                    path: at.path.clone() + &step(key),
                    root: if depth == 0 { key.clone() } else { at.root.clone() },
                    words: name_words(key),
                    ..Argument::default()
                };
                self.collect(schema, member, depth + 1);
            }
            if types.contains("array") {
                let element = Argument { path: format!("{}[*]", at.path), ..at.clone() };
                self.collect(&form["items"], element, depth + 1);
            }
            let is_opened =
                |name: &&str| *name == "array" || (*name == "object" && properties.is_some());
            if depth > 0 && (types.is_empty() || !types.iter().all(is_opened)) {
                let is_text = types.is_empty() || types.contains("string");
                self.found.push(Argument {
                    is_text: is_text && form["enum"].is_null(),
                    is_on_by_default: schema["default"] == true || form["default"] == true,
                    is_scalar: is_text || !types.contains("object"),
                    ..at.clone()
                });
                if types.is_empty() {
                    self.types.entry(at.path.clone()).or_default().extend(["string", "object"]);
                }
            }
        }
    }
}

pub(super) fn of(tool: &Tool) -> Vec<Argument> {
    let whole: &Value = &serde_json::from_str(tool.input_schema.get()).unwrap_or_default();
    let mut walk = Walk { whole, found: Vec::new(), types: BTreeMap::new(), visits: 0 };
    walk.collect(whole, Argument { path: "args".to_owned(), ..Argument::default() }, 0);
    let Walk { mut found, types, .. } = walk;
    let required = whole["required"].as_array().into_iter().flatten();
    let required = BTreeSet::from_iter(required.filter_map(Value::as_str));
    for Argument { path, root, may_differ, is_required, .. } in &mut found {
        *is_required = required.contains(root.as_str());
        let ends = path.match_indices(['.', '[']).map(|(at, _)| at).chain([path.len()]);
        *may_differ = ends.filter_map(|end| types.get(&path[..end])).any(|types| types.len() > 1);
    }
    found
}

/// `earlier` are kept too.
pub(crate) fn argument_roles(tool: &Tool, earlier: ArgumentRoles) -> ArgumentRoles {
    let all = of(tool);
    let listed = |paths: BTreeSet<String>, everything: &str| {
        let is_short = paths.iter().map(String::len).sum::<usize>() <= MAX_PATH_BYTES;
        if is_short { Vec::from_iter(paths) } else { vec![everything.to_owned()] }
    };
    ArgumentRoles {
        files: listed(files(tool, &all).chain(earlier.files).collect(), "args.**"),
        joined_files: listed(
            joined_files(tool, &all).chain(earlier.joined_files).collect(),
            "args.**",
        ),
        destinations: listed(
            destinations(tool, &all).chain(earlier.destinations).collect(),
            "args",
        ),
    }
}

/// The arguments of a sender that must stay the same for an approval to cover another call. Each is
/// compared whole: another tool may have something else under its name, and it may hold more destinations.
pub(super) fn destinations(tool: &Tool, all: &[Argument]) -> impl Iterator<Item = String> {
    let category = tool.rating.category;
    let has_sure = all.iter().any(Argument::is_sure_destination);
    let has_any = all.iter().any(Argument::is_destination);
    let found = all.iter().filter(move |argument| {
        argument.is_destination()
            || match category {
                // It sends to somewhere, whatever it calls that.
                Category::Write | Category::Destructive | Category::Financial => {
                    argument.sets_audience() || !has_sure && argument.may_pick_place()
                }
                Category::Read => !has_any && argument.may_hold_address(),
                Category::Execute => false,
            }
    });
    found.map(|argument| path_of(&argument.root))
}

impl Argument {
    fn ends_in(&self, words: &str) -> bool {
        let last =
            self.words.last().map(|word| word.trim_end_matches(|c: char| c.is_ascii_digit()));
        last.is_some_and(|last| {
            is_among(last, words)
                || last.strip_suffix('s').is_some_and(|last| is_among(last, words))
        })
    }

    fn has_word(&self, words: &str) -> bool {
        self.words.iter().any(|word| is_among(word, words))
    }

    /// Whether every call must say here where it goes. An address may only be where a picture comes from.
    fn is_sure_destination(&self) -> bool {
        self.is_required
            && self.is_destination()
            && !self.is_address()
            && !self.has_word("from sender author user account reply cc bcc")
    }

    /// Whether it can open what is sent to more people, or name them apart from the usual arguments.
    fn sets_audience(&self) -> bool {
        self.path == path_of(&self.root)
            && self
                .ends_in("raw mime public private visibility audience role permission scope type")
    }

    fn may_hold_address(&self) -> bool {
        self.is_text
            && !self.ends_in(FREE_TEXT)
            && (self.ends_in("target server source site path") || self.about.contains("url"))
    }

    /// Which of a sender's arguments may say where it goes, if none is sure to.
    fn may_pick_place(&self) -> bool {
        self.is_scalar
            && !self.ends_in(FREE_TEXT)
            && !self.ends_in(
                "subject title summary comment note html markdown caption msg value prompt payload json",
            )
    }

    /// Such as `isUrl`, which has a path fetched instead of opened.
    pub fn is_address_flag(&self) -> bool {
        !self.is_text
            && !self.is_on_by_default
            && self.words == ["is", "url"]
            && self.path == path_of(&self.root)
    }

    pub fn is_address(&self) -> bool {
        self.is_text && self.ends_in("url uri endpoint webhook href link")
    }

    pub fn is_destination(&self) -> bool {
        let is_recipient = self.words.last().is_some_and(|word| is_a("recipient", word))
            || self.words.first().is_some_and(|word| word == "to")
            || self.has_word("cc bcc recipient recipients addresses");
        let is_id_of_place = self.ends_in("id name number address")
            && self.has_word("channel chat room thread conversation group contact peer recipient receive receiver user phone email to connection server host");
        let is_bare = self.words.len() == 1
            && self.ends_in("number address contact peer handle chat room mobile");
        let is_elsewhere = self.words.len() > 1
            && is_among(&self.words[0], "target destination dest remote")
            || self.words.join(" ").ends_with("connection string");
        is_recipient || is_bare || is_elsewhere
            || is_id_of_place
            || self.is_address()
            || self.ends_in("host hostname domain owner repo repository user username iban remote jid phone destination dsn bucket")
    }
}
