//! The Redis scripts and the counters in memory keep the same rules.

use std::process::Command;

use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};
use toolgate_core::ids::{self, GrantId, OrgId};
use toolgate_engine::ledger::{Admission, Admitted, ChargeRecord, DecisionRecord, Effect, Ending};
use toolgate_ledger::*;
use toolgate_policy::{
    Amount, CounterCharge, Counters, MarkingCall, Marks, NewMark, Ruling, Window,
};

use crate::harness::{Process, free_port};

const WINDOWS: [Window; 7] = [
    Window::Sliding(100),
    Window::Sliding(7 * 86_400),
    Window::Seconds(60),
    Window::Seconds(90),
    Window::Seconds(86_400),
    Window::Seconds(604_800),
    Window::Month,
];
const LARGEST: u64 = 9_000_000_000_000_000;

#[derive(Debug, Clone)]
enum Step {
    /// Each counter's amount, if the call is charged to it.
    Charge([Option<u64>; 7]),
    Refund(usize),
    Reset(usize),
    Wait(i64),
}

fn steps() -> impl Strategy<Value = (i64, u64, Vec<Step>)> {
    let amount = prop_oneof![8 => 0..5u64, 1 => LARGEST - 3..LARGEST + 2];
    let step = prop_oneof![
        6 => prop::array::uniform7(prop::option::weighted(0.5, amount)).prop_map(Step::Charge),
        3 => any::<usize>().prop_map(Step::Refund),
        1 => (0..WINDOWS.len()).prop_map(Step::Reset),
        3 => prop_oneof![-2_000..70_000i64, (1..40i64).prop_map(|days| days * 86_400_000)].prop_map(Step::Wait),
    ];
    let start_ms = (10_000..60_000i64, -100_000..100_000i64)
        .prop_map(|(day, offset)| day * 86_400_000 + offset);
    (start_ms, prop_oneof![0..12u64, Just(LARGEST)], prop::collection::vec(step, 1..50))
}

pub fn record(grant: GrantId, charges: &[CounterCharge]) -> DecisionRecord {
    let charges = charges.iter().map(|CounterCharge { key, window, max, amount }| ChargeRecord {
        key: key.clone(),
        window: window.code(),
        amount: *amount,
        rule: "".into(),
        policy: None,
        max: *max,
        layer: 0,
        refund_on_error: false,
        since_ms: 0,
    });
    DecisionRecord::new(
        grant,
        ids::generate(),
        "tools/call".into(),
        Ruling::Allow,
        charges.collect(),
    )
}

pub struct Redis {
    pub ledger: Ledger,
    pub admitter: Admitter,
    pub connection: redis::aio::MultiplexedConnection,
    pub org: OrgId,
    _server: (Process, tempfile::TempDir),
}

impl Redis {
    pub async fn set_clock(&self, now_ms: i64) {
        redis::cmd("SET")
            .arg("tg:clock")
            .arg(now_ms)
            .exec_async(&mut self.connection.clone())
            .await
            .unwrap();
    }

    /// A Redis of its own, with the organization's shard ready.
    pub async fn start(org_backlog_bytes: usize) -> Self {
        let (port, dir) = (free_port().to_string(), tempfile::tempdir().unwrap());
        let has_redis = Command::new("redis-server").arg("-v").output().is_ok();
        let mut server = Command::new(if has_redis { "redis-server" } else { "valkey-server" });
        server.current_dir(&dir).args(["--bind", "127.0.0.1", "--port", &port, "--save", ""]);
        let server = Process::start(&mut server).wait_for("Ready to accept");
        let url = &*format!("redis://127.0.0.1:{port}");
        let ledger = Ledger::with_stored_clock(url).unwrap();
        let bounds = Bounds {
            org_backlog_bytes,
            shard_backlog_bytes: 1 << 30,
            refusals_stored_per_minute: 0,
        };
        let connection =
            redis::Client::open(url).unwrap().get_multiplexed_async_connection().await.unwrap();
        let redis = Self {
            admitter: Admitter::start(&ledger, bounds),
            ledger,
            connection,
            org: ids::generate(),
            _server: (server, dir),
        };
        redis.set_clock(0).await;
        redis
            .ledger
            .begin_recovery(redis.org.shard())
            .await
            .unwrap()
            .unwrap()
            .finish(Position::default())
            .await
            .unwrap();
        redis
    }

    /// A full shadow count stops nothing, and the real count beside it goes on.
    async fn keeps_shadow_charges_apart(&self) {
        let grant = GrantId::generate_for(self.org);
        let admitter = self.admitter.for_grant(self.org, grant, 0, &[]);
        let keys = ["shadow/", ""].map(|start| (format!("{start}{grant}"), Window::Month));
        let charges = Vec::from_iter(keys.iter().zip([1, 3]).map(|((key, window), max)| {
            CounterCharge { key: key.clone(), window: *window, max: Amount(max), amount: Amount(1) }
        }));
        // Whether the shadow layers let the call through, and the counts after it.
        for (counts_in_shadow, expected) in
            [(false, [0, 1]), (true, [1, 2]), (true, [1, 3]), (true, [1, 3])]
        {
            let before = self.ledger.read_counters(self.org, &keys).await.unwrap();
            match admitter
                .admit(&Admission {
                    counts_in_shadow,
                    ..Admission::new(record(grant, &charges), Effect::Forward)
                })
                .await
                .unwrap()
            {
                Admitted::Permitted(permit) if before[1].used < Amount(3) => {
                    permit.settle(Ending::OK)
                }
                Admitted::Full(full) if before[1].used == Amount(3) => assert_eq!(full.index, 1),
                other => panic!("{other:?}"),
            }
            let after = self.ledger.read_counters(self.org, &keys).await.unwrap();
            assert_eq!([after[0].used.0, after[1].used.0], expected);
        }
    }

    /// Each step is a tool that sets a mark for some seconds, and a wait.
    async fn agrees_on_marks(&self, steps: Vec<(u8, u8, u32, i64)>) {
        let grant = GrantId::generate_for(self.org);
        let (admitter, mut memory) =
            (self.admitter.for_grant(self.org, grant, 0, &[]), Marks::default());
        let mut now_ms = 1 << 40;
        for (tool, name, seconds, wait_ms) in steps {
            self.set_clock(now_ms).await;
            let mut admission = Admission::new(record(grant, &[]), Effect::Forward);
            let (tool, subject) = (format!("a tool {tool}"), format!("/a b/{wait_ms}"));
            admission.subject = subject.clone();
            admission.record.tool = Some(tool.clone());
            admission.record.marks =
                vec![NewMark { name: format!("m{name}"), seconds, by_baseline: false }];
            let Admitted::Permitted(permit) = admitter.admit(&admission).await.unwrap() else {
                panic!()
            };
            permit.settle(Ending::OK);
            memory.set_all(
                &admission.record.marks,
                &MarkingCall { id: admission.record.id, at_ms: now_ms, tool, subject },
            );
            now_ms += wait_ms;
            self.set_clock(now_ms).await;
            memory.forget_ended(now_ms);
            memory.0.sort_by(|one, other| one.name.cmp(&other.name));
            assert_eq!(self.ledger.marks(self.org, grant.0).await.unwrap(), memory);
        }
    }

    async fn agrees_on(&self, mut now_ms: i64, max: u64, steps: Vec<Step>) {
        let grant = GrantId::generate_for(self.org);
        self.ledger
            .publish(grant.shard(), &[Publication { id: grant.0, version: 1, entry: None }])
            .await
            .unwrap();
        let (admitter, mut memory, mut open) =
            (self.admitter.for_grant(self.org, grant, 1, &[]), Counters::default(), Vec::new());
        let keys =
            Vec::from_iter(WINDOWS.map(|window| (format!("{grant}:{}", window.code()), window)));
        self.set_clock(now_ms).await;
        for step in steps {
            match step {
                Step::Charge(amounts) => {
                    let charge = |((key, window), amount): (&(String, Window), Option<u64>)| {
                        Some(CounterCharge {
                            key: key.clone(),
                            window: *window,
                            max: Amount(max),
                            amount: Amount(amount?),
                        })
                    };
                    let charges: Vec<_> = keys.iter().zip(amounts).filter_map(charge).collect();
                    let admitted = admitter
                        .admit(&Admission::new(record(grant, &charges), Effect::Forward))
                        .await;
                    match (admitted.unwrap(), memory.charge(&charges, now_ms)) {
                        (Admitted::Permitted(permit), Ok(periods)) => {
                            open.push((permit, charges, periods))
                        }
                        (Admitted::Full(full), Err(expected)) => assert_eq!(full, expected),
                        different => panic!("{different:?}"),
                    }
                }
                Step::Refund(index) if !open.is_empty() => {
                    let (permit, charges, periods) = open.swap_remove(index % open.len());
                    permit.settle(Ending::NOT_SENT);
                    self.admitter.flush().await;
                    for (charge, since_ms) in charges.iter().zip(periods) {
                        // Nothing is given back to a period that is over.
                        if charge.window.period(since_ms).end > now_ms {
                            memory.refund(&charge.key, since_ms, charge.amount);
                        }
                    }
                }
                Step::Refund(_) => {}
                Step::Reset(index) => {
                    self.ledger.reset_counters(self.org, &keys[index..=index]).await.unwrap();
                    memory.reset(&keys[index].0, keys[index].1, now_ms);
                }
                Step::Wait(millis) => {
                    now_ms += millis;
                    self.set_clock(now_ms).await;
                }
            }
            let expected =
                Vec::from_iter(keys.iter().map(|(key, window)| memory.count(key, *window, now_ms)));
            assert_eq!(self.ledger.read_counters(self.org, &keys).await.unwrap(), expected);
        }
    }
}

#[test]
fn redis_and_memory_agree_on_charges_refunds_resets_windows_and_marks() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let redis = runtime.block_on(Redis::start(1 << 30));
    runtime.block_on(redis.keeps_shadow_charges_apart());
    let config = ProptestConfig {
        cases: 120,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        max_shrink_iters: 200,
        ..ProptestConfig::default()
    };
    let outcome = TestRunner::new(config.clone()).run(&steps(), |(start_ms, max, steps)| {
        runtime.block_on(redis.agrees_on(start_ms, max, steps));
        Ok(())
    });
    outcome.unwrap();
    let marking = prop::collection::vec((0..7u8, 0..3u8, 1..9u32, 0..1500i64), 1..25);
    let outcome = TestRunner::new(config).run(&marking, |steps| {
        runtime.block_on(redis.agrees_on_marks(steps));
        Ok(())
    });
    outcome.unwrap();
}
