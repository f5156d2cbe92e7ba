//! A broker in another process.

mod access;
mod broker;
#[cfg(unix)]
mod socket;

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use ferrylog::BrokerName;
use http_body_util::Full;
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HeaderValue};
use hyper::{Method, Request, StatusCode};
use parking_lot::RwLock;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::api::{BROKER_HEADER, SendTransaction};
use crate::outbound::{self, Miss, Network};
use crate::{Code, Error, Result, Token, runtime};

/// The largest message fits, with every byte escaped.
const MAX_REPLY_BYTES: usize = 512 << 20;
const TRANSACTIONS: &str = "/v1/transactions";

/// A client of a broker. It is an [`Access`](crate::Access), and a [`Broker`](ferrylog::broker::Broker) for
/// a producer. It connects when it needs to, and its clones share their connections.
///
/// ```no_run
/// use ferrylog::{Brokers, Message, Producer, ProducerOptions};
/// use ferrylog_net::Client;
///
/// let brokers = Brokers::new().with("a", Client::new("http://127.0.0.1:7677")?)?;
/// let producer = Producer::with_name_server(brokers, ProducerOptions::new());
/// producer.send("orders", Message::new("paid").key("order-17"))?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Client(Arc<Inner>);

struct Inner {
    address: RwLock<Address>,
    /// The name that the broker must have, where another may come to have its address.
    member: Option<BrokerName>,
    transport: Transport,
    options: ClientOptions,
}

struct Address {
    /// With no slash at its end, or why there is none.
    base: Result<String, String>,
    /// What errors call it.
    name: String,
}

enum Transport {
    Network(Box<Network>),
    #[cfg(unix)]
    Socket(Box<outbound::Pool<socket::Connector>>),
}

/// The settings of a [`Client`].
#[derive(Debug, Clone)]
#[must_use]
pub struct ClientOptions {
    token: Option<Token>,
    timeout: Duration,
    #[cfg(feature = "tls")]
    tls: crate::Tls,
}

impl Default for ClientOptions {
    fn default() -> Self {
        Self {
            token: None,
            timeout: Duration::from_secs(30),
            #[cfg(feature = "tls")]
            tls: crate::Tls::new(),
        }
    }
}

impl ClientOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// The broker's bearer token.
    pub fn token(self, token: Token) -> Self {
        Self { token: Some(token), ..self }
    }

    /// How long a request may take beyond what it asks to wait; 30 s by default, and at most a day.
    /// A reply that keeps coming gets more. A producer's sends go by the producer's timeout.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: timeout.min(Duration::from_secs(86_400)), ..self }
    }

    /// How to connect to an `https` URL.
    #[cfg(feature = "tls")]
    pub fn tls(self, tls: crate::Tls) -> Self {
        Self { tls, ..self }
    }
}

impl Client {
    /// A client with the default options. The URL may have the path at which a router is mounted.
    ///
    /// # Errors
    ///
    /// [`InvalidSetting`](ferrylog::Error::InvalidSetting) for a bad URL. It does not connect yet.
    pub fn new(url: &str) -> ferrylog::Result<Self> {
        Self::with_options(url, ClientOptions::new())
    }

    /// As [`Self::new`], with options.
    pub fn with_options(url: &str, options: ClientOptions) -> ferrylog::Result<Self> {
        let base = base_of(url)?;
        let address = Address { name: format!("the broker at {base}"), base: Ok(base) };
        Ok(Self::across_network(address, None, options))
    }

    /// A client that is yet to hear where its broker is.
    #[cfg(feature = "etcd")]
    pub(crate) fn of_member(member: BrokerName, options: ClientOptions) -> Self {
        let (name, base) = (format!("broker {member:?}"), Err("it is no member".into()));
        Self::across_network(Address { base, name }, Some(member), options)
    }

    /// For such a client, and for any request of its that is waiting to try again. `check` is given
    /// the URL and whether there is a token, and can refuse.
    #[cfg(feature = "etcd")]
    pub(crate) fn move_to(
        &self,
        url: &str,
        check: impl FnOnce(&hyper::Uri, bool) -> Result<(), String>,
    ) {
        let name = format!("broker {:?} at {url:?}", self.0.member.as_deref().unwrap_or(""));
        let parsed = outbound::parse_url(url).and_then(|parsed| Ok((parsed, base_of(url)?)));
        let base = parsed.map_err(|bad| bad.to_string()).and_then(|(parsed, base)| {
            check(&parsed, self.0.options.token.is_some()).map(|()| base)
        });
        *self.0.address.write() = Address { base, name };
    }

    fn across_network(
        address: Address,
        member: Option<BrokerName>,
        options: ClientOptions,
    ) -> Self {
        let network = Network::new();
        #[cfg(feature = "tls")]
        let network = network.with_tls(options.tls.clone());
        let transport = Transport::Network(network.into());
        Self(Arc::new(Inner { address: address.into(), member, transport, options }))
    }

    /// A client of the process that owns the store in this directory, if that has
    /// shared it.
    #[cfg(unix)]
    pub fn of_owner(directory: impl Into<std::path::PathBuf>, options: ClientOptions) -> Self {
        let directory = directory.into();
        Self(Arc::new(Inner {
            address: RwLock::new(Address {
                base: Ok("http://localhost".into()),
                name: format!("the owner of {}", directory.display()),
            }),
            member: None,
            transport: Transport::Socket(
                outbound::pool(socket::Connector(directory.into())).into(),
            ),
            options,
        }))
    }

    fn name(&self) -> String {
        self.0.address.read().name.clone()
    }

    /// `wait` is how long the broker may hold the request on purpose.
    fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Option<&impl Serialize>,
        wait: Duration,
    ) -> Result<T> {
        let timeout = self.0.options.timeout;
        self.call_within(method, path, encode(body)?, Instant::now() + timeout + wait, timeout)
    }

    fn call_by<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Bytes,
        deadline: Instant,
    ) -> Result<T> {
        self.call_within(method, path, body, deadline, Duration::ZERO)
    }

    /// A reply that is still coming at the deadline gets `more` time, again and again.
    fn call_within<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Bytes,
        deadline: Instant,
        more: Duration,
    ) -> Result<T> {
        let request = self.request(method, path, body)?;
        let name = self.name();
        let (status, reply) = runtime::block_on(self.exchange(request, deadline, more))?.map_err(
            |miss| match miss {
                Miss::NotSent(cause) => self.unreachable(&cause),
                Miss::NoReply(cause) => Error::unanswered(
                    Code::OutcomeUnknown,
                    format!("{name} did not answer: {cause}"),
                ),
            },
        )?;
        let json = if status == StatusCode::NO_CONTENT { b"null" } else { &reply[..] };
        let answer = match status.is_success() {
            true => serde_json::from_slice(json).map(Ok),
            false => serde_json::from_slice(json).map(Err),
        };
        answer.unwrap_or_else(|_| {
            // It is a proxy's, or no broker's at all. Only a refusal says that nothing was done.
            let code = match status {
                StatusCode::PAYLOAD_TOO_LARGE => Code::TooLarge,
                _ if status.is_client_error() || status.is_redirection() => Code::Failed,
                _ => Code::OutcomeUnknown,
            };
            let error = if status.is_server_error() { Error::unanswered } else { Error::new };
            Err(error(code, format!("{name} answered {status}, and not as ferrylog does")))
        })
    }

    fn unreachable(&self, cause: &str) -> Error {
        Error::unanswered(Code::Unreachable, format!("cannot reach {}: {cause}", self.name()))
    }

    fn request(&self, method: Method, path: &str, body: Bytes) -> Result<Request<Full<Bytes>>> {
        let invalid = |cause: hyper::http::Error| Error::new(Code::Invalid, cause);
        let base = self.0.address.read().base.clone();
        let base = base.map_err(|cause| self.unreachable(&cause))?;
        let mut request = Request::builder().method(method).uri(base + path);
        if let Some(member) = &self.0.member {
            request = request.header(BROKER_HEADER, &**member);
        }
        if !body.is_empty() {
            request = request.header(CONTENT_TYPE, "application/json");
        }
        if let Some(Token(token)) = &self.0.options.token {
            let mut bearer = HeaderValue::try_from(format!("Bearer {token}"))
                .map_err(|cause| invalid(cause.into()))?;
            bearer.set_sensitive(true);
            request = request.header(AUTHORIZATION, bearer);
        }
        request.body(Full::new(body)).map_err(invalid)
    }

    async fn exchange(
        &self,
        request: Request<Full<Bytes>>,
        mut deadline: Instant,
        more: Duration,
    ) -> Result<(StatusCode, Vec<u8>), Miss> {
        let response = match &self.0.transport {
            Transport::Network(network) => network.send(request, deadline).await,
            #[cfg(unix)]
            Transport::Socket(pool) => {
                outbound::send(pool, request, deadline, socket::was_unread).await
            }
        }?;
        let (status, mut reply, mut body) = (response.status(), Vec::new(), response.into_body());
        loop {
            let had = reply.len();
            match outbound::read(&mut body, &mut reply, MAX_REPLY_BYTES, deadline).await {
                Err(_) if Instant::now() >= deadline && reply.len() > had => deadline += more,
                read => return read.map(|()| (status, reply)).map_err(Miss::NoReply),
            }
        }
    }
}

fn base_of(url: &str) -> ferrylog::Result<String> {
    let url = outbound::parse_url(url)?;
    if url.query().is_some() {
        let rule = "that of a broker has no query".into();
        return Err(ferrylog::Error::InvalidSetting { setting: "URL", rule });
    }
    Ok(url.to_string().trim_end_matches('/').to_owned())
}

fn encode(body: Option<&impl Serialize>) -> Result<Bytes> {
    let json = body.map(serde_json::to_vec).transpose();
    Ok(json.map_err(|cause| Error::new(Code::Invalid, cause))?.unwrap_or_default().into())
}

/// A name that passes has no character that means anything in a URL.
fn topic_path(topic: &str, rest: &str) -> ferrylog::Result<String> {
    ferrylog::check_topic_name(topic).map(|()| format!("/v1/topics/{topic}{rest}"))
}

/// What JSON could not carry, such as a NUL in a header, must be found here.
fn check_messages(messages: &[ferrylog::Message<'_>]) -> ferrylog::Result<()> {
    let any_topic = ferrylog::TopicOptions::new().max_body_bytes(usize::MAX);
    messages.chunks(1).try_for_each(|message| any_topic.check_batch(message))
}

fn check_transaction(transaction: &SendTransaction) -> Result<()> {
    transaction.topics()?;
    Ok(transaction.sends.iter().try_for_each(|send| check_messages(&send.messages))?)
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Client").field(&self.name()).finish()
    }
}
