//! Accepting connections, up to a limit, and ending those that stall.

use std::io;
use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::header::CONNECTION;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_io_timeout::TimeoutWriter;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::reply::Refusal;
use super::{HttpOptions, body};
use crate::{Code, Error, Result, Service, runtime};

/// So many connections over the limit are told why. Any others are closed at once.
const MAX_REFUSALS_AT_ONCE: usize = 64;
const TIME_TO_REFUSE: Duration = Duration::from_secs(1);
/// After a failure to accept, which is mostly a lack of descriptors.
const PAUSE: Duration = Duration::from_millis(100);
const MAX_HEAD_BYTES: usize = 128 << 10;

/// Takes connections until it is dropped, or its service is shut down.
#[derive(Debug)]
#[must_use = "dropping it stops listening"]
pub struct Listener {
    _stop: DropGuard,
    #[cfg(unix)]
    pub(super) _file: Option<super::share::SocketFile>,
}

pub(super) trait Accept: Send + Sync + 'static {
    type Stream: AsyncRead + AsyncWrite + Send + Unpin + 'static;

    fn next(&self) -> impl Future<Output = io::Result<Self::Stream>> + Send;

    /// Whether the caller may do anything in this store with no token.
    fn is_trusted(stream: &Self::Stream, store: &Path) -> bool;
}

impl Accept for TcpListener {
    type Stream = tokio::net::TcpStream;

    async fn next(&self) -> io::Result<Self::Stream> {
        let (stream, _) = self.accept().await?;
        // It fails only for a peer that is gone, which the first read shows too.
        let _ = stream.set_nodelay(true);
        Ok(stream)
    }

    #[cfg(target_os = "linux")]
    fn is_trusted(stream: &Self::Stream, store: &Path) -> bool {
        let owner = store.metadata().ok().map(|it| std::os::unix::fs::MetadataExt::uid(&it));
        let addresses = stream.local_addr().ok().zip(stream.peer_addr().ok());
        addresses.is_some_and(|(local, caller)| super::caller::is_trusted(local, caller, owner))
    }

    #[cfg(not(target_os = "linux"))]
    fn is_trusted(_: &Self::Stream, _: &Path) -> bool {
        false
    }
}

impl Service {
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
        Ok(self.accept_from(TcpListener::from_std(socket).map_err(failed)?, options.clone()))
    }

    /// Call this within the runtime.
    pub(super) fn accept_from(&self, socket: impl Accept, options: HttpOptions) -> Listener {
        let stop = self.0.closed.child_token();
        let accepting = accept(self.clone(), socket, options, stop.clone());
        tokio::spawn(stop.clone().run_until_cancelled_owned(accepting));
        Listener {
            _stop: stop.drop_guard(),
            #[cfg(unix)]
            _file: None,
        }
    }
}

async fn accept<A: Accept>(
    service: Service,
    socket: A,
    options: HttpOptions,
    stop: CancellationToken,
) {
    let (limit, options) = (options.max_connections, Arc::new(options));
    let [places, refusals] = [limit, MAX_REFUSALS_AT_ONCE].map(Semaphore::new).map(Arc::new);
    // For strangers and for trusted callers. Each is built for its first, since there may be none.
    let mut routers: [Option<Router>; 2] = [None, None];
    let refuse = async move |request: axum::extract::Request| {
        body::discard(request.into_body());
        let refusal = format!("the broker has {limit} connections, which is its limit");
        ([(CONNECTION, "close")], Refusal(Error::new(Code::Busy, refusal)))
    };
    loop {
        let stream = match socket.next().await {
            Ok(stream) => stream,
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => continue,
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                sleep(PAUSE).await;
                continue;
            }
        };
        let (options, stop) = (options.clone(), stop.clone());
        if let Ok(place) = places.clone().try_acquire_owned() {
            let is_trusted =
                !options.allows_any_caller() && A::is_trusted(&stream, service.0.store.path());
            let router = &mut routers[usize::from(is_trusted)];
            let router = router.get_or_insert_with(|| service.routes(&options, is_trusted)).clone();
            let served = async move { (greet(stream, router, &options, stop).await, place) };
            service.0.connections.spawn(served);
        } else if let Ok(place) = refusals.clone().try_acquire_owned() {
            let router = Router::new().fallback(refuse);
            let refused = async move { (greet(stream, router, &options, stop).await, place) };
            tokio::spawn(timeout(TIME_TO_REFUSE, refused));
        }
    }
}

async fn greet(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    router: Router,
    options: &HttpOptions,
    stop: CancellationToken,
) {
    let mut stream = TimeoutWriter::new(stream);
    stream.set_timeout(Some(options.client_timeout));
    let stream = Box::pin(stream);
    #[cfg(feature = "tls")]
    if let Some(identity) = &options.identity {
        let handshake = timeout(options.client_timeout, identity.acceptor.accept(stream));
        if let Some(Ok(Ok(stream))) = stop.run_until_cancelled(handshake).await {
            serve(stream, router, options.client_timeout, stop).await;
        }
        return;
    }
    serve(stream, router, options.client_timeout, stop).await;
}

/// A connection's errors are its client's affair.
async fn serve(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    router: Router,
    client_timeout: Duration,
    stop: CancellationToken,
) {
    let mut builder = http1::Builder::new();
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(client_timeout)
        .max_buf_size(MAX_HEAD_BYTES);
    // Or it might copy a reply, which would then not be counted.
    builder.writev(true);
    let mut connection =
        pin!(builder.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router)));
    if stop.run_until_cancelled(connection.as_mut()).await.is_none() {
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}
