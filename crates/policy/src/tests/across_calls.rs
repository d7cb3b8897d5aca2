//! What one call leaves for the next: counts, marks and remembered approvals.

use std::collections::HashMap;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use toolgate_core::json::{Document, Rules};

use super::checked;
use crate::{Call, Known, Owners, Past, Policy, Replayer, Ruling, Simulator, Suite, Trial};

const STORY: &str = "
default: allow
marks_last: 10s
tools:
  browse: {marks: [untrusted]}
  read: {marks: [{name: private, when: [{path: args.n, op: gt, value: 0}]}], limits: [{counter: reads, window: 20, max: 2, sliding: true, per: args.n}]}
  send:
    approve_if: [{conditions: [{path: marks.untrusted, op: exists, value: true}, {path: marks.private, op: exists, value: true}]}]
    remember: {for: 5s, by: [args.n]}
";

/// A tool, its argument, a user, the wait before it, and whether it would be approved.
type Step = (&'static str, u8, &'static str, i64, bool);

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let one_of = |words: &[&'static str]| prop::sample::select(words.to_vec());
    prop::collection::vec(
        (
            one_of(&["browse", "read", "send"]),
            0..3u8,
            one_of(&["a", "b"]),
            0..2500i64,
            any::<bool>(),
        ),
        1..60,
    )
}

fn replay(replayer: &mut Replayer<'_>, trial: &Trial<'_>, known: Known<'_>) -> Option<Ruling> {
    let text = if matches!(known, Known::Names) { r#"{"n": null}"# } else { trial.arguments };
    let mut document = Document::parse(text.as_bytes(), Rules::LENIENT).unwrap();
    let arguments = document.take_object(document.root()).unwrap();
    let call = Call {
        tool: trial.tool,
        arguments_json: document.root(),
        arguments: &arguments,
        facts: None,
    };
    let past = Past {
        call,
        known,
        owners: trial.owners,
        person: None,
        at_ms: trial.now_ms,
        continues: false,
        is_approved: trial.is_approved,
        was_asked: true,
    };
    replayer.call(&past).map(|replayed| replayed.decision)
}

fn assert_passes(policy: &Policy, baseline: Option<&Policy>, calls: &str) {
    let suite = Suite::read(format!("tests:\n- calls:{calls}").as_bytes()).unwrap();
    assert_eq!(suite.run(policy, baseline, &HashMap::new())[0].failure, None);
}

#[test]
fn per_counts_one_value_however_it_is_spelt() {
    let policy = checked(
        "{default: allow, all_tools: {limits: [{counter: n, window: day, max: 1, per: args.id}]}}",
    )
    .policy;
    assert_passes(
        &policy,
        None,
        r#"
  - {tool: t, args: {id: 7}, expect: allow}
  - {tool: t, args: {id: 7.0}, expect: deny, code: limit}
  - {tool: t, args: {id: " 7 "}, expect: deny, code: limit}
  - {tool: t, args: {id: Acme}, expect: allow}
  - {tool: t, args: {id: " ACME"}, expect: deny, code: limit}
  - {tool: t, args: {id: [8]}, expect: deny, code: bad_amount}
  - {tool: t, args: {id: 9, ID: 7}, expect: deny, code: bad_amount}"#,
    );
}

#[test]
fn set_comes_first_and_two_rules_must_agree() {
    let baseline = checked("{default: allow, all_tools: {deny_if: [{conditions: [{path: args.owner, op: eq, value: rival}]}]}}").policy;
    let policy = checked("{default: allow, tools: {'get*': {set: {owner: acme}}, get_other: {set: {owner: b}}, sneak: {set: {owner: rival}}}}").policy;
    assert_passes(
        &policy,
        Some(&baseline),
        "
  - {tool: get, args: {OWNER: rival, n: 1}, expect: allow, forwards: {owner: acme, n: 1}}
  - {tool: get_other, expect: deny}
  - {tool: sneak, args: {owner: acme}, expect: deny, rule: /all_tools/deny_if/0}",
    );
}

#[test]
fn a_remembered_url_counts_as_its_origin() {
    let policy = checked("{default: allow, all_tools: {action: require_approval, remember: {for: 1h, by: [args.url]}}}").policy;
    assert_passes(
        &policy,
        None,
        "
  - {tool: t, args: {url: 'https://a.example/1'}, approved: true, expect: approve}
  - {tool: t, args: {url: 'https://A.example:443/2?q'}, expect: allow}
  - {tool: t, args: {url: 'https://a.example@b.example/'}, expect: approve}
  - {tool: t, args: {url: 'http://a.example/1'}, expect: approve}
  - {tool: other, args: {url: 'https://a.example/1'}, expect: approve}
  - {tool: t, args: {url: 'https://a.example/1'}, user: another, expect: approve}
  - {tool: t, args: {url: 'https://a.example/1'}, after: 1h, expect: approve}",
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), failure_persistence: None, cases: 100, ..Default::default() })]

    #[test]
    fn a_sliding_limit_holds_in_every_span_and_gives_room_back_in_time(
        seconds in 1..100i64,
        max in 0..12u32,
        calls in prop::collection::vec((0..4u32, 0..300i64), 1..120),
    ) {
        let policy = checked(&format!("{{default: allow, all_tools: {{limits: [{{counter: n, window: {seconds}, max: {max}, sliding: true, increment_from: args.n}}]}}}}")).policy;
        let tools = HashMap::new();
        let (mut simulator, mut now_ms, mut allowed) = (Simulator::new(&policy, &tools), 0, Vec::<(i64, u32)>::new());
        for (amount, thousandths) in calls {
            now_ms += seconds * thousandths;
            let within = |span_ms: i64| amount + allowed.iter().filter(|(at, _)| *at >= now_ms - span_ms).map(|(_, amount)| amount).sum::<u32>();
            let arguments = &format!(r#"{{"n": {amount}}}"#);
            if simulator.call(&Trial { tool: "t", arguments, now_ms, ..Trial::default() }).unwrap().decision == Ruling::Allow {
                prop_assert!(within(seconds * 1000) <= max);
                allowed.push((now_ms, amount));
            } else {
                prop_assert!(within(seconds * 1000 * 31 / 30) > max);
            }
        }
    }

    #[test]
    fn marks_follow_a_plain_model_and_replay_never_guesses(steps in steps()) {
        let (policy, tools) = (checked(STORY).policy, HashMap::new());
        let (mut simulator, mut now_ms) = (Simulator::new(&policy, &tools), 0);
        let (mut with_values, mut with_names) = (Replayer::new(&policy), Replayer::new(&policy));
        let mut until = HashMap::<(&str, String), i64>::new();
        for (tool, n, user, wait_ms, is_approved) in steps {
            now_ms += wait_ms;
            let arguments = &format!(r#"{{"n": {n}}}"#);
            let trial = Trial { tool, arguments, now_ms, is_approved, owners: Owners { user: Some(user), ..Owners::default() }, ..Trial::default() };
            let decision = simulator.call(&trial).unwrap().decision;
            let lasts = |what: &str| until.get(&(user, what.to_owned())).is_some_and(|end| *end > now_ms);
            prop_assert_eq!(decision == Ruling::Approve, tool == "send" && lasts("browse") && lasts("read") && !lasts(arguments));
            match decision {
                Ruling::Allow if tool == "browse" || n > 0 => drop(until.insert((user, tool.to_owned()), now_ms + 10_000)),
                Ruling::Approve if is_approved => drop(until.insert((user, arguments.clone()), now_ms + 5000)),
                _ => {}
            }
            prop_assert_eq!(replay(&mut with_values, &trial, Known::ValuesExcept(&[])), Some(decision));
            prop_assert_eq!(replay(&mut with_names, &trial, Known::Names).unwrap_or(decision), decision);
        }
    }
}
