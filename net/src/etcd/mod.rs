//! etcd as the name server.
//!
//! Each process follows the whole prefix in a [`mirror`], and goes by that. It asks etcd itself only
//! to change something, and so goes on while etcd is away.

mod clients;
mod cluster;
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
mod wire;

use std::fmt;
use std::sync::Arc;

use ferrylog::BrokerName;
use serde::Serialize;
use serde_with::{As, DisplayFromStr};

use crate::{Result, runtime};
use cluster::Cluster;
pub use hosts::BrokerHosts;
#[cfg(feature = "server")]
pub use member::Membership;
pub use options::EtcdOptions;
use view::{MEMBERS, Member};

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
pub struct Etcd(Arc<Cluster>);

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
        Ok(Self(Arc::new(Cluster::connect(url, options)?)))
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

    /// Registers a service under its [name](crate::ServiceOptions::name), as listening at `url`. It
    /// gets every topic and its groups' settings first, and producers come as soon as this returns.
    ///
    /// # Errors
    ///
    /// [`Code::Conflict`](crate::Code::Conflict) if a live broker has the name. If that one has just
    /// died, this waits for its lease to lapse, unless it had this same store and URL.
    /// [`Code::Unreachable`](crate::Code::Unreachable) if etcd has not answered in 10 s.
    #[cfg(feature = "server")]
    pub fn join(&self, service: &crate::Service, url: &str) -> Result<Membership> {
        Membership::start(self.0.clone(), service, url)
    }
}

impl fmt::Debug for Etcd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Etcd").field(&format_args!("{}", self.0.gateway)).finish()
    }
}
