//! The connection to Redis, which reconnects by itself and knows which instance it has reached.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{
    AsyncConnectionConfig, Client, Cmd, FromRedisValue, IntoConnectionInfo, RedisError, RedisResult,
};
use tokio::time::timeout;
use toolgate_core::ids::Shard;

use crate::scripts::{REDIS_CLOCK, STORED_CLOCK, Script, Scripts};

/// For what a caller is waiting on; leaves room to refuse a call within two seconds.
pub(crate) const QUICK: Duration = Duration::from_millis(1500);
/// For the control plane's larger transfers.
pub(crate) const PATIENT: Duration = Duration::from_secs(5);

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
    #[error("Redis holds something that this release can't read")]
    Unreadable,
}

/// One connection never moves to another instance, so its `run_id` is asked for once.
#[derive(Clone)]
pub(crate) struct Link {
    pub connection: MultiplexedConnection,
    pub run_id: Arc<str>,
}

struct Inner {
    client: Client,
    link: Mutex<Option<Link>>,
    connecting: tokio::sync::Mutex<()>,
    scripts: Scripts,
}

#[derive(Clone)]
pub struct Ledger(Arc<Inner>);

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn key(shard: Shard, name: &str) -> String {
    format!("tg:{{{shard}}}:{name}")
}

impl Ledger {
    /// Connects on first use.
    pub fn new(url: &str) -> Result<Self, Error> {
        Self::with_clock(url, REDIS_CLOCK)
    }

    /// A ledger whose scripts take the time from each shard's `clock` key, so that tests can move it.
    #[doc(hidden)]
    pub fn with_stored_clock(url: &str) -> Result<Self, Error> {
        Self::with_clock(url, STORED_CLOCK)
    }

    fn with_clock(url: &str, clock: &str) -> Result<Self, Error> {
        let info = url.into_connection_info().map_err(Error::Url)?;
        let client = Client::open(info.set_tcp_settings(TcpSettings::default().set_nodelay(true)))
            .map_err(Error::Url)?;
        let scripts = Scripts::new(clock);
        Ok(Self(Arc::new(Inner {
            client,
            link: Mutex::default(),
            connecting: Default::default(),
            scripts,
        })))
    }

    pub(crate) fn scripts(&self) -> &Scripts {
        &self.0.scripts
    }

    async fn link(&self) -> Result<Link, Error> {
        let current = || lock(&self.0.link).clone();
        if let Some(link) = current() {
            return Ok(link);
        }
        let _one_at_a_time = self.0.connecting.lock().await;
        if let Some(link) = current() {
            return Ok(link);
        }
        let config =
            AsyncConnectionConfig::new().set_response_timeout(None).set_connection_timeout(None);
        let connecting = self.0.client.get_multiplexed_async_connection_with_config(&config);
        let mut connection = connecting.await.map_err(Error::Connect)?;
        let info: String = redis::cmd("INFO")
            .arg("server")
            .query_async(&mut connection)
            .await
            .map_err(Error::Connect)?;
        let run_id =
            info.lines().find_map(|line| line.strip_prefix("run_id:")).ok_or(Error::Unreadable)?;
        let link = Link { connection, run_id: run_id.trim().into() };
        *lock(&self.0.link) = Some(link.clone());
        Ok(link)
    }

    /// Runs something that is safe to repeat, once more on a new connection if the old one is dead.
    pub(crate) async fn run<T, Work>(
        &self,
        patience: Duration,
        work: impl Fn(Link) -> Work,
    ) -> Result<T, Error>
    where
        Work: Future<Output = RedisResult<T>>,
    {
        let mut used: Option<Arc<str>> = None;
        let attempts = async {
            loop {
                let link = self.link().await?;
                let is_retry = used.replace(link.run_id.clone()).is_some();
                let identity = link.run_id.clone();
                match work(link).await {
                    Err(error)
                        if error.is_io_error()
                            || error.is_unrecoverable_error()
                            || error.code() == Some("READONLY") =>
                    {
                        self.discard(&identity);
                        if is_retry {
                            return Err(error.into());
                        }
                    }
                    outcome => return Ok(outcome?),
                }
            }
        };
        timeout(patience, attempts).await.unwrap_or_else(|_| {
            used.iter().for_each(|identity| self.discard(identity));
            Err(Error::Timeout)
        })
    }

    /// Forgets a connection, unless another has already taken its place.
    fn discard(&self, identity: &Arc<str>) {
        lock(&self.0.link).take_if(|link| Arc::ptr_eq(&link.run_id, identity));
    }

    pub(crate) async fn call<T: FromRedisValue>(
        &self,
        script: &Script,
        shard: Shard,
        patience: Duration,
        arguments: impl Fn(&mut Cmd),
    ) -> Result<T, Error> {
        let arguments = &arguments;
        self.run(patience, |Link { mut connection, run_id }| async move {
            let mut command = Cmd::with_capacity(64, 2048);
            arguments(
                command.arg("EVALSHA").arg(&script.sha1).arg(1).arg(key(shard, "")).arg(&*run_id),
            );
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
        })
        .await
    }
}
