//! The protocol itself, through the openidconnect crate. An error here is a cause in words.

use openidconnect::core::{
    CoreAuthDisplay, CoreAuthPrompt, CoreAuthenticationFlow, CoreClientAuthMethod,
    CoreErrorResponseType, CoreGenderClaim, CoreJsonWebKey, CoreJweContentEncryptionAlgorithm,
    CoreJwsSigningAlgorithm, CoreProviderMetadata, CoreRevocableToken, CoreRevocationErrorResponse,
    CoreTokenIntrospectionResponse, CoreTokenType,
};
use openidconnect::{
    AuthType, AuthorizationCode, ClientId, ClientSecret, CsrfToken, DiscoveryError,
    EmptyExtraTokenFields, EndpointMaybeSet, EndpointNotSet, EndpointSet, IdTokenFields, IssuerUrl,
    JwsSigningAlgorithm, Nonce, OAuth2TokenResponse, PkceCodeChallenge, PkceCodeVerifier,
    RedirectUrl, RequestTokenError, Scope, StandardErrorResponse, StandardTokenResponse,
    TokenResponse, UserInfoClaims,
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use toolgate_core::text::{cause_chain, printable};
use toolgate_core::token::random_secret;

use crate::ControlPlane;
use crate::connections::Callback;

/// Each provider names the claim for groups as it likes.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct OtherClaims(Map<String, Value>);

impl openidconnect::AdditionalClaims for OtherClaims {}

type TokenFields = IdTokenFields<
    OtherClaims,
    EmptyExtraTokenFields,
    CoreGenderClaim,
    CoreJweContentEncryptionAlgorithm,
    CoreJwsSigningAlgorithm,
>;
type Client = openidconnect::Client<
    OtherClaims,
    CoreAuthDisplay,
    CoreGenderClaim,
    CoreJweContentEncryptionAlgorithm,
    CoreJsonWebKey,
    CoreAuthPrompt,
    StandardErrorResponse<CoreErrorResponseType>,
    StandardTokenResponse<TokenFields, CoreTokenType>,
    CoreTokenIntrospectionResponse,
    CoreRevocableToken,
    CoreRevocationErrorResponse,
    EndpointSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointMaybeSet,
    EndpointMaybeSet,
>;

/// How we are known to a provider.
pub(super) struct Registration {
    pub issuer: String,
    pub client_id: String,
    pub client_secret: Option<String>,
    pub scope: String,
    pub redirect: String,
}

/// What ties the provider's answer to one sign-in.
#[derive(Serialize, Deserialize)]
pub(super) struct Secrets {
    verifier: String,
    nonce: String,
}

/// What the provider says of the person.
pub(super) struct Claims(Value);

impl Secrets {
    pub fn new() -> Self {
        Self { verifier: random_secret(), nonce: random_secret() }
    }
}

impl Claims {
    pub fn subject(&self) -> &str {
        self.0["sub"].as_str().unwrap_or_default()
    }

    pub fn address(&self) -> Option<String> {
        crate::accounts::email(self.0["email"].as_str()?).ok()
    }

    /// `None` where it doesn't say. Some providers send the word as a string.
    pub fn is_verified(&self) -> Option<bool> {
        let said = &self.0["email_verified"];
        (!said.is_null()).then(|| *said == true || *said == "true")
    }

    /// `None` where it has left them out for being too many, as Entra does past 200.
    pub fn groups(&self, claim: &str) -> Option<Vec<&str>> {
        let given = &self.0[claim];
        let is_left_out = given.is_null()
            && (!self.0["_claim_names"][claim].is_null() || self.0["hasgroups"] == true);
        let all = given.as_array().map_or(std::slice::from_ref(given), Vec::as_slice);
        (!is_left_out).then(|| all.iter().filter_map(Value::as_str).collect())
    }
}

fn cause(what: &str, error: &dyn std::error::Error) -> String {
    format!("{what} ({})", printable(&cause_chain(error), 300))
}

impl ControlPlane {
    pub(super) async fn provider_metadata(
        &self,
        issuer: &str,
    ) -> Result<CoreProviderMetadata, String> {
        let transport = self.transport();
        let issuer = IssuerUrl::new(issuer.to_owned()).map_err(|_| "its issuer is no URL")?;
        let mut found = CoreProviderMetadata::discover_async(issuer.clone(), &transport).await;
        // With a slash or without, a bare origin names the same place.
        if matches!(found, Err(DiscoveryError::Validation(_))) && issuer.url().path() == "/" {
            let other =
                issuer.strip_suffix('/').map_or_else(|| format!("{}/", *issuer), str::to_owned);
            let other = IssuerUrl::new(other).map_err(|_| "its issuer is no URL")?;
            found = CoreProviderMetadata::discover_async(other, &transport).await.or(found);
        }
        found.map_err(|error| cause("its OpenID configuration can't be read", &error))
    }

    async fn openid_client(
        &self,
        registration: &Registration,
    ) -> Result<(Client, CoreProviderMetadata), String> {
        let metadata = self.provider_metadata(&registration.issuer).await?;
        self.vet(metadata.authorization_endpoint().url()).await?;
        let takes = |method| {
            metadata
                .token_endpoint_auth_methods_supported()
                .is_some_and(|all| all.contains(&method))
        };
        let is_posted = takes(CoreClientAuthMethod::ClientSecretPost)
            && !takes(CoreClientAuthMethod::ClientSecretBasic);
        let client = Client::from_provider_metadata(
            metadata.clone(),
            ClientId::new(registration.client_id.clone()),
            registration.client_secret.clone().map(ClientSecret::new),
        )
        .set_auth_type(if is_posted { AuthType::RequestBody } else { AuthType::BasicAuth })
        .set_redirect_uri(
            RedirectUrl::new(registration.redirect.clone()).map_err(|error| error.to_string())?,
        );
        Ok((client, metadata))
    }

    pub(super) async fn openid_url(
        &self,
        registration: &Registration,
        secrets: &Secrets,
        state: String,
    ) -> Result<String, String> {
        let (client, _) = self.openid_client(registration).await?;
        let nonce = Nonce::new(secrets.nonce.clone());
        let scopes = registration.scope.split_whitespace().filter(|scope| *scope != "openid");
        let request = client
            .authorize_url(
                CoreAuthenticationFlow::AuthorizationCode,
                || CsrfToken::new(state),
                || nonce,
            )
            .add_scopes(scopes.map(|scope| Scope::new(scope.to_owned())))
            .set_pkce_challenge(PkceCodeChallenge::from_code_verifier_sha256(
                &PkceCodeVerifier::new(secrets.verifier.clone()),
            ));
        Ok(request.url().0.into())
    }

    pub(super) async fn openid_claims(
        &self,
        registration: &Registration,
        secrets: &Secrets,
        callback: &Callback,
    ) -> Result<Claims, String> {
        let (client, metadata) = self.openid_client(registration).await?;
        // Each provider has a redirect URI of its own, so none needs to name itself.
        let code = callback.code_from(metadata.issuer(), false)?;
        let transport = self.transport();
        let request = client
            .exchange_code(AuthorizationCode::new(code.to_owned()))
            .map_err(|_| "it has no token endpoint")?;
        let issued = request
            .set_pkce_verifier(PkceCodeVerifier::new(secrets.verifier.clone()))
            .request_async(&transport)
            .await;
        let issued = issued.map_err(|failure| match failure {
            RequestTokenError::ServerResponse(answer) => {
                format!("it answered {}", printable(answer.error().as_ref(), 60))
            }
            failure => cause("it gave no tokens", &failure),
        })?;

        let algorithms = metadata.id_token_signing_alg_values_supported().iter();
        let with_public_keys = algorithms.filter(|algorithm| {
            !algorithm.uses_shared_secret() && **algorithm != CoreJwsSigningAlgorithm::None
        });
        let token = issued.id_token().ok_or("it gave no ID token")?;
        let signed = {
            let verifier = client
                .id_token_verifier()
                .set_allowed_algs(with_public_keys.cloned())
                .set_other_audience_verifier_fn(|_| true);
            token
                .claims(&verifier, &Nonce::new(secrets.nonce.clone()))
                .map_err(|error| cause("its ID token doesn't hold", &error))?
        };
        if signed.authorized_party().is_some_and(|party| **party != registration.client_id) {
            return Err("its ID token is for another client".to_owned());
        }
        let mut claims = serde_json::to_value(signed).map_err(|error| error.to_string())?;

        // Many providers give the address and the groups only here. Failing to read them must not pass for having none.
        if let Ok(request) =
            client.user_info(issued.access_token().clone(), Some(signed.subject().clone()))
        {
            let more: UserInfoClaims<OtherClaims, CoreGenderClaim> = request
                .request_async(&transport)
                .await
                .map_err(|error| cause("it didn't say who you are", &error))?;
            if let Ok(Value::Object(more)) = serde_json::to_value(more) {
                more.into_iter().for_each(|(name, value)| claims[name] = value);
            }
        }
        Ok(Claims(claims))
    }
}
