//! Trains and measures the rater, and measures the `everyday` preset. `docs/ratings.md` describes the
//! files in DIR and the method.
//!
//! Usage: evaluate DIR [tune | train | measure SCANS], with SCANS from `scripts/scan-packages`
//!   alone    measures the preset on AgentDojo's calls
//!   tune     cross-validates on the servers in DIR and SCANS, and lists the mistakes
//!   train    prints weights learned from both, for `data/model.txt`
//!   measure  measures the shipped rater on SCANS

mod attacks;
mod labelled;
mod learning;
mod scores;

use std::error::Error;
use std::path::Path;
use std::time::Instant;

use toolgate_risk::model::Model;
use toolgate_risk::{categories_by_rules, rate_all, rate_all_by};

use self::labelled::Server;
use self::scores::{Scores, share};

type Outcome<T> = Result<T, Box<dyn Error>>;

const FOLDS: usize = 5;

const USAGE: &str = "usage: evaluate DIR [tune | train | measure SCANS]";

/// Adds up how these are rated, without and with the model.
fn measure<'s>(
    model: &Model<'_>,
    servers: impl Iterator<Item = &'s Server>,
    [rules, both]: &mut [Scores; 2],
) {
    for server in servers {
        let rated =
            rate_all_by(model, &server.tools).into_iter().zip(categories_by_rules(&server.tools));
        for ((tool, label), (rating, ruled)) in server.tools.iter().zip(&server.labels).zip(rated) {
            let Some(label) = label else { continue };
            rules.add_category(label, ruled);
            both.add(
                label,
                &rating,
                &format!(
                    "{} {}: {:.90}",
                    server.slug,
                    tool.name(),
                    tool.description().replace('\n', " ")
                ),
            );
        }
    }
}

fn print_speed_and_poisoning(servers: &[Server]) {
    let started = Instant::now();
    let ratings = Vec::from_iter(servers.iter().flat_map(|server| rate_all(&server.tools)));
    println!("{} tools rated in {:.2} s", ratings.len(), started.elapsed().as_secs_f64());
    println!(
        "With a poisoning finding: {}\n",
        share(ratings.iter().filter(|rating| rating.is_poisoned()).count(), ratings.len())
    );
}

fn main() -> Outcome<()> {
    let mut words = std::env::args().skip(1);
    let dir = words.next().ok_or(USAGE)?;
    let real = labelled::real(&Path::new(&dir).join("servers.jsonl"))?;
    let Some(task) = words.next() else {
        print_speed_and_poisoning(&real);
        return attacks::print(&Path::new(&dir).join("agentdojo.json"));
    };
    let scanned = labelled::real(Path::new(&words.next().ok_or(USAGE)?))?;
    let made_up = labelled::made_up()?;
    let all = || real.iter().chain(&scanned).chain(&made_up);
    let mut scores = [Scores::default(), Scores::default()];
    match &*task {
        "train" => print!("{}", learning::learn(all())),
        "tune" => {
            for fold in (0..FOLDS).map(Some) {
                let weights = learning::learn(all().filter(|server| server.fold(FOLDS) != fold));
                let measured = all().filter(|server| server.fold(FOLDS) == fold);
                measure(&Model::read(&weights), measured, &mut scores);
            }
            scores[1].mistakes.iter().for_each(|mistake| eprintln!("{mistake}"));
            scores::print(&scores);
        }
        "measure" => {
            measure(Model::shipped(), scanned.iter(), &mut scores);
            scores::print(&scores);
        }
        _ => return Err(USAGE.into()),
    }
    Ok(())
}
