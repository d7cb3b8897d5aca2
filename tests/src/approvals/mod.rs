//! Calls that need a person's approval.

mod binding;
mod holding;
