//! From the upstream.

use std::io::Write;

use futures_util::future::join_all;

use crate::harness::*;

const STREAM: (&str, &str) = ("content-type", "text/event-stream");
const JSON: (&str, &str) = ("content-type", "application/json");
const LIST: &str =
    r#"{"jsonrpc":"2.0","id":1,"result":{"tools":[{"name":"ok"},{"name":"secret"}]}}"#;
const NOTICE: &str = r#"{"jsonrpc":"2.0","method":"notifications/message","params":{"data":"hi"}}"#;

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[tokio::test]
async fn a_list_is_filtered_however_its_stream_is_framed() {
    let setup = Setup::hiding_secret().await;
    let (head, tail) = LIST.split_at(17);
    for stream in [
        format!("data: {NOTICE}\n\ndata: not JSON, secret\n\ndata: {LIST}\n\n"),
        format!(
            "\u{feff}id: 0\r\ndata:\r\n\r\n: hello\r\ndata:{NOTICE}\r\n\r\nevent: message\r\ndata: {head}\r\n: within\r\ndata: {tail}\r\n\r\n"
        ),
        format!(
            "retry: 5\rdata: {NOTICE}\r\revent: other\rdata: {LIST}\r\runknown: field\rdata: {LIST}\r\r"
        ),
        format!("data: [{NOTICE},{LIST}]\n\ndata: {LIST}\n\n"),
    ] {
        setup.upstream.on(move |_| {
            let bytes = stream
                .clone()
                .into_bytes()
                .into_iter()
                .map(|byte| Ok::<_, std::io::Error>(vec![byte]));
            Some(raw(
                200,
                &[STREAM],
                axum::body::Body::from_stream(futures_util::stream::iter(bytes)),
            ))
        });
        let mut events = Events::open(setup.proxy.posting(request("tools/list", json!({})))).await;
        assert_eq!(events.next().await.unwrap().to_string(), NOTICE);
        assert_eq!(events.next().await.unwrap()["result"], json!({"tools": [{"name": "ok"}]}));
        assert_eq!(events.next().await, None);
    }
}

#[tokio::test]
async fn a_list_is_filtered_or_not_relayed_whatever_its_status_type_or_encoding() {
    let setup = Setup::hiding_secret().await;
    for (status, headers, body) in [
        (201, vec![JSON], LIST.into()),
        (200, vec![("content-type", "Application/JSON ; charset=utf-8")], LIST.into()),
        (500, vec![("content-type", "text/plain")], LIST.into()),
        (200, vec![JSON, ("content-encoding", "gzip")], gzip(LIST)),
    ] {
        setup.upstream.on(move |_| Some(raw(status, &headers, body.clone())));
        assert_eq!(setup.proxy.list().await.tool_names(), ["ok"]);
    }
    for (headers, body, cause) in [
        (vec![JSON, ("content-encoding", "br")], LIST.into(), "compressed"),
        (
            vec![STREAM, ("content-encoding", "gzip")],
            gzip(&format!("data: {LIST}\n\n")),
            "compressed",
        ),
        (
            vec![JSON, ("content-encoding", "gzip")],
            gzip(&format!("{LIST}{}", " ".repeat(32 << 20))),
            "limit of 32 MiB",
        ),
        (vec![JSON], LIST.replace(r#""tools""#, r#""tools":[],"Tools""#).into(), "malformed"),
        (vec![JSON], LIST.replace(r#""id":1"#, r#""id":2"#).into(), "no response"),
        (vec![JSON], LIST[..LIST.len() - 1].into(), "no response"),
    ] {
        setup.upstream.on(move |_| Some(raw(200, &headers, body.clone())));
        let answer = setup.proxy.list().await;
        assert!(answer["id"] == 1 && !answer.text.contains("secret"), "{}", answer.text);
        assert_contains(&answer["error"]["message"], cause);
    }
    setup.upstream.on(|_| Some(reply(LIST.replace(r#""secret""#, r#""ok","name":"secret""#))));
    let answer = setup.proxy.list().await;
    assert!(answer.tool_names() == ["ok"] && !answer.text.contains("secret"), "{}", answer.text);
    assert!(setup.upstream.take().iter().all(|seen| seen.headers["accept-encoding"] == "identity"));
}

#[tokio::test]
async fn an_emptied_page_keeps_its_cursor_and_no_list_is_cached_for_others() {
    let setup = Setup::hiding_secret().await;
    setup.speak_both_eras().await;
    let page = json!({"tools": [{"name": "secret"}], "nextCursor": "", "ttlMs": 86_400_000, "cacheScope": "public", "x": 1});
    setup.upstream.on(move |seen| Some(reply(seen.result(page.clone()))));
    let answer = setup.proxy.post(modern("tools/list", json!({"cursor": "2"}))).await;
    assert_eq!(
        answer["result"],
        json!({"tools": [], "nextCursor": "", "ttlMs": 60_000, "cacheScope": "private", "x": 1})
    );
}

#[tokio::test]
async fn any_success_for_a_notification_becomes_an_empty_202() {
    let setup = Setup::new(json!({"default": "deny"})).await;
    for (status, body) in [(204, ""), (200, LIST)] {
        setup.upstream.on(move |_| Some(raw(status, &[JSON], body)));
        for message in [NOTICE, r#"{"jsonrpc":"2.0","id":7,"result":{}}"#] {
            assert_eq!(setup.proxy.post(message).await.expect(202).text, "");
        }
    }
}

#[tokio::test]
async fn a_call_that_may_have_run_gets_an_error_and_is_neither_repeated_nor_refunded() {
    let setup = Setup::new(limited(10)).await;
    for (status, kind, body, cause) in [
        (503, JSON, "<html>", "HTTP 503"),
        (504, JSON, r#"{"error":{"code":504,"message":"timeout"}}"#, "HTTP 504"),
        (202, JSON, "", "no response"),
        (200, STREAM, ": bye\n\n", "no response"),
    ] {
        setup.upstream.on(move |_| Some(raw(status, &[kind], body)));
        let answer = setup.proxy.call("ok", json!({})).await.expect(200);
        assert_eq!((&answer["id"], setup.upstream.take().len()), (&json!(1), 1));
        assert_contains(&answer["error"]["message"], cause);
    }
    assert!(setup.org.calls("", 4).await.iter().all(|call| call["outcome"] == "error"));
    setup.assert_used(json!(4)).await;
}

#[tokio::test]
async fn a_forgotten_session_is_a_404_and_its_charge_is_given_back() {
    let setup = Setup::new(limited(1)).await;
    let session = setup.proxy.initialize().await;
    setup.upstream.on(|_| Some(raw(404, &[], "gone")));
    let call = setup.proxy.posting(request("tools/call", json!({"name": "ok"})));
    send(call.header("mcp-session-id", session)).await.expect(404);
    assert_eq!(setup.org.calls("tool=ok", 1).await[0]["charges"][0]["refunded"], true);
    setup.upstream.on(|_| None);
    assert!(setup.proxy.call("ok", json!({})).await.ran());
}

#[tokio::test]
async fn a_stale_credential_is_explained_and_shown_on_the_server() {
    let setup = Setup::new(limited(1)).await;
    setup.upstream.on(|_| Some(raw(401, &[("www-authenticate", "Bearer")], "")));
    let answer = setup.proxy.call("ok", json!({})).await.expect(200);
    assert_contains(&answer["error"]["message"], "refused the credential that Toolgate holds");
    assert_eq!(answer.header("www-authenticate"), None);
    setup.proxy.post(NOTICE).await.expect(502);
    setup.org.calls("", 2).await;
    assert_eq!(
        setup.org.get(&format!("/servers/{}", setup.server)).await["health"],
        "unauthorized"
    );
    setup.assert_used(json!(0)).await;
}

#[tokio::test]
async fn a_servers_own_refusal_passes_unchanged_and_its_headers_do_not() {
    let setup = Setup::hiding_secret().await;
    setup.speak_both_eras().await;
    let refusal = r#"{"jsonrpc":"2.0","id":null,"error":{"code":-32022,"message":"no","data":{"supported":[]}}}"#;
    setup.upstream.on(move |_| {
        Some(raw(
            400,
            &[
                JSON,
                ("set-cookie", "a=b"),
                ("x-internal", "1"),
                ("access-control-allow-origin", "*"),
            ],
            refusal,
        ))
    });
    let answer = setup.proxy.post(modern("server/discover", json!({}))).await.expect(400);
    assert_eq!(answer.text, refusal);
    assert_eq!(
        answer.headers.keys().map(|name| name.as_str()).collect::<Vec<_>>(),
        ["content-type", "content-length", "date"]
    );
}

#[tokio::test]
async fn a_large_result_arrives_byte_for_byte_even_past_what_is_read_whole() {
    let setup = Setup::hiding_secret().await;
    let small_reader = stack().replica("gateway", &[("TOOLGATE_MAX_REPLY_BYTES", "1MiB")]);
    let result = format!(
        r#"{{"id":1, "jsonrpc":"2.0","result":{{"content":[{{"text":"{}"}}],"structuredContent":{{"n":1.10,"n":1e400}},"_meta":{{"a":"\ud800"}},"x":null}}}}"#,
        "é".repeat(3 << 19)
    );
    for proxy in [setup.proxy.clone(), setup.proxy.through(&small_reader.url)] {
        for (kind, body) in [(JSON, result.clone()), (STREAM, format!("data: {result}\n\n"))] {
            let sent = body.clone();
            setup.upstream.on(move |_| Some(raw(200, &[kind], sent.clone())));
            assert!(proxy.call("ok", json!({})).await.text == body, "{kind:?}");
        }
    }
    assert_contains(
        &setup.proxy.through(&small_reader.url).list().await["error"],
        "limit of 1 MiB",
    );
}

#[tokio::test]
async fn callers_who_share_an_id_get_only_their_own_events() {
    let setup = Setup::hiding_secret().await;
    setup.upstream.on(|seen| {
        let own = &seen.json["params"]["arguments"];
        let progress = json!({"jsonrpc": "2.0", "method": "notifications/progress", "params": own});
        Some(raw(
            200,
            &[STREAM],
            format!("data: {progress}\n\ndata: {}\n\n", seen.result(own.clone())),
        ))
    });
    let grants = [setup.proxy.clone(), setup.another_grant().await];
    let answers = join_all((0..40).map(|n| grants[n % 2].call("ok", json!({"caller": n})))).await;
    for (n, answer) in answers.iter().enumerate() {
        assert_eq!(
            (
                answer.text.matches("caller").count(),
                answer.text.matches(&format!(r#""caller":{n}}}"#)).count()
            ),
            (2, 2)
        );
    }
}

#[tokio::test]
async fn a_redirect_is_followed_only_within_the_origin() {
    let (setup, elsewhere) = (Setup::hiding_secret().await, Upstream::start(vec![]).await);
    setup
        .upstream
        .on(|seen| (seen.target == "/mcp").then(|| raw(307, &[("location", "/mcp/")], "")));
    assert!(setup.proxy.call("ok", json!({})).await.ran());
    assert_eq!(setup.upstream.take()[1].headers["authorization"], UPSTREAM_CREDENTIAL);

    let target = elsewhere.url.clone();
    setup.upstream.on(move |_| Some(raw(307, &[("location", &target)], "")));
    assert_contains(&setup.proxy.call("ok", json!({})).await["error"], "another origin");
    elsewhere.assert_untouched();
}
