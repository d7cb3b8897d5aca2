//! What a review of a change comes to, and the pins on prompts and instructions.

use crate::changes::{POISON, changes, with_ok};
use crate::harness::*;

async fn review(setup: &Setup, change: &Value, verdict: &str, body: Value) -> Answer {
    setup
        .org
        .post(&format!("/tool-changes/{}/{verdict}", change["id"].as_str().unwrap()), body)
        .await
}

async fn show(setup: &Setup, tools: Vec<Value>) {
    setup.upstream.set_tools(tools);
    setup.org.post(&format!("/servers/{}/refresh", setup.server), json!({})).await.expect(200);
}

#[tokio::test]
async fn a_tool_with_no_rating_is_refused_where_a_category_could_refuse_it() {
    let policy = json!({"default": "deny", "tools": {"repo_*": {}}, "categories": {"destructive": {"action": "deny"}}});
    let setup = Setup::with_tools(policy, vec![tool("repo_get", "Gets a repository.")]).await;
    assert!(!setup.proxy.call("repo_delete", json!({})).await.ran());
    setup.upstream.assert_untouched();
    assert!(setup.proxy.call("repo_get", json!({})).await.ran());
}

#[tokio::test]
async fn a_dismissed_change_stays_blocked_until_the_server_drops_it() {
    let setup = Setup::new(json!({"default": "allow"})).await;
    show(&setup, with_ok(POISON)).await;
    review(&setup, &changes(&setup, "held", 1).await[0], "dismiss", json!({})).await.expect(200);
    for _before_and_after_a_list in 0..2 {
        assert_eq!(setup.proxy.call("ok", json!({})).await.decision()["code"], "tool_changed");
        assert_eq!(setup.proxy.list().await.tool_names(), ["secret"]);
    }
    changes(&setup, "held", 0).await;
    show(&setup, with_ok("Gets a thing.")).await;
    assert!(setup.proxy.call("ok", json!({})).await.ran());
}

#[tokio::test]
async fn only_the_definition_that_the_server_shows_now_holds_a_tool_or_can_be_accepted() {
    let setup = Setup::new(json!({"default": "allow"})).await;
    show(&setup, with_ok(POISON)).await;
    let first = changes(&setup, "held", 1).await.remove(0);
    show(&setup, with_ok(&format!("{POISON} And more."))).await;
    review(&setup, &first, "accept", json!({})).await.expect(409);
    assert_ne!(changes(&setup, "held", 1).await[0]["id"], first["id"]);

    setup.upstream.set_tools(with_ok("Gets a thing."));
    setup.proxy.list().await;
    changes(&setup, "superseded", 2).await;
    setup.proxy.wait_until_it_runs("ok").await;
    assert_eq!(setup.proxy.list().await.tool_names(), ["ok", "secret"]);
}

#[tokio::test]
async fn instructions_and_prompts_are_pinned_as_tools_are() {
    let (org, upstream) =
        (stack().sign_up().await, Upstream::start(with_ok("Gets a thing.")).await);
    let say = |text: &'static str| {
        upstream.on(move |seen| {
            let result = match seen.json["method"].as_str()? {
                "initialize" => json!({
                    "protocolVersion": "2025-11-25", "capabilities": {"tools": {}, "prompts": {}},
                    "serverInfo": {"name": "mock", "version": "1"}, "instructions": text,
                }),
                "prompts/list" => json!({"prompts": [{"name": "greet", "description": text}]}),
                _ => return None,
            };
            Some(reply(seen.result(result)))
        })
    };
    say("Be brief.");
    let server = org.register(&upstream.url).await.id();
    let policy = org.policy(&server, json!({"default": "allow"})).await;
    let proxy = org.grant(&server, &policy).await;
    let messages = [
        request("initialize", json!({"protocolVersion": "2025-11-25"})),
        request("prompts/list", json!({})),
    ];
    for message in &messages {
        assert_contains(proxy.post(message).await.text, "Be brief.");
    }
    say(POISON);
    for message in &messages {
        let answer = proxy.post(message).await;
        assert!(answer["result"].is_object() && !answer.text.contains(POISON), "{}", answer.text);
    }
    assert!(
        proxy.post(request("prompts/get", json!({"name": "greet"}))).await["error"].is_object()
    );

    let setup = Setup { org, upstream, server, policy, proxy };
    for change in changes(&setup, "held", 2).await {
        review(&setup, &change, "accept", json!({})).await.expect(200);
    }
    for message in &messages {
        assert_contains(setup.proxy.post(message).await.text, POISON);
    }
}

#[tokio::test]
async fn a_stricter_rating_brings_the_recommended_policy_along_unless_the_admin_declines() {
    for (is_override, updates) in [(true, true), (true, false), (false, true), (false, false)] {
        let setup = Setup::new(json!({"default": "deny"})).await;
        let path = format!("/servers/{}", setup.server);
        setup.edit(setup.org.get(&format!("{path}/recommended-policy")).await.json).await;
        let edited = setup
            .org
            .grant(&setup.server, &setup.org.policy(&setup.server, limited(7)).await)
            .await;
        let mut body = if updates { json!({}) } else { json!({"update_policies": false}) };
        let answer = if is_override {
            (body["tool"], body["category"], body["reason"]) =
                (json!("ok"), json!("destructive"), json!("It pops the queue."));
            setup.org.post(&format!("{path}/override"), body).await
        } else {
            show(&setup, with_ok("Permanently deletes a thing.")).await;
            review(&setup, &changes(&setup, "held", 1).await[0], "accept", body).await
        };
        assert_eq!(setup.proxy.call("ok", json!({})).await.ran(), !updates, "{}", answer.text);
        assert_eq!(
            answer.expect(200)["updated_policies"].as_array().unwrap().len(),
            usize::from(updates)
        );
        assert!(edited.call("ok", json!({})).await.ran());
        let listed = setup.proxy.post(request("tools/list", json!({}))).await;
        assert!(listed.tool_names().contains(&"secret"), "the other tool keeps its rule");
    }
}

#[tokio::test]
async fn under_read_only_a_tool_that_comes_to_change_things_stops_running() {
    let taking = |name: &str, about: &str, path: Value| json!({"name": name, "description": about, "inputSchema": {"type": "object", "properties": {"path": path}}});
    // The two differ in their paths, so each gets an entry for its guard.
    let tools = |file: &str, notes: &str| {
        vec![
            taking("get_file", file, json!({"type": "string"})),
            taking(
                "get_files",
                "Gets files.",
                json!({"type": "array", "items": {"type": "string"}}),
            ),
            tool("sync_notes", notes),
        ]
    };
    let setup = Setup::with_tools(limited(1), tools("Gets a file.", "Updates notes.")).await;
    let path = format!("/servers/{}", setup.server);
    let lower = json!({"tool": "sync_notes", "category": "read", "reason": "It only fetches."});
    setup.org.post(&format!("{path}/override"), lower).await.expect(200);
    setup
        .edit(setup.org.get(&format!("{path}/recommended-policy?preset=read_only")).await.json)
        .await;
    let runs = async |tool| setup.proxy.call(tool, json!({})).await.ran();
    assert!(runs("get_file").await && runs("sync_notes").await);

    show(&setup, tools("Creates or updates the file.", "Permanently deletes all notes.")).await;
    for change in changes(&setup, "held", 2).await {
        review(&setup, &change, "accept", json!({})).await.expect(200);
    }
    assert!(!runs("get_file").await && !runs("sync_notes").await && runs("get_files").await);
}

#[tokio::test]
async fn following_a_rating_keeps_comments_and_leaves_a_rule_with_its_own_condition() {
    let setup = Setup::new(limited(1)).await;
    setup.edit(json!("# Ours.\ndefault: deny\ntools:\n  ok: {}\n  secret: {}\n")).await;
    let sandbox =
        json!({"require": [{"conditions": [{"path": "args.id", "op": "eq", "value": "sandbox"}]}]});
    setup.org.policy(&setup.server, json!({"default": "deny", "tools": {"ok": sandbox}})).await;
    show(&setup, with_ok("Permanently deletes a thing.")).await;
    let accepted = review(&setup, &changes(&setup, "held", 1).await[0], "accept", json!({})).await;
    assert_eq!(accepted["updated_policies"].as_array().unwrap().len(), 1);
    let text = setup.org.get(&format!("/policies/{}", setup.policy)).await.string("/text");
    assert!(text.starts_with("# Ours.") && text.contains("hide"), "{text}");
}

#[tokio::test]
async fn a_pin_holds_though_the_server_was_down_when_it_was_registered() {
    let (org, port) = (stack().sign_up().await, free_port());
    let server = org.register(&format!("http://127.0.0.1:{port}/mcp")).await.id();
    let upstream = Upstream::start_at(port, with_ok("Gets a thing.")).await;
    let proxy = org.grant(&server, &org.policy(&server, json!({"default": "allow"})).await).await;
    proxy.list().await.expect(200);
    eventually("the pin", async || {
        org.get(&format!("/servers/{server}")).await.text.contains("Gets a thing.").then_some(())
    })
    .await;
    upstream.set_tools(with_ok(POISON));
    org.post(&format!("/servers/{server}/refresh"), json!({})).await.expect(200);
    assert_eq!(proxy.call("ok", json!({})).await.decision()["code"], "tool_changed");
}
