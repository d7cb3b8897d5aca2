//! The counters that a grant's calls are charged to.

use serde::{Deserialize, Serialize};
use serde_json::Number;
use toolgate_core::clock::{self, DateTime};
use toolgate_core::ids::GrantId;
use toolgate_policy::{Amount, Count, Limit, Owners, Scope, Window};
use utoipa::ToSchema;

use super::view::{Grant, Mode};
use crate::change::Deed;
use crate::policies::current_text;
use crate::{Action, Actor, ControlPlane, Error, Page, PageRequest, Result};

#[derive(Debug, Serialize, ToSchema)]
pub struct Counter {
    pub counter: String,
    /// The first limit that names it, as a JSON Pointer into the policy.
    pub rule: String,
    pub window: String,
    pub scope: Scope,
    /// For a count that each session or person has to themselves, which one.
    pub holder: Option<String>,
    #[schema(value_type = f64)]
    pub used: Number,
    #[schema(value_type = f64)]
    pub max: Number,
    pub resets_at: DateTime,
}

#[derive(Debug, Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CounterReset {
    /// All of the grant's counters unless given. One with a wider scope is reset for all who share it.
    pub counter: Option<String>,
}

/// A counter whose count is yet to be read.
struct Slot {
    counter: Counter,
    key: (String, Window),
}

fn number(amount: Amount) -> Number {
    amount.to_string().parse().unwrap_or_else(|_| 0.into())
}

impl Slot {
    fn new(limit: &Limit, owners: Owners<'_>, holder: Option<&str>) -> Self {
        let counter = Counter {
            counter: limit.counter.clone(),
            rule: limit.rule().to_owned(),
            window: limit.window.to_string(),
            scope: limit.scope,
            holder: holder.map(str::to_owned),
            used: 0.into(),
            max: number(limit.max),
            resets_at: DateTime::default(),
        };
        Self {
            counter,
            key: (limit.key(&Owners { user: holder, session: holder, ..owners }), limit.window),
        }
    }

    fn fill(self, count: Count) -> Counter {
        let resets_at = clock::from_millis(count.resets_at_ms(self.key.1));
        Counter { used: number(count.used), resets_at, ..self.counter }
    }
}

fn keys(slots: &[Slot]) -> Vec<(String, Window)> {
    slots.iter().map(|slot| slot.key.clone()).collect()
}

impl ControlPlane {
    async fn counter_slots(&self, actor: &Actor, id: GrantId) -> Result<(Grant, Vec<Slot>)> {
        let mut db = self.authorize(actor, Action::Read).await?;
        let grant = self.load_grant(&mut db, id).await?;
        let Some(policy_id) = grant.policy_id else { return Ok((grant, Vec::new())) };
        let (_, text) = current_text(&mut db, policy_id).await?;
        let [organization, server, policy, own] =
            [actor.org.0, grant.server_id.0, policy_id.0, id.0].map(|id| id.to_string());
        let owners = Owners {
            organization: &organization,
            server: &server,
            policy: &policy,
            grant: &own,
            is_shadow: grant.mode == Mode::Shadow,
            ..Owners::default()
        };
        // Redis isn't searched: the log knows which sessions and people have a count.
        let held = sqlx::query_scalar!(
            "select key from counter_totals, unnest($1::bytea[]) as prefix
             where key between prefix and prefix || '\\xff'::bytea and ends_at > now() order by key limit 10000",
            &owners.holder_prefixes().map(String::into_bytes),
        )
        .fetch_all(&mut *db)
        .await?;
        drop(db);
        let is_shadow = owners.is_shadow;
        let slots = self.with_stored(actor.org, text, move |checked| {
            let owners = Owners {
                organization: &organization,
                server: &server,
                policy: &policy,
                grant: &own,
                is_shadow,
                ..Owners::default()
            };
            let mut by_counter = std::collections::HashMap::<_, Vec<_>>::new();
            for key in held.iter().filter_map(|key| str::from_utf8(key).ok()) {
                by_counter.entry(Limit::counter_in(key)).or_default().push(key);
            }
            let mut slots = Vec::new();
            for limit in checked.policy.counters() {
                slots.push(Slot::new(limit, owners, None));
                let keys = by_counter.get(&*limit.counter).into_iter().flatten();
                let holders = keys.filter_map(|key| limit.holder_in(key, &owners));
                slots.extend(holders.map(|holder| Slot::new(limit, owners, Some(holder))));
            }
            slots
        });
        Ok((grant, slots.await?))
    }

    pub async fn list_counters(
        &self,
        actor: &Actor,
        id: GrantId,
        page: &PageRequest,
    ) -> Result<Page<Counter>> {
        let start = page.cursor()?.unwrap_or(0_usize);
        let (_, slots) = self.counter_slots(actor, id).await?;
        let slots: Vec<_> = slots.into_iter().skip(start).take(page.rows()? as usize).collect();
        let counts = self.settings.ledger.read_counters(actor.org, &keys(&slots)).await?;
        let end = start.saturating_add(page.rows()? as usize - 1);
        page.page(slots.into_iter().zip(counts).map(|(slot, count)| Ok(slot.fill(count))), |_| end)
    }

    pub async fn reset_counters(
        &self,
        actor: &Actor,
        id: GrantId,
        reset: CounterReset,
    ) -> Result<Page<Counter>> {
        actor.require(Action::ResetCounters)?;
        let (grant, mut slots) = self.counter_slots(actor, id).await?;
        slots
            .retain(|slot| reset.counter.as_ref().is_none_or(|name| *name == slot.counter.counter));
        let which = match &reset.counter {
            Some(_) if slots.is_empty() => {
                return Err(Error::NotFound("counter in this grant's policy"));
            }
            Some(name) => format!("the counter {}", toolgate_core::text::printable(name, 200)),
            None => "every counter".to_owned(),
        };
        let change = self.change(actor, Action::ResetCounters).await?;
        let counts = self.settings.ledger.reset_counters(actor.org, &keys(&slots)).await?;
        let items = slots.into_iter().zip(counts).map(|(slot, count)| slot.fill(count)).collect();
        let deed = Deed::new(
            "grant.counters_reset",
            id.0,
            format!("Reset {which} of the grant {}", grant.name),
        );
        Ok(change.commit(deed, Page { items, next_cursor: None }).await?.value)
    }
}
