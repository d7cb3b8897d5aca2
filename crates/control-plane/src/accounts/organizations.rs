//! Organizations, and which of them a person belongs to.

use serde::{Deserialize, Serialize};
use sqlx::PgConnection;
use toolgate_core::ids::{self, OrgId, UserId};
use toolgate_core::seal::Keyring;
use utoipa::ToSchema;

use super::sessions::Person;
use crate::change::Deed;
use crate::{Action, Actor, ControlPlane, Error, Result, Role, input};

const ORGANIZATIONS_A_DAY: u32 = 20;

#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct Organization {
    pub id: OrgId,
    pub name: String,
}

#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct OrganizationName {
    pub name: String,
}

/// Whom a request acts for.
#[derive(Debug, Serialize, ToSchema)]
pub struct Identity {
    pub user_id: UserId,
    pub email: String,
    pub role: Role,
    pub organization: Organization,
    /// What every proxy URL starts with.
    pub gateway_url: String,
}

/// An organization, and a person's role in it.
#[derive(Debug, Clone, Serialize, ToSchema)]
#[non_exhaustive]
pub struct Membership {
    pub id: OrgId,
    pub name: String,
    pub role: Role,
    /// It rests on single sign-on, which is due again.
    pub is_lapsed: bool,
    /// The organization requires its own provider, which this session hasn't been through.
    pub needs_sign_on: bool,
    /// Until the person has been through it, a new client or machine would be lapsed already.
    #[serde(skip)]
    pub clients_need_sign_on: bool,
    #[serde(skip)]
    pub has_provider: bool,
}

impl Membership {
    pub fn has_provider(&self) -> bool {
        self.has_provider
    }
}

/// Makes an organization with this person as its first member.
pub(crate) async fn found(
    db: &mut PgConnection,
    keys: &Keyring,
    name: &str,
    (user, email): (UserId, &str),
    role: Role,
) -> Result<Actor> {
    let org: OrgId = ids::generate();
    sqlx::query!(
        "with organization as (insert into organizations (id, name, shard) values ($1, $2, $3)),
              head as (insert into log_heads (org_id, log) values ($1, 'calls'), ($1, 'activity')),
              listed as (insert into directory (org_id, id, user_id, email, user_name) values ($1, $4, $4, $6, $6)),
              queued as (insert into outbox (org_id, kind, subject_id, is_urgent) values ($1, 'organization', $1, false))
         insert into memberships (org_id, user_id, role) values ($1, $4, $5)",
        org.0,
        name,
        i16::from(org.shard().index()),
        user.0,
        role.as_str(),
        email,
    )
    .execute(&mut *db)
    .await?;
    let actor = Actor::person(org, role, user, email.to_owned());
    Deed::new("organization.created", org.0, format!("Created the organization {name}"))
        .log(db, keys, &actor)
        .await?;
    Ok(actor)
}

impl Person {
    /// In the chosen one of their memberships, or else in the first.
    pub fn acting_in(&self, memberships: &[Membership], chosen: Option<OrgId>) -> Result<Actor> {
        let found =
            memberships.iter().find(|membership| chosen.is_none_or(|id| id == membership.id));
        let Membership { id, role, is_lapsed, needs_sign_on, .. } =
            found.ok_or(Error::NotFound("organization"))?;
        if *is_lapsed {
            return Err(Error::Forbidden("The single sign-on that you joined this organization through has run out. Sign out, and use its button on the sign-in page. After a password reset, link it again on your account's page.".to_owned()));
        }
        if *needs_sign_on {
            return Err(Error::SignOnRequired(*id));
        }
        Ok(Actor::person(*id, *role, self.id, self.email.clone()))
    }
}

impl ControlPlane {
    pub async fn identity(&self, actor: &Actor) -> Result<Identity> {
        let organization = sqlx::query_as!(Organization, "select id, name from organizations")
            .fetch_one(&mut *self.authorize(actor, Action::ReadOwn).await?)
            .await?;
        Ok(Identity {
            user_id: actor.user,
            email: actor.email.clone(),
            role: actor.role,
            organization,
            gateway_url: self.settings.gateway_url.clone(),
        })
    }

    /// The one joined last comes first.
    pub async fn memberships(&self, person: &Person) -> Result<Vec<Membership>> {
        // A password says nothing of whether the provider still has someone in a group. With no other way back, an admin stays one.
        let rows = sqlx::query!(
            r#"select o.id, o.name, case
                          when p.groups_claim is null or exists (select from own_identities where (org_id, user_id) = (o.id, $1) and vouched_until > now())
                              or exists (select from sign_ons where token_hash = $3 and org_id = o.id and until > now() and is_emergency)
                              or m.role = 'admin' and not exists (
                                  select from memberships a join users u on u.id = a.user_id where a.org_id = o.id and a.role = 'admin'
                                    and u.home_org is null and role_without_claim(o.id, a.user_id, coalesce(a.own_role, a.role)) = 'admin'
                              ) then m.role
                          else role_without_claim(o.id, $1, coalesce(m.own_role, m.role))
                      end as "role!",
                      coalesce(vouched_until(o.id, $1, $2) <= now(), false) as "is_lapsed!", p.tested_at is not null as "has_provider!",
                      coalesce(access_until(o.id, $1, $2) <= now(), false) as "have_clients_lapsed!",
                      coalesce(p.is_required, false) and not exists (
                          select from sign_ons where token_hash = $3 and org_id = o.id and until > now() and (not is_emergency or m.role = 'admin')
                      ) as "needs_sign_on!"
               from memberships m join organizations o on o.id = m.org_id left join own_providers p on p.org_id = o.id
               where m.user_id = $1 and coalesce(o.id = $4, true) order by m.created_at desc"#,
            person.id.0,
            self.settings.has_passwords,
            &person.session.0,
            person.scope.map(|org| org.0),
        );
        let rows = rows.fetch_all(self.database.across_tenants()).await?;
        rows.into_iter()
            .map(|row| {
                Ok(Membership {
                    id: row.id.into(),
                    name: row.name,
                    role: row.role.parse()?,
                    is_lapsed: row.is_lapsed,
                    needs_sign_on: row.needs_sign_on,
                    clients_need_sign_on: row.needs_sign_on
                        || row.have_clients_lapsed && !row.is_lapsed,
                    has_provider: row.has_provider,
                })
            })
            .collect()
    }

    pub async fn create_organization(
        &self,
        person: &Person,
        request: OrganizationName,
    ) -> Result<Membership> {
        person.require_own_account()?;
        self.settings.sign_up.check(&person.email)?;
        let name = input::name("name", &request.name)?;
        self.throttle(&format!("organizations {}", person.id), 86_400, ORGANIZATIONS_A_DAY).await?;
        let mut db = self.database.across_tenants().begin().await?;
        let actor = found(
            &mut db,
            &self.settings.audit_keys,
            name,
            (person.id, &person.email),
            Role::Admin,
        )
        .await?;
        db.commit().await?;
        Ok(Membership {
            id: actor.org,
            name: name.to_owned(),
            role: actor.role,
            is_lapsed: false,
            needs_sign_on: false,
            clients_need_sign_on: false,
            has_provider: false,
        })
    }

    pub async fn rename_organization(
        &self,
        actor: &Actor,
        request: OrganizationName,
    ) -> Result<Organization> {
        let mut change = self.change(actor, Action::ManageOrganization).await?;
        let name = input::name("name", &request.name)?;
        sqlx::query!("update organizations set name = $1", name).execute(change.db()).await?;
        let deed = Deed::new(
            "organization.renamed",
            actor.org.0,
            format!("Renamed the organization to {name}"),
        );
        Ok(change.commit(deed, Organization { id: actor.org, name: name.to_owned() }).await?.value)
    }
}
