//! What a toolbox says of itself. It all comes from stored definitions, so no member is asked.

use std::borrow::Cow;

use serde_json::json;
use serde_json::value::RawValue;
use toolgate_core::effort;
use toolgate_core::json::{Json, quote};
use toolgate_core::pin::Pinned;
use toolgate_core::toolbox::Listing;
use toolgate_mcp::eras::{self, Handshake};
use toolgate_mcp::rpc::{Fault, INTERNAL_ERROR, INVALID_PARAMS, METHOD_NOT_FOUND};
use toolgate_mcp::{Message, Method};
use toolgate_policy::Surface;

use super::search::Index;
use super::{Member, Place, Shown, View, list_of, text_in};
use crate::context::Context;
use crate::list_change::ListChange;
use crate::stages::amend_schemas;

/// A member's tool that comes to have one of these names is reached through the second.
pub(super) const SEARCH: &str = "search_tools";
pub(super) const CALL: &str = "call_tool";
const USUAL_MATCHES: usize = 5;
const MOST_MATCHES: usize = 50;
const APPS: &str = "io.modelcontextprotocol/ui";
/// How long a client may cache what an edit could change.
const TTL_MS: u32 = 60_000;

fn as_listed<'t>(tool: &'t Shown, context: &Context, is_modern: bool) -> Cow<'t, str> {
    let mut json = Cow::Borrowed(&*tool.json);
    if !effort::spend(json.len()) {
        return json;
    }
    if let Some(amended) = amend_schemas(context, tool.own.name(), Json::edited(&json)) {
        json = amended.into();
    }
    // A server of both eras is stored with its modern definitions too.
    (!is_modern).then(|| eras::legacy_tool(Json::edited(&json))).flatten().map_or(json, Cow::Owned)
}

impl View {
    fn shown(&self, kind: Pinned) -> impl Iterator<Item = (&Shown, &Context)> {
        let open = self
            .open()
            .filter(move |(_, context)| kind == Pinned::Tool || context.allows(Surface::Prompts));
        let all = open.flat_map(move |(member, context)| {
            member.all(kind).iter().map(move |one| (one, context))
        });
        all.filter(move |(one, context)| context.lists(kind, one.own.name()))
    }

    fn two_tools(&self) -> [String; 2] {
        let servers = Vec::from_iter(self.open().map(|(member, _)| &*member.prefix)).join(", ");
        let search = json!({
            "name": SEARCH,
            "description": format!("Finds the tools that can do a task, with their whole definitions. Search before you say that something can't be done, and then run a tool with {CALL}. The tools are those of: {servers}."),
            "inputSchema": {"type": "object", "required": ["query"], "properties": {
                "query": {"type": "string", "description": "What the tool should do, in a few words, such as: create a calendar event"},
                "limit": {"type": "integer", "minimum": 1, "maximum": MOST_MATCHES, "default": USUAL_MATCHES},
            }},
            "annotations": {"readOnlyHint": true, "openWorldHint": false},
        });
        let call = json!({
            "name": CALL,
            "description": format!("Runs a tool that {SEARCH} has found."),
            "inputSchema": {"type": "object", "required": ["name"], "additionalProperties": false, "properties": {
                "name": {"type": "string", "description": "Its name, exactly as it was found"},
                "arguments": {"type": "object", "additionalProperties": true, "description": "As its inputSchema describes them"},
            }},
        });
        [search.to_string(), call.to_string()]
    }

    fn within_limit(&self) -> Result<(), Fault> {
        let (count, limit) = (self.toolbox.tools.len(), self.toolbox.max_tools);
        let words = || {
            format!(
                "The toolbox has {count} tools, which is over the limit of {limit}. An administrator has to take a server out of it."
            )
        };
        if count > limit { Err(Fault::new(INTERNAL_ERROR, words())) } else { Ok(()) }
    }

    fn resources<'v>(&'v self, pick: fn(&Member) -> &[Box<RawValue>]) -> String {
        let of_member = |(member, context): (&'v Member, &'v Context)| {
            let allows_all = context.allows(Surface::Resources);
            let is_shown = move |item: &&RawValue| {
                effort::spend(item.get().len())
                    && (allows_all
                        || text_in(Json::of(item), "uri")
                            .is_some_and(|uri| context.has_app(Some(&uri))))
            };
            pick(member).iter().map(|item| &**item).filter(is_shown).map(RawValue::get)
        };
        list_of(self.open().flat_map(of_member))
    }

    fn list(&self, method: Method, is_modern: bool) -> String {
        match method {
            Method::ListTools => {
                let searches = self.toolbox.listing == Listing::Search;
                let own = searches.then(|| self.two_tools()).into_iter().flatten().map(Cow::Owned);
                let members = self.open().flat_map(|(member, context)| {
                    member.tools.iter().map(move |tool| (tool, context))
                });
                let kept = members.filter(|(tool, context)| {
                    (!searches || (tool.is_kept && tool.name != SEARCH && tool.name != CALL))
                        && context.lists(Pinned::Tool, tool.own.name())
                });
                list_of(own.chain(kept.map(|(tool, context)| as_listed(tool, context, is_modern))))
            }
            Method::ListPrompts => {
                list_of(self.shown(Pinned::Prompt).map(|(prompt, _)| &prompt.json))
            }
            Method::ListResources => self.resources(|member| &member.offer.resources.listed),
            _ => self.resources(|member| &member.offer.resources.templates),
        }
    }

    pub(crate) fn lists_changed_since(&self, earlier: &Self) -> Vec<ListChange> {
        let has_changed = |change: &ListChange| {
            let methods: &[Method] = match change {
                ListChange::Tools => &[Method::ListTools],
                ListChange::Prompts => &[Method::ListPrompts],
                ListChange::Resources => &[Method::ListResources, Method::ListResourceTemplates],
            };
            methods.iter().any(|method| self.list(*method, true) != earlier.list(*method, true))
        };
        ListChange::ALL.into_iter().filter(has_changed).collect()
    }

    /// `None` if the work was stopped.
    fn index(&self) -> Option<&(Index, Vec<Place>)> {
        let toolbox = &self.toolbox;
        if toolbox.index.get().is_none() {
            let members = toolbox.members.iter().enumerate();
            let places =
                Vec::from_iter(members.flat_map(|(place, member)| {
                    (0..member.tools.len()).map(move |at| (place, at))
                }));
            let index = Index::new(places.iter().map(|&(place, at)| {
                let (member, tool) = (&toolbox.members[place], &toolbox.members[place].tools[at]);
                let name = format!(
                    "{} {}",
                    tool.own.name(),
                    tool.name
                        .strip_prefix(&member.prefix)
                        .filter(|rest| rest.get(1..) != Some(tool.own.name()))
                        .unwrap_or_default()
                );
                Index::fields(
                    &format!("{} {}", member.name, member.prefix),
                    &name,
                    tool.description.as_deref(),
                    &tool.own,
                )
            }))?;
            let _ = toolbox.index.set((index, places));
        }
        toolbox.index.get()
    }

    fn search(&self, call: &Message<'_>) -> String {
        let limit = call
            .arguments
            .present("limit")
            .map_or(Some(USUAL_MATCHES), |limit| limit.raw().parse().ok());
        let (Some(query), Some(limit @ 1..)) = (call.arguments.string("query"), limit) else {
            let words = format!(
                "{SEARCH} takes `query`, a string, and may take `limit`, a whole number from 1 to {MOST_MATCHES}."
            );
            return json!({"isError": true, "content": [{"type": "text", "text": words}]})
                .to_string();
        };
        let exact = self.toolbox.tools.get(query.trim());
        let ranked = self
            .index()
            .into_iter()
            .flat_map(|(index, places)| index.search(&query).map(|at| &places[at]));
        let found = exact.into_iter().chain(ranked.filter(|place| Some(*place) != exact));
        let usable = found
            .filter_map(|place| self.at(Pinned::Tool, *place))
            .filter(|(tool, context)| tool.is_for_model && context.may_use(tool.own.name()));
        let tools = usable
            .take(limit.min(MOST_MATCHES))
            .map(|(tool, context)| as_listed(tool, context, true));
        let found = format!(r#"{{"tools":{}}}"#, list_of(tools));
        format!(
            r#"{{"content":[{{"type":"text","text":{}}}],"structuredContent":{found}}}"#,
            quote(&found)
        )
    }

    /// `own` is the toolbox's context.
    pub fn handshake(&self, own: &Context) -> Handshake {
        let mut capabilities =
            json!({"tools": {"listChanged": true}, "logging": {}, "completions": {}});
        if own.allows(Surface::Prompts) {
            capabilities["prompts"] = json!({"listChanged": true});
        }
        if own.allows(Surface::Resources) || self.open().any(|(_, context)| context.has_app(None)) {
            capabilities["resources"] = json!({"listChanged": true, "subscribe": true});
        }
        if self.open().any(|(member, _)| member.is_capable(&["extensions", APPS])) {
            capabilities["extensions"] = json!({APPS: {}});
        }
        let sections = self.open().filter_map(|(member, context)| {
            let Member { prefix, offer, .. } = member;
            let text = offer
                .instructions
                .as_ref()
                .filter(|text| context.lists(Pinned::Instructions, text.name()))?;
            effort::spend(text.description().len()).then_some(())?;
            Some(format!(
                "# {prefix}\n\nThe names of this server's tools start with `{prefix}_`.\n\n{}",
                text.description()
            ))
        });
        let instructions = Vec::from_iter(sections).join("\n\n");
        Handshake {
            capabilities: capabilities.to_string(),
            info: json!({"name": "toolgate", "title": self.toolbox.name, "version": env!("CARGO_PKG_VERSION")}).to_string(),
            instructions: (!instructions.is_empty()).then(|| quote(&instructions)),
        }
    }

    /// The result of a list or a search, as JSON.
    pub fn answer(&self, request: &Message<'_>) -> Result<String, Fault> {
        let is_modern = request.is_modern();
        if matches!(request.method, Method::ListTools | Method::CallTool) {
            self.within_limit()?;
        }
        match request.method.list_key() {
            Some(_) if request.params.present("cursor").is_some() => {
                Err(Fault::new(INVALID_PARAMS, "The list is whole, so it has no cursor."))
            }
            Some(key) => {
                let cached =
                    format!(r#","resultType":"complete","ttlMs":{TTL_MS},"cacheScope":"private""#);
                Ok(format!(
                    r#"{{"{key}":{}{}}}"#,
                    self.list(request.method, is_modern),
                    if is_modern { &*cached } else { "" }
                ))
            }
            None if request.method == Method::CallTool => {
                let result = self.search(request);
                Ok(if is_modern {
                    eras::modern_result(Json::edited(&result), request.method)
                } else {
                    result
                })
            }
            None => Err(Fault::new(METHOD_NOT_FOUND, "A toolbox has no such method.")),
        }
    }
}
