//! Showing what changed between two texts.

use std::time::Duration;

use crate::text::printable;

/// A unified diff, with invisible characters made visible.
pub fn unified(before: &str, after: &str) -> String {
    let shown = |text: &str| {
        String::from_iter(
            text.lines()
                .map(|line| format!("{}\n", printable(&line.replace('\t', "    "), usize::MAX))),
        )
    };
    let before = shown(before);
    let after = shown(after);
    let mut config = similar::TextDiff::configure();
    config.timeout(Duration::from_millis(50)).diff_lines(&before, &after).unified_diff().to_string()
}
