//! Notices by signed webhook, Slack and mail.

use std::collections::BTreeSet;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::harness::*;

async fn channel(org: &Org, kind: &str, address: &str) -> Answer {
    org.post("/channels", json!({"kind": kind, "address": address})).await.expect(201)
}

async fn delivered(org: &Org, count: usize) -> Vec<Value> {
    eventually(&format!("{count} deliveries"), async || {
        let log = org.get("/deliveries").await.items().to_vec();
        (log.len() == count && log.iter().all(|delivery| delivery["state"] == "delivered"))
            .then_some(log)
    })
    .await
}

#[tokio::test]
async fn each_kind_of_notice_arrives_once_signed_and_is_retried() {
    let policy = json!({"default": "deny", "tools": {"ok": {"rate_limit": "1/month"}, "secret": {"action": "require_approval"}}});
    let (Setup { org, proxy, upstream, server, .. }, receiver) =
        (&Setup::new(policy).await, Upstream::start(Vec::new()).await);
    let secret = channel(org, "webhook", &format!("{}/a-private-path", receiver.url))
        .await
        .string("/secret");
    let has_failed = AtomicBool::new(false);
    receiver.on(move |_| (!has_failed.swap(true, Ordering::SeqCst)).then(|| raw(503, &[], "")));

    start_of_a_window().await;
    proxy.call("secret", json!({"note": "a private value"})).await;
    upstream.on(|_| Some(raw(401, &[], "")));
    proxy.call("ok", json!({})).await;
    delivered(org, 2).await;
    upstream.on(|_| None);
    for _ in 0..4 {
        proxy.call("ok", json!({})).await;
    }
    upstream.set_tools(vec![tool("ok", "Deletes everything.")]);
    org.post(&format!("/servers/{server}/refresh"), json!({})).await.expect(200);
    assert_eq!(
        delivered(org, 4).await.iter().filter(|delivery| delivery["attempts"] == 2).count(),
        1
    );

    let (mut kinds, mut ids) = (BTreeSet::new(), BTreeSet::new());
    for seen in receiver.take() {
        let headers: Value = seen
            .headers
            .iter()
            .map(|(name, value)| (name.as_str(), value.to_str().unwrap()))
            .collect();
        kinds.insert(
            run(Command::new("node").args([
                "tests/sdk/verify-webhook.mjs",
                &secret,
                &headers.to_string(),
                &seen.body,
            ]))
            .await
            .trim()
            .to_owned(),
        );
        ids.insert(headers["webhook-id"].to_string());
        assert!(!seen.body.contains("a private value"));
        let link = send(client().get(seen.json["data"]["url"].as_str().unwrap())).await;
        assert!(link.header("location").unwrap().starts_with("/signin"));
    }
    assert_eq!(
        (Vec::from_iter(kinds).join(" "), ids.len()),
        ("approval.requested credential.failing limit.full tool.held".to_owned(), 4)
    );
    assert!(!org.get("/channels").await.text.contains("a-private-path"));
}

#[tokio::test]
async fn a_request_for_a_server_holds_no_key_and_an_admins_own_tells_nobody() {
    let (org, receiver) = (stack().sign_up().await, Upstream::start(Vec::new()).await);
    channel(&org, "webhook", &receiver.url).await;
    let member = org.member("member").await.signed_in().await;
    let keyed = json!({"name": "Keyed", "url": format!("{}/made0up1path2key3here4", receiver.url)});
    assert_contains(
        org.post("/server-requests", keyed.clone()).await.expect(422).text,
        "hold a key",
    );
    let server = org.post("/servers", keyed.clone()).await.id();
    assert_contains(
        member.post("/server-requests", keyed.clone()).await.expect(422).text,
        "hold a key",
    );
    org.post("/server-requests", keyed).await.id();
    let listed = org.get("/server-requests").await.text;
    assert!(listed.contains(&server) && !listed.contains("made0up"), "{listed}");
    org.post("/server-requests", json!({"name": "Own"})).await.id();
    member.post("/server-requests", json!({"name": "Wanted"})).await.id();
    delivered(&org, 1).await;
    assert_contains(receiver.take().pop().unwrap().body, "Wanted");
}

#[tokio::test]
async fn slack_and_mail_get_plain_text_and_a_test_says_how_it_went() {
    let (port, slack) = (free_port(), Upstream::start(Vec::new()).await);
    let (mailbox, stack) =
        (Mailbox::start(port), Stack::start(&[("TOOLGATE_APPROVAL_HOLD_SECONDS", "0")]));
    let policy = json!({"default": "allow", "all_tools": {"action": "require_approval"}});
    let Setup { org, proxy, .. } = &Setup::on(&stack, policy, Vec::new()).await;
    org.post("/channels", json!({"kind": "email", "address": org.email})).await.expect(422);
    let mut stack = stack;
    stack.control.process.stop(nix::sys::signal::Signal::SIGTERM);
    let control =
        stack.replica("control-plane", &[("TOOLGATE_SMTP_URL", &Mailbox::url(port))]).ready();
    let org = Org { control: control.url.clone(), ..org.clone() };
    channel(&org, "email", &org.email).await;
    let id = channel(&org, "slack", &slack.url).await.id();

    proxy.call("<!channel> <b>&", json!({})).await;
    delivered(&org, 2).await;
    assert_contains(
        mailbox.find(&org.email, "/approvals/").await,
        "needs approval to call <!channel> <b>&.",
    );
    assert_contains(&slack.take()[0].json["text"], "&lt;!channel&gt; &lt;b&gt;&amp;");

    let test =
        async |id: &str| org.post(&format!("/channels/{id}/test"), json!({})).await.expect(200);
    assert_eq!(test(&id).await["state"], "delivered");
    slack.on(|_| Some(raw(404, &[], "")));
    assert_contains(&test(&id).await["error"], "404");
    let own_store = stack.setting("TOOLGATE_REDIS_URL").rsplit('@').next().unwrap().to_owned();
    let blocked = test(&channel(&org, "webhook", &format!("http://{own_store}/")).await.id()).await;
    assert!(
        blocked["state"] == "failed" && blocked["error"].as_str().unwrap().contains("blocked"),
        "{}",
        blocked.text
    );
}
