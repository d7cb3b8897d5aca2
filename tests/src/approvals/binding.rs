//! What an approval is bound to, and that it works once. These gateways hold no call.

use futures_util::future::join_all;

use crate::harness::*;

async fn ask(proxy: &Proxy, arguments: Value) -> Value {
    let answer = proxy.call("ok", arguments).await;
    assert_eq!(answer.decision()["code"], "approval_pending", "{}", answer.text);
    answer.decision()["approval_id"].clone()
}

#[tokio::test]
async fn one_approval_lets_one_of_twenty_repeats_through_and_only_with_the_same_arguments() {
    let setup = Setup::new(needing_approval(json!({}))).await;
    let Setup { org, proxy, upstream, .. } = &setup;
    let call = |arguments: &str| {
        format!(
            r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{{"name":"ok","arguments":{arguments}}}}}"#
        )
    };
    let first = proxy.post(call(r#"{"to":"a private name","amount":9007199254740993.10}"#)).await;
    let id = &first.decision()["approval_id"];
    assert_contains(&first["result"]["content"][0]["text"], &format!("{}/o/", org.control));
    assert_contains(
        org.get("/approvals").await.text,
        r#""arguments":{"amount":9007199254740993.10,"to":"a private name"}"#,
    );
    let respelled = call(r#"{ "amount": 9007199254740993.10, "to": "a priv\u0061te name" }"#);
    assert_eq!(&proxy.post(&respelled).await.decision()["approval_id"], id);
    org.with_key(&proxy.token).decide(id, "approve").await.expect(401);
    org.decide(id, "approve").await.expect(200);

    let changed = proxy.post(call(r#"{"to":"a private name","amount":9007199254740993.11}"#)).await;
    for other in [changed, setup.another_grant().await.post(&respelled).await] {
        assert!(
            other.decision()["code"] == "approval_pending"
                && other.decision()["approval_id"] != *id
        );
    }
    upstream.assert_untouched();
    let answers = join_all((0..20).map(|_| proxy.post(&respelled))).await;
    assert_eq!(
        (answers.iter().filter(|answer| answer.ran()).count(), upstream.take().len()),
        (1, 1)
    );
    assert_eq!(org.get(&format!("/approvals/{}", id.as_str().unwrap())).await["status"], "used");
    org.decide(id, "approve").await.expect(409);
    assert_eq!(&org.calls("decision=allow", 1).await[0]["approval_id"], id);

    let stored = sqlx::query_scalar::<_, i64>(
        "select count(*) from approvals where position('a private name'::bytea in sealed_arguments) > 0",
    );
    assert_eq!(
        stored.fetch_one(&mut stack().postgres("TOOLGATE_JOBS_DATABASE_URL").await).await.unwrap(),
        0
    );
}

#[tokio::test]
async fn the_policy_and_its_limits_are_checked_again_when_it_is_used() {
    let setup = Setup::new(needing_approval(
        json!({"limits": [{"counter": "calls", "window": "month", "max": 1}]}),
    ))
    .await;
    let Setup { org, proxy, .. } = &setup;
    for n in 0..3 {
        org.decide(&ask(proxy, json!({"n": n})).await, "approve").await.expect(200);
    }
    assert!(proxy.call("ok", json!({"n": 0})).await.ran());
    assert_eq!(proxy.call("ok", json!({"n": 1})).await.decision()["code"], "limit");
    setup.edit(json!({"default": "deny"})).await;
    assert_eq!(proxy.call("ok", json!({"n": 1})).await.decision()["code"], "not_listed");

    setup.edit(needing_approval(json!({"two_person": true}))).await;
    let id = ask(proxy, json!({"n": 2})).await;
    org.signed_in().await.decide(&id, "approve").await.expect(403);
    org.member("policy_manager").await.decide(&id, "approve").await.expect(200);
    assert!(proxy.call("ok", json!({"n": 2})).await.ran());
    assert_eq!(setup.upstream.take().len(), 2);
}

#[tokio::test]
async fn a_rejection_reaches_the_agent_an_approval_expires_and_a_loop_is_capped() {
    let setup = Setup::new(needing_approval(json!({}))).await;
    let Setup { org, proxy, .. } = &setup;
    org.decide(&ask(proxy, json!({})).await, "reject").await.expect(200);
    let answer = proxy.call("ok", json!({})).await;
    assert_eq!(answer.decision()["code"], "approval_rejected");
    assert_contains(&answer.text, "As discussed.");

    let answers = join_all((0..40).map(|n| proxy.call("ok", json!({"n": n})))).await;
    assert_eq!(answers.iter().filter(|answer| answer.decision()["code"] == "limit").count(), 15);
    assert_eq!(org.get("/approvals?status=pending").await.items().len(), 25);
    org.delete(&format!("/grants/{}", proxy.id)).await.expect(204);
    assert!(org.get("/approvals?status=pending").await.items().is_empty());

    setup.edit(needing_approval(json!({"approval_timeout": "3s"}))).await;
    let proxy = setup.another_grant().await;
    let id = ask(&proxy, json!({})).await;
    org.decide(&id, "approve").await.expect(200);
    eventually("its expiry", async || {
        (org.get("/approvals?status=expired").await.items().len() == 1).then_some(())
    })
    .await;
    assert_ne!(ask(&proxy, json!({})).await, id);
    setup.upstream.assert_untouched();
}

#[tokio::test]
async fn an_approved_call_takes_its_later_rounds_without_asking_again() {
    let setup = Setup::new(needing_approval(json!({}))).await;
    setup.speak_both_eras().await;
    let Setup { org, proxy, upstream, .. } = &setup;
    upstream.on(|seen| {
        seen.json["params"]["requestState"].is_null().then(|| {
            reply(seen.result(json!({"resultType": "input_required", "requestState": "theirs"})))
        })
    });
    // It is asked for in one era, and used in the other.
    org.decide(&ask(proxy, json!({})).await, "approve").await.expect(200);
    let state = proxy
        .post(modern("tools/call", json!({"name": "ok"})))
        .await
        .string("/result/requestState");
    let second = modern("tools/call", json!({"name": "ok", "requestState": state}));
    assert!(proxy.post(&second).await.ran() && !proxy.post(&second).await.ran());
    assert_eq!(upstream.take().len(), 2);
}

#[tokio::test]
async fn a_pending_request_survives_restarting_everything_and_a_used_one_stays_used() {
    let stack = Stack::start(&[("TOOLGATE_APPROVAL_HOLD_SECONDS", "0")]);
    let Setup { org, proxy, upstream, .. } =
        &Setup::on(&stack, needing_approval(json!({})), vec![tool("ok", "")]).await;
    let (waiting, used) = (ask(proxy, json!({"n": 1})).await, ask(proxy, json!({"n": 2})).await);
    org.decide(&used, "approve").await.expect(200);
    assert!(proxy.call("ok", json!({"n": 2})).await.ran());

    let stack = stack.restart();
    // Connections to the processes that were killed are of no use.
    let (org, proxy) = (
        Org { client: client(), ..org.clone() },
        Proxy::new(proxy.id.clone(), proxy.token.clone(), org.gateways.clone()),
    );
    assert_eq!(ask(&proxy, json!({"n": 1})).await, waiting);
    redis::cmd("FLUSHALL").exec_async(&mut stack.redis().await).await.unwrap();
    eventually("recovery", async || {
        (proxy.call("ok", json!({"n": 1})).await.decision()["approval_id"] == waiting).then_some(())
    })
    .await;
    org.decide(&waiting, "approve").await.expect(200);
    assert!(proxy.call("ok", json!({"n": 1})).await.ran());
    assert_ne!(ask(&proxy, json!({"n": 2})).await, used);
    assert_eq!(upstream.take().len(), 2);
}

#[tokio::test]
async fn an_approval_is_not_used_up_by_a_call_that_was_never_sent() {
    let setup = Setup::new(needing_approval(json!({}))).await;
    let (Setup { org, proxy, upstream, .. }, path) = (&setup, format!("/servers/{}", setup.server));
    org.decide(&ask(proxy, json!({"n": 1})).await, "approve").await.expect(200);
    org.patch(&path, json!({"url": format!("http://127.0.0.1:{}/mcp", free_port())}))
        .await
        .expect(200);
    assert!(!proxy.call("ok", json!({"n": 1})).await.ran());
    org.patch(&path, json!({"url": upstream.url})).await.expect(200);
    assert!(proxy.call("ok", json!({"n": 1})).await.ran());
    ask(proxy, json!({"n": 1})).await;
}

#[tokio::test]
async fn only_those_who_decide_see_a_requests_values_and_only_while_it_is_open() {
    let Setup { org, proxy, .. } = &Setup::new(needing_approval(json!({}))).await;
    let id = ask(proxy, json!({"to": "a private name", "password": "hunter2"})).await;
    assert_eq!(org.pending().await["arguments"]["password"], "hunter2");
    let viewer = org.member("viewer").await;
    let page = Visitor::signed_in_as(&viewer).await.get(&viewer.page("/approvals").await).await;
    for text in [viewer.get("/approvals").await.text, page.text] {
        assert!(
            text.contains("password")
                && !text.contains("hunter2")
                && !text.contains("a private name"),
            "{text}"
        );
    }
    org.decide(&id, "reject").await.expect(200);
    assert_eq!(
        org.get("/approvals").await["items"][0]["arguments"],
        json!({"to": "a private name", "password": "[masked]"})
    );
}

#[tokio::test]
async fn a_rejection_and_its_note_outlive_a_restart() {
    let stack = Stack::start(&[("TOOLGATE_APPROVAL_HOLD_SECONDS", "0")]);
    let Setup { org, proxy, .. } =
        &Setup::on(&stack, needing_approval(json!({})), vec![tool("ok", "")]).await;
    org.decide(&ask(proxy, json!({"n": 1})).await, "reject").await.expect(200);
    let _stack = stack.restart();
    assert_contains(
        Proxy { client: client(), ..proxy.clone() }.call("ok", json!({"n": 1})).await.text,
        "As discussed.",
    );
}

async fn open_requests(org: &Org, count: usize) -> Vec<Value> {
    eventually("the open requests", async || {
        Some(org.get("/approvals?status=pending").await.items().to_vec())
            .filter(|open| open.len() == count)
    })
    .await
}

async fn rule_on(org: &Org, request: &Value, verdict: &str) -> Answer {
    org.post(&format!("/approvals/{}/{verdict}", request["id"].as_str().unwrap()), json!({})).await
}

fn remembering() -> Value {
    json!({"default": "allow", "tools": {"ok": {"action": "require_approval", "remember": {"for": "1h"}}}})
}

#[tokio::test]
async fn a_baselines_terms_bind_an_approval_that_another_layer_asks_for() {
    let policy = json!({"default": "allow", "tools": {"ok": {"action": "require_approval", "ask": "caller"}}});
    let Setup { org, proxy, .. } = &Setup::new(policy).await;
    let baseline =
        json!({"default": "allow", "all_tools": {"two_person": true, "approvers": ["Finance"]}});
    org.put("/organization/baseline", json!({"document": baseline})).await.expect(200);
    proxy.call("ok", json!({"salary": 91000})).await;
    let request = &open_requests(org, 1).await[0];
    assert_eq!(
        [&request["two_person"], &request["approvers"]],
        [&json!(true), &json!(["Finance"])]
    );
    rule_on(org, request, "approve").await.expect(403);
    let outsider = org.member("policy_manager").await;
    assert_eq!(open_requests(&outsider, 1).await[0]["arguments"]["salary"], "[hidden]");
}

#[tokio::test]
async fn an_edit_of_the_policy_drops_no_rejection_of_a_call_that_would_be_remembered() {
    let setup = Setup::new(remembering()).await;
    setup.proxy.call("ok", json!({})).await;
    rule_on(&setup.org, &open_requests(&setup.org, 1).await[0], "reject").await.expect(200);
    let mut edited = remembering();
    edited["description"] = "Edited.".into();
    setup.edit(edited).await;
    assert_eq!(setup.proxy.call("ok", json!({})).await.decision()["code"], "approval_rejected");
}

#[tokio::test]
async fn a_request_closes_once_its_call_has_run_or_its_token_is_replaced() {
    let Setup { org, proxy, .. } = &Setup::new(remembering()).await;
    let ask = async |proxy: &Proxy| {
        for answer in join_all((0..25).map(|n| proxy.call("ok", json!({"n": n})))).await {
            assert_eq!(answer.decision()["code"], "approval_pending");
        }
        open_requests(org, 25).await
    };
    ask(proxy).await;
    let rotated = org.post(&format!("/grants/{}/rotate", proxy.id), json!({})).await;
    let proxy = proxy.with_token(&rotated.string("/token"));
    open_requests(org, 0).await;
    rule_on(org, &ask(&proxy).await[0], "approve").await.expect(200);
    for n in 0..25 {
        assert!(proxy.call("ok", json!({"n": n})).await.ran());
    }
    open_requests(org, 0).await;
}

#[tokio::test]
async fn an_approved_call_is_logged_with_a_shadow_baselines_refusal() {
    let Setup { org, proxy, .. } = &Setup::new(remembering()).await;
    let baseline = json!({"document": {"default": "deny"}, "mode": "shadow"});
    org.put("/organization/baseline", baseline).await.expect(200);
    proxy.call("ok", json!({})).await;
    rule_on(org, &open_requests(org, 1).await[0], "approve").await.expect(200);
    assert!(proxy.call("ok", json!({})).await.ran());
    assert_eq!(org.calls("code=not_listed", 1).await[0]["by_baseline"], true);
}
