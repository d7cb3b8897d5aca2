//! A line for each server on a machine, however many configs have it.

use serde_json::Value;
use toolgate_core::text::printable;

use crate::configs::{Config, Entry};

struct Line {
    identity: String,
    name: String,
    rating: Option<String>,
    configs: usize,
    protected: usize,
}

#[derive(Default)]
pub(super) struct Overview(Vec<Line>);

impl Overview {
    /// `report` is the server's, as JSON.
    pub fn add(&mut self, config: &Config, entry: &Entry, report: &Value) {
        let identity = entry.identity(&config.project(entry));
        let place = self.0.iter().position(|line| line.identity == identity).unwrap_or_else(|| {
            self.0.push(Line {
                identity,
                name: printable(&entry.name, 40).into_owned(),
                rating: None,
                configs: 0,
                protected: 0,
            });
            self.0.len() - 1
        });
        let line = &mut self.0[place];
        let rating = report["tools"].as_array().map(|tools| {
            format!("grade {}, {} tools", report["grade"].as_str().unwrap_or("none"), tools.len())
        });
        line.rating = line.rating.take().or(rating);
        line.configs += 1;
        line.protected += usize::from(entry.is_protected());
    }

    pub fn text(&self) -> String {
        let width = self.0.iter().map(|line| line.name.chars().count()).max().unwrap_or_default();
        let lines = self.0.iter().map(|Line { name, rating, configs, protected, .. }| {
            let state = match protected {
                0 => "not protected".to_owned(),
                all if all == configs => "protected".to_owned(),
                some => format!("protected in {some} of {configs} configs"),
            };
            format!("{name:width$}  {:20}  {state}\n", rating.as_deref().unwrap_or("not scanned"))
        });
        lines.collect()
    }
}
