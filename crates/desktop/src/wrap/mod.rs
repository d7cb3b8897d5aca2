//! `toolgate wrap`: a stdio server under a policy. Standard output carries only the protocol.

mod file;
mod judge;
mod pipes;
mod remote;
mod session;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use clap::{ArgGroup, Args};
use toolgate_client::link::Link;
use toolgate_host::flags::web_url;
use toolgate_host::network::own_egress;
use toolgate_host::user;
use url::Url;

use self::file::FileJudge;
pub use self::file::Review;
use self::remote::RemoteJudge;
use crate::limits::Limits;
use crate::login::Credentials;
use crate::supervise;

#[derive(Args)]
#[command(group(ArgGroup::new("judge").required(true).args(["policy", "url"])), after_help = "Examples:
  toolgate wrap --policy policy.yaml -- npx -y @modelcontextprotocol/server-memory
  TOOLGATE_TOKEN=tgg_... toolgate wrap --url https://gateway.example.com/mcp/ID -- uvx mcp-server-git

The token comes from TOOLGATE_TOKEN, or else is the one that `toolgate protect` saved.")]
pub struct Options {
    /// A policy file, which is reloaded when it changes
    #[arg(long, env = "TOOLGATE_POLICY", value_name = "FILE")]
    policy: Option<PathBuf>,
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
    #[arg(last = true, required = true, value_name = "COMMAND")]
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
            .context("set TOOLGATE_TOKEN to the grant's token"),
    }
}

impl Options {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let start = || {
            anyhow::Ok(Link::to_process(
                &mut supervise::command(&self.command)?,
                self.limits.max_reply_bytes,
            )?)
        };
        toolgate_host::runtime::until_done(async |stopping| {
            let code = if let Some(url) = &self.url {
                let judge =
                    RemoteJudge::new(own_egress(self.ca_file.clone())?, url, &token_for(url)?)?;
                session::run(judge, start()?, self.limits, stopping).await
            } else {
                let policy = self.policy.clone().context("give --policy or --url")?;
                let usual =
                    || anyhow::Ok(user::state_dir()?.join("wraps").join(user::name_for(&policy)?));
                let state = self.state_dir.clone().map_or_else(usual, Ok)?;
                session::run(
                    FileJudge::open(policy, state, &self.command, self.limits)?,
                    start()?,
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
