//! One letter for a server's tools together.

use toolgate_core::tool::Category;
use toolgate_core::word_enum;

use crate::Rating;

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
    pub fn of<'a>(ratings: impl IntoIterator<Item = &'a Rating>) -> Self {
        match ratings.into_iter().map(|rating| rating.category).max() {
            None | Some(Category::Read) => Self::A,
            Some(Category::Write) => Self::B,
            Some(Category::Execute) => Self::C,
            Some(Category::Destructive) => Self::D,
            Some(Category::Financial) => Self::F,
        }
    }
}
