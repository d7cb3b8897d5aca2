//! Single sign-on, against npm's oidc-provider.

use super::*;

struct Company {
    site: String,
    provider: IdentityProvider,
    _running: Process,
}

impl Company {
    async fn start(passwords: &str) -> Self {
        Self::with(
            json!({"security": "admin", "staff": "viewer"}),
            &[("TOOLGATE_PASSWORDS", passwords)],
        )
        .await
    }

    async fn with(roles: Value, more: &[(&str, &str)]) -> Self {
        Self::with_entries(&[json!({"roles": roles})], more).await
    }

    /// Each is what differs from the usual entry.
    async fn with_entries(entries: &[Value], more: &[(&str, &str)]) -> Self {
        let provider = IdentityProvider::start("company");
        let file = tempfile::NamedTempFile::new().unwrap();
        let settings = Value::from_iter(entries.iter().map(|own| {
            let mut entry = json!({
                "id": "company", "name": "Company", "issuer": provider.url, "client_id": "toolgate", "client_secret": "a secret",
                "scope": "openid email groups", "organization": "Company",
            });
            entry.as_object_mut().unwrap().extend(own.as_object().unwrap().clone());
            entry
        }));
        std::fs::write(&file, settings.to_string()).unwrap();
        let control = stack()
            .replica(
                "control-plane",
                &[&[("TOOLGATE_OIDC_FILE", file.path().to_str().unwrap())], more].concat(),
            )
            .ready();
        Self { site: control.url, provider, _running: control.process }
    }

    /// Gives the page that the person ends on.
    async fn sign_in(&self, claims: &Value) -> Answer {
        self.sign_in_as(&mut Visitor::at(&self.site), claims).await
    }

    async fn sign_in_as(&self, visitor: &mut Visitor, claims: &Value) -> Answer {
        let begun = visitor.get("/sso/company?next=/account").await;
        self.provider.finish(visitor, begun, claims).await
    }
}

#[tokio::test]
async fn groups_give_roles_and_take_them_away_with_passwords_off() {
    let (company, email) = (Company::start("off").await, new_address());
    let first = new_address();
    for (groups, role) in [("staff", "Viewer"), ("security", "Admin"), ("staff", "Viewer")] {
        let page = company.sign_in(&person("first", &first, &[groups])).await.expect(200);
        assert_eq!(
            page.between(r#"<span class="badge">"#, "<"),
            [role],
            "being first gives nothing"
        );
    }
    for (groups, roles) in [
        (&["staff"][..], &["Viewer"][..]),
        (&["staff", "security"], &["Admin"]),
        (&["guests"], &[]),
    ] {
        let page = company.sign_in(&person("second", &email, groups)).await.expect(200);
        assert_eq!(page.between(r#"<span class="badge">"#, "<"), roles);
    }
    let page = Visitor::at(&company.site).get("/signin").await;
    assert!(
        page.text.contains("Continue with Company") && !page.text.contains(r#"type="password""#)
    );
    let known = Org { control: company.site.clone(), ..stack().sign_up().await };
    known.post("/signin", json!({"email": known.email, "password": PASSWORD})).await.expect(403);
    known
        .post(
            "/signup",
            json!({"email": new_address(), "password": PASSWORD, "organization": "Test"}),
        )
        .await
        .expect(403);
}

#[tokio::test]
async fn claiming_an_address_takes_no_account_over_but_its_owner_can_link() {
    let company = Company::start("on").await;
    let owner = Org { control: company.site.clone(), ..stack().sign_up().await };
    let claimant = person("claimant", &owner.email, &[]);
    assert_contains(company.sign_in(&claimant).await.expect(409).text, "already has an account");

    let mut visitor = Visitor::signed_in_as(&owner).await;
    let foreign = company
        .provider
        .answer(Visitor::at(&company.site).get("/sso/company").await, &claimant)
        .await;
    visitor.get(&foreign).await.expect(403);
    let own = person("owner", &new_address(), &[]);
    let back = company.provider.answer(visitor.post("/sso/company", &[]).await, &own).await;
    visitor.get(&back).await.expect(303);
    assert_contains(company.sign_in(&own).await.expect(200).text, &owner.email);
    company.sign_in(&claimant).await.expect(409);
}

#[tokio::test]
async fn a_password_reset_unlinks_an_identity_even_if_that_gave_a_role() {
    let company = Company::start("on").await;
    let owner = Org { control: company.site.clone(), ..stack().sign_up().await };
    let (mut visitor, thief) =
        (Visitor::signed_in_as(&owner).await, person("thief", &new_address(), &["staff"]));
    let back = company.provider.answer(visitor.post("/sso/company", &[]).await, &thief).await;
    visitor.get(&back).await.expect(303);
    assert_contains(company.sign_in(&thief).await.expect(200).text, &owner.email);

    let link = command(&["account", "reset", &owner.email]).await.1;
    let reset = json!({"token": token_in(&link), "password": "another long password"});
    let without_passwords = Company::start("off").await;
    let there = Org { control: without_passwords.site.clone(), ..owner.with_key("none") };
    let session = there.post("/password/reset", reset).await.expect(200).string("/token");
    assert!(!company.sign_in(&thief).await.expect(200).text.contains(&owner.email));
    let back = owner.with_key(&session);
    let all = back.get("/organizations").await.expect(200);
    let given = all.items().iter().find(|org| org["name"] == "Company").unwrap()["id"].clone();
    let asking = back.request(reqwest::Method::GET, "/me");
    let refused = send(asking.header("toolgate-organization", given.as_str().unwrap())).await;
    assert_contains(refused.expect(403).text, "link it again");

    // With passwords off, nobody vouches for them in their own organization either, until they link.
    let own = all.items().iter().find(|org| org["name"] == "Test").unwrap()["id"].clone();
    let (home, mut visitor) =
        (format!("/o/{}", own.as_str().unwrap()), Visitor::at(&without_passwords.site));
    let form =
        format!("/reset/{}", token_in(&command(&["account", "reset", &owner.email]).await.1));
    assert!(!visitor.get(&form).await.expect(200).text.contains("New password"));
    let done = visitor.post(&form, &[]).await;
    assert_eq!(done.header("location"), Some("/account"));
    assert_contains(visitor.get(&home).await.expect(403).text, "link it again");
    visitor.get("/account").await.expect(200);
    let (begun, claims) =
        (visitor.post("/sso/company", &[]).await, person("owner", &owner.email, &["staff"]));
    visitor.get(&without_passwords.provider.answer(begun, &claims).await).await.expect(303);
    let page = visitor.get(&home).await;
    visitor.follow(page).await.expect(200);
}

#[tokio::test]
async fn the_role_for_everyone_is_only_for_those_who_may_sign_up() {
    let roles = json!({"security": "admin", "*": "viewer"});
    let company = Company::with(roles, &[("TOOLGATE_SIGNUP_DOMAINS", "example.com")]).await;
    company
        .sign_in(&person("stranger", &new_address().replace(".com", ".org"), &[]))
        .await
        .expect(403);
    let page = company.sign_in(&person("colleague", &new_address(), &[])).await.expect(200);
    assert_eq!(page.between(r#"<span class="badge">"#, "<"), ["Viewer"]);
}

fn roles_on(page: &Answer) -> Vec<String> {
    let mut roles = page.between(r#"<span class="badge">"#, "<");
    roles.sort();
    roles
}

#[tokio::test]
async fn an_address_admits_only_if_it_is_verified_or_the_provider_is_trusted() {
    let domains = [("TOOLGATE_SIGNUP_DOMAINS", "example.com")];
    let (roles, unsaid) = (json!({"*": "viewer"}), json!({"sub": "new", "email": new_address()}));
    let company = Company::with(roles.clone(), &domains).await;
    assert_contains(company.sign_in(&unsaid).await.expect(403).text, "trusts_addresses");

    let mut known = person("known", &new_address(), &[]);
    let mut visitor = Visitor::at(&company.site);
    company.sign_in_as(&mut visitor, &known).await.expect(200);
    known["email_verified"] = false.into();
    assert_contains(company.sign_in(&known).await.expect(403).text, "verified your email");
    assert_eq!(roles_on(&visitor.get("/account").await), ["Viewer"]);

    let trusting = [json!({"roles": roles, "trusts_addresses": true})];
    let company = Company::with_entries(&trusting, &domains).await;
    assert_eq!(roles_on(&company.sign_in(&unsaid).await.expect(200)), ["Viewer"]);
    for (word, status) in [("false", 403), ("true", 200)] {
        let in_words = json!({"sub": word, "email": new_address(), "email_verified": word});
        company.sign_in(&in_words).await.expect(status);
    }
}

#[tokio::test]
async fn a_sign_in_reads_the_groups_of_every_entry_that_it_renews() {
    let other = json!({"id": "lab", "organization": "Lab", "roles": {"security": "admin"}});
    let same = json!({"id": "temps", "roles": {"temps": "member"}});
    let entries = [json!({"roles": {"staff": "viewer"}}), other, same];
    let company = Company::with_entries(&entries, &[]).await;
    let email = new_address();
    let page = company.sign_in(&person("both", &email, &["staff", "security"])).await;
    assert_eq!(roles_on(&page), ["Admin", "Viewer"]);
    assert_eq!(roles_on(&company.sign_in(&person("both", &email, &["staff"])).await), ["Viewer"]);
}

#[tokio::test]
async fn an_organization_that_turns_someone_away_says_why_and_keeps_them_from_no_other() {
    let org = stack().sign_up().await;
    let id = org.get("/me").await.string("/organization/id");
    let entries = [
        json!({"organization": id, "roles": {"staff": "member"}}),
        json!({"id": "lab", "organization": "Lab", "roles": {"security": "admin"}}),
    ];
    let (company, email) = (Company::with_entries(&entries, &[]).await, new_address());
    Scim::of(&org).await.add_user(&email).await.expect(201);
    let unsaid = |groups| json!({"sub": "kept", "email": email, "groups": groups});
    let refused = company.sign_in(&unsaid(json!(["staff"]))).await;
    assert_contains(refused.expect(403).text, "trusts_addresses");
    assert_eq!(roles_on(&company.sign_in(&unsaid(json!(["staff", "security"]))).await), ["Admin"]);
}

#[tokio::test]
async fn entries_that_share_a_client_must_agree_on_trusting_addresses() {
    let entry = |id, trusts| json!({"id": id, "name": id, "issuer": "http://127.0.0.1:9", "client_id": "toolgate", "client_secret": "a secret", "trusts_addresses": trusts});
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, json!([entry("a", true), entry("b", false)]).to_string()).unwrap();
    let listen = format!("127.0.0.1:{}", free_port());
    let settings =
        [("TOOLGATE_OIDC_FILE", file.path().to_str().unwrap()), ("TOOLGATE_LISTEN", &listen)];
    let (code, said) = stack().command(&["control-plane"], &settings).await;
    assert!(code == 1 && said.contains("must agree on `trusts_addresses`"), "{said}");
}

#[tokio::test]
async fn doctor_finds_an_entry_whose_organization_does_not_exist() {
    let (provider, file) =
        (IdentityProvider::start("company"), tempfile::NamedTempFile::new().unwrap());
    let real = stack().sign_up().await.get("/me").await.string("/organization/id");
    let mistyped = format!("{}{}", &real[..28], "00000000");
    for (id, line) in [(real, "ok       Single sign-on"), (mistyped, "no organization has the id")]
    {
        let entry = json!({"id": "company", "name": "Company", "issuer": provider.url, "client_id": "toolgate", "organization": id, "roles": {"staff": "member"}});
        std::fs::write(&file, json!([entry]).to_string()).unwrap();
        let settings = [("TOOLGATE_OIDC_FILE", file.path().to_str().unwrap())];
        assert_contains(stack().command(&["doctor"], &settings).await.1, line);
    }
}

#[tokio::test]
async fn the_last_admin_outlasts_the_provider_that_made_them_one() {
    let org = stack().sign_up().await;
    let mut db = stack().postgres("TOOLGATE_JOBS_DATABASE_URL").await;
    let finding =
        "select org_id::text from memberships join users on id = user_id where email = $1";
    let id: String = sqlx::query_scalar(finding).bind(&org.email).fetch_one(&mut db).await.unwrap();
    let entry = json!({"organization": id, "roles": {"security": "admin"}});
    let company = Company::with_entries(&[entry], &[]).await;
    let mut visitor = Visitor::signed_in_as(&Org { control: company.site.clone(), ..org }).await;
    let own = |groups| person("owner", &new_address(), groups);
    let back = company.provider.answer(visitor.post("/sso/company", &[]).await, &own(&[])).await;
    visitor.get(&back).await.expect(303);

    for groups in [&[][..], &["security"]] {
        let granting =
            "update memberships set granted_by = 'https://gone.example' where org_id = $1::uuid";
        sqlx::query(granting).bind(&id).execute(&mut db).await.unwrap();
        let mut visitor = Visitor::at(&company.site);
        company.sign_in_as(&mut visitor, &own(groups)).await.expect(200);
        visitor.get(&format!("/o/{id}/servers")).await.expect(200);
    }
}

#[tokio::test]
async fn a_client_lasts_only_as_long_as_the_providers_word() {
    let (company, upstream) =
        (Company::start("on").await, Upstream::start(vec![tool("ok", "")]).await);
    let (mut visitor, claims) =
        (Visitor::at(&company.site), person("leaver", &new_address(), &["security"]));
    let home =
        company.sign_in_as(&mut visitor, &claims).await.between(r#"href="/o/"#, "\"").remove(0);
    let made = visitor
        .post(&format!("/o/{home}/keys"), &[("name", "Setup"), ("role", "admin"), ("days", "1")])
        .await;
    let key = format!("tgk_{}", visitor.follow(made).await.between("tgk_", "<")[0]);
    let org = stack().sign_up().await.with_key(&key);
    let server = org.register(&upstream.url).await.id();
    let app = App::new(&org, &server, &org.policy(&server, limited(99)).await).await;
    let tokens = app.redeem(&app.code(&mut visitor).await, &[]).await.expect(200);
    let tokens = app.refresh(&tokens).await.expect(200);

    let a_day_passes =
        "update identities set vouched_until = vouched_until - interval '1 day' where issuer = $1";
    let mut db = stack().postgres("TOOLGATE_JOBS_DATABASE_URL").await;
    sqlx::query(a_day_passes).bind(&company.provider.url).execute(&mut db).await.unwrap();
    assert_eq!(app.refresh(&tokens).await.expect(400)["error"], "invalid_grant");
    company.sign_in_as(&mut visitor, &claims).await.expect(200);
    let tokens = app.redeem(&app.code(&mut visitor).await, &[]).await.expect(200);
    assert_eq!(status_of(&app.using(&tokens)).await, 200);
}

#[tokio::test]
async fn groups_that_are_left_out_for_being_too_many_change_no_role() {
    let (company, email) = (Company::start("on").await, new_address());
    let left_out = |subject| json!({"sub": subject, "email": email, "email_verified": true, "hasgroups": true});
    assert_contains(company.sign_in(&left_out("new")).await.expect(403).text, "too many");
    company.sign_in(&person("known", &email, &["staff"])).await.expect(200);
    let mut elsewhere = left_out("known");
    elsewhere["hasgroups"].take();
    elsewhere["_claim_names"] = json!({"groups": "src1"});
    elsewhere["_claim_sources"] = json!({"src1": {"endpoint": "https://graph.example.com/groups"}});
    for claims in [left_out("known"), elsewhere] {
        let page = company.sign_in(&claims).await.expect(200);
        assert_eq!(page.between(r#"<span class="badge">"#, "<"), ["Viewer"]);
    }
}
