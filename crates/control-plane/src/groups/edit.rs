//! Making, editing and deleting a group.

use serde::Deserialize;
use sqlx::PgConnection;
use toolgate_core::ids::{self, GroupId, OrgId, UserId};
use utoipa::{IntoParams, ToSchema};
use uuid::Uuid;

use super::people::{Move, follow_groups, move_people};
use super::rules::require_no_rule_lifted;
use super::view::{Group, load_group};
use crate::accounts::{Keeper, WayBack};
use crate::change::Deed;
use crate::quota::Quota;
use crate::{Action, Actor, ControlPlane, Error, Result, Role, Saved, input};

#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewGroup {
    pub name: String,
    #[serde(default)]
    pub members: Vec<UserId>,
    /// Its people get at least this role.
    pub role: Option<Role>,
}

/// What is left out stays as it is.
#[derive(Debug, Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct GroupEdit {
    /// Policies name a group, so they have to follow.
    pub name: Option<String>,
    /// Replaces its people.
    pub members: Option<Vec<UserId>>,
    pub add: Option<Vec<UserId>>,
    pub remove: Option<Vec<UserId>>,
    /// Null gives none.
    #[serde(default, deserialize_with = "input::nullable")]
    #[schema(value_type = Option<Role>)]
    pub role: Option<Option<Role>>,
    /// It takes true to rename a group whose people a policy restricts by that name.
    #[serde(default)]
    pub confirm: bool,
}

#[derive(Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct GroupDeletion {
    /// It takes true to delete a group whose people a policy restricts.
    #[serde(default)]
    pub confirm: bool,
}

fn name_taken(error: sqlx::Error, name: &str) -> Error {
    match error.as_database_error().is_some_and(|error| error.is_unique_violation()) {
        true => Error::Taken(format!("There is already a group named {name}.")),
        false => error.into(),
    }
}

async fn people_in(db: &mut PgConnection, id: GroupId) -> Result<Vec<Uuid>> {
    Ok(sqlx::query_scalar!("select user_id from group_members where group_id = $1", id.0)
        .fetch_all(db)
        .await?)
}

/// Fails unless each is a member.
async fn require_members(
    db: &mut PgConnection,
    field: &'static str,
    people: &[UserId],
) -> Result<Vec<Uuid>> {
    let ids = Vec::from_iter(people.iter().map(|id| id.0));
    let finding = sqlx::query_scalar!(
        r#"select id as "id!" from unnest($1::uuid[]) id where not exists (select from memberships where user_id = id) limit 1"#,
        &ids
    );
    match finding.fetch_optional(db).await? {
        Some(stranger) => {
            Err(Error::invalid(field, format!("{stranger} is not a member of the organization.")))
        }
        None => Ok(ids),
    }
}

pub(crate) async fn insert_group(
    db: &mut PgConnection,
    org: OrgId,
    name: &str,
    kept_by: Keeper,
) -> Result<GroupId> {
    let id: GroupId = ids::generate();
    let inserting = sqlx::query!(
        "insert into groups (id, org_id, name, kept_by) values ($1, $2, $3, $4)",
        id.0,
        org.0,
        name,
        kept_by.as_str()
    );
    inserting.execute(&mut *db).await.map_err(|error| name_taken(error, name))?;
    Quota::Groups.check(db).await?;
    Ok(id)
}

/// True if that is a change.
pub(crate) async fn rename_group(
    db: &mut PgConnection,
    org: OrgId,
    id: GroupId,
    name: &str,
) -> Result<bool> {
    let renaming =
        sqlx::query!("update groups set name = $2 where id = $1 and name <> $2", id.0, name);
    let is_changed =
        renaming.execute(&mut *db).await.map_err(|error| name_taken(error, name))?.rows_affected()
            > 0;
    if is_changed {
        let people = people_in(db, id).await?;
        follow_groups(db, org, &people).await?;
    }
    Ok(is_changed)
}

async fn give_role(
    db: &mut PgConnection,
    org: OrgId,
    id: GroupId,
    role: Option<Role>,
) -> Result<String> {
    let role = role.filter(|role| *role > Role::Member);
    sqlx::query!("update groups set role = $2 where id = $1", id.0, role.map(Role::as_str))
        .execute(&mut *db)
        .await?;
    let people = people_in(db, id).await?;
    follow_groups(db, org, &people).await?;
    Ok(role.map_or("; it gives no role".to_owned(), |role| {
        format!("; it gives the role {}", role.in_words())
    }))
}

/// A team URL that was open only to it is then open to nobody.
async fn remove_group(db: &mut PgConnection, org: OrgId, id: GroupId) -> Result<Deed> {
    let people = people_in(db, id).await?;
    let deleting = sqlx::query_scalar!(
        "with listed as (update grants set groups = array_remove(groups, $1) where $1 = any(groups)) delete from groups where id = $1 returning name",
        id.0
    );
    let name = deleting.fetch_optional(&mut *db).await?.ok_or(Error::NotFound("group"))?;
    follow_groups(db, org, &people).await?;
    Ok(Deed::new("group.deleted", id.0, format!("Deleted the group {name}")))
}

impl ControlPlane {
    pub async fn create_group(&self, actor: &Actor, new: NewGroup) -> Result<Saved<Group>> {
        let mut change = self.change(actor, Action::ManagePeople).await?;
        let name = input::name("name", &new.name)?;
        let people = require_members(change.db(), "members", &new.members).await?;
        let id = insert_group(change.db(), actor.org, name, Keeper::Admins).await?;
        let mut summary = format!("Made the group {name}");
        summary += &move_people(change.db(), actor.org, id, vec![Move::Add(people)]).await?;
        if new.role.is_some() {
            summary += &give_role(change.db(), actor.org, id, new.role).await?;
        }
        change.publish_queued();
        let group = load_group(change.db(), id).await?;
        change.commit(Deed::new("group.created", id.0, summary), group).await
    }

    pub async fn edit_group(
        &self,
        actor: &Actor,
        id: GroupId,
        edit: GroupEdit,
    ) -> Result<Saved<Group>> {
        if let Some(name) = edit.name.as_deref().filter(|_| !edit.confirm) {
            require_no_rule_lifted(self, actor, id, Some(name.trim())).await?;
        }
        let mut change = self.revocation(actor, Action::ManagePeople).await?;
        let before = load_group(change.db(), id).await?.summary;
        let name = input::optional_name("name", &edit.name)?.filter(|name| *name != before.name);
        let mut moves = Vec::new();
        if let Some(people) = &edit.members {
            moves.push(Move::Replace(require_members(change.db(), "members", people).await?));
        }
        if let Some(people) = &edit.add {
            moves.push(Move::Add(require_members(change.db(), "add", people).await?));
        }
        if before.kept_by != Keeper::Admins && (name.is_some() || !moves.is_empty()) {
            return Err(Error::Conflict(
                "The identity provider keeps this group's name and people, so change them there."
                    .to_owned(),
            ));
        }
        // A provider that took the group over never removes those whom it didn't add.
        moves.extend(
            edit.remove.map(|people| Move::Remove(people.into_iter().map(|id| id.0).collect())),
        );
        let way_back = WayBack::find(change.db()).await?;
        let mut summary = format!("Edited the group {}", before.name);
        if let Some(name) = name {
            rename_group(change.db(), actor.org, id, name).await?;
            summary += &format!("; renamed it to {name}");
        }
        summary += &move_people(change.db(), actor.org, id, moves).await?;
        if let Some(role) = edit.role {
            summary += &give_role(change.db(), actor.org, id, role).await?;
        }
        way_back.keep(change.db()).await?;
        let group = load_group(change.db(), id).await?;
        change.commit(Deed::new("group.edited", id.0, summary), group).await
    }

    pub async fn delete_group(
        &self,
        actor: &Actor,
        id: GroupId,
        GroupDeletion { confirm }: GroupDeletion,
    ) -> Result<Saved<()>> {
        if !confirm {
            require_no_rule_lifted(self, actor, id, None).await?;
        }
        let mut change = self.revocation(actor, Action::ManagePeople).await?;
        let way_back = WayBack::find(change.db()).await?;
        let deed = remove_group(change.db(), actor.org, id).await?;
        way_back.keep(change.db()).await?;
        change.commit(deed, ()).await
    }
}
