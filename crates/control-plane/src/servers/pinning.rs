//! Comparing the definitions that a server shows with those that were accepted.

use std::collections::{HashMap, HashSet};

use toolgate_core::ids::ServerId;
use toolgate_core::pin::{OnChange, Pinned};
use toolgate_core::tool::ToolDefinition;
use toolgate_ledger::Sighting;
use toolgate_risk::{Rating, concerns, is_held, rate_pinned};

use super::changes::{NewChange, record_changes, supersede};
use super::tools::{StoredTool, load_all_tools, republish, save_tools};
use crate::change::Change;
use crate::notices::Notice;
use crate::{Result, off_thread};

const DIGESTS_KEPT: usize = 64;

/// How many changes were new.
#[derive(Debug, Default, Clone, Copy)]
pub(super) struct Noticed {
    pub held: usize,
    pub noted: usize,
}

impl std::ops::AddAssign for Noticed {
    fn add_assign(&mut self, more: Self) {
        (self.held, self.noted) = (self.held + more.held, self.noted + more.noted);
    }
}

/// What a server showed, of one kind.
pub(super) struct Showing {
    pub kind: Pinned,
    pub sightings: Vec<Sighting>,
    /// Its whole list, as opposed to what a gateway met in passing.
    pub is_whole: bool,
    pub max_tools: usize,
}

impl StoredTool {
    pub(super) fn new(definition: ToolDefinition, rated: Rating, position: usize) -> Self {
        let digests = vec![definition.digest()];
        Self {
            definition,
            rated,
            digests,
            position: position as i32,
            is_listed: true,
            correction: None,
        }
    }

    pub(super) fn accept(&mut self, definition: ToolDefinition, rated: Rating) {
        let digest = definition.digest();
        self.digests.retain(|known| *known != digest);
        self.digests.push(digest);
        self.digests.drain(..self.digests.len().saturating_sub(DIGESTS_KEPT));
        (self.definition, self.rated, self.is_listed) = (definition, rated, true);
    }

    /// With nobody reviewing, a category never falls: rewording a tool must not move it under a laxer rule.
    fn follow(&mut self, definition: ToolDefinition, rated: Rating) {
        let falls = rated.category < self.rated.category;
        self.accept(
            definition,
            if falls { Rating { findings: rated.findings, ..self.rated.clone() } } else { rated },
        );
    }
}

/// A server's first showing is accepted as it is. A poisoned tool is then for the policy to hide,
/// but no policy can do that for a prompt or the instructions, so those are held.
fn compare(
    stored: &[StoredTool],
    showing: Showing,
    on_change: OnChange,
    is_first: bool,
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

    let (mut tools, mut changes) = (stored.to_vec(), Vec::new());
    let mut places: HashMap<String, usize> =
        stored.iter().map(|tool| tool.definition.name().to_owned()).zip(0..).collect();
    for (index, (sighting, rated)) in sightings.into_iter().zip(ratings).enumerate() {
        let (definition, count) = (sighting.tool, tools.len());
        let known = places.get(definition.name()).map(|&place| &mut tools[place]);
        let pin = known.as_deref().map(StoredTool::pin);
        let is_accepted =
            pin.as_ref().is_some_and(|pin| pin.digests.contains(&definition.digest()));
        if !is_accepted && (!is_first || (kind != Pinned::Tool && rated.is_poisoned())) {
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

/// Publishes the server only if something has changed.
pub(super) async fn observe(
    change: &mut Change<'_>,
    id: ServerId,
    showing: Showing,
) -> Result<Noticed> {
    let (org, is_whole, max_tools) = (change.org(), showing.is_whole, showing.max_tools);
    let server =
        sqlx::query!("select name, on_change, pinned_at, auth from servers where id = $1", id.0)
            .fetch_one(change.db())
            .await?;
    // Nobody can ask a local server, so what is first reported of it has to do.
    let is_first = (is_whole || server.auth == "local") && server.pinned_at.is_none();
    let (kind, on_change) = (showing.kind, server.on_change.parse()?);
    let stored = load_all_tools(change.db(), id, kind).await?;
    let comparing = off_thread(move || {
        let shown: HashMap<_, _> = showing
            .sightings
            .iter()
            .map(|Sighting { tool, .. }| (tool.name().to_owned(), tool.digest()))
            .collect();
        (compare(&stored, showing, on_change, is_first), stored, shown)
    });
    let ((tools, changes), stored, shown) = comparing.await?;
    let ends_first = is_first && kind == Pinned::Tool;

    let altered = Vec::from_iter(
        tools
            .iter()
            .enumerate()
            .filter(|(place, tool)| stored.get(*place) != Some(tool))
            .map(|(_, tool)| tool),
    );
    save_tools(change.db(), org, id, kind, &altered).await?;
    let noticed = record_changes(change.db(), org, id, kind, &changes).await?;
    let ends_holds = supersede(change.db(), id, kind, &shown, is_whole).await?;
    if noticed.held > 0 {
        Notice::tools_held(id, &server.name, noticed.held).queue(change.db(), org).await?;
    }
    if ends_first || ends_holds || !altered.is_empty() || noticed.held > 0 {
        sqlx::query!(
            "with forgotten as (
                 delete from tools where server_id = $1 and kind = $4 and key in (
                     select key from tools where server_id = $1 and kind = $4 and not is_listed order by position offset $3
                 )
             )
             update servers set pinned_at = coalesce(pinned_at, case when $2 then now() end) where id = $1",
            id.0,
            ends_first, max_tools as i64, kind.as_str(),
        )
        .execute(change.db())
        .await?;
        republish(change, id).await?;
    }
    Ok(noticed)
}
