//! Who made a call, and being told of a burst of refusals.

use super::*;

#[tokio::test]
async fn a_record_keeps_who_called_from_where_after_they_have_left() {
    let setup = allowing().await;
    let (org, member) = (&setup.org, setup.org.member("member").await);
    org.patch(&format!("/servers/{}", setup.server), json!({"record_arguments": true}))
        .await
        .expect(200);
    let theirs = member.token_for(&setup.team_url(json!({})).await, "Nightly").await;
    let behind_proxy = stack().replica("gateway", &[("TOOLGATE_TRUSTED_PROXIES", "1")]).ready();
    for (proxy, customer) in
        [(theirs.clone(), "Acme"), (theirs.through(&behind_proxy.url), "Initech")]
    {
        let call = request(
            "tools/call",
            json!({"name": "ok", "arguments": {"order": {"customer": customer}}}),
        );
        assert!(
            send(proxy.posting(call).header("x-forwarded-for", "192.0.2.1, 198.51.100.7:4431"))
                .await
                .ran()
        );
    }
    setup.proxy.call("ok", json!({"order": "Another"})).await;
    org.calls("", 3).await;
    org.delete(&format!("/members/{}", member.user_id().await)).await.expect(204);

    for query in [format!("user={}", member.email), "client=Nightly".to_owned()] {
        let calls = org.calls(&query, 2).await;
        assert_eq!(
            Vec::from_iter(calls.iter().map(|call| &call["address"])),
            ["198.51.100.7", "127.0.0.1"]
        );
        assert!(
            calls.iter().all(|call| call["user"] == member.email && call["client"] == "Nightly")
        );
    }
    assert_eq!(org.calls("value=aCME", 1).await[0]["address"], "127.0.0.1");
    assert_eq!(org.calls("client=Agent", 1).await[0]["user"], Value::Null);
    assert_contains(org.get("/calls/export").await.text, &member.email);
}

#[tokio::test]
async fn a_burst_of_refusals_is_told_once_to_teams_as_plain_text() {
    let (Setup { org, proxy, .. }, teams) =
        (&Setup::new(json!({"default": "deny"})).await, Upstream::start(Vec::new()).await);
    org.post("/channels", json!({"kind": "teams", "address": teams.url})).await.expect(201);
    org.put("/organization/refusal-threshold", json!({"refusals": 0})).await.expect(422);
    org.put("/organization/refusal-threshold", json!({"refusals": 5})).await.expect(200);
    org.patch(&format!("/grants/{}", proxy.id), json!({"name": "[Click](https://example.com)"}))
        .await
        .expect(200);
    org.post(&format!("/grants/{}/pause", proxy.id), json!({})).await.expect(200);
    for _ in 0..5 {
        assert_eq!(proxy.call("ok", json!({})).await.decision()["code"], "paused");
    }
    org.post(&format!("/grants/{}/resume", proxy.id), json!({})).await.expect(200);
    org.calls("", 5).await;
    for (calls, notices) in [(9, 0), (11, 1), (13, 1)] {
        while org.get("/calls").await.items().len() < calls {
            let before = org.get("/calls").await.items().len();
            proxy.call("ok", json!({})).await;
            org.calls("", before + 1).await;
        }
        assert_eq!(org.get("/deliveries").await.items().len(), notices);
    }
    let card = eventually("a card", async || teams.take().pop()).await.json;
    let text = &card["attachments"][0]["content"]["body"][0]["inlines"][0];
    assert_eq!(text["type"], "TextRun");
    assert_contains(&text["text"], "[Click](https://example.com) has had 5 calls refused");
}

#[tokio::test]
async fn an_address_finds_the_calls_of_everyone_who_has_had_it() {
    let (setup, email) = (allowing().await, new_address());
    let (org, scim) = (&setup.org, Scim::of(&setup.org).await);
    let former = scim.add_user(&email).await.id();
    let calling = org.token_for(&setup.team_url(json!({})).await, "Script").await;
    assert!(calling.call("ok", json!({})).await.ran());
    org.calls("", 1).await;
    // Someone whom SCIM alone knows has no way to call.
    let moving = sqlx::query(
        "update call_shapes set user_id = $1::uuid, email = $2 where grant_id = $3::uuid",
    );
    let mut db =
        <sqlx::PgConnection as sqlx::Connection>::connect(&stack().superuser_url("toolgate"))
            .await
            .unwrap();
    moving.bind(&former).bind(&email).bind(&calling.id).execute(&mut db).await.unwrap();
    scim.send("DELETE", &format!("/Users/{former}"), Value::Null).await.expect(204);
    assert_ne!(scim.add_user(&email).await.id(), former);
    assert_eq!(org.get(&format!("/calls?user={email}")).await.items().len(), 1);

    let renaming = sqlx::query(
        "update call_shapes set email = 'earlier@example.com' where grant_id = $1::uuid",
    );
    renaming.bind(&calling.id).execute(&mut db).await.unwrap();
    assert_eq!(org.get("/calls?user=earlier@example.com").await.items().len(), 1);
}
