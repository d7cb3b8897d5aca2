//! Policies name a group, so renaming or deleting one can lift what they hold its people to.

use toolgate_core::ids::GroupId;
use toolgate_core::text::printable;

use super::view::load_group;
use crate::{Action, Actor, ControlPlane, Error, Result};

/// `successor` is its new name, if it has one. This is no part of the change, since revocations wait for that.
pub(super) async fn require_no_rule_lifted(
    plane: &ControlPlane,
    actor: &Actor,
    id: GroupId,
    successor: Option<&str>,
) -> Result<()> {
    let mut db = plane.authorize(actor, Action::ManagePeople).await?;
    let group = load_group(&mut db, id).await?.summary.name;
    if successor == Some(&group) {
        return Ok(());
    }
    let listing = sqlx::query!(
        r#"select name as "name!", text as "text!" from (
               select 'The policy ' || name, text from policies p join policy_versions v on (v.policy_id, v.version) = (p.id, p.version)
               where is_used and deleted_at is null
               union all (select 'The baseline', text from baseline_versions order by version desc limit 1)
           ) used (name, text) where strpos(text, 'caller.groups') > 0"#
    );
    let used = listing.fetch_all(&mut *db).await?;
    drop(db);
    if used.is_empty() {
        return Ok(());
    }
    let (own, successor) = (group.clone(), successor.map(str::to_owned));
    let finding = plane.compute(actor.org, move || {
        used.into_iter().find(|row| {
            toolgate_policy::read_stored(&row.text)
                .is_ok_and(|read| read.policy.is_escaped_by_group(&own, successor.as_deref()))
        })
    });
    match finding.await? {
        Some(row) => Err(Error::Unconfirmed(format!(
            "{} restricts the people in {} by that name, and would no longer do so.",
            printable(&row.name, 120),
            printable(&group, 100)
        ))),
        None => Ok(()),
    }
}
