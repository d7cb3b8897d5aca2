//! Input that is cheap to send and costly to take.

use super::*;

/// As many items as fit in this many bytes, between two ends.
pub fn fill(bytes: usize, [start, end]: [&str; 2], item: impl Fn(usize) -> String) -> String {
    let mut text = start.to_owned();
    for item in (0..).map(item) {
        if text.len() + item.len() + end.len() > bytes {
            break;
        }
        text += &item;
    }
    text + end
}

/// A policy that refuses any call whose `text` matches one of these.
pub fn denying(regexes: impl Iterator<Item = String>) -> Value {
    let predicates = regexes
        .map(|regex| json!({"conditions": [{"path": "args.text", "op": "regex", "value": regex}]}));
    json!({"default": "allow", "all_tools": {"deny_if": Vec::from_iter(predicates)}})
}

/// Each is short, and has an automaton of millions of states.
pub fn slow_regexes() -> Value {
    denying((0..100).map(|n| format!("a[ab]{{{}}}[c-z]{{{}}}", 20 + n % 10, 2 + n / 10)))
}

/// A call that those take the longest over.
pub fn slow_call(bytes: usize) -> String {
    let letter = |n: u64| {
        if n.wrapping_mul(n).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 63 == 0 { 'a' } else { 'b' }
    };
    let text = String::from_iter((0..bytes as u64).map(letter));
    format!(
        r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{{"name":"ok","arguments":{{"text":"{text}"}}}}}}"#
    )
}

pub fn long_policy(bytes: usize) -> String {
    let rule = |n| {
        format!(
            "  t{n}: {{rate_limit: 5/hour, require: [{{conditions: [{{path: args.a, op: lte, value: {n}}}]}}]}}\n"
        )
    };
    fill(bytes, ["default: deny\ntools:\n", ""], rule)
}

/// A result of `tools/list`, of about this size in all.
pub fn list(tools: usize, bytes: usize, tool: fn(usize, usize) -> String) -> String {
    format!(
        r#"{{"tools":[{}]}}"#,
        Vec::from_iter((0..tools).map(|n| tool(n, bytes / tools - 1))).join(",")
    )
}

pub fn tool_of_prose(n: usize, bytes: usize) -> String {
    let start =
        format!(r#"{{"name":"delete_t{n}","inputSchema":{{"type":"object"}},"description":""#);
    fill(bytes, [&start, r#""}"#], |_| "Deletes a thing from somewhere. ".to_owned())
}

pub fn tool_of_choices(n: usize, bytes: usize) -> String {
    let start = format!(
        r#"{{"name":"get_t{n}","inputSchema":{{"type":"object","properties":{{"a":{{"enum":["#
    );
    fill(bytes, [&start, r#"0]}}}}"#], |_| "1,".repeat(50))
}

impl Upstream {
    pub fn answer_with(&self, method: &'static str, result: String) {
        self.on(move |seen| {
            seen.is(method).then(|| {
                reply(format!(r#"{{"jsonrpc":"2.0","id":{},"result":{result}}}"#, seen.json["id"]))
            })
        });
    }
}
