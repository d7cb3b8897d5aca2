//! Becoming a member, having a role, and leaving: what invitations, providers and admins all come to.

use sqlx::PgConnection;
use toolgate_core::ids::{self, OrgId, UserId};

use crate::connections::disconnect_unentitled;
use crate::oauth::review_passes;
use crate::publishing::{Subject, enqueue};
use crate::{Error, Result, Role};

/// Whose word an account joins on.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Introduction<'a> {
    Invitation,
    /// One of the operator's, which may know the person by another address than their account's.
    Provider {
        issuer: &'a str,
        has_same_address: bool,
    },
}

/// Nobody gets out of a pause by coming back as someone new.
pub(crate) async fn inherit_pause(db: &mut PgConnection, org: OrgId, user: UserId) -> Result<()> {
    sqlx::query!(
        "with paused as (
             insert into pauses select org_id, $2, kind, name, reason, paused_by, paused_at from pauses p
             where org_id = $1 and (select email from former_members where org_id = $1 and user_id = p.subject_id) = (select email from users where id = $2)
             limit 1 on conflict do nothing returning org_id
         ), raised as (update organizations set version = version + 1 where id in (table paused))
         insert into outbox (org_id, kind, subject_id) select org_id, 'organization', org_id from paused",
        org.0,
        user.0,
    )
    .execute(db)
    .await?;
    Ok(())
}

/// Someone who exists in this organization alone, and is not yet its member.
pub(crate) async fn add_local_person(
    db: &mut PgConnection,
    org: OrgId,
    email: &str,
) -> Result<UserId> {
    let id: UserId = ids::generate();
    sqlx::query!("insert into users (id, email, home_org) values ($1, $2, $3)", id.0, email, org.0)
        .execute(&mut *db)
        .await?;
    inherit_pause(db, org, id).await.map(|()| id)
}

/// Does nothing to an account of the person's own, or where someone else has the address.
pub(crate) async fn change_address(
    db: &mut PgConnection,
    org: OrgId,
    user: UserId,
    email: &str,
) -> Result<()> {
    sqlx::query!(
        "with changed as (
             update users set email = $3 where id = $2 and home_org = $1 and not exists (select from directory where org_id = $1 and email = $3) returning id
         ) update directory set email = $3 where org_id = $1 and user_id in (table changed)",
        org.0,
        user.0,
        email,
    )
    .execute(db)
    .await?;
    Ok(())
}

async fn end_membership(db: &mut PgConnection, org: OrgId, user: UserId) -> Result<()> {
    // Someone whom SCIM keeps may be reactivated, so their place in its groups stays.
    // Someone whom the provider brought stays linked to it, so they come back with their counts and marks.
    sqlx::query!(
        "with listed as (update grants set members = array_remove(members, $2) where org_id = $1 and token_hash is null and $2 = any(members)),
              remembered as (insert into former_members select $1, id, email from users where id = $2 on conflict (org_id, user_id) do update set email = excluded.email),
              invited as (delete from invitations where org_id = $1 and email = (select email from users where id = $2)),
              forgotten as (delete from directory where org_id = $1 and user_id = $2 and attributes is null returning user_id),
              unlinked as (
                  delete from own_identities where org_id = $1 and user_id in (table forgotten) and exists (select from users where id = $2 and home_org is null)
              ),
              grouped as (
                  delete from group_members m using groups g
                  where m.org_id = $1 and m.user_id = $2 and g.id = m.group_id and (g.kept_by <> 'scim' or exists (table forgotten))
              )
         delete from memberships where org_id = $1 and user_id = $2",
        org.0,
        user.0,
    )
    .execute(&mut *db)
    .await?;
    let connections = disconnect_unentitled(db, org.0).await?;
    enqueue(db, org, Subject::Connection, &connections, true).await
}

/// Gives a person a role, or with `None` ends their membership and all that came with it. What
/// gateways hold of them is queued for publishing. `granted_by` is the operator's provider whose groups decide it.
pub(crate) async fn set_membership(
    db: &mut PgConnection,
    org: OrgId,
    user: UserId,
    role: Option<Role>,
    granted_by: Option<&str>,
) -> Result<()> {
    let Some(role) = role else {
        end_membership(db, org, user).await?;

        return review_passes(db, org, &[user.0]).await;
    };
    sqlx::query!(
        "insert into memberships as m (org_id, user_id, own_role, role, granted_by)
         values ($1, $2, $3, case when exists (select from group_members where user_id = $2) then role_with_groups($1, $2, $3) else $3 end, $4)
         on conflict (org_id, user_id) do update set own_role = $3, role = excluded.role, granted_by = coalesce($4, m.granted_by)",
        org.0,
        user.0,
        role.as_str(),
        granted_by,
    )
    .execute(&mut *db)
    .await?;
    let listing = sqlx::query_scalar!(
        r#"with listed as (
               insert into directory (org_id, id, user_id, email, user_name) select $1, id, id, email, email from users where id = $2
               on conflict do nothing returning id
           ), withdrawn as (
               delete from invitations where org_id = $1 and (
                   email = (select email from users where id = $2 and home_org is null)
                   or (invited_by = $2 and not exists (select from memberships where org_id = $1 and user_id = $2 and role = 'admin'))
               )
           ) select exists (table listed) or exists (select from directory where org_id = $1 and user_id = $2) as "is_listed!""#,
        org.0,
        user.0,
    );
    // SCIM could not deactivate a member who isn't in the directory.
    if !listing.fetch_one(&mut *db).await? {
        return Err(Error::Conflict(
            "The organization already has someone with this address, through its own identity provider. Sign in through that.".to_owned(),
        ));
    }
    review_passes(db, org, &[user.0]).await
}

/// The account takes the place of someone whom SCIM made with its address, and who has never signed in or is deactivated.
async fn take_place(
    db: &mut PgConnection,
    org: OrgId,
    placeholder: UserId,
    user: UserId,
) -> Result<()> {
    sqlx::query!(
        "with grouped as (update group_members set user_id = $3 where org_id = $1 and user_id = $2),
              listed as (update grants set members = array_replace(members, $2, $3) where org_id = $1 and $2 = any(members)),
              paused as (
                  update pauses set subject_id = $3 where org_id = $1 and subject_id = $2
                    and not exists (select from pauses where org_id = $1 and subject_id = $3) returning org_id
              ),
              raised as (update organizations set version = version + 1 where id in (table paused)),
              queued as (insert into outbox (org_id, kind, subject_id) select org_id, 'organization', org_id from paused),
              ended as (delete from memberships where org_id = $1 and user_id = $2),
              unlinked as (delete from own_identities where org_id = $1 and user_id = $2)
         update directory set user_id = $3 where org_id = $1 and user_id = $2",
        org.0,
        placeholder.0,
        user.0,
    )
    .execute(&mut *db)
    .await?;
    // Removing the account later would not reach what was made in the placeholder's name.
    let connections = disconnect_unentitled(db, org.0).await?;
    enqueue(db, org, Subject::Connection, &connections, true).await?;
    review_passes(db, org, &[placeholder.0]).await
}

/// For an account of the person's own. Only an invitation brings back someone whom SCIM has deactivated.
pub(crate) async fn join(
    db: &mut PgConnection,
    org: OrgId,
    user: UserId,
    mut role: Role,
    introduction: Introduction<'_>,
) -> Result<()> {
    let finding = sqlx::query!(
        r#"select d.user_id, coalesce(m.own_role, m.role) as role,
                  u.home_org is not null and (m.role is null or not exists (select from own_identities i where (i.org_id, i.user_id) = (d.org_id, d.user_id))) as "is_placeholder!"
           from directory d join users u on u.id = d.user_id left join memberships m using (org_id, user_id)
           join users own on own.id = $2 and own.email in (d.email, d.user_key)
           where d.org_id = $1 order by d.user_id = $2 desc, d.email = own.email desc limit 1"#,
        org.0,
        user.0,
    );
    let (granted_by, has_same_address) = match introduction {
        Introduction::Invitation => (None, true),
        Introduction::Provider { issuer, has_same_address } => (Some(issuer), has_same_address),
    };
    let known = finding.fetch_optional(&mut *db).await?;
    let is_new = known.is_none();
    match known {
        Some(known) if known.role.is_none() && introduction != Introduction::Invitation => {
            return Err(deactivated());
        }
        Some(known) if known.is_placeholder && has_same_address => {
            take_place(db, org, known.user_id.into(), user).await?;
            role = role.max(known.role.map_or(Ok(role), |role| role.parse())?);
        }
        _ => {}
    }
    if is_new {
        inherit_pause(db, org, user).await?;
    }
    set_membership(db, org, user, Some(role), granted_by).await
}

pub(crate) fn deactivated() -> Error {
    Error::Forbidden(
        "You have been deactivated in this organization. Ask one of its admins.".to_owned(),
    )
}
