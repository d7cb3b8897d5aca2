//! Measurements for the docs. They print figures and judge none; `scripts/measure` runs them on a
//! release build.

mod bench;
mod limits;
mod log;

use std::fs;

use crate::harness::Process;

/// Milliseconds on a CPU so far, over all of the process's threads.
fn cpu_ms(process: &Process) -> f64 {
    let threads = fs::read_dir(format!("/proc/{}/task", process.pid())).unwrap().flatten();
    let nanos = threads.filter_map(|thread| {
        fs::read_to_string(thread.path().join("schedstat"))
            .ok()?
            .split(' ')
            .next()?
            .parse::<f64>()
            .ok()
    });
    nanos.sum::<f64>() / 1e6
}

fn peak_mib(process: &Process) -> f64 {
    process.memory_mib("VmHWM")
}
