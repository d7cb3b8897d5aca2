//! Whom an organization's own provider signs in. Its admin can make it say anything, so nothing that
//! it says reaches beyond that organization.

use sqlx::PgConnection;
use toolgate_core::clock;
use toolgate_core::ids::{self, OrgId, UserId};
use toolgate_core::text::printable;
use toolgate_core::token::TokenHash;
use uuid::Uuid;

use super::domains::domain_name;
use super::flow::Purpose;
use super::openid::Claims;
use super::own_provider::StoredProvider;
use crate::accounts::{
    Person, Session, add_local_person, change_address, deactivated, inherit_pause, open_session,
    set_membership,
};
use crate::change::Deed;
use crate::groups::follow_groups;
use crate::quota::Quota;
use crate::{Actor, ControlPlane, Error, Result, Role, input};

const GROUP_NAMES_LOGGED: usize = 400;

async fn admitted_address(
    db: &mut PgConnection,
    provider: &StoredProvider,
    claims: &Claims,
) -> Result<String> {
    let refused = |why: String| Error::Forbidden(format!("Your organization's provider {why}."));
    let address =
        claims.address().ok_or_else(|| refused("gave no email address for you".to_owned()))?;
    match claims.is_verified() {
        Some(false) => return Err(refused("hasn't verified your email address".to_owned())),
        None if !provider.trusts_addresses => {
            return Err(refused("doesn't say whether your address is verified. If it gives out only addresses that it manages, an admin can say so in its settings".to_owned()));
        }
        _ => {}
    }
    let finding = sqlx::query_scalar!(
        "select id from domains where org_id = $1 and name = $2 and verified_at is not null",
        provider.org_id,
        address.rsplit('@').next().and_then(domain_name),
    );
    match finding.fetch_optional(db).await? {
        Some(_) => Ok(address),
        None => Err(refused(format!(
            "names you as {address}, which is in no mail domain that the organization has proved"
        ))),
    }
}

/// `linking` is someone signed in who asked to add this identity to their account.
async fn person_named(
    db: &mut PgConnection,
    org: OrgId,
    subject: &str,
    address: &str,
    linking: Option<UserId>,
) -> Result<UserId> {
    let finding = sqlx::query!(
        r#"select user_id, exists (select from directory where org_id = $1 and user_id = i.user_id) as "is_listed!"
           from own_identities i where org_id = $1 and subject = $2"#,
        org.0,
        subject
    );
    let linked = finding.fetch_optional(&mut *db).await?;
    if let Some(linked) = linked.as_ref().filter(|linked| linked.is_listed) {
        return Ok(linked.user_id.into());
    }
    let finding = sqlx::query!(
        r#"select user_id, home_org is not null as "is_local!", exists (select from own_identities where org_id = $1 and user_id = d.user_id) as "is_linked!"
           from directory d join users u on u.id = user_id where org_id = $1 and (d.email = $2 or user_key = $2) order by d.email = $2 desc limit 1"#,
        org.0,
        address,
    );
    match finding.fetch_optional(&mut *db).await? {
        None => match linked {
            Some(former) => {
                let user = former.user_id.into();
                inherit_pause(db, org, user).await.map(|()| user)
            }
            None => add_local_person(db, org, address).await,
        },
        Some(known) if known.is_linked => Err(Error::Conflict(format!(
            "Someone else at the provider has signed in here as {address}. If the address is yours now, ask an admin to remove that person."
        ))),
        Some(known) if known.is_local || linking == Some(known.user_id.into()) => {
            Ok(known.user_id.into())
        }
        Some(_) => Err(Error::Conflict(format!(
            "{address} already has an account here. Sign in to it as before, once, and link single sign-on on its page."
        ))),
    }
}

/// Groups that admins or SCIM keep are left alone, whatever their names.
async fn follow_claim(
    db: &mut PgConnection,
    org: OrgId,
    user: UserId,
    names: &[&str],
) -> Result<()> {
    let names = Vec::from_iter(names.iter().filter_map(|name| input::name("group", name).ok()));
    sqlx::query!(
        "insert into groups (id, org_id, name, kept_by) select id, $1, name, 'sign_on' from unnest($2::uuid[], $3::text[]) new (id, name)
         where not exists (select from groups where org_id = $1 and lower(name) = lower(new.name))
         limit greatest(0, $4 - (select count(*) from groups where org_id = $1)) on conflict do nothing",
        org.0,
        &Vec::from_iter(names.iter().map(|_| ids::generate::<Uuid>())),
        &names as _,
        Quota::Groups.most() as i64,
    )
    .execute(&mut *db)
    .await?;
    sqlx::query!(
        "with kept as (select id, lower(name) in (select lower(unnest($3::text[]))) as is_named from groups where org_id = $1 and kept_by = 'sign_on'),
              taken_out as (delete from group_members where user_id = $2 and group_id in (select id from kept where not is_named))
         insert into group_members select $1, id, $2 from kept where is_named on conflict do nothing",
        org.0,
        user.0,
        &names as _,
    )
    .execute(db)
    .await?;
    Ok(())
}

/// All of a member that a sign-in can change, for the activity log.
async fn described(db: &mut PgConnection, org: OrgId, user: UserId) -> Result<Option<String>> {
    let finding = sqlx::query!(
        r#"select email, role, group_names($1, $2) as "groups!" from memberships join users on id = user_id where org_id = $1 and user_id = $2"#,
        org.0,
        user.0,
    );
    let Some(member) = finding.fetch_optional(db).await? else { return Ok(None) };
    let groups = match member.groups.join(", ") {
        names if names.is_empty() => "no group".to_owned(),
        names => printable(&names, GROUP_NAMES_LOGGED).into_owned(),
    };
    Ok(Some(format!("{}, {} in {groups}", member.email, member.role.parse::<Role>()?.in_words())))
}

impl ControlPlane {
    /// Gives a new session, unless the one that the browser has will do.
    pub(super) async fn admit_to_organization(
        &self,
        provider: &StoredProvider,
        claims: &Claims,
        purpose: Purpose,
        signed_in: Option<&Person>,
    ) -> Result<Option<Session>> {
        let org = OrgId(provider.org_id);
        let keys = &self.settings.audit_keys;
        let mut db = self.database.across_tenants().begin().await?;
        // As any change does.
        sqlx::query!("select from organizations where id = $1 for no key update", org.0)
            .execute(&mut *db)
            .await?;
        if StoredProvider::load(&mut db, org).await?.is_none_or(|now| now.issuer != provider.issuer)
        {
            return Err(Error::NotFound("provider"));
        }
        let address = admitted_address(&mut db, provider, claims).await?;
        if let (Purpose::Test, Some(admin)) = (purpose, signed_in) {
            sqlx::query!("update own_providers set tested_at = now() where org_id = $1", org.0)
                .execute(&mut *db)
                .await?;
            let deed =
                Deed::new("sign_on.tested", org.0, format!("Tested single sign-on, as {address}"));
            deed.log(
                &mut db,
                keys,
                &Actor::person(org, Role::Admin, admin.id, admin.email.clone()),
            )
            .await?;
            if address != admin.email {
                return Ok(db.commit().await.map(|()| None)?);
            }
        }

        let own_account = signed_in.filter(|person| person.scope.is_none());
        let linking = own_account.filter(|_| purpose != Purpose::SignIn).map(|person| person.id);
        let user = person_named(&mut db, org, claims.subject(), &address, linking).await?;
        if let Some(own) = own_account.filter(|own| linking.is_some() && own.id != user) {
            let finding = sqlx::query!(
                "select from memberships where org_id = $1 and user_id = $2",
                org.0,
                own.id.0
            );
            if finding.fetch_optional(&mut *db).await?.is_some() {
                return Err(Error::Conflict(format!(
                    "The provider knows you as {address}, and this account is {}, so nothing was linked. To go on as {address}, a separate member, sign out first.",
                    own.email
                )));
            }
        }
        let before = described(&mut db, org, user).await?;
        change_address(&mut db, org, user, &address).await?;
        let actor = Actor::person(org, Role::Member, user, address);
        let standing = sqlx::query!(
            r#"select exists (select from memberships where org_id = $1 and user_id = $2) as "is_member!",
                      exists (select from directory where org_id = $1 and user_id = $2) as "is_listed!",
                      (select count(*) from directory where org_id = $1 and not exists (select from memberships where org_id = $1 and user_id = $2)) as "others!""#,
            org.0,
            user.0,
        );
        match standing.fetch_one(&mut *db).await? {
            standing if standing.is_member => {}
            standing if standing.is_listed => return Err(deactivated()),
            standing if standing.others as usize >= Quota::Invitations.most() => {
                return Err(Quota::Invitations.reached());
            }
            _ => {
                set_membership(&mut db, org, user, Some(Role::Member), None).await?;
                Deed::new("member.joined", user.0, "Joined as member, by single sign-on")
                    .log(&mut db, keys, &actor)
                    .await?;
            }
        }

        let until = clock::now() + self.settings.sign_on_lifetime;
        sqlx::query!(
            "insert into own_identities (org_id, subject, user_id, vouched_until) values ($1, $2, $3, $4) on conflict (org_id, subject) do update set user_id = $3, vouched_until = $4",
            org.0,
            claims.subject(),
            user.0,
            until,
        )
        .execute(&mut *db)
        .await?;
        match provider.groups_claim.as_ref().map(|claim| claims.groups(claim)) {
            Some(Some(names)) => follow_claim(&mut db, org, user, &names).await?,
            Some(None) => {
                let summary =
                    "Kept their groups, since the provider left them out for being too many";
                Deed::new("member.groups_kept", user.0, summary).log(&mut db, keys, &actor).await?;
            }
            None => {}
        }
        follow_groups(&mut db, org, &[user.0]).await?;
        if let (Some(before), Some(after)) = (before, described(&mut db, org, user).await?)
            && before != after
        {
            let summary = format!("Became {after}, by single sign-on; before that, {before}");
            Deed::new("member.updated", user.0, summary).log(&mut db, keys, &actor).await?;
        }

        let (hash, session) = match own_account.filter(|person| person.id == user) {
            Some(person) => (person.session, None),
            None => {
                let session = open_session(&mut db, user, Some(org), until).await?;
                (TokenHash::of(&session.token), Some(session))
            }
        };
        sqlx::query!(
            "insert into sign_ons (token_hash, org_id, is_emergency, until) values ($1, $2, false, $3)
             on conflict (token_hash, org_id) do update set is_emergency = false, until = $3",
            &hash.0,
            org.0,
            until,
        )
        .execute(&mut *db)
        .await?;
        db.commit().await?;
        self.publish_soon(&[org]).await;
        Ok(session)
    }
}
