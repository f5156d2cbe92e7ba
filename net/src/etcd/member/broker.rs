//! What the tasks of a membership share.

use std::sync::Arc;

use crate::Service;
use crate::etcd::cluster::Cluster;
use crate::etcd::view::{Claim, decode};
use crate::etcd::wire::Entry;

pub(super) struct Broker {
    pub etcd: Arc<Cluster>,
    pub service: Service,
    pub name: String,
    pub url: String,
    /// The store's stamp, as in a [`Claim`].
    pub store: String,
}

impl Broker {
    /// Whether a claim is for its store and its URL. An earlier process that made such a claim is
    /// dead, since only one can own a store.
    pub fn holds(&self, claim: &Entry) -> bool {
        decode(&claim.value)
            .is_ok_and(|Claim { url, store, .. }| (&url, &store) == (&self.url, &self.store))
    }
}
