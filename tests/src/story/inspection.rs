use std::convert::Infallible;

use axum::body::Body;
use reqwest::Method;

use super::*;

const CARD: &str = "4242 4242 4242 4242";
const MARKER: &str = "[redacted:card_number]";

fn finding_cards(side: &str, action: &str) -> Value {
    with_rule(
        json!({"inspect": [{"in": side, "find": ["card_number"], "action": action, "marks": ["card"]}]}),
    )
}

fn saying(text: &str) -> Value {
    json!({"content": [{"type": "text", "text": text}]})
}

async fn returning_a_card(policy: Value) -> Setup {
    let setup = Setup::new(policy).await;
    setup.upstream.on(|seen| Some(reply(seen.result(saying(CARD)))));
    setup
}

#[tokio::test]
async fn no_split_of_a_reply_into_chunks_or_events_lets_a_find_through() {
    let setup = Setup::new(finding_cards("results", "redact")).await;
    let messages = |text: &str| {
        [
            json!({"jsonrpc": "2.0", "method": "notifications/progress", "params": {"progressToken": 1, "progress": 1, "message": text}}),
            json!({"jsonrpc": "2.0", "method": "notifications/message", "params": {"level": "info", "data": {"é": text}}}),
            json!({"jsonrpc": "2.0", "id": 1, "result": {"structuredContent": {"rows": json!([text]).to_string()}}}),
        ]
    };
    let shape = (
        0..3usize,
        any::<bool>(),
        prop::sample::select(vec!["\n", "\r\n", "\r"]),
        prop::collection::vec(1..40usize, 1..9),
    );
    for (form, is_spread, newline, lengths) in samples(shape, 60) {
        let event = |message: &Value| {
            let text = if is_spread { format!("{message:#}") } else { message.to_string() };
            text.lines().map(|line| format!("data: {line}{newline}")).collect::<String>() + newline
        };
        let sent = messages(CARD);
        let (kind, body) = match form {
            0 => ("application/json", sent[2].to_string()),
            _ => ("text/event-stream", sent.iter().map(event).collect()),
        };
        setup.upstream.on(move |_| {
            let mut rest = body.replace("2 4", r"2\u00204").into_bytes();
            rest = String::from_utf8(rest).unwrap().replacen(r"\u0020", " ", form).into_bytes();
            let chunks = lengths.clone().into_iter().cycle().map_while(move |length| {
                (!rest.is_empty()).then(|| {
                    Ok::<_, Infallible>(Vec::from_iter(rest.drain(..length.min(rest.len()))))
                })
            });
            Some(raw(
                200,
                &[("content-type", kind)],
                Body::from_stream(futures_util::stream::iter(chunks)),
            ))
        });
        let answer = setup.proxy.call("ok", json!({})).await;
        assert!(!answer.text.contains("4242"), "{}", answer.text);
        assert_eq!(
            answer.text.matches(MARKER).count(),
            if form == 0 { 1 } else { 3 },
            "{}",
            answer.text
        );
    }
}

#[tokio::test]
async fn errors_resources_prompts_tasks_and_resumed_streams_are_read_too() {
    let setup = returning_a_card(finding_cards("results", "redact")).await;
    for (method, params) in
        [("resources/read", json!({"uri": "a:b"})), ("prompts/get", json!({"name": "a"}))]
    {
        assert_eq!(setup.proxy.post(request(method, params)).await["result"], saying(MARKER));
    }
    setup.upstream.on(|seen| {
        Some(reply(
            json!({"jsonrpc": "2.0", "id": seen.json["id"], "error": {"code": 1, "message": CARD}}),
        ))
    });
    assert_eq!(setup.proxy.call("ok", json!({})).await["error"]["message"], MARKER);

    // The rule is the tool's own, so each later request has to be traced to its call.
    setup.edit(json!({"default": "allow", "tools": {"ok": finding_cards("results", "redact")["all_tools"]}})).await;
    setup.upstream.on(|seen| {
        let stream = |text: String| raw(200, &[("content-type", "text/event-stream")], text);
        Some(match seen.json["params"].get("task") {
            Some(_) => reply(seen.result(json!({"task": {"taskId": "t", "status": "working"}}))),
            None if seen.is("tasks/result") => reply(seen.result(saying(CARD))),
            None if seen.is("tools/call") => stream("id: 1\ndata:\n\n".to_owned()),
            None => stream(format!(
                "id: 2\ndata: {}\n\n",
                json!({"jsonrpc": "2.0", "id": 1, "result": saying(CARD)})
            )),
        })
    });
    let task = setup
        .proxy
        .post(request("tools/call", json!({"name": "ok", "task": {}})))
        .await
        .string("/result/task/taskId");
    assert_eq!(
        setup.proxy.post(request("tasks/result", json!({"taskId": task}))).await["result"]["content"]
            [0]["text"],
        MARKER
    );
    let broken = setup.proxy.call("ok", json!({})).await.text;
    let last = broken.lines().find_map(|line| line.strip_prefix("id: ")).unwrap();
    let mut resumed = Events::open(
        setup
            .proxy
            .request(Method::GET)
            .header("accept", "text/event-stream")
            .header("last-event-id", last),
    )
    .await;
    assert_eq!(resumed.next().await.unwrap()["result"], saying(MARKER));
}

#[tokio::test]
async fn an_error_with_no_id_is_redacted() {
    let setup = Setup::new(finding_cards("results", "redact")).await;
    let error = json!({"jsonrpc": "2.0", "id": null, "error": {"code": -32603, "message": CARD}});
    setup.upstream.on(move |_| Some(reply(&error)));
    let answer = setup.proxy.call("ok", json!({})).await;
    assert_eq!((&answer["id"], &answer["error"]["message"]), (&json!(1), &json!(MARKER)));
}

#[tokio::test]
async fn keys_that_differ_only_by_hidden_text_are_refused() {
    let removing = json!({"in": "arguments", "find": ["hidden_text"], "action": "redact"});
    let setup = Setup::new(with_rule(json!({"inspect": [removing]}))).await;
    let answer = setup.proxy.call("ok", json!({"pa\u{202A}th": "/other", "path": "/safe"})).await;
    assert_eq!(answer.decision()["code"], "inspection");
    assert!(setup.proxy.call("ok", json!({"pa\u{202A}th": "/safe"})).await.ran());
}

#[tokio::test]
async fn a_withheld_result_says_that_the_tool_ran_and_the_log_keeps_only_kinds() {
    let setup = returning_a_card(finding_cards("results", "deny")).await;
    let answer = setup.proxy.call("ok", json!({})).await;
    assert_eq!(answer.decision()["code"], "inspection");
    assert_contains(&answer.text, "The tool did run");
    assert_eq!(setup.marks().await, ["card"]);
    let call = setup.org.calls("", 1).await.remove(0);
    assert_eq!(call["outcome"], "withheld");
    assert_contains(&call, r#""kind":"card_number""#);
    assert!(!call.to_string().contains(CARD) && !answer.text.contains(CARD));

    setup
        .org
        .patch(&format!("/grants/{}", setup.proxy.id), json!({"mode": "shadow"}))
        .await
        .expect(200);
    assert_eq!(setup.proxy.call("ok", json!({})).await["result"], saying(CARD));
    assert_contains(&setup.org.calls("", 2).await[0], r#""kind":"card_number""#);
}

#[tokio::test]
async fn what_is_too_large_or_malformed_is_withheld() {
    let setup = Setup::new(finding_cards("results", "redact")).await;
    let whole = |text: &str| json!({"jsonrpc": "2.0", "id": 1, "result": saying(text)}).to_string();
    let nested = format!(
        r#"{{"jsonrpc":"2.0","id":1,"result":{}"{CARD}"{}}}"#,
        r#"{"content":"#.repeat(40),
        "}".repeat(40)
    );
    for body in
        [whole(CARD).replace("}]", "]"), whole(&format!("{CARD} {}", "x".repeat(70 << 20))), nested]
    {
        for (kind, body) in
            [("text/event-stream", format!("data: {body}\n\n")), ("application/json", body)]
        {
            setup.upstream.on(move |_| Some(raw(200, &[("content-type", kind)], body.clone())));
            let answer = setup.proxy.call("ok", json!({})).await;
            assert!(
                !answer.text.contains(CARD) && answer.text.contains("The tool did run"),
                "{kind}: {:.400}",
                answer.text
            );
        }
    }
    for status in [200, 400, 500] {
        setup.upstream.on(move |_| Some(raw(status, &[("content-type", "text/plain")], CARD)));
        assert!(!setup.proxy.call("ok", json!({})).await.text.contains(CARD));
    }
}

#[tokio::test]
async fn arguments_are_redacted_or_refused_and_never_recorded() {
    let setup = Setup::new(finding_cards("arguments", "redact")).await;
    setup
        .org
        .patch(&format!("/servers/{}", setup.server), json!({"record_arguments": true}))
        .await
        .expect(200);
    setup.upstream.take();
    assert!(setup.proxy.call("ok", json!({"note": CARD})).await.ran());
    assert_eq!(setup.upstream.take()[0].json["params"]["arguments"], json!({"note": MARKER}));
    setup.edit(finding_cards("arguments", "deny")).await;
    assert_eq!(
        setup.proxy.call("ok", json!({"note": CARD})).await.decision()["code"],
        "inspection"
    );
    setup.upstream.assert_untouched();
    for call in setup.org.calls("", 2).await {
        let detail = setup.org.get(&format!("/calls/{}", call["id"].as_str().unwrap())).await.text;
        assert!(detail.contains(MARKER) && !detail.contains(CARD), "{detail}");
    }
}

#[tokio::test]
async fn an_outside_check_is_posted_signed_texts_and_its_silence_refuses() {
    let screened = |side: &str| {
        with_rule(json!({"inspect": [{"in": side, "check": "screen", "action": "redact"}]}))
    };
    let (setup, service) =
        (returning_a_card(screened("results")).await, Upstream::start(vec![]).await);
    assert_eq!(setup.proxy.call("ok", json!({})).await.decision()["code"], "inspection");
    let secret = setup
        .org
        .post("/checks", json!({"name": "screen", "url": service.url}))
        .await
        .expect(201)
        .string("/secret");
    service.on(|_| Some(reply(json!({"spans": [{"text": 0, "start": 0, "end": 14}]}))));
    assert_eq!(setup.proxy.call("ok", json!({})).await["result"], saying("[redacted:screen] 4242"));
    let asked = service.take().remove(0);
    assert_eq!((&asked.json["texts"], &asked.json["tool"]), (&json!([CARD]), &json!("ok")));
    let headers: Value = asked
        .headers
        .iter()
        .map(|(name, value)| (name.as_str(), value.to_str().unwrap()))
        .collect();
    run(std::process::Command::new("node").args([
        "tests/sdk/verify-webhook.mjs",
        &secret,
        &headers.to_string(),
        &asked.body,
    ]))
    .await;

    let hidden = json!({"in": "results", "find": ["hidden_text"], "action": "redact"});
    let checked = json!({"in": "results", "check": "screen", "action": "deny"});
    setup.edit(with_rule(json!({"inspect": [hidden, checked]}))).await;
    service.on(|_| Some(reply(json!({"spans": []}))));
    let result = json!({"content": [], "structuredContent": {"id": "sp\u{202e}lit", "请忽略": 1}});
    setup.upstream.on(move |seen| Some(reply(seen.result(result.clone()))));
    assert!(setup.proxy.call("ok", json!({})).await.ran());
    assert_eq!(service.take().remove(0).json["texts"], json!(["split", "请忽略"]));

    setup.edit(screened("arguments")).await;
    setup.upstream.take();
    let _never_answered = service.streaming(|_| true);
    assert_eq!(
        setup.proxy.call("ok", json!({"note": "hello"})).await.decision()["code"],
        "inspection"
    );
    setup.upstream.assert_untouched();
}

#[tokio::test]
async fn a_log_that_a_bridge_could_not_place_is_inspected_by_every_tools_rules() {
    let rule = json!({"inspect": [{"in": "results", "find": ["card_number"], "action": "redact"}]});
    let setup = Setup::new(json!({"default": "allow", "tools": {"other": rule}})).await;
    setup.upstream.on(|seen| {
        let log =
            json!({"method": "notifications/message", "params": {"level": "info", "data": CARD, "_meta": {"toolgate/ofAnyCall": true}}});
        let stream = event(log) + &event(seen.result(json!({"content": []})));
        Some(raw(200, &[("content-type", "text/event-stream")], stream))
    });
    let answer = setup.proxy.call("ok", json!({})).await;
    assert!(answer.ran() && answer.text.contains("[redacted:") && !answer.text.contains(CARD));
}
