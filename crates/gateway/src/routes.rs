//! Authenticating a token, from caches that fill from the ledger. A cached route may be out of
//! date; admitting finds that out.

use std::sync::Arc;
use std::time::Duration;

use moka::future::Cache;
use toolgate_core::clock::DateTime;
use toolgate_core::ids::{ConnectionId, GrantId, PassId, PolicyId, ServerId, Shard, UserId};
use toolgate_core::seal::Keyring;
use toolgate_core::text::cause_chain;
use toolgate_ledger::{
    Admitter, ConnectionMode, Entry, Error, Fetched, GrantEntry, Holds, Ledger, ServerEntry,
    Unavailable,
};
use toolgate_policy::Policy;
use uuid::Uuid;

use crate::credential::Credential;
use crate::load::Tenants;
use crate::route::{Connection, Route, Upstream, is_past};
use crate::rules::{Identity, Rulebook};
use crate::settings::Limits;

const MAX_ROUTES: u64 = 100_000;
const MAX_SHARED_ENTRIES: u64 = 10_000;
const IDLE: Duration = Duration::from_secs(600);
/// Routes keep what they use alive, so these caches only need to span a reload.
const SHARED_IDLE: Duration = Duration::from_secs(120);

#[derive(Debug, Clone, Copy)]
pub(crate) enum NoRoute {
    Unauthorized,
    Unavailable(Unavailable),
}

impl From<Error> for NoRoute {
    fn from(error: Error) -> Self {
        tracing::debug!(error = cause_chain(&error), "the ledger could not be read");
        Self::Unavailable(match error {
            Error::NotReady => Unavailable::NotReady,
            Error::Unreadable => Unavailable::Unreadable,
            _ => Unavailable::Unreachable,
        })
    }
}

/// A policy between its version and its weight; `None` if it has been deleted.
type Compiled = (i64, Option<Arc<Policy>>, usize);

/// Whom a credential turned out to be.
struct Caller {
    credential: Credential,
    user: Option<UserId>,
    /// Its id and version.
    pass: Option<(Uuid, i64)>,
    expires_at: Option<DateTime>,
}

pub(crate) struct Routes {
    pub ledger: Ledger,
    pub admitter: Admitter,
    pub tenants: Tenants,
    publish_keys: Keyring,
    open_approvals: u32,
    routes: Cache<(GrantId, Option<PassId>), Arc<Route>>,
    upstreams: Cache<(ServerId, i64), Arc<Upstream>>,
    policies: Cache<(PolicyId, i64), Compiled>,
}

fn unreadable(what: &str, id: Uuid) -> NoRoute {
    tracing::error!(%id, "{what}");
    NoRoute::Unavailable(Unavailable::Unreadable)
}

impl Routes {
    pub fn new(ledger: Ledger, publish_keys: Keyring, limits: Limits) -> Self {
        Self {
            admitter: Admitter::start(&ledger, limits.ledger),
            tenants: Tenants::new(limits),
            open_approvals: limits.open_approvals,
            ledger,
            publish_keys,
            routes: Cache::builder().max_capacity(MAX_ROUTES).time_to_idle(IDLE).build(),
            upstreams: Cache::builder()
                .max_capacity(MAX_SHARED_ENTRIES)
                .time_to_idle(SHARED_IDLE)
                .build(),
            policies: Cache::builder()
                .max_capacity(MAX_SHARED_ENTRIES)
                .time_to_idle(SHARED_IDLE)
                .build(),
        }
    }

    pub async fn authenticate(
        &self,
        id: GrantId,
        credential: Credential,
    ) -> Result<Arc<Route>, NoRoute> {
        match self.routes.get(&(id, credential.pass)).await {
            Some(route) if route.credential == credential && !is_past(route.expires_at) => {
                Ok(route)
            }
            // The token may be newer than the cache.
            _ => Box::pin(self.reload(id, credential)).await,
        }
    }

    async fn caller(
        &self,
        id: GrantId,
        grant: &GrantEntry,
        credential: Credential,
    ) -> Result<Option<Caller>, NoRoute> {
        let caller = match (grant.token_hash, credential.pass) {
            (Some(own), None) if credential.token == Some(own) => {
                Caller { credential, user: None, pass: None, expires_at: grant.expires_at }
            }
            (None, Some(pass)) => match self.ledger.fetch(id.shard(), pass.0).await? {
                Fetched { version, entry: Some(Entry::Pass(entry)) }
                    if entry.grant == id && entry.token_hash == credential.token =>
                {
                    Caller {
                        credential,
                        user: Some(entry.user),
                        pass: Some((pass.0, version)),
                        expires_at: grant.expires_at.into_iter().chain(entry.expires_at).min(),
                    }
                }
                _ => return Ok(None),
            },
            _ => return Ok(None),
        };
        Ok(Some(caller).filter(|caller| !is_past(caller.expires_at)))
    }

    /// Nothing is loaded or cached for a wrong token.
    pub async fn reload(&self, id: GrantId, credential: Credential) -> Result<Arc<Route>, NoRoute> {
        let (key, Fetched { version, entry }) =
            ((id, credential.pass), self.ledger.fetch(id.shard(), id.0).await?);
        if let Some(Entry::Grant(grant)) = entry
            && let Some(caller) = self.caller(id, &grant, credential).await?
        {
            let route = Arc::new(self.build(id, version, grant, caller).await?);
            self.routes.insert(key, route.clone()).await;
            return Ok(route);
        }
        if self.routes.get(&key).await.is_some_and(|cached| cached.credential == credential) {
            self.routes.invalidate(&key).await;
        }
        Err(NoRoute::Unauthorized)
    }

    async fn connection(
        &self,
        grant: &GrantEntry,
        upstream: &Upstream,
        user: Option<UserId>,
    ) -> Result<Option<Connection>, NoRoute> {
        let Some(mode) = upstream.connections else { return Ok(None) };
        let id = ConnectionId::of(grant.server, user.filter(|_| mode == ConnectionMode::Personal));
        let Fetched { version, entry } = self.ledger.fetch(grant.org.shard(), id.0).await?;
        let authorization = match entry {
            // A token is nobody's own, so it has no account here.
            _ if mode == ConnectionMode::Personal && user.is_none() => None,
            Some(Entry::Connection(entry)) => {
                entry.authorization(id, &upstream.origin, &self.publish_keys)
            }
            _ => None,
        };
        Ok(Some(Connection { id, version, authorization }))
    }

    async fn build(
        &self,
        id: GrantId,
        version: i64,
        grant: GrantEntry,
        caller: Caller,
    ) -> Result<Route, NoRoute> {
        let shard = id.shard();
        let ids = Vec::from_iter([grant.server.0].into_iter().chain(grant.policy.map(|id| id.0)));
        let versions = self.ledger.versions(shard, &ids).await?;
        // Published in the same step as their grant or before it, unless Redis was just emptied.
        if versions.len() != ids.len() || versions.contains(&0) {
            return Err(NoRoute::Unavailable(Unavailable::NotReady));
        }
        let loading = self.load_upstream(shard, grant.server);
        let upstream = self.upstreams.try_get_with((grant.server, versions[0]), loading).await;
        let upstream = upstream.map_err(|why| *why)?;
        let mut basis = vec![(id.0, version), (grant.server.0, upstream.version)];
        let (mut policy, mut policy_version, mut policy_weight) = (None, None, 0);
        if let Some(id) = grant.policy {
            let loaded = self.policies.try_get_with((id, versions[1]), self.load_policy(shard, id));
            let (version, compiled, weight) = loaded.await.map_err(|why| *why)?;
            policy_weight = weight;
            basis.push((id.0, version));
            (policy_version, policy) = (compiled.as_ref().map(|_| (id, version)), compiled);
        }
        let holds = self.ledger.holds(grant.org, grant.server).await?;
        basis.push((Holds::id(grant.server), holds.version));
        let connection = self.connection(&grant, &upstream, caller.user).await?;
        basis.extend(
            caller
                .pass
                .into_iter()
                .chain(connection.as_ref().map(|connection| (connection.id.0, connection.version))),
        );
        let identity = Identity::new(id, &grant, caller.user, policy_version);
        Ok(Route {
            rules: Rulebook {
                identity,
                policy,
                tools: upstream.tools.clone(),
                fresh_holds: holds.names,
                publish_keys: self.publish_keys.clone(),
                open_approvals: self.open_approvals,
            },
            admitter: self.admitter.for_grant(grant.org, id, version, &basis[1..]),
            tenant: self.tenants.get(Some(grant.org)),
            notices: Default::default(),
            credential: caller.credential,
            expires_at: caller.expires_at,
            connection,
            policy_weight,
            grant,
            upstream,
            basis,
        })
    }

    async fn load_upstream(&self, shard: Shard, id: ServerId) -> Result<Arc<Upstream>, NoRoute> {
        let Fetched { version, entry } = self.ledger.fetch(shard, id.0).await?;
        let Some(Entry::Server(server)) = entry else { return Err(NoRoute::Unauthorized) };
        let credentials = server.open_headers(id, &self.publish_keys).ok_or_else(|| {
            unreadable("a server's credentials don't open; check TOOLGATE_PUBLISH_KEYS", id.0)
        })?;
        let is_local = server.url.as_str() == ServerEntry::LOCAL_URL;
        let uri = if is_local { Ok(Default::default()) } else { server.url.as_str().parse() };
        let uri = uri.map_err(|_| unreadable("a server's URL can't be requested", id.0))?;
        Ok(Arc::new(Upstream {
            version,
            is_local,
            uri,
            credentials,
            origin: server.url.origin().ascii_serialization(),
            connections: server.connections,
            tools: Arc::new(server.tools),
        }))
    }

    async fn load_policy(&self, shard: Shard, id: PolicyId) -> Result<Compiled, NoRoute> {
        let Fetched { version, entry } = self.ledger.fetch(shard, id.0).await?;
        let Some(Entry::Policy(policy)) = entry else { return Ok((version, None, 0)) };
        let compile = move || toolgate_policy::read_stored(&policy.text);
        match tokio::task::spawn_blocking(compile).await {
            Ok(Ok(checked)) => Ok((version, Some(Arc::new(checked.policy)), checked.weight)),
            _ => Err(unreadable("a policy can't be read; is this gateway an older release?", id.0)),
        }
    }
}
