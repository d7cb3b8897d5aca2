//! A policy in sentences, and edits that keep its text.

use proptest::prelude::*;
use proptest::sample::Index;
use serde_json::{Value, json};

use crate::{Policy, read_stored, rewrite};

fn policy(text: &str) -> Policy {
    read_stored(text).unwrap().policy
}

fn examples() -> Vec<String> {
    let folders =
        std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples")).unwrap();
    let mut all = Vec::from_iter(folders.filter_map(|folder| {
        std::fs::read_to_string(folder.unwrap().path().join("policy.yaml")).ok()
    }));
    all.sort();
    all
}

fn edited(text: &str, edit: impl FnOnce(&mut Value)) -> String {
    let mut document = serde_json::from_str(&policy(text).to_canonical_json()).unwrap();
    edit(&mut document);
    rewrite(text, &policy(&document.to_string())).unwrap_or_else(|| panic!("{text}\n{document}"))
}

#[test]
fn a_policy_is_told_in_sentences_and_a_rule_as_a_cause() {
    let typed = policy(
        "default: deny\nhide: ['drop_*']\ntools:\n  a: {}\n  b: {}\n  pay:\n    rate_limit: 5/hour\n    \
         deny_if: [{conditions: [{path: args.amount, op: gt, value: 100}]}]\n    \
         require: [{conditions: [{path: 'args.to[*]', op: email_in, value: [a.com, b.com]}, {path: args.n, op: neq, value: \"`\\n\", not: true}]}]",
    );
    let told = "In general\n  A tool that isn't named or rated as below is refused.\n  Hidden and refused: `drop_*`.\n  Resources and prompts are refused.\n  \
        A condition that can't be checked counts against the call.\n\
        `a` and `b`\n  Allowed.\n`pay`\n  Allowed.\n";
    let text = typed.explain().to_string();
    assert!(text.starts_with(told) && text.lines().count() == 12, "{text}");
    assert!(
        text.contains(
            "refused unless every one of `to[*]` is an address at `a.com` or `b.com` and `n` is `'"
        ),
        "{text}"
    );
    assert!(text.ends_with("  A call is refused if `amount` is over 100.\n  At most 5 calls an hour, for each grant.\n"), "{text}");
    let causes = typed.causes(
        &["/tools/pay/deny_if/0", "/tools/pay/rate_limit", "/hide/0", "/tools/pay/require/0"]
            .map(str::to_owned),
    );
    assert_eq!(
        Vec::from_iter(causes[..3].iter().flatten()),
        [
            "`amount` is over 100, or that can't be checked",
            "at most 5 calls an hour",
            "`drop_*` is hidden"
        ]
    );
    assert!(causes[3].as_ref().unwrap().starts_with("some one of `to[*]` is not an address"));
}

#[test]
fn what_another_rule_adds_to_a_tools_own_is_told() {
    let told = policy(
        "default: deny\ncategories: {financial: {action: deny}}\nall_tools: {two_person: true}\ntools: {a: {}, b: {action: allow}}",
    );
    let told = told.explain().to_string();
    for words in [
        "`a`\n  Allowed, as far as its category's rule lets it.",
        "`b`\n  Allowed, whatever its category's rule.",
        "asks for approval: Someone other than the caller",
    ] {
        assert!(told.contains(words), "{told}");
    }
}

#[test]
fn an_edit_changes_only_its_own_place() {
    let text = "# Top.\ndefault: 'deny' # Strict.\ntools:\n  # First.\n  a: &shared {rate_limit: 5/hour} # Own.\n  b: *shared\n  c:\n  d:\n    only_args:\n    - x # Ex.\n    - y\n# End.\n";
    let same = |edit: fn(&mut Value), from: &str, to: &str| {
        assert_eq!(edited(text, edit), text.replace(from, to))
    };
    same(|_| {}, "", "");
    same(|policy| policy["default"] = "allow".into(), "'deny'", "allow");
    same(
        |policy| policy["tools"]["c"] = json!({"action": "deny"}),
        "  c:\n",
        "  c: {action: deny}\n",
    );
    same(
        |policy| policy["tools"]["d"]["only_args"] = json!(["x", "y", "é z"]),
        "- y\n",
        "- y\n    - \"é z\"\n",
    );
    same(|policy| policy["tools"]["d"]["only_args"] = json!(["x"]), "    - y\n", "");
    same(|policy| policy["hide"] = json!(["drop_*"]), "- y\n", "- y\nhide: [\"drop_*\"]\n");
    let commented = "{\n  // Why.\n  \"default\": \"deny\",\n  \"tools\": {\"a\": {}}\n}";
    assert_eq!(
        edited(commented, |policy| policy["tools"]["b"] = json!({})),
        commented.replace("{}}", "{}, \"b\": {}}")
    );
}

fn pointers(value: &Value, at: String, all: &mut Vec<String>) {
    let members =
        value.as_object().into_iter().flatten().map(|(key, value)| (key.replace('/', "~1"), value));
    let elements = value
        .as_array()
        .into_iter()
        .flatten()
        .enumerate()
        .map(|(index, value)| (index.to_string(), value));
    members.chain(elements).for_each(|(step, value)| pointers(value, format!("{at}/{step}"), all));
    all.push(at);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(400) })]

    #[test]
    fn any_edit_of_an_example_has_its_meaning_and_keeps_the_opening_comment(example in any::<Index>(), place in any::<Index>(), grows in any::<bool>()) {
        let text = example.get(&examples()[..]).clone();
        let mut document: Value = serde_json::from_str(&policy(&text).to_canonical_json()).unwrap();
        let mut all = Vec::<String>::new();
        pointers(&document, String::new(), &mut all);
        match document.pointer_mut(&all[place.index(all.len())]).unwrap() {
            Value::Array(items) if grows => items.push(items[0].clone()),
            Value::Array(items) => drop(items.remove(0)),
            Value::Object(members) if grows => drop(members.insert("marks".to_owned(), json!(["seen"]))),
            Value::Object(members) => drop(members.keys().next().cloned().map(|key| members.remove(&key))),
            Value::String(text) => text.push_str(" #: 'é'"),
            other => *other = 7.into(),
        }
        if let Ok(wanted) = read_stored(&document.to_string()) {
            let rewritten = rewrite(&text, &wanted.policy).unwrap_or_else(|| panic!("{text}\n{document}"));
            let as_json = |policy: &Policy| serde_json::from_str::<Value>(&policy.to_canonical_json()).unwrap();
            prop_assert_eq!(as_json(&policy(&rewritten)), as_json(&wanted.policy));
            prop_assert_eq!(rewritten.lines().next(), text.lines().next());
        }
    }
}
