//! Finding the Redis that holds a shard: the only one, or a Cluster's primary for its slot. The
//! library's cluster client isn't used, since a script has to know which instance it has reached.

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{
    AsyncConnectionConfig, Client, ConnectionAddr, ConnectionInfo, IntoConnectionInfo,
    TlsCertificates, Value,
};
use tokio::time::timeout;
use toolgate_core::ids::Shard;

use crate::connection::{Error, PATIENT, key, lock};

/// Where there are others to ask, so that a hung node doesn't use up a call's time.
const PATIENCE_WITH_ONE: Duration = Duration::from_millis(600);
const RECONNECT_EVERY: Duration = Duration::from_secs(1);

type Address = (String, u16);

/// One connection never moves to another instance, so its `run_id` is asked for once.
#[derive(Clone)]
pub(crate) struct Link {
    pub connection: MultiplexedConnection,
    pub run_id: Arc<str>,
    is_cluster: bool,
    made: Instant,
}

#[derive(Default)]
struct Known {
    by_shard: HashMap<Shard, Link>,
    by_address: HashMap<String, Link>,
    /// Every node that the Cluster last named.
    members: BTreeSet<Address>,
}

pub(crate) struct Nodes {
    seeds: Vec<ConnectionInfo>,
    known: Mutex<Known>,
    connecting: tokio::sync::Mutex<()>,
    /// Moves on past a node that didn't answer.
    turn: AtomicUsize,
}

pub(crate) fn info_field<'a>(info: &'a str, name: &str) -> Option<&'a str> {
    info.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))
}

/// Redis makes 40 random digits at each start. Some proxies put a constant such as `0` in their place.
fn is_random(run_id: &str) -> bool {
    run_id.len() >= 16 && run_id.bytes().any(|digit| digit != run_id.as_bytes()[0])
}

/// The same credentials and TLS settings, at another node. An empty host means the same one.
fn moved_to(info: &ConnectionInfo, (new_host, new_port): &Address) -> ConnectionInfo {
    let mut address = info.addr().clone();
    if let ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } =
        &mut address
    {
        *port = *new_port;
        if !new_host.is_empty() {
            host.clone_from(new_host);
        }
    }
    info.clone().set_addr(address)
}

/// A row of `CLUSTER SLOTS`: its slots and its nodes, the primary first.
fn slot_range(row: &[Value]) -> Option<(std::ops::RangeInclusive<i64>, Vec<Address>)> {
    let [Value::Int(first), Value::Int(last), nodes @ ..] = row else { return None };
    let address = |node: &Value| match node.as_sequence()? {
        [host, Value::Int(port), ..] => Some((
            redis::from_redis_value_ref(host).unwrap_or_default(),
            u16::try_from(*port).ok()?,
        )),
        _ => None,
    };
    Some((*first..=*last, nodes.iter().map(address).collect::<Option<_>>()?))
}

impl Nodes {
    pub fn new(urls: &str, trusted: Option<Vec<u8>>) -> Result<Self, Error> {
        let seed = |url: &str| {
            let info = url
                .trim()
                .into_connection_info()?
                .set_tcp_settings(TcpSettings::default().set_nodelay(true));
            match &trusted {
                Some(pem) => Ok(Client::build_with_tls(
                    info,
                    TlsCertificates { client_tls: None, root_cert: Some(pem.clone()) },
                )?
                .get_connection_info()
                .clone()),
                None => Ok(info),
            }
        };
        // A password may hold a comma.
        let seeds = urls
            .replace(",redis", "\nredis")
            .replace(", redis", "\nredis")
            .split('\n')
            .map(seed)
            .collect::<Result<_, _>>()
            .map_err(Error::Url)?;
        Ok(Self { seeds, known: Mutex::default(), connecting: Default::default(), turn: 0.into() })
    }

    async fn node(&self, info: ConnectionInfo) -> Result<Link, Error> {
        let address = info.addr().to_string();
        if let Some(link) = lock(&self.known).by_address.get(&address) {
            return Ok(link.clone());
        }
        let client = Client::open(info).map_err(Error::Url)?;
        let config =
            AsyncConnectionConfig::new().set_response_timeout(None).set_connection_timeout(None);
        let mut connection = client
            .get_multiplexed_async_connection_with_config(&config)
            .await
            .map_err(Error::Connect)?;
        let asking = redis::cmd("INFO").query_async::<String>(&mut connection).await;
        let about = asking.map_err(|error| match error.code() {
            Some("NOPERM" | "ERR") => Error::Anonymous,
            _ => Error::Connect(error),
        })?;
        let run_id =
            info_field(&about, "run_id").filter(|id| is_random(id)).ok_or(Error::Anonymous)?.into();
        let link = Link {
            connection,
            run_id,
            is_cluster: info_field(&about, "cluster_enabled") == Some("1"),
            made: Instant::now(),
        };
        lock(&self.known).by_address.insert(address, link.clone());
        Ok(link)
    }

    async fn primary_by(&self, asked: &ConnectionInfo, shard: Shard) -> Result<Link, Error> {
        let mut link = self.node(asked.clone()).await?;
        if !link.is_cluster {
            return Ok(link);
        }
        let mut commands = redis::pipe();
        commands.cmd("CLUSTER").arg("KEYSLOT").arg(key(shard, "")).cmd("CLUSTER").arg("SLOTS");
        let (slot, rows): (i64, Vec<Value>) =
            commands.query_async(&mut link.connection).await.map_err(Error::Connect)?;
        let ranges = Vec::from_iter(rows.iter().filter_map(|row| slot_range(row.as_sequence()?)));
        lock(&self.known).members = ranges.iter().flat_map(|(_, nodes)| nodes.clone()).collect();
        let primary = ranges
            .iter()
            .find(|(slots, _)| slots.contains(&slot))
            .and_then(|(_, nodes)| nodes.first());
        self.node(moved_to(asked, primary.ok_or(Error::NotReady)?)).await
    }

    pub async fn link(&self, shard: Shard) -> Result<Link, Error> {
        match self.current(shard) {
            Some(link) => Ok(link),
            None => Box::pin(self.connect(shard)).await,
        }
    }

    fn current(&self, shard: Shard) -> Option<Link> {
        lock(&self.known).by_shard.get(&shard).cloned()
    }

    async fn connect(&self, shard: Shard) -> Result<Link, Error> {
        let _one_at_a_time = self.connecting.lock().await;
        if let Some(link) = self.current(shard) {
            return Ok(link);
        }
        let members = Vec::from_iter(
            lock(&self.known).members.iter().map(|member| moved_to(&self.seeds[0], member)),
        );
        let all = [&self.seeds[..], &members].concat();
        let mut failure = Error::Timeout;
        for _ in 0..all.len() {
            let asked = &all[self.turn.fetch_add(1, Relaxed) % all.len()];
            match timeout(
                if all.len() > 1 { PATIENCE_WITH_ONE } else { PATIENT },
                self.primary_by(asked, shard),
            )
            .await
            .unwrap_or(Err(Error::Timeout))
            {
                Ok(link) => {
                    self.turn.fetch_sub(1, Relaxed);
                    lock(&self.known).by_shard.insert(shard, link.clone());
                    return Ok(link);
                }
                Err(error) => failure = error,
            }
            lock(&self.known).by_address.remove(&asked.addr().to_string());
        }
        Err(failure)
    }

    pub fn doubt(&self, shard: Shard) {
        if let Some(link) = self.current(shard).filter(|link| link.made.elapsed() > RECONNECT_EVERY)
        {
            self.discard(&link.run_id);
        }
    }

    /// Forgets a connection, unless another has already taken its place.
    pub fn discard(&self, identity: &Arc<str>) {
        let mut known = lock(&self.known);
        known.by_shard.retain(|_, link| !Arc::ptr_eq(&link.run_id, identity));
        known.by_address.retain(|_, link| !Arc::ptr_eq(&link.run_id, identity));
    }
}
