//! Classifies IP addresses for the SSRF guards, and matches hosts against lists like `NO_PROXY`.

use crate::codec::url::Url;
use std::net::{IpAddr, Ipv4Addr};

/// The networks of cloud metadata services.
const LINK_LOCAL: [&str; 3] = ["169.254.0.0/16", "fe80::/10", "fd00:ec2::/32"];

/// From IANA's registries of special-purpose addresses (RFC 6890).
const NOT_PUBLIC: [&str; 15] = [
    "0.0.0.0/8",
    "10.0.0.0/8",
    "100.64.0.0/10",
    "127.0.0.0/8",
    "169.254.0.0/16",
    "172.16.0.0/12",
    "192.0.0.0/24",
    "192.0.2.0/24",
    "192.168.0.0/16",
    "198.18.0.0/15",
    "198.51.100.0/24",
    "203.0.113.0/24",
    "224.0.0.0/3",
    "2001::/32",
    "2001:db8::/32",
];
const IPV6_GLOBAL_UNICAST: &str = "2000::/3";
const NAT64: &str = "64:ff9b::/96";
const SIX_TO_FOUR: &str = "2002::/16";

pub fn is_not_link_local(address: IpAddr) -> bool {
    let address = extract_embedded_ipv4(address);
    !LINK_LOCAL
        .iter()
        .any(|network| is_in_network(address, network))
}

pub fn is_public(address: IpAddr) -> bool {
    let address = extract_embedded_ipv4(address);
    if address.is_ipv6() && !is_in_network(address, IPV6_GLOBAL_UNICAST) {
        return false;
    }
    !NOT_PUBLIC
        .iter()
        .any(|network| is_in_network(address, network))
}

/// Returns the IPv4 destination embedded in a mapped, NAT64 or 6to4 `address`, or else `address`.
fn extract_embedded_ipv4(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(v6) if is_in_network(address, NAT64) => {
            Ipv4Addr::from(v6.to_bits() as u32).into()
        }
        IpAddr::V6(v6) if is_in_network(address, SIX_TO_FOUR) => {
            Ipv4Addr::from((v6.to_bits() >> 80) as u32).into()
        }
        address => address,
    }
}

/// Returns true if `network` is valid CIDR notation and contains `address`.
fn is_in_network(address: IpAddr, network: &str) -> bool {
    let Some((base, prefix_length)) = network.split_once('/') else {
        return false;
    };
    let common_bits = match (base.parse(), address) {
        (Ok(IpAddr::V4(a)), IpAddr::V4(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
        (Ok(IpAddr::V6(a)), IpAddr::V6(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
        _ => return false,
    };
    prefix_length
        .parse()
        .is_ok_and(|length| common_bits >= length)
}

/// Returns true if `url` matches `rule`: `*`, `host`, `host:port`, `.domain`, `*.domain` or a CIDR
/// network.
pub fn matches_host_rule(rule: &str, url: &Url) -> bool {
    let host = url.get_host().to_lowercase();
    let name = rule
        .strip_suffix(&format!(":{}", url.get_port()))
        .unwrap_or(rule);
    let name = name.trim_matches(['[', ']']);
    if rule == "*" || name == host {
        return true;
    }
    if let Ok(address) = host.parse() {
        return is_in_network(address, rule);
    }
    match name.trim_start_matches('*').strip_prefix('.') {
        Some(domain) => host == domain || host.ends_with(&format!(".{domain}")),
        None => false,
    }
}

/// Like `matches_host_rule`, but a bare host also matches its subdomains, as in `NO_PROXY`.
pub fn matches_no_proxy_rule(rule: &str, url: &Url) -> bool {
    matches_host_rule(rule, url) || matches_host_rule(&format!(".{rule}"), url)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn is_public_rejects_private_and_embedded_ipv4_addresses() {
        for text in [
            "127.0.0.1",
            "10.1.2.3",
            "172.31.0.1",
            "100.100.100.200",
            "0.0.0.0",
            "255.255.255.255",
            "::",
            "::1",
            "fc00::1",
            "::ffff:127.0.0.1",
            "64:ff9b::a00:1",
            "2002:c0a8:101::",
        ] {
            let address = text.parse().unwrap();
            assert!(!is_public(address) && is_not_link_local(address), "{text}");
        }
        for text in [
            "169.254.169.254",
            "::ffff:169.254.0.1",
            "fe80::1",
            "fd00:ec2::254",
        ] {
            let address = text.parse().unwrap();
            assert!(!is_public(address) && !is_not_link_local(address), "{text}");
        }
        for text in ["172.32.0.1", "8.8.8.8", "2606:4700::1", "64:ff9b::808:808"] {
            assert!(is_public(text.parse().unwrap()), "{text}");
        }
    }

    #[test]
    fn host_rules_match_hosts_domains_ports_and_networks() {
        for (rule, url, expected) in [
            ("cam.lan", "http://CAM.lan:81", true),
            ("cam.lan:81", "http://cam.lan:82", false),
            ("cam.lan", "http://x.cam.lan", false),
            ("*.lan", "http://cam.lan", true),
            (".lan", "http://plan", false),
            ("cam.lan", "http://cam.lan@other.example", false),
            ("10.0.0.0/8", "http://10.2.3.4", true),
            ("[::1]:81", "http://[::1]:81", true),
        ] {
            assert_eq!(
                matches_host_rule(rule, &Url::parse(url).unwrap()),
                expected,
                "{rule} {url}"
            );
        }
        let url = Url::parse("https://a.corp.example").unwrap();
        assert!(matches_no_proxy_rule("corp.example", &url));
    }
}
