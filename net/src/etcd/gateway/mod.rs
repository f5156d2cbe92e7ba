//! etcd's API, by the JSON gateway that each of its members has. That needs no gRPC and no `protoc`.

mod keys;
#[cfg(feature = "server")]
mod leases;
mod transport;
mod watch;

use std::fmt::{self, Display};

use super::options::{EtcdOptions, Site};
pub(super) use keys::Write;
#[cfg(feature = "server")]
use leases::Leases;
use transport::Transport;
pub(super) use watch::Change;

/// The keys under one prefix.
pub(super) struct Gateway {
    transport: Transport,
    prefix: String,
}

impl Gateway {
    pub fn new(Site { endpoints, prefix }: Site, options: &EtcdOptions) -> Self {
        Self { transport: Transport::new(endpoints, options), prefix }
    }

    pub fn has_tls(&self) -> bool {
        self.transport.has_tls()
    }

    #[cfg(feature = "server")]
    pub fn leases(&self) -> Leases<'_> {
        Leases(&self.transport)
    }
}

impl Display for Gateway {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.transport.fmt(f)
    }
}
