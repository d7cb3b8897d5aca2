//! Streams: relayed as they come, kept in step with their grant, and never left behind.

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use reqwest::Method;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::harness::*;

fn progress(step: u32) -> String {
    format!(
        "data: {}\n\n",
        json!({"jsonrpc": "2.0", "method": "notifications/progress", "params": {"progress": step}})
    )
}

#[tokio::test]
async fn each_event_is_relayed_before_the_next_exists() {
    let setup = Setup::hiding_secret().await;
    let mut streams = setup.upstream.streaming(|_| true);
    let mut events =
        Events::open(setup.proxy.posting(request("tools/call", json!({"name": "ok"})))).await;
    let server = streams.recv().await.unwrap();
    for step in 0..2 {
        server.send(progress(step)).unwrap();
        assert_eq!(events.next().await.unwrap()["params"]["progress"], step);
        server.send(": still here\n".into()).unwrap();
        assert_eq!(events.next_raw().await.unwrap(), ": still here");
    }
    server.send("data: {\"jsonrpc\":\"2.0\",\"id\":1,\"result\":{}}\n\n".into()).unwrap();
    assert_eq!(events.next().await.unwrap()["id"], 1);
    assert_eq!(events.next().await, None);
}

#[tokio::test]
async fn a_caller_who_leaves_cancels_the_call_and_stays_charged() {
    let setup = Setup::new(limited(1)).await;
    setup.speak_both_eras().await;
    let mut streams = setup.upstream.streaming(|_| true);
    drop(Events::open(setup.proxy.posting(modern("tools/call", json!({"name": "ok"})))).await);
    streams.recv().await.unwrap().closed().await;
    assert_eq!(setup.org.calls("", 1).await[0]["outcome"], "cancelled");
    setup.assert_used(json!(1)).await;
}

#[tokio::test]
async fn open_streams_hear_of_a_changed_list_and_close_on_revocation() {
    let setup = Setup::new(json!({"default": "allow"})).await;
    setup.speak_both_eras().await;
    let mut streams = setup.upstream.streaming(|seen| !seen.is("tools/list"));
    let mut legacy = Events::open(setup.proxy.request(Method::GET)).await;
    let listen =
        modern("subscriptions/listen", json!({"notifications": {"toolsListChanged": true}}));
    let mut listening = Events::open(setup.proxy.posting(listen)).await;
    let mut calling =
        Events::open(setup.proxy.posting(request("tools/call", json!({"name": "ok"})))).await;
    let servers = [
        streams.recv().await.unwrap(),
        streams.recv().await.unwrap(),
        streams.recv().await.unwrap(),
    ];
    let acknowledged = json!({"jsonrpc": "2.0", "method": "notifications/subscriptions/acknowledged", "params": {"notifications": {}}});
    servers[1].send(format!("data: {acknowledged}\n\n")).unwrap();
    assert_eq!(
        listening.next().await.unwrap()["params"]["notifications"],
        json!({"toolsListChanged": true})
    );

    setup.edit(json!({"default": "allow", "hide_denied": true, "tools": {"secret": {"action": "deny"}}})).await;
    assert_eq!(
        legacy.next().await.unwrap(),
        json!({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"})
    );
    assert_eq!(
        listening.next().await.unwrap()["params"]["_meta"]["io.modelcontextprotocol/subscriptionId"],
        1
    );
    assert_eq!(setup.proxy.list().await.tool_names(), ["ok"]);

    setup.org.delete(&format!("/grants/{}", setup.proxy.id)).await.expect(204);
    assert_eq!((legacy.next().await, listening.next().await), (None, None));
    assert_contains(&calling.next().await.unwrap()["error"], "revoked");
    join_all(servers.iter().map(|server| server.closed())).await;
}

#[tokio::test]
async fn a_call_that_waits_for_json_ends_on_a_cancellation_and_on_revocation() {
    let setup = Setup::new(json!({"default": "allow"})).await;
    setup.upstream.on(|_| {
        let never = stream::pending::<std::io::Result<String>>();
        Some(raw(
            200,
            &[("content-type", "application/json")],
            axum::body::Body::from_stream(never),
        ))
    });
    let arrival = async || {
        eventually("the call to reach the server", async || setup.upstream.take().pop()).await
    };
    setup.upstream.take();
    let cancellation =
        json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}});
    let (answer, ()) = tokio::join!(setup.proxy.call("ok", json!({})), async {
        arrival().await;
        setup.proxy.post(cancellation).await.expect(202);
    });
    assert_contains(&answer["error"], "cancelled");

    let (answer, ()) = tokio::join!(setup.proxy.call("ok", json!({})), async {
        arrival().await;
        setup.org.delete(&format!("/grants/{}", setup.proxy.id)).await.expect(204);
    });
    assert_contains(&answer["error"], "revoked");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_quiet_connection_to_a_server_is_probed() {
    let setup = Setup::new(json!({"default": "allow"})).await;
    let _streams = setup.upstream.streaming(|_| true);
    let _listening = Events::open(setup.proxy.request(Method::GET)).await;
    let server =
        format!(":{:04X}", reqwest::Url::parse(&setup.upstream.url).unwrap().port().unwrap());
    eventually("a keep-alive timer on every connection to the server", async || {
        let sockets = std::fs::read_to_string("/proc/net/tcp").unwrap();
        let rows = sockets.lines().map(|line| Vec::from_iter(line.split_whitespace()));
        let established = rows.filter(|row| row[2].ends_with(&server) && row[3] == "01");
        let timers = Vec::from_iter(established.map(|row| row[5].starts_with("02:")));
        (!timers.is_empty() && !timers.contains(&false)).then_some(())
    })
    .await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn streams_whose_clients_vanish_or_stop_reading_leave_nothing_behind() {
    let setup = Setup::hiding_secret().await;
    let settings = [("TOOLGATE_WRITE_TIMEOUT_SECONDS", "1"), ("TOOLGATE_MAX_OPEN_REQUESTS", "200")];
    let gateway = stack().replica("gateway", &settings);
    let proxy = setup.proxy.through(&gateway.url);
    let descriptors =
        || std::fs::read_dir(format!("/proc/{}/fd", gateway.process.pid())).unwrap().count();
    proxy.list().await;
    let before = descriptors();

    let mut streams = setup.upstream.streaming(|seen| seen.method == Method::GET);
    let (mut clients, mut servers) = (Vec::new(), Vec::new());
    for _ in 0..200 {
        clients.push(Events::open(proxy.request(Method::GET)).await);
        servers.push(streams.recv().await.unwrap());
    }
    assert_contains(proxy.list().await.expect(503).text, "limit of 200 open requests");
    assert!(
        Setup::hiding_secret().await.proxy.through(&gateway.url).call("ok", json!({})).await.ran()
    );

    clients.truncate(5);
    let line = json!({"jsonrpc": "2.0", "method": "notifications/message", "params": {"data": "x".repeat(1 << 20)}});
    let flood = format!("data: {line}\n\n");
    for server in &servers[..5] {
        (0..24).for_each(|_| drop(server.send(flood.clone())));
    }
    join_all(servers.iter().map(|server| server.closed())).await;
    eventually("the sockets to close", async || (descriptors() <= before + 2).then_some(())).await;
    assert!(proxy.call("ok", json!({})).await.ran());
}

#[tokio::test]
async fn a_standing_stream_is_framed_for_its_client_and_is_the_last_on_its_connection() {
    let Setup { proxy, upstream, .. } = &Setup::new(json!({"default": "allow"})).await;
    let mut streams = upstream.streaming(|seen| seen.method == Method::GET);
    let host = proxy.gateways[0].trim_start_matches("http://");
    let line =
        json!({"jsonrpc": "2.0", "method": "notifications/message", "params": {"data": "é"}});
    let event = format!("data: {line}\n\n");
    let chunked = format!("{:X}\r\n{event}\r\n0\r\n\r\n", event.len());
    for (version, expected) in [("1.1", &chunked), ("1.0", &event)] {
        let get = format!(
            "GET /mcp/{} HTTP/{version}\r\nHost: {host}\r\nAccept: text/event-stream\r\nAuthorization: Bearer {}\r\n\r\n",
            proxy.id, proxy.token
        );
        let mut client = TcpStream::connect(host).await.unwrap();
        client.write_all(get.as_bytes()).await.unwrap();
        let (server, mut head) = (streams.recv().await.unwrap(), String::new());
        while !head.ends_with("\r\n\r\n") {
            head.push(client.read_u8().await.unwrap().into());
        }
        assert_eq!(head.contains("connection: close\r\n"), version == "1.1", "{head}");
        if version == "1.1" {
            client.write_all(get.as_bytes()).await.unwrap();
        }
        server.send(event.clone()).unwrap();
        drop(server);
        let mut body = String::new();
        client.read_to_string(&mut body).await.unwrap();
        assert_eq!(&body, expected);
    }
    assert!(streams.try_recv().is_err());
}

#[tokio::test]
async fn a_result_that_streams_through_unread_ends_on_revocation() {
    let setup = Setup::new(limited(1)).await;
    let small_reader = stack().replica("gateway", &[("TOOLGATE_MAX_REPLY_BYTES", "1KiB")]).ready();
    setup.upstream.on(|_| {
        let start = format!(r#"{{"jsonrpc":"2.0","id":1,"result":{{"text":"{}"#, "x".repeat(2000));
        let endless = stream::iter([Ok::<_, std::io::Error>(start)]).chain(stream::pending());
        Some(raw(
            200,
            &[("content-type", "application/json")],
            axum::body::Body::from_stream(endless),
        ))
    });
    let call = request("tools/call", json!({"name": "ok"}));
    let reply = setup.proxy.through(&small_reader.url).posting(call).send().await.unwrap();
    setup.org.delete(&format!("/grants/{}", setup.proxy.id)).await.expect(204);
    assert!(!reply.bytes().await.unwrap_err().is_timeout());
}
