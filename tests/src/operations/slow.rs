//! What `scripts/test --full` adds.

use std::process::Command;

use futures_util::future::join_all;
use tokio::time::{Instant, sleep};

use super::*;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "slow"]
async fn a_cluster_fails_over_under_load() {
    super::faults::fail_over_a_cluster().await;
}

/// As when Compose makes a container anew. It needs nginx 1.27.3.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "slow"]
async fn the_load_balancer_follows_a_gateway_to_another_address() {
    let (stack, [site, front, behind]) = (stack(), [(); 3].map(|()| free_port()));
    let config = include_str!("../../../deploy/nginx.conf")
        .replace("127.0.0.11", dns::address())
        .replace(":8081", &format!(":{behind}"))
        .replace("control-plane:8080", stack.control.address())
        .replace("listen 8080", &format!("listen 127.0.0.1:{site}"))
        .replace("listen 8081", &format!("listen 127.0.0.1:{front}"));
    let (setup, mut balancer) = (setup_on(stack).await, None);
    let proxy = setup.proxy.through(&format!("http://127.0.0.1:{front}"));
    for address in ["127.0.0.1", "127.0.0.2"] {
        let mut gateway = toolgate();
        gateway.args(["gateway", "--listen", &format!("{address}:{behind}"), "--env-file"]);
        let _gateway = Process::start(gateway.arg(stack.dir.path().join("gateway.env")))
            .wait_for("is listening");
        for name in ["gateway-1", "gateway-2"] {
            dns::point(name, address.parse().unwrap());
        }
        balancer.get_or_insert_with(|| Nginx::start("1", &config));
        eventually(&format!("a call through {address}"), async || {
            proxy.call("ok", json!({})).await.ran().then_some(())
        })
        .await;
    }
}

#[tokio::test]
#[ignore = "slow"]
async fn schemathesis_finds_no_server_error_or_schema_violation() {
    // It makes up URLs, and none may be dialled.
    let stack = Stack::start(&[
        ("TOOLGATE_EGRESS_DENY", "0.0.0.0/0,::/0"),
        ("TOOLGATE_MAX_CATALOG_REQUESTS", "1000000"),
    ]);
    let org = stack.sign_up().await;
    let server = org
        .post(
            "/servers",
            json!({"name": "Local", "local": true, "tools": [tool("ok", "Gets a thing.")]}),
        )
        .await
        .expect(201)
        .id();
    let policy = org.policy(&server, limited(1)).await;
    let grant = org.grant(&server, &policy).await.id;
    // Made-up ids would only ever get 404.
    let real_ids = [("servers", &server), ("policies", &policy), ("grants", &grant)].map(|(list, id)| {
        format!(
            "[[operations]]\ninclude-name-regex = '^(GET|POST|PUT|PATCH) /api/v1/{list}/.id.'\nparameters = {{ 'path.id' = '{id}' }}\n"
        )
    });
    std::fs::write(stack.dir.path().join("schemathesis.toml"), real_ids.concat()).unwrap();
    let mut command = Command::new(repository().join("target/tools/schemathesis/bin/schemathesis"));
    command.args([
        "run",
        &format!("{}/api/v1/openapi.json", org.control),
        "--url",
        &org.control,
        "--header",
        &format!("Authorization: Bearer {}", org.key),
    ]);
    command.args(["--checks", "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"]);
    // These would end its own key.
    command.args([
        "--exclude-name-regex",
        "^DELETE /api/v1/(organization|api-keys|members)",
        "--max-examples",
        "25",
        "--seed",
        "1",
        "--generation-database",
        "none",
    ]);
    let output = tokio::process::Command::from(command)
        .current_dir(stack.dir.path())
        .output()
        .await
        .unwrap();
    let said = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{said}{}", String::from_utf8_lossy(&output.stderr));
    println!("{}", &said[said.rfind("SUMMARY").unwrap()..]);
}

/// The median memory in MiB and count of file descriptors of each, over a while.
async fn footprints(replicas: &[&Replica], until: Instant) -> Vec<[f64; 2]> {
    let mut samples = vec![[Vec::new(), Vec::new()]; replicas.len()];
    while Instant::now() < until {
        for (Replica { process, .. }, [memory, files]) in replicas.iter().zip(&mut samples) {
            memory.push(process.memory_mib("VmRSS"));
            files
                .push(std::fs::read_dir(format!("/proc/{}/fd", process.pid())).unwrap().count()
                    as f64);
        }
        sleep(Duration::from_millis(500)).await;
    }
    samples.into_iter().map(|pair| pair.map(median)).collect()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "slow"]
async fn a_soak_of_ten_minutes_leaks_nothing_and_logs_everything() {
    let stack = Stack::start(&[]);
    let (setup, began) = (setup_on(&stack).await, Instant::now());
    let (load, mut streams) = (
        Load::start(&setup.proxy),
        setup.upstream.streaming(|seen| seen.method == reqwest::Method::GET),
    );
    let (minute, mut arrived) = (|count: u64| began + Duration::from_secs(60 * count), Vec::new());
    let churn = async {
        for round in (0..).take_while(|_| Instant::now() < minute(10)) {
            let session = setup.proxy.initialize().await;
            let mut open = join_all((0..10).map(|_| {
                Events::open(
                    setup.proxy.request(reqwest::Method::GET).header("mcp-session-id", &session),
                )
            }))
            .await;
            let senders = Vec::from_iter(std::iter::from_fn(|| streams.try_recv().ok()));
            senders.iter().for_each(|stream| {
                stream
                    .send(format!(
                        "data: {}\n\n",
                        json!({"jsonrpc": "2.0", "method": "notifications/message"})
                    ))
                    .unwrap()
            });
            assert!(
                open[0].next().await.is_some()
                    && setup.proxy.list().await.ran()
                    && !setup.proxy.call("unlisted", json!({})).await.ran()
            );
            assert!(
                setup
                    .proxy
                    .call("ok", json!({format!("large{round}"): "x".repeat(100_000)}))
                    .await
                    .ran()
            );
            setup.edit(limited(1_000_000 + round)).await;
            arrived.extend(names_in(setup.upstream.take()));
            sleep(Duration::from_secs(2)).await;
        }
    };
    let (replicas, mut minutes) =
        ([&stack.gateways[0], &stack.gateways[1], &stack.control], Vec::new());
    let watch = async {
        for count in 1..=10 {
            minutes.push(footprints(&replicas, minute(count)).await);
            println!("minute {count}, MiB and descriptors: {:.1?}", minutes[count as usize - 1]);
        }
    };
    tokio::join!(churn, watch);
    let tally = load.stop().await;
    arrived.extend(names_in(setup.upstream.take()));
    println!("{} calls", arrived.len());
    assert_eq!(tally.ran.load(SeqCst), tally.sent.load(SeqCst));
    assert_logged_once(&setup.org, &arrived).await;
    assert!(
        minutes[1]
            .iter()
            .flatten()
            .zip(minutes[9].iter().flatten())
            .all(|(early, late)| *late <= early * 1.1)
    );
}
