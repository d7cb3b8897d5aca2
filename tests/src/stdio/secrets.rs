//! What `scan` and `protect` print and pass on of a config's secrets.

use super::*;

#[tokio::test]
async fn protect_prints_no_secret_from_an_argument_or_a_url() {
    let home = Home::new();
    let secrets = [
        "--api-key",
        "s3cret-one",
        "--token=s3cret-two",
        "postgres://app:s3cret-three@db.example/app",
        "https://api.example/mcp?key=s3cret-four",
        "--header",
        "X-Auth: s3cret-five",
        "DB_PASSWORD=s3cret\"six",
        "root:s3cret-seven@tcp(db:3306)/app",
    ];
    let args = [
        words(&["-c", r#"echo "$@" >&2; exec python "$0""#, &in_sdk("rough_server.py")]),
        words(&secrets),
    ]
    .concat();
    let servers = json!({"notes": {"command": "sh", "args": args}, "remote": {"url": format!("http://127.0.0.1:{}/s3cret7aBcDeFgH1jKlMnOp/mcp", free_port())}});
    home.write("project/.mcp.json", format!("{:#}", json!({"mcpServers": servers})).as_bytes());
    for flags in [&["--local"][..], &["--local", "--yes"]] {
        let (code, said) = home.run_with(&[&["protect"], flags].concat(), "").await;
        assert!(said.contains("<hidden>") && !said.contains("s3cret"), "{said}");
        assert_eq!(code, 1, "the remote server doesn't answer, and is left unprotected");
    }
    assert_contains(home.server("project/.mcp.json", "notes"), "s3cret-one");
}

#[tokio::test]
async fn no_secret_is_printed_from_a_variable_a_comment_or_a_broken_line() {
    let home = Home::new();
    let script = json!(format!("env >&2; exec python {}", in_sdk("rough_server.py")));
    let config = format!(
        r#"{{"mcpServers": {{"notes": {{
            "env": {{"DATABASE_URL": "postgres://app:s3cret-one@db/app", "API_KEY": "s3cret\u0026two", "A_TOKEN": "${{UNSET:-s3cret-three}}"}},
            // "env": {{"API_KEY": "s3cret-four"}},
            // "args": ["--api-key", "s3cret-five"], port: ８０８０
            "command": "sh", "args": ["-c", {script}]
        }}}}}}"#
    );
    home.write("project/.mcp.json", config.as_bytes());
    let said = home.run(&["protect", "--local", "--yes"]).await;
    assert!(said.contains("API_KEY=<hidden>") && !said.contains("s3cret"), "{said}");

    home.write("project/broken.toml", b"[mcp_servers.notes]\nenv = { KEY = \"s3cret }\n");
    let said = home.run_with(&["scan", "broken.toml"], "").await.1;
    assert!(said.contains("line 2") && !said.contains("s3cret"), "{said}");
}

#[tokio::test]
async fn a_members_url_is_found_by_a_key_that_is_not_sent_and_their_file_becomes_private() {
    let (home, org, path) = (Home::new(), stack().sign_up().await, ".cursor/mcp.json");
    let upstream = Upstream::start(vec![tool("ok", "")]).await;
    let url = format!("{}/s3cret7aBcDeFgH1jKlMnOp", upstream.url);
    let server = org.post("/servers", json!({"name": "Keyed", "url": url})).await.expect(201).id();
    let policy = org.policy(&server, json!({"default": "allow"})).await;
    let grant = json!({"server_id": server, "policy_id": policy, "name": "Team", "access": "team"});
    let team_url = org.post("/grants", grant).await.expect(201).string("/url");
    let own = format!("{}?v=${{UPSTREAM_KEY}}", upstream.url);
    let coded = format!("{}?code=Zx9Qp4Lr8Tw1a5Bc/K7mN2vHy6Ds3Fg0Ju==", upstream.url);
    let servers = json!({"keyed": {"httpUrl": url, "url": url}, "own": {"url": own}, "coded": {"url": coded}});
    home.write(path, json!({"mcpServers": servers}).to_string().as_bytes());
    assert!(!home.run(&["scan", "--json", &url]).await.contains("s3cret"));

    home.log_in(&mut Visitor::signed_in_as(&org.member("member").await).await, "Laptop").await;
    assert_contains(
        home.run_with(&["protect"], "").await.1,
        "would send values from your environment",
    );
    assert_contains(home.run_with(&["protect", "--yes"], "").await.1, "isn't passed on");
    assert!(org.get("/server-requests").await.items().is_empty());
    let entry = home.server(path, "keyed");
    assert_eq!((&entry["httpUrl"], &entry["url"]), (&json!(team_url), &Value::Null));
    let mode = home.0.path().join(path).metadata().unwrap().permissions();
    assert_eq!(std::os::unix::fs::PermissionsExt::mode(&mode) & 0o777, 0o600);
}
