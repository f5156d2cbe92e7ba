//! Turning a URL's host into the addresses that may be connected to.
//!
//! The connector gets only addresses that have passed the filter, and looks up nothing itself. So a
//! name cannot resolve to one address for the check and to another for the connection.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::{io, thread, vec};

use hyper::Uri;
use hyper_util::client::legacy::connect::dns::Name;
use tokio::sync::oneshot;
use tower_service::Service;

/// It says why an address is refused.
type Filter = dyn Fn(IpAddr) -> io::Result<()> + Send + Sync;

#[derive(Clone)]
pub(super) struct Resolver(pub Arc<Filter>);

impl Resolver {
    /// A connector asks no resolver about a host that is an address already.
    pub fn check_literal(&self, url: &Uri) -> io::Result<()> {
        let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
        host.parse().map_or(Ok(()), &*self.0)
    }

    fn resolve(&self, name: &str) -> io::Result<vec::IntoIter<SocketAddr>> {
        let (mut found, mut refusal) = (Vec::from_iter((name, 0).to_socket_addrs()?), None);
        found.retain(|one| self.0(one.ip()).map_err(|cause| refusal = Some(cause)).is_ok());
        refusal.filter(|_| found.is_empty()).map_or(Ok(found.into_iter()), Err)
    }
}

impl Service<Name> for Resolver {
    type Response = vec::IntoIter<SocketAddr>;
    type Error = io::Error;
    type Future = Pin<Box<dyn Future<Output = io::Result<Self::Response>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    /// Each lookup has its own thread. In the runtime's pool, those that hang would hold up the
    /// other lookups, and the broker's work on the disk.
    fn call(&mut self, name: Name) -> Self::Future {
        let (resolver, (tell, found)) = (self.clone(), oneshot::channel());
        let look_up = move || drop(tell.send(resolver.resolve(name.as_str())));
        let started = thread::Builder::new().name("ferrylog-dns".into()).spawn(look_up).map(drop);
        Box::pin(async move {
            started?;
            found.await.map_err(io::Error::other)?
        })
    }
}
