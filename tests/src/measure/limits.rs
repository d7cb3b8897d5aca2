//! What the costliest input costs at a tenth of each limit, at the limit, and past it.

mod abuse;

use super::{capped, cost};
use crate::harness::costly::*;
use crate::harness::*;

const CONTROL: &str = "control-plane";
const CALL: &str =
    r#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"ok","arguments":{"#;

/// Prints a row. Each size has a fresh replica and a fresh organization. `submit` gives whether the input was taken.
async fn row(
    name: &str,
    plane: &'static str,
    limit: usize,
    make: impl Fn(usize) -> String,
    submit: impl AsyncFn(&Setup, String) -> bool,
) {
    let mut cells = Vec::new();
    for size in [limit / 10, limit, limit + limit / 100] {
        let mut setup = Setup::new(denying([r"\bforbidden\b".to_owned()].into_iter())).await;
        let replica = capped(plane);
        match plane {
            CONTROL => setup.org.control = replica.url.clone(),
            _ => setup.proxy = setup.proxy.through(&replica.url),
        }
        let input = make(size);
        cells.push(
            cost(&replica, async {
                assert_eq!(submit(&setup, input).await, size <= limit, "{name} at {size}")
            })
            .await,
        );
    }
    println!("| {name} | {} |", cells.join(" | "));
}

async fn control_plane_rows() {
    let check = async |setup: &Setup, input: String| {
        setup.org.post("/policies/check", json!({"document": input})).await["valid"] == true
    };
    row("A policy of rules, 2 MiB", CONTROL, 2 << 20, long_policy, check).await;
    let ends = [
        "{default: deny, all_tools: {require: [{conditions: [{path: args.a, op: in, value: [",
        "0]}]}]}}",
    ];
    row(
        "A policy that is one list, 262,144 values",
        CONTROL,
        262_144,
        |count| [ends[0], &"123456,".repeat(count - 3), ends[1]].concat(),
        check,
    )
    .await;
    let classes =
        |count| denying([format!("(?i){}", r"\pL".repeat(count))].into_iter()).to_string();
    row("A regex of Unicode classes, 256 of them", CONTROL, 256, classes, check).await;

    let register = async |setup: &Setup, input: String| {
        setup.upstream.answer_with("tools/list", input);
        let registering = setup
            .org
            .request(reqwest::Method::POST, "/servers")
            .json(&json!({"name": "Long", "url": setup.upstream.url}));
        registering.send().await.unwrap().text().await.unwrap().contains(r#""status":"ok""#)
    };
    row(
        "Registering a list of prose, 32 MiB",
        CONTROL,
        32 << 20,
        |size| list(size.min(32 << 20) / 6711, size - 9999, tool_of_prose),
        register,
    )
    .await;
    row(
        "Registering a list of `enum`s, 32 MiB",
        CONTROL,
        32 << 20,
        |size| list(size.div_ceil(1 << 20), size - 9999, tool_of_choices),
        register,
    )
    .await;
    let protect = async |setup: &Setup, input: String| {
        setup.upstream.answer_with("tools/list", input);
        let server = setup.org.register(&setup.upstream.url).await;
        let recommended =
            setup.org.get(&format!("/servers/{}/recommended-policy", server.id())).await.json;
        let page = setup
            .org
            .page(&format!("/policies/{}", setup.org.policy(&server.id(), recommended).await))
            .await;
        let at_home = Org { control: stack().control.url.clone(), ..setup.org.clone() };
        Visitor::signed_in_as(&at_home)
            .await
            .get(&format!("{}{page}", setup.org.control))
            .await
            .expect(200);
        server["status"] == "ok"
    };
    row(
        "Registering 5,000 tools, saving their recommended policy and opening its page",
        CONTROL,
        5000,
        |count| list(count, count * 200, tool_of_prose),
        protect,
    )
    .await;
}

async fn gateway_rows() {
    let status_and_start = async |request: reqwest::RequestBuilder| {
        let response = request.send().await.unwrap();
        response.status() == 200
            && !response
                .text()
                .await
                .unwrap()
                .chars()
                .take(40)
                .collect::<String>()
                .contains(r#""error""#)
    };
    let call =
        async |setup: &Setup, input: String| status_and_start(setup.proxy.posting(input)).await;
    let text = |size| {
        fill(size, [&format!(r#"{CALL}"text":""#), r#""}}}"#], |_| "some text\\n".repeat(10))
    };
    row("A message of one string, 8 MiB", "gateway", 8 << 20, text, call).await;
    let keys = |size| fill(size, [CALL, r#""text":""}}}"#], |n| format!(r#""k{n}":0,"#));
    row("A message of short keys, 8 MiB", "gateway", 8 << 20, keys, call).await;

    let listing = async |setup: &Setup, input: String| {
        setup.upstream.answer_with("tools/list", input);
        status_and_start(setup.proxy.posting(request("tools/list", json!({})))).await
    };
    let keyed = |size: usize| fill(size - 99, ["{", r#""tools":[]}"#], |n| format!(r#""k{n}":0,"#));
    row("A reply of short keys, 32 MiB", "gateway", 32 << 20, keyed, listing).await;
    row(
        "A list of new tools in prose, 32 MiB",
        "gateway",
        32 << 20,
        |size| list(size.min(32 << 20) / 6711, size - 9999, tool_of_prose),
        listing,
    )
    .await;
    row(
        "A list of new tools with `enum`s, 32 MiB",
        "gateway",
        32 << 20,
        |size| list(size.div_ceil(1 << 20), size - 9999, tool_of_choices),
        listing,
    )
    .await;
}

#[tokio::test]
#[ignore = "a measurement"]
async fn sizes() {
    control_plane_rows().await;
    gateway_rows().await;
}
