//! Ratings, grades and recommended policies. Deterministic, and with no I/O.

mod grade;
mod rating;
mod recommend;

pub use grade::Grade;
pub use rating::{Confidence, Evidence, Finding, Rating, rate_all};
pub use recommend::recommended_policy;
