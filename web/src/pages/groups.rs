//! Groups, and who is in each.

use serde::Deserialize;
use toolgate_control_plane::accounts::{self, MemberFilter};
use toolgate_control_plane::groups::{GroupDeletion, GroupEdit, GroupSummary, NewGroup};
use toolgate_control_plane::{Action, Page, Role};
use toolgate_core::ids::{GroupId, UserId};

use super::Paging;
use crate::failure::Reply;
use crate::input::{Form, Id, Query};
use crate::visitor::Member;

#[derive(Deserialize)]
pub struct Terms {
    /// Absent where the provider keeps it.
    name: Option<String>,
    role: Option<Role>,
    #[serde(default)]
    confirm: bool,
}

#[derive(Deserialize)]
pub struct Moves {
    /// Addresses to add.
    #[serde(default)]
    people: String,
    remove: Option<UserId>,
}

pub async fn list(
    member: Member,
    Query(paging): Query<Paging>,
    Query(filter): Query<MemberFilter>,
) -> Reply {
    let wanted = filter.q.unwrap_or_default().trim().to_lowercase();
    let all = member.plane.group_summaries(&member.actor).await?.into_iter();
    let groups =
        paging.request().of(all.filter(|group| group.name.to_lowercase().contains(&wanted)))?;
    page!("app/groups.html", member.frame("Groups"), groups: Page<GroupSummary>)
}

pub async fn create(member: Member, Form(Terms { name, role, .. }): Form<Terms>) -> Reply {
    let saved = member
        .plane
        .create_group(
            &member.actor,
            NewGroup { name: name.unwrap_or_default(), members: Vec::new(), role },
        )
        .await?;
    member.saved(
        &saved,
        &format!("/groups/{}", saved.value.summary.id),
        "The group is made. Add its people.",
    )
}

pub async fn show(
    member: Member,
    Id(id): Id<GroupId>,
    Query(paging): Query<Paging>,
    Query(filter): Query<MemberFilter>,
) -> Reply {
    let group = member.plane.group(&member.actor, id).await?.summary;
    let people = member
        .plane
        .list_members(
            &member.actor,
            &MemberFilter { group_id: Some(id), ..filter },
            &paging.request(),
        )
        .await?;
    page!("app/group.html", member.frame(&group.name), group: GroupSummary, people: Page<accounts::Member>)
}

async fn apply(member: &Member, id: GroupId, edit: GroupEdit) -> Reply {
    let saved = member.plane.edit_group(&member.actor, id, edit).await?;
    member.saved(
        &saved,
        &format!("/groups/{id}"),
        "The group is saved, and the next call obeys it.",
    )
}

pub async fn edit(
    member: Member,
    Id(id): Id<GroupId>,
    Form(Terms { name, role, confirm }): Form<Terms>,
) -> Reply {
    apply(&member, id, GroupEdit { name, role: Some(role), confirm, ..GroupEdit::default() }).await
}

pub async fn move_people(
    member: Member,
    Id(id): Id<GroupId>,
    Form(Moves { people, remove }): Form<Moves>,
) -> Reply {
    member.actor.require(Action::ManagePeople)?;
    let add = member.plane.members_named(&member.actor, &people).await?;
    let add = (!add.is_empty()).then_some(add);
    apply(&member, id, GroupEdit { add, remove: remove.map(|id| vec![id]), ..GroupEdit::default() })
        .await
}

pub async fn delete(
    member: Member,
    Id(id): Id<GroupId>,
    Form(deletion): Form<GroupDeletion>,
) -> Reply {
    member.saved(
        &member.plane.delete_group(&member.actor, id, deletion).await?,
        "/groups",
        "The group is deleted.",
    )
}
