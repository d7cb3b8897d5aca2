//! Someone's machine: a home directory with a project in it.

use std::process::Stdio;

use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::Command;

use super::*;

pub struct Home(pub TempDir);

impl Home {
    pub fn new() -> Self {
        let home = Self(TempDir::new().unwrap());
        std::fs::create_dir(home.0.path().join("project")).unwrap();
        home
    }

    pub fn write(&self, path: &str, bytes: &[u8]) {
        let path = self.0.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, bytes).unwrap();
    }

    pub fn read(&self, path: &str) -> Vec<u8> {
        std::fs::read(self.0.path().join(path)).unwrap()
    }

    pub fn server(&self, path: &str, name: &str) -> Value {
        serde_json::from_slice::<Value>(&self.read(path)).unwrap()["mcpServers"][name].clone()
    }

    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap())
            .env("HOME", self.0.path())
            .env("EMPTY", "")
            .env("UPSTREAM_KEY", "from-the-environment");
        command
            .current_dir(self.0.path().join("project"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true);
        command
    }

    pub async fn run_with(&self, arguments: &[&str], input: &str) -> (i32, String) {
        let mut child = self.command(toolgate().get_program()).args(arguments).spawn().unwrap();
        child.stdin.take().unwrap().write_all(input.as_bytes()).await.unwrap();
        let output = child.wait_with_output().await.unwrap();
        (
            output.status.code().unwrap(),
            String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
        )
    }

    pub async fn run(&self, arguments: &[&str]) -> String {
        let (code, said) = self.run_with(arguments, "").await;
        assert_eq!(code, 0, "{said}");
        said
    }

    /// Runs `toolgate login`, and confirms its code in this browser.
    pub async fn log_in(&self, visitor: &mut Visitor, machine: &str) {
        let mut child = self
            .command(toolgate().get_program())
            .args(["login", "--url", &stack().control.url, "--machine", machine])
            .spawn()
            .unwrap();
        let mut said = BufReader::new(child.stdout.take().unwrap()).lines();
        let first = said.next_line().await.unwrap().unwrap();
        visitor
            .confirm_machine(
                first.strip_prefix("Your code is ").unwrap().split('.').next().unwrap(),
            )
            .await;
        assert!(child.wait().await.unwrap().success());
    }
}
