//! The proxies of `scripts/bench --floor`, which show what the libraries and the design cost by themselves.

use std::process::Command;

use super::load::Target;
use super::rig::UPSTREAM;
use crate::harness::*;

pub const NAMES: [&str; 2] = ["Bare proxy", "Bare proxy with Redis"];

/// One for each name, or none if they weren't asked for.
pub fn start_floors(stack: &Stack) -> (Vec<Process>, Vec<Target>) {
    let Some(program) = std::env::var_os("TOOLGATE_BENCH_BARE_PROXY") else {
        return Default::default();
    };
    let start = |redis_url: Option<String>| {
        let address = format!("127.0.0.1:{}", free_port());
        let mut command = Command::new(&program);
        command.arg(&address).arg(format!("http://{UPSTREAM}/mcp")).args(redis_url);
        let process = Process::start(&mut command).wait_for("listening");
        let target = Target::at(&format!("http://{address}/mcp"), "none", Some(process.pid()));
        (process, target)
    };
    [None, Some(stack.setting("TOOLGATE_REDIS_URL"))].into_iter().map(start).unzip()
}
