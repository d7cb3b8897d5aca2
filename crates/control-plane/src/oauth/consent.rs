//! A member's say over which client may use a team's grant in their name.

use serde::{Deserialize, Serialize};
use toolgate_core::hosts::is_local;
use toolgate_core::ids::{self, GrantId, OrgId, PassId, ServerId};
use toolgate_core::token::{Token, TokenKind};
use toolgate_core::toolbox::Narrowing;
use url::Url;

use super::clients::is_document;
use crate::accounts::Person;
use crate::{Action, ControlPlane, Error, Result};

const CHALLENGE_CHARS: usize = 43;
/// A review may fetch the client's document. It is counted by person, since a whole office shares one address.
const REVIEWS_A_MINUTE: u32 = 60;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct AuthorizationRequest {
    client_id: String,
    redirect_uri: Option<String>,
    response_type: String,
    code_challenge: String,
    code_challenge_method: String,
    state: Option<String>,
    resource: Option<String>,
}

/// A team's grant that is open to the person.
#[derive(Debug, Clone)]
pub struct Offer {
    pub grant: GrantId,
    pub grant_name: String,
    pub org: OrgId,
    pub organization: String,
    pub server: ServerId,
    pub server_name: String,
    /// The server wants the person's own account, which isn't connected yet.
    pub needs_connection: bool,
    /// For a toolbox: its members' ids and names, and the names of those that want the person's own account.
    pub member_ids: Vec<uuid::Uuid>,
    pub member_names: Vec<String>,
    pub unconnected: Vec<String>,
}

/// What the person is asked.
#[derive(Debug)]
pub struct Consent {
    pub client_name: String,
    /// Who vouches for that name. Anyone may register under any name, so for those there is nobody.
    pub publisher: Option<String>,
    pub redirect: Url,
    /// Several only where the client named no resource.
    pub offers: Vec<Offer>,
    request: AuthorizationRequest,
}

pub enum Reviewed {
    Ask(Box<Consent>),
    /// The client is known but its request is faulty, which it is told at this URL.
    Return(String),
}

impl ControlPlane {
    /// The grant whose proxy URL this is. On one machine, each gateway has a port of its own.
    pub(super) fn grant_at(&self, resource: &str) -> Option<GrantId> {
        let url = Url::parse(resource).ok()?;
        let own = &self.settings.gateway_url;
        let is_on_this_machine =
            |origin: &str| origin.strip_prefix("http://").is_some_and(is_local);
        let origin = url.origin().ascii_serialization();
        let is_ours = origin == *own || (is_on_this_machine(own) && is_on_this_machine(&origin));
        url.path()
            .strip_prefix("/mcp/")
            .filter(|_| is_ours && url.fragment().is_none())?
            .trim_end_matches('/')
            .parse()
            .ok()
    }

    fn answer(&self, consent: &Consent, pairs: &[(&str, &str)]) -> String {
        let mut url = consent.redirect.clone();
        let state = consent.request.state.as_deref().map(|state| ("state", state));
        url.query_pairs_mut()
            .extend_pairs(pairs)
            .extend_pairs(state)
            .append_pair("iss", &self.settings.public_url);
        url.into()
    }

    /// Only a member is told what became of the grant. An address may be unverified, so the link stays the proof of an invitation.
    async fn why_closed(&self, person: &Person, grant: Option<GrantId>) -> Result<String> {
        let finding = sqlx::query_scalar!(
            "select case
                 when not exists (select from memberships where org_id = g.org_id and user_id = $2) then null
                 when revoked_at is not null then 'was revoked'
                 when expires_at <= now() then 'has expired'
                 else ''
             end from grants g where id = $1 and token_hash is null",
            grant.map(|id| id.0),
            person.id.0,
        );
        Ok(
            match finding.fetch_optional(self.database.across_tenants()).await?.flatten().as_deref()
            {
                None => format!(
                    "This proxy URL isn't open to {}. If you were invited to its organization, open the link in the invitation, and you come back here. Otherwise ask an admin of it.",
                    person.email
                ),
                Some("") => format!(
                    "This proxy URL isn't open to {}. Ask an admin of its organization, or sign in as someone else.",
                    person.email
                ),
                Some(fate) => format!("This team URL {fate}. Ask an admin for its replacement."),
            },
        )
    }

    /// An error is for the person alone: nothing is sent to an address that the client hasn't registered.
    pub async fn review_authorization(
        &self,
        person: &Person,
        request: AuthorizationRequest,
    ) -> Result<Reviewed> {
        self.throttle(&format!("consent {}", person.id), 60, REVIEWS_A_MINUTE).await?;
        let client = self.client(&request.client_id).await?;
        let only = client.redirect_uris.first().filter(|_| client.redirect_uris.len() == 1);
        let redirect = request
            .redirect_uri
            .as_ref()
            .or(only)
            .filter(|uri| client.redirects_to(uri))
            .and_then(|uri| uri.parse().ok());
        let redirect = redirect.ok_or_else(|| {
            Error::invalid(
                "redirect_uri",
                "The application asks to be answered at an address that it hasn't registered.",
            )
        })?;
        let publisher = Url::parse(&request.client_id)
            .ok()
            .filter(|_| is_document(&request.client_id))
            .map(|url| url.authority().to_owned());
        let mut consent =
            Consent { client_name: client.name, publisher, redirect, offers: Vec::new(), request };

        let AuthorizationRequest {
            response_type,
            code_challenge,
            code_challenge_method,
            resource,
            ..
        } = &consent.request;
        let wanted = resource.as_deref().map(|resource| self.grant_at(resource));
        let faults = [
            (response_type != "code", "unsupported_response_type", "response_type must be code"),
            (
                code_challenge_method != "S256" || code_challenge.len() != CHALLENGE_CHARS,
                "invalid_request",
                "PKCE with S256 is required",
            ),
            (wanted == Some(None), "invalid_target", "resource is no proxy URL of this service"),
        ];
        if let Some((_, code, description)) = faults.into_iter().find(|(applies, ..)| *applies) {
            return Ok(Reviewed::Return(
                self.answer(&consent, &[("error", code), ("error_description", description)]),
            ));
        }
        let memberships = self.memberships(person).await?;
        consent.offers = sqlx::query_as!(
            Offer,
            r#"select g.id as grant, g.name as grant_name, o.id as org, o.name as organization, s.id as server, s.name as server_name,
                   s.connection_mode is not distinct from 'personal' and not exists (
                       select from connections where server_id = s.id and user_id = $1 and sealed_tokens is not null and not is_suspended
                   ) as "needs_connection!",
                      array(select server_id from toolbox_members where toolbox_id = s.id order by position) as "member_ids!",
                      array(select name from toolbox_members join servers t on t.id = server_id where toolbox_id = s.id order by position) as "member_names!",
                      array(
                          select name from toolbox_members join servers t on t.id = server_id where toolbox_id = s.id and connection_mode = 'personal'
                              and not exists (select from connections c where c.server_id = t.id and user_id = $1 and sealed_tokens is not null and not is_suspended)
                          order by position
                      ) as "unconnected!"
               from memberships m join organizations o on o.id = m.org_id join grants g on g.org_id = m.org_id join servers s on s.id = g.server_id
               where m.user_id = $1 and g.token_hash is null and g.revoked_at is null and coalesce(g.expires_at > now(), true)
                   and is_open_to(g.members, g.groups, $1) and coalesce(g.id = $2, true) and o.id = any($3)
               order by o.name, s.name, g.id limit 200"#,
            person.id.0,
            wanted.flatten().map(|grant| grant.0),
            &Vec::from_iter(memberships.iter().map(|membership| membership.id.0)),
        )
        .fetch_all(self.database.across_tenants())
        .await?;
        let mut closed = consent.offers.extract_if(.., |offer| {
            memberships
                .iter()
                .any(|membership| membership.id == offer.org && membership.clients_need_sign_on)
        });
        let first_closed = closed.next().map(|offer| offer.org);
        closed.for_each(drop);
        if let (Some(org), []) = (first_closed, &consent.offers[..]) {
            return Err(Error::SignOnRequired(org));
        } else if consent.offers.is_empty() {
            return Err(Error::Forbidden(self.why_closed(person, wanted.flatten()).await?));
        }
        Ok(Reviewed::Ask(Box::new(consent)))
    }

    /// Gives the URL to send the browser to.
    pub fn decline(&self, consent: &Consent) -> String {
        self.answer(consent, &[("error", "access_denied")])
    }

    /// Gives the URL to send the browser to: the client's, or first the server's own sign-in.
    pub async fn consent(
        &self,
        person: &Person,
        consent: &Consent,
        grant: GrantId,
        narrowing: Narrowing,
    ) -> Result<String> {
        let offer = consent
            .offers
            .iter()
            .find(|offer| offer.grant == grant)
            .ok_or(Error::NotFound("grant"))?;
        let actor = person.acting_in(&self.memberships(person).await?, Some(offer.org))?;
        if offer.needs_connection {
            return self
                .connect_for_consent(
                    &actor,
                    offer.server,
                    (consent.request.clone(), grant),
                    narrowing,
                )
                .await;
        }
        let code = Token::generate(TokenKind::OAuth);
        let mut db = self.authorize(&actor, Action::ActForOneself).await?;
        super::passes::check_narrowing(&mut db, grant, &narrowing).await?;
        sqlx::query!(
            "insert into oauth_codes (code_hash, org_id, grant_id, user_id, client_id, client_name, redirect_uri, challenge, pass_id, narrowing, expires_at)
             values ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, now() + interval '2 minutes')",
            &code.hash().0,
            actor.org.0,
            grant.0,
            actor.user.0,
            consent.request.client_id,
            consent.client_name,
            consent.redirect.as_str(),
            consent.request.code_challenge,
            ids::generate::<PassId>().0,
            serde_json::to_string(&narrowing)?,
        )
        .execute(&mut *db)
        .await?;
        db.commit().await?;
        Ok(self.answer(consent, &[("code", code.reveal())]))
    }
}
