//! People, organizations, API keys and the activity log.

mod access;
mod activity;
mod deletion;
mod export;
mod invitations;
mod joining;
mod keys;
mod members;
mod organizations;
mod passwords;
mod resets;
mod sessions;
mod sign_up;

pub use activity::{Activity, ActivityFilter};
pub use deletion::Deletion;
pub use invitations::{Acceptance, Invitation, InvitationOffer, IssuedInvitation, NewInvitation};
pub(crate) use joining::{
    Introduction, add_local_person, change_address, deactivated, inherit_pause, join,
    set_membership,
};
pub(crate) use keys::issue as issue_key;
pub use keys::{ApiKey, IssuedKey, NewKey};
pub use members::{Keeper, Member, MemberEdit, MemberFilter};
pub(crate) use members::{WayBack, member_becoming};
pub(crate) use organizations::found;
pub use organizations::{Identity, Membership, Organization, OrganizationName};
pub(crate) use passwords::Passwords;
pub use resets::{PasswordChange, PasswordReset, ResetRequest};
pub(crate) use sessions::open_until as open_session;
pub use sessions::{Person, SESSION_DAYS, Session, SignIn};
pub use sign_up::{Arrival, SignUp, SignUpRule, SignedUp, Verification};
pub(crate) use sign_up::{add_user, email};
