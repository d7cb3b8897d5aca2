//! Any bytes give a policy or an error with a place, and a policy decides as its canonical form does.
#![no_main]

use std::collections::HashMap;

use toolgate_policy::{DEFAULT_MAX_BYTES, Policy, Ruling, Simulator, Trial, read};

fn rulings(policy: &Policy) -> Vec<Ruling> {
    let tools = HashMap::new();
    let mut simulator = Simulator::new(policy, &tools);
    let arguments =
        ["{}", r#"{"amount": 250, "path": "/a/b", "items": [{"price": "1e3"}], "to": "a@b.c"}"#];
    let trials = ["t", "log_journal", "create_refund"]
        .into_iter()
        .flat_map(|tool| arguments.map(|arguments| Trial { tool, arguments, ..Trial::default() }));
    trials.map(|trial| simulator.call(&trial).unwrap().decision).collect()
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    match read(bytes, DEFAULT_MAX_BYTES) {
        Err(invalid) => assert!(invalid.diagnostics[0].line > 0),
        Ok(checked) => {
            checked.policy.lint(None);
            let canonical = checked.policy.to_canonical_json();
            let again = read(canonical.as_bytes(), usize::MAX).unwrap().policy;
            assert_eq!(again.to_canonical_json(), canonical);
            assert_eq!(rulings(&again), rulings(&checked.policy));
        }
    }
});
