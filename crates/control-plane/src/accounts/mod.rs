//! People, organizations, API keys and the activity log.

mod activity;
mod keys;
mod members;
mod passwords;
mod sign_up;

pub use activity::Activity;
pub use keys::{ApiKey, IssuedKey, NewKey};
pub use members::{Identity, Member, Organization};
pub(crate) use passwords::Passwords;
pub use sign_up::{SignUp, SignedUp};
