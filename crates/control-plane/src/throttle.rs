//! Slowing down those who ask too often without a key.

use std::net::IpAddr;

use toolgate_core::token::sha256;

use crate::{ControlPlane, Error, Result};

const ARRIVALS_TO_AN_ATTEMPT: u32 = 20;

/// Where a request came from, as far as the operator's proxies can be believed.
#[derive(Debug, Clone, Copy)]
pub struct ClientAddress(pub IpAddr);

/// One IPv6 customer has a whole /64.
pub(crate) fn network_address(client: IpAddr) -> IpAddr {
    match client.to_canonical() {
        IpAddr::V6(address) => std::net::Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}

pub(crate) fn network(client: IpAddr) -> String {
    network_address(client).to_string()
}

impl ControlPlane {
    /// For anything that hashes a password or sends mail. Loopback is the operator, or a proxy
    /// that hides everyone behind one address, so there only each account's own limits apply.
    pub(crate) async fn throttle_attempt(&self, client: IpAddr) -> Result<()> {
        self.throttle_address("attempt", client, self.settings.limits.attempts).await
    }

    /// For sending someone to a provider, or starting a laptop's login. Nothing is guessed by
    /// those, and a whole office does them from one address each morning.
    pub(crate) async fn throttle_arrival(&self, client: IpAddr) -> Result<()> {
        let max = self.settings.limits.attempts.saturating_mul(ARRIVALS_TO_AN_ATTEMPT);
        self.throttle_address("arrival", client, max).await
    }

    async fn throttle_address(&self, kind: &str, client: IpAddr, a_minute: u32) -> Result<()> {
        if client.to_canonical().is_loopback() {
            return Ok(());
        }
        self.throttle(&format!("{kind} {}", network(client)), 60, a_minute).await
    }

    /// Counted in Postgres, which whatever is attempted needs anyway: the limits hold while Redis is
    /// away, and people can still sign in then.
    pub(crate) async fn throttle(
        &self,
        subject: &str,
        window_seconds: u32,
        max: u32,
    ) -> Result<()> {
        // It doesn't wait for the disk, since a crash would forget only the last moment's attempts.
        let counting = sqlx::query!(
            r#"insert into attempts as a (subject, ends_at, count)
               select $1, date_bin($2 * interval '1 second', now(), 'epoch') + $2 * interval '1 second', 1
               from set_config('synchronous_commit', 'off', true)
               on conflict (subject, ends_at) do update set count = least(a.count + 1, $3::bigint + 1)
               returning count, ceil(extract(epoch from ends_at - now()))::bigint as "seconds_left!""#,
            // A digest, since the subject may be an email address.
            &sha256(subject.as_bytes()),
            f64::from(window_seconds),
            i64::from(max),
        );
        let row = counting.fetch_one(self.database.across_tenants()).await?;
        match i64::from(row.count) <= max.into() {
            true => Ok(()),
            false => Err(Error::Throttled { retry_after_seconds: row.seconds_left as u64 }),
        }
    }

    /// Takes back an attempt that turned out to be honest.
    pub(crate) async fn forgive(&self, subject: &str, max: u32) -> Result<()> {
        let forgiving = sqlx::query!(
            "update attempts set count = least(count, $2::bigint) - 1 where subject = $1 and ends_at > now() and count > 0",
            &sha256(subject.as_bytes()),
            i64::from(max),
        );
        Ok(forgiving.execute(self.database.across_tenants()).await.map(drop)?)
    }
}
