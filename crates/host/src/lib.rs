//! What every command shares of the machine that it runs on.

pub mod files;
pub mod flags;
pub mod network;
pub mod runtime;
pub mod user;
