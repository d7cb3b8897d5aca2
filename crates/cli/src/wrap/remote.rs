//! Judging by a gateway. It gets each request, the list of tools and how each call ended, and never a result.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, bail};
use bytes::Bytes;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, USER_AGENT};
use http::{HeaderMap, HeaderValue, Response, StatusCode, Uri};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use serde_json::Value;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_util::task::TaskTracker;
use toolgate_core::json::{Edits, Json, quote};
use toolgate_core::text::same_ignoring_case;
use toolgate_egress::Egress;
use toolgate_gateway::local::{ADMIT, Permission, Receipt, Report, SETTLE, STEP};
use toolgate_gateway::rules::{Ending, ListChange, Refused};
use toolgate_ledger::{Outcome, Refund};
use toolgate_mcp::reply::Reply;
use toolgate_mcp::rpc::{Fault, INTERNAL_ERROR};
use toolgate_mcp::{Message, Method, headers, sse};
use url::Url;

use super::session::lock;
use super::{Judge, Turn, say};

const ANSWER_TIME: Duration = Duration::from_secs(10);
/// The gateway's streams are kept alive more often than this.
const SILENCE: Duration = Duration::from_secs(25);
const RECONNECT_AFTER: Duration = Duration::from_secs(3);
const EVENT_BYTES: usize = 1 << 20;

struct Gateway {
    egress: Egress,
    uri: Uri,
    headers: HeaderMap,
}

pub struct RemoteJudge {
    gateway: Arc<Gateway>,
    withheld: Mutex<Vec<String>>,
    reports: TaskTracker,
}

async fn whole(response: Response<Incoming>) -> anyhow::Result<Bytes> {
    Ok(timeout(ANSWER_TIME, response.into_body().collect()).await??.to_bytes())
}

fn without_instructions(reply: &Reply<'_>) -> Option<String> {
    let mut edits = Edits::new(reply.text);
    for member in reply
        .payload
        .members()
        .iter()
        .filter(|member| same_ignoring_case(&member.key, "instructions"))
    {
        edits.replace(member.value, quote(""));
    }
    edits.apply()
}

/// The data of the next events that have any.
async fn next_events(
    body: &mut Incoming,
    reader: &mut sse::Reader,
) -> anyhow::Result<Vec<Vec<u8>>> {
    loop {
        let chunk = timeout(SILENCE, body.frame())
            .await?
            .context("its stream ended")??
            .into_data()
            .unwrap_or_default();
        let data =
            Vec::from_iter(reader.push(&chunk).into_iter().filter_map(|item| {
                if let sse::Item::Event(event) = item { event.data } else { None }
            }));
        if !data.is_empty() {
            return Ok(data);
        }
    }
}

impl Gateway {
    async fn send(
        &self,
        step: HeaderValue,
        body: Option<String>,
    ) -> anyhow::Result<Response<Incoming>> {
        let (mut all, method) = (
            self.headers.clone(),
            if body.is_some() { http::Method::POST } else { http::Method::GET },
        );
        all.insert(STEP, step);
        Ok(timeout(
            ANSWER_TIME,
            self.egress.send(method, self.uri.clone(), all, body.unwrap_or_default().into()),
        )
        .await
        .context("it did not answer in time")??)
    }

    async fn ask(
        &self,
        request: &Message<'_>,
        turn: &mut Turn,
    ) -> anyhow::Result<(StatusCode, Bytes)> {
        let mut response = self.send(ADMIT, Some(request.text.to_owned())).await?;
        if !headers::has_media_type(response.headers(), &headers::EVENT_STREAM) {
            return Ok((response.status(), whole(response).await?));
        }
        turn.take();
        Ok((
            response.status(),
            next_events(response.body_mut(), &mut sse::Reader::new(EVENT_BYTES))
                .await?
                .remove(0)
                .into(),
        ))
    }

    async fn report(&self, report: &Report) -> anyhow::Result<Receipt> {
        let response = self.send(SETTLE, Some(serde_json::to_string(report)?)).await?;
        let (status, body) = (response.status(), whole(response).await?);
        match serde_json::from_slice::<Value>(&body)?["error"]["message"].as_str() {
            None if status == StatusCode::OK => Ok(serde_json::from_slice(&body)?),
            words => bail!("{}", words.unwrap_or(status.as_str())),
        }
    }
}

impl RemoteJudge {
    pub fn new(egress: Egress, url: &Url, token: &str) -> anyhow::Result<Self> {
        let bearer = HeaderValue::try_from(format!("Bearer {}", token.trim()))
            .context("the token has a character that no token has")?;
        let headers = HeaderMap::from_iter([
            (AUTHORIZATION, bearer),
            (CONTENT_TYPE, headers::JSON),
            (ACCEPT, headers::ACCEPT_BOTH),
            (USER_AGENT, headers::USER_AGENT),
        ]);
        Ok(Self {
            gateway: Arc::new(Gateway { egress, uri: url.as_str().parse()?, headers }),
            withheld: Mutex::default(),
            reports: TaskTracker::new(),
        })
    }

    /// The outer error is that the gateway gave no ruling.
    async fn ruling(
        &self,
        request: &Message<'_>,
        turn: &mut Turn,
    ) -> anyhow::Result<Result<String, String>> {
        let ((status, body), id) =
            (self.gateway.ask(request, turn).await?, request.id.map_or("null", Json::raw));
        if let (StatusCode::OK, Ok(Permission { permit, withheld })) =
            (status, serde_json::from_slice(&body))
        {
            *lock(&self.withheld) = withheld;
            return Ok(Ok(permit));
        }
        match Reply::read_all(&body)
            .pop()
            .filter(|reply| reply.answers(id) && !status.is_server_error())
        {
            Some(reply) if reply.id.is_some() => Ok(Err(reply.text.to_owned())),
            Some(Reply { payload, .. }) => {
                let code = payload
                    .get("code")
                    .and_then(|code| code.raw().parse().ok())
                    .unwrap_or(INTERNAL_ERROR);
                Ok(Err(
                    Fault::new(code, payload.string("message").unwrap_or_default()).reply(id, None)
                ))
            }
            None if status.is_client_error() => {
                bail!("what is at that address answered HTTP {status}, so check the proxy URL")
            }
            None => bail!("it answered HTTP {status}"),
        }
    }
}

impl Judge for RemoteJudge {
    /// A handshake runs nothing, so it needs none while the gateway is away, and the client stays connected.
    type Permit = Option<(String, Method)>;

    async fn admit(&self, request: &Message<'_>, turn: &mut Turn) -> Result<Self::Permit, String> {
        match self.ruling(request, turn).await {
            Ok(ruling) => ruling.map(|permit| Some((permit, request.method))),
            Err(_)
                if matches!(
                    request.method,
                    Method::Initialize | Method::Discover | Method::Ping
                ) =>
            {
                Ok(None)
            }
            Err(error) => {
                let refused = Refused::unavailable(format!(
                    "Toolgate's gateway can't be reached, so nothing was sent: {error}. Try again shortly."
                ));
                Err(refused.reply_to(request, request.is_modern()))
            }
        }
    }

    async fn conclude(
        &self,
        permit: Self::Permit,
        ending: Ending,
        reply: Option<&Reply<'_>>,
    ) -> Result<Receipt, String> {
        let Some((permit, method)) = permit else {
            // Nothing can check the server's instructions against their pin just now.
            return Ok(Receipt {
                reply: reply.and_then(without_instructions),
                request_state: None,
            });
        };
        let reply = reply.filter(|_| {
            matches!(
                method,
                Method::ListTools | Method::ListPrompts | Method::Initialize | Method::Discover
            )
        });
        let (gateway, report) = (
            self.gateway.clone(),
            Report { permit, ending, reply: reply.map(|reply| reply.text.to_owned()) },
        );
        if report.reply.is_some() || ending.0 == Outcome::InputRequired {
            return gateway.report(&report).await.map_err(|error| {
                format!("Toolgate's gateway could not pass the server's reply: {error}")
            });
        }
        let reporting = self.reports.spawn(async move {
            let _ = gateway.report(&report).await.inspect_err(|error| {
                say(format_args!("a call's outcome was not recorded: {error}"))
            });
        });
        // The client's next call may need what this one gives back.
        if ending.1 != Refund::Nothing {
            let _ = reporting.await;
        }
        Ok(Receipt::default())
    }

    fn relays(&self, method: &str) -> bool {
        !lock(&self.withheld).iter().any(|start| method.starts_with(start))
    }

    async fn watch(&self, changes: mpsc::Sender<ListChange>) {
        let mut has_missed = false;
        loop {
            match self.gateway.send(ADMIT, None).await {
                Ok(mut stream) if stream.status() == StatusCode::OK => {
                    if has_missed {
                        let _ = changes.send(ListChange::Tools).await;
                    }
                    let mut reader = sse::Reader::new(EVENT_BYTES);
                    while let Ok(methods) = next_events(stream.body_mut(), &mut reader).await {
                        for change in ListChange::ALL.into_iter().filter(|change| {
                            methods.iter().any(|method| method == change.method().as_bytes())
                        }) {
                            let _ = changes.send(change).await;
                        }
                    }
                }
                // The token or the URL is wrong, which asking again won't mend.
                Ok(refusal) if refusal.status().is_client_error() => std::future::pending().await,
                _ => {}
            }
            has_missed = true;
            sleep(RECONNECT_AFTER).await;
        }
    }

    async fn flush(&self) {
        self.reports.close();
        self.reports.wait().await;
    }
}
