//! Running a draft policy over a server's recorded calls. They stream through, so memory grows
//! only with the number that asked for approval.

use std::collections::HashMap;

use futures_util::TryStreamExt;
use serde::Deserialize;
use sqlx::PgConnection;
use tokio::sync::mpsc;
use toolgate_core::clock::DateTime;
use toolgate_core::ids::{GrantId, PolicyId, ServerId, ToolboxId};
use toolgate_core::json::{self, Rules, quote};
use toolgate_core::seal::Keyring;
use toolgate_core::tool::ToolFacts;
use toolgate_engine::ledger::ARGUMENTS_LOGGED;
use toolgate_mcp::Method;
use toolgate_policy::{
    Call, Known, NewMark, Owners, Past, Person, Replayed, Replayer, Ruling, Surface,
};
use utoipa::ToSchema;
use uuid::Uuid;

use super::document::Document;
use super::report::{Report, Tally};
use super::view::current_text;
use crate::Target;
use crate::calls::open_values;
use crate::grants::require_grant;
use crate::{Action, Actor, ControlPlane, Error, Result};
use toolgate_risk::facts;

const ROWS_AT_ONCE: usize = 1000;
/// On a processor.
const REPLAY_TIME: std::time::Duration = std::time::Duration::from_secs(240);
const ROW_STEPS: usize = 2000;
const ARGUMENTS_DEPTH: usize = 512;

/// Give `server_id` and `document`, or `policy_id`.
#[derive(Debug, Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ReplayRequest {
    /// The draft; the policy's current version unless given.
    pub document: Option<Document>,
    /// Replays all of this server's calls.
    pub server_id: Option<ServerId>,
    /// Likewise, for a toolbox.
    pub toolbox_id: Option<ToolboxId>,
    /// Replays only the calls that were judged by this policy, or whose grant now has it.
    pub policy_id: Option<PolicyId>,
    /// Replays only this grant's calls.
    pub grant_id: Option<GrantId>,
    /// Counters start empty at this time; the start of the log unless given.
    pub since: Option<DateTime>,
}

struct Row {
    id: Uuid,
    at: DateTime,
    grant_id: Uuid,
    /// Through a toolbox, the member.
    server_id: Uuid,
    method: String,
    tool: Option<String>,
    decision: String,
    arguments: Option<String>,
    sealed_values: Option<Vec<u8>>,
    session: Option<String>,
    user_id: Option<String>,
    is_shadow: bool,
    continues: bool,
    /// The one that it asked for or used, unless that was an earlier call's.
    approval_id: Option<Uuid>,
    /// False for what only tells of marks: another server's call, a find in a result, or their clearing.
    is_judged: bool,
    /// Then its marks may be a member's policy's or the toolbox's.
    has_two_policies: bool,
    marks: Option<String>,
    cleared: Option<String>,
}

/// The log escapes and shortens odd names, and then the real one isn't known.
pub(super) fn is_as_sent(name: &str) -> bool {
    !name.ends_with('…') && !name.contains("\\u{")
}

/// The names of a call's arguments, if the log has them all.
pub(super) fn argument_names(logged: Option<&str>) -> Option<Vec<String>> {
    let names: Vec<String> = serde_json::from_str(logged.unwrap_or("[]")).ok()?;
    (names.len() < ARGUMENTS_LOGGED && names.iter().all(|name| is_as_sent(name))).then_some(names)
}

pub(super) fn surface(method: &str) -> Option<Surface> {
    match Method::of_request(method) {
        Method::ListResources
        | Method::ListResourceTemplates
        | Method::ReadResource
        | Method::ResourceSubscription => Some(Surface::Resources),
        Method::ListPrompts | Method::GetPrompt => Some(Surface::Prompts),
        _ => None,
    }
}

struct Judge<'p> {
    /// By their ids.
    people: HashMap<String, Person>,
    replayer: Replayer<'p>,
    tools: HashMap<String, ToolFacts>,
    keys: &'p Keyring,
    tally: Tally,
    /// A call that asked has several rows. By its approval, whether the draft would have ended it at the first.
    asked: HashMap<Uuid, bool>,
}

impl<'p> Judge<'p> {
    fn judge(
        &mut self,
        row: &Row,
        surface: Option<Surface>,
        is_approved: bool,
    ) -> Option<Replayed<'p>> {
        let tool = row.tool.as_deref().unwrap_or_default();
        let values = open_values(self.keys, row.id, row.sealed_values.as_deref());
        let named = &mut String::new();
        let (text, known) = match &values {
            Some(values) => (values.arguments.get(), Known::ValuesExcept(&values.withheld)),
            None => match argument_names(row.arguments.as_deref()) {
                Some(names) => {
                    *named = format!(
                        "{{{}}}",
                        Vec::from_iter(names.iter().map(|name| format!("{}:0", quote(name))))
                            .join(",")
                    );
                    (&**named, Known::Names)
                }
                None => ("{}", Known::Nothing),
            },
        };
        let mut document = json::Document::parse(text.as_bytes(), Rules::strict(ARGUMENTS_DEPTH))
            .ok()
            .filter(|_| is_as_sent(tool))?;
        let arguments = document.take_object(document.root())?;
        let buffer = &mut Uuid::encode_buffer();
        let grant = &*row.grant_id.hyphenated().encode_lower(buffer);
        let buffer = &mut Uuid::encode_buffer();
        let server = &*row.server_id.hyphenated().encode_lower(buffer);
        let past = Past {
            call: Call {
                tool,
                arguments_json: document.root(),
                arguments: &arguments,
                facts: self.tools.get(tool),
            },
            known,
            owners: Owners {
                grant,
                server,
                // A person's count spans the members, where the draft is a toolbox's.
                toolbox: Some(""),
                session: row.session.as_deref(),
                user: row.user_id.as_deref(),
                shadow: row.is_shadow.then_some(grant),
                ..Owners::default()
            },
            at_ms: row.at.timestamp_millis(),
            continues: row.continues,
            is_approved,
            was_asked: row.approval_id.is_some(),
            person: row.user_id.as_ref().and_then(|id| self.people.get(id)),
        };
        let is_read =
            matches!(Method::of_request(&row.method), Method::ReadResource | Method::GetPrompt);
        match surface {
            Some(surface) => Some(self.replayer.surface(surface, is_read, &past)),
            None => self.replayer.call(&past),
        }
    }

    /// Follows the marks that the draft has no say in.
    fn follow_marks(&mut self, row: &Row) -> Result<()> {
        let holder = || row.user_id.clone().unwrap_or_else(|| row.grant_id.to_string());
        if let Some(name) = &row.cleared {
            self.replayer.clear_marks(&holder(), Some(&**name).filter(|name| !name.is_empty()));
        }
        let Some(marks) = &row.marks else { return Ok(()) };
        let (of_baseline, others): (Vec<_>, Vec<_>) = serde_json::from_str::<Vec<NewMark>>(marks)?
            .into_iter()
            .partition(|mark| mark.by_baseline);
        self.replayer.set_marks(&holder(), &of_baseline, row.at.timestamp_millis(), true);
        if !row.is_judged || row.has_two_policies {
            // A find in a result has no method, and may have been by the policy that the draft replaces.
            self.replayer.set_marks(
                &holder(),
                &others,
                row.at.timestamp_millis(),
                !row.is_judged && !row.method.is_empty(),
            );
        }
        Ok(())
    }

    fn add(&mut self, row: &Row) -> Result<()> {
        if row.is_judged {
            self.tally_call(row)?;
        }
        self.follow_marks(row)
    }

    fn tally_call(&mut self, row: &Row) -> Result<()> {
        let earlier = row.approval_id.and_then(|id| self.asked.get(&id).copied());
        if earlier == Some(true) {
            return Ok(());
        }
        let mut recorded: Ruling = row.decision.parse()?;
        let is_ruling = row.approval_id.is_some() && recorded != Ruling::Approve;
        // Shadow mode counts a call that would ask as approved.
        let is_approved = (is_ruling && recorded == Ruling::Allow)
            || (row.is_shadow && recorded == Ruling::Approve);
        let replayed = match (&row.tool, surface(&row.method)) {
            (Some(_), _) => self.judge(row, None, is_approved),
            (None, Some(surface)) => self.judge(row, Some(surface), false),
            (None, None) => return Ok(()),
        };
        let would_ask = replayed.is_some_and(|replayed| replayed.decision == Ruling::Approve);
        if let Some(id) = row.approval_id.filter(|_| !is_ruling) {
            self.asked.entry(id).or_insert(replayed.is_some() && !would_ask);
        }
        // A call counts when it first asks. Where another layer asked, it counts when it runs.
        let is_counted =
            earlier.is_some() || (is_ruling && !is_approved) || (row.continues && would_ask);
        if is_ruling && would_ask {
            recorded = Ruling::Approve;
        }
        if !is_counted {
            self.tally.add(
                row.id.into(),
                row.tool.as_ref().unwrap_or(&row.method),
                row.grant_id.into(),
                recorded,
                replayed,
            );
        }
        Ok(())
    }
}

async fn read_calls(
    db: &mut PgConnection,
    target: Target,
    request: &ReplayRequest,
    follows_marks: bool,
    chunks: mpsc::Sender<Vec<Row>>,
) -> Result<()> {
    sqlx::query!("set local plan_cache_mode = force_custom_plan").execute(&mut *db).await?;
    let query = sqlx::query_as!(
        Row,
        // What another layer or the gateway itself stopped, no draft would have let through. What it only objected to in shadow mode ran.
        r#"with made as not materialized (
               select *, coalesce(policy_id <> all(array(select id from policies where server_id = $1)), false) and code is not null as by_other,
                   case when $6 then grant_id = any(array(select id from grants where server_id = $1)) and (tool is null or server_id <> $1) else server_id = $1 end
                   and ($3::uuid is null or grant_id = $3)
                   and ($4::uuid is null or coalesce(policy_id = $4, false) or grant_id in (
                       select id from grants where policy_id = $4 or server_id in (select toolbox_id from toolbox_members where policy_id = $4)
                   )) as is_chosen
               from calls join call_shapes using (org_id, shape_id) where at >= $2 and day >= ($2 at time zone 'UTC')::date
           )
           select id as "id!", at as "at!", grant_id as "grant_id!", server_id as "server_id!", method as "method!", tool, decision as "decision!", arguments, sealed_values,
                  session, user_id::text, is_shadow as "is_shadow!", continues as "continues!", approval_id,
                  is_judged as "is_judged!", marks, cleared,
                  $6 or grant_id <> all(array(select id from grants where server_id = $1)) as "has_two_policies!"
           from (
               select id, at, seq, grant_id, server_id, method, case when $6 then tool else coalesce(server_tool, tool) end as tool, case when by_other then 'allow' else decision end as decision, arguments, sealed_values,
                      session, user_id, is_shadow and not by_other as is_shadow, continues is not null as continues,
                      case when not is_covered then approval_id end as approval_id, true as is_judged, case when $5 then marks end as marks, null as cleared
               from made where is_chosen and coalesce(code not in ('bad_request', 'tool_changed', 'not_connected', 'paused'), true) and (is_shadow or not by_other)
                   and (code is distinct from 'not_listed' or rule is not null)
               union all
               select id, at, seq, grant_id, server_id, method, null, '', null, null, null, user_id, false, false, null, false, marks, null
               from made where $5 and marks is not null and not is_chosen
               union all
               select holder_id, at, null, holder_id, holder_id, '', null, '', null, null, null, null, false, false, null, false, marks, cleared
               from mark_events where $5 and at >= $2
           ) events order by at, seq"#,
        target.id(),
        request.since.unwrap_or_default(),
        request.grant_id.map(|id| id.0),
        request.policy_id.map(|id| id.0),
        follows_marks,
        target.toolbox().is_some(),
    );
    let mut rows = query.fetch(db).try_chunks(ROWS_AT_ONCE);
    while let Some(chunk) = rows.try_next().await.map_err(|error| error.1)? {
        // The judge only stops early with an error of its own.
        if chunks.send(chunk).await.is_err() {
            break;
        }
    }
    Ok(())
}

impl ControlPlane {
    pub async fn replay_policy(&self, actor: &Actor, mut request: ReplayRequest) -> Result<Report> {
        let (turn, mut db) = self.scan(actor, Action::Read).await?;
        let saved = match request.policy_id {
            Some(id) => Some(current_text(&mut db, id).await?),
            None => None,
        };
        let target = Target::given(request.server_id, request.toolbox_id)?
            .or(saved.as_ref().map(|(policy, _)| policy.target()));
        let incomplete =
            || Error::invalid("document", "Give `server_id` and `document`, or `policy_id`.");
        let target = target.ok_or_else(incomplete)?;
        target.name(&mut db).await?;
        if let Some(grant) = request.grant_id {
            require_grant(&mut db, grant).await?;
        }
        let tools = facts(&target.tools(&mut db).await?);
        let policy = match (request.document.take(), saved) {
            (Some(draft), _) => {
                self.with_draft(actor.org, draft, None, |checked| checked.policy).await??
            }
            (None, saved) => {
                self.with_stored(actor.org, saved.ok_or_else(incomplete)?.1, |checked| {
                    checked.policy
                })
                .await?
            }
        };

        let members = sqlx::query!(
            r#"select id, email, role, group_names(org_id, id) as "groups!" from memberships join users on id = user_id"#
        );
        let people = members.fetch_all(&mut db).await?.into_iter().map(|member| {
            let person = Person {
                email: Some(member.email),
                role: Some(member.role),
                groups: member.groups,
            };
            (member.id.to_string(), person)
        });
        let people = people.collect();
        let follows_marks = policy.reads_marks();
        let (sender, mut chunks) = mpsc::channel::<Vec<Row>>(2);
        let keys = self.settings.storage_keys.clone();
        let judging = turn.compute(REPLAY_TIME, move || {
            let mut judge = Judge {
                people,
                replayer: Replayer::new(&policy),
                tools,
                keys: &keys,
                tally: Tally::default(),
                asked: HashMap::new(),
            };
            std::iter::from_fn(|| chunks.blocking_recv())
                .flatten()
                .take_while(|_| toolgate_core::effort::spend(ROW_STEPS))
                .try_for_each(|row| judge.add(&row))?;
            Ok::<_, Error>(judge.tally.finish())
        });
        let mut report = tokio::try_join!(
            read_calls(&mut db, target, &request, follows_marks, sender),
            async { judging.await? }
        )?
        .1;

        let ids = Vec::from_iter(report.differences.iter().map(|difference| difference.grant_id.0));
        let grants = sqlx::query!("select id, name from grants where id = any($1)", &ids)
            .fetch_all(&mut db)
            .await?;
        for difference in &mut report.differences {
            difference.grant_name.extend(
                grants
                    .iter()
                    .filter(|grant| grant.id == difference.grant_id.0)
                    .map(|grant| &*grant.name),
            );
        }
        Ok(report)
    }
}
