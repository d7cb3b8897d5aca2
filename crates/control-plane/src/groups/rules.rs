//! Policies name a group, so renaming or deleting one can lift what they hold its people to.

use toolgate_core::text::printable;

use crate::change::Change;
use crate::{Error, Result};

/// `successor` is its new name, if it has one.
pub(super) async fn require_no_rule_lifted(
    change: &mut Change<'_>,
    group: &str,
    successor: Option<&str>,
) -> Result<()> {
    let listing = sqlx::query!(
        r#"select name as "name!", text as "text!" from (
               select 'The policy ' || name, text from policies p join policy_versions v on (v.policy_id, v.version) = (p.id, p.version)
               where is_used and deleted_at is null
               union all (select 'The baseline', text from baseline_versions order by version desc limit 1)
           ) used (name, text) where strpos(text, 'caller.groups') > 0"#
    );
    let used = listing.fetch_all(change.db()).await?;
    if used.is_empty() {
        return Ok(());
    }
    let (own, successor) = (group.to_owned(), successor.map(str::to_owned));
    let finding = change.compute(move || {
        used.into_iter().find(|row| {
            toolgate_policy::read_stored(&row.text).is_ok_and(|read| {
                let restricts = |name: &str| read.policy.restricts_group(name);
                restricts(&own) && !successor.as_deref().is_some_and(restricts)
            })
        })
    });
    match finding.await? {
        Some(row) => Err(Error::Unconfirmed(format!(
            "{} restricts the people in {} by that name, and would no longer do so.",
            printable(&row.name, 120),
            printable(group, 100)
        ))),
        None => Ok(()),
    }
}
