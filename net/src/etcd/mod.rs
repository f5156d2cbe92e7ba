//! etcd as the name server.
//!
//! Each process follows the whole prefix in a [`mirror`], and goes by that. It asks etcd itself only
//! to change something, and so goes on while etcd is away.

mod gateway;
mod hosts;
mod layout;
#[cfg(feature = "server")]
mod member;
mod mirror;
mod options;
mod recovery;
mod routes;
mod topics;
mod view;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use ferrylog::BrokerName;
use parking_lot::Mutex;
use serde::Serialize;
use serde_with::{As, DisplayFromStr};

use crate::{Client, Result, outbound, runtime};
use gateway::Gateway;
pub use hosts::BrokerHosts;
use hosts::Exposure;
#[cfg(feature = "server")]
pub use member::Membership;
use mirror::Mirror;
pub use options::EtcdOptions;
use options::Site;
use view::{MEMBERS, Member, View};

/// The brokers that have joined under one prefix of an etcd cluster. It is a
/// [`NameServer`](ferrylog::broker::NameServer), and its clones share their connections.
///
/// Every broker has every topic. A topic's keys stay with those that were alive when it was created;
/// sends without a key go to all that are alive now.
///
/// ```no_run
/// use ferrylog::{Message, Producer, ProducerOptions};
/// use ferrylog_net::Etcd;
///
/// let etcd = Etcd::new("etcd://127.0.0.1:2379")?;
/// let producer = Producer::with_name_server(etcd, ProducerOptions::new());
/// producer.send("orders", Message::new("paid").key("order-17"))?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Etcd(Arc<Inner>);

struct Inner {
    gateway: Arc<Gateway>,
    mirror: Mirror,
    options: EtcdOptions,
    /// With whether each has ever been at an `https` URL.
    clients: Mutex<BTreeMap<BrokerName, (Client, bool)>>,
}

/// A broker that has joined.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct BrokerInfo {
    /// Its name.
    #[serde(with = "As::<DisplayFromStr>")]
    pub name: BrokerName,
    /// Where it listens, or last did.
    pub url: String,
    /// Whether its lease is running, and it is neither starting nor draining.
    pub alive: bool,
    /// The topics that it has.
    pub topics: Vec<String>,
}

impl Etcd {
    /// With the default options. It begins to follow etcd in the background, and waits for nothing.
    ///
    /// The URL is `etcd://HOST:PORT`, or `etcds://` for TLS; `http` and `https` mean the same. More
    /// members may follow after commas. A path is the prefix of the keys, `/ferrylog` by default.
    pub fn new(url: &str) -> ferrylog::Result<Self> {
        Self::with_options(url, EtcdOptions::new())
    }

    /// As [`Self::new`], with options.
    pub fn with_options(url: &str, options: EtcdOptions) -> ferrylog::Result<Self> {
        let gateway = Arc::new(Gateway::new(Site::parse(url)?, &options));
        let mirror = Mirror::start(gateway.clone())?;
        Ok(Self(Arc::new(Inner { gateway, mirror, options, clients: Mutex::default() })))
    }

    /// Every broker, by name. To get all of a topic's messages, a group must consume from each.
    pub fn brokers(&self) -> Result<Vec<BrokerInfo>> {
        let view = runtime::block_on(self.0.gateway.snapshot())??;
        let info = |(name, _): (&str, _)| {
            let Member { url } = view.get(MEMBERS, name)?;
            let topics = view.topics_of(name).map(|(topic, _)| topic.to_owned()).collect();
            Some(BrokerInfo { name: name.parse().ok()?, url, alive: view.is_ready(name), topics })
        };
        Ok(view.under(MEMBERS).filter_map(info).collect())
    }

    /// There is one for each broker, so that a send that waits for it finds it at a new address.
    fn client(&self, view: &View, name: BrokerName) -> Client {
        let new = || (Client::of_member(name, self.0.options.brokers.clone()), false);
        let mut clients = self.0.clients.lock();
        let (client, was_https) = clients.entry(name).or_insert_with(new);
        if let Some(Member { url }) = view.get(MEMBERS, &name) {
            *was_https |= is_https(&url);
            self.point(client, &url, *was_https);
        }
        client.clone()
    }

    /// Gives a client an address from etcd, or the reason why it may not go there.
    fn point(&self, client: &Client, url: &str, was_https: bool) {
        let Inner { gateway, options, .. } = &*self.0;
        client.move_to(url, |url, has_token| {
            let exposure = Exposure { has_token, was_https, etcd_has_tls: gateway.has_tls() };
            options.broker_hosts.check(url, exposure)
        });
    }
}

fn is_https(url: &str) -> bool {
    outbound::parse_url(url).is_ok_and(|url| url.scheme_str() == Some("https"))
}

impl fmt::Debug for Etcd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Etcd").field(&format_args!("{}", self.0.gateway)).finish()
    }
}
