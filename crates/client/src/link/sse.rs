//! The 2024 transport: one event stream from the server, which names a URL to post messages to.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE, USER_AGENT};
use http::{HeaderMap, Method, StatusCode, Uri};
use http_body_util::BodyExt;
use tokio::time::timeout;
use toolgate_egress::{Egress, ResponseBody};
use url::Url;

use super::{Ended, Ends, Heard, Line, Link, key_of};
use crate::DiscoveryError;
use toolgate_mcp::challenge::Challenge;
use toolgate_mcp::reply::Reply;
use toolgate_mcp::rpc::{Fault, INTERNAL_ERROR};
use toolgate_mcp::{headers, sse};

const OPEN_TIME: Duration = Duration::from_secs(10);
const PROBE_TIME: Duration = Duration::from_secs(2);
const PROBE_BYTES: usize = 8 << 10;

pub(super) struct Events {
    body: ResponseBody,
    reader: sse::Reader,
    ready: VecDeque<sse::Item>,
    is_overflowing: bool,
}

impl Events {
    pub fn new(body: ResponseBody, max_bytes: usize) -> Self {
        Self {
            body,
            reader: sse::Reader::new(max_bytes),
            ready: VecDeque::new(),
            is_overflowing: false,
        }
    }

    /// The next event's data, if it is of this kind.
    pub async fn next(&mut self, kind: &[u8]) -> Option<Line> {
        loop {
            match self.ready.pop_front() {
                None => {
                    self.ready = self
                        .reader
                        .push(&self.body.frame().await?.ok()?.into_data().unwrap_or_default())
                        .into()
                }
                Some(sse::Item::Overflow(_)) => self.is_overflowing = true,
                Some(sse::Item::Event(_)) if std::mem::take(&mut self.is_overflowing) => {
                    return Some(Line::Overlong);
                }
                Some(sse::Item::Event(event))
                    if event.kind.as_deref().unwrap_or(b"message") == kind =>
                {
                    return Some(Line::Whole(event.data.unwrap_or_default()));
                }
                Some(_) => {}
            }
        }
    }
}

/// Gives the stream, and where to post.
async fn open(
    egress: &Egress,
    uri: &Uri,
    mut all: HeaderMap,
    max_bytes: usize,
) -> Result<(Events, Uri), DiscoveryError> {
    all.extend([(ACCEPT, headers::EVENT_STREAM), (USER_AGENT, headers::USER_AGENT)]);
    let response = egress.send(Method::GET, uri.clone(), all, Bytes::new()).await?;
    match response.status() {
        status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => {
            return Err(DiscoveryError::Unauthorized {
                status,
                challenge: Challenge::of(response.headers()),
            });
        }
        status if !status.is_success() => return Err(DiscoveryError::Status(status)),
        _ => {}
    }
    let mut events = Events::new(response.into_body(), max_bytes);
    let Some(Line::Whole(endpoint)) = events.next(b"endpoint").await else {
        return Err(DiscoveryError::Protocol("its stream names no endpoint"));
    };
    // The credentials go there too.
    let on_its_origin = |own: Url| {
        own.join(str::from_utf8(&endpoint).ok()?)
            .ok()
            .filter(|url| url.origin() == own.origin())?
            .as_str()
            .parse()
            .ok()
    };
    let endpoint = Url::parse(&uri.to_string()).ok().and_then(on_its_origin);
    Ok((
        events,
        endpoint
            .ok_or(DiscoveryError::Protocol("its stream names an endpoint on another origin"))?,
    ))
}

/// For a request that the server has turned away, where that says nothing of its session.
fn refusal_of(message: &[u8], status: StatusCode) -> Option<Heard> {
    let request = Reply::read_all(message).pop().filter(|message| !message.is_response())?;
    let id = request.id.filter(|_| matches!(status.as_u16(), 400 | 413 | 429))?;
    let fault =
        Fault::new(INTERNAL_ERROR, format!("The server refused the request with HTTP {status}."));
    Some(Heard::Response { key: key_of(id), text: fault.reply(id.raw(), None) })
}

pub(crate) async fn is_offered_at(egress: &Egress, uri: &Uri, credentials: &HeaderMap) -> bool {
    matches!(
        timeout(PROBE_TIME, open(egress, uri, credentials.clone(), PROBE_BYTES)).await,
        Ok(Ok(_))
    )
}

impl Link {
    pub async fn to_sse(
        egress: &Egress,
        uri: &Uri,
        credentials: &HeaderMap,
        max_bytes: usize,
    ) -> Result<Self, DiscoveryError> {
        let opening = timeout(OPEN_TIME, open(egress, uri, credentials.clone(), max_bytes));
        let (mut events, endpoint) =
            opening.await.map_err(|_| DiscoveryError::Timeout(OPEN_TIME))??;
        let egress = egress.clone();
        let mut all = credentials.clone();
        let (link, Ends { mut outgoing, mut sorter, stopped }) = Self::new(max_bytes);
        all.extend([(CONTENT_TYPE, headers::JSON), (USER_AGENT, headers::USER_AGENT)]);
        let heard = sorter.heard.clone();
        tokio::spawn(async move {
            let posting = async {
                while let Some(message) = outgoing.recv().await {
                    let message = Bytes::from(message);
                    match egress
                        .send(Method::POST, endpoint.clone(), all.clone(), message.clone())
                        .await
                    {
                        Ok(response) if response.status().is_success() => {}
                        Ok(response)
                            if let Some(error) = refusal_of(&message, response.status()) =>
                        {
                            let _ = heard.send(error).await;
                        }
                        Ok(response) => {
                            return format!(
                                "it answered a message with HTTP {}",
                                response.status()
                            );
                        }
                        Err(error) => return error.to_string(),
                    }
                }
                "it was closed".to_owned()
            };
            let reading = async {
                while let Some(line) = sorter.wait(events.next(b"message")).await {
                    sorter.take(line).await;
                }
            };
            let cause = tokio::select! {
                cause = posting => cause,
                () = reading => "it closed its stream".to_owned(),
                _ = stopped => "it was closed".to_owned(),
            };
            sorter.tell(Heard::Ended(Ended { cause, code: 1 })).await;
        });
        Ok(link)
    }
}
