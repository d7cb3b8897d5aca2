//! Comparing the definitions that a server shows with those that were accepted.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};
use toolgate_core::pin::{OnChange, Pin, Pinned, Sighting};
use toolgate_core::tool::{Category, ToolDefinition, ToolFacts, Trait};

use crate::change::{concerns, is_held, rate_pinned};
use crate::findings::Finding;
use crate::rating::{Rating, rate_all};
use crate::report::Tool;

const DIGESTS_KEPT: usize = 64;

/// An accepted definition.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct StoredTool {
    pub definition: ToolDefinition,
    /// Before any override.
    pub rated: Rating,
    pub digests: Vec<String>,
    pub position: i32,
    pub is_listed: bool,
    /// An admin's, each with the reason.
    pub correction: Option<(Category, String)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub corrected_traits: Option<(Vec<Trait>, String)>,
}

/// A definition that no pin covers.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct NewChange {
    pub is_held: bool,
    pub previous: Option<ToolDefinition>,
    pub definition: ToolDefinition,
    pub rating: Rating,
    pub concerns: Vec<String>,
}

/// What a server showed, of one kind.
pub struct Showing {
    pub kind: Pinned,
    pub sightings: Vec<Sighting>,
    /// Its whole list, as opposed to what a gateway met in passing.
    pub is_whole: bool,
    pub max_tools: usize,
}

impl StoredTool {
    pub fn category(&self) -> Category {
        self.correction.as_ref().map_or(self.rated.category, |(category, _)| *category)
    }

    pub fn facts(&self) -> ToolFacts {
        let traits =
            self.corrected_traits.as_ref().map_or(&self.rated.traits, |(traits, _)| traits);
        let facts = match self.correction {
            // Which arguments are destinations depends on the category.
            Some(_) => {
                self.tool().rating.with_argument_roles(&self.definition).facts(&self.definition)
            }
            None => self.rated.facts(&self.definition),
        };
        ToolFacts { traits: Some(traits.clone()), ..facts }
    }

    pub fn tool(&self) -> Tool {
        let rating =
            self.corrected_traits.iter().fold(self.rated.clone(), |rating, (traits, reason)| {
                rating.with_corrected_traits(traits, reason)
            });
        Tool::new(
            &self.definition,
            self.correction
                .iter()
                .fold(rating, |rating, (category, reason)| rating.overridden(*category, reason)),
        )
    }

    pub fn pin(&self) -> Pin {
        let findings = self.rated.findings.iter().map(Finding::mark).collect();
        Pin {
            digests: self.digests.clone(),
            category: self.rated.category,
            findings,
            is_listed: self.is_listed,
        }
    }

    pub fn new(definition: ToolDefinition, rated: Rating, position: usize) -> Self {
        let digests = vec![definition.digest()];
        Self {
            definition,
            rated,
            digests,
            position: position as i32,
            is_listed: true,
            correction: None,
            corrected_traits: None,
        }
    }

    pub fn accept(&mut self, definition: ToolDefinition, rated: Rating) {
        let digest = definition.digest();
        // An admin's correction was made of what the tool did before, and says nothing of what it has gained.
        if !self.digests.contains(&digest) {
            self.correction.take_if(|(own, _)| rated.category > self.rated.category.max(*own));
            if let Some((own, _)) = &mut self.corrected_traits {
                let is_new =
                    |name: &Trait| rated.traits.contains(name) && !self.rated.traits.contains(name);
                *own = Trait::ALL
                    .iter()
                    .copied()
                    .filter(|name| own.contains(name) || is_new(name))
                    .collect();
            }
        }
        // A server that went back to an earlier definition would otherwise keep the laxer rating.
        let (old, new) = (&self.rated, &rated);
        let has_more = |one: &Rating, other: &Rating| {
            one.traits.iter().any(|name| !other.traits.contains(name))
                || (one.handles_credentials() && !other.handles_credentials())
        };
        // Two that a server shows to different users mustn't each push the other out.
        let is_laxer = new.category < old.category
            || (new.category == old.category && has_more(old, new) && !has_more(new, old));
        self.digests.retain(|known| *known != digest && !is_laxer);
        self.digests.push(digest);
        self.digests.drain(..self.digests.len().saturating_sub(DIGESTS_KEPT));
        (self.definition, self.rated, self.is_listed) = (definition, rated, true);
    }

    /// With nobody reviewing, a category never falls and nothing that a guard goes by is lost: rewording a tool must not move it under a laxer rule.
    fn follow(&mut self, definition: ToolDefinition, rated: Rating) {
        let traits = [&rated.trait_evidence[..], &self.rated.trait_evidence].concat();
        let falls = rated.category < self.rated.category;
        let is_reworded = rated.argument_roles != self.rated.argument_roles;
        let mut rated =
            if falls { Rating { findings: rated.findings, ..self.rated.clone() } } else { rated };
        if !rated.handles_credentials() {
            let earlier = self.rated.findings.iter().filter(|found| found.is_of_credentials());
            rated.findings.extend(earlier.cloned());
        }
        if is_reworded {
            rated.argument_roles = self.rated.argument_roles.clone();
            rated = rated.with_argument_roles(&definition);
        }
        self.accept(definition, rated.with_traits(traits));
    }
}

/// A server's first showing is accepted as it is, but for poisoned text that no policy will hide.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Turn {
    /// A poisoned tool is then for the policy to hide. None can do that for a prompt or the instructions.
    First,
    /// Its policies were written before its tools were known.
    FirstUnderPolicy,
    Later,
}
pub fn compare(
    stored: &[StoredTool],
    showing: Showing,
    on_change: OnChange,
    turn: Turn,
) -> (Vec<StoredTool>, Vec<NewChange>) {
    let Showing { kind, sightings, is_whole, max_tools } = showing;
    let names: HashSet<String> =
        sightings.iter().map(|sighting| sighting.tool.name().to_owned()).collect();
    let siblings = stored
        .iter()
        .filter(|tool| !is_whole && tool.is_listed && !names.contains(tool.definition.name()));
    let shown = sightings
        .iter()
        .map(|sighting| &sighting.tool)
        .chain(siblings.map(|tool| &tool.definition));
    let ratings = rate_pinned(kind, &Vec::from_iter(shown.cloned()));

    let mut tools = stored.to_vec();
    let mut changes = Vec::new();
    let mut places: HashMap<String, usize> =
        stored.iter().map(|tool| tool.definition.name().to_owned()).zip(0..).collect();
    for (index, (sighting, rated)) in sightings.into_iter().zip(ratings).enumerate() {
        let definition = sighting.tool;
        let count = tools.len();
        let known = places.get(definition.name()).map(|&place| &mut tools[place]);
        let pin = known.as_deref().map(StoredTool::pin);
        let is_accepted =
            pin.as_ref().is_some_and(|pin| pin.digests.contains(&definition.digest()));
        // A gateway may have pinned it while the server could not be asked.
        let is_first = turn != Turn::Later && pin.is_none();
        let may_be_hidden = kind == Pinned::Tool && turn == Turn::First;
        if !is_accepted && (!is_first || (!may_be_hidden && rated.is_poisoned())) {
            let holds = (sighting.is_held && on_change != OnChange::Note)
                || is_held(on_change, pin.as_ref(), &rated);
            let previous = known.as_deref().map(|tool| tool.definition.clone());
            let concerns = concerns(pin.as_ref(), &rated);
            changes.push(NewChange {
                is_held: holds,
                previous,
                definition: definition.clone(),
                rating: rated.clone(),
                concerns,
            });
            if holds {
                continue;
            }
        }
        match known {
            Some(tool) if is_whole => {
                tool.position = index as i32;
                tool.follow(definition, rated);
            }
            Some(tool) if is_accepted => tool.is_listed = true,
            Some(tool) => tool.follow(definition, rated),
            None if is_whole || count < max_tools * 2 => {
                places.insert(definition.name().to_owned(), count);
                tools.push(StoredTool::new(
                    definition,
                    rated,
                    if is_whole { index } else { count },
                ));
            }
            None => {}
        }
    }
    for tool in tools.iter_mut().filter(|tool| is_whole && !names.contains(tool.definition.name()))
    {
        tool.is_listed = false;
    }
    (tools, changes)
}

/// Rates stored tools by today's rater. With `keeps_categories`, one that would fall stays as a
/// correction, which an admin can take back.
pub fn rate_again(tools: &mut [StoredTool], keeps_categories: bool) {
    let ratings = rate_all(&Vec::from_iter(tools.iter().map(|tool| tool.definition.clone())));
    for (tool, rated) in tools.iter_mut().zip(ratings) {
        if keeps_categories && rated.category < tool.rated.category {
            let why = "Kept from an earlier release, since a policy goes by categories.";
            tool.correction.get_or_insert((tool.rated.category, why.to_owned()));
        }
        tool.rated = rated;
    }
}

pub fn facts(tools: &[StoredTool]) -> HashMap<String, ToolFacts> {
    tools
        .iter()
        .filter(|tool| tool.is_listed)
        .map(|tool| (tool.definition.name().to_owned(), tool.facts()))
        .collect()
}
