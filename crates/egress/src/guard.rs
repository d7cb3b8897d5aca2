//! Which addresses may be dialled.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::str::FromStr;
use std::sync::LazyLock;

use ipnet::IpNet;

fn networks(list: &[&str]) -> Vec<IpNet> {
    list.iter().filter_map(|network| network.parse().ok()).collect()
}

/// Link-local addresses hold cloud metadata services, and "unspecified" reaches this machine.
static NEVER: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    networks(&["0.0.0.0/8", "169.254.0.0/16", "::/128", "fe80::/10", "fd00:ec2::254/128"])
});

static NOT_GLOBAL: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    networks(&[
        "10.0.0.0/8",
        "100.64.0.0/10",
        "127.0.0.0/8",
        "168.63.129.16/32",
        "172.16.0.0/12",
        "192.0.0.0/24",
        "192.0.2.0/24",
        "192.88.99.0/24",
        "192.168.0.0/16",
        "198.18.0.0/15",
        "198.51.100.0/24",
        "203.0.113.0/24",
        "224.0.0.0/3",
        "::/3",
        "2001::/23",
        "2001:db8::/32",
        "3fff::/20",
        "4000::/2",
        "8000::/1",
    ])
});

/// A network (`10.0.0.0/8`), an address, or one port of an address (`127.0.0.1:5432`).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct AddressRule {
    network: IpNet,
    port: Option<u16>,
}

impl AddressRule {
    fn covers(&self, ip: IpAddr, port: u16) -> bool {
        self.network.contains(&ip) && self.port.is_none_or(|own| own == port)
    }
}

impl FromStr for AddressRule {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        if let Ok(socket) = text.parse::<SocketAddr>() {
            return Ok(Self {
                network: socket.ip().to_canonical().into(),
                port: Some(socket.port()),
            });
        }
        let network =
            text.parse().or_else(|_| text.parse::<IpAddr>().map(|ip| ip.to_canonical().into()));
        network
            .map(|network| Self { network, port: None })
            .map_err(|_| "expected a network such as 10.0.0.0/8, an address, or ADDRESS:PORT")
    }
}

/// The messages leave the address out: a tenant must not learn what internal names resolve to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Blocked {
    #[error("its address is link-local or unspecified, which is never allowed")]
    Never,
    #[error("its address is one that the operator has blocked")]
    Denied,
    #[error(
        "its address is not public, and the operator has not allowed it in TOOLGATE_EGRESS_ALLOW"
    )]
    NotGlobal,
}

#[derive(Debug, Clone, Default)]
pub struct Guard {
    /// Addresses that aren't global but may be dialled.
    pub allow: Vec<AddressRule>,
    /// Beats `allow`.
    pub deny: Vec<AddressRule>,
}

impl Guard {
    pub fn check(&self, address: SocketAddr) -> Result<(), Blocked> {
        let ip = destination(address.ip());
        let within = |list: &[IpNet]| list.iter().any(|network| network.contains(&ip));
        let listed =
            |rules: &[AddressRule]| rules.iter().any(|rule| rule.covers(ip, address.port()));
        if within(&NEVER) {
            Err(Blocked::Never)
        } else if listed(&self.deny) {
            Err(Blocked::Denied)
        } else if within(&NOT_GLOBAL) && !listed(&self.allow) {
            Err(Blocked::NotGlobal)
        } else {
            Ok(())
        }
    }
}

/// Where packets end up: mapped, compatible, NAT64 and 6to4 addresses each carry an IPv4 one.
fn destination(ip: IpAddr) -> IpAddr {
    let IpAddr::V6(v6) = ip else { return ip };
    match v6.segments() {
        [0, 0, 0, 0, 0, 0, 0, _] => ip,
        [0, 0, 0, 0, 0, 0 | 0xffff, high, low]
        | [0x64, 0xff9b, 0, 0, 0, 0, high, low]
        | [0x2002, high, low, ..] => Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)).into(),
        _ => ip,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(guard: &Guard, ip: &str, port: u16) -> Result<(), Blocked> {
        guard.check(SocketAddr::new(ip.parse().unwrap(), port))
    }

    fn rules(list: &[&str]) -> Vec<AddressRule> {
        list.iter().map(|rule| rule.parse().unwrap()).collect()
    }

    #[test]
    fn only_global_addresses_pass_by_default() {
        for ip in ["8.8.8.8", "172.32.0.1", "2606:4700::1", "::ffff:8.8.8.8", "64:ff9b::808:808"] {
            assert_eq!(check(&Guard::default(), ip, 443), Ok(()), "{ip}");
        }
        for ip in [
            "10.1.2.3",
            "100.100.100.200",
            "127.9.9.9",
            "168.63.129.16",
            "172.31.0.1",
            "192.0.0.192",
            "192.0.2.1",
            "192.88.99.1",
            "192.168.0.1",
            "198.19.0.1",
            "198.51.100.1",
            "203.0.113.1",
            "224.0.0.1",
            "255.255.255.255",
            "::1",
            "::ffff:127.0.0.1",
            "::10.0.0.1",
            "64:ff9b::a00:1",
            "64:ff9b:1::1",
            "2002:7f00:1::",
            "2001::1",
            "2001:db8::1",
            "3fff::1",
            "5f00::1",
            "fc00::1",
            "fec0::1",
            "ff02::1",
        ] {
            assert_eq!(check(&Guard::default(), ip, 443), Err(Blocked::NotGlobal), "{ip}");
        }
    }

    #[test]
    fn link_local_cannot_be_allowed() {
        let guard = Guard { allow: rules(&["0.0.0.0/0", "::/0"]), deny: Vec::new() };
        for ip in [
            "169.254.169.254",
            "::ffff:169.254.0.1",
            "64:ff9b::a9fe:1",
            "fe80::1",
            "fd00:ec2::254",
            "0.0.0.0",
            "::",
        ] {
            assert_eq!(check(&guard, ip, 80), Err(Blocked::Never), "{ip}");
        }
    }

    #[test]
    fn a_denied_port_beats_an_allowed_network() {
        let guard =
            Guard { allow: rules(&["127.0.0.0/8", "::1"]), deny: rules(&["127.0.0.1:5432"]) };
        assert_eq!(check(&guard, "127.0.0.1", 3000), Ok(()));
        assert_eq!(check(&guard, "::1", 3000), Ok(()));
        assert_eq!(check(&guard, "::ffff:127.0.0.1", 5432), Err(Blocked::Denied));
        assert_eq!(check(&guard, "10.0.0.1", 3000), Err(Blocked::NotGlobal));
    }
}
