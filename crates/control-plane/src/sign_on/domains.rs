//! Mail domains. Each belongs to one organization, once a DNS record proves it or the operator says so.

use serde::{Deserialize, Serialize};
use sqlx::PgConnection;
use toolgate_core::clock::DateTime;
use toolgate_core::ids::{self, DomainId, OrgId};
use toolgate_core::text::printable;
use toolgate_core::token::random_secret;
use utoipa::ToSchema;
use uuid::Uuid;

use crate::change::Deed;
use crate::quota::Quota;
use crate::{Action, Actor, ControlPlane, Error, Page, PageRequest, Result};

const LOOKUPS_A_MINUTE: u32 = 30;

#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewDomain {
    /// Such as `example.com`. It doesn't cover its subdomains.
    pub name: String,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Domain {
    pub id: DomainId,
    pub name: String,
    /// Where the TXT record that proves it goes, and what that holds.
    pub record_name: String,
    pub record_value: String,
    pub verified_at: Option<DateTime>,
}

/// In ASCII, so that no two spellings can have different owners.
pub(super) fn domain_name(text: &str) -> Option<String> {
    let text = text.trim().trim_start_matches('@').trim_end_matches('.');
    let url::Host::Domain(name) = url::Host::parse(text).ok()? else { return None };
    let is_label = |label: &str| {
        (1..64).contains(&label.len())
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    };
    (name.len() <= 240 && name.contains('.') && name.split('.').all(is_label)).then_some(name)
}

async fn domains(
    db: &mut PgConnection,
    (from, to): (Uuid, Uuid),
    rows: i64,
) -> Result<Vec<Domain>> {
    let listing = sqlx::query_as!(
        Domain,
        r#"select id, name, '_toolgate.' || name as "record_name!", 'toolgate-verification=' || proof as "record_value!", verified_at
           from domains where id between $1 and $2 order by id desc limit $3"#,
        from,
        to,
        rows,
    );
    Ok(listing.fetch_all(db).await?)
}

async fn load_domain(db: &mut PgConnection, id: DomainId) -> Result<Domain> {
    domains(db, (id.0, id.0), 1).await?.pop().ok_or(Error::NotFound("domain"))
}

impl ControlPlane {
    pub async fn list_domains(&self, actor: &Actor, page: &PageRequest) -> Result<Page<Domain>> {
        let mut db = self.authorize(actor, Action::ManageSignOn).await?;
        page.page(
            domains(&mut db, page.ids()?, page.rows()?).await?.into_iter().map(Ok),
            |domain| domain.id,
        )
    }

    /// Adding one again gives it as it is.
    pub async fn add_domain(&self, actor: &Actor, new: NewDomain) -> Result<Domain> {
        let mut change = self.change(actor, Action::ManageSignOn).await?;
        let name = domain_name(&new.name).ok_or_else(|| {
            Error::invalid("name", "`name` must be a mail domain, such as example.com.")
        })?;
        let adding = sqlx::query_scalar!(
            "insert into domains (id, org_id, name, proof) values ($1, $2, $3, $4) on conflict (org_id, name) do update set name = $3 returning id",
            ids::generate::<Uuid>(),
            actor.org.0,
            name,
            random_secret(),
        );
        let id = adding.fetch_one(change.db()).await?;
        Quota::Domains.check(change.db()).await?;
        let domain = load_domain(change.db(), id.into()).await?;
        Ok(change
            .commit(Deed::new("domain.added", id, format!("Added the mail domain {name}")), domain)
            .await?
            .value)
    }

    async fn mark_verified(&self, actor: &Actor, id: DomainId, how: &str) -> Result<Domain> {
        let mut change = self.change(actor, Action::ManageSignOn).await?;
        let marking = sqlx::query!(
            "update domains set verified_at = coalesce(verified_at, now()) where id = $1",
            id.0
        );
        marking.execute(change.db()).await.map_err(|error| match error.as_database_error() {
            Some(cause) if cause.is_unique_violation() => {
                Error::Taken("Another organization has this domain. It has to remove it first, or the operator can move it.".to_owned())
            }
            _ => error.into(),
        })?;
        let domain = load_domain(change.db(), id).await?;
        let summary = format!("Proved the mail domain {}, {how}", domain.name);
        Ok(change.commit(Deed::new("domain.verified", id.0, summary), domain).await?.value)
    }

    pub async fn verify_domain(&self, actor: &Actor, id: DomainId) -> Result<Domain> {
        let Domain { record_name, record_value, .. } =
            load_domain(&mut *self.authorize(actor, Action::ManageSignOn).await?, id).await?;
        self.throttle(&format!("domains {}", actor.org), 60, LOOKUPS_A_MINUTE).await?;
        let why = match toolgate_egress::dns::txt_records(&record_name, self.settings.dns_server)
            .await
        {
            Ok(found) if found.iter().any(|text| text.trim().trim_matches('"') == record_value) => {
                return self.mark_verified(actor, id, "by its DNS record").await;
            }
            Ok(found) if found.is_empty() => {
                "has no TXT record yet. A new one can take a while to spread".to_owned()
            }
            Ok(_) => "has a TXT record with another value".to_owned(),
            Err(error) => format!("could not be looked up: {}", printable(&error.to_string(), 200)),
        };
        Err(Error::Conflict(format!("`{record_name}` {why}.")))
    }

    /// For the operator, whose word also takes it from another organization.
    pub async fn assign_domain(&self, org: OrgId, name: String) -> Result<Domain> {
        let actor = Actor::system(org);
        let Domain { id, name, .. } = self.add_domain(&actor, NewDomain { name }).await?;
        let finding = sqlx::query!(
            "select id, org_id from domains where name = $1 and verified_at is not null and id <> $2",
            name,
            id.0
        );
        if let Some(other) = finding.fetch_optional(self.database.across_tenants()).await? {
            self.delete_domain(&Actor::system(other.org_id.into()), other.id.into()).await?;
        }
        self.mark_verified(&actor, id, "on the operator's word").await
    }

    pub async fn delete_domain(&self, actor: &Actor, id: DomainId) -> Result<()> {
        let mut change = self.change(actor, Action::ManageSignOn).await?;
        let deleting =
            sqlx::query_scalar!("delete from domains where id = $1 returning name", id.0);
        let name = deleting.fetch_optional(change.db()).await?.ok_or(Error::NotFound("domain"))?;
        let admins = sqlx::query!(
            "select from memberships join users on id = user_id where role = 'admin' and split_part(email, '@', 2) = $1 limit 1",
            name
        );
        if admins.fetch_optional(change.db()).await?.is_some() {
            super::own_provider::require_way_back(change.db()).await?;
        }
        change
            .commit(
                Deed::new("domain.deleted", id.0, format!("Removed the mail domain {name}")),
                (),
            )
            .await
            .map(drop)
    }

    /// The organization whose own provider signs in people with this address.
    pub async fn provider_for_address(&self, address: &str) -> Result<Option<OrgId>> {
        let Some(name) = address.rsplit_once('@').and_then(|(_, domain)| domain_name(domain))
        else {
            return Ok(None);
        };
        let finding = sqlx::query_scalar!(
            "select org_id from domains join own_providers using (org_id) where name = $1 and verified_at is not null and tested_at is not null",
            name
        );
        Ok(finding.fetch_optional(self.database.across_tenants()).await?.map(OrgId))
    }
}
