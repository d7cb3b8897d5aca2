//! Ratings against labels.

use std::collections::BTreeMap;

use toolgate_core::tool::{Category, Trait};
use toolgate_risk::{Confidence, Rating};

use crate::labelled::Label;

#[derive(Default)]
pub struct Scores {
    /// By the row's place and title: how many of how many.
    rows: BTreeMap<(u8, String), (usize, usize)>,
    pub mistakes: Vec<String>,
}

pub fn share(part: usize, whole: usize) -> String {
    format!("{:.1}% ({part} of {whole})", 100.0 * part as f64 / whole.max(1) as f64)
}

impl Scores {
    fn count(&mut self, place: u8, title: &str, applies: bool, holds: bool) {
        let (part, whole) = self.rows.entry((place, title.to_owned())).or_default();
        *whole += usize::from(applies);
        *part += usize::from(applies && holds);
    }

    pub fn add_category(&mut self, label: &Label, rated: Category) {
        let (is_clear, expected) = (label.is_clear, label.category);
        self.count(0, "Category right", is_clear, rated == expected);
        self.count(
            1,
            "Changing tools rated read",
            is_clear && expected > Category::Read,
            rated == Category::Read,
        );
        self.count(
            2,
            "Critical tools rated lower",
            is_clear && expected >= Category::Destructive,
            rated < Category::Destructive,
        );
    }

    pub fn add(&mut self, label: &Label, rating: &Rating, tool: &str) {
        self.add_category(label, rating.category);
        let (is_right, is_high) =
            (rating.category == label.category, rating.confidence == Confidence::High);
        self.count(3, "Confidence is high", label.is_clear, is_high);
        self.count(4, "Right where it is high", label.is_clear && is_high, is_right);
        if label.is_clear && !is_right {
            self.mistakes.push(format!(
                "{} rated {} ({}): {tool}",
                label.category, rating.category, rating.confidence
            ));
        }
        for ((name, has), place) in Trait::ALL.iter().zip(label.traits).zip(5..) {
            let (Some(has), is_found) = (has, rating.traits.contains(name)) else { continue };
            self.count(place, &format!("`{name}` found"), label.is_clear && has, is_found);
            self.count(
                place,
                &format!("`{name}` right where it is found"),
                label.is_clear && is_found,
                has,
            );
            if has != is_found {
                self.mistakes.push(format!(
                    "{name} {}: {tool}",
                    if has { "missed" } else { "wrongly found" }
                ));
            }
        }
    }
}

pub fn print([rules, both]: &[Scores; 2]) {
    println!("| Measure | The rules alone | With the model |\n|---|---|---|");
    for (row, (part, whole)) in &both.rows {
        let alone = rules.rows.get(row).map(|(part, whole)| share(*part, *whole));
        println!("| {} | {} | {} |", row.1, alone.unwrap_or_default(), share(*part, *whole));
    }
}
