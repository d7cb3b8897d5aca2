//! Getting what Postgres holds into Redis: each change through the outbox, and everything after a loss.

mod entries;
mod evictions;
mod outbox;
mod recovery;

pub(crate) use evictions::Evictions;
