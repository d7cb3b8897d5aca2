//! Checking each definition that a server shows against its pin, and rating the ones that no pin covers.

use toolgate_core::json::{Document, Json, Rules};
use toolgate_core::pin::Pinned;
use toolgate_core::text::fold_name;
use toolgate_core::tool::ToolDefinition;
use toolgate_ledger::{Pins, Sighting};
use toolgate_mcp::reply::Named;

use super::Rulebook;

const DEFINITION_DEPTH: usize = 100;
const LONG_LIST_BYTES: usize = 64 << 10;

/// One that clients could read in two ways can't be pinned, so it is never shown.
fn read<T: serde::de::DeserializeOwned>(json: Json<'_>) -> Option<T> {
    Document::parse(json.raw().as_bytes(), Rules::strict(DEFINITION_DEPTH)).ok()?;
    serde_json::from_str(json.raw()).ok()
}

impl Rulebook {
    pub(super) fn held_names(&self, kind: Pinned) -> impl Iterator<Item = &String> {
        let published = self.tools.pins.get(&kind).into_iter().flat_map(|pins| pins.held.keys());
        published.chain(
            self.fresh_holds.iter().filter(move |(own, _)| *own == kind).map(|(_, name)| name),
        )
    }

    pub(super) fn is_held(&self, kind: Pinned, name: &str) -> bool {
        let mut held = self.held_names(kind).peekable();
        if held.peek().is_none() {
            return false;
        }
        // A lenient server would run the held tool for a name that only resembles it.
        let folded = fold_name(name);
        let is_real = self
            .tools
            .pins
            .get(&kind)
            .and_then(|pins| pins.accepted.get(name))
            .is_some_and(|pin| pin.is_listed);
        held.any(|held| held == name || (!is_real && fold_name(held) == folded))
    }

    /// Whether each of the items may be shown. What is new goes to `sightings`, and has to be
    /// recorded before the list is relayed.
    pub(super) fn review(
        &self,
        kind: Pinned,
        items: &[Named<'_>],
        sightings: &mut Vec<Sighting>,
    ) -> Vec<bool> {
        let mut compare =
            || self.compare(kind, items.iter().map(|(_, json)| read(*json)).collect(), sightings);
        if items.iter().map(|(_, json)| json.raw().len()).sum::<usize>() < LONG_LIST_BYTES {
            return compare();
        }
        // Other calls move to another thread meanwhile.
        tokio::task::block_in_place(compare)
    }

    pub(super) fn review_instructions(
        &self,
        text: Json<'_>,
        sightings: &mut Vec<Sighting>,
    ) -> bool {
        let definition = read(text).map(ToolDefinition::of_instructions);
        self.compare(Pinned::Instructions, vec![definition], sightings) == [true]
    }

    fn compare(
        &self,
        kind: Pinned,
        items: Vec<Option<ToolDefinition>>,
        sightings: &mut Vec<Sighting>,
    ) -> Vec<bool> {
        let none = Pins::default();
        let pins = self.tools.pins.get(&kind).unwrap_or(&none);
        let (mut shown, mut ratings) = (vec![false; items.len()], None);
        let (places, definitions): (Vec<_>, Vec<_>) =
            items.into_iter().enumerate().filter_map(|(at, item)| Some((at, item?))).unzip();
        for (index, tool) in definitions.iter().enumerate() {
            let digest = tool.digest();
            let pin = pins.accepted.get(tool.name());
            let waiting = pins.held.get(tool.name());
            if waiting.is_some_and(|waiting| waiting.contains(&digest)) {
                continue;
            }
            let is_accepted = pin.is_some_and(|pin| pin.digests.contains(&digest));
            let is_held = !is_accepted && {
                let ratings =
                    ratings.get_or_insert_with(|| toolgate_risk::rate_pinned(kind, &definitions));
                toolgate_risk::is_held(self.tools.on_change, pin, &ratings[index])
            };
            // An accepted definition is news where it ends a hold, or was missing from the last list.
            if !is_accepted || waiting.is_some() || pin.is_some_and(|pin| !pin.is_listed) {
                sightings.push(Sighting { kind, tool: tool.clone(), is_held });
            }
            shown[places[index]] = !is_held;
        }
        shown
    }
}
