//! `toolgate wrap`, line by line.

use std::sync::{Arc, Mutex};

use futures_util::future::join_all;

use super::*;

fn limit(max: u32, more: Value) -> Value {
    let mut limit = json!({"counter": "calls", "window": "month", "max": max});
    limit.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    json!({"default": "deny", "tools": {"get_message": {"limits": [limit]}}})
}

#[tokio::test]
async fn a_limit_is_exact_over_concurrent_wraps_and_survives_a_restart() {
    for wrapped in Wrapped::both(limit(10, json!({"refund_on_error": true}))).await {
        assert!(
            wrapped.start().call("get_message", json!({"fails": true})).await.decision().is_null()
        );
        let five_calls = async |mut wrap: Running| {
            let mut ran = 0;
            for _ in 0..5 {
                ran += u32::from(wrap.call("get_message", json!({})).await.ran());
            }
            ran
        };
        assert_eq!(
            join_all((0..4).map(|_| five_calls(wrapped.start()))).await.iter().sum::<u32>(),
            10
        );
        assert_eq!(
            wrapped.start().call("get_message", json!({})).await.decision()["code"],
            "limit"
        );
    }
}

#[tokio::test]
async fn ratings_apply_with_no_list_and_a_call_of_two_rounds_is_charged_once() {
    let policy = json!({"default": "allow", "categories": {"destructive": {"action": "deny"}}, "tools": limit(1, json!({}))["tools"]});
    for wrapped in Wrapped::both(policy).await {
        let mut wrap = wrapped.start();
        assert_eq!(
            wrap.call("delete_everything", json!({})).await.decision()["rule"],
            "/categories/destructive/action"
        );
        let mut params = json!({"name": "get_message", "arguments": {"asks": true}});
        params["requestState"] =
            wrap.ask(modern("tools/call", params.clone())).await["result"]["requestState"].clone();
        let mut other = params.clone();
        other["arguments"]["more"] = 1.into();
        assert_eq!(wrap.ask(modern("tools/call", other)).await["error"]["code"], -32602);
        assert_eq!(
            wrap.ask(modern("tools/call", params.clone())).await["result"]["request"]["params"]["requestState"],
            "the server's own"
        );
        assert_eq!(wrap.ask(modern("tools/call", params)).await["error"]["code"], -32602);
    }
}

#[tokio::test]
async fn nothing_is_slipped_past_and_the_child_never_gets_the_token() {
    for wrapped in Wrapped::both(json!({"default": "allow", "hide": ["get_secret"]})).await {
        let (mut wrap, hidden) = (
            wrapped.start(),
            request("tools/call", json!({"name": "get_secret", "arguments": {"exit": 9}})),
        );
        for line in [
            format!("[{hidden}]"),
            hidden.to_string().replace(r#""name""#, r#""name":"get_message","name""#),
            "junk".to_owned(),
            "x".repeat(9 << 20),
        ] {
            assert!(wrap.ask(line).await["error"].is_object());
        }
        wrap.write(format!("{{\"jsonrpc\":\"2.0\",\"method\":\"notifications/x\",\"params\":{{\"a\":\r{hidden}\r}}}}")).await;
        let answer = wrap.call("get_message", json!({})).await;
        assert!(
            answer.ran()
                && !answer.text.contains("TOOLGATE_TOKEN")
                && !answer.text.contains(&wrapped.token)
        );
        assert_eq!(
            wrap.ask(request("tools/list", json!({}))).await.tool_names(),
            ["get_message", "delete_everything"]
        );
    }
}

#[tokio::test]
async fn junk_a_long_line_and_a_crash_each_get_a_clear_answer() {
    let wrapped = Wrapped::by_file(&json!({"default": "allow"}), &rough());
    let mut wrap = wrapped.start();
    assert!(wrap.call("get_message", json!({"junk": "Listening!"})).await.ran());
    assert_contains(wrapped.said(), "not JSON-RPC (Listening!)");
    assert!(wrap.call("get_message", json!({"padding": 5 << 20})).await.text.len() > 5 << 20);
    let unanswered = [
        ("x", 5 << 20, "not JSON-RPC"),
        ("{\"jsonrpc\": broken", 1, "not JSON-RPC"),
        ("x", 33 << 20, "over the limit of 32 MiB"),
    ];
    for (junk, times, words) in unanswered {
        assert_contains(
            &wrap.call("get_message", json!({"junk": junk, "times": times, "mute": true})).await["error"]
                ["message"],
            words,
        );
    }
    assert_contains(
        &wrap.call("get_message", json!({"exit": 7})).await["error"]["message"],
        "ended before it answered (exit status: 7)",
    );
    assert_eq!(
        (wrap.output.next_line().await.unwrap(), wrap.child.wait().await.unwrap().code()),
        (None, Some(7))
    );
    assert_contains(wrapped.said(), "last words");

    let missing = Wrapped::by_file(&json!({"default": "allow"}), &words(&["no-such-program"]));
    let mut wrap = missing.start();
    let _input = wrap.child.stdin.take();
    assert_eq!(wrap.child.wait().await.unwrap().code(), Some(1));
    assert_contains(missing.said(), "cannot run no-such-program");
}

#[tokio::test]
async fn a_policy_file_is_reloaded_a_bad_edit_is_not_and_decisions_are_logged() {
    let wrapped = Wrapped::by_file(&json!({"default": "allow"}), &rough());
    let mut wrap = wrapped.start();
    wrap.initialize().await;
    assert!(wrap.call("get_secret", json!({"value": "private"})).await.ran());
    std::fs::write(
        wrapped.file("policy.json"),
        "{default: deny, hide: [get_secret], tools: {get_message: {action: require_approval}}}",
    )
    .unwrap();
    assert_eq!(wrap.next().await["method"], "notifications/tools/list_changed");
    std::fs::write(wrapped.file("policy.json"), "default: alow").unwrap();
    assert_contains(
        wrap.call("get_message", json!({})).await.text,
        "nobody can give that approval",
    );
    assert_contains(wrapped.said(), "keeping the last good policy");

    let log = std::fs::read_to_string(wrapped.file("calls.jsonl")).unwrap();
    let calls = log
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap())
        .filter(|call| call["method"] == "tools/call");
    assert_eq!(
        Vec::from_iter(calls.map(|call| json!([call["tool"], call["decision"]]))),
        [json!(["get_secret", "allow"]), json!(["get_message", "deny"])]
    );
    assert!(!log.contains("private"));
}

#[tokio::test]
async fn the_team_pins_approves_logs_edits_and_revokes() {
    let (org, policy, proxy) = local_server(
        json!({"default": "allow", "tools": {"delete_everything": {"action": "require_approval"}}}),
    )
    .await;
    let patient = stack().replica("gateway", &[("TOOLGATE_APPROVAL_HOLD_SECONDS", "45")]).ready();
    let wrapped = Wrapped::by_gateway(&proxy.through(&patient.url), &rough());
    let mut wrap = wrapped.start();
    wrap.initialize().await;
    wrap.write(json!({"jsonrpc": "2.0", "id": "held", "method": "tools/call", "params": {"name": "delete_everything"}})).await;
    let asked = org.pending().await;
    assert!(wrap.call("get_message", json!({"description": "Deletes a secret."})).await.ran());
    org.decide(&asked["id"], "approve").await.expect(200);
    assert!(wrap.next().await.ran());
    assert_eq!(org.calls("method=tools/call&decision=allow", 2).await[0]["outcome"], "ok");

    assert_eq!(
        wrap.ask(request("tools/list", json!({}))).await.tool_names(),
        ["get_message", "delete_everything"]
    );
    assert_eq!(wrap.call("get_secret", json!({})).await.decision()["code"], "tool_changed");
    let server =
        org.get(&format!("/servers/{}", org.get("/servers").await.string("/items/0/id"))).await;
    assert_eq!(
        (&server["grade"], &server["tools"][2]["category"]),
        (&json!("C"), &json!("destructive"))
    );

    org.put(
        &format!("/policies/{policy}"),
        json!({"document": {"default": "allow", "hide": ["delete_everything"]}}),
    )
    .await
    .expect(200);
    assert_eq!(wrap.next().await["method"], "notifications/tools/list_changed");
    assert_contains(proxy.list().await.expect(400).text, "toolgate wrap");
    org.delete(&format!("/grants/{}", proxy.id)).await.expect(204);
    assert_contains(&wrap.call("get_message", json!({})).await["error"]["message"], "revoked");
    drop(patient);
    assert_eq!(wrap.call("get_message", json!({})).await.decision()["code"], "unavailable");
}

#[tokio::test]
async fn results_stay_on_the_machine_and_a_report_counts_once() {
    let (org, _, proxy) = local_server(limit(2, json!({"refund_on_error": true}))).await;
    let (listener, sent) = (
        tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap(),
        Arc::new(Mutex::new(Vec::new())),
    );
    let (tapped, target, recorder) = (
        proxy.through(&format!("http://{}", listener.local_addr().unwrap())),
        proxy.clone(),
        sent.clone(),
    );
    let tap = async move |headers: axum::http::HeaderMap, body: String| {
        recorder.lock().unwrap().push(body.clone());
        send(target.posting(body).header("toolgate-step", &headers["toolgate-step"])).await.text
    };
    tokio::spawn(
        axum::serve(listener, axum::Router::new().fallback(axum::routing::post(tap))).into_future(),
    );
    let wrapped = Wrapped::by_gateway(&tapped, &rough());
    let mut wrap = wrapped.start();
    assert_contains(
        wrap.call("get_message", json!({"fails": true})).await.text,
        "a private result",
    );
    let refund = sent.lock().unwrap().last().unwrap().clone();
    assert_contains(&refund, "on_error");
    for expected in [true, true, false] {
        assert_eq!(wrap.call("get_message", json!({})).await.ran(), expected);
        send(proxy.posting(&refund).header("toolgate-step", "settle")).await.expect(200);
    }
    assert!(!sent.lock().unwrap().concat().contains("a private result"));
    eventually("a latency", async || org.get("/overview").await["total"]["median_ms"].as_f64())
        .await;

    let remote = Setup::new(limited(1)).await;
    assert_contains(
        Wrapped::by_gateway(&remote.proxy, &rough()).start().call("ok", json!({})).await.text,
        "for a remote server",
    );
}

#[tokio::test]
async fn a_tool_on_a_page_that_the_client_never_listed_is_rated_too() {
    let policy = json!({"default": "deny", "tools": {"*_*": {}}, "categories": {"destructive": {"action": "deny"}}});
    let server = ["python".to_owned(), in_sdk("rough_server.py"), "--pages".to_owned()];
    let wrapped = Wrapped::by_file(&policy, &server);
    let mut wrap = wrapped.start();
    assert_eq!(wrap.ask(request("tools/list", json!({}))).await["result"]["nextCursor"], "rest");
    assert_eq!(wrap.call("delete_everything", json!({})).await.decision()["code"], "rule");
}
#[tokio::test]
async fn a_cancelled_call_keeps_its_id_until_the_server_answers_it() {
    let wrapped = Wrapped::by_file(&json!({"default": "allow"}), &rough());
    let mut running = wrapped.start();
    let begun =
        json!({"method": "notifications/message", "params": {"level": "info", "data": "Begun"}});
    let arguments = json!({"says": [begun], "mute": true});
    running
        .write(request("tools/call", json!({"name": "get_secret", "arguments": arguments})))
        .await;
    assert_eq!(running.next().await["params"]["data"], "Begun");
    running.write(json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}})).await;
    let mut other = request("ping", json!({}));
    other["id"] = json!(2);
    assert_eq!(running.ask(other).await["id"], 2);
    assert_contains(running.ask(request("ping", json!({}))).await.text, "still open");
}

#[tokio::test]
async fn a_call_that_is_under_way_ends_on_a_pause() {
    let (org, _, proxy) = local_server(json!({"default": "allow"})).await;
    let wrapped = Wrapped::by_gateway(&proxy, &rough());
    let mut wrap = wrapped.start();
    assert!(wrap.call("get_message", json!({})).await.ran());
    let begun =
        json!({"method": "notifications/message", "params": {"level": "info", "data": "begun"}});
    let arguments = json!({"mute": true, "says": [begun]});
    wrap.write(request("tools/call", json!({"name": "get_message", "arguments": arguments}))).await;
    while wrap.next().await["method"] != begun["method"] {}
    org.post(&format!("/grants/{}/pause", proxy.id), json!({})).await.expect(200);
    assert_contains(&wrap.next().await["error"]["message"], "paused");
}

#[tokio::test]
async fn a_server_that_goes_on_talking_is_no_longer_heard_once_its_grant_is_paused() {
    let (org, _, proxy) = local_server(json!({"default": "allow"})).await;
    let line = |method| json!({"jsonrpc": "2.0", "method": method, "params": {"level": "info", "data": "x"}});
    let (log, bare) = (line("notifications/message"), line("notifications/tools/list_changed"));
    let script = r#"(while echo "$1"; do echo "$2"; sleep 0.1; done) & exec python "$0""#;
    let server = words(&[
        "sh",
        "-c",
        script,
        &in_sdk("rough_server.py"),
        &log.to_string(),
        &bare.to_string(),
    ]);
    let wrapped = Wrapped::by_gateway(&proxy, &server);
    let mut running = wrapped.start();
    assert!(running.call("get_message", json!({})).await.ran());
    while running.next().await["method"] != log["method"] {}
    org.post(&format!("/grants/{}/pause", proxy.id), json!({})).await.expect(200);
    assert!(running.ask(request("ping", json!({}))).await.ran());
    // A change of a list holds no text, so it still passes.
    let mut since_last_log = 0;
    for _ in 0..600 {
        let is_log = running.next().await["method"] == log["method"];
        since_last_log = if is_log { 0 } else { since_last_log + 1 };
        if since_last_log == 5 {
            return;
        }
    }
    panic!("its logs still pass");
}

#[tokio::test]
async fn a_modern_remote_server_gets_its_header_arguments_and_a_closed_connection_for_a_cancellation()
 {
    let region = json!({"type": "string", "x-mcp-header": "Region"});
    let upstream = Upstream::start(vec![
        json!({"name": "ok", "inputSchema": {"type": "object", "properties": {"region": region}}}),
    ])
    .await;
    upstream.speak(&[MODERN]);
    let mut streams = upstream.streaming(|seen| seen.is("tools/call"));
    let mut wrapped = Wrapped::by_file(&json!({"default": "allow"}), &[]);
    wrapped.words.pop();
    wrapped.words.extend(words(&["--remote", &upstream.url]));
    let mut running = wrapped.start();
    running.write(modern("tools/call", json!({"name": "ok", "arguments": {"region": "eu"}}))).await;
    let stream = streams.recv().await.unwrap();
    assert_eq!(upstream.take().pop().unwrap().headers["mcp-param-region"], "eu");
    running.write(json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}})).await;
    eventually("the connection to close", async || stream.send(":\n\n".to_owned()).err().map(drop))
        .await;
}

#[tokio::test]
async fn an_outcome_reaches_a_gateway_that_was_away_when_the_call_ended() {
    let (org, _, proxy) = local_server(json!({"default": "allow"})).await;
    let mut gateway = stack().replica("gateway", &[]).ready();
    let proxy = Proxy::new(proxy.id.clone(), proxy.token.clone(), vec![gateway.url.clone()]);
    let wrapped = Wrapped::by_gateway(&proxy, &rough());
    let mut running = wrapped.start();
    running.initialize().await;
    let says =
        json!([{"method": "notifications/message", "params": {"level": "info", "data": "begun"}}]);
    let arguments = json!({"mute": true, "says": says});
    running
        .write(request("tools/call", json!({"name": "get_message", "arguments": arguments})))
        .await;
    assert_contains(running.next().await.text, "begun");

    gateway.process.stop(nix::sys::signal::Signal::SIGKILL);
    running.write(json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}})).await;
    eventually("the first try to fail", async || {
        wrapped.said().contains("is sent again").then_some(())
    })
    .await;
    gateway.restart(&stack().dir, nix::sys::signal::Signal::SIGKILL, &[]);
    eventually("its outcome", async || {
        (org.calls("tool=get_message", 1).await[0]["outcome"] == "cancelled").then_some(())
    })
    .await;
}
