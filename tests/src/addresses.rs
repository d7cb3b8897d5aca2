//! Correcting a server's address and credential, and what its page says of it.

use crate::harness::*;

#[tokio::test]
async fn a_new_key_goes_in_the_header_that_the_server_takes() {
    let (org, upstream) = (stack().sign_up().await, Upstream::start(vec![tool("ok", "")]).await);
    let new = json!({"name": "Keyed", "url": upstream.url, "headers": {"X-API-Key": "first"}});
    let path = format!("/servers/{}", org.post("/servers", new).await.expect(201).id());
    let (mut visitor, form) = (Visitor::signed_in_as(&org).await, format!("{path}/connection"));
    let offered = visitor
        .get(&org.page(&path).await)
        .await
        .between(r#"name="header" value=""#, "\"")
        .remove(0);
    upstream.take();
    visitor.submit(&org, &form, &[("header", &offered), ("credential", "second")]).await;
    let sent = || upstream.take().remove(0).headers;
    assert_eq!(sent().get("x-api-key").unwrap(), "second");

    visitor.submit(&org, &form, &[("header", "X-Token")]).await;
    let headers = sent();
    assert!(headers["x-token"] == "second" && !headers.contains_key("x-api-key"));

    let elsewhere = Upstream::start(vec![tool("ok", "")]).await;
    let moving = [("url", &*elsewhere.url), ("header", "X-Token"), ("confirm", "true")];
    assert_contains(
        visitor.post(&org.page(&form).await, &moving[..2]).await.expect(409).text,
        "discards it",
    );
    assert_eq!(org.get(&path).await["header_names"], json!(["x-token"]));
    visitor.submit(&org, &form, &moving).await;
    assert!(elsewhere.take().iter().all(|seen| !seen.headers.contains_key("x-token")));
}

#[tokio::test]
async fn limiting_a_second_tool_at_the_same_address_limits_the_url_in_use() {
    let org = stack().sign_up().await;
    let upstream = Upstream::start(vec![tool("get_a", "Gets a."), tool("get_b", "Gets b.")]).await;
    let mut visitor = Visitor::signed_in_as(&org).await;
    let page = visitor
        .submit(&org, "/servers", &[("url", &upstream.url), ("tool", "get_a"), ("max", "50")])
        .await;
    let token = format!("tgg_{}", page.between("tgg_", "<")[0]);
    let proxy =
        Proxy::new(org.get("/grants").await.string("/items/0/id"), token, org.gateways.clone());
    assert!(proxy.call("get_b", json!({})).await.ran());
    visitor
        .submit(&org, "/servers", &[("url", &upstream.url), ("tool", "get_b"), ("max", "0")])
        .await;
    assert_eq!(org.get("/servers").await.items().len(), 1);
    assert_eq!(proxy.call("get_b", json!({})).await.decision()["code"], "limit");
    assert!(proxy.call("get_a", json!({})).await.ran());
}

#[tokio::test]
async fn a_server_that_rejects_every_call_is_not_ok() {
    let setup = Setup::new(limited(50)).await;
    let health =
        async || setup.org.get(&format!("/servers/{}", setup.server)).await["health"].clone();
    setup.upstream.on(|seen| seen.is("tools/call").then(|| raw(403, &[], "")));
    for _ in 0..5 {
        setup.proxy.call("ok", json!({})).await;
    }
    setup.org.calls("", 5).await;
    assert_eq!(health().await, "unauthorized");
    setup.upstream.on(|_| None);
    setup.proxy.call("ok", json!({})).await;
    setup.org.calls("", 6).await;
    assert_eq!(health().await, "ok");
}

#[tokio::test]
async fn health_follows_the_newest_calls_when_no_two_are_alike() {
    let setup = Setup::new(limited(1000)).await;
    let call = async |n: usize| setup.proxy.call("ok", json!({format!("argument{n}"): 1})).await;
    for tens in 0..60 {
        futures_util::future::join_all((0..10).map(|n| call(tens * 10 + n))).await;
    }
    setup.org.calls("", 600).await;
    setup.upstream.on(|seen| seen.is("tools/call").then(|| raw(403, &[], "")));
    for n in 600..603 {
        call(n).await;
    }
    setup.org.calls("", 603).await;
    let server = setup.org.get(&format!("/servers/{}", setup.server)).await;
    assert_eq!(server["health"], "unauthorized");
}

#[tokio::test]
async fn a_server_with_no_tools_has_no_grade() {
    let upstream = Upstream::start(Vec::new()).await;
    assert_eq!(stack().sign_up().await.register(&upstream.url).await["grade"], Value::Null);
    assert_contains(command(&["scan", &upstream.url]).await.1, "No grade");
}
