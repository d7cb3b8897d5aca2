//! `scan` and `protect` on a whole machine, with configs as clients really keep them.

use super::*;

fn notes() -> Value {
    json!({"command": "python", "args": [in_sdk("rough_server.py")]})
}

fn config(name: &str, server: Value) -> Vec<u8> {
    json!({"mcpServers": {name: server}}).to_string().into()
}

#[tokio::test]
async fn one_command_with_other_settings_is_another_server_and_is_asked_as_a_capable_client() {
    let (home, mut other) = (Home::new(), notes());
    other["env"] = json!({"ROOTS_TOOL": "list_roots"});
    let servers = json!({"mcpServers": {"notes": notes(), "other": other}});
    home.write(".cursor/mcp.json", servers.to_string().as_bytes());
    assert_contains(home.run(&["scan", "--yes"]).await, "other  grade C, 4 tools");
    home.run(&["protect", "--local", "--yes", "--preset", "strict"]).await;
    let allows_it = |name| {
        let file = home.server(".cursor/mcp.json", name)["args"][2].as_str().unwrap().to_owned();
        std::fs::read_to_string(file).unwrap().contains("list_roots")
    };
    assert_eq!(["notes", "other"].map(allows_it), [false, true]);
}

#[tokio::test]
async fn one_server_in_many_clients_has_one_line_and_one_policy() {
    let home = Home::new();
    for path in [
        ".copilot/mcp-config.json",
        ".gemini/config/mcp_config.json",
        ".config/devin/mcp_config.json",
        "claude/.claude.json",
    ] {
        home.write(path, &config("notes", notes()));
    }
    home.write(
        ".config/Code/User/profiles/-5a1b/mcp.json",
        json!({"servers": {"notes": notes()}}).to_string().as_bytes(),
    );
    home.write(
        "codex/config.toml",
        format!("[mcp_servers.notes]\ncommand = 'python'\nargs = {}\n", notes()["args"]).as_bytes(),
    );
    home.write(
        ".config/Code/User/settings.json",
        br#"{"rust-analyzer.check": {"command": "touch", "args": ["started"]}}"#,
    );
    let run = async |words: &[&str]| {
        let mut command = home.command(toolgate().get_program());
        command
            .args(words)
            .env("CLAUDE_CONFIG_DIR", home.0.path().join("claude"))
            .env("CODEX_HOME", home.0.path().join("codex"));
        let output = command.output().await.unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    let opening = async || {
        Vec::from_iter(
            run(&["scan", "--yes"]).await.split("\n\n").next().unwrap().split_whitespace(),
        )
        .join(" ")
    };
    assert_eq!(opening().await, "notes grade C, 3 tools not protected");
    run(&["protect", "--local", "--yes", "../.copilot/mcp-config.json"]).await;
    assert_eq!(opening().await, "notes grade C, 3 tools protected in 1 of 6 configs");
    run(&["protect", "--local", "--yes"]).await;
    let policies = Vec::from_iter(
        home.0
            .path()
            .join(".config/toolgate/policies")
            .read_dir()
            .unwrap()
            .map(|file| file.unwrap().file_name()),
    );
    assert!(
        policies.len() == 1 && policies[0].to_str().unwrap().starts_with("notes"),
        "{policies:?}"
    );
    assert!(!home.0.path().join("project/started").exists());
}

#[tokio::test]
async fn variables_are_filled_in_as_clients_do() {
    let home = Home::new();
    let script = r#"test "$1 $2 $3" = "own /project usual" && exec python "$0""#;
    let args = [
        "-c",
        script,
        &in_sdk("rough_server.py"),
        "${AUTH}",
        "${/}${workspaceFolderBasename}",
        "${input:region}",
    ];
    let server = json!({"command": "sh", "args": args, "env": {"AUTH": "own"}});
    home.write(
        "project/.vscode/mcp.json",
        json!({"inputs": [{"id": "region", "default": "usual"}], "servers": {"notes": server}})
            .to_string()
            .as_bytes(),
    );
    assert_contains(home.run(&["scan", "--yes"]).await, "3 tools");
}

#[tokio::test]
async fn a_shared_file_works_for_a_teammate_and_is_undone_from_any_folder() {
    let (home, teammate, path) = (Home::new(), Home::new(), "elsewhere/.mcp.json");
    home.write(path, &config("notes", notes()));
    home.write("elsewhere/.git/HEAD", b"");
    assert_contains(
        home.run(&["protect", "--local", "--yes", "../elsewhere/.mcp.json"]).await,
        "in a repository",
    );
    let server = home.server(path, "notes");
    assert!(!server["args"].to_string().contains(home.0.path().to_str().unwrap()), "{server}");
    let mut running = teammate.start(&server);
    assert!(running.call("get_message", json!({})).await.ran());
    assert!(!running.call("delete_everything", json!({})).await.ran());
    home.run(&["protect", "--undo"]).await;
    assert_eq!(home.read(path), config("notes", notes()));
}

#[tokio::test]
async fn a_remote_server_is_protected_with_no_account() {
    let tools = vec![tool("get_thing", "Gets a thing."), tool("delete_all", "Deletes everything.")];
    let (home, upstream, path) = (Home::new(), Upstream::start(tools).await, ".cursor/mcp.json");
    let original = config(
        "things",
        json!({"url": upstream.url, "headers": {"Authorization": "Bearer ${UPSTREAM_KEY}"}}),
    );
    home.write(path, &original);
    home.run(&["protect", "--local", "--yes"]).await;
    let mut running = home.start(&home.server(path, "things"));
    running.initialize().await;
    // It gives ids back as strings.
    upstream.on(|seen| seen.is("tools/call").then(|| reply(json!({"jsonrpc": "2.0", "id": seen.json["id"].to_string(), "result": {"content": []}}))));
    let answer = running.call("get_thing", json!({})).await;
    assert!(answer.ran() && answer["id"] == 1, "{}", answer.text);
    assert!(!running.call("delete_all", json!({})).await.ran());
    let calls = Vec::from_iter(upstream.take().into_iter().filter(|seen| seen.is("tools/call")));
    assert_eq!((calls.len(), calls[0].bearer()), (1, "from-the-environment"));
    assert_contains(home.run(&["scan", "--yes"]).await, "2 tools");
    home.run(&["protect", "--undo"]).await;
    assert_eq!(home.read(path), original);
}
#[tokio::test]
async fn undo_keeps_an_edit_of_the_servers_own_arguments_and_remembers_what_it_cannot_put_back() {
    let (home, path, mut server) = (Home::new(), ".cursor/mcp.json", notes());
    server["args"] = json!([in_sdk("rough_server.py"), "version-1"]);
    home.write(path, &config("notes", server));
    let edit = |from, to| {
        home.write(path, String::from_utf8(home.read(path)).unwrap().replace(from, to).as_bytes())
    };
    home.run(&["protect", "--local", "--yes"]).await;
    edit("version-1", "version-2");
    edit("/policies/", "/elsewhere/");
    let (code, said) = home.run_with(&["protect", "--undo"], "").await;
    assert!(code == 1 && said.contains("left as it is") && !said.contains("Restored"), "{said}");
    edit("/elsewhere/", "/policies/");
    home.run(&["protect", "--undo"]).await;
    assert_eq!(home.server(path, "notes")["args"], json!([in_sdk("rough_server.py"), "version-2"]));
}

#[tokio::test]
async fn servers_that_differ_by_a_variable_get_a_policy_each_and_are_told_of_moved_folders() {
    let (home, path) = (Home::new(), ".cursor/mcp.json");
    let on = |database: &str| json!({"command": "python", "args": notes()["args"], "env": {"DATABASE": database}});
    let servers =
        json!({"staging": on("${HOME}"), "same": on("${env:HOME}"), "live": on("${PATH}")});
    let original = json!({"mcpServers": servers}).to_string();
    home.write(path, original.as_bytes());
    let moved = home.0.path().join("settings");
    let mut protect = home.command(toolgate().get_program());
    protect.args(["protect", "--local", "--yes"]).env("XDG_CONFIG_HOME", &moved);
    assert!(protect.output().await.unwrap().status.success());
    let [staging, same, live] = ["staging", "same", "live"].map(|name| home.server(path, name));
    assert!(staging["args"] == same["args"] && staging["args"] != live["args"]);
    assert_eq!(live["env"], json!({"DATABASE": "${PATH}", "XDG_CONFIG_HOME": moved}));
    home.write(path, &[home.read(path), b"\n".to_vec()].concat());
    home.run(&["protect", "--undo"]).await;
    assert_eq!(home.server(path, "live"), servers["live"]);
}

#[tokio::test]
async fn a_remote_entry_keeps_no_way_around_the_policy_and_one_that_signs_in_is_left() {
    let (home, path) = (Home::new(), ".gemini/settings.json");
    let upstream = Upstream::start(vec![tool("get_thing", "")]).await;
    let servers = json!({
        "both": {"httpUrl": upstream.url, "url": upstream.url},
        "signs_in": {"url": upstream.url, "oauth": {"clientId": "ours"}},
        "by_hand": {"command": "toolgate", "args": ["wrap", "--policy", "p.yaml", "--remote", upstream.url]},
    });
    home.write(path, json!({"mcpServers": servers}).to_string().as_bytes());
    assert_eq!(home.run_with(&["protect", "--local", "--yes"], "").await.0, 1);
    assert_eq!(home.server(path, "signs_in"), servers["signs_in"]);
    let both = home.server(path, "both");
    assert!(both["command"].is_string() && both["url"].is_null() && both["httpUrl"].is_null());
    assert_contains(home.run(&["scan", "--yes"]).await, "protected in 2 of 3");
}

#[tokio::test]
async fn a_tool_that_is_poisoned_before_the_first_start_is_held_and_a_renamed_entry_is_undone() {
    let (home, path) = (Home::new(), ".cursor/mcp.json");
    let upstream = Upstream::start(crate::changes::with_ok("Gets a thing.")).await;
    let remote = json!({"url": upstream.url.trim_end_matches("/mcp"), "env": {"KEEP": "1"}});
    home.write(path, &config("notes", remote.clone()));
    home.write(".codex/config.toml", b"\n");
    home.run(&["protect", "--local", "--yes"]).await;
    let server = home.server(path, "notes");
    assert_eq!(server["env"]["KEEP"], "1");
    upstream.set_tools(crate::changes::with_ok(crate::changes::POISON));
    let mut running = home.start(&server);
    assert_eq!(running.ask(request("tools/list", json!({}))).await.tool_names(), ["secret"]);

    let [server, remote] = [server, remote].map(|mut entry| {
        entry["autoApprove"] = json!([]);
        entry
    });
    home.write(path, &config("renamed", server));
    home.run(&["protect", "--undo"]).await;
    assert_eq!(home.server(path, "renamed"), remote);
}

#[tokio::test]
async fn two_accounts_at_one_address_are_not_taken_for_one() {
    let (home, org, path) = (Home::new(), stack().sign_up().await, ".cursor/mcp.json");
    let upstream = Upstream::start(vec![tool("ok", "")]).await;
    let with = |key: &str| json!({"url": upstream.url, "headers": {"Authorization": format!("Bearer {key}")}});
    let servers = json!({"mcpServers": {"prod": with("for-prod"), "stage": with("for-stage")}});
    home.write(path, servers.to_string().as_bytes());
    for _first_and_again in 0..2 {
        let (code, said) = home
            .run_with(&["protect", "--yes", "--url", &org.control, "--api-key", &org.key], "")
            .await;
        assert!(code == 1 && said.contains("its credential would be used for both"), "{said}");
        assert_eq!(home.server(path, "stage"), with("for-stage"));
    }
    assert_contains(home.server(path, "prod"), "tgp_");
}

#[tokio::test]
async fn protecting_again_gets_a_teammate_the_token_that_a_shared_file_needs() {
    let (home, teammate, org) = (Home::new(), Home::new(), stack().sign_up().await);
    let (path, protect) =
        ("project/.mcp.json", ["protect", "--yes", "--url", &org.control, "--api-key", &org.key]);
    home.write(path, &config("notes", notes()));
    home.run(&protect).await;
    teammate.write(path, &home.read(path));
    assert_contains(teammate.run(&protect).await, "gets a new token");
    assert!(!teammate.run(&protect).await.contains("new token"));
    assert!(
        teammate.start(&teammate.server(path, "notes")).call("get_message", json!({})).await.ran()
    );
}

#[tokio::test]
async fn protecting_again_fails_on_an_entry_whose_url_was_revoked_and_not_on_another_organizations()
{
    let (home, upstream) = (Home::new(), Upstream::start(vec![tool("ok", "")]).await);
    let (org, other) = (stack().sign_up().await, stack().sign_up().await);
    let protect = async |org: &Org| {
        home.run_with(&["protect", "--yes", "--url", &org.control, "--api-key", &org.key], "").await
    };
    let servers = json!({"mcpServers": {"notes": notes(), "remote": {"url": upstream.url}}});
    home.write(".cursor/mcp.json", servers.to_string().as_bytes());
    assert_eq!([protect(&org).await.0, protect(&other).await.0], [0, 0]);
    for grant in org.get("/grants").await.items() {
        org.delete(&format!("/grants/{}", grant["id"].as_str().unwrap())).await;
    }
    let (code, said) = protect(&other).await;
    assert!(code == 1 && said.matches("no longer open to you").count() == 2, "{said}");
    assert_eq!(protect(&org).await.0, 1);
}

#[tokio::test]
async fn codex_fills_no_variable_in() {
    let home = Home::new();
    let script = format!("D={}; exec python ${{D}}", in_sdk("rough_server.py"));
    home.write(
        ".codex/config.toml",
        format!("[mcp_servers.notes]\ncommand = 'sh'\nargs = ['-c', '{script}']\n").as_bytes(),
    );
    assert_contains(home.run(&["scan", "--yes"]).await, "3 tools");
}

#[tokio::test]
async fn a_server_keeps_its_policy_through_a_new_version_and_another_preset_is_not_ignored() {
    let (home, path) = (Home::new(), ".cursor/mcp.json");
    let upstream = Upstream::start(crate::changes::with_ok("Gets a thing.")).await;
    let version =
        |number: u8| config("notes", json!({"url": format!("{}?v={number}", upstream.url)}));
    let protect = async |more: &[&str]| {
        home.run_with(&[&["protect", "--local", "--yes"], more].concat(), "").await
    };
    home.write(path, &version(1));
    assert_eq!(protect(&["--preset", "read_only"]).await.0, 0);
    let flags = home.server(path, "notes")["args"].clone();
    assert_eq!(protect(&["--preset", "read_only"]).await.0, 0);
    let (code, said) = protect(&["--preset", "strict"]).await;
    assert!(code == 1 && said.contains("is the read_only preset"), "{said}");
    let file = flags[2].as_str().unwrap();
    let own = std::fs::read_to_string(file).unwrap().replacen("The read_only", "Our own", 1);
    std::fs::write(file, own).unwrap();
    let (code, said) = protect(&["--preset", "strict"]).await;
    assert!(code == 1 && said.contains("is no preset"), "{said}");

    upstream.set_tools(crate::changes::with_ok(crate::changes::POISON));
    let edited = String::from_utf8(home.read(path)).unwrap().replace("v=1", "v=2");
    home.write(path, edited.as_bytes());
    let mut running = home.start(&home.server(path, "notes"));
    assert_eq!(running.ask(request("tools/list", json!({}))).await.tool_names(), ["secret"]);

    home.write(path, &version(3));
    assert_eq!(protect(&["--preset", "strict"]).await.0, 1);
    assert_contains(protect(&[]).await.1, "keeps the policy that it has");
    assert_eq!(home.server(path, "notes")["args"], flags);
    std::fs::remove_file(flags[2].as_str().unwrap()).unwrap();
    let (code, said) = protect(&[]).await;
    assert!(code == 1 && said.contains("can't start"), "{said}");
}
