//! Registered servers: where they are, their credentials, their tools and how those change.

mod changes;
mod discovery;
mod endpoint;
mod jobs;
mod offer;
mod passing;
mod pinning;
mod register;
mod stored_url;
mod tools;
mod view;

pub use changes::{Acceptance, ChangeFilter, ChangeState, ToolChange};
pub use discovery::Health;
pub use endpoint::Credential;
pub(crate) use endpoint::require_remote;
pub(crate) use endpoint::{Endpoint, parse_headers, parse_url};
pub(crate) use offer::{load_resources, published_offer};
pub use register::{NewServer, ServerEdit};
pub(crate) use register::{forget_connections, retire};
pub(crate) use stored_url::{StoredUrl, masked_url, without_path_keys};
pub use tools::{Override, Rerated, ServerTool, TraitsOverride};
pub(crate) use tools::{key as tool_key, load_tools, published_tools, republish};
pub(crate) use view::server_name;
pub use view::{Server, ServerSummary};
