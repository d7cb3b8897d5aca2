//! An organization's own provider: setting it up, requiring it, and an admin's way around it.

use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use sqlx::PgConnection;
use toolgate_core::clock::{self, DateTime};
use toolgate_core::ids::OrgId;
use toolgate_core::seal::Keyring;
use url::Url;
use utoipa::ToSchema;
use uuid::Uuid;

use super::openid::Registration;
use crate::accounts::{Person, WayBack};
use crate::change::{Change, Deed};
use crate::connections::is_secure;
use crate::groups::follow_groups;
use crate::notices::Notice;
use crate::oauth::review_passes;
use crate::{Action, Actor, ControlPlane, Error, Result, Role, Saved, input};

const SECRET_BYTES: usize = 4096;

#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ProviderSettings {
    /// With another issuer everyone's link to the provider ends, and it has to be tested again.
    pub issuer: String,
    pub client_id: String,
    /// Left out, the stored one stays, unless the issuer changes.
    #[schema(value_type = Option<String>, format = Password)]
    pub client_secret: Option<SecretString>,
    /// `openid email` unless given.
    pub scope: Option<String>,
    /// The claim that lists a person's groups. If given, each sign-in puts them into groups of those names.
    pub groups_claim: Option<String>,
    /// Take an address as verified where the provider doesn't say either way.
    #[serde(default)]
    pub trusts_addresses: bool,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct OwnProvider {
    pub issuer: String,
    pub client_id: String,
    pub has_secret: bool,
    pub scope: String,
    pub groups_claim: Option<String>,
    pub trusts_addresses: bool,
    /// To register at the provider.
    pub redirect_uri: String,
    /// Nobody is led to it before an admin's test sign-in, in the dashboard, has worked.
    pub tested_at: Option<DateTime>,
    pub required: bool,
}

#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Requirement {
    /// Whether only sessions that have been through the provider open the organization.
    pub required: bool,
}

#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Emergency {
    pub organization_id: OrgId,
    /// For the activity log.
    pub reason: String,
}

pub(super) struct StoredProvider {
    pub org_id: Uuid,
    pub issuer: String,
    client_id: String,
    sealed_secret: Option<Vec<u8>>,
    scope: String,
    pub groups_claim: Option<String>,
    pub trusts_addresses: bool,
    pub tested_at: Option<DateTime>,
    is_required: bool,
}

/// A secret opens only for the issuer that it was given for.
fn secret_context<'a>(org: &'a Uuid, issuer: &'a str) -> [&'a [u8]; 3] {
    [b"provider", org.as_bytes(), issuer.as_bytes()]
}

impl StoredProvider {
    pub async fn load(db: &mut PgConnection, org: OrgId) -> Result<Option<Self>> {
        let loading = sqlx::query_as!(
            Self,
            "select org_id, issuer, client_id, sealed_secret, scope, groups_claim, trusts_addresses, tested_at, is_required from own_providers where org_id = $1",
            org.0
        );
        Ok(loading.fetch_optional(db).await?)
    }

    pub fn registration(&self, keys: &Keyring, redirect: String) -> Result<Registration> {
        let opened = self
            .sealed_secret
            .as_ref()
            .map(|sealed| keys.open(&secret_context(&self.org_id, &self.issuer), sealed));
        let secret = opened
            .transpose()
            .map_err(Error::internal)?
            .map(|secret| String::from_utf8_lossy(&secret).into_owned());
        Ok(Registration {
            issuer: self.issuer.clone(),
            client_id: self.client_id.clone(),
            client_secret: secret,
            scope: self.scope.clone(),
            redirect,
        })
    }
}

fn parse_issuer(text: &str) -> Result<&str> {
    // People copy the address of its configuration as often as the issuer itself.
    let issuer = input::name("issuer", text)?.trim_end_matches("/.well-known/openid-configuration");
    match Url::parse(issuer) {
        Ok(url) if is_secure(&url) && url.query().is_none() && url.fragment().is_none() => {
            Ok(issuer)
        }
        _ => Err(Error::invalid(
            "issuer",
            "`issuer` must be an https URL with no query, such as https://id.example.com.",
        )),
    }
}

/// For a change that could leave nobody able to sign in through the provider.
pub(super) async fn require_way_back(db: &mut PgConnection) -> Result<()> {
    let has_provider = sqlx::query!("select from own_providers").fetch_optional(&mut *db).await?;
    if has_provider.is_none() || WayBack::admin(db).await?.is_some() {
        return Ok(());
    }
    Err(Error::Conflict("No admin has an account and a role apart from the provider, so nobody could get in without it. Invite one first.".to_owned()))
}

/// Whether someone's clients lapse with the provider's word may be about to change.
async fn members(change: &mut Change<'_>) -> Result<Vec<Uuid>> {
    Ok(sqlx::query_scalar!("select user_id from memberships").fetch_all(change.db()).await?)
}

/// Once no sign-in can take anyone out of these groups, they must give no role.
async fn end_claimed_roles(change: &mut Change<'_>) -> Result<()> {
    let ending = sqlx::query_scalar!(
        "with ended as (update groups set role = null where kept_by = 'sign_on' and role is not null returning id)
         select distinct user_id from group_members where group_id in (table ended)"
    );
    let (people, org) = (ending.fetch_all(change.db()).await?, change.org());
    if people.is_empty() {
        return Ok(());
    }
    change.publish_queued();
    follow_groups(change.db(), org, &people).await
}

impl ControlPlane {
    pub(super) async fn stored_provider(&self, org: OrgId) -> Result<StoredProvider> {
        StoredProvider::load(&mut *self.database.across_tenants().acquire().await?, org)
            .await?
            .ok_or(Error::NotFound("provider"))
    }

    async fn shown_provider(
        &self,
        db: &mut PgConnection,
        org: OrgId,
    ) -> Result<Option<OwnProvider>> {
        Ok(StoredProvider::load(db, org).await?.map(|stored| OwnProvider {
            issuer: stored.issuer,
            client_id: stored.client_id,
            has_secret: stored.sealed_secret.is_some(),
            scope: stored.scope,
            groups_claim: stored.groups_claim,
            trusts_addresses: stored.trusts_addresses,
            redirect_uri: self.sign_on_redirect(org),
            tested_at: stored.tested_at,
            required: stored.is_required,
        }))
    }

    pub async fn own_provider(&self, actor: &Actor) -> Result<Option<OwnProvider>> {
        self.shown_provider(&mut *self.authorize(actor, Action::ManageSignOn).await?, actor.org)
            .await
    }

    pub async fn set_own_provider(
        &self,
        actor: &Actor,
        settings: ProviderSettings,
    ) -> Result<OwnProvider> {
        let mut change = self.change(actor, Action::ManageSignOn).await?;
        let issuer = parse_issuer(&settings.issuer)?;
        let secret = settings
            .client_secret
            .as_ref()
            .map(|secret| secret.expose_secret().trim())
            .filter(|secret| !secret.is_empty());
        if secret.is_some_and(|secret| secret.len() > SECRET_BYTES) {
            return Err(Error::invalid(
                "client_secret",
                format!("`client_secret` is over the limit of {SECRET_BYTES} bytes."),
            ));
        }
        let before = StoredProvider::load(change.db(), actor.org).await?;
        let groups_claim = input::optional_name("groups_claim", &settings.groups_claim)?;
        if groups_claim.is_none() {
            end_claimed_roles(&mut change).await?;
        }
        if let Some(before) = before.filter(|before| before.issuer != issuer) {
            if before.is_required {
                return Err(Error::Conflict("Another issuer has to be tested before it can be required. Make single sign-on optional first.".to_owned()));
            }
            self.forget_provider(&mut change).await?;
        }
        sqlx::query!(
            "insert into own_providers as p (org_id, issuer, client_id, sealed_secret, scope, groups_claim, trusts_addresses) values ($1, $2, $3, $4, $5, $6, $7)
             on conflict (org_id) do update set client_id = $3, sealed_secret = coalesce($4, p.sealed_secret), scope = $5, groups_claim = $6, trusts_addresses = $7",
            actor.org.0,
            issuer,
            input::name("client_id", &settings.client_id)?,
            secret.map(|secret| self.settings.storage_keys.seal(&secret_context(&actor.org.0, issuer), secret.as_bytes())),
            input::optional_name("scope", &settings.scope)?.unwrap_or("openid email"),
            groups_claim,
            settings.trusts_addresses,
        )
        .execute(change.db())
        .await?;
        let provider = self
            .shown_provider(change.db(), actor.org)
            .await?
            .ok_or(Error::NotFound("provider"))?;
        let deed =
            Deed::new("sign_on.saved", actor.org.0, format!("Set up single sign-on with {issuer}"));
        Ok(change.commit(deed, provider).await?.value)
    }

    /// Its sessions and everyone's link to it go too, and so do the clients and machines of those who have no other way in.
    async fn forget_provider(&self, change: &mut Change<'_>) -> Result<()> {
        require_way_back(change.db()).await?;
        end_claimed_roles(change).await?;
        let people = members(change).await?;
        let ending = sqlx::query_scalar!(
            "with lapsing as (
                 select user_id from own_identities i join users on id = user_id
                 where home_org is not null and not exists (select from directory where user_id = i.user_id and attributes is not null)
             ), machines as (delete from api_keys where is_machine and user_id in (table lapsing))
             update passes set revoked_at = now(), version = version + 1 where revoked_at is null and user_id in (table lapsing) returning id"
        );
        let ended = ending.fetch_all(change.db()).await?;
        change.publish(crate::publishing::Subject::Pass, &ended).await?;
        if sqlx::query!("delete from own_providers").execute(change.db()).await?.rows_affected()
            == 0
        {
            return Err(Error::NotFound("provider"));
        }
        let org = change.org();
        change.publish_queued();
        review_passes(change.db(), org, &people).await
    }

    pub async fn delete_own_provider(&self, actor: &Actor) -> Result<Saved<()>> {
        let mut change = self.revocation(actor, Action::ManageSignOn).await?;
        self.forget_provider(&mut change).await?;
        change.commit(Deed::new("sign_on.deleted", actor.org.0, "Removed single sign-on"), ()).await
    }

    pub async fn require_own_provider(
        &self,
        actor: &Actor,
        Requirement { required }: Requirement,
    ) -> Result<Saved<OwnProvider>> {
        let mut change = self.revocation(actor, Action::ManageSignOn).await?;
        let setting = sqlx::query!(
            r#"update own_providers set is_required = $1, grace_until = case when is_required then grace_until else $2 end returning tested_at"#,
            required,
            clock::now() + self.settings.sign_on_lifetime,
        );
        let state =
            setting.fetch_optional(change.db()).await?.ok_or(Error::NotFound("provider"))?;
        if required && state.tested_at.is_none() {
            return Err(Error::Conflict(
                "Make a test sign-in in the dashboard first, so that nobody is locked out."
                    .to_owned(),
            ));
        } else if required {
            require_way_back(change.db()).await?;
        }
        let people = members(&mut change).await?;
        review_passes(change.db(), actor.org, &people).await?;
        let provider = self
            .shown_provider(change.db(), actor.org)
            .await?
            .ok_or(Error::NotFound("provider"))?;
        let summary =
            if required { "Required single sign-on" } else { "Made single sign-on optional" };
        change.commit(Deed::new("sign_on.required", actor.org.0, summary), provider).await
    }

    /// Lets an admin's session into an organization that requires its provider, for an hour.
    pub async fn enter_in_emergency(
        &self,
        person: &Person,
        Emergency { organization_id: org, reason }: Emergency,
    ) -> Result<()> {
        let memberships = self.memberships(person).await?;
        let membership = memberships
            .iter()
            .find(|membership| membership.id == org)
            .ok_or(Error::NotFound("organization"))?;
        let actor = Actor::person(org, membership.role, person.id, person.email.clone());
        if !actor.can(Role::Admin) {
            return Err(Error::Forbidden(
                "Only an admin can get in without single sign-on.".to_owned(),
            ));
        }
        let reason = input::name("reason", &reason)?;
        if !membership.needs_sign_on {
            return Ok(());
        }
        let mut db = self.database.across_tenants().begin().await?;
        sqlx::query!(
            "insert into sign_ons (token_hash, org_id, is_emergency, until) values ($1, $2, true, now() + interval '1 hour')
             on conflict (token_hash, org_id) do update set is_emergency = true, until = excluded.until",
            &person.session.0,
            org.0,
        )
        .execute(&mut *db)
        .await?;
        let deed = Deed::new(
            "sign_on.bypassed",
            org.0,
            format!("Got in without single sign-on, for an hour: {reason}"),
        );
        deed.log(&mut db, &self.settings.audit_keys, &actor).await?;
        Notice::sign_on_bypassed(&person.email).queue(&mut db, org).await?;
        Ok(db.commit().await?)
    }
}
