//! Each dependency failing, under load.

use std::process::Command;
use std::time::Instant;

use redis::AsyncCommands;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::block_in_place;

use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn killing_a_gateway_the_control_plane_or_postgres_loses_no_call() {
    let mut stack = Stack::start(&[]);
    let setup = setup_on(&stack).await;
    let (load, mut db) =
        (Load::start(&setup.proxy), stack.postgres("TOOLGATE_JOBS_DATABASE_URL").await);
    for gateway in &mut stack.gateways {
        load.wait_for_more(40).await;
        gateway.restart(&stack.dir, Signal::SIGKILL, &[]);
    }

    // This holds a drainer after its inserts, and before its commit.
    sqlx::raw_sql("begin; select from drain_positions for update").execute(&mut db).await.unwrap();
    let waiting = "select exists (select from pg_locks where not granted)";
    eventually("a drainer to be midway", async || {
        sqlx::query_scalar::<_, bool>(waiting).fetch_one(&mut db).await.unwrap().then_some(())
    })
    .await;
    stack.control.restart(&stack.dir, Signal::SIGKILL, &[]);
    drop(db);
    let second = stack.replica("control-plane", &[]);
    load.wait_for_more(100).await;

    stack.stores.signal(Signal::SIGSTOP);
    signal_store(&stack, POSTGRES, Signal::SIGKILL);
    stack.control.process.stop(Signal::SIGKILL);
    second.process.signal(Signal::SIGSTOP);
    let fresh = stack.replica("gateway", &[]);
    assert!(setup.proxy.through(&fresh.url).call("ok", json!({"fresh": 1})).await.ran());
    load.wait_for_more(40).await;

    stack.stores.signal(Signal::SIGCONT);
    second.process.signal(Signal::SIGCONT);
    let second = second.ready();
    load.stop().await;
    assert_nothing_lost(&Setup { org: Org { control: second.url.clone(), ..setup.org }, ..setup })
        .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn with_redis_hung_or_down_calls_are_refused_and_service_returns_by_itself() {
    let stack = Stack::start(&[]);
    let setup = setup_on(&stack).await;
    let (load, unused) = (Load::start(&setup.proxy), setup.another_grant().await);
    for signal in [Signal::SIGSTOP, Signal::SIGKILL] {
        load.wait_for_more(40).await;
        stack.stores.signal(Signal::SIGSTOP);
        signal_store(&stack, REDIS, signal);
        for proxy in [&setup.proxy, &unused] {
            let asked = Instant::now();
            let answer = proxy.call("ok", json!({})).await;
            assert_eq!(answer.decision()["code"], "unavailable", "{}", answer.text);
            println!("after {signal}, refused in {:.1?}", asked.elapsed());
        }
        for replica in [&stack.gateways[0], &stack.control] {
            assert_contains(
                send(client().get(format!("{}/readyz", replica.url))).await.expect(503).text,
                "unavailable",
            );
        }
        if signal == Signal::SIGSTOP {
            signal_store(&stack, REDIS, Signal::SIGCONT);
        }
        stack.stores.signal(Signal::SIGCONT);
        let resumed = Instant::now();
        load.wait_for_more(1).await;
        println!("after {signal}, back in {:.1?}", resumed.elapsed());
    }
    block_in_place(|| stack.wait_until_ready());
    load.stop().await;
    assert_nothing_lost(&setup).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_call_waits_for_its_approval_again_once_redis_is_back() {
    let stack = Stack::start(&[]);
    let setup = Setup::on(&stack, needing_approval(json!({})), vec![tool("ok", "")]).await;
    let proxy = setup.proxy.through(&stack.gateways[0].url);
    let _streams = setup.upstream.streaming(|seen| seen.method == reqwest::Method::GET);
    let mut listening = Events::open(proxy.request(reqwest::Method::GET)).await;
    signal_store(&stack, REDIS, Signal::SIGSTOP);
    assert_eq!(listening.next().await, None);
    signal_store(&stack, REDIS, Signal::SIGCONT);
    block_in_place(|| stack.wait_until_ready());

    let approving = async {
        let pending = setup.org.pending().await;
        // Past the first few looks that a waiting call takes.
        tokio::time::sleep(Duration::from_secs(1)).await;
        setup.org.decide(&pending["id"], "approve").await.expect(200);
    };
    assert!(tokio::join!(proxy.call("ok", json!({})), approving).0.ran());
}

/// What must stay as it is: a spend, a revocation and a used approval.
struct Facts {
    spent: Setup,
    revoked: Proxy,
    approved: Setup,
}

impl Facts {
    /// None of it has happened yet, but the approval is given.
    async fn before(stack: &Stack) -> Self {
        let (spent, approved) = (
            Setup::on(stack, limited(4), vec![tool("ok", "")]).await,
            Setup::on(stack, needing_approval(json!({})), vec![tool("ok", "")]).await,
        );
        approved.proxy.call("ok", json!({})).await;
        approved.org.decide(&approved.org.pending().await["id"], "approve").await.expect(200);
        Self { revoked: spent.another_grant().await, spent, approved }
    }

    async fn happen(&self) {
        for proxy in [&self.spent.proxy; 4].into_iter().chain([&self.approved.proxy; 2]) {
            proxy.call("ok", json!({})).await;
        }
        self.spent.org.delete(&format!("/grants/{}", self.revoked.id)).await.expect(204);
        self.spent.org.calls("decision=allow", 4).await;
        self.approved.org.calls("decision=allow", 1).await;
        self.approved.org.pending().await;
    }

    async fn assert_they_hold(&self) {
        let settled = async |proxy: &Proxy| {
            eventually("a ruling", async || {
                Some(proxy.call("ok", json!({})).await)
                    .filter(|answer| answer.decision()["code"] != "unavailable")
            })
            .await
        };
        assert_eq!(settled(&self.spent.proxy).await.decision()["code"], "limit");
        assert_eq!(settled(&self.revoked).await.status, 401);
        assert_eq!(settled(&self.approved.proxy).await.decision()["code"], "approval_pending");
    }
}

#[tokio::test]
async fn an_old_copy_of_redis_is_noticed_and_brings_nothing_back() {
    let stack = Stack::start(&[("TOOLGATE_APPROVAL_HOLD_SECONDS", "0")]);
    let (facts, data) = (Facts::before(&stack).await, stack.dir.path().join("redis"));
    run(Command::new("sh").args(["-c", r#"cd "$0" && cp -Rp appendonly* .."#]).arg(&data)).await;
    let (mut redis, mut dumps) = (stack.redis().await, Vec::new());
    for key in redis.keys::<_, Vec<String>>("*").await.unwrap() {
        dumps.extend(
            redis::cmd("DUMP")
                .arg(&key)
                .query_async::<Option<Vec<u8>>>(&mut redis)
                .await
                .unwrap()
                .map(|dump| (key, dump)),
        );
    }
    facts.happen().await;

    for restarts in [false, true] {
        stack.control.process.signal(Signal::SIGSTOP);
        if restarts {
            signal_store(&stack, REDIS, Signal::SIGSTOP);
            run(Command::new("sh")
                .args(["-c", r#"cd "$0" && rm -r appendonly* && mv ../appendonly* ."#])
                .arg(&data))
            .await;
            signal_store(&stack, REDIS, Signal::SIGKILL);
            let client = redis::Client::open(stack.setting("TOOLGATE_REDIS_URL")).unwrap();
            eventually("the old copy to load", async || {
                client
                    .get_multiplexed_async_connection()
                    .await
                    .ok()?
                    .exists::<_, bool>("tg:{0}:ready")
                    .await
                    .ok()?
                    .then_some(())
            })
            .await;
        } else {
            let mut commands = redis::pipe();
            commands.atomic().cmd("FLUSHALL");
            dumps
                .iter()
                .for_each(|(key, dump)| _ = commands.cmd("RESTORE").arg(key).arg(0).arg(dump));
            commands.exec_async(&mut redis).await.unwrap();
            // As if a replica had served for a while, and had handed back.
            let rename = "for _, key in ipairs(redis.call('KEYS', '*:ready')) do redis.call('SET', key, (string.gsub(redis.call('GET', key), ARGV[1], ARGV[2]))) end";
            redis::cmd("EVAL")
                .arg(&[rename, "0", "^", "other"])
                .exec_async(&mut redis)
                .await
                .unwrap();
            for _ in &stack.gateways {
                assert_eq!(
                    facts.spent.proxy.call("ok", json!({})).await.decision()["code"],
                    "unavailable"
                );
            }
            redis::cmd("EVAL")
                .arg(&[rename, "0", "^other", ""])
                .exec_async(&mut redis)
                .await
                .unwrap();
        }
        for proxy in [&facts.spent.proxy, &facts.revoked, &facts.approved.proxy] {
            assert_eq!(proxy.call("ok", json!({})).await.decision()["code"], "unavailable");
        }
        stack.control.process.signal(Signal::SIGCONT);
        facts.assert_they_hold().await;
    }
}

/// A killed primary may take records with it that were neither drained nor replicated.
pub async fn fail_over_a_cluster() {
    let stack = Stack::start_on(Some(Cluster::start()), &[("TOOLGATE_APPROVAL_HOLD_SECONDS", "0")]);
    let (facts, mut setups) = (Facts::before(&stack).await, Vec::new());
    facts.happen().await;
    for _ in 0..6 {
        setups.push(setup_on(&stack).await);
    }
    let loads = Vec::from_iter(setups.iter().map(|setup| Load::start(&setup.proxy)));
    loads[0].wait_for_more(40).await;
    block_in_place(|| stack.cluster.iter().for_each(Cluster::fail_over));
    facts.assert_they_hold().await;
    for (load, setup) in loads.into_iter().zip(&setups) {
        load.wait_for_more(40).await;
        load.stop().await;
        assert_nothing_lost(setup).await;
    }
}

/// docker-compose.yml's topology and its nginx.conf, as plain processes.
#[tokio::test(flavor = "multi_thread")]
async fn a_rolling_restart_behind_the_load_balancer_fails_no_call() {
    let (mut stack, ports) = (Stack::start(&[]), [free_port(), free_port()]);
    let places = [
        ("gateway-1:8081", stack.gateways[0].address().to_owned()),
        ("gateway-2:8081", stack.gateways[1].address().to_owned()),
        ("control-plane:8080", stack.control.address().to_owned()),
    ];
    let listeners = [("listen 8080", ports[0]), ("listen 8081", ports[1])]
        .map(|(line, port)| (line, format!("listen 127.0.0.1:{port}")));
    let config = places.iter().chain(&listeners).fold(
        include_str!("../../../deploy/nginx.conf").replace(" resolve;", ";"),
        |text, (name, own)| text.replace(name, own),
    );
    let (_balancer, [site, gateway]) =
        (Nginx::start("1", &config), ports.map(|port| format!("http://127.0.0.1:{port}")));
    let mut setup = setup_on(&stack).await;
    (setup.org.control, setup.proxy) = (site, setup.proxy.through(&gateway));

    let (load, mut streams) =
        (Load::start(&setup.proxy), setup.upstream.streaming(|seen| seen.json["id"] == "slow"));
    let mut slow = Events::open(setup.proxy.posting(json!({"jsonrpc": "2.0", "id": "slow", "method": "tools/call", "params": {"name": "ok", "arguments": {"slow": 1}}}))).await;
    let stream = streams.recv().await.unwrap();
    tokio::spawn(async move {
        tokio::time::sleep(Duration::from_secs(8)).await;
        stream.send(format!("data: {}\n\n", json!({"jsonrpc": "2.0", "id": "slow", "result": {}})))
    });
    for index in [0, 1, 0, 1] {
        load.wait_for_more(60).await;
        block_in_place(|| stack.gateways[index].restart(&stack.dir, Signal::SIGTERM, &[]));
    }
    assert_eq!(slow.next().await.unwrap()["result"], json!({}));
    let tally = load.stop().await;
    assert_eq!(tally.ran.load(SeqCst), tally.sent.load(SeqCst));
    assert_nothing_lost(&setup).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_gateway_leaves_a_primary_that_has_become_a_replica() {
    let (stack, listener) = (Stack::start(&[]), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let setup = setup_on(&stack).await;
    let mut url: url::Url = stack.setting("TOOLGATE_REDIS_URL").parse().unwrap();
    let (primary, demoted, dir) = (url.port().unwrap(), free_port(), tempfile::tempdir().unwrap());
    let flags = format!("--bind 127.0.0.1 --port {demoted} --replicaof 127.0.0.1 {primary}");
    let mut replica = Command::new("redis-server");
    replica.args(flags.split(' ')).current_dir(&dir);
    replica.args(
        ["--requirepass", "--masterauth"].iter().flat_map(|flag| [flag, url.password().unwrap()]),
    );
    let _replica = Process::start(&mut replica).wait_for("Finished with success");

    // The address leads to the replica once, and from then on to the primary.
    url.set_port(Some(listener.local_addr().unwrap().port())).unwrap();
    tokio::spawn(async move {
        for port in std::iter::once(demoted).chain(std::iter::repeat(primary)) {
            let (mut near, _) = listener.accept().await.unwrap();
            let mut far = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
            tokio::spawn(async move { tokio::io::copy_bidirectional(&mut near, &mut far).await });
        }
    });
    let gateway = block_in_place(|| {
        stack.replica("gateway", &[("TOOLGATE_REDIS_URL", url.as_str())]).ready()
    });
    assert!(setup.proxy.through(&gateway.url).call("ok", json!({})).await.ran());
}
