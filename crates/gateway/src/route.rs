//! All that a gateway knows about one caller of one grant, at one set of versions.

use std::sync::Arc;

use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderValue, Uri};
use toolgate_core::clock::{self, DateTime};
use toolgate_core::ids::ConnectionId;
use toolgate_ledger::{ConnectionMode, GrantAdmitter, GrantEntry, ServerTools};
use uuid::Uuid;

use crate::credential::Credential;
use crate::load::Tenant;
use crate::rules::Rulebook;
use crate::standing::Notices;

pub(crate) struct Upstream {
    pub version: i64,
    /// It runs on its caller's machine, so nothing is forwarded.
    pub is_local: bool,
    pub uri: Uri,
    pub origin: String,
    pub credentials: HeaderMap,
    pub connections: Option<ConnectionMode>,
    pub tools: Arc<ServerTools>,
}

/// The account that calls use, at a server that takes OAuth.
pub(crate) struct Connection {
    pub id: ConnectionId,
    pub version: i64,
    /// `None` while it isn't connected.
    pub authorization: Option<HeaderValue>,
}

pub(crate) struct Route {
    pub grant: GrantEntry,
    pub credential: Credential,
    /// The grant's or the pass's, whichever is sooner.
    pub expires_at: Option<DateTime>,
    pub rules: Rulebook,
    pub policy_weight: usize,
    pub upstream: Arc<Upstream>,
    pub connection: Option<Connection>,
    /// The entries that it was built from, and their versions.
    pub basis: Vec<(Uuid, i64)>,
    pub admitter: GrantAdmitter,
    pub tenant: Arc<Tenant>,
    pub notices: Notices,
}

pub(crate) fn is_past(end: Option<DateTime>) -> bool {
    end.is_some_and(|end| end <= clock::now())
}

impl Route {
    pub fn lacks_connection(&self) -> bool {
        self.connection.as_ref().is_some_and(|connection| connection.authorization.is_none())
    }

    pub fn authorize(&self, headers: &mut HeaderMap) {
        if let Some(Connection { authorization: Some(value), .. }) = &self.connection {
            headers.insert(AUTHORIZATION, value.clone());
        }
    }
}
