//! What a member, and a machine's key, can and can't get at.

use super::*;

#[tokio::test]
async fn no_route_or_page_tells_a_member_of_a_colleagues_calls() {
    let mut world = World::new().await;
    let (Setup { org, server, .. }, setup) = (&world.setup, &world.setup);
    org.patch(&format!("/servers/{server}"), json!({"record_arguments": true})).await.expect(200);
    let (member, colleague) = (org.member("member").await, org.member("member").await);
    let policy = org
        .policy(
            server,
            json!({"default": "allow", "tools": {"get_b": {"action": "require_approval"}}}),
        )
        .await;
    setup.upstream.set_tools(vec![tool("get_a", "Gets one."), tool("get_b", "Gets another.")]);
    let other = org.register(&setup.upstream.url).await.id();
    org.patch(&format!("/servers/{other}"), json!({"record_arguments": true})).await.expect(200);
    let document = org.get(&format!("/policies/{policy}")).await["document"].clone();
    let grant = json!({"server_id": other, "policy_id": org.policy(&other, document).await, "name": "Team", "access": "team"});
    let team =
        Proxy::new(org.post("/grants", grant).await.id(), String::new(), org.gateways.clone());
    let machine = colleague.machine("colleagues-laptop").await;
    let theirs = colleague.with_key(&machine.string("/api_key")).token_for(&team, "Any").await;
    assert!(theirs.call("get_a", json!({"note": "colleagues-value"})).await.ran());
    let approval = theirs
        .call("get_b", json!({"note": "colleagues-value"}))
        .await
        .string("/result/_meta/toolgate~1decision/approval_id");
    let request =
        colleague.post("/server-requests", json!({"name": "colleagues-server"})).await.id();
    assert!(
        member
            .token_for(&team, "Mine")
            .await
            .call("get_a", json!({"note": "own-value"}))
            .await
            .ran()
    );
    let (id, home) = (colleague.user_id().await, org.get("/me").await.string("/organization/id"));
    let call = org.calls(&format!("user_id={id}"), 2).await[0]["id"].as_str().unwrap().to_owned();
    let client = colleague.get("/clients").await.string("/items/0/id");

    let secrets =
        [&colleague.email, "colleagues-", &id, &call, &approval, &client].map(str::to_owned);
    let own = [
        ("{call}", call),
        ("{approval}", approval),
        ("{member}", id.clone()),
        ("{client}", client),
        ("{machine}", machine.id()),
        ("{request}", request),
        ("{team_grant}", team.id),
    ];
    world.ids.splice(..0, own);
    let check = |asked: &str, answer: Answer| {
        // An answer may repeat the id that was asked for.
        let told =
            secrets.iter().find(|secret| answer.text.contains(*secret) && !asked.contains(*secret));
        assert_eq!(told, None, "{asked}: {}", answer.text);
    };
    let is_within = |route: &Route| ROLES.contains(&&*route.least_role);
    for route in api_routes().into_iter().filter(is_within) {
        check(&world.fill(&route.path), world.ask(&member, &route).await);
    }
    let mut visitor = Visitor::signed_in_as(&member).await;
    for route in page_routes().into_iter().filter(is_within) {
        check(&world.fill(&route.path), world.visit(&mut visitor, &home, &route).await);
    }
    for query in [
        format!("user_id={id}"),
        format!("user={}", colleague.email),
        "user=nobody@example.com".to_owned(),
    ] {
        member.get(&format!("/calls?{query}")).await.expect(403);
    }
    for query in ["client=colleagues-laptop", "value=colleagues-value", "tool=get_b"] {
        assert!(member.get(&format!("/calls?{query}")).await.items().is_empty(), "{query}");
    }
    let own = member.calls("", 1).await.remove(0);
    assert_eq!((&own["arguments"]["note"], &own["seq"]), (&json!("own-value"), &Value::Null));
    assert_contains(
        visitor
            .get(&format!("/o/{home}/calls/{}", own["id"].as_str().unwrap()))
            .await
            .expect(200)
            .text,
        "own-value",
    );
}

#[tokio::test]
async fn a_machines_key_has_no_more_than_a_members_use_even_for_an_admin() {
    let world = World::new().await;
    let org = &world.setup.org;
    let machine = org.with_key(&org.machine("Laptop").await.string("/api_key"));
    let is_for_protect = |route: &Route| {
        route.method == "POST"
            && (route.path == "/server-requests" || route.path.ends_with("/tokens"))
    };
    for route in api_routes()
        .iter()
        .filter(|route| ROLES[1..].contains(&&*route.least_role) && !is_for_protect(route))
    {
        world.assert_refused("member", route, &world.ask(&machine, route).await);
    }
}

#[tokio::test]
async fn removing_someone_lists_the_shared_tokens_that_they_saw() {
    let Setup { org, server, policy, .. } = &allowing().await;
    let leaver = org.member("admin").await;
    let (shared, mut admin) =
        (leaver.grant(server, policy).await, Visitor::signed_in_as(org).await);
    let page = admin.submit(org, &format!("/members/{}/remove", leaver.user_id().await), &[]).await;
    assert!(page.text.contains("Tokens to rotate") && page.text.contains(&shared.id));
    let exposed = org.get("/grants?exposed=true").await;
    assert_eq!((exposed.items().len(), exposed.string("/items/0/created_by")), (1, leaver.email));
    org.post(&format!("/grants/{}/rotate", shared.id), json!({})).await.expect(200);
    assert!(org.get("/grants?exposed=true").await.items().is_empty());
    assert_eq!(shared.fate().await, "401");
}

#[tokio::test]
async fn no_viewer_and_no_export_gets_a_key_from_a_url_and_an_edit_keeps_it() {
    let setup =
        Setup::new(json!({"default": "allow", "tools": {"ok": {"action": "require_approval"}}}))
            .await;
    let (org, path) = (&setup.org, format!("/servers/{}", setup.server));
    let url = format!("{}/s3cret7aBcDeFgH1jKlMnOp?key=s3cret", setup.upstream.url);
    let shown = org.patch(&path, json!({"url": url})).await.expect(200).string("/url");
    org.patch(&path, json!({"url": format!("{shown}&more=1")})).await.expect(422);
    org.patch(&path, json!({"url": shown})).await.expect(200);
    assert!(setup.upstream.take().iter().all(|seen| !seen.target.contains("%E2")));

    setup.proxy.call("ok", json!({"password": "s3cret"})).await;
    eventually("the request", async || org.get("/approvals").await.items().first().cloned()).await;
    let viewer = org.member("viewer").await;
    for answer in [
        viewer.get("/servers").await,
        viewer.get(&path).await,
        org.get("/organization/export").await,
    ] {
        assert!(!answer.expect(200).text.contains("s3cret"));
    }
}

#[tokio::test]
async fn accepting_a_request_opens_no_server_to_everyone_that_was_there_already() {
    let Setup { org, upstream, .. } = &allowing().await;
    let (asking, other) = (org.member("member").await, org.member("member").await);
    let wanted = json!({"name": "Notes", "url": upstream.url});
    let request = asking.signed_in().await.post("/server-requests", wanted.clone()).await.id();
    org.post(&format!("/server-requests/{request}/accept"), json!({})).await.expect(200);
    assert!(asking.post("/servers/find", wanted.clone()).await["grant"].is_object());
    assert!(other.post("/servers/find", wanted).await.expect(200)["grant"].is_null());
}

#[tokio::test]
async fn accepting_a_request_names_the_url_and_never_chooses_among_several() {
    let Setup { org, upstream, server, policy, .. } = &allowing().await;
    let wanted = json!({"name": "Notes", "url": upstream.url});
    let ask = async || {
        let person = org.member("member").await;
        let id = person.signed_in().await.post("/server-requests", wanted.clone()).await.id();
        (person, format!("/server-requests/{id}/accept"))
    };
    let team_url = async |name: &str, members: Value| {
        let grant = json!({"server_id": server, "policy_id": policy, "name": name, "access": "team", "members": members});
        org.post("/grants", grant).await.expect(201).id()
    };
    let (first, second, third) = (ask().await, ask().await, ask().await);
    org.post(&first.1, json!({"headers": {"X-Key": "unused"}})).await.expect(422);
    org.policy(server, json!({"default": "deny"})).await;
    assert_contains(org.post(&first.1, json!({})).await.expect(409).text, "several policies");

    let admins = team_url("Admins", json!([org.user_id().await])).await;
    assert_contains(org.get("/server-requests").await.string("/items/0/effect"), "Admins");
    tokio::join!(org.post(&first.1, json!({})), org.post(&second.1, json!({})));
    assert_eq!(org.get(&format!("/grants/{admins}")).await["members"].as_array().unwrap().len(), 3);

    let staff = team_url("Staff", json!([org.user_id().await])).await;
    assert_contains(org.post(&third.1, json!({})).await.expect(409).text, "several team URLs");
    let members = json!({"members": [third.0.user_id().await]});
    org.patch(&format!("/grants/{staff}"), members).await.expect(200);
    assert_eq!(org.post(&third.1, json!({})).await.expect(200).string("/grant/id"), staff);
}

#[tokio::test]
async fn someone_who_is_taken_off_a_url_leaves_no_request_open() {
    let Setup { org, server, policy, .. } =
        &Setup::new(json!({"default": "allow", "tools": {"ok": {"action": "require_approval"}}}))
            .await;
    let grant = json!({"server_id": server, "policy_id": policy, "name": "Team", "access": "team"});
    let grant = org.post("/grants", grant).await.expect(201).id();
    let team = Proxy::new(grant.clone(), String::new(), org.gateways.clone());
    org.token_for(&team, "Script").await.call("ok", json!({})).await;
    let request =
        eventually("the request", async || org.get("/approvals").await.items().first().cloned())
            .await;
    org.patch(&format!("/grants/{grant}"), json!({"members": [], "confirm": true}))
        .await
        .expect(200);
    assert_eq!(
        org.get(&format!("/approvals/{}", request["id"].as_str().unwrap())).await["status"],
        "voided"
    );
}
