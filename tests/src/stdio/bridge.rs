//! `toolgate bridge`, request by request.

use super::*;

#[tokio::test]
async fn callers_need_the_token_are_kept_apart_and_are_capped() {
    let (_bridge, proxy) = start_bridge(&["--max-sessions", "2"], &rough());
    let initialize = request("initialize", json!({}));
    proxy.with_token("wrong").post(&initialize).await.expect(401);
    send(proxy.posting(&initialize).header("origin", "https://evil.example")).await.expect(403);
    proxy.list().await.expect(400);

    let sessions = [proxy.initialize().await, proxy.initialize().await];
    let (first, second) = (
        in_session(&proxy, &sessions[0], json!({})).await,
        in_session(&proxy, &sessions[1], json!({})).await,
    );
    assert_ne!(first["result"]["pid"], second["result"]["pid"]);
    assert!(!first.text.contains(&proxy.token));
    let listen = |session: &str| {
        Events::open(proxy.request(reqwest::Method::GET).header("mcp-session-id", session))
    };
    let in_use = (listen(&sessions[0]).await, listen(&sessions[1]).await);
    assert_contains(proxy.post(&initialize).await.expect(503).text, "limit of 2 sessions");
    drop(in_use);

    assert_contains(
        in_session(&proxy, &sessions[0], json!({"exit": 7})).await.text,
        "exit status: 7",
    );
    in_session(&proxy, &sessions[0], json!({})).await.expect(404);
    assert_contains(
        in_session(&proxy, &sessions[1], json!({"junk": "x", "times": 5 << 20, "mute": true}))
            .await
            .text,
        "not JSON-RPC",
    );
    assert!(in_session(&proxy, &sessions[1], json!({"junk": "Hello"})).await.ran());
    proxy.initialize().await;
}

#[tokio::test]
async fn a_cancelled_request_for_json_gets_an_error_and_keeps_its_session() {
    let (_bridge, proxy) = start_bridge(&[], &rough());
    let session = proxy.initialize().await;
    let posting = |message| proxy.posting(message).header("mcp-session-id", &session);
    let call = request("tools/call", json!({"name": "get_message", "arguments": {"mute": true}}));
    let mut calling = posting(call).build().unwrap();
    calling.headers_mut().insert("accept", "application/json".parse().unwrap());
    let calling = tokio::spawn(send(reqwest::RequestBuilder::from_parts(client(), calling)));
    let cancel =
        json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}});
    // Nothing says when the call has arrived.
    eventually("the call to end", async || {
        send(posting(cancel.clone())).await.expect(202);
        calling.is_finished().then_some(())
    })
    .await;
    assert_contains(calling.await.unwrap().expect(200).text, "was cancelled");
    assert!(in_session(&proxy, &session, json!({})).await.ran());
}

#[tokio::test]
async fn a_call_whose_child_dies_stays_charged_and_one_whose_tool_fails_is_refunded() {
    let ((_bridge, direct), org) = (start_bridge(&[], &rough()), stack().sign_up().await);
    let server = org.register(&direct.url()).await.id();
    let limit = json!({"counter": "calls", "window": "month", "max": 1, "refund_on_error": true});
    let policy = json!({"default": "allow", "all_tools": {"limits": [limit]}});
    let proxy = org.grant(&server, &org.policy(&server, policy).await).await;
    let call = async |arguments| in_session(&proxy, &proxy.initialize().await, arguments).await;
    let settled = async |count| {
        eventually("the outcomes", async || {
            let calls = org.calls("tool=get_message", count).await;
            calls
                .iter()
                .all(|call| call["outcome"].as_str().is_some_and(|word| word.contains("error")))
                .then_some(())
        })
        .await
    };
    assert_eq!(call(json!({"fails": true})).await["result"]["isError"], true);
    settled(1).await;
    assert_contains(call(json!({"exit": 1})).await.text, "may have acted");
    settled(2).await;
    assert_eq!(call(json!({})).await.decision()["code"], "limit");
}

#[tokio::test]
async fn an_idle_session_ends_with_its_child() {
    let (_bridge, proxy) = start_bridge(&["--idle-seconds", "2"], &rough());
    let session = proxy.initialize().await;
    let pid = in_session(&proxy, &session, json!({})).await["result"]["pid"].clone();
    eventually("the child to end", async || (!is_running(&pid)).then_some(())).await;
    in_session(&proxy, &session, json!({})).await.expect(404);
}

#[tokio::test]
async fn the_longest_idle_session_makes_room_for_a_new_one() {
    let (_bridge, proxy) = start_bridge(&["--max-sessions", "2"], &rough());
    let sessions = [proxy.initialize().await, proxy.initialize().await];
    assert!(in_session(&proxy, &sessions[0], json!({})).await.ran());
    proxy.initialize().await;
    in_session(&proxy, &sessions[1], json!({})).await.expect(404);
    assert!(in_session(&proxy, &sessions[0], json!({})).await.ran());
}
fn as_modern(proxy: &Proxy, arguments: Value) -> reqwest::RequestBuilder {
    let mut call = modern("tools/call", json!({"name": "get_message", "arguments": arguments}));
    call["params"]["_meta"]["io.modelcontextprotocol/clientCapabilities"] =
        json!({"elicitation": {}});
    call["params"]["_meta"]["progressToken"] = json!(7);
    call["params"]["_meta"]["io.modelcontextprotocol/logLevel"] = json!("info");
    let posting = proxy.posting(call).header("mcp-protocol-version", MODERN);
    posting
        .header("accept", "application/json, text/event-stream")
        .header("mcp-method", "tools/call")
        .header("mcp-name", "get_message")
}

#[tokio::test]
async fn calls_that_share_a_child_keep_their_progress_and_outlive_one_that_waits() {
    let (_bridge, proxy) = start_bridge(&[], &rough());
    let progress = json!({"method": "notifications/progress", "params": {"progressToken": "TOKEN", "progress": 1}});
    let question =
        json!({"id": "q", "method": "elicitation/create", "params": {"message": "Which?"}});
    let says = [vec![question], vec![progress.clone(); 100]].concat();
    let waiting = send(as_modern(&proxy, json!({"says": says, "mute": true}))).await;
    assert_contains(waiting.text, "input_required");

    let log =
        json!({"method": "notifications/message", "params": {"level": "info", "data": "Whose?"}});
    let mut other = Events::open(as_modern(&proxy, json!({"says": [log, progress]}))).await;
    assert_eq!(other.next().await.unwrap()["params"]["_meta"]["toolgate/ofAnyCall"], true);
    assert_eq!(other.next().await.unwrap()["params"]["progressToken"], 7);
    assert!(other.next().await.unwrap()["result"]["pid"].is_number());
}

#[tokio::test]
async fn a_question_that_could_be_another_calls_is_put_to_nobody() {
    let (_bridge, proxy) = start_bridge(&[], &rough());
    let progress = json!({"method": "notifications/progress", "params": {"progressToken": "TOKEN", "progress": 1}});
    let mut running =
        Events::open(as_modern(&proxy, json!({"says": [progress], "mute": true}))).await;
    running.next().await.unwrap();
    let question =
        json!({"id": "q", "method": "elicitation/create", "params": {"message": "Whose?"}});
    let answer = send(as_modern(&proxy, json!({"says": [question]}))).await;
    assert!(answer.text.contains("a private result") && !answer.text.contains("input_required"));
}

#[tokio::test]
async fn a_client_that_stops_reading_holds_up_no_other() {
    let (_bridge, proxy) = start_bridge(&[], &rough());
    let params = json!({"progressToken": "TOKEN", "progress": 1, "message": "x".repeat(20_000)});
    let says = vec![json!({"method": "notifications/progress", "params": params}); 350];
    let mut unread = Vec::new();
    for _ in 0..2 {
        unread.push(Events::open(as_modern(&proxy, json!({"says": says, "mute": true}))).await);
    }
    assert_contains(send(as_modern(&proxy, json!({}))).await.text, "a private result");
}

#[tokio::test]
async fn a_request_that_an_sse_server_turns_away_ends_no_session() {
    let upstream = Upstream::start(Vec::new()).await;
    let (to_bridge, stream) = tokio::sync::mpsc::unbounded_channel::<String>();
    let stream = std::sync::Mutex::new(Some(stream));
    to_bridge.send("event: endpoint\ndata: /mcp\n\n".to_owned()).unwrap();
    upstream.on(move |seen| {
        Some(match stream.lock().unwrap().take() {
            Some(mut stream) => {
                let all = futures_util::stream::poll_fn(move |task| {
                    stream.poll_recv(task).map(|text| text.map(Ok::<_, std::io::Error>))
                });
                raw(
                    200,
                    &[("content-type", "text/event-stream")],
                    axum::body::Body::from_stream(all),
                )
            }
            None if seen.body.contains("too large") => raw(413, &[], ""),
            None => {
                to_bridge.send(event(seen.result(json!({"content": []})))).unwrap();
                raw(202, &[], "")
            }
        })
    });
    let (_bridge, proxy) = start_bridge(&["--sse", &upstream.url], &[]);
    let session = proxy.initialize().await;
    assert_contains(in_session(&proxy, &session, json!({"text": "too large"})).await.text, "413");
    assert_eq!(in_session(&proxy, &session, json!({})).await["result"], json!({"content": []}));
}
