//! `toolgate protect`: putting a config's servers behind the organization's team URLs, or under policy files.

mod backup;
mod kept;
mod plan;
mod team;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::Args;

use toolgate_core::diff;

use toolgate_core::text::printable;

use toolgate_risk::Preset;

use self::backup::Backup;
use self::plan::{Guard, Plan};
use self::team::Team;
use crate::configs::{self, Config, Entry};
use crate::login::Account;

use crate::scan::Asker;
use toolgate_host::files::{print, report};
use toolgate_host::flags::seconds;
use toolgate_host::network::own_egress;
use toolgate_host::user;

#[derive(Args)]
#[command(after_help = "Examples:
  toolgate protect --local
  toolgate login && toolgate protect ~/.cursor/mcp.json
  toolgate protect --undo")]
pub struct Options {
    /// Clients' config files [default: every one that is found]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Use policy files on this machine, and no account
    #[arg(long)]
    local: bool,
    /// everyday, read_only or strict. A policy is never replaced, so with --local one of another preset is an error [default: everyday]
    #[arg(long, env = "TOOLGATE_PRESET", value_name = "NAME", value_parser = |text: &str| text.to_lowercase().replace('-', "_").parse::<Preset>())]
    preset: Option<Preset>,
    /// Put the files back as they were
    #[arg(long, conflicts_with_all = ["local", "dry_run"])]
    undo: bool,
    /// Start the commands and write the changes without asking
    #[arg(long, short)]
    yes: bool,
    /// Show the changes, and make none
    #[arg(long)]
    dry_run: bool,
    /// How long a server may take to list its tools
    #[arg(long, env = "TOOLGATE_DISCOVERY_TIMEOUT_SECONDS", default_value = "60", value_name = "N", value_parser = seconds)]
    timeout_seconds: Duration,
    #[command(flatten)]
    account: Account,
}

fn tell(entry: &Entry, news: impl std::fmt::Display) {
    print(format!("{}: {}", printable(&entry.name, 80), entry.masked(&news.to_string())));
}

impl Options {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let mut paths = if self.files.is_empty() { configs::places() } else { self.files.clone() };
        if self.undo && self.files.is_empty() {
            paths.extend(backup::changed_files()?);
            let mut seen = std::collections::HashSet::new();
            paths.retain(|path| seen.insert(path.canonicalize().ok()));
        }
        let mut failures = 0;
        toolgate_host::runtime::interruptible(async {
            let client = (!self.local && !self.undo)
                .then(|| self.account.client())
                .transpose()
                .context("without --local, this takes an account")?;
            let team = match client {
                Some(client) => Some(Team::of(client).await?),
                None => None,
            };
            let asker = Asker::new(own_egress(self.account.ca_file.clone())?, self.timeout_seconds);
            for path in &paths {
                let outcome = match self.undo {
                    true => backup::undo(path, !self.files.is_empty()).map(|()| 0),
                    false => self.protect_file(path, &asker, team.as_ref()).await,
                };
                failures += outcome
                    .inspect_err(|error| report(format_args!("error: {error:#}")))
                    .unwrap_or(1);
            }
            Ok(())
        })?;
        ensure!(!paths.is_empty(), "no client's config was found; name one");
        ensure!(failures == 0 || !self.undo, "{failures} of the files could not be put back");
        ensure!(
            failures == 0,
            "{failures} of the servers or files were left as they were, unprotected or not as asked"
        );
        Ok(ExitCode::SUCCESS)
    }

    /// Gives how many of its servers are left unprotected.
    async fn protect_file(
        &self,
        path: &std::path::Path,
        asker: &Asker,
        team: Option<&Team>,
    ) -> anyhow::Result<usize> {
        let Some(config) = Config::read(path)? else {
            ensure!(
                self.files.is_empty(),
                "{} has no MCP servers; expected `mcpServers`, `servers` or `mcp_servers`",
                path.display()
            );
            return Ok(0);
        };
        print(format!("== {}", path.display()));
        let preset = self.preset.unwrap_or(Preset::Everyday);
        let mut plans = Vec::new();
        let mut failures = 0;
        let mut preview = config.clone();
        for entry in &config.entries {
            if let Some(team) = team.filter(|_| entry.is_protected() && !entry.is_disabled()) {
                match team.renew_token(entry, self.dry_run).await {
                    Ok(false) => {}
                    Ok(true) => {
                        tell(
                            entry,
                            "it is already protected, and gets a new token on this machine.",
                        );
                        continue;
                    }
                    Err(error) => {
                        failures += 1;
                        tell(entry, format!("left as it is: {error:#}."));
                        continue;
                    }
                }
            }
            let planning = async {
                if team.is_none() && !entry.is_disabled() {
                    kept::check_protected(entry, self.preset)?;
                }
                let plan = Plan::make(&config, entry, asker, team, self.yes).await?;
                if let (Ok(plan), None) = (&plan, team) {
                    kept::require_preset(&plan.policy_file()?, self.preset)?;
                }
                anyhow::Ok(plan)
            };
            match planning.await {
                Ok(Ok(plan)) => {
                    let (summary, outline) = plan.describe(team, preset)?;
                    tell(entry, summary);
                    outline.iter().for_each(|line| print(format!("  {}", entry.masked(line))));
                    if !plan.is_request(team) {
                        preview = preview.edited(
                            &entry.place,
                            &plan.edits(&plan.preview(team.is_some(), preset)?)?,
                        )?;
                    }
                    plans.push(plan);
                }
                Ok(Err(why)) => {
                    failures += usize::from(!entry.is_disabled() && !entry.is_protected());
                    tell(entry, format!("left as it is, since {why}."));
                }
                Err(error) => {
                    failures += 1;
                    tell(entry, format!("left as it is: {error:#}."));
                }
            }
        }
        if plans.is_empty() {
            return Ok(failures);
        }
        print(format!(
            "\n{}",
            config.masked(&preview.masked(&diff::unified(&config.text, &preview.text)))
        ));
        plans.iter().find_map(Plan::sharing_note).into_iter().for_each(print);
        if self.dry_run || !(self.yes || user::agrees("Make these changes?").await?) {
            print("Nothing was changed.");
            return Ok(failures + if self.dry_run { 0 } else { plans.len() });
        }
        let mut backup = Backup::begin(config.clone())?;
        for plan in &plans {
            let enrolled = match team {
                Some(team) => team.enroll(plan, preset).await,
                None => plan.write_policy(preset).map(Some),
            };
            match enrolled {
                Ok(Some((guard, place))) => {
                    backup.edit(plan.entry, &plan.edits(&guard)?)?;
                    backup.holds_token |= matches!(guard, Guard::Grant { token: Some(_), .. });
                    tell(plan.entry, format!("protected. See {place}"));
                }
                Ok(None) => {
                    failures += 1;
                    let page = team.map(Team::requests_page).unwrap_or_default();
                    tell(
                        plan.entry,
                        format!(
                            "requested. Run this again once an admin has accepted it, at {page}"
                        ),
                    );
                }
                Err(error) => {
                    failures += 1;
                    tell(plan.entry, format!("left as it is: {error:#}."));
                }
            }
        }
        backup.write().map(|()| failures)
    }
}
