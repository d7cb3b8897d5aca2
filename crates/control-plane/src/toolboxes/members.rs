//! A toolbox's members: checking them as they are given, and reading them as they are stored.

use std::collections::HashSet;

use serde::Deserialize;
use sqlx::PgConnection;
use toolgate_core::ids::{PolicyId, ServerId, ToolboxId};
use toolgate_core::text::printable;
use toolgate_core::tool::ToolDefinition;
use toolgate_core::toolbox::{
    NAME_CHARS, Naming, PREFIX_CHARS, ToolChoice, check_prefix, is_portable,
};
use toolgate_ledger::MemberEntry;
use toolgate_risk::StoredTool;
use utoipa::ToSchema;

use crate::change::Change;
use crate::policies::require_policy;
use crate::publishing::Subject;
use crate::servers::load_tools;
use crate::{Error, Result};

const DESCRIPTION_CHARS: usize = 4000;
const MOST_CHOICES: usize = 1000;

#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewMember {
    pub server_id: ServerId,
    /// One of that server's own policies.
    pub policy_id: PolicyId,
    /// Up to 16 lower-case letters and digits, starting with a letter. Unless given, it stays as it
    /// is, or is made from the server's name.
    pub prefix: Option<String>,
    /// Other names and descriptions for its tools. Unless given, they stay as they are.
    pub tools: Option<Vec<ToolChoice>>,
}

fn invalid(message: impl Into<String>) -> Error {
    Error::invalid("servers", message)
}

/// `GitHub MCP Server` gives `github`, and a second one `github2`.
fn prefix_for(name: &str, taken: &HashSet<String>) -> String {
    let name = name.to_ascii_lowercase();
    let words = name.split(|c: char| !c.is_ascii_alphanumeric());
    let joined =
        String::from_iter(words.filter(|word| !matches!(*word, "mcp" | "server" | "www" | "com")));
    let base = Some(joined.trim_start_matches(|c: char| c.is_ascii_digit()))
        .filter(|base| !base.is_empty());
    let base = base.unwrap_or("server");
    let numbered = (1..).map(|count: usize| {
        let number = if count == 1 { String::new() } else { count.to_string() };
        format!("{}{number}", &base[..base.len().min(PREFIX_CHARS - number.len())])
    });
    numbered.into_iter().find(|prefix| !taken.contains(prefix)).unwrap_or_default()
}

fn check_choices(naming: &Naming) -> Result<()> {
    let (prefix, mut tools, mut names) = (&naming.prefix, HashSet::new(), HashSet::new());
    let room = NAME_CHARS - prefix.len() - 1;
    if naming.choices.len() > MOST_CHOICES {
        return Err(invalid(format!("`tools` for {prefix} is over the limit of {MOST_CHOICES}.")));
    }
    for ToolChoice { tool, name, description, .. } in &naming.choices {
        let shown = printable(tool, 80);
        let problem = match name {
            _ if !tools.insert(tool) => "is there twice".to_owned(),
            Some(name) if !is_portable(name) || name.len() > room => {
                format!("needs a `name` of 1 to {room} letters, digits, `_` and `-`")
            }
            Some(name) if !names.insert(name) => {
                format!("has the name `{name}`, as another tool does")
            }
            _ if description
                .as_ref()
                .is_some_and(|text| text.chars().count() > DESCRIPTION_CHARS) =>
            {
                format!("has a description over the limit of {DESCRIPTION_CHARS} characters")
            }
            _ => continue,
        };
        return Err(invalid(format!("In `tools` for {prefix}, `{shown}` {problem}.")));
    }
    Ok(())
}

/// Each new choice is for a tool that the server has, and takes no other tool's name.
async fn check_against_tools(
    db: &mut PgConnection,
    server: ServerId,
    naming: &Naming,
    before: &[ToolChoice],
) -> Result<()> {
    let new = Vec::from_iter(naming.choices.iter().filter(|choice| !before.contains(choice)));
    let tools = if new.is_empty() { Vec::new() } else { load_tools(db, server).await? };
    let own = HashSet::<_>::from_iter(tools.iter().map(|tool| tool.definition.name()));
    let is_renamed = |tool: &str| {
        naming.choices.iter().any(|choice| choice.tool == tool && choice.name.is_some())
    };
    for ToolChoice { tool, name, .. } in new {
        if !own.contains(&**tool) {
            return Err(invalid(format!(
                "{} has no tool `{}`.",
                naming.prefix,
                printable(tool, 80)
            )));
        } else if let Some(name) =
            name.as_deref().filter(|name| own.contains(name) && !is_renamed(name))
        {
            return Err(invalid(format!("{} already has a tool `{name}`.", naming.prefix)));
        }
    }
    Ok(())
}

pub(super) async fn check_members(
    db: &mut PgConnection,
    given: Vec<NewMember>,
    before: &[MemberEntry],
) -> Result<Vec<MemberEntry>> {
    let earlier =
        |server| before.iter().find(|member| member.server == server).map(|member| &member.naming);
    let chosen = |new: &NewMember| {
        new.prefix.clone().or_else(|| Some(earlier(new.server_id)?.prefix.clone()))
    };
    let mut taken = HashSet::new();
    for prefix in given.iter().filter_map(chosen) {
        check_prefix(&prefix).map_err(invalid)?;
        if let Some(prefix) = taken.replace(prefix) {
            return Err(invalid(format!("Two servers have the prefix `{prefix}`.")));
        }
    }
    let mut members = Vec::<MemberEntry>::new();
    for new in given {
        let finding = sqlx::query!(
            "select name, auth from servers where id = $1 and deleted_at is null and listing is null",
            new.server_id.0
        );
        let server = finding.fetch_optional(&mut *db).await?.ok_or(Error::NotFound("server"))?;
        let name = &server.name;
        if server.auth == "local" {
            return Err(invalid(format!(
                "{name} runs on people's machines, where a gateway can't reach it. Share it with `toolgate bridge`."
            )));
        } else if members.iter().any(|member| member.server == new.server_id) {
            return Err(invalid(format!("{name} is in the toolbox twice.")));
        } else if require_policy(db, new.policy_id).await?.server_id != Some(new.server_id) {
            return Err(invalid(format!("The policy for {name} was written for another server.")));
        }
        let prefix = chosen(&new).unwrap_or_else(|| prefix_for(name, &taken));
        taken.insert(prefix.clone());
        let kept = earlier(new.server_id).map_or(&[][..], |naming| &naming.choices);
        let naming = Naming { prefix, choices: new.tools.unwrap_or_else(|| kept.to_vec()) };
        check_choices(&naming)?;
        check_against_tools(db, new.server_id, &naming, kept).await?;
        members.push(MemberEntry { server: new.server_id, policy: new.policy_id, naming });
    }
    Ok(members)
}

pub(crate) async fn load_members(
    db: &mut PgConnection,
    toolbox: ToolboxId,
) -> Result<Vec<MemberEntry>> {
    let rows = sqlx::query!(
        "select server_id, policy_id, prefix, choices from toolbox_members where toolbox_id = $1 order by position",
        toolbox.0
    );
    let members = rows.fetch_all(db).await?.into_iter().map(|row| {
        let naming = Naming { prefix: row.prefix, choices: serde_json::from_str(&row.choices)? };
        Ok(MemberEntry { server: row.server_id.into(), policy: row.policy_id.into(), naming })
    });
    members.collect()
}

/// A member's tools as the toolbox lists them, each after its own name.
pub(crate) async fn tools_of(
    db: &mut PgConnection,
    member: &MemberEntry,
) -> Result<Vec<(String, StoredTool)>> {
    let tools = load_tools(db, member.server).await?;
    let mut listed = Vec::new();
    for (name, choice, tool) in
        member.naming.name_all(tools.iter().map(|tool| (&tool.definition, tool)))
    {
        tokio::task::consume_budget().await;
        let definition =
            ToolDefinition::read(&Naming::present(&tool.definition, &name, choice)).ok();
        listed.extend(definition.map(|definition| {
            (tool.definition.name().to_owned(), StoredTool { definition, ..tool.clone() })
        }));
    }
    Ok(listed)
}

pub(crate) async fn listed_tools(
    db: &mut PgConnection,
    toolbox: ToolboxId,
) -> Result<Vec<StoredTool>> {
    let mut all = Vec::new();
    for member in load_members(db, toolbox).await? {
        all.extend(tools_of(db, &member).await?.into_iter().map(|(_, tool)| tool));
    }
    Ok(all)
}

/// For a server that is being deleted.
pub(crate) async fn leave_toolboxes(change: &mut Change<'_>, server: ServerId) -> Result<()> {
    let leaving = sqlx::query_scalar!(
        "with gone as (delete from toolbox_members where server_id = $1 returning toolbox_id)
         update servers set version = version + 1 where id in (table gone) returning id",
        server.0
    );
    let toolboxes = leaving.fetch_all(change.db()).await?;
    change.publish(Subject::Toolbox, &toolboxes).await
}
