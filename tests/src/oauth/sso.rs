//! Single sign-on, against npm's oidc-provider.

use std::process::Command;

use super::*;

struct Company {
    site: String,
    provider: String,
    _running: (Process, Process),
}

impl Company {
    async fn start(passwords: &str) -> Self {
        let (port, mut node) = (free_port().to_string(), Command::new("node"));
        node.arg(repository().join("tests/sdk/provider.mjs"))
            .args([&port, &format!("{}/sso/company/callback", stack().control.url)]);
        let (running, provider) =
            (Process::start(&mut node).wait_for("listening"), format!("http://127.0.0.1:{port}"));
        let file = tempfile::NamedTempFile::new().unwrap();
        let settings = json!([{
            "id": "company", "name": "Company", "issuer": provider, "client_id": "toolgate", "client_secret": "a secret",
            "scope": "openid email groups", "organization": "Company", "roles": {"security": "admin", "staff": "viewer"},
        }]);
        std::fs::write(&file, settings.to_string()).unwrap();
        let control = stack()
            .replica(
                "control-plane",
                &[
                    ("TOOLGATE_OIDC_FILE", file.path().to_str().unwrap()),
                    ("TOOLGATE_PASSWORDS", passwords),
                ],
            )
            .ready();
        Self { site: control.url, provider, _running: (running, control.process) }
    }

    /// Takes a sign-in that has begun through the provider, and gives the path that it comes back to.
    async fn answer(&self, begun: Answer, claims: &Value) -> String {
        let (mut there, mut answer) = (Visitor::at(&self.provider), begun);
        loop {
            let target =
                answer.header("location").unwrap_or_else(|| panic!("{}", answer.text)).to_owned();
            if let Some(path) = target.strip_prefix(&stack().control.url) {
                return path.to_owned();
            }
            let who = target
                .contains("/interaction/")
                .then(|| format!("?{}", encode(&[("claims", &claims.to_string())], &[])));
            answer = there.get(&(target + &who.unwrap_or_default())).await;
        }
    }

    /// Gives the page that the person ends on.
    async fn sign_in(&self, claims: &Value) -> Answer {
        let mut visitor = Visitor::at(&self.site);
        let back = self.answer(visitor.get("/sso/company?next=/account").await, claims).await;
        match visitor.get(&back).await {
            answer if answer.status == 303 => visitor.follow(answer).await,
            failure => failure,
        }
    }
}

fn person(subject: &str, email: &str, groups: &[&str]) -> Value {
    json!({"sub": subject, "email": email, "email_verified": true, "groups": groups})
}

#[tokio::test]
async fn groups_give_roles_and_take_them_away_with_passwords_off() {
    let (company, email) = (Company::start("off").await, new_address());
    let first = new_address();
    for groups in [&["security"][..], &["staff"], &[]] {
        let page = company.sign_in(&person("first", &first, groups)).await.expect(200);
        assert_eq!(page.between(r#"<span class="badge">"#, "<"), ["Admin"], "the last one stays");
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
    let foreign =
        company.answer(Visitor::at(&company.site).get("/sso/company").await, &claimant).await;
    visitor.get(&foreign).await.expect(403);
    let own = person("owner", &new_address(), &[]);
    let back = company.answer(visitor.post("/sso/company", &[]).await, &own).await;
    visitor.get(&back).await.expect(303);
    assert_contains(company.sign_in(&own).await.expect(200).text, &owner.email);
    company.sign_in(&claimant).await.expect(409);
}
