//! A call that waits on an open stream.

use std::time::Duration;

use futures_util::future::join;

use crate::harness::*;
use crate::local::Demo;
use crate::sdks::{CLIENTS, drive};

const HOLDING: [(&str, &str); 1] = [("TOOLGATE_APPROVAL_HOLD_SECONDS", "100")];

#[tokio::test]
async fn each_sdk_completes_an_approved_call_within_the_hold_and_by_repeating_it() {
    let dir = tempfile::tempdir().unwrap();
    let demo = Demo::start(dir.path(), [free_port(), free_port()]);
    let (url, token) = (demo.shown("Proxy URL"), demo.shown("Token"));
    let org = Org {
        client: client(),
        control: demo.shown("Control plane"),
        gateways: Vec::new(),
        email: String::new(),
        key: demo.shown("API key"),
    };
    let (mut command, address) = (toolgate(), format!("127.0.0.1:{}", free_port()));
    command
        .args(["gateway", "--approval-hold-seconds", "1", "--listen", &address, "--env-file"])
        .arg(dir.path().join("gateway.env"));
    let _brief = Process::start(&mut command).wait_for("is listening");
    let brief_url = format!("http://{address}/mcp/{}", url.rsplit('/').next().unwrap());

    let calls = json!([["pay_pledge", {"amount": 5}]]);
    let approve = async || org.decide(&org.pending().await["id"], "approve").await.expect(200);
    for client in CLIENTS {
        let (report, _) = join(drive(client, &url, &token, &calls), approve()).await;
        assert_contains(&report["results"][0]["text"], "Paid");
        assert_contains(
            &drive(client, &brief_url, &token, &calls).await["results"][0]["refused"],
            "repeat the same call",
        );
        approve().await;
        assert_contains(&drive(client, &url, &token, &calls).await["results"][0]["text"], "Paid");
    }
    org.calls("tool=pay_pledge&decision=allow", 2 * CLIENTS.len()).await;
}

#[tokio::test]
async fn a_held_call_is_kept_alive_and_hears_of_an_approval_a_rejection_and_a_revocation() {
    let gateway = stack().replica("gateway", &HOLDING).ready();
    let Setup { org, proxy, .. } = &Setup::new(needing_approval(json!({}))).await;
    let (proxy, call) = (proxy.through(&gateway.url), |n: u8| {
        request("tools/call", json!({"name": "ok", "arguments": {"n": n}}))
    });
    let mut events = Events::open(proxy.posting(call(1))).await;
    for _ in 0..2 {
        assert!(events.next_raw().await.unwrap().starts_with(':'));
    }
    org.decide(&org.pending().await["id"], "approve").await;
    assert_eq!(events.next().await.unwrap()["result"]["content"][0]["text"], "done");

    let only_json = send(proxy.posting(call(2)).header("accept", "application/json"));
    let (answer, _) =
        join(only_json, async { org.decide(&org.pending().await["id"], "reject").await }).await;
    assert_eq!(
        (answer.header("content-type"), &answer.decision()["code"]),
        (Some("application/json"), &json!("approval_rejected"))
    );
    assert_contains(&answer.text, "As discussed.");

    let mut events = Events::open(proxy.posting(call(3))).await;
    org.delete(&format!("/grants/{}", proxy.id)).await.expect(204);
    let last = events.next().await.unwrap();
    assert!(
        last["id"] == 1 && last["error"]["message"].as_str().unwrap().contains("revoked"),
        "{last}"
    );
}

#[tokio::test]
async fn a_servers_refusal_of_an_approved_call_comes_under_its_id() {
    let gateway = stack().replica("gateway", &HOLDING).ready();
    let Setup { org, proxy, upstream, .. } = &Setup::new(needing_approval(json!({}))).await;
    for (status, id) in [(404, json!(null)), (400, json!("server-error"))] {
        let error = json!({"code": -32001, "message": "Session not found"});
        let refusal = json!({"jsonrpc": "2.0", "id": id, "error": error}).to_string();
        upstream.on(move |_| {
            Some(raw(status, &[("content-type", "application/json")], refusal.clone()))
        });
        let call = request("tools/call", json!({"name": "ok", "arguments": {"n": status}}));
        let mut events = Events::open(proxy.through(&gateway.url).posting(call)).await;
        org.decide(&org.pending().await["id"], "approve").await;
        assert_eq!(
            events.next().await.unwrap(),
            json!({"jsonrpc": "2.0", "id": 1, "error": error})
        );
    }
}

#[tokio::test]
async fn a_call_whose_caller_has_left_or_cancelled_is_never_run() {
    let gateway = stack().replica("gateway", &HOLDING).ready();
    let Setup { org, proxy, upstream, .. } = &Setup::new(needing_approval(json!({}))).await;
    let (held, call) = (proxy.through(&gateway.url), request("tools/call", json!({"name": "ok"})));
    for (accept, cancels) in
        [("text/event-stream", false), ("application/json", false), ("text/event-stream", true)]
    {
        let waiting = tokio::spawn(send(held.posting(&call).header("accept", accept)));
        let id = org.pending().await["id"].take();
        if cancels {
            // To another replica, with the first connection left open.
            proxy.post(json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}})).await.expect(202);
            assert_eq!(waiting.await.unwrap().decision()["code"], "approval_pending");
        } else {
            waiting.abort();
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
        org.decide(&id, "approve").await.expect(200);
        // Several times as long as a call that still waited would take to notice.
        tokio::time::sleep(Duration::from_secs(1)).await;
        assert!(upstream.take().iter().all(|seen| !seen.is("tools/call")), "{accept}");
        assert!(proxy.post(&call).await.ran());
        upstream.take();
    }
}
