//! An MCP server behind OAuth, with an authorization server that revokes everything on reuse.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::body::Body;
use axum::http::Response;
use toolgate_core::token::code_challenge;
use url::form_urlencoded;

use super::*;

#[derive(Default)]
pub struct Issued {
    /// Each is `<account>-<serial>`.
    pub access_tokens: Vec<String>,
    pub refresh_tokens: Vec<String>,
    pub refreshes: usize,
    pub lifetime_seconds: Option<u64>,
    /// Before a refresh is answered.
    pub delay: Duration,
    /// Laid over the metadata.
    pub metadata: Vec<(&'static str, Value)>,
    /// It knows no parameter `resource`.
    pub refuses_resource: bool,
    /// It gives a refresh token only for `access_type=offline`.
    pub wants_offline: bool,
    /// How many clients it has registered, of which it has forgotten the first so many.
    pub registered: usize,
    pub forgotten: usize,
    /// The `Authorization` that it wants of a client.
    pub client: Option<&'static str>,
    /// It issues nothing.
    pub is_down: bool,
    is_offline: bool,
    /// The challenge of each account's sign-in.
    challenges: Vec<String>,
    serial: usize,
}

pub struct Issuer {
    pub upstream: Upstream,
    state: Arc<Mutex<Issued>>,
}

impl Issued {
    fn token(&mut self, form: &HashMap<String, String>) -> Option<Value> {
        let account = match &*form["grant_type"] {
            "client_credentials" => "client".to_owned(),
            "authorization_code" => {
                let is_right = self.challenges[form["code"].parse::<usize>().ok()?]
                    == code_challenge(&form["code_verifier"]);
                is_right.then(|| format!("account{}", form["code"]))?
            }
            _ => {
                self.refreshes += 1;
                let Some(index) =
                    self.refresh_tokens.iter().position(|token| *token == form["refresh_token"])
                else {
                    (self.access_tokens, self.refresh_tokens) = Default::default();
                    return None;
                };
                self.refresh_tokens.remove(index).split('-').next()?.to_owned()
            }
        };
        self.serial += 1;
        let (access, refresh) =
            (format!("{account}-{}", self.serial), format!("{account}-refresh-{}", self.serial));
        self.access_tokens.push(access.clone());
        let refresh = (self.is_offline || !self.wants_offline).then_some(refresh);
        self.refresh_tokens.extend(refresh.clone());
        Some(
            json!({"access_token": access, "token_type": "Bearer", "refresh_token": refresh, "expires_in": self.lifetime_seconds}),
        )
    }

    fn answer(&mut self, origin: &str, seen: &Seen) -> Option<Response<Body>> {
        let (path, query) = seen.target.split_once('?').unwrap_or((&seen.target, &seen.body));
        let form: HashMap<_, _> = form_urlencoded::parse(query.as_bytes()).into_owned().collect();
        let serial_of = |client: &String| client.strip_prefix("registered-")?.parse::<usize>().ok();
        Some(match path {
            "/authorization" | "/token"
                if self.refuses_resource && form.contains_key("resource") =>
            {
                raw(400, &[], r#"{"error": "invalid_target"}"#)
            }
            "/authorization" | "/token"
                if form
                    .get("client_id")
                    .and_then(serial_of)
                    .is_some_and(|serial| serial <= self.forgotten) =>
            {
                raw(401, &[], r#"{"error": "invalid_client"}"#)
            }
            "/token" if self.is_down => raw(503, &[], ""),
            "/token" if self.client.is_some_and(|client| seen.bearer() != client) => {
                raw(401, &[], r#"{"error": "invalid_client"}"#)
            }
            "/resource" => reply(
                json!({"resource": format!("{origin}/mcp"), "authorization_servers": [origin]}),
            ),
            "/.well-known/oauth-authorization-server" => {
                let mut metadata =
                    json!({"issuer": origin, "code_challenge_methods_supported": ["S256"]});
                for name in ["authorization", "token", "registration", "revocation"] {
                    metadata[format!("{name}_endpoint")] = format!("{origin}/{name}").into();
                }
                self.metadata.iter().for_each(|(name, value)| metadata[name] = value.clone());
                reply(metadata)
            }
            "/revocation" => {
                self.access_tokens.retain(|token| *token != form["token"]);
                self.refresh_tokens.retain(|token| *token != form["token"]);
                raw(200, &[], "")
            }
            "/registration" => {
                self.registered += 1;
                reply(json!({"client_id": format!("registered-{}", self.registered)}))
            }
            "/authorization" => {
                self.is_offline = form.get("access_type").is_some_and(|kind| kind == "offline");
                self.challenges.push(form["code_challenge"].clone());
                let back = format!(
                    "{}?code={}&state={}",
                    form["redirect_uri"],
                    self.challenges.len() - 1,
                    form["state"]
                );
                raw(302, &[("location", &back)], "")
            }
            "/token" => match (self.token(&form), self.delay) {
                (None, _) => raw(400, &[], r#"{"error": "invalid_grant"}"#),
                (Some(tokens), delay) => {
                    let late = async move {
                        tokio::time::sleep(delay).await;
                        Ok::<_, Infallible>(tokens.to_string())
                    };
                    raw(200, &[], Body::from_stream(futures_util::stream::once(late)))
                }
            },
            _ if self.access_tokens.iter().any(|token| seen.bearer() == token) => return None,
            _ => raw(
                401,
                &[(
                    "www-authenticate",
                    &format!(r#"Bearer resource_metadata="{origin}/resource""#),
                )],
                "",
            ),
        })
    }
}

impl Seen {
    pub fn bearer(&self) -> &str {
        self.headers
            .get("authorization")
            .map_or("", |value| value.to_str().unwrap().trim_start_matches("Bearer "))
    }
}

impl Issuer {
    pub async fn start() -> Self {
        let (upstream, state) = (
            Upstream::start(vec![tool("ok", "Gets a thing.")]).await,
            Arc::<Mutex<Issued>>::default(),
        );
        let (origin, shared) = (upstream.url.replace("/mcp", ""), state.clone());
        upstream.on(move |seen| shared.lock().unwrap().answer(&origin, seen));
        Self { upstream, state }
    }

    pub fn with<T>(&self, look: impl FnOnce(&mut Issued) -> T) -> T {
        look(&mut self.state.lock().unwrap())
    }

    /// Gives the server's id.
    pub async fn register(&self, org: &Org) -> String {
        org.post("/servers", json!({"name": "Guarded", "url": self.upstream.url}))
            .await
            .expect(201)
            .id()
    }
}
