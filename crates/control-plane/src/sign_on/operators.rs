//! The operator's providers, and the account and the role that come with an identity at one. An
//! identity is its issuer and subject: an email address never leads to an account that exists.

use std::collections::BTreeMap;

use serde::Deserialize;
use sqlx::{Connection, PgConnection};
use toolgate_core::clock;
use toolgate_core::ids::{OrgId, UserId};

use super::openid::{Claims, Registration};
use crate::accounts::{
    Introduction, Person, Session, SignUpRule, add_user, found, join, open_session, set_membership,
};
use crate::change::Deed;
use crate::{Actor, ControlPlane, Error, Result, Role};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Provider {
    /// In its paths: the redirect URI is `/sso/<id>/callback`.
    pub id: String,
    /// On its button.
    pub name: String,
    issuer: String,
    client_id: String,
    client_secret: Option<String>,
    scope: Option<String>,
    groups_claim: Option<String>,
    /// Take an address as verified where the provider doesn't say either way.
    #[serde(default)]
    trusts_addresses: bool,
    /// The id of the organization that `roles` are in, or the name of one to make.
    pub organization: Option<String>,
    /// By group; `*` is everyone.
    #[serde(default)]
    pub roles: BTreeMap<String, Role>,
}

impl Provider {
    pub(super) fn registration(&self, redirect: String) -> Registration {
        Registration {
            issuer: self.issuer.clone(),
            client_id: self.client_id.clone(),
            client_secret: self.client_secret.clone(),
            scope: self.scope.as_deref().unwrap_or("openid email").to_owned(),
            redirect,
        }
    }

    fn groups_in<'c>(&self, claims: &'c Claims) -> Option<Vec<&'c str>> {
        claims.groups(self.groups_claim.as_deref().unwrap_or("groups"))
    }

    fn verified_address(&self, claims: &Claims) -> Option<String> {
        claims.address().filter(|_| claims.is_verified().unwrap_or(self.trusts_addresses))
    }

    /// Why an address that would admit someone doesn't.
    fn unverified(&self, claims: &Claims) -> Error {
        let why = match claims.is_verified() {
            None => {
                "doesn't say whether your address is verified. If it gives out only addresses that it manages, the operator can set `trusts_addresses`"
            }
            Some(_) => "hasn't verified your email address",
        };
        Error::Forbidden(format!("{} {why}.", self.name))
    }

    /// Whether a token for this entry is one for the other too.
    fn shares_tokens_with(&self, other: &Self) -> bool {
        (&self.issuer, &self.client_id, &self.scope)
            == (&other.issuer, &other.client_id, &other.scope)
    }

    /// Whether the two would take one token's address differently.
    pub fn contradicts(&self, other: &Self) -> bool {
        self.shares_tokens_with(other) && self.trusts_addresses != other.trusts_addresses
    }

    /// The highest that the person's groups give. Some providers sign in anyone at all, so `*` is
    /// only those who may sign up.
    fn role_in(&self, claims: &Claims, sign_up: &SignUpRule) -> Option<Role> {
        let address = self.verified_address(claims).unwrap_or_default();
        let everyone = sign_up.check(&address).is_ok().then_some("*");
        let groups = self.groups_in(claims).into_iter().flatten().filter(|group| *group != "*");
        groups.chain(everyone).filter_map(|group| self.roles.get(group).copied()).max()
    }
}

/// Gives the reason if the organization turns them away.
async fn try_join(
    db: &mut PgConnection,
    actor: &Actor,
    role: Role,
    introduction: Introduction<'_>,
) -> Result<Option<Error>> {
    let mut savepoint = db.begin().await?;
    match join(&mut savepoint, actor.org, actor.user, role, introduction).await {
        Ok(()) => Ok(savepoint.commit().await.map(|()| None)?),
        Err(refusal @ (Error::Forbidden(_) | Error::Conflict(_))) => {
            Ok(savepoint.rollback().await.map(|()| Some(refusal))?)
        }
        Err(error) => Err(error),
    }
}

impl ControlPlane {
    async fn add_account(
        &self,
        db: &mut PgConnection,
        provider: &Provider,
        claims: &Claims,
    ) -> Result<UserId> {
        let refused = |why: &str| Error::Forbidden(format!("{} {why}.", provider.name));
        let address = claims.address().ok_or_else(|| refused("gave no email address for you"))?;
        if claims.is_verified() == Some(false) {
            return Err(provider.unverified(claims));
        }
        let invited = sqlx::query_scalar!(
            "select id from invitations where email = $1 and expires_at > now() limit 1",
            address
        );
        if provider.role_in(claims, &self.settings.sign_up).is_none()
            && invited.fetch_optional(&mut *db).await?.is_none()
        {
            self.settings.sign_up.check(&address)?;
            let verified = provider.verified_address(claims).unwrap_or_default();
            self.settings.sign_up.check(&verified).map_err(|_| provider.unverified(claims))?;
        }
        add_user(db, &address, "", claims.is_verified() == Some(true)).await.map_err(|error| match error {
            Error::Conflict(_) => Error::Conflict(format!("{address} already has an account. Sign in to it as before, and link {} on its page.", provider.name)),
            other => other,
        })
    }

    /// The provider's organization, which is made for the first person who has a role in it.
    async fn organization_of(
        &self,
        db: &mut PgConnection,
        provider: &Provider,
        founder: Option<((UserId, &str), Role)>,
    ) -> Result<Option<OrgId>> {
        let Some(name) = &provider.organization else { return Ok(None) };
        if let Ok(id) = name.parse() {
            return Ok(Some(id));
        }
        let known = sqlx::query_scalar!(
            "select organization_id from provider_organizations where issuer = $1 and name = $2",
            provider.issuer,
            name
        );
        let known = known.fetch_optional(&mut *db).await?.map(OrgId);
        let (None, Some((founder, role))) = (known, founder) else { return Ok(known) };
        let org = found(db, &self.settings.audit_keys, name, founder, role).await?.org;
        sqlx::query!(
            "with managed as (update memberships set granted_by = $1 where org_id = $3)
             insert into provider_organizations (issuer, name, organization_id) values ($1, $2, $3)",
            provider.issuer,
            name,
            org.0
        )
        .execute(db)
        .await?;
        Ok(Some(org))
    }

    /// Groups give a role and take it away. With no such group, someone who was invited keeps
    /// theirs. So does the last admin, unless it was this provider that made them one.
    /// Gives the reason if the organization won't take a newcomer.
    async fn follow_groups(
        &self,
        db: &mut PgConnection,
        provider: &Provider,
        claims: &Claims,
        actor: &Actor,
        role: Option<Role>,
    ) -> Result<Option<Error>> {
        let org = actor.org.0;
        let user = actor.user.0;
        let locking = sqlx::query_scalar!(
            "select id from organizations where id = $1 and deleted_at is null for no key update",
            org
        );
        if locking.fetch_optional(&mut *db).await?.is_none() {
            tracing::warn!(provider = provider.id, %org, "a provider gives roles in an organization that doesn't exist");
            return Ok(None);
        }
        let current = sqlx::query!(
            r#"select coalesce(own_role, role) as "role!", granted_by,
                   exists (
                       select from memberships m join users on id = user_id
                       where m.org_id = $1 and role = 'admin' and user_id <> $2 and (
                           not exists (select from own_providers where org_id = $1 and is_required)
                           or home_org is null and role_without_claim($1, user_id, coalesce(own_role, role)) = 'admin'
                       )
                   ) as "has_other_admin!"
               from memberships where org_id = $1 and user_id = $2"#,
            org,
            user
        )
        .fetch_optional(&mut *db)
        .await?;
        let is_gone =
            |issuer: &String| self.settings.providers.iter().all(|each| each.issuer != *issuer);
        let summary = match (role, current) {
            (_, Some(_)) if provider.groups_in(claims).is_none() => {
                format!(
                    "Kept their role, since {} left their groups out for being too many",
                    provider.name
                )
            }
            // Or it would wait for ever for a sign-in at a provider that is no longer offered.
            (Some(role), Some(current))
                if current.role == role.as_str()
                    && current.granted_by.as_ref().is_some_and(is_gone) =>
            {
                set_membership(db, actor.org, actor.user, Some(role), Some(&provider.issuer))
                    .await?;
                return Ok(None);
            }
            (_, Some(current))
                if current.role == Role::Admin.as_str()
                    && !current.has_other_admin
                    && current.granted_by.as_ref() != Some(&provider.issuer) =>
            {
                if current.granted_by.as_ref().is_some_and(is_gone) {
                    let freeing = sqlx::query!(
                        "update memberships set granted_by = null where org_id = $1 and user_id = $2",
                        org,
                        user
                    );
                    freeing.execute(db).await?;
                }
                return Ok(None);
            }
            (Some(role), None) => {
                let has_same_address =
                    provider.verified_address(claims).as_ref() == Some(&actor.email);
                let introduction =
                    Introduction::Provider { issuer: &provider.issuer, has_same_address };
                match try_join(db, actor, role, introduction).await? {
                    // The place that SCIM made would be theirs, were the address verified.
                    Some(Error::Conflict(_)) if provider.verified_address(claims).is_none() => {
                        return Ok(Some(provider.unverified(claims)));
                    }
                    Some(refusal) => return Ok(Some(refusal)),
                    None => {}
                }
                format!("Became {}, by their groups at {}", role.in_words(), provider.name)
            }
            (Some(role), Some(current)) if current.role != role.as_str() => {
                set_membership(db, actor.org, actor.user, Some(role), Some(&provider.issuer))
                    .await?;
                format!("Became {}, by their groups at {}", role.in_words(), provider.name)
            }
            (None, Some(current)) if current.granted_by.as_ref() == Some(&provider.issuer) => {
                // Removal ends their keys for good, and this may pass.
                let address = claims.address().unwrap_or_default();
                if provider.roles.contains_key("*") && self.settings.sign_up.check(&address).is_ok()
                {
                    return Err(provider.unverified(claims));
                }
                set_membership(db, actor.org, actor.user, None, None).await?;
                format!("Left, by their groups at {}", provider.name)
            }
            _ => return Ok(None),
        };
        Deed::new("member.role_changed", user, summary)
            .log(db, &self.settings.audit_keys, actor)
            .await
            .map(|()| None)
    }

    /// A sign-in renews all that its issuer has granted, so every entry's groups are read.
    async fn follow_entries(
        &self,
        db: &mut PgConnection,
        provider: &Provider,
        claims: &Claims,
        (user, address): (UserId, &str),
    ) -> Result<Vec<OrgId>> {
        // In the order in which organizations are always locked.
        let mut by_org = BTreeMap::<_, Vec<_>>::new();
        for entry in self.settings.providers.iter().filter(|each| each.shares_tokens_with(provider))
        {
            let role = entry.role_in(claims, &self.settings.sign_up);
            let founder = role.map(|role| ((user, address), role));
            if let Some(org) = self.organization_of(db, entry, founder).await? {
                by_org.entry(org).or_default().push((role, entry));
            }
        }
        let mut refusal = None;
        for (org, entries) in &by_org {
            let actor = Actor::person(*org, Role::Member, user, address.to_owned());
            let highest =
                entries.iter().max_by_key(|(role, entry)| (*role, entry.roles.contains_key("*")));
            if let Some((role, entry)) = highest {
                refusal = refusal.or(self.follow_groups(db, entry, claims, &actor, *role).await?);
            }
        }
        // An organization that turns someone away doesn't keep them out of their others.
        let elsewhere = sqlx::query!("select from memberships where user_id = $1 limit 1", user.0);
        match refusal {
            Some(refusal) if elsewhere.fetch_optional(db).await?.is_none() => Err(refusal),
            _ => Ok(by_org.into_keys().collect()),
        }
    }

    /// `linking` is someone signed in who asked to add this identity to their account.
    pub(super) async fn admit_identity(
        &self,
        provider: &Provider,
        claims: &Claims,
        linking: Option<&Person>,
    ) -> Result<Session> {
        let subject = claims.subject();
        let role = provider.role_in(claims, &self.settings.sign_up);
        let mut db = self.database.across_tenants().begin().await?;
        // One at a time for a provider, so that its organization is made once.
        sqlx::query!("select from pg_advisory_xact_lock(hashtext($1))", provider.issuer)
            .execute(&mut *db)
            .await?;
        let known = sqlx::query_scalar!(
            "select user_id from identities where issuer = $1 and subject = $2",
            provider.issuer,
            subject
        );
        let user = match (known.fetch_optional(&mut *db).await?.map(UserId), linking) {
            (Some(user), Some(person)) if user != person.id => {
                return Err(Error::Conflict(format!(
                    "That identity at {} belongs to another account.",
                    provider.name
                )));
            }
            (Some(user), _) => user,
            (None, Some(person)) => person.id,
            (None, None)
                if role.is_none()
                    && !provider.roles.is_empty()
                    && provider.groups_in(claims).is_none() =>
            {
                return Err(Error::Forbidden(format!(
                    "{} left your groups out for being too many, so your role isn't known. Its admin can have it send only the groups that are assigned to Toolgate.",
                    provider.name
                )));
            }
            (None, None) => self.add_account(&mut db, provider, claims).await?,
        };
        let vouched_until = clock::now() + self.settings.sign_on_lifetime;
        let address = sqlx::query_scalar!(
            "with linked as (
                 insert into identities (issuer, subject, user_id, vouched_until) values ($1, $2, $3, $4)
                 on conflict (issuer, subject) do update set vouched_until = $4
             ) select email from users where id = $3",
            provider.issuer,
            subject,
            user.0,
            vouched_until,
        );
        let address = address.fetch_one(&mut *db).await?;
        let mut orgs = self.follow_entries(&mut db, provider, claims, (user, &address)).await?;
        // Gateways let a pass lapse with the provider's word, so each is published with the new time.
        let extending = sqlx::query_scalar!(
            "with extended as (update passes set version = version + 1 where user_id = $1 and revoked_at is null and org_id in (select org_id from memberships where user_id = $1) returning org_id, id),
             queued as (insert into outbox (org_id, kind, subject_id) select org_id, 'pass', id from extended)
             select distinct org_id from extended",
            user.0
        );
        orgs.extend(extending.fetch_all(&mut *db).await?.into_iter().map(OrgId));
        let session = open_session(&mut db, user, None, vouched_until).await?;
        db.commit().await?;
        self.publish_soon(&orgs).await;
        Ok(session)
    }

    /// The error is why its OpenID configuration or its organization can't be used.
    pub async fn check_provider(&self, provider: &Provider) -> Result<(), String> {
        self.provider_metadata(&provider.issuer).await?;
        let named = provider.organization.as_ref().and_then(|name| name.parse::<OrgId>().ok());
        let Some(org) = named else { return Ok(()) };
        let finding =
            sqlx::query!("select from organizations where id = $1 and deleted_at is null", org.0);
        match finding.fetch_optional(self.database.across_tenants()).await {
            Ok(Some(_)) => Ok(()),
            Ok(None) => Err(format!("no organization has the id {org}, so `roles` gives nothing")),
            Err(error) => Err(format!("its organization can't be looked up: {error}")),
        }
    }

    /// The ids of the providers that the person can sign in with.
    pub async fn linked_providers(&self, person: &Person) -> Result<Vec<String>> {
        let issuers =
            sqlx::query_scalar!("select issuer from identities where user_id = $1", person.id.0)
                .fetch_all(self.database.across_tenants())
                .await?;
        Ok(self
            .settings
            .providers
            .iter()
            .filter(|provider| issuers.contains(&provider.issuer))
            .map(|provider| provider.id.clone())
            .collect())
    }
}
