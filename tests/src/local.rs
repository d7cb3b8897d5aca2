//! `toolgate up`, as someone new meets it.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use nix::sys::signal::Signal;

use crate::harness::*;

pub struct Demo {
    pub process: Process,
}

impl Demo {
    pub fn start(dir: &Path, ports: [u16; 2]) -> Self {
        let [control, gateway] = ports.map(|port| format!("127.0.0.1:{port}"));
        let mut up = toolgate();
        up.args(["up", "--demo", "--listen", &control, "--gateway-listen", &gateway, "--data-dir"])
            .arg(dir);
        Self { process: Process::start(&mut up).wait_for("; done") }
    }

    pub fn shown(&self, label: &str) -> String {
        let output = self.process.output();
        output
            .lines()
            .find_map(|line| line.trim().strip_prefix(label))
            .expect(label)
            .trim()
            .to_owned()
    }

    async fn paste(&self) -> String {
        run(Command::new("sh").args(["-c", &format!("for call {}", self.shown("for call"))])).await
    }
}

fn store_ports(dir: &Path) -> Vec<u16> {
    let secrets: Value =
        serde_json::from_slice(&std::fs::read(dir.join("secrets.json")).unwrap()).unwrap();
    ["postgres_port", "redis_port"]
        .iter()
        .map(|name| secrets[name].as_u64().unwrap() as u16)
        .collect()
}

#[tokio::test]
async fn the_demo_shows_a_call_allowed_and_one_refused_and_survives_restarts() {
    let (parent, ports) = (tempfile::tempdir().unwrap(), [free_port(), free_port()]);
    let dir = parent.path().join("a directory with spaces");
    let mut demo = Demo::start(&dir, ports);
    let shown = demo.paste().await;
    assert_contains(&shown, "Logged entry 1.");
    assert_contains(&shown, "A pledge can't be more than $100.");
    for file in ["control-plane.env", "gateway.env"] {
        assert_eq!(dir.join(file).metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
    let second = toolgate().args(["up", "--stores-only", "--data-dir"]).arg(&dir).output().unwrap();
    assert_eq!(second.status.code(), Some(1));
    assert_contains(String::from_utf8_lossy(&second.stderr), "another `toolgate up` is using");

    let token = demo.shown("Token");
    assert!(demo.process.stop(Signal::SIGTERM).success());
    assert!(
        store_ports(&dir)
            .iter()
            .all(|port| std::net::TcpStream::connect(("127.0.0.1", *port)).is_err())
    );
    let file = dir.join("gateway.env");
    std::fs::set_permissions(&file, PermissionsExt::from_mode(0o644)).unwrap();
    demo = Demo::start(&dir, ports);
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_contains(demo.paste().await, "Logged entry 2.");

    demo.process.stop(Signal::SIGKILL);
    demo = Demo::start(&dir, ports);
    assert_eq!(demo.shown("Token"), token);
    let org = Org {
        client: client(),
        control: demo.shown("Control plane"),
        gateways: vec![],
        email: demo.shown("Email"),
        key: demo.shown("API key"),
    };
    eventually("all four calls", async || {
        (org.get("/calls").await.items().len() == 4).then_some(())
    })
    .await;
    assert_eq!(org.get("/catalog/servers?q=habit").await["items"][0]["slug"], "habit-journal");
    let server =
        org.get(&format!("/servers/{}", org.get("/servers").await.string("/items/0/id"))).await;
    let categories: Vec<_> = server["tools"]
        .as_array()
        .unwrap()
        .iter()
        .map(|tool| tool["category"].as_str().unwrap())
        .collect();
    assert_eq!(categories, ["read", "read", "write", "execute", "destructive", "financial"]);
}

fn new_key(version: &str) -> String {
    let output = toolgate().args(["keys", "new", version]).output().unwrap();
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

#[test]
fn a_key_added_to_an_env_file_is_not_overwritten() {
    let dir = tempfile::tempdir().unwrap();
    let up = || {
        let mut up = toolgate();
        up.args(["up", "--stores-only", "--data-dir"]).arg(dir.path());
        up
    };
    Process::start(&mut up()).wait_for("are ready").stop(Signal::SIGTERM);
    let path = dir.path().join("control-plane.env");
    let written = std::fs::read_to_string(&path).unwrap();
    let complaint = || String::from_utf8(up().output().unwrap().stderr).unwrap();
    for version in ["2", "1"] {
        let edited =
            written.replace("STORAGE_KEYS=", &format!("STORAGE_KEYS={},", new_key(version)));
        std::fs::write(&path, &edited).unwrap();
        assert_contains(complaint(), "`storage_keys` in secrets.json");
        assert_eq!(std::fs::read_to_string(&path).unwrap(), edited);
    }
    let path = dir.path().join("secrets.json");
    let mut secrets: Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
    secrets["storage_keys"] = "2:mistyped".into();
    std::fs::write(&path, secrets.to_string()).unwrap();
    assert_contains(complaint(), "32 bytes in base64");
}

#[test]
fn what_is_missing_is_named() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().to_str().unwrap();
    for (arguments, code, cause) in [
        (
            vec!["up", "--stores-only", "--data-dir", path, "--postgres-bin", path],
            1,
            "Postgres 14 or later was not found; install it with",
        ),
        (vec!["gateway", "--env-file", "/no/such.env"], 1, "cannot read /no/such.env"),
        (vec!["gateway"], 2, "--redis-url"),
        (vec!["init", path, "--postgres", "postgres://db:5432"], 2, "no scheme"),
        (vec!["up", "--listen", "nowhere"], 2, "expected an address and a port"),
    ] {
        let output = toolgate().args(&arguments).output().unwrap();
        assert_eq!(output.status.code(), Some(code), "{arguments:?}");
        assert_contains(String::from_utf8_lossy(&output.stderr), cause);
    }
}
