//! Calls to a server on the caller's own machine. `toolgate wrap` posts each request to the proxy
//! URL, and gets a refusal or a permit. It runs the request itself, and reports how that ended.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use futures_util::stream;
use http::request::Parts;
use http::{HeaderName, HeaderValue, StatusCode};
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};
use toolgate_core::clock;
use toolgate_core::json::Edits;
use toolgate_ledger::{LentPermit, Outcome, Permit, SingleUse};
use toolgate_mcp::reply::Reply;
use toolgate_mcp::{Message, Method};

use crate::answers::{self, Rejection, Response};
use crate::handles::{Handles, request_digest, round_of};
use crate::load::Lease;
use crate::route::Route;
use crate::routes::NoRoute;
use crate::rules::{Ending, ListChange, Refused};
use crate::service::Gateway;
use crate::standing::Standing;
use crate::state::{Purpose, RoundState, Sealer};

pub const STEP: HeaderName = HeaderName::from_static("toolgate-step");
/// With POST, asks for a permit. With GET, opens a stream of the lists that have changed.
pub const ADMIT: HeaderValue = HeaderValue::from_static("admit");
pub const SETTLE: HeaderValue = HeaderValue::from_static("settle");

const KEEP_ALIVE_EVERY: Duration = Duration::from_secs(10);
const FIRST_RATING: Duration = Duration::from_secs(3);

#[derive(Serialize, Deserialize)]
pub struct Permission {
    pub permit: String,
    /// What the methods of notifications start with that the client must not get.
    pub withheld: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Report {
    pub permit: String,
    pub ending: Ending,
    /// Only a list of tools or prompts, or a handshake's answer, to be filtered. Never a result.
    pub reply: Option<String>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Receipt {
    /// The reply, where filtering changed it.
    pub reply: Option<String>,
    /// For the request's next round.
    pub request_state: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Loan {
    permit: LentPermit,
    method: Method,
    request: String,
    round: Option<Box<RoundState>>,
}

/// The server is the caller's own, so its sessions and tasks need no sealing.
pub(crate) fn open_handles(
    route: &Route,
    request: &Parts,
    message: Option<&Message<'_>>,
    sealer: Sealer<'_>,
) -> Result<Handles, Rejection> {
    let mismatch = match (route.upstream.is_local, request.headers.get(STEP) == Some(&ADMIT)) {
        (true, true) => {
            let round = message.map(|message| round_of(sealer, message)).transpose()?.flatten();
            return Ok(Handles {
                round: round.map(|(_, round)| Box::new(round)),
                ..Handles::default()
            });
        }
        (true, false) => {
            "This server runs on your own machine. Start it with `toolgate wrap --url PROXY_URL -- COMMAND`."
        }
        (false, _) => {
            "This proxy URL is for a remote server, so give it to your client as it is. `toolgate wrap` takes one for a server that is registered as local."
        }
    };
    Err(Rejection::new(StatusCode::BAD_REQUEST, mismatch))
}

fn json(value: &impl Serialize) -> Response {
    answers::json(StatusCode::OK, serde_json::to_vec(value).unwrap_or_default())
}

impl Gateway {
    pub(crate) fn permit_local(
        &self,
        route: &Arc<Route>,
        permit: Permit,
        lease: Lease,
        message: Option<&Message<'_>>,
        round: Option<Box<RoundState>>,
    ) -> Response {
        let Some(message) = message else {
            permit.settle(Ending::OK.0, Ending::OK.1);
            return self.list_changes(route, lease);
        };
        let loan = Loan {
            permit: permit.lend(),
            method: message.method,
            request: request_digest(message),
            round,
        };
        let withheld = ["notifications/resources/", "notifications/prompts/"]
            .into_iter()
            .filter(|start| !route.rules.relays(start));
        json(&Permission {
            permit: self.sealer(&route.rules.identity).seal_json(Purpose::Permit, &loan),
            withheld: withheld.map(str::to_owned).collect(),
        })
    }

    fn list_changes(&self, route: &Arc<Route>, lease: Lease) -> Response {
        let events = stream::unfold(
            (self.clone(), self.watcher.subscribe(route), lease),
            async |(gateway, mut notices, lease)| {
                let _ = timeout(KEEP_ALIVE_EVERY, notices.changed()).await;
                let standing = notices.borrow_and_update().clone();
                let text = match standing {
                    Standing::Good => ":\n\n".to_owned(),
                    Standing::Doubtful | Standing::Ended => return None,
                    Standing::Replaced(route, changes) => {
                        notices = gateway.watcher.subscribe(&route);
                        changes
                            .iter()
                            .copied()
                            .map(ListChange::method)
                            .map(|method| format!("data: {method}\n\n"))
                            .collect()
                    }
                };
                Some((Ok::<_, Infallible>(text), (gateway, notices, lease)))
            },
        );
        answers::events(StatusCode::OK, Body::from_stream(events))
    }

    /// The cached route may be older than the one that admitted the request, on another replica.
    async fn filter_local(
        &self,
        route: &Route,
        method: Method,
        text: &str,
    ) -> Result<Option<String>, String> {
        let current = async || {
            self.routes
                .reload(route.rules.identity.grant, route.credential)
                .await
                .map_err(|_| "The grant can't be read just now.")
        };
        let (reply, mut route) = (
            Reply::read_all(text.as_bytes()).pop().ok_or("The server's reply is not JSON-RPC.")?,
            current().await?,
        );
        let filter = |route: &Route| {
            let (mut edits, mut sightings) = (Edits::new(reply.text), Vec::new());
            route
                .rules
                .filter(method, &reply, &mut edits, &mut sightings)
                .map_err(|why| why.to_string())?;
            Ok::<_, String>((edits.apply(), sightings))
        };
        let (filtered, sightings) = filter(&route)?;
        if sightings.is_empty() {
            return Ok(filtered);
        }
        self.report_sightings(&route, &sightings).await?;
        // Rules by category need the ratings, which a server's first list is yet to get.
        let rated = async {
            while method == Method::ListTools && route.rules.tools.facts.is_empty() {
                sleep(Duration::from_millis(100)).await;
                route = current().await?;
            }
            Ok(filter(&route)?.0)
        };
        timeout(FIRST_RATING, rated).await.unwrap_or(Ok(filtered))
    }

    pub(crate) async fn settle_local(
        &self,
        route: Result<Arc<Route>, NoRoute>,
        body: &[u8],
    ) -> Response {
        let Ok(route) = route else {
            return answers::try_later(&Refused::unavailable(
                toolgate_ledger::Unavailable::Unreachable,
            ));
        };
        let (sealer, oldest_ms) = (
            self.sealer(&route.rules.identity),
            (clock::now() - SingleUse::LIFETIME).timestamp_millis(),
        );
        let opened = serde_json::from_slice::<Report>(body).ok().and_then(|report| {
            Some((sealer.open_json::<Loan>(Purpose::Permit, &report.permit)?, report))
        });
        let Some((loan, Report { ending: Ending(outcome, refund), reply, .. })) =
            opened.filter(|(loan, _)| loan.permit.at_ms > oldest_ms)
        else {
            return Rejection::new(
                StatusCode::BAD_REQUEST,
                "The report has no permit of this caller's from the last hour.",
            )
            .under(None);
        };
        let permit = loan.permit.bring_back(route.admitter.clone());
        let next = (outcome == Outcome::InputRequired)
            .then(|| RoundState::after(&permit, loan.round.as_deref(), loan.request, None));
        permit.settle(outcome, refund);
        let filtered = match reply {
            Some(reply) => self.filter_local(&route, loan.method, &reply).await,
            None => Ok(None),
        };
        match filtered {
            Ok(reply) => json(&Receipt {
                reply,
                request_state: next.map(|state| sealer.seal_json(Purpose::Round, &state)),
            }),
            Err(why) => Rejection::new(StatusCode::UNPROCESSABLE_ENTITY, why).under(None),
        }
    }
}
