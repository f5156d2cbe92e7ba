//! Connections to the socket in a store.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use hyper::Uri;
use hyper_util::rt::TokioIo;
use tokio::net::UnixStream;

use crate::socket::Address;

#[derive(Clone)]
pub(super) struct Connector(pub Arc<Path>);

impl tower_service::Service<Uri> for Connector {
    type Response = TokioIo<UnixStream>;
    type Error = io::Error;
    type Future = Pin<Box<dyn Future<Output = io::Result<Self::Response>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Uri) -> Self::Future {
        let store = self.0.clone();
        Box::pin(async move {
            let address = Address::of(&store)?;
            UnixStream::connect(&address.path).await.map(TokioIo::new)
        })
    }
}

/// Such a socket is reset only if its peer closes it with bytes unread. Nothing stands between the
/// two that could reset it for another reason, as with TCP.
pub(super) fn was_unread(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::ConnectionReset | ErrorKind::BrokenPipe)
}
