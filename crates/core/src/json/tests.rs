use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::Value;

use super::*;

const STRICT: Rules = Rules::strict(100);

fn to_value(json: Json<'_>) -> Value {
    match json.kind() {
        Kind::Null => Value::Null,
        Kind::Bool => json.as_bool().unwrap().into(),
        Kind::Number => serde_json::from_str(json.raw()).unwrap(),
        Kind::String => json.as_str().unwrap().into(),
        Kind::Array => json.elements().unwrap().map(to_value).collect(),
        Kind::Object => json.members().unwrap().map(|m| (m.key, to_value(m.value))).collect(),
    }
}

fn values() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        any::<f64>().prop_map(Value::from),
        "(?s).{0,24}".prop_map(Value::from),
    ];
    leaf.prop_recursive(5, 40, 5, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..5).prop_map(Value::from),
            prop::collection::vec(("[a-c\"\\\\é]{0,2}", inner), 0..5).prop_map(Value::from_iter),
        ]
    })
}

const FRAGMENTS: &[&str] = &[
    "{", "}", "[", "]", ",", ":", "\"", "\\", "\\u0061", "\\ud83d", "\\ude00", "\\u00", "\"a\"",
    "\"a\":1,", "0", "1", "-", ".", "e", "E+", "e999", "true", "null", "NaN", " ", "\n", "\0",
    "\u{feff}", "\u{a0}", "//", "'",
];

fn assert_agrees_with_serde(bytes: &[u8]) {
    let Ok(mut document) = Document::parse(bytes, STRICT) else { return };
    let expected: Value = serde_json::from_slice(bytes).expect("serde_json refuses this");
    assert_eq!(to_value(document.root()), expected);
    if let Some(object) = document.take_object(document.root()) {
        let members = object.members().iter().map(|m| (m.key.clone(), to_value(m.value)));
        assert_eq!(members.collect::<Value>(), expected);
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn valid_json_is_accepted_and_read_the_same(value in values(), pretty: bool) {
        let text = if pretty { format!("{value:#}") } else { value.to_string() };
        prop_assert!(Document::parse(text.as_bytes(), STRICT).is_ok());
        assert_agrees_with_serde(text.as_bytes());
    }

    #[test]
    fn damaged_json_is_refused_or_read_the_same(
        value in values(),
        damage in prop::collection::vec((any::<usize>(), 0..2usize, prop::sample::select(FRAGMENTS)), 1..3),
    ) {
        let mut bytes = value.to_string().into_bytes();
        for (place, removed, fragment) in damage {
            let start = place % (bytes.len() + 1);
            bytes.splice(start..(start + removed).min(bytes.len()), fragment.bytes());
        }
        assert_agrees_with_serde(&bytes);
    }
}

fn problem(text: &str) -> Problem {
    Document::parse(text.as_bytes(), Rules::strict(3)).unwrap_err().problem
}

#[test]
fn what_parsers_disagree_on_is_refused() {
    assert_eq!(problem(r#"[{"name":1,"n\u0061me":2}]"#), Problem::RepeatedKey("name".into()));
    let many: String = (0..40).map(|n| format!("\"k{n}\":0,")).collect();
    assert_eq!(problem(&format!("{{{many}\"k7\":1}}")), Problem::RepeatedKey("k7".into()));
    assert_eq!(problem(r#""\ud83d""#), Problem::LoneSurrogate);
    assert_eq!(problem(r#""\ude00\ud83d""#), Problem::LoneSurrogate);
    assert_eq!(problem("1e999"), Problem::NumberTooLarge);
    assert_eq!(problem(&"9".repeat(400)), Problem::NumberTooLarge);
    assert_eq!(problem("[[[[]]]]"), Problem::TooDeep(3));
    assert_eq!(problem("{} {}"), Problem::Expected("nothing after the value"));
    assert!(Document::parse(b"[[[]]]", Rules::strict(3)).is_ok());
}

#[test]
fn a_long_string_ends_at_a_quote_a_backslash_or_a_control_character_and_at_nothing_else() {
    for (byte, place) in (0..128).flat_map(|byte| [5, 100, 400].map(|place| (byte, place))) {
        let mut text = format!("\"{}\"", "x".repeat(1100)).into_bytes();
        text[place] = byte;
        let is_read = Document::parse(&text, Rules::LENIENT).is_ok();
        assert_eq!(is_read, serde_json::from_slice::<Value>(&text).is_ok(), "{byte} at {place}");
    }
}

#[test]
fn many_values_are_costly_work_and_the_commas_of_a_text_are_not() {
    let list = format!("[{}0]", "0,".repeat(10_000));
    let briefly = |text: &str| {
        crate::effort::run_briefly(|| Document::parse(text.as_bytes(), STRICT).is_ok())
    };
    assert_eq!([briefly(&list), briefly(&quote(&list))], [None, Some(true)]);
    assert!(Document::parse(list.as_bytes(), STRICT).is_ok());
}

#[test]
fn a_control_character_is_found_at_every_place_of_a_long_string() {
    for place in 0..1100 {
        let text = format!("\"{}\n{}\"", "x".repeat(place), "x".repeat(1100 - place));
        let refusal = Document::parse(text.as_bytes(), Rules::LENIENT).unwrap_err();
        assert_eq!((refusal.problem, refusal.offset), (Problem::BadString, place + 1));
    }
}

#[test]
fn envelope_rules_leave_the_payload_alone() {
    let text = r#"{"result":{"a":{"k":1,"k":1e999},"b":"\ud83d!"}}"#;
    let document = Document::parse(text.as_bytes(), Rules::ENVELOPE).unwrap();
    let result = document.root().get("result").unwrap();
    assert_eq!(result.get("b").unwrap().as_str().unwrap(), "\u{fffd}!");
    assert!(Document::parse(br#"{"result":{"a":1,"a":2}}"#, Rules::ENVELOPE).is_err());
}

#[test]
fn edits_touch_only_what_they_name() {
    let text = r#"{ "a" : 1.50 , "b":[ 2 ], "c":3 }"#;
    let root = Document::parse(text.as_bytes(), STRICT).unwrap().root();
    let object = root.as_object().unwrap();
    let removing = |key| {
        let mut edits = Edits::new(text);
        edits.remove(root, &object, key);
        edits.apply()
    };
    assert_eq!(removing("a").unwrap(), r#"{ "b":[ 2 ], "c":3 }"#);
    assert_eq!(removing("c").unwrap(), r#"{ "a" : 1.50 , "b":[ 2 ] }"#);
    assert_eq!(removing("d"), None);

    let mut edits = Edits::new(text);
    edits.set(&object, "d", "4".into());
    edits.set(&object, "c", "[]".into());
    assert_eq!(edits.apply().unwrap(), r#"{ "a" : 1.50 , "b":[ 2 ], "c":[],"d":4 }"#);
}

#[test]
fn edits_that_overlap_keep_the_outer_one_and_of_two_to_one_value_the_later() {
    let text = r#"{"a":{"b":"x","b":"y\""},"c":1}"#;

    let nested = format!("[{text}]");
    let object = Document::parse(nested.as_bytes(), Rules::ENVELOPE)
        .unwrap()
        .root()
        .elements()
        .unwrap()
        .next()
        .unwrap();
    assert_eq!(
        Vec::from_iter(
            object.tokens().filter_map(|(Token::Key(text) | Token::Value(text))| text.as_str())
        ),
        ["a", "b", "x", "b", "y\"", "c"]
    );
    let outer = object.get("a").unwrap();
    let mut edits = Edits::new(&nested);
    outer.all("b").for_each(|inner| edits.replace(inner, "0".to_owned()));
    for (value, json) in [(outer, "1"), (object.get("c").unwrap(), "2"), (outer, "3")] {
        edits.replace(value, json.to_owned());
    }
    assert_eq!(edits.apply().unwrap(), r#"[{"a":3,"c":2}]"#);
}
