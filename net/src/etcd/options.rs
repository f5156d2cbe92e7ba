//! Where etcd is, and how to reach it and the brokers that it names.

use std::fmt;
use std::time::Duration;

use super::BrokerHosts;
use crate::{ClientOptions, outbound};

const DEFAULT_PORT: u16 = 2379;
const DEFAULT_PREFIX: &str = "/ferrylog";

/// The settings of an [`Etcd`](crate::Etcd).
#[derive(Clone)]
#[must_use]
pub struct EtcdOptions {
    pub(super) user: Option<(String, String)>,
    #[cfg(feature = "tls")]
    pub(super) tls: crate::Tls,
    pub(super) brokers: ClientOptions,
    pub(super) broker_hosts: BrokerHosts,
    pub(super) lease: Duration,
}

impl Default for EtcdOptions {
    fn default() -> Self {
        Self {
            user: None,
            #[cfg(feature = "tls")]
            tls: crate::Tls::new(),
            brokers: ClientOptions::new(),
            broker_hosts: BrokerHosts::default(),
            lease: Duration::from_secs(5),
        }
    }
}

impl EtcdOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Logs in to etcd as this user, who must be able to read and write the prefix.
    pub fn user(self, name: impl Into<String>, password: impl Into<String>) -> Self {
        Self { user: Some((name.into(), password.into())), ..self }
    }

    /// How to connect to an `etcds` or `https` URL.
    #[cfg(feature = "tls")]
    pub fn tls(self, tls: crate::Tls) -> Self {
        Self { tls, ..self }
    }

    /// How to reach the brokers. Their token goes to the address that etcd has for each, as far as
    /// [`Self::broker_hosts`] allows.
    pub fn brokers(self, brokers: ClientOptions) -> Self {
        Self { brokers, ..self }
    }

    /// Where brokers may be; anywhere by default. One at another host counts as unreachable.
    ///
    /// So does one that would get the token in clear text, unless that is listed, or it is on loopback
    /// and etcd has no TLS either. A broker that this process has known as `https` never gets it so.
    pub fn broker_hosts(self, broker_hosts: BrokerHosts) -> Self {
        Self { broker_hosts, ..self }
    }

    /// How long a broker that joins counts as alive after it was last heard from, in whole seconds
    /// from 2 s to an hour; 5 s by default.
    pub fn lease(self, lease: Duration) -> Self {
        Self { lease: Duration::from_secs(lease.as_secs().clamp(2, 3600)), ..self }
    }
}

impl fmt::Debug for EtcdOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EtcdOptions").field("lease", &self.lease).finish_non_exhaustive()
    }
}

#[derive(Debug, PartialEq)]
pub(super) struct Site {
    /// A URL for each member of etcd, with no path.
    pub endpoints: Vec<String>,
    /// With a slash at each end.
    pub prefix: String,
}

impl Site {
    pub fn parse(url: &str) -> ferrylog::Result<Self> {
        let invalid = |rule: &str| ferrylog::Error::InvalidSetting {
            setting: "URL of etcd",
            rule: rule.into(),
        };
        let (mut scheme, mut endpoints, mut prefix) = ("http", Vec::new(), None);
        for member in url.split(',').map(str::trim) {
            let (given, rest) = member.split_once("://").unwrap_or((scheme, member));
            scheme = match given {
                "etcd" | "http" => "http",
                "etcds" | "https" => "https",
                _ => return Err(invalid("it must begin with etcd, etcds, http or https")),
            };
            let url = outbound::parse_url(&format!("{scheme}://{rest}"))?;
            let (host, port) = (url.host().unwrap_or(""), url.port_u16().unwrap_or(DEFAULT_PORT));
            endpoints.push(format!("{scheme}://{host}:{port}"));
            let path = Some(url.path().trim_end_matches('/').to_owned());
            let path = path.filter(|path| !path.is_empty());
            if url.query().is_some() || path.iter().any(|path| prefix.iter().any(|at| at != path)) {
                return Err(invalid("it has no query, and only one prefix"));
            }
            prefix = prefix.or(path);
        }
        Ok(Self { endpoints, prefix: format!("{}/", prefix.as_deref().unwrap_or(DEFAULT_PREFIX)) })
    }
}

#[cfg(test)]
mod tests {
    use super::Site;

    fn parts(url: &str) -> Option<(String, String)> {
        Site::parse(url).ok().map(|site| (site.endpoints.join(" "), site.prefix))
    }

    #[test]
    fn members_share_a_scheme_and_a_prefix() {
        for (url, endpoints, prefix) in [
            ("etcd://a", "http://a:2379", "/ferrylog/"),
            ("a:1/", "http://a:1", "/ferrylog/"),
            ("http://a:1, http://[::1]:2", "http://a:1 http://[::1]:2", "/ferrylog/"),
            ("etcd://a:1,b/shop/queues/", "http://a:1 http://b:2379", "/shop/queues/"),
        ] {
            assert_eq!(parts(url), Some((endpoints.into(), prefix.into())), "{url}");
        }
    }

    #[test]
    fn nonsense_is_refused() {
        for url in ["", "etcd://", "a,", "nats://a", "a:x", "u:p@a", "a?x=1", "a/one,b/two"] {
            assert_eq!(parts(url), None, "{url}");
        }
    }
}
