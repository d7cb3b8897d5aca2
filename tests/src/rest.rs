//! How the REST API takes bad input, pages its lists and keeps history.

use nix::sys::signal::Signal;
use reqwest::Method;
use toolgate_core::seal::Keyring;

use crate::harness::*;

#[tokio::test]
async fn bad_input_names_its_cause_and_saves_nothing() {
    let Setup { org, server, policy, proxy, upstream: _running } = Setup::new(limited(1)).await;
    let (before, other) = (
        org.get("/activity").await.items().len() + 1,
        org.register("http://127.0.0.1:1/").await.id(),
    );
    let foreign = Setup::new(limited(1)).await.policy;
    let typo = json!({"default": "deny", "tools": {"ok": {"limts": []}}});
    let limits = (0..1001).map(|n| json!({"counter": format!("c{n}"), "window": "day", "max": 1}));
    let overcounted =
        json!({"default": "deny", "tools": {"ok": {"limits": Value::from_iter(limits)}}});
    let server_at = |url: &str| json!({"name": "S", "url": url});
    let with_header = |name: &str, value: &str| json!({"name": "S", "url": "https://a.example", "headers": {name: value}});
    let grant_with =
        |key: &str, value: Value| json!({"server_id": server, "name": "G", key: value});
    let signing_up = |email: &str, password: &str| json!({"email": email, "password": password, "organization": "O"});
    for (path, body, status, cause) in [
        ("/signup", signing_up(&org.email.to_uppercase(), PASSWORD), 409, "already an account"),
        ("/signup", signing_up("not an address", PASSWORD), 422, "`email`"),
        ("/signup", signing_up("new@example.com", "short"), 422, "8 to 1024 characters"),
        ("/servers", server_at("file:///etc/passwd"), 422, "http or https"),
        ("/servers", server_at("https://user:pw@a.example"), 422, "user name or password"),
        ("/servers", json!({"name": "S"}), 422, "missing field `url`"),
        (
            "/servers",
            json!({"name": "a\0b", "url": "https://a.example"}),
            422,
            "control characters",
        ),
        ("/servers", with_header("Host", "b.example"), 422, "set by the gateway"),
        ("/servers", with_header("X-Key", "a\r\nb: c"), 422, "line break"),
        (
            "/policies",
            json!({"server_id": server, "name": "P", "document": typo}),
            422,
            "did you mean `limits`?",
        ),
        (
            "/policies",
            json!({"server_id": server, "name": "P", "document": overcounted}),
            422,
            "at most 1000 limits",
        ),
        ("/policies", json!({"server_id": server, "name": "P", "document": 7}), 422, "line 1"),
        ("/grants", grant_with("polcy_id", json!(policy)), 422, "unknown field `polcy_id`"),
        ("/grants", grant_with("expires_at", json!("2001-01-01T00:00:00Z")), 422, "in the past"),
        ("/grants", grant_with("expires_at", json!("2030-01-01")), 422, "RFC 3339"),
        ("/grants", grant_with("members", json!([])), 422, "access: team"),
        ("/grants", grant_with("policy_id", json!(foreign)), 404, "no such policy"),
        (
            "/grants",
            json!({"server_id": other, "name": "G", "policy_id": policy}),
            422,
            "another server",
        ),
        ("/grants", json!([]), 422, "JSON object"),
        ("/nothing", json!({}), 404, "no such route"),
    ] {
        let answer = org.post(path, body).await.expect(status);
        assert_eq!(
            (answer.header("content-type"), &answer["status"]),
            (Some("application/problem+json"), &json!(status))
        );
        assert_contains(&answer["detail"], cause);
    }
    assert_contains(
        &send(org.request(Method::POST, "/servers").body("{")).await.expect(400)["detail"],
        "not valid JSON",
    );
    let repeated = r#"{"document": {"default": "deny", "default": "allow"}}"#;
    send(org.request(Method::PUT, &format!("/policies/{policy}")).body(repeated)).await.expect(422);
    for query in ["limit=0", "limit=1001", "cursor=x", "decision=maybe", "grant_id=7", "grant=7"] {
        org.get(&format!("/calls?{query}")).await.expect(422);
    }
    org.get("/calls?grant_id=&method=&tool=%00&decision=").await.expect(200);
    org.get("/grants/not-an-id").await.expect(404);
    org.delete(&format!("/policies/{policy}")).await.expect(409);

    assert_eq!(org.get("/activity").await.items().len(), before);
    assert_eq!(org.get(&format!("/policies/{policy}")).await["version"], 1);
    assert!(proxy.call("ok", json!({})).await.ran());
}

#[tokio::test]
async fn lists_page_through_everything_once() {
    let setup = Setup::new(json!({"default": "allow"})).await;
    for _ in 0..6 {
        setup.another_grant().await;
    }
    futures_util::future::join_all((0..7).map(|_| setup.proxy.call("ok", json!({})))).await;
    setup.org.calls("", 7).await;
    for list in ["/grants", "/calls"] {
        let (mut paged, mut cursor) = (Vec::new(), Some(String::new()));
        while let Some(after) = cursor {
            let page = setup.org.get(&format!("{list}?limit=3&cursor={after}")).await;
            paged.extend_from_slice(page.items());
            cursor = page["next_cursor"].as_str().map(str::to_owned);
        }
        assert_eq!((paged.len(), &paged[..]), (7, setup.org.get(list).await.items()));
    }
}

#[tokio::test]
async fn a_policy_keeps_each_version_as_typed_and_refuses_a_stale_edit() {
    let Setup { org, policy, .. } = Setup::new(limited(1)).await;
    let (path, yaml) = (format!("/policies/{policy}"), "# Why\ndefault: deny\ntools:\n  okk:\n");
    let saved = org
        .put(&path, json!({"document": yaml, "base_version": 1, "note": "Tighter"}))
        .await
        .expect(200);
    assert_eq!(
        (&saved["version"], &saved["text"], &saved["document"]["default"]),
        (&json!(2), &json!(yaml), &json!("deny"))
    );
    assert_contains(&saved["warnings"], "did you mean `ok`?");
    org.put(&path, json!({"document": limited(2), "base_version": 1})).await.expect(409);
    assert_eq!(org.get(&format!("{path}/versions")).await["items"][0]["note"], "Tighter");
    assert_eq!(org.get(&format!("{path}/versions/1")).await["text"], limited(1).to_string());
}

#[tokio::test]
async fn a_revoked_api_key_stops_working() {
    let org = stack().sign_up().await;
    let key = org.post("/api-keys", json!({"name": "CI"})).await.expect(201);
    let holder = org.with_key(&key.string("/api_key"));
    assert_eq!(holder.get("/me").await["email"], org.email);
    org.delete(&format!("/api-keys/{}", key.id())).await.expect(204);
    holder.get("/me").await.expect(401);
}

#[tokio::test]
async fn a_change_made_while_redis_is_away_says_so_and_is_published_later() {
    let setup = Setup::new(json!({"default": "allow"})).await;
    let cut_off = stack().replica(
        "control-plane",
        &[("TOOLGATE_REDIS_URL", &format!("redis://127.0.0.1:{}", free_port()))],
    );
    let org = Org { control: cut_off.url.clone(), ..setup.org.clone() };
    let admin = setup.org.member("admin").await;
    setup.team_grant_for(&admin).await;
    let person = format!("/members/{}", admin.user_id().await);
    assert_eq!(org.patch(&person, json!({"role": "member"})).await.expect(202)["enforced"], false);
    assert_eq!(
        org.delete(&format!("/grants/{}", setup.proxy.id)).await.expect(202)["enforced"],
        false
    );
    send(client().get(format!("{}/readyz", cut_off.url))).await.expect(503);
    eventually("the outbox", async || (setup.proxy.list().await.status == 401).then_some(())).await;
}

#[tokio::test]
async fn a_change_that_a_replica_cannot_publish_says_so_and_holds_up_no_other() {
    let stack = Stack::start(&[]);
    let setup = Setup::on(&stack, limited(9), vec![tool("ok", "")]).await;
    let (revoked, other_keys) = (setup.another_grant().await, Keyring::generate_setting());
    let keyless = stack.replica("control-plane", &[("TOOLGATE_STORAGE_KEYS", &other_keys)]).ready();
    stack.control.process.signal(Signal::SIGKILL);
    let org = Org { control: keyless.url.clone(), ..setup.org };
    let rating = json!({"tool": "ok", "category": "financial", "reason": "It pays."});
    org.post(&format!("/servers/{}/override", setup.server), rating).await.expect(202);
    org.delete(&format!("/grants/{}", revoked.id)).await;
    assert_eq!(revoked.call("ok", json!({})).await.status, 401);

    let _with_the_key = stack.replica("control-plane", &[]).ready();
    let mut db = stack.postgres("TOOLGATE_JOBS_DATABASE_URL").await;
    eventually("the outbox to empty", async || {
        let waiting = sqlx::query("select from outbox").fetch_all(&mut db).await.unwrap();
        waiting.is_empty().then_some(())
    })
    .await;
}
