//! A toolbox's route, which has one for each member. A message to a member rests on that member's
//! versions alone, and a list on them all.

use std::sync::Arc;

use futures_util::future::try_join_all;
use toolgate_core::ids::{OrgId, ServerId, ToolboxId};
use toolgate_core::pin::{OnChange, ServerTools};
use toolgate_core::toolbox::Narrowing;
use toolgate_engine::ledger::{NoAccess, Unavailable};
use toolgate_engine::toolbox::{Member, Placement, Toolbox, View};
use toolgate_engine::{Definitions, Target};
use toolgate_ledger::{Holds, MemberEntry, ToolboxEntry};
use toolgate_workload::{Lease, Owner};
use uuid::Uuid;

use super::{LOAD_TIME, LoadedPolicy, Routes};
use crate::route::{Route, Server};

/// What a byte of a definition comes to under its new name and in the index for searching.
const MEMORY_A_BYTE: usize = 3;

#[derive(Clone)]
pub(super) struct LoadedToolbox {
    toolbox: Arc<Toolbox>,
    memory: Arc<Lease>,
}

/// A member, with all that is published for it.
struct Loaded<'t> {
    entry: &'t MemberEntry,
    server: Arc<Server>,
    policy: LoadedPolicy,
}

pub(super) fn as_server(
    id: ServerId,
    version: i64,
    toolbox: ToolboxEntry,
    memory: Lease,
) -> Server {
    let tools = ServerTools {
        facts: Default::default(),
        pins: Default::default(),
        on_change: OnChange::HoldAll,
        awaits_first_list: false,
        records_arguments: false,
    };
    Server {
        id,
        basis: [(id.0, version), (Holds::id(id), 0)],
        is_local: false,
        uri: Default::default(),
        origin: String::new(),
        credentials: Default::default(),
        pass_headers: Vec::new(),
        user_header: None,
        connections: None,
        definitions: Arc::new(Definitions::new(tools, Vec::new())),
        eras: Default::default(),
        offer: None,
        toolbox: Some(toolbox),
        _memory: memory,
    }
}

impl Routes {
    /// One that is just leaving the toolbox is left out, and its version is added to `basis`.
    async fn load_members<'t>(
        &self,
        org: OrgId,
        toolbox: &'t ToolboxEntry,
        basis: &mut Vec<(Uuid, i64)>,
    ) -> Result<Vec<Loaded<'t>>, NoAccess> {
        let ids = |entry: &MemberEntry| [Holds::id(entry.server), entry.server.0, entry.policy.0];
        let ids = Vec::from_iter(toolbox.members.iter().flat_map(ids));
        let versions = self.ledger.versions(org.shard(), &ids).await?;
        let load = async |(entry, &[holds, server, policy]): (&'t MemberEntry, &[i64; 3])| {
            if server == 0 || policy == 0 {
                return Err(Unavailable::NotReady.into());
            }
            let server = match self.server(org, entry.server, [holds, server]).await {
                Err(NoAccess::Unauthorized) => return Ok(None),
                server => server?,
            };
            let policy = self.policy(org, entry.policy, policy).await?;
            Ok::<_, NoAccess>(server.offer.is_some().then_some(Loaded { entry, server, policy }))
        };
        let mut all = Vec::new();
        for member in toolbox.members.iter().zip(versions.as_chunks().0) {
            match load(member).await? {
                Some(loaded) => all.push(loaded),
                None => basis.push((member.0.server.0, member.1[1])),
            }
        }
        Ok(all)
    }

    async fn load_toolbox(
        &self,
        route: &Route,
        entry: &ToolboxEntry,
        members: &[Loaded<'_>],
    ) -> Result<LoadedToolbox, NoAccess> {
        let (org, id) = (route.context.caller.org, ToolboxId(route.server.id.0));
        let offers = members.iter().filter_map(|member| member.server.offer.as_ref());
        let all = offers.flat_map(|(_, offer)| offer.tools.iter().chain(&offer.prompts));
        let bytes: usize = all.map(|definition| definition.json().raw().len()).sum();
        let memory = Arc::new(self.reserve(org, bytes * MEMORY_A_BYTE).await?);
        let members = Vec::from_iter(
            members.iter().map(|member| (member.entry.naming.clone(), member.server.clone())),
        );
        let (name, listing, max_tools) = (entry.name.clone(), entry.listing, entry.max_tools);
        let build = move || {
            let members = members.iter().map(|(naming, server)| {
                let (name, offer) = server.offer.clone().unwrap_or_default();
                (Member::new(id, server.id, name, naming, offer), &*server.definitions)
            });
            Arc::new(Toolbox::new(name, listing, max_tools, members.collect()))
        };
        let toolbox =
            self.workload.tenant(Owner::Organization(org)).compute(LOAD_TIME, build).await?;
        Ok(LoadedToolbox { toolbox, memory })
    }

    async fn member_route(
        &self,
        own: &Route,
        loaded: &Loaded<'_>,
        member: &Arc<Member>,
    ) -> Result<Arc<Route>, NoAccess> {
        let Loaded { entry, server, policy } = loaded;
        let caller = &own.context.caller;
        let connection = self.connection(caller, server).await?;
        let mut basis = own.basis.clone();
        basis.extend(server.basis.into_iter().chain([(entry.policy.0, policy.entry_version)]));
        basis.extend(connection.as_ref().map(|connection| (connection.id.0, connection.version)));
        let mut layers = own.context.target.layers.clone();
        let last = layers.len() - 1;
        layers.insert(last, policy.layer(entry.policy, layers[last].is_shadow));
        let target = self.target(
            caller,
            server,
            connection.as_ref(),
            layers,
            Placement::Member(member.clone()),
        );
        let paused = own
            .context
            .target
            .paused
            .clone()
            .or_else(|| own.organization.pause_for(caller, server.id));
        Ok(Arc::new(Route {
            context: Arc::new(own.context.for_member(Target { paused, ..target })),
            admitter: self.admitter.for_grant(caller.org, caller.grant, basis[0].1, &basis[1..]),
            notices: Default::default(),
            credential: own.credential,
            expires_at: own.expires_at,
            members: Vec::new(),
            _memory: vec![policy.memory.clone()],
            connection,
            server: server.clone(),
            organization: own.organization.clone(),
            basis,
        }))
    }

    pub(super) async fn with_members(
        &self,
        mut route: Route,
        entry: &ToolboxEntry,
        narrowing: &Narrowing,
    ) -> Result<Route, NoAccess> {
        let (org, grant) = (route.context.caller.org, route.context.caller.grant);
        let loaded = self.load_members(org, entry, &mut route.basis).await?;
        let servers = [&route.server].into_iter().chain(loaded.iter().map(|member| &member.server));
        let key: Vec<(Uuid, i64)> = servers.map(|server| server.basis[0]).collect();
        let loading =
            self.toolboxes.try_get_with((org, key), self.load_toolbox(&route, entry, &loaded));
        let LoadedToolbox { toolbox, memory } = loading.await.map_err(|why| *why)?;

        let mut routes = Vec::new();
        for (loaded, member) in loaded.iter().zip(&toolbox.members) {
            let is_open =
                narrowing.servers.as_ref().is_none_or(|open| open.contains(&member.server));
            let own = &route;
            routes.push(async move {
                Ok::<_, NoAccess>(if is_open {
                    Some(self.member_route(own, loaded, member).await?)
                } else {
                    None
                })
            });
        }
        let members = try_join_all(routes).await?;
        let shared = route.basis.len();
        route.basis.extend(members.iter().flatten().flat_map(|member| &member.basis[shared..]));
        route._memory.push(memory);
        let contexts =
            members.iter().map(|member| Some(member.as_ref()?.context.clone())).collect();
        let placement = Placement::Toolbox(View { toolbox, members: contexts });
        Ok(Route {
            context: Arc::new(
                route.context.for_member(Target { placement, ..route.context.target.clone() }),
            ),
            admitter: self.admitter.for_grant(org, grant, route.basis[0].1, &route.basis[1..]),
            members,
            ..route
        })
    }
}
