//! `toolgate pull`, `plan` and `apply`: policies as files. Nobody's edit is overwritten without
//! `--force`, and nothing is ever deleted.

mod state;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, ensure};
use clap::Args;
use http::Method;
use serde::Deserialize;
use serde_json::json;
use toolgate_control_plane::policies::{Difference, Report};
use toolgate_core::diff;
use toolgate_core::ids::{PolicyId, ServerId};
use toolgate_core::text::printable;

use self::state::{FILE_BYTES, Folder, Remote, digest, read};
use toolgate_desktop::login::Account;
use toolgate_host::files::{self, print};

const DIFFERENCES_SHOWN: usize = 15;

#[derive(Args)]
pub struct Options {
    /// The folder, with one inside it for each server
    #[arg(default_value = "policies", env = "TOOLGATE_POLICY_DIR", value_name = "DIR")]
    dir: PathBuf,
    #[command(flatten)]
    account: Account,
    /// Overwrite what was changed on the other side
    #[arg(long)]
    force: bool,
}

impl Options {
    pub fn run(
        self,
        work: impl AsyncFnOnce(Folder, bool) -> anyhow::Result<()>,
    ) -> anyhow::Result<ExitCode> {
        toolgate_host::runtime::until_done(|stopping| async move {
            let client = self.account.client()?;
            let working = async { work(Folder::open(self.dir, client).await?, self.force).await };
            stopping.run_until_cancelled(working).await.context("interrupted")?
        })?;
        Ok(ExitCode::SUCCESS)
    }
}

pub async fn pull(mut folder: Folder, force: bool) -> anyhow::Result<()> {
    folder.make_server_folders()?;
    let mut conflicts = Vec::new();
    for (name, remote) in &folder.remote {
        let extension =
            if remote.text.trim_start().starts_with(['{', '/']) { "json" } else { "yaml" };
        let path = folder
            .local
            .get(name)
            .cloned()
            .unwrap_or_else(|| folder.dir.join(format!("{name}.{extension}")));
        let own = path.exists().then(|| read(&path)).transpose()?.map(|text| digest(&text));
        let theirs = digest(&remote.text);
        let base = folder.lock.policies.get(name).map(|locked| &locked.digest);
        if own.as_ref() == Some(&theirs) {
            print(format_args!("{}: up to date", path.display()));
        } else if force || own.is_none() || own.as_ref() == base {
            files::replace(&path, format!("{}\n", remote.text.trim_end()).as_bytes())?;
            print(format_args!("{}: version {}", path.display(), remote.version));
        } else if base == Some(&theirs) {
            print(format_args!("{}: kept, with your edit", path.display()));
        } else {
            conflicts.push(path.display().to_string());
            continue;
        }
        folder.lock.policies.insert(name.clone(), remote.locked());
    }
    folder.save_lock()?;
    ensure!(
        conflicts.is_empty(),
        "changed both here and in Toolgate, and left as it is here: {}; --force takes Toolgate's",
        conflicts.join(", ")
    );
    print(format_args!("Pulled. Policies in {}: {}.", folder.dir.display(), folder.remote.len()));
    Ok(())
}

/// A file that is to be saved.
struct Step {
    name: String,
    path: PathBuf,
    text: String,
    server: ServerId,
    /// The policy and the version that it replaces.
    replaces: Option<(PolicyId, i64)>,
}

/// Checks every file, so that one bad file stops them all.
async fn steps(folder: &Folder, force: bool) -> anyhow::Result<Vec<Step>> {
    ensure!(
        !folder.local.is_empty(),
        "{} has no policies; they go in SERVER/NAME.yaml or .json, and `toolgate pull` writes those that exist",
        folder.dir.display()
    );
    let mut steps = Vec::new();
    let mut drifted = Vec::new();
    for (name, path) in &folder.local {
        let text = read(path)?;
        let shown = path.display();
        let own = digest(&text);
        let remote = folder.remote.get(name);
        let locked = folder.lock.policies.get(name);
        let is_edited = force || locked.is_none_or(|locked| locked.digest != own);
        match remote {
            Some(remote) if digest(&remote.text) == own => continue,
            _ if !is_edited => {
                drifted.push(shown.to_string());
                continue;
            }
            Some(Remote { version, updated_by, text, .. }) => ensure!(
                force || locked.is_some_and(|locked| locked.digest == digest(text)),
                "{shown}: {updated_by} saved version {version}, which this file didn't start from; pull it and redo the edit, or pass --force"
            ),
            None => {}
        }
        toolgate_policy::read(text.as_bytes(), FILE_BYTES)
            .or_else(|invalid| toolgate_desktop::policy_file::refuse(path, &invalid))?;
        let server = folder.server_of(name).with_context(|| shown.to_string())?;
        let checked: serde_json::Value = folder
            .client
            .send(
                Method::POST,
                "/policies/check",
                Some(json!({"server_id": server, "document": text})),
            )
            .await?;
        for found in checked["diagnostics"].as_array().into_iter().flatten() {
            let [severity, message] =
                ["severity", "message"].map(|key| found[key].as_str().unwrap_or_default());
            print(format_args!(
                "{shown}:{}: {severity}: {}",
                found["line"],
                printable(message, 500)
            ));
        }
        ensure!(checked["valid"] == true, "{shown} is not valid");
        steps.push(Step {
            name: name.clone(),
            path: path.clone(),
            text,
            server,
            replaces: remote.map(|remote| (remote.id, remote.version)),
        });
    }
    for name in folder.remote.keys().filter(|name| !folder.local.contains_key(*name)) {
        print(format_args!("{name}: has no file here, and is left as it is"));
    }
    ensure!(
        drifted.is_empty(),
        "changed or deleted in Toolgate since it was pulled: {}; nothing was saved. `toolgate pull` takes Toolgate's, and `toolgate apply --force` puts yours back",
        drifted.join(", ")
    );
    Ok(steps)
}

fn print_report(Report { calls, changed, undetermined, differences, .. }: &Report) {
    print(format_args!(
        "Replayed {calls} calls: {changed} would change, {undetermined} undetermined."
    ));
    for Difference { tool, grant_name, from, to, rule, calls, examples, .. } in
        differences.iter().take(DIFFERENCES_SHOWN)
    {
        let to = to.map_or("undetermined", |to| to.as_str());
        let rule = rule.as_ref().map(|rule| format!(" by {rule}")).unwrap_or_default();
        let example = examples.first().map(|id| format!(", such as {id}")).unwrap_or_default();
        print(printable(
            &format!("  {calls} of {tool} from {grant_name}: {from} -> {to}{rule}{example}"),
            600,
        ));
    }
}

pub async fn plan(folder: Folder, force: bool) -> anyhow::Result<()> {
    let steps = steps(&folder, force).await?;
    for Step { name, path, text, server, replaces } in &steps {
        let what = replaces.map_or("a new policy".to_owned(), |(_, version)| {
            format!("replaces version {version}")
        });
        let before = folder.remote.get(name).map_or("", |remote| &remote.text);
        print(format_args!("\n{}: {what}\n{}", path.display(), diff::unified(before, text)));
        let request =
            json!({"server_id": server, "policy_id": replaces.map(|(id, _)| id), "document": text});
        print_report(&folder.client.send(Method::POST, "/policies/replay", Some(request)).await?);
    }
    print(format_args!("\nPolicies to save: {}.", steps.len()));
    Ok(())
}

#[derive(Deserialize)]
struct Saved {
    #[serde(flatten)]
    policy: Remote,
    enforced: bool,
}

pub async fn apply(mut folder: Folder, force: bool) -> anyhow::Result<()> {
    let steps = steps(&folder, force).await?;
    for Step { name, path, text, server, replaces } in &steps {
        let (method, route, body) = match replaces {
            Some((id, version)) => (
                Method::PUT,
                format!("/policies/{id}"),
                json!({"document": text, "base_version": version, "note": format!("Applied from {name}")}),
            ),
            None => (
                Method::POST,
                "/policies".to_owned(),
                json!({"server_id": server, "name": name.rsplit('/').next(), "document": text}),
            ),
        };
        let Saved { policy, enforced } = folder
            .client
            .send(method, &route, Some(body))
            .await
            .with_context(|| path.display().to_string())?;
        folder.lock.policies.insert(name.clone(), policy.locked());
        folder.save_lock()?;
        print(format_args!(
            "{}: saved as version {}{}",
            path.display(),
            policy.version,
            if enforced { "" } else { ", and enforced once Redis is back" }
        ));
    }
    print(format_args!("Policies saved: {}.", steps.len()));
    Ok(())
}
