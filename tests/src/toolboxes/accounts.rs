//! Each person's own account at a member, and what they keep from a client.

use super::*;

/// Follows every redirect.
async fn sign_in_at(visitor: &mut Visitor, mut answer: Answer) -> Answer {
    while let Some(target) = answer.header("location").map(str::to_owned) {
        answer = visitor.get(&target).await;
    }
    answer
}

#[tokio::test]
async fn a_member_that_takes_ones_own_account_says_where_to_connect_it_and_the_others_work() {
    let (boxed, issuer) = (Boxed::new(&[allow()]).await, Issuer::start().await);
    let (org, guarded) = (&boxed.org, issuer.register(&boxed.org).await);
    let mut admin = Visitor::signed_in_as(org).await;
    let begun = admin
        .post(&org.page(&format!("/servers/{guarded}/connect")).await, &[("mode", "personal")])
        .await;
    sign_in_at(&mut admin, begun).await.expect(200);
    let member = json!({"server_id": guarded, "policy_id": org.policy(&guarded, allow()).await, "prefix": "own"});
    boxed.edit(json!({"servers": [boxed.members[0].entry(), member]})).await.expect(200);
    let (grant, admins) = team_grant_under(org, &boxed.id, allow(), json!({})).await;
    let person = org.member("viewer").await;
    let token = person
        .post(&format!("/grants/{}/tokens", grant.id()), json!({"name": "Mine"}))
        .await
        .string("/token");
    let theirs = admins.with_token(&token);

    let (refused, page) = (
        theirs.call("own_ok", json!({})).await,
        org.page(&format!("/toolboxes/{}/connect", boxed.id)).await,
    );
    assert_eq!(refused.decision()["code"], "not_connected");
    assert_contains(refused.text, &page);
    assert!(
        theirs.call("a_ok", json!({})).await.ran()
            && theirs.list().await.tool_names().contains(&"own_ok")
    );
    let mut visitor = Visitor::signed_in_as(&person).await;
    assert_contains(visitor.get(&page).await.text, "Not connected");
    let begun = visitor.post(&page, &[("server_id", &guarded)]).await;
    let back = sign_in_at(&mut visitor, begun).await.text;
    assert!(back.contains("Connect your accounts") && !back.contains("Not connected"));

    issuer.upstream.take();
    assert!(
        admins.call("own_ok", json!({})).await.ran()
            && theirs.call("own_ok", json!({})).await.ran()
    );
    // A token that has lapsed is renewed, and the call is sent again.
    issuer.with(|issued| issued.access_tokens.clear());
    assert!(theirs.call("own_ok", json!({})).await.ran());
    let calls = issuer.upstream.take().into_iter().filter(|seen| seen.is("tools/call"));
    assert_eq!(
        Vec::from_iter(calls.map(|seen| seen.bearer()[..8].to_owned())),
        ["account0", "account1", "account1", "account1"]
    );

    // What the admin's account listed stays theirs once the accounts are gone.
    let listed = json!({"listed": [{"uri": "drive://admin/private", "name": "Private"}]});
    let mut db = stack().postgres("TOOLGATE_JOBS_DATABASE_URL").await;
    let listing = sqlx::query("update servers set resources = $2 where id = $1::uuid");
    listing.bind(&guarded).bind(listed.to_string()).execute(&mut db).await.unwrap();
    org.delete(&format!("/servers/{guarded}/connections")).await.expect(204);
    let resources = theirs.post(request("resources/list", json!({}))).await;
    assert!(resources["result"]["resources"].is_array() && !resources.text.contains("private"));
}

#[tokio::test]
async fn a_personal_token_may_be_kept_to_reads_or_to_some_members() {
    let tools = || {
        Upstream::start(vec![tool("get_note", "Gets a note."), tool("add_note", "Adds a note.")])
    };
    let boxed = Boxed::of(stack(), vec![tools().await, tools().await], &[allow()]).await;
    let terms = json!({"reads_only": true, "servers": [boxed.members[1].server]});
    let (grant, proxy) = team_grant_under(&boxed.org, &boxed.id, allow(), terms).await;
    boxed
        .org
        .patch(&format!("/grants/{}", grant.id()), json!({"mode": "shadow"}))
        .await
        .expect(200);
    assert_eq!(proxy.list().await.tool_names(), ["b_get_note"]);
    assert!(proxy.call("b_get_note", json!({})).await.ran());
    let narrowed = proxy.call("b_add_note", json!({})).await;
    assert!(narrowed.text.contains("for reading only") && !narrowed.text.contains("policy_id"));
    assert_eq!(proxy.call("a_get_note", json!({})).await["error"]["code"], -32602);
    let stranger = json!({"name": "Wrong", "servers": [boxed.id]});
    boxed.org.post(&format!("/grants/{}/tokens", grant.id()), stranger).await.expect(422);
}
