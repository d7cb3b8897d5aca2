//! A server over HTTP, as the engine's upstream. Any header that isn't named here stays behind.

use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, ACCEPT_ENCODING, AUTHORIZATION, CONTENT_TYPE, COOKIE, USER_AGENT};
use http::response::Parts;
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use tokio::time::{sleep, timeout};
use toolgate_core::text::cause_chain;
use toolgate_egress::ResponseBody;
use toolgate_engine::ledger::{Ending, Permit};
use toolgate_engine::{Failure, Frame, Ledger, Outgoing, Summary, Upstream};
use toolgate_ledger::Trouble;
use toolgate_mcp::challenge::Challenge;
use toolgate_mcp::headers;
use toolgate_workload::Lease;

use crate::reply::{Made, ReplyBody};
use crate::route::{Connection, RedisLedger};
use crate::stand_in;

const RENEWAL_TIME: Duration = Duration::from_secs(6);
const LOOK_EVERY: Duration = Duration::from_millis(100);

pub(crate) struct HttpUpstream {
    pub ledger: RedisLedger,
    /// Those of this call's span, where it is traced.
    trace_headers: Option<Box<HeaderMap>>,
    /// The reply's. It is 200 until there is one.
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: ReplyBody,
}

impl HttpUpstream {
    pub fn new(ledger: RedisLedger, lease: Lease, trace_headers: Option<Box<HeaderMap>>) -> Self {
        let body = ReplyBody::new(&ledger, lease);
        Self { ledger, trace_headers, status: StatusCode::OK, headers: HeaderMap::new(), body }
    }

    fn passed_headers(
        &self,
        is_post: bool,
        from: &HeaderMap,
        outgoing: &Outgoing<'_>,
    ) -> HeaderMap {
        let mut all = HeaderMap::with_capacity(10 + self.ledger.route.server.credentials.len());
        for (name, value) in from {
            let passes = match name.as_str() {
                "mcp-protocol-version" => true,
                "mcp-method" | "mcp-name" => is_post,
                other => {
                    is_post
                        && other.starts_with(headers::PARAM_PREFIX)
                        && outgoing.param_headers.is_none()
                }
            };
            if passes {
                all.insert(name, value.clone());
            }
        }
        for (name, value) in outgoing.param_headers.into_iter().flatten() {
            all.insert(name, value.clone());
        }
        if let Some((name, own)) =
            all.get_mut(headers::NAME).zip(outgoing.name.and_then(headers::encode_value))
        {
            *name = own;
        }
        if let Some(session) = outgoing.session.filter(|_| self.ledger.context().member().is_none())
        {
            all.insert(headers::SESSION_ID, session.clone());
            all.extend(outgoing.cookies.map(|cookies| (COOKIE, cookies.clone())));
        }
        if let Some(id) = outgoing.last_event.and_then(|id| HeaderValue::from_str(id).ok()) {
            all.insert(headers::LAST_EVENT_ID, id);
        }
        self.add_context(from, &mut all);
        all
    }

    /// The trace, and the caller's headers that the server's admin has named.
    fn add_context(&self, from: &HeaderMap, to: &mut HeaderMap) {
        for name in &self.ledger.route.server.pass_headers {
            to.extend(from.get(name).map(|value| (name.clone(), value.clone())));
        }
        let trace = self.trace_headers.as_deref().unwrap_or(from);
        for (name, value) in
            trace.iter().filter(|(name, _)| Summary::TRACE_KEYS.contains(&name.as_str()))
        {
            to.insert(name, value.clone());
        }
    }

    async fn stand_in(
        &mut self,
        from: &HeaderMap,
        outgoing: Outgoing<'_>,
    ) -> Result<StatusCode, Failure> {
        let mut trace = HeaderMap::new();
        self.add_context(from, &mut trace);
        let stand_in::Answer { status, session, body } =
            stand_in::answer(&self.ledger, outgoing, trace).await?;
        self.headers.clear();
        self.headers.extend(session.map(|id| (headers::SESSION_ID, id)));
        self.headers.extend(
            matches!(body, Made::Frames(..)).then_some((CONTENT_TYPE, headers::EVENT_STREAM)),
        );
        self.body.begin_made(status, body)?;
        Ok(status)
    }

    /// Waits for the connection's next version.
    async fn renewed(&self) -> Option<RedisLedger> {
        let trouble = self.ledger.report_trouble(None).await?;
        let redis = &self.ledger.gateway.routes.ledger;
        while redis
            .versions(self.ledger.caller().org.shard(), &[trouble.connection.0])
            .await
            .ok()?
            == [trouble.version]
        {
            sleep(LOOK_EVERY).await;
        }
        // The call was admitted for the server as it was.
        self.ledger
            .current()
            .await
            .ok()
            .filter(|current| current.route.server.uri == self.ledger.route.server.uri)
    }
}

impl RedisLedger {
    /// Tells the control plane that the server has refused the connection's token.
    async fn report_trouble(&self, wanted_scope: Option<String>) -> Option<Trouble> {
        let connection = self.route.connection.as_ref()?;
        let trouble =
            Trouble { connection: connection.id, version: connection.version, wanted_scope };
        let reporting =
            self.gateway.routes.ledger.report_trouble(self.caller().org.shard(), &trouble);
        reporting.await.ok().map(|()| trouble)
    }

    /// Sends a request to the route's server, with the server's own credentials.
    pub async fn dial(
        &self,
        method: Method,
        mut all: HeaderMap,
        body: Bytes,
    ) -> Result<(Parts, ResponseBody), Failure> {
        let Self { gateway, route } = self;
        if method == Method::POST {
            all.insert(CONTENT_TYPE, headers::JSON);
        }
        all.insert(ACCEPT, headers::ACCEPT_BOTH);
        all.insert(ACCEPT_ENCODING, headers::IDENTITY);
        all.insert(USER_AGENT, headers::USER_AGENT);
        if let Some(name) = &route.server.user_header {
            let address = self
                .caller()
                .person
                .as_ref()
                .and_then(|person| headers::encode_value(person.email.as_ref()?));
            all.extend(address.map(|address| (name.clone(), address)));
        }
        headers::add_credentials(&mut all, &route.server.credentials);
        if let Some(Connection { authorization: Some(value), .. }) = &route.connection {
            all.insert(AUTHORIZATION, value.clone());
        }
        let silence = gateway.limits.upstream_silence;
        let sent =
            timeout(silence, gateway.egress.send(method, route.server.uri.clone(), all, body))
                .await;
        let response = sent.map_err(|_| Failure::silence(silence))?.map_err(|error| {
            tracing::debug!(server = %route.server.id, error = cause_chain(&error), "forwarding failed");
            match error.never_sent() {
                true => Failure(Ending::NOT_SENT, format!("The server could not be reached, so nothing was sent: {error}.")),
                false => Failure::new(format!("The server gave no answer, and may have acted on the request: {error}.")),
            }
        })?;
        if response.status() == StatusCode::FORBIDDEN
            && route.connection.is_some()
            && let Challenge { wants_scope: true, scope, .. } = Challenge::of(response.headers())
        {
            Box::pin(self.report_trouble(Some(scope.unwrap_or_default()))).await;
            return Err(Failure(
                Ending::REJECTED,
                self.connect_advice("needs more access for this"),
            ));
        }
        Ok(response.into_parts())
    }
}

impl Upstream for HttpUpstream {
    async fn send(
        &mut self,
        _: &Permit,
        outgoing: Outgoing<'_>,
    ) -> Result<Option<StatusCode>, Failure> {
        self.body.discard();
        self.status = StatusCode::OK;
        let (method, from) = outgoing.request.http().ok_or_else(|| {
            Failure(Ending::NOT_SENT, "The request is not for this server.".to_owned())
        })?;
        let (context, is_modern) = (self.ledger.context(), outgoing.summary.is_modern);
        let is_member = context.member().is_some();
        // With no sessions on either side, a member's call only needs relaying.
        let needs_no_help = is_member && is_modern && context.target.eras.is_modern_for(true);
        if !context.relays_for(is_modern) && !needs_no_help {
            self.status = Box::pin(self.stand_in(from, outgoing)).await?;
            return Ok(Some(self.status));
        }
        if is_member {
            Box::pin(stand_in::watch_lists(&self.ledger)).await;
        }
        let all = self.passed_headers(method == Method::POST, from, &outgoing);
        let (head, body) = self.ledger.dial(method.clone(), all, outgoing.body).await?;
        self.body.begin(&head, body, outgoing.session.is_some());
        self.status = head.status;
        self.headers = head.headers;
        if is_member {
            self.headers.remove(headers::SESSION_ID);
        }
        Ok(Some(self.status))
    }

    async fn renew(&mut self) -> Result<bool, Failure> {
        let Ok(Some(current)) = timeout(RENEWAL_TIME, self.renewed()).await else {
            return Ok(false);
        };
        self.ledger = current;
        if self.ledger.context().target.not_connected.is_some() {
            return Err(Failure(
                Ending::REJECTED,
                self.ledger.connect_advice("is no longer connected"),
            ));
        }
        Ok(true)
    }

    fn next(&mut self) -> impl Future<Output = Result<Option<Frame>, Failure>> {
        self.body.next()
    }
}
