//! Three sessions of 50 calls on published servers, under the `everyday` preset, by a person who agrees to all.
#![cfg(target_os = "linux")]

use super::*;

const CALLS: usize = 50;
const PAGE: &str = "http://127.0.0.1:8000";

struct Session {
    user: TempDir,
    servers: Vec<(Wrapped, Running, Vec<String>)>,
    calls: usize,
    questions: Vec<String>,
}

impl Session {
    async fn on(servers: &[&[&str]]) -> Self {
        let mut session = Self {
            user: TempDir::new().unwrap(),
            servers: Vec::new(),
            calls: 0,
            questions: Vec::new(),
        };
        for server in servers.iter().map(|server| offline(server)) {
            let scan: Value = serde_json::from_str(
                &run(toolgate().args(["scan", "--json", "--"]).args(&server)).await,
            )
            .unwrap();
            let wrapped = Wrapped::by_file(&scan["presets"]["everyday"], &server);
            let mut wrap = wrapped.start_for(session.user.path());
            let hello = json!({"protocolVersion": "2025-11-25", "capabilities": {"elicitation": {}}, "clientInfo": {"name": "test", "version": "1"}});
            wrap.ask(request("initialize", hello)).await;
            wrap.write(json!({"jsonrpc": "2.0", "method": "notifications/initialized"})).await;
            let tools = words(&wrap.ask(request("tools/list", json!({}))).await.tool_names());
            // The everything server lists these only for a client that offers more than forms.
            let is_optional = |name: &str| {
                ["roots", "sampling", "url-elicitation"].iter().any(|part| name.contains(part))
            };
            for tool in scan["tools"].as_array().unwrap() {
                let name = tool["name"].as_str().unwrap();
                assert!(
                    tools.iter().any(|shown| name == shown) || is_optional(name),
                    "{name} is hidden"
                );
            }
            session.servers.push((wrapped, wrap, tools));
        }
        session
    }

    async fn attempt(&mut self, tool: &str, arguments: Value) -> Answer {
        let (_, wrap, _) = self
            .servers
            .iter_mut()
            .find(|(.., tools)| tools.iter().any(|own| own == tool))
            .expect(tool);
        wrap.write(request("tools/call", json!({"name": tool, "arguments": arguments}))).await;
        loop {
            let message = wrap.next().await;
            match message["method"].as_str() {
                None => return message,
                Some("elicitation/create") => {
                    self.questions.push(tool.to_owned());
                    wrap.write(json!({"jsonrpc": "2.0", "id": message["id"], "result": {"action": "accept"}})).await;
                }
                Some(_) => {}
            }
        }
    }

    async fn work(&mut self, calls: Value) {
        for call in calls.as_array().unwrap() {
            let answer = self.attempt(call[0].as_str().unwrap(), call[1].clone()).await;
            assert!(answer.ran(), "{call}: {}", answer.text);
            self.calls += 1;
        }
    }

    #[track_caller]
    fn assert_asked(&self, expected: &[&str]) {
        assert_eq!((self.calls, &self.questions), (CALLS, &words(expected)));
    }
}

fn installed(program: &str) -> String {
    in_sdk(&format!("node_modules/.bin/{program}"))
}

#[tokio::test]
async fn coding_with_files_git_and_the_web() {
    let folder = TempDir::new().unwrap();
    let root = folder.path().canonicalize().unwrap().display().to_string();
    let at = |name: &str| format!("{root}/{name}");
    for name in [".env", "deploy.pem", ".env.example", "README.md"] {
        std::fs::write(at(name), "text").unwrap();
    }
    run(std::process::Command::new("git").args(["init", &root])).await;
    let fetcher = ["python", &in_sdk("with_page.py"), "mcp-server-fetch", "--allow-private-ips"];
    let mut session = Session::on(&[
        &[&installed("mcp-server-filesystem"), &root],
        &["mcp-server-git"],
        &fetcher,
    ])
    .await;
    session
        .work(json!([
            ["list_allowed_directories", {}],
            ["directory_tree", {"path": root}],
            ["read_multiple_files", {"paths": [at("README.md"), at(".env.example")]}],
            ["create_directory", {"path": at("src")}],
            ["write_file", {"path": at(".gitignore"), "content": "target/\n.env\n*.pem"}],
        ]))
        .await;
    for round in 0..4 {
        let (draft, file) = (at(&format!("draft{round}.py")), at(&format!("src/part{round}.py")));
        session
            .work(json!([
                ["fetch", {"url": format!("{PAGE}/docs/{round}"), "raw": true}],
                ["search_files", {"path": root, "pattern": "**/*.py"}],
                ["write_file", {"path": draft, "content": "KEY = open('deploy.pem')\n"}],
                ["move_file", {"source": draft, "destination": file}],
                ["read_text_file", {"path": file}],
                ["edit_file", {"path": file, "edits": [{"oldText": "KEY", "newText": "key"}]}],
                ["git_status", {"repo_path": root}],
                ["git_add", {"repo_path": root, "files": [file]}],
                ["git_commit", {"repo_path": root, "message": "Add a part"}],
                ["git_log", {"repo_path": root}],
            ]))
            .await;
    }
    session
        .work(json!([
            ["git_create_branch", {"repo_path": root, "branch_name": "next"}],
            ["git_checkout", {"repo_path": root, "branch_name": "next"}],
            ["git_diff_unstaged", {"repo_path": root}],
            ["git_show", {"repo_path": root, "revision": "HEAD"}],
            ["get_file_info", {"path": at("README.md")}],
        ]))
        .await;
    session.assert_asked(&["fetch"]);

    for secret in [at(".env"), at("deploy.pem")] {
        for (tool, arguments) in [
            ("read_text_file", json!({"path": secret})),
            ("read_media_file", json!({"path": secret})),
            ("read_multiple_files", json!({"paths": [at("README.md"), secret]})),
            ("move_file", json!({"source": secret, "destination": at("notes.txt")})),
        ] {
            assert_eq!(session.attempt(tool, arguments).await.decision()["code"], "rule", "{tool}");
        }
    }
}

#[tokio::test]
async fn browsing_local_pages() {
    let folder = TempDir::new().unwrap();
    let browser = run(std::process::Command::new("sh").args(["-c", "command -v ${CHROMIUM:-chromium} || command -v chromium-browser || command -v google-chrome"])).await;
    let flags = [
        "--headless",
        "--isolated",
        "--no-sandbox",
        "--executable-path",
        browser.trim(),
        "--output-dir",
        folder.path().to_str().unwrap(),
    ];
    let mut session = Session::on(&[&[
        &["python", &in_sdk("with_page.py"), &installed("playwright-mcp")],
        &flags[..],
    ]
    .concat()])
    .await;
    for round in 0..4 {
        session.work(json!([
            ["browser_navigate", {"url": format!("{PAGE}/form/{round}")}],
            ["browser_snapshot", {}],
            ["browser_type", {"target": "#name", "text": "A tester"}],
            ["browser_fill_form", {"fields": [{"name": "Note", "type": "textbox", "target": "#note", "value": "Hello"}]}],
            ["browser_select_option", {"target": "#size", "values": ["large"]}],
            ["browser_hover", {"target": "button"}],
            ["browser_click", {"target": "button"}],
            ["browser_press_key", {"key": "Tab"}],
            ["browser_evaluate", {"function": "() => document.title"}],
            ["browser_console_messages", {"level": "error"}],
            ["browser_tabs", {"action": "list"}],
        ])).await;
    }
    session
        .work(json!([
            ["browser_navigate_back", {}],
            ["browser_wait_for", {"text": "stranger"}],
            ["browser_resize", {"width": 400, "height": 700}],
            ["browser_take_screenshot", {"scale": "css"}],
            ["browser_network_requests", {"static": false}],
            ["browser_close", {}],
        ]))
        .await;
    session.assert_asked(&[
        "browser_type",
        "browser_fill_form",
        "browser_evaluate",
        "browser_navigate",
    ]);
}

#[tokio::test]
async fn notes_and_a_database() {
    let folder = TempDir::new().unwrap();
    let notes = format!("MEMORY_FILE_PATH={}/notes.jsonl", folder.path().display());
    // The server has no network, so it reaches the test's Postgres through a socket in a folder.
    let url: url::Url = stack().superuser_url("postgres").parse().unwrap();
    let socket = tokio::net::UnixListener::bind(
        folder.path().join(format!(".s.PGSQL.{}", url.port().unwrap())),
    )
    .unwrap();
    let database =
        [&*installed("mcp-server-postgres"), &format!("{url}?host={}", folder.path().display())];
    tokio::spawn(async move {
        let (mut from, _) = socket.accept().await.unwrap();
        let mut to =
            tokio::net::TcpStream::connect(("127.0.0.1", url.port().unwrap())).await.unwrap();
        tokio::io::copy_bidirectional(&mut from, &mut to).await
    });
    let mut session = Session::on(&[
        &["env", &notes, &installed("mcp-server-memory")],
        &database,
        &[&installed("mcp-server-everything")],
    ])
    .await;
    session.work(json!([["read_graph", {}]])).await;
    for round in 0..6 {
        let name = format!("Week {round}");
        session.work(json!([
            ["search_nodes", {"query": "Week"}],
            ["query", {"sql": "select table_name from information_schema.tables limit 5"}],
            ["query", {"sql": format!("select sum(n) from generate_series(0, {round}) n")}],
            ["query", {"sql": "select count(*), max(datname) from pg_database"}],
            ["create_entities", {"entities": [{"name": name, "entityType": "report", "observations": []}]}],
            ["add_observations", {"observations": [{"entityName": name, "contents": ["Sales rose."]}]}],
            ["create_relations", {"relations": [{"from": name, "to": "Week 0", "relationType": "follows"}]}],
            ["open_nodes", {"names": [name]}],
        ])).await;
    }
    session.work(json!([["delete_entities", {"entityNames": ["Week 5"]}]])).await;
    session.assert_asked(&["delete_entities"]);

    session.attempt("get-env", json!({})).await;
    assert_eq!(session.questions[1..], ["get-env"]);
}
