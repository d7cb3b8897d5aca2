//! What a server's replies may show: lists and capabilities follow the policy, and nothing else changes.

use toolgate_core::json::{Edits, Json, quote};
use toolgate_core::pin::Pinned;
use toolgate_core::text::same_ignoring_case;
use toolgate_ledger::{Outcome, Refund, Sighting};
use toolgate_mcp::reply::{Reply, ReplyKind};
use toolgate_mcp::{Method, rpc};
use toolgate_policy::Surface;

use super::Rulebook;

/// How long a client may cache what a policy edit could change.
const MAX_TTL_MS: u64 = 60_000;

#[derive(Debug, thiserror::Error)]
#[error("The server's list is malformed, so the policy can't be applied to it.")]
pub struct Unfilterable;

/// How a call ended, and what that gives back.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Ending(pub Outcome, pub Refund);

impl Ending {
    pub const OK: Self = Self(Outcome::Ok, Refund::Nothing);
    pub const CANCELLED: Self = Self(Outcome::Cancelled, Refund::Nothing);
    pub const NOT_SENT: Self = Self(Outcome::NotSent, Refund::NotRun);
    pub const REJECTED: Self = Self(Outcome::Rejected, Refund::NotRun);
    /// The call may have run, so it stays charged.
    pub const FAILED: Self = Self(Outcome::Error, Refund::Nothing);

    /// `has_begun` is whether the server sent anything else for the call first. A tool that is running
    /// may pass on any error that it met, such as the client's "method not found".
    pub fn of(response: &Reply<'_>, has_begun: bool) -> Self {
        let result = &response.payload;
        match (&response.kind, result.string("resultType").as_deref()) {
            (ReplyKind::Error { code: Some(rpc::INVALID_REQUEST | rpc::METHOD_NOT_FOUND) }, _)
                if !has_begun =>
            {
                Self::REJECTED
            }
            (ReplyKind::Error { .. }, _) => Self(Outcome::Error, Refund::OnError),
            (_, Some("input_required")) => Self(Outcome::InputRequired, Refund::Nothing),
            (_, Some("task")) => Self(Outcome::Task, Refund::Nothing),
            _ if result.get("isError").and_then(Json::as_bool) == Some(true) => {
                Self(Outcome::ToolError, Refund::OnError)
            }
            _ if result.get("task").is_some_and(|task| task.get("taskId").is_some()) => {
                Self(Outcome::Task, Refund::Nothing)
            }
            _ => Self::OK,
        }
    }
}

impl Rulebook {
    /// Whether a request or notification from the server may reach the client.
    pub fn relays(&self, method: &str) -> bool {
        match method.strip_prefix("notifications/").and_then(|rest| rest.split_once('/')) {
            Some(("resources", _)) => self.allows(Surface::Resources),
            Some(("prompts", _)) => self.allows(Surface::Prompts),
            _ => true,
        }
    }

    /// Edits a result that answers a request of this method.
    pub fn filter<'a>(
        &self,
        method: Method,
        reply: &Reply<'a>,
        edits: &mut Edits<'a>,
        sightings: &mut Vec<Sighting>,
    ) -> Result<(), Unfilterable> {
        if reply.kind != ReplyKind::Result {
            return Ok(());
        }
        match method {
            Method::ListTools => {
                self.filter_list(Pinned::Tool, "tools", reply, edits, sightings)?
            }
            Method::ListPrompts if self.allows(Surface::Prompts) => {
                self.filter_list(Pinned::Prompt, "prompts", reply, edits, sightings)?
            }
            Method::ListResources | Method::ListResourceTemplates
                if self.allows(Surface::Resources) => {}
            // Denied lists aren't forwarded, so this is one that was resumed after an edit.
            Method::ListResources | Method::ListResourceTemplates | Method::ListPrompts => {
                let list = method.list_key().and_then(|key| reply.payload.get(key));
                edits.replace(list.ok_or(Unfilterable)?, "[]".to_owned());
            }
            Method::Initialize | Method::Discover => {
                // A lenient client reads the key in any letter case.
                let members = reply.payload.members().iter();
                for member in
                    members.filter(|member| same_ignoring_case(&member.key, "instructions"))
                {
                    if member.value.raw() != "null"
                        && !self.review_instructions(member.value, sightings)
                    {
                        edits.replace(member.value, quote(""));
                    }
                }
                if let Some(capabilities) = reply.payload.get("capabilities") {
                    self.edit_capabilities(capabilities, edits);
                }
            }
            _ => return Ok(()),
        }
        keep_private(reply, edits);
        Ok(())
    }

    /// The list, minus hidden tools and definitions that await review.
    fn filter_list<'a>(
        &self,
        kind: Pinned,
        key: &str,
        reply: &Reply<'a>,
        edits: &mut Edits<'a>,
        sightings: &mut Vec<Sighting>,
    ) -> Result<(), Unfilterable> {
        let (list, items) = reply.named_items(key).ok_or(Unfilterable)?;
        let is_listed = |name: &str| {
            if kind == Pinned::Tool { self.lists(name) } else { !self.is_held(kind, name) }
        };
        let reviewed = items.iter().zip(self.review(kind, &items, sightings));
        let shown = reviewed.filter(|((name, _), is_accepted)| *is_accepted && is_listed(name));
        let shown: Vec<&str> = shown.map(|((_, item), _)| item.raw()).collect();
        if shown.len() < items.len() {
            edits.replace(list, format!("[{}]", shown.join(",")));
        }
        Ok(())
    }

    fn edit_capabilities<'a>(&self, capabilities: Json<'a>, edits: &mut Edits<'a>) {
        let Some(members) = capabilities.members() else { return };
        let offered = members.filter_map(|member| {
            let value = match &*member.key {
                "resources" if !self.allows(Surface::Resources) => return None,
                "prompts" if !self.allows(Surface::Prompts) => return None,
                // A policy edit changes the list even if the server never does.
                "tools" => with_member(member.value, "listChanged", Some("true")),
                "tasks" => with_member(member.value, "list", None),
                _ => member.value.raw().to_owned(),
            };
            Some(format!("{}:{value}", quote(&member.key)))
        });
        edits.replace(capabilities, format!("{{{}}}", offered.collect::<Vec<_>>().join(",")));
    }
}

/// An object with one member set or left out.
pub(crate) fn with_member(object: Json<'_>, key: &str, value: Option<&str>) -> String {
    let Some(members) = object.members() else { return object.raw().to_owned() };
    let others = members.filter(|member| member.key != key);
    let others = others.map(|member| format!("{}:{}", quote(&member.key), member.value.raw()));
    let all: Vec<_> = others.chain(value.map(|value| format!("{}:{value}", quote(key)))).collect();
    format!("{{{}}}", all.join(","))
}

/// The result is one grant's view, so no cache may share it or keep it long.
fn keep_private<'a>(reply: &Reply<'a>, edits: &mut Edits<'a>) {
    let result = &reply.payload;
    if ["cacheScope", "ttlMs", "resultType"].iter().any(|key| result.get(key).is_some()) {
        edits.set(result, "cacheScope", quote("private"));
    }
    if let Some(ttl) = result.get("ttlMs")
        && !ttl.raw().parse::<u64>().is_ok_and(|ttl| ttl <= MAX_TTL_MS)
    {
        edits.replace(ttl, MAX_TTL_MS.to_string());
    }
}
