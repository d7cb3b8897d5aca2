//! Team grants, and OAuth toward clients, servers and single sign-on providers.

mod conformance;
mod members;
mod quirks;
mod refusals;
mod renewal;
mod sso;
mod upstream;

use std::collections::HashMap;

use toolgate_core::token::code_challenge;
use url::{Url, form_urlencoded};

use crate::harness::*;

const REDIRECT: &str = "http://127.0.0.1:9/callback";
const VERIFIER: &str = "a-verifier-that-is-at-least-forty-three-characters";

fn query_of(url: &str) -> HashMap<String, String> {
    Url::parse(url).unwrap().query_pairs().into_owned().collect()
}

/// The pairs, with some replaced. An empty value leaves its name out.
fn encode(pairs: &[(&str, &str)], changes: &[(&str, &str)]) -> String {
    let all: HashMap<_, _> = pairs.iter().chain(changes).copied().collect();
    form_urlencoded::Serializer::new(String::new())
        .extend_pairs(all.into_iter().filter(|(_, value)| !value.is_empty()))
        .finish()
}

/// A registered client of one team grant.
#[derive(Clone)]
struct App {
    site: String,
    id: String,
    resource: String,
    /// It has no token.
    proxy: Proxy,
}

impl App {
    async fn new(org: &Org, server: &str, policy: &str) -> Self {
        let grant =
            json!({"server_id": server, "policy_id": policy, "name": "Team", "access": "team"});
        Self::of(org, org.post("/grants", grant).await.expect(201)).await
    }

    async fn of(org: &Org, grant: Answer) -> Self {
        assert_eq!(grant["token"], Value::Null);
        let metadata = json!({"client_name": "An app", "redirect_uris": [REDIRECT]});
        let id = send(client().post(format!("{}/oauth/register", org.control)).json(&metadata))
            .await
            .expect(201)
            .string("/client_id");
        Self {
            site: org.control.clone(),
            id,
            resource: grant.string("/url"),
            proxy: Proxy::new(grant.id(), String::new(), org.gateways.clone()),
        }
    }

    async fn on(setup: &Setup) -> Self {
        Self::new(&setup.org, &setup.server, &setup.policy).await
    }

    fn authorize_path(&self, changes: &[(&str, &str)]) -> String {
        let challenge = code_challenge(VERIFIER);
        let usual = [
            ("client_id", &*self.id),
            ("redirect_uri", REDIRECT),
            ("response_type", "code"),
            ("code_challenge", &challenge),
            ("code_challenge_method", "S256"),
            ("resource", &self.resource),
            ("state", "a state"),
        ];
        format!("/oauth/authorize?{}", encode(&usual, changes))
    }

    /// Consents, and follows every redirect up to the client's own.
    async fn code(&self, visitor: &mut Visitor) -> String {
        let mut answer = visitor
            .post(&self.authorize_path(&[]), &[("grant_id", &self.proxy.id), ("allow", "true")])
            .await;
        loop {
            let target =
                answer.header("location").unwrap_or_else(|| panic!("{}", answer.text)).to_owned();
            if target.starts_with(REDIRECT) {
                let query = query_of(&target);
                assert_eq!((&query["iss"], &*query["state"]), (&self.site, "a state"));
                return query["code"].clone();
            }
            answer = visitor.get(&target).await;
        }
    }

    async fn post(&self, endpoint: &str, pairs: &[(&str, &str)]) -> Answer {
        send(
            client()
                .post(format!("{}/oauth/{endpoint}", self.site))
                .body(encode(&[("client_id", &self.id)], pairs)),
        )
        .await
    }

    async fn redeem(&self, code: &str, changes: &[(&str, &str)]) -> Answer {
        let usual = [
            ("grant_type", "authorization_code"),
            ("code", code),
            ("code_verifier", VERIFIER),
            ("redirect_uri", REDIRECT),
        ];
        self.post("token", &[&usual, changes].concat()).await
    }

    async fn refresh(&self, tokens: &Answer) -> Answer {
        self.post(
            "token",
            &[("grant_type", "refresh_token"), ("refresh_token", &tokens.string("/refresh_token"))],
        )
        .await
    }

    async fn sign_in(&self, member: &Org) -> Answer {
        self.redeem(&self.code(&mut Visitor::signed_in_as(member).await).await, &[])
            .await
            .expect(200)
    }

    fn using(&self, tokens: &Answer) -> Proxy {
        self.proxy.with_token(&tokens.string("/access_token"))
    }

    async fn personal_token(&self, member: &Org) -> Proxy {
        let issued = member
            .post(&format!("/grants/{}/tokens", self.proxy.id), json!({"name": "Script"}))
            .await;
        self.proxy.with_token(&issued.expect(201).string("/token"))
    }
}

/// The status of a call on each gateway, which must agree.
async fn status_of(proxy: &Proxy) -> u16 {
    let (first, second) = (proxy.call("ok", json!({})).await, proxy.call("ok", json!({})).await);
    assert_eq!(first.status, second.status);
    first.status
}

/// The team's URL, as a client has it that this person has signed in to.
pub async fn client_of(member: &Org, team: &Proxy) -> Proxy {
    let app = App::of(member, member.get(&format!("/grants/{}", team.id)).await).await;
    app.using(&app.sign_in(member).await)
}
