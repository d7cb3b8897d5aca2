//! SCIM, by an outside client, and as Okta and Entra send it.

use std::process::Command;

use super::*;

async fn members_of(scim: &Scim, group: &str) -> Vec<String> {
    let members =
        scim.get(group).await.expect(200)["members"].as_array().cloned().unwrap_or_default();
    members.iter().map(|member| member["value"].as_str().unwrap().to_owned()).collect()
}

#[tokio::test]
async fn an_outside_client_passes() {
    let scim = Scim::of(&stack().sign_up().await).await;
    let report = run(Command::new("scim2").args([
        "--url",
        &scim.url,
        "--header",
        &format!("Authorization: Bearer {}", scim.token),
        "test",
    ]))
    .await;
    assert!(report.matches("SUCCESS").count() > 30, "{report}");
}

#[tokio::test]
async fn okta_keeps_people_and_groups() {
    let (org, email) = (stack().sign_up().await, new_address());
    let scim = Scim::of(&org).await;
    let find = async |name: &str| {
        scim.get(&format!("/Users?filter=userName eq \"{name}\"&startIndex=1&count=100"))
            .await
            .expect(200)
    };
    assert_eq!(
        (&find(&email).await["totalResults"], &find(&email).await["Resources"]),
        (&json!(0), &json!([]))
    );
    let made = scim.add_user(&email).await.expect(201);
    assert!(
        !made.text.contains("1mz050nq")
            && made.header("content-type") == Some("application/scim+json")
    );
    assert_eq!(scim.add_user(&email.to_uppercase()).await.expect(409)["scimType"], "uniqueness");
    assert_eq!(find(&email.to_uppercase()).await["Resources"][0]["id"], made["id"]);
    let second = scim.get("/Users?startIndex=2&count=1").await;
    assert_eq!((&second["totalResults"], &second["Resources"][0]["id"]), (&json!(2), &made["id"]));

    let (id, mut edited) = (made.id(), made.json.clone());
    edited["name"]["givenName"] = "Another".into();
    assert_eq!(
        scim.send("PUT", &format!("/Users/{id}"), edited).await.expect(200)["name"]["givenName"],
        "Another"
    );
    let group = scim
        .send("POST", "/Groups", json!({"displayName": "Sales", "members": []}))
        .await
        .expect(201)
        .id();
    let path = format!("/Groups/{group}");
    scim.patch(
        &path,
        json!([{"op": "replace", "value": {"id": group, "displayName": "Field sales"}}]),
    )
    .await
    .expect(204);
    scim.patch(
        &path,
        json!([{"op": "add", "path": "members", "value": [{"value": id, "display": email}]}]),
    )
    .await
    .expect(204);
    assert_eq!(
        scim.get("/Groups?filter=displayName eq \"Field sales\"").await["Resources"][0]["members"]
            [0]["value"],
        id
    );
    assert_eq!(
        org.get(&format!("/members?q={email}")).await["items"][0]["groups"],
        json!(["Field sales"])
    );
    org.patch(&format!("/groups/{group}"), json!({"members": []})).await.expect(409);
    org.patch(&format!("/groups/{group}"), json!({"remove": [id]})).await.expect(200);
    assert!(members_of(&scim, &path).await.is_empty());
    scim.patch(&path, json!([{"op": "add", "path": "members", "value": [{"value": id}]}]))
        .await
        .expect(204);
    scim.patch(&path, json!([{"op": "remove", "path": format!("members[value eq \"{id}\"]")}]))
        .await
        .expect(204);
    assert!(members_of(&scim, &path).await.is_empty());
    assert_eq!(
        scim.patch(&format!("/Users/{id}"), json!([{"op": "replace", "value": {"active": false}}]))
            .await
            .expect(200)["active"],
        false
    );
    assert_eq!(org.get("/members").await.items().len(), 1);
}

#[tokio::test]
async fn entra_keeps_people_and_groups() {
    let scim = Scim::of(&stack().sign_up().await).await;
    let enterprise = "urn:ietf:params:scim:schemas:extension:enterprise:2.0:User";
    let mut ids = Vec::new();
    for name in ["Test_User_1", "Test_User_2"] {
        let user = json!({"schemas": ["urn:ietf:params:scim:schemas:core:2.0:User", enterprise], "externalId": name, "userName": name, "active": true, "meta": {"resourceType": "User"}, "roles": []});
        ids.push(scim.send("POST", "/Users", user).await.expect(201).id());
    }
    assert_eq!(
        scim.get("/Users?filter=externalId eq \"Test_User_2\"").await["Resources"][0]["id"],
        ids[1]
    );
    let (user, email) = (format!("/Users/{}", ids[0]), new_address());
    let operations = json!([
        {"op": "Replace", "path": "emails[type eq \"work\"].value", "value": email},
        {"op": "Replace", "path": "name.familyName", "value": "Updated"},
        {"op": "Add", "path": format!("{enterprise}:department"), "value": "Sales"},
        {"op": "Replace", "value": {"displayName": "Shown", "name.givenName": "Given"}},
        {"op": "Replace", "path": "active", "value": "False"},
    ]);
    let edited = scim.patch(&user, operations).await.expect(200);
    assert_eq!(
        json!([
            edited["emails"][0]["value"],
            edited["name"],
            edited["displayName"],
            edited["active"]
        ]),
        json!([email, {"familyName": "Updated", "givenName": "Given"}, "Shown", false])
    );
    let group = format!(
        "/Groups/{}",
        scim.send("POST", "/Groups", json!({"externalId": "8aa1", "displayName": "Sales"}))
            .await
            .expect(201)
            .id()
    );
    let member = |id| json!({"$ref": null, "value": id});
    scim.patch(
        &group,
        json!([{"op": "Add", "path": "members", "value": [member(&ids[0]), member(&ids[1])]}]),
    )
    .await
    .expect(204);
    scim.patch(&group, json!([{"op": "Remove", "path": "members", "value": [member(&ids[0])]}]))
        .await
        .expect(204);
    assert_eq!(members_of(&scim, &group).await, ids[1..]);
    let found =
        scim.get("/Groups?excludedAttributes=members&filter=displayName eq \"Sales\"").await;
    assert_eq!(
        (&found["totalResults"], &found["Resources"][0]["members"]),
        (&json!(1), &Value::Null)
    );
    assert_eq!(
        scim.get("/Users?filter=title gt \"a\"").await.expect(400)["scimType"],
        "invalidFilter"
    );
    for path in [user, group] {
        scim.send("DELETE", &path, Value::Null).await.expect(204);
        scim.get(&path).await.expect(404);
    }
}

#[tokio::test]
async fn deactivating_someone_stops_their_next_call_by_every_way_in() {
    let setup = allowing().await;
    let (org, leaver, scim) =
        (&setup.org, setup.org.member("admin").await, Scim::of(&setup.org).await);
    let team = setup.team_url(json!({})).await;
    let machine = leaver.with_key(&leaver.machine("Laptop").await.string("/api_key"));
    let key = leaver
        .with_key(&leaver.post("/api-keys", json!({"name": "Script"})).await.string("/api_key"));
    let clients = [
        crate::oauth::client_of(&leaver, &team).await,
        leaver.token_for(&team, "Own").await,
        machine.token_for(&team, "Any").await,
    ];
    let (mut browser, page) = (Visitor::signed_in_as(&leaver).await, org.page("/calls").await);
    let user = format!("/Users/{}", scim.add_user(&leaver.email).await.expect(201).id());
    for is_active in [true, false] {
        scim.patch(&user, json!([{"op": "replace", "path": "active", "value": is_active}]))
            .await
            .expect(200);
        for client in &clients {
            assert_eq!(client.fate().await, if is_active { "ran" } else { "401" });
        }
        for caller in [&machine, &key, &leaver] {
            assert_eq!(caller.get("/grants").await.status == 200, is_active);
        }
        assert_eq!(browser.get(&page).await.status == 200, is_active);
    }
    scim.patch(&user, json!([{"op": "replace", "path": "active", "value": true}]))
        .await
        .expect(200);
    assert_eq!(
        (clients[1].fate().await, leaver.get("/me").await.string("/role")),
        ("401".to_owned(), "member".to_owned())
    );
    let last_admin = format!("/Users/{}", org.user_id().await);
    scim.patch(&last_admin, json!([{"op": "replace", "path": "active", "value": false}]))
        .await
        .expect(409);
}

#[tokio::test]
async fn a_token_reaches_neither_the_api_nor_another_organization_nor_an_account_that_it_names() {
    let (org, other) = (stack().sign_up().await, stack().sign_up().await);
    let scim = Scim::of(&org).await;
    org.with_key(&scim.token).get("/me").await.expect(401);
    Scim { token: org.key.clone(), ..scim.clone() }.get("/Users").await.expect(401);
    scim.get(&format!("/Users/{}", other.user_id().await)).await.expect(404);
    assert_ne!(scim.add_user(&other.email).await.expect(201).id(), other.user_id().await);
    assert_eq!(other.signed_in().await.get("/organizations").await.items().len(), 1);
    org.delete(&format!("/scim-tokens/{}", org.get("/scim-tokens").await.string("/items/0/id")))
        .await
        .expect(204);
    scim.get("/Users").await.expect(401);
}
