//! Toolgate as shipped, in front of a server that costs next to nothing.

use std::time::Duration;

use nix::sys::signal::Signal;
use sqlx::{Connection, PgConnection};
use toolgate_core::clock;

use super::load::{Run, Shape, Target, cpu_us};
use crate::harness::*;

pub const UPSTREAM: &str = "127.0.0.1:18999";

pub fn start_upstream() -> Nginx {
    let result = json!({"jsonrpc": "2.0", "id": 1, "result": {"content": [{"type": "text", "text": "refunded"}]}});
    let opened = r#"{"jsonrpc": "2.0", "id": $http_x_id, "result": {"protocolVersion": "2025-11-25", "capabilities": {}, "content": [{"type": "text", "text": "refunded"}]}}"#;
    // Left to itself, nginx would answer before it had read the body.
    let fixed = format!(
        "location / {{ mirror /read; mirror_request_body on; try_files /none @answer; }} location @answer {{ default_type application/json; return 200 '{result}'; }}"
    );
    // A toolbox sends ids of its own, and nginx can look into a body only as it passes it on.
    let member = format!(
        "location /member {{ proxy_pass http://itself/echo; proxy_http_version 1.1; proxy_set_header Connection ''; proxy_set_header X-Id $id; }}
         location /echo {{ default_type application/json; return 200 '{opened}'; }}"
    );
    let prose = "The order of 4 March was refunded in full, as the customer had asked. ".repeat(56);
    let long = member.replace("/member", "/long").replace("/echo", "/prose").replace(
        "\"refunded\"}",
        &format!("\"refunded\"}}, {{\"type\": \"text\", \"text\": \"{}\"}}", &prose[..3850]),
    );
    let server =
        format!("listen {UPSTREAM}; location = /read {{ return 204; }} {fixed} {member} {long}");
    let own_id = r#"map $request_body $id { '~"id": ?("toolgate-[^"]+")' $1; default 1; }"#;
    Nginx::start(
        "1",
        &format!(
            "keepalive_requests 100000000; client_max_body_size 8m; client_body_buffer_size 2m; {own_id}
             upstream itself {{ server {UPSTREAM}; keepalive 64; keepalive_requests 100000000; }} server {{ {server} }}"
        ),
    )
}

/// One rule on an argument, a count of calls and a sum of spending.
pub fn rule() -> Value {
    let limits = json!([{"counter": "calls", "window": "day", "max": 1_000_000_000}, {"counter": "spent", "window": "day", "max": 1_000_000_000, "increment_from": "args.amount"}]);
    json!({"deny_if": [{"conditions": [{"path": "args.amount", "op": "gt", "value": 1000}]}], "limits": limits})
}

pub struct Rig {
    pub stack: Stack,
    pub target: Target,
    /// Of the policies that are added.
    pub all_tools: Value,
    pub redis_pid: u32,
}

/// A build that counts what it runs writes its counts only at an orderly exit.
impl Drop for Rig {
    fn drop(&mut self) {
        self.stack.gateways[0].process.stop(Signal::SIGTERM);
        self.stack.control.process.stop(Signal::SIGTERM);
    }
}

impl Rig {
    pub async fn start() -> Self {
        let mut stack = Stack::start(&[]);
        stack.gateways.truncate(1);
        let mut redis = stack.redis().await;
        let about: String = redis::cmd("INFO").arg("server").query_async(&mut redis).await.unwrap();
        let redis_pid =
            about.lines().find_map(|line| line.strip_prefix("process_id:")?.parse().ok());
        Self {
            redis_pid: redis_pid.unwrap(),
            target: Target {
                origin: stack.gateways[0].url.clone(),
                routes: Vec::new(),
                tool: "create_refund",
                pid: Some(stack.gateways[0].process.pid()),
            },
            all_tools: Value::Null,
            stack,
        }
    }

    /// Adds an organization with these tools beside the one that is called, each under a rule of its own.
    pub async fn add(&mut self, grants: usize, other_tools: usize) -> Setup {
        let names = Vec::from_iter(
            (0..other_tools)
                .map(|number| format!("create_thing{number}"))
                .chain(["create_refund".to_owned()]),
        );
        let policy = json!({"default": "deny", "all_tools": self.all_tools, "tools": Value::from_iter(names.iter().map(|name| (name.clone(), rule())))});
        let setup = Setup::on(
            &self.stack,
            policy,
            names.iter().map(|name| tool(name, "Makes one.")).collect(),
        )
        .await;
        // Its tools stay known, though that server can't list them.
        let moved = json!({"url": format!("http://{UPSTREAM}/mcp"), "headers": {"Authorization": UPSTREAM_CREDENTIAL}});
        setup.org.patch(&format!("/servers/{}", setup.server), moved).await.expect(200);
        for number in 0..grants {
            let proxy = if number == 0 { setup.proxy.clone() } else { setup.another_grant().await };
            self.target.routes.push(format!("/mcp/{} {}", proxy.id, proxy.token));
        }
        setup
    }

    pub fn processes(&self) -> [u32; 3] {
        [&self.stack.gateways[0].process, &self.stack.control.process, &self.stack.stores]
            .map(Process::pid)
    }

    /// The age of the oldest record that Postgres doesn't have yet, if there is one.
    async fn lag(&self, redis: &mut redis::aio::MultiplexedConnection) -> Option<f64> {
        let script = "local oldest for shard = 0, 15 do local entry = redis.call('XRANGE', 'tg:{' .. shard .. '}:calls', '-', '+', 'COUNT', 1)[1]
                      if entry then oldest = math.min(oldest or math.huge, entry[1]:match('%d+')) end end return oldest";
        let oldest: Option<i64> =
            redis::cmd("EVAL").arg(script).arg(0).query_async(redis).await.unwrap();
        oldest.map(|oldest| (clock::now().timestamp_millis() - oldest) as f64 / 1000.0)
    }

    pub async fn load(&self, shape: Shape) -> Run {
        self.load_on(&self.target, shape).await
    }

    /// Goes on counting until the log and its sums have caught up, and fails unless that has every call.
    pub async fn load_on(&self, target: &Target, shape: Shape) -> Run {
        let mut redis = self.stack.redis().await;
        let mut db = PgConnection::connect(&self.stack.superuser_url("toolgate")).await.unwrap();
        let behind = || {
            let ([_, control, stores], redis) =
                (self.processes().map(cpu_us), cpu_us(self.redis_pid));
            [redis, control, stores - redis]
        };
        let size = async |db: &mut PgConnection| {
            sqlx::query_scalar::<_, i64>("select pg_database_size(current_database())")
                .fetch_one(db)
                .await
                .unwrap() as f64
        };
        let size_before = size(&mut db).await;
        let (began, before, mut lag_seconds, mut finished) = (clock::now(), behind(), 0_f64, None);
        let mut loading = std::pin::pin!(target.load(shape));
        let run = loop {
            tokio::select! {
                run = &mut loading, if finished.is_none() => finished = Some(run),
                () = tokio::time::sleep(Duration::from_millis(200)) => match (self.lag(&mut redis).await, finished) {
                    (None, Some(run)) => break run,
                    (lag, _) => lag_seconds = lag_seconds.max(lag.unwrap_or_default()),
                },
            }
        };
        // Waiting for rows that are being added up could deadlock.
        let hurry = "with aged as (update waiting_sums set at = '2000-01-01' where id in (select id from waiting_sums for update skip locked))
                     select exists (select from waiting_sums)";
        while sqlx::query_scalar(hurry).fetch_one(&mut db).await.unwrap() {
            tokio::time::sleep(Duration::from_millis(300)).await;
        }
        let after = behind();
        let behind_cpu_us = [0, 1, 2].map(|part| (after[part] - before[part]) / run.calls);
        let counting = sqlx::query_scalar(
            "select count(*) from calls join call_shapes using (org_id, shape_id) where at >= $1 and decision = 'allow'",
        )
        .bind(began);
        let logged: i64 = counting.fetch_one(&mut db).await.unwrap();
        // wrk doesn't count the calls that were under way when it stopped.
        assert!(
            (0.0..=shape.connections.into()).contains(&(logged as f64 - run.calls)),
            "{logged} are logged of {}",
            run.calls
        );
        // Its space would be used again once it had been vacuumed.
        sqlx::raw_sql("vacuum waiting_sums").execute(&mut db).await.unwrap();
        let disk_bytes = (size(&mut db).await - size_before) / run.calls;
        Run { behind_cpu_us, lag_seconds, disk_bytes, ..run }
    }
}
