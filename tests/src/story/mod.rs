//! Policies that see more than one call's arguments: marks, results, the caller, and the baseline.

mod asking;
mod baseline;
mod callers;
mod inspection;
mod marks;

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::{RngSeed, TestRunner};

use crate::harness::*;

/// The same ones on every run.
fn samples<S: Strategy>(strategy: S, count: usize) -> Vec<S::Value> {
    let mut runner = TestRunner::new(ProptestConfig {
        rng_seed: RngSeed::Fixed(5),
        ..ProptestConfig::default()
    });
    (0..count).map(|_| strategy.new_tree(&mut runner).unwrap().current()).collect()
}

fn has_mark(name: &str) -> Value {
    json!({"path": format!("marks.{name}"), "op": "exists", "value": true})
}

fn with_rule(rule: Value) -> Value {
    json!({"default": "allow", "all_tools": rule})
}

impl Setup {
    /// The person's own way in, by a new team grant.
    pub async fn team_grant_for(&self, person: &Org) -> Proxy {
        let team = json!({"server_id": self.server, "policy_id": self.policy, "name": "Team", "access": "team"});
        let id = self.org.post("/grants", team).await.expect(201).id();
        let token =
            person.post(&format!("/grants/{id}/tokens"), json!({"name": "Own"})).await.expect(201);
        Proxy::new(id, token.string("/token"), self.org.gateways.clone())
    }

    async fn marks(&self) -> Vec<Value> {
        let listed = self.org.get(&format!("/grants/{}/marks", self.proxy.id)).await;
        listed.items().iter().map(|mark| mark["name"].clone()).collect()
    }
}
