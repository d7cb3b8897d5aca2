//! `ask: caller` and `remember`.

use super::*;
use crate::sdks::{CLIENTS, drive, everything_server, shim};

fn asking() -> Value {
    needing_approval(json!({"ask": "caller"}))
}

#[tokio::test]
async fn each_sdks_person_confirms_in_the_client_whichever_replica_hears_it() {
    let mut setup = Setup::new(asking()).await;
    setup.server = setup.org.register(everything_server()).await.id();
    setup.policy = setup
        .org
        .policy(&setup.server, with_rule(json!({"action": "require_approval", "ask": "caller"})))
        .await;
    let own = setup.team_grant_for(&setup.org.member("viewer").await).await;
    let turns = own.clone();
    let balancer = shim(move || turns.url(), |_| {}).await;
    for client in CLIENTS {
        let report = drive(client, &balancer, &own.token, &json!([["test_simple_text", {}]])).await;
        assert_contains(&report["results"][0], "simple text response");
        assert_contains(&report["questions"][0], "Tool: test_simple_text");
    }
    eventually("four used approvals", async || {
        (setup.org.get("/approvals?status=used").await.items().len() == 4).then_some(())
    })
    .await;
}

#[tokio::test]
async fn only_the_one_who_was_asked_can_answer_and_a_token_is_never_asked() {
    let setup = Setup::new(asking()).await;
    setup.speak_both_eras().await;
    let own = setup.team_grant_for(&setup.org.member("viewer").await).await;
    let other = setup.team_grant_for(&setup.org.member("viewer").await).await;
    let mut call = modern("tools/call", json!({"name": "ok", "arguments": {"n": 1}}));
    call["params"]["_meta"]["io.modelcontextprotocol/clientCapabilities"] =
        json!({"elicitation": {}});
    let post = async |proxy: &Proxy, call: &Value| {
        send(
            proxy
                .posting(call)
                .header("mcp-protocol-version", "2026-07-28")
                .header("mcp-method", "tools/call")
                .header("mcp-name", "ok"),
        )
        .await
    };
    assert_eq!(post(&setup.proxy, &call).await.decision()["code"], "approval_pending");
    for action in ["decline", "accept"] {
        let mut retry = call.clone();
        retry["params"]["requestState"] = post(&own, &call).await["result"]["requestState"].clone();
        retry["params"]["inputResponses"] = json!({"toolgate/approval": {"action": action}});
        for stranger in [&other, &setup.proxy] {
            post(stranger, &retry).await;
        }
        setup.upstream.assert_untouched();
        let answer = post(&own, &retry).await;
        assert_eq!(
            answer.decision()["code"],
            if action == "decline" { json!("approval_rejected") } else { Value::Null }
        );
    }
    assert_eq!(setup.upstream.take()[0].json, call);
}

#[tokio::test]
async fn with_no_form_the_caller_decides_in_the_dashboard_whatever_their_role() {
    let setup = Setup::new(asking()).await;
    let person = setup.org.member("viewer").await;
    let own = setup.team_grant_for(&person).await;
    assert_eq!(own.call("ok", json!({})).await.decision()["code"], "approval_pending");
    let id = &setup.org.pending().await["id"];
    setup.org.member("viewer").await.decide(id, "approve").await.expect(403);
    person.decide(id, "approve").await.expect(200);
    assert!(own.call("ok", json!({})).await.ran());
}

#[tokio::test]
async fn an_approval_is_remembered_for_a_site_until_the_policy_changes() {
    let policy = |max: u8| {
        let limits = json!([{"counter": "n", "window": "month", "max": max}]);
        needing_approval(json!({"remember": {"for": "1h", "by": ["args.url"]}, "limits": limits}))
    };
    let setup = Setup::new(policy(2)).await;
    let code = async |proxy: &Proxy, url: &str| {
        proxy.call("ok", json!({"url": url})).await.decision()["code"].clone()
    };
    code(&setup.proxy, "https://a.example/1").await;
    let request = setup.org.pending().await;
    assert_contains(&request, "also covers");
    setup.org.decide(&request["id"], "approve").await.expect(200);
    assert_eq!(code(&setup.proxy, "https://a.example/1").await, Value::Null);
    assert_eq!(code(&setup.proxy, "https://b.example/1").await, "approval_pending");
    assert_eq!(code(&setup.another_grant().await, "https://a.example/2").await, "approval_pending");
    assert_eq!(code(&setup.proxy, "https://a.example/2").await, Value::Null);
    assert_eq!(code(&setup.proxy, "https://a.example/3").await, "limit");
    setup.edit(policy(9)).await;
    assert_eq!(code(&setup.proxy, "https://a.example/3").await, "approval_pending");
}

#[tokio::test]
async fn a_covered_call_that_is_turned_away_brings_no_approval_back() {
    let setup = Setup::new(needing_approval(json!({"remember": {"for": "1h"}}))).await;
    setup.proxy.call("ok", json!({})).await;
    let id = setup.org.pending().await["id"].clone();
    setup.org.decide(&id, "approve").await.expect(200);
    assert!(setup.proxy.call("ok", json!({})).await.ran());
    setup.upstream.on(|_| Some(raw(403, &[], "")));
    setup.proxy.call("ok", json!({})).await;
    eventually("its outcome", async || {
        (setup.org.calls("", 3).await[0]["outcome"] == "rejected").then_some(())
    })
    .await;
    let path = format!("/approvals/{}", id.as_str().unwrap());
    eventually("it to stay used", async || {
        (setup.org.get(&path).await["status"] == "used").then_some(())
    })
    .await;
}
