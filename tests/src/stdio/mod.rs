//! Local and older servers: `wrap`, `bridge`, and `scan` and `protect` on clients' configs.

mod across_calls;
mod bridge;
mod configs;
mod machine;
mod one_engine;
mod ordinary_work;
mod processes;
mod published;
mod secrets;
mod toolbox;
mod wrap;

use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};

use crate::harness::*;

fn words(all: &[&str]) -> Vec<String> {
    all.iter().map(|word| word.to_string()).collect()
}

fn in_sdk(file: &str) -> String {
    repository().join("tests/sdk").join(file).display().to_string()
}

fn rough() -> Vec<String> {
    words(&["python", &in_sdk("rough_server.py")])
}

/// Others' servers get no network.
fn offline(server: &[&str]) -> Vec<String> {
    let linux = ["unshare", "--map-root-user", "--net"];
    let macos = ["sandbox-exec", "-p", "(version 1) (allow default) (deny network*)"];
    words(&[if cfg!(target_os = "linux") { &linux } else { &macos }, server].concat())
}

/// A command under `toolgate wrap`, not yet started.
struct Wrapped {
    words: Vec<String>,
    token: String,
    dir: TempDir,
}

impl Wrapped {
    fn new(flags: [&str; 2], token: &str, dir: TempDir, server: &[String]) -> Self {
        let own = [
            toolgate().get_program().to_str().unwrap(),
            "wrap",
            flags[0],
            flags[1],
            "--state-dir",
            dir.path().to_str().unwrap(),
            "--",
        ]
        .map(str::to_owned);
        Self { words: [&own, server].concat(), token: token.to_owned(), dir }
    }

    fn by_file(policy: &Value, server: &[String]) -> Self {
        let dir = TempDir::new().unwrap();
        let file = dir.path().join("policy.json");
        std::fs::write(&file, policy.to_string()).unwrap();
        Self::new(["--policy", file.to_str().unwrap()], "unused", dir, server)
    }

    fn by_gateway(proxy: &Proxy, server: &[String]) -> Self {
        Self::new(["--url", &proxy.url()], &proxy.token, TempDir::new().unwrap(), server)
    }

    /// The rough server, under a file and under a gateway.
    async fn both(policy: Value) -> [Self; 2] {
        [
            Self::by_file(&policy, &rough()),
            Self::by_gateway(&local_server(policy).await.2, &rough()),
        ]
    }

    fn file(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    fn start(&self) -> Running {
        self.start_for(self.dir.path())
    }

    /// Wraps that have the same folder for their user's state share marks.
    fn start_for(&self, user: &std::path::Path) -> Running {
        let errors =
            std::fs::File::options().create(true).append(true).open(self.file("stderr")).unwrap();
        let mut command = Command::new(&self.words[0]);
        command
            .args(&self.words[1..])
            .env("TOOLGATE_TOKEN", &self.token)
            .env("XDG_STATE_HOME", user)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(errors);
        let mut child = command.kill_on_drop(true).spawn().unwrap();
        Running { output: BufReader::new(child.stdout.take().unwrap()).lines(), child }
    }

    fn said(&self) -> String {
        std::fs::read_to_string(self.file("stderr")).unwrap()
    }
}

struct Running {
    child: Child,
    output: Lines<BufReader<ChildStdout>>,
}

impl Running {
    async fn write(&mut self, line: impl std::fmt::Display) {
        self.child.stdin.as_mut().unwrap().write_all(format!("{line}\n").as_bytes()).await.unwrap();
    }

    /// Every line must be protocol.
    async fn next(&mut self) -> Answer {
        let text = tokio::time::timeout(Duration::from_secs(60), self.output.next_line())
            .await
            .unwrap()
            .unwrap()
            .unwrap();
        let json: Value = serde_json::from_str(&text).unwrap();
        assert_eq!(json["jsonrpc"], "2.0");
        Answer { status: 200, headers: Default::default(), text, json }
    }

    async fn ask(&mut self, message: impl std::fmt::Display) -> Answer {
        self.write(message).await;
        loop {
            match self.next().await {
                notification if notification["method"].is_string() => {}
                response => return response,
            }
        }
    }

    async fn call(&mut self, tool: &str, arguments: Value) -> Answer {
        self.ask(request("tools/call", json!({"name": tool, "arguments": arguments}))).await
    }

    async fn initialize(&mut self) {
        assert!(self.ask(request("initialize", json!({}))).await.ran());
        self.write(json!({"jsonrpc": "2.0", "method": "notifications/initialized"})).await;
    }
}

/// Gives the organization, the policy's id and a grant.
async fn local_server(policy: Value) -> (Org, String, Proxy) {
    let org = stack().sign_up().await;
    let server =
        org.post("/servers", json!({"name": "Local", "local": true})).await.expect(201).id();
    let policy = org.policy(&server, policy).await;
    (org.clone(), policy.clone(), org.grant(&server, &policy).await)
}

/// Gives the bridge, and a client of it.
fn start_bridge(flags: &[&str], server: &[String]) -> (Process, Proxy) {
    let (address, token) =
        (format!("127.0.0.1:{}", free_port()), UPSTREAM_CREDENTIAL.trim_start_matches("Bearer "));
    let mut command = toolgate();
    command
        .args(["bridge", "--listen", &address])
        .args(flags)
        .arg("--")
        .args(server)
        .env("TOOLGATE_BRIDGE_TOKEN", token);
    (
        Process::start(&mut command).wait_for("URL"),
        Proxy::new(String::new(), token.to_owned(), vec![format!("http://{address}")]),
    )
}

async fn in_session(proxy: &Proxy, session: &str, arguments: Value) -> Answer {
    send(
        proxy
            .posting(request("tools/call", json!({"name": "get_message", "arguments": arguments})))
            .header("mcp-session-id", session),
    )
    .await
}

fn is_running(pid: &Value) -> bool {
    nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid.as_i64().unwrap() as i32), None).is_ok()
}
