//! What a few small requests can cost, and what a neighbour feels of them.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use reqwest::{Method, RequestBuilder};
use tokio::io::AsyncWriteExt;
use tokio::time::sleep;

use crate::harness::costly::*;
use crate::harness::*;
use crate::measure::{capped, cost, cpu_ms};

const LEAVES_AFTER: Duration = Duration::from_millis(300);
const NEIGHBOURS_CALLS: usize = 3000;

/// A request, sent this many times at once.
struct Abuse {
    name: &'static str,
    plane: &'static str,
    request: RequestBuilder,
    times: usize,
}

impl Abuse {
    async fn commit(&self) {
        join_all((0..self.times).map(async |_| {
            if let Ok(response) = self.request.try_clone().unwrap().send().await {
                let _ = response.bytes().await;
            }
        }))
        .await;
    }
}

/// One tenant, on replicas of its own.
struct Abuser {
    setup: Setup,
    control: Replica,
    gateway: Replica,
}

impl Abuser {
    async fn new() -> Self {
        let mut setup = Setup::new(slow_regexes()).await;
        let [control, gateway] = ["control-plane", "gateway"].map(capped);
        setup.org.control = control.url.clone();
        setup.proxy = setup.proxy.through(&gateway.url);
        setup.upstream.answer_with("tools/list", list(3, 3_000_000, tool_of_choices));
        Self { setup, control, gateway }
    }

    fn abuses(&self) -> Vec<Abuse> {
        let Setup { org, proxy, server, policy, .. } = &self.setup;
        let check = |document: Value| {
            org.request(Method::POST, "/policies/check").json(&json!({"document": document}))
        };
        let heavy = denying((0..300).map(|n| format!(r"\w{{200}}{n}")));
        let save = org
            .request(Method::PUT, &format!("/policies/{policy}"))
            .json(&json!({"document": format!("{}\n#{}", slow_regexes(), "x".repeat(2_000_000))}));
        let control = |name, request, times| Abuse { name, plane: "control-plane", request, times };
        let gateway = |name, request, times| Abuse { name, plane: "gateway", request, times };
        vec![
            control(
                r"A check of one regex, 781 KiB of `\w`",
                check(denying([r"\w".repeat(400_000)].into_iter())),
                1,
            ),
            control(
                "A check of 300 regexes that each compile to megabytes",
                check(heavy.clone()),
                1,
            ),
            control(
                "Sixteen of those, whose callers leave after 0.3 s",
                check(heavy).timeout(LEAVES_AFTER),
                16,
            ),
            control("Ten checks of 1.9 MiB at once", check(long_policy(1_990_000).into()), 10),
            control("Saving a policy of 2 MB that a grant uses", save, 1),
            control(
                "Refreshing a list of 3 MB of `enum`s",
                org.request(Method::POST, &format!("/servers/{server}/refresh")).json(&json!({})),
                1,
            ),
            gateway(
                "100 regexes such as `a[ab]{20}[c-z]{2}`, on 20 KB",
                proxy.posting(slow_call(20_000)),
                1,
            ),
            gateway(
                "The same on 4 MB, which runs out of time",
                proxy.posting(slow_call(4_000_000)),
                1,
            ),
            gateway(
                "The same, whose caller leaves after 0.3 s",
                proxy.posting(slow_call(4_000_000)).timeout(LEAVES_AFTER),
                1,
            ),
            gateway(
                "Eight lists of 3 MB of `enum`s at once",
                proxy.posting(request("tools/list", json!({}))),
                8,
            ),
        ]
    }

    /// Those whose cost is measured or tested elsewhere.
    async fn slower_abuses(&self) -> [Abuse; 3] {
        let org = &self.setup.org;
        let tools: Value = serde_json::from_str(&list(5000, 1_000_000, tool_of_prose)).unwrap();
        let server = org
            .post("/servers", json!({"name": "Many", "local": true, "tools": tools["tools"]}))
            .await
            .expect(201)
            .id();
        let recommended = org.get(&format!("/servers/{server}/recommended-policy")).await.json;
        let save = |document: Value| {
            org.request(Method::POST, "/policies")
                .json(&json!({"server_id": server, "name": "Unused", "document": document}))
        };
        let unused = save(format!("default: deny\n#{}", "x".repeat(2_000_000)).into());
        [unused, save(recommended), org.request(Method::GET, "/calls/export")]
            .map(|request| Abuse { name: "", plane: "control-plane", request, times: 1 })
    }

    /// Each is one byte short, and as long as a stranger's may be.
    async fn unfinished_bodies(&self) {
        let body = format!(
            "POST /signin HTTP/1.1\r\nhost: localhost\r\ncontent-length: 65536\r\n\r\n{}",
            "x".repeat(65_535)
        );
        let _open = join_all((0..40).map(async |_| {
            let mut stream = tokio::net::TcpStream::connect(self.control.address()).await.unwrap();
            stream.write_all(body.as_bytes()).await.unwrap();
            stream
        }))
        .await;
        sleep(Duration::from_secs(1)).await;
    }
}

#[tokio::test]
#[ignore = "a measurement"]
async fn each_alone() {
    for index in 0.. {
        let abuser = Abuser::new().await;
        let Some(abuse) = abuser.abuses().into_iter().nth(index) else {
            let spent = cost(&abuser.control, abuser.unfinished_bodies()).await;
            return println!("| Forty unfinished bodies to `/signin` | {spent} |");
        };
        let replica = if abuse.plane == "gateway" { &abuser.gateway } else { &abuser.control };
        // The second counts any work that outlives its caller.
        let work = async {
            abuse.commit().await;
            sleep(Duration::from_secs(1)).await;
        };
        println!("| {} | {} |", abuse.name, cost(replica, work).await);
    }
}

/// The median and the 99th percentile in milliseconds, from a thread that does nothing else.
fn latency(gateway: &str) -> tokio::task::JoinHandle<[f64; 2]> {
    let gateway = gateway.to_owned();
    let measuring = async move {
        let setup = Setup::new(limited(1_000_000)).await;
        let proxy = Proxy { client: reqwest::Client::new(), ..setup.proxy.through(&gateway) };
        let mut times = Vec::new();
        for _ in 0..NEIGHBOURS_CALLS {
            let started = Instant::now();
            assert!(proxy.call("ok", json!({})).await.ran());
            times.push(started.elapsed().as_secs_f64() * 1000.0);
            sleep(Duration::from_millis(2)).await;
        }
        times.sort_by(f64::total_cmp);
        [50, 99].map(|percent| times[NEIGHBOURS_CALLS * percent / 100])
    };
    let on_own_thread = || {
        tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap()
            .block_on(measuring)
    };
    tokio::task::spawn_blocking(on_own_thread)
}

#[tokio::test]
#[ignore = "a measurement"]
async fn all_at_once() {
    let abuser = Abuser::new().await;
    let abuses = Vec::from_iter(abuser.abuses().into_iter().chain(abuser.slower_abuses().await));
    let quiet = latency(&abuser.gateway.url).await.unwrap();
    let measuring = latency(&abuser.gateway.url);
    // This thread plays the abuser and its server, which would have machines of their own.
    let thread = std::fs::read_link("/proc/thread-self").unwrap();
    assert!(
        std::process::Command::new("renice")
            .args(["-n", "19", "-p"])
            .arg(thread.file_name().unwrap())
            .output()
            .unwrap()
            .status
            .success()
    );
    let repeating = join_all(abuses.iter().map(async |abuse| {
        loop {
            tokio::join!(abuse.commit(), sleep(Duration::from_secs(1)));
        }
    }));
    let unfinished = async {
        loop {
            abuser.unfinished_bodies().await;
        }
    };
    let spent = || cpu_ms(&abuser.control.process) + cpu_ms(&abuser.gateway.process);
    let before = (Instant::now(), spent());
    let disturbed = tokio::select! {
        disturbed = measuring => disturbed.unwrap(),
        _ = futures_util::future::join(repeating, unfinished) => panic!("the abuse has ended"),
    };
    let cores = (spent() - before.1) / 1000.0 / before.0.elapsed().as_secs_f64();
    println!("| Alone | {:.2} ms | {:.2} ms |", quiet[0], quiet[1]);
    println!(
        "| Beside all of them, with the planes on {cores:.1} cores | {:.2} ms | {:.2} ms |",
        disturbed[0], disturbed[1]
    );
    println!(
        "Peak memory: control plane {:.0} MiB, gateway {:.0} MiB",
        abuser.control.process.memory_mib("VmHWM"),
        abuser.gateway.process.memory_mib("VmHWM")
    );
}
