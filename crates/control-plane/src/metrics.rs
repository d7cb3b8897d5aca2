//! The control plane's metrics.

use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

#[derive(Default)]
pub(crate) struct Metrics {
    pub log_lag: Family<[(&'static str, u8); 1], Gauge<f64, AtomicU64>>,
    pub records_stored: Counter,
    pub records_set_aside: Counter,
    pub recoveries: Counter,
    pub job_failures: Family<[(&'static str, &'static str); 1], Counter>,
}

pub(crate) static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::default);

pub fn register_metrics(registry: &mut Registry) {
    registry.register(
        "log_lag_seconds",
        "The age of a shard's oldest record that is still in Redis",
        METRICS.log_lag.clone(),
    );
    registry.register(
        "records_stored",
        "Decisions and outcomes that reached Postgres",
        METRICS.records_stored.clone(),
    );
    registry.register(
        "records_set_aside",
        "Records that Postgres refused",
        METRICS.records_set_aside.clone(),
    );
    registry.register(
        "recoveries",
        "Shards that were published afresh",
        METRICS.recoveries.clone(),
    );
    registry.register(
        "job_failures",
        "Rounds of a background job that failed",
        METRICS.job_failures.clone(),
    );
}
