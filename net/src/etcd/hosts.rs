//! Which of the addresses in etcd may be contacted, since whoever can write there chooses them.

use std::net::IpAddr;
use std::str::FromStr;

use hyper::Uri;
use ipnet::IpNet;

/// The hosts at which brokers may be, parsed from a list with commas between its entries.
///
/// | Entry | Allows |
/// |---|---|
/// | `a.example.com`, `10.0.0.7` | that host, on any port |
/// | `*.example.com`, `10.0.0.0/8`, `*` | all below that domain, all in that network, or all |
/// | one of those after `http://` | the same, and that the brokers' token goes there in clear text |
///
/// A name is compared as it is written, and is not resolved. The default is `*`.
#[derive(Debug, Clone)]
pub struct BrokerHosts(Vec<Entry>);

#[derive(Debug, Clone)]
struct Entry {
    pattern: Pattern,
    allows_clear_text: bool,
}

#[derive(Debug, Clone)]
enum Pattern {
    Any,
    Name(String),
    /// With its leading dot.
    Domain(String),
    Network(IpNet),
}

/// What is at stake in a request to a broker.
#[derive(Clone, Copy)]
pub(super) struct Exposure {
    pub has_token: bool,
    pub was_https: bool,
    pub etcd_has_tls: bool,
}

impl BrokerHosts {
    /// The error says why the URL may not be contacted.
    pub(super) fn check(&self, url: &Uri, exposure: Exposure) -> Result<(), String> {
        let host = url.host().unwrap_or("").to_ascii_lowercase();
        let listed = || self.0.iter().filter(|entry| entry.pattern.matches(&host));
        let is_local = host == "localhost" || address(&host).is_some_and(|ip| ip.is_loopback());
        if listed().next().is_none() {
            Err("its host is not among the allowed broker hosts".into())
        } else if !exposure.has_token || url.scheme_str() == Some("https") {
            Ok(())
        } else if exposure.was_https {
            Err("it was https, so it gets no token in clear text".into())
        } else if (is_local && !exposure.etcd_has_tls) || listed().any(|one| one.allows_clear_text)
        {
            Ok(())
        } else {
            Err(format!(
                "the token would go in clear text; give the broker TLS, or list http://{host} \
                 among the broker hosts (FERRYLOG_ETCD_BROKER_HOSTS, for the command)"
            ))
        }
    }
}

impl Default for BrokerHosts {
    fn default() -> Self {
        Self(vec![Entry { pattern: Pattern::Any, allows_clear_text: false }])
    }
}

impl FromStr for BrokerHosts {
    type Err = ferrylog::Error;

    fn from_str(list: &str) -> ferrylog::Result<Self> {
        let entry = |text: &str| {
            let text = text.trim().to_ascii_lowercase();
            let clear = text.strip_prefix("http://");
            let host = clear.or(text.strip_prefix("https://")).unwrap_or(&text);
            Some(Entry { pattern: Pattern::parse(host)?, allows_clear_text: clear.is_some() })
        };
        list.split(',').map(entry).collect::<Option<_>>().map(Self).ok_or_else(|| {
            let rule = "list names, addresses, *.DOMAIN or ADDRESS/BITS, with commas between \
                        them and no ports; http:// before one allows clear text";
            ferrylog::Error::InvalidSetting { setting: "broker hosts", rule: rule.into() }
        })
    }
}

impl Pattern {
    fn parse(text: &str) -> Option<Self> {
        let is_label = |label: &str| {
            let is_fit = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
            !label.is_empty() && label.bytes().all(is_fit)
        };
        let is_name = |name: &str| name.split('.').all(is_label);
        if let Some(network) = text.parse().ok().or(address(text).map(IpNet::from)) {
            return Some(Self::Network(network));
        }
        match text.strip_prefix("*.") {
            Some(domain) => is_name(domain).then(|| Self::Domain(format!(".{domain}"))),
            None if text == "*" => Some(Self::Any),
            None => is_name(text).then(|| Self::Name(text.into())),
        }
    }

    fn matches(&self, host: &str) -> bool {
        match self {
            Self::Any => true,
            Self::Name(name) => host == name,
            Self::Domain(domain) => host.ends_with(domain),
            Self::Network(network) => address(host).is_some_and(|ip| network.contains(&ip)),
        }
    }
}

/// A URL has an IPv6 address in brackets.
fn address(host: &str) -> Option<IpAddr> {
    let bare = host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(host);
    bare.parse().ok().as_ref().map(IpAddr::to_canonical)
}

#[cfg(test)]
mod tests {
    use super::{BrokerHosts, Exposure};

    const TOKEN: Exposure = Exposure { has_token: true, was_https: false, etcd_has_tls: false };

    fn allows(list: &str, url: &str, exposure: Exposure) -> bool {
        list.parse::<BrokerHosts>().unwrap().check(&url.parse().unwrap(), exposure).is_ok()
    }

    #[test]
    fn the_token_goes_in_clear_text_only_over_loopback_or_where_that_is_listed() {
        for url in ["http://localhost:1", "http://127.0.0.2", "http://[::1]:1", "https://a.test"] {
            assert!(allows("*", url, TOKEN), "{url}");
        }
        for url in ["http://192.0.2.1", "http://localhost.test", "http://127.0.0.1.test"] {
            assert!(!allows("*, http://b.test", url, TOKEN), "{url}");
            assert!(allows("*", url, Exposure { has_token: false, ..TOKEN }), "{url}");
            assert!(allows("http://*", url, TOKEN), "{url}");
            assert!(!allows("http://*", url, Exposure { was_https: true, ..TOKEN }), "{url}");
        }
    }

    #[test]
    fn only_listed_hosts_are_allowed() {
        let list = "A.test, https://*.shop.test, 192.0.2.0/25, 2001:db8::/32, [::1]";
        for host in ["a.TEST:1", "x.y.shop.test", "192.0.2.127", "[2001:db8::7]:1", "[::1]"] {
            assert!(allows(list, &format!("https://{host}"), TOKEN), "{host}");
        }
        for host in ["b.a.test", "myshop.test", "x.shop.test.test", "192.0.2.128", "localhost"] {
            assert!(!allows(list, &format!("https://{host}"), TOKEN), "{host}");
        }
    }

    #[test]
    fn a_list_that_could_be_misread_is_refused() {
        for list in ["", "a,", "a b", "a:7677", "*a.test", "a.*", "ftp://a", "192.0.2.0/33"] {
            assert!(list.parse::<BrokerHosts>().is_err(), "{list}");
        }
    }
}
