//! The dashboard in Chromium. The scenarios are in `tests/sdk/browser`.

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

async fn on_a_setup(name: &str, Setup { org, upstream, policy, proxy, .. }: &Setup) {
    let settings = json!({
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
