//! What there is to tell. No notice holds a call's arguments, and its link only leads to a page
//! that takes signing in.

use serde_json::{Value, json};
use sqlx::PgConnection;
use toolgate_core::clock::DateTime;
use toolgate_core::ids::{self, GrantId, OrgId, ServerId};
use toolgate_core::token::fingerprint;
use toolgate_core::word_enum;
use toolgate_engine::ledger::{ApprovalRequest, DecisionRecord};
use uuid::Uuid;

const HOUR_MS: i64 = 3_600_000;

word_enum! {
    pub enum Event {
        ApprovalRequested = "approval.requested",
        ToolHeld = "tool.held",
        /// At most once an hour, for one limit of one grant.
        LimitFull = "limit.full",
        CredentialFailing = "credential.failing",
        /// At most once an hour, for one grant.
        RefusalsBurst = "refusals.burst",
        ServerRequested = "server.requested",
        /// An admin got in without the organization's provider.
        SignOnBypassed = "sign_on.bypassed",
    }
}

pub(crate) struct Notice {
    event: Event,
    /// Two notices with one key are the same.
    key: String,
    summary: String,
    path: String,
    data: Value,
}

fn unique() -> String {
    ids::generate::<Uuid>().to_string()
}

impl Notice {
    pub fn approval_requested(
        request: &ApprovalRequest,
        grant_name: &str,
        expires_at: DateTime,
    ) -> Self {
        let ApprovalRequest { approval, tool, rule, .. } = request;
        Self {
            event: Event::ApprovalRequested,
            key: approval.id.to_string(),
            summary: format!("{grant_name} needs approval to call {tool}"),
            path: format!("/approvals/{}", approval.id),
            data: json!({"approval_id": approval.id, "grant_id": approval.grant, "tool": tool, "rule": rule, "expires_at": expires_at}),
        }
    }

    pub fn tools_held(server: ServerId, name: &str, count: usize) -> Self {
        Self {
            event: Event::ToolHeld,
            key: unique(),
            summary: format!("{name} changed {count} of its definitions, now on hold for review"),
            path: format!("/servers/{server}"),
            data: json!({"server_id": server, "held": count}),
        }
    }

    pub fn limit_full(call: &DecisionRecord, grant_name: &str, at_ms: i64) -> Self {
        Self {
            event: Event::LimitFull,
            key: fingerprint(
                format!("{} {:?} {:?} {}", call.grant, call.server, call.rule, at_ms / HOUR_MS)
                    .as_bytes(),
            ),
            summary: format!(
                "{grant_name} has reached a limit on {}",
                call.tool.as_deref().unwrap_or_default()
            ),
            path: format!("/calls/{}", call.id),
            data: json!({"call_id": call.id, "grant_id": call.grant, "server_id": call.server, "tool": call.tool, "rule": call.rule}),
        }
    }

    pub fn credential_failing(server: ServerId, name: &str) -> Self {
        Self {
            event: Event::CredentialFailing,
            key: unique(),
            summary: format!("{name} refuses the credential that is stored for it"),
            path: format!("/servers/{server}"),
            data: json!({"server_id": server}),
        }
    }

    pub fn connection_failing(server: ServerId, name: &str, connected_by: &str) -> Self {
        Self {
            summary: format!(
                "The account that {connected_by} connected at {name} has to be connected again"
            ),
            path: format!("/servers/{server}/connect"),
            ..Self::credential_failing(server, name)
        }
    }

    pub fn refusals_burst(grant: GrantId, grant_name: &str, refusals: i64) -> Self {
        Self {
            event: Event::RefusalsBurst,
            key: format!(
                "burst {grant} {}",
                toolgate_core::clock::now().timestamp_millis() / HOUR_MS
            ),
            summary: format!("{grant_name} has had {refusals} calls refused within five minutes"),
            path: format!("/calls?grant_id={grant}&decision=deny"),
            data: json!({"grant_id": grant, "refusals": refusals}),
        }
    }

    pub fn server_requested(request: &crate::laptops::ServerRequest) -> Self {
        Self {
            event: Event::ServerRequested,
            key: request.id.to_string(),
            summary: format!("{} asks for the server {}", request.asked_by, request.name),
            path: "/servers".to_owned(),
            data: json!({"request_id": request.id, "user_id": request.user_id}),
        }
    }

    pub fn sign_on_bypassed(email: &str) -> Self {
        Self {
            event: Event::SignOnBypassed,
            key: unique(),
            summary: format!("{email} got in without single sign-on"),
            path: "/activity".to_owned(),
            data: json!({"email": email}),
        }
    }

    /// In the transaction of its cause, so that neither happens without the other.
    pub async fn queue(self, db: &mut PgConnection, org: OrgId) -> sqlx::Result<()> {
        let wanting = sqlx::query_scalar!(
            "select id from channels where org_id = $1 and $2 = any(events)",
            org.0,
            self.event.as_str()
        );
        let channels = wanting.fetch_all(&mut *db).await?;
        sqlx::query!(
            "insert into deliveries (id, channel_id, org_id, event, key, summary, path, data)
             select *, $3, $4, $5, $6, $7, $8 from unnest($1::uuid[], $2::uuid[]) on conflict do nothing",
            &Vec::from_iter(channels.iter().map(|_| ids::generate::<Uuid>())),
            &channels,
            org.0,
            self.event.as_str(),
            self.key,
            self.summary,
            self.path,
            self.data.to_string(),
        )
        .execute(db)
        .await?;
        Ok(())
    }
}
