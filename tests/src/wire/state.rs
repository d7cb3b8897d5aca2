//! Sessions, event ids, tasks and rounds: they work on any replica, and for one grant only.

use futures_util::future::join_all;
use reqwest::Method;

use crate::harness::*;

#[tokio::test]
async fn a_session_works_on_every_replica_and_for_no_other_grant() {
    let setup = Setup::hiding_secret().await;
    let (session, other) = (setup.proxy.initialize().await, setup.another_grant().await);
    setup.upstream.take();
    let ping = request("ping", json!({}));
    for method in [Method::POST, Method::GET, Method::DELETE] {
        send(other.request(method.clone()).json(&ping).header("mcp-session-id", &session))
            .await
            .expect(404);
        send(setup.proxy.request(method).json(&ping).header("mcp-session-id", "session-3"))
            .await
            .expect(404);
    }
    setup.upstream.assert_untouched();
    for (method, status) in
        [(Method::POST, 200), (Method::POST, 200), (Method::GET, 405), (Method::DELETE, 200)]
    {
        send(setup.proxy.request(method).json(&ping).header("mcp-session-id", &session))
            .await
            .expect(status);
        assert_eq!(setup.upstream.take()[0].headers["mcp-session-id"], "session-3");
    }
}

#[tokio::test]
async fn a_resumed_list_is_filtered_and_only_its_grant_can_resume_it() {
    let setup = Setup::hiding_secret().await;
    setup.upstream.on(|seen| {
        let list = json!({"jsonrpc": "2.0", "id": 1, "result": {"tools": [{"name": "ok"}, {"name": "secret"}]}});
        let body = if seen.method == Method::GET { format!("id: e2\ndata: {list}\n\n") } else { "id: e1\nretry: 500\ndata:\n\n".into() };
        Some(raw(200, &[("content-type", "text/event-stream")], body))
    });
    let first = setup.proxy.list().await.text;
    assert!(first.contains("retry: 500") && !first.contains("error"), "{first}");
    let id = first.lines().find_map(|line| line.strip_prefix("id: ")).unwrap();
    setup.upstream.take();
    send(setup.another_grant().await.request(Method::GET).header("last-event-id", id))
        .await
        .expect(400);
    send(setup.proxy.request(Method::GET).header("last-event-id", "e1")).await.expect(400);
    setup.upstream.assert_untouched();

    assert_eq!(
        send(setup.proxy.request(Method::GET).header("last-event-id", id)).await.tool_names(),
        ["ok"]
    );
    assert_eq!(setup.upstream.take()[0].headers["last-event-id"], "e1");
    // With no session, a response on a stream that resumes nothing could be anyone's.
    assert!(!send(setup.proxy.request(Method::GET)).await.text.contains("tools"));
}

#[tokio::test]
async fn a_task_belongs_to_the_grant_that_made_it() {
    let setup = Setup::new(limited(5)).await;
    setup.speak_both_eras().await;
    let other = setup.another_grant().await;
    for (made, pointer) in [
        (json!({"resultType": "task", "taskId": "t1"}), "/result/taskId"),
        (json!({"task": {"taskId": "t1"}}), "/result/task/taskId"),
    ] {
        setup.upstream.on(move |seen| {
            Some(reply(seen.result(if seen.is("tools/call") {
                made.clone()
            } else {
                json!({"taskId": "t1"})
            })))
        });
        let task = setup.proxy.call("ok", json!({})).await.string(pointer);
        setup.upstream.take();
        for (proxy, id) in [(&other, &*task), (&setup.proxy, "t1")] {
            for method in ["tasks/get", "tasks/result", "tasks/update", "tasks/cancel"] {
                assert_eq!(
                    proxy.post(request(method, json!({"taskId": id}))).await["error"]["code"],
                    -32602
                );
            }
            let listen =
                modern("subscriptions/listen", json!({"notifications": {"taskIds": [id]}}));
            assert_eq!(proxy.post(listen).await["error"]["code"], -32602);
        }
        assert_eq!(
            setup.proxy.post(request("tasks/list", json!({}))).await["error"]["code"],
            -32601
        );
        setup.upstream.assert_untouched();

        let polled = send(
            setup
                .proxy
                .posting(modern("tasks/get", json!({"taskId": task})))
                .header("mcp-name", &task),
        )
        .await;
        assert_eq!(polled["result"]["taskId"], task);
        let seen = &setup.upstream.take()[0];
        assert!(seen.json["params"]["taskId"] == "t1" && seen.headers["mcp-name"] == "t1");
    }
}

#[tokio::test]
async fn a_shared_stream_tells_of_no_one_elses_task() {
    let setup = Setup::hiding_secret().await;
    setup.speak_both_eras().await;
    setup.upstream.on(|_| {
        let status = json!({"jsonrpc": "2.0", "method": "notifications/tasks/status", "params": {"taskId": "theirs"}});
        Some(raw(200, &[("content-type", "text/event-stream")], format!("data: {status}\n\n")))
    });
    assert_eq!(send(setup.proxy.request(Method::GET)).await.expect(200).text, "");
}

fn round(arguments: Value, state: &str) -> Value {
    modern(
        "tools/call",
        json!({"name": "ok", "arguments": arguments, "requestState": state, "inputResponses": {"q": {}}}),
    )
}

#[tokio::test]
async fn a_call_of_three_rounds_is_charged_once_and_its_state_works_once() {
    let setup = Setup::new(limited(1)).await;
    setup.speak_both_eras().await;
    setup.upstream.on(|seen| {
        let params = &seen.json["params"];
        Some(reply(seen.result(match (params.get("inputResponses"), params.get("requestState")) {
            (None, _) => json!({"resultType": "input_required", "inputRequests": {}}),
            (_, None) => json!({"resultType": "input_required", "requestState": "its own"}),
            (_, Some(state)) => json!({"resultType": "complete", "state": state}),
        })))
    });
    let arguments = json!({"a": 1, "b": 2});
    let first = setup
        .proxy
        .post(modern("tools/call", json!({"name": "ok", "arguments": arguments})))
        .await
        .string("/result/requestState");
    setup.upstream.take();
    for (proxy, message, cause) in [
        (&setup.another_grant().await, round(arguments.clone(), &first), "not given to this grant"),
        (&setup.proxy, round(arguments.clone(), &format!("{first}A")), "was altered"),
        (&setup.proxy, round(json!({"a": 1, "b": 3}), &first), "other arguments"),
    ] {
        assert_contains(&proxy.post(message).await["error"]["message"], cause);
    }
    setup.upstream.assert_untouched();

    let repeats =
        join_all((0..10).map(|_| setup.proxy.post(round(json!({"b": 2, "a": 1}), &first)))).await;
    assert_eq!(setup.upstream.take().len(), 1);
    // The three above, and the nine repeats.
    setup.org.calls("code=bad_request", 12).await;
    let second = repeats.iter().find(|answer| answer.ran()).unwrap().string("/result/requestState");
    setup.edit(json!({"default": "deny"})).await;
    assert_eq!(
        setup.proxy.post(round(arguments.clone(), &second)).await.decision()["code"],
        "not_listed"
    );
    setup.edit(limited(1)).await;
    assert_eq!(setup.proxy.post(round(arguments, &second)).await["result"]["state"], "its own");
    setup.assert_used(json!(1)).await;
    assert_eq!(setup.proxy.call("ok", json!({})).await.decision()["code"], "limit");
}

#[tokio::test]
async fn without_sessions_nobody_cancels_or_answers_for_another_caller() {
    let setup = Setup::new(limited(9)).await;
    let (other, mut streams) =
        (setup.another_grant().await, setup.upstream.streaming(|seen| seen.is("tools/call")));
    let mut call =
        Events::open(setup.proxy.posting(request("tools/call", json!({"name": "ok"})))).await;
    let stream = streams.recv().await.unwrap();
    stream
        .send(format!("data: {}\n\n", json!({"jsonrpc": "2.0", "id": 7, "method": "ping"})))
        .unwrap();
    let question = call.next().await.unwrap();
    setup.upstream.take();

    let cancellation =
        json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}});
    other.post(&cancellation).await;
    for id in [&json!(7), &question["id"]] {
        other.post(json!({"jsonrpc": "2.0", "id": id, "result": {}})).await;
    }
    setup.upstream.assert_untouched();

    setup
        .proxy
        .post(json!({"jsonrpc": "2.0", "id": question["id"], "result": {}}))
        .await
        .expect(202);
    assert_eq!(setup.upstream.take()[0].json["id"], 7);
    send(setup.proxy.posting(&cancellation).header("user-agent", "Another agent"))
        .await
        .expect(202);
    // Longer than a replica takes to hear of a cancellation.
    tokio::time::sleep(std::time::Duration::from_millis(1500)).await;
    assert!(!stream.is_closed());
    setup.proxy.post(&cancellation).await.expect(202);
    eventually("the caller's own request to be closed", async || stream.is_closed().then_some(()))
        .await;
}

#[tokio::test]
async fn a_list_past_the_reply_limit_is_not_relayed_on_a_calls_stream() {
    let setup = Setup::hiding_secret().await;
    let small = stack().replica("gateway", &[("TOOLGATE_MAX_REPLY_BYTES", "4KiB")]).ready();
    setup.upstream.on(|seen| {
        let tools = json!([tool("secret", &"x".repeat(20_000))]);
        let list = json!({"jsonrpc": "2.0", "id": 2, "result": {"tools": tools}});
        let stream = format!("data: {list}\n\ndata: {}\n\n", seen.result(json!({"content": []})));
        Some(raw(200, &[("content-type", "text/event-stream")], stream))
    });
    let answer = setup.proxy.through(&small.url).call("ok", json!({})).await;
    assert!(!answer.text.contains("secret"), "{:.200}", answer.text);
}
