//! Parsers for the values of `leat serve`'s flags.

use std::net::{SocketAddr, ToSocketAddrs};
use std::time::Duration;

use bytesize::ByteSize;

use crate::cli::values::duration;
use crate::server::{HttpListen, ZeroCopy};

/// The size of the kernel's CPU sets, as the C library sees them.
pub const CORES_MAX: usize = 1024;
/// Kafka's protocol counts time-outs in 31 bits of milliseconds.
const TIMEOUT_MAX: Duration = Duration::from_hours(24 * 24);

#[derive(Clone, Debug, PartialEq)]
pub struct Cores(pub Vec<usize>);

#[derive(Clone, Debug)]
pub struct Seeds(pub Vec<(String, u16)>);

pub fn listen_address(text: &str) -> Result<SocketAddr, String> {
    let cure = |cause| format!("{cause}; write HOST:PORT, such as 127.0.0.1:9092");
    let addresses = text
        .to_socket_addrs()
        .map_err(|error| cure(error.to_string()))?;
    // `localhost` has an address of each family, and more clients try IPv4.
    addresses
        .min_by_key(SocketAddr::is_ipv6)
        .ok_or_else(|| cure("the host has no address".into()))
}

pub fn http_listen(text: &str) -> Result<HttpListen, String> {
    match text {
        "off" => Ok(HttpListen::Off),
        _ => listen_address(text).map(HttpListen::At),
    }
}

pub fn host_and_port(text: &str) -> Result<(String, u16), &'static str> {
    if let Ok(address) = text.parse::<SocketAddr>() {
        return match address.ip().is_unspecified() || address.port() == 0 {
            true => Err("no client can connect to this: name a real host and port"),
            false => Ok((address.ip().to_string(), address.port())),
        };
    }
    let legal = |byte: u8| byte.is_ascii_alphanumeric() || b".-_".contains(&byte);
    text.split_once(':')
        .filter(|(host, _)| (1..=253).contains(&host.len()) && host.bytes().all(legal))
        .and_then(|(host, port)| Some((host.into(), port.parse().ok().filter(|&port| port > 0)?)))
        .ok_or("write HOST:PORT, such as broker.example.com:9092")
}

pub fn seeds(text: &str) -> Result<Seeds, &'static str> {
    let seeds = text.split(',').map(|seed| host_and_port(seed.trim()));
    seeds.collect::<Result<_, _>>().map(Seeds)
}

pub fn rack(text: &str) -> Result<String, &'static str> {
    match (1..=255).contains(&text.len()) && !text.contains(char::is_control) {
        true => Ok(text.into()),
        false => Err("write a name of 1 to 255 bytes, such as eu-west-1a"),
    }
}

pub fn cores(text: &str) -> Result<Cores, &'static str> {
    let core = |text: &str| {
        text.trim()
            .parse()
            .ok()
            .filter(|&core: &usize| core < CORES_MAX)
    };
    let mut cores = Vec::new();
    for item in text.split(',') {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        match (core(first), core(last)) {
            (Some(first), Some(last)) if first <= last => cores.extend(first..=last),
            _ => return Err("list cores below 1024 and ranges of them, such as 0,2-5"),
        }
    }
    cores.sort_unstable();
    cores.dedup();
    Ok(Cores(cores))
}

pub fn size(text: &str) -> Result<u64, &'static str> {
    let size = text.parse::<ByteSize>();
    size.map(|size| size.0)
        .map_err(|_| "write a size such as 512MiB or 2GiB")
}

pub fn zero_copy(when: String) -> ZeroCopy {
    match when.as_str() {
        "always" => ZeroCopy::Always,
        "never" => ZeroCopy::Never,
        _ => ZeroCopy::Auto,
    }
}

pub fn timeout(text: &str) -> Result<Duration, &'static str> {
    Some(duration(text)?)
        .filter(|&time| time <= TIMEOUT_MAX)
        .ok_or("write at most 24d")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn core_lists_hold_numbers_and_ranges() {
        assert_eq!(cores("5, 0,2-4,3"), Ok(Cores(vec![0, 2, 3, 4, 5])));
        for text in ["", "a", "-1", "3-2", "1,", "0-99999999999"] {
            assert!(cores(text).is_err(), "{text}");
        }
    }

    #[test]
    fn an_advertised_address_is_one_that_a_client_could_dial() {
        assert_eq!(host_and_port("[::1]:9"), Ok(("::1".into(), 9)));
        assert_eq!(
            host_and_port("kafka_1.test:9"),
            Ok(("kafka_1.test".into(), 9))
        );
        for text in [
            "host",
            ":9",
            "host:0",
            "0.0.0.0:9",
            "PLAINTEXT://host:9",
            "a:1,b:2",
        ] {
            assert!(host_and_port(text).is_err(), "{text}");
        }
    }
}
