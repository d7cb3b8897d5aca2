//! Reading the call log.

use std::fmt;
use std::str::FromStr;

use chrono::TimeDelta;
use serde::{Deserialize, Serialize};
use sqlx::PgConnection;
use toolgate_core::clock::{DateTime, from_millis};
use toolgate_core::ids::{ApprovalId, CallId, GrantId, PolicyId, ServerId, ToolboxId, UserId};
use toolgate_core::text::printable;
use toolgate_engine::ledger::{NAME_LOGGED, Outcome, Values};
use toolgate_inspect::Find;
use toolgate_journal::{Charge, stored_charges};
use toolgate_policy::{Code, Limit, Mark, NewMark, Ruling, Side};
use utoipa::{IntoParams, ToSchema};

use crate::grants::Mode;
use crate::{Action, Actor, ControlPlane, Error, Result};
use serde_json::value::RawValue;
use toolgate_core::seal::Keyring;
use uuid::Uuid;

/// The last millisecond of the year 9999.
const END_OF_TIME_MS: i64 = 253_402_300_799_999;
/// A filter that many calls match fills its page from the newest few: this many for each row wanted.
const NEWEST_READ: i64 = 20;

#[derive(Debug, Clone, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct CallFilter {
    pub grant_id: Option<GrantId>,
    /// Its calls through toolboxes too.
    pub server_id: Option<ServerId>,
    pub toolbox_id: Option<ToolboxId>,
    pub user_id: Option<UserId>,
    /// A person's address, also after they have left.
    pub user: Option<String>,
    /// The exact name of a client, a personal token, a machine, or a grant that is used with a token.
    pub client: Option<String>,
    /// A part of any recorded value, in any letter case. One request looks through 10,000 calls, so a page
    /// may be empty and still have a `next_cursor`.
    pub value: Option<String>,
    /// Such as `tools/call`.
    pub method: Option<String>,
    /// As the caller named it, or as its server does.
    pub tool: Option<String>,
    pub decision: Option<Ruling>,
    pub code: Option<Code>,
    /// At or after this time.
    pub since: Option<DateTime>,
    /// Before this time.
    pub until: Option<DateTime>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Call {
    pub id: CallId,
    pub at: DateTime,
    /// Its place in the organization's log. Null for a member, whom it would tell how much others call.
    pub seq: Option<i64>,
    pub grant_id: GrantId,
    pub grant_name: String,
    /// Through a toolbox, the member, or the toolbox itself for what that answers.
    pub server_id: ServerId,
    pub server_name: String,
    pub toolbox_id: Option<ToolboxId>,
    /// The member, on a team's grant.
    pub user_id: Option<UserId>,
    /// Their address, as it was then.
    pub user: Option<String>,
    /// The client, personal token or machine, by its name then; or the grant, where that has the token.
    pub client: Option<String>,
    /// The network address that it came from.
    pub address: Option<String>,
    /// The JSON-RPC method; `response` for a client's answer; the HTTP method where there is no message.
    pub method: String,
    pub tool: Option<String>,
    /// Through a toolbox, the server's own name for the tool.
    pub server_tool: Option<String>,
    pub argument_names: Vec<String>,
    /// Where its server records them, with evident secrets masked.
    #[schema(value_type = Option<Object>)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arguments: Option<Box<RawValue>>,
    /// In `shadow` mode it was forwarded, whatever the decision.
    pub mode: Mode,
    /// The approval that it waited for, or used.
    pub approval_id: Option<ApprovalId>,
    /// That approval was given for an earlier call, and is remembered.
    pub approval_remembered: bool,
    pub decision: Ruling,
    /// Null when the call was allowed.
    pub code: Option<Code>,
    /// A JSON Pointer into that version of the policy.
    pub rule: Option<String>,
    /// Why that rule stopped it, in words. Left out for members, and of exports.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
    /// Who approved or rejected it. Left out for members.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decided_by: Option<String>,
    /// The policy that decided is the organization's baseline. It then has a version, and no id.
    pub by_baseline: bool,
    pub policy_id: Option<PolicyId>,
    pub policy_version: Option<i64>,
    /// For a later round of a call, the first round's id.
    pub continues: Option<CallId>,
    pub charges: Vec<CallCharge>,
    /// The marks that it set when it was admitted.
    pub marks: Vec<String>,
    /// What inspection found: kinds and counts, and never the text.
    pub finds: Vec<CallFind>,
    pub outcome: Outcome,
    pub upstream_status: Option<i16>,
    pub duration_ms: Option<f64>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct CallCharge {
    pub counter: String,
    pub amount: f64,
    pub refunded: bool,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct CallFind {
    #[serde(rename = "in")]
    pub side: Side,
    #[serde(flatten)]
    pub find: Find,
}

#[derive(Clone, Copy)]
pub(super) struct Cursor {
    at: DateTime,
    seq: i64,
}

impl Call {
    pub(super) fn cursor(&self) -> Cursor {
        Cursor { at: self.at, seq: self.seq.unwrap_or_default() }
    }

    pub(super) fn for_member(self) -> Self {
        Self { seq: None, policy_id: None, policy_version: None, decided_by: None, ..self }
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}-{}", self.at.timestamp_millis(), self.seq)
    }
}

impl FromStr for Cursor {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (at, seq) = text.split_once('-').unwrap_or((text, ""));
        Ok(Self { at: from_millis(at.parse::<i64>()?.min(END_OF_TIME_MS)), seq: seq.parse()? })
    }
}

fn list<T: serde::de::DeserializeOwned>(json: Option<String>) -> Result<Vec<T>> {
    Ok(json.map(|json| serde_json::from_str(&json)).transpose()?.unwrap_or_default())
}

fn charges(charged: Vec<Charge>, refunded: Option<String>) -> Result<Vec<CallCharge>> {
    let refunds: Vec<Charge> = list(refunded)?;
    let charge = |(key, _, amount): Charge| CallCharge {
        counter: Limit::counter_in(&key).to_owned(),
        amount: amount.to_f64(),
        refunded: refunds.iter().any(|(refunded, ..)| *refunded == key),
    };
    Ok(charged.into_iter().map(charge).collect())
}

pub(crate) fn open_values(keys: &Keyring, call: Uuid, sealed: Option<&[u8]>) -> Option<Values> {
    serde_json::from_slice(&keys.open(&[b"values", call.as_bytes()], sealed?).ok()?).ok()
}

pub(super) async fn calls(
    db: &mut PgConnection,
    keys: &Keyring,
    filter: &CallFilter,
    only: Option<CallId>,
    before: Option<Cursor>,
    rows: i64,
) -> Result<Vec<Call>> {
    let until = Cursor { at: filter.until.unwrap_or(from_millis(END_OF_TIME_MS)), seq: 0 };
    let before = before.filter(|cursor| cursor.at < until.at).unwrap_or(until);
    let logged = |name: &Option<String>| {
        name.as_deref().map(|name| printable(name, NAME_LOGGED).into_owned())
    };
    // Which index serves depends on which filters are given, so each query is planned afresh.
    sqlx::query!("set local plan_cache_mode = force_custom_plan").execute(&mut *db).await?;
    // With no number of newest calls to read, it goes day by day through the shapes that match.
    let reading = |newest: Option<i64>| {
        sqlx::query!(
            r#"with matching as not materialized (
               select * from call_shapes
               where ($4::uuid is null or grant_id = $4) and ($5::uuid is null or server_id = $5) and ($6::text is null or method = $6)
                   and ($7::text is null or tool = $7 or server_tool = $7) and ($8::text is null or decision = $8)
                   and ($9::text is null or code = $9) and ($12::uuid is null or user_id = $12)
                   and ($17::text is null or user_id = any(coalesce(
                       nullif(array(
                           select id from memberships join users on id = user_id where email = $17 union select user_id from former_members where email = $17
                       ), '{}'),
                       -- Calls show the address that their caller had then.
                       array(select user_id from call_shapes where email = $17 limit 1)
                   )))
                   and ($14::uuid is null or grant_id = any(array(select id from grants where server_id = $14)))
                   and ($15::text is null or client = $15 or (user_id is null and grant_id = any(array(select id from grants where name = $15))))
           ), days as (
               select greatest(min(day), ($1::timestamptz at time zone 'UTC')::date) as first, least(max(day), ($2::timestamptz at time zone 'UTC')::date) as last
               from call_shapes having min(day) is not null
           ), page as ((
               select newest.* from (
                   select * from calls
                   where $13::bigint is not null and at between $1 and $2 and (at, seq) < ($2, $3) and ($10::uuid is null or id = $10)
                   order by at desc, seq desc limit $13
               ) newest, lateral (select from matching where shape_id = newest.shape_id limit 1) matched
               where not $16 or sealed_values is not null order by at desc, seq desc limit $11
           ) union all (
               select found.* from generate_series((select last from days)::timestamp, (select first from days)::timestamp, '-1 day') with ordinality as each (start, place),
                   lateral (select array(select shape_id from matching where day = start::date) as shapes offset 0) of_day,
                   latest_calls(
                       shapes, greatest($1, start at time zone 'UTC'), least($2, (start + '1 day') at time zone 'UTC'),
                       case when $2 < (start + '1 day') at time zone 'UTC' then $3 else 0 end, $16, $11
                   ) found
               where $13 is null order by place, at desc, seq desc limit $11
           ))
           select c.id as "id!", c.at as "at!", c.seq as "seq!", c.continues, c.amounts, c.approval_id, c.sealed_values, c.finds,
               s.grant_id, s.server_id, s.user_id, s.method, s.tool, s.server_tool, s.arguments, s.counters, s.marks, s.decision, s.code, s.rule,
               s.policy_id, s.policy_version, s.is_shadow, s.is_covered, s.client, host(s.address) as address,
               coalesce(s.policy_id = s.org_id, false) as "by_baseline!",
               coalesce(c.outcome, o.outcome) as outcome, coalesce(c.status, o.status) as status, coalesce(c.duration_us, o.duration_us) as duration_us,
               o.refunds, o.finds as result_finds,
               (select t.id from grants g join servers t on t.id = g.server_id where g.id = s.grant_id and listing is not null) as toolbox_id,
               (select decided_by from approvals where id = c.approval_id),
               coalesce(s.email, (select email from users where id = s.user_id), (select email from former_members where user_id = s.user_id)) as email,
               (select name from grants where id = s.grant_id) as grant_name, (select name from servers where id = s.server_id) as server_name
           from page c cross join lateral (select * from call_shapes where shape_id = c.shape_id limit 1) s
           left join lateral (
               select * from outcomes where c.outcome is null and id = c.id and at between c.at - interval '1 minute' and c.at + interval '2 days' limit 1
           ) o on true
           order by c.at desc, c.seq desc"#,
            filter.since.unwrap_or_default(),
            before.at,
            before.seq,
            filter.grant_id.map(|id| id.0),
            filter.server_id.map(|id| id.0),
            logged(&filter.method),
            logged(&filter.tool),
            filter.decision.map(Ruling::as_str),
            filter.code.map(Code::as_str),
            only.map(|id| id.0),
            rows,
            filter.user_id.map(|id| id.0),
            newest,
            filter.toolbox_id.map(|id| id.0),
            filter.client.as_deref().map(str::trim),
            filter.value.is_some(),
            filter.user.as_ref().map(|address| address.trim().to_lowercase()),
        )
    };
    let mut found = reading(Some(rows * NEWEST_READ)).fetch_all(&mut *db).await?;
    if only.is_none() && (found.len() as i64) < rows {
        found = reading(None).fetch_all(db).await?;
    }
    found
        .into_iter()
        .map(|row| {
            let charged = stored_charges(
                row.counters.as_deref(),
                row.amounts.as_deref(),
                row.at.timestamp_millis(),
            );
            let mut marks = Vec::from_iter(
                list::<NewMark>(row.marks)?
                    .iter()
                    .map(|mark| Mark::split_name(&mark.name).0.to_owned()),
            );
            marks.sort();
            marks.dedup();
            let found =
                [(Side::Arguments, list(row.finds)?), (Side::Results, list(row.result_finds)?)];
            Ok(Call {
                marks,
                finds: found
                    .into_iter()
                    .flat_map(|(side, finds)| {
                        finds.into_iter().map(move |find| CallFind { side, find })
                    })
                    .collect(),
                approval_remembered: row.is_covered,
                by_baseline: row.by_baseline,
                outcome: match row.outcome {
                    Some(outcome) => outcome.parse()?,
                    None if row.code.is_some() && !row.is_shadow => Outcome::Refused,
                    None => Outcome::Unknown,
                },
                id: row.id.into(),
                at: row.at,
                seq: Some(row.seq),
                client: row
                    .client
                    .or_else(|| row.grant_name.clone().filter(|_| row.user_id.is_none())),
                address: row.address,
                grant_id: row.grant_id.into(),
                grant_name: row.grant_name.unwrap_or_default(),
                server_id: row.server_id.into(),
                server_name: row.server_name.unwrap_or_default(),
                user_id: row.user_id.map(UserId),
                user: row.email,
                method: row.method,
                tool: row.tool,
                server_tool: row.server_tool,
                toolbox_id: row.toolbox_id.map(ToolboxId),
                argument_names: list(row.arguments)?,
                arguments: open_values(keys, row.id, row.sealed_values.as_deref())
                    .map(|values| values.arguments),
                mode: if row.is_shadow { Mode::Shadow } else { Mode::Enforce },
                approval_id: row.approval_id.map(ApprovalId),
                decision: row.decision.parse()?,
                code: row.code.map(|code| code.parse()).transpose()?,
                rule: row.rule,
                cause: None,
                decided_by: row.decided_by,
                policy_id: row.policy_id.filter(|_| !row.by_baseline).map(PolicyId),
                policy_version: row.policy_version,
                continues: row.continues.map(CallId),
                charges: charges(charged.unwrap_or_default(), row.refunds)?,
                upstream_status: row.status,
                duration_ms: row.duration_us.map(|micros| micros as f64 / 1000.0),
            })
        })
        .collect()
}

impl ControlPlane {
    /// An id says when it was made, which spares the log an index. The gateway's clock may differ
    /// from the ledger's, so the search widens.
    pub async fn call(&self, actor: &Actor, id: CallId) -> Result<Call> {
        let seconds = id.0.get_timestamp().map_or(0, |made| made.to_unix().0 as i64);
        let made = from_millis((seconds * 1000).min(END_OF_TIME_MS));
        let mut db = self.authorize(actor, Action::ReadOwn).await?;
        let sees_all = db.sees_all_rows;
        for margin in [TimeDelta::seconds(3), TimeDelta::minutes(5)] {
            let around = CallFilter {
                since: Some(made - margin),
                until: Some(made + margin),
                user_id: (!sees_all).then_some(actor.user),
                ..CallFilter::default()
            };
            if let Some(call) =
                calls(&mut db, &self.settings.storage_keys, &around, Some(id), None, 1).await?.pop()
            {
                drop(db);
                let mut call = if sees_all { call } else { call.for_member() };
                self.add_causes(actor, std::slice::from_mut(&mut call)).await;
                return Ok(call);
            }
        }
        Err(Error::NotFound("call"))
    }
}
