//! Reading requests for approval.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use sqlx::PgConnection;
use toolgate_core::clock::DateTime;
use toolgate_core::ids::{ApprovalId, GrantId, ServerId, UserId};
use toolgate_core::json::{Document, Rules, quote};
use toolgate_core::masking::write_masked;
use toolgate_core::word_enum;
use toolgate_risk::Rating;
use utoipa::{IntoParams, ToSchema};
use uuid::Uuid;

use crate::calls::{Call, CallFilter};
use crate::{Action, Actor, ControlPlane, Error, Page, PageRequest, Result, Role};

const CALLS_BEFORE: u32 = 3;
const ARGUMENTS_DEPTH: usize = 512;

word_enum! {
    pub enum ApprovalStatus {
        Pending = "pending",
        /// The call goes through when it is next made.
        Approved = "approved",
        Rejected = "rejected",
        Used = "used",
        Expired = "expired",
        /// Its grant was revoked, its caller was removed, or Redis was restored before it was used.
        Voided = "voided",
    }
}

#[derive(Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ApprovalFilter {
    #[param(inline)]
    pub status: Option<ApprovalStatus>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Approval {
    pub id: ApprovalId,
    pub status: ApprovalStatus,
    /// Why it is void, if it is.
    pub void_reason: Option<&'static str>,
    pub tool: String,
    /// With their keys sorted. They are whole only while the request is open, and only for its
    /// caller and those who may decide it. Otherwise evident secrets are masked, and a viewer gets
    /// no values at all unless the server records them.
    #[schema(value_type = Object)]
    pub arguments: Box<RawValue>,
    /// Null for a tool that the server doesn't list.
    pub rating: Option<Rating>,
    /// A JSON Pointer into the policy.
    pub rule: Option<String>,
    pub reason: String,
    pub grant_id: GrantId,
    pub grant_name: String,
    pub server_id: ServerId,
    pub server_name: String,
    /// The member who called, or who made the token that did, also after they have left.
    pub asked_by: Option<String>,
    #[serde(skip)]
    pub caller_id: Option<UserId>,
    #[serde(skip)]
    is_by_person: bool,
    /// Whether someone other than the caller must approve it.
    pub two_person: bool,
    /// If given, only the people in these groups and admins decide it.
    pub approvers: Option<Vec<String>>,
    #[serde(skip)]
    is_approver: bool,
    /// The member who called may decide it, whatever their role.
    pub asks_caller: bool,
    pub note: Option<String>,
    pub decided_by: Option<String>,
    pub decided_at: Option<DateTime>,
    pub created_at: DateTime,
    pub expires_at: DateTime,
    /// The last time that this very call was rejected before.
    pub earlier_rejection: Option<Rejection>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Rejection {
    pub decided_by: String,
    pub decided_at: DateTime,
    pub note: Option<String>,
}

enum Sight {
    Whole,
    Masked,
    Names,
}

impl Approval {
    /// As it is shown once it has been decided.
    pub(crate) fn masked(self) -> Result<Self> {
        Ok(Self { arguments: Sight::Masked.of(self.arguments.get().as_bytes())?, ..self })
    }
}

impl Sight {
    fn of(self, arguments: &[u8]) -> Result<Box<RawValue>> {
        let document = Document::parse(arguments, Rules::strict(ARGUMENTS_DEPTH))
            .map_err(|_| Error::internal("stored arguments are not JSON"))?;
        let mut text = String::new();
        match self {
            Self::Whole => text += document.text(),
            Self::Masked => drop(write_masked("", document.root(), &mut text)),
            Self::Names => {
                let names = document
                    .root()
                    .members()
                    .into_iter()
                    .flatten()
                    .map(|member| format!(r#"{}:"[hidden]""#, quote(&member.key)));
                text = format!("{{{}}}", Vec::from_iter(names).join(","));
            }
        }
        Ok(RawValue::from_string(text)?)
    }
}

impl Approval {
    pub(super) fn deciding_as(&self, actor: &Actor) -> Action {
        let is_named = self.is_approver || (self.asks_caller && self.caller_id == Some(actor.user));
        match self.approvers {
            Some(_) if !self.is_approver => Action::DecideAnyApproval,
            _ if is_named && actor.require(Action::ActForOneself).is_ok() => Action::ActForOneself,
            _ => Action::DecideApprovals,
        }
    }

    pub fn is_for(&self, actor: &Actor) -> bool {
        actor.require(self.deciding_as(actor)).is_ok()
    }

    pub fn excludes(&self, actor: &Actor) -> bool {
        self.two_person && self.caller_id == Some(actor.user)
    }
}

/// None for a key that may not decide as its maker.
async fn deciding_groups(db: &mut PgConnection, actor: &Actor) -> Result<Vec<String>> {
    if actor.api_key.is_some() && !actor.can(Role::PolicyManager) {
        return Ok(Vec::new());
    }
    let listing =
        sqlx::query_scalar!(r#"select group_names($1, $2) as "names!""#, actor.org.0, actor.user.0);
    Ok(listing.fetch_one(db).await?)
}

impl ControlPlane {
    async fn approvals(
        &self,
        db: &mut PgConnection,
        actor: &Actor,
        status: Option<ApprovalStatus>,
        (from, to): (Uuid, Uuid),
        rows: i64,
    ) -> Result<(Vec<Approval>, bool)> {
        let sees_all = actor.sees_all_rows(Action::ReadOwn);
        let groups = deciding_groups(db, actor).await?;
        let rows = sqlx::query!(
            r#"select a.id, status as "status!", a.tool, a.sealed_arguments, a.rule, a.reason, a.grant_id, g.name as grant_name, s.id as server_id, s.name as server_name,
                   coalesce(u.email, (select email from former_members where user_id = a.caller_id)) as caller, s.record_arguments,
                   earlier.decided_by as rejected_by, earlier.decided_at as rejected_at, earlier.note as rejection_note, a.caller_id, a.two_person, a.approvers, is_approver as "is_approver!", a.asks_caller, a.note, a.decided_by, a.decided_at, a.created_at, a.expires_at,
                   g.revoked_at, g.token_hash is null as "is_by_person!", has_left as "has_left!", t.rating as "rating?", t.override_category, t.override_reason
               from approvals a join grants g on g.id = a.grant_id join servers s on s.id = coalesce(a.member_id, g.server_id)
               left join users u on u.id = a.caller_id left join tools t on t.server_id = s.id and t.kind = 'tool' and t.key = a.tool_key
               left join lateral (
                   select * from approvals where org_id = a.org_id and digest = a.digest and state = 'rejected' and id < a.id order by id desc limit 1
               ) earlier on true,
               lateral (select g.token_hash is null and not exists (select from memberships where user_id = a.caller_id)) as caller (has_left),
               lateral (select case
                   when a.state not in ('pending', 'approved') then a.state
                   when a.expires_at <= now() then 'expired'
                   when g.revoked_at is not null or has_left then 'voided'
                   else a.state
               end) as current (status),
                   lateral (select exists (
                       select from unnest(a.approvers) wanted, unnest($7::text[]) own where lower(wanted) = lower(own)
                   )) as named (is_approver)
               where a.id between $1 and $2 and coalesce(status = $3, true) and ($5 or (a.caller_id = $6 and g.token_hash is null) or (is_approver and (a.expires_at > now() or a.decided_by = $8)))
                   and a.expires_at > case when $3 in ('pending', 'approved') then now() else '-infinity' end
               order by a.id desc limit $4"#,
            from,
            to,
            status.map(ApprovalStatus::as_str),
            rows,
            sees_all,
            actor.user.0,
            &groups,
            actor.email,
        );
        // A member isn't told who their colleagues are.
        let shown = |email: String| {
            if sees_all || email == actor.email { email } else { "An approver".to_owned() }
        };
        let (rows, is_cut) =
            crate::page::rows_that_fit(rows.fetch(db), |row| row.sealed_arguments.len()).await?;
        rows.into_iter()
            .map(|row| {
                let arguments = self
                    .settings
                    .storage_keys
                    .open(&[b"approval", row.id.as_bytes()], &row.sealed_arguments)
                    .map_err(Error::internal)?;
                let rating = match (
                    row.rating.as_deref().map(serde_json::from_str::<Rating>).transpose()?,
                    row.override_category.zip(row.override_reason),
                ) {
                    (Some(rating), Some((category, reason))) => {
                        Some(rating.overridden(category.parse()?, &reason))
                    }
                    (rating, _) => rating,
                };
                let status = row.status.parse()?;
                let is_own = row.caller_id == Some(actor.user.0) && actor.api_key.is_none();
                let deciding = if row.approvers.is_some() { Role::Admin } else { Role::PolicyManager };
                let sight = match actor.can(deciding) || is_own || row.is_approver {
                    true if status == ApprovalStatus::Pending => Sight::Whole,
                    false if !row.record_arguments => Sight::Names,
                    _ => Sight::Masked,
                };
                Ok(Approval {
                    id: row.id.into(),
                    status,
                    is_by_person: row.is_by_person,
                    void_reason: (status == ApprovalStatus::Voided).then_some(match row.revoked_at {
                        Some(_) => "Its grant was revoked.",
                        None if row.has_left => "Its caller is no longer a member.",
                        None => "Its token was replaced, its caller lost the grant, or Redis or the database was restored, so the agent has to ask again.",
                    }),
                    earlier_rejection: row.rejected_by.zip(row.rejected_at).map(
                        |(decided_by, decided_at)| Rejection {
                            decided_by: shown(decided_by),
                            decided_at,
                            note: row.rejection_note,
                        },
                    ),
                    tool: row.tool,
                    arguments: sight.of(&arguments)?,
                    rating,
                    rule: row.rule,
                    reason: row.reason,
                    grant_id: row.grant_id.into(),
                    grant_name: row.grant_name,
                    server_id: row.server_id.into(),
                    server_name: row.server_name,
                    asked_by: row.caller,
                    caller_id: row.caller_id.map(UserId),
                    two_person: row.two_person,
                    approvers: row.approvers,
                    is_approver: row.is_approver,
                    asks_caller: row.asks_caller,
                    note: row.note,
                    decided_by: row.decided_by.map(shown),
                    decided_at: row.decided_at,
                    created_at: row.created_at,
                    expires_at: row.expires_at,
                })
            })
            .collect::<Result<_>>()
            .map(|all| (all, is_cut))
    }

    pub(super) async fn load_approval(
        &self,
        db: &mut PgConnection,
        actor: &Actor,
        id: ApprovalId,
    ) -> Result<Approval> {
        self.approvals(db, actor, None, (id.0, id.0), 1)
            .await?
            .0
            .pop()
            .ok_or(Error::NotFound("approval"))
    }

    /// Whoever has just been given an id mustn't have to wait for the job. If Redis is away, what
    /// is already stored will do.
    pub(super) async fn catch_up_on_approvals(&self, actor: &Actor) {
        let _ = self.take_approval_events(actor.org.shard()).await;
    }

    pub async fn approval(&self, actor: &Actor, id: ApprovalId) -> Result<Approval> {
        self.catch_up_on_approvals(actor).await;
        self.load_approval(&mut *self.authorize(actor, Action::ReadOwn).await?, actor, id).await
    }

    /// The caller's last tool calls before it, oldest first. A member gets them only for their own request.
    pub async fn calls_before(&self, actor: &Actor, approval: &Approval) -> Result<Vec<Call>> {
        let user_id = approval.caller_id.filter(|_| approval.is_by_person);
        if !actor.sees_all_rows(Action::ReadOwn) && user_id != Some(actor.user) {
            return Ok(Vec::new());
        }
        let filter = CallFilter {
            user_id,
            grant_id: user_id.is_none().then_some(approval.grant_id),
            method: Some("tools/call".to_owned()),
            since: Some(approval.created_at - chrono::TimeDelta::hours(12)),
            until: Some(approval.created_at),
            ..CallFilter::default()
        };
        let calls =
            self.list_calls(actor, &filter, &PageRequest::first(CALLS_BEFORE + 1)).await?.items;
        let mut calls = Vec::from_iter(
            calls
                .into_iter()
                .filter(|call| call.approval_id != Some(approval.id))
                .take(CALLS_BEFORE as usize),
        );
        calls.reverse();
        Ok(calls)
    }

    pub async fn list_approvals(
        &self,
        actor: &Actor,
        filter: &ApprovalFilter,
        page: &PageRequest,
    ) -> Result<Page<Approval>> {
        self.catch_up_on_approvals(actor).await;
        let approvals = self
            .approvals(
                &mut *self.authorize(actor, Action::ReadOwn).await?,
                actor,
                filter.status,
                page.ids()?,
                page.rows()?,
            )
            .await?;
        page.short_page(approvals, |approval| approval.id)
    }

    pub async fn count_pending_approvals(&self, actor: &Actor) -> Result<i64> {
        let mut db = self.authorize(actor, Action::ReadOwn).await?;
        let groups =
            if db.sees_all_rows { Vec::new() } else { deciding_groups(&mut db, actor).await? };
        let counting = sqlx::query_scalar!(
            r#"select count(*) as "count!" from approvals a join grants g on g.id = a.grant_id
               where a.state = 'pending' and a.expires_at > now() and g.revoked_at is null
                   and (g.token_hash is not null or exists (select from memberships where user_id = a.caller_id)) and (
                   $1 or (a.caller_id = $2 and g.token_hash is null) or exists (select from unnest(a.approvers) wanted, unnest($3::text[]) own where lower(wanted) = lower(own))
               )"#,
            db.sees_all_rows,
            actor.user.0,
            &groups,
        );
        Ok(counting.fetch_one(&mut *db).await?)
    }
}
