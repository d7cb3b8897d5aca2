//! Policies: the editor and the history.

use serde::Deserialize;
use serde_json::{Value, json};
use toolgate_control_plane::policies::{
    Document, Policy, PolicyEdit, PolicyFilter, PolicySummary, PolicyVersion, Rollback,
    VersionDetail,
};
use toolgate_control_plane::servers::{Server, ServerSummary};
use toolgate_control_plane::{Error, Page, PageRequest, Target};
use toolgate_core::ids::PolicyId;
use toolgate_risk::Tool;

use super::Paging;
use super::presets::{Chosen, Offer, offers};
use crate::failure::Reply;
use crate::input::{Form, Id, Query};
use crate::parameters;
use crate::show::Text;
use crate::show::code;
use crate::visitor::Member;

/// What the builder's script starts from.
pub struct Editor {
    /// `None` for the baseline.
    pub target: Option<Target>,
    pub text: String,
    pub tools: Value,
    /// The calls that a replay offers first, as a form field and in words.
    pub own_calls: Option<(String, &'static str)>,
    pub records_arguments: bool,
}

impl Editor {
    pub fn of_baseline(text: String) -> Self {
        Self { target: None, text, tools: json!([]), own_calls: None, records_arguments: false }
    }

    pub fn is_for_toolbox(&self) -> bool {
        matches!(self.target, Some(Target::Toolbox(_)))
    }

    pub fn is_locked(&self, frame: &crate::frame::Frame) -> bool {
        !if self.target.is_some() { frame.writes_policies() } else { frame.is_admin() }
    }

    pub fn new(server: &Server, text: String) -> Self {
        let tools = server.tools.iter().map(|tool| &tool.tool);
        Self {
            records_arguments: server.summary.record_arguments,
            ..Self::with_tools(server.summary.id.into(), tools, text)
        }
    }

    pub async fn load(
        Member { plane, actor, .. }: &Member,
        target: Target,
        text: String,
    ) -> Result<Self, Error> {
        Ok(match target {
            Target::Server(id) => Self::new(&plane.server(actor, id).await?, text),
            Target::Toolbox(id) => {
                Self::with_tools(target, plane.tools_in_toolbox(actor, id).await?.iter(), text)
            }
        })
    }

    fn with_tools<'t>(target: Target, tools: impl Iterator<Item = &'t Tool>, text: String) -> Self {
        let describe = |tool: &Tool| {
            json!({
                "name": tool.name,
                "shown": tool.name.brief(200),
                "segment": tool.name.segment(),
                "isPlain": toolgate_policy::is_plain_name(&tool.name),
                "about": tool.description.brief(140),
                "category": tool.rating.category,
                "traits": tool.rating.traits,
                "guards": toolgate_risk::guards_of(tool),
                "isFlagged": tool.rating.is_poisoned(),
                "parameters": parameters::of(&tool.input_schema),
            })
        };
        Self {
            own_calls: None,
            records_arguments: false,
            target: Some(target),
            text,
            tools: tools.map(describe).collect(),
        }
    }
}

#[derive(Deserialize)]
pub struct Typed {
    #[serde(default)]
    document: String,
}

#[derive(Deserialize)]
pub struct Saving {
    name: String,
    note: Option<String>,
    base_version: i64,
    /// Chosen after a conflict.
    #[serde(default)]
    overwrite: bool,
}

#[derive(Deserialize)]
pub struct Version {
    version: Option<i64>,
}

pub async fn list(member: Member, Query(paging): Query<Paging>) -> Reply {
    let policies = member
        .plane
        .list_policies(&member.actor, &PolicyFilter::default(), &paging.request())
        .await?;
    let servers = member.plane.list_servers(&member.actor, &PageRequest::largest()).await?.items;
    let toolboxes =
        member.plane.list_toolboxes(&member.actor, &PageRequest::largest()).await?.items;
    page!("app/policies.html", member.frame("Policies"), policies: Page<PolicySummary>, servers: Vec<ServerSummary>, toolboxes: Vec<toolgate_control_plane::toolboxes::ToolboxSummary>)
}

pub async fn show(
    member: Member,
    Id(id): Id<PolicyId>,
    Query(Chosen { preset: draft }): Query<Chosen>,
) -> Reply {
    let Policy { summary: policy, text, misreadings, .. } =
        member.plane.policy(&member.actor, id).await?;
    let own_calls = Some((format!("policy_id={id}"), "Calls under this policy"));
    let is_outdated = policy.name == "Recommended" && !text.contains("inspect");
    let draft = draft.filter(|_| policy.server_id.is_some());
    let (editor, offers) = match policy.server_id {
        Some(id) => {
            let server = member.plane.server(&member.actor, id).await?;
            let text = match draft {
                Some(preset) => {
                    code(&member.plane.recommended_policy(&member.actor, id, None, preset).await?)
                }
                None => text,
            };
            (Editor::new(&server, text), offers(&server, draft))
        }
        None => (Editor::load(&member, policy.target(), text).await?, Vec::new()),
    };
    let editor = Editor { own_calls, ..editor };
    page!("app/policy.html", member.frame(&policy.name), policy: PolicySummary, editor: Editor, offers: Vec<Offer>, draft: Option<toolgate_risk::Preset>, is_outdated: bool, misreadings: Vec<toolgate_policy::Diagnostic>)
}

pub async fn save(
    member: Member,
    Id(id): Id<PolicyId>,
    Form(typed): Form<Typed>,
    Form(saving): Form<Saving>,
) -> Reply {
    let base_version = Some(saving.base_version).filter(|_| !saving.overwrite);
    let edit = PolicyEdit {
        document: Document(typed.document),
        name: Some(saving.name),
        note: saving.note,
        base_version,
    };
    let saved = member.plane.edit_policy(&member.actor, id, edit).await?;
    let PolicySummary { version, grant_count, toolbox_count, .. } = saved.value.summary;
    let effect = if grant_count + toolbox_count > 0 {
        "and the next call obeys it"
    } else {
        "but no grant uses this policy"
    };
    member.saved(
        &saved,
        &format!("/policies/{id}"),
        &format!("Version {version} is saved, {effect}."),
    )
}

pub async fn history(
    member: Member,
    Id(id): Id<PolicyId>,
    Query(chosen): Query<Version>,
    Query(paging): Query<Paging>,
) -> Reply {
    let policy = member.plane.policy(&member.actor, id).await?.summary;
    let versions = member.plane.list_policy_versions(&member.actor, id, &paging.request()).await?;
    let shown = chosen
        .version
        .or(versions.items.first().map(|newest| newest.version))
        .unwrap_or(policy.version);
    let shown = member.plane.policy_version(&member.actor, id, shown).await?;
    page!("app/history.html", member.frame(&format!("History of {}", policy.name)), policy: PolicySummary, versions: Page<PolicyVersion>, shown: VersionDetail)
}

pub async fn roll_back(
    member: Member,
    Id(id): Id<PolicyId>,
    Form(request): Form<Rollback>,
) -> Reply {
    let message = format!("Rolled back to version {}.", request.version);
    member.saved(
        &member.plane.roll_back_policy(&member.actor, id, request).await?,
        &format!("/policies/{id}/history"),
        &message,
    )
}

pub async fn delete(member: Member, Id(id): Id<PolicyId>) -> Reply {
    member.saved(
        &member.plane.delete_policy(&member.actor, id).await?,
        "/policies",
        "The policy is deleted.",
    )
}
