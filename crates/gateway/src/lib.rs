//! The call path: authenticate, read, decide, admit, forward, relay, settle.
//!
//! `call.rs` reads top to bottom in that order. What is in [`rules`] knows no transport.

mod answers;
mod call;
mod cancellation;
mod credential;
mod forward;
mod handles;
mod hold;
mod load;
pub mod local;
mod metadata;
mod reading;
mod relay;
mod route;
mod routes;
pub mod rules;
mod service;
mod settings;
mod standing;
mod state;
pub mod telemetry;

pub use handles::{MAX_ROUNDS, request_digest};
pub use service::Gateway;
pub use settings::{Limits, Settings};
