//! Asking a server for its tools, rating them, and storing what came of it.

use serde_json::json;
use sqlx::PgConnection;
use toolgate_core::ids::{OrgId, ServerId};
use toolgate_core::text::printable;
use toolgate_core::word_enum;
use toolgate_egress::SendError;
use toolgate_mcp::client::{Discovery, DiscoveryError, discover};
use toolgate_risk::{Grade, Rating, rate_all};

use super::endpoint::Endpoint;
use super::tools::replace_tools;
use crate::{ControlPlane, Error, Result, off_thread};

word_enum! {
    /// How the last contact with a server went.
    pub enum Health {
        Ok = "ok",
        Unreachable = "unreachable",
        /// Its address is one that the gateway may not dial.
        Blocked = "blocked",
        /// It wants a credential, or refused the one that it was given.
        Unauthorized = "unauthorized",
        /// It answers, but not as MCP requires or not within the limits.
        Error = "error",
    }
}

pub(super) type Survey = Result<(Discovery, Vec<Rating>), DiscoveryError>;

impl Health {
    fn of(error: &DiscoveryError) -> Self {
        match error {
            DiscoveryError::Send(SendError::Blocked(_)) => Self::Blocked,
            DiscoveryError::Send(_) | DiscoveryError::Timeout(_) => Self::Unreachable,
            DiscoveryError::Unauthorized(_) => Self::Unauthorized,
            _ => Self::Error,
        }
    }
}

impl ControlPlane {
    /// Slow, so never called inside a transaction.
    pub(super) async fn survey(&self, endpoint: &Endpoint) -> Result<Survey> {
        let (plane, uri, headers) = (self.clone(), endpoint.uri()?, endpoint.headers.clone());
        // In a task of its own, so that its session is closed even if the caller leaves.
        let discovering = tokio::spawn(async move {
            discover(&plane.settings.egress, &uri, &headers, plane.settings.limits.discovery).await
        });
        let discovered = discovering.await.map_err(Error::internal)?;
        off_thread(move || {
            discovered.map(|discovery| {
                let ratings = rate_all(&discovery.tools);
                (discovery, ratings)
            })
        })
        .await
    }
}

/// A failure leaves the tools that were known as they are.
pub(super) async fn store(
    db: &mut PgConnection,
    org: OrgId,
    id: ServerId,
    survey: &Survey,
) -> Result<()> {
    let (discovery, ratings) = match survey {
        Ok(found) => found,
        Err(error) => {
            sqlx::query!(
                "update servers set health = $2, problem = $3, checked_at = now() where id = $1",
                id.0,
                Health::of(error).as_str(),
                printable(&error.to_string(), 500).into_owned(),
            )
            .execute(db)
            .await?;
            return Ok(());
        }
    };
    replace_tools(db, org, id, &discovery.tools, ratings).await?;
    sqlx::query!(
        "update servers set health = 'ok', problem = null, checked_at = now(), version = version + 1,
             warnings = $2, protocol_version = $3, self_description = $4, grade = $5
         where id = $1",
        id.0,
        &discovery.warnings,
        discovery.protocol_version,
        json!({"info": discovery.server_info, "capabilities": discovery.capabilities}).to_string(),
        Grade::of(ratings).as_str(),
    )
    .execute(db)
    .await?;
    Ok(())
}
