//! Sending what is due, trying again, and the log of it.

use std::time::Duration;

use futures_util::future::join_all;
use serde::Serialize;
use toolgate_core::clock::DateTime;
use toolgate_core::ids::{self, ChannelId, DeliveryId};
use toolgate_core::text::printable;
use toolgate_core::word_enum;
use utoipa::ToSchema;
use uuid::Uuid;

use super::send::Due;
use crate::jobs::Next;
use crate::{Action, Actor, ControlPlane, Error, Page, PageRequest, Result};

/// With doubling waits, that is about nine hours.
const ATTEMPTS: i32 = 15;
const AT_ONCE: i64 = 64;
/// A slower attempt goes on by itself, so that one channel that hangs doesn't hold up every other.
const ROUND_TIME: Duration = Duration::from_millis(500);
const TESTS_A_MINUTE: u32 = 20;

word_enum! {
    pub enum DeliveryState {
        /// It is yet to be sent, or will be tried again.
        Pending = "pending",
        Delivered = "delivered",
        Failed = "failed",
    }
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Delivery {
    pub id: DeliveryId,
    pub channel_id: ChannelId,
    pub channel_label: String,
    /// A kind of notice, or `test`.
    pub event: String,
    pub summary: String,
    pub state: DeliveryState,
    pub attempts: i32,
    /// Why the last attempt failed.
    pub error: Option<String>,
    pub created_at: DateTime,
}

impl ControlPlane {
    async fn attempt(&self, due: &Due, most_attempts: i32) -> Result<()> {
        let error = self.send_notice(due).await.err();
        sqlx::query!(
            "update deliveries set error = $2, attempts = attempts + 1, due_at = now() + 2 ^ (attempts + 1) * interval '1 second',
                 state = case when $2::text is null then 'delivered' when attempts + 1 >= $3 then 'failed' else 'pending' end
             where id = $1",
            due.id,
            error.map(|error| printable(&error, 300).into_owned()),
            most_attempts,
        )
        .execute(self.database.across_tenants())
        .await?;
        Ok(())
    }

    /// Takes one from each channel, so that a long queue doesn't keep the others waiting.
    pub(crate) async fn deliver_notices(&self) -> Result<Next> {
        let claiming = sqlx::query_as!(
            Due,
            "update deliveries d set due_at = now() + interval '1 minute' from channels c
             where c.id = d.channel_id and d.id in (
                 select id from deliveries where state = 'pending' and due_at <= now() and id in (
                     select distinct on (channel_id) id from deliveries where state = 'pending' and due_at <= now() order by channel_id, attempts, id
                 ) order by attempts, due_at limit $1 for update skip locked
             ) returning d.id, d.org_id, d.channel_id, c.sealed_target, d.event, d.summary, d.path, d.data, d.created_at",
            AT_ONCE,
        );
        let due = claiming.fetch_all(self.database.across_tenants()).await?;
        let next = if due.is_empty() { Next::Later } else { Next::Now };
        let attempts = due.into_iter().map(|due| {
            let plane = self.clone();
            self.errands.spawn(async move {
                plane.attempt(&due, ATTEMPTS).await.unwrap_or_else(|error| error.log())
            })
        });
        let _ = tokio::time::timeout(ROUND_TIME, join_all(attempts)).await;
        Ok(next)
    }

    async fn deliveries(
        &self,
        actor: &Actor,
        (from, to): (Uuid, Uuid),
        rows: i64,
    ) -> Result<Vec<Delivery>> {
        actor.require(Action::ManageChannels)?;
        let rows = sqlx::query!(
            "select d.id, d.channel_id, c.label, d.event, d.summary, d.state, d.attempts, d.error, d.created_at
             from deliveries d join channels c on c.id = d.channel_id where d.id between $1 and $2 order by d.id desc limit $3",
            from,
            to,
            rows,
        );
        let deliveries = rows
            .fetch_all(&mut *self.authorize(actor, Action::ManageChannels).await?)
            .await?
            .into_iter()
            .map(|row| {
                Ok(Delivery {
                    id: row.id.into(),
                    channel_id: row.channel_id.into(),
                    channel_label: row.label,
                    event: row.event,
                    summary: row.summary,
                    state: row.state.parse()?,
                    attempts: row.attempts,
                    error: row.error,
                    created_at: row.created_at,
                })
            });
        deliveries.collect()
    }

    pub async fn list_deliveries(
        &self,
        actor: &Actor,
        page: &PageRequest,
    ) -> Result<Page<Delivery>> {
        page.page(
            self.deliveries(actor, page.ids()?, page.rows()?).await?.into_iter().map(Ok),
            |delivery| delivery.id,
        )
    }

    /// Sends a notice now, once, and says how that went.
    pub async fn test_channel(&self, actor: &Actor, channel: ChannelId) -> Result<Delivery> {
        actor.require(Action::ManageChannels)?;
        self.throttle(&format!("tests {}", actor.org), 60, TESTS_A_MINUTE).await?;
        let id = ids::generate::<Uuid>();
        let mut db = self.authorize(actor, Action::ManageChannels).await?;
        let inserting = sqlx::query_as!(
            Due,
            r#"insert into deliveries (id, org_id, channel_id, event, key, summary, path, data, state)
               select $1, org_id, id, 'test', $1::uuid::text, 'This is a test of a Toolgate channel', '/notices', '{}', 'failed' from channels where id = $2
               returning id, org_id, channel_id, (select sealed_target from channels where id = $2) as "sealed_target!", event, summary, path, data, created_at"#,
            id,
            channel.0,
        );
        let due = inserting.fetch_optional(&mut *db).await?.ok_or(Error::NotFound("channel"))?;
        db.commit().await?;
        self.attempt(&due, 1).await?;
        self.deliveries(actor, (id, id), 1).await?.pop().ok_or(Error::NotFound("channel"))
    }
}
