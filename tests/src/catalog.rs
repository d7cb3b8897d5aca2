//! Records of servers: registered, scanned and in the public catalog.

use std::sync::atomic::{AtomicBool, Ordering};

use reqwest::Method;

use crate::harness::*;

async fn nobody() -> Org {
    stack().sign_up().await.with_key("")
}

async fn slugs(query: &str) -> Vec<String> {
    let found =
        nobody().await.get(&format!("/catalog/servers?limit=1000&q={query}")).await.expect(200);
    found.items().iter().map(|record| record["slug"].as_str().unwrap().to_owned()).collect()
}

#[tokio::test]
async fn a_fresh_install_has_popular_servers_with_facts_and_none_of_their_text() {
    eventually("the seed", async || {
        slugs("").await.contains(&"etherscan".to_owned()).then_some(())
    })
    .await;
    let export = nobody().await.get("/catalog/export").await.expect(200).text;
    let records = export.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let seeds: Vec<_> = records.filter(|record| record["source"] == "seed").collect();
    assert!(seeds.len() >= 150);
    assert!(seeds.iter().all(|record| {
        ["description", "attribution", "observed_on"].iter().all(|key| record[key].is_string())
    }));
    let memory = seeds.iter().find(|record| record["slug"] == "memory").unwrap();
    assert!(memory["capabilities"]["approximate_tokens"].as_u64() > Some(900));
    assert_contains(&memory["tools"], r#""entityNames":{"type":"array""#);
    assert!(slugs("databases").await.len() > 20);
    for name in [
        "Atlassian",
        "Linear",
        "Google Drive",
        "Gmail",
        "Figma",
        "Stripe",
        "Salesforce",
        "Zendesk",
        "Datadog",
        "AWS",
        "Slack",
    ] {
        assert_contains(
            nobody().await.get(&format!("/catalog/servers?q={name}")).await.string("/items/0/name"),
            name,
        );
    }
    for tool in seeds.iter().flat_map(|record| record["tools"].as_array().unwrap()) {
        let schemas = tool["input_schema"]["properties"].as_object().unwrap();
        assert!(
            tool["description"] == ""
                && schemas.values().all(|schema| schema["description"].is_null()),
            "{tool}"
        );
        assert!(
            tool["evidence"]
                .as_array()
                .unwrap()
                .iter()
                .all(|evidence| evidence["source"] != "description" || evidence["quote"] == "")
        );
    }
    for (query, first) in [
        ("GitHub", "github-official"),
        ("gihtub mcp server", "github-official"),
        ("playwrite", "playwright"),
        ("filesytem", "filesystem"),
        ("kubernets", "kubernetes"),
        ("git", "git"),
        ("browser_click", "playwright"),
    ] {
        assert_eq!(slugs(query).await.first().map(String::as_str), Some(first), "{query}");
    }
    assert_eq!([slugs("qqqqzzzz").await, slugs("%25").await].concat(), [""; 0]);
}

#[tokio::test]
async fn the_catalog_has_etags_and_limits_each_address() {
    let control = stack().replica(
        "control-plane",
        &[("TOOLGATE_MAX_CATALOG_REQUESTS", "3"), ("TOOLGATE_TRUSTED_PROXIES", "1")],
    );
    eventually("the seed", async || {
        slugs("").await.contains(&"etherscan".to_owned()).then_some(())
    })
    .await;
    let org = Org { control: control.url.clone(), ..nobody().await };
    let from = |addresses: &str| {
        org.request(Method::GET, "/catalog/servers/time").header("x-forwarded-for", addresses)
    };
    start_of_a_window().await;
    let first = send(from("192.0.2.1")).await.expect(200);
    assert_eq!(
        send(from("192.0.2.1").header("if-none-match", first.header("etag").unwrap()))
            .await
            .expect(304)
            .text,
        ""
    );
    send(from("192.0.2.1").header("if-none-match", "\"other\"")).await.expect(200);
    assert!(send(from("192.0.2.7, 192.0.2.1")).await.expect(429).header("retry-after").is_some());
    send(from("192.0.2.2")).await.expect(200);
}

#[tokio::test]
async fn a_tenants_server_is_public_only_once_the_operator_publishes_it() {
    let (org, upstream) =
        (stack().sign_up().await, Upstream::start(vec![tool("get_aardvark", "")]).await);
    let server = org.register(&format!("{}?key=hunter2", upstream.url)).await.id();
    assert_eq!(slugs("aardvark").await, [""; 0]);
    assert_eq!(command(&["catalog", "publish", &server, "--slug", "Our Zoo"]).await.0, 0);
    assert_eq!(slugs("aardvark").await, ["our-zoo"]);
    let record = nobody().await.get("/catalog/servers/our-zoo").await;
    assert!(record["remote_url"] == upstream.url && !record.text.contains("hunter2"));
    let named =
        json!({"name": "Our Zoo", "url": format!("{}/hunter2aBcDeFgH1jKlMnOp", upstream.url)});
    let other = org.post("/servers", named).await.expect(201).id();
    let correction =
        json!({"tool": "get_aardvark", "category": "write", "reason": "It ate hunter2."});
    org.post(&format!("/servers/{other}/override"), correction).await.expect(200);
    assert_contains(command(&["catalog", "publish", &other]).await.1, "already has `our-zoo`");
    assert_eq!(command(&["catalog", "publish", &other, "--slug", "our-zoo"]).await.0, 0);
    let record = nobody().await.get("/catalog/servers/our-zoo").await;
    assert!(record["tools"][0]["category"] == "write" && !record.text.contains("hunter2"));
    assert_eq!(command(&["catalog", "remove", "our-zoo"]).await.0, 0);
    nobody().await.get("/catalog/servers/our-zoo").await.expect(404);
}

#[tokio::test]
async fn a_record_says_how_its_server_is_signed_in_to_and_what_was_checked() {
    let (org, upstream) = (
        stack().sign_up().await,
        Upstream::start(vec![tool("read_email", ""), tool("send_email", "")]).await,
    );
    let server = org.register(&upstream.url).await;
    assert_eq!((&server["auth"], &server["identity"]["verified"]), (&json!("open"), &json!(false)));
    assert_eq!(
        (&server["identity"]["checks"][0]["passed"], &server["identity"]["reported_name"]),
        (&json!(false), &json!("mock"))
    );
    assert_eq!(
        (&server["capabilities"]["tools_by_category"]["write"], &server["capabilities"]["prompts"]),
        (&json!(1), &json!(true))
    );
    assert_eq!(server["findings"][0]["kind"], "exfiltration_path");
    for (challenge, metadata, posture) in [
        ("Bearer", 404, "key"),
        (r#"Bearer resource_metadata="x""#, 404, "oauth"),
        ("Bearer", 200, "oauth"),
    ] {
        upstream.on(move |seen| match seen.headers.get("authorization") {
            _ if seen.target.starts_with("/.well-known/") => {
                Some(raw(metadata, &[], r#"{"authorization_servers": []}"#))
            }
            None => Some(raw(401, &[("www-authenticate", challenge)], "")),
            Some(_) => None,
        });
        let server = org.register(&upstream.url).await;
        assert_eq!((&server["status"], &server["auth"]), (&json!("ok"), &json!(posture)));
    }
}

#[tokio::test]
async fn sync_pages_through_a_registry_scans_what_is_open_and_resumes() {
    let (registry, open, closed) = (
        Upstream::start(vec![]).await,
        Upstream::start(vec![tool("delete_okapi", "")]).await,
        Upstream::start(vec![]).await,
    );
    closed.on(|_| Some(raw(401, &[], "")));
    let remote = |name: &str, url: &str| json!({"server": {"name": name, "description": "Okapi", "remotes": [{"type": "streamable-http", "url": url}]}});
    let local = json!({"server": {"name": "io.github.one/okapi", "repository": {"url": "https://github.com/other/okapi"}, "packages": [{"registryType": "npm", "identifier": "okapi"}]}});
    let deleted = json!({"server": {"name": "com.example/gone-okapi"}, "_meta": {"io.modelcontextprotocol.registry/official": {"status": "deleted"}}});
    let first = json!({"servers": [remote("com.example/open", &open.url), deleted, {"server": {"name": 7}}], "metadata": {"nextCursor": "a/b:1"}});
    let (second, has_failed) = (
        json!({"servers": [remote("com.example/closed", &closed.url), local], "metadata": {}}),
        AtomicBool::new(false),
    );
    registry.on(move |seen| {
        Some(
            match seen
                .target
                .strip_prefix("/v0.1/servers?version=latest&limit=100&include_deleted=true")?
            {
                "" => reply(&first),
                "&cursor=a%2Fb%3A1" if has_failed.swap(true, Ordering::Relaxed) => reply(&second),
                _ => raw(503, &[], ""),
            },
        )
    });
    let sync = ["catalog", "sync", "--registry-url", registry.url.trim_end_matches("/mcp")];
    let (code, said) = command(&sync).await;
    assert!(
        code == 1
            && said.contains("page 1: 1 servers, 1 with their tools; 2 entries skipped")
            && said.contains("HTTP 503"),
        "{said}"
    );
    open.take();
    assert_contains(command(&sync).await.1, "Resumed and finished: 2 servers");
    open.assert_untouched();

    let found = nobody().await.get("/catalog/servers?q=okapi").await;
    let described: Vec<_> = found
        .items()
        .iter()
        .map(|record| json!([record["slug"], record["auth"], record["grade"]]))
        .collect();
    assert_eq!(
        json!(described),
        json!([
            ["io.github.one.okapi", "local", null],
            ["com.example.open", "open", "C"],
            ["com.example.closed", "key", null]
        ])
    );
    assert_contains(
        &found["items"][0]["identity"]["checks"][2],
        "the repository that it names is other's",
    );
}

#[tokio::test]
async fn sync_follows_a_status_keeps_an_sse_url_and_puts_the_vendor_first() {
    let registry = Upstream::start(vec![]).await;
    let sync = async |status: &str| {
        let entry = |name: &str, status: &str| {
            json!({
                "server": {"name": name, "remotes": [{"type": "sse", "url": "https://tapir.example/sse"}]},
                "_meta": {"io.modelcontextprotocol.registry/official": {"status": status, "statusMessage": "Use the next one."}},
            })
        };
        let page = json!({"servers": [entry("io.github.aa/tapir", "active"), entry("xyz.tapir/tapir", "active"), entry("io.github.tapir/zoo", status), entry("com.tapir.mcp/yard", status)]});
        registry.on(move |_| Some(reply(&page)));
        assert_eq!(
            command(&["catalog", "sync", "--registry-url", registry.url.trim_end_matches("/mcp")])
                .await
                .0,
            0
        );
        slugs("tapir").await
    };
    let sorted = |slugs: &[String]| std::collections::BTreeSet::from_iter(slugs.to_vec());
    let vendors = sorted(&["com.tapir.mcp.yard", "io.github.tapir.zoo"].map(String::from));
    assert_eq!(sorted(&sync("active").await[..2]), vendors);
    assert!(!slugs("github").await.iter().any(|slug| slug.contains("tapir")));
    assert_eq!(slugs("io.github.tapir/zoo").await[0], "io.github.tapir.zoo");
    assert_eq!(sync("deleted").await.len(), 2);
    assert_eq!(sorted(&sync("deprecated").await[2..]), vendors);
    let record = nobody().await.get("/catalog/servers/io.github.tapir.zoo").await;
    assert_eq!(
        json!([record["deprecated"], record["remote_url"], record["sse_only"]]),
        json!(["Use the next one.", "https://tapir.example/sse", true])
    );
}

#[tokio::test]
async fn only_the_first_word_of_a_search_names_a_vendor() {
    let registry = Upstream::start(vec![]).await;
    let servers =
        ["io.github.yak/vole", "io.github.vole/yak"].map(|name| json!({"server": {"name": name}}));
    registry.on(move |_| Some(reply(json!({"servers": servers}))));
    command(&["catalog", "sync", "--registry-url", registry.url.trim_end_matches("/mcp")]).await;
    assert_eq!(slugs("yak+vole").await, ["io.github.yak.vole", "io.github.vole.yak"]);
    assert_eq!(slugs("vole+yak").await, ["io.github.vole.yak", "io.github.yak.vole"]);
}

#[tokio::test]
async fn sync_keeps_what_it_knew_of_a_server_that_is_down_unless_that_has_moved() {
    let (registry, server) =
        (Upstream::start(vec![]).await, Upstream::start(vec![tool("get_quoll", "")]).await);
    let sync = async |url: &str| {
        let remotes = json!([{"type": "streamable-http", "url": url}]);
        let page =
            json!({"servers": [{"server": {"name": "com.example/quoll", "remotes": remotes}}]});
        registry.on(move |_| Some(reply(&page)));
        command(&["catalog", "sync", "--registry-url", registry.url.trim_end_matches("/mcp")])
            .await;
        let record = nobody().await.get("/catalog/servers/com.example.quoll").await;
        json!([record["remote_url"], record["grade"]])
    };
    assert_eq!(sync(&server.url).await, json!([server.url, "A"]));
    server.on(|_| Some(raw(503, &[], "")));
    assert_eq!(sync(&server.url).await, json!([server.url, "A"]));
    let moved = format!("{}/new", server.url);
    assert_eq!(sync(&moved).await, json!([moved, null]));
}

#[tokio::test]
async fn import_takes_scans_and_lines_reports_bad_ones_and_skips_what_it_has() {
    let (dir, upstream) =
        (tempfile::tempdir().unwrap(), Upstream::start(vec![tool("pay_ibex", "Pays.")]).await);
    let (scan, lines) = (dir.path().join("Ibex scan.json"), dir.path().join("servers.jsonl"));
    std::fs::write(&scan, command(&["scan", "--json", &upstream.url]).await.1).unwrap();
    let line = json!({"slug": "ibex-two", "title": "Second", "source": "a/b@1", "license": "MIT", "tools": [tool("get_ibex", "")]});
    std::fs::write(&lines, format!("{line}\n\n{{\"slug\": \"ibex-bad\", \"tools\": [{{}}]}}\n"))
        .unwrap();
    let import = ["catalog", "import", scan.to_str().unwrap(), lines.to_str().unwrap()];
    let (code, said) = command(&import).await;
    assert!(
        code == 1
            && said.contains("2 imported, 0 unchanged, 1 failed")
            && said.contains("servers.jsonl:3: tool 1 in the list has no `name`"),
        "{said}"
    );
    assert_contains(command(&import).await.1, "0 imported, 2 unchanged");
    assert_contains(
        command(&[&import[..3], &import[2..3]].concat()).await.1,
        "an earlier entry has this name",
    );
    assert_eq!(slugs("ibex").await, ["ibex-scan", "ibex-two"]);
    let record = nobody().await.get("/catalog/servers/ibex-scan").await;
    assert_eq!(
        (&record["remote_url"], &record["tools"][0]["category"]),
        (&json!(upstream.url), &json!("financial"))
    );
}

#[tokio::test]
async fn scan_rates_a_url_a_command_and_a_saved_list_alike() {
    let tools = vec![tool("get_note", "Gets a note."), tool("run_script", "Runs a script.")];
    let (upstream, file) =
        (Upstream::start(tools.clone()).await, tempfile::NamedTempFile::new().unwrap());
    std::fs::write(
        &file,
        format!("event: message\r\ndata: {}\r\n\r\n", json!({"id": 1, "result": {"tools": tools}})),
    )
    .unwrap();
    let saved = file.path().to_str().unwrap();
    for target in [
        &[&*upstream.url, "-H", "X-Key: 1"][..],
        &[saved],
        &["--", "node", "tests/sdk/stdio-server.mjs"],
    ] {
        let (code, said) = command(&[&["scan", "--json"], target].concat()).await;
        let report: Value = serde_json::from_str(&said).expect(&said);
        assert_eq!(
            (code, &report["grade"], &report["tools"][1]["risk"]),
            (0, &json!("C"), &json!("high")),
            "{target:?}"
        );
        assert_eq!(report["recommended_policy"], report["presets"]["everyday"]);
        assert_eq!(report["presets"]["strict"]["tools"]["run_script"]["limits"][0]["max"], 10);
    }
    let (code, table) = command(&["scan", saved, "--fail-on", "high"]).await;
    assert!(
        code == 1 && table.contains("run_script  execute") && table.contains("tokens"),
        "{table}"
    );
    assert_eq!(command(&["scan", saved, "--fail-on", "critical"]).await.0, 0);
    assert_contains(
        command(&["scan", "--", "sh", "-c", "exit 3"]).await.1,
        "ended before it answered (exit status: 3)",
    );
    assert_contains(command(&["scan", "Cargo.toml"]).await.1, "not valid JSON");
}
