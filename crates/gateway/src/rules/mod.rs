//! Deciding, admitting and filtering, whatever carries the messages.

mod asking;
mod filter;
mod judge;
mod pins;
mod refusal;
mod values;

use std::sync::Arc;

use toolgate_core::ids::{GrantId, OrgId, PolicyId, ServerId, UserId};
use toolgate_core::pin::Pinned;
use toolgate_core::seal::Keyring;
use toolgate_core::text::printable;
use toolgate_core::token::TokenHash;
use toolgate_ledger::{GrantEntry, NAME_LOGGED, ServerTools};
use toolgate_mcp::{Message, Method, meta};
use toolgate_policy::{Call, Code, Decision, Owners, Policy, Surface, Verdict};

pub(crate) use self::filter::with_member;
pub use self::filter::{Ending, Unfilterable};
pub use self::judge::{Case, Judged, Round};
pub use self::refusal::Refused;

/// Whose calls these are, for the log and for counters.
#[derive(Debug, Clone)]
pub struct Identity {
    pub org: OrgId,
    pub server: ServerId,
    pub grant: GrantId,
    /// The member on a team's grant, and otherwise the token.
    pub user: Option<UserId>,
    pub token: Option<TokenHash>,
    /// Whatever the policy refuses is logged as such, and forwarded.
    pub is_shadow: bool,
    /// The policy and its version.
    pub policy: Option<(PolicyId, i64)>,
    /// The organization, server, policy, grant and member as text, made once.
    names: [String; 5],
}

impl Identity {
    pub fn new(
        grant: GrantId,
        entry: &GrantEntry,
        user: Option<UserId>,
        policy: Option<(PolicyId, i64)>,
    ) -> Self {
        let GrantEntry { org, server, token_hash, is_shadow, .. } = *entry;
        let policy_name = policy.map(|(id, _)| id.to_string()).unwrap_or_default();
        let names = [
            org.to_string(),
            server.to_string(),
            policy_name,
            grant.to_string(),
            user.map(|id| id.to_string()).unwrap_or_default(),
        ];
        Self { org, server, grant, user, token: token_hash, policy, is_shadow, names }
    }

    fn owners<'a>(&'a self, session: Option<&'a str>) -> Owners<'a> {
        let [organization, server, policy, grant, user] = &self.names;
        Owners {
            organization,
            server,
            policy,
            grant,
            user: self.user.map(|_| &**user),
            session,
            is_shadow: self.is_shadow,
        }
    }
}

#[derive(Clone)]
pub struct Rulebook {
    pub identity: Identity,
    pub policy: Option<Arc<Policy>>,
    pub tools: Arc<ServerTools>,
    /// What a gateway has held, and the control plane has yet to hear of.
    pub fresh_holds: Vec<(Pinned, String)>,
    /// Seals arguments on their way to the control plane.
    pub publish_keys: Keyring,
    pub open_approvals: u32,
}

/// A list that a client should fetch again.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ListChange {
    Tools,
    Resources,
    Prompts,
}

impl ListChange {
    pub const ALL: [Self; 3] = [Self::Tools, Self::Resources, Self::Prompts];

    pub fn method(self) -> &'static str {
        match self {
            Self::Tools => "notifications/tools/list_changed",
            Self::Resources => "notifications/resources/list_changed",
            Self::Prompts => "notifications/prompts/list_changed",
        }
    }

    /// `listen` is the id of the `subscriptions/listen` that it is for, as JSON text.
    pub fn notification(self, listen: Option<&str>) -> String {
        let params = listen
            .map(|id| format!(r#","params":{{"_meta":{{"{}":{id}}}}}"#, meta::SUBSCRIPTION_ID));
        format!(r#"{{"jsonrpc":"2.0","method":"{}"{}}}"#, self.method(), params.unwrap_or_default())
    }

    pub fn is_asked_for_by(self, message: &Message<'_>) -> bool {
        let wish = || message.params.get("notifications")?.get(self.subscription())?.as_bool();
        message.method == Method::Listen && wish() == Some(true)
    }

    /// How `subscriptions/listen` asks for it.
    pub fn subscription(self) -> &'static str {
        match self {
            Self::Tools => "toolsListChanged",
            Self::Resources => "resourcesListChanged",
            Self::Prompts => "promptsListChanged",
        }
    }
}

impl Rulebook {
    pub fn decide(&self, message: &Message<'_>) -> Decision<'_> {
        let inner = |outer: &str, key: &str| message.params.get(outer)?.get(key);
        match message.method {
            Method::CallTool => self.decide_call(message),
            Method::ListResources
            | Method::ListResourceTemplates
            | Method::ReadResource
            | Method::ResourceSubscription => self.decide_surface(Surface::Resources),
            Method::GetPrompt if self.allows(Surface::Prompts) => {
                let name = message.subject.as_deref().unwrap_or_default();
                self.refuse_held(Pinned::Prompt, name)
                    .unwrap_or_else(|| self.decide_surface(Surface::Prompts))
            }
            Method::ListPrompts | Method::GetPrompt => self.decide_surface(Surface::Prompts),
            Method::Complete => {
                match inner("ref", "type").and_then(|kind| kind.as_str()).as_deref() {
                    Some("ref/prompt") => self.decide_surface(Surface::Prompts),
                    Some("ref/resource") => self.decide_surface(Surface::Resources),
                    _ if self.allows(Surface::Prompts) => self.decide_surface(Surface::Resources),
                    _ => self.decide_surface(Surface::Prompts),
                }
            }
            Method::Listen => match inner("notifications", "resourceSubscriptions") {
                Some(uris)
                    if uris.raw() != "null"
                        && uris.elements().is_none_or(|mut all| all.next().is_some()) =>
                {
                    self.decide_surface(Surface::Resources)
                }
                _ => Decision::allow(None),
            },
            // Grants share the server's credential, so its list would hold the others' tasks.
            Method::ListTasks => Decision::deny(
                Code::NotListed,
                None,
                "Tasks can't be listed through the gateway. Ask for one by its id.",
            ),
            Method::Unknown => self.decide_surface(Surface::Unknown),
            Method::Initialize
            | Method::Discover
            | Method::Ping
            | Method::SetLogLevel
            | Method::ListTools
            | Method::Task
            | Method::Notification
            | Method::Answer => Decision::allow(None),
        }
    }

    fn decide_call(&self, message: &Message<'_>) -> Decision<'_> {
        let Some(policy) = &self.policy else { return Decision::no_policy() };
        let (tool, arguments) = (message.tool().unwrap_or_default(), &message.arguments);
        let facts = self.tools.facts.get(tool);
        let decision =
            policy.decide(&Call { tool, arguments_json: message.arguments_json, arguments, facts });
        let is_hidden =
            matches!(&decision.verdict, Verdict::Deny(refusal) if refusal.code == Code::Hidden);
        self.refuse_held(Pinned::Tool, tool).filter(|_| !is_hidden).unwrap_or(decision)
    }

    fn refuse_held(&self, kind: Pinned, name: &str) -> Option<Decision<'_>> {
        self.is_held(kind, name).then(|| {
            let message = format!(
                "The server has changed the definition of {}, so it is on hold until an administrator accepts that.",
                printable(name, NAME_LOGGED)
            );
            Decision::deny(Code::ToolChanged, None, message)
        })
    }

    fn decide_surface(&self, surface: Surface) -> Decision<'_> {
        self.policy
            .as_ref()
            .map_or_else(Decision::no_policy, |policy| policy.decide_surface(surface))
    }

    fn allows(&self, surface: Surface) -> bool {
        self.identity.is_shadow || self.decide_surface(surface).verdict == Verdict::Allow
    }

    fn lists(&self, tool: &str) -> bool {
        !self.is_held(Pinned::Tool, tool)
            && self.policy.as_ref().is_none_or(|policy| {
                self.identity.is_shadow || policy.lists(tool, self.tools.facts.get(tool))
            })
    }

    pub fn lists_changed_since(&self, earlier: &Self) -> Vec<ListChange> {
        let differs = |change: &ListChange| match change {
            ListChange::Tools => {
                let mut known = [self, earlier].into_iter().flat_map(|rules| {
                    rules.tools.facts.keys().chain(rules.held_names(Pinned::Tool))
                });
                known.any(|tool| self.lists(tool) != earlier.lists(tool))
            }
            ListChange::Resources => {
                self.allows(Surface::Resources) != earlier.allows(Surface::Resources)
            }
            ListChange::Prompts => {
                let mut held =
                    [self, earlier].into_iter().flat_map(|rules| rules.held_names(Pinned::Prompt));
                self.allows(Surface::Prompts) != earlier.allows(Surface::Prompts)
                    || held.any(|name| {
                        self.is_held(Pinned::Prompt, name) != earlier.is_held(Pinned::Prompt, name)
                    })
            }
        };
        ListChange::ALL.into_iter().filter(differs).collect()
    }
}
