//! How the pages and a replay do on a large call log.

use std::time::Instant;

use sqlx::{AssertSqlSafe, PgConnection};

use toolgate_core::ids::{self, CallId};
use toolgate_core::seal::Keyring;

use super::peak_mib;
use crate::harness::*;

const RUNS: usize = 7;

/// One organization with 5 servers, 20 grants and 50 tools.
async fn organization(stack: &Stack) -> Setup {
    let tools = (0..50).map(|n| tool(&format!("get_thing{n}"), "Gets a thing.")).collect();
    let setup = Setup::on(stack, json!({"default": "allow"}), tools).await;
    let mut servers = vec![(setup.server.clone(), setup.policy.clone())];
    for _ in 1..5 {
        let server = setup.org.register(&setup.upstream.url).await.id();
        servers
            .push((server.clone(), setup.org.policy(&server, json!({"default": "allow"})).await));
    }
    for (server, policy) in servers.iter().cycle().skip(1).take(19) {
        setup.org.grant(server, policy).await;
    }
    setup
}

async fn run_sql(db: &mut PgConnection, sql: &str) {
    sqlx::raw_sql(AssertSqlSafe(sql)).execute(db).await.unwrap();
}

/// Spreads calls evenly over 30 days, the grants and the tools, with one in 19 refused.
async fn fill(stack: &Stack, calls: usize) {
    let mut db = stack.postgres("TOOLGATE_JOBS_DATABASE_URL").await;
    run_sql(&mut db, "select add_call_partitions(current_date - n) from generate_series(0, 31) n")
        .await;
    let filling = format!(
        r#"create temporary table made as
           with grants as (select *, row_number() over () - 1 as place from grants)
           select n, org_id, at, id as grant_id, server_id, policy_id, 'get_thing' || n / 20 % 50 as tool, case when n % 19 = 0 then 'deny' else 'allow' end as decision,
               (current_date - at::date) * 10000 + n % 1000 * 2 + (n % 19 = 0)::int as shape_id, 1000 + n % 997 * 500 as duration_us
           from generate_series(1, {calls}) n, date_trunc('milliseconds', now() - interval '30 days' * (1 - n::float8 / {calls})) at,
               lateral (select * from grants where place = n % 20 limit 1) chosen;
           insert into call_shapes (org_id, shape_id, day, grant_id, server_id, policy_id, policy_version, method, tool, decision, code, rule, arguments, is_shadow, is_covered)
           select distinct on (shape_id) org_id, shape_id, at, grant_id, server_id, policy_id, 1, 'tools/call', tool, decision,
               case decision when 'deny' then 'limit' end, '/default', '["amount","note"]', false, false from made;
           insert into calls (at, seq, shape_id, org_id, id, hash) select at, 2 * n, shape_id, org_id, lpad(to_hex(n), 32, '0')::uuid, sha256('') from made;
           insert into outcomes (org_id, seq, id, at, duration_us, status, outcome, hash)
           select org_id, 2 * n + 1, lpad(to_hex(n), 32, '0')::uuid, at, duration_us, 200, 'ok', sha256('') from made where decision = 'allow';

           insert into call_rollups select org_id, date_trunc('minute', at), grant_id, tool, decision, count(*), max(at) from made group by 1, 2, 3, 4, 5;
           insert into server_rollups select org_id, hours, date_bin(hours * interval '1 hour', at, 'epoch'), server_id, tool, decision, count(*)
           from made, unnest(array[1, 24]) hours group by 1, 2, 3, 4, 5, 6;
           insert into latency_rollups select org_id, minutes, start, array_agg(band), array_agg(calls) from (
               select org_id, minutes, date_bin(minutes * interval '1 minute', at, 'epoch') as start, (4 * ln(duration_us) / ln(2))::smallint as band, count(*) as calls
               from outcomes, unnest(array[1, 60]) minutes where minutes = 60 or at > now() - interval '1 day' group by 1, 2, 3, 4
           ) bands group by 1, 2, 3"#
    );
    run_sql(&mut db, "set work_mem = '256MB'; set timezone = 'UTC'").await;
    run_sql(&mut db, &filling).await;
    run_sql(&mut stack.postgres("TOOLGATE_OWNER_DATABASE_URL").await, "vacuum analyze").await;
}

#[tokio::test]
#[ignore = "a measurement"]
async fn pages() {
    let stack = Stack::start(&[]);
    let Setup { org, server, proxy, .. } = &organization(&stack).await;
    fill(&stack, 5_000_000).await;
    let (mut visitor, home) =
        (Visitor::signed_in_as(org).await, org.get("/me").await.string("/organization/id"));
    let (grant, weeks_ago) =
        (&proxy.id, toolgate_core::clock::now().timestamp_millis() - 20 * 86_400_000);
    for path in [
        "?period=hour".to_owned(),
        "?period=day".to_owned(),
        "?period=week".to_owned(),
        "?period=month".to_owned(),
        "/calls".to_owned(),
        format!("/calls?cursor={weeks_ago}-0"),
        "/calls?decision=deny".to_owned(),
        "/calls?decision=approve".to_owned(),
        "/calls?tool=never_called".to_owned(),
        "/calls?method=resources/read".to_owned(),
        format!("/calls?server_id={server}&tool=get_thing7"),
        format!("/calls?grant_id={grant}&tool=get_thing7&decision=deny"),
        "/servers".to_owned(),
        "/grants".to_owned(),
        format!("/grants/{grant}"),
    ] {
        let mut times = Vec::new();
        for _ in 0..RUNS {
            let started = Instant::now();
            visitor.get(&format!("/o/{home}{path}")).await.expect(200);
            times.push(started.elapsed().as_millis());
        }
        times.sort_unstable();
        println!("{path}: median {} ms, slowest {} ms", times[RUNS / 2], times[RUNS - 1]);
    }
}

#[tokio::test]
#[ignore = "a measurement"]
async fn replay() {
    let stack = Stack::start(&[]);
    let Setup { org, server, proxy, .. } = &organization(&stack).await;
    let (mut db, keys) = (
        stack.postgres("TOOLGATE_JOBS_DATABASE_URL").await,
        stack.setting("TOOLGATE_STORAGE_KEYS").parse::<Keyring>().unwrap(),
    );
    run_sql(&mut db, "select add_call_partitions(current_date - n) from generate_series(0, 31) n")
        .await;
    let shaping = "insert into call_shapes (org_id, shape_id, day, grant_id, server_id, method, tool, decision, is_shadow, is_covered)
        select org_id, n, current_date - n / 50, id, server_id, 'tools/call', 'get_thing' || n % 50, 'allow', false, false
        from generate_series(0, 1599) n, grants where id = $1::uuid";
    sqlx::query(shaping).bind(&proxy.id).execute(&mut db).await.unwrap();
    for start in (0..1_000_000_i64).step_by(50_000) {
        let calls = Vec::from_iter((0..50_000).map(|_| ids::generate::<CallId>().0));
        let seal = |(id, n): (&sqlx::types::Uuid, i64)| {
            let values = format!(
                r#"{{"arguments":{{"amount":{},"note":"A refund for the order number {n}"}}}}"#,
                n % 1000
            );
            keys.seal(&[b"values", id.as_bytes()], values.as_bytes())
        };
        let inserting = sqlx::query(
            "insert into calls (org_id, at, seq, id, shape_id, sealed_values, hash)
             select org_id, at, $3 + n, call, (current_date - at::date) * 50 + n % 50, sealed, sha256('')
             from unnest($1::uuid[], $2::bytea[]) with ordinality as new (call, sealed, n), grants,
                 date_trunc('milliseconds', now() - interval '2 seconds' * (1000000 - $3 - n)) at where id = $4::uuid",
        );
        inserting
            .bind(&calls)
            .bind(Vec::from_iter(calls.iter().zip(start..).map(seal)))
            .bind(start)
            .bind(&proxy.id)
            .execute(&mut db)
            .await
            .unwrap();
    }
    run_sql(&mut stack.postgres("TOOLGATE_OWNER_DATABASE_URL").await, "vacuum analyze").await;
    let limits = json!([{"counter": "calls", "window": "minute", "max": 28}, {"counter": "spent", "window": "hour", "max": 700_000, "increment_from": "args.amount"}]);
    let draft = json!({"default": "allow", "all_tools": {"deny_if": [{"conditions": [{"path": "args.amount", "op": "gt", "value": 950}]}], "limits": limits}});
    let control = stack.replica("control-plane", &[]).ready();
    let (org, before) =
        (Org { control: control.url.clone(), ..org.clone() }, peak_mib(&control.process));
    for _ in 0..3 {
        let started = Instant::now();
        let report = org
            .post("/policies/replay", json!({"server_id": server, "document": draft}))
            .await
            .expect(200);
        let (seconds, growth) =
            (started.elapsed().as_secs_f64(), peak_mib(&control.process) - before);
        println!(
            "{} calls, {} changed, {} undetermined: {seconds:.1} s, {growth:.0} MiB more memory",
            report["calls"], report["changed"], report["undetermined"]
        );
    }
}
