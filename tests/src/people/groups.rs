//! Groups on team URLs, in policies, and as a way to a role.

use super::*;

async fn group(org: &Org, name: &str, members: &[&Org]) -> String {
    let mut ids = Vec::new();
    for member in members {
        ids.push(member.user_id().await);
    }
    org.post("/groups", json!({"name": name, "members": ids})).await.expect(201).id()
}

#[tokio::test]
async fn a_change_of_group_binds_the_next_call_on_every_replica() {
    let in_finance =
        json!({"conditions": [{"path": "caller.groups", "op": "contains", "value": "Finance"}]});
    let setup =
        Setup::new(json!({"default": "deny", "tools": {"ok": {"require": [in_finance]}}})).await;
    let (org, member, outsider) =
        (&setup.org, setup.org.member("member").await, setup.org.member("member").await);
    let (staff, finance) =
        (group(org, "Staff", &[&member]).await, group(org, "Finance", &[]).await);
    org.post("/groups", json!({"name": "finance"})).await.expect(409);
    org.post(
        "/groups",
        json!({"name": "Others", "members": [stack().sign_up().await.user_id().await]}),
    )
    .await
    .expect(422);
    let team = setup.team_url(json!({"groups": [staff]})).await;
    outsider
        .post(&format!("/grants/{}/tokens", team.id), json!({"name": "Mine"}))
        .await
        .expect(404);
    assert_eq!(
        (member.get("/grants").await.items().len(), outsider.get("/grants").await.items().len()),
        (1, 0)
    );

    let theirs = member.token_for(&team, "Mine").await;
    assert_eq!(theirs.fate().await, "rule");
    for (edit, fate) in [
        (json!({"members": [member.user_id().await]}), "ran"),
        (json!({"name": "Accounts"}), "rule"),
        (json!({"name": "Finance"}), "ran"),
    ] {
        org.patch(&format!("/groups/{finance}"), edit).await.expect(200);
        assert_eq!(theirs.fate().await, fate);
    }
    org.delete(&format!("/groups/{staff}")).await.expect(204);
    assert_eq!(theirs.fate().await, "401");
    assert!(
        outsider.get("/grants").await.items().is_empty(),
        "with its last group gone, it is open to nobody"
    );
}

#[tokio::test]
async fn a_member_decides_the_approvals_that_name_their_group_and_nobody_else_below_admin_does() {
    let Setup { org, proxy, .. } =
        &Setup::new(needing_approval(json!({"approvers": ["Finance"]}))).await;
    let (approver, member, manager) = (
        org.member("member").await,
        org.member("member").await,
        org.member("policy_manager").await,
    );
    group(org, "Finance", &[&approver]).await;
    proxy.call("ok", json!({"amount": 5})).await;
    let request = approver.pending().await;
    assert_eq!(request["arguments"], json!({"amount": 5}));
    member.decide(&request["id"], "approve").await.expect(404);
    manager.decide(&request["id"], "approve").await.expect(403);
    approver
        .with_key(&approver.machine("Laptop").await.string("/api_key"))
        .decide(&request["id"], "approve")
        .await
        .expect(404);
    approver.decide(&request["id"], "approve").await.expect(200);
    assert!(proxy.call("ok", json!({"amount": 5})).await.ran());
}

#[tokio::test]
async fn a_group_that_a_policy_restricts_is_renamed_or_deleted_only_once_that_is_confirmed() {
    let is_in = |name| json!([{"conditions": [{"path": "caller.groups", "op": "contains", "value": name}]}]);
    let rule = json!({"deny_if": is_in("Temps"), "require": is_in("Staff")});
    let tools = json!({"ok": {"deny_if": is_in("Interns")}});
    let org = &Setup::new(json!({"default": "allow", "all_tools": rule, "tools": tools})).await.org;
    let path = async |name| format!("/groups/{}", group(org, name, &[]).await);
    let (temps, staff) = (path("Temps").await, path("Staff").await);
    assert_contains(
        org.patch(&temps, json!({"name": "temps"})).await.expect(409).text,
        "restricts",
    );
    org.patch(&temps, json!({"name": "Interns"})).await.expect(409);
    org.delete(&temps).await.expect(409);
    org.delete(&format!("{temps}?confirm=true")).await.expect(204);
    org.patch(&staff, json!({"name": "Crew"})).await.expect(200);
}

#[tokio::test]
async fn a_new_approver_sees_no_request_of_the_past() {
    let Setup { org, proxy, .. } =
        &Setup::new(needing_approval(json!({"approvers": ["Finance"]}))).await;
    let (first, later) = (org.member("member").await, org.member("member").await);
    group(org, "Finance", &[&first, &later]).await;
    proxy.call("ok", json!({"amount": 5})).await;
    let id = first.pending().await["id"].clone();
    first.decide(&id, "reject").await.expect(200);
    later.decide(&id, "approve").await.expect(409);
    let expiring = sqlx::query("update approvals set expires_at = now() where id = $1::uuid");
    let mut db = stack().postgres("TOOLGATE_JOBS_DATABASE_URL").await;
    expiring.bind(id.as_str()).execute(&mut db).await.unwrap();
    assert_eq!(first.get("/approvals?status=rejected").await.items().len(), 1);
    later.get(&format!("/approvals/{}", id.as_str().unwrap())).await.expect(404);
}

#[tokio::test]
async fn a_group_gives_its_role_for_as_long_as_one_is_in_it() {
    let org = &stack().sign_up().await;
    let invited = org.post("/invitations", json!({"email": new_address()})).await.expect(201);
    assert_eq!(invited["role"], "member");
    let (member, mut admin) = (org.member("member").await, Visitor::signed_in_as(org).await);
    let path = format!("/groups/{}", group(org, "Security", &[]).await);
    org.patch(&path, json!({"role": "viewer"})).await.expect(200);
    member.get("/servers").await.expect(403);
    let pasted = format!("\"Someone\" <{}>;\r\n", member.email.to_uppercase());
    admin.submit(org, &format!("{path}/people"), &[("people", &pasted)]).await;
    member.get("/servers").await.expect(200);
    org.patch(&path, json!({"members": []})).await.expect(200);
    member.get("/servers").await.expect(403);
}
