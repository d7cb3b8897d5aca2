//! Slowing down those who ask too often without a key.

use std::net::IpAddr;

use toolgate_core::text::cause_chain;

use crate::{ControlPlane, Error, Result};

/// Where a request came from, as far as the operator's proxies can be believed.
#[derive(Debug, Clone, Copy)]
pub struct ClientAddress(pub IpAddr);

/// One IPv6 customer has a whole /64.
pub(crate) fn network(client: IpAddr) -> String {
    match client.to_canonical() {
        IpAddr::V6(address) => format!("{:x}", address.to_bits() >> 64),
        address => address.to_string(),
    }
}

impl ControlPlane {
    /// For anything that hashes a password or sends mail. Loopback is the operator, or a proxy
    /// that hides everyone behind one address, so there only each account's own limits apply.
    pub(crate) async fn throttle_attempt(&self, client: IpAddr) -> Result<()> {
        if client.to_canonical().is_loopback() {
            return Ok(());
        }
        self.throttle(&format!("attempt {}", network(client)), 60, self.settings.limits.attempts)
            .await
    }

    /// Lets the attempt through while Redis is away, since people need the control plane most then.
    pub(crate) async fn throttle(
        &self,
        subject: &str,
        window_seconds: u32,
        max: u32,
    ) -> Result<()> {
        match self.settings.ledger.throttle(subject, window_seconds, max).await {
            Ok(wait) => wait.map_or(Ok(()), |retry_after_seconds| {
                Err(Error::Throttled { retry_after_seconds })
            }),
            Err(error) => {
                tracing::warn!(error = cause_chain(&error), "an attempt could not be counted");
                Ok(())
            }
        }
    }
}
