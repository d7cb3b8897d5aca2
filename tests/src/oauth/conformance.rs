//! The official suite's OAuth scenarios: against us as a client, and as an authorization server.

use std::process::Command;

use futures_util::{StreamExt, stream};

use super::*;

fn suite(mode: &str) -> Command {
    let mut command = Command::new("node");
    command.current_dir(repository()).args([
        "--import",
        "./tests/sdk/loopback.mjs",
        "tests/sdk/node_modules/.bin/conformance",
        mode,
    ]);
    command
}

#[tokio::test]
async fn our_client_passes_the_auth_scenarios_of_both_revisions() {
    let control = stack()
        .replica(
            "control-plane",
            &[(
                "TOOLGATE_CLIENT_METADATA_URL",
                "https://conformance-test.local/client-metadata.json",
            )],
        )
        .ready();
    let admin = Org { control: control.url.clone(), ..stack().sign_up().await }.signed_in().await;
    for (revision, count) in [("2025-11-25", 14), ("2026-07-28", 25)] {
        let list = repository().join(format!(
            "tests/sdk/node_modules/@modelcontextprotocol/conformance/requirements/{revision}.yaml"
        ));
        let list = std::fs::read_to_string(list).unwrap();
        let scenarios = Vec::from_iter(
            list.lines()
                .filter_map(|line| line.trim().strip_prefix("- "))
                .filter(|name| name.starts_with("auth/")),
        );
        assert_eq!(scenarios.len(), count);
        let run_one = async |scenario: &str| {
            let mut command = suite("client");
            command.args([
                "--command",
                "node tests/sdk/connect.mjs",
                "--timeout",
                "120000",
                "--spec-version",
                revision,
                "--scenario",
                scenario,
            ]);
            // The suite fails by itself unless every check passes.
            run(command.env("SITE", &admin.control).env("SESSION", &admin.key)).await;
        };
        stream::iter(scenarios).for_each_concurrent(2, run_one).await;
    }
}

#[tokio::test]
async fn our_authorization_server_passes() {
    let (setup, port) = (Setup::new(limited(1)).await, free_port().to_string());
    let (app, mut visitor) = (App::on(&setup).await, Visitor::signed_in_as(&setup.org).await);
    let mut running = Process::start(suite("authorization").args([
        "--url",
        &app.site,
        "--client-id",
        &app.id,
        "--resource",
        &app.resource,
        "-p",
        &port,
    ]))
    .wait_for("/oauth/authorize?");
    let url = running
        .output()
        .split_whitespace()
        .find(|word| word.contains("/oauth/authorize?"))
        .unwrap()
        .to_owned();
    let consented =
        visitor.post(&url, &[("grant_id", &app.proxy.id), ("allow", "true")]).await.expect(303);
    send(client().get(consented.header("location").unwrap())).await;
    assert!(running.wait().success(), "{}", running.output());
    assert_eq!(setup.org.get("/clients").await.items().len(), 1);
}
