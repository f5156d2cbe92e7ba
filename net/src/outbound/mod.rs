//! Making an HTTP request. It follows no redirect, and goes through no proxy.

mod census;
mod resolver;

use std::error::Error;
use std::fmt::Display;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, iter};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Incoming};
use hyper::header::{CONNECTION, HeaderValue};
use hyper::{Request, Response, Uri};
use hyper_util::client::legacy::connect::{Connect, capture_connection};
use hyper_util::client::legacy::{Builder, Client};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use tokio::time::timeout_at;

use census::{Census, Connector};
use resolver::Resolver;

/// Below the 5 s after which common servers close an idle connection, or a request could cross that.
const KEEP_IDLE_FOR: Duration = Duration::from_secs(4);

/// With thousands of endpoints, keeping each one's connection would leave the store no descriptors.
const MAX_IDLE_CONNECTIONS: usize = 256;

pub(crate) type Pool<C> = Client<C, Full<Bytes>>;

/// Why there is no reply.
pub(crate) enum Miss {
    /// There was no connection, so the server has seen nothing.
    NotSent(String),
    NoReply(String),
}

pub(crate) fn pool<C: Connect + Clone>(connector: C) -> Pool<C> {
    let mut builder = Builder::new(TokioExecutor::new());
    builder.pool_timer(TokioTimer::new()).pool_idle_timeout(KEEP_IDLE_FOR).build(connector)
}

/// Connections over TCP, with TLS where the URL asks for it.
pub(crate) struct Network {
    census: Census,
    plain: Pool<Connector>,
    #[cfg(feature = "tls")]
    resolver: Resolver,
    /// Made when it is first needed, since that reads the system's certificates.
    #[cfg(feature = "tls")]
    secure: std::sync::OnceLock<Pool<hyper_rustls::HttpsConnector<Connector>>>,
    #[cfg(feature = "tls")]
    tls: crate::Tls,
}

impl Network {
    pub fn new() -> Self {
        Self::filtered(|_| Ok(()))
    }

    /// It connects to no address that `filter` refuses.
    pub fn filtered(filter: impl Fn(IpAddr) -> io::Result<()> + Send + Sync + 'static) -> Self {
        let (census, resolver) = (Census::default(), Resolver(Arc::new(filter)));
        Self {
            plain: pool(census.connector(&resolver)),
            census,
            #[cfg(feature = "tls")]
            resolver,
            #[cfg(feature = "tls")]
            secure: Default::default(),
            #[cfg(feature = "tls")]
            tls: crate::Tls::new(),
        }
    }

    #[cfg(all(feature = "tls", feature = "client"))]
    pub fn with_tls(self, tls: crate::Tls) -> Self {
        Self { tls, ..self }
    }

    #[cfg(feature = "tls")]
    fn secure(&self) -> Result<&Pool<hyper_rustls::HttpsConnector<Connector>>, String> {
        if let Some(secure) = self.secure.get() {
            return Ok(secure);
        }
        let tcp = self.census.connector(&self.resolver);
        let https = hyper_rustls::HttpsConnectorBuilder::new().with_tls_config(self.tls.config()?);
        Ok(self.secure.get_or_init(|| pool(https.https_only().enable_http1().wrap_connector(tcp))))
    }

    pub async fn send(
        &self,
        mut request: Request<Full<Bytes>>,
        deadline: Instant,
    ) -> Result<Response<Incoming>, Miss> {
        if self.census.idle() >= MAX_IDLE_CONNECTIONS {
            request.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        let _request = self.census.begin_request();
        #[cfg(feature = "tls")]
        if request.uri().scheme_str() == Some("https") {
            return send(self.secure().map_err(Miss::NotSent)?, request, deadline, |_| false).await;
        }
        send(&self.plain, request, deadline, |_| false).await
    }
}

/// `was_unread` says whether an error of the connection proves that the server did not read all of
/// the request.
pub(crate) async fn send<C: Connect + Clone + Send + Sync + 'static>(
    pool: &Pool<C>,
    mut request: Request<Full<Bytes>>,
    deadline: Instant,
    was_unread: impl Fn(&io::Error) -> bool,
) -> Result<Response<Incoming>, Miss> {
    let connection = capture_connection(&mut request);
    match timeout_at(deadline.into(), pool.request(request)).await {
        Ok(Ok(response)) => Ok(response),
        Ok(Err(error))
            if error.is_connect()
                || causes(&error).filter_map(|cause| cause.downcast_ref()).any(was_unread) =>
        {
            Err(Miss::NotSent(root_cause(&error)))
        }
        Ok(Err(error)) => Err(Miss::NoReply(root_cause(&error))),
        Err(_) if connection.connection_metadata().is_none() => {
            Err(Miss::NotSent("timed out".into()))
        }
        Err(_) => Err(Miss::NoReply("timed out".into())),
    }
}

/// Reads until the body ends, which is the only success, or has passed the limit. `bytes` has what
/// came in any case.
pub(crate) async fn read(
    mut body: impl Body<Data = Bytes, Error = hyper::Error> + Unpin,
    bytes: &mut Vec<u8>,
    limit: usize,
    deadline: Instant,
) -> Result<(), String> {
    while let Some(frame) =
        timeout_at(deadline.into(), body.frame()).await.map_err(|_| "timed out")?
    {
        let data = frame.map_err(|error| root_cause(&error))?.into_data().unwrap_or_default();
        let room = limit - bytes.len();
        bytes.extend_from_slice(&data[..data.len().min(room)]);
        if data.len() > room {
            return Err(format!("the reply is over {limit} bytes"));
        }
    }
    Ok(())
}

fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    iter::successors(Some(error), |&error| error.source())
}

fn root_cause(error: &(dyn Error + 'static)) -> String {
    causes(error).last().map(ToString::to_string).unwrap_or_default()
}

/// The error never repeats the URL, which may hold a secret.
pub(crate) fn parse_url(url: &str) -> ferrylog::Result<Uri> {
    fn invalid(rule: impl Display) -> ferrylog::Error {
        ferrylog::Error::InvalidSetting { setting: "URL", rule: rule.to_string() }
    }
    const NO_SCHEME: &str = "it must begin with http:// or https://, and a host";
    if !url.contains("://") {
        return Err(invalid(NO_SCHEME));
    }
    let url: Uri = url.parse().map_err(invalid)?;
    let has_bad_port = |authority: &str| {
        let port = authority.rsplit_once(':').filter(|(_, port)| !port.ends_with(']'));
        port.is_some() && url.port_u16().is_none()
    };
    match (url.scheme_str(), url.authority().map(|authority| authority.as_str())) {
        (Some("https"), _) if !cfg!(feature = "tls") => {
            Err(invalid("https needs the feature `tls`"))
        }
        (_, Some(authority)) if authority.contains('@') => {
            Err(invalid("it may not have a user name or a password"))
        }
        (_, Some(authority)) if has_bad_port(authority) => Err(invalid("its port is not one")),
        (Some("http" | "https"), _) if url.host().is_some_and(|host| !host.is_empty()) => Ok(url),
        _ => Err(invalid(NO_SCHEME)),
    }
}
