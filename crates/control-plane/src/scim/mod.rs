//! SCIM 2.0 (RFC 7643 and 7644), by which an identity provider keeps an organization's people and
//! groups. An `Invalid` error's field is its `scimType`.

mod filter;
mod groups;
mod patch;
mod query;
mod schema;
mod tokens;
mod users;

pub use query::{Projection, Search};
pub use schema::Kind;
use serde_json::Value;
pub use tokens::{IssuedScimToken, NewScimToken, ScimToken};
use uuid::Uuid;

use self::filter::Criteria;
use self::patch::Operation;
use crate::{Actor, ControlPlane, Error, Result};

fn parse_id(kind: Kind, id: &str) -> Result<Uuid> {
    id.parse().map_err(|_| Error::NotFound(kind.noun()))
}

impl ControlPlane {
    pub fn scim_url(&self) -> String {
        format!("{}/scim/v2", self.settings.public_url)
    }

    /// One page of those that match, and how many do.
    async fn scim_find(
        &self,
        actor: &Actor,
        kind: Kind,
        criteria: &Criteria,
        search: &Search,
    ) -> Result<(Vec<Value>, i64)> {
        let (mut found, total) = match kind {
            Kind::User => self.find_scim_users(actor, criteria, search).await?,
            Kind::Group => self.find_scim_groups(actor, criteria, search).await?,
        };
        for resource in &mut found {
            kind.complete(resource, &self.scim_url());
            search.projection.apply(resource);
        }
        Ok((found, total))
    }

    /// With several kinds, each follows the one before, and one that the filter doesn't fit has no match.
    pub async fn scim_search(
        &self,
        actor: &Actor,
        kinds: &[Kind],
        search: &Search,
    ) -> Result<Value> {
        let criteria = Vec::from_iter(
            kinds.iter().map(|kind| Criteria::parse(*kind, search.filter.as_deref())),
        );
        let fits_any = criteria.iter().any(Result::is_ok);
        let (mut found, mut total) = (Vec::new(), 0);
        for (kind, criteria) in
            kinds.iter().zip(criteria).filter(|(_, criteria)| criteria.is_ok() || !fits_any)
        {
            let rest = Search {
                start_index: Some(search.offset() - total + 1),
                count: Some(search.limit() - found.len() as i64),
                projection: search.projection.clone(),
                filter: None,
            };
            let (page, matches) = self.scim_find(actor, *kind, &criteria?, &rest).await?;
            found.extend(page);
            total += matches;
        }
        Ok(schema::list_response(found, total, search.offset() + 1))
    }

    pub async fn scim_get(
        &self,
        actor: &Actor,
        kind: Kind,
        id: &str,
        projection: Projection,
    ) -> Result<Value> {
        let criteria = Criteria { id: Some(parse_id(kind, id)?), ..Criteria::default() };
        let search = Search { projection, ..Search::default() };
        self.scim_find(actor, kind, &criteria, &search)
            .await?
            .0
            .pop()
            .ok_or(Error::NotFound(kind.noun()))
    }

    /// Gives the resource as it now is. Its `id` is always among what is shown.
    pub async fn scim_create(
        &self,
        actor: &Actor,
        kind: Kind,
        resource: Value,
        projection: Projection,
    ) -> Result<Value> {
        let resource = kind.read(resource)?;
        if kind == Kind::Group {
            let id = self.create_scim_group(actor, resource).await?;
            return self.scim_get(actor, kind, &id.to_string(), projection).await;
        }
        let mut user = self.create_scim_user(actor, resource).await?;
        kind.complete(&mut user, &self.scim_url());
        projection.apply(&mut user);
        Ok(user)
    }

    pub async fn scim_replace(
        &self,
        actor: &Actor,
        kind: Kind,
        id: &str,
        resource: Value,
    ) -> Result<()> {
        let resource = kind.read(resource)?;
        match kind {
            Kind::User => {
                self.update_scim_user(actor, parse_id(kind, id)?, |before| {
                    Ok(users::replacing(before, resource))
                })
                .await
            }
            Kind::Group => {
                self.replace_scim_group(actor, parse_id(kind, id)?.into(), resource).await
            }
        }
    }

    pub async fn scim_patch(
        &self,
        actor: &Actor,
        kind: Kind,
        id: &str,
        request: Value,
    ) -> Result<()> {
        let operations = Operation::read_all(request)?;
        match kind {
            Kind::User => {
                self.update_scim_user(actor, parse_id(kind, id)?, |before| {
                    patch::apply(kind, before, &operations)
                })
                .await
            }
            Kind::Group => {
                self.patch_scim_group(actor, parse_id(kind, id)?.into(), operations).await
            }
        }
    }

    pub async fn scim_delete(&self, actor: &Actor, kind: Kind, id: &str) -> Result<()> {
        match kind {
            Kind::User => self.delete_scim_user(actor, parse_id(kind, id)?).await,
            Kind::Group => {
                // A provider has no way to confirm.
                let deletion = crate::groups::GroupDeletion { confirm: true };
                enforced(
                    self.delete_group(actor, parse_id(kind, id)?.into(), deletion).await?.enforced,
                )
            }
        }
    }
}

/// SCIM can't say "saved, but not enforced", so the provider is asked to send it again.
fn enforced(is_enforced: bool) -> Result<()> {
    if is_enforced {
        Ok(())
    } else {
        Err(Error::Unavailable(
            "The ledger",
            "a change by SCIM is saved, but not yet enforced".into(),
        ))
    }
}
