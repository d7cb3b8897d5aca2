//! Registered servers: where they are, their credentials and their tools.

mod discovery;
mod endpoint;
mod register;
mod tools;
mod view;

pub use discovery::Health;
pub(crate) use endpoint::Endpoint;
pub use register::{NewServer, ServerEdit};
pub use tools::Tool;
pub(crate) use tools::{StoredTool, facts, load_tools};
pub(crate) use view::server_name;
pub use view::{Server, ServerSummary};
