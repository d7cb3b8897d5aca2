//! Signing up: a person, their organization and its first API key, all or none.

use secrecy::SecretString;
use serde::{Deserialize, Serialize};
use sqlx::PgConnection;
use toolgate_core::ids::{self, OrgId, UserId};
use utoipa::ToSchema;

use super::keys::{self, NewKey};
use crate::change::Deed;
use crate::{Actor, ControlPlane, Error, Result, Role, input};

#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SignUp {
    pub email: String,
    #[schema(value_type = String, min_length = 8, format = Password)]
    pub password: SecretString,
    /// The organization's name.
    pub organization: String,
}

#[derive(Serialize, ToSchema)]
pub struct SignedUp {
    pub user_id: UserId,
    pub organization_id: OrgId,
    /// Shown once.
    pub api_key: String,
}

pub(super) fn email(text: &str) -> Result<String> {
    let address = text.trim().to_lowercase();
    let is_plain = |part: &str| {
        !part.is_empty()
            && part.chars().all(|c| c.is_alphanumeric() || "!#$%&'*+-/=?^_`{|}~.".contains(c))
    };
    match address.split_once('@') {
        Some((user, domain)) if is_plain(user) && is_plain(domain) && address.len() <= 254 => {
            Ok(address)
        }
        _ => Err(Error::invalid("email", "`email` must be one address, such as you@example.com.")),
    }
}

/// Makes an organization with this person as its admin.
pub(super) async fn found(
    db: &mut PgConnection,
    name: &str,
    user: UserId,
    email: &str,
) -> Result<Actor> {
    let org: OrgId = ids::generate();
    sqlx::query!(
        "with organization as (insert into organizations (id, name, shard) values ($1, $2, $3)),
              head as (insert into log_heads (org_id) values ($1))
         insert into memberships (org_id, user_id, role) values ($1, $4, 'admin')",
        org.0,
        name,
        i16::from(org.shard().index()),
        user.0,
    )
    .execute(&mut *db)
    .await?;
    let actor = Actor { org, role: Role::Admin, user, email: email.to_owned(), api_key: None };
    Deed::new("organization.created", org.0, format!("Created the organization {name}"))
        .log(db, &actor)
        .await?;
    Ok(actor)
}

impl ControlPlane {
    pub async fn sign_up(&self, request: SignUp) -> Result<SignedUp> {
        let (email, organization) =
            (email(&request.email)?, input::name("organization", &request.organization)?);
        let (user, password_hash) =
            (ids::generate::<UserId>(), self.passwords.hash(request.password).await?);
        let mut db = self.database.across_tenants().begin().await?;
        let inserted = sqlx::query!(
            "insert into users (id, email, password_hash) values ($1, $2, $3) on conflict (email) do nothing",
            user.0,
            email,
            password_hash,
        )
        .execute(&mut *db)
        .await?;
        if inserted.rows_affected() == 0 {
            return Err(Error::Conflict(
                "There is already an account with this email address.".to_owned(),
            ));
        }
        let actor = found(&mut db, organization, user, &email).await?;
        let first_key = NewKey { name: "First key".to_owned(), role: None, expires_at: None };
        let (key, deed) = keys::issue(&mut db, &actor, &first_key).await?;
        deed.log(&mut db, &actor).await?;
        db.commit().await?;
        Ok(SignedUp { user_id: user, organization_id: actor.org, api_key: key.api_key })
    }
}
