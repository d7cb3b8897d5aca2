//! Asking an issuer to revoke the tokens of an account that was disconnected, by RFC 7009.

use futures_util::future::join_all;

use oauth2::{AccessToken, RefreshToken};

use super::store::Tokens;
use crate::jobs::Next;
use crate::{ControlPlane, Result};

/// With doubling waits, that is about nine hours.
const ATTEMPTS: i32 = 10;

impl ControlPlane {
    /// The error is why it is worth trying again.
    async fn revoke_upstream(
        &self,
        Tokens { source, access, refresh, .. }: Tokens,
    ) -> Result<(), String> {
        // Its metadata may have gained the endpoint since the account was connected.
        let authority = match source.authority.revocation_endpoint {
            Some(_) => source.authority.clone(),
            None => {
                self.authority(
                    source.options.in_place_of.as_ref().unwrap_or(&source.authority.issuer),
                    &source.options,
                )
                .await?
            }
        };
        let is_same = authority.issuer == source.authority.issuer;
        let Some(endpoint) = &authority.revocation_endpoint.filter(|_| is_same) else {
            return Ok(());
        };
        let refresh = refresh.map(|token| RefreshToken::new(token).into());
        for token in refresh.into_iter().chain([AccessToken::new(access).into()]) {
            self.revoke_at(&source, endpoint, token).await?;
        }
        Ok(())
    }

    pub(crate) async fn revoke_retired_tokens(&self) -> Result<Next> {
        let db = self.database.across_tenants();
        let claiming = sqlx::query!(
            "update retired_tokens set attempts = attempts + 1, due_at = now() + 2 ^ attempts * interval '1 minute'
             where (connection_id, version) in (
                 select connection_id, version from retired_tokens where due_at <= now() order by due_at limit 50 for update skip locked
             ) returning connection_id, version, server_id, sealed_tokens, attempts"
        );
        let revocations = claiming.fetch_all(db).await?.into_iter().map(async |row| {
            let outcome = match self.open_tokens(row.connection_id, row.server_id, &row.sealed_tokens).await {
                Ok(tokens) => self.revoke_upstream(tokens).await,
                Err(_) => Err("they can't be read, or don't open with TOOLGATE_STORAGE_KEYS".to_owned()),
            };
            if let Err(why) = &outcome {
                tracing::warn!(connection = %row.connection_id, why, attempt = row.attempts, "an account's tokens could not be revoked");
            }
            let is_done = outcome.is_ok() || row.attempts >= ATTEMPTS;
            sqlx::query!("delete from retired_tokens where connection_id = $1 and version = $2 and $3", row.connection_id, row.version, is_done)
                .execute(db)
                .await
        });
        join_all(revocations).await.into_iter().try_for_each(|done| done.map(drop))?;
        Ok(Next::Later)
    }
}
