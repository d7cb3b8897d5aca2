//! Servers as they really are, where the official SDKs forgive them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::harness::*;

const JSON: (&str, &str) = ("content-type", "application/json");

async fn open() -> Setup {
    Setup::new(json!({"default": "allow"})).await
}

#[tokio::test]
async fn discovery_outlasts_a_refused_probe_and_an_unreadable_tool() {
    let huge = tool("huge", &"a".repeat(1 << 20));
    let upstream =
        Upstream::start(vec![tool("ok", ""), json!({"name": 7}), json!(null), huge]).await;
    upstream.on(|seen| seen.is("server/discover").then(|| raw(401, &[], "")));
    let org = stack().sign_up().await;
    let server = org.register(&upstream.url).await;
    assert_eq!(
        (&server["status"], &server["tools"][0]["name"], &server["tools"][1]),
        (&json!("ok"), &json!("ok"), &Value::Null)
    );
    assert_contains(&server.text, "`huge` is over the limit");
    let proxy =
        org.grant(&server.id(), &org.policy(&server.id(), json!({"default": "allow"})).await).await;
    assert_eq!(proxy.list().await.tool_names(), ["ok"]);
}

#[tokio::test]
async fn discovery_outlasts_a_probe_that_is_never_answered() {
    let upstream = Upstream::start(vec![tool("ok", "")]).await;
    let _streams = upstream.streaming(|seen| seen.is("server/discover"));
    let (code, said) = command(&["scan", &upstream.url, "--timeout-seconds", "9", "--json"]).await;
    assert!(code == 0 && said.contains("\"ok\""), "{said}");
}

#[tokio::test]
async fn a_number_that_comes_back_as_a_string_is_delivered_under_the_clients_id() {
    let setup = open().await;
    setup.upstream.on(|seen| {
        Some(reply(
            json!({"jsonrpc": "2.0", "id": seen.json["id"].to_string(), "result": {"content": []}}),
        ))
    });
    let answer = setup.proxy.call("ok", json!({})).await;
    assert!(answer.ran() && answer["id"] == 1, "{}", answer.text);
}

#[tokio::test]
async fn a_balancers_cookie_goes_back_within_its_session_alone() {
    let (Setup { upstream, proxy, .. }, is_second) = (open().await, AtomicBool::new(false));
    upstream.on(move |seen| {
        let cookie = format!(
            "backend={}; Path=/; HttpOnly",
            u8::from(seen.is("initialize") && is_second.swap(true, SeqCst))
        );
        let opened =
            seen.result(json!({"protocolVersion": "2025-11-25", "capabilities": {}})).to_string();
        seen.is("initialize")
            .then(|| raw(200, &[JSON, ("mcp-session-id", "same"), ("set-cookie", &cookie)], opened))
    });
    let sessions = [proxy.initialize().await, proxy.initialize().await];
    for (session, expected) in sessions.iter().zip(["backend=0", "backend=1"]) {
        let call = proxy.posting(request("tools/call", json!({"name": "ok"})));
        assert!(send(call.header("mcp-session-id", session).header("cookie", "own=1")).await.ran());
        let seen = upstream.take().pop().unwrap();
        assert_eq!([&seen.headers["cookie"], &seen.headers["mcp-session-id"]], [expected, "same"]);
    }
    proxy.call("ok", json!({})).await;
    assert!(!upstream.take()[0].headers.contains_key("cookie"));
}

#[tokio::test]
async fn a_quiet_stream_gets_a_comment() {
    let setup = open().await;
    let _streams = setup.upstream.streaming(|seen| seen.is("tools/call"));
    let mut events =
        Events::open(setup.proxy.posting(request("tools/call", json!({"name": "ok"})))).await;
    assert_eq!(events.next_raw().await.unwrap(), ":");
}

#[tokio::test]
async fn discovery_finds_the_tools_that_only_a_capable_client_is_shown() {
    let (upstream, is_capable) = (Upstream::start(Vec::new()).await, Arc::<AtomicBool>::default());
    upstream.on(move |seen| {
        if seen.is("initialize") {
            is_capable.store(
                ["roots", "elicitation"]
                    .iter()
                    .all(|name| seen.json["params"]["capabilities"][name].is_object()),
                SeqCst,
            );
        }
        (seen.is("tools/list") && is_capable.load(SeqCst))
            .then(|| reply(seen.result(json!({"tools": [tool("list_roots", "")]}))))
    });
    assert_eq!(
        stack().sign_up().await.register(&upstream.url).await["tools"][0]["name"],
        "list_roots"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_that_speaks_only_http2_works() {
    let stack = Stack::start(&[]);
    let upstream = Upstream::start(vec![tool("ok", "")]).await;
    for sends_alert in [true, false] {
        let (url, certificate) =
            crate::discovery::behind_tls_offering(&upstream, &["h2"], sends_alert).await;
        let trusting = [("TOOLGATE_CA_FILE", certificate.path().to_str().unwrap())];
        let [control, gateway] =
            ["control-plane", "gateway"].map(|plane| stack.replica(plane, &trusting).ready());
        let org = Org::sign_up(&control.url, vec![gateway.url.clone()]).await;
        let server = org.register(&url).await.id();
        let proxy = org.grant(&server, &org.policy(&server, limited(9)).await).await;
        assert!(proxy.call("ok", json!({})).await.ran());
        assert_contains(upstream.take().pop().unwrap().target, "https://localhost");
    }
}

#[tokio::test]
async fn only_the_headers_that_an_admin_names_are_passed_and_nobody_names_themselves() {
    let setup = open().await;
    let (org, path) = (&setup.org, format!("/servers/{}", setup.server));
    for name in
        ["Authorization", "Mcp-Session-Id", "cookie", "X_Forwarded_For", "two words", "x_user"]
    {
        org.patch(&path, json!({"pass_headers": [name], "user_header": "X-User"}))
            .await
            .expect(422);
    }
    org.patch(&path, json!({"pass_headers": ["X-Region"], "user_header": "X-User"}))
        .await
        .expect(200);
    let own = org.token_for(&setup.team_url(json!({})).await, "Script").await;
    for (proxy, person) in [(&own, Some(&*org.email)), (&setup.proxy, None)] {
        let call = proxy.posting(request("tools/call", json!({"name": "ok"})));
        assert!(
            send(
                call.header("x-region", "eu")
                    .header("x-user", "boss@example.com")
                    .header("x-other", "1")
            )
            .await
            .ran()
        );
        let headers = setup.upstream.take().pop().unwrap().headers;
        let sent = ["x-region", "x-user", "x-other"]
            .map(|name| headers.get(name).map(|value| value.to_str().unwrap()));
        assert_eq!(sent, [Some("eu"), person, None]);
    }
}
