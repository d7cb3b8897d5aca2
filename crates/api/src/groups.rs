//! Groups of people.

use axum::Json;
use axum::extract::State;
use toolgate_control_plane::groups::{Group, GroupDeletion, GroupEdit, NewGroup};
use toolgate_control_plane::{ControlPlane, Page, PageRequest, Saved};
use toolgate_core::ids::GroupId;
use utoipa_axum::routes;

use crate::Routes;
use crate::extract::{Body, Caller, Path, Query};
use crate::reply::{Deleted, Reply, StatusReply, changed, created, deleted};

pub(crate) fn routes() -> Routes {
    Routes::new().routes(routes!(list_groups, create_group)).routes(routes!(
        get_group,
        edit_group,
        delete_group
    ))
}

/// List groups.
#[utoipa::path(get, path = "/groups", tag = "Groups", params(PageRequest), responses((status = 200, body = Page<Group>)))]
async fn list_groups(
    State(plane): State<ControlPlane>,
    Caller(actor): Caller,
    Query(page): Query<PageRequest>,
) -> Reply<Page<Group>> {
    Ok(Json(plane.list_groups(&actor, &page).await?))
}

/// Make a group.
#[utoipa::path(post, path = "/groups", tag = "Groups", request_body = NewGroup, responses((status = 201, body = Saved<Group>)))]
async fn create_group(
    State(plane): State<ControlPlane>,
    Caller(actor): Caller,
    Body(body): Body<NewGroup>,
) -> StatusReply<Saved<Group>> {
    created(plane.create_group(&actor, body).await?)
}

/// Get a group.
#[utoipa::path(get, path = "/groups/{id}", tag = "Groups", params(("id" = GroupId, Path)), responses((status = 200, body = Group)))]
async fn get_group(
    State(plane): State<ControlPlane>,
    Caller(actor): Caller,
    Path(id): Path<GroupId>,
) -> Reply<Group> {
    Ok(Json(plane.group(&actor, id).await?))
}

/// Change a group's name, people or role.
///
/// Someone who is taken out loses their clients on the team URLs that were open to them only through it.
#[utoipa::path(
    patch, path = "/groups/{id}", tag = "Groups", params(("id" = GroupId, Path)), request_body = GroupEdit,
    responses((status = 200, body = Saved<Group>)),
)]
async fn edit_group(
    State(plane): State<ControlPlane>,
    Caller(actor): Caller,
    Path(id): Path<GroupId>,
    Body(body): Body<GroupEdit>,
) -> StatusReply<Saved<Group>> {
    changed(plane.edit_group(&actor, id, body).await?)
}

/// Delete a group.
#[utoipa::path(delete, path = "/groups/{id}", tag = "Groups", params(("id" = GroupId, Path), GroupDeletion), responses((status = 204)))]
async fn delete_group(
    State(plane): State<ControlPlane>,
    Caller(actor): Caller,
    Path(id): Path<GroupId>,
    Query(deletion): Query<GroupDeletion>,
) -> Deleted {
    deleted(plane.delete_group(&actor, id, deletion).await?)
}
