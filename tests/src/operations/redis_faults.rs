//! A Redis that evicts, that has no name, or that is rebuilt while another replica drains it.

use std::process::Command;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::RwLock;
use tokio::task::block_in_place;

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
        let verdict = if policy == "allkeys-lru" { "FAILED   Redis" } else { "warning  Redis" };
        assert_contains(stack.command(&["doctor"], &[]).await.1, verdict);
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

/// A way to Postgres that passes nothing on while the lock is held for writing. Gives its URL.
async fn stallable(url: &str, gate: Arc<RwLock<()>>) -> String {
    let (listener, mut url) =
        (TcpListener::bind("127.0.0.1:0").await.unwrap(), url::Url::parse(url).unwrap());
    let port = url.port().unwrap();
    url.set_port(Some(listener.local_addr().unwrap().port())).unwrap();
    tokio::spawn(async move {
        loop {
            let (mut from_near, mut to_near) = listener.accept().await.unwrap().0.into_split();
            let (mut from_far, mut to_far) =
                TcpStream::connect(("127.0.0.1", port)).await.unwrap().into_split();
            tokio::spawn(async move { tokio::io::copy(&mut from_far, &mut to_near).await });
            let (gate, mut chunk) = (gate.clone(), vec![0; 1 << 16]);
            tokio::spawn(async move {
                while let Ok(length @ 1..) = from_near.read(&mut chunk).await {
                    drop(gate.read().await);
                    let _ = to_far.write_all(&chunk[..length]).await;
                }
            });
        }
    });
    url.into()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_drain_that_races_a_recovery_logs_no_charge_that_goes_uncounted() {
    let (stack, gate) = (Stack::start(&[]), Arc::<RwLock<()>>::default());
    let url = stallable(&stack.setting("TOOLGATE_JOBS_DATABASE_URL"), gate.clone()).await;
    let _slow = block_in_place(|| {
        stack.replica("control-plane", &[("TOOLGATE_JOBS_DATABASE_URL", &url)]).ready()
    });
    let setup = Setup::on(&stack, limited(3), vec![tool("ok", "")]).await;
    let a_round_of_jobs = || tokio::time::sleep(Duration::from_millis(1200));
    a_round_of_jobs().await;

    // Only the slow replica sees this call's record, and only the other one rebuilds Redis.
    let stalled = gate.write().await;
    stack.control.process.signal(Signal::SIGSTOP);
    assert!(setup.proxy.call("ok", json!({})).await.ran());
    a_round_of_jobs().await;
    redis::cmd("FLUSHALL").exec_async(&mut stack.redis().await).await.unwrap();
    stack.control.process.signal(Signal::SIGCONT);
    a_round_of_jobs().await;
    drop(stalled);
    a_round_of_jobs().await;

    eventually("the limit", async || {
        (setup.proxy.call("ok", json!({})).await.decision()["code"] == "limit").then_some(())
    })
    .await;
    setup.org.get("/calls/export").await.expect(200);
    assert_eq!(setup.org.get("/calls?decision=allow").await.items().len(), 3);
}

/// A call changes too many rows for one batch to update.
async fn with_sums_that_wait(stack: &Stack) -> Setup {
    let limit = |n| json!({"counter": format!("c{n}"), "window": "month", "max": 3});
    let policy = json!({"default": "allow", "tools": {"ok": {"limits": Vec::from_iter((0..250).map(limit))}}});
    Setup::on(stack, policy, vec![tool("ok", "")]).await
}

#[tokio::test]
async fn sums_that_are_being_added_up_do_not_outlive_their_organization() {
    let stack = Stack::start(&[]);
    let Setup { org, proxy, .. } = &with_sums_that_wait(&stack).await;
    assert!(proxy.call("ok", json!({})).await.ran());
    org.calls("", 1).await;
    let connect = async || PgConnection::connect(&stack.superuser_url("toolgate")).await.unwrap();
    let until = async |condition: &'static str| {
        eventually(condition, async || {
            let holds = sqlx::query_scalar(condition).fetch_one(&mut connect().await).await;
            holds.is_ok_and(|holds: bool| holds).then_some(())
        })
        .await
    };
    let mut blocker = connect().await;
    let stall =
        "begin; update waiting_sums set at = '2000-01-01'; commit; begin; lock counter_totals";
    sqlx::raw_sql(stall).execute(&mut blocker).await.unwrap();
    until("select exists (select from pg_stat_activity where wait_event_type = 'Lock' and query like 'insert into counter_totals%')").await;

    let deleting = org.request(reqwest::Method::DELETE, "/organization");
    let (deleted, ()) = tokio::join!(send(deleting.json(&json!({"confirm": "Test"}))), async {
        until("select exists (select from pg_stat_activity where wait_event_type = 'Lock' and query like 'delete from log_heads%')").await;
        sqlx::raw_sql("commit").execute(&mut blocker).await.unwrap();
    });
    deleted.expect(204);
    until("select not exists (table counter_totals) and not exists (table waiting_sums)").await;
}

#[tokio::test]
async fn sums_that_wait_are_counted_once_by_a_recovery_and_by_the_overview() {
    let stack = Stack::start(&[]);
    let setup = with_sums_that_wait(&stack).await;
    for calls in 1..=2 {
        assert!(setup.proxy.call("ok", json!({})).await.ran());
        setup.org.calls("", calls).await;
    }
    let mut db = PgConnection::connect(&stack.superuser_url("toolgate")).await.unwrap();
    let waiting =
        sqlx::query_scalar::<_, i64>("select count(*) from waiting_sums").fetch_one(&mut db);
    assert_ne!(waiting.await.unwrap(), 0);

    redis::cmd("FLUSHALL").exec_async(&mut stack.redis().await).await.unwrap();
    eventually("the limit", async || {
        (setup.proxy.call("ok", json!({})).await.decision()["code"] == "limit").then_some(())
    })
    .await;
    assert_eq!(setup.upstream.take().len(), 3);
    setup.org.calls("decision=allow", 3).await;
    assert_eq!(setup.org.get("/overview").await["total"]["allow"], 3);
    assert!(
        setup.org.get(&format!("/grants/{}", setup.proxy.id)).await["last_used_at"].is_string()
    );
}
