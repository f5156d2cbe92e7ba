//! The clients of the brokers that etcd names.

use std::collections::BTreeMap;

use ferrylog::BrokerName;
use parking_lot::Mutex;

use super::hosts::{BrokerHosts, Exposure};
use super::options::EtcdOptions;
use super::view::{MEMBERS, Member, View};
use crate::{Client, ClientOptions, outbound};

pub(super) struct Clients {
    options: ClientOptions,
    hosts: BrokerHosts,
    etcd_has_tls: bool,
    /// Each client comes with whether it has ever been at an `https` URL.
    by_name: Mutex<BTreeMap<BrokerName, (Client, bool)>>,
}

impl Clients {
    pub fn new(options: &EtcdOptions, etcd_has_tls: bool) -> Self {
        let (options, hosts) = (options.brokers.clone(), options.broker_hosts.clone());
        Self { options, hosts, etcd_has_tls, by_name: Mutex::default() }
    }

    /// A broker keeps its client, so that a send that waits for it finds it at a new address.
    pub fn get(&self, view: &View, name: BrokerName) -> Client {
        let new = || (Client::of_member(name, self.options.clone()), false);
        let mut clients = self.by_name.lock();
        let (client, was_https) = clients.entry(name).or_insert_with(new);
        if let Some(Member { url }) = view.get(MEMBERS, &name) {
            *was_https |= is_https(&url);
            self.point(client, &url, *was_https);
        }
        client.clone()
    }

    /// Gives a client an address from etcd, or the reason why it may not go there.
    pub fn point(&self, client: &Client, url: &str, was_https: bool) {
        client.move_to(url, |url, has_token| {
            let exposure = Exposure { has_token, was_https, etcd_has_tls: self.etcd_has_tls };
            self.hosts.check(url, exposure)
        });
    }
}

pub(super) fn is_https(url: &str) -> bool {
    outbound::parse_url(url).is_ok_and(|url| url.scheme_str() == Some("https"))
}
