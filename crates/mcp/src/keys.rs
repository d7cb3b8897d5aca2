//! Finding keys that another parser could take for a different key.

use std::collections::HashSet;

use toolgate_core::json::Object;
use toolgate_core::text::{fold_case, same_ignoring_case};

/// A key that collides with another of the object under case folding, or stands in for a known one.
///
/// Go matches keys whatever their case, and pydantic also takes `task_id` for `taskId`.
pub(crate) fn ambiguous<'o>(object: &'o Object<'_>, known: &[&str]) -> Option<&'o str> {
    let keys = || object.members().iter().map(|member| &*member.key);
    let mut others = keys().filter(|key| !known.contains(key)).peekable();
    others.peek()?;
    let mut seen = HashSet::new();
    others.find(|key| {
        known.iter().any(|name| stands_in_for(key, name)) || !seen.insert(fold_case(key))
    })
}

fn stands_in_for(key: &str, name: &str) -> bool {
    // Checked first, so that a huge key costs nothing.
    if key.len() > name.len() * 4 {
        return false;
    }
    let bare = |text: &str| text.replace(['_', '-'], "");
    let is_separated = |text: &str| text.trim_start_matches('_').contains(['_', '-']);
    same_ignoring_case(key, name)
        || (is_separated(key) && same_ignoring_case(&bare(key), &bare(name)))
}
