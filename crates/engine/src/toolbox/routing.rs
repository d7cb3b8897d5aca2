//! Which member a message is for. Names are looked up, never parsed.

use std::borrow::Cow;

use http::StatusCode;
use serde_json::json;
use toolgate_core::json::{Edits, Json, Kind, quote};
use toolgate_core::pin::Pinned;
use toolgate_core::text::printable;
use toolgate_core::toolbox::Listing;
use toolgate_mcp::rpc::{Fault, INVALID_PARAMS, NO_SUCH_RESOURCE};
use toolgate_mcp::{Message, Method};

use super::listing::{CALL, SEARCH};
use super::{Place, View};
use crate::context::Context;
use crate::ledger::NAME_LOGGED;
use crate::refusal::Rejection;

#[derive(Default)]
pub(crate) struct Routing<'a> {
    /// `None` for what the toolbox answers itself.
    pub member: Option<usize>,
    /// Where the message names a tool or a prompt, and the name that takes its place.
    renamed: Option<(Json<'a>, String)>,
    /// Those of the call inside a `call_tool`.
    pub inner_arguments: Option<Json<'a>>,
    /// Why it leads nowhere.
    pub dead_end: Option<Fault>,
}

impl<'a> Routing<'a> {
    fn nowhere(fault: Fault) -> Self {
        Self { dead_end: Some(fault), ..Self::default() }
    }

    fn invalid(message: impl Into<String>) -> Self {
        Self::nowhere(Fault::new(INVALID_PARAMS, message))
    }

    fn unknown(kind: Pinned, name: &str, written_at: Option<Json<'a>>) -> Self {
        Self {
            renamed: written_at.map(|at| (at, name.to_owned())),
            ..Self::invalid(format!("Unknown {kind}: {}", printable(name, NAME_LOGGED)))
        }
    }

    /// What it would be if no member had the tool that is listed under this name.
    pub fn as_unknown(&self, listed: &str) -> Self {
        let unknown = Self::unknown(Pinned::Tool, listed, self.renamed.as_ref().map(|(at, _)| *at));
        Self { inner_arguments: self.inner_arguments, ..unknown }
    }

    pub fn rejection(&self) -> Option<Rejection> {
        self.dead_end.clone().map(|fault| Rejection(StatusCode::OK, fault))
    }

    pub fn own_name(&self) -> Option<&str> {
        self.renamed.as_ref().map(|(_, name)| &**name)
    }

    /// Has the member get the message in its own terms.
    pub fn edit(&self, message: &Message<'a>, edits: &mut Edits<'a>) {
        if let Some((place, name)) = &self.renamed {
            edits.replace(*place, quote(name));
        }
        if let Some(arguments) = self.inner_arguments {
            edits.set(&message.params, "arguments", arguments.raw().to_owned());
        }
    }

    /// Has the layers and the log see it in those terms too.
    pub fn apply(&self, message: &mut Message<'a>) {
        if let Some((subject, name)) = message.subject.as_mut().zip(self.own_name()) {
            *subject = Cow::Owned(name.to_owned());
        }
        if let Some(arguments) = self.inner_arguments {
            (message.arguments_json, message.arguments) =
                (arguments, arguments.as_object().unwrap_or_default());
        }
    }
}

impl View {
    /// An app calls its server's tools by their own names.
    fn for_an_app(&self, name: &str) -> Option<Place> {
        let is_shown = |place: &&Place| {
            self.at(Pinned::Tool, **place)
                .is_some_and(|(_, context)| context.lists(Pinned::Tool, name))
        };
        match &self.toolbox.for_apps.get(name)?[..] {
            [only] => Some(only).filter(is_shown).copied(),
            _ => None,
        }
    }

    fn by_name<'a>(&self, kind: Pinned, name: &str, written_at: Option<Json<'a>>) -> Routing<'a> {
        let place = match kind {
            Pinned::Prompt => self.toolbox.prompts.get(name).copied(),
            _ => self.toolbox.tools.get(name).copied().or_else(|| self.for_an_app(name)),
        };
        match place.and_then(|place| Some((place.0, self.at(kind, place)?.0))) {
            Some((member, shown)) => Routing {
                member: Some(member),
                renamed: written_at.map(|at| (at, shown.own.name().to_owned())),
                ..Routing::default()
            },
            None => Routing::unknown(kind, name, written_at),
        }
    }

    fn by_address<'a>(&self, address: Option<Json<'_>>, is_modern: bool) -> Routing<'a> {
        let Some(address) = address.and_then(Json::as_str) else {
            return Routing::invalid("`uri` must be a string.");
        };
        let shown = printable(&address, NAME_LOGGED);
        match &self.claimants(&address)[..] {
            [only] => Routing { member: Some(*only), ..Routing::default() },
            [] => {
                let code = if is_modern { INVALID_PARAMS } else { NO_SUCH_RESOURCE };
                let words = format!("No server in this toolbox has the resource {shown}.");
                Routing::nowhere(Fault::new(code, words).with_data(json!({"uri": shown})))
            }
            several => {
                let members = several.iter().map(|place| &self.toolbox.members[*place]);
                let names =
                    Vec::from_iter(members.map(|one| format!("{} ({})", one.name, one.prefix)));
                Routing::invalid(format!(
                    "The address {shown} is claimed by {}, so it was sent to none of them. An administrator can take one out of the toolbox.",
                    names.join(" and ")
                ))
            }
        }
    }

    fn inner_call<'a>(&self, message: &Message<'a>) -> Routing<'a> {
        let all = &message.arguments;
        let arguments = all.present("arguments").unwrap_or(Json::EMPTY_OBJECT);
        let has_others =
            all.members().iter().any(|member| !matches!(&*member.key, "name" | "arguments"));
        match all.string("name").filter(|_| arguments.kind() == Kind::Object && !has_others) {
            Some(name) => Routing {
                inner_arguments: Some(arguments),
                ..self.by_name(Pinned::Tool, &name, message.params.get("name"))
            },
            None => Routing::invalid(format!(
                "`{CALL}` takes only `name`, a string, and `arguments`, an object with all of that tool's arguments."
            )),
        }
    }

    /// `own` is the toolbox's context.
    pub(crate) fn route<'a>(&self, message: &Message<'a>, own: &Context) -> Routing<'a> {
        let subject = message.subject.as_deref().unwrap_or_default();
        let searches = self.toolbox.listing == Listing::Search;
        let named = |kind| self.by_name(kind, subject, message.params.get("name"));
        match message.method {
            Method::CallTool if searches && subject == SEARCH => Routing::default(),
            Method::CallTool if searches && subject == CALL => self.inner_call(message),
            Method::CallTool => named(Pinned::Tool),
            Method::GetPrompt => named(Pinned::Prompt),
            Method::ReadResource | Method::ResourceSubscription => {
                self.by_address(message.params.get("uri"), message.is_modern())
            }
            Method::Complete => {
                let part = |key| message.params.get("ref")?.get(key);
                match part("type").and_then(Json::as_str).as_deref() {
                    Some("ref/prompt") => {
                        let name = part("name").and_then(Json::as_str).unwrap_or_default();
                        self.by_name(Pinned::Prompt, &name, part("name"))
                    }
                    _ => self.by_address(part("uri"), true),
                }
            }
            Method::Task => {
                let origin = own.sealer().open_task(subject).and_then(|task| task.origin);
                let serves = |context: &Context| {
                    origin.as_ref().is_some_and(|origin| origin.server == context.target.server)
                };
                let member =
                    self.members.iter().position(|context| context.as_deref().is_some_and(serves));
                Routing { member, ..Routing::default() }
            }
            _ => Routing::default(),
        }
    }
}
