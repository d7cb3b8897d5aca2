//! The gateway's metrics. Every label's values are ours, so no tenant can add a series.

use std::sync::OnceLock;
use std::time::Instant;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use toolgate_engine::ledger::Outcome;
use toolgate_policy::Code;

type Labels<const N: usize> = [(&'static str, &'static str); N];

struct Metrics {
    calls: Family<Labels<3>, Counter>,
    durations: Family<Labels<1>, Histogram>,
    turned_away: Family<Labels<1>, Counter>,
}

static METRICS: OnceLock<Metrics> = OnceLock::new();

pub fn register_metrics(registry: &mut Registry) {
    let durations = || Histogram::new(exponential_buckets(0.000_5, 2.0, 18));
    let metrics = METRICS.get_or_init(|| Metrics {
        calls: Family::default(),
        durations: Family::new_with_constructor(durations),
        turned_away: Family::default(),
    });
    registry.register("calls", "Messages that were judged", metrics.calls.clone());
    registry.register(
        "call_duration_seconds",
        "How long those that were forwarded took, the server's time included",
        metrics.durations.clone(),
    );
    registry.register(
        "turned_away",
        "Requests that were refused before they were read",
        metrics.turned_away.clone(),
    );
}

pub(super) fn count(method: &'static str, code: Option<Code>, outcome: Outcome, started: Instant) {
    let Some(metrics) = METRICS.get() else { return };
    metrics
        .calls
        .get_or_create(&[
            ("method", method),
            ("code", code.map_or("none", Code::as_str)),
            ("outcome", outcome.as_str()),
        ])
        .inc();
    if code.is_none() {
        metrics
            .durations
            .get_or_create(&[("method", method)])
            .observe(started.elapsed().as_secs_f64());
    }
}

pub(crate) fn turned_away(reason: &'static str) {
    METRICS
        .get()
        .inspect(|metrics| _ = metrics.turned_away.get_or_create(&[("reason", reason)]).inc());
}
