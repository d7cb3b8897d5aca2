//! Everything that people set up, kept in Postgres. Each operation takes its [`Actor`] and checks it
//! first, so the API, the pages and the jobs share one rule.

pub mod accounts;
mod actor;
pub mod approvals;
pub mod audit;
pub mod backup;
pub mod calls;
pub mod catalog;
mod change;
pub mod connections;
pub mod database;
pub mod diff;
mod download;
mod error;
pub mod grants;
mod input;
mod jobs;
mod mail;
pub mod metrics;
pub mod notices;
pub mod oauth;
mod page;
pub mod policies;
mod publishing;
pub mod rotation;
mod scans;
pub mod servers;
mod settings;
mod throttle;

use std::ops::Deref;
use std::sync::Arc;

pub use actor::{Actor, Role};
pub use change::Saved;
pub use download::Download;
pub use error::{Error, Result};
pub use mail::Mailer;
pub use page::{Page, PageRequest};
pub use settings::{Limits, Settings};
pub use throttle::ClientAddress;

pub struct Shared {
    database: database::Database,
    pub settings: Settings,
    passwords: accounts::Passwords,
    scans: scans::Scans,
    evictions: publishing::Evictions,
    /// Work that must finish even if its caller leaves, or the replica is stopping.
    errands: tokio_util::task::TaskTracker,
}

#[derive(Clone)]
pub struct ControlPlane(Arc<Shared>);

impl Deref for ControlPlane {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

impl ControlPlane {
    pub fn new(database: database::Database, settings: Settings) -> Self {
        Self(Arc::new(Shared {
            database,
            settings,
            passwords: Default::default(),
            scans: Default::default(),
            evictions: Default::default(),
            errands: Default::default(),
        }))
    }

    /// Succeeds if both stores answer, Redis has been published to, and the logs can be added to.
    pub async fn check_ready(&self) -> Result<()> {
        self.database.ping().await?;
        self.check_audit_keys().await?;
        Ok(self.settings.ledger.check_ready().await?)
    }

    /// Why the service must not run as its database roles, if it mustn't.
    pub async fn unsafe_role(&self) -> sqlx::Result<Option<String>> {
        self.database.unsafe_role().await
    }
}

/// Runs work that would hold up other requests on a thread of its own.
async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(Error::internal)
}
