//! `toolgate pull`, `plan` and `apply`.

use std::fs;

use crate::harness::*;

#[tokio::test]
async fn a_folder_is_pulled_planned_and_applied_and_no_edit_is_lost() {
    let (setup, dir) = (Setup::new(limited(5)).await, tempfile::tempdir().unwrap());
    let Setup { org, proxy, .. } = &setup;
    let run = async |words: &[&str], code: i32| {
        let (status, output) = command(
            &[words, &[dir.path().to_str().unwrap(), "--url", &org.control, "--api-key", &org.key]]
                .concat(),
        )
        .await;
        assert_eq!(status, code, "{output}");
        output
    };
    let version = async || org.get(&format!("/policies/{}", setup.policy)).await["version"].clone();
    for _ in 0..3 {
        proxy.call("ok", json!({})).await;
    }
    org.calls("", 3).await;
    assert_contains(run(&["plan"], 1).await, "toolgate pull");
    run(&["pull"], 0).await;
    assert_contains(run(&["plan"], 0).await, "to save: 0");

    let [pulled, file, added] = ["policy.json", "policy.yaml", "readers.yaml"]
        .map(|name| dir.path().join("upstream").join(name));
    fs::rename(pulled, &file).unwrap();
    fs::write(&file, "# Tighter.\r\ndefault: deny\r\ntools: {ok: {limits: [{counter: calls, window: month, max: 1}]}}\r\n").unwrap();
    fs::write(&added, "default: deny\ntols: {}").unwrap();
    assert_contains(run(&["apply"], 1).await, "did you mean `tools`");
    fs::write(&added, "default: deny\ncategories: {read: {}}").unwrap();
    let plan = run(&["plan"], 0).await;
    for part in
        ["+# Tighter.", "2 would change", "2 of ok from Agent: allow -> deny", "a new policy"]
    {
        assert_contains(&plan, part);
    }
    assert_eq!(version().await, 1);
    assert_contains(run(&["apply"], 0).await, "saved: 2");
    assert_contains(run(&["apply"], 0).await, "saved: 0");
    assert_eq!(proxy.call("ok", json!({})).await.decision()["code"], "limit");

    setup.edit(limited(9)).await;
    for command in ["plan", "apply"] {
        assert_contains(run(&[command], 1).await, "changed or deleted in Toolgate");
    }
    fs::write(&file, "default: deny").unwrap();
    assert_contains(run(&["apply"], 1).await, "saved version 3");
    assert_contains(run(&["pull"], 1).await, "changed both here and in Toolgate");
    assert_eq!(
        (version().await, fs::read_to_string(&file).unwrap()),
        (json!(3), "default: deny".to_owned())
    );
    run(&["apply", "--force"], 0).await;
    assert_eq!(version().await, 4);
}

/// A CI job: each run has a fresh checkout, and nothing that it writes is kept.
async fn job(org: &Org, words: &[&str], files: &[(&str, String)]) -> (i32, String) {
    let home = Home::new();
    files
        .iter()
        .for_each(|(path, text)| home.write(&format!("project/policies/{path}"), text.as_bytes()));
    home.run_with(&[words, &["--url", &org.control, "--api-key", &org.key]].concat(), "").await
}

#[tokio::test]
async fn a_job_deploys_again_and_again_and_overwrites_no_edit_from_the_dashboard() {
    let setup = Setup::new(limited(5)).await;
    let tests = ("upstream/tests.yaml", "- {name: runs, calls: []}".to_owned());
    let deploy = async |max: u32| {
        job(
            &setup.org,
            &["apply"],
            &[("upstream/ci.json", limited(max).to_string()), tests.clone()],
        )
        .await
    };
    for max in 1..=3 {
        let (code, said) = deploy(max).await;
        assert!(code == 0 && said.contains(&format!("version {max}")), "{said}");
    }
    let policies = setup.org.get("/policies").await;
    let id = policies.items().iter().find(|policy| policy["name"] == "ci").unwrap()["id"]
        .as_str()
        .unwrap();
    setup
        .org
        .signed_in()
        .await
        .put(&format!("/policies/{id}"), json!({"document": limited(7)}))
        .await
        .expect(200);
    let (code, said) = deploy(4).await;
    assert!(code == 1 && said.contains(&format!("{} saved version 4", setup.org.email)), "{said}");
}

#[tokio::test]
async fn an_organization_is_kept_as_files_with_no_secret_in_them() {
    let (org, upstream) =
        (stack().sign_up().await, Upstream::start(vec![tool("ok", "Gets a thing.")]).await);
    let server = |credential: &str| {
        format!(
            "Notes:\n  url: {}\n  headers: {{Authorization: 'Bearer {credential}'}}\n",
            upstream.url
        )
    };
    let mut files = vec![
        ("servers.yaml", server("literal")),
        ("groups.yaml", format!("Finance: {{members: [{}]}}", org.email)),
        (
            "toolboxes.yaml",
            "Everything: {servers: [{policy: notes/open, prefix: notes}]}".to_owned(),
        ),
        ("grants.yaml", "everything/Staff: {policy: all, groups: [Finance]}".to_owned()),
        ("baseline.yaml", "default: allow\nhide: [secret]".to_owned()),
        ("notes/open.yaml", "default: allow".to_owned()),
        ("everything/all.yaml", "default: allow".to_owned()),
    ];
    let run = async |words: &[&str], files: &[(&str, String)], expected: i32| {
        let (code, said) = job(&org, words, files).await;
        assert_eq!(code, expected, "{said}");
        said
    };
    assert_contains(run(&["apply"], &files, 1).await, "seems to hold a secret");
    files[0].1 = server("${UNSET}");
    assert_contains(run(&["apply"], &files, 1).await, "${UNSET}");
    files[0].1 = server("${UPSTREAM_KEY}");
    let plan = run(&["plan"], &files, 0).await;
    assert!(plan.contains("Other changes: 5") && !plan.contains("from-the-environment"), "{plan}");
    assert!(org.get("/groups").await.items().is_empty());
    run(&["apply"], &files, 0).await;
    assert_contains(run(&["apply"], &files, 0).await, "saved: 0. Other changes: 0");
    let team = Proxy::new(
        org.get("/grants").await.string("/items/0/id"),
        String::new(),
        org.gateways.clone(),
    );
    assert!(org.token_for(&team, "Script").await.call("notes_ok", json!({})).await.ran());
    assert_eq!(upstream.take().pop().unwrap().bearer(), "from-the-environment");

    let home = Home::new();
    let account = ["--url", &org.control, "--api-key", &org.key];
    home.run(&[&["pull", "--all"][..], &account].concat()).await;
    assert_contains(
        String::from_utf8(home.read("project/policies/servers.json")).unwrap(),
        "${NOTES_AUTHORIZATION}",
    );
    assert_contains(
        home.run(&[&["plan"][..], &account].concat()).await,
        "to save: 0. Other changes: 0",
    );

    let person = org.signed_in().await;
    let finance = org.get("/groups").await.string("/items/0/id");
    person.patch(&format!("/groups/{finance}"), json!({"members": []})).await.expect(200);
    assert_contains(run(&["apply"], &files, 1).await, "changed it in the dashboard");
    person.post("/groups", json!({"name": "Other"})).await.expect(201);
    for (words, code, groups) in [
        (&["apply", "--force"][..], 0, 2),
        (&["apply", "--prune"], 1, 2),
        (&["apply", "--prune", "--force"], 0, 1),
    ] {
        run(words, &files, code).await;
        assert_eq!(org.get("/groups").await.items().len(), groups);
    }
}

#[tokio::test]
async fn a_job_undoes_no_rollback_or_deletion_and_sends_a_changed_header() {
    let (org, upstream) = (stack().sign_up().await, Upstream::start(vec![tool("ok", "")]).await);
    let (person, colleague) = (org.signed_in().await, org.member("viewer").await);
    let server =
        |region| format!("Notes: {{url: '{}', headers: {{X-Region: {region}}}}}", upstream.url);
    let mut files = vec![
        ("servers.yaml", server("eu")),
        ("groups.yaml", "Finance: {}".to_owned()),
        ("notes/open.yaml", "default: allow".to_owned()),
    ];
    let home = Home::new();
    files
        .iter()
        .for_each(|(path, text)| home.write(&format!("project/policies/{path}"), text.as_bytes()));
    let account = ["--url", &org.control, "--api-key", &org.key];
    home.run(&[&["apply"][..], &account].concat()).await;
    let lock = String::from_utf8(home.read("project/policies/toolgate.lock")).unwrap();

    files[0].1 = server("us");
    files[1].1 = format!("Finance: {{members: [{}]}}", colleague.email);
    files[2].1 = "default: deny".to_owned();
    files.extend([
        ("toolgate.lock", lock),
        ("grants.yaml", "notes/Staff: {policy: open}".to_owned()),
        ("notes/spare.yaml", "default: deny".to_owned()),
    ]);
    assert_eq!(job(&org, &["apply"], &files).await.0, 0);
    let mut seen = upstream.take().into_iter().rev();
    assert_eq!(seen.find_map(|seen| seen.headers.get("x-region").cloned()).unwrap(), "us");

    let path = async |list: &str, name: &str| {
        let all = org.get(list).await;
        let found = all.items().iter().find(|item| item["name"] == name).unwrap();
        format!("{list}/{}", found["id"].as_str().unwrap())
    };
    let is_refused = async |cause: &str| {
        let (code, said) = job(&org, &["apply"], &files).await;
        assert!(code == 1 && said.contains(cause), "{said}");
        for words in [&["apply", "--force"][..], &["plan"]] {
            let (code, said) = job(&org, words, &files).await;
            assert_eq!(code, 0, "{said}");
        }
    };
    let rollback = json!({"document": "default: allow"});
    person.put(&path("/policies", "open").await, rollback).await.expect(200);
    is_refused("saved version 3").await;
    person.patch(&path("/groups", "Finance").await, json!({"members": []})).await.expect(200);
    assert_contains(job(&org, &["pull"], &files).await.1, "changed both here and in Toolgate");
    is_refused("changed it in the dashboard").await;
    person.delete(&path("/grants", "Staff").await).await.expect(204);
    is_refused("deleted or renamed it in the dashboard").await;
    person.delete(&path("/policies", "spare").await).await.expect(204);
    is_refused("changed or deleted in Toolgate").await;

    person.patch(&path("/groups", "Finance").await, json!({"members": []})).await.expect(200);
    home.run(&[&["pull"][..], &account].concat()).await;
    home.write("project/policies/groups.yaml", files[1].1.as_bytes());
    assert_contains(home.run(&[&["apply"][..], &account].concat()).await, "Finance: saved");
}

#[tokio::test]
async fn a_whole_folder_is_checked_with_annotations_for_github() {
    let home = Home::new();
    home.write("project/a/good.yaml", b"default: deny");
    home.write("project/a/tests.yaml", b"- {name: runs}");
    home.write("project/b, c/bad.yaml", b"default: deny\ntols: {}");
    let (code, said) = home.run_with(&["policy", "check", ".", "--format", "github"], "").await;
    assert!(
        code == 1
            && said.contains("::error file=b%2C c/bad.yaml,line=2,col=1::")
            && said.contains("1 of 2 policies"),
        "{said}"
    );
    assert_eq!(
        home.run(&["policy", "check", "a/good.yaml", "a"]).await.matches("is valid").count(),
        2
    );
    assert_eq!(command(&["policy", "check", "examples"]).await.0, 0);
}

/// A folder that has been applied, and what runs a command on it and checks how that ends.
async fn applied(
    org: &Org,
    files: &[(&str, &str)],
) -> (Home, impl AsyncFn(&Home, &[&str], i32) -> String + use<>) {
    let (home, account) = (Home::new(), [org.control.clone(), org.key.clone()]);
    files
        .iter()
        .for_each(|(path, text)| home.write(&format!("project/policies/{path}"), text.as_bytes()));
    let run = async move |home: &Home, words: &[&str], expected: i32| {
        let words = [words, &["--url", &account[0], "--api-key", &account[1]]].concat();
        let (code, said) = home.run_with(&words, "").await;
        assert_eq!(code, expected, "{said}");
        said
    };
    run(&home, &["apply"], 0).await;
    (home, run)
}

#[tokio::test]
async fn a_files_variables_and_comments_stay_and_no_two_secrets_share_a_variable() {
    let (org, upstream) = (stack().sign_up().await, Upstream::start(vec![tool("ok", "")]).await);
    let servers = format!(
        "# Ours.\nNotes:\n  url: {}/${{UPSTREAM_KEY}}?key=${{UPSTREAM_KEY}}\n  headers: {{Authorization: 'Bearer ${{UPSTREAM_KEY}}'}}\n",
        upstream.url
    );
    let (home, run) = applied(&org, &[("servers.yaml", &servers)]).await;
    assert_contains(run(&home, &["plan"], 0).await, "Other changes: 0");

    let notes = format!("/servers/{}", org.get("/servers").await.string("/items/0/id"));
    org.signed_in().await.patch(&notes, json!({"record_arguments": true})).await.expect(200);
    for name in ["Twin", "Twin!"] {
        let twin = json!({"name": name, "url": upstream.url, "headers": {"X-Key": "made-up"}});
        org.post("/servers", twin).await.expect(201);
    }
    run(&home, &["pull"], 0).await;
    let pulled = String::from_utf8(home.read("project/policies/servers.yaml")).unwrap();
    assert!(pulled.starts_with(&servers) && pulled.contains("record_arguments: true"), "{pulled}");
    assert!(pulled.contains("${TWIN_X_KEY}") && pulled.contains("${TWIN_X_KEY_2}"), "{pulled}");
    assert_contains(run(&home, &["plan"], 0).await, "Other changes: 0");

    for (entry, cause) in [
        ("{url: 'https://a:made-up@example.com'}", "seems to hold a password"),
        (
            "{url: 'https://example.com', headers: {X-Acme: ghp_madeUpMadeUpMadeUp}}",
            "seems to hold a secret",
        ),
        (
            "{url: 'https://example.com', headers: {X-Acme: '${A:-ghp_madeUpMadeUpMadeUp}'}}",
            "seems to hold a secret",
        ),
        ("{url: 'https://example.com', headers: 'X-Acme: made-up'}", "write `headers` as"),
        ("{url: 'htp://example.com'}", "must start with"),
        ("{url: 'https://example.com', headers: {X-Acme: '${EMPTY}'}}", "${EMPTY} is empty"),
    ] {
        let (code, said) =
            job(&org, &["apply"], &[("servers.yaml", format!("New: {entry}"))]).await;
        assert!(code == 1 && said.contains(cause) && !said.contains("made"), "{said}");
    }
}

#[tokio::test]
async fn a_slip_in_a_file_opens_no_url_and_is_refused_before_anything_is_saved() {
    let (org, upstream) = (stack().sign_up().await, Upstream::start(vec![tool("ok", "")]).await);
    let servers = format!("Notes: {{url: '{}'}}", upstream.url);
    let files = [
        ("servers.yaml", &*servers),
        ("groups.yaml", "Finance: {}"),
        ("grants.yaml", "notes/Staff: {policy: open, groups: [Finance]}"),
        ("notes/open.yaml", "default: allow"),
    ];
    let (home, run) = applied(&org, &files).await;
    for (path, text, cause) in [
        (
            "grants.yaml",
            "notes/Staff:\n  policy: open\n  groups:\n  # - Finance",
            "would open it to everyone",
        ),
        ("groups.yaml", "{}", "names the group Finance, which is to be deleted"),
        ("groups.yaml", "finance: {}", "the group is named `Finance`"),
        ("servers.yaml", &servers.replace("Notes", "Memos"), "still has policies"),
        ("servers.yaml", "Notes: {local: true}", "`local` can't be changed"),
        ("servers.json", "{}", "two files for the servers"),
        ("notes/open.yaml", "defualt: deny\ntools: [ok]", "defualt"),
        ("notes/open.yaml", "[]", "object, not a list"),
    ] {
        let all = Vec::from_iter(
            files.iter().chain([&(path, text)]).map(|(path, text)| (*path, text.to_string())),
        );
        let (code, said) = job(&org, &["apply", "--prune"], &all).await;
        assert!(code == 1 && said.contains(cause), "{said}");
    }
    assert_contains(run(&home, &["plan", "--prune"], 0).await, "to save: 0. Other changes: 0");

    let grant = format!("/grants/{}", org.get("/grants").await.string("/items/0/id"));
    org.signed_in().await.patch(&grant, json!({"groups": [], "confirm": true})).await.expect(200);
    org.patch(&grant, json!({"expires_at": "2999-01-01T00:00:00Z"})).await.expect(200);
    assert_contains(run(&home, &["apply"], 1).await, "changed it in the dashboard");
    run(&home, &["apply", "--force"], 0).await;
    home.write("project/policies/grants.yaml", b"notes/Staff: {policy: open}");
    assert_contains(run(&home, &["apply"], 0).await, "Staff: saved");
}

#[tokio::test]
async fn a_url_with_a_variable_is_not_garbled_and_undoes_no_move() {
    let (org, upstream) = (stack().sign_up().await, Upstream::start(vec![tool("ok", "")]).await);
    let servers = format!("Notes: {{url: '{}/${{UNSET:-my team/a}}/mcp'}}\n", upstream.url);
    let (home, run) = applied(&org, &[("servers.yaml", &servers)]).await;
    let file = || String::from_utf8(home.read("project/policies/servers.yaml")).unwrap();
    run(&home, &["pull"], 0).await;
    assert_eq!(file(), servers);
    assert_contains(run(&home, &["plan"], 0).await, "Other changes: 0");

    let notes = format!("/servers/{}", org.get("/servers").await.string("/items/0/id"));
    let moved = format!("{}/other/mcp", upstream.url);
    org.signed_in().await.patch(&notes, json!({"url": moved})).await.expect(200);
    org.patch(&notes, json!({"name": "Notes"})).await.expect(200);
    assert_contains(run(&home, &["apply"], 1).await, "changed it in the dashboard");
    assert_contains(run(&home, &["plan", "--force"], 0).await, "variables have changed");
    assert_contains(run(&home, &["pull"], 1).await, "changed both here and in Toolgate");
    run(&home, &["pull", "--force"], 0).await;
    assert_contains(file(), &moved);
    assert_contains(run(&home, &["plan"], 0).await, "Other changes: 0");
}

#[tokio::test]
async fn a_change_that_would_lift_a_rule_waits_and_a_move_between_groups_ends_no_token() {
    let (org, upstream) = (stack().sign_up().await, Upstream::start(vec![tool("ok", "")]).await);
    let groups = |first: &str, second: &str| {
        format!("Finance: {{members: [{first}]}}\nLegal: {{members: [{second}]}}\nTemps: {{}}")
    };
    let toolbox = |prefix| format!("All: {{servers: [{{policy: notes/open, prefix: {prefix}}}]}}");
    let condition = "{path: caller.groups, op: contains, value: Temps}";
    let files = [
        ("servers.yaml", &*format!("Notes: {{url: '{}'}}", upstream.url)),
        ("groups.YAML", &groups(&org.email, "")),
        ("toolboxes.yaml", &toolbox("a")),
        ("grants.yaml", "all/Staff: {policy: all, groups: [Finance, Legal]}"),
        (
            "notes/open.yaml",
            &format!("default: allow\nall_tools: {{deny_if: [{{conditions: [{condition}]}}]}}"),
        ),
        ("all/all.yaml", "default: allow\nhide: [a_secret]"),
    ];
    let (home, run) = applied(&org, &files).await;
    let write =
        |path: &str, text: &str| home.write(&format!("project/policies/{path}"), text.as_bytes());
    let team = org.get("/grants").await.string("/items/0/id");
    let own = org.token_for(&Proxy::new(team, String::new(), org.gateways.clone()), "Mine").await;

    write("groups.YAML", &groups("", &org.email).replace("Temps", "Guests"));
    assert_contains(run(&home, &["apply", "--prune"], 1).await, "notes/open seems to name it");
    assert_contains(run(&home, &["apply"], 0).await, "Temps: has no entry");
    assert!(own.call("a_ok", json!({})).await.ran());

    // They leave the grant's group as it is opened to another that they are in.
    write("groups.YAML", &groups(&org.email, &org.email));
    write("grants.yaml", "all/Staff: {policy: all, groups: [Legal]}");
    run(&home, &["apply", "--confirm"], 0).await;
    write("groups.YAML", &groups(&org.email, ""));
    write("grants.yaml", "all/Staff: {policy: all, groups: [Finance, Legal]}");
    run(&home, &["apply"], 0).await;
    assert!(own.call("a_ok", json!({})).await.ran());
    write("groups.YAML", &groups("", ""));
    write("grants.yaml", "all/Staff: {policy: all}");
    run(&home, &["apply", "--confirm"], 0).await;
    assert!(own.call("a_ok", json!({})).await.ran());

    write("all/all.yaml", "default: allow\nhide: [b_secret]");
    for (prefix, cause) in [("b_", "lower-case letters"), ("b", "with both names")] {
        write("toolboxes.yaml", &toolbox(prefix));
        assert_contains(run(&home, &["apply"], 1).await, cause);
    }
    run(&home, &["apply", "--confirm"], 0).await;
    assert!(own.call("b_ok", json!({})).await.ran());

    write("grants.yaml", "all/Staff: {policy: all, groups: []}");
    assert_contains(run(&home, &["plan"], 0).await, "for good");
    assert_contains(run(&home, &["apply"], 1).await, "pass --confirm");
    run(&home, &["apply", "--confirm"], 0).await;
    assert_eq!(own.fate().await, "401");
}

#[tokio::test]
async fn a_newcomer_to_a_group_never_has_the_role_that_the_same_run_takes_from_it() {
    let org = stack().sign_up().await;
    let (leaver, newcomer) = (org.member("member").await, org.member("member").await);
    let before = format!("Ops: {{members: [{}], role: admin}}", leaver.email);
    let (home, run) = applied(&org, &[("groups.yaml", &before)]).await;
    let after = format!("Ops: {{members: [{}], role: viewer}}", newcomer.email);
    home.write("project/policies/groups.yaml", after.as_bytes());
    run(&home, &["apply"], 0).await;

    let activity = org.get("/activity").await;
    let mut summaries = activity.items().iter().filter_map(|deed| deed["summary"].as_str());
    let joining =
        summaries.find(|said| said.contains("group Ops") && said.contains(&newcomer.email));
    assert_contains(joining.expect(&activity.text), "gives the role viewer");
    assert_eq!(newcomer.get("/me").await["role"], "viewer");
}

#[tokio::test]
async fn a_run_that_could_not_end_well_saves_nothing_and_prunes_no_policy_that_has_a_file() {
    let (org, upstream) = (stack().sign_up().await, Upstream::start(vec![tool("ok", "")]).await);
    let servers = format!("Café: {{url: '{}'}}", upstream.url);
    let [open, extra] = ["open", "groups"].map(|name| format!("cafe\u{301}/{name}.yaml"));
    let files = [("servers.yaml", &*servers), (&open, "default: allow"), (&extra, "default: deny")];
    let (home, run) = applied(&org, &files).await;
    let write =
        |path: &str, text: &str| home.write(&format!("project/policies/{path}"), text.as_bytes());
    let policies = async || org.get("/policies").await.items().to_vec();
    let before = policies().await;
    let lock = home.0.path().join("project/policies/toolgate.lock");
    fs::write(&lock, format!("\u{feff}{}", fs::read_to_string(&lock).unwrap())).unwrap();

    let member = "{policy: café/open, prefix: a}";
    let keyed = format!("Café: {{url: '{}/ghp_{}'}}", upstream.url, "a1".repeat(18));
    let defaulted =
        format!("Café: {{url: '{}', headers: {{Authorization: '${{T:-made-up}}'}}}}", upstream.url);
    for (path, text, mended, cause) in [
        (&*extra, "\tdefault: [", "default: deny", "groups.yaml"),
        (&*extra, "tools: [{name: ok}]", "default: deny", "groups.yaml"),
        (
            "toolboxes.yaml",
            &format!("All: {{servers: [{member}, {member}]}}"),
            "{}",
            "the prefix `a`",
        ),
        ("groups.yaml", "Ops: {}\nops: {}", "{}", "in other letters"),
        ("servers.yaml", &keyed, &servers, "path seems to hold a secret"),
        ("servers.yaml", &defaulted, &servers, "seems to hold a secret"),
    ] {
        write(path, text);
        assert_contains(run(&home, &["apply", "--prune"], 1).await, cause);
        write(path, mended);
    }
    assert_eq!(policies().await, before);
    assert!(org.get("/groups").await.items().is_empty());

    let used = before.iter().find(|policy| policy["name"] == "open").unwrap();
    org.grant(used["server_id"].as_str().unwrap(), used["id"].as_str().unwrap()).await;
    let [old, new] = [&open, &open.replace("open", "wide")]
        .map(|name| home.0.path().join(format!("project/policies/{name}")));
    fs::rename(&old, &new).unwrap();
    assert_contains(run(&home, &["apply", "--prune"], 1).await, "uses it; nothing was saved");
    fs::rename(&new, &old).unwrap();
    fs::remove_file(home.0.path().join(format!("project/policies/{extra}"))).unwrap();
    write("cafe\u{301}/prod/deep.yaml", "default: deny");
    let said = run(&home, &["apply", "--prune"], 0).await;
    assert!(
        said.contains("deep.yaml is left out") && said.contains("saved: 0. Other changes: 1"),
        "{said}"
    );
}

#[tokio::test]
async fn variables_get_names_that_a_shell_takes_and_a_shadow_baseline_says_so() {
    let (org, upstream) = (stack().sign_up().await, Upstream::start(vec![tool("ok", "")]).await);
    for name in ["1Vault", "Café Büro", "経理"] {
        let url = format!("{}/npm-registry-tools", upstream.url);
        let server = json!({"name": name, "url": url, "headers": {"Key": "made-up"}});
        org.post("/servers", server).await.expect(201);
    }
    let shadow = json!({"document": {"default": "allow"}, "mode": "shadow"});
    org.put("/organization/baseline", shadow).await.expect(200);
    let (home, run) = applied(&org, &[("groups.yaml", "{}")]).await;
    run(&home, &["pull", "--all"], 0).await;
    let servers = fs::read_to_string(home.0.path().join("project/policies/servers.json")).unwrap();
    for name in ["${SERVER_1VAULT_KEY}", "${CAFE_BURO_KEY}", "${SERVER_KEY}"] {
        assert_contains(&servers, name);
    }
    home.write("project/policies/baseline.json", br#"{"default": "deny"}"#);
    assert_contains(run(&home, &["plan"], 0).await, "stays in shadow mode");
}
