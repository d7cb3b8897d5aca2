//! Finding the Redis that holds a shard: the only one, Sentinel's primary, or a Cluster's for its slot.
//! The library's cluster client isn't used, since a script has to know which instance it has reached.

use std::collections::{BTreeSet, HashMap};
use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Once};
use std::time::{Duration, Instant};

use redis::aio::MultiplexedConnection;
use redis::io::AsyncDNSResolver;
use redis::io::tcp::TcpSettings;
use redis::{
    AsyncConnectionConfig, Client, ConnectionAddr, ConnectionInfo, IntoConnectionInfo,
    TlsCertificates, Value,
};
use tokio::time::timeout;
use toolgate_core::ids::Shard;

use crate::connection::{Error, PATIENT, key, lock};
use crate::sentinel::{Sentinel, Sentinels};

/// Where there are others to ask, so that a hung node doesn't use up a call's time.
pub(crate) const PATIENCE_WITH_ONE: Duration = Duration::from_millis(600);
const RECONNECT_EVERY: Duration = Duration::from_secs(1);

/// A primary that is replaced while it runs goes on answering for a while, so Sentinel is asked meanwhile.
const ASK_SENTINEL_EVERY: Duration = Duration::from_millis(250);

pub(crate) type Address = (String, u16);

/// How Redis is reached, beyond its URLs.
#[derive(Default)]
pub struct Reach {
    /// PEM, in place of the system's certificates.
    pub trusted: Option<Vec<u8>>,
    /// The URLs are then the Sentinels'.
    pub sentinel: Option<Sentinel>,
}

#[derive(Clone)]
struct Node {
    info: ConnectionInfo,
    /// Dialled in place of the host, which is then only the name in its certificate.
    pinned: Option<Pinned>,
}

#[derive(Clone, Copy, Debug)]
struct Pinned(IpAddr);

impl AsyncDNSResolver for Pinned {
    fn resolve<'a, 'b: 'a>(
        &'a self,
        _: &'b str,
        port: u16,
    ) -> redis::RedisFuture<'a, Box<dyn Iterator<Item = SocketAddr> + Send + 'a>> {
        Box::pin(async move { Ok(Box::new(std::iter::once(SocketAddr::new(self.0, port))) as _) })
    }
}

/// One connection never moves to another instance, so its `run_id` is asked for once.
#[derive(Clone)]
pub(crate) struct Link {
    pub connection: MultiplexedConnection,
    pub run_id: Arc<str>,
    pub is_cluster: bool,
    made: Instant,
}

#[derive(Default)]
struct Known {
    by_shard: HashMap<Shard, Link>,
    by_address: HashMap<String, Link>,
    /// Every node that the Cluster last named.
    members: BTreeSet<Address>,
    /// The one that Sentinel last named.
    primary: Option<Address>,
}

pub(crate) struct Nodes {
    seeds: Vec<Node>,
    sentinels: Option<(Arc<Sentinels>, Once)>,
    known: Arc<Mutex<Known>>,
    connecting: tokio::sync::Mutex<()>,
    /// Moves on past a node that didn't answer.
    turn: AtomicUsize,
    pub is_single: AtomicBool,
}

pub(crate) fn info_field<'a>(info: &'a str, name: &str) -> Option<&'a str> {
    info.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))
}

/// Redis makes 40 random digits at each start. Some proxies put a constant such as `0` in their place.
fn is_random(run_id: &str) -> bool {
    run_id.len() >= 16 && run_id.bytes().any(|digit| digit != run_id.as_bytes()[0])
}

impl Node {
    /// The same credentials and TLS settings, at another node. An empty host means the same one. Managed
    /// services announce bare addresses, under a certificate for the name that they give out.
    fn moved_to(&self, (new_host, new_port): &Address) -> Self {
        let (mut address, mut pinned) = (self.info.addr().clone(), self.pinned);
        let has_tls = matches!(address, ConnectionAddr::TcpTls { .. });
        if let ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } =
            &mut address
        {
            *port = *new_port;
            match new_host.parse() {
                _ if new_host.is_empty() => {}
                Ok(ip) if has_tls && host.parse::<IpAddr>().is_err() => pinned = Some(Pinned(ip)),
                _ => (*host, pinned) = (new_host.clone(), None),
            }
        }
        Self { info: self.info.clone().set_addr(address), pinned }
    }

    fn address(&self) -> String {
        format!("{} {:?}", self.info.addr(), self.pinned)
    }
}

impl Known {
    fn follow(&mut self, primary: Address) {
        if self.primary.as_ref() != Some(&primary) {
            *self = Self { primary: Some(primary), ..Self::default() };
        }
    }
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
    pub fn new(urls: &str, Reach { trusted, sentinel }: Reach) -> Result<Self, Error> {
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
        let seeds: Vec<ConnectionInfo> = urls
            .replace(",redis", "\nredis")
            .replace(", redis", "\nredis")
            .split('\n')
            .map(seed)
            .collect::<Result<_, _>>()
            .map_err(Error::Url)?;
        Ok(Self {
            sentinels: sentinel
                .map(|sentinel| (Arc::new(Sentinels::new(sentinel, &seeds)), Once::new())),
            seeds: seeds.into_iter().map(|info| Node { info, pinned: None }).collect(),
            known: Arc::default(),
            connecting: Default::default(),
            turn: 0.into(),
            is_single: false.into(),
        })
    }

    fn keep_asking(&self, sentinels: Arc<Sentinels>) {
        let known = Arc::downgrade(&self.known);
        tokio::spawn(async move {
            while let Some(known) = known.upgrade() {
                if let Ok(primary) = sentinels.primary().await {
                    lock(&known).follow(primary);
                }
                tokio::time::sleep(ASK_SENTINEL_EVERY).await;
            }
        });
    }

    async fn named_by(&self, sentinels: &Sentinels, shard: Shard) -> Result<Link, Error> {
        let last_named = lock(&self.known).primary.clone();
        let primary = match last_named {
            Some(primary) => primary,
            None => sentinels.primary().await?,
        };
        let link = self.node(self.seeds[0].moved_to(&primary)).await?;
        let mut known = lock(&self.known);
        if *known.primary.get_or_insert_with(|| primary.clone()) != primary {
            return Err(Error::NotReady);
        }
        known.by_shard.insert(shard, link.clone());
        Ok(link)
    }

    async fn node(&self, node: Node) -> Result<Link, Error> {
        let address = node.address();
        if let Some(link) = lock(&self.known).by_address.get(&address) {
            return Ok(link.clone());
        }
        let client = Client::open(node.info).map_err(Error::Url)?;
        let config =
            AsyncConnectionConfig::new().set_response_timeout(None).set_connection_timeout(None);
        let config = node.pinned.into_iter().fold(config, AsyncConnectionConfig::set_dns_resolver);
        let mut connection = client
            .get_multiplexed_async_connection_with_config(&config)
            .await
            .map_err(Error::Connect)?;
        let asking = redis::cmd("INFO").query_async::<String>(&mut connection).await;
        let about = asking.map_err(|error| match error.code() {
            Some("NOPERM" | "ERR") => Error::Anonymous,
            _ => Error::Connect(error),
        })?;
        if info_field(&about, "redis_mode").or(info_field(&about, "server_mode"))
            == Some("sentinel")
        {
            return Err(Error::IsSentinel);
        }
        let run_id =
            info_field(&about, "run_id").filter(|id| is_random(id)).ok_or(Error::Anonymous)?.into();
        let link = Link {
            connection,
            run_id,
            is_cluster: info_field(&about, "cluster_enabled") == Some("1"),
            made: Instant::now(),
        };
        self.is_single.store(!link.is_cluster, Relaxed);
        lock(&self.known).by_address.insert(address, link.clone());
        Ok(link)
    }

    async fn primary_by(&self, asked: &Node, shard: Shard) -> Result<Link, Error> {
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
        self.node(asked.moved_to(primary.ok_or(Error::NotReady)?)).await
    }

    /// The node that an `ASK` or a `MOVED` names.
    pub async fn named_in(&self, redirection: &redis::RedisError) -> Option<Link> {
        let (host, port) = redirection.redirect_node()?.0.rsplit_once(':')?;
        self.node(self.seeds[0].moved_to(&(host.to_owned(), port.parse().ok()?))).await.ok()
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
        if let Some((sentinels, watching)) = &self.sentinels {
            watching.call_once(|| self.keep_asking(sentinels.clone()));
            return self.named_by(sentinels, shard).await;
        }
        let members = Vec::from_iter(
            lock(&self.known).members.iter().map(|member| self.seeds[0].moved_to(member)),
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
            lock(&self.known).by_address.remove(&asked.address());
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

#[test]
fn a_constant_is_no_run_id() {
    let ids = ["", "0", "1234", &"0".repeat(40), "e461c79be7895e78f36c966b618b512cba53fbab"];
    assert_eq!(ids.map(is_random), [false, false, false, false, true]);
}
