//! Tools that take SQL, which `read_only` lets read.

use toolgate_core::tool::Category;

use super::arguments::{self, step};
use crate::findings::FindingKind;
use crate::lexicon::{is_among, name_words};
use crate::report::Tool;

/// Each with what a server's text calls it.
const DIALECTS: [(&str, &[&str]); 5] = [
    ("mysql", &["mysql", "mariadb", "tidb", "oceanbase", "starrocks", "doris"]),
    ("sqlite", &["sqlite"]),
    ("mssql", &["mssql", "sql server", "t-sql"]),
    ("snowflake", &["snowflake"]),
    ("bigquery", &["bigquery"]),
];

fn text_of(tool: &Tool) -> String {
    format!("{} {:.400} {:.2000}", tool.name, tool.description, tool.input_schema.get())
        .to_lowercase()
}

/// The path of the one argument that it runs, if that is SQL and all that it runs.
pub(super) fn argument(tool: &Tool) -> Option<String> {
    let mut found =
        tool.rating.findings.iter().filter(|finding| finding.kind == FindingKind::SqlParameter);
    let only = found.next().filter(|_| found.next().is_none())?;
    let is_named = |words| name_words(&tool.name).iter().any(|word| is_among(word, words));
    let is_for_writing = is_named(
        "write insert update ddl dml migration mutation create apply schedule prepare tune tuning save export import",
    );
    let is_other_language = ["cypher", "graphql", "sparql", "soql", "sql-like"]
        .iter()
        .any(|name| text_of(tool).contains(name));
    let path =
        "args".to_owned() + &String::from_iter(only.place.split("/properties/").skip(1).map(step));
    let is_taken = match tool.rating.category {
        Category::Execute => !is_for_writing && !tool.rating.has(FindingKind::CodeParameter),
        // Even a tool that only explains or times a statement may run it.
        Category::Read => !is_named("format validate lint parse translate transpile"),
        _ => false,
    };
    (is_taken && !is_other_language).then_some(())?;
    let mut paths = arguments::of(tool).into_iter().map(|argument| argument.path);
    paths.find(|own| own.trim_end_matches("[*]") == path)
}

/// Postgres, unless the server's tools name another.
pub(super) fn dialect(tools: &[&Tool]) -> &'static str {
    let text = String::from_iter(tools.iter().take(50).map(|tool| text_of(tool)));
    let named = DIALECTS.iter().find(|(_, names)| names.iter().any(|name| text.contains(name)));
    named.filter(|_| !text.contains("postgres")).map_or("postgres", |(dialect, _)| dialect)
}
