//! One tenant doing its worst, while another's calls go on.

use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_flood_a_slow_server_a_slow_reader_and_a_costly_policy_fail_nobody_else() {
    let stack = Stack::start(&[("TOOLGATE_MAX_OPEN_REQUESTS", "60")]);
    // No automaton for it fits in memory, so each byte is slow to match.
    let condition = json!({"path": "args.text", "op": "regex", "value": "[01]*1[01]{200}[^01]"});
    let costly = json!({"default": "allow", "tools": {"costly": {"deny_if": [{"conditions": [condition]}]}}});
    let (quiet, noisy) =
        (setup_on(&stack).await, Setup::on(&stack, costly, vec![tool("ok", "")]).await);
    let (proxy, load) = (
        noisy.proxy.through(&stack.gateways[0].url),
        Load::start(&quiet.proxy.through(&stack.gateways[0].url)),
    );
    let (mut streams, mut noise) =
        (noisy.upstream.streaming(|seen| seen.json["params"]["name"] == "slow"), JoinSet::new());

    let text =
        String::from_iter((0..400_000_u32).map(|n| {
            char::from(b'0' + (n.wrapping_mul(n).wrapping_mul(2_654_435_761) >> 31) as u8)
        }));
    for _ in 0..8 {
        noise.spawn(
            proxy
                .posting(request(
                    "tools/call",
                    json!({"name": "costly", "arguments": {"text": text}}),
                ))
                .send(),
        );
    }
    let slow = || proxy.posting(request("tools/call", json!({"name": "slow"}))).send();
    let (_unread, stream) = (slow().await.unwrap(), streams.recv().await.unwrap());
    let progress = format!(
        "data: {}\n\n",
        json!({"jsonrpc": "2.0", "method": "notifications/message", "params": {"data": "x".repeat(1 << 20)}})
    );
    (0..30).for_each(|_| stream.send(progress.clone()).unwrap());
    let flood = futures_util::future::join_all((0..150).map(|_| slow())).await;
    assert!(flood.iter().any(|answer| answer.as_ref().unwrap().status() == 503));

    let before = stack.gateways[0].process.output().len();
    for number in 0..300 {
        quiet
            .proxy
            .through(&stack.gateways[0].url)
            .with_token(&format!("tgg_{number}"))
            .call("ok", json!({}))
            .await
            .expect(401);
    }
    assert_eq!(stack.gateways[0].process.output().len(), before);
    load.wait_for_more(200).await;
    let tally = load.stop().await;
    assert_eq!(tally.ran.load(SeqCst), tally.sent.load(SeqCst));
    assert_logged_once(&quiet.org, &names_in(quiet.upstream.take())).await;
    assert!(quiet.org.get("/calls?decision=deny").await.items().is_empty());
}

#[tokio::test]
async fn a_flood_from_the_same_address_keeps_nobody_from_pausing() {
    use nix::sys::resource::{Resource, getrlimit, setrlimit};
    use tokio::io::AsyncWriteExt;

    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, most_files.min(10_000), most_files).unwrap();
    let control = stack().replica("control-plane", &[]).ready();
    let org = Org::sign_up(&control.url, Vec::new()).await;
    let mut unfinished = Vec::new();
    for _ in 0..2050 {
        let mut socket =
            tokio::net::TcpStream::connect(("127.0.0.1", control.port())).await.unwrap();
        let head = "POST /api/v1/sessions HTTP/1.1\r\nhost: localhost\r\ncontent-length: 9\r\n\r\n";
        socket.write_all(head.as_bytes()).await.unwrap();
        unfinished.push(socket);
    }
    eventually("the address to be at its limit", async || {
        (org.with_key("").get("/me").await.status == 429).then_some(())
    })
    .await;
    org.post("/organization/pause", json!({"reason": "A flood"})).await.expect(200);
}
