//! Steps that are each valid, but would lift a policy's rule in passing. They take `--confirm`.

use anyhow::{bail, ensure};
use serde_json::{Map, Value};

use super::kinds::{Directory, Kind};
use super::layout::{file_of, read};
use super::state::Folder;
use super::{policies, settings};

/// Whether a member that stays has another prefix, or other names for its tools.
fn renames_tools(step: &settings::Step) -> bool {
    let members = |entry: &Value| entry["servers"].as_array().cloned().unwrap_or_default();
    let server = |member: &Value| Some(member["policy"].as_str()?.split('/').next()?.to_owned());
    let names = |member: &Value| {
        let choices = member["tools"].as_array().into_iter().flatten();
        let renamed = choices.filter(|choice| !choice["name"].is_null());
        let pairs = renamed.map(|choice| [choice["tool"].clone(), choice["name"].clone()]);
        (member["prefix"].clone(), Vec::from_iter(pairs))
    };
    members(&step.after).iter().any(|new| {
        members(&step.before)
            .iter()
            .any(|old| server(old) == server(new) && names(old) != names(new))
    })
}

/// A toolbox and its policies are saved one after the other, so their names would disagree in between.
fn check_renaming(
    folder: &Folder,
    step: &settings::Step,
    policies: &[policies::Step],
) -> anyhow::Result<()> {
    let is_own = |policy: &&policies::Step| {
        let owner = folder.owner_of(&policy.name).unwrap_or_default();
        step.id().is_some_and(|id| owner["toolbox_id"] == id)
    };
    match policies.iter().find(is_own).filter(|_| renames_tools(step)) {
        Some(policy) => bail!(
            "{}: it renames tools while {} changes too; first apply that policy with both names, or pass --confirm",
            step.place(),
            policy.name
        ),
        None => Ok(()),
    }
}

async fn check_group_is_unnamed(folder: &Folder, step: &settings::Step) -> anyhow::Result<()> {
    let baseline = match file_of(&folder.dir, Kind::Baseline) {
        Some(path) => Some(read(&path)?),
        None => {
            let directory = Directory::fetch(folder).await?;
            let mut stored = Kind::Baseline.existing(folder, &directory, &Map::new()).await?;
            stored.pop_first().and_then(|(_, found)| Some(found.entry.as_str()?.to_owned()))
        }
    };
    let files = folder.local.iter().map(|(name, path)| anyhow::Ok((&**name, read(path)?)));
    for found in files.chain(baseline.map(|text| Ok(("the baseline", text)))) {
        let (name, text) = found?;
        let has_groups = text.contains("caller.groups") || text.contains("approvers");
        ensure!(
            !(has_groups && text.to_lowercase().contains(&step.name.to_lowercase())),
            "{}: it is to be deleted, but {name} seems to name it; change that, or pass --confirm",
            step.place()
        );
    }
    Ok(())
}

pub async fn check(
    folder: &Folder,
    policies: &[policies::Step],
    others: &[settings::Step],
) -> anyhow::Result<()> {
    for step in others {
        match step.kind {
            Kind::Toolboxes => check_renaming(folder, step, policies)?,
            Kind::Groups if step.deletes() => check_group_is_unnamed(folder, step).await?,
            _ => {}
        }
    }
    Ok(())
}
