//! One request at a time over Streamable HTTP.

use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, ACCEPT_ENCODING, CONTENT_TYPE, COOKIE, USER_AGENT};
use http::{HeaderMap, HeaderValue, Method, Response, StatusCode, Uri};
use http_body_util::BodyExt;
use serde_json::Value;

use toolgate_egress::{Egress, ResponseBody};

use super::{Answer, Channel, DiscoveryError, answer, answer_to};
use toolgate_mcp::body::{Encoding, Undecodable};
use toolgate_mcp::challenge::Challenge;
use toolgate_mcp::reply::Reply;
use toolgate_mcp::{MODERN_VERSION, headers, sse};

const CLOSE_TIMEOUT: Duration = Duration::from_secs(3);
const RESUME_DELAY: Duration = Duration::from_millis(200);

/// A server that is this slow may be waiting for an answer to a question on the standing stream.
const LISTEN_AFTER: Duration = Duration::from_secs(1);
const STANDING_BYTES: usize = 256 << 10;

#[derive(Clone)]
pub(super) struct Connection<'a> {
    egress: &'a Egress,
    uri: &'a Uri,
    credentials: &'a HeaderMap,
    version: Option<String>,
    session: Option<HeaderValue>,
    cookies: Option<HeaderValue>,
    max_bytes: usize,
    read_bytes: usize,
}

impl<'a> Connection<'a> {
    pub fn new(
        egress: &'a Egress,
        uri: &'a Uri,
        credentials: &'a HeaderMap,
        max_bytes: usize,
    ) -> Self {
        Self {
            egress,
            uri,
            credentials,
            version: None,
            session: None,
            cookies: None,
            max_bytes,
            read_bytes: 0,
        }
    }

    async fn send(
        &mut self,
        method: Method,
        mut all: HeaderMap,
        body: Bytes,
    ) -> Result<Response<ResponseBody>, DiscoveryError> {
        all.insert(ACCEPT, headers::ACCEPT_BOTH);
        all.insert(ACCEPT_ENCODING, headers::IDENTITY);
        all.insert(USER_AGENT, headers::USER_AGENT);
        all.extend((method == Method::POST).then_some((CONTENT_TYPE, headers::JSON)));
        all.extend(self.session.clone().map(|session| (headers::SESSION_ID, session)));
        all.extend(self.version.as_ref().and_then(|version| {
            Some((headers::PROTOCOL_VERSION, version.parse::<HeaderValue>().ok()?))
        }));
        all.extend(self.cookies.clone().map(|cookies| (COOKIE, cookies)));
        headers::add_credentials(&mut all, self.credentials);
        let response = self.egress.send(method, self.uri.clone(), all, body).await?;
        if let Some(session) = response.headers().get(headers::SESSION_ID) {
            self.session.get_or_insert_with(|| session.clone());
            self.cookies =
                self.cookies.take().or_else(|| headers::cookies_set_by(response.headers()));
        }
        match response.status() {
            status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => {
                Err(DiscoveryError::Unauthorized {
                    status,
                    challenge: Challenge::of(response.headers()),
                })
            }
            _ => Ok(response),
        }
    }

    async fn next_chunk(
        &mut self,
        body: &mut ResponseBody,
    ) -> Result<Option<Bytes>, DiscoveryError> {
        let Some(Ok(frame)) = body.frame().await else { return Ok(None) };
        let chunk = frame.into_data().unwrap_or_default();
        self.count(chunk.len())?;
        Ok(Some(chunk))
    }

    fn count(&mut self, bytes: usize) -> Result<(), DiscoveryError> {
        self.read_bytes += bytes;
        if self.read_bytes > self.max_bytes { Err(self.too_large()) } else { Ok(()) }
    }

    fn too_large(&self) -> DiscoveryError {
        DiscoveryError::TooManyBytes(self.max_bytes)
    }

    async fn read_body(
        &mut self,
        mut response: Response<ResponseBody>,
    ) -> Result<Option<Answer>, DiscoveryError> {
        let mut body = Vec::new();
        while let Some(chunk) = self.next_chunk(response.body_mut()).await? {
            body.extend_from_slice(&chunk);
        }
        let received = body.len();
        match Encoding::of(response.headers()).decode(body.into(), self.max_bytes) {
            Ok(decoded) => {
                self.count(decoded.len().saturating_sub(received))?;
                Ok(Reply::read_all(&decoded)
                    .iter()
                    .find(|reply| reply.is_response())
                    .and_then(answer))
            }
            Err(Undecodable::TooLarge) => Err(self.too_large()),
            Err(Undecodable::Corrupt) => Err(DiscoveryError::Protocol(
                "its reply is compressed in a way that was not offered",
            )),
        }
    }

    /// Follows the stream to its response, resuming it where the server hangs up early.
    async fn read_stream(
        &mut self,
        mut response: Response<ResponseBody>,
        id: &str,
    ) -> Result<Option<Answer>, DiscoveryError> {
        let mut last_event = None;
        while response.status().is_success() {
            let mut reader = sse::Reader::new(self.max_bytes);
            while let Some(chunk) = self.next_chunk(response.body_mut()).await? {
                for item in reader.push(&chunk) {
                    let sse::Item::Event(event) = item else { continue };
                    last_event =
                        event.id.and_then(|id| HeaderValue::from_bytes(&id).ok()).or(last_event);
                    let replies = Reply::read_all(event.data.as_deref().unwrap_or_default());
                    if let Some(reply) = replies.iter().find(|reply| reply.answers(id)) {
                        return Ok(answer(reply));
                    }
                    for question in replies.iter().filter_map(answer_to) {
                        self.send(Method::POST, HeaderMap::new(), question.into()).await?;
                    }
                }
            }
            let Some(last_event) = last_event.clone() else { break };
            tokio::time::sleep(RESUME_DELAY).await;
            let resume = HeaderMap::from_iter([(headers::LAST_EVENT_ID, last_event)]);
            response = self.send(Method::GET, resume, Bytes::new()).await?;
        }
        Ok(None)
    }
}

impl Connection<'_> {
    async fn answer_standing_questions(mut self) -> Result<(), DiscoveryError> {
        tokio::time::sleep(LISTEN_AFTER).await;
        (self.max_bytes, self.read_bytes) = (STANDING_BYTES, 0);
        let standing = self.send(Method::GET, HeaderMap::new(), Bytes::new()).await?;
        self.read_stream(standing, "null").await.map(drop)
    }

    async fn post(&mut self, message: &Value) -> Result<Answer, DiscoveryError> {
        let mut extra = HeaderMap::new();
        if self.version.as_deref() == Some(MODERN_VERSION) {
            extra.extend(
                message["method"]
                    .as_str()
                    .and_then(headers::encode_value)
                    .map(|method| (headers::METHOD, method)),
            );
        }
        let response = self.send(Method::POST, extra, message.to_string().into()).await?;
        let status = response.status();
        let answer = if headers::has_media_type(response.headers(), &headers::EVENT_STREAM) {
            self.read_stream(response, &message["id"].to_string()).await?
        } else {
            self.read_body(response).await?
        };
        answer.ok_or(if status.is_success() {
            DiscoveryError::Protocol("its reply holds no JSON-RPC response")
        } else {
            DiscoveryError::Status(status)
        })
    }
}

impl Channel for Connection<'_> {
    fn without_credentials(&self, text: &str) -> String {
        crate::without_credentials(text, self.uri, self.credentials.iter())
    }

    async fn exchange(&mut self, message: &Value) -> Result<Answer, DiscoveryError> {
        let listener = self.session.is_some().then(|| self.clone());
        let listening = async {
            if let Some(listener) = listener {
                let _ = Box::pin(listener.answer_standing_questions()).await;
            }
            std::future::pending().await
        };
        tokio::select! {
            answer = self.post(message) => answer,
            never = listening => never,
        }
    }

    async fn notify(&mut self, message: &Value) -> Result<(), DiscoveryError> {
        self.send(Method::POST, HeaderMap::new(), message.to_string().into()).await.map(drop)
    }

    fn speak(&mut self, version: Option<&str>) {
        self.version = version.map(str::to_owned);
    }

    async fn close(&mut self) {
        if self.session.is_some() {
            let closing = tokio::time::timeout(
                CLOSE_TIMEOUT,
                self.send(Method::DELETE, HeaderMap::new(), Bytes::new()),
            );
            if !matches!(closing.await, Ok(Ok(_))) {
                tracing::debug!("a discovery session could not be closed");
            }
            (self.session, self.cookies) = (None, None);
        }
    }
}
