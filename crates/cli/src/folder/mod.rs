//! `toolgate pull`, `plan` and `apply`: an organization as files. No edit that was made in the
//! dashboard is overwritten without `--force`, and nothing is deleted without `--prune`.

mod hazards;
mod history;
mod kinds;
mod layout;
mod policies;
mod pulling;
mod secrets;
mod settings;
mod state;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, bail, ensure};
use clap::Args;
use serde_json::Value;
use toolgate_desktop::login::Account;
use toolgate_host::files::print;

use self::kinds::Kind;
pub use self::layout::{is_policy_file, visible_entries};
use self::state::Folder;

#[derive(Args)]
pub struct Options {
    /// The folder, with one inside it for each server
    #[arg(default_value = "policies", env = "TOOLGATE_POLICY_DIR", value_name = "DIR")]
    dir: PathBuf,
    #[command(flatten)]
    account: Account,
    #[command(flatten)]
    choices: Choices,
}

#[derive(Args, Clone, Copy)]
pub struct Choices {
    /// Overwrite what was changed on the other side
    #[arg(long)]
    force: bool,
    /// For pull: also write the servers, toolboxes, groups, team grants and the baseline
    #[arg(long)]
    all: bool,
    /// For plan and apply: delete what the files don't have
    #[arg(long)]
    prune: bool,
    /// For plan and apply: go ahead with a change that also ends people's accounts or tokens, or lifts a rule
    #[arg(long)]
    confirm: bool,
    /// For plan and apply: send every server's URL and headers again, since their secrets can't be compared
    #[arg(long)]
    secrets: bool,
}

impl Options {
    pub fn run(
        self,
        work: impl AsyncFnOnce(Folder, Choices) -> anyhow::Result<()>,
    ) -> anyhow::Result<ExitCode> {
        toolgate_host::runtime::until_done(|stopping| async move {
            let client = self.account.client()?;
            let working = async { work(Folder::open(self.dir, client).await?, self.choices).await };
            stopping.run_until_cancelled(working).await.context("interrupted")?
        })?;
        Ok(ExitCode::SUCCESS)
    }
}

pub async fn pull(mut folder: Folder, choices: Choices) -> anyhow::Result<()> {
    folder.make_server_folders()?;
    let mut conflicts = policies::pull(&mut folder, choices.force)?;
    conflicts.extend(pulling::pull(&mut folder, choices).await?);
    folder.save_lock()?;
    ensure!(
        conflicts.is_empty(),
        "changed both here and in Toolgate, and left as it is here: {}; --force takes Toolgate's",
        conflicts.join(", ")
    );
    print(format_args!("Pulled. Policies in {}: {}.", folder.dir.display(), folder.remote.len()));
    Ok(())
}

/// Checks every file, so that one bad file stops them all.
async fn steps(
    folder: &Folder,
    choices: Choices,
) -> anyhow::Result<(Vec<policies::Step>, Vec<settings::Step>)> {
    ensure!(
        !folder.local.is_empty()
            || Kind::ALL.iter().any(|kind| layout::file_of(&folder.dir, *kind).is_some()),
        "{} has no policies; they go in SERVER/NAME.yaml or .json, and `toolgate pull` writes those that exist",
        folder.dir.display()
    );
    let others = settings::steps(folder, choices).await?;
    let new_folders = Vec::from_iter(others.iter().filter_map(settings::Step::new_folder));
    let policies = policies::steps(folder, choices.force, &new_folders).await?;
    for (name, remote) in unfiled(folder).filter(|_| choices.prune && !choices.force) {
        let edit = folder.history.edit_in_dashboard(&remote.id.to_string());
        if let Some(edit) = edit.filter(|_| !remote.is_as(folder.lock.policies.get(name))) {
            bail!(
                "{name} is to be deleted, but {} saved it in the dashboard; nothing was saved. `toolgate pull` takes it in, and --force deletes it",
                edit.actor
            );
        }
    }
    if choices.prune {
        require_pruned_unused(folder, &others).await?;
    }
    if !choices.confirm {
        hazards::check(folder, &policies, &others).await?;
    }
    Ok((policies, others))
}

/// The API would refuse too, but only after the other steps had been saved.
async fn require_pruned_unused(folder: &Folder, others: &[settings::Step]) -> anyhow::Result<()> {
    let is_gone = |id: &Value| others.iter().any(|step| step.deletes() && step.id() == id.as_str());
    let is_moved = |grant: &Value| {
        let own = others.iter().find(|step| step.id() == grant["id"].as_str());
        own.is_some_and(|step| step.before["policy"] != step.after["policy"])
    };
    let mut grants: Vec<Value> = folder.client.list("/grants").await?;
    grants.retain(|grant| {
        let has_owner = !is_gone(&grant["server_id"]) && !is_gone(&grant["toolbox_id"]);
        grant["status"] != "revoked" && has_owner && !is_moved(grant)
    });
    for (name, remote) in unfiled(folder) {
        if let Some(grant) = grants.iter().find(|grant| grant["policy_id"] == remote.id.to_string())
        {
            bail!(
                "{name} is to be deleted, but the grant {} uses it; nothing was saved. Give that another policy first",
                grant["name"]
            );
        }
    }
    Ok(())
}

/// Policies that have no file.
fn unfiled(folder: &Folder) -> impl Iterator<Item = (&String, &state::Remote)> {
    folder.remote.iter().filter(|(name, _)| !folder.local.contains_key(*name))
}

pub async fn plan(folder: Folder, choices: Choices) -> anyhow::Result<()> {
    let (policies, others) = steps(&folder, choices).await?;
    others.iter().for_each(settings::Step::show);
    for step in &policies {
        step.show(&folder).await?;
    }
    for (name, _) in unfiled(&folder) {
        print(format_args!(
            "{name}: has no file here, and is {}",
            if choices.prune { "to be deleted" } else { "left as it is" }
        ));
    }
    let changes = others.len() + unfiled(&folder).filter(|_| choices.prune).count();
    print(format_args!("\nPolicies to save: {}. Other changes: {changes}.", policies.len()));
    Ok(())
}

pub async fn apply(mut folder: Folder, choices: Choices) -> anyhow::Result<()> {
    let (mut policies, others) = steps(&folder, choices).await?;
    others.iter().try_for_each(settings::Step::require_secrets)?;
    let saved = policies.len();
    // Someone who only leaves a group goes first. Someone who also gains a way in would lose their clients meanwhile.
    let mut movers = Vec::from_iter(others.iter().flat_map(settings::Step::newcomers));
    if others.iter().any(settings::Step::shrinks_group) {
        movers.extend(settings::newly_admitted(&folder, &others).await?);
    }
    for step in others.iter().filter(|step| step.shrinks_group()) {
        step.move_people(&folder, &movers).await?;
    }
    let is_last = |step: &&settings::Step| step.deletes() || step.shrinks_group();
    // A toolbox needs its servers' policies, and a grant its toolbox's.
    for kind in Kind::ALL {
        let mut has_changed = false;
        for step in others.iter().filter(|step| step.kind == kind && !is_last(step)) {
            step.take(&mut folder, choices.confirm).await?;
            has_changed = true;
        }
        if has_changed {
            folder.fetch().await?;
        }
        for step in
            Vec::from_iter(policies.extract_if(.., |step| folder.owner_of(&step.name).is_ok()))
        {
            step.take(&mut folder).await?;
        }
    }
    ensure!(
        policies.is_empty(),
        "some policies' folders are named after no server or toolbox; run this again to see which"
    );
    for step in others.iter().rev().filter(is_last) {
        step.take(&mut folder, choices.confirm).await?;
    }
    let mut changes = others.len();
    if choices.prune {
        folder.fetch().await?;
        for name in Vec::from_iter(unfiled(&folder).map(|(name, _)| name.clone())) {
            policies::delete(&mut folder, &name).await?;
            changes += 1;
        }
    }
    // The next run doesn't need it, and a job's checkout may be read-only.
    let _ = folder.save_lock();
    print(format_args!("Policies saved: {saved}. Other changes: {changes}."));
    Ok(())
}
