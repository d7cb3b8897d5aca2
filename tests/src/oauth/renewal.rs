//! What an account at a server outlives.

use sqlx::{Connection, PgConnection};

use super::upstream::{Connected, callback};
use super::*;

impl Connected {
    async fn connect(&self, person: &Org, request: Value) {
        let back = callback(person, &self.server, request).await;
        Visitor::signed_in_as(person).await.get(&back).await.expect(303);
    }

    async fn problem(&self) -> Value {
        let path = format!("/servers/{}/connections", self.server);
        self.org.get(&path).await["items"][0]["problem"].clone()
    }

    /// Has the next try come now, as if it had been failing for so long.
    async fn hurry(&self, failing_for: &str) {
        let mut db = PgConnection::connect(&stack().superuser_url("toolgate")).await.unwrap();
        let hurrying = "update connections set renew_at = now(), failing_since = now() - $2::interval where server_id = $1::uuid";
        sqlx::query(hurrying).bind(&self.server).bind(failing_for).execute(&mut db).await.unwrap();
    }
}

#[tokio::test]
async fn a_token_with_no_refresh_token_outlives_a_server_that_refuses_it_for_a_while() {
    let connected = Connected::new("shared", None).await;
    let Connected { org, issuer, proxy, .. } = &connected;
    issuer.with(|issued| issued.wants_offline = true);
    connected.connect(org, json!({})).await;
    let own_header = json!({"headers": {"X-Api-Key": "made-up"}});
    org.patch(&format!("/servers/{}", connected.server), own_header).await.expect(200);
    issuer.upstream.take();
    let good = issuer.with(|issued| std::mem::take(&mut issued.access_tokens));
    assert_contains(proxy.call("ok", json!({})).await.text, "/connect");
    assert_contains(connected.problem().await, "no way to renew it");

    issuer.with(|issued| issued.access_tokens = good);
    connected.hurry("1 minute").await;
    proxy.wait_until_it_runs("ok").await;
    assert_eq!(connected.problem().await, Value::Null);
    let seen = issuer.upstream.take();
    assert!(seen.iter().all(|seen| seen.target != "/revocation"));
    // A server that wants its own header too would refuse any token without it.
    let mut with_token = seen.iter().filter(|seen| seen.headers.contains_key("authorization"));
    assert!(with_token.all(|seen| seen.headers.contains_key("x-api-key")));
}

#[tokio::test]
async fn a_members_account_outlives_a_new_client_secret() {
    let connected = Connected::new("personal", None).await;
    let Connected { org, issuer, server, policy, .. } = &connected;
    let own_client = |secret| json!({"client_id": "ours", "client_secret": secret});
    connected.connect(org, own_client("first")).await;
    let member = org.member("member").await;
    let proxy = App::new(org, server, policy).await.personal_token(&member).await;
    connected.connect(&member, json!({})).await;

    // `ours:second`
    issuer.with(|issued| {
        (issued.client, issued.access_tokens) = (Some("Basic b3VyczpzZWNvbmQ="), Vec::new())
    });
    assert_contains(proxy.call("ok", json!({})).await.text, "/connect");
    let page = Visitor::signed_in_as(&member).await.get(&org.page("/clients").await).await;
    assert_contains(page.text, "Connect again");
    let route = format!("/servers/{server}/connections");
    org.post(&route, json!({"client_secret": "second"})).await.expect(422);
    connected.connect(org, own_client("second")).await;
    connected.hurry("1 minute").await;
    proxy.wait_until_it_runs("ok").await;
}

#[tokio::test]
async fn a_renewal_that_keeps_failing_is_shown_and_is_given_up_after_a_week() {
    let connected = Connected::new("shared", None).await;
    let Connected { issuer, proxy, .. } = &connected;
    issuer.with(|issued| issued.is_down = true);
    connected.hurry("6 minutes").await;
    let problem =
        eventually("a problem", async || connected.problem().await.as_str().map(str::to_owned));
    assert_contains(problem.await, "could not be renewed");
    assert!(proxy.call("ok", json!({})).await.ran(), "its token is still good");

    connected.hurry("8 days").await;
    eventually("its tokens to be revoked", async || {
        issuer.with(|issued| issued.refresh_tokens.is_empty().then_some(()))
    })
    .await;
    assert_contains(proxy.call("ok", json!({})).await.text, "/connect");
}

#[tokio::test]
async fn an_admins_scopes_are_registered_and_hold_for_members() {
    let connected = Connected::new("personal", None).await;
    let Connected { org, issuer, server, policy, .. } = &connected;
    App::new(org, server, policy).await;
    issuer.with(|issued| issued.metadata = vec![("scopes_supported", json!(["offline_access"]))]);
    let last = |path: &str| {
        issuer.upstream.take().into_iter().rfind(|seen| seen.target.starts_with(path)).unwrap()
    };
    connected.connect(org, json!({})).await;
    assert!(!last("/authorization").target.contains("scope"));
    connected.connect(org, json!({"scope": "read"})).await;
    assert_eq!(last("/registration").json["scope"], "offline_access read");
    connected.connect(&org.member("member").await, json!({})).await;
    let asked = query_of(&format!("http://issuer{}", last("/authorization").target));
    assert_eq!((&*asked["scope"], &*asked["prompt"]), ("offline_access read", "consent"));
}

#[tokio::test]
async fn a_want_of_scope_is_shown_though_the_server_names_none() {
    let connected = Connected::new("shared", None).await;
    let challenge = [("www-authenticate", r#"Bearer error="insufficient_scope""#)];
    connected.issuer.upstream.on(move |_| Some(raw(403, &challenge, "")));
    assert!(!connected.proxy.call("ok", json!({})).await.ran());
    let problem =
        eventually("a problem", async || connected.problem().await.as_str().map(str::to_owned));
    assert_contains(problem.await, "more access");
}

#[tokio::test]
async fn a_restore_over_a_live_database_keeps_the_tokens_that_have_been_rotated_since() {
    let stack = Stack::start(&[]);
    let (org, issuer) = (stack.sign_up().await, Issuer::start().await);
    let server = issuer.register(&org).await;
    let back = callback(&org, &server, json!({})).await;
    Visitor::signed_in_as(&org).await.get(&back).await.expect(303);
    let app =
        App::new(&org, &server, &org.policy(&server, json!({"default": "allow"})).await).await;
    let (tokens, file) = (app.sign_in(&org).await, stack.dir.path().join("backup.gz"));
    let file = file.to_str().unwrap();
    assert_eq!(stack.command(&["backup", file], &[]).await.0, 0);

    let tokens = app.refresh(&tokens).await.expect(200);
    issuer.with(|issued| issued.access_tokens.clear());
    assert!(app.using(&tokens).call("ok", json!({})).await.ran());
    let (code, said) = stack.command(&["restore", file, "--replace"], &[]).await;
    assert_eq!(code, 0, "{said}");
    stack.wait_until_ready();
    issuer.with(|issued| issued.access_tokens.clear());
    app.using(&app.refresh(&tokens).await.expect(200)).wait_until_it_runs("ok").await;
}
