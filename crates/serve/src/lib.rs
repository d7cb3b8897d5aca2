//! Running a plane, or both with stores of their own: settings, telemetry and the local stack.

mod accounts;
pub mod control_plane;
mod demo;
pub mod doctor;
pub mod environment;
pub mod gateway;
pub mod init;
pub mod local;
pub mod runtime;
mod secrets;
pub mod settings;
mod telemetry;
