//! Groups: named sets of people, kept by admins or by the identity provider.

mod edit;
mod people;
mod rules;
mod view;

pub use edit::{GroupDeletion, GroupEdit, NewGroup};
pub(crate) use edit::{insert_group, rename_group};
pub(crate) use people::{Move, follow_groups, move_people};
pub use view::{Group, GroupSummary};
