//! Showing what is wrong with a policy file.

use std::path::Path;

use anyhow::bail;
use toolgate_core::text::printable;
use toolgate_policy::{Diagnostic, Invalid, Severity};

/// How much of a long line is shown on each side of the place.
const CONTEXT_CHARS: usize = 60;

pub fn refuse<T>(path: &Path, invalid: &Invalid) -> anyhow::Result<T> {
    invalid
        .diagnostics
        .iter()
        .for_each(|found| toolgate_host::files::report(render(path, &invalid.text, found)));
    let errors =
        invalid.diagnostics.iter().filter(|found| found.severity == Severity::Error).count();
    bail!("{} has {}", path.display(), counted(errors, "error"))
}

pub fn render(path: &Path, text: &str, found: &Diagnostic) -> String {
    let Diagnostic { severity, message, fix, line, column, .. } = found;
    let mut shown = format!("{}:{line}:{column}: {severity}: {message}\n", path.display());
    if let Some(source) = text.lines().nth((*line as usize).saturating_sub(1)) {
        let offset = (*column as usize).saturating_sub(1);
        let start = offset.saturating_sub(CONTEXT_CHARS);
        let part = |from, length| {
            let chars =
                source.chars().skip(from).take(length).map(|c| if c == '\t' { ' ' } else { c });
            printable(&chars.collect::<String>(), length).into_owned()
        };
        let before = part(start, offset - start);
        let after = part(offset, CONTEXT_CHARS);
        shown += &format!("  | {before}{after}\n  | {}^\n", " ".repeat(before.chars().count()));
    }
    shown + &fix.as_ref().map(|fix| format!("  fix: {fix}\n")).unwrap_or_default()
}

pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
