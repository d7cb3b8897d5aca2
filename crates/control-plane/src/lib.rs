//! Everything that people set up, kept in Postgres. Each operation takes its [`Actor`] and checks it
//! first, so the API, the pages and the jobs share one rule.

pub mod accounts;
mod actor;
pub mod approvals;
pub mod attention;
pub mod audit;
pub mod backup;
pub mod calls;
pub mod catalog;
mod change;
pub mod connections;
pub mod database;
mod download;
mod error;
pub mod exposure;
mod failover;
pub mod grants;
pub mod groups;
mod input;
mod jobs;
pub mod laptops;
mod mail;
pub mod marks;
pub mod metrics;
pub mod notices;
pub mod oauth;
mod page;
pub mod pauses;
pub mod policies;
mod publishing;
mod quota;
pub mod rotation;

pub mod scim;
pub mod servers;
mod settings;
pub mod sign_on;
pub mod streams;
mod target;
mod throttle;
pub mod toolboxes;
mod workload;

use std::ops::Deref;
use std::sync::Arc;

pub use actor::{Action, Actor, Role};
pub use change::Saved;
pub use download::Download;
pub use error::{Error, Result};
pub use mail::Mailer;
pub use page::{Page, PageRequest};
pub use settings::{Limits, Settings};
pub use target::Target;
pub use throttle::ClientAddress;
pub use workload::{Received, Sender};

pub struct Shared {
    database: database::Database,
    pub settings: Settings,
    workload: toolgate_workload::Workload,
    queues: workload::Queues,
    passwords: accounts::Passwords,
    evictions: publishing::Evictions,
    /// One for each shard.
    adding_sums: Vec<tokio::sync::Mutex<()>>,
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
            workload: toolgate_workload::Workload::new(workload::LIMITS),
            queues: Default::default(),
            passwords: Default::default(),
            settings,
            evictions: Default::default(),
            adding_sums: toolgate_core::ids::Shard::all().map(|_| Default::default()).collect(),
            errands: Default::default(),
        }))
    }

    /// Succeeds if both stores answer, Redis has been published to, and the logs can be added to.
    pub async fn check_ready(&self) -> Result<()> {
        self.database.ping().await?;
        self.check_audit_keys().await?;
        Ok(self.settings.ledger.check_ready().await?)
    }

    /// Cuts the work off if Postgres falls silent meanwhile, since a query that is under way would wait for many minutes.
    pub async fn while_database_answers<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        let (began, mut silences) =
            (tokio::time::Instant::now(), self.database.silences.subscribe());
        tokio::select! {
            biased;
            outcome = work => Ok(outcome),
            _ = silences.wait_for(|doubted_before| began < *doubted_before) => Err(Error::Unavailable("The database", "it has stopped answering".into())),
        }
    }

    pub async fn try_owner(owner_url: &str) -> sqlx::Result<()> {
        database::connect(owner_url).await.map(drop)
    }

    /// Why the service must not run as its database roles or through their pooler, if it mustn't.
    pub async fn unsafe_role(&self) -> sqlx::Result<Option<String>> {
        self.database.unsafe_role().await
    }
}
