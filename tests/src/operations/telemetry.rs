//! Traces, metrics and logs, as their collectors get them.

use std::sync::Mutex;

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use prost::Message;
use toolgate_core::token::hex;

use super::*;

const TRACES: [&str; 2] = ["0af7651916cd43dd8448eb211c80319c", "4bf92f3577b34da6a3ce929d0e0e4736"];
const PARENT: &str = "b7ad6b7169203331";

#[tokio::test(flavor = "multi_thread")]
async fn a_call_is_traced_counted_and_logged_with_nothing_private() {
    let (listener, exports) = (
        tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap(),
        Arc::new(Mutex::new(Vec::new())),
    );
    let (collector, kept, scraped) = (
        format!("http://{}", listener.local_addr().unwrap()),
        exports.clone(),
        format!("127.0.0.1:{}", free_port()),
    );
    let collect = async move |body: bytes::Bytes| {
        kept.lock().unwrap().push(ExportTraceServiceRequest::decode(body).unwrap())
    };
    tokio::spawn(
        axum::serve(
            listener,
            axum::Router::new().route("/v1/traces", axum::routing::post(collect)),
        )
        .into_future(),
    );
    let settings = [
        ("TOOLGATE_OTLP_ENDPOINT", &*collector),
        ("TOOLGATE_METRICS_LISTEN", &scraped),
        ("TOOLGATE_LOG_FORMAT", "json"),
        ("TOOLGATE_LOG", "info,calls=debug"),
    ];
    let (mut gateway, setup) =
        (stack().replica("gateway", &settings).ready(), Setup::new(limited(1)).await);
    let (proxy, contexts) =
        (setup.proxy.through(&gateway.url), TRACES.map(|trace| format!("00-{trace}-{PARENT}-01")));

    let mut call =
        request("tools/call", json!({"name": "ok", "arguments": {"note": "a private value"}}));
    assert!(send(proxy.posting(&call).header("traceparent", &contexts[0])).await.ran());
    call["params"]["_meta"]["traceparent"] = contexts[1].clone().into();
    let refused = proxy.post(&call).await.decision()["call_id"].as_str().unwrap().to_owned();
    for number in 0..20 {
        proxy.call(&format!("tool{number}"), json!({})).await;
        proxy.post(request(&format!("method{number}"), json!({}))).await;
    }
    let metrics = send(client().get(format!("http://{scraped}/metrics"))).await.expect(200).text;
    assert_contains(
        &metrics,
        r#"toolgate_calls_total{method="tools/call",code="limit",outcome="refused"} 1"#,
    );
    assert_eq!(metrics.lines().filter(|line| line.starts_with("toolgate_calls_total")).count(), 4);
    send(client().get(format!("{}/metrics", gateway.url))).await.expect(404);

    tokio::task::block_in_place(|| gateway.process.stop(Signal::SIGTERM));
    let (exports, log) = (exports.lock().unwrap(), gateway.process.output());
    let spans = Vec::from_iter(
        exports
            .iter()
            .flat_map(|export| &export.resource_spans)
            .flat_map(|resource| &resource.scope_spans)
            .flat_map(|scope| &scope.spans),
    );
    let [allowed, limited] =
        TRACES.map(|trace| *spans.iter().find(|span| hex(&span.trace_id) == trace).unwrap());
    for span in [allowed, limited] {
        assert_eq!(
            (&*span.name, span.kind, hex(&span.parent_span_id)),
            ("tools/call ok", 2, PARENT.to_owned())
        );
        assert!(
            ["mcp.method.name", "gen_ai.tool.name", "jsonrpc.request.id"]
                .iter()
                .all(|key| span.attributes.iter().any(|attribute| attribute.key == *key))
        );
    }
    assert_eq!(
        setup.upstream.take()[0].headers["traceparent"],
        format!("00-{}-{}-01", TRACES[0], hex(&allowed.span_id))
    );
    assert!(
        format!("{limited:?}").contains(&refused) && format!("{limited:?}").contains("error.type")
    );
    assert!(
        log.lines()
            .map(|line| serde_json::from_str::<Value>(line).unwrap())
            .any(|line| line["call_id"] == *refused && line["code"] == "limit")
    );
    let everything = format!("{exports:?}{metrics}{log}");
    assert!(
        ["a private value", &proxy.token, UPSTREAM_CREDENTIAL]
            .iter()
            .all(|secret| !everything.contains(secret))
    );
}
