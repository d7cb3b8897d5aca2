//! Log streams.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use opentelemetry_proto::tonic::collector::logs::v1::ExportLogsServiceRequest;

use super::*;

fn events_in(format: &str, body: &str) -> Vec<Value> {
    let lines = body.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    match format {
        "jsonl" => lines.collect(),
        "splunk" => lines
            .inspect(|line| assert!(line["time"].is_number()))
            .map(|line| line["event"].clone())
            .collect(),
        _ => {
            let parsed: ExportLogsServiceRequest = serde_json::from_str(body).unwrap();
            assert!(
                parsed.resource_logs[0].scope_logs[0]
                    .log_records
                    .iter()
                    .all(|record| record.time_unix_nano > 0)
            );
            let records = serde_json::from_str::<Value>(body).unwrap()["resourceLogs"][0]["scopeLogs"][0]["logRecords"].take();
            records
                .as_array()
                .unwrap()
                .iter()
                .map(|record| {
                    serde_json::from_str(record["body"]["stringValue"].as_str().unwrap()).unwrap()
                })
                .collect()
        }
    }
}

#[tokio::test]
async fn a_collector_that_was_down_gets_every_event_in_order_in_each_format() {
    const CALLS: usize = 40;
    let spend = json!({"counter": "private", "window": "day", "max": 1_000_000, "increment_from": "args.amount"});
    let policy = json!({"default": "allow", "tools": {"ok": {"limits": [spend]}}});
    let (Setup { org, proxy, server, .. }, is_down) =
        (&Setup::new(policy).await, Arc::new(AtomicBool::new(true)));
    org.patch(&format!("/servers/{server}"), json!({"record_arguments": true})).await.expect(200);
    let mut collectors = Vec::new();
    for (format, path) in
        [("jsonl", "/"), ("splunk", "/services/collector/event"), ("otlp", "/v1/logs")]
    {
        let (collector, is_down) = (Upstream::start(Vec::new()).await, is_down.clone());
        collector.on(move |_| is_down.load(Ordering::SeqCst).then(|| raw(503, &[], "")));
        let new = json!({"name": format, "format": format, "url": collector.url.replace("/mcp", ""), "headers": {"Authorization": "Splunk s3cret"}});
        org.post("/log-streams", new).await.expect(201);
        collectors.push((format, path, collector));
    }
    for _ in 0..CALLS {
        assert!(proxy.call("ok", json!({"note": "a private value", "amount": 7})).await.ran());
    }
    let made = Vec::from_iter(
        org.calls("", CALLS)
            .await
            .into_iter()
            .map(|call| (call["seq"].as_i64(), call["id"].clone())),
    );
    let until_all = async |what, holds: fn(&Value) -> bool| {
        eventually(what, async || {
            org.get("/log-streams").await.items().iter().all(holds).then_some(())
        })
        .await
    };
    until_all("all to be behind", |stream| {
        stream["behind"].as_u64() > Some(CALLS as u64) && stream["error"].is_string()
    })
    .await;
    assert!(!org.get("/log-streams").await.text.contains("s3cret"));
    is_down.store(false, Ordering::SeqCst);
    until_all("all to catch up", |stream| stream["behind"] == 0).await;

    for (format, path, collector) in collectors {
        let (requests, mut ids) = (collector.take(), BTreeSet::new());
        assert!(requests.iter().all(|seen| seen.target == path
            && seen.headers["authorization"] == "Splunk s3cret"
            && !seen.body.contains("private")));
        let mut events =
            Vec::from_iter(requests.iter().flat_map(|seen| events_in(format, &seen.body)));
        events.retain(|event| ids.insert(event["id"].to_string()));
        let calls = Vec::from_iter(
            events
                .iter()
                .filter(|event| event["type"] == "call")
                .map(|call| (call["seq"].as_i64(), call["id"].clone())),
        );
        assert!(
            calls.len() == CALLS
                && calls.is_sorted_by_key(|call| call.0)
                && made.iter().all(|call| calls.contains(call)),
            "{format}"
        );
        assert_eq!(events.iter().filter(|event| event["type"] == "outcome").count(), CALLS);
        assert_eq!(events[0]["action"], "log_stream.created");
    }
    org.post(
        "/log-streams",
        json!({"name": "Plain", "format": "jsonl", "url": "http://example.com"}),
    )
    .await
    .expect(422);
}

#[tokio::test]
async fn a_new_credential_stays_in_its_header_and_keeps_its_scheme() {
    let (org, collector) = (stack().sign_up().await, Upstream::start(Vec::new()).await);
    let mut visitor = Visitor::signed_in_as(&org).await;
    for (headers, expected) in [
        (json!({"X-Key": "one"}), Some(("x-key", "two"))),
        (
            json!({"Api-Version": "2", "Authorization": "Splunk one"}),
            Some(("authorization", "Splunk two")),
        ),
        (json!({"Api-Version": "2", "X-Key": "one"}), None),
    ] {
        let new =
            json!({"name": "SIEM", "format": "jsonl", "url": collector.url, "headers": headers});
        let stream = org.post("/log-streams", new).await.expect(201).id();
        let page = org.page(&format!("/streams/{stream}")).await;
        let saved = visitor.post(&page, &[("credential", "two")]).await;
        let Some((header, value)) = expected else {
            return assert_contains(saved.expect(422).text, "several headers");
        };
        eventually("a delivery with it", async || {
            let mut deliveries = collector.take().into_iter();
            deliveries.find(|seen| seen.headers.get(header).is_some_and(|own| own == value))
        })
        .await;
    }
}
