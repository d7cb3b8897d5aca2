//! What the admit script leaves unread or uncounted to save time must change no answer.

use futures_util::future::join_all;
use redis::AsyncCommands;
use serde_json::json;
use toolgate_core::ids::{self, GrantId, OrgId};
use toolgate_core::token::hex;
use toolgate_engine::ledger::{
    Admission, Admitted, Effect, Ending, Settle, Settlement, Unavailable,
};
use toolgate_ledger::{Batch, Fact, Position, Publication};
use toolgate_policy::{Amount, CounterCharge, Window};

use crate::counters::{Redis, record};

fn call(grant: GrantId, charges: &[CounterCharge]) -> Admission {
    Admission::new(record(grant, charges), Effect::Forward)
}

#[tokio::test]
async fn a_basis_that_was_confirmed_goes_stale_with_any_of_its_entries_and_no_other() {
    let Redis { ledger, admitter, org, .. } = &Redis::start(1 << 30).await;
    let publish = async |id, version| {
        ledger.publish(org.shard(), &[Publication { id, version, entry: None }]).await.unwrap()
    };
    for change in 0..4 {
        let grant = GrantId::generate_for(*org);
        let [policy, unpublished, unrelated] = [(); 3].map(|()| ids::generate::<ids::PolicyId>().0);
        publish(grant.0, 1).await;
        publish(policy, 7).await;
        let own = admitter.for_grant(*org, grant, 1, &[(policy, 7), (unpublished, 0)]);
        let admit = async || own.admit(&call(grant, &[])).await.unwrap();
        for version in 1..=2 {
            assert!(matches!(admit().await, Admitted::Permitted(_)));
            assert!(matches!(admit().await, Admitted::Permitted(_)));
            publish(unrelated, version).await;
        }
        assert!(matches!(admit().await, Admitted::Permitted(_)));
        match change {
            0 => publish(grant.0, 2).await,
            1 => publish(policy, 8).await,
            2 => publish(unpublished, 1).await,
            _ => ledger.withdraw(org.shard(), &[policy]).await.unwrap(),
        }
        for _ in 0..2 {
            assert!(matches!(admit().await, Admitted::Stale), "change {change}");
        }
    }
}

#[tokio::test]
async fn counts_past_those_that_are_read_together_are_kept_too() {
    let Redis { admitter, org, .. } = &Redis::start(1 << 30).await;
    let grant = GrantId::generate_for(*org);
    let charges = Vec::from_iter((0..2100).map(|place| CounterCharge {
        key: format!("{grant}:{place}"),
        window: Window::Month,
        max: Amount(if place == 2050 { 2 } else { 9 }),
        amount: Amount(1),
    }));
    let own = admitter.for_grant(*org, grant, 0, &[]);
    for attempt in 0..3 {
        match own.admit(&call(grant, &charges)).await.unwrap() {
            Admitted::Permitted(permit) if attempt < 2 => permit.settle(Ending::OK),
            Admitted::Full(full) => assert_eq!((attempt, full.index), (2, 2050)),
            other => panic!("{other:?}"),
        }
    }
}

impl Redis {
    /// Gives the ids of those that were admitted before the backlog was full.
    async fn make_calls(&self, org: OrgId, most: usize) -> Vec<ids::CallId> {
        let grant = GrantId::generate_for(org);
        let (own, mut made) = (self.admitter.for_grant(org, grant, 0, &[]), Vec::new());
        while made.len() < most {
            let call = call(grant, &[]);
            match own.admit(&call).await {
                Ok(Admitted::Permitted(permit)) => permit.settle(Ending::OK),
                Err(Unavailable::Backlog) => break,
                other => panic!("{other:?}"),
            }
            made.push(call.record.id);
        }
        self.admitter.flush().await;
        made
    }

    async fn oldest(&self) -> Batch {
        self.ledger.read_batch(self.org.shard()).await.unwrap()
    }

    fn stream(&self) -> String {
        format!("tg:{{{}}}:calls", self.org.shard())
    }

    /// Each entry's headings and bodies.
    async fn entries(&self) -> Vec<Vec<Vec<u8>>> {
        let mut range = redis::cmd("XRANGE");
        range.arg(self.stream()).arg(&["-", "+"]);
        let entries: Vec<redis::Value> =
            range.query_async(&mut self.connection.clone()).await.unwrap();
        let fields = |entry| {
            redis::from_redis_value::<(String, Vec<Vec<u8>>)>(entry).unwrap().1.split_off(2)
        };
        entries.into_iter().map(fields).collect()
    }

    /// By the stream itself.
    async fn bytes_waiting(&self) -> usize {
        self.entries().await.iter().flatten().map(Vec::len).sum()
    }
}

#[tokio::test]
async fn a_backlog_fills_to_its_bound_whether_or_not_its_start_was_itemized() {
    const BOUND: usize = 512 << 10;
    let redis = Redis::start(BOUND).await;
    let neighbour =
        std::iter::repeat_with(ids::generate::<OrgId>).find(|org| org.shard() == redis.org.shard());
    let is_at_bound = |bytes| (BOUND..BOUND + 1000).contains(&bytes);

    let mut made = redis.make_calls(redis.org, 700).await;
    let first = redis.oldest().await;
    let later = redis.make_calls(redis.org, usize::MAX).await;
    assert!(is_at_bound(redis.bytes_waiting().await));

    redis.ledger.release(&first).await.unwrap();
    made.extend([later, redis.make_calls(redis.org, usize::MAX).await].concat());
    assert!(is_at_bound(redis.bytes_waiting().await));
    made.extend(redis.make_calls(neighbour.unwrap(), 50).await);

    let rest = redis.oldest().await;
    assert!(first.entries() >= 700 && !rest.is_full());
    let records = [first, rest].map(|batch| batch.records_after(Position::default()).0).concat();
    let logged = records.iter().filter_map(|record| match &record.fact {
        Fact::Decision(decision) => Some((record.org, decision.id)),
        _ => None,
    });
    let (orgs, logged): (Vec<_>, Vec<_>) = logged.unzip();
    assert_eq!(logged, made);
    assert_eq!(orgs.iter().filter(|org| **org != redis.org).count(), 50);
}

#[tokio::test]
async fn calls_taken_together_get_the_answers_and_records_that_each_would() {
    let redis = Redis::start(1 << 30).await;
    let Redis { ledger, admitter, org, .. } = &redis;
    let grants = [(); 2].map(|()| GrantId::generate_for(*org));
    let admitters = grants.map(|grant| admitter.for_grant(*org, grant, 0, &[]));
    let (key, window) = (format!("o:{org}:60:calls"), Window::Seconds(60));
    // When, each grant's limit and amount for the count that they share, who gets in, and whether together.
    let rounds = [
        (61_000, [(9, 1), (9, 1)], [true, true], false),
        (62_000, [(9, 2), (9, 1)], [true, true], true),
        (63_000, [(6, 1), (9, 1)], [true, true], false),
        (64_000, [(9, 2), (9, 1)], [true, false], false),
        (120_000, [(9, 4), (9, 5)], [true, true], true),
        (119_000, [(9, 1), (10, 1)], [false, true], false),
        (999_000, [(3, 1), (2, 1)], [true, true], true),
    ];
    let mut memory = toolgate_policy::Counters::default();
    for (now_ms, terms, gets_in, is_whole) in rounds {
        redis.set_clock(now_ms).await;
        let charges = terms.map(|(max, amount)| {
            [CounterCharge { key: key.clone(), window, max: Amount(max), amount: Amount(amount) }]
        });
        let calls = [0, 1].map(|place| call(grants[place], &charges[place]));
        let answers =
            join_all(admitters.iter().zip(&calls).map(|(own, call)| own.admit(call))).await;
        assert_eq!(redis.entries().await[0][0] == b"whole", is_whole, "at {now_ms}");
        let records = redis.oldest().await.records_after(Position::default()).0;
        for (place, answer) in answers.into_iter().enumerate() {
            let logged = records.iter().filter_map(|record| match &record.fact {
                Fact::Decision(own) if own.id == calls[place].record.id => {
                    Some(own.charges[0].since_ms)
                }
                _ => None,
            });
            let periods = memory.charge(&charges[place], now_ms).unwrap_or_default();
            assert_eq!((&Vec::from_iter(logged), !periods.is_empty()), (&periods, gets_in[place]));
            match answer.unwrap() {
                Admitted::Permitted(permit) => {
                    assert_eq!(periods, [permit.ticket().charges[0].refund.since_ms]);
                    permit.settle(Ending::OK);
                }
                other => assert!(matches!(other, Admitted::Full(_)) && !gets_in[place]),
            }
        }
        let counts = ledger.read_counters(*org, &[(key.clone(), window)]).await.unwrap();
        assert_eq!(counts, [memory.count(&key, window, now_ms)]);
        admitter.flush().await;
        ledger.release(&redis.oldest().await).await.unwrap();
    }
}

#[tokio::test]
async fn a_call_that_would_be_taken_whole_notices_each_key_that_it_needs_being_gone() {
    for lost in ["ready", "calls", "expiring", "versions"] {
        let redis = Redis::start(1 << 30).await;
        let Redis { ledger, admitter, org, .. } = &redis;
        let publish = async |id| {
            ledger.publish(org.shard(), &[Publication { id, version: 1, entry: None }]).await
        };
        let grant = GrantId::generate_for(*org);
        publish(grant.0).await.unwrap();
        let own = admitter.for_grant(*org, grant, 1, &[]);
        let _permit = own.admit(&call(grant, &[])).await.unwrap();
        assert_eq!(redis.entries().await[0][0], b"whole");
        publish(ids::generate::<ids::PolicyId>().0).await.unwrap();

        let key = format!("tg:{{{}}}:{lost}", org.shard());
        redis.connection.clone().del::<_, ()>(key).await.unwrap();
        let answer = own.admit(&call(grant, &[])).await;
        assert!(matches!(answer, Err(Unavailable::NotReady)), "{lost}: {answer:?}");
    }
}

#[tokio::test]
async fn a_lanes_last_batch_is_always_kept_for_six_days_more() {
    const DAY: i64 = 86_400;
    let redis = Redis::start(1 << 30).await;
    let mut connection = redis.connection.clone();
    for (seconds, has_aged) in [(0, false), (1, false), (DAY, true)] {
        let now_ms = (20_000 * DAY + seconds) * 1000;
        let lanes = async |connection: &mut redis::aio::MultiplexedConnection| {
            connection.keys::<_, Vec<String>>("*:lane:*").await.unwrap()
        };
        for lane in lanes(&mut connection).await.iter().filter(|_| has_aged) {
            connection.expire::<_, ()>(lane, 6 * DAY).await.unwrap();
        }
        redis.set_clock(now_ms).await;
        redis.make_calls(redis.org, 1).await;
        let lane = lanes(&mut connection).await.pop().unwrap();
        let left: i64 = connection.ttl(lane).await.unwrap();
        assert!((6 * DAY + 1..=7 * DAY).contains(&left), "{left} s at {now_ms}");
    }
}

/// Every field has a value.
fn full_decision() -> serde_json::Value {
    let id = |digit: u8| format!("{digit}1234567-89ab-7cde-8f01-23456789abc0");
    json!({
        "id": id(1), "grant": id(2), "server": id(3), "user": id(4), "email": "a@example.com", "client": "é\n",
        "address": "2001:db8::1", "policy": [id(5), 2], "method": "tools/call", "tool": "pay_refund",
        "server_tool": "refund", "arguments": ["amount"], "decision": "deny", "code": "limit", "rule": "/tools/refund",
        "continues": id(6), "session": "s", "values": "sealed", "is_shadow": true,
        "objection": {"code": "no_policy", "rule": "/default", "policy": [id(7), 3]},
        "marks": [{"name": "private", "seconds": 60, "by_baseline": true}],
        "finds": [{"kind": "secret", "count": 2, "action": "redact", "rule": "/inspect/0", "shadow": true}],
        "charges": [
            {"key": format!("g:{}:0:calls", id(2)), "window": 0, "amount": 1, "rule": "/tools/refund/limits/0", "max": 9},
            {"key": "o:1:60:spent", "window": 60, "amount": 2, "rule": "/limits/1", "policy": [id(7), 3], "max": 8},
        ],
    })
}

/// The two above and below, as they have been packed. Users' Redis holds such bytes, so these never change.
const PACKED: [&str; 2] = [
    "101123456789ab7cde8f0123456789abc0102123456789ab7cde8f0123456789abc0103123456789ab7cde8f0123\
     456789abc001104123456789ab7cde8f0123456789abc0010d61406578616d706c652e636f6d0103c3a90a010120\
     010db800000000000000000000000101105123456789ab7cde8f0123456789abc0040a746f6f6c732f63616c6c01\
     0a7061795f726566756e640106726566756e640106616d6f756e740464656e7901056c696d6974010d2f746f6f6c\
     732f726566756e6401106123456789ab7cde8f0123456789abc00201083a303a63616c6c73000101092f6c696d69\
     74732f300009000c6f3a313a36303a7370656e743c0200092f6c696d6974732f3101107123456789ab7cde8f0123\
     456789abc006080107707269766174653c01010673656372657402067265646163740a2f696e73706563742f3001\
     01017301067365616c65640101096e6f5f706f6c69637901082f64656661756c7401107123456789ab7cde8f0123\
     456789abc006",
    "101123456789ab7cde8f0123456789abc00a0a746f6f6c5f6572726f72ac020101c801010c6f3a313a36303a7370\
     656e743c0002010673656372657402067265646163740a2f696e73706563742f3001",
];

fn full_outcome() -> serde_json::Value {
    json!({
        "id": full_decision()["id"], "call_at_ms": 5, "outcome": "tool_error", "duration_us": 300, "is_tool_call": true,
        "status": 200, "finds": full_decision()["finds"],
        "refunds": [{"key": "o:1:60:spent", "window": 60, "since_ms": 0, "amount": 2}],
    })
}

#[tokio::test]
async fn records_that_wait_in_redis_read_the_same_whichever_release_left_them() {
    let mut redis = Redis::start(1 << 30).await;
    let own = redis.admitter.for_grant(redis.org, GrantId::generate_for(redis.org), 0, &[]);
    let decision = serde_json::from_value(full_decision()).unwrap();
    let Ok(Admitted::Permitted(permit)) =
        own.admit(&Admission::new(decision, Effect::Forward)).await
    else {
        panic!()
    };
    own.settle(Settlement {
        record: serde_json::from_value(full_outcome()).unwrap(),
        epoch: "another".into(),
        unspent_token: None,
        unspent_approval: None,
        may_repeat: false,
    });
    redis.admitter.flush().await;
    std::mem::forget(permit);
    let written = redis.entries().await.concat();
    // Past the kind and the organization.
    assert_eq!([1, 3].map(|place| hex(&written[place][18..])), PACKED);

    let (admitted, outcome) = (&written[0], format!("{} outcome", redis.org));
    let twice = |json: serde_json::Value| format!("{json}\n{json}");
    let mut adding = redis::cmd("XADD");
    adding.arg(redis.stream()).arg(&["*", "at", "0"]);
    adding.arg(admitted).arg(twice(full_decision())).arg(&outcome).arg(twice(full_outcome()));
    // One that is cut short costs none of those before it.
    adding.arg(&outcome).arg([&written[3][..], &written[3][..40]].concat());
    adding.exec_async(&mut redis.connection).await.unwrap();
    let (records, unreadable) = redis.oldest().await.records_after(Position::default());
    let shown = Vec::from_iter(records.iter().map(|record| format!("{record:?}")));
    assert_eq!((shown.len(), &shown[2], &shown[3]), (7, &shown[0], &shown[0]));
    assert_eq!((&shown[4], &shown[5]), (&shown[6], &shown[6]));
    assert_eq!(unreadable, [[outcome.as_bytes(), b"\n", &written[3][..40]].concat()]);
}
