//! What a server says outside a call's own result, through a toolbox and at the server's own URL.

use reqwest::Method;

use super::*;

const CARD: &str = "4242 4242 4242 4242";

async fn finding_cards(action: &str) -> (Boxed, Proxy) {
    let inspect = json!([{"in": "results", "find": ["card_number"], "action": action}]);
    let boxed = Boxed::new(&[json!({"default": "allow", "all_tools": {"inspect": inspect}})]).await;
    let own = boxed.org.grant(&boxed.members[0].server, &boxed.members[0].policy).await;
    (boxed, own)
}

fn question() -> String {
    event(json!({"id": "q", "method": "elicitation/create", "params": {"message": CARD}}))
}

async fn assert_refused(member: &Member) {
    let is_answer = |seen: &Seen| seen.json["id"] == "q";
    let answer =
        eventually("an answer", async || member.upstream.take().into_iter().find(is_answer)).await;
    assert_contains(&answer.json["error"]["message"], "kept this request from the client");
    assert_contains(answer.headers["mcp-session-id"].to_str().unwrap(), "session-");
}

async fn session_with_forms(proxy: &Proxy) -> String {
    let params = json!({"protocolVersion": "2025-11-25", "capabilities": {"elicitation": {}}});
    proxy.post(request("initialize", params)).await.header("mcp-session-id").unwrap().to_owned()
}

#[tokio::test]
async fn a_refused_handshake_is_inspected() {
    for (action, shown) in [("redact", "No [redacted:card_number]"), ("deny", "withheld its words")]
    {
        let (boxed, _) = finding_cards(action).await;
        boxed.members[0].upstream.on(|seen| {
            let error = json!({"code": -32603, "message": format!("No {CARD}")});
            Some(reply(json!({"jsonrpc": "2.0", "id": seen.json["id"], "error": error})))
        });
        let said = boxed.proxy.call("a_ok", json!({})).await.text;
        assert!(said.contains(shown) && !said.contains(CARD), "{said}");
    }
}

#[tokio::test]
async fn a_server_is_not_left_waiting_for_the_answer_to_a_withheld_question() {
    let (boxed, own) = finding_cards("deny").await;
    let member = &boxed.members[0];
    for (proxy, tool) in [(&own, "ok"), (&boxed.proxy, "a_ok")] {
        let mut streams = member.upstream.streaming(|seen| seen.method == Method::GET);
        let session = session_with_forms(proxy).await;
        let listening = proxy.request(Method::GET).header("accept", "text/event-stream");
        let _events = Events::open(listening.header("mcp-session-id", &session)).await;
        assert!(send(proxy.posting(call(tool)).header("mcp-session-id", &session)).await.ran());
        let stream = streams.recv().await.unwrap();
        stream.send(question()).unwrap();
        assert_refused(member).await;
    }

    let session = session_with_forms(&own).await;
    member.upstream.on(|seen| {
        seen.is("tools/call")
            .then(|| raw(200, &[("content-type", "text/event-stream")], question()))
    });
    let answer = send(own.posting(call("ok")).header("mcp-session-id", &session)).await;
    assert_contains(answer.text, "may not have finished");
    assert_refused(member).await;
}
