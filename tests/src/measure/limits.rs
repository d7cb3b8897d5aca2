//! What input costs at a tenth of each limit, at the limit, and past it.

use std::fmt::Write;

use super::{cpu_ms, peak_mib};
use crate::harness::*;

const RUNS: usize = 5;

/// As many items as fit in this many bytes, between two ends.
fn fill(bytes: usize, [start, end]: [&str; 2], item: impl Fn(usize) -> String) -> String {
    let mut text = start.to_owned();
    for item in (0..).map(item) {
        if text.len() + item.len() + end.len() > bytes {
            break;
        }
        text += &item;
    }
    text + end
}

/// Prints a row: median CPU time, and growth of peak memory, of a fresh replica for each size.
async fn row(
    name: &str,
    plane: &'static str,
    limit: usize,
    make: impl Fn(usize) -> String,
    submit: impl AsyncFn(&str, &str) -> bool,
) {
    let mut line = format!("| {name} |");
    for size in [limit / 10, limit, limit + limit / 100] {
        let (replica, input) = (stack().replica(plane, &[]).ready(), make(size));
        assert!(submit(&replica.url, &make(limit / 1000)).await);
        let (before, mut times) = (peak_mib(&replica.process), Vec::new());
        let mut growth = None;
        for _ in 0..RUNS {
            let started = cpu_ms(&replica.process);
            assert_eq!(submit(&replica.url, &input).await, size <= limit, "{name} at {size}");
            times.push(cpu_ms(&replica.process) - started);
            growth.get_or_insert(peak_mib(&replica.process) - before);
        }
        times.sort_by(f64::total_cmp);
        write!(line, " {:.0} ms, {:.0} MiB |", times[RUNS / 2], growth.unwrap()).unwrap();
    }
    println!("{line}");
}

#[tokio::test]
#[ignore = "a measurement"]
async fn limits() {
    let rule = json!({"deny_if": [{"conditions": [{"path": "args.z", "op": "eq", "value": 1}]}]});
    let setup = Setup::new(json!({"default": "allow", "hide": ["t1"], "all_tools": rule})).await;
    let Setup { org, upstream, proxy, server, .. } = &setup;
    let start =
        r#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"ok","arguments":{"#;
    let call = async |url: &str, input: &str| {
        (proxy.through(url).post(input).await.ran(), upstream.take()).0
    };
    let text =
        |size| fill(size, [&format!(r#"{start}"a":""#), r#""}}}"#], |_| "some text\\n".repeat(10));
    row("A message of one string", "gateway", 8 << 20, text, call).await;
    let keys = |size| fill(size, [start, r#""a":0}}}"#], |n| format!(r#""k{n}":0,"#));
    row("A message of short keys", "gateway", 8 << 20, keys, call).await;

    let answer_with = |list: &str| {
        let list = list.to_owned();
        upstream.on(move |seen| {
            seen.is("tools/list")
                .then(|| reply(format!(r#"{{"id":{},"result":{list}}}"#, seen.json["id"])))
        });
    };
    let described =
        |n| format!("{},", tool(&format!("t{n}"), &"Gets a thing from somewhere. ".repeat(20)));
    let ends = [r#"{"tools":["#, r#"{"name":"last"}]}"#];
    let list = async |url: &str, input: &str| {
        answer_with(input);
        !proxy.through(url).list().await.text.contains(r#""error""#)
    };
    row(
        "A list of tools that are all new, which the gateway rates",
        "gateway",
        32 << 20,
        |size| fill(size - 20, ends, described),
        list,
    )
    .await;
    let at = |url: &str| Org { control: url.to_owned(), ..org.clone() };
    let refresh = async |url: &str, input: &str| {
        answer_with(input);
        at(url).post(&format!("/servers/{server}/refresh"), json!({})).await["status"] == "ok"
    };
    let tools = |count| [ends[0], &(1..count).map(described).collect::<String>(), ends[1]].concat();
    row("Discovering and rating tools", "control-plane", 5000, tools, refresh).await;

    let limited = |n| {
        format!(
            "  t{n}: {{rate_limit: 5/hour, require: [{{conditions: [{{path: args.a, op: lte, value: {n}}}]}}]}}\n"
        )
    };
    let check = async |url: &str, input: &str| {
        at(url).post("/policies/check", json!({"document": input})).await["valid"] == true
    };
    row(
        "A policy",
        "control-plane",
        2 << 20,
        |size| fill(size, ["default: deny\ntools:\n", ""], limited),
        check,
    )
    .await;
}
