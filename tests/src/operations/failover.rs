//! A Postgres standby and a Sentinel's replica taking over, under load.

use std::process::Command;
use std::time::Instant;

use tempfile::TempDir;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use super::*;

/// The address that follows the primary. Where a change is to `vanish`, open connections fall silent, and else they stay as they are.
async fn endpoint(mut primary: watch::Receiver<u16>, vanish: bool) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        while let Ok((mut near, _)) = listener.accept().await {
            let target = *primary.borrow_and_update();
            let mut moves = primary.clone();
            tokio::spawn(async move {
                let Ok(mut far) = TcpStream::connect(("127.0.0.1", target)).await else { return };
                near.set_nodelay(true).and(far.set_nodelay(true)).unwrap();
                tokio::select! {
                    _ = tokio::io::copy_bidirectional(&mut near, &mut far) => {}
                    _ = moves.changed(), if vanish => std::future::pending().await,
                }
            });
        }
    });
    port
}

async fn start_standby(stack: &Stack, dir: &TempDir, port: u16) -> Process {
    let url = stack.superuser_url("postgres");
    let mut db = PgConnection::connect(&url).await.unwrap();
    let finding =
        sqlx::query_scalar::<_, String>("select setting from pg_config where name = 'BINDIR'");
    let programs = finding.fetch_one(&mut db).await.unwrap();
    let program = |name: &str| unprivileged(stack, &format!("{programs}/{name}"), dir.path());
    let copied = program("pg_basebackup")
        .args(["-D", "data", "-R", "-c", "fast", "--no-sync", "-d", &url])
        .output()
        .unwrap();
    assert!(copied.status.success(), "{copied:?}");
    let flags = ["-D", "data", "-h", "127.0.0.1", "-k", "", "-N", "200", "-p", &port.to_string()];
    let standby = Process::start(program("postgres").args(flags)).wait_for("started streaming");
    execute(&url, "alter system set synchronous_standby_names = '*'\nselect pg_reload_conf()")
        .await;
    standby
}

#[tokio::test(flavor = "multi_thread")]
async fn a_standby_takes_over_from_a_primary_that_vanishes_or_turns_read_only() {
    for vanish in [true, false] {
        let (mut stack, dir, port) = (Stack::start(&[]), TempDir::new().unwrap(), free_port());
        let superuser = stack.superuser_url("postgres");
        let mut standby = start_standby(&stack, &dir, port).await;
        let (primary, followed) = watch::channel(port_of(&superuser));
        let shared = endpoint(followed, vanish).await;
        let urls = DATABASE_URLS.map(|name| (name, at_port(&stack.setting(name), shared)));
        move_planes(&mut stack, &urls.each_ref().map(|(name, url)| (*name, &**url)));
        let scraped = format!("127.0.0.1:{}", free_port());
        let mut watched = Vec::from_iter(urls.iter().map(|(name, url)| (*name, &**url)));
        watched.push(("TOOLGATE_METRICS_LISTEN", &scraped));
        tokio::task::block_in_place(|| {
            stack.control.restart(&stack.dir, Signal::SIGKILL, &watched)
        });
        let reports = async |is_well: bool| {
            eventually("readiness and the gauge to tell the truth", async || {
                let ready = send(client().get(format!("{}/readyz", stack.control.url))).await;
                let metrics = send(client().get(format!("http://{scraped}/metrics"))).await.text;
                let lags =
                    metrics.lines().filter(|line| line.starts_with("toolgate_log_lag_seconds"));
                let lag = lags
                    .filter_map(|line| line.rsplit(' ').next()?.parse().ok())
                    .reduce(f64::max)?;
                ([ready.status == 200, lag < 2.0] == [is_well; 2]).then_some(())
            })
            .await
        };
        reports(true).await;
        let setup = setup_on(&stack).await;
        let load = Load::start(&setup.proxy);
        load.wait_for_more(200).await;

        if !vanish {
            execute(
                &superuser,
                "alter system set default_transaction_read_only = on\nselect pg_reload_conf()",
            )
            .await;
            load.wait_for_more(200).await;
            reports(false).await;
        }
        primary.send_replace(port);
        execute(&at_port(&superuser, port), "select pg_promote()").await;
        let promoted = Instant::now();
        eventually("a change to be saved", async || {
            let saving = setup.org.post("/groups", json!({"name": new_address()}));
            (saving.await.status == 201).then_some(())
        })
        .await;
        load.wait_for_more(50).await;
        let tally = load.stop().await;
        assert_eq!(tally.ran.load(SeqCst), tally.sent.load(SeqCst));
        assert_nothing_lost(&setup).await;
        println!("the log was whole {:.1?} after the promotion", promoted.elapsed());
        reports(true).await;
        assert_verifies(&stack, &setup.org).await;
        standby.stop(Signal::SIGQUIT);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn calls_wait_for_a_slot_that_migrates_and_go_on_at_its_new_node() {
    let stack = Stack::start_on(Some(Cluster::start()), &[]);
    let setup = setup_on(&stack).await;
    let org: toolgate_core::ids::OrgId =
        setup.org.get("/me").await.string("/organization/id").parse().unwrap();
    let load = Load::start(&setup.proxy);
    load.wait_for_more(40).await;
    tokio::task::block_in_place(|| {
        stack.cluster.as_ref().unwrap().migrate_slot_of(&format!("tg:{{{}}}:ready", org.shard()))
    });
    load.wait_for_more(40).await;
    let tally = load.stop().await;
    assert_eq!(tally.ran.load(SeqCst), tally.sent.load(SeqCst));
    assert_nothing_lost(&setup).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn sentinel_names_a_new_primary_and_no_call_is_lost() {
    let (mut stack, dir) = (Stack::start(&[]), TempDir::new().unwrap());
    let [first, second, watcher] = [(); 3].map(|()| free_port());
    let start = |port: u16, lines: String, more: &[&str], ready: &str| {
        let file = dir.path().join(format!("{port}.conf"));
        std::fs::write(&file, format!("bind 127.0.0.1\nport {port}\n{lines}\n")).unwrap();
        Process::start(Command::new("redis-server").arg(file).args(more).current_dir(&dir))
            .wait_for(ready)
    };
    let primary = start(
        first,
        "requirepass own\nrepl-diskless-sync-delay 0".to_owned(),
        &[],
        "Ready to accept",
    );
    let _replica = start(
        second,
        format!("requirepass own\nmasterauth own\nreplicaof 127.0.0.1 {first}"),
        &[],
        "Finished with success",
    );
    let watching = format!(
        "sentinel monitor main 127.0.0.1 {first} 1\nsentinel auth-pass main own\nsentinel down-after-milliseconds main 3000"
    );
    let _sentinel = start(watcher, watching, &["--sentinel"], "+slave");

    let url = format!("redis://127.0.0.1:{watcher}");
    assert_contains(
        stack.command(&["doctor"], &[("TOOLGATE_REDIS_URL", &url)]).await.1,
        "TOOLGATE_REDIS_SENTINEL",
    );
    move_planes(
        &mut stack,
        &[
            ("TOOLGATE_REDIS_URL", &url.replace("//", "//default:own@")),
            ("TOOLGATE_REDIS_SENTINEL", "main"),
        ],
    );
    let setup = setup_on(&stack).await;
    let load = Load::start(&setup.proxy);
    load.wait_for_more(200).await;
    primary.signal(Signal::SIGKILL);
    let killed = Instant::now();
    load.wait_for_more(50).await;
    println!("calls ran again {:.1?} after the primary was killed", killed.elapsed());
    load.stop().await;
    assert_nothing_lost(&setup).await;
}
