//! One letter for a server's tools together. `docs/ratings.md` gives the formula.

use std::collections::BTreeSet;

use toolgate_core::tool::Category;
use toolgate_core::word_enum;

use crate::findings::server_findings;
use crate::rating::Rating;

word_enum! {
    /// How much harm the tools could do with no policy, from least to most.
    pub enum Grade {
        A = "A",
        B = "B",
        C = "C",
        D = "D",
        F = "F",
    }
}

impl Grade {
    /// `None` for no tools: a server may show none until it is signed in to, so that says nothing good of it.
    pub fn of<'a>(ratings: impl IntoIterator<Item = &'a Rating> + Clone) -> Option<Self> {
        let all = || ratings.clone().into_iter();
        all().next()?;
        if all().any(Rating::is_poisoned) {
            return Some(Self::F);
        }
        let categories: BTreeSet<_> = all().map(|rating| rating.category).collect();
        let points = match categories.range(Category::Execute..).count() {
            0 => usize::from(categories.contains(&Category::Write)),
            dangerous => 1 + dangerous,
        };
        let can_leak =
            !server_findings(&Vec::from_iter(all().map(|rating| ("", rating)))).is_empty();
        Some(Self::ALL[(points + usize::from(can_leak)).min(3)])
    }

    pub fn in_words(self) -> &'static str {
        match self {
            Self::A => "Its tools only read.",
            Self::B => "Its tools can do limited harm.",
            Self::C => "It has tools that can do lasting harm.",
            Self::D => "It has tools that can do lasting harm in several ways.",
            Self::F => "A tool's definition holds text that seems aimed at the model.",
        }
    }
}
