//! Checking each tool in a list against its pin, and rating the ones that no pin covers.

use toolgate_core::json::{Document, Rules};
use toolgate_core::text::fold_name;
use toolgate_core::tool::ToolDefinition;
use toolgate_ledger::Sighting;
use toolgate_mcp::reply::Named;

use super::Rulebook;

const DEFINITION_DEPTH: usize = 100;
const LONG_LIST_BYTES: usize = 64 << 10;

impl Rulebook {
    pub(super) fn is_held(&self, tool: &str) -> bool {
        let mut held = self.tools.held.keys().chain(&self.fresh_holds).peekable();
        if held.peek().is_none() {
            return false;
        }
        // A lenient server would run the held tool for a name that only resembles it.
        let (folded, is_real) = (fold_name(tool), self.tools.facts.contains_key(tool));
        held.any(|held| held == tool || (!is_real && fold_name(held) == folded))
    }

    /// Whether each of the tools may be shown. What is new goes to `sightings`, and has to be
    /// recorded before the list is relayed.
    pub(super) fn review(&self, tools: &[Named<'_>], sightings: &mut Vec<Sighting>) -> Vec<bool> {
        if tools.iter().map(|(_, json)| json.raw().len()).sum::<usize>() < LONG_LIST_BYTES {
            return self.compare(tools, sightings);
        }
        // Other calls move to another thread meanwhile.
        tokio::task::block_in_place(|| self.compare(tools, sightings))
    }

    fn compare(&self, tools: &[Named<'_>], sightings: &mut Vec<Sighting>) -> Vec<bool> {
        // One that clients could read in two ways can't be pinned, so it is never shown.
        let read = |(_, json): &Named<'_>| {
            Document::parse(json.raw().as_bytes(), Rules::strict(DEFINITION_DEPTH)).ok()?;
            serde_json::from_str::<ToolDefinition>(json.raw()).ok()
        };
        let (places, definitions): (Vec<_>, Vec<_>) =
            tools.iter().enumerate().filter_map(|(at, tool)| Some((at, read(tool)?))).unzip();
        let (mut shown, mut ratings) = (vec![false; tools.len()], None);
        for (index, tool) in definitions.iter().enumerate() {
            let (digest, pin) = (tool.digest(), self.tools.pins.get(tool.name()));
            let is_accepted = pin.is_some_and(|pin| pin.digests.contains(&digest));
            if self.tools.held.get(tool.name()).is_some_and(|waiting| waiting.contains(&digest)) {
                continue;
            }
            let is_held = !is_accepted && {
                let ratings = ratings.get_or_insert_with(|| toolgate_risk::rate_all(&definitions));
                toolgate_risk::is_held(self.tools.on_change, pin, &ratings[index])
            };
            if !is_accepted || pin.is_some_and(|pin| !pin.is_listed) {
                sightings.push(Sighting { tool: tool.clone(), is_held });
            }
            shown[places[index]] = !is_held;
        }
        shown
    }
}
