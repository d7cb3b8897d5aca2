//! One message from a server. Its payload isn't judged, so only the outer levels are read strictly.

use std::borrow::Cow;

use http::StatusCode;
use toolgate_core::json::{Document, Json, Kind, Object, Rules};

use crate::keys;
use crate::message::ENVELOPE_KEYS;

const MAX_BATCH: usize = 1000;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ReplyKind<'a> {
    Result,
    Error {
        code: Option<i64>,
    },
    /// A request or a notification, with its method.
    Initiated(Cow<'a, str>),
}

/// An item of a list, after its name.
pub type Named<'a> = (Cow<'a, str>, Json<'a>);

#[derive(Debug)]
pub struct Reply<'a> {
    pub text: &'a str,
    pub id: Option<Json<'a>>,
    pub kind: ReplyKind<'a>,
    names_protocol: bool,
    /// The `result`, `error` or `params`.
    pub payload_json: Json<'a>,
    pub payload: Object<'a>,
}

impl<'a> Reply<'a> {
    /// The messages in a body or an event: one, or several from a 2025-03-26 server. Whatever is
    /// not JSON-RPC is left out.
    pub fn read_all(bytes: &'a [u8]) -> Vec<Self> {
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        let Ok(document) = Document::parse(bytes, Rules::ENVELOPE) else { return Vec::new() };
        let Some(elements) = document.root().elements() else {
            return Vec::from_iter(Self::read(document));
        };
        elements
            .take(MAX_BATCH)
            .filter_map(|element| {
                Self::read(Document::parse(element.raw().as_bytes(), Rules::ENVELOPE).ok()?)
            })
            .collect()
    }

    fn read(mut document: Document<'a>) -> Option<Self> {
        let envelope = document.take_object(document.root())?;
        if keys::ambiguous(&envelope, ENVELOPE_KEYS).is_some() {
            return None;
        }
        let (kind, payload_json) = match (
            envelope.present("method"),
            envelope.present("result"),
            envelope.present("error"),
        ) {
            (Some(method), None, None) => (
                ReplyKind::Initiated(method.as_str()?),
                envelope.present("params").unwrap_or(Json::NULL),
            ),
            (None, None, Some(error)) if error.kind() == Kind::Object => (
                ReplyKind::Error {
                    code: error.get("code").and_then(|code| code.raw().parse().ok()),
                },
                error,
            ),
            (None, _, None) => (ReplyKind::Result, envelope.get("result")?),
            _ => return None,
        };
        let payload = document.take_object(payload_json).unwrap_or_default();
        Some(Self {
            text: document.text(),
            id: envelope.present("id"),
            kind,
            names_protocol: envelope.present("jsonrpc").is_some(),
            payload_json,
            payload,
        })
    }

    pub fn is_response(&self) -> bool {
        !matches!(self.kind, ReplyKind::Initiated(_))
    }

    /// A proxy that gave up on the server may send what looks like its error, and can't say how the call ended.
    pub fn is_from_proxy(&self, status: StatusCode) -> bool {
        status.is_server_error() && !self.names_protocol && self.id.is_none()
    }

    /// Whether this responds to the request with that id, given as JSON text. An error with no id
    /// counts: the server couldn't read the request. So does a number that comes back as a string.
    pub fn answers(&self, id: &str) -> bool {
        let as_string = |json: &str| serde_json::from_str::<String>(json).ok();
        self.is_response()
            && match self.id {
                Some(own) => {
                    own.raw() == id
                        || as_string(own.raw())
                            .is_some_and(|own| own == as_string(id).as_deref().unwrap_or(id))
                }
                None => self.kind != ReplyKind::Result,
            }
    }

    /// A list, and those of its items that have one name. `None` where a client could read another list.
    pub fn named_items(&self, list_key: &str) -> Option<(Json<'a>, Vec<Named<'a>>)> {
        if keys::ambiguous(&self.payload, &[list_key]).is_some() {
            return None;
        }
        let list = self.payload.get(list_key)?;
        let named = |item: Json<'a>| {
            let object = item.as_object()?;
            let names = object.members().iter().filter(|member| member.key == "name").count();
            (names == 1 && keys::ambiguous(&object, &["name"]).is_none())
                .then(|| Some((object.string("name")?, item)))?
        };
        Some((list, list.elements()?.filter_map(named).collect()))
    }
}
