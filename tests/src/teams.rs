//! Members, invitations, and an organization's export and deletion.

use std::collections::BTreeSet;

use futures_util::future::join;
use reqwest::Method;

use crate::harness::*;

async fn member_path(member: &Org) -> String {
    format!("/members/{}", member.get("/me").await.string("/user_id"))
}

#[tokio::test]
async fn one_person_is_in_several_organizations_with_a_role_in_each() {
    let (home, other) = (stack().sign_up().await, stack().sign_up().await);
    let link = other
        .post("/invitations", json!({"email": home.email.to_uppercase(), "role": "viewer"}))
        .await
        .string("/link");
    let accept = async |password: &str| {
        home.post("/invitations/accept", json!({"token": token_in(&link), "password": password}))
            .await
    };
    accept("the inviter's guess").await.expect(422);
    let person = home.with_key(&accept(PASSWORD).await.expect(200).string("/token"));
    accept(PASSWORD).await.expect(404);
    other.post("/invitations", json!({"email": home.email, "role": "admin"})).await.expect(409);

    person.post("/organizations", json!({"name": "Third"})).await.expect(201);
    assert_contains(person.get("/me").await.expect(422).text, "Toolgate-Organization");
    let within = async |caller: &Org, id: &str| {
        send(caller.request(Method::GET, "/me").header("toolgate-organization", id)).await
    };
    let mut roles = Vec::new();
    for membership in person.get("/organizations").await.items() {
        roles.push(within(&person, membership["id"].as_str().unwrap()).await.string("/role"));
    }
    assert_eq!(roles, ["admin", "viewer", "admin"]);
    within(&home, &other.get("/me").await.string("/organization/id")).await.expect(404);
}

#[tokio::test]
async fn the_last_admin_stays_even_when_two_leave_at_once() {
    let first = stack().sign_up().await;
    let own = member_path(&first).await;
    first.delete(&own).await.expect(409);
    first.patch(&own, json!({"role": "viewer"})).await.expect(409);
    let second = first.member("admin").await;
    let other = member_path(&second).await;
    let (a, b) = join(first.delete(&own), second.delete(&other)).await;
    assert_eq!(BTreeSet::from([a.status, b.status]), [204, 409].into());
}

#[tokio::test]
async fn keys_and_invitations_lose_their_power_with_their_maker() {
    let org = stack().sign_up().await;
    let colleague = org.member("admin").await;
    let key = org
        .with_key(&colleague.post("/api-keys", json!({"name": "Mine"})).await.string("/api_key"));
    let link = colleague
        .post("/invitations", json!({"email": new_address(), "role": "admin"}))
        .await
        .string("/link");
    let path = member_path(&colleague).await;
    org.patch(&path, json!({"role": "viewer"})).await.expect(200);
    assert_eq!(key.get("/me").await["role"], "viewer");
    org.post("/invitations/accept", json!({"token": token_in(&link), "password": PASSWORD}))
        .await
        .expect(404);
    key.delete(&path).await.expect(403);
    colleague.delete(&path).await.expect(204);
    key.get("/me").await.expect(401);
    colleague.get("/servers").await.expect(404);
}

#[tokio::test]
async fn an_export_has_everything_but_secrets_and_deletion_leaves_only_ids() {
    let setup = Setup::new(limited(5)).await;
    let Setup { org, proxy, .. } = &setup;
    setup.edit(limited(6)).await;
    proxy.call("ok", json!({})).await;
    org.calls("", 1).await;
    let export = org.get("/organization/export").await.expect(200).text;
    let kinds = export.lines().map(|line| {
        serde_json::from_str::<Value>(line).unwrap()["type"].as_str().unwrap().to_owned()
    });
    assert_eq!(
        kinds.filter(|kind| kind != "activity").collect::<Vec<_>>(),
        [
            "organization",
            "member",
            "api_key",
            "server",
            "policy",
            "policy_version",
            "policy_version",
            "grant",
            "call"
        ]
    );
    assert!(
        [UPSTREAM_CREDENTIAL, &org.key, &proxy.token].iter().all(|secret| !export.contains(secret))
    );

    let id = org.get("/me").await.string("/organization/id");
    let delete = async |name: &str| {
        send(org.request(Method::DELETE, "/organization").json(&json!({"confirm": name}))).await
    };
    let server = format!("/servers/{}", org.get("/servers").await.string("/items/0/id"));
    let headers = json!({"pass_headers": ["X-Upstream-Region"], "user_header": "X-Upstream-User"});
    org.patch(&server, headers).await.expect(200);
    delete("Another").await.expect(422);
    assert!(proxy.call("ok", json!({})).await.ran());
    delete("Test").await.expect(204);
    proxy.call("ok", json!({})).await.expect(401);
    org.get("/me").await.expect(401);
    assert!(org.signed_in().await.get("/organizations").await.items().is_empty());

    let mut db = stack().postgres("TOOLGATE_JOBS_DATABASE_URL").await;
    let listing = "select table_name::text from information_schema.columns where column_name = 'org_id' and table_schema = 'public'";
    let tables: Vec<String> = sqlx::query_scalar(listing).fetch_all(&mut db).await.unwrap();
    assert!(tables.len() > 10);
    for table in tables {
        let rows = format!("select to_jsonb(t)::text from {table} t where org_id = '{id}'");
        let is_tombstone =
            ["servers", "policies", "policy_versions", "grants", "passes", "connections"]
                .contains(&&*table);
        eventually(&format!("{table} to be erased"), async || {
            let rows: Vec<String> = sqlx::query_scalar(sqlx::AssertSqlSafe(rows.clone()))
                .fetch_all(&mut db)
                .await
                .unwrap();
            let is_blank = |row: &String| {
                ["Upstream", "upstream", "Agent", "Policy", "calls", "127.0.0.1", "@"]
                    .iter()
                    .all(|word| !row.contains(word))
            };
            rows.iter().all(|row| is_tombstone && is_blank(row)).then_some(())
        })
        .await;
    }
}
