use super::*;

const BASELINE: &str = "/organization/baseline";

fn once_a_month() -> Value {
    json!({"default": "allow", "hide": ["secret"], "tools": {"ok": {"limits": [{"counter": "calls", "window": "month", "max": 1, "scope": "organization"}]}}})
}

#[tokio::test]
async fn a_baseline_binds_every_grant_even_in_shadow_and_charges_all_or_nothing() {
    let setup = Setup::new(limited(5)).await;
    let (org, shadow) = (&setup.org, setup.another_grant().await);
    org.patch(&format!("/grants/{}", shadow.id), json!({"mode": "shadow"})).await.expect(200);
    assert_eq!(shadow.list().await.tool_names(), ["ok", "secret"]);
    org.put(BASELINE, json!({"document": once_a_month()})).await.expect(200);
    assert!(setup.proxy.call("ok", json!({})).await.ran());
    for proxy in [&setup.proxy, &shadow] {
        assert_eq!(proxy.list().await.tool_names(), ["ok"]);
        assert_eq!(proxy.call("ok", json!({})).await.decision()["code"], "limit");
        assert!(!proxy.call("secret", json!({})).await.ran());
    }
    setup.assert_used(json!(1)).await;
    for call in org.calls("code=limit", 2).await {
        assert_eq!(
            (&call["by_baseline"], &call["outcome"]),
            (&json!(true), &json!("refused")),
            "{call}"
        );
    }
    assert!(Setup::new(limited(5)).await.proxy.call("ok", json!({})).await.ran());
    org.delete(BASELINE).await.expect(204);
    assert!(setup.proxy.call("ok", json!({})).await.ran());
}

#[tokio::test]
async fn a_baseline_in_shadow_stops_nothing_and_lifts_nothing() {
    let setup = Setup::new(limited(2)).await;
    setup
        .org
        .put(BASELINE, json!({"document": once_a_month(), "mode": "shadow"}))
        .await
        .expect(200);
    for runs in [true, true, false] {
        assert_eq!(setup.proxy.call("ok", json!({})).await.ran(), runs);
    }
    let outcomes = Vec::from_iter(
        setup.org.calls("code=limit", 2).await.iter().map(|call| call["outcome"].clone()),
    );
    assert_eq!(outcomes, ["refused", "ok"]);
}

#[tokio::test]
async fn one_approval_serves_both_layers_and_the_command_sets_the_baseline() {
    let setup = Setup::new(needing_approval(json!({}))).await;
    let mut command = toolgate();
    command.args(["baseline", "set", "examples/company-wide/policy.yaml"]);
    run(command.env("TOOLGATE_URL", &setup.org.control).env("TOOLGATE_API_KEY", &setup.org.key))
        .await;
    assert_contains(setup.org.get(BASELINE).await.text, "second person");
    setup.org.put(BASELINE, json!({"document": {"default": "maybe"}})).await.expect(422);
    setup.org.put(BASELINE, json!({"document": needing_approval(json!({}))})).await.expect(200);
    assert!(!setup.proxy.call("ok", json!({})).await.ran());
    setup.org.decide(&setup.org.pending().await["id"], "approve").await.expect(200);
    assert!(setup.proxy.call("ok", json!({})).await.ran());
}

#[tokio::test]
async fn what_a_caller_has_confirmed_covers_nothing_that_the_baseline_asks_approvers_for() {
    let asking = |op: &str, ask: &str| {
        let conditions = json!([{"path": "args.amount", "op": op, "value": 1000}]);
        let rule = json!({"approve_if": [{"conditions": conditions}], "ask": ask, "remember": {"for": "1h"}});
        json!({"default": "allow", "tools": {"ok": rule}})
    };
    let setup = Setup::new(asking("lte", "caller")).await;
    setup.org.put(BASELINE, json!({"document": asking("gt", "approvers")})).await.expect(200);
    let pay = async |amount: u32| setup.proxy.call("ok", json!({"amount": amount})).await;
    pay(5).await;
    setup.org.decide(&setup.org.pending().await["id"], "approve").await.expect(200);
    assert!(pay(6).await.ran());
    assert_eq!(pay(50_000).await.decision()["code"], "approval_pending");
}

#[tokio::test]
async fn two_layers_name_one_group_of_approvers_in_any_case() {
    let setup = Setup::new(needing_approval(json!({"approvers": ["finance"]}))).await;
    let approver = setup.org.member("member").await;
    let group = json!({"name": "Finance", "members": [approver.user_id().await]});
    setup.org.post("/groups", group).await.expect(201);
    let baseline = json!({"document": needing_approval(json!({"approvers": ["Finance"]}))});
    setup.org.put(BASELINE, baseline).await.expect(200);
    setup.proxy.call("ok", json!({})).await;
    approver.decide(&setup.org.pending().await["id"], "approve").await.expect(200);
}
