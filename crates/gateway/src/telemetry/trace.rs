//! A call's span, by OpenTelemetry's conventions for MCP.

use std::collections::HashMap;
use std::sync::OnceLock;

use http::HeaderMap;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{SpanKind, Status, TraceContextExt, Tracer};
use opentelemetry::{Context, KeyValue};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::SdkTracer;
use toolgate_core::clock::{self, DateTime};
use toolgate_core::ids::{CallId, GrantId};
use toolgate_core::text::printable;
use toolgate_engine::Summary;
use toolgate_engine::ledger::{NAME_LOGGED, Outcome};
use toolgate_mcp::{Method, headers};
use toolgate_policy::Code;

static TRACER: OnceLock<SdkTracer> = OnceLock::new();

pub fn trace_with(tracer: SdkTracer) {
    TRACER.get_or_init(|| tracer);
}

pub(super) struct CallSpan(Context);

/// What a span needs from the moment that its request arrived.
pub(super) struct SpanStart {
    at: DateTime,
    carrier: HashMap<String, String>,
    protocol_version: Option<String>,
}

impl SpanStart {
    pub fn new(all: &HeaderMap) -> Option<Box<Self>> {
        TRACER.get()?;
        let text = |name: &str| Some(all.get(name)?.to_str().ok()?.to_owned());
        let carrier = Summary::TRACE_KEYS
            .into_iter()
            .filter_map(|key| Some((key.to_owned(), text(key)?)))
            .collect();
        Some(Box::new(Self {
            at: clock::now(),
            carrier,
            protocol_version: text(headers::PROTOCOL_VERSION.as_str()),
        }))
    }

    /// `_meta` comes first: a header may only be the transport's own span.
    fn parent(&self, summary: &Summary) -> Context {
        let in_meta: HashMap<_, _> =
            summary.trace.iter().map(|(key, value)| ((*key).to_owned(), value.clone())).collect();
        let carrier = if in_meta.is_empty() { &self.carrier } else { &in_meta };
        TraceContextPropagator::new().extract_with_context(&Context::new(), carrier)
    }
}

impl CallSpan {
    pub fn begin(start: &SpanStart, summary: &Summary) -> Option<Box<Self>> {
        let tracer = TRACER
            .get()
            .filter(|_| summary.method.is_some_and(|method| method != Method::Answer))?;
        let parent = start.parent(summary);
        let builder = tracer.span_builder("").with_kind(SpanKind::Server).with_start_time(start.at);
        let context = parent.with_span(builder.start_with_context(tracer, &parent));
        let span = context.span();
        if span.is_recording() {
            let text = |text: &str| printable(text, NAME_LOGGED).into_owned();
            let name = summary.name.as_deref();
            span.update_name(text(
                &Vec::from_iter([&*summary.method_name].into_iter().chain(name)).join(" "),
            ));
            let id = summary
                .id
                .as_ref()
                .map(|id| serde_json::from_str(id).unwrap_or_else(|_| id.clone()));
            let attributes = [
                ("mcp.method.name", Some(&*summary.method_name)),
                ("mcp.protocol.version", start.protocol_version.as_deref()),
                ("jsonrpc.request.id", id.as_deref()),
                ("gen_ai.operation.name", summary.tool().map(|_| "execute_tool")),
                ("gen_ai.tool.name", summary.tool()),
                ("gen_ai.prompt.name", name.filter(|_| summary.tool().is_none())),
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

    pub fn headers(&self) -> HeaderMap {
        let mut carrier = HashMap::new();
        TraceContextPropagator::new().inject_context(&self.0, &mut carrier);
        carrier.retain(|_, value| !value.is_empty());
        HeaderMap::try_from(&carrier).unwrap_or_default()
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
