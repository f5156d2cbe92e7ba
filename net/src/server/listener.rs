//! Accepting connections, up to a limit, and ending those that stall.

use std::io;
use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::header::CONNECTION;
use hyper::server::conn::http1;
use hyper::service::{Service as _, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::time::{sleep, timeout};
use tokio_io_timeout::TimeoutWriter;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::places::{Place, Places};
use super::reply::Refusal;
use super::{HttpOptions, body, routes};
use crate::{Code, Error, Service};

#[cfg(feature = "tls")]
const MAX_ENCRYPTED_BYTES: usize = 16 << 10;
const TIME_TO_REFUSE: Duration = Duration::from_secs(1);
/// After a failure to accept, which is mostly a lack of descriptors.
const PAUSE: Duration = Duration::from_millis(100);
/// Each connection can have a buffer of this size. The longest key, tag and dedup id fit, escaped.
const MAX_HEAD_BYTES: usize = 16 << 10;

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

#[cfg(unix)]
impl Accept for tokio::net::UnixListener {
    type Stream = tokio::net::UnixStream;

    async fn next(&self) -> io::Result<Self::Stream> {
        Ok(self.accept().await?.0)
    }

    /// The socket's permissions have let it in.
    fn is_trusted(_: &Self::Stream, _: &Path) -> bool {
        true
    }
}

impl Listener {
    /// Call this within the runtime.
    pub(super) fn start(service: &Service, socket: impl Accept, options: HttpOptions) -> Self {
        let stop = service.0.closed.child_token();
        let accepting = accept(service.clone(), socket, options, stop.clone());
        tokio::spawn(stop.clone().run_until_cancelled_owned(accepting));
        Self {
            _stop: stop.drop_guard(),
            #[cfg(unix)]
            _file: None,
        }
    }
}

/// So many connections over the limit are told why at once. Any others wait to be accepted.
fn max_refusals(max_connections: usize) -> usize {
    (max_connections / 8).clamp(4, 64)
}

async fn accept<A: Accept>(
    service: Service,
    socket: A,
    options: HttpOptions,
    stop: CancellationToken,
) {
    let (limit, options) = (options.max_connections, Arc::new(options));
    let [places, refusals] =
        [limit, max_refusals(limit)].map(|count| Places::new(count, stop.clone()));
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
        let options = options.clone();
        match places.take_or_else(&refusals).await {
            Ok(place) => {
                let is_trusted =
                    !options.allows_any_caller() && A::is_trusted(&stream, service.0.store.path());
                let router = &mut routers[usize::from(is_trusted)];
                let router = router
                    .get_or_insert_with(|| routes::router(&service, &options, is_trusted))
                    .clone();

                let served = async move { greet(stream, router, &options, &place).await };
                service.0.connections.spawn(served);
            }
            Err(place) => {
                let router = Router::new().fallback(refuse);
                let refused = async move { greet(stream, router, &options, &place).await };
                tokio::spawn(timeout(TIME_TO_REFUSE, refused));
            }
        }
    }
}

async fn greet(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    router: Router,
    options: &HttpOptions,
    place: &Arc<Place>,
) {
    let mut stream = TimeoutWriter::new(stream);
    stream.set_timeout(Some(options.client_timeout));
    let stream = Box::pin(stream);
    #[cfg(feature = "tls")]
    if let Some(identity) = &options.identity {
        let handshake = timeout(options.client_timeout, identity.acceptor.accept(stream));
        if let Some(Ok(Ok(mut stream))) = place.stop.run_until_cancelled(handshake).await {
            // What is encrypted and unread is outside the count of replies.
            stream.get_mut().1.set_buffer_limit(Some(MAX_ENCRYPTED_BYTES));
            serve(stream, router, options.client_timeout, place).await;
        }
        return;
    }
    serve(stream, router, options.client_timeout, place).await;
}

/// A connection's errors are its client's affair.
async fn serve(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    router: Router,
    client_timeout: Duration,
    place: &Arc<Place>,
) {
    let mut builder = http1::Builder::new();
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(client_timeout)
        .max_buf_size(MAX_HEAD_BYTES);
    // Or it might copy a reply, which would then not be counted.
    builder.writev(true);
    let router = TowerToHyperService::new(router);
    let answer = service_fn(|request| place.busy_with(router.call(request)));
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), answer));
    // Before its first request it owes nothing, and hyper would wait for the rest of a head.
    if place.stop.run_until_cancelled(connection.as_mut()).await.is_none()
        && place.has_had_request()
    {
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}
