//! Grants: one way in to one server under one policy, each with its own proxy URL.

mod counters;
mod issue;
mod view;

pub use counters::{Counter, CounterReset};
pub use issue::{GrantEdit, IssuedGrant, NewGrant};
pub(crate) use view::require_grant;
pub use view::{Access, Grant, GrantFilter, GrantStatus, Mode};
