//! The three ways to put a service on HTTP.

use std::convert::Infallible;

use axum::BoxError;
use axum::response::Response;
use bytes::Bytes;
use hyper::Request;
use hyper::body::Body;
use tokio::net::TcpListener;

use super::{HttpOptions, Listener, routes};
use crate::{Code, Error, Result, Service, runtime};

impl Service {
    /// The API as a `tower` service, to mount in a server of your own. With axum, that is
    /// `Router::nest_service`.
    ///
    /// It checks the token, the origin, the host and the size and pace of bodies. The address, TLS
    /// and the limits on connections are then for your server to see to. It needs a tokio runtime.
    ///
    /// It cannot tell who is calling. So unless the options have a token or are
    /// [guarded elsewhere](HttpOptions::guarded_elsewhere), it serves only health and metrics.
    pub fn router<B>(
        &self,
        options: &HttpOptions,
    ) -> impl tower_service::Service<
        Request<B>,
        Response = Response<impl Body<Data = Bytes, Error: Into<BoxError>> + Send + use<B>>,
        Error = Infallible,
        Future: Send,
    > + Clone
    + Send
    + Sync
    + use<B>
    where
        B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        routes::router(self, options, false)
    }

    /// Serves the API on a socket that you have bound.
    ///
    /// # Errors
    ///
    /// [`Code::Invalid`] if the options have no token, and other machines can reach it or the system
    /// cannot name callers; or if other machines can reach it, and the token is too short.
    pub fn listen(&self, socket: std::net::TcpListener, options: &HttpOptions) -> Result<Listener> {
        let failed = |cause| Error::new(Code::Failed, format!("cannot listen: {cause}"));
        options.check_address(socket.local_addr().map_err(failed)?)?;
        socket.set_nonblocking(true).map_err(failed)?;
        let _entered = runtime::handle()?.enter();
        Ok(Listener::start(self, TcpListener::from_std(socket).map_err(failed)?, options.clone()))
    }

    /// Serves the API on a socket in the store's directory, so that the `ferrylog` command works
    /// beside this program. The store's user may use it, and a group that may write to the
    /// directory. Drop the listener before you close the store, or the socket's file is left for
    /// the next owner to remove.
    #[cfg(unix)]
    pub fn share(&self) -> Result<Listener> {
        use super::share::{self, SocketFile};

        let _entered = runtime::handle()?.enter();
        let (file, socket) = SocketFile::bind(&self.0.store)?;
        let mut listener = Listener::start(self, socket, share::options());
        listener._file = Some(file);
        Ok(listener)
    }
}
