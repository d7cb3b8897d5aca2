//! `toolgate up`: both planes and their stores on one machine. It writes the env files that the
//! production commands take, and runs the planes from those same settings.

mod child;
mod data_dir;
mod env_file;
mod postgres;
mod redis;
mod secrets;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use clap::{ArgMatches, Args};
use tokio::net::TcpListener;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use toolgate_control_plane::ControlPlane;
use url::Url;

use self::data_dir::DataDir;
pub use self::env_file::EnvFile;
pub(crate) use self::redis::SETTINGS as REDIS_SETTINGS;
use self::secrets::Secrets;
use crate::accounts::AccountSettings;
use crate::control_plane::{self, ControlTuning};
use crate::demo;
use crate::gateway::{self, GatewayTuning};
use crate::settings::{self, Shared};
use toolgate_host::files::print;
use toolgate_listen as listen;

const READY_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Args)]
pub struct Up {
    /// Where everything is kept [default: ~/.local/share/toolgate, or /var/lib/toolgate for root]
    #[arg(long, env = "TOOLGATE_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// The control plane's address
    #[arg(long, env = "TOOLGATE_LISTEN", default_value = "127.0.0.1:8080", value_name = "ADDR", value_parser = toolgate_host::flags::address)]
    listen: SocketAddr,
    /// The gateway's address
    #[arg(long, env = "TOOLGATE_GATEWAY_LISTEN", default_value = "127.0.0.1:8081", value_name = "ADDR", value_parser = toolgate_host::flags::address)]
    gateway_listen: SocketAddr,
    /// Also run a small MCP server, with an account, a policy and a grant for it
    #[arg(long, env = "TOOLGATE_DEMO", conflicts_with = "stores_only", value_parser = clap::builder::BoolishValueParser::new())]
    demo: bool,
    /// Run only Postgres and Redis, and write the env files for the planes
    #[arg(long, env = "TOOLGATE_STORES_ONLY", value_parser = clap::builder::BoolishValueParser::new())]
    stores_only: bool,
    /// Where people reach the control plane, if not at its address
    #[arg(long, env = "TOOLGATE_PUBLIC_URL", value_name = "URL", value_parser = toolgate_host::flags::public_url)]
    public_url: Option<Url>,
    /// Where clients reach the gateway, if not at its address
    #[arg(long, env = "TOOLGATE_GATEWAY_URL", value_name = "URL", value_parser = toolgate_host::flags::public_url)]
    gateway_url: Option<Url>,
    /// The directory that holds initdb and postgres, if they aren't found
    #[arg(long, env = "TOOLGATE_POSTGRES_BIN", value_name = "DIR")]
    postgres_bin: Option<PathBuf>,
    /// The redis-server or valkey-server program, if it isn't found
    #[arg(long, env = "TOOLGATE_REDIS_SERVER", value_name = "FILE")]
    redis_server: Option<PathBuf>,
    #[command(flatten)]
    accounts: AccountSettings,
    #[command(flatten)]
    control_tuning: ControlTuning,
    #[command(flatten)]
    gateway_tuning: GatewayTuning,
    #[command(flatten)]
    pub shared: Shared,
}

/// The control plane's, then the gateway's.
type Listeners = (TcpListener, TcpListener);

impl Up {
    /// With only the stores here, metrics are the planes' to serve.
    pub fn own_settings(&self) -> Shared {
        let mut shared = self.shared.clone();
        shared.metrics_listen.take_if(|_| self.stores_only);
        shared
    }

    pub async fn run(
        mut self,
        matches: &ArgMatches,
        stopping: CancellationToken,
    ) -> anyhow::Result<()> {
        self.accounts.mailer(None, None)?;
        self.accounts.providers()?;
        let dir = DataDir::open(self.data_dir.clone())?;
        let listeners = if self.stores_only {
            None
        } else {
            Some((
                listen::bind(self.listen).context("--listen can't be used")?,
                listen::bind(self.gateway_listen).context("--gateway-listen can't be used")?,
            ))
        };
        if let Some((control, gateway)) = &listeners {
            (self.listen, self.gateway_listen) = (control.local_addr()?, gateway.local_addr()?);
        }
        let postgres_bin = postgres::find(self.postgres_bin.as_deref(), &dir)?;
        let redis_server = redis::find(self.redis_server.as_deref())?;
        postgres::stop_leftover(&dir).await?;
        redis::stop_leftover(&dir).await?;
        let secrets = Secrets::load(&dir)?;

        let redis = redis::start(&redis_server, &dir, &secrets).await?;
        let outcome = async {
            let postgres = postgres::start(&postgres_bin, &dir, &secrets).await?;
            let outcome = self.run_on_stores(matches, &dir, &secrets, listeners, stopping).await;
            postgres.stop().await;
            outcome
        };
        let outcome = outcome.await;
        redis.stop().await;
        outcome
    }

    async fn run_on_stores(
        &self,
        matches: &ArgMatches,
        dir: &DataDir,
        secrets: &Secrets,
        listeners: Option<Listeners>,
        stopping: CancellationToken,
    ) -> anyhow::Result<()> {
        postgres::prepare(secrets).await?;
        let demo = if self.demo { Some(demo::Server::start(dir.path())?) } else { None };
        let (control, gateway) =
            self.env_files(matches, secrets, demo.as_ref().map(|demo| demo.address))?;
        let control_options = control.parse()?;
        let gateway_options = gateway.parse()?;
        gateway.write(&dir.path().join("gateway.env"))?;
        control.write(&dir.path().join("control-plane.env"))?;
        let Some(listeners) = listeners else {
            print(format_args!(
                "Postgres and Redis are ready. Start the planes with:\n\n  toolgate control-plane --env-file {0}/control-plane.env\n  toolgate gateway --env-file {0}/gateway.env\n",
                dir.path().display()
            ));
            stopping.cancelled().await;
            return Ok(());
        };
        run_planes(control_options, gateway_options, listeners, demo, dir, stopping).await
    }

    fn env_files(
        &self,
        matches: &ArgMatches,
        secrets: &Secrets,
        demo: Option<SocketAddr>,
    ) -> anyhow::Result<(EnvFile<control_plane::Options>, EnvFile<gateway::Options>)> {
        let origin = |given: &Option<Url>, address| {
            anyhow::Ok(
                given
                    .clone()
                    .map_or_else(|| settings::url_of(address), Ok)?
                    .origin()
                    .ascii_serialization(),
            )
        };
        let mut settings = secrets.settings();
        settings.push(("TOOLGATE_PUBLIC_URL", origin(&self.public_url, self.listen)?));
        settings.push(("TOOLGATE_GATEWAY_URL", origin(&self.gateway_url, self.gateway_listen)?));
        // Sign-up is open, so loopback is only offered where nobody else can sign up.
        let is_private = self.listen.ip().is_loopback() && self.gateway_listen.ip().is_loopback();
        let allowed = if is_private {
            Some("127.0.0.0/8,::1".to_owned())
        } else {
            demo.map(|demo| demo.to_string())
        };
        for (name, id, added) in [
            ("TOOLGATE_EGRESS_ALLOW", "egress_allow", allowed),
            ("TOOLGATE_EGRESS_DENY", "egress_deny", Some(secrets.store_addresses())),
        ] {
            let all: Vec<_> = env_file::given(matches, id).into_iter().chain(added).collect();
            settings.push((name, all.join(",")));
        }
        let with_listen = |address: SocketAddr| {
            [&settings[..], &[("TOOLGATE_LISTEN", address.to_string())]].concat()
        };
        Ok((
            EnvFile::new(matches, &with_listen(self.listen)),
            EnvFile::new(matches, &with_listen(self.gateway_listen)),
        ))
    }
}

async fn run_planes(
    control: control_plane::Options,
    gateway: gateway::Options,
    (control_listener, gateway_listener): Listeners,
    demo: Option<demo::Server>,
    dir: &DataDir,
    stopping: CancellationToken,
) -> anyhow::Result<()> {
    let plane = control.open(control_listener.local_addr()?)?;
    let jobs_stopping = CancellationToken::new();
    let serving = async {
        let _then_the_jobs = jobs_stopping.drop_guard_ref();
        gateway.run_on(gateway_listener, stopping.clone()).await
    };
    let greeting = async {
        stopping.run_until_cancelled(greet(&plane, demo.as_ref(), dir)).await.unwrap_or(Ok(()))
    };
    tokio::try_join!(
        control.run_on(plane.clone(), control_listener, stopping.clone(), jobs_stopping.clone()),
        serving,
        greeting
    )?;
    Ok(())
}

async fn greet(
    plane: &ControlPlane,
    demo: Option<&demo::Server>,
    dir: &DataDir,
) -> anyhow::Result<()> {
    let readiness = async {
        while plane.check_ready().await.is_err() {
            sleep(Duration::from_millis(50)).await;
        }
    };
    timeout(READY_TIMEOUT, readiness).await.context("the stores did not become ready")?;
    let guide = match demo {
        Some(demo) => demo.set_up(plane).await.context("the demo could not be set up")?,
        None => String::new(),
    };
    let settings = &plane.settings;
    print(format_args!(
        "\nToolgate is running. Ctrl-C stops it.\n\n  Control plane  {}\n  Gateway        {}\n  Data           {}\n{guide}",
        settings.public_url,
        settings.gateway_url,
        dir.path().display(),
    ));
    Ok(())
}
