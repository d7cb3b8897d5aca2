//! Forwarding an admitted request, and bringing back what the server says.

mod renew;
mod rewrite;
mod stream;
mod whole;

use std::sync::Arc;

use bytes::Bytes;
use http::StatusCode;
use http::request::Parts;
use tokio::time::timeout;
use toolgate_core::text::cause_chain;
use toolgate_ledger::{Outcome, Permit, Sighting};
use toolgate_mcp::rpc::{Fault, INTERNAL_ERROR};
use toolgate_mcp::{Message, Method, headers};

use crate::answers::{self, Accepts, Response};
use crate::cancellation::Cancellable;
use crate::forward::{reply_headers, request_headers};
use crate::handles::Handles;
use crate::load::Lease;
use crate::route::Route;
use crate::rules::{Ending, ListChange};
use crate::service::Gateway;
use crate::state::Asked;
use crate::telemetry::Observation;

type UpstreamResponse = http::Response<hyper::body::Incoming>;

/// A request that holds a permit, until its reply has ended. It is boxed, as are the rarer steps'
/// futures, since every call would otherwise copy them several times.
pub(crate) struct Exchange {
    gateway: Gateway,
    route: Arc<Route>,
    /// Taken when the call is settled.
    permit: Option<Permit>,
    observation: Option<Observation>,
    lease: Lease,
    handles: Handles,
    /// The message as the client sent it.
    body: Bytes,
    /// `None` for a notification, an answer, a DELETE and a GET that resumes no request.
    asked: Option<Asked>,
    /// The list changes that the client wants on this stream.
    subscribed: Vec<ListChange>,
    /// Changed tools in what is about to be relayed.
    sightings: Vec<Sighting>,
    accepts: Accepts,
    is_modern: bool,
    status: StatusCode,
    /// The server has said something that only a running tool would, or that one may have.
    may_have_run: bool,
    /// Set by the first question, so that the server's cancellation of one is sealed to the same id.
    questions_expire_ms: Option<i64>,
}

/// Why there is no reply to relay, written for the caller.
struct Failure(Ending, String);

impl Failure {
    fn cancelled() -> Self {
        Self(Ending::CANCELLED, "The request was cancelled.".to_owned())
    }

    /// The request may have run.
    fn new(message: impl Into<String>) -> Self {
        Self(Ending::FAILED, message.into())
    }
}

impl Gateway {
    /// A hold is in the ledger before the client sees the list, so its next call meets it on any replica.
    pub(crate) async fn report_sightings(
        &self,
        Route { grant, .. }: &Route,
        sightings: &[Sighting],
    ) -> Result<(), &'static str> {
        match self.routes.ledger.report_sightings(grant.org, grant.server, sightings).await {
            Ok(true) => Ok(()),
            _ if sightings.iter().all(|sighting| !sighting.is_held) => Ok(()),
            _ => Err(
                "The server has changed a definition, and the hold on it could not be recorded. Try again shortly.",
            ),
        }
    }
}

impl Exchange {
    pub fn new(
        gateway: &Gateway,
        route: Arc<Route>,
        permit: Permit,
        lease: Lease,
        message: Option<&Message<'_>>,
        body: &Bytes,
        mut handles: Handles,
    ) -> Box<Self> {
        let asked = match message {
            Some(message) => message
                .id
                .filter(|_| message.is_request())
                .map(|id| Asked { id: id.raw().to_owned(), method: message.method }),
            None => handles.resumed.as_mut().and_then(|event| event.asked.take()),
        };
        let is_wanted = |change: &ListChange| match message {
            Some(message) => change.is_asked_for_by(message),
            None => asked.is_none(),
        };
        Box::new(Self {
            subscribed: ListChange::ALL.into_iter().filter(is_wanted).collect(),
            gateway: gateway.clone(),
            permit: Some(permit),
            observation: None,
            body: body.clone(),
            sightings: Vec::new(),
            accepts: Accepts::Both,
            is_modern: message.is_some_and(Message::is_modern),
            status: StatusCode::OK,
            may_have_run: false,
            questions_expire_ms: None,
            route,
            lease,
            handles,
            asked,
        })
    }

    fn method(&self) -> Option<Method> {
        self.asked.as_ref().map(|asked| asked.method)
    }

    /// With a session the server is told of a cancellation, and a modern client just disconnects.
    fn is_cancellable(&self) -> bool {
        self.handles.session.is_none() && !self.is_modern && self.asked.is_some()
    }

    fn cancelled(&self) -> impl Future<Output = ()> + use<> {
        let cancellable = Cancellable {
            gateway: self.gateway.clone(),
            route: self.route.clone(),
            id: self.asked.as_ref().map(|asked| asked.id.clone()).unwrap_or_default(),
            admitted_at_ms: self.permit.as_ref().map_or(i64::MAX, Permit::admitted_at_ms),
        };
        cancellable.cancelled()
    }

    pub async fn forward(
        mut self: Box<Self>,
        request: &Parts,
        observation: Observation,
    ) -> Response {
        self.observation = Some(observation);
        self.accepts = Accepts::of(&request.headers);
        let sent = tokio::select! {
            biased;
            () = self.cancelled(), if self.is_cancellable() => Err(Failure::cancelled()),
            sent = self.send_renewing(request) => sent,
        };
        let upstream = match sent {
            Ok(upstream) => upstream,
            Err(failure) => return self.fail(&request.method, failure),
        };
        let sealer = self.gateway.sealer(&self.route.rules.identity);
        let passed = reply_headers(upstream.headers(), self.handles.session.as_ref(), sealer);
        let mut response = self.relay(&request.method, upstream).await;
        response.headers_mut().extend(passed);
        response
    }

    async fn send(&mut self, request: &Parts) -> Result<UpstreamResponse, Failure> {
        let body = self.handles.body.clone().map_or_else(|| self.body.clone(), Bytes::from);
        let task = self.handles.tasks.first().filter(|_| self.method() == Some(Method::Task));
        let upstream = &self.route.upstream;
        let mut all = request_headers(
            request,
            &self.handles,
            task.map(String::as_str),
            &upstream.credentials,
        );
        self.route.authorize(&mut all);
        self.observation.iter().for_each(|observation| observation.propagate(&mut all));
        self.permit.iter_mut().for_each(Permit::sending);
        let sending =
            self.gateway.egress.send(request.method.clone(), upstream.uri.clone(), all, body);
        let sent = timeout(self.gateway.limits.upstream_silence, sending).await;
        let response = sent.map_err(|_| self.silence())?.map_err(|error| {
            let server = self.route.grant.server;
            tracing::debug!(%server, error = cause_chain(&error), "forwarding failed");
            if error.never_sent() {
                let message =
                    format!("The server could not be reached, so nothing was sent: {error}.");
                Failure(Ending::NOT_SENT, message)
            } else {
                Failure::new(format!(
                    "The server gave no answer, and may have acted on the request: {error}."
                ))
            }
        })?;
        self.status = response.status();
        self.permit.iter_mut().for_each(|permit| permit.answered_with(self.status.as_u16()));
        Ok(response)
    }

    async fn relay(
        mut self: Box<Self>,
        method: &http::Method,
        upstream: UpstreamResponse,
    ) -> Response {
        let is_stream = headers::has_media_type(upstream.headers(), &headers::EVENT_STREAM);
        let expects_reply = self.asked.is_some() || method == http::Method::GET;
        match self.status {
            StatusCode::UNAUTHORIZED if self.route.connection.is_some() => {
                let advice = self
                    .gateway
                    .connect_advice(&self.route, "was refused, and could not be renewed just now");
                self.fail(method, Failure::new(advice))
            }
            // Relayed, it would have the client sign in again for nothing.
            StatusCode::UNAUTHORIZED | StatusCode::PROXY_AUTHENTICATION_REQUIRED => {
                let message = "The server refused the credential that Toolgate holds for it. Your token is fine: an administrator has to update the server's credential.";
                self.fail(method, Failure::new(message))
            }
            status if status.is_success() && !expects_reply => {
                self.settle(Ending::OK);
                whole::discard(upstream);
                answers::empty(if method == http::Method::POST {
                    StatusCode::ACCEPTED
                } else {
                    status
                })
            }
            status
                if is_stream && expects_reply && (status.is_success() || self.asked.is_some()) =>
            {
                Box::pin(self.relay_stream(method, upstream)).await
            }
            _ => self.relay_whole(method, upstream).await,
        }
    }

    async fn record_sightings(&mut self) -> Result<(), Failure> {
        if self.sightings.is_empty() {
            return Ok(());
        }
        let sightings = std::mem::take(&mut self.sightings);
        Box::pin(self.gateway.report_sightings(&self.route, &sightings)).await.map_err(Failure::new)
    }

    fn silence(&self) -> Failure {
        let seconds = self.gateway.limits.upstream_silence.as_secs();
        Failure::new(format!(
            "The server was silent for the limit of {seconds} s, and may have acted on the request."
        ))
    }

    /// Records how the call ended, once. A status that says it never ran counts unless the body says otherwise.
    fn settle(&mut self, ending: Ending) {
        let never_ran = !self.may_have_run
            && matches!(self.status.as_u16(), 400 | 401 | 403 | 404 | 405 | 413 | 415);
        let has_result = !matches!(ending.0, Outcome::Error | Outcome::Rejected);
        let Ending(outcome, refund) =
            if never_ran && !has_result { Ending::REJECTED } else { ending };
        if let Some(permit) = self.permit.take() {
            permit.settle(outcome, refund);
        }
        if let Some(mut observation) = self.observation.take() {
            observation.outcome = outcome;
        }
    }

    fn error_message(&mut self, Failure(ending, message): Failure) -> String {
        self.settle(ending);
        let id = self.asked.as_ref().map_or("null", |asked| &asked.id);
        Fault::new(INTERNAL_ERROR, message).reply(id, None)
    }

    /// A client acts on the server's 4xx: it starts a new session, or tries the other era. Anything
    /// else goes to a request as 200, since clients show a JSON-RPC error's words and not a 502's.
    fn fail(mut self: Box<Self>, method: &http::Method, failure: Failure) -> Response {
        let status = match self.status.as_u16() {
            400 | 402..=406 | 408..=499 => self.status,
            _ if self.asked.is_some() && method == http::Method::POST => StatusCode::OK,
            _ => StatusCode::BAD_GATEWAY,
        };
        self.accepts.reply(status, self.error_message(failure))
    }
}
