//! Tightening one tool's rule in all of a server's policies at once.

use toolgate_core::ids::{PolicyId, ServerId};
use toolgate_core::text::printable;
use toolgate_core::tool::Category;
use toolgate_policy::Policy;
use toolgate_risk::{GUARD_REASONS, facts, policy_for_category};

use super::view::current_text;
use crate::change::{Change, Deed};
use crate::publishing::Subject;
use crate::servers::{load_tools, server_name};
use crate::{Action, Actor, ControlPlane, Error, Result, Saved};

/// Saves a new version of each policy that `revise` has a new text for. Gives their names.
async fn revise_all(
    change: &mut Change<'_>,
    actor: &Actor,
    server: ServerId,
    note: &str,
    revise: impl FnOnce(Policy) -> Option<String> + Clone + Send + 'static,
) -> Result<Vec<String>> {
    let listing = sqlx::query_scalar!(
        "select id from policies where server_id = $1 and deleted_at is null order by id",
        server.0
    );
    let mut revised = Vec::new();
    for id in listing.fetch_all(change.db()).await? {
        let (summary, text) = current_text(change.db(), PolicyId(id)).await?;
        let revise = revise.clone();
        let revising = change.compute(move || {
            let with_comments = |plain: String| {
                let revised = toolgate_policy::read_stored(&plain).ok();
                revised
                    .and_then(|revised| toolgate_policy::rewrite(&text, &revised.policy))
                    .unwrap_or(plain)
            };
            toolgate_policy::read_stored(&text)
                .map(|checked| revise(checked.policy).map(with_comments))
        });
        let Some(text) = revising.await?.map_err(Error::internal)? else { continue };
        sqlx::query!(
            "with raised as (update policies set version = version + 1 where id = $1 returning org_id, id, version)
             insert into policy_versions (org_id, policy_id, version, text, note, author) select *, $2, $3, $4 from raised",
            id,
            text,
            note,
            actor.email,
        )
        .execute(change.db())
        .await?;
        change.publish(Subject::Policy, &[id]).await?;
        revised.push(summary.name);
    }
    Ok(revised)
}

/// How far the recommended rule restricts a tool: a destructive one is hidden, and a financial one only asks.
fn strictness(category: Category) -> (bool, Category) {
    (category == Category::Destructive, category)
}

/// Brings along the policies whose rule for the tool is a laxer recommendation than that for its new category.
pub(crate) async fn follow_rating(
    change: &mut Change<'_>,
    actor: &Actor,
    server: ServerId,
    tool: &str,
    [old, new]: [Category; 2],
) -> Result<Vec<String>> {
    if strictness(new) <= strictness(old) {
        return Ok(Vec::new());
    }
    let note = format!("{} is now rated {new}", printable(tool, 200));
    let tool = tool.to_owned();
    revise_all(change, actor, server, &note, move |policy| {
        let recommended = |category| {
            Some(
                toolgate_policy::read_stored(&policy_for_category(&tool, category).to_string())
                    .ok()?
                    .policy,
            )
        };
        policy.replacing_rule(&tool, new, recommended(old)?, recommended(new)?, GUARD_REASONS)
    })
    .await
}

impl ControlPlane {
    /// In every policy of the server that allows the tool. Gives their names.
    pub async fn limit_tool(
        &self,
        actor: &Actor,
        server: ServerId,
        tool: &str,
        calls_a_minute: u32,
    ) -> Result<Saved<Vec<String>>> {
        let mut change = self.slow_change(actor, Action::WritePolicies).await?;
        let name = server_name(change.db(), server).await?;
        let tools = facts(&load_tools(change.db(), server).await?);
        let note = format!(
            "Limited {} on {name} to {calls_a_minute} calls a minute",
            printable(tool, 200)
        );
        let facts = tools.get(tool).cloned();
        let tool = tool.to_owned();
        let revised = revise_all(&mut change, actor, server, &note, move |policy| {
            policy.limiting(&tool, facts.as_ref(), calls_a_minute)
        })
        .await?;
        change.commit(Deed::new("tool.limited", server.0, note), revised).await
    }
}
