//! What a bearer token claims to be. Whether that still holds is for its route to say.

use std::time::Duration;

use moka::future::Cache;
use toolgate_core::clock;
use toolgate_core::ids::{GrantId, PassId};
use toolgate_core::token::{Token, TokenHash};
use toolgate_engine::ledger::NoAccess;
use toolgate_ledger::{Entry, IssuerEntry, Ledger};

const MAX_TOKENS: u64 = 100_000;
/// How long a token may outlast the removal of its signing key.
const TRUSTED_FOR: Duration = Duration::from_secs(60);
const JWT_START: &str = "eyJ";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Credential {
    pub pass: Option<PassId>,
    /// `None` for an access token, whose signature has been checked.
    pub token: Option<TokenHash>,
}

/// Each access token's pass and expiry, so that a signature is checked once and not on every call.
pub(crate) struct Credentials(Cache<(GrantId, TokenHash), (PassId, i64)>);

pub(crate) async fn issuer(ledger: &Ledger, grant: GrantId) -> Result<IssuerEntry, NoAccess> {
    match ledger.fetch(grant.shard(), IssuerEntry::ID).await?.entry {
        Some(Entry::Issuer(issuer)) => Ok(issuer),
        _ => Err(toolgate_ledger::Error::NotReady.into()),
    }
}

impl Credentials {
    pub fn new() -> Self {
        Self(Cache::builder().max_capacity(MAX_TOKENS).time_to_live(TRUSTED_FOR).build())
    }

    pub async fn read(
        &self,
        ledger: &Ledger,
        grant: GrantId,
        presented: &str,
    ) -> Result<Credential, NoAccess> {
        let hash = TokenHash::of(presented);
        if !presented.starts_with(JWT_START) {
            return Ok(Credential { pass: Token::pass_in(presented), token: Some(hash) });
        }
        let (pass, expires) = match self.0.get(&(grant, hash)).await {
            Some(known) => known,
            None => {
                let issuer = Box::pin(issuer(ledger, grant)).await?;
                let claims = issuer
                    .read(presented)
                    .filter(|claims| claims.aud == issuer.audience(grant))
                    .ok_or(NoAccess::Unauthorized)?;
                self.0.insert((grant, hash), (claims.sid, claims.exp)).await;
                (claims.sid, claims.exp)
            }
        };
        (clock::now().timestamp() < expires)
            .then_some(Credential { pass: Some(pass), token: None })
            .ok_or(NoAccess::Unauthorized)
    }
}
