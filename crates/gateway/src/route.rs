//! One caller of one grant at one set of versions, and Redis as the engine's ledger for them.

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue, Uri};
use tokio::time::{sleep, timeout};
use toolgate_core::clock::{self, DateTime};
use toolgate_core::ids::{CallId, ConnectionId, ServerId};
use toolgate_core::pin::{Pinned, Sighting};
use toolgate_core::token::fingerprint;
use toolgate_core::toolbox::Offer;
use toolgate_engine::confirmation::Answer;
use toolgate_engine::ledger::{Admission, Admitted, NoAccess, OpenApproval, Unavailable};
use toolgate_engine::{Caller, Context, Definitions, Ledger, Origin, PolicyLayer, Request};
use toolgate_inspect::Question;
use toolgate_ledger::{CheckEntry, ConnectionMode, GrantAdmitter, Marked, ToolboxEntry, Waiting};
use toolgate_mcp::eras::Eras;
use toolgate_policy::{Marks, NewMark, Side};
use toolgate_workload::Lease;
use uuid::Uuid;

use crate::credential::Credential;
use crate::service::Gateway;
use crate::watcher::Notices;

/// How long a local server's first list waits for its ratings.
const FIRST_RATING: Duration = Duration::from_secs(3);
const LOOK_EVERY: Duration = Duration::from_millis(100);

pub(crate) struct Organization {
    pub version: i64,
    pub baseline: Option<PolicyLayer>,
    pub checks: Vec<CheckEntry>,
    pub pauses: std::collections::HashMap<Uuid, Option<String>>,
    pub _memory: Lease,
}

pub(crate) struct Server {
    pub id: ServerId,
    /// The server's entry and its holds, each with its version.
    pub basis: [(Uuid, i64); 2],
    /// It runs on its caller's machine, so nothing is forwarded.
    pub is_local: bool,
    pub uri: Uri,
    pub origin: String,
    pub credentials: HeaderMap,
    pub pass_headers: Vec<HeaderName>,
    pub user_header: Option<HeaderName>,
    pub connections: Option<ConnectionMode>,
    pub definitions: Arc<Definitions>,
    pub eras: Eras,
    /// With its name, while it is in a toolbox.
    pub offer: Option<(String, Arc<Offer>)>,
    /// Present if this is no server but a toolbox, which has no address or definitions of its own.
    pub toolbox: Option<ToolboxEntry>,
    pub _memory: Lease,
}

/// The account that calls use, at a server that takes OAuth.
pub(crate) struct Connection {
    pub id: ConnectionId,
    pub version: i64,
    /// `None` while it isn't connected.
    pub authorization: Option<HeaderValue>,
}

pub(crate) struct Route {
    pub context: Arc<Context>,
    pub credential: Credential,
    /// The grant's or the pass's, whichever is sooner.
    pub expires_at: Option<DateTime>,
    pub organization: Arc<Organization>,
    pub server: Arc<Server>,
    pub connection: Option<Connection>,
    /// The entries that it was built from, and their versions.
    pub basis: Vec<(Uuid, i64)>,
    pub admitter: Arc<GrantAdmitter>,
    pub notices: Notices,
    /// A toolbox's, by their places. `None` where the person has kept one from this client.
    pub members: Vec<Option<Arc<Route>>>,
    /// Counts its policy and its toolbox against the organization for as long as the route lives.
    pub _memory: Vec<Arc<Lease>>,
}

#[derive(Clone)]
pub(crate) struct RedisLedger {
    pub gateway: Gateway,
    pub route: Arc<Route>,
}

pub(crate) fn is_past(end: Option<DateTime>) -> bool {
    end.is_some_and(|end| end <= clock::now())
}

impl Organization {
    /// What the caller is told, if anything that a message to this server rests on is paused.
    pub fn pause_for(&self, caller: &Caller, server: ServerId) -> Option<String> {
        let subjects = [
            (Some(caller.org.0), "All of your organization's calls are"),
            (caller.user.map(|user| user.0), "Your user's calls are"),
            (Some(server.0), "Calls to this server or toolbox are"),
            (Some(caller.grant.0), "Calls through this URL are"),
        ];
        let (reason, subject) =
            subjects.into_iter().find_map(|(id, words)| Some((self.pauses.get(&id?)?, words)))?;
        let reason =
            reason.as_ref().map(|reason| format!(" The reason: {reason}")).unwrap_or_default();
        Some(format!(
            "{subject} paused until an administrator resumes them. Tell your user.{reason}"
        ))
    }
}

impl Server {
    /// Its credentials, and that of the account.
    pub fn headers_with<'a>(
        &'a self,
        connection: Option<&'a Connection>,
    ) -> impl Iterator<Item = (&'a HeaderName, &'a HeaderValue)> {
        static NAME: HeaderName = http::header::AUTHORIZATION;
        let token = connection.and_then(|connection| connection.authorization.as_ref());
        self.credentials.iter().chain(token.map(|token| (&NAME, token)))
    }
}

impl Route {
    /// Those that lead to a server: a toolbox's members, or else itself.
    pub fn to_servers(self: &Arc<Self>) -> impl Iterator<Item = &Arc<Self>> {
        self.members.iter().flatten().chain(self.server.toolbox.is_none().then_some(self))
    }
}

impl RedisLedger {
    pub fn caller(&self) -> &Caller {
        &self.route.context.caller
    }

    pub fn with(&self, route: Arc<Route>) -> Self {
        Self { gateway: self.gateway.clone(), route }
    }

    /// At the current versions, and for the same member if it is a member's.
    pub async fn current(&self) -> Result<Self, NoAccess> {
        let route = self.gateway.routes.reload(self.caller().grant, self.route.credential).await?;
        let is_same = |next: &&Arc<Route>| next.server.id == self.route.server.id;
        let same = [&route].into_iter().chain(route.members.iter().flatten()).find(is_same);
        Ok(self.with(same.ok_or(NoAccess::Unauthorized)?.clone()))
    }

    pub fn connect_advice(&self, problem: &str) -> String {
        let toolbox = self.context().member().map(|member| member.toolbox);
        self.gateway.routes.advice.connect(self.caller(), &self.route.server, toolbox, problem)
    }

    fn holder(&self) -> Uuid {
        self.caller().user.map_or(self.caller().grant.0, |user| user.0)
    }

    /// With no session, a client is known only by its pass and what it calls itself.
    pub fn client_name(&self, headers: &HeaderMap) -> String {
        let agent = headers.get(http::header::USER_AGENT);
        format!(
            "forms:{}",
            fingerprint(format!("{:?} {agent:?}", self.route.credential.pass).as_bytes())
        )
    }

    pub async fn remember_forms(&self, client: &str, offers_forms: bool) {
        let Caller { org, grant, .. } = *self.caller();
        let _ = self
            .gateway
            .routes
            .ledger
            .remember_task(org, grant, client, if offers_forms { "yes" } else { "no" })
            .await;
    }

    fn is_unrated(&self) -> bool {
        self.route.server.definitions.tools.facts.is_empty()
    }

    async fn once_rated(&self) -> Option<Self> {
        loop {
            sleep(LOOK_EVERY).await;
            let current = self.reload().await.ok()?;
            if !current.is_unrated() {
                return Some(current);
            }
        }
    }
}

impl Ledger for RedisLedger {
    fn context(&self) -> &Arc<Context> {
        &self.route.context
    }

    fn admit(&self, admission: &Admission) -> impl Future<Output = Result<Admitted, Unavailable>> {
        self.route.admitter.admit(admission)
    }

    fn member(&self, place: usize) -> Option<Self> {
        Some(self.with(self.route.members.get(place)?.clone()?))
    }

    async fn reload(&self) -> Result<Self, NoAccess> {
        Ok(self.with(self.gateway.routes.reload(self.caller().grant, self.route.credential).await?))
    }

    async fn record_sightings(&self, sightings: &[Sighting]) -> Result<Option<Self>, Unavailable> {
        let server = &self.route.server;
        if !self
            .gateway
            .routes
            .ledger
            .report_sightings(self.caller().org, server.id, sightings)
            .await?
        {
            return Err(Unavailable::Backlog);
        }
        // Rules by category need the ratings, which a local server's first list is yet to get.
        let waits = server.is_local
            && self.is_unrated()
            && sightings.iter().any(|sighting| sighting.kind == Pinned::Tool);
        Ok(if waits { timeout(FIRST_RATING, self.once_rated()).await.ok().flatten() } else { None })
    }

    async fn marks(&self) -> Result<Marks, Unavailable> {
        Ok(self.gateway.routes.ledger.marks(self.caller().org, self.holder()).await?)
    }

    async fn set_marks(
        &self,
        marks: &[NewMark],
        call: CallId,
        label: &str,
    ) -> Result<(), Unavailable> {
        let marked =
            Marked { marks: marks.to_vec(), call, label: toolgate_ledger::short_label(label) };
        let has_room =
            self.gateway.routes.ledger.set_marks(self.caller().org, self.holder(), &marked).await?;
        has_room.then_some(()).ok_or(Unavailable::Marks)
    }

    async fn record_answer(
        &self,
        approval: &OpenApproval,
        answer: Answer,
    ) -> Result<(), Unavailable> {
        Ok(self.gateway.routes.ledger.record_answer(self.caller().org, approval, answer).await?)
    }

    async fn ask_check(
        &self,
        question: &Question,
        side: Side,
        tool: Option<&str>,
    ) -> Result<toolgate_inspect::Answer, String> {
        self.consult(question, side, tool).await
    }

    async fn recall_forms(&self, request: &Request) -> bool {
        let Some((_, headers)) = request.http() else { return false };
        self.gateway
            .routes
            .ledger
            .recall_task(self.caller().grant, &self.client_name(headers))
            .await
            .is_ok_and(|said| said == "yes")
    }

    async fn rejection_note(&self, approval: &OpenApproval) -> Option<String> {
        match self.gateway.routes.ledger.look_at_approval(approval, "").await {
            Ok(Waiting::Rejected(note)) if !note.is_empty() => Some(note),
            _ => None,
        }
    }

    async fn remember_task(&self, name: &str, origin: &Origin) {
        let Caller { org, grant, .. } = *self.caller();
        let origin = serde_json::to_string(origin).unwrap_or_default();
        let _ = self.gateway.routes.ledger.remember_task(org, grant, name, &origin).await;
    }

    async fn recall_task(&self, name: &str) -> Option<Origin> {
        serde_json::from_str(
            &self.gateway.routes.ledger.recall_task(self.caller().grant, name).await.ok()?,
        )
        .ok()
    }
}
