//! The address that a client is told to find the broker at. It must work from where the client is.

use core::net::{IpAddr, SocketAddr};
use std::str::FromStr;

/// A host, and a port unless that is to be worked out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Advertised {
    pub host: String,
    port: Option<u16>,
}

impl FromStr for Advertised {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bad = || "expected HOST or HOST:PORT, such as localhost:19092".to_owned();
        let (host, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
            Some((host, port)) => {
                (host, Some(port.parse::<std::num::NonZeroU16>().map_err(|_| bad())?.get()))
            }
            None => (text, None),
        };
        let bracketed = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'));
        let is_name = (1..=253).contains(&host.len())
            && host.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
        let host =
            bracketed.filter(|host| host.parse::<core::net::Ipv6Addr>().is_ok()).or(is_name.then_some(host));
        Ok(Self { host: host.ok_or_else(bad)?.into(), port })
    }
}

/// Whether a client is on another machine or in another container. One on the host comes through a mapped port, and
/// then seems to be the network's gateway, whose address ends in 1, or to be this end itself.
fn is_neighbour(peer: IpAddr, local: IpAddr) -> bool {
    let is_gateway = match peer {
        IpAddr::V4(address) => address.octets()[3] == 1,
        IpAddr::V6(address) => address.segments()[7] == 1,
    };
    !(peer.is_loopback() || is_gateway || peer == local)
}

fn is_loopback(host: &str) -> bool {
    host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
        || host.rsplit('.').next().is_some_and(|last| last.eq_ignore_ascii_case("localhost"))
}

pub struct Address {
    pub host: String,
    pub port: u16,
    /// Nobody has named the port, so it is wrong if it is mapped to another.
    pub is_a_guess: bool,
}

/// The user's setting, then the `Endpoint` that the client logged in with, then the name that it dialled, then
/// the address that it reached. An Azure host is never given, since that would send a test to the real service.
/// Nor is a neighbour sent to its own loopback.
pub fn advertise(
    setting: Option<&Advertised>,
    endpoint: Option<&Advertised>,
    dialled: Option<&str>,
    (local, peer): (SocketAddr, SocketAddr),
) -> Address {
    let (local_ip, is_azure) =
        (local.ip().to_canonical(), |host: &str| host.to_ascii_lowercase().contains(".servicebus."));
    let can_reach = |host: &str| !(is_loopback(host) && is_neighbour(peer.ip().to_canonical(), local_ip));
    let named = || {
        setting.into_iter().chain(endpoint.filter(|it| !is_azure(&it.host))).filter(|it| can_reach(&it.host))
    };
    let host = named()
        .map(|named| named.host.as_str())
        .chain(dialled.filter(|it| !is_azure(it) && can_reach(it)))
        .next();
    let port = named().find_map(|named| named.port);
    Address {
        host: host.map_or_else(|| local_ip.to_string(), String::from),
        port: port.unwrap_or(local.port()),
        is_a_guess: port.is_none(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn told_at(peer: &str, setting: &str, endpoint: &str) -> String {
        let ends = ("172.17.0.2:9092".parse().unwrap(), (peer.parse::<IpAddr>().unwrap(), 40_000).into());
        let Address { host, port, .. } =
            advertise(setting.parse().ok().as_ref(), endpoint.parse().ok().as_ref(), None, ends);
        format!("{host} {port}")
    }

    #[test]
    fn a_neighbour_is_never_sent_to_its_own_loopback() {
        for loopback in ["localhost", "shop.localhost:5672", "127.0.0.1:32768", "[::1]"] {
            assert_eq!(told_at("172.17.0.3", "", loopback), "172.17.0.2 9092");
            assert_eq!(told_at("::ffff:10.1.2.3", loopback, "hubs"), "hubs 9092");
        }
        for on_the_host in ["127.0.0.1", "172.17.0.1", "192.168.65.1", "172.17.0.2", "::ffff:172.17.0.1"] {
            assert_eq!(told_at(on_the_host, "", "localhost:32768"), "localhost 32768");
        }
    }

    #[test]
    fn the_setting_beats_the_endpoint_which_beats_the_socket() {
        let told = |setting, endpoint| told_at("172.17.0.1", setting, endpoint);
        assert_eq!(told("", ""), "172.17.0.2 9092");
        assert_eq!(told("", "localhost:32768"), "localhost 32768");
        assert_eq!(told("", "emulator"), "emulator 9092");
        assert_eq!(told("", "[::1]:7"), "::1 7");
        assert_eq!(told("", "shop.servicebus.windows.net:9093"), "172.17.0.2 9092");
        assert_eq!(told("proxy:1", "localhost:32768"), "proxy 1");
    }

    #[test]
    fn what_is_no_address_is_refused() {
        for text in ["", ":9092", "a:0", "a:65536", "a b", "PLAINTEXT://a:9092", "::1", "[a]"] {
            assert!(text.parse::<Advertised>().is_err(), "{text}");
        }
    }
}
