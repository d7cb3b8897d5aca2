//! Env files, misspelt settings, and the files that hold a deployment's secrets.

use std::os::unix::fs::{MetadataExt, PermissionsExt};

use nix::sys::signal::Signal;

use crate::harness::*;

/// Runs a command with these lines added to the control plane's file.
async fn with_lines(lines: &str, words: &[&str]) -> (i32, String) {
    let file = tempfile::NamedTempFile::new().unwrap();
    let own = std::fs::read_to_string(stack().dir.path().join("control-plane.env")).unwrap();
    std::fs::write(&file, own + lines).unwrap();
    command(&[words, &["--env-file", file.path().to_str().unwrap()]].concat()).await
}

#[tokio::test]
async fn the_last_line_of_an_env_file_counts_and_is_read_whole() {
    for (typed, meant) in [
        ("a$word", "a$word"),
        ("a#b # why", "a#b"),
        ("O'Brien x", "O'Brien x"),
        ("\"a b\"\r", "a b"),
    ] {
        let (code, said) = with_lines(&format!("TOOLGATE_LISTEN={typed}\n"), &["doctor"]).await;
        assert!(code == 2 && said.contains(&format!("invalid value '{meant}'")), "{typed}: {said}");
    }
}

#[tokio::test]
async fn a_setting_that_does_not_exist_is_named() {
    let (code, said) = with_lines("TOOLGATE_SIGN_UP=invitation\n", &["doctor"]).await;
    assert!(
        code == 1 && said.contains("TOOLGATE_SIGN_UP") && said.contains("mean TOOLGATE_SIGNUP?"),
        "{said}"
    );
    let (code, said) = stack().command(&["doctor"], &[("TOOLGATE_SIGN_UP", "invitation")]).await;
    assert!(code == 1 && said.contains("mean TOOLGATE_SIGNUP?"), "{said}");
    let gateway = stack().replica("gateway", &[("TOOLGATE_SERVICE_HOST", "10.0.0.1")]);
    assert_contains(gateway.process.output(), "TOOLGATE_SERVICE_HOST is no setting");
    let (code, said) = with_lines("TOOLGATE_SIGNUP: hunter2\n", &["doctor"]).await;
    assert!(code == 1 && said.contains("is not NAME=value") && !said.contains("hunter2"), "{said}");
}

#[tokio::test]
async fn init_keeps_each_secret_file_to_its_owner() {
    let dir = tempfile::tempdir().unwrap();
    let names = [
        "secrets.json",
        "control-plane/env",
        "gateway/env",
        "postgres/password",
        "postgres/roles.sql",
        "redis/redis.conf",
    ];
    for _fresh_and_then_loosened in 0..2 {
        assert_eq!(command(&["init", dir.path().to_str().unwrap()]).await.0, 0);
        assert_eq!(dir.path().metadata().unwrap().mode() & 0o777, 0o711);
        for path in names.map(|name| dir.path().join(name)) {
            assert_eq!(path.metadata().unwrap().mode() & 0o777, 0o600, "{path:?}");
            std::fs::set_permissions(path, PermissionsExt::from_mode(0o644)).unwrap();
        }
    }
}

#[test]
fn compose_passes_on_who_may_sign_up() {
    let compose = include_str!("../../docker-compose.yml");
    let control_plane =
        compose.split("\n  control-plane:\n").nth(1).unwrap().split("\n\n").next().unwrap();
    for name in ["SIGNUP", "SIGNUP_DOMAINS", "SMTP_URL", "OIDC_FILE", "PASSWORDS"] {
        assert_contains(control_plane, &format!("TOOLGATE_{name}:\n"));
    }
}

#[tokio::test]
async fn up_starts_again_after_it_was_killed_while_making_its_database() {
    let dir = tempfile::tempdir().unwrap();
    let up =
        || Process::start(toolgate().args(["up", "--stores-only", "--data-dir"]).arg(dir.path()));
    let mut first = up().wait_for("making a new database");
    let has_begun = || {
        dir.path()
            .read_dir()
            .unwrap()
            .any(|entry| entry.unwrap().path().join("data/PG_VERSION").exists())
    };
    eventually("initdb to begin", async || has_begun().then_some(())).await;
    // Its initdb lives on, and is held until the next one is at work.
    let signal_initdb = |signal: &str, which: &str| {
        std::process::Command::new("pkill")
            .args([signal, which, "-f"])
            .arg(format!("initdb.*{}", dir.path().display()))
            .status()
            .unwrap()
    };
    assert!(signal_initdb("-STOP", "-o").success());
    first.stop(Signal::SIGKILL);
    let second = up().wait_for("making a new database");
    eventually("initdb to begin again", async || has_begun().then_some(())).await;
    signal_initdb("-CONT", "-o");
    second.wait_for("are ready");
}
