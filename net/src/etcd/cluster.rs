//! What the clones of an `Etcd` share.

use std::sync::Arc;

use super::clients::Clients;
use super::gateway::Gateway;
use super::layout::Layouts;
use super::mirror::Mirror;
use super::options::{EtcdOptions, Site};

pub(super) struct Cluster {
    pub gateway: Arc<Gateway>,
    pub mirror: Mirror,
    pub clients: Arc<Clients>,
    pub layouts: Layouts,
    #[cfg(feature = "server")]
    pub options: EtcdOptions,
}

impl Cluster {
    pub fn connect(url: &str, options: EtcdOptions) -> ferrylog::Result<Self> {
        let gateway = Arc::new(Gateway::new(Site::parse(url)?, &options));
        let mirror = Mirror::start(gateway.clone())?;
        let clients = Arc::new(Clients::new(&options, gateway.has_tls()));
        let layouts = Layouts::new(gateway.clone(), mirror.clone(), clients.clone());
        Ok(Self {
            gateway,
            mirror,
            clients,
            layouts,
            #[cfg(feature = "server")]
            options,
        })
    }
}
