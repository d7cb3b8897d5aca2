//! Issuers and clients that depart from the specification.

use super::*;

struct Guarded {
    org: Org,
    issuer: Issuer,
    path: String,
}

impl Guarded {
    async fn start() -> Self {
        let (org, issuer) = (stack().sign_up().await, Issuer::start().await);
        Self { path: format!("/servers/{}/connections", issuer.register(&org).await), org, issuer }
    }

    /// Signs in there, and gives the connection.
    async fn connect(&self, request: Value) -> Value {
        let begun = self.org.post(&self.path, request).await.expect(200);
        let back = send(client().get(begun.string("/authorization_url"))).await.expect(302);
        Visitor::signed_in_as(&self.org)
            .await
            .get(back.header("location").unwrap())
            .await
            .expect(303);
        self.org.get(&self.path).await.items()[0].clone()
    }
}

#[tokio::test]
async fn an_issuer_that_is_silent_on_pkce_gets_s256_and_one_that_lists_others_is_refused() {
    let guarded = Guarded::start().await;
    let listing = |methods| {
        guarded
            .issuer
            .with(|issued| issued.metadata = vec![("code_challenge_methods_supported", methods)])
    };
    listing(json!(["plain"]));
    assert_contains(guarded.org.post(&guarded.path, json!({})).await.expect(422).text, "S256");
    listing(Value::Null);
    assert_contains(&guarded.connect(json!({})).await["warnings"], "S256 was used");
}

#[tokio::test]
async fn resource_can_be_left_out_and_that_is_kept() {
    let guarded = Guarded::start().await;
    guarded.issuer.with(|issued| issued.refuses_resource = true);
    let own_client =
        json!({"grant_type": "client_credentials", "client_id": "a", "client_secret": "b"});
    assert_contains(
        guarded.org.post(&guarded.path, own_client).await.expect(422).text,
        "send_resource: false",
    );
    guarded.connect(json!({"send_resource": false})).await;
    assert_eq!(guarded.connect(json!({})).await["problem"], Value::Null);
}

#[tokio::test]
async fn metadata_that_names_another_issuer_takes_an_admins_word() {
    let (guarded, other) = (Guarded::start().await, "https://login.example/{tenantid}");
    guarded.issuer.with(|issued| issued.metadata = vec![("issuer", other.into())]);
    for request in [json!({}), json!({"issuer": "https://third.example"})] {
        let refusal = guarded.org.post(&guarded.path, request).await.expect(422).text;
        assert_contains(&refusal, other);
        assert_contains(&refusal, &guarded.issuer.upstream.url.replace("/mcp", ""));
    }
    assert_eq!(guarded.connect(json!({"issuer": other})).await["issuer"], other);
}

#[tokio::test]
async fn a_missing_refresh_token_is_warned_of_and_can_be_asked_for() {
    let guarded = Guarded::start().await;
    guarded.issuer.with(|issued| issued.wants_offline = true);
    assert_contains(&guarded.connect(json!({})).await["warnings"], "No refresh token");
    guarded
        .org
        .post(
            &guarded.path,
            json!({"authorization_params": {"redirect_uri": "https://evil.example"}}),
        )
        .await
        .expect(422);
    assert_eq!(
        guarded.connect(json!({"authorization_params": {"access_type": "offline"}})).await["warnings"],
        json!([])
    );
}

#[tokio::test]
async fn a_registration_is_made_again_when_it_is_forgotten_or_an_admin_says_so() {
    let guarded = Guarded::start().await;
    for (forgotten, request, expected) in
        [(0, json!({}), 1), (0, json!({}), 1), (1, json!({}), 2), (1, json!({"register": true}), 3)]
    {
        guarded.issuer.with(|issued| issued.forgotten = forgotten);
        guarded.connect(request).await;
        assert_eq!(guarded.issuer.with(|issued| issued.registered), expected);
    }
}

#[tokio::test]
async fn the_admin_or_the_operator_may_choose_registration_over_our_metadata_document() {
    let document = "https://toolgate.internal/oauth/client.json";
    for (switch, request, expected) in [
        ("on", json!({}), document),
        ("on", json!({"register": true}), "registered-1"),
        ("off", json!({}), "registered-1"),
    ] {
        let settings =
            [("TOOLGATE_CLIENT_METADATA_URL", document), ("TOOLGATE_OWN_CLIENT_DOCUMENT", switch)];
        let plane = stack().replica("control-plane", &settings).ready();
        let Guarded { org, issuer, path } = Guarded::start().await;
        issuer.with(|issued| {
            issued.metadata = vec![("client_id_metadata_document_supported", true.into())]
        });
        let begun = Org { control: plane.url.clone(), ..org }.post(&path, request).await;
        let url: url::Url = begun.expect(200).string("/authorization_url").parse().unwrap();
        assert_eq!(url.query_pairs().find(|(name, _)| name == "client_id").unwrap().1, expected);
    }
}

#[tokio::test]
async fn a_parameter_may_be_repeated_with_the_same_value() {
    let setup = Setup::new(json!({"default": "allow"})).await;
    let (app, mut visitor) = (App::on(&setup).await, Visitor::signed_in_as(&setup.org).await);
    let again = encode(&[("resource", &app.resource)], &[]);
    visitor.get(&format!("{}&{again}", app.authorize_path(&[]))).await.expect(200);
    visitor
        .get(&format!("{}&resource=https://evil.example", app.authorize_path(&[])))
        .await
        .expect(422);
    let token = app.sign_in(&setup.org).await.string("/refresh_token");
    let body = format!(
        "grant_type=refresh_token&client_id={}&refresh_token={token}&{again}&{again}",
        app.id
    );
    send(client().post(format!("{}/oauth/token", app.site)).body(body)).await.expect(200);
}
