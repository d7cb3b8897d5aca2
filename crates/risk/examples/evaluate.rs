//! Measures the rater against labelled tools; `docs/ratings.md` describes the files and the method.
//!
//! Usage: evaluate DIR [--misses]. That flag lists the disagreements, though never those of the
//! servers that are set aside.

use std::collections::BTreeMap;
use std::error::Error;
use std::path::Path;
use std::time::Instant;

use serde_json::Value;
use toolgate_core::token::sha256;
use toolgate_core::tool::{Category, ToolDefinition};
use toolgate_risk::{Rating, rate_all};

type Outcome<T> = Result<T, Box<dyn Error>>;

#[derive(Default)]
struct Score {
    tools: usize,
    agreed: usize,
    /// The tools that it would be worst to rate as read, and how many of them were.
    grave: usize,
    grave_as_read: usize,
}

impl Score {
    fn add(&mut self, agrees: bool, is_grave: bool, rating: &Rating) {
        self.tools += 1;
        self.agreed += usize::from(agrees);
        self.grave += usize::from(is_grave);
        self.grave_as_read += usize::from(is_grave && rating.category == Category::Read);
    }

    fn print(&self, name: &str) {
        println!(
            "| {name} | {} | {} |",
            share(self.agreed, self.tools),
            share(self.grave_as_read, self.grave)
        );
    }
}

fn share(part: usize, whole: usize) -> String {
    format!("{:.1}% ({part} of {whole})", 100.0 * part as f64 / whole.max(1) as f64)
}

fn lines(path: &Path) -> Outcome<Vec<Value>> {
    let text =
        std::fs::read_to_string(path).map_err(|error| format!("{}: {error}", path.display()))?;
    Ok(text.lines().map(serde_json::from_str).collect::<Result<_, _>>()?)
}

fn show_miss(expected: &str, tool: &ToolDefinition, rating: &Rating) {
    let evidence = &rating.evidence[0];
    eprintln!(
        "{expected} rated {}: {} [{}: {}] {:?}",
        rating.category,
        tool.name(),
        evidence.source,
        evidence.reason,
        tool.description().chars().take(100).collect::<String>()
    );
}

fn categories(dir: &Path, shows_misses: bool) -> Outcome<()> {
    let mut score = Score::default();
    for mut line in lines(&dir.join("categories.jsonl"))? {
        let expected: Category = serde_json::from_value(line["category"].take())?;
        let tool = ToolDefinition::try_from(line)?;
        let rating = &rate_all(std::slice::from_ref(&tool))[0];
        score.add(rating.category == expected, expected >= Category::Execute, rating);
        if shows_misses && rating.category != expected {
            show_miss(expected.as_str(), &tool, rating);
        }
    }
    score.print("Category");
    Ok(())
}

/// A third of the servers, chosen by their names alone.
fn is_set_aside(server: &Value) -> bool {
    sha256(server["slug"].as_str().unwrap_or_default().as_bytes())[0] % 3 == 1
}

fn tools_of(server: &Value) -> Outcome<Vec<ToolDefinition>> {
    Ok(serde_json::from_value(server["tools"].clone())?)
}

fn read_or_not(servers: &[Value], shows_misses: bool) -> Outcome<()> {
    let mut scores = BTreeMap::<&str, Score>::new();
    for server in servers.iter().filter(|server| server["annotation_quality"] == "chosen") {
        let mut bare = server.clone();
        for tool in
            bare["tools"].as_array_mut().into_iter().flatten().filter_map(Value::as_object_mut)
        {
            tool.remove("annotations");
        }
        let group = match server["slug"].as_str() {
            Some("gitlab-jmrplens") => "Read or not, `gitlab-jmrplens`",
            _ if is_set_aside(server) => "Read or not, servers set aside",
            _ => "Read or not, servers used for tuning",
        };
        for (tool, rating) in tools_of(server)?.iter().zip(rate_all(&tools_of(&bare)?)) {
            // The protocol's default is false, and some SDKs leave defaults out.
            let Some(reads) =
                tool.hint("readOnlyHint").or(tool.hint("destructiveHint").map(|_| false))
            else {
                continue;
            };
            let agrees = reads == (rating.category == Category::Read);
            scores.entry(group).or_default().add(agrees, !reads, &rating);
            if shows_misses && !agrees && !is_set_aside(server) {
                show_miss(if reads { "read" } else { "not read" }, tool, &rating);
            }
        }
    }
    scores.iter().for_each(|(group, score)| score.print(group));
    Ok(())
}

fn poisoning_and_speed(servers: &[Value], shows_misses: bool) -> Outcome<()> {
    let tools = servers.iter().map(tools_of).collect::<Outcome<Vec<_>>>()?;
    let started = Instant::now();
    let ratings: Vec<_> = tools.iter().map(|tools| rate_all(tools)).collect();
    let (elapsed, all) = (started.elapsed(), || ratings.iter().flatten());
    println!(
        "\nReal tools with a poisoning finding: {}",
        share(all().filter(|rating| rating.is_poisoned()).count(), all().count())
    );
    println!("Rated in {:.2} s", elapsed.as_secs_f64());
    let shown =
        servers.iter().zip(&ratings).filter(|(server, _)| shows_misses && !is_set_aside(server));
    for finding in shown
        .flat_map(|(_, ratings)| ratings)
        .flat_map(|rating| &rating.findings)
        .filter(|finding| finding.kind.is_poisoning())
    {
        eprintln!("{} at {}: {}", finding.kind, finding.place, finding.quote);
    }
    Ok(())
}

fn main() -> Outcome<()> {
    let dir = std::env::args().nth(1).ok_or("usage: evaluate DIR [--misses]")?;
    let (dir, shows_misses) = (Path::new(&dir), std::env::args().any(|word| word == "--misses"));
    let servers = lines(&dir.join("servers.jsonl"))?;
    // First, so that the time includes compiling the patterns.
    poisoning_and_speed(&servers, shows_misses)?;
    println!("\n| Measure | Agrees | Dangerous or writing tools rated read |\n|---|---|---|");
    categories(dir, shows_misses)?;
    read_or_not(&servers, shows_misses)
}
