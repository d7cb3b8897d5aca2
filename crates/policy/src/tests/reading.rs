use serde_json::json;
use toolgate_core::tool::{Category, ToolDefinition};

use super::checked;
use crate::read::{CONDITION_KEYS, DOCUMENT_KEYS, ENTRY_KEYS, LIMIT_KEYS, RULE_KEYS};
use crate::{DEFAULT_MAX_BYTES, json_schema, read};

const CLEAN: &str = r#"{"version": "1", "default": "deny", "hide": ["NO"], "tools": {"a": {},
  "b": {"limits": [{"counter": "c", "window": "minute", "max": 30, "scope": "organization"}]}}}"#;

#[test]
fn every_spelling_reads_the_same() {
    let utf16 = |unit: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{CLEAN}").encode_utf16().flat_map(unit).collect()
    };
    let spellings: Vec<Vec<u8>> = vec![
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
        format!("\n```json\n{CLEAN}\n```\n").replace('\n', "\r\n").into(),
        format!("// why\n{}", CLEAN.replace("{},", "null, /* none */").replace("]}}}", ",],},},}")).into(),
        CLEAN.replace("30", "\"30\"").replace("minute", "Minute").replace("organization", "global").into(),
        CLEAN.replace("\"minute\"", "60").replace("\"version\": \"1\",", "").into(),
        CLEAN.replace('"', "").into(),
        b"---\nversion: 1\ndefault: Deny\nhide:\n- NO\ntools:\n  a:\n  b:\n    limits:\n    - <<: &w {window: 1m, max: 1}\n      counter: c\n      max: 0x1e\n      scope: global\n...\n".into(),
    ];
    let expected = checked(CLEAN).policy.to_canonical_json();
    for spelling in spellings {
        let text = String::from_utf8_lossy(&spelling).into_owned();
        let policy = read(&spelling, DEFAULT_MAX_BYTES)
            .unwrap_or_else(|error| panic!("{error}\n{text}"))
            .policy;
        assert_eq!(policy.to_canonical_json(), expected, "{text}");
    }
}

#[test]
fn errors_name_the_place_and_the_fix() {
    let rule = |rule: &str| format!("default: deny\ntools:\n  t: {rule}");
    let condition =
        |condition: &str| rule(&format!("{{deny_if: [{{conditions: [{condition}]}}]}}"));
    let laughs: String =
        (1..12).map(|n| format!("k{n}: &k{n} [{}]\n", format!("*k{},", n - 1).repeat(9))).collect();
    for (text, expected) in [
        (String::new(), "the policy is empty"),
        ("{\"tools\": {}}".into(), "`default` is missing"),
        (rule("{limts: []}"), "line 3, column 7: unknown key `limts` (did you mean `limits`?)"),
        (
            rule("{spend_limit: $500/day}"),
            r#""window": "day", "max": 500, "increment_from": "args.amount""#,
        ),
        (rule("deny"), r#"write {"action": "deny"}"#),
        (rule("{action: alow}"), "did you mean `allow`?"),
        (rule("{require: [{conditions: []}]}"), "always holds"),
        (rule("{deny_if: [{on_deny: no}]}"), "`conditions` is missing"),
        (rule("{rate_limit: 5/fortnight}"), "a rate such as `5/hour`"),
        (rule("{limits: [{counter: c, window: 1M, max: 1}]}"), "unknown window"),
        (rule("{limits: [{counter: c, window: day, max: 9000000001}]}"), "from 0 to 9000000000"),
        (
            rule(
                "{limits: [{counter: c, window: day, max: 1, increment: 1, increment_from: args.n}]}",
            ),
            "not both",
        ),
        (
            rule("{rules: [{action: deny, conditions: [{path: args.a, op: eq, value: 1}]}]}"),
            "`deny_if`",
        ),
        (rule("{rules: [{state: {counter: c, window: day}}]}"), "state.t.c"),
        (condition("{path: amount, op: gt, value: 1}"), "did you mean `args.amount`?"),
        (condition("{path: args.a, op: '>', value: 1}"), "did you mean `gt`?"),
        (condition("{path: args.a, op: gt, value: '1,000'}"), "a plain number"),
        (condition("{path: args.a, op: eq, value: null}"), "`value` can't be null"),
        (condition("{path: args.a, op: in, value: []}"), "this list is empty"),
        (condition("{path: args.a, op: regex, value: '(a'}"), "invalid regex: unclosed group"),
        (condition("{path: args.a, op: regex, value: '\\w{9999}'}"), "too large"),
        (condition("{path: args.a, op: under, value: srv}"), "an absolute path"),
        (condition("{path: args.a, op: host_in, value: ['https://a.example']}"), "bare domains"),
        (
            r#"{"action": "deny"}"#.into(),
            r#"{"version": "1", "default": "deny", "tools": {"TOOL_NAME": {"action": "deny"}}}"#,
        ),
        (r#"{"wipe": {"action": "deny"}}"#.into(), r#""tools": {"wipe": {"action": "deny"}}}"#),
        (
            "{\"default\": \"deny\",\n \"default\": \"allow\"}".into(),
            "line 2, column 2: the key `default` is repeated",
        ),
        ("{\"default\": “deny”}".into(), "curly quote"),
        ("default: allow\nhide: [“wipe”]".into(), "curly quote"),
        ("default: allow\n---\ndefault: deny".into(), "a second YAML document"),
        ("Use this:\n```yaml\ndefault: deny\n```".into(), "code fence"),
        (format!("k0: &k0 x\n{laughs}"), "aliases expand"),
        (format!("{{\"a\": {}", "[".repeat(100_000)), "nesting"),
        (format!("a: {}", "[".repeat(100_000)), "line 1"),
        (" ".repeat(DEFAULT_MAX_BYTES + 1), "the limit of 2 MiB"),
    ] {
        let error =
            read(text.as_bytes(), DEFAULT_MAX_BYTES).map(drop).expect_err(expected).to_string();
        assert!(error.contains(expected), "{error}\nlacks: {expected}");
    }
}

#[test]
fn a_missing_default_beside_rules_depends_on_the_version() {
    for (version, expected) in [("version: 1\n", "\"allow\""), ("", "\"deny\"")] {
        let read = checked(&format!("{version}tools: {{t: {{rules: []}}}}"));
        assert!(read.policy.to_canonical_json().contains(expected));
        assert!(read.warnings[0].message.contains("no `default`"));
    }
}

#[test]
fn lint_compares_the_policy_with_the_tools() {
    let push = ToolDefinition::try_from(json!({"name": "push", "inputSchema": {
        "properties": {"branch": {"type": "string"}, "mode": {"enum": ["fast"]}, "size": {"type": "number"}},
        "required": ["mode", "size"],
    }}))
    .unwrap();
    let policy = checked(
        "default: deny
hide: [psh]
tools:
  psh: {}
  push:
    deny_if:
      - conditions: [{path: args.branch, op: eq, value: main}]
      - conditions: [{path: args.brnch, op: neq, value: dev}]
      - conditions: [{path: args.mode, op: eq, value: slow}]
      - conditions: [{path: args.size, op: gt, value: 5}, {path: args.size, op: lt, value: 2}]
      - conditions: [{path: args.size, op: gt, value: 5}, {path: args.branch, op: eq, value: x, optional: true}]",
    );
    let warnings = policy
        .policy
        .lint(Some(&[(&push, &toolgate_core::tool::ToolFacts::new(&push, Category::Write, &[]))]));
    let expected = [
        (2, "did you mean `push`?"),
        (4, "the server has no tool `psh`"),
        (4, "under `hide` beats it"),
        (7, "leaves it out escapes"),
        (8, "did you mean `branch`?"),
        (9, "args.mode is one of"),
        (10, "can't hold while args.size is greater than 5"),
    ];
    assert_eq!(warnings.len(), expected.len(), "{warnings:#?}");
    for (warning, (line, text)) in warnings.iter().zip(expected) {
        assert!(warning.line == line && warning.to_string().contains(text), "{warning}");
    }
}

#[test]
fn the_schema_has_the_keys_that_the_reader_takes() {
    let schema = json_schema();
    let definitions = &schema["$defs"];
    for (described, keys) in [
        (&schema, DOCUMENT_KEYS),
        (&definitions["rule"], RULE_KEYS),
        (&definitions["condition"], CONDITION_KEYS),
        (&definitions["limit"], LIMIT_KEYS),
        (&definitions["inspection"], crate::read::INSPECTION_KEYS),
        (&definitions["intercept_entry"], ENTRY_KEYS),
    ] {
        assert_eq!(described["properties"].as_object().unwrap().keys().collect::<Vec<_>>(), keys);
    }
}

#[test]
fn a_no_break_space_that_breaks_the_syntax_is_named() {
    let error = crate::read("version:\u{a0}1\ndefault: deny\n".as_bytes(), 1000).unwrap_err();
    assert!(error.to_string().contains("line 1 has U+00A0"), "{error}");
}

#[test]
fn what_looks_right_and_is_not_is_caught() {
    let said = |rule: &str| {
        let tool = |name: &str, properties| {
            let tool = ToolDefinition::try_from(
                json!({"name": name, "inputSchema": {"properties": properties}}),
            )
            .unwrap();
            (toolgate_core::tool::ToolFacts::new(&tool, Category::Read, &[]), tool)
        };
        let tools = [
            tool("read_file", json!({"path": {"type": "string"}})),
            tool(
                "read_multiple_files",
                json!({"paths": {"type": "array", "items": {"type": "string"}}}),
            ),
            tool("move_file", json!({"source": {"type": "string"}})),
        ];
        let rated = Vec::from_iter(tools.iter().map(|(facts, tool)| (tool, facts)));
        let diagnostics = match crate::read(
            format!("default: allow\nall_tools: {rule}").as_bytes(),
            usize::MAX,
        ) {
            Ok(checked) => [checked.policy.lint(Some(&rated)), checked.warnings].concat(),
            Err(invalid) => invalid.diagnostics,
        };
        format!("{diagnostics:?}")
    };
    let denying = |condition: &str| format!("{{deny_if: [{{conditions: [{condition}]}}]}}");
    for (rule, words) in [
        (
            denying("{path: args.path, op: path_like, value: .env}"),
            "`read_multiple_files` takes `args.paths[*]`; `move_file` takes `args.source`",
        ),
        (
            "{limits: [{counter: 'refunded_{args.customer}', window: day, max: 5}]}".to_owned(),
            r#"\"per\": \"args.customer\""#,
        ),
        (denying("{path: user.email, op: eq, value: a@example.com}"), "`caller.email`"),
        (denying("{path: args, op: contains, value: secret}"), "args.**"),
    ] {
        assert!(
            said(&rule).contains(words) && !said(&rule).contains("args.user"),
            "{}",
            said(&rule)
        );
    }
    assert_eq!(said(&denying("{path: 'args.**', op: path_like, value: .env}")), "[]");
}

#[test]
fn a_value_that_would_not_match_as_it_is_typed_is_named() {
    let denying = |condition: &str| {
        format!("default: allow\ntools:\n  t: {{deny_if: [{{conditions: [{condition}]}}]}}")
    };
    for (text, cause) in [
        (
            denying("{path: args.account, op: in, value: [prod, 012345678901]}"),
            "is read as the number",
        ),
        ("default: allow\ntools:\n  t: {set: {zip: 02134}}".to_owned(), "is read as the number"),
        (denying("{path: time.hour, op: in, value: ['09']}"), "never the hour"),
    ] {
        let errors = format!("{:?}", read(text.as_bytes(), DEFAULT_MAX_BYTES).err());
        assert!(errors.contains(cause), "{text}: {errors}");
    }
    assert_eq!(checked(&denying("{path: time.hour, op: in, value: [08, 09]}")).warnings, []);
    let idle = checked(&denying("{path: args.path, op: path_like, value: [docs/, '!docs/a.md']}"));
    assert!(idle.warnings[0].message.contains("excepts nothing"));
    assert!(format!("{:?}", idle.policy.explain()).contains("(except `docs/a.md`)"));

    let beaten =
        checked("default: deny\ntools: {'del_*': {action: deny}, del_tmp: {action: allow}}").policy;
    assert!(beaten.lint(None)[0].message.contains("allows nothing"));
    assert!(format!("{:?}", beaten.explain()).contains("Refused all the same"));
}
