//! Checking each definition that a server shows against its pin, and rating the ones that no pin covers.

use toolgate_core::effort;
use toolgate_core::json::Json;
use toolgate_core::pin::{Pinned, Pins, Sighting};
use toolgate_core::tool::ToolDefinition;
use toolgate_mcp::reply::Named;

use crate::context::Context;

const STEPS_A_BYTE: usize = 10;

fn may_read(json: Json<'_>) -> bool {
    effort::spend(json.raw().len() * STEPS_A_BYTE)
}

/// Whether each of the items may be shown. What is new goes to `sightings`.
pub(super) fn review_list(
    context: &Context,
    kind: Pinned,
    items: &[Named<'_>],
    sightings: &mut Vec<Sighting>,
) -> Vec<bool> {
    // One that can't be read can't be pinned, so it is never shown. Discovery tells the admin of it.
    let definitions = items
        .iter()
        .take_while(|(_, json)| may_read(*json))
        .map(|(_, json)| ToolDefinition::read(json.raw()).ok())
        .collect();
    review(context, kind, definitions, sightings)
}

pub(super) fn review_instructions(
    context: &Context,
    text: Json<'_>,
    sightings: &mut Vec<Sighting>,
) -> bool {
    may_read(text)
        && review(
            context,
            Pinned::Instructions,
            vec![ToolDefinition::of_instructions(text).ok()],
            sightings,
        ) == [true]
}

fn review(
    context: &Context,
    kind: Pinned,
    items: Vec<Option<ToolDefinition>>,
    sightings: &mut Vec<Sighting>,
) -> Vec<bool> {
    let none = Pins::default();
    let pins = context.tools().pins.get(&kind).unwrap_or(&none);
    let mut shown = vec![false; items.len()];
    let mut ratings = None;
    let (places, definitions): (Vec<_>, Vec<_>) =
        items.into_iter().enumerate().filter_map(|(at, item)| Some((at, item?))).unzip();
    for (index, tool) in definitions
        .iter()
        .enumerate()
        .take_while(|(_, tool)| effort::spend(tool.json().raw().len()))
    {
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
            let tools = context.tools();
            ratings.get(index).is_none_or(|rating| {
                (!tools.awaits_first_list || rating.is_poisoned())
                    && toolgate_risk::is_held(tools.on_change, pin, rating)
            })
        };
        // An accepted definition is news where it ends a hold, or was missing from the last list.
        if !is_accepted || waiting.is_some() || pin.is_some_and(|pin| !pin.is_listed) {
            sightings.push(Sighting { kind, tool: tool.clone(), is_held });
        }
        shown[places[index]] = !is_held;
    }
    shown
}
