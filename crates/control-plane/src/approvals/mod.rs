//! Requests for a person's approval. Gateways open and use them in Redis; they are decided here.

mod decide;
mod intake;
mod view;

pub use decide::Verdict;
pub(crate) use decide::{rulings, void_approvals};
pub use view::{Approval, ApprovalFilter, ApprovalStatus};
