//! The main job: a policy enforced exactly and at once, over two replicas, with every call logged.

use futures_util::future::join_all;

use crate::harness::*;

fn thirty_a_minute() -> Value {
    json!({"version": "1", "default": "deny", "tools": {"log_journal": {"limits": [
        {"counter": "log_journal_rate", "window": "minute", "max": 30, "scope": "grant"},
    ]}}})
}

fn journal_tools() -> Vec<Value> {
    vec![
        tool("log_journal", "Logs an entry in a health journal."),
        tool("set_alarm", "Sets or disables an alarm."),
    ]
}

#[tokio::test]
async fn of_200_concurrent_calls_exactly_30_arrive_and_all_are_logged() {
    let setup = Setup::with_tools(thirty_a_minute(), journal_tools()).await;
    let second = setup.another_grant().await;
    start_of_a_window().await;
    let answers =
        join_all((0..200).map(|n| setup.proxy.call("log_journal", json!({"n": n})))).await;

    assert_eq!(setup.upstream.take().len(), 30);
    let refused: Vec<_> = answers.iter().filter(|answer| !answer.ran()).collect();
    assert_eq!(refused.len(), 170);
    for answer in &refused {
        assert_eq!(
            (answer.status, &answer["id"], &answer.decision()["code"]),
            (200, &json!(1), &json!("limit"))
        );
        assert_contains(
            answer.string("/result/content/0/text"),
            "log_journal is limited to 30 calls a minute. Try again in ",
        );
        assert!((1..=60).contains(&answer.decision()["retry_after_seconds"].as_u64().unwrap()));
    }
    assert_eq!(setup.proxy.call("set_alarm", json!({})).await.decision()["code"], "not_listed");
    join_all((0..40).map(|_| second.call("log_journal", json!({})))).await;
    assert_eq!(setup.upstream.take().len(), 30);

    let calls = setup
        .org
        .calls(&format!("grant_id={}&method=tools/call&tool=log_journal", setup.proxy.id), 200)
        .await;
    let count = |decision: &str, rule: &str, outcome: &str| {
        let matches = |call: &&Value| {
            call["decision"] == decision && call["rule"] == rule && call["outcome"] == outcome
        };
        calls.iter().filter(matches).filter(|call| call["policy_version"] == 1).count()
    };
    assert_eq!(count("allow", "/tools/log_journal", "ok"), 30);
    assert_eq!(count("deny", "/tools/log_journal/limits/0", "refused"), 170);
    let named = setup
        .org
        .get(&format!("/calls/{}", refused[0].decision()["call_id"].as_str().unwrap()))
        .await;
    assert_eq!((&named["code"], &named["argument_names"]), (&json!("limit"), &json!(["n"])));
}

#[tokio::test]
async fn the_recommended_policy_for_one_tool_is_thirty_a_minute() {
    let setup = Setup::with_tools(json!({"default": "deny"}), journal_tools()).await;
    let path = format!("/servers/{}/recommended-policy", setup.server);
    assert_eq!(setup.org.get(&format!("{path}?tool=log_journal")).await.json, thirty_a_minute());
    setup.org.get(&format!("{path}?tool=nothing")).await.expect(404);
}

#[tokio::test]
async fn the_very_next_call_obeys_an_edit_on_both_replicas() {
    let setup = Setup::new(json!({"default": "allow"})).await;
    for round in 0..10 {
        let denies = round % 2 == 1;
        setup.edit(json!({"default": "allow", "tools": {"ok": {"action": if denies { "deny" } else { "allow" }}}})).await;
        for _replica in 0..2 {
            assert_eq!(setup.proxy.call("ok", json!({})).await.ran(), !denies, "round {round}");
        }
    }
    let versions: Vec<_> = setup
        .org
        .calls("", 20)
        .await
        .iter()
        .map(|call| call["policy_version"].as_i64().unwrap())
        .collect();
    assert_eq!(versions, Vec::from_iter((2..=11).rev().flat_map(|version| [version; 2])));
}

#[tokio::test]
async fn the_very_next_call_obeys_a_change_to_its_grant() {
    let Setup { org, upstream, server, proxy, .. } = Setup::new(json!({"default": "allow"})).await;
    let path = format!("/grants/{}", proxy.id);
    let on_both = async |proxy: &Proxy| {
        let answers = [proxy.call("ok", json!({})).await, proxy.call("ok", json!({})).await];
        let [first, second] = answers.map(|answer| {
            (answer.status, answer.decision()["code"].as_str().unwrap_or("ran").to_owned())
        });
        assert_eq!(first, second);
        first
    };
    assert_eq!(on_both(&proxy).await, (200, "ran".into()));

    let strict = org.policy(&server, json!({"default": "deny"})).await;
    org.patch(&path, json!({"policy_id": strict})).await.expect(200);
    assert_eq!(on_both(&proxy).await, (200, "not_listed".into()));
    org.patch(&path, json!({"policy_id": null})).await.expect(200);
    assert_eq!(on_both(&proxy).await, (200, "no_policy".into()));

    let rotated = proxy.with_token(
        &org.post(&format!("{path}/rotate"), json!({})).await.expect(200).string("/token"),
    );
    assert_eq!(on_both(&proxy).await.0, 401);
    assert_eq!(on_both(&rotated).await.0, 200);

    org.delete(&path).await.expect(204);
    assert_eq!(on_both(&rotated).await.0, 401);
    assert_eq!(upstream.take().len(), 2);
    assert_eq!(org.get(&path).await["status"], "revoked");
    org.post(&format!("{path}/rotate"), json!({})).await.expect(409);
}

#[tokio::test]
async fn a_grant_ends_when_it_expires_or_its_server_is_deleted() {
    let Setup { org, server, policy, proxy, upstream: _running } =
        Setup::new(json!({"default": "allow"})).await;
    let soon = toolgate_core::clock::now() + chrono::TimeDelta::seconds(3);
    let brief = org
        .grant_with(
            json!({"server_id": server, "name": "Brief", "policy_id": policy, "expires_at": soon}),
        )
        .await;
    eventually("expiry", async || (brief.list().await.status == 401).then_some(())).await;
    assert!(toolgate_core::clock::now() >= soon);
    assert_eq!(org.get(&format!("/grants/{}", brief.id)).await["status"], "expired");

    assert!(proxy.call("ok", json!({})).await.ran());
    org.delete(&format!("/servers/{server}")).await.expect(204);
    proxy.list().await.expect(401);
    org.get(&format!("/policies/{policy}")).await.expect(404);
    org.calls(&format!("grant_id={}", proxy.id), 1).await;
}

#[tokio::test]
async fn an_unreachable_upstream_is_explained_and_its_charge_given_back() {
    let setup = Setup::new(limited(1)).await;
    let closed = format!("http://127.0.0.1:{}/mcp", free_port());
    let server = setup
        .org
        .patch(&format!("/servers/{}", setup.server), json!({"url": closed}))
        .await
        .expect(200);
    assert_contains(&server["status"], "unreachable: the server could not be reached");
    assert_eq!(server["header_names"], json!([]), "a new origin must not get the old credential");

    let answer = setup.proxy.call("ok", json!({})).await;
    assert_eq!(answer["id"], 1);
    assert_contains(&answer["error"]["message"], "could not be reached, so nothing was sent");
    setup.assert_used(json!(0)).await;
    assert_eq!(setup.org.calls("", 1).await[0]["outcome"], "not_sent");
}

#[tokio::test]
async fn concurrent_refunds_never_pass_a_cap_and_the_counter_is_their_sum() {
    let cap = json!({"counter": "refunded", "window": "day", "max": 1000, "increment_from": "args.amount"});
    let policy = json!({"default": "deny", "tools": {"create_refund": {"limits": [cap]}}});
    let setup = Setup::with_tools(policy, vec![tool("create_refund", "Refunds a payment.")]).await;
    start_of_a_window().await;
    let cents = |n: u64| n * n * 37 % 6000 + 1;
    let answers =
        join_all((0..100).map(|n| {
            setup.proxy.call("create_refund", json!({"amount": cents(n) as f64 / 100.0}))
        }))
        .await;

    let arrived = setup.upstream.take();
    let total: u64 = arrived
        .iter()
        .map(|seen| {
            (seen.json["params"]["arguments"]["amount"].as_f64().unwrap() * 100.0).round() as u64
        })
        .sum();
    assert!(total <= 100_000 && arrived.len() < 100, "{total} cents in {} calls", arrived.len());
    let smallest_refused =
        (0..100).filter(|n| !answers[*n as usize].ran()).map(cents).min().unwrap();
    assert!(total + smallest_refused > 100_000, "a refund that fitted was refused");
    let counter = &setup.org.get(&format!("/grants/{}/counters", setup.proxy.id)).await["items"][0];
    assert_eq!(
        (counter["used"].as_f64(), &counter["max"]),
        (Some(total as f64 / 100.0), &json!(1000))
    );
}

#[tokio::test]
async fn an_emptied_redis_is_rebuilt_with_spends_and_revocations() {
    let stack = Stack::start(&[]);
    let setup = Setup::on(&stack, limited(3), vec![tool("ok", "")]).await;
    let revoked = setup.another_grant().await;
    setup.org.delete(&format!("/grants/{}", revoked.id)).await.expect(204);
    for _ in 0..2 {
        assert!(setup.proxy.call("ok", json!({})).await.ran());
    }
    setup.org.calls("", 2).await;

    redis::cmd("FLUSHALL").exec_async(&mut stack.redis().await).await.unwrap();
    eventually("the third call", async || {
        let answer = setup.proxy.call("ok", json!({})).await;
        assert!(answer.ran() || answer.decision()["code"] == "unavailable", "{}", answer.text);
        answer.ran().then_some(())
    })
    .await;
    assert_eq!(setup.proxy.call("ok", json!({})).await.decision()["code"], "limit");
    revoked.list().await.expect(401);
}

#[tokio::test]
async fn a_tool_that_may_have_run_is_charged_whatever_error_it_answers() {
    let setup = Setup::new(limited(3)).await;
    setup.upstream.on(|seen| {
        let error = json!({"code": -32602, "message": "The output does not match its schema."});
        Some(reply(json!({"jsonrpc": "2.0", "id": seen.json["id"], "error": error})))
    });
    for count in 1..=6 {
        setup.proxy.call("ok", json!({})).await;
        setup.org.calls("", count).await;
    }
    assert_eq!(setup.upstream.take().len(), 3);
}
