//! Finding a server's tools, whatever the server does.

use std::sync::Arc;

use futures_util::future::join_all;
use reqwest::Method;
use tokio::net::{TcpListener, TcpStream};

use crate::harness::*;

fn page_of(seen: &Seen) -> u64 {
    seen.json["params"]["cursor"].as_str().map_or(0, |cursor| cursor.parse().unwrap())
}

#[tokio::test]
async fn every_page_is_read_and_rated_in_the_modern_era() {
    let (org, upstream) = (stack().sign_up().await, Upstream::start(vec![]).await);
    upstream.on(|seen| {
        let result = match page_of(seen) {
            _ if seen.is("server/discover") => json!({"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}}),
            0 => json!({"tools": [tool("get_note", "Gets a note.")], "nextCursor": "1"}),
            1 => json!({"tools": [], "nextCursor": "2"}),
            _ => json!({"tools": [tool("delete_note", "Deletes a note."), tool("get_\0*", "Gets \0.")]}),
        };
        Some(reply(seen.result(result)))
    });
    let server = org.register(&upstream.url).await;
    assert_eq!(
        (&server["status"], &server["capabilities"]["protocol_versions"][0]),
        (&json!("ok"), &json!("2026-07-28"))
    );
    assert_eq!(
        (&server["tools"][0]["category"], &server["tools"][1]["risk"]),
        (&json!("read"), &json!("critical"))
    );
    let handshakes = upstream.take().iter().filter(|seen| seen.is("initialize")).count();
    assert_eq!(handshakes, 1, "one, to learn whether it speaks the legacy era too");

    let recommended = org.get(&format!("/servers/{}/recommended-policy", server.id())).await.json;
    assert_eq!(
        (&recommended["hide"], &recommended["tools"]),
        (&json!(["delete_note"]), &json!({"get_note": {}}))
    );
    let path = format!("/servers/{}/recommended-policy?preset=", server.id());
    assert_eq!(
        org.get(&format!("{path}everyday")).await["categories"]["destructive"]["ask"],
        "caller"
    );
    org.get(&format!("{path}lax")).await.expect(422);
}

#[tokio::test]
async fn a_cursor_that_repeats_is_stopped_with_a_warning() {
    let (org, upstream) = (stack().sign_up().await, Upstream::start(vec![]).await);
    upstream.on(|seen| {
        seen.is("tools/list")
            .then(|| reply(seen.result(json!({"tools": [tool("a", "")], "nextCursor": "1"}))))
    });
    let server = org.register(&upstream.url).await;
    assert_eq!((&server["status"], &server["tool_count"]), (&json!("ok"), &json!(1)));
    assert_contains(&server["warnings"], "repeated a cursor");
}

#[tokio::test]
async fn a_failure_is_saved_with_its_reason_and_a_refresh_mends_it() {
    let (org, upstream) = (stack().sign_up().await, Upstream::start(vec![tool("a", "")]).await);
    upstream.on(|_| Some(raw(401, &[], "")));
    let server = org.register(&format!("{}?key=hunter2", upstream.url)).await;
    assert_contains(&server["status"], "unauthorized: the server answered HTTP 401");
    assert!(!server.text.contains("hunter2"));
    upstream.on(|_| None);
    let refreshed =
        org.post(&format!("/servers/{}/refresh", server.id()), json!({})).await.expect(200);
    assert_eq!((&refreshed["status"], &refreshed["tools"][0]["name"]), (&json!("ok"), &json!("a")));
}

#[tokio::test]
async fn an_error_that_quotes_a_credential_is_stored_and_printed_without_it() {
    let (org, upstream) = (stack().sign_up().await, Upstream::start(Vec::new()).await);
    upstream.on(|seen| {
        let token = seen.headers.get("authorization")?.to_str().ok()?.strip_prefix("Bearer ")?;
        let error = json!({"code": -32000, "message": format!("Bad {token} (made-up+query) at {}", seen.target)});
        Some(reply(json!({"jsonrpc": "2.0", "id": seen.json["id"], "error": error})))
    });
    let url = format!("{}/made0up1path2key3here4/v2?key=made-up%2Bquery", upstream.url);
    let header = format!("Bearer made-up-{}", "t".repeat(300));
    let server = json!({"name": "Quoting", "url": url, "headers": {"Authorization": header}});
    let status = org.post("/servers", server).await.expect(201).string("/status");
    let (_, printed) = command(&["scan", &url, "-H", &format!("Authorization: {header}")]).await;
    for said in [status, printed] {
        assert_contains(said, "Bad … (…) at /mcp/…/v2?key=…");
    }
}

#[tokio::test]
async fn every_session_is_closed_even_when_discovery_fails_midway() {
    let setup = Setup::new(limited(1)).await;
    setup.upstream.on(|seen| {
        let fails = seen
            .headers
            .get("mcp-session-id")
            .is_some_and(|id| id.as_bytes().last().unwrap() % 2 == 0);
        (fails && seen.is("tools/list")).then(|| raw(500, &[], ""))
    });
    let path = format!("/servers/{}/refresh", setup.server);
    for _ in 0..10 {
        join_all((0..10).map(|_| setup.org.post(&path, json!({})))).await;
    }
    let seen = setup.upstream.take();
    let closed: std::collections::HashSet<_> = seen
        .iter()
        .filter(|seen| seen.method == Method::DELETE)
        .map(|seen| &seen.headers["mcp-session-id"])
        .collect();
    assert_eq!(
        (closed.len() > 100, closed.len()),
        (true, seen.iter().filter(|seen| seen.is("initialize")).count())
    );
}

#[tokio::test]
async fn the_stores_and_addresses_that_are_not_allowed_are_never_dialled() {
    let setup = Setup::new(limited(1)).await;
    let own_store = stack().setting("TOOLGATE_EGRESS_DENY").split(',').next().unwrap().to_owned();
    assert_eq!(setup.org.register(&format!("http://{own_store}/")).await["health"], "blocked");

    let strict = [("TOOLGATE_EGRESS_ALLOW", "")];
    let (control, gateway) =
        (stack().replica("control-plane", &strict), stack().replica("gateway", &strict));
    let org = Org { control: control.url.clone(), ..setup.org.clone() };
    for host in ["127.0.0.1", "localhost", "2130706433", "0x7f.1", "[::ffff:127.0.0.1]"] {
        assert_contains(
            &org.register(&setup.upstream.url.replace("127.0.0.1", host)).await["status"],
            "TOOLGATE_EGRESS_ALLOW",
        );
    }
    assert_contains(
        &setup.proxy.through(&gateway.url).call("ok", json!({})).await["error"],
        "TOOLGATE_EGRESS_ALLOW",
    );
    setup.upstream.assert_untouched();
}

/// Serves the upstream over TLS as `localhost`. Gives the URL and the certificate.
pub async fn behind_tls(upstream: &Upstream) -> (String, tempfile::NamedTempFile) {
    behind_tls_offering(upstream, &[], true).await
}

/// With only these protocols by ALPN, if any are given.
/// Without `sends_alert`, it finishes the handshake of a client that offers no `h2`, and hangs up.
pub async fn behind_tls_offering(
    upstream: &Upstream,
    protocols: &[&str],
    sends_alert: bool,
) -> (String, tempfile::NamedTempFile) {
    let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let key = rustls::pki_types::PrivateKeyDer::try_from(made.signing_key.serialize_der()).unwrap();
    let config = rustls::ServerConfig::builder_with_provider(
        rustls::crypto::aws_lc_rs::default_provider().into(),
    )
    .with_safe_default_protocol_versions()
    .unwrap()
    .with_no_client_auth()
    .with_single_cert(vec![made.cert.der().clone()], key);
    let mut config = config.unwrap();
    let silent = Arc::new(config.clone());
    config.alpn_protocols = protocols.iter().map(|name| name.as_bytes().to_vec()).collect();
    let config = Arc::new(config);
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (url, plain) = (
        format!("https://localhost:{}/mcp", listener.local_addr().unwrap().port()),
        upstream.url.split('/').nth(2).unwrap().to_owned(),
    );
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let (config, silent, plain) = (config.clone(), silent.clone(), plain.clone());
            tokio::spawn(async move {
                let begun =
                    tokio_rustls::LazyConfigAcceptor::new(Default::default(), stream).await?;
                if !sends_alert
                    && !begun.client_hello().alpn().into_iter().flatten().any(|name| name == b"h2")
                {
                    return begun.into_stream(silent).await.map(|_| (0, 0));
                }
                tokio::io::copy_bidirectional(
                    &mut begun.into_stream(config).await?,
                    &mut TcpStream::connect(plain).await?,
                )
                .await
            });
        }
    });
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, made.cert.pem()).unwrap();
    (url, file)
}

#[tokio::test]
async fn an_https_upstream_works_only_with_a_certificate_that_is_trusted() {
    let (org, upstream) = (stack().sign_up().await, Upstream::start(vec![tool("ok", "")]).await);
    let (url, certificate) = behind_tls(&upstream).await;
    assert_contains(&org.register(&url).await["status"], "certificate");
    upstream.assert_untouched();

    let trusting = [("TOOLGATE_CA_FILE", certificate.path().to_str().unwrap())];
    let (control, gateway) =
        (stack().replica("control-plane", &trusting), stack().replica("gateway", &trusting));
    let org = Org { control: control.url.clone(), gateways: vec![gateway.url.clone()], ..org };
    let server = org.register(&url).await;
    assert_eq!(server["status"], "ok");
    let proxy = org.grant(&server.id(), &org.policy(&server.id(), limited(1)).await).await;
    assert!(proxy.call("ok", json!({})).await.ran());
}
