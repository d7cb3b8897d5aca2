//! What a plane starts with: logging, telemetry and room for its connections.

use std::io::IsTerminal;
use std::process::ExitCode;

use anyhow::Context;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio_util::sync::CancellationToken;
use toolgate_host::runtime::until_done;
use tracing_subscriber::EnvFilter;

use crate::settings::{LogFormat, Shared};
use crate::telemetry;

const MAX_OPEN_FILES: u64 = 1 << 20;

/// `commands` has every setting, so that a misspelt variable is noticed.
pub fn serve<Work>(
    commands: &clap::Command,
    settings: &Shared,
    work: impl FnOnce(CancellationToken) -> Work,
) -> anyhow::Result<ExitCode>
where
    Work: Future<Output = anyhow::Result<()>>,
{
    start_logging(settings)?;
    crate::environment::check_variables(commands)?;
    // Each open stream takes two descriptors, and the usual soft limit is 1,024.
    if let Ok((_, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, hard.min(MAX_OPEN_FILES), hard);
    }
    until_done(async |stopping| {
        telemetry::serve_metrics(settings)?;
        let traces = telemetry::export_traces(settings)?;
        work(stopping).await?;
        let _ = tokio::task::block_in_place(|| traces.map(|traces| traces.shutdown()));
        Ok(ExitCode::SUCCESS)
    })
}

fn start_logging(settings: &Shared) -> anyhow::Result<()> {
    let filter = EnvFilter::try_new(format!("sqlx=warn,{}", settings.log))
        .context("TOOLGATE_LOG is not a valid filter")?;
    let logger = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .log_internal_errors(false);
    match settings.log_format {
        LogFormat::Json => logger.json().flatten_event(true).init(),
        LogFormat::Text => {
            logger.with_target(false).with_ansi(std::io::stderr().is_terminal()).init()
        }
    }
    Ok(())
}
