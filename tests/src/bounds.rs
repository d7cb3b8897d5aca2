//! No request, and no tenant, can take the service from the others.

use std::collections::HashMap;

use futures_util::StreamExt;
use reqwest::Method;
use tokio::task::JoinSet;
use toolgate_core::ids::OrgId;
use url::form_urlencoded;

use crate::harness::costly::*;
use crate::harness::*;

fn threads_for_one_tenant() -> usize {
    std::thread::available_parallelism().unwrap().get().div_ceil(2)
}

#[tokio::test]
async fn a_regex_or_a_definition_past_its_limit_is_refused_by_name() {
    let Setup { org, upstream, proxy, .. } = Setup::hiding_secret().await;
    for (repeats, limit) in [(400_000, "limit of 64 KiB"), (257, "limit of 256 Unicode classes")] {
        let checked = org
            .post(
                "/policies/check",
                json!({"document": denying([r"\w".repeat(repeats)].into_iter())}),
            )
            .await;
        assert_contains(&checked["diagnostics"][0]["message"], limit);
    }
    let values = json!({"document": format!("[{}]", "1,".repeat(262_145))});
    assert_contains(
        org.post("/policies/check", values).await.text,
        "limit of 262144 lines and commas",
    );
    upstream.answer_with("tools/list", list(1, 3 << 20, tool_of_choices));
    assert!(proxy.list().await.tool_names().is_empty());
    assert_contains(&org.register(&upstream.url).await["warnings"], "limit of 1 MiB");
    upstream.answer_with("tools/list", list(5001, 1 << 20, tool_of_prose));
    assert_contains(&proxy.list().await["error"]["message"], "limit of 5000 tools");
    assert_contains(&org.register(&upstream.url).await["status"], "limit of 5000 tools");
}

#[tokio::test]
async fn a_decision_that_runs_out_of_time_refuses_the_call_and_says_so() {
    let setup = Setup::new(slow_regexes()).await;
    let refused = setup.proxy.post(slow_call(4 << 20)).await;
    assert_contains(&refused.text, "ran out of time: the limit is 2 s");
    assert_eq!(setup.org.calls("decision=deny", 1).await[0]["id"], refused.decision()["call_id"]);
    setup.upstream.assert_untouched();
    assert!(setup.proxy.post(slow_call(30)).await.ran());
}

#[tokio::test]
async fn a_tenants_costly_work_has_few_threads_and_ends_when_its_callers_leave() {
    let setup = Setup::new(slow_regexes()).await;
    let gateway =
        stack().replica("gateway", &[("TOOLGATE_DECISION_TIMEOUT_SECONDS", "3600")]).ready();
    let proxy = setup.proxy.through(&gateway.url);
    assert!(proxy.post(slow_call(30)).await.ran());
    let mut callers = JoinSet::new();
    let call = slow_call(4 << 20);
    for _ in 0..8 {
        callers.spawn(proxy.posting(&call).send());
    }
    eventually("the work to begin", async || (gateway.process.costly_threads() > 0).then_some(()))
        .await;
    let neighbour = Setup::hiding_secret().await;
    assert!(neighbour.proxy.through(&gateway.url).post(slow_call(1 << 20)).await.ran());
    let has_threads = async |most: usize| (gateway.process.costly_threads() <= most).then_some(());
    eventually("only the tenant's threads to be left", async || {
        has_threads(threads_for_one_tenant()).await
    })
    .await;
    assert!(callers.try_join_next().is_none());
    callers.shutdown().await;
    eventually("the work to end", async || has_threads(0).await).await;
    setup.org.calls("", 1).await;
}

/// Ten times as long in every string that isn't an id.
fn inflated(body: &Value) -> Value {
    match body {
        Value::String(text) if !text.starts_with('{') => text.repeat(10).into(),
        Value::Array(items) => items.iter().map(inflated).collect(),
        Value::Object(members) => {
            members.iter().map(|(key, value)| (key.clone(), inflated(value))).collect()
        }
        other => other.clone(),
    }
}

async fn in_own_organization(org: &Org) -> reqwest::header::HeaderMap {
    let id = org.get("/me").await.string("/organization/id");
    [("toolgate-organization".parse().unwrap(), id.parse().unwrap())].into_iter().collect()
}

/// Declares the body and never sends it.
async fn assert_refused_unread(
    site: &str,
    method: &str,
    path: &str,
    credential: &str,
    limit: usize,
) {
    let head = format!(
        "{method} {path} HTTP/1.1\r\nhost: localhost\r\n{credential}content-length: {}\r\n\r\n",
        limit + 1
    );
    let answer = exchange(site, &head).await;
    assert!(answer.starts_with("HTTP/1.1 413"), "{method} {path}: {answer}");
}

#[tokio::test]
async fn every_route_takes_ten_times_its_usual_body_and_refuses_one_past_its_limit_unread() {
    let world = World::new().await;
    let org = world.setup.org.signed_in().await;
    let org = Org {
        client: reqwest::Client::builder()
            .no_proxy()
            .default_headers(in_own_organization(&org).await)
            .build()
            .unwrap(),
        ..org
    };
    let site = &org.control;
    let routes = api_routes();
    let with_body = routes.iter().filter(|route| {
        matches!(&*route.method, "POST" | "PUT" | "PATCH") || route.query_or_body.starts_with('{')
    });
    for route in with_body {
        let path = world.fill(&route.path);
        let may_be_long = matches!(&*path, "/servers" | "/organization/baseline")
            || path.starts_with("/policies");
        let limit = if may_be_long { 8 << 20 } else { 1 << 20 };
        let bearer = format!("authorization: Bearer {}\r\n", org.key);
        for (credential, limit) in [("", 64 << 10), (&*bearer, limit)] {
            assert_refused_unread(
                site,
                &route.method,
                &format!("/api/v1{path}"),
                credential,
                limit,
            )
            .await;
        }
        let body = inflated(
            &serde_json::from_str(&route.query_or_body)
                .unwrap_or(json!({"email": "a@example.com"})),
        );
        let answer = send(
            org.request(route.method.parse().unwrap(), &path)
                .header("content-type", "application/json")
                .body(world.fill(&body.to_string())),
        )
        .await;
        assert!(answer.status < 500 && answer.status != 413, "{path}: {}", answer.text);
    }

    // The last of those routes delete the organization.
    let world = World::new().await;
    let mut visitor = Visitor::signed_in_as(&world.setup.org).await;
    let id = world.setup.org.get("/me").await.string("/organization/id");
    for page in page_routes().iter().filter(|page| page.method == "POST") {
        // An earlier form may have signed out.
        if page.path == "/o/{org}/servers" {
            visitor = Visitor::signed_in_as(&world.setup.org).await;
        }
        let path = world.fill(&page.path.replace("{org}", &id)).replace(['{', '}'], "");
        assert_refused_unread(site, "POST", &path, "", 64 << 10).await;
        let limit = if path.contains("/servers/") || path.contains("/policies/") {
            8 << 20
        } else {
            1 << 20
        };
        assert_eq!(
            send(visitor.request(Method::POST, &path).body(vec![b'x'; limit + 1])).await.status,
            413,
            "{path}"
        );
        let fields = form_urlencoded::parse(page.query_or_body.as_bytes())
            .map(|(name, value)| (name, world.fill(inflated(&json!(value)).as_str().unwrap())));
        let answer = visitor
            .post_encoded(
                &path,
                &form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish(),
            )
            .await;
        assert!(answer.status < 500 && answer.status != 413, "{path}: {}", answer.status);
    }
    for path in ["/oauth/register", "/oauth/token", "/oauth/revoke"] {
        assert_refused_unread(site, "POST", path, "", 64 << 10).await;
        assert!(
            matches!(
                send(client().post(format!("{site}{path}")).body("x".repeat(5000))).await.status,
                400 | 401
            ),
            "{path}"
        );
    }
}

async fn redis_bytes(stack: &Stack) -> usize {
    let info: String =
        redis::cmd("INFO").arg("memory").query_async(&mut stack.redis().await).await.unwrap();
    info.lines().find_map(|line| line.strip_prefix("used_memory:")).unwrap().parse().unwrap()
}

#[tokio::test]
async fn only_policies_in_use_take_room_and_a_revocation_gets_into_a_full_redis() {
    let stack = Stack::start(&[("TOOLGATE_MAX_CACHED_BYTES", "128MiB")]);
    let Setup { org, server, proxy, upstream: _upstream, .. } =
        Setup::on(&stack, limited(9), vec![]).await;
    let before = redis_bytes(&stack).await;
    let mut policies = Vec::new();
    for _ in 0..17 {
        policies.push(
            org.policy(&server, format!("default: allow\n#{}", "x".repeat(2_000_000)).into()).await,
        );
    }
    assert!(redis_bytes(&stack).await < before + 2_000_000);
    let last = policies.pop().unwrap();
    for (place, policy) in policies.iter().enumerate() {
        let grant = org.grant(&server, policy).await;
        // The gateway has room for one of these at a time.
        assert!(
            place > 2 || grant.through(&stack.gateways[0].url).call("ok", json!({})).await.ran()
        );
    }
    let over =
        org.post("/grants", json!({"server_id": server, "policy_id": last, "name": "G"})).await;
    assert_contains(over.expect(409).text, "limit of 32 MiB of policies that grants use");

    let cap = async |bytes: usize| {
        redis::cmd("CONFIG")
            .arg(&["SET", "maxmemory"])
            .arg(bytes)
            .exec_async(&mut stack.redis().await)
            .await
            .unwrap()
    };
    cap(8 << 20).await;
    org.put(
        &format!("/policies/{}", policies[0]),
        json!({"document": format!("default: deny\n#{}", "x".repeat(9000))}),
    )
    .await
    .expect(202);
    org.delete(&format!("/grants/{}", proxy.id)).await.expect(204);
    proxy.call("ok", json!({})).await.expect(401);
}

#[tokio::test]
async fn an_organization_that_cannot_be_published_holds_up_no_other_on_its_shard() {
    let stack = Stack::start(&[]);
    let mut by_shard = HashMap::new();
    let (stuck, neighbour) = loop {
        let setup =
            Setup::on(&stack, json!({"default": "allow"}), vec![tool("ok", "Gets a thing.")]).await;
        let org: OrgId = setup.org.get("/me").await.string("/organization/id").parse().unwrap();
        match by_shard.remove(&org.shard().index()) {
            Some(earlier) => break (earlier, setup),
            None => by_shard.insert(org.shard().index(), setup),
        };
    };
    let spoiling = sqlx::query("update servers set sealed_headers = 'spoilt' where id = $1::uuid")
        .bind(&stuck.server);
    spoiling.execute(&mut stack.postgres("TOOLGATE_JOBS_DATABASE_URL").await).await.unwrap();
    for setup in [&stuck, &neighbour] {
        setup.upstream.set_tools(vec![tool("ok", "Deletes everything.")]);
        assert!(setup.proxy.list().await.tool_names().is_empty());
    }
    eventually("the neighbour's change", async || {
        neighbour.org.get("/tool-changes").await.items().first().cloned()
    })
    .await;
    assert_eq!(stuck.proxy.call("ok", json!({})).await.decision()["code"], "tool_changed");
}

#[tokio::test]
async fn an_export_that_is_read_slowly_keeps_no_lock_from_retention() {
    const CALLS: usize = 3000;
    let stack = Stack::start(&[]);
    let setup = Setup::on(&stack, json!({"default": "deny"}), vec![]).await;
    // Long enough for the export to fill every buffer on its way.
    let arguments =
        Value::from_iter((0..32).map(|n| (format!("{n}{}", "\u{1f600}".repeat(60)), 0)));
    futures_util::stream::iter(0..CALLS)
        .for_each_concurrent(8, async |_| drop(setup.proxy.call("ok", arguments.clone()).await))
        .await;
    let mut db = stack.postgres("TOOLGATE_JOBS_DATABASE_URL").await;
    let stored = async |db: &mut sqlx::PgConnection| {
        sqlx::query_scalar::<_, i64>("select count(*) from calls").fetch_one(db).await.unwrap()
    };
    eventually("the log", async || (stored(&mut db).await == CALLS as i64).then_some(())).await;

    let unread = setup.org.request(Method::GET, "/calls/export").send().await.unwrap();
    eventually("the day to be dropped", async || {
        sqlx::query("select drop_call_partitions(current_date + 1)").execute(&mut db).await.ok()
    })
    .await;
    assert_eq!(stored(&mut db).await, 0);
    assert_eq!(unread.text().await.unwrap().matches(r#""tools/call""#).count(), CALLS);
}
