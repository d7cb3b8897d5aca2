//! Who asks, where the message goes, and what the layers of policy say of it.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use toolgate_core::effort;
use toolgate_core::ids::{GrantId, OrgId, PolicyId, ServerId, UserId};
use toolgate_core::pin::{Pinned, ServerTools};
use toolgate_core::seal::Keyring;
use toolgate_core::text::fold_name;
use toolgate_core::token::TokenHash;
use toolgate_mcp::{Message, Method};
use toolgate_policy::{
    Call, Code, Judgement, Layer, Owners, Policy, Refusal, Subject, Surface, Verdict,
};
use toolgate_workload::Tenant;

use crate::list_change::ListChange;
use crate::refusal::Rejection;
use crate::request::{Read, Request, message_in};
use crate::sealing::Sealer;
use crate::state::State;

const TOOL_STEPS: usize = 300;

/// The same for all of a driver's calls.
pub struct Settings {
    /// Seals the protocol state that clients carry.
    pub state_keys: Keyring,
    /// Seals arguments on their way to the control plane.
    pub publish_keys: Keyring,
    pub message_depth: usize,
    /// The longest reply that is read whole.
    pub reply_bytes: usize,
    /// In one list.
    pub max_tools: usize,
    /// Requests for approval that one grant may have open.
    pub open_approvals: u32,
    /// On a processor, for reading and deciding one message.
    pub decision_time: Duration,
}

#[derive(Debug, Clone, Copy)]
pub struct Caller {
    pub org: OrgId,
    pub grant: GrantId,
    /// The member, on a team's grant.
    pub user: Option<UserId>,
    /// The grant's own token, otherwise.
    pub token: Option<TokenHash>,
}

#[derive(Clone)]
pub struct PolicyLayer {
    pub policy: Option<Arc<Policy>>,
    /// The policy's id and version. A file has none.
    pub version: Option<(PolicyId, i64)>,
    /// What it refuses is logged as such, and forwarded.
    pub is_shadow: bool,
}

#[derive(Clone)]
pub struct Target {
    pub server: ServerId,
    /// It runs on its caller's machine.
    pub is_local: bool,
    pub definitions: Arc<Definitions>,
    /// In order, with the caller's own policy last.
    pub layers: Vec<PolicyLayer>,
    /// What the caller is told, while the account that calls would use isn't connected.
    pub not_connected: Option<String>,
}

/// A server's tools and prompts, and which of them are on hold.
pub struct Definitions {
    pub tools: ServerTools,
    held: HashSet<(Pinned, String)>,
    held_folded: HashSet<(Pinned, String)>,
}

/// All that a call is judged by.
pub struct Context {
    pub caller: Caller,
    pub target: Target,
    pub settings: Arc<Settings>,
    pub tenant: Arc<Tenant>,
    names: Names,
}

/// The ids in counters' keys, as text that is made once.
struct Names {
    organization: String,
    server: String,
    grant: String,
    user: Option<String>,
    policies: Vec<String>,
}

impl Definitions {
    /// `fresh_holds` are those that `tools` doesn't have yet.
    pub fn new(tools: ServerTools, fresh_holds: Vec<(Pinned, String)>) -> Self {
        let known = tools
            .pins
            .iter()
            .flat_map(|(kind, pins)| pins.held.keys().map(|name| (*kind, name.clone())));
        let held = HashSet::from_iter(known.chain(fresh_holds));
        let held_folded =
            held.iter().map(|(kind, name)| (*kind, fold_name(name).into_owned())).collect();
        Self { tools, held, held_folded }
    }

    pub(crate) fn is_held(&self, kind: Pinned, name: &str) -> bool {
        // A lenient server would run the held tool for a name that only resembles it.
        let resembles_held = || {
            let pin = self.tools.pins.get(&kind).and_then(|pins| pins.accepted.get(name));
            !pin.is_some_and(|pin| pin.is_listed)
                && self.held_folded.contains(&(kind, fold_name(name).into_owned()))
        };
        !self.held.is_empty() && (self.held.contains(&(kind, name.to_owned())) || resembles_held())
    }

    fn held_names(&self, kind: Pinned) -> impl Iterator<Item = &String> {
        self.held.iter().filter(move |(own, _)| *own == kind).map(|(_, name)| name)
    }
}

/// What a request that is neither a call nor for one prompt has to be allowed.
fn surfaces(message: &Message<'_>) -> &'static [Surface] {
    let inner = |outer: &str, key: &str| message.params.get(outer)?.get(key);
    match message.method {
        Method::ListResources
        | Method::ListResourceTemplates
        | Method::ReadResource
        | Method::ResourceSubscription => &[Surface::Resources],
        Method::ListPrompts | Method::GetPrompt => &[Surface::Prompts],
        Method::Complete => match inner("ref", "type").and_then(|kind| kind.as_str()).as_deref() {
            Some("ref/prompt") => &[Surface::Prompts],
            Some("ref/resource") => &[Surface::Resources],
            _ => &[Surface::Prompts, Surface::Resources],
        },
        Method::Listen => match inner("notifications", "resourceSubscriptions") {
            Some(uris)
                if uris.raw() != "null"
                    && uris.elements().is_none_or(|mut all| all.next().is_some()) =>
            {
                &[Surface::Resources]
            }
            _ => &[],
        },
        Method::Unknown | Method::CallTool | Method::ListTasks => &[Surface::Unknown],
        Method::Initialize
        | Method::Discover
        | Method::Ping
        | Method::SetLogLevel
        | Method::ListTools
        | Method::Task
        | Method::Notification
        | Method::Answer => &[],
    }
}

impl Context {
    pub fn new(
        caller: Caller,
        target: Target,
        settings: Arc<Settings>,
        tenant: Arc<Tenant>,
    ) -> Self {
        let policy_name =
            |layer: &PolicyLayer| layer.version.map(|(id, _)| id.to_string()).unwrap_or_default();
        let names = Names {
            organization: caller.org.to_string(),
            server: target.server.to_string(),
            grant: caller.grant.to_string(),
            user: caller.user.map(|user| user.to_string()),
            policies: target.layers.iter().map(policy_name).collect(),
        };
        Self { caller, target, settings, tenant, names }
    }

    pub(crate) fn sealer(&self) -> Sealer<'_> {
        Sealer { keys: &self.settings.state_keys, grant: self.caller.grant, user: self.caller.user }
    }

    pub(crate) fn tools(&self) -> &ServerTools {
        &self.target.definitions.tools
    }

    fn layers(&self) -> impl Iterator<Item = Layer<'_>> {
        let named = self.target.layers.iter().zip(&self.names.policies);
        named.map(|(layer, name)| Layer {
            policy: layer.policy.as_deref(),
            name,
            is_shadow: layer.is_shadow,
        })
    }

    /// What is refused even in shadow mode.
    fn objection(
        &self,
        message: Option<&Message<'_>>,
        state: &Result<State, Rejection>,
    ) -> Option<Refusal> {
        if state.is_err() {
            return Some(Refusal::new(Code::BadRequest, ""));
        }
        if let Some(advice) = &self.target.not_connected {
            return Some(Refusal::new(Code::NotConnected, advice));
        }
        // Grants share the server's credential, so its list would hold the others' tasks.
        let advice = "Tasks can't be listed through the gateway. Ask for one by its id.";
        (message?.method == Method::ListTasks).then(|| Refusal::new(Code::NotListed, advice))
    }

    pub(crate) fn decide(
        &self,
        request: &Request,
        read: &Read<'_>,
        state: &Result<State, Rejection>,
    ) -> Judgement<'_> {
        let message = message_in(read);
        if let Some(refusal) = self.objection(message, state) {
            return Judgement::refusing(refusal, self.target.layers.len().saturating_sub(1));
        }
        let name = message.and_then(|message| message.subject.as_deref()).unwrap_or_default();
        let (subject, kind) = match (message, &request.undecidable) {
            (_, Some(refusal)) => (Subject::Undecidable(refusal), None),
            (Some(Message { method: Method::CallTool, arguments_json, arguments, .. }), _) => {
                let facts = self.tools().facts.get(name);
                (
                    Subject::Call(Call {
                        tool: name,
                        arguments_json: *arguments_json,
                        arguments,
                        facts,
                    }),
                    Some(Pinned::Tool),
                )
            }
            (Some(Message { method: Method::GetPrompt, .. }), _) => {
                (Subject::Prompt(name), Some(Pinned::Prompt))
            }
            _ => (Subject::Surfaces(message.map_or(&[], surfaces)), None),
        };
        let Names { organization, server, grant, user, .. } = &self.names;
        let session = state.as_ref().ok().and_then(|state| state.counted_session.as_deref());
        let owners = Owners {
            organization,
            server,
            grant,
            user: user.as_deref(),
            session,
            ..Owners::default()
        };
        let is_held = kind.is_some_and(|kind| self.target.definitions.is_held(kind, name));
        toolgate_policy::decide(
            self.layers(),
            &toolgate_policy::Context { subject, is_held, owners },
        )
    }

    fn enforced(&self) -> impl Iterator<Item = Option<&Policy>> {
        self.layers().filter(|layer| !layer.is_shadow).map(|layer| layer.policy)
    }

    pub(crate) fn allows(&self, surface: Surface) -> bool {
        self.enforced().all(|policy| {
            policy.is_some_and(|policy| policy.decide_surface(surface).verdict == Verdict::Allow)
        })
    }

    /// Whether a list shows this tool or prompt.
    pub(crate) fn lists(&self, kind: Pinned, name: &str) -> bool {
        let is_listed_by = |policy: &Policy| policy.lists(name, self.tools().facts.get(name));
        effort::spend(TOOL_STEPS)
            && !self.target.definitions.is_held(kind, name)
            && (kind != Pinned::Tool || self.enforced().flatten().all(is_listed_by))
    }

    /// What the methods start with of notifications that the client must not get.
    pub(crate) fn withheld_methods(&self) -> impl Iterator<Item = &'static str> {
        let all = [
            (Surface::Resources, "notifications/resources/"),
            (Surface::Prompts, "notifications/prompts/"),
        ];
        all.into_iter().filter(|(surface, _)| !self.allows(*surface)).map(|(_, start)| start)
    }

    pub fn lists_changed_since(self: &Arc<Self>, earlier: &Arc<Self>) -> Vec<ListChange> {
        let differs = |kind: Pinned| {
            let tools = [self, earlier]
                .into_iter()
                .flat_map(|each| each.tools().facts.keys())
                .filter(|_| kind == Pinned::Tool);
            let held = [self, earlier]
                .into_iter()
                .flat_map(|each| each.target.definitions.held_names(kind));
            tools.chain(held).any(|name| self.lists(kind, name) != earlier.lists(kind, name))
        };
        let has_flipped = |surface| self.allows(surface) != earlier.allows(surface);
        let has_changed = |change: &ListChange| match change {
            ListChange::Tools => differs(Pinned::Tool),
            ListChange::Resources => has_flipped(Surface::Resources),
            ListChange::Prompts => has_flipped(Surface::Prompts) || differs(Pinned::Prompt),
        };
        ListChange::ALL.into_iter().filter(has_changed).collect()
    }
}
