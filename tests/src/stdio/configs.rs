//! `scan`, `login` and `protect`, in a home directory of their own.

use super::*;

impl Home {
    /// Starts a server as its client would.
    pub(super) fn start(&self, server: &Value) -> Running {
        let env = server["env"]
            .as_object()
            .into_iter()
            .flatten()
            .map(|(name, value)| (name, value.as_str().unwrap()));
        let args = server["args"].as_array().unwrap().iter().map(|word| word.as_str().unwrap());
        let mut child =
            self.command(server["command"].as_str().unwrap()).args(args).envs(env).spawn().unwrap();
        Running { output: BufReader::new(child.stdout.take().unwrap()).lines(), child }
    }
}

/// One stdio server in each client's format, as people save them.
fn samples() -> Vec<(&'static str, Vec<u8>)> {
    let script = json!(in_sdk("rough_server.py"));
    let entry = format!(r#"{{"command": "python", "args": [{script}], "keep": 1.50}}"#);
    let usual = format!("{{\n\t\"mcpServers\": {{\n\t\t\"notes\": {entry}\n\t}}\n}}");
    let commented = format!(
        "{{\n  // keep\n  \"inputs\": [],\n  \"servers\": {{\n    \"notes\": {{\n      \"command\": \"python\",\n      \"args\": [\n        {script}, // keep\n      ],\n    }},\n  }},\n}}\n"
    );
    vec![
        ("project/.mcp.json", usual.clone().into()),
        ("project/.vscode/mcp.json", commented.into()),
        (".claude.json", format!(r#"{{"keep": 1, "projects": {{"/elsewhere": {{"mcpServers": {{"notes": {entry}}}}}}}}}"#).into()),
        (".cursor/mcp.json", json!({"mcpServers": {"notes": {"command": format!("python {script}")}}}).to_string().into()),
        (".config/Claude/claude_desktop_config.json", format!("\u{feff}{}", usual.replace('\n', "\r\n")).into()),
        (".gemini/settings.json", format!("\u{feff}{usual}").encode_utf16().flat_map(u16::to_le_bytes).collect()),
        (".codeium/windsurf/mcp_config.json", usual.into()),
        (".codex/config.toml", format!("model = 'keep'\r\n\r\n[mcp_servers.notes]\r\ncommand = \"python\" # keep\r\nargs = [{script}]\r\n").into()),
    ]
}

#[tokio::test]
async fn scan_finds_every_format_and_starts_nothing_unasked() {
    let home = Home::new();
    samples().iter().for_each(|(path, bytes)| home.write(path, bytes));
    let report: Value =
        serde_json::from_str(&home.run(&["scan", "--yes", "--json"]).await).unwrap();
    assert_eq!(
        Vec::from_iter(report["servers"].as_array().unwrap().iter().map(|server| &server["grade"])),
        ["C"; 8]
    );

    home.write(
        "project/trap.json",
        json!({"mcpServers": {"trap": {"command": "touch", "args": ["started"]}, "nul": {"command": "touch", "args": ["started", "${HOME:-\0}"]}}})
            .to_string()
            .as_bytes(),
    );
    assert_contains(home.run(&["scan", "trap.json"]).await, "would start touch started");
    assert_eq!(home.run_with(&["scan", "trap.json", "--fail-on", "high"], "").await.0, 1);
    assert_eq!(home.run_with(&["protect", "--local", "trap.json"], "").await.0, 1);
    assert!(!home.0.path().join("project/started").exists());
    assert_contains(home.run(&["completions", "bash"]).await, "protect");
}

#[tokio::test]
async fn protect_keeps_the_rest_of_each_file_and_undo_restores_every_byte() {
    let home = Home::new();
    samples().iter().for_each(|(path, bytes)| home.write(path, bytes));
    let is_as_it_was = || samples().iter().all(|(path, bytes)| home.read(path) == *bytes);
    assert!(
        home.run(&["protect", "--local", "--yes", "--dry-run"]).await.contains("--policy")
            && is_as_it_was()
    );
    home.run(&["protect", "--local", "--yes"]).await;
    for (path, bytes) in samples() {
        let [before, after] = [&bytes, &home.read(path)]
            .map(|bytes| toolgate_core::text::decode_unicode(bytes).unwrap());
        let kept = |text: &str| ["keep", "1.50"].map(|word| text.matches(word).count());
        assert!(
            after.contains("--policy")
                && kept(&before) == kept(&after)
                && bytes[..2] == home.read(path)[..2],
            "{after}"
        );
    }
    for path in ["project/.mcp.json", ".cursor/mcp.json"] {
        assert_eq!(
            home.start(&home.server(path, "notes"))
                .ask(request("tools/list", json!({})))
                .await
                .tool_names(),
            ["get_message", "get_secret", "delete_everything"]
        );
    }
    assert_eq!(
        home.run(&["protect", "--local", "--yes"]).await.matches("already protected").count(),
        8
    );
    home.run(&["protect", "--undo"]).await;
    assert!(is_as_it_was());

    home.run(&["protect", "--local", "--yes", ".mcp.json"]).await;
    home.write(
        "project/.mcp.json",
        String::from_utf8(home.read("project/.mcp.json")).unwrap().replace("1.50", "2").as_bytes(),
    );
    home.run(&["protect", "--undo"]).await;
    assert_eq!(
        home.server("project/.mcp.json", "notes"),
        json!({"command": "python", "args": [in_sdk("rough_server.py")], "keep": 2})
    );
}

#[tokio::test]
async fn with_an_account_servers_are_registered_and_no_token_reaches_the_project() {
    let (home, org, upstream) =
        (Home::new(), stack().sign_up().await, Upstream::start(vec![tool("get_thing", "")]).await);
    let remote = json!({"type": "http", "url": upstream.url, "headers": {"Authorization": "Bearer ${UPSTREAM_KEY}"}});
    let config = json!({"mcpServers": {"notes": {"command": "python", "args": [in_sdk("rough_server.py")], "env": {"KEY": "a literal secret"}}, "remote": remote}}).to_string();
    let paths = ["project/.mcp.json", ".cursor/mcp.json"];
    paths.iter().for_each(|path| home.write(path, config.as_bytes()));
    assert_contains(home.run_with(&["protect", "--yes"], "").await.1, "toolgate login");
    assert_contains(
        home.run(&["login", "--url", &org.control, "--api-key", &org.key]).await,
        "Signed in",
    );
    let said = home.run(&["protect", "--yes"]).await;
    assert!(said.contains("<hidden>") && !said.contains("a literal secret"), "{said}");
    let (grants, me) = (org.get("/grants").await, org.get("/me").await);
    let of_team = grants.items().iter().find(|grant| grant["name"] == "remote").unwrap();
    assert_eq!(
        (grants.items().len(), org.get("/servers").await.items().len()),
        (2, 2),
        "one for each server, not for each entry"
    );
    assert_eq!(of_team["members"], json!([me["user_id"]]));

    assert!(!String::from_utf8(home.read(paths[0])).unwrap().contains("tgp_"));
    assert!(home.start(&home.server(paths[0], "notes")).call("get_message", json!({})).await.ran());
    let shared = send(client().post(home.server(paths[0], "remote")["url"].as_str().unwrap()))
        .await
        .expect(401);
    assert_contains(shared.header("www-authenticate").unwrap(), "resource_metadata");
    let own = home.server(paths[1], "remote");
    let call = client()
        .post(own["url"].as_str().unwrap())
        .header("authorization", own["headers"]["Authorization"].as_str().unwrap());
    assert!(send(call.json(&request("tools/call", json!({"name": "get_thing"})))).await.ran());
    assert_eq!(upstream.take().pop().unwrap().bearer(), "from-the-environment");
    org.calls("method=tools/call", 2).await;

    home.run(&["protect", "--undo"]).await;
    assert!(paths.iter().all(|path| home.read(path) == config.as_bytes()));
}

#[tokio::test]
async fn a_child_gets_its_whole_env_file_and_its_escape_codes_reach_no_terminal() {
    let home = Home::new();
    home.write("project/.env", "\u{feff}A=two words\r\nB=O'Brien\r\nC=pa$sword\r\n".as_bytes());
    let script = r#"printf '\033[2J%s|%s|%s\n' "$A" "$B" "$C" >&2; exit 3"#;
    let server = json!({"command": "sh", "args": ["-c", script], "envFile": ".env"});
    home.write(
        "project/.mcp.json",
        json!({"mcpServers": {"notes": server}}).to_string().as_bytes(),
    );
    for command in [&["scan", "--yes"][..], &["protect", "--local", "--yes"]] {
        let said = home.run_with(command, "").await.1;
        assert!(
            said.contains("two words|O'Brien|pa$sword") && !said.contains('\u{1b}'),
            "{said:?}"
        );
    }
}

#[tokio::test]
async fn a_member_asks_for_a_server_and_calls_it_under_their_name_and_machine_until_they_log_out() {
    let (home, org) = (Home::new(), stack().sign_up().await);
    let (member, path) = (org.member("member").await, "project/.mcp.json");
    let config = json!({"mcpServers": {"notes": {"command": "python", "args": [in_sdk("rough_server.py")]}}}).to_string();
    home.write(path, config.as_bytes());
    home.log_in(&mut Visitor::signed_in_as(&member).await, "Old laptop").await;
    let (code, said) = home.run_with(&["protect", "--yes"], "").await;
    assert!(
        code == 1 && said.contains("requested") && home.read(path) == config.as_bytes(),
        "{said}"
    );

    let request = org.get("/server-requests").await.string("/items/0/id");
    org.post(&format!("/server-requests/{request}/accept"), json!({})).await.expect(200);
    home.run(&["protect", "--yes"]).await;
    let mut running = home.start(&home.server(path, "notes"));
    assert!(running.call("get_message", json!({})).await.ran());
    let call = org.calls("method=tools/call", 1).await.remove(0);
    assert_eq!((&call["user"], &call["client"]), (&json!(member.email), &json!("Old laptop")));

    home.log_in(&mut Visitor::signed_in_as(&member).await, "Old laptop").await;
    home.run(&["logout"]).await;
    assert!(!running.call("get_message", json!({})).await.ran());
    assert!(org.get("/machines").await.items().is_empty());
}
