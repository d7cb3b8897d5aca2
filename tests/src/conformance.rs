//! The official conformance suite, through two gateways under `default: allow`.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;

use axum::http::{HeaderMap, HeaderValue};

use crate::harness::*;
use crate::sdks::{everything_server, rewriting_shim};

const LEGACY: &str = "2025-11-25";

/// Each scenario, with the first check that it failed.
type Results = BTreeMap<String, Option<Value>>;

/// `names` are the server's own, which the suite uses, each with the one that the URL has for it.
async fn run_suite(revision: &str, proxy: Proxy, names: BTreeMap<String, String>) -> Results {
    // The suite can't send a token.
    let authorization: HeaderValue = format!("Bearer {}", proxy.token).parse().unwrap();
    let listed = names.clone();
    let edit = move |headers: &mut HeaderMap, body: &mut Vec<u8>| {
        headers.insert("authorization", authorization.clone());
        for (own, listed) in &names {
            *body = String::from_utf8_lossy(body)
                .replace(&format!(r#""name":"{own}""#), &format!(r#""name":"{listed}""#))
                .into();
            if headers.get("mcp-name").is_some_and(|name| name == own) {
                headers.insert("mcp-name", listed.parse().unwrap());
            }
        }
        None
    };
    let edit_reply = move |reply: String| {
        listed.iter().fold(reply, |reply, (own, listed)| {
            reply.replace(&format!(r#""name":"{listed}""#), &format!(r#""name":"{own}""#))
        })
    };
    let url = rewriting_shim(move || proxy.url(), edit, edit_reply).await;

    let results = tempfile::tempdir().unwrap();
    let mut suite = Command::new(repository().join("tests/sdk/node_modules/.bin/conformance"));
    suite.args(["server", "--url", &url, "--requirements", revision, "-o"]).arg(results.path());
    tokio::process::Command::from(suite).output().await.unwrap();
    let scenarios = std::fs::read_dir(&results).unwrap().flatten().map(|folder| {
        let name = folder.file_name().into_string().unwrap();
        let checks: Vec<Value> =
            serde_json::from_slice(&std::fs::read(folder.path().join("checks.json")).unwrap())
                .unwrap();
        // It is between `server-` and a time.
        (
            name[7..name.len() - 25].to_owned(),
            checks.into_iter().find(|check| check["status"] == "FAILURE"),
        )
    });
    // The everything-server has no tasks, so these fail without a gateway too.
    scenarios.filter(|(name, _)| !name.starts_with("tasks-")).collect()
}

#[track_caller]
fn assert_fails_only(results: &Results, revision: &str, expected: &[&str]) {
    // Three of each revision's aren't scored.
    assert_eq!(results.len(), if revision == LEGACY { 30 + 3 } else { 37 + 3 });
    let failed =
        Vec::from_iter(results.iter().filter_map(|(name, check)| Some((&**name, check.as_ref()?))));
    let reasons = Vec::from_iter(
        failed
            .iter()
            .map(|(name, check)| format!("{name}: {} {}", check["id"], check["errorMessage"])),
    );
    assert_eq!(
        BTreeSet::from_iter(failed.iter().map(|(name, _)| *name)),
        BTreeSet::from_iter(expected.iter().copied()),
        "{reasons:#?}"
    );
}

/// The everything-server, as one that speaks only this revision's era.
async fn speaking(revision: &'static str) -> String {
    let turn_away = move |headers: &mut HeaderMap, _: &mut Vec<u8>| {
        let is_modern = headers
            .get("mcp-protocol-version")
            .is_some_and(|version| !version.as_bytes().starts_with(b"2025-"));
        (is_modern != (revision == MODERN)).then_some(400)
    };
    rewriting_shim(|| everything_server().to_owned(), turn_away, |reply| reply).await
}

/// Through the server's own grant, and through a toolbox.
async fn conform(client: &str, server: &'static str, fails: &[&str]) {
    let (org, all) = (stack().sign_up().await, json!({"default": "allow"}));
    let server = org.register(&speaking(server).await).await.id();
    let policy = org.policy(&server, all.clone()).await;
    let alone = run_suite(client, org.grant(&server, &policy).await, BTreeMap::new()).await;

    let member = json!({"server_id": server, "policy_id": policy, "prefix": "s"});
    let toolbox =
        org.post("/toolboxes", json!({"name": "One", "servers": [member]})).await.expect(201);
    let proxy = crate::toolboxes::grant_under(&org, &toolbox.id(), all, json!({})).await;
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let mut names = BTreeMap::from_iter(
        toolbox["tools"]
            .as_array()
            .unwrap()
            .iter()
            .map(|tool| (text(&tool["server_tool"]), text(&tool["name"]))),
    );
    let prompts = proxy.post(request("prompts/list", json!({}))).await;
    names.extend(
        prompts["result"]["prompts"]
            .as_array()
            .unwrap()
            .iter()
            .map(|prompt| (text(&prompt["name"])[2..].to_owned(), text(&prompt["name"]))),
    );
    assert_fails_only(&alone, client, fails);
    assert_fails_only(&run_suite(client, proxy, names).await, client, fails);
}

#[tokio::test]
async fn a_legacy_client_and_a_legacy_server() {
    conform(LEGACY, LEGACY, &[]).await;
}

#[tokio::test]
async fn a_modern_client_and_a_modern_server() {
    conform(MODERN, MODERN, &[]).await;
}

#[tokio::test]
async fn a_legacy_client_and_a_modern_server() {
    // The server's tools for these send a request of their own, which it can't do in the modern era.
    let fails = [
        "elicitation-sep1034-defaults",
        "elicitation-sep1330-enums",
        "tools-call-elicitation",
        "tools-call-sampling",
    ];
    conform(LEGACY, MODERN, &fails).await;
}

#[tokio::test]
async fn a_modern_client_and_a_legacy_server() {
    // The server's tools for these return `input_required`, which it can't do in the legacy era.
    let fails = "basic-elicitation basic-list-roots basic-sampling capability-check multi-round multiple-input-requests non-tool-request request-state result-type tampered-state";
    let fails =
        Vec::from_iter(fails.split(' ').map(|name| format!("input-required-result-{name}")));
    conform(MODERN, LEGACY, &Vec::from_iter(fails.iter().map(String::as_str))).await;
}
