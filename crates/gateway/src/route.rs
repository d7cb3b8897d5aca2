//! All that a gateway knows about one grant, at one set of versions.

use std::sync::Arc;

use http::{HeaderMap, Uri};
use toolgate_core::clock;
use toolgate_core::token::TokenHash;
use toolgate_ledger::{GrantAdmitter, GrantEntry, ServerTools};
use uuid::Uuid;

use crate::load::Tenant;
use crate::rules::Rulebook;
use crate::standing::Notices;

pub(crate) struct Upstream {
    pub version: i64,
    pub uri: Uri,
    pub credentials: HeaderMap,
    pub tools: Arc<ServerTools>,
}

pub(crate) struct Route {
    pub grant: GrantEntry,
    pub rules: Rulebook,
    pub upstream: Arc<Upstream>,
    /// The entries that it was built from, and their versions.
    pub basis: Vec<(Uuid, i64)>,
    pub admitter: GrantAdmitter,
    pub tenant: Arc<Tenant>,
    pub notices: Notices,
}

pub(crate) fn has_expired(grant: &GrantEntry) -> bool {
    grant.expires_at.is_some_and(|end| end <= clock::now())
}

pub(crate) fn accepts(grant: &GrantEntry, token: TokenHash) -> bool {
    grant.token_hash == token && !has_expired(grant)
}
