//! Shadow mode, replay and suggestions.

use futures_util::future::join_all;

use crate::harness::*;

fn payments() -> Value {
    json!({"default": "deny", "hide": ["secret"], "tools": {
        "ok": {"limits": [{"counter": "each", "window": "month", "max": 7, "scope": "session"}]},
        "pay": {
            "deny_if": [{"conditions": [{"path": "args.amount", "op": "gt", "value": 90}]}],
            "limits": [{"counter": "paid", "window": "month", "max": 400, "scope": "server", "increment_from": "args.amount"}],
        },
    }})
}

async fn payment_server(policy: Value) -> Setup {
    Setup::with_tools(policy, ["ok", "pay", "secret"].map(|name| tool(name, "")).into()).await
}

async fn replay(setup: &Setup, document: Value) -> Answer {
    setup
        .org
        .post("/policies/replay", json!({"server_id": setup.server, "document": document}))
        .await
        .expect(200)
}

fn totals(report: &Answer) -> [u64; 3] {
    ["unchanged", "changed", "undetermined"].map(|key| report[key].as_u64().unwrap())
}

#[tokio::test]
async fn shadow_mode_forwards_everything_logs_the_refusals_and_keeps_its_own_counts() {
    let mut policy = payments();
    policy["tools"]["ask"] = json!({"action": "require_approval"});
    let Setup { org, server, policy, proxy, upstream } = &payment_server(policy).await;
    let shadow = org
        .grant_with(
            json!({"server_id": server, "name": "Trial", "policy_id": policy, "mode": "shadow"}),
        )
        .await;
    for (tool, amount) in [("secret", 0), ("unlisted", 0), ("ask", 0), ("pay", 91)]
        .into_iter()
        .chain([("pay", 90); 5])
    {
        assert!(shadow.call(tool, json!({"amount": amount})).await.ran(), "{tool}");
    }
    assert_eq!(upstream.take().len(), 9);
    let calls = org.calls("", 9).await;
    let codes = Vec::from_iter(calls.iter().rev().filter_map(|call| call["code"].as_str()));
    assert_eq!(codes, ["hidden", "not_listed", "approval_pending", "rule", "limit"]);
    assert!(calls.iter().all(|call| call["mode"] == "shadow" && call["outcome"] == "ok"));
    assert!(
        org.get("/approvals").await.items().is_empty()
            && shadow.list().await.tool_names().contains(&"secret")
    );
    assert_eq!(org.get(&format!("/grants/{}/counters", shadow.id)).await["items"][1]["used"], 360);
    assert!(proxy.call("pay", json!({"amount": 90})).await.ran());
    shadow.post("[]").await.expect(400);

    org.patch(&format!("/grants/{}", shadow.id), json!({"mode": "enforce"})).await.expect(200);
    assert_eq!(shadow.call("pay", json!({"amount": 91})).await.decision()["code"], "rule");
}

#[tokio::test]
async fn replaying_the_policy_in_force_gives_back_its_decisions_and_a_draft_shows_what_changes() {
    let setup = payment_server(payments()).await;
    let Setup { org, server, proxy, .. } = &setup;
    org.patch(&format!("/servers/{server}"), json!({"record_arguments": true})).await.expect(200);
    let (grants, sessions) = (
        [proxy.clone(), setup.another_grant().await],
        [proxy.initialize().await, proxy.initialize().await],
    );
    join_all((0..60).map(|n| {
        grants[n % 2].call(
            ["pay", "pay", "secret", "unlisted", "pay"][n % 5],
            json!({"amount": n * 37 % 120}),
        )
    }))
    .await;
    join_all((0..20).map(|n| {
        send(
            proxy
                .posting(request("tools/call", json!({"name": "ok"})))
                .header("mcp-session-id", &sessions[n % 2]),
        )
    }))
    .await;
    let calls = org.calls("method=tools/call", 80).await;
    assert!(
        ["limit", "rule", "hidden", "not_listed"]
            .iter()
            .all(|code| calls.iter().any(|call| call["code"] == *code))
    );
    assert_eq!(
        totals(&org.post("/policies/replay", json!({"policy_id": setup.policy})).await),
        [80, 0, 0]
    );

    let mut draft = payments();
    draft["tools"]["ok"]["limits"][0]["max"] = 5.into();
    let report = replay(&setup, draft).await;
    assert_eq!(totals(&report), [76, 4, 0]);
    let difference = ["tool", "grant_id", "from", "to", "code"]
        .map(|key| report.string(&format!("/differences/0/{key}")));
    assert_eq!(difference, ["ok", &proxy.id, "allow", "deny", "limit"]);
    org.get(&format!("/calls/{}", report.string("/differences/0/examples/0"))).await.expect(200);
    org.post("/policies/replay", json!({"server_id": server, "document": "default: maybe"}))
        .await
        .expect(422);
}

#[tokio::test]
async fn what_depends_on_a_value_that_was_not_kept_is_undetermined() {
    let setup = payment_server(json!({"default": "allow"})).await;
    let Setup { org, server, proxy, .. } = &setup;
    for tool in ["pay", "ok", "secret"] {
        proxy.call(tool, json!({"amount": 5})).await;
    }
    org.calls("", 3).await;
    assert_eq!(totals(&replay(&setup, payments()).await), [1, 1, 1]);
    // The first call may or may not have used up the count that the second needs.
    let mut sharing = payments();
    sharing["all_tools"] = json!({"rate_limit": "1/month"});
    assert_eq!(totals(&replay(&setup, sharing).await), [0, 1, 2]);

    org.patch(&format!("/servers/{server}"), json!({"record_arguments": true})).await.expect(200);
    let arguments = json!({"amount": 5, "login": {"password": "hunter2"}, "url": "postgres://me:hunter2@db/", "essay": "x".repeat(9000), "max_tokens": 9});
    proxy.call("recorded", arguments).await;
    let kept = json!({"amount": 5, "login": {"password": "[masked]"}, "url": "[masked]", "essay": "[too long]", "max_tokens": 9});
    assert_eq!(org.calls("tool=recorded", 1).await[0]["arguments"], kept);
    for (path, expected) in
        [("args.amount", [3, 1, 0]), ("args.login.password", [3, 0, 1]), ("args.essay", [3, 0, 1])]
    {
        let rule = json!({"deny_if": [{"conditions": [{"path": path, "op": "eq", "value": 5}]}]});
        assert_eq!(
            totals(&replay(&setup, json!({"default": "allow", "tools": {"recorded": rule}})).await),
            expected,
            "{path}"
        );
    }
}

#[tokio::test]
async fn a_suggestion_allows_its_traffic_and_refuses_an_unseen_tool_and_ten_times_the_peak() {
    let setup = payment_server(json!({"default": "allow", "hide": ["secret"]})).await;
    let Setup { org, server, proxy, .. } = &setup;
    let path = format!("/grants/{}/suggested-policy", proxy.id);
    org.get(&path).await.expect(409);
    let traffic = async |proxy: &Proxy| {
        let mut answers = join_all((0..6).map(|n| {
            proxy.call("pay", if n < 2 { json!({"amount": n}) } else { json!({"note": "x"}) })
        }))
        .await;
        answers.extend([
            proxy.call("ok", json!({})).await,
            proxy.post(request("resources/read", json!({"uri": "a:b"}))).await,
        ]);
        assert!(answers.iter().all(Answer::ran));
    };
    start_of_a_window().await;
    traffic(proxy).await;
    proxy.call("secret", json!({})).await;
    org.calls("", 9).await;

    let suggested = org.get(&path).await.expect(200).json;
    assert_eq!(totals(&replay(&setup, suggested.clone()).await), [9, 0, 0]);
    let fresh = org.grant(server, &org.policy(server, suggested).await).await;
    traffic(&fresh).await;
    assert_eq!(fresh.call("unseen", json!({})).await.decision()["code"], "not_listed");
    assert_eq!(fresh.call("pay", json!({"raw": 1})).await.decision()["code"], "rule");
    let flood = join_all((0..60).map(|_| fresh.call("pay", json!({})))).await;
    assert!(flood.iter().filter(|answer| answer.decision()["code"] == "limit").count() >= 42);
}

#[tokio::test]
async fn a_suggestion_from_shadow_traffic_allows_no_more_than_its_policy_did() {
    let mut policy = payments();
    policy["tools"]["ask"] = json!({"action": "require_approval"});
    let Setup { org, server, policy, .. } = &payment_server(policy).await;
    let shadow = org
        .grant_with(
            json!({"server_id": server, "name": "Trial", "policy_id": policy, "mode": "shadow"}),
        )
        .await;
    for tool in ["secret", "ask", "pay"] {
        assert!(shadow.call(tool, json!({"amount": 1})).await.ran());
    }
    org.calls("", 3).await;
    let total = &org.get("/overview").await["total"];
    assert_eq!(["allow", "deny", "approve", "shadowed"].map(|key| &total[key]), [3, 0, 0, 2]);

    let suggested = org.get(&format!("/grants/{}/suggested-policy", shadow.id)).await.expect(200);
    let enforced = org.grant(server, &org.policy(server, suggested.json).await).await;
    assert!(!enforced.call("secret", json!({"amount": 1})).await.ran());
    assert_eq!(
        enforced.call("ask", json!({"amount": 1})).await.decision()["code"],
        "approval_pending"
    );
    assert!(!enforced.call("pay", json!({"amount": 91})).await.ran());
    assert!(enforced.call("pay", json!({"amount": 1})).await.ran());
}

#[tokio::test]
async fn the_overview_counts_a_call_once_whatever_its_approver_says() {
    let Setup { org, proxy, .. } = &Setup::new(needing_approval(json!({}))).await;
    let patient = stack().replica("gateway", &[("TOOLGATE_APPROVAL_HOLD_SECONDS", "45")]).ready();
    let proxy = proxy.through(&patient.url);
    for verdict in ["approve", "reject"] {
        let deciding = async { org.decide(&org.pending().await["id"], verdict).await.expect(200) };
        tokio::join!(proxy.call("ok", json!({verdict: 1})), deciding);
    }
    org.calls("", 4).await;
    let total = &org.get("/overview").await["total"];
    assert_eq!(["allow", "deny", "approve"].map(|key| &total[key]), [0, 0, 2]);
}

#[tokio::test]
async fn a_replay_counts_a_call_that_asked_once_and_none_that_a_pause_refused() {
    let setup = Setup::new(needing_approval(json!({}))).await;
    let Setup { org, proxy, .. } = &setup;
    let ask = async |number: u32, verdict| {
        let call = async || proxy.call("ok", json!({"number": number})).await.ran();
        assert!(!call().await && !call().await);
        org.decide(&org.pending().await["id"], verdict).await.expect(200);
        assert_eq!(call().await, verdict == "approve");
    };
    for (number, verdict) in [(1, "approve"), (2, "reject"), (3, "approve")] {
        ask(number, verdict).await;
    }
    org.post(&format!("/grants/{}/pause", proxy.id), json!({})).await.expect(200);
    assert_eq!(proxy.call("ok", json!({})).await.decision()["code"], "paused");
    org.post(&format!("/grants/{}/resume", proxy.id), json!({})).await.expect(200);
    org.calls("", 10).await;
    assert_eq!(totals(&replay(&setup, needing_approval(json!({}))).await), [3, 0, 0]);
    let report = replay(&setup, limited(3)).await;
    assert_eq!(totals(&report), [0, 3, 0]);
    assert!(report["differences"].as_array().unwrap().iter().all(|each| each["to"] == "allow"));

    setup.edit(json!({"default": "allow"})).await;
    let baseline = json!({"document": needing_approval(json!({})), "mode": "enforce"});
    org.put("/organization/baseline", baseline).await.expect(200);
    ask(4, "approve").await;
    org.calls("", 13).await;
    assert_eq!(totals(&replay(&setup, json!({"default": "deny"})).await), [0, 4, 0]);
}

#[tokio::test]
async fn a_suggestion_keeps_the_terms_of_an_approval_and_opens_nothing_that_was_only_listed() {
    let terms = json!({"action": "require_approval", "ask": "caller", "remember": {"for": "1h"}});
    let Setup { org, proxy, .. } =
        &payment_server(json!({"default": "allow", "tools": {"pay": terms}})).await;
    proxy.post(request("resources/list", json!({}))).await;
    proxy.call("pay", json!({})).await;
    let asked =
        eventually("the request", async || org.get("/approvals").await.items().first().cloned());
    org.post(&format!("/approvals/{}/approve", asked.await["id"].as_str().unwrap()), json!({}))
        .await
        .expect(200);
    assert!(proxy.call("pay", json!({})).await.ran());
    org.calls("tool=pay&decision=allow", 1).await;
    let suggested =
        org.get(&format!("/grants/{}/suggested-policy", proxy.id)).await.expect(200).json;
    assert_eq!(
        ["ask", "remember"].map(|key| &suggested["tools"]["pay"][key]),
        [&terms["ask"], &terms["remember"]]
    );
    assert_eq!(suggested["resources"], Value::Null);
}

#[tokio::test]
async fn a_mark_that_a_call_would_set_once_approved_leaves_later_calls_undetermined() {
    let setup = payment_server(json!({"default": "allow"})).await;
    for tool in ["ok", "pay"] {
        assert!(setup.proxy.call(tool, json!({})).await.ran());
    }
    setup.org.calls("", 2).await;
    let marked = json!({"path": "marks.untrusted", "op": "exists", "value": true});
    let rules = json!({"ok": {"action": "require_approval", "marks": ["untrusted"]}, "pay": {"deny_if": [{"conditions": [marked]}]}});
    assert_eq!(
        totals(&replay(&setup, json!({"default": "allow", "tools": rules})).await),
        [0, 1, 1]
    );
}
