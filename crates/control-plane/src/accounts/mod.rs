//! People, organizations, API keys and the activity log.

mod access;
mod activity;
mod deletion;
mod export;
mod invitations;
mod keys;
mod members;
mod organizations;
mod passwords;
mod resets;
mod sessions;
mod sign_up;
mod sso;
mod sso_accounts;

pub use activity::Activity;
pub use deletion::Deletion;
pub use invitations::{Acceptance, Invitation, InvitationOffer, IssuedInvitation, NewInvitation};
pub use keys::{ApiKey, IssuedKey, NewKey};
pub use members::{Member, MemberEdit};
pub use organizations::{Identity, Membership, Organization, OrganizationName};
pub(crate) use passwords::Passwords;
pub use resets::{PasswordChange, PasswordReset, ResetRequest};
pub use sessions::{Person, SESSION_DAYS, Session, SignIn};
pub(crate) use sign_up::email;
pub use sign_up::{Arrival, SignUp, SignUpRule, SignedUp, Verification};
pub use sso::Provider;
