//! Which addresses are on the public internet. The standard library's test is not stable yet.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

pub(super) fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => is_public_v4(address),
        IpAddr::V6(address) => is_public_v6(address),
    }
}

fn is_public_v4(address: Ipv4Addr) -> bool {
    match address.octets() {
        // These stand for this host, or are for multicast, broadcast or later use.
        [0 | 224..=255, ..] => false,
        // Carriers and overlay networks share these behind their NAT.
        [100, 64..128, ..] => false,
        // These are set aside for protocols, relays and benchmarks.
        [192, 0, 0, _] | [192, 88, 99, _] | [198, 18 | 19, ..] => false,
        // Azure serves each machine its configuration here.
        [168, 63, 129, 16] => false,
        _ => {
            !(address.is_loopback()
                || address.is_private()
                || address.is_link_local()
                || address.is_documentation())
        }
    }
}

fn is_public_v6(address: Ipv6Addr) -> bool {
    let embedded = |high: u16, low: u16| Ipv4Addr::from(u32::from(high) << 16 | u32::from(low));
    match address.segments() {
        // NAT64 and 6to4 pass a packet on to the IPv4 address within.
        [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
            is_public_v4(embedded(high, low))
        }
        // These are set aside for protocols, Teredo among them, and for documentation.
        [0x2001, 0..0x200 | 0xdb8, ..] | [0x3fff, 0..0x1000, ..] => false,
        // All global unicast addresses come from this block.
        [first, ..] => (0x2000..0x4000).contains(&first),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An IPv4 address is also tried in each way that IPv6 embeds one.
    fn assert_all(addresses: &str, expected: bool) {
        for text in addresses.split_whitespace() {
            let mut forms = vec![text.to_owned()];
            if let Ok([a, b, c, d]) = text.parse().map(|address: Ipv4Addr| address.octets()) {
                let six_to_four = format!("2002:{a:02x}{b:02x}:{c:02x}{d:02x}::1");
                forms.extend([format!("::ffff:{text}"), format!("64:ff9b::{text}"), six_to_four]);
            }
            for form in forms {
                assert_eq!(is_public(form.parse().unwrap()), expected, "{form}");
            }
        }
    }

    #[test]
    fn special_addresses_are_not_public() {
        let v4 = "0.0.0.0 0.255.255.255 10.0.0.0 10.255.255.255 100.64.0.0 100.127.255.255
            127.0.0.1 127.255.255.255 168.63.129.16 169.254.0.0 169.254.255.255 172.16.0.0
            172.31.255.255 192.0.0.192 192.0.2.1 192.88.99.1 192.168.0.0 192.168.255.255 198.18.0.0
            198.19.255.255 198.51.100.1 203.0.113.1 224.0.0.0 239.255.255.255 240.0.0.0
            255.255.255.255";
        let v6 = ":: ::1 ::10.0.0.1 ::ffff:0:10.0.0.1 64:ff9b:1::1 100::1 2001::1 2001:1ff::1
            2001:db8::1 3fff:fff::1 5f00::1 fc00::1 fdff::1 fe80::1 fec0::1 ff02::1 ff0e::1";
        assert_all(v4, false);
        assert_all(v6, false);
    }

    #[test]
    fn their_neighbours_are() {
        let v4 = "1.0.0.0 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 126.255.255.255
            128.0.0.0 169.253.255.255 169.255.0.0 172.15.255.255 172.32.0.0 192.0.1.0
            192.167.255.255 192.169.0.0 198.17.255.255 198.20.0.0 223.255.255.255";
        assert_all(v4, true);
        assert_all("2001:200::1 2001:db9::1 2003::1 2600::1 2a00::1", true);
    }
}
