//! `scripts/bench`.

mod floor;
mod load;
mod rig;
mod streams;

use std::process::Command;

use sqlx::{Connection, PgConnection};
use tokio::net::TcpListener;

use self::floor::start_floors;
use self::load::{Run, SMALL, Shape, Target, family, middle, setting};
use self::rig::{Rig, UPSTREAM, start_upstream};
use crate::harness::*;

const LARGE: Shape = Shape { bytes: 1_000_000, ..SMALL };
const LONE: Shape = Shape { connections: 1, is_on_one_core: true, ..SMALL };

/// Each target's runs, and then Toolgate's. A first round warms them up.
async fn rounds(others: &[Target], rig: &Rig, shape: Shape) -> Vec<Vec<Run>> {
    let mut all = vec![Vec::new(); others.len() + 1];
    for _ in 0..=setting("ROUNDS", 5) {
        for (target, runs) in others.iter().zip(&mut all) {
            runs.push(target.load(shape).await);
        }
        all[others.len()].push(rig.load(shape).await);
    }
    all.into_iter().map(|runs| runs[1..].to_vec()).collect()
}

/// As a plain keep-alive proxy.
fn start_nginx() -> (Nginx, Target) {
    let port = free_port();
    let proxying = format!(
        "keepalive_requests 100000000; client_max_body_size 8m; client_body_buffer_size 2m;
         upstream server {{ server {UPSTREAM}; keepalive 64; keepalive_requests 100000000; }}
         server {{ listen 127.0.0.1:{port}; location / {{ proxy_pass http://server; proxy_http_version 1.1; proxy_set_header Connection ''; }} }}"
    );
    let nginx = Nginx::start("auto", &proxying);
    let target =
        Target::at(&format!("http://127.0.0.1:{port}/mcp"), "none", Some(nginx.process.pid()));
    (nginx, target)
}

#[tokio::test]
#[ignore = "a measurement"]
async fn tenants() {
    let (_upstream, (_nginx, yardstick)) = (start_upstream(), start_nginx());
    let mut rig = Rig::start().await;
    for _ in 0..setting("ORGANIZATIONS", 1000) {
        rig.add(10, 0).await;
    }
    // Tokens are random. In order, an organization's calls would come together and share their work in Redis.
    rig.target.routes.sort_by_key(|route| route.split(' ').nth(1).map(str::to_owned));
    // As long as sums wait, so that adding them up has its usual share.
    let shape = Shape { length: 6, ..SMALL };
    let [nginx, own] = &rounds(std::slice::from_ref(&yardstick), &rig, shape).await[..] else {
        unreachable!()
    };
    let (floor, gateway) = (middle(nginx, |run| run.cpu_us), middle(own, |run| run.cpu_us));
    println!(
        "nginx: {floor:.1} µs\nThe gateway: {gateway:.1} µs ({:.1}x), at {:.0} calls a second",
        gateway / floor,
        middle(own, |run| run.per_second)
    );
    print_whole(own, floor);
    floor::print_least(&rig, &yardstick, SMALL).await;
}

fn print_whole(runs: &[Run], nginx_us: f64) {
    let whole = middle(runs, Run::whole_cpu_us);
    println!(
        "With Redis, the control plane and Postgres: {whole:.1} µs ({:.1}x)",
        whole / nginx_us
    );
    println!(
        "Those three: {:.1?} µs",
        [0, 1, 2].map(|part| middle(runs, |run| run.behind_cpu_us[part]))
    );
    println!("Disk for a call: {:.0} bytes", middle(runs, |run| run.disk_bytes));
    println!(
        "The log's longest lag: {:.1} s",
        runs.iter().map(|run| run.lag_seconds).fold(0.0, f64::max)
    );
}

#[tokio::test]
#[ignore = "a measurement"]
async fn compare() {
    let of_peer = |name: &str| std::env::var(format!("TOOLGATE_BENCH_PEER{name}")).ok();
    let peer = of_peer("").map(|url| {
        Target::at(
            &url,
            &of_peer("_TOKEN").unwrap_or("none".to_owned()),
            of_peer("_PID").map(|pid| pid.parse().unwrap()),
        )
    });
    let mut rig = Rig::start().await;
    if let (_running, floors) = start_floors(&rig.stack)
        && let Some(bare) = floors.first()
    {
        let (streams, kib) =
            streams::hold_open(bare, TcpListener::bind(UPSTREAM).await.unwrap()).await;
        println!("Each of the bare proxy's {streams} idle streams: {kib:.1} KiB");
    }
    let (upstream, (_nginx, yardstick)) = (start_upstream(), start_nginx());
    let (_floors, floors) = start_floors(&rig.stack);
    rig.add(1, 0).await;
    let mut names = vec!["Direct", "nginx"];
    names.extend(floor::NAMES.iter().take(floors.len()));
    names.extend(peer.as_ref().map(|_| "Peer").into_iter().chain(["Toolgate"]));
    let mut others = vec![Target::at(&format!("http://{UPSTREAM}/mcp"), "none", None), yardstick];
    others.extend(floors.into_iter().chain(peer));

    let small = rounds(&others, &rig, SMALL).await;
    let memory = rig.stack.gateways[0].process.memory_mib("VmHWM");
    let large = rounds(&others, &rig, LARGE).await;
    let (streams, kib) = streams::idle_streams(&rig.stack).await;
    let everyone = others
        .iter()
        .filter_map(|target| target.pid)
        .chain(rig.processes())
        .chain([upstream.process.pid(), std::process::id()]);
    for pid in everyone.flat_map(family) {
        Command::new("taskset").args(["-acp", "0", &pid.to_string()]).output().unwrap();
    }
    // These size their threads by the cores that they start with.
    let (_floors, floors) = start_floors(&rig.stack);
    others.splice(2..2 + floors.len(), floors);
    rig.stack.gateways[0].restart(&rig.stack.dir, nix::sys::signal::Signal::SIGTERM, &[]);
    rig.target.pid = Some(rig.stack.gateways[0].process.pid());
    let lone = rounds(&others, &rig, LONE).await;

    let cpu = |index: usize| middle(&small[index], |run| run.cpu_us);
    let added = |index: usize| {
        middle(&lone[index], |run| run.latency_us) - middle(&lone[0], |run| run.latency_us)
    };
    let rate = |runs: &[Vec<Run>], index: usize| middle(&runs[index], |run| run.per_second);
    println!(
        "| | Calls a second | CPU a call | Latency added | 1 MB calls a second |\n|---|---|---|---|---|"
    );
    println!("| Direct | {:.0} | | | {:.0} |", rate(&small, 0), rate(&large, 0));
    for (index, name) in names.into_iter().enumerate().skip(1) {
        let [of_cpu, of_latency, of_large] =
            [cpu(index) / cpu(1), added(index) / added(1), rate(&large, index) / rate(&large, 1)];
        println!(
            "| {name} | {:.0} | {:.1} µs ({of_cpu:.1}x) | {:.0} µs ({of_latency:.1}x) | {:.0} ({of_large:.2}x) |",
            rate(&small, index),
            cpu(index),
            added(index),
            rate(&large, index)
        );
    }
    print_whole(&small[others.len()], cpu(1));
    println!(
        "The gateway's peak memory: {memory:.0} MiB\nEach of {streams} idle streams: {kib:.1} KiB"
    );
}

/// Into today's partitions, whose indexes every new call then goes into. They are built afterwards, which is far quicker.
async fn store_calls(stack: &Stack, calls: usize) {
    let mut db = PgConnection::connect(&stack.superuser_url("toolgate")).await.unwrap();
    let script = format!(
        r#"set timezone = 'UTC'; set maintenance_work_mem = '1GB';
        do $$ declare day text := to_char(current_date, 'YYYYMMDD'); begin
            execute format('drop table calls_%1$s; create table calls_%1$s (like calls)', day);
            insert into call_shapes (org_id, shape_id, day, grant_id, server_id, method, tool, decision, is_shadow, is_covered)
            select org_id, 0, current_date, id, server_id, 'tools/call', 'create_refund', 'allow', false, false from grants;
            execute format($q$insert into calls_%s (at, seq, shape_id, org_id, id, duration_us, outcome_after_ms, outcome_after_seq, status, outcome, hash)
                select current_date + (now() - current_date) * (n::float8 / {calls}), -2 * n, 0, org_id, lpad(to_hex(n), 32, '0')::uuid, 900, 1, 1, 200, 'ok', sha256('')
                from grants, (select generate_series(1, {calls}) n) numbers$q$, day);
            execute format('alter table calls attach partition calls_%s for values from (%L) to (%L)', day, current_date, current_date + 1);
        end $$"#
    );
    for sql in [&*script, "vacuum analyze", "checkpoint"] {
        sqlx::raw_sql(sqlx::AssertSqlSafe(sql)).execute(&mut db).await.unwrap();
    }
}

/// Starts the plain case, and a table of others against it.
async fn plain_case() -> Rig {
    let mut small = Rig::start().await;
    small.add(1, 0).await;
    println!(
        "| Case | Gateway | Redis | Control plane | Postgres | In all |\n|---|---|---|---|---|---|"
    );
    small
}

async fn print_against(small: &Rig, name: &str, large: &Rig, target: &Target) {
    let mut runs = [Vec::new(), Vec::new()];
    for _ in 0..=setting("ROUNDS", 5) {
        runs[0].push(small.load(SMALL).await);
        runs[1].push(large.load_on(target, SMALL).await);
    }
    let figures: [fn(&Run) -> f64; 5] = [
        |run| run.cpu_us,
        |run| run.behind_cpu_us[0],
        |run| run.behind_cpu_us[1],
        |run| run.behind_cpu_us[2],
        Run::whole_cpu_us,
    ];
    // Each round is set against its own pair, since the machine's speed drifts.
    let against_small = figures.map(|figure| {
        let ratios = runs[0]
            .iter()
            .zip(&runs[1])
            .skip(1)
            .map(|(small, large)| figure(large) / figure(small));
        format!("{:+.0}%", (median(ratios.collect()) - 1.0) * 100.0)
    });
    println!("| {name} | {} |", against_small.join(" | "));
}

#[tokio::test]
#[ignore = "a measurement"]
async fn marks() {
    let (_upstream, plain, mut marking) =
        (start_upstream(), plain_case().await, Rig::start().await);
    let has = |name: &str| json!({"path": format!("marks.{name}"), "op": "exists", "value": true});
    marking.all_tools = json!({"marks": ["private"], "approve_if": [{"conditions": [has("private"), has("untrusted")]}]});
    marking.add(1, 0).await;
    print_against(&plain, "Each call sets a mark and reads two", &marking, &marking.target).await;
}

#[tokio::test]
#[ignore = "a measurement"]
async fn toolbox() {
    // One stack takes all three cases, since two that are alike can differ by more than these do.
    let (_upstream, mut rig) = (start_upstream(), Rig::start().await);
    let Setup { org, server, policy, .. } = rig.add(1, 0).await;
    org.patch(&format!("/servers/{server}"), json!({"url": format!("http://{UPSTREAM}/member")}))
        .await
        .expect(200);
    let through = |proxy: &Proxy, tool| Target {
        tool,
        ..Target::at(
            &format!("{}/mcp/{}", rig.target.origin, proxy.id),
            &proxy.token,
            rig.target.pid,
        )
    };
    let member = json!({"server_id": server, "policy_id": policy, "prefix": "pay"});
    let toolbox = org.post("/toolboxes", json!({"name": "One", "servers": [member]})).await.id();
    let proxy =
        crate::toolboxes::grant_under(&org, &toolbox, json!({"default": "allow"}), json!({})).await;
    assert_contains(proxy.call("pay_create_refund", json!({"amount": 1})).await.text, "refunded");
    print_against(&rig, "Through a toolbox", &rig, &through(&proxy, "pay_create_refund")).await;

    let tools = ["read_email", "send_email"].map(|name| tool(name, "For the user's mailbox."));
    let Setup { org, server, .. } =
        Setup::on(&rig.stack, json!({"default": "allow"}), tools.into()).await;
    org.patch(&format!("/servers/{server}"), json!({"url": format!("http://{UPSTREAM}/long")}))
        .await
        .expect(200);
    let preset = format!("/servers/{server}/recommended-policy?preset=everyday");
    let policy = org.policy(&server, org.get(&preset).await.expect(200).json).await;
    let toolbox = org.post("/toolboxes", json!({"name": "Mail", "servers": [{"server_id": server, "policy_id": policy, "prefix": "mail"}]}),
        )
        .await
        .id();
    let everyday =
        org.get(&format!("/toolboxes/{toolbox}/recommended-policy")).await.expect(200).json;
    assert_contains(org.get(&preset).await.text, "redact");
    let proxy = crate::toolboxes::grant_under(&org, &toolbox, everyday, json!({})).await;
    assert_contains(proxy.call("mail_read_email", json!({})).await.text, "in full");
    assert_eq!(org.calls("", 1).await[0]["marks"], json!(["private", "untrusted"]));
    let name = "Through a toolbox under `everyday`, with marks and a 4 KB result";
    print_against(&rig, name, &rig, &through(&proxy, "mail_read_email")).await;
}

#[tokio::test]
#[ignore = "a measurement"]
async fn scale() {
    let (_upstream, small) = (start_upstream(), plain_case().await);
    for (name, other_tools, stored) in
        [("A policy of 1,000 tools", 999, 0), ("10 million stored calls", 0, 10_000_000)]
    {
        let mut large = Rig::start().await;
        large.add(1, other_tools).await;
        if stored > 0 {
            store_calls(&large.stack, stored).await;
        }
        print_against(&small, name, &large, &large.target).await;
    }
}
