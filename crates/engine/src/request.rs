//! What a driver hands the engine, and what is kept of it once it has been read.

use std::sync::Arc;

use bytes::Bytes;
use http::HeaderMap;
use toolgate_core::effort;
use toolgate_core::json::Json;
use toolgate_inspect::Answers;
use toolgate_mcp::message::Unreadable;
use toolgate_mcp::{Message, Method, headers};
use toolgate_policy::{Marks, Refusal};

use crate::ledger::OpenApproval;
use crate::list_change::ListChange;

/// As for any id.
const CANCELLED_ID_BYTES: usize = 1024;
/// Only for finding an id to answer under.
const ANY_DEPTH: usize = 512;

#[derive(Debug, Clone)]
pub enum Transport {
    /// Callers share the server, so its protocol state is sealed to each.
    Http { method: http::Method, headers: HeaderMap },
    /// The server is the caller's own. The session names this run of it, for limits of that scope.
    Stdio { session: String },
    /// The caller runs the server itself, and only asks for a permit: `wrap --url`. It has to say that it
    /// `follows_plans`, or else it would forward arguments and results as they came.
    Delegated { follows_plans: bool },
}

#[derive(Debug, Clone)]
pub struct Request {
    pub(crate) transport: Transport,
    /// `None` for a GET or a DELETE.
    pub(crate) body: Option<Bytes>,
    /// The client's, for the log.
    pub(crate) address: Option<std::net::IpAddr>,
    /// What the caller is told if the call needs approval, where nobody could be asked for it.
    pub(crate) unapprovable: Option<&'static str>,
    /// The approval that it has been waiting for.
    pub(crate) awaited: Option<OpenApproval>,
    /// Why no policy is to be asked.
    pub(crate) undecidable: Option<Refusal>,
    /// Whether a legacy client shows forms, where its session doesn't say.
    pub(crate) offers_forms: Option<bool>,
    /// It repeats a call whose form was closed with no answer.
    pub(crate) was_dismissed: bool,
    pub(crate) learned: Option<Arc<Learned>>,
}

/// What was found out in order to decide it.
#[derive(Debug, Clone, Default)]
pub(crate) struct Learned {
    pub answers: Answers,
    pub marks: Option<Marks>,
}

/// `Ok(None)` for a request with no body.
pub(crate) type Read<'a> = Result<Option<Message<'a>>, Unreadable<'a>>;

/// Spends the effort of this JSON's length. Its values are paid for as they are read.
pub(crate) fn may_be_read(json: &[u8]) -> bool {
    effort::spend(json.len() / 4)
}

pub(crate) fn message_in<'r, 'a>(read: &'r Read<'a>) -> Option<&'r Message<'a>> {
    read.as_ref().ok()?.as_ref()
}

/// The little that later steps need of a message.
#[derive(Debug, Clone, Default)]
pub struct Summary {
    /// A request's, as JSON text.
    pub id: Option<String>,
    /// `None` where there is no readable message.
    pub method: Option<Method>,
    pub method_name: String,
    /// The tool or the prompt.
    pub name: Option<String>,
    pub is_modern: bool,
    /// For a legacy `initialize`, whether the client shows forms.
    pub offers_forms: Option<bool>,
    /// For a cancellation, the id that it names, as JSON text.
    pub cancels: Option<String>,
    /// The lists whose changes a `subscriptions/listen` asks for.
    pub subscribed: Vec<ListChange>,
    /// `traceparent` and `tracestate`, from `_meta`.
    pub trace: Vec<(&'static str, String)>,
}

impl Request {
    pub fn new(transport: Transport, body: Option<Bytes>) -> Self {
        Self {
            transport,
            body,
            address: None,
            unapprovable: None,
            awaited: None,
            undecidable: None,
            offers_forms: None,
            was_dismissed: false,
            learned: None,
        }
    }

    pub fn sent_from(self, address: std::net::IpAddr) -> Self {
        Self { address: Some(address), ..self }
    }

    pub fn address(&self) -> Option<std::net::IpAddr> {
        self.address
    }

    /// For a legacy client. A modern one says so in each request.
    pub fn offering_forms(self, offers_forms: bool) -> Self {
        Self { offers_forms: Some(offers_forms), ..self }
    }

    pub(crate) fn learned(&mut self) -> &mut Learned {
        Arc::make_mut(self.learned.get_or_insert_default())
    }

    pub(crate) fn marks(&self) -> Option<&Marks> {
        self.learned.as_ref()?.marks.as_ref()
    }

    pub(crate) fn forget_marks(&mut self) {
        if self.marks().is_some() {
            self.learned().marks = None;
        }
    }

    pub(crate) fn answers(&self) -> &Answers {
        self.learned
            .as_ref()
            .map_or(toolgate_policy::Situation::default().answers, |learned| &learned.answers)
    }

    /// Has a call that needs approval refused, with this advice.
    pub fn without_approvers(self, advice: &'static str) -> Self {
        Self { unapprovable: Some(advice), ..self }
    }

    pub fn http(&self) -> Option<(&http::Method, &HeaderMap)> {
        match &self.transport {
            Transport::Http { method, headers } => Some((method, headers)),
            Transport::Stdio { .. } | Transport::Delegated { .. } => None,
        }
    }

    /// They are slices of the connection's buffer, which an idle stream would keep from being used again.
    pub(crate) fn forget_headers(&mut self) {
        if let Transport::Http { headers, .. } = &mut self.transport {
            *headers = HeaderMap::new();
        }
    }

    /// So is the body.
    pub(crate) fn copy_body(&mut self) {
        self.body = self.body.as_deref().map(Bytes::copy_from_slice);
    }

    pub(crate) fn may_be_read(&self) -> bool {
        self.body.as_deref().is_none_or(may_be_read)
    }

    pub(crate) fn read(&self, max_depth: usize) -> Read<'_> {
        self.body.as_ref().map(|body| Message::read(body, max_depth)).transpose()
    }

    /// For refusing it under its id without judging it. `None` if the work was stopped.
    pub fn summary(&self) -> Option<Summary> {
        self.may_be_read().then(|| Summary::new(self, &self.read(ANY_DEPTH)))
    }

    pub(crate) fn summary_if_short(&self) -> Summary {
        effort::run_briefly(|| self.summary()).flatten().unwrap_or_default()
    }
}

impl Summary {
    pub const TRACE_KEYS: [&str; 2] = ["traceparent", "tracestate"];

    pub(crate) fn new(request: &Request, read: &Read<'_>) -> Self {
        match (read, request.http()) {
            (Ok(Some(message)), http) => {
                let summary = Self::of(message);
                Self {
                    is_modern: summary.is_modern
                        || http.is_some_and(|(_, all)| headers::is_modern(all)),
                    ..summary
                }
            }
            (Ok(None), http) => {
                let method_name = http.map_or("GET", |(method, _)| method.as_str()).to_owned();
                Self { method_name, ..Self::default() }
            }
            (Err(unreadable), _) => Self {
                id: unreadable.id.map(|id| id.raw().to_owned()),
                method_name: "POST".to_owned(),
                ..Self::default()
            },
        }
    }

    pub fn of(message: &Message<'_>) -> Self {
        let cancelled = || {
            message
                .params
                .get("requestId")
                .filter(|id| id.raw().len() <= CANCELLED_ID_BYTES)
                .unwrap_or(Json::NULL)
        };
        let traced = |key| Some((key, message.meta.string(key)?.into_owned()));
        let is_named = matches!(message.method, Method::CallTool | Method::GetPrompt);
        Self {
            id: message.id.filter(|_| message.is_request()).map(|id| id.raw().to_owned()),
            method: Some(message.method),
            method_name: if message.method == Method::Answer {
                "response"
            } else {
                &message.method_name
            }
            .to_owned(),
            name: message.subject.as_deref().filter(|_| is_named).map(str::to_owned),
            is_modern: message.is_modern(),
            offers_forms: (message.method == Method::Initialize)
                .then(|| crate::confirmation::offers_forms(message))
                .flatten(),
            cancels: (message.method_name == "notifications/cancelled")
                .then(|| cancelled().raw().to_owned()),
            subscribed: ListChange::ALL
                .into_iter()
                .filter(|change| change.is_asked_for_by(message))
                .collect(),
            trace: Self::TRACE_KEYS.into_iter().map_while(traced).collect(),
        }
    }

    pub fn tool(&self) -> Option<&str> {
        self.name.as_deref().filter(|_| self.method == Some(Method::CallTool))
    }

    /// The id and method of a readable request.
    pub fn asked(&self) -> Option<(&str, Method)> {
        self.id.as_deref().zip(self.method)
    }
}
