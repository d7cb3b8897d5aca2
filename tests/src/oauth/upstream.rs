//! Accounts at servers that take OAuth.

use std::time::Duration;

use futures_util::future::join_all;

use super::*;

/// An organization whose admin has connected an account at a guarded server.
pub(super) struct Connected {
    pub org: Org,
    pub issuer: Issuer,
    pub server: String,
    pub policy: String,
    pub proxy: Proxy,
}

/// Goes through the server's sign-in, and gives the URL that it sends the browser back to.
pub(super) async fn callback(member: &Org, server: &str, request: Value) -> String {
    let begun = member.post(&format!("/servers/{server}/connections"), request).await.expect(200);
    send(client().get(begun.string("/authorization_url")))
        .await
        .header("location")
        .unwrap()
        .to_owned()
}

impl Connected {
    pub async fn new(mode: &str, lifetime_seconds: Option<u64>) -> Self {
        let (org, issuer) = (stack().sign_up().await, Issuer::start().await);
        issuer.with(|issued| issued.lifetime_seconds = lifetime_seconds);
        let (server, mut visitor) =
            (issuer.register(&org).await, Visitor::signed_in_as(&org).await);
        let back = visitor.get(&callback(&org, &server, json!({"mode": mode})).await).await;
        assert_contains(visitor.follow(back).await.text, "The account is connected.");
        assert_eq!(org.get(&format!("/servers/{server}")).await["tools"][0]["name"], "ok");
        let policy = org.policy(&server, json!({"default": "allow"})).await;
        Self { proxy: org.grant(&server, &policy).await, org, issuer, server, policy }
    }

    /// The token that the server saw with the last call.
    fn last_token(&self) -> String {
        self.issuer
            .upstream
            .take()
            .iter()
            .rfind(|seen| seen.is("tools/call"))
            .unwrap()
            .bearer()
            .to_owned()
    }
}

#[tokio::test]
async fn twenty_calls_on_an_expired_token_cause_one_refresh() {
    let Connected { issuer, proxy, org, .. } = Connected::new("shared", None).await;
    let _second = stack().replica("control-plane", &[]).ready();
    issuer.with(|issued| {
        (issued.access_tokens, issued.delay) = (Vec::new(), Duration::from_millis(500))
    });
    for answer in join_all((0..20).map(|_| proxy.call("ok", json!({})))).await {
        assert!(answer.ran(), "{}", answer.text);
    }
    assert_eq!(issuer.with(|issued| issued.refreshes), 1);
    assert!(org.calls("", 20).await.iter().all(|call| call["outcome"] == "ok"));
}

#[tokio::test]
async fn new_tokens_are_stored_though_the_caller_leaves_or_the_next_step_fails() {
    let connected = Connected::new("shared", None).await;
    let Connected { issuer, proxy, org, server, .. } = &connected;
    let refresh_path = format!("/servers/{server}/refresh");
    let callers = [
        proxy.posting(request("tools/call", json!({"name": "ok"}))),
        org.request(reqwest::Method::POST, &refresh_path),
    ];
    for (caller, round) in callers.into_iter().zip(1..) {
        issuer.with(|issued| {
            (issued.access_tokens, issued.delay) = (Vec::new(), Duration::from_secs(1))
        });
        tokio::select! {
            _ = caller.send() => panic!("answered before the refresh"),
            () = eventually("a refresh", async || issuer.with(|issued| (issued.refreshes == round).then_some(()))) => {}
        }
        proxy.wait_until_it_runs("ok").await;
        assert_eq!(issuer.with(|issued| issued.refreshes), round);
    }

    issuer.with(|issued| issued.access_tokens.clear());
    issuer.upstream.set_tools(vec![json!("no tool")]);
    org.post(&refresh_path, json!({})).await;
    issuer.upstream.set_tools(vec![tool("ok", "Gets a thing.")]);
    assert!(proxy.call("ok", json!({})).await.ran());
    assert_eq!(
        (issuer.with(|issued| issued.refreshes), connected.last_token()),
        (3, "account0-4".to_owned())
    );
}

#[tokio::test]
async fn a_token_is_renewed_before_it_expires_and_gateways_never_get_the_refresh_token() {
    let Connected { issuer, .. } = Connected::new("shared", Some(3)).await;
    eventually("two renewals with no call", async || {
        issuer.with(|issued| (issued.refreshes >= 2).then_some(()))
    })
    .await;
    assert_eq!(issuer.with(|issued| issued.refresh_tokens.len()), 1);
    issuer.with(|issued| issued.lifetime_seconds = None);
    let mut redis = stack().redis().await;
    for shard in 0..16 {
        let entries: Vec<String> = redis::cmd("HVALS")
            .arg(format!("tg:{{{shard}}}:entries"))
            .query_async(&mut redis)
            .await
            .unwrap();
        assert!(!entries.concat().contains("account0"));
    }
}

#[tokio::test]
async fn a_connection_that_cannot_be_mended_is_shown_and_sends_a_notice() {
    let (Connected { issuer, proxy, org, server, .. }, hook) =
        (Connected::new("shared", None).await, Upstream::start(Vec::new()).await);
    org.post("/channels", json!({"kind": "webhook", "address": hook.url})).await.expect(201);
    issuer.with(|issued| (issued.access_tokens, issued.refresh_tokens) = Default::default());
    assert_contains(proxy.call("ok", json!({})).await.text, &format!("/servers/{server}/connect"));
    assert_eq!(proxy.call("ok", json!({})).await.decision()["code"], "not_connected");
    assert_contains(
        &org.get(&format!("/servers/{server}/connections")).await["items"][0]["problem"],
        "invalid_grant",
    );
    let mut visitor = Visitor::signed_in_as(&org).await;
    let page = visitor.get(&format!("/app/servers/{server}")).await;
    assert_contains(visitor.follow(page).await.text, "has stopped working");
    assert_contains(
        eventually("a notice", async || hook.take().pop()).await.body,
        "has to be connected again",
    );

    visitor.get(&callback(&org, &server, json!({})).await).await.expect(303);
    assert!(proxy.call("ok", json!({})).await.ran());
}

#[tokio::test]
async fn each_person_uses_their_own_account_and_is_led_to_connect_it() {
    let connected = Connected::new("personal", None).await;
    let Connected { org, server, policy, .. } = &connected;
    let (app, first, second) = (
        App::new(org, server, policy).await,
        org.member("viewer").await,
        org.member("viewer").await,
    );
    assert!(app.using(&app.sign_in(&first).await).call("ok", json!({})).await.ran());
    assert!(connected.last_token().starts_with("account1-"));

    let proxy = app.personal_token(&second).await;
    let refused = proxy.call("ok", json!({})).await;
    assert_eq!(refused.decision()["code"], "not_connected");
    assert_contains(&refused.text, &format!("/servers/{server}/connect"));
    let back = callback(&second, server, json!({})).await;
    Visitor::signed_in_as(&first).await.get(&back).await.expect(404);
    Visitor::signed_in_as(&second).await.get(&back).await.expect(303);
    assert!(proxy.call("ok", json!({})).await.ran());
    assert!(connected.last_token().starts_with("account2-"));

    assert_eq!(connected.proxy.call("ok", json!({})).await.decision()["code"], "not_connected");
    assert_eq!(second.get(&format!("/servers/{server}/connections")).await.items().len(), 1);
    second
        .post(&format!("/servers/{server}/connections"), json!({"mode": "shared"}))
        .await
        .expect(403);
}

#[tokio::test]
async fn own_accounts_are_set_up_declined_and_broken_in_a_browser() {
    let Connected { org, server, policy, issuer, .. } = &Connected::new("personal", None).await;
    let (app, member) = (App::new(org, server, policy).await, org.member("member").await);
    let own = org.token_for(&app.proxy, "Script").await;
    issuer.with(|issued| (issued.access_tokens, issued.refresh_tokens) = Default::default());
    assert!(!own.call("ok", json!({})).await.ran());
    let reset = command(&["account", "reset", &member.email]).await.1;
    let settings = json!({
        "site": org.control, "email": org.email, "password": PASSWORD, "key": org.key, "server": server,
        "authorize": app.authorize_path(&[]), "reset": format!("/reset/{}", token_in(&reset)),
    });
    crate::browser::scenario("accounts", settings).await;
}

#[tokio::test]
async fn tokens_do_not_follow_a_server_to_another_origin() {
    let (Connected { org, server, proxy, .. }, elsewhere) = (
        Connected::new("shared", None).await,
        Upstream::start(vec![tool("ok", "Gets a thing.")]).await,
    );
    org.patch(&format!("/servers/{server}"), json!({"url": elsewhere.url})).await.expect(200);
    assert!(proxy.call("ok", json!({})).await.ran());
    assert!(elsewhere.take().iter().all(|seen| seen.bearer().is_empty()));
}

#[tokio::test]
async fn tokens_do_not_follow_a_server_out_of_their_resource() {
    let Connected { org, server, issuer, .. } = Connected::new("shared", None).await;
    let (route, other) =
        (format!("/servers/{server}"), issuer.upstream.url.replace("/mcp", "/other"));
    issuer.upstream.take();
    let asked = org.patch(&route, json!({"url": other, "confirm": false})).await;
    assert_contains(asked.expect(409).text, "disconnects them all");
    org.patch(&route, json!({"url": other})).await;
    assert!(issuer.upstream.take().iter().all(|seen| seen.bearer().is_empty()));
    assert!(org.get(&format!("{route}/connections")).await.items().is_empty());
}

#[tokio::test]
async fn metadata_with_a_script_a_file_or_a_forbidden_address_is_refused_before_any_use() {
    let (org, issuer, forbidden) =
        (stack().sign_up().await, Issuer::start().await, Upstream::start(Vec::new()).await);
    let address = forbidden.url.replace("http://", "").replace("/mcp", "");
    let strict = stack().replica("control-plane", &[("TOOLGATE_EGRESS_DENY", &address)]).ready();
    let (server, org) = (issuer.register(&org).await, Org { control: strict.url.clone(), ..org });
    for name in ["authorization_endpoint", "token_endpoint", "registration_endpoint"] {
        for url in ["javascript:alert(1)", "file:///etc/passwd", &forbidden.url] {
            issuer.with(|issued| issued.metadata = vec![(name, url.into())]);
            let answer =
                org.post(&format!("/servers/{server}/connections"), json!({})).await.expect(422);
            assert!(
                answer.text.contains("names an endpoint") && !answer.text.contains(url),
                "{}",
                answer.text
            );
        }
    }
    forbidden.assert_untouched();
    assert!(issuer.upstream.take().iter().all(|seen| seen.target != "/registration"));
}

#[tokio::test]
async fn disconnecting_an_account_revokes_its_tokens() {
    let Connected { org, issuer, server, .. } = Connected::new("shared", None).await;
    let id = org.get(&format!("/servers/{server}/connections")).await.string("/items/0/id");
    org.delete(&format!("/connections/{id}")).await.expect(204);
    eventually("both tokens to be revoked", async || {
        issuer.with(|issued| {
            (issued.access_tokens.is_empty() && issued.refresh_tokens.is_empty()).then_some(())
        })
    })
    .await;
}

#[tokio::test]
async fn switching_whose_account_calls_use_asks_first_and_then_holds() {
    let connected = Connected::new("shared", None).await;
    let Connected { org, server, proxy, .. } = &connected;
    let member = org.member("viewer").await;
    for (person, request) in [(org, json!({"mode": "personal"})), (&member, json!({}))] {
        Visitor::signed_in_as(person)
            .await
            .get(&callback(person, server, request).await)
            .await
            .expect(303);
    }
    assert_eq!(proxy.call("ok", json!({})).await.decision()["code"], "not_connected");

    let path = format!("/servers/{server}/connections");
    assert_eq!(org.post(&path, json!({"mode": "shared"})).await.expect(409)["field"], "confirm");
    assert_eq!(member.get(&path).await.items().len(), 1);
    let back = callback(org, server, json!({"mode": "shared", "confirm": true})).await;
    Visitor::signed_in_as(org).await.get(&back).await.expect(303);
    assert!(proxy.call("ok", json!({})).await.ran());
}

#[tokio::test]
async fn a_server_goes_back_from_personal_accounts_to_its_own_headers() {
    let Connected { org, issuer, server, proxy, .. } = &Connected::new("personal", None).await;
    let (path, member) = (format!("/servers/{server}/connections"), org.member("viewer").await);
    Visitor::signed_in_as(&member).await.get(&callback(&member, server, json!({})).await).await;
    member.delete(&path).await.expect(403);
    assert_eq!(org.get(&path).await.items().len(), 2);

    let own = json!({"headers": {"Authorization": "Bearer own"}});
    org.patch(&format!("/servers/{server}"), own).await.expect(200);
    org.delete(&path).await.expect(204);
    assert!(org.get(&path).await.items().is_empty());
    issuer.upstream.take();
    proxy.call("ok", json!({})).await;
    assert_eq!(
        issuer.upstream.take().iter().find(|seen| seen.is("tools/call")).unwrap().bearer(),
        "own"
    );
    eventually("every token to be revoked", async || {
        issuer.with(|issued| issued.refresh_tokens.is_empty().then_some(()))
    })
    .await;
}

#[tokio::test]
async fn a_password_reset_disconnects_the_accounts_that_a_thief_could_have_connected() {
    let Connected { org, server, .. } = &Connected::new("personal", None).await;
    let (path, member) = (format!("/servers/{server}/connections"), org.member("viewer").await);
    Visitor::signed_in_as(&member).await.get(&callback(&member, server, json!({})).await).await;
    assert_contains(org.get(&path).await.text, &member.email);
    let link = command(&["account", "reset", &member.email]).await.1;
    let reset = json!({"token": token_in(&link), "password": "another long password"});
    org.post("/password/reset", reset).await.expect(200);
    let left = org.get(&path).await;
    assert!(left.items().len() == 1 && !left.text.contains(&member.email), "{}", left.text);
}

#[tokio::test]
async fn a_scope_that_an_admin_takes_away_is_not_asked_for_by_members_again() {
    let Connected { org, server, .. } = &Connected::new("personal", None).await;
    let member = org.member("viewer").await;
    let connect = async |person: &Org, request: Value| {
        let back = callback(person, server, request).await;
        Visitor::signed_in_as(person).await.get(&back).await.expect(303);
    };
    for (scope, may_write) in [("read write", true), ("read", false)] {
        connect(org, json!({"scope": scope})).await;
        connect(&member, json!({})).await;
        let own = member.get(&format!("/servers/{server}/connections")).await;
        let scopes =
            own.items().iter().find(|row| row["connected_by"] == member.email).unwrap()["scopes"]
                .to_string();
        assert_eq!((scopes.contains("\"read\""), scopes.contains("\"write\"")), (true, may_write));
    }
}
