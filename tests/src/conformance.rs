//! The official conformance suite, through two gateways under `default: allow`.

use std::process::Command;

use crate::harness::*;
use crate::sdks::{everything_server, shim};

/// Runs one revision's scenarios. The suite fails by itself unless every scored one passes.
async fn conform(revision: &str, scored: usize, unscored: &[&str]) {
    let org = stack().sign_up().await;
    let server = org.register(everything_server()).await.id();
    let proxy = org.grant(&server, &org.policy(&server, json!({"default": "allow"})).await).await;
    // The suite can't send a token.
    let authorization: axum::http::HeaderValue = format!("Bearer {}", proxy.token).parse().unwrap();
    let url = shim(
        move || proxy.url(),
        move |headers| drop(headers.insert("authorization", authorization.clone())),
    )
    .await;

    let results = tempfile::tempdir().unwrap();
    let mut suite = Command::new(repository().join("tests/sdk/node_modules/.bin/conformance"));
    suite.args(["server", "--url", &url, "--requirements", revision, "-o"]).arg(results.path());
    let output = tokio::process::Command::from(suite).output().await.unwrap();

    let (mut passed, mut failed) = (Vec::new(), Vec::new());
    for folder in std::fs::read_dir(&results).unwrap().flatten() {
        let name = folder.file_name().into_string().unwrap();
        let checks: Vec<Value> =
            serde_json::from_slice(&std::fs::read(folder.path().join("checks.json")).unwrap())
                .unwrap();
        match checks.into_iter().find(|check| check["status"] == "FAILURE") {
            // The everything-server has no tasks, so these fail without a gateway too.
            _ if name.starts_with("server-tasks-") => {}
            Some(check) => failed.push(check),
            None => passed.push(name),
        }
    }
    assert!(failed.is_empty(), "{:#}", json!(failed));
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
    assert!(
        unscored.iter().all(|scenario| passed.iter().any(|name| name.contains(scenario))),
        "{passed:?}"
    );
    assert_eq!(passed.len(), scored + unscored.len());
}

#[tokio::test]
async fn the_legacy_revision_conforms() {
    conform(
        "2025-11-25",
        30,
        &["server-sse-polling", "server-session-lifecycle", "json-schema-2020-12"],
    )
    .await;
}

#[tokio::test]
async fn the_modern_revision_conforms() {
    conform(
        "2026-07-28",
        37,
        &["http-header-validation", "http-custom-header-server-validation", "json-schema-2020-12"],
    )
    .await;
}
