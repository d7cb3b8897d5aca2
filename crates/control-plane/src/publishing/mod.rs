//! Getting what Postgres holds into Redis: each change through the outbox, and everything after a loss.

mod entries;
mod evictions;
mod outbox;
mod recovery;

pub(crate) use evictions::Evictions;

pub(crate) use outbox::enqueue;

toolgate_core::word_enum! {
    /// Everything that is published, with servers and policies ahead of the grants that need them.
    pub(crate) enum Subject {
        Server = "server",
        Policy = "policy",
        Connection = "connection",
        Grant = "grant",
        Pass = "pass",
        /// A person's decision on a request.
        Approval = "approval",
    }
}
