//! Who is asking, and what their role lets them do.

use toolgate_core::ids::{ApiKeyId, OrgId, UserId};
use toolgate_core::word_enum;

use crate::{Error, Result};

word_enum! {
    /// Each role can do all that the ones before it can.
    pub enum Role {
        /// Sees everything but secrets, and changes nothing.
        Viewer = "viewer",
        /// Also writes policies and attaches them.
        PolicyManager = "policy_manager",
        /// Also manages servers, credentials, tokens and people.
        Admin = "admin",
    }
}

/// Only authenticating makes one.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Actor {
    pub org: OrgId,
    pub role: Role,
    pub user: UserId,
    pub email: String,
    /// Absent for a person in a browser.
    pub api_key: Option<ApiKeyId>,
}

impl Actor {
    /// A job, working within one organization.
    pub(crate) fn system(org: OrgId) -> Self {
        Self {
            org,
            role: Role::Admin,
            user: UserId(uuid::Uuid::nil()),
            email: "Toolgate".to_owned(),
            api_key: None,
        }
    }

    /// For what a member does as themselves. A lesser key isn't to act as the person who made it.
    pub(crate) fn role_for_own_affairs(&self) -> Role {
        if self.api_key.is_some() { Role::Admin } else { Role::Viewer }
    }

    pub fn can(&self, role: Role) -> bool {
        self.role >= role
    }

    pub fn require(&self, role: Role) -> Result<()> {
        if self.can(role) {
            return Ok(());
        }
        Err(Error::Forbidden(format!("This takes the role {role}, and yours is {}.", self.role)))
    }
}
