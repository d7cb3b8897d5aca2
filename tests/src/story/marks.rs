use super::*;

fn tools() -> Vec<Value> {
    let taking = |name: &str, description: &str, argument: &str| json!({"name": name, "description": description, "inputSchema": {"type": "object", "properties": {argument: {"type": "string"}}}});
    vec![
        taking("search_web", "Searches the public web.", "query"),
        taking("read_file", "Reads a file.", "path"),
        taking("send_email", "Sends an email.", "to"),
    ]
}

fn guarded() -> Value {
    json!({"default": "allow", "traits": {
        "reads_untrusted": {"marks": ["untrusted"]},
        "reads_private": {"marks": ["private"]},
        "sends_out": {"deny_if": [{"conditions": [has_mark("untrusted"), has_mark("private")]}]},
    }})
}

async fn read_both(proxy: &Proxy) {
    for tool in ["search_web", "read_file"] {
        assert!(proxy.call(tool, json!({})).await.ran());
    }
}

async fn may_send(proxy: &Proxy) -> bool {
    proxy.call("send_email", json!({})).await.ran()
}

#[tokio::test]
async fn no_order_of_calls_on_two_replicas_sends_before_a_mark() {
    let rule = json!({"deny_if": [{"conditions": [has_mark("a"), has_mark("b")]}]});
    let policy = json!({"default": "allow", "tools": {"a": {"marks": ["a"]}, "b": {"marks": ["b"]}, "send": rule}});
    let setup = Setup::new(policy).await;
    // A read's result never ends, so its mark can't have waited for that.
    let mut streams = setup.upstream.streaming(|seen| seen.json["params"]["name"] != "send");
    let (mut has, mut open) = (std::collections::HashSet::new(), Vec::new());
    let step = (prop::sample::select(vec!["a", "b", "send", "send", "send", "clear"]), 0..2usize);
    for (action, replica) in samples(step, 200) {
        let proxy = setup.proxy.through(&setup.org.gateways[replica]);
        match action {
            "send" => assert_eq!(proxy.call("send", json!({})).await.ran(), has.len() < 2),
            "clear" => {
                setup.org.delete(&format!("/grants/{}/marks", proxy.id)).await.expect(204);
                has.clear();
                open.clear();
            }
            read => {
                tokio::spawn(proxy.posting(request("tools/call", json!({"name": read}))).send());
                open.push(streams.recv().await);
                has.insert(read);
            }
        }
    }
}

#[tokio::test]
async fn marks_are_the_persons_on_every_grant_until_they_are_cleared() {
    let setup = Setup::with_tools(guarded(), tools()).await;
    let (person, colleague) = (setup.org.member("viewer").await, setup.org.member("viewer").await);
    let (reading, sending) =
        (setup.team_grant_for(&person).await, setup.team_grant_for(&person).await);
    assert!(may_send(&sending).await);
    read_both(&reading).await;
    let refused = sending.call("send_email", json!({})).await;
    for words in ["search_web at ", "set `untrusted`", "read_file at ", "set `private`"] {
        assert_contains(&refused.text, words);
    }
    assert!(
        may_send(&setup.proxy).await && may_send(&setup.team_grant_for(&colleague).await).await
    );

    let path = format!("/members/{}/marks", person.get("/me").await.string("/user_id"));
    assert_eq!(person.get(&path).await.items().len(), 2);
    colleague.delete(&path).await.expect(403);
    person.delete(&format!("{path}?name=private")).await.expect(204);
    assert_eq!(person.get(&path).await.string("/items/0/name"), "untrusted");
    assert!(may_send(&sending).await);
    assert_contains(setup.org.get("/activity").await.text, "marks.cleared");
}

#[tokio::test]
async fn a_resource_sets_both_marks_and_a_refusal_or_a_shadow_sets_none() {
    let mut policy = guarded();
    policy["tools"] =
        json!({"search_web": {"rate_limit": "0/hour"}, "read_file": {"action": "deny"}});
    let setup = Setup::with_tools(policy, tools()).await;
    for tool in ["search_web", "read_file"] {
        assert!(!setup.proxy.call(tool, json!({})).await.ran());
    }
    assert!(setup.marks().await.is_empty());
    assert!(setup.proxy.post(request("resources/read", json!({"uri": "a:b"}))).await.ran());
    assert_eq!(setup.marks().await, ["private", "untrusted"]);

    setup.edit(guarded()).await;
    let person = setup.org.member("viewer").await;
    let (shadow, enforced) =
        (setup.team_grant_for(&person).await, setup.team_grant_for(&person).await);
    setup.org.patch(&format!("/grants/{}", shadow.id), json!({"mode": "shadow"})).await.expect(200);
    read_both(&shadow).await;
    assert!(may_send(&shadow).await && may_send(&enforced).await);
    setup.org.calls(&format!("grant_id={}&decision=deny", shadow.id), 1).await;
}

#[tokio::test]
async fn an_admins_correction_of_traits_binds_the_next_call() {
    let setup = Setup::with_tools(guarded(), tools()).await;
    read_both(&setup.proxy).await;
    let path = format!("/servers/{}/traits", setup.server);
    for (traits, sends) in [(json!([]), true), (Value::Null, false)] {
        setup
            .org
            .post(
                &path,
                json!({"tool": "send_email", "traits": traits, "reason": "Internal only."}),
            )
            .await
            .expect(200);
        assert_eq!(may_send(&setup.proxy).await, sends);
    }
}

#[tokio::test]
async fn replay_follows_marks_in_order() {
    let setup = Setup::with_tools(json!({"default": "allow"}), tools()).await;
    may_send(&setup.proxy).await;
    read_both(&setup.proxy).await;
    may_send(&setup.proxy).await;
    may_send(&setup.another_grant().await).await;
    setup.org.calls("", 5).await;
    let replayed = setup
        .org
        .post("/policies/replay", json!({"server_id": setup.server, "document": guarded()}))
        .await
        .expect(200);
    assert_eq!(
        (&replayed["changed"], &replayed["undetermined"]),
        (&json!(1), &json!(0)),
        "{}",
        replayed.text
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn marks_and_sliding_counts_survive_the_loss_of_redis() {
    let stack = tokio::task::block_in_place(|| Stack::start(&[]));
    let mut policy = guarded();
    let limit =
        json!({"counter": "n", "window": "hour", "max": 1, "sliding": true, "per": "args.id"});
    policy["tools"] = json!({"lookup": {"limits": [limit]}});
    policy["all_tools"] = json!({"inspect": [{"in": "results", "find": [{"name": "word", "regex": "done"}], "action": "log", "marks": ["found"]}]});
    let setup = Setup::on(&stack, policy, [tools(), vec![tool("lookup", "")]].concat()).await;
    let cleared = setup.another_grant().await;
    for proxy in [&setup.proxy, &cleared] {
        read_both(proxy).await;
    }
    let (mut redis, mut old_copy) = (stack.redis().await, redis::pipe());
    old_copy.atomic().cmd("FLUSHALL");
    let keys: Vec<String> =
        redis::cmd("KEYS").arg("*:expiring").query_async(&mut redis).await.unwrap();
    for key in keys {
        let dump: Vec<u8> = redis::cmd("DUMP").arg(&key).query_async(&mut redis).await.unwrap();
        old_copy.cmd("RESTORE").arg(key).arg(0).arg(dump);
    }
    setup.org.delete(&format!("/grants/{}/marks", cleared.id)).await.expect(204);
    assert!(setup.proxy.call("lookup", json!({"id": 1})).await.ran());
    setup.org.calls("", 5).await;

    old_copy.exec_async(&mut redis).await.unwrap();
    cleared.wait_until_it_runs("send_email").await;
    assert_eq!(setup.marks().await, ["found", "private", "untrusted"]);
    assert_contains(setup.proxy.call("send_email", json!({})).await.text, "search_web at ");
    assert_eq!(setup.proxy.call("lookup", json!({"id": "1"})).await.decision()["code"], "limit");
    assert!(setup.proxy.call("lookup", json!({"id": 2})).await.ran());
}

#[tokio::test]
async fn a_mark_that_finds_keep_renewing_is_logged_again() {
    let finding = json!({"in": "results", "find": [{"name": "word", "regex": "done"}], "action": "log", "marks": ["found"]});
    let setup = Setup::new(with_rule(json!({"inspect": [finding]}))).await;
    let url = stack().superuser_url("toolgate");
    eventually("three renewals", async || {
        assert!(setup.proxy.call("ok", json!({})).await.ran());
        let mut db = <sqlx::PgConnection as sqlx::Connection>::connect(&url).await.unwrap();
        let counting =
            sqlx::query_scalar("select count(*) from mark_events where holder_id = $1::uuid");
        let logged: i64 = counting.bind(&setup.proxy.id).fetch_one(&mut db).await.unwrap();
        (logged >= 3).then_some(())
    })
    .await;
}

#[tokio::test]
async fn the_command_lists_and_clears_a_grants_marks() {
    let setup = Setup::with_tools(guarded(), tools()).await;
    read_both(&setup.proxy).await;
    let marks = async |more: &[&str]| {
        let mut command = toolgate();
        command.arg("marks").args(more).args(["--grant", &setup.proxy.id]);
        run(command.env("TOOLGATE_URL", &setup.org.control).env("TOOLGATE_API_KEY", &setup.org.key))
            .await
    };
    assert_contains(marks(&[]).await, "search_web");
    marks(&["clear"]).await;
    assert!(may_send(&setup.proxy).await);
}
