//! `toolgate bridge`: a stdio or 2024 SSE server over Streamable HTTP. Each session gets a server of its own.

mod endpoint;
mod modern;
mod session;

use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use http::{HeaderMap, Uri};
use tokio::sync::Semaphore;
use toolgate_client::link::Link;
use toolgate_core::token::{TokenHash, random_secret};
use toolgate_egress::Egress;
use url::Url;

use self::endpoint::Bridge;
use crate::limits::Limits;
use crate::supervise;
use toolgate_host::files::print;
use toolgate_host::flags::{seconds, web_url};
use toolgate_host::network::own_egress;
use toolgate_listen::{self as listen, Timeouts};

const TIMEOUTS: Timeouts = Timeouts {
    head: Duration::from_secs(10),
    body: Duration::from_secs(30),
    write: Duration::from_secs(30),
    idle: Duration::from_secs(95),
    drain: Duration::from_secs(3),
    stop_delay: Duration::ZERO,
};

#[derive(Args)]
#[command(after_help = "Examples:
  toolgate bridge -- npx -y @modelcontextprotocol/server-memory
  toolgate bridge --listen 10.0.0.5:8000 --sse https://old.example.com/sse")]
pub struct Options {
    /// The address to serve on
    #[arg(long, env = "TOOLGATE_BRIDGE_LISTEN", default_value = "127.0.0.1:8000", value_name = "ADDR", value_parser = toolgate_host::flags::address)]
    listen: SocketAddr,
    /// The bearer token that callers must send [default: a new one, which is printed]
    #[arg(long, env = "TOOLGATE_BRIDGE_TOKEN", hide_env_values = true, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    token: Option<String>,
    /// A server on the 2024 HTTP+SSE transport, in place of a command
    #[arg(long, env = "TOOLGATE_SSE", hide_env_values = true, value_name = "URL", value_parser = web_url, required_unless_present = "command", conflicts_with = "command")]
    sse: Option<Url>,
    /// A header for that server, as `Name: value`; may be repeated
    #[arg(long, short = 'H', env = "TOOLGATE_HEADER", hide_env_values = true)]
    header: Vec<String>,
    /// PEM certificates to trust for it, besides the system's
    #[arg(long, env = "TOOLGATE_CA_FILE", value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// How many sessions, and so children, there may be at once
    #[arg(long, env = "TOOLGATE_MAX_SESSIONS", default_value = "32", value_name = "N")]
    max_sessions: u16,
    /// How long a session with no open request or stream is kept
    #[arg(long, env = "TOOLGATE_IDLE_SECONDS", default_value = "300", value_name = "N", value_parser = seconds)]
    idle_seconds: Duration,
    #[command(flatten)]
    limits: Limits,
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

enum Backend {
    Command(Vec<OsString>),
    Sse(Box<(Egress, Uri, HeaderMap)>),
}

impl Backend {
    async fn start(&self, max_bytes: usize) -> anyhow::Result<Link> {
        Ok(match self {
            Self::Command(words) => Link::to_process(&mut supervise::command(words)?, max_bytes)?,
            Self::Sse(server) => Link::to_sse(&server.0, &server.1, &server.2, max_bytes).await?,
        })
    }
}

impl Options {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        toolgate_host::runtime::until_done(async |stopping| {
            let backend = match &self.sse {
                Some(url) => Backend::Sse(Box::new((
                    own_egress(self.ca_file)?,
                    url.as_str().parse()?,
                    toolgate_host::flags::headers(&self.header)?,
                ))),
                None => Backend::Command(self.command),
            };
            let listener = listen::bind(self.listen)?;
            let token = self.token.clone().unwrap_or_else(random_secret);
            let bridge = Arc::new(Bridge {
                backend,
                token: TokenHash::of(token.trim()),
                limits: self.limits,
                idle: self.idle_seconds,
                max_sessions: self.max_sessions,
                room: Arc::new(Semaphore::new(self.max_sessions.into())),
                sessions: Default::default(),
                sessionless: Default::default(),
                stopping: stopping.clone(),
            });
            let shown = if self.token.is_some() { "<your token>" } else { &token };
            print(format!(
                "URL     http://{}/mcp\nHeader  Authorization: Bearer {shown}",
                listener.local_addr()?
            ));
            let router = axum::Router::new().fallback(endpoint::serve).with_state(bridge.clone());
            listen::serve(listener, |_| router.clone(), TIMEOUTS, stopping).await;
            // Each place comes free when its server has ended.
            let _ = tokio::time::timeout(
                TIMEOUTS.drain,
                bridge.room.acquire_many(self.max_sessions.into()),
            )
            .await;
            Ok(ExitCode::SUCCESS)
        })
    }
}
