//! The one outbound HTTP client. Tenants choose its URLs, so every address is checked at the moment
//! it is dialled, which also covers redirects and names that change their answer.

mod client;
mod connect;
pub mod dns;
mod guard;
mod http1;
mod origin;
mod pool;
mod proxy;
pub mod signing;
mod tls;

pub use client::{Egress, SendError, Settings, SetupError};
pub use guard::{AddressRule, Blocked, Guard};
pub use origin::ResponseBody;
pub use tls::read_certificates;
