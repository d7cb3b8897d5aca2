//! Step 1: authenticating a token, from caches that fill from the ledger. A cached route may be out
//! of date; admitting finds that out.

mod toolbox;

use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use moka::future::Cache;
use toolgate_core::clock::DateTime;
use toolgate_core::effort;
use toolgate_core::ids::{ConnectionId, GrantId, OrgId, PassId, PolicyId, ServerId, UserId};
use toolgate_core::toolbox::Narrowing;
use toolgate_engine::ledger::{NoAccess, Unavailable};
use toolgate_engine::toolbox::Placement;
use toolgate_engine::{Caller, Context, Definitions, PolicyLayer, Target};
use toolgate_ledger::{
    Admitter, ConnectionMode, Entry, Fetched, GrantEntry, Holds, Ledger, ServerEntry, Unparsed,
};
use toolgate_policy::{Checked, Person, Policy};
use toolgate_workload::{Lease, Owner, Workload};
use uuid::Uuid;

use self::toolbox::LoadedToolbox;
use crate::advice::Advice;
use crate::credential::Credential;
use crate::route::{Connection, Organization, Route, Server, is_past};
use crate::settings::Settings;

const MAX_ROUTES: u64 = 100_000;
const MAX_SHARED_ENTRIES: u64 = 10_000;
const IDLE: Duration = Duration::from_secs(600);
/// Routes keep what they use alive, so these caches only need to span a reload.
const SHARED_IDLE: Duration = Duration::from_secs(120);
/// On a processor, for one entry.
const LOAD_TIME: Duration = Duration::from_secs(30);
const STEPS_A_BYTE: usize = 10;
/// What a byte of a server's entry may come to, once it is parsed.
const MEMORY_A_BYTE: usize = 8;

#[derive(Clone)]
struct LoadedPolicy {
    entry_version: i64,
    /// With its own version. `None` if it has been deleted.
    compiled: Option<(Arc<Policy>, i64)>,
    memory: Arc<Lease>,
}

impl LoadedPolicy {
    fn layer(&self, id: PolicyId, is_shadow: bool) -> PolicyLayer {
        let (policy, version) =
            self.compiled.clone().map(|(policy, version)| (policy, (id, version))).unzip();
        PolicyLayer { policy, version, is_shadow, is_baseline: false }
    }
}

/// Whom a credential turned out to be.
struct Holder {
    credential: Credential,
    user: Option<UserId>,
    person: Option<Person>,
    client: Option<String>,
    narrowing: Narrowing,
    /// Its id and version.
    pass: Option<(Uuid, i64)>,
    expires_at: Option<DateTime>,
}

pub(crate) struct Routes {
    pub ledger: Ledger,
    pub admitter: Admitter,
    pub workload: Workload,
    pub advice: Advice,
    /// Shares out the memory that cached policies and servers take.
    memory: Workload,
    engine: Arc<toolgate_engine::Settings>,
    routes: Cache<(GrantId, Option<PassId>), Arc<Route>>,
    organizations: Cache<(OrgId, i64), Arc<Organization>>,
    /// By the versions of its holds and its entry.
    servers: Cache<(OrgId, ServerId, i64, i64), Arc<Server>>,
    policies: Cache<(OrgId, PolicyId, i64), LoadedPolicy>,
    /// By the versions of its entry and of its members'.
    toolboxes: Cache<(OrgId, Vec<(Uuid, i64)>), LoadedToolbox>,
}

fn unreadable(what: &str, id: Uuid) -> NoAccess {
    tracing::error!(%id, "{what}");
    Unavailable::Unreadable.into()
}

fn cache<K, V>(capacity: u64, idle: Duration) -> Cache<K, V>
where
    K: Hash + Eq + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
{
    Cache::builder().max_capacity(capacity).time_to_idle(idle).build()
}

async fn evict<K, V>(cache: &Cache<K, V>, is_unwanted: impl Fn(&K, &V) -> bool)
where
    K: Hash + Eq + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
{
    let unwanted = Vec::from_iter(
        cache.iter().filter(|(key, value)| is_unwanted(key, value)).map(|(key, _)| key),
    );
    for key in unwanted {
        cache.invalidate(&*key).await;
    }
    cache.run_pending_tasks().await;
}

fn parse(entry: &Arc<Unparsed>, (): &()) -> Option<Fetched> {
    effort::spend(entry.json.len() * STEPS_A_BYTE).then(|| entry.parse().ok())?
}

impl Routes {
    pub fn new(settings: &Settings) -> Self {
        let limits = settings.limits;
        let workload = |open_requests, buffered_bytes| {
            Workload::new(toolgate_workload::Limits { open_requests, buffered_bytes })
        };
        let engine = toolgate_engine::Settings {
            state_keys: settings.state_keys.clone(),
            publish_keys: settings.publish_keys.clone(),
            message_depth: limits.message_depth,
            reply_bytes: limits.reply_bytes,
            max_tools: limits.max_tools,
            open_approvals: limits.open_approvals,
            decision_time: limits.decision_time,
        };
        Self {
            ledger: settings.ledger.clone(),
            admitter: Admitter::start(&settings.ledger, limits.ledger),
            workload: workload(limits.open_requests, limits.buffered_bytes),
            advice: Advice { public_url: settings.public_url.clone() },
            memory: workload(usize::MAX, limits.cached_bytes),
            engine: Arc::new(engine),
            routes: cache(MAX_ROUTES, IDLE),
            organizations: cache(MAX_SHARED_ENTRIES, SHARED_IDLE),
            servers: cache(MAX_SHARED_ENTRIES, SHARED_IDLE),
            policies: cache(MAX_SHARED_ENTRIES, SHARED_IDLE),
            toolboxes: cache(MAX_SHARED_ENTRIES, IDLE),
        }
    }

    pub async fn authenticate(
        &self,
        id: GrantId,
        credential: Credential,
    ) -> Result<Arc<Route>, NoAccess> {
        match self.routes.get(&(id, credential.pass)).await {
            Some(route) if route.credential == credential && !is_past(route.expires_at) => {
                Ok(route)
            }
            // The token may be newer than the cache.
            _ => Box::pin(self.reload(id, credential)).await,
        }
    }

    async fn holder(
        &self,
        id: GrantId,
        grant: &GrantEntry,
        credential: Credential,
    ) -> Result<Option<Holder>, NoAccess> {
        let holder = match (grant.token_hash, credential.pass) {
            (Some(own), None) if credential.token == Some(own) => Holder {
                credential,
                user: None,
                person: None,
                client: None,
                narrowing: Narrowing::default(),
                pass: None,
                expires_at: grant.expires_at,
            },
            (None, Some(pass)) => match self.ledger.fetch(id.shard(), pass.0).await? {
                Fetched { version, entry: Some(Entry::Pass(entry)) }
                    if entry.grant == id && entry.token_hash == credential.token =>
                {
                    Holder {
                        credential,
                        user: Some(entry.user),
                        person: Some(entry.person),
                        client: Some(entry.name),
                        narrowing: entry.narrowing,
                        pass: Some((pass.0, version)),
                        expires_at: grant.expires_at.into_iter().chain(entry.expires_at).min(),
                    }
                }
                _ => return Ok(None),
            },
            _ => return Ok(None),
        };
        Ok(Some(holder).filter(|holder| !is_past(holder.expires_at)))
    }

    /// The grant with its version, and who holds the credential, if it works.
    async fn identify(
        &self,
        id: GrantId,
        credential: Credential,
    ) -> Result<Option<(i64, GrantEntry, Holder)>, NoAccess> {
        let Fetched { version, entry: Some(Entry::Grant(grant)) } =
            self.ledger.fetch(id.shard(), id.0).await?
        else {
            return Ok(None);
        };
        Ok(self.holder(id, &grant, credential).await?.map(|holder| (version, grant, holder)))
    }

    pub async fn is_revoked(&self, route: &Route) -> bool {
        matches!(self.identify(route.context.caller.grant, route.credential).await, Ok(None))
    }

    /// Nothing is loaded or cached for a wrong token.
    pub async fn reload(
        &self,
        id: GrantId,
        credential: Credential,
    ) -> Result<Arc<Route>, NoAccess> {
        let key = (id, credential.pass);
        if let Some((version, grant, holder)) = self.identify(id, credential).await? {
            let route = Arc::new(self.build(id, version, grant, holder).await?);
            self.routes.insert(key, route.clone()).await;
            return Ok(route);
        }
        if self.routes.get(&key).await.is_some_and(|cached| cached.credential == credential) {
            self.routes.invalidate(&key).await;
        }
        Err(NoAccess::Unauthorized)
    }

    async fn connection(
        &self,
        &Caller { org, user, .. }: &Caller,
        server: &Server,
    ) -> Result<Option<Connection>, NoAccess> {
        let Some(mode) = server.connections else { return Ok(None) };
        let id = ConnectionId::of(server.id, user.filter(|_| mode == ConnectionMode::Personal));
        let Fetched { version, entry } = self.ledger.fetch(org.shard(), id.0).await?;
        let authorization = match entry {
            // A token is nobody's own, so it has no account here.
            _ if mode == ConnectionMode::Personal && user.is_none() => None,
            Some(Entry::Connection(entry)) => {
                entry.authorization(id, &server.origin, &self.engine.publish_keys)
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
        holder: Holder,
    ) -> Result<Route, NoAccess> {
        let org = grant.org;
        let ids = Vec::from_iter(
            [Holds::id(grant.server), grant.server.0, org.0]
                .into_iter()
                .chain(grant.policy.map(|id| id.0)),
        );
        let versions = self.ledger.versions(id.shard(), &ids).await?;
        // Published in the same step as their grant or before it, unless Redis was just emptied.
        if versions.len() != ids.len() || versions[1..].contains(&0) {
            return Err(Unavailable::NotReady.into());
        }
        let server = self.server(org, grant.server, [versions[0], versions[1]]).await?;
        let organization = self
            .organizations
            .try_get_with((org, versions[2]), self.load_organization(org))
            .await
            .map_err(|why| *why)?;
        let mut basis = Vec::from_iter(
            [(id.0, version), (org.0, organization.version)]
                .into_iter()
                .chain(server.basis)
                .chain(holder.pass),
        );
        let mut layer = PolicyLayer {
            policy: None,
            version: None,
            is_shadow: grant.is_shadow,
            is_baseline: false,
        };
        let mut memory = Vec::new();
        if let Some(id) = grant.policy {
            let loaded = self.policy(org, id, versions[3]).await?;
            basis.push((id.0, loaded.entry_version));
            layer = loaded.layer(id, grant.is_shadow);
            memory.push(loaded.memory);
        }
        let caller = Caller {
            reads_only: holder.narrowing.reads_only,
            org,
            grant: id,
            user: holder.user,
            person: holder.person,
            client: holder.client,
            token: grant.token_hash,
        };
        let connection = self.connection(&caller, &server).await?;
        basis.extend(connection.as_ref().map(|connection| (connection.id.0, connection.version)));
        let layers = organization.baseline.iter().cloned().chain([layer]).collect();
        let target = Target {
            paused: organization.pause_for(&caller, server.id),
            ..self.target(&caller, &server, connection.as_ref(), layers, Placement::Alone)
        };
        let tenant = self.workload.tenant(Owner::Organization(org));
        let route = Route {
            context: Arc::new(Context::new(caller, target, self.engine.clone(), tenant)),
            admitter: self.admitter.for_grant(org, id, version, &basis[1..]),
            notices: Default::default(),
            credential: holder.credential,
            expires_at: holder.expires_at,
            members: Vec::new(),
            _memory: memory,
            connection,
            server: server.clone(),
            organization,
            basis,
        };
        match &server.toolbox {
            Some(toolbox) => Box::pin(self.with_members(route, toolbox, &holder.narrowing)).await,
            None => Ok(route),
        }
    }

    fn target(
        &self,
        caller: &Caller,
        server: &Server,
        connection: Option<&Connection>,
        layers: Vec<PolicyLayer>,
        placement: Placement,
    ) -> Target {
        let toolbox =
            if let Placement::Member(member) = &placement { Some(member.toolbox) } else { None };
        Target {
            server: server.id,
            is_local: server.is_local,
            definitions: server.definitions.clone(),
            layers,
            not_connected: connection
                .filter(|connection| connection.authorization.is_none())
                .map(|_| self.advice.connect(caller, server, toolbox, "isn't connected")),
            paused: None,
            credentials: toolgate_client::evident_credentials(
                &server.uri,
                server.headers_with(connection),
            )
            .into(),
            eras: server.eras,
            placement,
        }
    }

    /// `versions` are those of its holds and its entry.
    async fn server(
        &self,
        org: OrgId,
        id: ServerId,
        versions: [i64; 2],
    ) -> Result<Arc<Server>, NoAccess> {
        let key = (org, id, versions[0], versions[1]);
        self.servers.try_get_with(key, self.load_server(org, id)).await.map_err(|why| *why)
    }

    async fn policy(
        &self,
        org: OrgId,
        id: PolicyId,
        version: i64,
    ) -> Result<LoadedPolicy, NoAccess> {
        self.policies
            .try_get_with((org, id, version), self.load_policy(org, id))
            .await
            .map_err(|why| *why)
    }

    /// An organization that has used its share loses what it has cached, and no other does.
    async fn reserve(&self, org: OrgId, bytes: usize) -> Result<Lease, NoAccess> {
        let mut lease = self.memory.tenant(Owner::Organization(org)).open()?;
        if lease.hold(bytes).is_err() {
            evict(&self.routes, |_, route| route.context.caller.org == org).await;
            evict(&self.organizations, |(owner, _), _| *owner == org).await;
            evict(&self.servers, |(owner, ..), _| *owner == org).await;
            evict(&self.policies, |(owner, ..), _| *owner == org).await;
            evict(&self.toolboxes, |(owner, _), _| *owner == org).await;
            lease.hold(bytes).map_err(|_| Unavailable::Memory)?;
        }
        Ok(lease)
    }

    /// With its size.
    async fn fetch_large(&self, org: OrgId, id: Uuid) -> Result<(Fetched, usize), NoAccess> {
        let entry = Arc::new(self.ledger.fetch_unparsed(org.shard(), id).await?);
        let parsed = self
            .workload
            .tenant(Owner::Organization(org))
            .run(LOAD_TIME, (&entry, &()), parse)
            .await?;
        Ok((parsed.ok_or(Unavailable::Unreadable)?, entry.json.len()))
    }

    async fn compile(&self, org: OrgId, id: Uuid, text: String) -> Result<Checked, NoAccess> {
        let tenant = self.workload.tenant(Owner::Organization(org));
        let checked =
            tenant.compute(LOAD_TIME, move || toolgate_policy::read_stored(&text)).await?;
        checked.map_err(|_| {
            unreadable("a policy can't be read; is this gateway an older release?", id)
        })
    }

    async fn load_organization(&self, org: OrgId) -> Result<Arc<Organization>, NoAccess> {
        let (Fetched { version, entry }, mut bytes) = self.fetch_large(org, org.0).await?;
        let Some(Entry::Organization(entry)) = entry else { return Err(NoAccess::Unauthorized) };
        let checks = entry.open_checks(org, &self.engine.publish_keys);
        let checks = checks.ok_or_else(|| {
            unreadable("an organization's checks don't open; check TOOLGATE_PUBLISH_KEYS", org.0)
        })?;
        let mut baseline = None;
        if let Some(toolgate_ledger::BaselineEntry { policy, is_shadow }) = entry.baseline {
            let checked = self.compile(org, org.0, policy.text).await?;
            bytes += checked.memory_bytes;
            let version = Some((PolicyId::of_baseline(org), policy.version));
            baseline = Some(PolicyLayer {
                policy: Some(Arc::new(checked.policy)),
                version,
                is_shadow,
                is_baseline: true,
            });
        }
        Ok(Arc::new(Organization {
            version,
            baseline,
            checks,
            pauses: entry.pauses,
            _memory: self.reserve(org, bytes).await?,
        }))
    }

    async fn load_server(&self, org: OrgId, id: ServerId) -> Result<Arc<Server>, NoAccess> {
        let (Fetched { version, entry }, bytes) = self.fetch_large(org, id.0).await?;
        let server = match entry {
            Some(Entry::Server(server)) => server,
            Some(Entry::Toolbox(toolbox)) => {
                let memory = self.reserve(org, bytes * MEMORY_A_BYTE).await?;
                return Ok(Arc::new(toolbox::as_server(id, version, toolbox, memory)));
            }
            _ => return Err(NoAccess::Unauthorized),
        };
        let holds = self.ledger.holds(org, id).await?;
        let keys = &self.engine.publish_keys;
        let opened = server.open_url(id, keys).zip(server.open_headers(id, keys));
        let (url, credentials) = opened.ok_or_else(|| {
            unreadable("a server's credentials don't open; check TOOLGATE_PUBLISH_KEYS", id.0)
        })?;
        // Whoever can write to Redis must not get a caller's token sent anywhere.
        let passable = |name: &String| name.parse().ok().filter(toolgate_mcp::headers::may_pass);
        let is_local = server.url.as_str() == ServerEntry::LOCAL_URL;
        let uri = if is_local { Ok(Default::default()) } else { url.parse() };
        Ok(Arc::new(Server {
            id,
            basis: [(id.0, version), (Holds::id(id), holds.version)],
            is_local,
            uri: uri.map_err(|_| unreadable("a server's URL can't be requested", id.0))?,
            credentials,
            origin: server.url.origin().ascii_serialization(),
            pass_headers: server.pass_headers.iter().filter_map(passable).collect(),
            user_header: server.user_header.as_ref().and_then(passable),
            connections: server.connections,
            eras: server.eras,
            offer: server.offer.map(|named| (named.0, Arc::new(named.1))),
            toolbox: None,
            _memory: self.reserve(org, bytes * MEMORY_A_BYTE).await?,
            definitions: Arc::new(Definitions::new(server.tools, holds.names)),
        }))
    }

    async fn load_policy(&self, org: OrgId, id: PolicyId) -> Result<LoadedPolicy, NoAccess> {
        let (Fetched { version: entry_version, entry }, _) = self.fetch_large(org, id.0).await?;
        let Some(Entry::Policy(entry)) = entry else {
            return Ok(LoadedPolicy {
                entry_version,
                compiled: None,
                memory: Arc::new(self.reserve(org, 0).await?),
            });
        };
        let checked = self.compile(org, id.0, entry.text).await?;
        let memory = Arc::new(self.reserve(org, checked.memory_bytes).await?);
        Ok(LoadedPolicy {
            entry_version,
            compiled: Some((Arc::new(checked.policy), entry.version)),
            memory,
        })
    }
}
