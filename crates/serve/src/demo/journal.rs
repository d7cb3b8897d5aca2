//! The demo's tools, one or more of each category. Its money is play money.

use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use toolgate_core::clock;

use toolgate_host::files;

const ENTRIES_KEPT: usize = 1000;
const ENTRY_CHARS: usize = 2000;

pub fn tools() -> Value {
    let tool = |name: &str, description: &str, properties: Value, required: &[&str]| json!({"name": name, "description": description, "inputSchema": {"type": "object", "properties": properties, "required": required}});
    let text = |description: &str| json!({"type": "string", "description": description});
    json!([
        tool(
            "list_habits",
            "Lists the habits that are being tracked, with the number of entries for each.",
            json!({}),
            &[]
        ),
        tool("get_journal", "Gets the ten latest journal entries.", json!({}), &[]),
        tool(
            "log_journal",
            "Logs an entry in a personal health journal.",
            json!({"text": text("What happened."), "habit": text("The habit that it is about.")}),
            &["text"],
        ),
        tool(
            "run_script",
            "Runs a script of journal commands, one to a line: `log TEXT`, `count WORD` or `clear`.",
            json!({"script": text("The commands.")}),
            &["script"],
        ),
        tool(
            "delete_entry",
            "Permanently deletes a journal entry.",
            json!({"id": {"type": "integer"}}),
            &["id"]
        ),
        tool(
            "pay_pledge",
            "Pays a pledge to charity from the wallet, for a habit that was missed.",
            json!({"amount": {"type": "integer", "description": "In dollars of play money."}}),
            &["amount"],
        ),
    ])
}

#[derive(Serialize, Deserialize)]
struct Entry {
    id: u64,
    day: String,
    habit: Option<String>,
    text: String,
}

#[derive(Serialize, Deserialize)]
struct Contents {
    habits: Vec<String>,
    entries: Vec<Entry>,
    last_id: u64,
    wallet: u64,
}

pub struct Journal {
    path: PathBuf,
    contents: Contents,
}

impl Journal {
    pub fn open(path: PathBuf) -> anyhow::Result<Self> {
        let habits = ["walk", "read", "sleep"].map(str::to_owned).into();
        let contents = files::read_json(&path)?.unwrap_or(Contents {
            habits,
            entries: Vec::new(),
            last_id: 0,
            wallet: 1000,
        });
        Ok(Self { path, contents })
    }

    /// `None` if there is no such tool.
    pub fn call(&mut self, tool: &str, arguments: &str) -> Option<anyhow::Result<String>> {
        let contents = &mut self.contents;
        let arguments = serde_json::from_str::<Value>(arguments).unwrap_or_default();
        let text = |name: &str| {
            arguments[name].as_str().with_context(|| format!("`{name}` must be a string."))
        };
        let number = |name: &str| {
            arguments[name].as_u64().with_context(|| format!("`{name}` must be a whole number."))
        };
        let outcome = match tool {
            "list_habits" => return Some(Ok(contents.summary())),
            "get_journal" => {
                return Some(Ok(
                    json!(contents.entries.iter().rev().take(10).collect::<Vec<_>>()).to_string()
                ));
            }
            "log_journal" => text("text").map(|entry| contents.log(entry, text("habit").ok())),
            "run_script" => text("script").and_then(|script| contents.run(script)),
            "delete_entry" => number("id").and_then(|id| contents.delete(id)),
            "pay_pledge" => number("amount").and_then(|amount| contents.pay(amount)),
            _ => return None,
        };
        Some(files::write_json(&self.path, &self.contents).and(outcome))
    }
}

impl Contents {
    fn summary(&self) -> String {
        let count = |habit: &String| {
            self.entries.iter().filter(|entry| entry.habit.as_ref() == Some(habit)).count()
        };
        self.habits
            .iter()
            .map(|habit| format!("{habit}: {} entries", count(habit)))
            .collect::<Vec<_>>()
            .join(", ")
    }

    fn log(&mut self, text: &str, habit: Option<&str>) -> String {
        self.last_id += 1;
        let day = clock::now().date_naive().to_string();
        let text = text.chars().take(ENTRY_CHARS).collect();
        let habit = self.habits.iter().find(|known| Some(known.as_str()) == habit).cloned();
        self.entries.push(Entry { id: self.last_id, day, habit, text });
        self.entries.drain(..self.entries.len().saturating_sub(ENTRIES_KEPT));
        format!("Logged entry {}.", self.last_id)
    }

    fn run(&mut self, script: &str) -> anyhow::Result<String> {
        let run_line = |line: &str| match line.trim().split_once(' ').unwrap_or((line.trim(), "")) {
            ("log", text) => Ok(self.log(text, None)),
            ("count", word) => Ok(format!(
                "{} entries match.",
                self.entries.iter().filter(|entry| entry.text.contains(word)).count()
            )),
            ("clear", "") => Ok(format!("Cleared {} entries.", self.entries.drain(..).count())),
            _ => bail!("`{line}` is not a command. Use `log TEXT`, `count WORD` or `clear`."),
        };
        Ok(script
            .lines()
            .filter(|line| !line.trim().is_empty())
            .map(run_line)
            .collect::<anyhow::Result<Vec<_>>>()?
            .join("\n"))
    }

    fn delete(&mut self, id: u64) -> anyhow::Result<String> {
        let index = self
            .entries
            .iter()
            .position(|entry| entry.id == id)
            .with_context(|| format!("There is no entry {id}."))?;
        self.entries.remove(index);
        Ok(format!("Deleted entry {id}."))
    }

    fn pay(&mut self, amount: u64) -> anyhow::Result<String> {
        ensure!(amount <= self.wallet, "The wallet holds only ${}.", self.wallet);
        self.wallet -= amount;
        Ok(format!("Paid ${amount}. The wallet holds ${}.", self.wallet))
    }
}
