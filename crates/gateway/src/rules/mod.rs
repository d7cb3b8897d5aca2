//! Deciding, admitting and filtering, whatever carries the messages.

mod filter;
mod judge;
mod refusal;

use std::collections::HashMap;
use std::sync::Arc;

use toolgate_core::ids::{GrantId, OrgId, PolicyId, ServerId};
use toolgate_core::tool::ToolFacts;
use toolgate_mcp::{Message, Method};
use toolgate_policy::{Call, Code, Decision, Owners, Policy, Surface, Verdict};

pub(crate) use self::filter::with_member;
pub use self::filter::{Ending, Unfilterable};
pub use self::judge::{Case, Judged, Round};
pub use self::refusal::Refused;

/// Whose calls these are, for the log and for counters.
#[derive(Debug, Clone)]
pub struct Identity {
    pub server: ServerId,
    pub grant: GrantId,
    /// The policy and its version.
    pub policy: Option<(PolicyId, i64)>,
    /// The organization, server, policy and grant as text, made once.
    names: [String; 4],
}

impl Identity {
    pub fn new(
        org: OrgId,
        server: ServerId,
        grant: GrantId,
        policy: Option<(PolicyId, i64)>,
    ) -> Self {
        let policy_name = policy.map(|(id, _)| id.to_string()).unwrap_or_default();
        let names = [org.to_string(), server.to_string(), policy_name, grant.to_string()];
        Self { server, grant, policy, names }
    }

    fn owners<'a>(&'a self, session: Option<&'a str>) -> Owners<'a> {
        let [organization, server, policy, grant] = &self.names;
        Owners { organization, server, policy, grant, user: None, session }
    }
}

#[derive(Debug)]
pub struct Rulebook {
    pub identity: Identity,
    pub policy: Option<Arc<Policy>>,
    pub tools: Arc<HashMap<String, ToolFacts>>,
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
            Method::CallTool => {
                let Some(policy) = &self.policy else { return Decision::no_policy() };
                let tool = message.tool().unwrap_or_default();
                policy.decide(&Call {
                    tool,
                    arguments_json: message.arguments_json,
                    arguments: &message.arguments,
                    facts: self.tools.get(tool),
                })
            }
            Method::ListResources
            | Method::ListResourceTemplates
            | Method::ReadResource
            | Method::ResourceSubscription => self.decide_surface(Surface::Resources),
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

    fn decide_surface(&self, surface: Surface) -> Decision<'_> {
        self.policy
            .as_ref()
            .map_or_else(Decision::no_policy, |policy| policy.decide_surface(surface))
    }

    fn allows(&self, surface: Surface) -> bool {
        self.decide_surface(surface).verdict == Verdict::Allow
    }

    fn lists(&self, tool: &str) -> bool {
        self.policy.as_ref().is_none_or(|policy| policy.lists(tool, self.tools.get(tool)))
    }

    pub fn lists_changed_since(&self, earlier: &Self) -> Vec<ListChange> {
        let differs = |change: &ListChange| match change {
            ListChange::Tools => {
                let mut known = self.tools.keys().chain(earlier.tools.keys());
                known.any(|tool| self.lists(tool) != earlier.lists(tool))
            }
            ListChange::Resources => {
                self.allows(Surface::Resources) != earlier.allows(Surface::Resources)
            }
            ListChange::Prompts => {
                self.allows(Surface::Prompts) != earlier.allows(Surface::Prompts)
            }
        };
        ListChange::ALL.into_iter().filter(differs).collect()
    }
}
