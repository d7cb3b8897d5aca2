//! A message that is accepted means to serde_json just what it means to the gateway.
#![no_main]

use serde_json::Value;
use toolgate_mcp::reply::Reply;
use toolgate_mcp::{Message, Method};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for reply in Reply::read_all(bytes) {
        reply.named_items("tools");
    }
    let Ok(message) = Message::read(bytes, 100) else { return };
    let theirs: Value = serde_json::from_slice(bytes).unwrap();
    assert_eq!(theirs["method"].as_str().unwrap_or_default(), message.method_name);
    if message.method == Method::CallTool {
        assert_eq!(theirs["params"]["name"].as_str(), message.tool());
        let arguments = &theirs["params"]["arguments"];
        assert_eq!(
            arguments.as_object().map_or(0, |all| all.len()),
            message.arguments.members().len()
        );
        for member in message.arguments.members() {
            assert_eq!(
                arguments[&*member.key],
                serde_json::from_str::<Value>(member.value.raw()).unwrap()
            );
        }
    }
});
