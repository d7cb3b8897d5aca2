//! Approving and rejecting.

use serde::Deserialize;
use sqlx::PgConnection;
use toolgate_core::ids::{ApprovalId, OrgId};
use toolgate_engine::ledger::OpenApproval;
use toolgate_ledger::Ruled;
use utoipa::ToSchema;
use uuid::Uuid;

use super::view::{Approval, ApprovalStatus};
use crate::change::Deed;
use crate::publishing::{Subject, enqueue};
use crate::{Action, Actor, ControlPlane, Error, Result, Saved, input};

#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Verdict {
    /// A rejection's note is passed on to the agent.
    pub note: Option<String>,
}

/// The decisions among these subjects of the outbox.
pub(crate) async fn rulings(db: &mut PgConnection, ids: &[Uuid]) -> Result<Vec<Ruled>> {
    let rows = sqlx::query!(
        "select id, grant_id, digest, state, note from approvals where id = any($1) and state in ('approved', 'rejected', 'voided')",
        ids
    );
    let rulings = rows.fetch_all(db).await?.into_iter().map(|row| Ruled {
        approval: OpenApproval {
            id: row.id.into(),
            grant: row.grant_id.into(),
            digest: row.digest,
        },
        is_approved: (row.state != ApprovalStatus::Voided.as_str())
            .then(|| row.state == ApprovalStatus::Approved.as_str()),
        note: row.note.unwrap_or_default(),
    });
    Ok(rulings.collect())
}

/// Ends requests and unused approvals that nobody can use any more, since they would take up their grant's room.
/// Each id is of a grant whose token or audience has changed, or of a person who may have lost a team's grant.
pub(crate) async fn void_approvals(
    db: &mut PgConnection,
    org: OrgId,
    changed: &[Uuid],
) -> Result<()> {
    let voiding = sqlx::query_scalar!(
        "update approvals a set state = 'voided' from grants g
         where a.org_id = $1 and g.id = a.grant_id and state in ('pending', 'approved') and a.expires_at > now()
             and case when g.token_hash is not null then g.id = any($2) else (g.id = any($2) or a.caller_id = any($2)) and not (
                 is_open_to(g.members, g.groups, a.caller_id) and exists (select from memberships where org_id = $1 and user_id = a.caller_id)
             ) end
         returning a.id",
        org.0,
        changed,
    );
    let ids = voiding.fetch_all(&mut *db).await?;
    enqueue(db, org, Subject::Approval, &ids, true).await
}

impl ControlPlane {
    pub async fn decide_approval(
        &self,
        actor: &Actor,
        id: ApprovalId,
        approves: bool,
        verdict: Verdict,
    ) -> Result<Saved<Approval>> {
        self.catch_up_on_approvals(actor).await;
        let mut change = self.change(actor, Action::ReadOwn).await?;
        let found = self.load_approval(change.db(), actor, id).await?;
        actor.require(found.deciding_as(actor))?;
        if found.status != ApprovalStatus::Pending {
            return Err(Error::Conflict(format!(
                "The request is no longer open: it is {}.",
                found.status
            )));
        } else if approves && found.excludes(actor) {
            return Err(Error::Forbidden("This call takes two people, and it came from you or from a token that you made. Someone else has to approve it.".to_owned()));
        }
        let (state, action, verb) = match approves {
            true => (ApprovalStatus::Approved, "approval.approved", "Approved"),
            false => (ApprovalStatus::Rejected, "approval.rejected", "Rejected"),
        };
        sqlx::query!(
            "update approvals set state = $2, note = $3, decided_by = $4, decided_at = now() where id = $1",
            id.0,
            state.as_str(),
            input::note("note", &verdict.note)?,
            actor.email,
        )
        .execute(change.db())
        .await?;
        change.publish(Subject::Approval, &[id.0]).await?;
        let approval = self.load_approval(change.db(), actor, id).await?;
        change
            .commit(
                Deed::new(
                    action,
                    id.0,
                    format!("{verb} a call to {} by {}", found.tool, found.grant_name),
                ),
                approval,
            )
            .await
    }
}
