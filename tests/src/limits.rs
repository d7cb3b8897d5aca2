//! Past each limit the refusal names it, and just under it things work.

use crate::harness::*;

fn call_of_length(bytes: usize) -> String {
    let call = |text: &str| {
        request("tools/call", json!({"name": "ok", "arguments": {"text": text}})).to_string()
    };
    call(&"x".repeat(bytes - call("").len()))
}

fn head(proxy: &Proxy, framing: &str) -> String {
    format!(
        "POST /mcp/{} HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {}\r\n{framing}\r\n\r\n",
        proxy.id, proxy.token
    )
}

#[tokio::test]
async fn a_message_may_be_8_mib_and_128_deep() {
    let Setup { proxy, upstream, .. } = Setup::hiding_secret().await;
    let (over, declared) = (
        call_of_length((8 << 20) + 1),
        head(&proxy, &format!("content-length: {}", (8 << 20) + 1)),
    );
    let chunked = format!(
        "{}{:x}\r\n{over}\r\n0\r\n\r\n",
        head(&proxy, "transfer-encoding: chunked"),
        over.len()
    );
    for text in [format!("{declared}{over}"), declared, chunked] {
        let answer = exchange(&proxy.url(), &text).await;
        assert!(
            answer.starts_with("HTTP/1.1 413") && answer.contains("limit of 8 MiB"),
            "{answer}"
        );
    }
    let nested = |depth: usize| {
        call_of_length(200).replace(
            "\"text\"",
            &format!("\"deep\":{}{},\"text\"", "[".repeat(depth - 3), "]".repeat(depth - 3)),
        )
    };
    for depth in [129, 1_000_000] {
        assert_contains(&proxy.post(nested(depth)).await.expect(400)["error"], "128");
    }
    upstream.assert_untouched();
    proxy.post(nested(128)).await;
    assert_eq!(upstream.take().len(), 1);
    assert!(proxy.post(call_of_length(8 << 20)).await.ran());
}

#[tokio::test]
async fn a_head_that_is_too_large_is_told_its_limit() {
    let endless = "GET /healthz HTTP/1.1\r\nx: ";
    let heads = [
        (format!("GET /healthz HTTP/1.1\r\n{}\r\n", "x: y\r\n".repeat(101)), "431", "100 lines"),
        (endless.to_owned() + &"y".repeat((128 << 10) - endless.len()), "431", "128 KiB"),
        (format!("GET /{} HTTP/1.1\r\n\r\n", "y".repeat(64 << 10)), "414", "64 KiB"),
    ];
    for url in [&stack().gateways[0].url, &stack().control.url] {
        for (head, status, limit) in &heads {
            let reply = exchange(url, head).await;
            assert!(reply.starts_with(&format!("HTTP/1.1 {status}")), "{reply}");
            assert_contains(reply, limit);
        }
    }
}

#[tokio::test]
async fn slow_clients_silent_servers_and_full_buffers_meet_their_limits() {
    let setup = Setup::hiding_secret().await;
    let gateway = stack().replica(
        "gateway",
        &[
            ("TOOLGATE_HEADER_TIMEOUT_SECONDS", "2"),
            ("TOOLGATE_BODY_TIMEOUT_SECONDS", "2"),
            ("TOOLGATE_UPSTREAM_SILENCE_SECONDS", "3"),
            ("TOOLGATE_MAX_BUFFERED_BYTES", "1MiB"),
        ],
    );
    let proxy = setup.proxy.through(&gateway.url);
    let short_body = head(&proxy, "content-length: 9") + "{";
    let (slow_head, slow_body) = tokio::join!(
        exchange(&gateway.url, "POST /mcp HTTP/1.1\r\n"),
        exchange(&gateway.url, &short_body)
    );
    assert_contains(slow_head, "headers did not arrive within the limit of 2 s");
    assert_contains(slow_body, "message did not arrive within the limit of 2 s");

    let _streams = setup.upstream.streaming(|_| true);
    let mut holding = Events::open(proxy.posting(call_of_length(400 << 10))).await;
    assert_contains(
        proxy.post(call_of_length(200 << 10)).await.expect(503).text,
        "limit of 1 MiB for buffered messages",
    );
    assert!(
        Setup::hiding_secret()
            .await
            .proxy
            .through(&gateway.url)
            .post(call_of_length(200 << 10))
            .await
            .ran()
    );
    assert_contains(&holding.next().await.unwrap()["error"], "silent for the limit of 3 s");
}

#[tokio::test]
async fn a_server_may_have_5000_tools_over_500_pages() {
    let (org, upstream) = (stack().sign_up().await, Upstream::start(vec![]).await);
    for (pages, each, status) in
        [(500, 10, "ok"), (501, 1, "limit of 500 pages"), (1, 5001, "limit of 5000 tools")]
    {
        upstream.on(move |seen| {
            let page: u32 =
                seen.json["params"]["cursor"].as_str().map_or(1, |cursor| cursor.parse().unwrap());
            let tools: Vec<_> = (0..each).map(|n| tool(&format!("get_{page}_{n}"), "")).collect();
            let next = (page < pages).then(|| (page + 1).to_string());
            seen.is("tools/list")
                .then(|| reply(seen.result(json!({"tools": tools, "nextCursor": next}))))
        });
        assert_contains(&org.register(&upstream.url).await["status"], status);
    }
}

#[tokio::test]
async fn an_organizations_quotas_and_the_size_of_a_policy_are_kept() {
    let setup = Setup::hiding_secret().await;
    let control = stack()
        .replica("control-plane", &[("TOOLGATE_MAX_SERVERS", "1"), ("TOOLGATE_MAX_GRANTS", "3")]);
    let org = Org { control: control.url.clone(), ..setup.org.clone() };
    assert_contains(
        org.post("/servers", json!({"name": "S", "url": setup.upstream.url}))
            .await
            .expect(409)
            .text,
        "limit of 1 servers",
    );
    let issued = futures_util::future::join_all(
        (0..8).map(|_| org.post("/grants", json!({"server_id": setup.server, "name": "G"}))),
    )
    .await;
    assert_eq!(issued.iter().filter(|answer| answer.status == 201).count(), 2);
    assert_eq!(
        issued.iter().filter(|answer| answer.text.contains("limit of 3 active grants")).count(),
        6
    );

    let padded =
        |bytes: usize| json!({"document": format!("default: deny\n#{}", "x".repeat(bytes - 15))});
    let path = format!("/policies/{}", setup.policy);
    org.put(&path, padded(2 << 20)).await.expect(200);
    assert_contains(org.put(&path, padded((2 << 20) + 1)).await.expect(422).text, "limit of 2 MiB");
    assert_contains(org.put(&path, padded(9 << 20)).await.expect(413).text, "up to 2 MiB");
}

#[tokio::test]
async fn a_full_backlog_stops_one_organization_and_excess_refusals_are_counted() {
    let stack = Stack::start(&[
        ("TOOLGATE_MAX_BACKLOG_BYTES", "8KiB"),
        ("TOOLGATE_MAX_REFUSALS_PER_MINUTE", "5"),
    ]);
    let busy = Setup::on(&stack, json!({"default": "allow"}), vec![]).await;
    let other = Setup::on(&stack, limited(1), vec![]).await;
    stack.control.process.signal(nix::sys::signal::SIGSTOP);
    let mut sent = 0;
    let refused = loop {
        match busy.proxy.call("ok", json!({})).await {
            answer if answer.ran() && sent < 100 => sent += 1,
            answer => break answer,
        }
    };
    assert_eq!(refused.decision()["code"], "unavailable");
    assert_contains(refused.text, "waiting to be stored");
    start_of_a_window().await;
    for attempt in 0..12 {
        assert_eq!(other.proxy.call("ok", json!({})).await.ran(), attempt == 0);
    }

    stack.control.process.signal(nix::sys::signal::SIGCONT);
    busy.org.calls("", sent).await;
    other.org.calls("decision=deny", 5).await;
    let counted = sqlx::query_scalar::<_, i64>(
        "select sum(calls)::bigint from call_rollups where decision = 'deny'",
    );
    assert_eq!(
        counted.fetch_one(&mut stack.postgres("TOOLGATE_JOBS_DATABASE_URL").await).await.unwrap(),
        11
    );
    eventually("calls to flow again", async || {
        busy.proxy.call("ok", json!({})).await.ran().then_some(())
    })
    .await;
}
