//! The values of a call's arguments, for a server that records them. Secrets that are evident are
//! masked here, before they leave the gateway.

use serde_json::value::RawValue;
use toolgate_core::json::{Object, quote};
use toolgate_core::masking::write_masked;

use crate::ledger::Values;

const KEPT_BYTES: usize = 8 << 10;

const LEFT_OUT: &str = r#""[too long]""#;

/// `None` where even the names don't fit.
pub(crate) fn kept(arguments: &Object<'_>) -> Option<Values> {
    let names: usize =
        arguments.members().iter().map(|member| member.key.len() + LEFT_OUT.len()).sum();
    let mut room = KEPT_BYTES.checked_sub(names)?;
    let mut members = Vec::new();
    let mut withheld = Vec::new();
    for member in arguments.members() {
        let mut text = format!("{}:", quote(&member.key));
        let left = room.checked_sub(member.value.raw().len());
        room = left.unwrap_or(room);
        if left.is_none() {
            text += LEFT_OUT;
        }
        if left.is_none() || !write_masked(&member.key, member.value, &mut text) {
            withheld.push(member.key.to_string());
        }
        members.push(text);
    }
    Some(Values {
        arguments: RawValue::from_string(format!("{{{}}}", members.join(","))).ok()?,
        withheld,
    })
}
