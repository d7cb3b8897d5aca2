//! The shape of every change: check the role, write, log it, commit with the outbox, publish.

use serde::Serialize;
use sqlx::PgConnection;
use toolgate_core::ids::{self, OrgId};
use toolgate_core::text::cause_chain;
use utoipa::ToSchema;
use uuid::Uuid;

use crate::audit::{ActivityEntry, Head, Log};
use crate::database::Transaction;
use crate::{Actor, ControlPlane, Error, Result, Role};
use toolgate_core::clock;
use toolgate_core::seal::Keyring;

/// The result of a change that gateways have to obey.
#[derive(Debug, Serialize, ToSchema)]
pub struct Saved<T> {
    #[serde(flatten)]
    pub value: T,
    /// False if the change is saved but has not reached the gateways yet. It is retried until it has.
    pub enforced: bool,
}

/// Dropping it rolls everything back.
pub(crate) struct Change<'a> {
    plane: &'a ControlPlane,
    actor: &'a Actor,
    transaction: Transaction,
    publishes: bool,
}

/// What the activity log says of a change.
pub(crate) struct Deed {
    pub action: &'static str,
    pub subject: Uuid,
    pub summary: String,
}

impl Deed {
    pub fn new(action: &'static str, subject: Uuid, summary: impl Into<String>) -> Self {
        Self { action, subject, summary: summary.into() }
    }

    /// ` (name, URL)`: the parts that an edit touched.
    pub fn parts(parts: &[(&str, bool)]) -> String {
        let touched: Vec<_> =
            parts.iter().filter(|(_, is_touched)| *is_touched).map(|(part, _)| *part).collect();
        if touched.is_empty() { String::new() } else { format!(" ({})", touched.join(", ")) }
    }

    pub async fn log(self, db: &mut PgConnection, keys: &Keyring, actor: &Actor) -> Result<()> {
        let mut heads = Head::lock(db, keys, Log::Activity, &[actor.org.0]).await?;
        let entry = ActivityEntry {
            id: ids::generate(),
            at: clock::from_millis(clock::now().timestamp_millis()),
            actor: &actor.email,
            user_id: Some(actor.user.0),
            api_key_id: actor.api_key.map(|key| key.0),
            action: self.action,
            subject_id: self.subject,
            summary: &self.summary,
        };
        let (seq, hash) =
            heads.get_mut(&actor.org).ok_or(Error::NotFound("organization"))?.append(&entry);
        sqlx::query!(
            "insert into activity (id, org_id, at, actor, user_id, api_key_id, action, subject_id, summary, seq, hash)
             values ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)",
            entry.id,
            actor.org.0,
            entry.at,
            entry.actor,
            entry.user_id,
            entry.api_key_id,
            entry.action,
            entry.subject_id,
            entry.summary,
            seq,
            &hash,
        )
        .execute(&mut *db)
        .await?;
        Ok(Head::save(db, keys, &heads).await?)
    }
}

impl ControlPlane {
    /// For reading, which every member may do.
    pub(crate) async fn view(&self, actor: &Actor) -> Result<Transaction> {
        self.database.within(actor.org).await
    }

    pub(crate) async fn change<'a>(&'a self, actor: &'a Actor, role: Role) -> Result<Change<'a>> {
        actor.require(role)?;
        let mut transaction = self.database.within(actor.org).await?;
        // Changes are rare, so an organization makes one at a time: its quotas and references then
        // need no other locks, and no two changes can deadlock.
        let locking = sqlx::query_scalar!(
            "select id from organizations where deleted_at is null for no key update"
        );
        locking.fetch_optional(&mut *transaction).await?.ok_or(Error::NotFound("organization"))?;
        Ok(Change { plane: self, actor, transaction, publishes: false })
    }
}

impl Change<'_> {
    pub fn db(&mut self) -> &mut PgConnection {
        &mut self.transaction
    }

    /// Has these grants, policies, servers or approvals published once the change is committed.
    pub async fn publish(&mut self, subjects: &[Uuid]) -> Result<()> {
        self.publishes |= !subjects.is_empty();
        let org = self.actor.org.0;
        sqlx::query!(
            "insert into outbox (org_id, subject_id) select $1, unnest($2::uuid[])",
            org,
            subjects
        )
        .execute(self.db())
        .await?;
        Ok(())
    }

    pub fn org(&self) -> OrgId {
        self.actor.org
    }

    /// What a person does can't be committed without a line in the activity log.
    pub async fn commit<T>(self, deed: Deed, value: T) -> Result<Saved<T>> {
        Ok(Saved { value, enforced: self.commit_routine(Some(deed)).await? })
    }

    /// For jobs, which often find nothing to report. Gives whether the change is enforced.
    pub async fn commit_routine(mut self, deed: Option<Deed>) -> Result<bool> {
        if let Some(deed) = deed {
            deed.log(&mut self.transaction, &self.plane.settings.audit_keys, self.actor).await?;
        }
        self.transaction.commit().await?;
        let published =
            if self.publishes { self.plane.publish_pending(self.actor.org).await } else { Ok(()) };
        if let Err(error) = &published {
            tracing::warn!(error = cause_chain(error), "a change is saved but not yet published");
        }
        Ok(published.is_ok())
    }
}
