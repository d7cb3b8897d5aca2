//! The payload of an MCP message. Its own structure, ids and media are left alone, and all else is data.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use toolgate_core::effort;
use toolgate_core::json::{Edits, Json, Kind, Member, Token, quote};

use crate::inspector::Inspector;

const MAX_DEPTH: usize = 32;
const MEMBER_STEPS: usize = 100;

/// What the protocol keeps under a key.
enum Part {
    /// More of its own structure.
    Structure,
    /// The same, under keys of the server's choosing.
    Requests,
    /// An id, a number or one of a few words, which a client has to get as it is.
    Word,
    /// A JSON Schema, whose keys aren't fields.
    Schema,
    Blob,
    Data,
}

fn part(key: &str) -> Option<Part> {
    Some(match key {
        "content"
        | "contents"
        | "resource"
        | "messages"
        | "task"
        | "result"
        | "error"
        | "params"
        | "completion"
        | "annotations"
        | "_meta"
        | "io.modelcontextprotocol/related-task" => Part::Structure,
        "inputRequests" => Part::Requests,
        "type"
        | "role"
        | "resultType"
        | "isError"
        | "mimeType"
        | "level"
        | "method"
        | "mode"
        | "code"
        | "status"
        | "createdAt"
        | "lastUpdatedAt"
        | "lastModified"
        | "ttl"
        | "ttlMs"
        | "cacheScope"
        | "pollInterval"
        | "pollIntervalMs"
        | "progress"
        | "total"
        | "size"
        | "priority"
        | "maxTokens"
        | "hasMore"
        | "progressToken"
        | "taskId"
        | "requestId"
        | "elicitationId"
        | "toolUseId"
        | "io.modelcontextprotocol/subscriptionId" => Part::Word,
        "requestedSchema" | "tools" | "audience" => Part::Schema,
        "blob" => Part::Blob,
        "text" | "structuredContent" | "data" | "message" | "statusMessage" | "uri" | "url"
        | "name" | "title" | "description" | "values" | "logger" | "systemPrompt" | "reason" => {
            Part::Data
        }
        _ => return None,
    })
}

fn is_word(value: Json<'_>) -> bool {
    let is_plain = |text: &str| text.bytes().all(|byte| byte.is_ascii_graphic());
    !matches!(value.kind(), Kind::Array | Kind::Object)
        && value.as_str().is_none_or(|text| is_plain(&text))
}

impl Inspector<'_> {
    /// A `result`, an `error` or the `params` of a request or notification.
    pub fn message<'a>(&mut self, payload: Json<'a>, edits: &mut Edits<'a>) {
        self.structure(payload, 0, edits);
    }

    fn structure<'a>(&mut self, json: Json<'a>, depth: usize, edits: &mut Edits<'a>) {
        if depth > MAX_DEPTH || !effort::spend(json.raw().len() / 4) {
            return self.give_up();
        } else if let Some(elements) = json.elements() {
            return elements
                .take_while(|_| effort::spend(MEMBER_STEPS))
                .for_each(|each| self.structure(each, depth + 1, edits));
        }
        let Some(object) = json.as_object() else { return self.data(json, edits) };
        // A key may repeat, and clients differ in which they read.
        let mut types = object.members().iter().filter(|member| member.key == "type").peekable();
        let is_media = depth > 0
            && types.peek().is_some()
            && types
                .all(|member| matches!(member.value.as_str().as_deref(), Some("image" | "audio")));
        for Member { key, value } in
            object.members().iter().take_while(|_| effort::spend(MEMBER_STEPS))
        {
            let value = *value;
            match part(key) {
                // Clients hand it back unread.
                _ if depth == 0 && key == "requestState" => {}
                _ if is_media && key == "data" && value.kind() == Kind::String => {}
                Some(Part::Structure) => self.structure(value, depth + 1, edits),
                Some(Part::Requests) if value.kind() == Kind::Object => {
                    let requests = value.members().into_iter().flatten();
                    requests.for_each(|request| self.structure(request.value, depth + 1, edits));
                }
                Some(Part::Word) if is_word(value) => {}
                Some(Part::Schema) => self.strings(value, edits),
                Some(Part::Blob) if value.kind() == Kind::String => self.blob(value, edits),
                Some(_) => self.data(value, edits),
                None => self.member(key, value, edits),
            }
        }
    }

    /// One that the protocol doesn't know.
    fn member<'a>(&mut self, key: &str, value: Json<'a>, edits: &mut Edits<'a>) {
        let redacted = self.key(key);
        if let Some(redacted) = &redacted {
            edits.rename(value, quote(redacted));
        }
        let key = redacted.as_deref().unwrap_or(key);
        match value.kind() {
            Kind::String => self.scalar(value, Some(key), edits),
            _ => self.data(value, edits),
        }
        if let Some((value, marker)) = self.field(key, || Some(value)) {
            edits.replace(value, marker);
        }
    }

    fn strings<'a>(&mut self, schema: Json<'a>, edits: &mut Edits<'a>) {
        for token in schema.tokens().take_while(|_| effort::spend(MEMBER_STEPS)) {
            match token {
                Token::Key(key) => key
                    .as_str()
                    .and_then(|name| self.key(&name))
                    .into_iter()
                    .for_each(|redacted| edits.replace(key, quote(&redacted))),
                Token::Value(value) if value.kind() == Kind::String => {
                    self.scalar(value, None, edits)
                }
                Token::Value(_) => {}
            }
        }
    }

    /// A client may hand the model a blob that is text, whatever its type says.
    fn blob<'a>(&mut self, value: Json<'a>, edits: &mut Edits<'a>) {
        let Some(encoded) = value.as_str().filter(|text| effort::spend(text.len())) else { return };
        let Ok(bytes) = STANDARD_NO_PAD.decode(encoded.replace(['\r', '\n', '='], "")) else {
            return self.scalar(value, None, edits);
        };
        let redacted = match str::from_utf8(&bytes) {
            Ok(text) => self.text(text, None).map(String::into_bytes),
            Err(_) if bytes.contains(&0) => None,
            // Text in an older encoding has its secrets in ASCII. As Latin-1, its other bytes come back unchanged.
            Err(_) => self
                .text(&String::from_iter(bytes.iter().copied().map(char::from)), None)
                .map(|text| text.chars().map(|c| u8::try_from(c).unwrap_or(b'?')).collect()),
        };
        if let Some(redacted) = redacted {
            edits.replace(value, quote(&STANDARD.encode(redacted)));
        }
    }
}
