//! The people in an organization.

use serde::{Deserialize, Serialize};
use sqlx::PgConnection;
use toolgate_core::clock::DateTime;
use toolgate_core::ids::{GrantId, GroupId, UserId};
use toolgate_core::text::printable;
use toolgate_core::word_enum;
use utoipa::{IntoParams, ToSchema};
use uuid::Uuid;

use super::joining::set_membership;
use crate::change::Deed;
use crate::{Action, Actor, ControlPlane, Error, Page, PageRequest, Result, Role, Saved};

word_enum! {
    /// Who says that a person belongs, or who is in a group.
    pub enum Keeper {
        Admins = "admins",
        Scim = "scim",
        /// An identity provider, at each sign-in.
        SignOn = "sign_on",
    }
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Member {
    /// The person's id.
    pub id: UserId,
    pub email: String,
    /// The highest of their own and their groups'.
    pub role: Role,
    /// Their names.
    pub groups: Vec<String>,
    pub kept_by: Keeper,
    /// One of the operator's providers sets their role at each sign-in.
    pub role_is_provided: bool,
    pub joined_at: DateTime,
}

#[derive(Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct MemberFilter {
    /// A part of their address.
    pub q: Option<String>,
    pub group_id: Option<GroupId>,
    /// Those whom this team's grant names one by one.
    pub grant_id: Option<GrantId>,
}

#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct MemberEdit {
    pub role: Role,
}

/// Those with ids in `from..=to`.
async fn members(
    db: &mut PgConnection,
    filter: &MemberFilter,
    (from, to): (Uuid, Uuid),
    rows: i64,
) -> Result<Vec<Member>> {
    let listing = sqlx::query!(
        r#"select m.user_id, m.email, m.role, m.created_at, group_names(m.org_id, m.user_id) as "groups!", m.granted_by is not null as "role_is_provided!",
                  case when exists (select from directory where user_id = m.user_id and attributes is not null) then 'scim'
                       when m.granted_by is not null or exists (select from own_identities where user_id = m.user_id) then 'sign_on'
                       else 'admins' end as "kept_by!"
           from (
               select memberships.*, email from memberships join users on id = user_id
               where user_id between $1 and $2 and ($4::text is null or strpos(email, $4) > 0)
                 and ($5::uuid is null or user_id in (select user_id from group_members where group_id = $5))
                 and ($6::uuid is null or user_id in (select unnest(members) from grants where id = $6))
               order by user_id desc limit $3
           ) m order by m.user_id desc"#,
        from,
        to,
        rows,
        filter.q.as_ref().map(|part| part.trim().to_lowercase()),
        filter.group_id.map(|id| id.0),
        filter.grant_id.map(|id| id.0),
    );
    let all = listing.fetch_all(db).await?.into_iter().map(|row| {
        Ok(Member {
            id: row.user_id.into(),
            email: row.email,
            role: row.role.parse()?,
            groups: row.groups,
            kept_by: row.kept_by.parse()?,
            role_is_provided: row.role_is_provided,
            joined_at: row.created_at,
        })
    });
    all.collect()
}

async fn load_member(db: &mut PgConnection, id: UserId) -> Result<Member> {
    members(db, &MemberFilter::default(), (id.0, id.0), 1)
        .await?
        .pop()
        .ok_or(Error::NotFound("member"))
}

/// The member, provided that an admin remains once they have this role, or none.
pub(crate) async fn member_becoming(
    db: &mut PgConnection,
    id: UserId,
    role: Option<Role>,
) -> Result<Member> {
    let member = load_member(db, id).await?;
    let other = sqlx::query_scalar!(
        "select user_id from memberships where role = 'admin' and user_id <> $1 limit 1",
        id.0
    );
    if member.role == Role::Admin
        && role != Some(Role::Admin)
        && other.fetch_optional(db).await?.is_none()
    {
        return Err(Error::Conflict(format!(
            "{} is the last admin. Make someone else an admin first, or delete the organization.",
            member.email
        )));
    }
    Ok(member)
}

/// The admins who could get in if the organization's required provider failed, as they were before a change.
/// SCIM is not held to this, since whoever it deactivates must lose their access at once.
pub(crate) struct WayBack(Option<String>);

impl WayBack {
    /// The address of an admin who owes neither their account nor their role to the provider.
    pub async fn admin(db: &mut PgConnection) -> Result<Option<String>> {
        let finding = sqlx::query_scalar!(
            "select email from memberships join users on id = user_id
             where role = 'admin' and home_org is null and role_without_claim(org_id, user_id, coalesce(own_role, role)) = 'admin' limit 1"
        );
        Ok(finding.fetch_optional(db).await?)
    }

    pub async fn find(db: &mut PgConnection) -> Result<Self> {
        let required = sqlx::query!("select from own_providers where is_required");
        match required.fetch_optional(&mut *db).await? {
            Some(_) => Self::admin(db).await.map(Self),
            None => Ok(Self(None)),
        }
    }

    /// Fails if the change has left none.
    pub async fn keep(self, db: &mut PgConnection) -> Result<()> {
        match self.0 {
            Some(last) if Self::find(db).await?.0.is_none() => Err(Error::Conflict(format!(
                "{last} is the last admin who could get in if the required provider failed. Invite another admin first, or make sign-on optional."
            ))),
            _ => Ok(()),
        }
    }
}

impl ControlPlane {
    pub async fn list_members(
        &self,
        actor: &Actor,
        filter: &MemberFilter,
        page: &PageRequest,
    ) -> Result<Page<Member>> {
        let mut db = self.authorize(actor, Action::Read).await?;
        let found = members(&mut db, filter, page.ids()?, page.rows()?).await?;
        page.page(found.into_iter().map(Ok), |member| member.id)
    }

    pub async fn member(&self, actor: &Actor, id: UserId) -> Result<Member> {
        let action = if id == actor.user { Action::ReadOwn } else { Action::Read };
        load_member(&mut *self.authorize(actor, action).await?, id).await
    }

    /// From a list as people paste it. Fails on an address that is no member's.
    pub async fn members_named(&self, actor: &Actor, text: &str) -> Result<Vec<UserId>> {
        let words = text
            .split(|c: char| c.is_whitespace() || ",;<>\"".contains(c))
            .filter(|word| !word.is_empty());
        // A mail program's list has names between the addresses.
        let has_names = text.contains('<');
        let wanted = Vec::from_iter(
            words.filter(|word| !has_names || word.contains('@')).map(str::to_lowercase),
        );
        let finding = sqlx::query!(
            r#"select wanted as "wanted!", user_id as "id?" from unnest($1::text[]) wanted left join (memberships join users on id = user_id) on email = wanted"#,
            &wanted
        );
        let found = finding.fetch_all(&mut *self.authorize(actor, Action::Read).await?).await?;
        let unknown = |text: &str| {
            Error::invalid(
                "people",
                format!("{} is not a member of the organization.", printable(text, 100)),
            )
        };
        found
            .into_iter()
            .map(|row| row.id.map(UserId).ok_or_else(|| unknown(&row.wanted)))
            .collect()
    }

    pub async fn edit_member(
        &self,
        actor: &Actor,
        id: UserId,
        MemberEdit { role }: MemberEdit,
    ) -> Result<Saved<Member>> {
        let mut change = self.revocation(actor, Action::ManagePeople).await?;
        let before = member_becoming(change.db(), id, Some(role)).await?;
        let way_back = WayBack::find(change.db()).await?;
        let listing = sqlx::query_scalar!(
            "select email from invitations where invited_by = $1 and expires_at > now() and $2 order by email",
            id.0,
            role != Role::Admin
        );
        let withdrawn = match listing.fetch_all(change.db()).await?.join(", ") {
            none if none.is_empty() => none,
            all => format!(
                ", which withdrew their invitations of {}",
                toolgate_core::text::printable(&all, 500)
            ),
        };
        set_membership(change.db(), actor.org, id, Some(role), None).await?;
        way_back.keep(change.db()).await?;
        let member = load_member(change.db(), id).await?;
        if member.role != role {
            return Err(Error::Conflict(format!(
                "One of their groups gives {} the role {}. Take them out of it, or change the group's role.",
                member.email,
                member.role.in_words()
            )));
        }
        let summary = format!(
            "Changed the role of {} from {} to {}{withdrawn}",
            member.email,
            before.role.in_words(),
            role.in_words()
        );
        change.commit(Deed::new("member.role_changed", id.0, summary), member).await
    }

    /// One may leave, though not by a key that is less than an admin's, nor to get out of a rule. Their API keys, machines,
    /// clients, connections and open invitations go with them.
    pub async fn remove_member(&self, actor: &Actor, id: UserId) -> Result<Saved<()>> {
        let is_own = id == actor.user;
        let mut change = self
            .revocation(actor, if is_own { Action::ActForOneself } else { Action::ManagePeople })
            .await?;
        let member = member_becoming(change.db(), id, None).await?;
        let paused =
            sqlx::query_scalar!("select subject_id from pauses where subject_id = $1", id.0);
        // They could come back under another address.
        if is_own && paused.fetch_optional(change.db()).await?.is_some() {
            return Err(Error::Conflict(
                "You can't leave while you are paused. Ask an admin.".to_owned(),
            ));
        }
        // Signing in again would bring them back out of their groups, or as a new person with fresh counts.
        let sheds_rules = sqlx::query_scalar!(
            r#"select role <> 'admin' and (granted_by is not null or exists (select from own_providers)) and (
                   exists (select from group_members join groups g on g.id = group_id where user_id = $1 and kept_by = 'admins')
                   or exists (select from own_identities join users u on u.id = user_id where user_id = $1 and home_org is null)
               ) as "sheds!" from memberships where user_id = $1"#,
            id.0
        );
        if is_own && sheds_rules.fetch_one(change.db()).await? {
            return Err(Error::Conflict(
                "Single sign-on could bring you back without your groups or limits, so ask an admin to remove you.".to_owned(),
            ));
        }
        let way_back = WayBack::find(change.db()).await?;
        set_membership(change.db(), actor.org, id, None, None).await?;
        way_back.keep(change.db()).await?;
        let summary = if is_own {
            "Left the organization".to_owned()
        } else {
            format!("Removed {}", member.email)
        };
        change.commit(Deed::new("member.removed", id.0, summary), ()).await
    }
}
