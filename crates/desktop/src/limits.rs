//! The limits of `wrap` and `bridge`.

use std::time::Duration;

use clap::Args;
use toolgate_host::flags::{seconds, size};

#[derive(Clone, Copy, Args)]
pub struct Limits {
    /// The longest message from the client
    #[arg(long, env = "TOOLGATE_MAX_MESSAGE_BYTES", default_value = "8MiB", value_name = "SIZE", value_parser = size)]
    pub max_message_bytes: usize,
    /// The longest message from the server
    #[arg(long, env = "TOOLGATE_MAX_REPLY_BYTES", default_value = "32MiB", value_name = "SIZE", value_parser = size)]
    pub max_reply_bytes: usize,
    /// How long the server may be silent during a call
    #[arg(long, env = "TOOLGATE_UPSTREAM_SILENCE_SECONDS", default_value = "600", value_name = "N", value_parser = seconds)]
    pub upstream_silence_seconds: Duration,
}

impl Limits {
    pub const MESSAGE_DEPTH: usize = 128;
}
