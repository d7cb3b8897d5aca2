//! The dashboard in Chromium, and its builder in Firefox too. The scenarios are in `tests/sdk/browser`.

use std::process::Command;

use crate::harness::*;
use crate::local::Demo;

pub async fn scenario(name: &str, settings: Value) {
    run(Command::new("node")
        .arg(format!("tests/sdk/browser/{name}.mjs"))
        .arg(settings.to_string()))
    .await;
}

async fn on_the_demo(name: &str) {
    let dir = tempfile::tempdir().unwrap();
    let demo = Demo::start(dir.path(), [free_port(), free_port()]);
    let labels = [
        ("site", "Control plane"),
        ("email", "Email"),
        ("password", "Password"),
        ("key", "API key"),
        ("url", "Proxy URL"),
        ("token", "Token"),
    ];
    scenario(name, labels.into_iter().map(|(name, label)| (name, demo.shown(label))).collect())
        .await;
}

async fn on_a_setup(name: &str, setup: &Setup) {
    in_browser("chromium", name, setup).await;
}

async fn in_browser(browser: &str, name: &str, Setup { org, upstream, policy, proxy, .. }: &Setup) {
    let settings = json!({
        "browser": browser,
        "site": org.control, "email": org.email, "password": PASSWORD, "key": org.key,
        "upstream": upstream.url, "policy": policy, "url": proxy.url(), "token": proxy.token,
    });
    scenario(name, settings).await;
}

#[tokio::test]
async fn a_public_tool_page_leads_through_sign_up_to_a_limited_client() {
    on_the_demo("limit").await;
}

#[tokio::test]
#[ignore = "slow"]
async fn every_page_is_accessible_wide_and_narrow_light_and_dark() {
    on_the_demo("tour").await;
}

#[tokio::test]
async fn a_call_is_approved_on_a_phone_and_a_policy_is_suggested_and_replayed() {
    on_the_demo("approve").await;
}

#[tokio::test]
async fn an_invited_viewer_can_change_nothing() {
    on_a_setup("team", &Setup::new(limited(5)).await).await;
}

#[tokio::test]
async fn a_policy_is_built_tried_saved_and_rolled_back() {
    let schema = json!({"type": "object", "properties": {"amount": {"type": "integer"}, "currency": {"enum": ["usd", "eur"]}}, "required": ["amount"]});
    let mut tools = vec![
        json!({"name": "create_refund", "description": "Refunds a payment.", "inputSchema": schema}),
        tool("__proto__", "Gets <b>it</b>."),
    ];
    tools.extend((0..998).map(|n| tool(&format!("{}_thing{n}", ["get", "update"][n % 2]), "")));
    on_a_setup("policy", &Setup::with_tools(json!({"default": "allow"}), tools).await).await;
}

#[tokio::test]
async fn the_builder_reads_numbers_as_typed_and_an_approval_shows_its_recipient_on_a_phone() {
    let schema = json!({"type": "object", "properties": {"amount": {"type": "number"}}});
    let tools = vec![json!({"name": "pay", "inputSchema": schema}), tool("mail", "Sends a mail.")];
    let cap =
        json!({"counter": "paid", "window": "month", "max": 2000, "increment_from": "args.amount"});
    let rules = json!({"pay": {"limits": [cap]}, "mail": {"action": "require_approval"}});
    on_a_setup(
        "values",
        &Setup::with_tools(json!({"default": "deny", "tools": rules}), tools).await,
    )
    .await;
}

#[tokio::test]
async fn a_tool_that_a_preset_hid_is_kept_from_secret_files_once_it_is_allowed() {
    let taking = |name: &str, argument: &str| json!({"name": name, "inputSchema": {"type": "object", "properties": {argument: {"type": "string"}}}});
    // With the second, the preset has no guard on files to copy.
    for reading in [taking("read_file", "path"), taking("list_notes", "status")] {
        let setup =
            Setup::with_tools(limited(5), vec![reading, taking("write_file", "file_path")]).await;
        let preset = format!("/servers/{}/recommended-policy?preset=read_only", setup.server);
        setup.edit(setup.org.get(&preset).await.json).await;
        on_a_setup("unhiding", &setup).await;
    }
}

fn pay() -> Value {
    let properties = json!({"amount": {"type": "number"}, "ids": {"type": "array", "items": {"type": "integer"}}});
    json!({"name": "pay", "inputSchema": {"type": "object", "properties": properties}})
}

#[tokio::test]
#[ignore = "slow"]
async fn every_example_is_built_with_no_json_and_keeps_its_comments() {
    on_a_setup("examples", &Setup::new(limited(5)).await).await;
}

#[tokio::test]
async fn the_editor_keeps_no_old_verdict_and_every_digit_in_chromium_and_firefox() {
    for browser in ["chromium", "firefox"] {
        in_browser(browser, "editing", &Setup::with_tools(limited(5), vec![pay()]).await).await;
    }
}

#[tokio::test]
async fn pages_follow_what_has_changed_and_a_draft_outlives_the_session() {
    on_a_setup("staleness", &Setup::with_tools(limited(5), vec![pay()]).await).await;
}

#[tokio::test]
async fn pages_say_what_happened_to_servers_keys_and_people() {
    on_a_setup("wording", &Setup::new(limited(5)).await).await;
}

#[tokio::test]
async fn a_server_is_protected_and_a_call_approved_by_keyboard_alone() {
    on_a_setup("keyboard", &Setup::new(limited(5)).await).await;
}

#[tokio::test]
async fn setup_makes_nothing_twice_and_an_invited_colleague_gets_back_to_their_client() {
    on_a_setup("joining", &Setup::new(limited(5)).await).await;
}

#[tokio::test]
async fn the_dashboard_says_what_needs_you_what_a_policy_does_and_what_an_agent_did() {
    let marked =
        |name: &str| json!({"path": format!("marks.{name}"), "op": "exists", "value": true});
    let policy = json!({
        "default": "allow",
        "tools": {"pay": {"deny_if": [{"conditions": [{"path": "args.amount", "op": "gt", "value": 100}]}]}},
        "all_tools": {"inspect": [{"in": "results", "find": ["email"], "action": "redact"}]},
        "traits": {
            "reads_untrusted": {"marks": ["untrusted"]},
            "reads_private": {"marks": ["private"]},
            "sends_out": {"approve_if": [{"conditions": [marked("untrusted"), marked("private")]}]},
        },
    });
    let traits =
        [("fetch", "reads_untrusted"), ("read_file", "reads_private"), ("send_email", "sends_out")];
    let setup = Setup::with_tools(
        policy,
        traits.iter().map(|(name, _)| tool(name, "")).chain([pay()]).collect(),
    )
    .await;
    for (name, own) in
        traits.map(|(name, own)| (name, json!([own]))).into_iter().chain([("pay", json!([]))])
    {
        let path = format!("/servers/{}/traits", setup.server);
        setup
            .org
            .post(&path, json!({"tool": name, "traits": own, "reason": "Known."}))
            .await
            .expect(200);
    }
    on_a_setup("explaining", &setup).await;
    let (code, said) = command(&["policy", "explain", "examples/payments/policy.yaml"]).await;
    assert!(
        code == 0 && said.contains("A call needs approval if `amount` is over 10000."),
        "{said}"
    );
}
