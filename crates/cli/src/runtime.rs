//! What every long-running command starts with: logging, a runtime, and a way to be told to stop.

use std::io::IsTerminal;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing_subscriber::EnvFilter;

use crate::settings::{LogFormat, Shared};
use crate::telemetry;

const MAX_OPEN_FILES: u64 = 1 << 20;

pub fn serve<Work>(
    settings: &Shared,
    work: impl FnOnce(CancellationToken) -> Work,
) -> anyhow::Result<ExitCode>
where
    Work: Future<Output = anyhow::Result<()>>,
{
    start_logging(settings)?;
    crate::environment::check_variables(&<crate::Cli as clap::CommandFactory>::command())?;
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

/// The work is given a token that Ctrl-C and SIGTERM cancel.
pub fn until_done<T, Work>(work: impl FnOnce(CancellationToken) -> Work) -> anyhow::Result<T>
where
    Work: Future<Output = anyhow::Result<T>>,
{
    let runtime = tokio::runtime::Runtime::new()?;
    let outcome = runtime.block_on(async { work(stop_signal()?).await });
    runtime.shutdown_timeout(Duration::from_secs(1));
    outcome
}

pub fn interruptible<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    until_done(async |stopping| stopping.run_until_cancelled(work).await.context("interrupted")?)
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

fn stop_signal() -> anyhow::Result<CancellationToken> {
    let stopping = CancellationToken::new();
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let own = stopping.clone();
    tokio::spawn(async move {
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
        tracing::info!("stopping");
        own.cancel();
    });
    Ok(stopping)
}
