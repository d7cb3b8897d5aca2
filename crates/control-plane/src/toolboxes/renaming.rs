//! A toolbox's policies go by the names that it lists, so a new prefix or name can lift their rules.

use std::collections::HashMap;

use toolgate_core::ids::ToolboxId;
use toolgate_core::text::printable;
use toolgate_ledger::MemberEntry;

use super::members::tools_of;
use crate::change::Change;
use crate::policies::current_text;
use crate::{Error, Result};

/// Each tool's old and new name, where they differ.
async fn renamed(
    change: &mut Change<'_>,
    before: &[MemberEntry],
    after: &[MemberEntry],
) -> Result<Vec<(String, String)>> {
    let mut pairs = Vec::new();
    for new in after {
        let is_changed = |old: &&MemberEntry| old.server == new.server && old.naming != new.naming;
        let Some(old) = before.iter().find(is_changed) else { continue };
        let old_tools = HashMap::<_, _>::from_iter(tools_of(change.db(), old).await?);
        for (own, tool) in tools_of(change.db(), new).await? {
            let name = tool.definition.name();
            let old_name = old_tools.get(&own).map(|old| old.definition.name());
            pairs.extend(old_name.filter(|old| *old != name).map(|old| (old.into(), name.into())));
        }
    }
    Ok(pairs)
}

pub(super) async fn require_no_escape(
    change: &mut Change<'_>,
    toolbox: ToolboxId,
    before: &[MemberEntry],
    after: &[MemberEntry],
) -> Result<()> {
    let pairs = renamed(change, before, after).await?;
    if pairs.is_empty() {
        return Ok(());
    }
    let listing = sqlx::query_scalar!(
        "select id from policies where server_id = $1 and is_used and deleted_at is null order by id",
        toolbox.0
    );
    for id in listing.fetch_all(change.db()).await? {
        let ((summary, text), pairs) = (current_text(change.db(), id.into()).await?, pairs.clone());
        let finding = change.compute(move || {
            let policy = toolgate_policy::read_stored(&text).ok()?.policy;
            pairs.into_iter().find(|(old, new)| policy.is_escaped_by_renaming(old, new))
        });
        if let Some((old, new)) = finding.await? {
            return Err(Error::Unconfirmed(format!(
                "The policy {} has a rule for {old} that won't apply to {new}. To keep it, add the new name to the policy first.",
                printable(&summary.name, 100)
            )));
        }
    }
    Ok(())
}
