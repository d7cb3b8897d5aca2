//! The proxies of `scripts/bench --floor`, which show what the libraries and the design cost by themselves.

use std::process::Command;

use sqlx::{Connection, PgConnection};

use super::load::{Shape, Target, cpu_us, setting};
use super::rig::{Rig, UPSTREAM};
use crate::harness::*;

pub const NAMES: [&str; 2] = ["Bare proxy", "Bare proxy with Redis"];

/// One for each name, or none if they weren't asked for.
pub fn start_floors(stack: &Stack) -> (Vec<Process>, Vec<Target>) {
    let Some(program) = std::env::var_os("TOOLGATE_BENCH_BARE_PROXY") else {
        return Default::default();
    };
    let start = |redis_url: Option<String>| {
        let address = format!("127.0.0.1:{}", free_port());
        let mut command = Command::new(&program);
        command.arg(&address).arg(format!("http://{UPSTREAM}/mcp")).args(redis_url);
        let process = Process::start(&mut command).wait_for("listening");
        let target = Target::at(&format!("http://{address}/mcp"), "none", Some(process.pid()));
        (process, target)
    };
    [None, Some(stack.setting("TOOLGATE_REDIS_URL"))].into_iter().map(start).unzip()
}

/// About a second's calls of one shard.
const ROWS_A_BATCH: usize = 600;
const BATCHES: usize = 160;

/// What Postgres takes for a row of the log that it makes up itself, with no sum, head or shape.
async fn row_cpu_us(rig: &Rig, db: &mut PgConnection) -> f64 {
    let insert = format!(
        "insert into floor_calls (at, seq, shape_id, org_id, id, hash, outcome, amounts)
         select now(), place, place, org_id, org_id, hash, 'ok', '0 1 0 25'
         from floor_grants where place between $1 and $1 + {ROWS_A_BATCH} - 1"
    );
    let grants = rig.target.routes.len();
    let (postgres_us, mut rows) = (|| cpu_us(rig.stack.stores.pid()) - cpu_us(rig.redis_pid), 0);
    let before = postgres_us();
    for first in (0..BATCHES).map(|batch| batch * ROWS_A_BATCH % grants) {
        let inserting = sqlx::query(sqlx::AssertSqlSafe(&*insert)).bind(first as i64);
        rows += inserting.execute(&mut *db).await.unwrap().rows_affected();
    }
    (postgres_us() - before) / rows as f64
}

/// The least that the rig's grants could cost: the proxy with Redis, Redis, and Postgres. Each is set against nginx.
pub async fn print_least(rig: &Rig, yardstick: &Target, shape: Shape) {
    let (_running, mut floors) = start_floors(&rig.stack);
    let Some(proxy) = floors.pop() else { return };
    let proxy = Target { routes: rig.target.routes.clone(), ..proxy };
    let mut db = PgConnection::connect(&rig.stack.superuser_url("toolgate")).await.unwrap();
    let tables = "create table floor_calls (like calls including indexes);
                  create table floor_grants as select row_number() over (order by org_id) - 1 as place, org_id, sha256('') as hash from grants;
                  create index on floor_grants (place); analyze floor_grants";
    sqlx::raw_sql(tables).execute(&mut db).await.unwrap();
    let mut rounds = Vec::new();
    for _ in 0..=setting("ROUNDS", 5) {
        let nginx_us = yardstick.load(shape).await.cpu_us;
        let before = cpu_us(rig.redis_pid);
        let run = proxy.load(shape).await;
        let redis_us = (cpu_us(rig.redis_pid) - before) / run.calls;
        rounds.push([run.cpu_us, redis_us, row_cpu_us(rig, &mut db).await].map(|us| us / nginx_us));
    }
    let parts = [0, 1, 2].map(|part| median(rounds[1..].iter().map(|round| round[part]).collect()));
    println!(
        "The bare proxy with Redis, its script, and Postgres for the rows alone: {parts:.1?}, {:.1}x in all",
        parts.iter().sum::<f64>()
    );
}
