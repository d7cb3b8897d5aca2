//! Policies: named documents for one server, each save a new version.

mod document;
mod history;
mod save;
mod trial;
mod view;

pub use document::Document;
pub use history::{Rollback, VersionDetail};
pub use save::{NewPolicy, PolicyEdit};
pub use trial::{CheckRequest, CheckResult, EvalRequest};
pub use view::{Policy, PolicyFilter, PolicySummary, PolicyVersion};
pub(crate) use view::{current_text, load_version, require_policy};
