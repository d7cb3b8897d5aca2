//! The product as it runs in production: the stores, a control plane and two gateways.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::{Command, Output, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use sqlx::{Connection, PgConnection};
use tempfile::TempDir;

use super::{Cluster, Org, Process, free_port, repository, toolgate};

pub struct Replica {
    pub url: String,
    pub process: Process,
    plane: &'static str,
}

pub struct Stack {
    pub gateways: Vec<Replica>,
    pub control: Replica,
    pub stores: Process,
    /// Both planes use it, in place of the Redis among the stores.
    pub cluster: Option<Cluster>,
    pub dir: TempDir,
    settings: Vec<(String, String)>,
}

/// Shared by the tests that break nothing; each has an organization of its own.
pub fn stack() -> &'static Stack {
    static SHARED: LazyLock<(Stack, std::process::Child)> = LazyLock::new(|| {
        let kind = std::env::var("TOOLGATE_TEST_CLUSTER").ok();
        let stack = Stack::start_on(
            kind.as_ref().map(|_| Cluster::start()),
            &[
                ("TOOLGATE_APPROVAL_HOLD_SECONDS", "0"),
                ("TOOLGATE_DNS_SERVER", super::dns::address()),
            ],
        );
        if kind.as_deref() == Some("failed-over") {
            stack.cluster.iter().for_each(Cluster::fail_over);
            stack.wait_until_ready();
        }
        let mut sweeper = Command::new("sh");
        sweeper.args(["-c", r#"read -r _; sleep 3; rm -rf "$0""#]).arg(stack.dir.path());
        (
            stack,
            sweeper
                .stdin(Stdio::piped())
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .unwrap(),
        )
    });
    &SHARED.0
}

fn owned(settings: &[(&str, &str)]) -> Vec<(String, String)> {
    settings.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect()
}

fn is_ready(url: &str) -> bool {
    let mut answer = String::new();
    let asked = TcpStream::connect(&url["http://".len()..]).and_then(|mut stream| {
        stream.write_all(b"GET /readyz HTTP/1.0\r\n\r\n")?;
        stream.read_to_string(&mut answer)
    });
    asked.is_ok() && answer.contains(" 200 ")
}

fn replica(dir: &TempDir, plane: &'static str, port: u16, settings: &[(&str, &str)]) -> Replica {
    let mut command = toolgate();
    command.args([plane, "--listen", &format!("127.0.0.1:{port}"), "--env-file"]);
    command.arg(dir.path().join(format!("{plane}.env"))).envs(settings.iter().copied());
    Replica {
        url: format!("http://127.0.0.1:{port}"),
        plane,
        process: Process::start(&mut command).wait_for("is listening"),
    }
}

impl Replica {
    pub fn ready(self) -> Self {
        self.wait_until_ready();
        self
    }

    fn wait_until_ready(&self) {
        let deadline = Instant::now() + Duration::from_secs(60);
        while !is_ready(&self.url) {
            assert!(Instant::now() < deadline, "{} never became ready", self.url);
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    pub fn address(&self) -> &str {
        &self.url["http://".len()..]
    }

    pub fn port(&self) -> u16 {
        self.url.rsplit(':').next().unwrap().parse().unwrap()
    }

    /// Stops it, and starts another on its port.
    pub fn restart(&mut self, dir: &TempDir, signal: Signal, settings: &[(&str, &str)]) {
        let status = self.process.stop(signal);
        assert!(status.success() || signal == Signal::SIGKILL, "{status}");
        *self = replica(dir, self.plane, self.port(), settings);
    }
}

impl Stack {
    pub fn wait_until_ready(&self) {
        self.gateways.iter().chain([&self.control]).for_each(Replica::wait_until_ready);
    }

    /// For `database` as the superuser.
    pub fn superuser_url(&self, database: &str) -> String {
        let secrets: serde_json::Value =
            serde_json::from_slice(&std::fs::read(self.dir.path().join("secrets.json")).unwrap())
                .unwrap();
        format!(
            "postgres://postgres:{}@127.0.0.1:{}/{database}",
            secrets["superuser_password"].as_str().unwrap(),
            secrets["postgres_port"]
        )
    }

    /// Runs an operator's command, with some settings changed. Gives its exit code and all that it printed.
    pub async fn command(&self, arguments: &[&str], settings: &[(&str, &str)]) -> (i32, String) {
        let mut command = toolgate();
        command
            .args(arguments)
            .env("TOOLGATE_ENV_FILE", self.dir.path().join("control-plane.env"))
            .envs(settings.iter().copied())
            .current_dir(repository());
        let Output { status, stdout, stderr } =
            tokio::process::Command::from(command).output().await.unwrap();
        (status.code().unwrap(), String::from_utf8([stdout, stderr].concat()).unwrap())
    }

    pub fn start(settings: &[(&str, &str)]) -> Self {
        Self::start_on(None, settings)
    }

    pub fn start_on(cluster: Option<Cluster>, settings: &[(&str, &str)]) -> Self {
        Self::start_in(
            TempDir::new().unwrap(),
            [(); 3].map(|()| free_port()),
            owned(settings),
            cluster,
        )
    }

    pub fn start_at(dir: TempDir, settings: &[(&str, &str)]) -> Self {
        Self::start_in(dir, [(); 3].map(|()| free_port()), owned(settings), None)
    }

    fn start_in(
        dir: TempDir,
        ports: [u16; 3],
        settings: Vec<(String, String)>,
        cluster: Option<Cluster>,
    ) -> Self {
        let mut up = toolgate();
        up.args(["up", "--stores-only", "--listen", &format!("127.0.0.1:{}", ports[0])]);
        up.args(["--gateway-listen", &format!("127.0.0.1:{}", ports[1]), "--data-dir"])
            .arg(dir.path());
        let stores = Process::start(up.envs(settings.clone())).wait_for("are ready");
        for (cluster, plane) in
            cluster.iter().flat_map(|cluster| [(cluster, "control-plane"), (cluster, "gateway")])
        {
            let file = dir.path().join(format!("{plane}.env"));
            std::fs::write(&file, std::fs::read_to_string(&file).unwrap() + &cluster.settings())
                .unwrap();
        }
        let control = replica(&dir, "control-plane", ports[0], &[]).ready();
        let gateways =
            ports[1..].iter().map(|port| replica(&dir, "gateway", *port, &[]).ready()).collect();
        Self { gateways, control, stores, cluster, dir, settings }
    }

    /// Kills the planes, stops the stores, and starts it all again on the same data and ports.
    pub fn restart(self) -> Self {
        let ports = [&self.control, &self.gateways[0], &self.gateways[1]].map(Replica::port);
        let Self { gateways, control, stores, cluster, dir, settings } = self;
        drop((gateways, control, stores));
        Self::start_in(dir, ports, settings, cluster)
    }

    /// One more gateway or control plane, with some settings changed.
    pub fn replica(&self, plane: &'static str, settings: &[(&str, &str)]) -> Replica {
        replica(&self.dir, plane, free_port(), settings)
    }

    pub fn setting(&self, name: &str) -> String {
        let text = std::fs::read_to_string(self.dir.path().join("control-plane.env")).unwrap();
        let mut all = HashMap::new();
        deno_dotenv::parse_env_content_hook(&text, &mut |name, value| {
            all.insert(name.to_owned(), value.to_owned());
        });
        all[name].clone()
    }

    pub async fn postgres(&self, url_setting: &str) -> PgConnection {
        PgConnection::connect(&self.setting(url_setting)).await.unwrap()
    }

    pub async fn redis(&self) -> redis::aio::MultiplexedConnection {
        let client = redis::Client::open(self.setting("TOOLGATE_REDIS_URL")).unwrap();
        client.get_multiplexed_async_connection().await.unwrap()
    }

    pub async fn sign_up(&self) -> Org {
        Org::sign_up(
            &self.control.url,
            self.gateways.iter().map(|gateway| gateway.url.clone()).collect(),
        )
        .await
    }
}

pub async fn command(arguments: &[&str]) -> (i32, String) {
    stack().command(arguments, &[]).await
}
