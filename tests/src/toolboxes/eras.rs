//! Questions, progress, logs, subscriptions and cancellation in all four pairs of eras, with each request on another replica.

use reqwest::Method;

use super::*;

fn question() -> Value {
    json!({"method": "elicitation/create", "params": {"message": "Which?", "requestedSchema": {"type": "object", "properties": {}}}})
}

fn progress() -> Value {
    json!({"method": "notifications/progress", "params": {"progressToken": "p", "progress": 1}})
}

/// The toolbox's URL and the server's own, each with its name for `ok`. Only one call is allowed on each.
async fn both_ways(is_modern: bool) -> (Boxed, [(Proxy, &'static str); 2]) {
    let upstream = Upstream::start(vec![tool("ok", "Gets a thing.")]).await;
    upstream.speak(if is_modern { &[MODERN] } else { &[] });
    let boxed =
        Boxed::of(stack(), vec![upstream], &[with(limited(1), &json!({"resources": "allow"}))])
            .await;
    let direct = boxed.org.grant(&boxed.members[0].server, &boxed.members[0].policy).await;
    let ways = [(boxed.proxy.clone(), "a_ok"), (direct, "ok")];
    (boxed, ways)
}

#[tokio::test]
async fn a_proxys_error_is_not_taken_for_the_servers() {
    let (boxed, ways) = both_ways(true).await;
    boxed.members[0].upstream.on(|seen| {
        let timeout = r#"{"error":{"code":504,"message":"timeout"}}"#;
        seen.is("tools/call").then(|| raw(504, &[("content-type", "application/json")], timeout))
    });
    for (proxy, tool) in ways {
        let call = proxy.posting(request("tools/call", json!({"name": tool})));
        let answer = send(call.header("mcp-session-id", session_with_forms(&proxy).await)).await;
        assert_contains(answer.text, "HTTP 504");
    }
}

/// Hears the progress and then the question, and answers it. Gives the call's result.
async fn as_legacy_client(proxy: &Proxy, tool: &str) -> Value {
    let session = session_with_forms(proxy).await;
    let call = request("tools/call", json!({"name": tool, "_meta": {"progressToken": "p"}}));
    let mut stream = Events::open(proxy.posting(call).header("mcp-session-id", &session)).await;
    assert_eq!(stream.next().await.unwrap()["params"], progress()["params"]);
    let asked = stream.next().await.unwrap();
    assert_eq!(asked["params"]["message"], "Which?");
    let answer = json!({"jsonrpc": "2.0", "id": asked["id"], "result": {"action": "accept"}});
    send(proxy.posting(answer).header("mcp-session-id", &session)).await.expect(202);
    let response = stream.next().await.unwrap();
    assert_eq!((&response["id"], &response["result"]["resultType"]), (&json!(1), &Value::Null));
    response["result"].clone()
}

async fn as_modern_client(proxy: &Proxy, tool: &str) -> Value {
    let first = send(posting_modern(
        proxy,
        "tools/call",
        json!({"name": tool, "_meta": {"progressToken": "p"}}),
    ))
    .await;
    assert_contains(&first.text, "notifications/progress");
    let (key, asked) = first["result"]["inputRequests"].as_object().unwrap().iter().next().unwrap();
    assert_eq!(asked["params"]["message"], "Which?");
    let again = json!({"name": tool, "requestState": first["result"]["requestState"], "inputResponses": {key: {"action": "accept"}}});
    let as_legacy = proxy.post(request("tools/call", again.clone())).await;
    assert_contains(as_legacy.text, "in a newer revision of the protocol");
    let last = send(posting_modern(proxy, "tools/call", again.clone())).await;
    assert_eq!(
        (&last["id"], &last["result"]["resultType"]),
        (&json!(1), &json!("complete")),
        "{}",
        last.text
    );
    assert_contains(
        send(posting_modern(proxy, "tools/call", again)).await.text,
        "already been used",
    );
    last["result"].clone()
}

async fn as_client(is_modern: bool, proxy: &Proxy, tool: &str) -> Value {
    if is_modern {
        as_modern_client(proxy, tool).await
    } else {
        as_legacy_client(proxy, tool).await
    }
}

#[tokio::test]
async fn a_legacy_servers_question_reaches_either_client_and_the_call_is_charged_once() {
    for is_modern in [false, true] {
        let (boxed, ways) = both_ways(false).await;
        let upstream = &boxed.members[0].upstream;
        for (proxy, tool) in ways {
            let mut streams = upstream.streaming(|seen| seen.is("tools/call"));
            let serving =
                async {
                    let stream = streams.recv().await.unwrap();
                    let call = boxed.members[0].got("tools/call").pop().unwrap();
                    assert!(!call.body.contains("io.modelcontextprotocol/"), "{}", call.body);
                    stream
                        .send(event(progress()) + &event(with(question(), &json!({"id": 0}))))
                        .unwrap();
                    let answer = eventually("the answer", async || {
                        upstream.take().into_iter().find(|seen| seen.json["result"].is_object())
                    })
                    .await;
                    assert_eq!(
                        (&answer.json["id"], &answer.headers["mcp-session-id"]),
                        (&json!(0), &call.headers["mcp-session-id"])
                    );
                    stream
                        .send(event(call.result(
                            json!({"content": [], "said": answer.json["result"]["action"]}),
                        )))
                        .unwrap();
                };
            assert_eq!(
                tokio::join!(as_client(is_modern, &proxy, tool), serving).0["said"],
                "accept"
            );
        }
    }
}

#[tokio::test]
async fn a_modern_servers_question_reaches_either_client_and_the_call_is_charged_once() {
    for is_modern in [false, true] {
        let (boxed, ways) = both_ways(true).await;
        boxed.members[0].upstream.on(|seen| {
            let params = &seen.is("tools/call").then_some(&seen.json)?["params"];
            assert_eq!([&seen.headers["mcp-name"], &seen.headers["mcp-protocol-version"]], ["ok", MODERN]);
            assert_eq!(params["_meta"]["io.modelcontextprotocol/clientCapabilities"], json!({"elicitation": {}}));
            let said = match params["requestState"] == "theirs" {
                true => event(seen.result(json!({"resultType": "complete", "content": [], "said": params["inputResponses"]["q"]["action"]}))),
                false => event(progress()) + &event(seen.result(json!({"resultType": "input_required", "inputRequests": {"q": question()}, "requestState": "theirs"}))),
            };
            Some(raw(200, &[("content-type", "text/event-stream")], said))
        });
        for (proxy, tool) in ways {
            assert_eq!(as_client(is_modern, &proxy, tool).await["said"], "accept");
        }
    }
}

#[tokio::test]
async fn a_question_on_the_sessions_own_stream_reaches_a_modern_clients_call() {
    let (boxed, [(proxy, tool), _]) = both_ways(false).await;
    let upstream = &boxed.members[0].upstream;
    let mut streams =
        upstream.streaming(|seen| seen.method == Method::GET || seen.is("tools/call"));
    let serving = async {
        let (aside, stream) = (streams.recv().await.unwrap(), streams.recv().await.unwrap());
        let call = boxed.members[0].got("tools/call").pop().unwrap();
        aside.send(event(progress()) + &event(with(question(), &json!({"id": 0})))).unwrap();
        eventually("the answer", async || {
            upstream.take().into_iter().find(|seen| seen.json["result"].is_object())
        })
        .await;
        stream.send(event(call.result(json!({"content": []})))).unwrap();
    };
    assert_eq!(tokio::join!(as_modern_client(&proxy, tool), serving).0["content"], json!([]));
}

#[tokio::test]
async fn calls_that_share_a_session_each_get_their_progress_after_every_tools_inspection() {
    let inspect = json!([{"in": "results", "find": ["email"], "action": "redact"}]);
    let boxed =
        Boxed::new(&[json!({"default": "allow", "tools": {"secret": {"inspect": inspect}}})]).await;
    let mut streams = boxed.members[0]
        .upstream
        .streaming(|seen| seen.method == Method::GET || seen.is("tools/call"));
    let [first, second] = ["p", "q"].map(|token| {
        let params = json!({"name": "a_ok", "_meta": {"progressToken": token}});
        posting_modern(&boxed.proxy, "tools/call", params)
    });
    let first = tokio::spawn(async { Events::open(first).await.next().await });
    let (aside, _first) = (streams.recv().await.unwrap(), streams.recv().await.unwrap());
    let second = tokio::spawn(async { Events::open(second).await.next().await });
    let _second = streams.recv().await.unwrap();
    for (token, hearing) in [("p", first), ("q", second)] {
        let params = json!({"progressToken": token, "progress": 1, "message": "a@example.com"});
        aside.send(event(with(progress(), &json!({"params": params})))).unwrap();
        let heard = &hearing.await.unwrap().unwrap()["params"];
        assert_eq!([&heard["progressToken"], &heard["message"]], [token, "[redacted:email]"]);
    }
}

#[tokio::test]
async fn a_paused_member_gets_no_answer_to_its_question_and_loses_its_stream() {
    let boxed = Boxed::new(&[allow()]).await;
    let (member, session) = (&boxed.members[0], session_with_forms(&boxed.proxy).await);
    let in_session = |message| boxed.proxy.posting(message).header("mcp-session-id", &session);
    let mut streams =
        member.upstream.streaming(|seen| seen.method == Method::GET || seen.is("tools/call"));
    let asking = async {
        let (aside, stream) = (streams.recv().await.unwrap(), streams.recv().await.unwrap());
        stream.send(event(with(question(), &json!({"id": 0})))).unwrap();
        (aside, stream)
    };
    let (mut call, (aside, _stream)) = tokio::join!(Events::open(in_session(call("a_ok"))), asking);
    let asked = call.next().await.unwrap();
    boxed.org.post(&format!("/servers/{}/pause", member.server), json!({})).await.expect(200);
    send(in_session(json!({"jsonrpc": "2.0", "id": asked["id"], "result": {"action": "accept"}})))
        .await;
    assert!(!member.upstream.take().iter().any(|seen| seen.json["result"].is_object()));
    eventually("its stream to close", async || aside.send(":\n\n".to_owned()).err()).await;
}

#[tokio::test]
async fn a_tool_that_passes_on_the_refusal_of_its_question_stays_charged() {
    for is_modern in [false, true] {
        let boxed = Boxed::new(&[limited(1)]).await;
        boxed.members[0].upstream.on(|seen| {
            let asked = json!({"id": 0, "method": "sampling/createMessage", "params": {}});
            let error = json!({"id": seen.json["id"], "error": {"code": -32601, "message": "No."}});
            let said = event(asked) + &event(error);
            seen.is("tools/call").then(|| raw(200, &[("content-type", "text/event-stream")], said))
        });
        let calling = || match is_modern {
            true => posting_modern(&boxed.proxy, "tools/call", json!({"name": "a_ok"})),
            false => boxed.proxy.posting(call("a_ok")),
        };
        assert_eq!(send(calling()).await["error"]["code"], -32601);
        eventually("its outcome", async || {
            (boxed.org.calls("tool=a_ok", 1).await[0]["outcome"] == "error").then_some(())
        })
        .await;
        assert_eq!(send(calling()).await.decision()["code"], "limit");
    }
}

#[tokio::test]
async fn a_cancellation_reaches_a_server_of_either_era() {
    for server_is_modern in [false, true] {
        let (boxed, [(proxy, tool), _]) = both_ways(server_is_modern).await;
        let (member, session) = (&boxed.members[0], proxy.initialize().await);
        let mut streams = member.upstream.streaming(|seen| seen.is("tools/call"));
        let cancelling = async {
            let stream = streams.recv().await.unwrap();
            let cancel = json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}});
            send(proxy.posting(cancel).header("mcp-session-id", &session)).await.expect(202);
            eventually("the connection to close", async || stream.send(":\n\n".to_owned()).err())
                .await;
        };
        tokio::join!(
            send(proxy.posting(call(tool)).header("mcp-session-id", &session)),
            cancelling
        );
        if !server_is_modern {
            let told =
                eventually("the message", async || member.got("notifications/cancelled").pop())
                    .await;
            assert_eq!(told.json["params"]["requestId"], 1);
        }
        assert_eq!(boxed.org.calls("tool=a_ok", 1).await[0]["outcome"], "cancelled");
    }
}

#[tokio::test]
async fn logs_follow_the_level_that_the_client_has_set() {
    let boxed = Boxed::new(&[allow()]).await;
    boxed.members[0].upstream.on(|seen| {
        let log = |level| event(json!({"method": "notifications/message", "params": {"level": level, "data": level}}));
        let said = log("debug") + &log("error") + &event(seen.result(json!({"content": []})));
        seen.is("tools/call").then(|| raw(200, &[("content-type", "text/event-stream")], said))
    });
    let (proxy, session) = (&boxed.proxy, boxed.proxy.initialize().await);
    let logs = async |posting: RequestBuilder| {
        send(posting).await.text.matches("notifications/message").count()
    };
    let legacy = |message: Value| proxy.posting(message).header("mcp-session-id", &session);
    assert_eq!(logs(legacy(call("a_ok"))).await, 2);
    send(legacy(request("logging/setLevel", json!({"level": "warning"})))).await.expect(200);
    assert_eq!(logs(legacy(call("a_ok"))).await, 1);
    assert_eq!(logs(posting_modern(proxy, "tools/call", json!({"name": "a_ok"}))).await, 0);
    let asking = json!({"name": "a_ok", "_meta": {"io.modelcontextprotocol/logLevel": "info"}});
    assert_eq!(logs(posting_modern(proxy, "tools/call", asking)).await, 1);
}

#[tokio::test]
async fn an_update_to_a_resource_reaches_a_subscriber_of_either_era_after_inspection() {
    for (client_is_modern, server_is_modern) in
        [(false, false), (false, true), (true, false), (true, true)]
    {
        let upstream = Upstream::start(Vec::new()).await;
        upstream.speak(if server_is_modern { &[MODERN] } else { &[] });
        upstream.on(|seen| {
            seen.is("resources/list").then(|| {
                reply(seen.result(json!({"resources": [{"uri": "doc://1", "name": "One"}]})))
            })
        });
        let redacting = json!({"default": "allow", "all_tools": {"inspect": [{"in": "results", "find": ["email"], "action": "redact"}]}});
        let boxed = Boxed::of(stack(), vec![upstream], &[redacting]).await;
        let mut streams = boxed.members[0].upstream.streaming(|seen| {
            seen.method == Method::GET
                || seen.body.contains(r#""resourceSubscriptions":["doc://1"]"#)
        });
        let mut listening = if client_is_modern {
            let wanted = json!({"notifications": {"resourceSubscriptions": ["doc://1", "other://1"], "taskIds": ["any"]}});
            let mut stream =
                Events::open(posting_modern(&boxed.proxy, "subscriptions/listen", wanted)).await;
            assert_eq!(
                stream.next().await.unwrap()["params"]["notifications"],
                json!({"resourceSubscriptions": ["doc://1"]})
            );
            stream
        } else {
            let session = boxed.proxy.initialize().await;
            let stream =
                Events::open(boxed.proxy.request(Method::GET).header("mcp-session-id", &session))
                    .await;
            let subscribing =
                boxed.proxy.posting(request("resources/subscribe", json!({"uri": "doc://1"})));
            assert!(send(subscribing.header("mcp-session-id", &session)).await.ran());
            stream
        };
        let update = json!({"method": "notifications/resources/updated", "params": {"uri": "doc://1", "title": "By a@example.com"}});
        let stream = streams.recv().await.unwrap();
        stream.send(event(update)).unwrap();
        let heard = &listening.next().await.unwrap()["params"];
        assert_eq!([&heard["uri"], &heard["title"]], ["doc://1", "By [redacted:email]"]);
        assert_eq!(heard["_meta"]["io.modelcontextprotocol/subscriptionId"] == 1, client_is_modern);
    }
}
#[tokio::test]
async fn a_question_during_a_modern_clients_list_is_refused_with_the_headers_that_are_passed_on() {
    let (boxed, [_, (proxy, _)]) = both_ways(false).await;
    let Member { upstream, server, .. } = &boxed.members[0];
    boxed
        .org
        .patch(&format!("/servers/{server}"), json!({"pass_headers": ["X-Region"]}))
        .await
        .expect(200);
    let mut streams =
        upstream.streaming(|seen| seen.is("tools/list") && seen.headers.contains_key("x-region"));
    let serving = async {
        let stream = streams.recv().await.unwrap();
        let list = boxed.members[0].got("tools/list").pop().unwrap();
        stream.send(event(with(question(), &json!({"id": 0})))).unwrap();
        let refusal = eventually("the refusal", async || {
            upstream.take().into_iter().find(|seen| seen.json["error"].is_object())
        });
        assert_eq!(refusal.await.headers["x-region"], "eu");
        stream.send(event(list.result(json!({"tools": [tool("ok", "Gets a thing.")]})))).unwrap();
    };
    let listing = send(posting_modern(&proxy, "tools/list", json!({})).header("x-region", "eu"));
    assert_eq!(tokio::join!(listing, serving).0.tool_names(), ["ok"]);
}

#[tokio::test]
async fn a_listen_ends_when_its_legacy_server_has_forgotten_the_session() {
    let (boxed, [_, (proxy, _)]) = both_ways(false).await;
    let upstream = &boxed.members[0].upstream;
    let mut streams = upstream.streaming(|seen| seen.method == Method::GET);
    let wanted = json!({"notifications": {"resourceSubscriptions": ["doc://1"]}});
    let mut listening = Events::open(posting_modern(&proxy, "subscriptions/listen", wanted)).await;
    assert_contains(listening.next().await.unwrap(), "doc://1");
    upstream.on(|_| Some(raw(404, &[], "")));
    drop(streams.recv().await);
    while let Some(last) = listening.next().await {
        assert!(last["method"].is_null(), "{last}");
    }
}

#[tokio::test]
async fn a_server_of_both_eras_lists_no_output_schema_that_a_legacy_client_refuses() {
    let listing = with(tool("ok", "Gets things."), &json!({"outputSchema": {"type": "array"}}));
    let upstream = Upstream::start(vec![listing]).await;
    upstream.speak(&[MODERN, "2025-11-25"]);
    let Boxed { proxy, .. } = &Boxed::of(stack(), vec![upstream], &[allow()]).await;
    assert!(!proxy.list().await.expect(200).text.contains("outputSchema"));
    assert_contains(
        send(posting_modern(proxy, "tools/list", json!({}))).await.text,
        "outputSchema",
    );
}

#[tokio::test]
async fn a_refusal_of_the_gateways_own_handshake_is_told_without_the_credential_that_it_quotes() {
    let boxed = Boxed::new(&[allow()]).await;
    boxed.members[0].upstream.on(|seen| {
        let words = format!("Bad: {}", seen.headers["authorization"].to_str().unwrap());
        let error = json!({"jsonrpc": "2.0", "id": seen.json["id"], "error": {"code": -32000, "message": words}});
        seen.is("initialize").then(|| reply(error))
    });
    let answer = boxed.proxy.call("a_ok", json!({})).await;
    assert_contains(answer.text, "refused `initialize`: Bad: Bearer …");
}

#[tokio::test]
async fn a_calls_error_is_relayed_without_the_credential_that_it_quotes() {
    for key in ["error", "result"] {
        let (boxed, ways) = both_ways(true).await;
        let headers = json!({"headers": {"Authorization": "Bearer made/up-1"}});
        boxed
            .org
            .patch(&format!("/servers/{}", boxed.members[0].server), headers)
            .await
            .expect(200);
        boxed.members[0].upstream.on(move |seen| {
            let words = format!("Bad: {}.", seen.headers["authorization"].to_str().unwrap());
            let body = match key {
                "error" => json!({"code": -32000, "message": "No", "data": {"sent": [words]}}),
                _ => json!({"isError": true, "content": [{"type": "text", "text": words}]}),
            };
            let answer = json!({"jsonrpc": "2.0", "id": seen.json["id"], key: body});
            seen.is("tools/call").then(|| reply(answer))
        });
        for (proxy, name) in &ways {
            let answer = send(posting_modern(proxy, "tools/call", json!({"name": name}))).await;
            assert_contains(answer.text, "Bad: Bearer ….");
        }
    }
}

#[tokio::test]
async fn a_probe_that_fails_says_nothing_of_a_servers_era() {
    let (boxed, [_, (proxy, tool)]) = both_ways(true).await;
    let Member { upstream, server, .. } = &boxed.members[0];
    upstream.on(|seen| seen.is("initialize").then(|| raw(503, &[], "")));
    boxed.org.post(&format!("/servers/{server}/refresh"), json!({})).await.expect(200);
    let session = proxy.initialize().await;
    assert!(send(proxy.posting(call(tool)).header("mcp-session-id", session)).await.ran());
}

#[tokio::test]
async fn an_answer_that_the_server_refuses_fails_its_call() {
    let (boxed, [(proxy, name), _]) = both_ways(false).await;
    let upstream = &boxed.members[0].upstream;
    let mut streams = upstream.streaming(|seen| seen.is("tools/call"));
    let asking = send(posting_modern(&proxy, "tools/call", json!({"name": name})));
    let (first, _open) = tokio::join!(asking, async {
        let stream = streams.recv().await.unwrap();
        stream.send(event(with(question(), &json!({"id": 0})))).unwrap();
        stream
    });
    upstream.on(|_| Some(raw(503, &[], "")));
    let answers = json!({"question": {"action": "accept"}});
    let again = json!({"name": name, "requestState": first["result"]["requestState"], "inputResponses": answers});
    assert_contains(send(posting_modern(&proxy, "tools/call", again)).await.text, "HTTP 503");
}
