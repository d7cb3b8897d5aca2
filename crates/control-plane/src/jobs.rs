//! The work that goes on beside requests. Every replica runs all of it.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use toolgate_core::ids::Shard;
use toolgate_core::text::cause_chain;
use toolgate_ledger::Chore;

use crate::metrics::METRICS;
use crate::{ControlPlane, Error, Result};

const DRAIN_INTERVAL: Duration = Duration::from_millis(200);
const OUTBOX_INTERVAL: Duration = Duration::from_millis(500);
const RECHECK_INTERVAL: Duration = Duration::from_secs(30);
const SEED_INTERVAL: Duration = Duration::from_secs(86_400);
const SWEEP_INTERVAL: Duration = Duration::from_secs(5);
const SUMS_INTERVAL: Duration = Duration::from_secs(2);
const EVICTIONS_INTERVAL: Duration = Duration::from_secs(2);
const WARN_EVERY: Duration = Duration::from_secs(30);
const RETRY_WITHIN: Duration = Duration::from_secs(10);
/// No round should come near it. One that waits on a database that has vanished is cut off much sooner.
const ROUND_TIME: Duration = Duration::from_secs(900);
const GRACE: Duration = Duration::from_secs(1);
const UPKEEP_INTERVAL: Duration = Duration::from_secs(600);

/// When a job should run again.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Next {
    Now,
    /// After its usual interval.
    Later,
    After(Duration),
}

impl ControlPlane {
    /// Returns once `stopping` is cancelled and every job has finished its round.
    pub async fn run_jobs(&self, stopping: CancellationToken) {
        let jobs = Jobs {
            plane: self.clone(),
            tasks: TaskTracker::new(),
            stopping,
            warnings: Arc::default(),
        };
        let (plane, stopping) = (self.clone(), jobs.stopping.clone());
        jobs.tasks.spawn(
            stopping.run_until_cancelled_owned(async move { plane.database.watch_primary().await }),
        );
        jobs.tend_shards();
        jobs.repeat("refresh", DRAIN_INTERVAL * 2, |plane| async move {
            plane.refresh_changed_servers().await
        });
        jobs.repeat("recheck", self.settings.recheck.min(RECHECK_INTERVAL), |plane| async move {
            plane.recheck_servers().await
        });
        jobs.repeat(
            "ratings",
            RECHECK_INTERVAL,
            |plane| async move { plane.rate_stored_tools().await },
        );
        jobs.repeat("urls", UPKEEP_INTERVAL, |plane| async move { plane.seal_stored_urls().await });
        jobs.repeat("audit_keys", RECHECK_INTERVAL, |plane| async move {
            plane.check_audit_keys().await
        });
        jobs.repeat("evictions", EVICTIONS_INTERVAL, |plane| async move {
            plane.watch_evictions().await
        });
        jobs.repeat("revocations", OUTBOX_INTERVAL, |plane| async move {
            plane.revoke_retired_tokens().await
        });
        jobs.repeat("seed", SEED_INTERVAL, |plane| async move { plane.seed_catalog().await });
        for only_urgent in [true, false] {
            jobs.repeat("outbox", OUTBOX_INTERVAL, move |plane| async move {
                plane.retry_outbox(only_urgent).await
            });
        }
        jobs.repeat("sums", SUMS_INTERVAL, |plane| async move { plane.add_up_old_sums().await });
        jobs.repeat("upkeep", UPKEEP_INTERVAL, |plane| async move { plane.keep_call_log().await });
        jobs.repeat(
            "notices",
            OUTBOX_INTERVAL,
            |plane| async move { plane.deliver_notices().await },
        );
        jobs.repeat("streams", OUTBOX_INTERVAL, |plane| async move { plane.feed_streams().await });
        jobs.repeat("renewals", OUTBOX_INTERVAL, |plane| async move {
            plane.renew_due_connections().await
        });
        jobs.repeat(
            "issuer",
            RECHECK_INTERVAL,
            |plane| async move { plane.publish_issuer().await },
        );
        jobs.repeat("sweep", SWEEP_INTERVAL, |plane| async move { plane.sweep_accounts().await });
        if self.settings.mailer.is_some() {
            jobs.repeat(
                "mail",
                OUTBOX_INTERVAL,
                |plane| async move { plane.send_queued_mail().await },
            );
        }
        jobs.tasks.close();
        jobs.tasks.wait().await;
        self.errands.close();
        self.errands.wait().await;
    }
}

struct Jobs {
    plane: ControlPlane,
    tasks: TaskTracker,
    stopping: CancellationToken,
    warnings: Arc<Warnings>,
}

impl Jobs {
    /// Each shard's chores wait until a survey finds something for them.
    fn tend_shards(&self) {
        let chores = [
            ("drain", Chore::Drain),
            ("approvals", Chore::Approvals),
            ("troubles", Chore::Troubles),
            ("events", Chore::Events),
        ];
        let mut cues = HashMap::new();
        for (shard, (job, chore)) in
            Shard::all().flat_map(|shard| chores.map(|chore| (shard, chore)))
        {
            let cue = Arc::new(Notify::new());
            cues.insert((shard, chore), cue.clone());
            self.repeat_on(Some(cue), job, DRAIN_INTERVAL, move |plane| async move {
                match chore {
                    Chore::Drain => plane.drain(shard).await,
                    Chore::Approvals => plane.take_approval_events(shard).await,
                    Chore::Troubles => plane.take_troubles(shard).await,
                    Chore::Events => plane.take_events(shard).await,
                }
            });
        }
        let cues = Arc::new(cues);
        for shard in Shard::all() {
            let (cues, turns) = (cues.clone(), AtomicUsize::new(0));
            self.repeat("survey", DRAIN_INTERVAL, move |plane| {
                let (cues, turn) = (cues.clone(), turns.fetch_add(1, Relaxed));
                async move {
                    for found in plane.settings.ledger.survey(shard, turn).await? {
                        let lag_ms = found
                            .oldest_ms
                            .map_or(0, |oldest| {
                                toolgate_core::clock::now().timestamp_millis() - oldest
                            })
                            .max(0);
                        METRICS
                            .log_lag
                            .get_or_create(&[("shard", found.shard.index())])
                            .set(lag_ms as f64 / 1000.0);
                        found
                            .chores
                            .into_iter()
                            .for_each(|chore| cues[&(found.shard, chore)].notify_one());
                    }
                    Ok(Next::Later)
                }
            });
        }
    }

    fn repeat<Round>(
        &self,
        job: &'static str,
        interval: Duration,
        round: impl Fn(ControlPlane) -> Round + Send + 'static,
    ) where
        Round: Future<Output = Result<Next>> + Send,
    {
        self.repeat_on(None, job, interval, round);
    }

    fn repeat_on<Round>(
        &self,
        cue: Option<Arc<Notify>>,
        job: &'static str,
        interval: Duration,
        round: impl Fn(ControlPlane) -> Round + Send + 'static,
    ) where
        Round: Future<Output = Result<Next>> + Send,
    {
        let plane = self.plane.clone();
        let stopping = self.stopping.clone();
        let warnings = self.warnings.clone();
        self.tasks.spawn(async move {
            while !stopping.is_cancelled() {
                // A round is safe to cut off, but gets a moment to finish.
                let grace = async {
                    stopping.cancelled().await;
                    sleep(GRACE).await;
                };
                let outcome = tokio::select! {
                    outcome = plane.while_database_answers(timeout(ROUND_TIME, round(plane.clone()))) => {
                        outcome.and_then(|timed| timed.map_err(Error::internal)?)
                    }
                    () = grace => return,
                };
                let pause = match outcome {
                    Ok(Next::Now) => continue,
                    Ok(Next::Later) => interval,
                    Ok(Next::After(pause)) => pause,
                    Err(error) => {
                        warnings.failed(job, &error);
                        interval.min(RETRY_WITHIN)
                    }
                };
                stopping.run_until_cancelled(sleep(pause)).await;
                if let Some(cue) = &cue {
                    stopping.run_until_cancelled(cue.notified()).await;
                }
            }
        });
    }
}

/// When each job last warned. A job runs once for each shard, and they tend to fail together.
#[derive(Default)]
struct Warnings(Mutex<HashMap<&'static str, Instant>>);

impl Warnings {
    fn failed(&self, job: &'static str, error: &Error) {
        METRICS.job_failures.get_or_create(&[("task", job)]).inc();
        let mut last_warned = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if last_warned.get(job).is_none_or(|last| last.elapsed() > WARN_EVERY) {
            last_warned.insert(job, Instant::now());
            tracing::warn!(job, error = cause_chain(error), "a job failed; retrying");
        }
    }
}
