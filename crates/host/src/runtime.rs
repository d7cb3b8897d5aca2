//! A runtime for a command, and a way to tell it to stop.

use std::time::Duration;

use anyhow::Context;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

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

fn stop_signal() -> anyhow::Result<CancellationToken> {
    let stopping = CancellationToken::new();
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let own = stopping.clone();
    tokio::spawn(async move {
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
        tracing::info!("stopping");
        own.cancel();
    });
    Ok(stopping)
}
