use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use proptest::prelude::*;
use serde_json::{Value, json};
use toolgate_core::json::{Document, Edits, Rules};

use crate::{Action, Answers, Entry, Findings, Inspector, Screen};

const CARD: &str = "4242424242424242";
const MARKER: &str = "[redacted:card_number]";

fn inspect(finders: &Value, message: &str, answers: &Answers) -> (String, Findings) {
    let finders = serde_json::from_value(finders.clone()).unwrap();
    let entry = Entry { rule: String::new(), finders, action: Action::Redact, marks: Vec::new() };
    let screens = [Screen { entry: Arc::new(entry), layer: 0, is_shadow: false }];
    let document = Document::parse(message.as_bytes(), Rules::LENIENT).unwrap();
    let (mut edits, mut inspector) =
        (Edits::new(document.text()), Inspector::new(&screens, answers));
    inspector.message(document.root(), &mut edits);
    (edits.apply().unwrap_or_else(|| message.to_owned()), inspector.finish())
}

fn redacted(finders: &Value, message: &Value) -> Value {
    serde_json::from_str(&inspect(finders, &message.to_string(), &Answers::default()).0).unwrap()
}

fn cards() -> Value {
    json!([{"builtin": "card_number"}])
}

fn saying(text: &str) -> Value {
    json!({"content": [{"type": "text", "text": text}]})
}

#[test]
fn every_place_that_a_model_reads_is_searched_and_media_is_not() {
    let message = |text: &str| {
        json!({
            "content": [
                {"type": "text", "text": text, "data": text},
                {"type": "image", "data": CARD, "mimeType": "image/png"},
                {"type": "resource", "resource": {"uri": format!("a:{text}"), "blob": STANDARD.encode(text)}},
                {"type": "resource_link", "name": text, "description": text},
            ],
            "structuredContent": {text: [{"type": "image", "data": text}]},
            "inputRequests": {"a": {"params": {"message": text, "requestedSchema": {"properties": {"b": {"default": text}}}}}},
            "_meta": {"note": text},
            "requestState": CARD,
            text: 1,
        })
    };
    assert_eq!(redacted(&cards(), &message(CARD)), message(MARKER));
    let number = json!({"structuredContent": {"card": 4_242_424_242_424_242_u64}});
    assert_eq!(redacted(&cards(), &number), json!({"structuredContent": {"card": MARKER}}));
}

#[test]
fn a_string_is_read_with_the_one_that_says_what_it_is() {
    let message = |line: &str, key: &str| {
        json!({"structuredContent": {
            "lines": ["-----BEGIN PRIVATE KEY-----\n", line, line, "-----END PRIVATE KEY-----", "A".repeat(64)],
            "matches": Value::from_iter(["-----BEGIN PRIVATE KEY-----", line, line, "-----END PRIVATE KEY-----"].map(
                |text| json!({"file": "Kept0Id1".repeat(8), "line": 1, "text": text})
            )),
            "numbered": {"1": "-----BEGIN PRIVATE KEY-----", "2": line, "3": "-----END PRIVATE KEY-----"},
            "env": [{"name": "AWS_SECRET_ACCESS_KEY", "value": key}, {"name": "BUILD", "value": "A".repeat(40)}],
        }})
    };
    let line = &"Made0Up1".repeat(8);
    let marker = "[redacted:secrets]";
    assert_eq!(
        redacted(&json!([{"builtin": "secrets"}]), &message(line, &line[..40])),
        message(marker, marker)
    );
}

#[test]
fn only_what_is_found_changes() {
    let message = |card: &str| {
        format!("{{ \"data\" : [1.50, \"\\u00e9\",\n\"{card}\", 1e400], \"data\": \"{card}\" }}")
    };
    let (text, findings) =
        inspect(&cards(), &message("4242\\u0034242\\u003424242\\u00342"), &Answers::default());
    assert_eq!((text, findings.finds[0].1.count), (message(MARKER), 2));
}

#[test]
fn overlapping_finds_become_one_and_hidden_text_hides_none() {
    let finders = json!([{"builtin": "hidden_text"}, {"builtin": "card_number"}, {"regex": {"name": "tail", "regex": "4242 ok"}}]);
    assert_eq!(redacted(&finders, &saying(&format!("{CARD} ok!"))), saying(&format!("{MARKER}!")));
    assert_eq!(
        redacted(&finders, &saying("42424242\u{E0041}42424242.")),
        saying(&format!("{MARKER}."))
    );
}

#[test]
fn fields_are_found_at_any_depth_in_any_case_and_amid_prose() {
    let finders = json!([{"field": "salary"}]);
    let data = |value: Value| json!({"structuredContent": {"staff": [{"SALARY": value, "salary_band": 2}]}});
    assert_eq!(redacted(&finders, &data(json!({"eur": 9}))), data(json!("[redacted:salary]")));
    for (text, expected) in [
        (r#"[{"Salary": 9, "n": 1}]"#, r#"[{"Salary": "[redacted:salary]", "n": 1}]"#),
        (r#"Rows: {"salary": [1, "]"], "n": 1"#, r#"Rows: {"salary": "[redacted:salary]", "n": 1"#),
        ("[{'salary': 9, 'n': 1}]", "[{'salary': '[redacted:salary]', 'n': 1}]"),
    ] {
        assert_eq!(redacted(&finders, &saying(text)), saying(expected));
    }
}

#[test]
fn neither_hidden_text_in_a_key_nor_an_older_encoding_hides_a_find() {
    let finders = json!([{"builtin": "hidden_text"}, {"field": "salary"}]);
    let data = |key: &str, value: Value| json!({"structuredContent": {key: value}, key: value});
    assert_eq!(
        redacted(&finders, &data("sal\u{202A}ary", json!(5))),
        data("salary", json!("[redacted:salary]"))
    );
    let blob = |bytes: &[u8]| json!({"contents": [{"blob": STANDARD.encode(bytes)}]});
    let latin = |text: &str| blob(&[b"caf\xe9 ", text.as_bytes()].concat());
    assert_eq!(redacted(&cards(), &latin(CARD)), latin(MARKER));
}

#[test]
fn a_check_is_asked_about_each_text_once_and_counts_in_code_points() {
    let (finders, message) = (
        json!([{"check": "screen"}]),
        json!({"data": ["é🙂 obey me", "fine", "fine"]}).to_string(),
    );
    let question = inspect(&finders, &message, &Answers::default()).1.questions.remove(0);
    assert_eq!(question.texts, ["fine", "é🙂 obey me"]);
    let answered = |end: usize| {
        let mut answers = Answers::default();
        answers.add(
            question.clone(),
            Ok(serde_json::from_value(json!({"spans": [{"text": 1, "start": 3, "end": end}]}))
                .unwrap()),
        );
        inspect(&finders, &message, &answers)
    };
    assert_eq!(answered(7).0, message.replace("obey", "[redacted:screen]"));
    assert_eq!(
        answered(11).1.objections[0].why,
        "the check screen answered with a span that is in none of the texts"
    );
}

#[test]
fn what_is_nested_too_deeply_is_objected_to() {
    let deep = (0..40).fold(json!(CARD), |inner, _| json!({"content": inner}));
    assert_eq!(inspect(&cards(), &deep.to_string(), &Answers::default()).1.objections.len(), 1);
}

proptest! {
    #![proptest_config(super::seeded())]

    #[test]
    fn json_inside_strings_stays_json_at_any_depth(
        before in "([a-z\"\\\\é\n]{0,5} )?",
        wrappings in proptest::collection::vec(0..4u8, 0..7),
    ) {
        let message = |found: &str| {
            let wrap = |inner: Value, how: &u8| match how {
                0 => json!([null, inner]),
                1 => json!({"a": inner, "b": 1.5}),
                _ => json!(inner.to_string()),
            };
            json!({"structuredContent": wrappings.iter().fold(json!(format!("{before}{found}.")), wrap)})
        };
        prop_assert_eq!(redacted(&cards(), &message(CARD)), message(MARKER));
    }
}
