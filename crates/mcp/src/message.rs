//! One message from a client, read strictly: what could be read two ways is refused.

use std::borrow::Cow;

use toolgate_core::json::{Document, Json, Kind, Object, Problem, Rules};
use toolgate_core::text::{fold_name, printable};

use crate::rpc::{Fault, INVALID_PARAMS, INVALID_REQUEST, PARSE_ERROR};
use crate::{MODERN_VERSION, Method, keys, meta};

pub(crate) const ENVELOPE_KEYS: &[&str] = &["jsonrpc", "id", "method", "params", "result", "error"];
const PARAMS_KEYS: &[&str] = &[
    "name",
    "arguments",
    "_meta",
    "uri",
    "cursor",
    "ref",
    "taskId",
    "task",
    "requestState",
    "inputResponses",
    "notifications",
];

/// Ids, methods and tool names are repeated in replies, logs and sealed state.
const MAX_NAME_BYTES: usize = 1024;

#[derive(Debug)]
pub struct Message<'a> {
    pub text: &'a str,
    /// Present for a request or an answer.
    pub id: Option<Json<'a>>,
    pub method: Method,
    /// Empty for an answer.
    pub method_name: Cow<'a, str>,
    /// `params`, or an answer's `result`.
    pub params_json: Json<'a>,
    pub params: Object<'a>,
    pub meta: Object<'a>,
    /// The tool, prompt, resource or task that the request is about.
    pub subject: Option<Cow<'a, str>>,
    /// A tool call's arguments.
    pub arguments_json: Json<'a>,
    pub arguments: Object<'a>,
}

/// A message that was refused, with its id where that could be trusted.
#[derive(Debug)]
pub struct Unreadable<'a> {
    pub id: Option<Json<'a>>,
    pub fault: Fault,
}

fn invalid(message: impl Into<String>) -> Fault {
    Fault::new(INVALID_REQUEST, message)
}

fn bad_params(message: impl Into<String>) -> Fault {
    Fault::new(INVALID_PARAMS, message)
}

impl<'a> Message<'a> {
    pub fn read(bytes: &'a [u8], max_depth: usize) -> Result<Self, Unreadable<'a>> {
        let anonymous = |fault| Unreadable { id: None, fault };
        let mut document = Document::parse(bytes, Rules::strict(max_depth)).map_err(|error| {
            anonymous(match error.problem {
                Problem::RepeatedKey(_) | Problem::TooDeep(_) => {
                    invalid(format!("The message is refused: {error}."))
                }
                _ => Fault::new(PARSE_ERROR, format!("The message is not valid JSON: {error}.")),
            })
        })?;
        let root = document.root();
        let envelope = document.take_object(root).ok_or_else(|| {
            anonymous(invalid(match root.kind() {
                Kind::Array => "Batches are not accepted. Send one message in each request.",
                _ => "A message must be a JSON object.",
            }))
        })?;
        unambiguous(&envelope, ENVELOPE_KEYS).map_err(anonymous)?;
        let id = envelope.get("id");
        // An answer to a request that the client couldn't read is the one place for a null id.
        let is_null_answer = envelope.get("error").is_some() && envelope.present("id").is_none();
        if !is_null_answer && !id.is_none_or(is_valid_id) {
            return Err(anonymous(invalid(format!(
                "An id must be an integer or a string, of at most {MAX_NAME_BYTES} bytes."
            ))));
        }
        Self::from_envelope(&mut document, &envelope).map_err(|fault| Unreadable { id, fault })
    }

    fn from_envelope(document: &mut Document<'a>, envelope: &Object<'a>) -> Result<Self, Fault> {
        if envelope.string("jsonrpc").as_deref() != Some("2.0") {
            return Err(invalid("A message must have \"jsonrpc\": \"2.0\"."));
        }
        let (method, method_name) = classify(envelope)?;
        let text = document.text();
        let mut object = |value: Option<Json<'a>>, name: &str| match value {
            None => Ok((Json::EMPTY_OBJECT, Object::default())),
            Some(value) => match document.take_object(value) {
                Some(object) => Ok((value, object)),
                None => Err(bad_params(format!("`{name}` must be an object."))),
            },
        };
        let payload = if method == Method::Answer { "result" } else { "params" };
        let (params_json, params) = object(envelope.present(payload), payload)?;
        unambiguous(&params, if method == Method::Answer { &["_meta"] } else { PARAMS_KEYS })?;
        let (_, meta) = object(params.present("_meta"), "_meta")?;
        unambiguous(&meta, &[meta::PROTOCOL_VERSION, meta::RELATED_TASK])?;
        for (holder, key, known) in [
            (&meta, meta::RELATED_TASK, &["taskId"][..]),
            (&params, if method == Method::Complete { "ref" } else { "" }, &["type"]),
            (
                &params,
                if method == Method::Listen { "notifications" } else { "" },
                &["taskIds", "resourceSubscriptions"],
            ),
        ] {
            unambiguous(&object(holder.present(key).filter(|_| !key.is_empty()), key)?.1, known)?;
        }
        let (arguments_json, arguments) = object(
            params.present("arguments").filter(|_| method == Method::CallTool),
            "arguments",
        )?;
        let subject = method.subject_key().map(|key| subject(&params, key)).transpose()?;
        let id = envelope.get("id");
        Ok(Self {
            text,
            id,
            method,
            method_name,
            params_json,
            params,
            meta,
            subject,
            arguments_json,
            arguments,
        })
    }

    /// Whether the sender waits for a response.
    pub fn is_request(&self) -> bool {
        !matches!(self.method, Method::Notification | Method::Answer)
    }

    /// The revision named in `_meta`, as modern requests do.
    pub fn stated_version(&self) -> Option<Cow<'a, str>> {
        self.meta.string(meta::PROTOCOL_VERSION)
    }

    pub fn is_modern(&self) -> bool {
        self.stated_version().is_some_and(|version| &*version >= MODERN_VERSION)
    }

    /// What makes this a later round of a request.
    pub fn request_state(&self) -> Option<Json<'a>> {
        self.params.present("requestState").filter(|_| self.method.may_take_rounds())
    }

    pub fn tool(&self) -> Option<&str> {
        self.subject.as_deref().filter(|_| self.method == Method::CallTool)
    }
}

fn is_valid_id(id: Json<'_>) -> bool {
    let is_integer = id.kind() == Kind::Number && !id.raw().contains(['.', 'e', 'E']);
    (is_integer || id.kind() == Kind::String) && id.raw().len() <= MAX_NAME_BYTES
}

fn unambiguous(object: &Object<'_>, known: &[&str]) -> Result<(), Fault> {
    match keys::ambiguous(object, known) {
        Some(key) => Err(invalid(format!(
            "The key \"{}\" could be taken for another that differs from it only in case or separators.",
            printable(key, 60)
        ))),
        None => Ok(()),
    }
}

fn classify<'a>(envelope: &Object<'a>) -> Result<(Method, Cow<'a, str>), Fault> {
    let has = |key| envelope.get(key).is_some();
    if !has("method") {
        let is_answer =
            has("result") != has("error") && !has("params") && (has("id") || has("error"));
        return if is_answer {
            Ok((Method::Answer, Cow::Borrowed("")))
        } else {
            Err(invalid("A message needs a `method`, or an `id` with either `result` or `error`."))
        };
    }
    if has("result") || has("error") {
        return Err(invalid("A message can't have both a `method` and a `result` or `error`."));
    }
    let name = envelope.string("method").filter(|name| (1..=MAX_NAME_BYTES).contains(&name.len()));
    let name = name.ok_or_else(|| {
        invalid(format!("`method` must be a string of 1 to {MAX_NAME_BYTES} bytes."))
    })?;
    let shown = || printable(&name, 60);
    let method = match Method::of_request(&name) {
        _ if !has("id") && name.starts_with("notifications/") => Method::Notification,
        _ if !has("id") => {
            return Err(invalid(format!("`{}` is a request, so it needs an `id`.", shown())));
        }
        Method::Unknown if Method::of_request(&fold_name(&name)) != Method::Unknown => {
            return Err(invalid(format!(
                "The method `{}` only resembles `{}`.",
                shown(),
                fold_name(&name)
            )));
        }
        method => method,
    };
    Ok((method, name))
}

fn subject<'a>(params: &Object<'a>, key: &str) -> Result<Cow<'a, str>, Fault> {
    let subject = params
        .string(key)
        .ok_or_else(|| bad_params(format!("`params.{key}` must be a string.")))?;
    if key == "name" && subject.len() > MAX_NAME_BYTES {
        return Err(bad_params(format!(
            "`params.name` is longer than the limit of {MAX_NAME_BYTES} bytes."
        )));
    }
    Ok(subject)
}
