//! Users. An active one is a member. One whose address is no member's exists in this organization
//! alone, so a provider can neither reach an account that it has only named, nor learn that there is one.

use serde_json::{Value, json};
use sqlx::PgConnection;
use toolgate_core::ids::{OrgId, UserId};
use uuid::Uuid;

use super::enforced;
use super::filter::Criteria;
use super::query::Search;
use super::schema::bad_value;
use crate::accounts::{add_local_person, change_address, email, member_becoming, set_membership};
use crate::change::{Change, Deed};
use crate::oauth::review_passes;
use crate::quota::Quota;
use crate::{Action, Actor, ControlPlane, Error, Result, Role};

const ATTRIBUTES_BYTES: usize = 16 << 10;

struct Entry {
    id: Uuid,
    user_id: Uuid,
    email: String,
    user_name: String,
    attributes: Option<String>,
    is_active: bool,
}

impl Entry {
    async fn load(db: &mut PgConnection, id: Uuid) -> Result<Self> {
        let loading = sqlx::query_as!(
            Self,
            r#"select id, user_id, email, user_name, attributes, exists (select from memberships where user_id = d.user_id) as "is_active!" from directory d where id = $1"#,
            id
        );
        loading.fetch_optional(db).await?.ok_or(Error::NotFound("user"))
    }

    fn resource(&self) -> Result<Value> {
        let mut resource = match &self.attributes {
            Some(json) => serde_json::from_str(json)?,
            None => {
                json!({"userName": self.user_name, "emails": [{"value": self.email, "type": "work", "primary": true}], "active": true})
            }
        };
        // An admin may have removed or invited them since. It is unassigned only after a `remove`, which changes no access.
        if !resource["active"].is_null() {
            resource["active"] = self.is_active.into();
        }
        Ok(resource)
    }
}

fn user_name(resource: &Value) -> &str {
    resource["userName"].as_str().unwrap_or_default().trim()
}

/// What the person may go by here, best first.
fn addresses(resource: &Value) -> Vec<String> {
    let mut emails = Vec::from_iter(resource["emails"].as_array().into_iter().flatten());
    emails.sort_by_key(|item| (item["primary"] != true, item["type"] != "work"));
    let best = emails.into_iter().find_map(|item| email(item["value"].as_str()?).ok());
    best.into_iter().chain([user_name(resource).to_lowercase()]).collect()
}

/// Leaving `active` out reactivates nobody.
pub(super) fn replacing(before: Value, mut resource: Value) -> Value {
    if resource["active"].is_null() && !before["active"].is_null() {
        resource["active"] = before["active"].clone();
    }
    resource
}

/// Gives its `meta`.
async fn store(
    db: &mut PgConnection,
    org: OrgId,
    entry: &Entry,
    resource: &Value,
) -> Result<Value> {
    let attributes = resource.to_string();
    if attributes.len() > ATTRIBUTES_BYTES {
        return Err(bad_value(format!("The user is over the limit of {ATTRIBUTES_BYTES} bytes.")));
    }
    let storing = sqlx::query!(
        "insert into directory (org_id, id, user_id, email, user_name, external_id, attributes) values ($1, $2, $3, $4, $5, $6, $7)
         on conflict (org_id, id) do update set user_name = $5, external_id = $6, attributes = $7, updated_at = now()
         returning created_at, updated_at",
        org.0,
        entry.id,
        entry.user_id,
        entry.email,
        user_name(resource),
        resource["externalId"].as_str(),
        attributes,
    );
    let row = storing.fetch_one(db).await.map_err(|error| match error.as_database_error() {
        Some(cause) if cause.is_unique_violation() => taken(resource),
        _ => error.into(),
    })?;
    Ok(json!({"created": row.created_at, "lastModified": row.updated_at}))
}

fn taken(resource: &Value) -> Error {
    Error::Taken(format!("There is already a user named {}.", user_name(resource)))
}

/// One to any of their names, old or new, would undo a deactivation.
async fn withdraw_invitations(db: &mut PgConnection, entry: &Entry) -> Result<()> {
    let deleting = sqlx::query!(
        "delete from invitations where email in ($2, lower($3)) or email in (select unnest(array[email, user_key]) from directory where id = $1)",
        entry.id,
        entry.email,
        entry.user_name,
    );
    Ok(deleting.execute(db).await.map(drop)?)
}

/// Gives the end of a line for the activity log.
async fn deactivate(db: &mut PgConnection, org: OrgId, entry: &Entry) -> Result<String> {
    let user = UserId(entry.user_id);
    member_becoming(db, user, None).await?;
    withdraw_invitations(db, entry).await?;
    set_membership(db, org, user, None, None).await?;
    let counting = sqlx::query_scalar!(
        r#"select count(*) as "count!" from grants where issued_by = $1 and token_hash is not null and revoked_at is null and coalesce(expires_at > now(), true)"#,
        user.0
    );
    Ok(match counting.fetch_one(db).await? {
        0 => String::new(),
        count => format!(". Tokens that they were shown and that still work: {count}"),
    })
}

/// Gives the resource, with its `id` and `meta`.
async fn save(
    mut change: Change<'_>,
    entry: &Entry,
    mut resource: Value,
    is_new: bool,
) -> Result<Value> {
    let org = change.org();
    let user = UserId(entry.user_id);
    resource["meta"] = store(change.db(), org, entry, &resource).await?;
    resource["id"] = json!(entry.id);
    if let Some(address) =
        addresses(&resource).first().filter(|address| **address != entry.email && !is_new)
    {
        change_address(change.db(), org, user, address).await?;
    }
    let before = entry.resource()?;
    let is_renamed = entry.attributes.is_some() && addresses(&before) != addresses(&resource);
    if is_renamed || (is_new && resource["active"] == false) {
        withdraw_invitations(change.db(), entry).await?;
    }
    // Someone who is hired again may have a new account at the provider.
    let has_new_id = [&before, &resource].iter().all(|own| own["externalId"].is_string())
        && before["externalId"] != resource["externalId"];
    if has_new_id {
        // Someone whom the provider brought is linked again by signing in. Anyone else would have to do it by hand.
        sqlx::query!("delete from own_identities i using users u where u.id = $1 and i.user_id = $1 and ($2 or home_org is not null)", user.0, !entry.is_active)
            .execute(change.db())
            .await?;
    }
    let who = &entry.email;
    let (action, summary) =
        match (entry.is_active, resource["active"].as_bool().unwrap_or(entry.is_active)) {
            (true, false) => (
                "member.removed",
                format!("Deactivated {who}{}", deactivate(change.db(), org, entry).await?),
            ),
            (false, true) => {
                set_membership(change.db(), org, user, Some(Role::Member), None).await?;
                ("member.joined", format!("{} {who}", if is_new { "Added" } else { "Reactivated" }))
            }
            _ => {
                review_passes(change.db(), org, &[user.0]).await?;
                ("member.updated", format!("Updated {who}"))
            }
        };
    if !is_new {
        change.publish_queued();
    }
    enforced(change.commit(Deed::new(action, user.0, summary), ()).await?.enforced)
        .map(|()| resource)
}

impl ControlPlane {
    pub(super) async fn find_scim_users(
        &self,
        actor: &Actor,
        criteria: &Criteria,
        search: &Search,
    ) -> Result<(Vec<Value>, i64)> {
        let mut db = self.authorize(actor, Action::ManagePeople).await?;
        // Which index serves depends on the filter.
        sqlx::query!("set local plan_cache_mode = force_custom_plan").execute(&mut *db).await?;
        let finding = sqlx::query!(
            r#"with found as not materialized (
                   select * from directory where ($1::uuid is null or id = $1) and ($2::text is null or user_key = lower($2))
                     and ($3::text is null or external_id = $3) and ($4::text is null or email = $4)
                     and ($5::text is null or lower(attributes::json ->> 'displayName') = lower($5))
               )
               select total as "total!", id as "id?", user_id as "user_id?", email as "email?", user_name as "user_name?", attributes,
                      created_at as "created_at?", updated_at as "updated_at?", exists (select from memberships where user_id = page.user_id) as "is_active!"
               from (select count(*) from found) counted (total) left join (select * from found order by id offset $6 limit $7) page on true order by id"#,
            criteria.id,
            criteria.key,
            criteria.external_id,
            criteria.email,
            criteria.display_name,
            search.offset(),
            search.limit(),
        );
        let rows = finding.fetch_all(&mut *db).await?;
        let total = rows.first().map_or(0, |row| row.total);
        let resources = rows.into_iter().filter_map(|row| {
            let entry = Entry {
                id: row.id?,
                user_id: row.user_id?,
                email: row.email?,
                user_name: row.user_name?,
                attributes: row.attributes,
                is_active: row.is_active,
            };
            Some(entry.resource().map(|mut resource| {
                resource["id"] = json!(entry.id);
                resource["meta"] =
                    json!({"created": row.created_at, "lastModified": row.updated_at});
                resource
            }))
        });
        Ok((resources.collect::<Result<_>>()?, total))
    }

    /// A member whom the provider hasn't kept so far becomes this user.
    pub(super) async fn create_scim_user(
        &self,
        actor: &Actor,
        mut resource: Value,
    ) -> Result<Value> {
        let mut change = self.change(actor, Action::ManagePeople).await?;
        resource["active"] = resource["active"].as_bool().unwrap_or(true).into();
        let addresses = addresses(&resource);
        // One look for each address: with `any`, a plan made while the directory was small reads all of it.
        let finding = sqlx::query!(
            r#"select id, email, attributes is not null as "is_kept!"
               from unnest($1::text[]) with ordinality as given (address, place), lateral (select * from directory where email = address limit 1) known
               order by place"#,
            &addresses
        );
        let known = finding.fetch_all(change.db()).await?;
        if let Some(member) = known.iter().find(|known| !known.is_kept) {
            let entry = Entry::load(change.db(), member.id).await?;
            return save(change, &entry, resource, false).await;
        }
        let free =
            addresses.into_iter().find(|address| known.iter().all(|known| known.email != *address));
        let email = free.ok_or_else(|| taken(&resource))?;
        // Each person and invitation has a line in the activity log, so a first sync is spared counting them.
        let lines = sqlx::query_scalar!("select seq from log_heads where log = 'activity'");
        let most = Quota::Invitations.most();
        if lines.fetch_one(change.db()).await? as usize >= most / 4 * 3
            && Quota::Invitations.used(change.db()).await? >= most
        {
            return Err(Quota::Invitations.reached());
        }
        let id = add_local_person(change.db(), actor.org, &email).await?.0;
        let entry = Entry {
            id,
            user_id: id,
            email,
            user_name: String::new(),
            attributes: None,
            is_active: false,
        };
        save(change, &entry, resource, true).await
    }

    pub(super) async fn update_scim_user(
        &self,
        actor: &Actor,
        id: Uuid,
        edit: impl FnOnce(Value) -> Result<Value>,
    ) -> Result<()> {
        let mut change = self.revocation(actor, Action::ManagePeople).await?;
        let entry = Entry::load(change.db(), id).await?;
        let before = entry.resource()?;
        let resource = edit(before.clone())?;
        // A provider repeats a request that failed, and sends many that change nothing.
        if entry.attributes.is_some() && resource == before {
            return enforced(change.commit_routine(None).await?);
        }
        save(change, &entry, resource, false).await.map(drop)
    }

    pub(super) async fn delete_scim_user(&self, actor: &Actor, id: Uuid) -> Result<()> {
        let mut change = self.revocation(actor, Action::ManagePeople).await?;
        let entry = Entry::load(change.db(), id).await?;
        let rest = if entry.is_active {
            deactivate(change.db(), actor.org, &entry).await?
        } else {
            String::new()
        };
        let Entry { user_id, email, .. } = entry;
        sqlx::query!(
            "with grouped as (delete from group_members where user_id = $1), unlinked as (delete from own_identities where user_id = $1)
             delete from directory where user_id = $1",
            user_id
        )
        .execute(change.db())
        .await?;
        enforced(
            change
                .commit(Deed::new("member.removed", user_id, format!("Removed {email}{rest}")), ())
                .await?
                .enforced,
        )
    }
}
