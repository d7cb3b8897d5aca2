//! One request's way through the gateway.

use std::sync::Arc;

use axum::body::Body;
use bytes::Bytes;
use http::request::Parts;
use http::{Method, Request, StatusCode};
use tokio::time::timeout;
use toolgate_core::ids::GrantId;
use toolgate_core::text::byte_size;
use toolgate_core::token::fingerprint;
use toolgate_ledger::{ConnectionMode, OpenApproval, Permit, Unavailable};
use toolgate_mcp::body::Encoding;
use toolgate_mcp::message::Unreadable;
use toolgate_mcp::{Message, headers};
use toolgate_policy::{Code, Decision};

use crate::answers::{self, Rejection, Response};
use crate::credential::Credential;
use crate::handles::{Handles, unusable_round};
use crate::load::Lease;
use crate::local;
use crate::reading::{Unread, read_whole};
use crate::relay::Exchange;
use crate::route::Route;
use crate::routes::NoRoute;
use crate::rules::{Case, Ending, Judged, Refused, Round};
use crate::service::Gateway;
use crate::telemetry::{self, Observation};

/// How often a call is decided again because its grant, policy or server changed under it.
const MAX_RELOADS: usize = 8;

/// Past these, reading or deciding may take some milliseconds. The second is a message's size times its policy's weight.
const COSTLY_BYTES: usize = 256 << 10;
const COSTLY_DECISION: usize = 1 << 26;

/// What was read: nothing for a GET or a DELETE.
type Read<'a> = Result<Option<Message<'a>>, Unreadable<'a>>;

/// An authenticated request, with its body.
pub(crate) struct Visit {
    pub grant: GrantId,
    pub credential: Credential,
    pub request: Parts,
    pub body: Bytes,
    /// Taken when the request is forwarded.
    lease: Option<Lease>,
}

pub(crate) enum Passage {
    Answered(Response),
    Unauthorized,
    /// It has a request for approval, which is open or rejected.
    Undecided(Arc<Route>, Box<Refused>),
    /// The approval that it waited for is gone.
    Spent,
}

impl Gateway {
    /// `None` if the credential is no good.
    pub(crate) async fn serve_call(
        &self,
        grant: GrantId,
        credential: Result<Credential, NoRoute>,
        request: Request<Body>,
    ) -> Option<Response> {
        let route = match credential {
            Ok(credential) => self.routes.authenticate(grant, credential).await,
            Err(why) => Err(why),
        };
        let lease = match &route {
            Ok(route) => route.tenant.open(),
            Err(NoRoute::Unauthorized) => return None,
            // The message is still read, so that the refusal can go under its id.
            Err(NoRoute::Unavailable(_)) => self.routes.tenants.get(None).open(),
        };
        let mut lease = match lease {
            Ok(lease) => lease,
            Err(why) => {
                telemetry::turned_away("overloaded");
                return Some(answers::try_later(&Refused::unavailable(why)));
            }
        };

        let (request, body) = request.into_parts();
        let body = match self.read_body(&request, body, &mut lease).await {
            Ok(body) => body,
            Err(response) => return Some(response),
        };
        if request.headers.get(local::STEP) == Some(&local::SETTLE) {
            return Some(Box::pin(self.settle_local(route, &body)).await);
        }
        let mut visit = Visit {
            grant,
            credential: credential.unwrap_or_default(),
            request,
            body,
            lease: Some(lease),
        };
        match self.pass(&mut visit, route, None).await {
            Passage::Answered(response) => Some(response),
            Passage::Unauthorized | Passage::Spent => None,
            Passage::Undecided(route, refused) => {
                Some(Box::pin(self.hold(visit, route, refused)).await)
            }
        }
    }

    /// Reads, decides, admits and forwards. `awaited` is the approval that the call has waited for.
    pub(crate) async fn pass(
        &self,
        visit: &mut Visit,
        mut route: Result<Arc<Route>, NoRoute>,
        awaited: Option<&OpenApproval>,
    ) -> Passage {
        let Visit { grant, credential, request, body, lease } = visit;
        let body = &*body;
        let read: Read<'_> = match lease.as_ref().filter(|_| request.method == Method::POST) {
            Some(lease) => {
                lease
                    .tenant
                    .compute(body.len() > COSTLY_BYTES, || {
                        Message::read(body, self.limits.message_depth).map(Some)
                    })
                    .await
            }
            None => Ok(None),
        };
        let message = read.as_ref().ok().and_then(Option::as_ref);
        let mut observation = Observation::begin(*grant, request, message);
        let unavailable = |why, request: &Parts, observation: &mut Observation| {
            let refused = Refused::unavailable(why);
            observation.refused(&refused);
            Passage::Answered(refuse(&refused, request, message))
        };

        for _ in 0..MAX_RELOADS {
            let current = match route {
                Ok(current) => current,
                Err(NoRoute::Unauthorized) => return Passage::Unauthorized,
                Err(NoRoute::Unavailable(why)) => {
                    return unavailable(why, request, &mut observation);
                }
            };
            match self.judge(&current, request, &read, awaited, &mut observation).await {
                Step::Answer(response) => return Passage::Answered(response),
                Step::Reload => route = Box::pin(self.routes.reload(*grant, *credential)).await,
                Step::Spent => return Passage::Spent,
                Step::Wait(refused) => return Passage::Undecided(current, Box::new(refused)),
                Step::Forward(mut permit, mut handles) => {
                    let Some(lease) = lease.take() else { break };
                    if let Some(round) = &mut handles.round {
                        permit.inherit(std::mem::take(&mut round.refundable));
                    }
                    if current.upstream.is_local {
                        observation.outcome = toolgate_ledger::Outcome::Unknown;
                        return Passage::Answered(self.permit_local(
                            &current,
                            permit,
                            lease,
                            message,
                            handles.round,
                        ));
                    }
                    if let Some(cancellation) =
                        message.filter(|message| message.method_name == "notifications/cancelled")
                    {
                        Box::pin(self.note_cancellation(&current, request, cancellation)).await;
                        if handles.session.is_none() {
                            permit.settle(Ending::OK.0, Ending::OK.1);
                            observation.outcome = Ending::OK.0;
                            return Passage::Answered(answers::empty(StatusCode::ACCEPTED));
                        }
                    }
                    let exchange =
                        Exchange::new(self, current, permit, lease, message, body, handles);
                    return Passage::Answered(exchange.forward(request, observation).await);
                }
            }
        }
        unavailable(Unavailable::NotReady, request, &mut observation)
    }

    async fn read_body(
        &self,
        request: &Parts,
        mut body: Body,
        lease: &mut Lease,
    ) -> Result<Bytes, Response> {
        if request.method != Method::POST {
            return Ok(Bytes::new());
        }
        let rejected = |status, message: String| Err(Rejection::new(status, message).under(None));
        if Encoding::of(&request.headers) != Encoding::Identity {
            let message = "A message can't be compressed. Send it with no Content-Encoding.";
            return rejected(StatusCode::UNSUPPORTED_MEDIA_TYPE, message.to_owned());
        }
        let (max_bytes, patience) = (self.limits.message_bytes, self.limits.body_timeout);
        let reading = timeout(patience, read_whole(&mut body, max_bytes, patience, lease));
        match reading.await.unwrap_or(Err(Unread::Silent)) {
            Ok(body) => Ok(body),
            Err(Unread::TooLarge(_)) => rejected(
                StatusCode::PAYLOAD_TOO_LARGE,
                format!(
                    "The message is over the limit of {} ({max_bytes} bytes).",
                    byte_size(max_bytes)
                ),
            ),
            Err(Unread::Silent) => rejected(
                StatusCode::REQUEST_TIMEOUT,
                format!("The message did not arrive within the limit of {} s.", patience.as_secs()),
            ),
            Err(Unread::Broken) => {
                rejected(StatusCode::BAD_REQUEST, "The message was cut short.".to_owned())
            }
            Err(Unread::Overloaded(why, _)) => Err(answers::try_later(&Refused::unavailable(why))),
        }
    }

    /// Decides and admits. What breaks the protocol is admitted too, as a refusal, so that it is
    /// logged and a revoked token learns nothing from it.
    async fn judge(
        &self,
        route: &Arc<Route>,
        request: &Parts,
        read: &Read<'_>,
        awaited: Option<&OpenApproval>,
        observation: &mut Observation,
    ) -> Step {
        let message = read.as_ref().ok().and_then(Option::as_ref);
        let handles = match read {
            Ok(_) => self.open_handles(route, request, message),
            Err(unreadable) => Err(Rejection::bad_request(unreadable.fault.clone())),
        };
        let decision = match (&handles, message) {
            (Err(_), _) => Decision::deny(Code::BadRequest, None, ""),
            (Ok(_), _) if route.lacks_connection() => Decision::deny(
                Code::NotConnected,
                None,
                self.connect_advice(route, "isn't connected"),
            ),
            (Ok(_), Some(message)) => {
                let is_costly =
                    message.text.len().saturating_mul(route.policy_weight) > COSTLY_DECISION;
                route.tenant.compute(is_costly, || route.rules.decide(message)).await
            }
            (Ok(_), None) => Decision::allow(None),
        };
        let opened = handles.as_ref().ok();
        let session = opened
            .and_then(|handles| handles.session.as_ref())
            .filter(|_| message.and_then(Message::tool).is_some());
        let session = session.map(|session| fingerprint(session.upstream.as_bytes()));
        let round = opened.and_then(|handles| handles.round.as_ref());
        let case = Case {
            session: session.as_deref(),
            round: round.map(|round| Round {
                first: round.first,
                once: round.once.clone(),
                is_approved: round.is_approved,
            }),
            awaited,
            ..message.map_or_else(
                || Case { method: request.method.as_str(), ..Case::default() },
                Case::of,
            )
        };
        let id = match read {
            Ok(_) => message.filter(|message| message.is_request()).and_then(|message| message.id),
            Err(unreadable) => unreadable.id,
        };
        let id = id.map(|id| id.raw());
        let judged = route.rules.admit(&route.admitter, case, decision).await;
        match &judged {
            Judged::Permitted(permit) => observation.permitted(permit.call_id()),
            Judged::Refused(refused) => observation.refused(refused),
            Judged::Stale | Judged::Replayed => {}
        }
        match (judged, handles) {
            (Judged::Stale, _) => Step::Reload,
            (_, Err(rejection)) => Step::Answer(rejection.under(id)),
            (Judged::Permitted(permit), Ok(handles)) => Step::Forward(permit, handles),
            (Judged::Refused(refused), _) if refused.approval.is_some() => Step::Wait(refused),
            (Judged::Replayed, _) if awaited.is_some() => Step::Spent,
            (Judged::Refused(refused), _) => Step::Answer(refuse(&refused, request, message)),
            (Judged::Replayed, _) => {
                Step::Answer(unusable_round("has already been used").under(id))
            }
        }
    }

    pub(crate) fn link(&self, route: &Route, page: std::fmt::Arguments<'_>) -> String {
        match &self.public_url {
            Some(site) => format!("at {site}/o/{}/{page}", route.grant.org),
            None => "in Toolgate's dashboard".to_owned(),
        }
    }

    pub(crate) fn connect_advice(&self, route: &Route, problem: &str) -> String {
        let place = self.link(route, format_args!("servers/{}/connect", route.grant.server));
        match (route.upstream.connections, route.rules.identity.user) {
            (Some(ConnectionMode::Personal), None) => format!(
                "This server takes each person's own account, so it needs a team URL and not a grant's token. An administrator can change that {place}"
            ),
            (Some(ConnectionMode::Personal), Some(_)) => format!(
                "Your account at this server {problem}. Tell your user to connect it {place} and then try again."
            ),
            _ => format!(
                "The organization's account at this server {problem}. An administrator can connect it {place}"
            ),
        }
    }

    fn open_handles(
        &self,
        route: &Route,
        request: &Parts,
        message: Option<&Message<'_>>,
    ) -> Result<Handles, Rejection> {
        headers::check_not_repeated(&request.headers).map_err(Rejection::bad_request)?;
        let sealer = self.sealer(&route.rules.identity);
        if route.upstream.is_local || request.headers.contains_key(local::STEP) {
            return local::open_handles(route, request, message, sealer);
        }
        let mut handles = Handles::in_session(sealer, &request.headers)?;
        if let Some(message) = message {
            let facts = message.tool().and_then(|tool| route.rules.tools.facts.get(tool));
            let in_headers = facts.map_or(&[][..], |facts| &facts.header_arguments);
            headers::check_against_body(&request.headers, message, in_headers)
                .map_err(Rejection::bad_request)?;
            handles.open_message(sealer, message)?;
        } else if request.method == Method::GET {
            handles.open_event(sealer, &request.headers)?;
        }
        Ok(handles)
    }
}

enum Step {
    Forward(Permit, Handles),
    Answer(Response),
    Wait(Refused),
    Spent,
    Reload,
}

pub(crate) fn refuse(
    refused: &Refused,
    request: &Parts,
    message: Option<&Message<'_>>,
) -> Response {
    match message {
        Some(message) => answers::refusal(refused, message, &request.headers),
        None => answers::try_later(refused),
    }
}
