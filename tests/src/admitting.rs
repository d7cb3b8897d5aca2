//! What the admit script leaves unread or uncounted to save time must change no answer.

use toolgate_core::ids::{self, GrantId, OrgId};
use toolgate_engine::ledger::{Admission, Admitted, Effect, Ending, Unavailable};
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

    /// By the stream itself.
    async fn bytes_waiting(&self) -> usize {
        let mut range = redis::cmd("XRANGE");
        range.arg(format!("tg:{{{}}}:calls", self.org.shard())).arg(&["-", "+"]);
        let entries: Vec<redis::Value> =
            range.query_async(&mut self.connection.clone()).await.unwrap();
        let bytes = |entry| {
            let (_, fields): (String, Vec<Vec<u8>>) = redis::from_redis_value(entry).unwrap();
            fields[2..].iter().map(Vec::len).sum::<usize>()
        };
        entries.into_iter().map(bytes).sum()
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
