//! A Redis that evicts, that has no name, or that is rebuilt while another replica drains it.

use std::process::Command;

use super::*;

#[tokio::test]
async fn a_redis_that_evicts_lets_no_call_past_a_limit() {
    for policy in ["volatile-lru", "allkeys-lru"] {
        let stack = Stack::start(&[]);
        let (setup, mut redis) =
            (Setup::on(&stack, limited(3), vec![tool("ok", "")]).await, stack.redis().await);
        for round in 1..=3 {
            eventually("a ruling", async || {
                (setup.proxy.call("ok", json!({})).await.decision()["code"] == "limit")
                    .then_some(())
            })
            .await;
            assert_eq!(setup.upstream.take().len(), if round == 1 { 3 } else { 0 }, "{policy}");
            setup.org.calls("decision=allow", 3).await;
            for setting in [["maxmemory-policy", policy], ["maxmemory", "1"], ["maxmemory", "0"]] {
                redis::cmd("CONFIG").arg("SET").arg(&setting).exec_async(&mut redis).await.unwrap();
            }
        }
        if policy == "allkeys-lru" {
            eventually("a line in the log", async || {
                stack.control.process.output().contains("evict").then_some(())
            })
            .await;
        }
    }
}

#[tokio::test]
async fn a_redis_that_gives_no_run_id_is_refused() {
    let (port, dir) = (free_port().to_string(), tempfile::tempdir().unwrap());
    let mut redis = Command::new("redis-server");
    redis.args(["--bind", "127.0.0.1", "--port", &port, "--rename-command", "INFO", ""]);
    let _redis = Process::start(redis.current_dir(&dir)).wait_for("Ready to accept");
    for plane in ["gateway", "control-plane"] {
        let mut command = toolgate();
        command.args([
            plane,
            "--listen",
            "127.0.0.1:0",
            "--redis-url",
            &format!("redis://127.0.0.1:{port}"),
            "--env-file",
        ]);
        let mut process =
            Process::start(command.arg(stack().dir.path().join(format!("{plane}.env"))));
        eventually("the reason", async || process.output().contains("no `run_id`").then_some(()))
            .await;
        assert_eq!(process.wait().code(), Some(1));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn charges_that_are_being_drained_when_redis_is_rebuilt_still_count() {
    let stack = Stack::start(&[]);
    let _second = stack.replica("control-plane", &[]).ready();
    let setup = Setup::on(&stack, limited(3), vec![tool("ok", "")]).await;
    let mut db = stack.postgres("TOOLGATE_JOBS_DATABASE_URL").await;
    let mut watcher = stack.postgres("TOOLGATE_JOBS_DATABASE_URL").await;
    setup.proxy.call("secret", json!({})).await;
    setup.org.calls("", 1).await;

    // This holds a drainer between reading the record and storing it.
    sqlx::raw_sql("begin; select from drain_positions for update").execute(&mut db).await.unwrap();
    assert!(setup.proxy.call("ok", json!({})).await.ran());
    let waiting = "select exists (select from pg_locks where not granted)";
    eventually("a drainer to be midway", async || {
        sqlx::query_scalar::<_, bool>(waiting).fetch_one(&mut watcher).await.unwrap().then_some(())
    })
    .await;
    redis::cmd("FLUSHALL").exec_async(&mut stack.redis().await).await.unwrap();
    tokio::time::sleep(Duration::from_secs(3)).await;
    drop(db);
    eventually("the limit", async || {
        (setup.proxy.call("ok", json!({})).await.decision()["code"] == "limit").then_some(())
    })
    .await;
    assert_eq!(setup.upstream.take().len(), 3);
}
