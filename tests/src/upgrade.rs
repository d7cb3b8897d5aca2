//! What a release stored opens, whole, in this one. Each folder in `tests/data/released` was written
//! by `a_release_writes_its_sample`, run against that release's binary.

use std::path::{Path, PathBuf};
use std::process::Command;

use nix::sys::signal::Signal;

use crate::changes::{POISON, with_ok};
use crate::harness::*;

/// The sample's calls must outlast the usual retention.
const SETTINGS: [(&str, &str); 2] =
    [("TOOLGATE_RETENTION_DAYS", "36500"), ("TOOLGATE_APPROVAL_HOLD_SECONDS", "0")];
const LISTS: [&str; 7] =
    ["/servers", "/policies", "/grants", "/calls", "/activity", "/tool-changes", "/approvals"];

/// A credential is sealed to its server's origin, so that stays the same.
const UPSTREAM_PORT: u16 = 9871;

fn samples() -> PathBuf {
    repository().join("tests/data/released")
}

async fn ids_in_lists(org: &Org) -> Value {
    let mut ids = json!({});
    for path in LISTS {
        ids[path] = org.get(path).await.items().iter().map(|item| item["id"].clone()).collect();
    }
    ids
}

#[tokio::test]
#[ignore = "run it with TOOLGATE_TEST_BINARY set to a release, and rename the folder `new`"]
async fn a_release_writes_its_sample() {
    let stack = Stack::start(&SETTINGS);
    let mut policy = json!({"default": "allow", "hide": ["gone"], "tools": {"ask": {"action": "require_approval"}}});
    policy["tools"]["count"] =
        json!({"limits": [{"counter": "calls", "window": "month", "max": 9}]});
    let setup = Setup::on(&stack, policy, with_ok("Gets a thing.")).await;
    let Setup { org, proxy, server, .. } = &setup;
    let upstream = Upstream::start_at(UPSTREAM_PORT, with_ok("Gets a thing.")).await;
    let edit = json!({"url": upstream.url, "headers": {"Authorization": UPSTREAM_CREDENTIAL}, "record_arguments": true});
    org.patch(&format!("/servers/{server}"), edit).await.expect(200);
    let misread = org.post("/policies", json!({"server_id": server, "name": "Typed", "document": "default: allow\nhide:\n  - secret,\n"})).await;
    let revoked = setup.another_grant().await;
    org.delete(&format!("/grants/{}", revoked.id)).await.expect(204);
    let member = org.member("viewer").await;
    org.delete(&format!("/members/{}", member.get("/me").await.string("/user_id")))
        .await
        .expect(204);
    for tool in ["count", "gone", "ask"] {
        proxy.call(tool, json!({"text": "naïve"})).await;
    }
    org.decide(&org.pending().await["id"], "reject").await.expect(200);
    upstream.set_tools(with_ok(POISON));
    org.post(&format!("/servers/{server}/refresh"), json!({})).await.expect(200);
    let call = org.calls("", 3).await.remove(2);

    let folder = samples().join("new");
    std::fs::create_dir_all(&folder).unwrap();
    let facts = json!({
        "email": org.email, "key": org.key, "grant": [proxy.id, proxy.token], "revoked": [revoked.id, revoked.token],
        "misread": misread["id"], "call": call["id"], "signer": org.get("/audit/key").await["fingerprint"],
        "lists": ids_in_lists(org).await,
    });
    std::fs::write(folder.join("facts.json"), format!("{facts:#}\n")).unwrap();
    std::fs::write(folder.join("calls.jsonl"), org.get("/calls/export").await.text).unwrap();
    std::fs::copy(stack.dir.path().join("secrets.json"), folder.join("secrets.json")).unwrap();
    let dump = r#"pg_dump --clean --if-exists --create "$0" | gzip -9 >"$1/postgres.sql.gz""#;
    run(Command::new("sh").args(["-c", dump, &stack.superuser_url("toolgate")]).arg(folder)).await;
}

async fn open(folder: &Path, is_through_backup: bool) -> Stack {
    let dir = tempfile::tempdir().unwrap();
    std::fs::copy(folder.join("secrets.json"), dir.path().join("secrets.json")).unwrap();
    let mut stack = Stack::start_at(dir, &SETTINGS);
    stack.control.process.stop(Signal::SIGTERM);
    let load = r#"gzip -dc "$1/postgres.sql.gz" | grep -v transaction_timeout | psql -q -v ON_ERROR_STOP=1 "$0""#;
    run(Command::new("sh").args(["-c", load, &stack.superuser_url("postgres")]).arg(folder)).await;

    redis::cmd("FLUSHALL").exec_async(&mut stack.redis().await).await.unwrap();
    let backup = stack.dir.path().join("before.gz");
    let (code, said) = stack.command(&["backup", backup.to_str().unwrap()], &[]).await;
    assert_eq!(code, 0, "{said}");
    if is_through_backup {
        let restore = ["restore", backup.to_str().unwrap(), "--replace"];
        let (code, said) = stack.command(&restore, &[]).await;
        assert_eq!(code, 0, "{said}");
    }
    stack.restart()
}

#[tokio::test]
async fn what_each_release_stored_opens_whole() {
    let upstream = Upstream::start_at(UPSTREAM_PORT, with_ok(POISON)).await;
    let folders = samples().read_dir().unwrap().map(|entry| entry.unwrap().path());
    for (folder, is_through_backup) in
        folders.flat_map(|path| [(path.clone(), false), (path, true)])
    {
        let facts: Value =
            serde_json::from_slice(&std::fs::read(folder.join("facts.json")).unwrap()).unwrap();
        let fact = |pointer: &str| facts.pointer(pointer).unwrap().as_str().unwrap().to_owned();
        let stack = open(&folder, is_through_backup).await;
        let org = Org { email: fact("/email"), key: fact("/key"), ..stack.sign_up().await };
        let mut lists = ids_in_lists(&org).await;
        // A restore is logged.
        lists["/activity"].as_array_mut().unwrap().drain(..usize::from(is_through_backup));
        assert_eq!(lists, facts["lists"]);
        assert_eq!(
            org.get(&format!("/calls/{}", fact("/call"))).await["arguments"],
            json!({"text": "naïve"})
        );

        let mut db = stack.postgres("TOOLGATE_JOBS_DATABASE_URL").await;
        let timed = "select calls from latency_rollups where minutes = 60";
        let timed: Vec<Vec<i64>> = sqlx::query_scalar(timed).fetch_all(&mut db).await.unwrap();
        assert_eq!(timed, [[1]]);

        let [proxy, revoked] = ["grant", "revoked"].map(|name| {
            Proxy::new(
                fact(&format!("/{name}/0")),
                fact(&format!("/{name}/1")),
                org.gateways.clone(),
            )
        });
        assert!(proxy.call("count", json!({})).await.ran());
        assert_eq!(upstream.take().pop().unwrap().headers["authorization"], UPSTREAM_CREDENTIAL);
        assert_eq!(proxy.call("ok", json!({})).await.decision()["code"], "tool_changed");
        revoked.call("count", json!({})).await.expect(401);

        if let Some(id) = facts["misread"].as_str() {
            let page = Visitor::signed_in_as(&org)
                .await
                .get(&org.page(&format!("/policies/{id}")).await)
                .await;
            assert_contains(page.text, "is read as one name");
            let server = org.get("/servers").await.string("/items/0/id");
            assert!(org.grant(&server, id).await.call("secret", json!({})).await.ran());
        }
        let exports = ["calls", "activity"].map(|log| stack.dir.path().join(log));
        for (log, file) in ["calls", "activity"].iter().zip(&exports) {
            std::fs::write(file, org.get(&format!("/{log}/export")).await.text).unwrap();
        }
        for file in exports.iter().chain([&folder.join("calls.jsonl")]) {
            let (code, said) =
                command(&["audit", "verify", file.to_str().unwrap(), "--key", &fact("/signer")])
                    .await;
            assert_eq!(code, 0, "{said}");
        }
    }
}
