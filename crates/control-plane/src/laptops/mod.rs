//! People's own machines: `toolgate login`, and what `toolgate protect` asks for.

mod finding;
mod login;
mod machines;
mod opening;
mod requests;

pub use finding::{FoundServer, WantedServer};
pub use login::{DeviceCode, LoginAnswer, LoginRequest, NewLogin, StartedLogin};
pub use machines::Machine;
pub use requests::{AcceptedRequest, NewServerRequest, RequestTerms, ServerRequest};
