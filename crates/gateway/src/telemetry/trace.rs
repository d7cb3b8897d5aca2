//! A call's span, by OpenTelemetry's conventions for MCP.

use std::collections::HashMap;
use std::sync::OnceLock;

use http::{HeaderMap, HeaderValue};
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{SpanKind, Status, TraceContextExt, Tracer};
use opentelemetry::{Context, KeyValue};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::SdkTracer;
use toolgate_core::ids::{CallId, GrantId};
use toolgate_core::text::printable;
use toolgate_ledger::{NAME_LOGGED, Outcome};
use toolgate_mcp::{Message, Method, headers};
use toolgate_policy::Code;

const CONTEXT_KEYS: [&str; 2] = ["traceparent", "tracestate"];

static TRACER: OnceLock<SdkTracer> = OnceLock::new();

pub fn trace_with(tracer: SdkTracer) {
    TRACER.get_or_init(|| tracer);
}

pub(super) struct CallSpan(Context);

/// `_meta` comes first: a header may only be the transport's own span.
fn parent(all: &HeaderMap, message: &Message<'_>) -> Context {
    let is_in_meta = message.meta.string(CONTEXT_KEYS[0]).is_some();
    let value = |key: &str| {
        if is_in_meta {
            Some(message.meta.string(key)?.into_owned())
        } else {
            Some(all.get(key)?.to_str().ok()?.to_owned())
        }
    };
    let carrier: HashMap<_, _> =
        CONTEXT_KEYS.into_iter().filter_map(|key| Some((key.to_owned(), value(key)?))).collect();
    TraceContextPropagator::new().extract_with_context(&Context::new(), &carrier)
}

impl CallSpan {
    pub fn begin(all: &HeaderMap, message: &Message<'_>) -> Option<Box<Self>> {
        let tracer = TRACER.get().filter(|_| message.method != Method::Answer)?;
        let parent = parent(all, message);
        let context = parent.with_span(
            tracer.span_builder("").with_kind(SpanKind::Server).start_with_context(tracer, &parent),
        );
        let (span, text) = (context.span(), |text: &str| printable(text, NAME_LOGGED).into_owned());
        if span.is_recording() {
            let prompt = message.subject.as_deref().filter(|_| message.method == Method::GetPrompt);
            span.update_name(text(
                &[Some(&*message.method_name), message.tool().or(prompt)]
                    .into_iter()
                    .flatten()
                    .collect::<Vec<_>>()
                    .join(" "),
            ));
            let id = message.id.map(|id| id.as_str().unwrap_or(id.raw().into()));
            let attributes = [
                ("mcp.method.name", Some(&*message.method_name)),
                (
                    "mcp.protocol.version",
                    all.get(headers::PROTOCOL_VERSION).and_then(|version| version.to_str().ok()),
                ),
                ("jsonrpc.request.id", id.as_deref()),
                ("gen_ai.operation.name", message.tool().map(|_| "execute_tool")),
                ("gen_ai.tool.name", message.tool()),
                ("gen_ai.prompt.name", prompt),
                ("network.transport", Some("tcp")),
                ("network.protocol.name", Some("http")),
            ];
            span.set_attributes(
                attributes
                    .into_iter()
                    .filter_map(|(key, value)| Some(KeyValue::new(key, text(value?)))),
            );
        }
        Some(Box::new(Self(context)))
    }

    pub fn propagate(&self, all: &mut HeaderMap) {
        let mut carrier = HashMap::new();
        TraceContextPropagator::new().inject_context(&self.0, &mut carrier);
        for key in CONTEXT_KEYS {
            all.remove(key);
            if let Some(value) = carrier
                .get(key)
                .filter(|value| !value.is_empty())
                .and_then(|value| HeaderValue::try_from(value).ok())
            {
                all.insert(key, value);
            }
        }
    }

    pub fn end(self, call: CallId, grant: GrantId, code: Option<Code>, outcome: Outcome) {
        let span = self.0.span();
        if span.is_recording() {
            span.set_attributes([
                KeyValue::new("toolgate.call.id", call.to_string()),
                KeyValue::new("toolgate.grant.id", grant.to_string()),
                KeyValue::new("toolgate.outcome", outcome.as_str()),
            ]);
            if matches!(
                outcome,
                Outcome::ToolError
                    | Outcome::Error
                    | Outcome::Rejected
                    | Outcome::NotSent
                    | Outcome::Refused
            ) {
                span.set_attribute(KeyValue::new(
                    "error.type",
                    code.map_or(outcome.as_str(), Code::as_str),
                ));
                span.set_status(Status::error(""));
            }
        }
        span.end();
    }
}
