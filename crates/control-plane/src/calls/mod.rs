//! The call log: drained from Redis, stored, summed up, read, and dropped when it is old.

mod drain;
mod rows;
mod sums;
mod upkeep;
mod view;

pub(crate) use drain::stored_position;
pub use view::{Call, CallCharge, CallFilter};
