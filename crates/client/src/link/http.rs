//! A Streamable HTTP server, as one stream of messages each way.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use http::header::{ACCEPT, CONTENT_TYPE, COOKIE, USER_AGENT};
use http::{HeaderMap, Method as Verb, Response, StatusCode, Uri};
use http_body_util::{BodyExt, Limited};
use tokio::sync::{Mutex, mpsc};
use tokio::task::{AbortHandle, JoinSet};
use toolgate_core::json::Json;
use toolgate_core::tool::{HeaderArgument, ToolDefinition};
use toolgate_egress::{Egress, ResponseBody};
use toolgate_mcp::reply::Reply;
use toolgate_mcp::rpc::{self, Fault, INTERNAL_ERROR};
use toolgate_mcp::{Message, Method, headers};

use super::sse::Events;
use super::{Ended, Ends, Heard, Line, Link, Sorter, key_of};

const MESSAGE_DEPTH: usize = 256;
const INITIALIZED: &str = "notifications/initialized";
const LISTEN_AGAIN_AFTER: Duration = Duration::from_secs(2);
const CLOSE_TIME: Duration = Duration::from_secs(2);

#[derive(Default, Clone)]
struct Session {
    headers: HeaderMap,
    /// The client's `initialize`, for when the server has forgotten the session.
    handshake: String,
}

struct Remote {
    egress: Egress,
    uri: Uri,
    credentials: HeaderMap,
    session: Mutex<Session>,
    /// By tool, as the last list had them.
    header_arguments: Mutex<HashMap<String, Vec<HeaderArgument>>>,
    heard: mpsc::Sender<Heard>,
    max_bytes: usize,
}

impl Remote {
    async fn send(
        &self,
        verb: Verb,
        mut all: HeaderMap,
        body: &str,
    ) -> Result<Response<ResponseBody>, String> {
        all.extend([
            (ACCEPT, headers::ACCEPT_BOTH),
            (CONTENT_TYPE, headers::JSON),
            (USER_AGENT, headers::USER_AGENT),
        ]);
        headers::add_credentials(&mut all, &self.credentials);
        let sending = self.egress.send(verb, self.uri.clone(), all, body.to_owned().into());
        sending.await.map_err(|error| match error.never_sent() {
            true => format!("The server could not be reached, so nothing was sent: {error}."),
            false => {
                format!("The server gave no answer, and may have acted on the request: {error}.")
            }
        })
    }

    async fn pass_on(&self, line: Line) {
        Sorter { heard: self.heard.clone(), max_bytes: self.max_bytes, suspect: None }
            .take(line)
            .await;
    }

    /// Passes on what comes before the response to this id, and gives that.
    async fn read(&self, response: Response<ResponseBody>, id: &str) -> Result<Vec<u8>, String> {
        let status = response.status();
        let is_response = |bytes: &[u8]| {
            Reply::read_all(bytes).iter().any(|reply| reply.id.is_some() && reply.answers(id))
        };
        if headers::has_media_type(response.headers(), &headers::EVENT_STREAM) {
            let mut events = Events::new(response.into_body(), self.max_bytes);
            while let Some(line) = events.next(b"message").await {
                match line {
                    Line::Whole(bytes) if is_response(&bytes) => return Ok(bytes),
                    other => self.pass_on(other).await,
                }
            }
        } else if let Ok(body) = Limited::new(response.into_body(), self.max_bytes)
            .collect()
            .await
            .map(|body| body.to_bytes())
            && is_response(&body)
        {
            return Ok(body.into());
        }
        Err(format!(
            "The server answered HTTP {status}, with no response to this request that can be read."
        ))
    }

    async fn begin(&self, session: &mut Session, handshake: &str) -> Result<Vec<u8>, String> {
        let response = self.send(Verb::POST, HeaderMap::new(), handshake).await?;
        let mut all = HeaderMap::new();
        all.extend(
            response.headers().get(headers::SESSION_ID).map(|id| (headers::SESSION_ID, id.clone())),
        );
        all.extend(headers::cookies_set_by(response.headers()).map(|cookies| (COOKIE, cookies)));
        let answer = self
            .read(response, Json::edited(handshake).get("id").unwrap_or(Json::NULL).raw())
            .await?;
        let version = Reply::read_all(&answer)
            .pop()
            .and_then(|reply| headers::encode_value(&reply.payload.string("protocolVersion")?));
        all.extend(version.map(|version| (headers::PROTOCOL_VERSION, version)));
        *session = Session { headers: all, handshake: handshake.to_owned() };
        Ok(answer)
    }

    async fn post(&self, message: &Message<'_>) -> Result<Response<ResponseBody>, String> {
        if message.is_modern() {
            let known = self.header_arguments.lock().await;
            let repeated = message.tool().and_then(|tool| known.get(tool));
            let all = headers::of_modern(message, repeated.map_or(&[], Vec::as_slice));
            drop(known);
            return self.send(Verb::POST, all, message.text).await;
        }
        let used = self.session.lock().await.clone();
        let response = self.send(Verb::POST, used.headers.clone(), message.text).await?;
        if response.status() != StatusCode::NOT_FOUND
            || !used.headers.contains_key(headers::SESSION_ID)
        {
            return Ok(response);
        }
        // A client on stdio would never start another by itself.
        let mut session = self.session.lock().await;
        if session.headers == used.headers {
            self.begin(&mut session, &used.handshake).await?;
            self.send(Verb::POST, session.headers.clone(), &rpc::notification(INITIALIZED, "{}"))
                .await?;
        }
        let renewed = session.headers.clone();
        drop(session);
        self.send(Verb::POST, renewed, message.text).await
    }

    async fn learn_header_arguments(&self, page: &[u8]) {
        let tools = Reply::read_all(page).pop().and_then(|page| page.payload.get("tools"));
        let tools: Vec<ToolDefinition> =
            tools.and_then(|tools| serde_json::from_str(tools.raw()).ok()).unwrap_or_default();
        let learned = tools.iter().map(|tool| (tool.name().to_owned(), tool.header_arguments()));
        self.header_arguments.lock().await.extend(learned);
    }

    async fn request(self: Arc<Self>, text: String) {
        let Ok(message) = Message::read(text.as_bytes(), MESSAGE_DEPTH) else { return };
        let id = message.id.unwrap_or(Json::NULL);
        let answer = match message.method {
            Method::Initialize => self.begin(&mut *self.session.lock().await, &text).await,
            _ => async { self.read(self.post(&message).await?, id.raw()).await }.await,
        };
        match answer {
            Ok(bytes) => {
                if message.method == Method::ListTools && message.is_modern() {
                    self.learn_header_arguments(&bytes).await;
                }
                self.pass_on(Line::Whole(bytes)).await
            }
            Err(why) => {
                let text = Fault::new(INTERNAL_ERROR, why).reply(id.raw(), None);
                let _ = self.heard.send(Heard::Response { key: key_of(id), text }).await;
            }
        }
    }

    /// Until the server says that it has no such stream.
    async fn listen(self: Arc<Self>) {
        loop {
            let all = self.session.lock().await.headers.clone();
            match self.send(Verb::GET, all, "").await {
                Ok(response)
                    if response.status().is_client_error()
                        && response.status() != StatusCode::NOT_FOUND =>
                {
                    return;
                }
                Ok(response) => drop(self.read(response, "null").await),
                Err(_) => {}
            }
            tokio::time::sleep(LISTEN_AGAIN_AFTER).await;
        }
    }

    async fn serve(self: &Arc<Self>, mut outgoing: mpsc::Receiver<String>) {
        let (mut requests, mut standing) = (JoinSet::new(), JoinSet::new());
        // A modern request is cancelled by closing its connection.
        let mut modern = HashMap::<String, AbortHandle>::new();
        while let Some(text) = outgoing.recv().await {
            while requests.try_join_next().is_some() {}
            modern.retain(|_, request| !request.is_finished());
            let Ok(message) = Message::read(text.as_bytes(), MESSAGE_DEPTH) else { continue };
            if message.method == Method::Initialize {
                // What follows needs its session.
                self.clone().request(text.clone()).await;
            } else if message.is_request() {
                let request = requests.spawn(self.clone().request(text.clone()));
                // A list keeps its id until it is answered.
                let may_close = message.is_modern() && message.method.list_key().is_none();
                modern.extend(message.id.filter(|_| may_close).map(|id| (key_of(id), request)));
            } else if message.method_name == "notifications/cancelled"
                && let Some(id) = message.params.get("requestId")
                && let Some(request) = modern.remove(&key_of(id))
            {
                request.abort();
            } else if self.post(&message).await.is_ok()
                && message.method_name == INITIALIZED
                && standing.is_empty()
            {
                standing.spawn(self.clone().listen());
            }
        }
        while requests.join_next().await.is_some() {}
    }
}

impl Link {
    pub fn to_http(egress: &Egress, uri: &Uri, credentials: &HeaderMap, max_bytes: usize) -> Self {
        let (link, Ends { outgoing, sorter, stopped }) = Self::new(max_bytes);
        let (egress, uri, credentials) = (egress.clone(), uri.clone(), credentials.clone());
        let remote = Arc::new(Remote {
            egress,
            uri,
            credentials,
            session: Mutex::default(),
            header_arguments: Mutex::default(),
            heard: sorter.heard.clone(),
            max_bytes,
        });
        tokio::spawn(async move {
            tokio::select! {
                () = remote.serve(outgoing) => {}
                _ = stopped => {}
            }
            let all = remote.session.lock().await.headers.clone();
            if all.contains_key(headers::SESSION_ID) {
                let _ = tokio::time::timeout(CLOSE_TIME, remote.send(Verb::DELETE, all, "")).await;
            }
            sorter.tell(Heard::Ended(Ended { cause: "it was closed".to_owned(), code: 0 })).await;
        });
        link
    }
}
