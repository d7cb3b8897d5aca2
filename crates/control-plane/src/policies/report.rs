//! What a replay found.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use toolgate_core::ids::{CallId, GrantId};
use toolgate_policy::{Code, Replayed, Ruling};
use utoipa::ToSchema;

const DIFFERENCES_KEPT: usize = 5000;
const DIFFERENCES_SHOWN: usize = 200;
const EXAMPLES: usize = 3;

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Report {
    pub calls: u64,
    pub unchanged: u64,
    pub changed: u64,
    /// Those that depend on a value which wasn't recorded, or on a count that does.
    pub undetermined: u64,
    /// The changed and then the undetermined, by tool and grant: the 200 largest groups.
    pub differences: Vec<Difference>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Difference {
    /// Or the method, for anything but a tool call.
    pub tool: String,
    pub grant_id: GrantId,
    pub grant_name: String,
    pub from: Ruling,
    /// Null where it is undetermined.
    pub to: Option<Ruling>,
    pub code: Option<Code>,
    /// The draft's rule that decided the first of them.
    pub rule: Option<String>,
    pub calls: u64,
    /// The first few.
    pub examples: Vec<CallId>,
}

/// The tool, the grant, and the decision before and after.
type Group = (String, GrantId, Ruling, Option<(Ruling, Option<Code>)>);

#[derive(Default)]
pub(super) struct Tally {
    report: Report,
    groups: HashMap<Group, Difference>,
}

impl Tally {
    pub fn add(
        &mut self,
        call: CallId,
        tool: &str,
        grant_id: GrantId,
        from: Ruling,
        replayed: Option<Replayed<'_>>,
    ) {
        self.report.calls += 1;
        match replayed {
            Some(replayed) if replayed.decision == from => return self.report.unchanged += 1,
            Some(_) => self.report.changed += 1,
            None => self.report.undetermined += 1,
        }
        let group = (
            tool.to_owned(),
            grant_id,
            from,
            replayed.map(|replayed| (replayed.decision, replayed.code)),
        );
        if self.groups.len() >= DIFFERENCES_KEPT && !self.groups.contains_key(&group) {
            return;
        }
        let difference = self.groups.entry(group).or_insert_with(|| Difference {
            tool: tool.to_owned(),
            grant_id,
            grant_name: String::new(),
            from,
            to: replayed.map(|replayed| replayed.decision),
            code: replayed.and_then(|replayed| replayed.code),
            rule: replayed.and_then(|replayed| replayed.rule).map(str::to_owned),
            calls: 0,
            examples: Vec::new(),
        });
        difference.calls += 1;
        if difference.examples.len() < EXAMPLES {
            difference.examples.push(call);
        }
    }

    pub fn finish(self) -> Report {
        let mut differences = Vec::from_iter(self.groups.into_values());
        differences.sort_by_key(|difference| {
            (difference.to.is_none(), std::cmp::Reverse(difference.calls), difference.examples[0])
        });
        differences.truncate(DIFFERENCES_SHOWN);
        Report { differences, ..self.report }
    }
}
