//! An organization's own identity provider, set up by its admin alone.

use super::*;

struct Company {
    org: Org,
    id: String,
    domain: String,
    provider: IdentityProvider,
    admin: Visitor,
}

impl Company {
    async fn set_up(org: Org) -> Self {
        let (id, domain) = (org.get("/me").await.string("/organization/id"), dns::new_domain());
        let (provider, mut admin) =
            (IdentityProvider::start(&id), Visitor::signed_in_as(&org).await);
        let added = org
            .post("/domains", json!({"name": format!(" @{} ", domain.to_uppercase())}))
            .await
            .expect(201);
        assert_contains(
            org.post(&format!("/domains/{}/verify", added.id()), json!({})).await.expect(409).text,
            "no TXT record",
        );
        dns::publish(&added);
        admin.submit(&org, &format!("/domains/{}/verify", added.id()), &[]).await;
        let issuer = format!("{}/", provider.url);
        let settings = [
            ("issuer", &*issuer),
            ("client_id", "toolgate"),
            ("client_secret", "a secret"),
            ("scope", "openid email groups"),
            ("groups_claim", "groups"),
        ];
        admin.submit(&org, "/sign-on", &settings).await;
        org.patch("/organization/sign-on", json!({"required": true})).await.expect(409);
        Visitor::at(&org.control).get(&format!("/sso/{id}")).await.expect(404);
        let begun = admin.post(&org.page("/sign-on/test").await, &[]).await;
        let page = provider
            .finish(&mut admin, begun, &person("tester", &format!("tester@{domain}"), &[]))
            .await;
        assert_contains(page.expect(200).text, "A test sign-in worked");
        Self { org, id, domain, provider, admin }
    }

    fn address(&self, name: &str) -> String {
        format!("{name}@{}", self.domain)
    }

    /// Types an address of the company's, and gives the page that these claims lead to.
    async fn sign_in(&self, claims: &Value) -> (Visitor, Answer) {
        let mut visitor = Visitor::new(&self.org.control).await;
        let begun =
            visitor.post("/signin", &[("email", &self.address("anyone")), ("password", "")]).await;
        let page = self.provider.finish(&mut visitor, begun, claims).await;
        (visitor, page)
    }
}

#[tokio::test]
async fn people_whom_a_provider_keeps_are_marked_in_a_browser() {
    let company = Company::set_up(stack().sign_up().await).await;
    let (org, kept) = (&company.org, company.address("kept"));
    let scim = Scim::of(org).await;
    let user = scim.add_user(&kept).await.expect(201).id();
    let group = json!({"displayName": "Kept", "members": [{"value": user}]});
    let group = scim.send("POST", "/Groups", group).await.expect(201).id();
    let provided = org.member("viewer").await;
    let providing = sqlx::query(
        "update memberships set granted_by = 'https://id.example.com' where user_id = $1::uuid",
    );
    providing
        .bind(provided.user_id().await)
        .execute(&mut stack().postgres("TOOLGATE_JOBS_DATABASE_URL").await)
        .await
        .unwrap();
    let settings = json!({
        "site": org.control, "email": org.email, "password": PASSWORD, "kept": kept, "group": group, "provided": provided.email,
        "claims": person("new", &company.address("new"), &[]),
    });
    crate::browser::scenario("managed", settings).await;
}

#[tokio::test]
async fn a_new_person_signs_in_and_protects_a_laptop_and_another_provider_gets_at_nothing() {
    let setup = allowing().await;
    let (org, company) = (&setup.org, Company::set_up(setup.org.clone()).await);
    let email = company.address("new");
    let (mut visitor, page) = company.sign_in(&person("new", &email, &["Sales"])).await;
    assert_contains(page.expect(200).text, "No URL is open to you yet");
    visitor.post(&org.page("/sign-on/test").await, &[]).await.expect(403);
    setup.team_url(json!({"groups": [org.get("/groups").await.string("/items/0/id")]})).await;

    let (home, path) = (Home::new(), ".cursor/mcp.json");
    home.write(
        path,
        json!({"mcpServers": {"mine": {"url": format!("{}/", setup.upstream.url)}}})
            .to_string()
            .as_bytes(),
    );
    home.log_in(&mut visitor, "New laptop").await;
    home.run(&["protect", "--yes"]).await;
    let entry = home.server(path, "mine");
    let call = client()
        .post(entry["url"].as_str().unwrap())
        .header("authorization", entry["headers"]["Authorization"].as_str().unwrap());
    assert!(send(call.json(&request("tools/call", json!({"name": "ok"})))).await.ran());
    let call = org.calls("", 1).await.remove(0);
    assert_eq!(
        (&call["user"], &call["client"], &call["policy_id"]),
        (&json!(email), &json!("New laptop"), &json!(setup.policy))
    );
    assert_eq!(org.get("/servers").await.items().len(), 1);

    let rival = Company::set_up(stack().sign_up().await).await;
    let claimed = rival.org.post("/domains", json!({"name": company.domain})).await.expect(201);
    dns::publish(&claimed);
    rival.org.post(&format!("/domains/{}/verify", claimed.id()), json!({})).await.expect(409);
    for address in [&email, &org.email] {
        assert_contains(
            rival.sign_in(&person("new", address, &[])).await.1.expect(403).text,
            "no mail domain",
        );
    }
    // Even once the domain is theirs, that address is someone else in their organization.
    assert_eq!(
        command(&["account", "domain", &company.domain, "--organization", &rival.id]).await.0,
        0
    );
    let (mut impostor, page) = rival.sign_in(&person("new", &email, &["Sales"])).await;
    page.expect(200);
    impostor.get(&org.page("/calls").await).await.expect(404);
    assert_ne!(
        rival.org.get(&format!("/members?q={email}")).await["items"][0]["id"],
        call["user_id"]
    );
}

#[tokio::test]
async fn a_provider_admits_only_verified_addresses_and_takes_no_account_over() {
    let company = Company::set_up(stack().sign_up().await).await;
    for verified in [json!(false), Value::Null] {
        company
            .sign_in(
                &json!({"sub": "a", "email": company.address("a"), "email_verified": verified}),
            )
            .await
            .1
            .expect(403);
    }
    let (email, org) = (company.address("owner"), &company.org);
    let elsewhere = org
        .with_key("")
        .post("/signup", json!({"email": email, "password": PASSWORD, "organization": "Own"}))
        .await
        .expect(201);
    let owner = Org { email: email.clone(), ..org.with_key(&elsewhere.string("/api_key")) };
    let link =
        org.post("/invitations", json!({"email": email, "role": "viewer"})).await.string("/link");
    org.post("/invitations/accept", json!({"token": token_in(&link), "password": PASSWORD}))
        .await
        .expect(200);
    let claims = person("owner", &email, &[]);
    assert_contains(company.sign_in(&claims).await.1.expect(409).text, "already has an account");

    let mut own = Visitor::signed_in_as(&owner).await;
    let begun = own.post(&format!("/sso/{}", company.id), &[]).await;
    company.provider.finish(&mut own, begun, &claims).await.expect(200);
    let (mut scoped, page) = company.sign_in(&claims).await;
    page.expect(200);
    scoped.get(&org.page("/servers").await).await.expect(200);
    scoped.get(&owner.page("").await).await.expect(404);
    scoped
        .post(
            "/account/password",
            &[("current_password", PASSWORD), ("password", "another long password")],
        )
        .await
        .expect(403);
    scoped.post("/account/organizations", &[("name", "Another")]).await.expect(403);
    company.sign_in(&person("owner", &company.address("renamed"), &[])).await.1.expect(200);
    assert_eq!(owner.get("/me").await["email"], email);
}

#[tokio::test]
async fn requiring_it_shuts_other_sessions_out_and_leaves_admins_a_logged_way_back() {
    let mut company = Company::set_up(stack().sign_up().await).await;
    let (org, viewer) = (company.org.clone(), company.org.member("viewer").await);
    let (page, (mut through_it, _)) =
        (org.page("/calls").await, company.sign_in(&person("a", &company.address("a"), &[])).await);
    org.patch("/organization/sign-on", json!({"required": true})).await.expect(200);
    through_it.get(&page).await.expect(200);
    let another = json!({"issuer": "https://id.example.com", "client_id": "toolgate"});
    org.put("/organization/sign-on", another).await.expect(409);
    viewer.get("/servers").await.expect(403);
    let emergency = json!({"organization_id": company.id, "reason": "The provider is down"});
    viewer.post("/session/emergency-access", emergency).await.expect(403);

    let refused = company.admin.get(&page).await.expect(303);
    assert_contains(
        company.admin.follow(refused).await.text,
        "only through its own identity provider",
    );
    company
        .admin
        .post(&format!("/sso/{}/emergency", company.id), &[("reason", "The provider is down")])
        .await
        .expect(303);
    company.admin.get(&page).await.expect(200);
    assert_contains(org.get("/activity?limit=1").await.text, "The provider is down");
    org.delete("/organization/sign-on").await.expect(204);
    through_it.get(&page).await.expect(303);
    viewer.get("/servers").await.expect(200);
}

#[tokio::test]
async fn requiring_it_stops_a_members_clients_after_a_day_without_the_provider() {
    let setup = allowing().await;
    let (org, company) = (&setup.org, Company::set_up(setup.org.clone()).await);
    let team = setup.team_url(json!({})).await;
    let laptop = org.member("member").await.token_for(&team, "Laptop").await;
    let require = async |required: bool| {
        org.patch("/organization/sign-on", json!({"required": required})).await.expect(200);
    };
    require(true).await;
    assert!(laptop.call("ok", json!({})).await.ran());

    let a_day_passes = "update own_providers set grace_until = grace_until - interval '1 day' where org_id = $1::uuid";
    let mut db = stack().postgres("TOOLGATE_JOBS_DATABASE_URL").await;
    sqlx::query(a_day_passes).bind(&company.id).execute(&mut db).await.unwrap();
    // Saying it again publishes the new time, and gives no second day.
    require(true).await;
    laptop.call("ok", json!({})).await.expect(401);
    require(false).await;
    assert!(laptop.call("ok", json!({})).await.ran());
}

#[tokio::test]
async fn tokens_end_when_an_account_takes_the_place_of_someone_whom_scim_made() {
    let setup = allowing().await;
    let (org, company) = (&setup.org, Company::set_up(setup.org.clone()).await);
    let (team, email) = (setup.team_url(json!({})).await, company.address("kept"));
    Scim::of(org).await.add_user(&email).await.expect(201);
    let (mut visitor, _) = company.sign_in(&person("kept", &email, &[])).await;
    let login = org.with_key("").post("/logins", json!({"machine": "Laptop"})).await;
    visitor.confirm_machine(&login.string("/user_code")).await;
    let key =
        org.with_key("").post("/logins/key", json!({"device_code": login["device_code"]})).await;
    let laptop = org.with_key(&key.string("/api_key")).token_for(&team, "Laptop").await;
    org.delete("/organization/sign-on").await.expect(204);
    assert!(laptop.call("ok", json!({})).await.ran());

    let invited = org.post("/invitations", json!({"email": email})).await.string("/link");
    let acceptance = json!({"token": token_in(&invited), "password": PASSWORD});
    org.post("/invitations/accept", acceptance).await.expect(200);
    eventually("the token to end", async || {
        (laptop.call("ok", json!({})).await.status == 401).then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_session_from_one_provider_is_asked_for_its_password_to_join_another_organization() {
    let company = Company::set_up(stack().sign_up().await).await;
    let email = company.address("both");
    let (mut visitor, _) = company.sign_in(&person("both", &email, &[])).await;
    let invite = async || {
        let other = stack().sign_up().await;
        other.post("/invitations", json!({"email": email})).await.string("/link")
    };
    let first = json!({"token": token_in(&invite().await), "password": PASSWORD});
    company.org.post("/invitations/accept", first).await.expect(200);
    let link = invite().await;
    let page = visitor.get(link.strip_prefix(&company.org.control).unwrap()).await;
    assert_contains(page.expect(200).text, "current-password");
}

#[tokio::test]
async fn someone_whom_scim_made_signs_in_as_that_person_until_deactivated() {
    let company = Company::set_up(stack().sign_up().await).await;
    let (scim, email) = (Scim::of(&company.org).await, company.address("kept"));
    let (id, claims) = (scim.add_user(&email).await.id(), person("kept", &email, &[]));
    let (mut visitor, _) = company.sign_in(&claims).await;
    let page = company.org.page(&format!("/members/{id}")).await;
    visitor.get(&page).await.expect(200);
    scim.patch(&format!("/Users/{id}"), json!([{"op": "replace", "value": {"active": false}}]))
        .await
        .expect(200);
    visitor.get(&page).await.expect(303);
    assert_contains(company.sign_in(&claims).await.1.expect(403).text, "deactivated");

    let invited = company.org.post("/invitations", json!({"email": email})).await.string("/link");
    let acceptance = json!({"token": token_in(&invited), "password": PASSWORD});
    let accepted = company.org.post("/invitations/accept", acceptance).await.expect(200);
    let back = company.org.with_key(&accepted.string("/token"));
    back.get("/calls").await.expect(200);
    scim.patch(&format!("/Users/{id}"), json!([{"op": "replace", "value": {"active": false}}]))
        .await
        .expect(200);
    assert_ne!(back.get("/calls").await.status, 200);
}

#[tokio::test]
async fn a_role_from_the_providers_groups_is_logged_and_lapses_for_someone_with_a_password() {
    let company = Company::set_up(stack().sign_up().await).await;
    let (org, email) = (&company.org, company.address("own"));
    let link =
        org.post("/invitations", json!({"email": email, "role": "member"})).await.string("/link");
    let accepted = org
        .post("/invitations/accept", json!({"token": token_in(&link), "password": PASSWORD}))
        .await;
    let own = Org { email: email.clone(), ..org.with_key(&accepted.string("/token")) };
    let mut visitor = Visitor::signed_in_as(&own).await;
    let begun = visitor.post(&format!("/sso/{}", company.id), &[]).await;
    company.provider.finish(&mut visitor, begun, &person("own", &email, &["Admins"])).await;
    assert_contains(org.get("/activity?limit=1").await.text, "in Admins, by single sign-on");
    let group = org.get("/groups").await.string("/items/0/id");
    org.patch(&format!("/groups/{group}"), json!({"role": "admin"})).await.expect(200);
    assert_eq!(own.get("/me").await["role"], "admin");

    let a_day_passes = "update own_identities set vouched_until = now() where org_id = $1::uuid";
    let mut db = stack().postgres("TOOLGATE_JOBS_DATABASE_URL").await;
    sqlx::query(a_day_passes).bind(&company.id).execute(&mut db).await.unwrap();
    assert_eq!(own.get("/me").await["role"], "member");

    // A new token would be dead, and no change of the requirement brings the role back.
    let upstream = Upstream::start(Vec::new()).await;
    let server = org.register(&upstream.url).await.id();
    let team = org
        .post("/grants", json!({"server_id": server, "name": "Team", "access": "team"}))
        .await
        .id();
    let make_token =
        async || own.post(&format!("/grants/{team}/tokens"), json!({"name": "Mine"})).await;
    org.patch("/organization/sign-on", json!({"required": false})).await.expect(200);
    assert_contains(make_token().await.expect(403).text, "single sign-on");

    // The provider stays for as long as no admin could get in without it.
    org.patch(&format!("/members/{}", org.user_id().await), json!({"role": "viewer"}))
        .await
        .expect(200);
    let begun = visitor.post(&format!("/sso/{}", company.id), &[]).await;
    company.provider.finish(&mut visitor, begun, &person("own", &email, &["Admins"])).await;
    make_token().await.expect(201);
    assert_contains(own.delete("/organization/sign-on").await.expect(409).text, "could get in");
    let founder = own.get(&format!("/members?q={}", org.email)).await.string("/items/0/id");
    own.patch(&format!("/members/{founder}"), json!({"role": "admin"})).await.expect(200);
    own.delete("/organization/sign-on").await.expect(204);
    assert_eq!(own.get("/me").await["role"], "member");
}

#[tokio::test]
async fn an_account_with_no_password_goes_on_the_word_of_the_organizations_provider() {
    let company = Company::set_up(stack().sign_up().await).await;
    let (org, email) = (&company.org, company.address("linked"));
    let link =
        org.post("/invitations", json!({"email": email, "role": "member"})).await.string("/link");
    let acceptance = json!({"token": token_in(&link), "password": PASSWORD});
    let accepted = org.post("/invitations/accept", acceptance).await;
    let own = Org { email: email.clone(), ..org.with_key(&accepted.string("/token")) };
    let mut visitor = Visitor::signed_in_as(&own).await;
    let begun = visitor.post(&format!("/sso/{}", company.id), &[]).await;
    company.provider.finish(&mut visitor, begun, &person("linked", &email, &[])).await;

    let leaving = own.delete(&format!("/members/{}", own.user_id().await)).await;
    assert_contains(leaving.expect(409).text, "ask an admin");

    let (id, mut db) = (own.user_id().await, stack().postgres("TOOLGATE_JOBS_DATABASE_URL").await);
    let lapsed_elsewhere = "with emptied as (update users set password_hash = '' where id = $1::uuid)
        insert into identities (issuer, subject, user_id, vouched_until) values ('https://id.example.com', $1, $1::uuid, now())";
    sqlx::query(lapsed_elsewhere).bind(&id).execute(&mut db).await.unwrap();
    own.get("/me").await.expect(200);
    let a_day_passes = "update own_identities set vouched_until = now() where user_id = $1::uuid";
    sqlx::query(a_day_passes).bind(&id).execute(&mut db).await.unwrap();
    own.get("/me").await.expect(403);
    Scim::of(org).await.add_user(&email).await.expect(201);
    own.get("/me").await.expect(200);
}

#[tokio::test]
async fn deactivating_ends_old_invitations_and_someone_hired_again_can_have_a_new_subject() {
    let company = Company::set_up(stack().sign_up().await).await;
    let (org, email) = (&company.org, company.address("kept"));
    let link =
        org.post("/invitations", json!({"email": email, "role": "admin"})).await.string("/link");
    let scim = Scim::of(org).await;
    let route = format!("/Users/{}", scim.add_user(&email).await.id());
    company.sign_in(&person("old", &email, &[])).await.1.expect(200);

    for is_active in [true, false] {
        let renamed =
            json!({"userName": company.address("gone"), "externalId": "old", "active": is_active});
        scim.send("PUT", &route, renamed).await.expect(200);
    }
    let acceptance = json!({"token": token_in(&link), "password": PASSWORD});
    assert_ne!(org.post("/invitations/accept", acceptance).await.status, 200);
    scim.send("PUT", &route, json!({"userName": email, "externalId": "new", "active": true}))
        .await
        .expect(200);
    company.sign_in(&person("new", &email, &[])).await.1.expect(200);
}

#[tokio::test]
async fn nobody_becomes_a_second_person_by_an_invitation_a_link_or_leaving() {
    let mut company = Company::set_up(stack().sign_up().await).await;
    let (org, email) = (&company.org.clone(), company.address("one"));
    let invited = org.post("/invitations", json!({"email": email})).await.string("/link");
    let signs_in_as = async |subject| {
        company.sign_in(&person(subject, &email, &[])).await.1.expect(200);
        org.get(&format!("/members?q={email}")).await.string("/items/0/id")
    };
    let id = signs_in_as("one").await;
    let acceptance = json!({"token": token_in(&invited), "password": PASSWORD});
    org.post("/invitations/accept", acceptance).await.expect(409);

    org.post(&format!("/members/{id}/pause"), json!({})).await.expect(200);
    org.delete(&format!("/members/{id}")).await.expect(204);
    assert_eq!(signs_in_as("one").await, id);
    let is_paused =
        async |id: &str| org.get("/pauses").await.items().iter().any(|pause| pause["id"] == id);
    org.delete(&format!("/members/{id}")).await.expect(204);
    let anew = signs_in_as("anew").await;
    assert!(anew != id && is_paused(&anew).await);

    org.delete(&format!("/members/{anew}")).await.expect(204);
    let kept = Scim::of(org).await.add_user(&email).await.expect(201).id();
    assert_eq!(signs_in_as("one").await, kept);
    assert!(is_paused(&kept).await);

    let other = person("admin", &company.address("other"), &[]);
    let begun = company.admin.post(&format!("/sso/{}", company.id), &[]).await;
    let page = company.provider.finish(&mut company.admin, begun, &other).await;
    assert_contains(page.expect(409).text, "nothing was linked");
    assert_eq!(org.get("/members").await.items().len(), 2);

    org.patch(&format!("/members/{kept}"), json!({"role": "admin"})).await.expect(200);
    org.patch("/organization/sign-on", json!({"required": true})).await.expect(200);
    let founder = format!("/members/{}", org.user_id().await);
    assert_contains(org.delete(&founder).await.expect(409).text, "could get in");
    org.patch(&founder, json!({"role": "viewer"})).await.expect(409);

    org.patch("/organization/sign-on", json!({"required": false})).await.expect(200);
    let second = org.member("viewer").await;
    let admins = json!({"name": "Admins", "role": "admin", "members": [second.user_id().await]});
    let group = format!("/groups/{}", org.post("/groups", admins).await.expect(201).id());
    let key = second.post("/api-keys", json!({"name": "Admin", "role": "admin"})).await;
    let second = org.with_key(&key.expect(201).string("/api_key"));
    org.patch("/organization/sign-on", json!({"required": true})).await.expect(200);
    second.patch(&founder, json!({"role": "viewer"})).await.expect(200);
    assert_contains(second.delete(&group).await.expect(409).text, "could get in");
    second.patch(&group, json!({"role": null})).await.expect(409);
}

#[tokio::test]
async fn the_last_admin_who_could_get_in_without_a_required_provider_stays() {
    let company = Company::set_up(stack().sign_up().await).await;
    let org = &company.org;
    let provided = Scim::of(org).await.add_user(&company.address("provided")).await.id();
    org.patch(&format!("/members/{provided}"), json!({"role": "admin"})).await.expect(200);
    let own = format!("/members/{}", org.user_id().await);
    org.patch("/organization/sign-on", json!({"required": true})).await.expect(200);
    for refused in [org.patch(&own, json!({"role": "viewer"})).await, org.delete(&own).await] {
        assert_contains(refused.expect(409).text, "if the required provider failed");
    }
    org.patch("/organization/sign-on", json!({"required": false})).await.expect(200);
    org.patch(&own, json!({"role": "viewer"})).await.expect(200);
}
