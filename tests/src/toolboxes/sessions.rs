//! Sessions with members, and members and replicas that fail.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use nix::sys::signal::Signal;
use reqwest::Method;

use super::*;

async fn in_session(proxy: &Proxy, session: &str, message: Value) -> Answer {
    send(proxy.posting(message).header("mcp-session-id", session)).await
}

fn sessions_of(calls: &[Seen]) -> Vec<&str> {
    calls.iter().map(|seen| seen.headers["mcp-session-id"].to_str().unwrap()).collect()
}

#[tokio::test]
async fn any_replica_uses_a_session_no_two_callers_share_one_and_a_lost_one_is_replaced() {
    let boxed = Boxed::new(&[limited(99), allow()]).await;
    let (a, proxy, other) = (&boxed.members[0], &boxed.proxy, boxed.grant(allow()).await);
    let sessions = [session_with_forms(proxy).await, proxy.initialize().await];
    for session in [&sessions[0], &sessions[0], &sessions[1]] {
        assert!(in_session(proxy, session, call("a_ok")).await.ran());
    }
    for sessionless in [proxy, proxy, &other] {
        assert!(sessionless.call("a_ok", json!({})).await.ran());
    }
    let (calls, others): (Vec<_>, Vec<_>) =
        a.upstream.take().into_iter().partition(|seen| seen.is("tools/call"));
    assert_eq!(sessions_of(&calls), [3, 3, 4, 5, 5, 6].map(|number| format!("session-{number}")));
    assert_ne!(
        calls[3].json["id"], calls[4].json["id"],
        "clients that share a session use the same ids"
    );
    let offered = others
        .iter()
        .filter(|seen| seen.is("initialize"))
        .map(|seen| seen.json["params"]["capabilities"].clone());
    assert_eq!(Value::from_iter(offered), json!([{"elicitation": {}}, {}, {}, {}]));
    assert_eq!(others[0].json["params"]["protocolVersion"], "2025-06-18");
    in_session(&other, &sessions[0], call("a_ok")).await.expect(404);
    boxed.members[1].upstream.assert_untouched();

    a.upstream.on(|seen| {
        seen.headers
            .get("mcp-session-id")
            .filter(|id| *id == "session-3")
            .map(|_| raw(404, &[], ""))
    });
    for _ in 0..2 {
        assert!(in_session(proxy, &sessions[0], call("a_ok")).await.ran());
    }
    assert_eq!(
        sessions_of(&a.got("tools/call")),
        ["session-3", "session-7", "session-3", "session-7"]
    );
    a.upstream.on(|seen| seen.is("tools/call").then(|| raw(404, &[], "")));
    assert!(!in_session(proxy, &sessions[0], call("a_ok")).await.ran());
    assert_eq!(a.got("tools/call").len(), 2, "it is sent again only once");

    send(proxy.request(Method::DELETE).header("mcp-session-id", &sessions[1])).await.expect(200);
    eventually("the member's session to end", async || {
        a.upstream.take().into_iter().find(|seen| seen.method == Method::DELETE)
    })
    .await;
    in_session(proxy, &sessions[1], request("tools/list", json!({}))).await.expect(404);
}

#[tokio::test]
async fn a_dead_member_and_a_hanging_one_delay_no_other() {
    let mut boxed = Boxed::new(&[allow(), allow(), allow()]).await;
    let moved = json!({"url": format!("http://127.0.0.1:{}/mcp", free_port())});
    boxed
        .org
        .patch(&format!("/servers/{}", boxed.members.remove(0).server), moved)
        .await
        .expect(200);
    let mut hanging = boxed.members[0].upstream.streaming(|_| true);
    let session = boxed.proxy.initialize().await;
    let stuck = in_session(&boxed.proxy, &session, call("b_ok"));
    let others = async {
        let _open = hanging.recv().await;
        assert_eq!(
            in_session(&boxed.proxy, &session, request("tools/list", json!({})))
                .await
                .tool_names()
                .len(),
            6
        );
        for _ in 0..2 {
            assert!(in_session(&boxed.proxy, &session, call("c_ok")).await.ran());
        }
        let dead = in_session(&boxed.proxy, &session, call("a_ok")).await;
        assert_eq!(dead["result"]["isError"], true);
        assert_contains(dead.text, "A MCP server (a) failed. The server could not be reached");
    };
    tokio::select! {
        answer = stuck => panic!("{}", answer.text),
        () = others => {}
    }
    assert_eq!(boxed.org.calls("tool=a_ok", 1).await[0]["outcome"], "not_sent");
}

#[tokio::test]
async fn a_stream_that_a_member_ends_early_is_resumed() {
    let boxed = Boxed::new(&[allow()]).await;
    let (session, resumed) = (boxed.proxy.initialize().await, Arc::new(AtomicUsize::new(0)));
    let count = resumed.clone();
    boxed.members[0].upstream.on(move |seen| {
        let text = match seen.headers.get("last-event-id") {
            Some(id) if id == "7" && count.fetch_add(1, SeqCst) == 0 => {
                event(json!({"id": 1, "result": {"content": []}}))
            }
            _ => seen.is("tools/call").then(|| "id: 7\nretry: 10\ndata:\n\n".to_owned())?,
        };
        Some(raw(200, &[("content-type", "text/event-stream")], text))
    });
    assert!(in_session(&boxed.proxy, &session, call("a_ok")).await.ran());
    assert_eq!((boxed.members[0].got("tools/call").len(), resumed.load(SeqCst)), (1, 1));
}

#[tokio::test]
async fn killing_a_replica_costs_only_the_calls_that_it_had_open() {
    let boxed = Boxed::new(&[allow()]).await;
    let mut replica = stack().replica("gateway", &[]).ready();
    let (doomed, a) = (boxed.proxy.through(&replica.url), &boxed.members[0]);
    let session = session_with_forms(&doomed).await;
    assert!(in_session(&doomed, &session, call("a_ok")).await.ran());
    let mut streams = a.upstream.streaming(|seen| seen.json["params"]["name"] == "secret");
    let asking = send(posting_modern(&doomed, "tools/call", json!({"name": "a_secret"})));
    let (asked, _open) = tokio::join!(asking, async {
        let stream = streams.recv().await.unwrap();
        stream
            .send(event(
                json!({"id": 0, "method": "elicitation/create", "params": {"message": "Sure?"}}),
            ))
            .unwrap();
        stream
    });
    replica.process.stop(Signal::SIGKILL);

    assert!(in_session(&boxed.proxy, &session, call("a_ok")).await.ran());
    let calls = a.got("tools/call");
    assert_eq!(sessions_of(&calls)[0], sessions_of(&calls)[2]);
    let again = json!({"name": "a_secret", "requestState": asked["result"]["requestState"], "inputResponses": {}});
    assert_contains(
        send(posting_modern(&boxed.proxy, "tools/call", again)).await.text,
        "the gateway that had it is gone",
    );
    assert!(a.got("tools/call").is_empty());
}

#[tokio::test]
async fn a_session_that_is_refused_with_400_in_plain_text_is_replaced() {
    let boxed = Boxed::new(&[allow()]).await;
    assert!(boxed.proxy.call("a_ok", json!({})).await.ran());
    let lost = boxed.members[0].got("tools/call")[0].headers["mcp-session-id"].clone();
    boxed.members[0].upstream.on(move |seen| {
        let is_lost = seen.headers.get("mcp-session-id") == Some(&lost);
        is_lost.then(|| raw(400, &[], "Bad Request: No valid session ID provided"))
    });
    assert!(boxed.proxy.call("a_ok", json!({})).await.ran());
}

#[tokio::test]
async fn streams_that_only_listen_to_members_leave_room_for_calls() {
    let boxed = Boxed::new(&[allow()]).await;
    let replica = stack().replica("gateway", &[("TOOLGATE_MAX_OPEN_REQUESTS", "4")]).ready();
    let proxy = boxed.proxy.through(&replica.url);
    let _streams = boxed.members[0].upstream.streaming(|seen| seen.method == Method::GET);
    for _ in 0..8 {
        let answer = in_session(&proxy, &proxy.initialize().await, call("a_ok")).await;
        assert!(answer.ran(), "{}", answer.text);
    }
}

#[tokio::test]
async fn a_members_stream_is_opened_again_after_429() {
    let (boxed, opened) = (Boxed::new(&[allow()]).await, Arc::new(AtomicUsize::new(0)));
    let count = opened.clone();
    boxed.members[0].upstream.on(move |seen| {
        (seen.method == Method::GET && count.fetch_add(1, SeqCst) == 0).then(|| raw(429, &[], ""))
    });
    assert!(boxed.proxy.call("a_ok", json!({})).await.ran());
    eventually("a second try", async || (opened.load(SeqCst) > 1).then_some(())).await;
}

#[tokio::test]
async fn a_session_outlasts_its_day_while_its_client_listens() {
    let stack = Stack::start(&[]);
    let upstream = Upstream::start(vec![tool("ok", "Gets a thing.")]).await;
    let boxed = Boxed::of(&stack, vec![upstream], &[allow()]).await;
    let session = boxed.proxy.initialize().await;
    assert!(in_session(&boxed.proxy, &session, call("a_ok")).await.ran());
    // Moves the end of each session this many hours sooner, and gives the hours that are then left.
    let age = async |hours: i64| -> i64 {
        let script = "for _, key in ipairs(redis.call('KEYS', '*expiring')) do
            for _, name in ipairs(redis.call('HKEYS', key)) do
              if string.find(name, '^session:') then
                local ends, rest = string.match(redis.call('HGET', key, name), '^(%d+)(.*)$')
                ends = ends - ARGV[1] * 3600000
                redis.call('HSET', key, name, string.format('%d', ends) .. rest)
                return (ends / 1000 - redis.call('TIME')[1]) / 3600
              end
            end
          end";
        let mut redis = stack.redis().await;
        redis::cmd("EVAL").arg(script).arg(0).arg(hours).query_async(&mut redis).await.unwrap()
    };
    assert!(age(20).await <= 4);
    let _listening =
        Events::open(boxed.proxy.request(Method::GET).header("mcp-session-id", &session)).await;
    eventually("a new day", async || (age(0).await >= 23).then_some(())).await;
}
