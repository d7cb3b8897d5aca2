//! Toolboxes: several servers behind one URL, each with a prefix and one of its own policies.

mod members;
mod renaming;
mod save;
mod view;

pub use members::NewMember;
pub(crate) use members::{leave_toolboxes, listed_tools, load_members, tools_of};
pub use save::{NewToolbox, ToolboxEdit};
pub(crate) use view::toolbox_name;
pub use view::{ListedTool, Member, Toolbox, ToolboxSummary, WayOut};
