//! Who asks, where the message goes, and what the layers of policy say of it.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use secrecy::SecretString;
use toolgate_core::ids::{GrantId, OrgId, PolicyId, ServerId, UserId};
use toolgate_core::pin::{Pinned, ServerTools};
use toolgate_core::seal::Keyring;
use toolgate_core::text::fold_name;
use toolgate_core::token::TokenHash;
use toolgate_core::tool::{Category, HeaderArgument};
use toolgate_core::{clock, effort};
use toolgate_inspect::Screen;
use toolgate_mcp::eras::Eras;
use toolgate_mcp::{Message, Method};
use toolgate_policy::{
    Call, Code, Judgement, Layer, NewMark, Owners, Person, Policy, Refusal, Side, Situation,
    Source, Subject, Surface, Verdict,
};
use toolgate_workload::Tenant;

use crate::list_change::ListChange;
use crate::marks::AssumedMarks;
use crate::refusal::{Author, Rejection};
use crate::request::{Read, Request, Transport, message_in};
use crate::sealing::{Origin, Sealer};
use crate::state::State;
use crate::toolbox::{Member, Placement, View};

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

#[derive(Debug, Clone)]
pub struct Caller {
    pub org: OrgId,
    pub grant: GrantId,
    /// The member, on a team's grant.
    pub user: Option<UserId>,
    pub person: Option<Person>,
    /// The name of their client or personal token.
    pub client: Option<String>,
    /// The grant's own token, otherwise.
    pub token: Option<TokenHash>,
    /// The person has connected this client for reading only.
    pub reads_only: bool,
}

#[derive(Clone)]
pub struct PolicyLayer {
    pub policy: Option<Arc<Policy>>,
    /// The policy's id and version. A file has none.
    pub version: Option<(PolicyId, i64)>,
    /// What it refuses is logged as such, and forwarded.
    pub is_shadow: bool,
    pub is_baseline: bool,
}

#[derive(Clone)]
pub struct Target {
    pub server: ServerId,
    /// It runs on its caller's machine.
    pub is_local: bool,
    pub definitions: Arc<Definitions>,
    /// In order, with the caller's own policy last. A member's own comes just before it.
    pub layers: Vec<PolicyLayer>,
    /// What the caller is told, while the account that calls would use isn't connected.
    pub not_connected: Option<String>,
    /// Likewise, while the grant, the server, the person or the organization is paused.
    pub paused: Option<String>,
    /// What the server is sent and the caller may not see, the longest first.
    pub credentials: Arc<[SecretString]>,
    pub eras: Eras,
    pub placement: Placement,
}

/// A server's tools and prompts, and which of them are on hold.
pub struct Definitions {
    pub tools: ServerTools,
    held: HashSet<(Pinned, String)>,
    held_folded: HashSet<(Pinned, String)>,
    /// Each `ui://` resource, with a tool that shows it.
    apps: Vec<(String, String)>,
}

/// All that a call is judged by.
pub struct Context {
    pub caller: Caller,
    pub target: Target,
    pub settings: Arc<Settings>,
    pub tenant: Arc<Tenant>,
    pub(crate) marks: AssumedMarks,
    pub(crate) inspects_results: bool,
    reads_marks: bool,
    names: Names,
}

/// The ids in counters' keys, as text that is made once.
struct Names {
    organization: String,
    server: String,
    grant: String,
    user: Option<String>,
    policies: Vec<String>,
    /// The toolbox, and the grant as the policy of this member counts for it.
    in_toolbox: Option<(String, String)>,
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
        let apps = tools
            .facts
            .iter()
            .filter_map(|(tool, facts)| Some((facts.app.clone()?, tool.clone())))
            .collect();
        Self { tools, held, held_folded, apps }
    }

    pub(crate) fn apps(&self) -> impl Iterator<Item = &str> {
        self.apps.iter().map(|(address, _)| &**address)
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

/// A client can connect and list its tools during a pause, so that its model is told the reason, and
/// nobody has to restart it afterwards.
fn goes_on_in_a_pause(request: &Request, message: Option<&Message<'_>>) -> bool {
    use Method::{Discover, Initialize, ListTools, Notification, Ping, SetLogLevel};
    match message {
        Some(message) => matches!(
            message.method,
            Initialize | Discover | Ping | SetLogLevel | ListTools | Notification
        ),
        None => request.http().is_some_and(|(method, _)| method == http::Method::DELETE),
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
            in_toolbox: match &target.placement {
                Placement::Member(member) => Some((
                    member.toolbox.to_string(),
                    Self::grant_at_member(caller.grant, member.server),
                )),
                Placement::Alone | Placement::Toolbox(_) => None,
            },
        };
        let policies = || target.layers.iter().filter_map(|layer| layer.policy.as_deref());
        let inspects_results = policies().any(|policy| policy.inspects(Side::Results));
        let reads_marks = policies().any(Policy::reads_marks);
        Self {
            caller,
            target,
            settings,
            tenant,
            marks: AssumedMarks::default(),
            inspects_results,
            reads_marks,
            names,
        }
    }

    /// What stands for a toolbox's grant in the counts of a member's policy.
    pub fn grant_at_member(grant: GrantId, member: ServerId) -> String {
        format!("{grant}.{member}")
    }

    /// The same caller's, for a member of the toolbox that this is to be the context of.
    pub fn for_member(&self, target: Target) -> Self {
        let own =
            Self::new(self.caller.clone(), target, self.settings.clone(), self.tenant.clone());
        Self { marks: self.marks.clone(), ..own }
    }

    pub fn toolbox(&self) -> Option<&View> {
        if let Placement::Toolbox(view) = &self.target.placement { Some(view) } else { None }
    }

    pub fn member(&self) -> Option<&Member> {
        if let Placement::Member(member) = &self.target.placement { Some(member) } else { None }
    }

    pub(crate) fn of_member(&self, place: Option<usize>) -> Option<&Arc<Self>> {
        self.toolbox()?.members.get(place?)?.as_ref()
    }

    /// Whether a client of this era talks to the server itself, with the gateway only between them.
    pub fn relays_for(&self, is_modern: bool) -> bool {
        matches!(self.target.placement, Placement::Alone)
            && self.target.eras.is_modern_for(is_modern) == is_modern
    }

    /// What the caller calls the server's tool.
    pub(crate) fn listed_name<'a>(&'a self, tool: &'a str) -> &'a str {
        self.member().and_then(|member| member.listed_name(tool)).unwrap_or(tool)
    }

    pub fn header_arguments(&self, tool: Option<&str>) -> &[HeaderArgument] {
        tool.and_then(|tool| self.tools().facts.get(tool))
            .map_or(&[], |facts| &facts.header_arguments)
    }

    pub(crate) fn sealer(&self) -> Sealer<'_> {
        Sealer { keys: &self.settings.state_keys, grant: self.caller.grant, user: self.caller.user }
    }

    pub(crate) fn tools(&self) -> &ServerTools {
        &self.target.definitions.tools
    }

    /// For a message about the tool that the server calls this.
    pub(crate) fn layers(&self, tool: &str) -> impl Iterator<Item = Layer<'_>> + Clone + use<'_> {
        let listed = self.member().and_then(|member| member.listed_name(tool)).unwrap_or_default();
        let in_toolbox = move |back: usize, place: usize| {
            self.names.in_toolbox.as_ref().filter(|_| place + back == self.target.layers.len())
        };
        let named = self.target.layers.iter().zip(&self.names.policies).enumerate();
        named.map(move |(place, (layer, name))| Layer {
            toolbox: in_toolbox(1, place).map(|(toolbox, _)| (&**toolbox, listed)),
            grant: in_toolbox(2, place).map(|(_, grant)| &**grant),
            policy: layer.policy.as_deref(),
            name,
            shadow: layer.is_shadow.then_some(if layer.is_baseline {
                Layer::SHADOW_BASELINE
            } else {
                &self.names.grant
            }),
            is_baseline: layer.is_baseline,
        })
    }

    pub(crate) fn author(&self, place: usize) -> Author {
        let is_last = place + 1 == self.target.layers.len();
        match self.target.layers.get(place) {
            Some(layer) if layer.is_baseline => Author::Baseline,
            _ if matches!(self.target.placement, Placement::Alone) => Author::Grant,
            Some(PolicyLayer { version: Some((id, _)), .. }) if is_last => Author::Toolbox(*id),
            Some(PolicyLayer { version: Some((id, _)), .. }) => Author::Member(*id),
            _ => Author::Grant,
        }
    }

    fn screens(&self, source: Source<'_>) -> Vec<Screen> {
        self.layers(if let Source::Tool(tool, _) = source { tool } else { "" })
            .enumerate()
            .flat_map(|(place, layer)| layer.screens(place, Side::Results, source))
            .collect()
    }

    pub(crate) fn tool_screens(&self, tool: &str) -> Vec<Screen> {
        self.screens(Source::Tool(tool, self.tools().facts.get(tool)))
    }

    /// With no origin a message may be any call's, so every entry applies.
    pub(crate) fn result_screens(&self, origin: Option<&Origin>) -> Vec<Screen> {
        match origin {
            Some(Origin { tool: Some(tool), .. }) => self.tool_screens(tool),
            Some(_) => self.screens(Source::NoTool),
            None => self.screens(Source::Unknown),
        }
    }

    pub(crate) fn marks_of(&self, screen: &Screen) -> Vec<NewMark> {
        self.layers("")
            .nth(screen.layer)
            .map(|layer| layer.marks_of(screen).collect())
            .unwrap_or_default()
    }

    fn call<'a>(&'a self, message: &'a Message<'_>) -> Call<'a> {
        let tool = message.subject.as_deref().unwrap_or_default();
        Call {
            tool,
            arguments_json: message.arguments_json,
            arguments: &message.arguments,
            facts: self.tools().facts.get(tool),
        }
    }

    pub(crate) fn mask_arguments(&self, call: &Message<'_>, request: &Request) -> Option<String> {
        let call = self.call(call);
        toolgate_policy::mask_arguments(self.layers(call.tool), &call, request.answers())
    }

    pub(crate) fn fixed_arguments<'c>(&'c self, tool: &'c str) -> Vec<&'c str> {
        let fixed = |(policy, name): (Option<&'c Policy>, &str)| {
            Some(policy?.fixed_arguments(name, self.tools().facts.get(tool)))
        };
        self.enforced_on(tool).filter_map(fixed).flatten().collect()
    }

    /// `None` where no layer asks.
    pub(crate) fn assume_marks(
        &self,
        request: &Request,
        state: &Result<State, Rejection>,
    ) -> Option<Arc<[String]>> {
        self.reads_marks.then_some(())?;
        // The ledger gave just those that last, by its own clock.
        let names =
            request.marks().map_or_else(|| self.marks.get(), |marks| marks.names(i64::MIN).into());
        Some(match state.as_ref().ok().and_then(|state| state.round.as_deref()) {
            Some(round) => {
                names.iter().filter(|name| !round.own_marks.contains(name)).cloned().collect()
            }
            None => names,
        })
    }

    /// Whether the caller may use a tool that shows this `ui://` resource, or any such resource.
    pub(crate) fn has_app(&self, uri: Option<&str>) -> bool {
        self.target
            .definitions
            .apps
            .iter()
            .any(|(own, tool)| uri.is_none_or(|uri| uri == own) && self.may_use(tool))
    }

    /// Whether the tool is listed, and some call of it could be allowed.
    pub(crate) fn may_use(&self, tool: &str) -> bool {
        let allows = |(policy, name): (Option<&Policy>, &str)| {
            policy.is_some_and(|policy| {
                policy.may_allow(name, self.tools().facts.get(tool), self.caller.person.as_ref())
            })
        };
        self.lists(Pinned::Tool, tool) && self.enforced_on(tool).all(allows)
    }

    pub(crate) fn hides(&self, tool: &str) -> bool {
        self.enforced_on(tool).any(|(policy, name)| policy.is_some_and(|own| own.hides(name)))
    }

    fn is_kept_from_client(&self, tool: &str) -> bool {
        self.caller.reads_only
            && self
                .tools()
                .facts
                .get(tool)
                .is_none_or(|facts| facts.category != Some(Category::Read))
    }

    /// Whatever the layers say.
    pub(crate) fn refusing(&self, refusal: Refusal) -> Judgement<'_> {
        Judgement::refusing(refusal, self.target.layers.len().saturating_sub(1))
    }

    /// What is refused even in shadow mode.
    fn objection(
        &self,
        request: &Request,
        message: Option<&Message<'_>>,
        state: &Result<State, Rejection>,
    ) -> Option<Refusal> {
        if state.is_err() {
            return Some(Refusal::new(Code::BadRequest, ""));
        }
        if let Some(words) = &self.target.paused
            && !goes_on_in_a_pause(request, message)
        {
            return Some(Refusal::new(Code::Paused, words));
        }
        if self.toolbox().is_none()
            && message.and_then(Message::tool).is_some_and(|tool| self.is_kept_from_client(tool))
        {
            let advice = "Your user connected this client for reading only. They can connect it again with more.";
            return Some(Refusal::new(Code::NotListed, advice));
        }
        if let Some(advice) = &self.target.not_connected {
            return Some(Refusal::new(Code::NotConnected, advice));
        }
        let needs_plan = |policy: &Policy| {
            policy.fixes_arguments() || Side::ALL.iter().any(|side| policy.inspects(*side))
        };
        if matches!(request.transport, Transport::Delegated { follows_plans: false })
            && self.enforced().flatten().any(needs_plan)
        {
            let advice = "The policy changes or inspects calls, which this release of `toolgate wrap` can't. Tell your user to upgrade Toolgate on this machine.";
            return Some(Refusal::new(Code::Unavailable, advice));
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
        marks: &[String],
    ) -> Judgement<'_> {
        match self.objection(request, message_in(read), state) {
            Some(refusal) => self.refusing(refusal),
            None => self.ask_layers(request, read, state, marks),
        }
    }

    pub(crate) fn ask_layers(
        &self,
        request: &Request,
        read: &Read<'_>,
        state: &Result<State, Rejection>,
        marks: &[String],
    ) -> Judgement<'_> {
        let message = message_in(read);
        let name = message.and_then(|message| message.subject.as_deref()).unwrap_or_default();
        let (subject, kind) = match (message, &request.undecidable) {
            (_, Some(refusal)) => (Subject::Undecidable(refusal), None),
            // A toolbox's one tool of its own searches, which is listing.
            (Some(Message { method: Method::CallTool, .. }), _) if self.toolbox().is_some() => {
                (Subject::Surfaces(&[]), None)
            }
            (Some(call @ Message { method: Method::CallTool, .. }), _) => {
                (Subject::Call(self.call(call)), Some(Pinned::Tool))
            }
            (Some(Message { method: Method::ReadResource, .. }), _) => {
                (Subject::Resource { is_app: self.has_app(Some(name)) }, None)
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
        let situation = Situation {
            person: self.caller.person.as_ref(),
            now_ms: clock::now().timestamp_millis(),
            marks,
            answers: request.answers(),
        };
        toolgate_policy::decide(
            self.layers(name),
            &toolgate_policy::Context { subject, is_held, owners, situation },
        )
    }

    fn enforced(&self) -> impl Iterator<Item = Option<&Policy>> {
        self.enforced_on("").map(|(policy, _)| policy)
    }

    /// Each with its name for the tool.
    fn enforced_on<'c>(
        &'c self,
        tool: &'c str,
    ) -> impl Iterator<Item = (Option<&'c Policy>, &'c str)> {
        self.layers(tool)
            .filter(|layer| layer.shadow.is_none())
            .map(move |layer| (layer.policy, layer.name_for(tool)))
    }

    pub fn allows(&self, surface: Surface) -> bool {
        self.enforced().all(|policy| {
            policy.is_some_and(|policy| policy.decide_surface(surface).verdict == Verdict::Allow)
        })
    }

    /// Whether a list shows this tool or prompt.
    pub(crate) fn lists(&self, kind: Pinned, name: &str) -> bool {
        let facts = self.tools().facts.get(name);
        let is_listed_by = |(policy, name): (Option<&Policy>, &str)| {
            policy.is_none_or(|policy| policy.lists(name, facts, self.caller.person.as_ref()))
        };
        effort::spend(TOOL_STEPS)
            && !self.target.definitions.is_held(kind, name)
            && (kind != Pinned::Tool
                || (!self.is_kept_from_client(name) && self.enforced_on(name).all(is_listed_by)))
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
        if let Some((view, earlier)) = self.toolbox().zip(earlier.toolbox()) {
            return view.lists_changed_since(earlier);
        }
        let differs = |kind: Pinned| {
            let tools = [self, earlier]
                .into_iter()
                .flat_map(|each| each.tools().facts.keys())
                .filter(|_| kind == Pinned::Tool);
            let held = [self, earlier]
                .into_iter()
                .flat_map(|each| each.target.definitions.held_names(kind));
            tools.chain(held).any(|name| {
                self.lists(kind, name) != earlier.lists(kind, name)
                    || self.fixed_arguments(name) != earlier.fixed_arguments(name)
            })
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
