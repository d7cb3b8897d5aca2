//! `toolgate wrap`: a server under a policy, over stdio. Standard output carries only the protocol.

mod file;
mod judge;
mod pipes;
mod remote;
mod session;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use clap::{ArgGroup, Args};
use toolgate_client::link::Link;
use toolgate_core::tool::ToolDefinition;
use toolgate_host::flags::web_url;
use toolgate_host::network::own_egress;
use toolgate_host::user;
use toolgate_risk::{Preset, Tool};
use url::Url;

pub use self::file::Review;
use self::file::{FileJudge, PinFile};
use self::remote::RemoteJudge;
use crate::configs::{HEADER_VARIABLE, Target, expand_own};
use crate::limits::Limits;
use crate::login::Credentials;
use crate::supervise;

#[derive(Args)]
#[command(group(ArgGroup::new("judge").required(true).args(["policy", "url"])), after_help = "Examples:
  toolgate wrap --policy policy.yaml -- npx -y @modelcontextprotocol/server-memory
  TOOLGATE_HEADER='Authorization: Bearer ...' toolgate wrap --policy policy.yaml --remote https://mcp.example.com/mcp
  TOOLGATE_TOKEN=tgg_... toolgate wrap --url https://gateway.example.com/mcp/ID -- uvx mcp-server-git

The token comes from TOOLGATE_TOKEN, or else is the one that `toolgate protect` saved.")]
pub struct Options {
    /// A policy file, which is reloaded when it changes
    #[arg(long, env = "TOOLGATE_POLICY", value_name = "FILE")]
    policy: Option<PathBuf>,
    /// If that file is missing, write it first, from this preset: everyday, read_only or strict
    #[arg(long, value_name = "NAME", conflicts_with = "url")]
    preset: Option<Preset>,
    /// A Streamable HTTP server, in place of a command. Each variable TOOLGATE_HEADER... gives it a header
    #[arg(
        long,
        env = "TOOLGATE_REMOTE",
        hide_env_values = true,
        value_name = "URL",
        conflicts_with = "url"
    )]
    remote: Option<String>,
    /// Likewise, on the 2024 HTTP+SSE transport
    #[arg(long, env = "TOOLGATE_SSE", hide_env_values = true, value_name = "URL")]
    sse: Option<String>,
    /// The proxy URL of a server that is registered as local
    #[arg(long, env = "TOOLGATE_PROXY_URL", value_name = "PROXY_URL", value_parser = web_url)]
    url: Option<Url>,
    /// Where a policy file's counters, pins and log go [default: a folder for it in ~/.local/state/toolgate]
    #[arg(long, env = "TOOLGATE_STATE_DIR", value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// PEM certificates to trust for the gateway, besides the system's
    #[arg(long, env = "TOOLGATE_CA_FILE", value_name = "FILE")]
    ca_file: Option<PathBuf>,
    #[command(flatten)]
    limits: Limits,
    #[arg(last = true, required_unless_present_any = ["remote", "sse"], value_name = "COMMAND")]
    command: Vec<OsString>,
}

fn token_for(url: &Url) -> anyhow::Result<String> {
    // Keeps the child from reading our environment in /proc.
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_dumpable(false)?;
    match std::env::var("TOOLGATE_TOKEN") {
        Ok(token) if !token.is_empty() => Ok(token),
        _ => Credentials::load()?
            .tokens
            .remove(url.as_str())
            .context("run `toolgate login` and `toolgate protect`, or set TOOLGATE_TOKEN to the grant's token"),
    }
}

fn usual_state_dir(policy: &Path) -> anyhow::Result<PathBuf> {
    Ok(user::state_dir()?.join("wraps").join(user::name_for(policy)?))
}

/// What a remote server's pins belong to. A key may be in its query.
fn pinned_as(url: &Url) -> Vec<OsString> {
    Vec::from_iter(url.as_str().split('?').next().map(OsString::from))
}

/// Pins the tools that a policy was made from, so that a change before the first start is held too.
pub(crate) fn pin(
    policy: &Path,
    server: &Target,
    tools: &[ToolDefinition],
    turn: toolgate_risk::Turn,
) -> anyhow::Result<()> {
    let server = match server {
        Target::Command { words, .. } => words.iter().map(OsString::from).collect(),
        Target::Remote { url, .. } => pinned_as(url),
    };
    PinFile::of_command(&user::private(usual_state_dir(policy)?)?, &server)?.begin_with(tools, turn)
}

impl Options {
    fn remote_url(&self) -> anyhow::Result<Option<Url>> {
        let given = self.remote.as_ref().or(self.sse.as_ref()).filter(|_| self.command.is_empty());
        // Not every client fills variables in.
        given.map(|url| web_url(&expand_own(url)?).map_err(anyhow::Error::msg)).transpose()
    }

    async fn start(&self) -> anyhow::Result<Link> {
        let max_bytes = self.limits.max_reply_bytes;
        let Some(url) = self.remote_url()? else {
            return Ok(Link::to_process(&mut supervise::command(&self.command)?, max_bytes)?);
        };
        let uri = url.as_str().parse()?;
        let lines = std::env::vars_os()
            .filter(|(name, _)| name.to_string_lossy().starts_with(HEADER_VARIABLE));
        let lines = lines
            .map(|(_, line)| line.to_string_lossy().into_owned())
            .filter(|line| line.contains(':'));
        let headers = toolgate_host::flags::headers(
            &lines.map(|line| expand_own(&line)).collect::<Result<Vec<_>, _>>()?,
        )?;
        let egress = own_egress(self.ca_file.clone())?;
        Ok(match self.remote {
            Some(_) => Link::to_http(&egress, &uri, &headers, max_bytes),
            None => Link::to_sse(&egress, &uri, &headers, max_bytes).await?,
        })
    }

    /// A config that is shared names it under `~`, which no client fills in.
    async fn policy_file(&self) -> anyhow::Result<PathBuf> {
        let given = self.policy.as_ref().context("give --policy or --url")?;
        let file = given
            .strip_prefix("~")
            .ok()
            .zip(std::env::home_dir())
            .map_or_else(|| given.clone(), |(rest, home)| home.join(rest));
        if let Some(preset) = self.preset.filter(|_| !file.exists()) {
            let limits = crate::scan::discovery_limits(std::time::Duration::from_secs(60));
            let tools = toolgate_client::discover_over(self.start().await?, limits)
                .await
                .context("its tools can't be listed, to make its policy from")?
                .tools;
            user::private(std::path::absolute(&file)?.with_file_name(""))?;
            toolgate_host::files::write_json(&file, &preset.policy(&Tool::rate_all(&tools)))?;
        }
        Ok(file)
    }

    pub fn run(self) -> anyhow::Result<ExitCode> {
        toolgate_host::runtime::until_done(async |stopping| {
            let code = if let Some(url) = &self.url {
                let judge =
                    RemoteJudge::new(own_egress(self.ca_file.clone())?, url, &token_for(url)?)?;
                session::run(judge, self.start().await?, self.limits, stopping).await
            } else {
                let policy = self.policy_file().await?;
                let server =
                    self.remote_url()?.map_or_else(|| self.command.clone(), |url| pinned_as(&url));
                let state = self.state_dir.clone().map_or_else(|| usual_state_dir(&policy), Ok)?;
                session::run(
                    FileJudge::open(policy, state, &server, self.limits)?,
                    self.start().await?,
                    self.limits,
                    stopping,
                )
                .await
            };
            // The runtime would wait for its read of standard input, which can't be cancelled.
            std::process::exit(code.into())
        })
    }
}
