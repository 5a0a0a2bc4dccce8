//! The address that a client is told to find the broker at. It must work from where the client is.

use core::net::SocketAddr;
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

/// The user's setting, then the `Endpoint` that the client logged in with, then the name that it dialled, then
/// the address that it reached. An Azure host is never given, since that would send a test to the real service.
pub fn advertise(
    setting: Option<&Advertised>,
    endpoint: Option<&Advertised>,
    dialled: Option<&str>,
    local: SocketAddr,
) -> (String, u16) {
    let is_ours = |host: &str| !host.to_ascii_lowercase().contains(".servicebus.");
    let endpoint = endpoint.filter(|endpoint| is_ours(&endpoint.host));
    let named = || setting.into_iter().chain(endpoint);
    let host = named().map(|named| named.host.as_str()).chain(dialled.filter(|host| is_ours(host))).next();
    let port = named().find_map(|named| named.port).unwrap_or(local.port());
    (host.map_or_else(|| local.ip().to_canonical().to_string(), String::from), port)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_setting_beats_the_endpoint_which_beats_the_socket() {
        let told = |setting: &str, endpoint: &str| {
            let local = "172.17.0.2:9092".parse().unwrap();
            let (host, port) =
                advertise(setting.parse().ok().as_ref(), endpoint.parse().ok().as_ref(), None, local);
            format!("{host} {port}")
        };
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
