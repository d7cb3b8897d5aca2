//! Layers of policy, with one admit.

use futures_util::future::join_all;

use super::*;

fn counting(max: u32, scope: &str) -> Value {
    json!({"default": "allow", "all_tools": {"limits": [{"counter": "calls", "window": "month", "max": max, "scope": scope}]}})
}

#[tokio::test]
async fn a_limit_is_exact_across_a_toolboxs_url_and_the_servers_own() {
    let boxed = Boxed::new(&[counting(20, "server"), counting(20, "server")]).await;
    let [a, b] = &boxed.members[..] else { panic!() };
    let direct = boxed.org.grant(&a.server, &a.policy).await;
    let ways = [(&boxed.proxy, "a_ok"), (&direct, "ok")].into_iter().cycle().take(80);
    let answers = join_all(ways.map(|(proxy, tool)| proxy.call(tool, json!({})))).await;
    assert_eq!(
        (answers.iter().filter(|answer| answer.ran()).count(), a.got("tools/call").len()),
        (20, 20)
    );
    let refused = boxed.proxy.call("a_ok", json!({})).await;
    assert_eq!(
        ["code", "policy", "policy_id"].map(|key| &refused.decision()[key]),
        ["limit", "member", &a.policy]
    );
    assert!(boxed.proxy.call("b_ok", json!({})).await.ran() && b.got("tools/call").len() == 1);
}

#[tokio::test]
async fn every_layers_counters_are_charged_or_none_and_no_two_members_share_one() {
    let boxed = Boxed::new(&[counting(2, "grant"), counting(2, "grant")]).await;
    let proxy = boxed.grant(counting(3, "grant")).await;
    let mut deciders = Vec::new();
    for tool in ["a_ok", "a_ok", "a_ok", "b_ok", "b_ok"] {
        deciders.push(proxy.call(tool, json!({})).await.decision()["policy"].clone());
    }
    assert_eq!(json!(deciders), json!([null, null, "member", null, "toolbox"]));
    let counters = boxed.org.get(&format!("/grants/{}/counters", proxy.id)).await;
    let counts = Value::from_iter(
        counters.items().iter().map(|counter| json!([counter["server_id"], counter["used"]])),
    );
    assert_eq!(
        counts,
        json!([[null, 3], [boxed.members[0].server, 2], [boxed.members[1].server, 1]])
    );
    boxed.org.post(&format!("/grants/{}/counters/reset", proxy.id), json!({})).await.expect(200);
    assert!(proxy.call("a_ok", json!({})).await.ran());
}

#[tokio::test]
async fn each_layer_has_its_own_name_for_a_tool_and_one_approval_satisfies_them_all() {
    let boxed = Boxed::new(&[needing_approval(json!({})), allow()]).await;
    let (org, a) = (&boxed.org, &boxed.members[0]);
    let rules = json!({"a_ok": {"action": "require_approval", "two_person": true}, "ok": {"action": "deny"}, "b_ok": {"set": {"owner": "us"}}});
    let proxy = boxed.grant(json!({"default": "allow", "tools": rules})).await;
    assert!(proxy.call("b_ok", json!({"owner": "them"})).await.ran());
    assert_eq!(
        boxed.members[1].got("tools/call")[0].json["params"],
        json!({"name": "ok", "arguments": {"owner": "us"}})
    );
    assert_eq!(proxy.call("a_secret", json!({})).await.decision()["code"], "not_listed");

    assert_eq!(proxy.call("a_ok", json!({})).await.decision()["code"], "approval_pending");
    let asked = org.pending().await;
    assert_eq!([&asked["tool"], &asked["server_id"]], ["a_ok", &a.server]);
    org.decide(&asked["id"], "approve").await.expect(403);
    org.member("policy_manager").await.decide(&asked["id"], "approve").await.expect(200);
    assert!(proxy.call("a_ok", json!({})).await.ran());

    let baseline =
        json!({"document": {"default": "allow", "tools": {"secret": {"action": "deny"}}}});
    org.put("/organization/baseline", baseline).await.expect(200);
    assert_eq!(proxy.call("b_secret", json!({})).await.decision()["policy"], "baseline");
    org.put(
        &format!("/policies/{}", boxed.members[1].policy),
        json!({"document": {"default": "deny"}}),
    )
    .await
    .expect(200);
    for _ in 0..2 {
        assert_eq!(proxy.call("b_ok", json!({})).await.decision()["policy"], "member");
    }
    let bare = org.grant_with(json!({"toolbox_id": boxed.id, "name": "Bare"})).await;
    org.put(&format!("/policies/{}", a.policy), json!({"document": allow()})).await.expect(200);
    assert_eq!(bare.call("a_ok", json!({})).await.decision()["code"], "no_policy");
    org.post("/grants", json!({"toolbox_id": boxed.id, "name": "Wrong", "policy_id": a.policy}))
        .await
        .expect(422);
}

#[tokio::test]
async fn untrusted_text_on_one_member_and_private_data_on_a_second_hold_a_send_on_a_third() {
    let taking = |name: &str, about: &str, argument: &str| {
        with(
            tool(name, about),
            &json!({"inputSchema": {"type": "object", "properties": {argument: {"type": "string"}}}}),
        )
    };
    let upstreams = vec![
        Upstream::start(vec![tool("search_web", "Searches the web.")]).await,
        Upstream::start(vec![tool("get_customer", "Gets a customer's record from the CRM.")]).await,
        Upstream::start(vec![taking("send_email", "Sends an email.", "to")]).await,
    ];
    let boxed = Boxed::of(stack(), upstreams, &[allow()]).await;
    let path = format!("/toolboxes/{}", boxed.id);
    let way = &boxed.org.get(&path).await["way_out"];
    assert_eq!(
        [&way["reads_untrusted"][0], &way["reads_private"][0], &way["sends_out"][0]],
        ["a", "b", "c"]
    );
    let recommended = boxed.org.get(&format!("{path}/recommended-policy")).await.json;
    let checked = boxed
        .org
        .post("/policies/check", json!({"toolbox_id": boxed.id, "document": recommended}))
        .await;
    assert_eq!(checked["diagnostics"], json!([]));
    let proxy = boxed.grant(recommended).await;
    for tool in ["c_send_email", "a_search_web", "b_get_customer"] {
        assert!(proxy.call(tool, json!({})).await.ran(), "{tool}");
    }
    for _ in 0..2 {
        let held = proxy.call("c_send_email", json!({"to": "stranger@example.com"})).await;
        assert_eq!(held.decision()["code"], "approval_pending");
        assert_contains(held.text, "a_search_web");
    }
    assert_eq!(boxed.members[2].got("tools/call").len(), 1);
}

#[tokio::test]
async fn shadow_mode_suggestions_and_replay_work_as_for_a_server() {
    let boxed = Boxed::new(&[limited(9), allow()]).await;
    let (org, denying) =
        (&boxed.org, json!({"default": "allow", "tools": {"b_ok": {"action": "deny"}}}));
    let proxy = grant_under(org, &boxed.id, denying, json!({"mode": "shadow"})).await;
    for tool in ["a_ok", "a_ok", "a_secret", "b_ok"] {
        assert!(proxy.call(tool, json!({})).await.ran(), "{tool}");
    }
    assert!(org.calls("decision=deny", 2).await.iter().all(|call| call["mode"] == "shadow"));
    let suggested = org.get(&format!("/grants/{}/suggested-policy", proxy.id)).await.expect(200);
    assert_eq!(
        Vec::from_iter(suggested["tools"].as_object().unwrap().keys()),
        ["a_ok", "a_secret"]
    );
    for (target, denied) in [
        (json!({"toolbox_id": boxed.id}), "a_ok"),
        (json!({"policy_id": boxed.members[0].policy}), "ok"),
    ] {
        let draft =
            json!({"document": {"default": "allow", "tools": {denied: {"action": "deny"}}}});
        let largest =
            &org.post("/policies/replay", with(target, &draft)).await.expect(200)["differences"][0];
        assert_eq!(
            json!([largest["tool"], largest["to"], largest["calls"]]),
            json!([denied, "deny", 2])
        );
    }
}

#[tokio::test]
async fn no_answer_tells_a_hidden_tool_from_one_that_no_member_has() {
    let boxed = Boxed::new(&[json!({"default": "allow", "hide": ["secret"]})]).await;
    let answers_alike = async |params: Value| {
        let answer = async |name: &str| {
            let call = request("tools/call", with(json!({"name": name}), &params));
            boxed.proxy.post(call).await.text.replace(name, "NAME")
        };
        assert_eq!(answer("a_secret").await, answer("a_absent").await);
    };
    answers_alike(json!({"requestState": "made up"})).await;
    let pause = format!("/servers/{}/pause", boxed.members[0].server);
    boxed.org.post(&pause, json!({})).await.expect(200);
    answers_alike(json!({})).await;
    let logged = boxed.org.calls("tool=a_secret", 2).await;
    assert!(logged.iter().all(|call| call["code"] == "hidden"));
}

#[tokio::test]
async fn a_replay_takes_no_mark_of_a_members_policy_for_unset() {
    let boxed =
        Boxed::new(&[json!({"default": "allow", "tools": {"secret": {"marks": ["private"]}}})])
            .await;
    let marked = json!({"path": "marks.private", "op": "exists", "value": true});
    let across =
        json!({"default": "allow", "tools": {"a_ok": {"deny_if": [{"conditions": [marked]}]}}});
    let proxy = boxed.grant(across.clone()).await;
    assert!(proxy.call("a_secret", json!({})).await.ran());
    assert!(!proxy.call("a_ok", json!({})).await.ran());
    boxed.org.calls("", 2).await;
    let replay = json!({"toolbox_id": boxed.id, "document": across});
    let report = boxed.org.post("/policies/replay", replay).await.expect(200);
    assert_eq!([&report["changed"], &report["undetermined"]], [0, 1]);
}
