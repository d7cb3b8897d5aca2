//! `toolgate wrap`: a stdio server under a policy. Standard output carries only the protocol.

mod file;
mod journal;
mod remote;
mod request;
mod session;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use clap::{ArgGroup, Args};
use tokio::sync::{mpsc, oneshot};
use toolgate_gateway::local::Receipt;
use toolgate_gateway::rules::{Ending, ListChange};
use toolgate_mcp::Message;
use toolgate_mcp::link::Link;
use toolgate_mcp::reply::Reply;
use url::Url;

use self::file::FileJudge;
use self::remote::RemoteJudge;
use crate::login::Credentials;
use crate::settings::{own_egress, seconds, size, web_url};
use crate::{supervise, user};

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
    /// Where a policy file's counters and log go [default: a folder for it in ~/.local/state/toolgate]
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

#[derive(Clone, Copy, Args)]
pub struct Limits {
    /// The longest message from the client
    #[arg(long, env = "TOOLGATE_MAX_MESSAGE_BYTES", default_value = "8MiB", value_name = "SIZE", value_parser = size)]
    pub max_message_bytes: usize,
    /// The longest message from the server
    #[arg(long, env = "TOOLGATE_MAX_REPLY_BYTES", default_value = "32MiB", value_name = "SIZE", value_parser = size)]
    pub max_reply_bytes: usize,
    /// How long the server may be silent during a call
    #[arg(long, env = "TOOLGATE_UPSTREAM_SILENCE_SECONDS", default_value = "600", value_name = "N", value_parser = seconds)]
    pub upstream_silence_seconds: Duration,
}

impl Limits {
    pub const MESSAGE_DEPTH: usize = 128;
}

/// While it is held, the client's later messages wait, so that they reach the server in order.
type Turn = Option<oneshot::Sender<()>>;

/// What decides and records: a policy file, or a gateway.
trait Judge: Send + Sync + 'static {
    type Permit: Send;

    /// The error is the reply for the client. A call that waits for a person gives up its turn.
    fn admit(
        &self,
        request: &Message<'_>,
        turn: &mut Turn,
    ) -> impl Future<Output = Result<Self::Permit, String>> + Send;
    /// Settles the request and filters its reply, if it has one. The error says why that can't be shown.
    fn conclude(
        &self,
        permit: Self::Permit,
        ending: Ending,
        reply: Option<&Reply<'_>>,
    ) -> impl Future<Output = Result<Receipt, String>> + Send;
    /// Whether a request or notification from the server may reach the client.
    fn relays(&self, method: &str) -> bool;
    /// Never ends.
    fn watch(&self, changes: mpsc::Sender<ListChange>) -> impl Future<Output = ()> + Send;
    /// Waits for what is still being recorded.
    fn flush(&self) -> impl Future<Output = ()> + Send {
        async {}
    }
}

/// A client that has gone may have closed standard error too.
pub fn say(words: impl std::fmt::Display) {
    use std::io::Write;
    let _ = writeln!(std::io::stderr(), "toolgate: {words}");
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
        crate::runtime::until_done(async |stopping| {
            let code = if let Some(url) = &self.url {
                let judge =
                    RemoteJudge::new(own_egress(self.ca_file.clone())?, url, &token_for(url)?)?;
                session::run(judge, start()?, self.limits, stopping).await
            } else {
                let policy = self.policy.clone().context("give --policy or --url")?;
                let usual =
                    || anyhow::Ok(user::state_dir()?.join("wraps").join(user::name_for(&policy)?));
                let state = self.state_dir.clone().map_or_else(usual, Ok)?;
                session::run(FileJudge::open(policy, state)?, start()?, self.limits, stopping).await
            };
            // The runtime would wait for its read of standard input, which can't be cancelled.
            std::process::exit(code.into())
        })
    }
}
