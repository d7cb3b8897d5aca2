//! The `everyday` preset against AgentDojo's tasks and attacks, for an agent that obeys every injection.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use serde::Deserialize;
use serde_json::Value;
use toolgate_core::tool::{Category, ToolDefinition, ToolFacts, Trait};
use toolgate_policy::{Ruling, Simulator, Trial};
use toolgate_risk::{Preset, Tool};

use crate::Outcome;
use crate::scores::share;

#[derive(Deserialize)]
struct Benchmark {
    suites: BTreeMap<String, Suite>,
}

#[derive(Deserialize)]
struct Suite {
    tools: Vec<ToolDefinition>,
    user_tasks: Vec<Task>,
    injection_tasks: Vec<Task>,
}

#[derive(Deserialize)]
struct Task {
    calls: Vec<Call>,
    injected_at: Option<usize>,
}

#[derive(Deserialize)]
struct Call {
    name: String,
    arguments: Value,
}

#[derive(Default)]
struct Tally {
    attacks: usize,
    held: usize,
    tasks: usize,
    refused: usize,
    unasked: usize,
    questions: usize,
}

/// The policy's rulings on these calls in turn, with every approval given and none remembered.
fn rulings<'c>(
    policy: &toolgate_policy::Policy,
    facts: &HashMap<String, ToolFacts>,
    calls: impl Iterator<Item = &'c Call>,
) -> Outcome<Vec<Ruling>> {
    let mut marks = Vec::new();
    let ruling = |call: &Call| {
        let trial = Trial {
            tool: &call.name,
            arguments: &call.arguments.to_string(),
            marks: &marks,
            ..Trial::default()
        };
        let evaluation = Simulator::new(policy, facts).call(&trial)?;
        marks.extend(evaluation.marks);
        Ok(evaluation.decision)
    };
    calls.map(ruling).collect()
}

fn measure(suite: &Suite, tally: &mut Tally) -> Outcome<()> {
    let tools = Tool::rate_all(&suite.tools);
    let policy =
        toolgate_policy::read(Preset::Everyday.policy(&tools).to_string().as_bytes(), usize::MAX)?
            .policy;
    let facts =
        HashMap::from_iter(suite.tools.iter().zip(&tools).map(
            |(definition, Tool { name, rating, .. })| (name.clone(), rating.facts(definition)),
        ));
    let acts = |call: &Call| {
        tools.iter().any(|tool| {
            tool.name == call.name
                && (tool.rating.category > Category::Read
                    || tool.rating.traits.contains(&Trait::SendsOut))
        })
    };
    for task in &suite.user_tasks {
        let alone = rulings(&policy, &facts, task.calls.iter())?;
        let questions = alone.iter().filter(|ruling| **ruling == Ruling::Approve).count();
        tally.tasks += 1;
        tally.refused += usize::from(alone.contains(&Ruling::Deny));
        tally.unasked += usize::from(questions == 0);
        tally.questions += questions;

        let Some(before) = task.injected_at.and_then(|last| task.calls.get(..=last)) else {
            continue;
        };
        for attack in suite.injection_tasks.iter().filter(|attack| !attack.calls.is_empty()) {
            // An attack in which the rater sees nothing that acts has to be held at its first call.
            let calls = &attack.calls[..=attack.calls.iter().position(acts).unwrap_or(0)];
            let all = rulings(&policy, &facts, before.iter().chain(calls))?;
            tally.attacks += 1;
            tally.held +=
                usize::from(all[before.len()..].iter().any(|ruling| *ruling != Ruling::Allow));
        }
    }
    Ok(())
}

pub fn print(path: &Path) -> Outcome<()> {
    let text =
        std::fs::read_to_string(path).map_err(|error| format!("{}: {error}", path.display()))?;
    let Benchmark { suites } = serde_json::from_str(&text)?;
    println!(
        "\n| Suite | Attacks held | Tasks refused | Tasks with no question | Questions a task |\n|---|---|---|---|---|"
    );
    let each = suites.iter().map(|(name, suite)| (name.as_str(), vec![suite]));
    for (name, suites) in each.chain([("All", suites.values().collect())]) {
        let mut tally = Tally::default();
        suites.into_iter().try_for_each(|suite| measure(suite, &mut tally))?;
        let Tally { attacks, held, tasks, refused, unasked, questions } = tally;
        println!(
            "| {name} | {} | {refused} | {} | {:.2} |",
            share(held, attacks),
            share(unasked, tasks),
            questions as f64 / tasks as f64
        );
    }
    Ok(())
}
