//! The demo server's side of MCP: both eras, with no sessions.

use std::sync::{Arc, Mutex, PoisonError};

use axum::Router;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use bytes::Bytes;
use serde_json::{Value, json};
use toolgate_core::token::{TokenHash, bearer};
use toolgate_mcp::rpc::{self, Fault};
use toolgate_mcp::{LEGACY_VERSIONS, MODERN_VERSION, Message, Method, headers, meta};

use super::journal::{Journal, tools};

struct Demo {
    journal: Mutex<Journal>,
    credential: TokenHash,
}

pub fn router(journal: Journal, credential: &str) -> Router {
    let demo = Demo { journal: Mutex::new(journal), credential: TokenHash::of(credential) };
    Router::new().route("/mcp", post(serve)).with_state(Arc::new(demo))
}

async fn serve(State(demo): State<Arc<Demo>>, all: HeaderMap, body: Bytes) -> Response {
    let presented = all.get(header::AUTHORIZATION).and_then(|value| bearer(value.to_str().ok()?));
    // It is open, so that anyone can try it from the catalog, but not to pages or to a stray token.
    if all.contains_key(header::ORIGIN)
        || presented.is_some_and(|token| TokenHash::of(token) != demo.credential)
    {
        return StatusCode::UNAUTHORIZED.into_response();
    }
    let reply = |status, body: String| {
        (status, [(header::CONTENT_TYPE, headers::JSON)], body).into_response()
    };
    let message = match Message::read(&body, 64) {
        Ok(message) if message.is_request() => message,
        Ok(_) => return StatusCode::ACCEPTED.into_response(),
        Err(unreadable) => {
            return reply(StatusCode::BAD_REQUEST, unreadable.fault.reply("null", None));
        }
    };
    let id = message.id.map_or("null", |id| id.raw());
    if let Some(version) = message.stated_version().filter(|version| version != MODERN_VERSION) {
        let data = json!({"supported": [MODERN_VERSION], "requested": version});
        return reply(
            StatusCode::BAD_REQUEST,
            Fault::new(rpc::UNSUPPORTED_VERSION, "Unsupported protocol version")
                .reply(id, Some(data)),
        );
    }
    match demo.answer(&message) {
        Ok(result) => reply(StatusCode::OK, rpc::result_reply(id, &result)),
        Err(fault) if fault.code == rpc::METHOD_NOT_FOUND && message.is_modern() => {
            reply(StatusCode::NOT_FOUND, fault.reply(id, None))
        }
        Err(fault) => reply(StatusCode::OK, fault.reply(id, None)),
    }
}

impl Demo {
    fn answer(&self, message: &Message<'_>) -> Result<Value, Fault> {
        let info = json!({"name": "habit-journal", "version": env!("CARGO_PKG_VERSION")});
        let mut result = match message.method {
            Method::Initialize => {
                let asked = message.params.string("protocolVersion");
                let version =
                    LEGACY_VERSIONS.into_iter().find(|version| asked.as_deref() == Some(version));
                json!({"protocolVersion": version.unwrap_or(LEGACY_VERSIONS[0]), "capabilities": {"tools": {}}, "serverInfo": info})
            }
            Method::Discover => {
                json!({"supportedVersions": [MODERN_VERSION], "capabilities": {"tools": {}}})
            }
            Method::Ping => json!({}),
            Method::ListTools => json!({"tools": tools()}),
            Method::CallTool => self.call(message)?,
            _ => return Err(Fault::new(rpc::METHOD_NOT_FOUND, "Method not found")),
        };
        if message.is_modern() {
            (result["resultType"], result["_meta"]) =
                ("complete".into(), json!({meta::SERVER_INFO: info}));
            if message.method != Method::CallTool {
                (result["ttlMs"], result["cacheScope"]) = (0.into(), "public".into());
            }
        }
        Ok(result)
    }

    fn call(&self, message: &Message<'_>) -> Result<Value, Fault> {
        let tool = message.tool().unwrap_or_default();
        let arguments = message.arguments_json.raw();
        let outcome =
            self.journal.lock().unwrap_or_else(PoisonError::into_inner).call(tool, arguments);
        let outcome = outcome
            .ok_or_else(|| Fault::new(rpc::INVALID_PARAMS, format!("Unknown tool: {tool}")))?;
        let is_error = outcome.is_err();
        let text = outcome.unwrap_or_else(|error| error.to_string());
        Ok(json!({"content": [{"type": "text", "text": text}], "isError": is_error}))
    }
}
