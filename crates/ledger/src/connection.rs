//! The connection to Redis, which reconnects by itself and knows which instance it has reached.

use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use redis::{Cmd, FromRedisValue, RedisError, RedisResult};
use tokio::time::{sleep, timeout};
use toolgate_core::ids::Shard;

use crate::nodes::{Link, Nodes, Reach};
use crate::scripts::{REDIS_CLOCK, STORED_CLOCK, Script, Scripts};

/// For what a caller is waiting on; leaves room to refuse a call within two seconds.
pub(crate) const QUICK: Duration = Duration::from_millis(1500);
/// For the control plane's larger transfers.
pub(crate) const PATIENT: Duration = Duration::from_secs(5);
const LOOK_FOR_SLOT_EVERY: Duration = Duration::from_millis(10);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the Redis URL is not valid")]
    Url(#[source] RedisError),
    #[error("Redis can't be reached")]
    Connect(#[source] RedisError),
    #[error("Redis did not answer in time")]
    Timeout,
    #[error("a Redis command failed")]
    Command(#[from] RedisError),
    #[error("the control plane has not yet published to this Redis")]
    NotReady,
    #[error(
        "Redis gives no `run_id` of its own in INFO, so a failover that loses a revocation or a count would go unnoticed; use one that does, and allow its user INFO"
    )]
    Anonymous,
    #[error("no Sentinel answers; if they have a password, set TOOLGATE_REDIS_SENTINEL_PASSWORD")]
    Sentinel(#[source] RedisError),
    #[error("Sentinel watches no primary under the name in TOOLGATE_REDIS_SENTINEL")]
    UnknownService,
    #[error(
        "the Redis URL leads to a Sentinel; set TOOLGATE_REDIS_SENTINEL to the name that it has for the primary"
    )]
    IsSentinel,
    #[error(
        "Redis is moving a shard's slot to another node; the shard serves again once the move has ended"
    )]
    Migrating,
    #[error("Redis holds something that this release can't read")]
    Unreadable,
}

struct Inner {
    nodes: Nodes,
    scripts: Scripts,
}

#[derive(Clone)]
pub struct Ledger(Arc<Inner>);

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// How each of the shard's keys starts.
pub(crate) fn prefix(shard: Shard) -> &'static str {
    static ALL: LazyLock<Vec<String>> =
        LazyLock::new(|| Shard::all().map(|shard| format!("tg:{{{shard}}}:")).collect());
    &ALL[usize::from(shard.index())]
}

pub(crate) fn key(shard: Shard, name: &str) -> String {
    [prefix(shard), name].concat()
}

impl Ledger {
    /// Connects on first use. For a Cluster, `urls` may list several nodes.
    pub fn new(urls: &str, reach: Reach) -> Result<Self, Error> {
        Self::with_clock(urls, reach, REDIS_CLOCK)
    }

    /// A ledger whose scripts take the time from the key `tg:clock`, so that tests can move it.
    #[doc(hidden)]
    pub fn with_stored_clock(url: &str) -> Result<Self, Error> {
        Self::with_clock(url, Reach::default(), STORED_CLOCK)
    }

    fn with_clock(urls: &str, reach: Reach, clock: &str) -> Result<Self, Error> {
        Ok(Self(Arc::new(Inner { nodes: Nodes::new(urls, reach)?, scripts: Scripts::new(clock) })))
    }

    pub(crate) fn scripts(&self) -> &Scripts {
        &self.0.scripts
    }

    /// Whether the last Redis that was reached is no Cluster's.
    pub(crate) fn is_single(&self) -> bool {
        self.0.nodes.is_single.load(std::sync::atomic::Ordering::Relaxed)
    }

    /// For a shard that isn't ready. This may be a primary that has become a replica, which says so
    /// only to a write, so the address is dialled again.
    pub(crate) fn doubt(&self, shard: Shard) {
        self.0.nodes.doubt(shard);
    }

    /// Runs something that is safe to repeat, once more on a new connection if the old one is dead or no longer the shard's.
    pub(crate) async fn run<T, Work>(
        &self,
        shard: Shard,
        patience: Duration,
        work: impl Fn(Link) -> Work,
    ) -> Result<T, Error>
    where
        Work: Future<Output = RedisResult<T>>,
    {
        let mut used: Option<Arc<str>> = None;
        let mut importer: Option<Link> = None;
        let attempts = async {
            let mut is_retry = false;
            loop {
                let link = self.0.nodes.link(shard).await?;
                let identity = used.insert(link.run_id.clone()).clone();
                let error = match work(link).await {
                    Ok(outcome) => return Ok(outcome),
                    Err(error) => error,
                };
                match error.code() {
                    // A script needs all of a shard's keys in one place, so it waits until they have all arrived.
                    Some("ASK" | "TRYAGAIN") => {
                        importer =
                            Box::pin(self.0.nodes.named_in(&error)).await.or(importer.take());
                        sleep(LOOK_FOR_SLOT_EVERY).await;
                        continue;
                    }
                    Some("MOVED") if importer.is_some() => {
                        Box::pin(self.hand_over(shard, &identity, importer.take(), &error)).await
                    }
                    Some("READONLY" | "MOVED" | "CLUSTERDOWN") => {}
                    _ if error.is_io_error() || error.is_unrecoverable_error() => {}
                    _ => return Err(error.into()),
                }
                self.0.nodes.discard(&identity);
                if std::mem::replace(&mut is_retry, true) {
                    return Err(error.into());
                }
            }
        };
        match timeout(patience, attempts).await {
            Ok(outcome) => outcome,
            Err(_) if importer.is_some() => Err(Error::Migrating),
            Err(_) => {
                used.iter().for_each(|identity| self.0.nodes.discard(identity));
                Err(Error::Timeout)
            }
        }
    }

    /// Only if the instance that was importing the slot is the one that has it now. Where this fails, the shard is recovered.
    async fn hand_over(
        &self,
        shard: Shard,
        from: &str,
        importer: Option<Link>,
        moved: &RedisError,
    ) {
        let owner = self.0.nodes.named_in(moved).await;
        if let Some(link) =
            owner.filter(|owner| importer.is_some_and(|importer| importer.run_id == owner.run_id))
        {
            let _ = evaluate::<()>(link, &self.scripts().handover, shard, &|command| {
                _ = command.arg(from)
            })
            .await;
        }
    }

    pub(crate) async fn call<T: FromRedisValue>(
        &self,
        script: &Script,
        shard: Shard,
        patience: Duration,
        arguments: impl Fn(&mut Cmd),
    ) -> Result<T, Error> {
        self.run(shard, patience, |link| evaluate(link, script, shard, &arguments)).await
    }
}

async fn evaluate<T: FromRedisValue>(
    Link { mut connection, run_id, .. }: Link,
    script: &Script,
    shard: Shard,
    arguments: &impl Fn(&mut Cmd),
) -> RedisResult<T> {
    let mut command = Cmd::with_capacity(128, 4 << 10);
    arguments(command.arg("EVALSHA").arg(&script.sha1).arg(1).arg(prefix(shard)).arg(&*run_id));
    match command.query_async(&mut connection).await {
        Err(error) if error.code() == Some("NOSCRIPT") => {
            redis::cmd("SCRIPT")
                .arg("LOAD")
                .arg(&script.source)
                .exec_async(&mut connection)
                .await?;
            command.query_async(&mut connection).await
        }
        outcome => outcome,
    }
}

impl From<Error> for toolgate_engine::ledger::Unavailable {
    fn from(error: Error) -> Self {
        tracing::debug!(
            error = toolgate_core::text::cause_chain(&error),
            "the ledger could not be read"
        );
        match error {
            Error::NotReady => Self::NotReady,
            Error::Unreadable => Self::Unreadable,
            _ => Self::Unreachable,
        }
    }
}
