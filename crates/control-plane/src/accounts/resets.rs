//! Changing a password, and resetting one that is forgotten.

use std::net::IpAddr;

use secrecy::SecretString;
use serde::Deserialize;
use sqlx::PgConnection;
use toolgate_core::ids::UserId;
use toolgate_core::token::{Token, TokenHash, TokenKind};
use utoipa::ToSchema;

use super::access::Ended;
use super::sessions::{self, Person, Session};
use super::sign_up::{SPENT_LINK, email};
use crate::{ControlPlane, Error, Result};

#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PasswordChange {
    #[schema(value_type = String, format = Password)]
    pub current_password: SecretString,
    #[schema(value_type = String, min_length = 8, format = Password)]
    pub password: SecretString,
}

#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ResetRequest {
    pub email: String,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PasswordReset {
    /// The last part of the link.
    pub token: String,
    #[schema(value_type = String, min_length = 8, format = Password)]
    pub password: SecretString,
}

/// Also voids reset links, and ends every session but the one that is kept.
async fn set_password(db: &mut PgConnection, user: UserId, hash: &str, kept: &[u8]) -> Result<()> {
    sqlx::query!("update users set password_hash = $2 where id = $1", user.0, hash)
        .execute(&mut *db)
        .await?;
    sqlx::query!(
        "with voided as (delete from password_resets where user_id = $1)
         delete from sessions where user_id = $1 and token_hash <> $2",
        user.0,
        kept,
    )
    .execute(db)
    .await?;
    Ok(())
}

impl ControlPlane {
    pub async fn change_password(
        &self,
        person: &Person,
        request: PasswordChange,
        client: IpAddr,
    ) -> Result<()> {
        person.require_own_account()?;
        let current = self.account(&person.email).await?.map(|(_, hash)| hash);
        if !self.check_password(&person.email, request.current_password, current, client).await? {
            return Err(Error::invalid("current_password", "The current password is wrong."));
        }
        let hash = self.passwords.hash(request.password, &person.email).await?;
        let mut db = self.database.across_tenants().begin().await?;
        set_password(&mut db, person.id, &hash, &person.session.0).await?;
        Ok(db.commit().await?)
    }

    /// The link is `None` if nobody has the address. Mail gives no password to an account that has
    /// only single sign-on, since that would get around its provider.
    async fn reset_link(&self, address: &str, is_mailed: bool) -> Result<Option<String>> {
        let token = Token::generate(TokenKind::Link);
        let inserted = sqlx::query!(
            "insert into password_resets (token_hash, user_id, is_mailed, expires_at)
             select $1, id, $3, now() + case when $3 then interval '1 hour' else interval '1 day' end from users
             where email = $2 and home_org is null and (password_hash <> '' or not $3)",
            &token.hash().0,
            address,
            is_mailed,
        )
        .execute(self.database.across_tenants())
        .await?;
        Ok((inserted.rows_affected() > 0)
            .then(|| format!("{}/reset/{}", self.settings.public_url, token.reveal())))
    }

    /// For the operator, who hands the link over.
    pub async fn issue_reset_link(&self, address: &str) -> Result<String> {
        self.reset_link(&email(address)?, false).await?.ok_or(Error::NotFound("account"))
    }

    /// Answers alike whether or not the address has an account.
    pub async fn request_reset(&self, request: ResetRequest, client: IpAddr) -> Result<()> {
        self.require_passwords()?;
        if self.settings.mailer.is_none() {
            return Err(Error::Conflict("This service sends no mail. Ask its operator for a link: `toolgate account reset` makes one.".to_owned()));
        }
        let address = email(&request.email)?;
        self.throttle_mail(&address, client).await?;
        let Some(link) = self.reset_link(&address, true).await? else { return Ok(()) };
        let body = format!(
            "Choose a new password for Toolgate here, within an hour:\n\n{link}\n\nIf you didn't ask for this, ignore it: your password stays as it is.\n"
        );
        self.queue_mail(&address, "Reset your Toolgate password", &body).await
    }

    /// The address that a reset link is for.
    pub async fn reset_address(&self, token: &str) -> Result<String> {
        let query = sqlx::query_scalar!(
            "select u.email from password_resets r join users u on u.id = r.user_id where r.token_hash = $1 and r.expires_at > now()",
            &TokenHash::of(token).0,
        );
        query.fetch_optional(self.database.across_tenants()).await?.ok_or(SPENT_LINK)
    }

    /// This is how a stolen account is taken back, so it ends every way in but the session that it gives.
    pub async fn reset_password(&self, request: PasswordReset) -> Result<Session> {
        let address = self.reset_address(&request.token).await?;
        // With no password, the account lapses until it is linked again.
        let hash = match self.settings.has_passwords {
            true => self.passwords.hash(request.password, &address).await?,
            false => String::new(),
        };
        let mut db = self.database.across_tenants().begin().await?;
        let user = sqlx::query_scalar!(
            "with used as (delete from password_resets where token_hash = $1 returning user_id, is_mailed)
             update users set verified_at = coalesce(verified_at, case when is_mailed then now() end)
             from used where id = user_id returning id",
            &TokenHash::of(&request.token).0,
        );
        let user = UserId(user.fetch_optional(&mut *db).await?.ok_or(SPENT_LINK)?);
        // A thief may have linked an identity of their own. The owner links theirs again, in the session that this gives.
        sqlx::query!(
            "with own as (delete from own_identities where user_id = $1) delete from identities where user_id = $1",
            user.0,
        )
        .execute(&mut *db)
        .await?;
        set_password(&mut db, user, &hash, b"").await?;
        let orgs = self.end_access(&mut db, user, Ended::Everything, None).await?;
        let session = sessions::open(&mut db, user).await?;
        db.commit().await?;
        self.publish_soon(&orgs).await;
        Ok(session)
    }
}
