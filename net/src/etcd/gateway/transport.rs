//! Gets a request to a member of etcd, as the right user.
//!
//! A request that gets no answer is made again at the next member, so each must be safe to repeat.

use std::fmt::{self, Display};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use http_body_util::Full;
use hyper::body::Incoming;
use hyper::header::{AUTHORIZATION, HeaderValue};
use hyper::{Request, Response};
use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::etcd::options::EtcdOptions;
use crate::etcd::wire::{self, Status};
use crate::outbound::{self, Miss, Network};
use crate::{Code, Error, Result};

/// For one member, so that a frozen one leaves a lease time for the next.
pub(super) const TIMEOUT: Duration = Duration::from_secs(2);
pub(super) const MAX_REPLY_BYTES: usize = 64 << 20;
/// Has a member that is cut off from its cluster refuse a watch, and not leave it silent.
const REQUIRE_LEADER: &str = "grpc-metadata-hasleader";

pub(super) struct Transport {
    endpoints: Vec<String>,
    /// The member to try first.
    current: AtomicUsize,
    network: Network,
    user: Option<(String, String)>,
    token: Mutex<Option<HeaderValue>>,
}

/// Why one member has not done what it was asked.
pub(super) enum Failure {
    /// Another member may do it.
    Away(String),
    Refused(Status),
}

impl Transport {
    pub fn new(endpoints: Vec<String>, options: &EtcdOptions) -> Self {
        let network = Network::new();
        #[cfg(feature = "tls")]
        let network = network.with_tls(options.tls.clone());
        let (current, token) = Default::default();
        Self { endpoints, current, network, user: options.user.clone(), token }
    }

    pub fn has_tls(&self) -> bool {
        self.endpoints.iter().any(|endpoint| endpoint.starts_with("https:"))
    }

    pub async fn call<T: DeserializeOwned>(&self, path: &str, body: Value) -> Result<T> {
        self.open(path, body, read).await
    }

    /// Tries each member in turn, until `take` has made something of a reply.
    pub async fn open<T, Taking: Future<Output = Result<T, Failure>>>(
        &self,
        path: &str,
        body: Value,
        take: impl Fn(Incoming) -> Taking,
    ) -> Result<T> {
        let (endpoints, first) = (&self.endpoints, self.current.load(Relaxed));
        let mut causes: Vec<String> = Vec::new();
        for member in (first..first + endpoints.len()).map(|index| index % endpoints.len()) {
            let endpoint = &endpoints[member];
            match async { take(self.post_as_user(endpoint, path, &body).await?).await }.await {
                Ok(answer) => return Ok(answer),
                Err(Failure::Refused(status)) => return Err(self.refusal(status.message)),
                Err(Failure::Away(cause)) => causes.push(cause),
            }
            self.current.store((member + 1) % endpoints.len(), Relaxed);
            // etcd leaves a request unanswered until its log has reached the entry that made the
            // token, and a restore shortens the log.
            *self.token.lock() = None;
        }
        causes.dedup();
        let message = format!("cannot reach {self}: {}", causes.join("; "));
        Err(Error::unanswered(Code::Unreachable, message))
    }

    /// A token ends after some minutes, at a restart, and whenever a user or a role changes.
    async fn post_as_user(
        &self,
        endpoint: &str,
        path: &str,
        body: &Value,
    ) -> Result<Incoming, Failure> {
        #[derive(Deserialize)]
        struct Login {
            token: String,
        }
        let token = self.token.lock().clone();
        match (self.post(endpoint, path, body, token).await, &self.user) {
            (Err(Failure::Refused(status)), Some((name, password))) if status.wants_login() => {
                let login = json!({"name": name, "password": password});
                let mut token = match self.post(endpoint, "auth/authenticate", &login, None).await {
                    Err(Failure::Refused(status)) if status.says_no_login_is_needed() => None,
                    reply => HeaderValue::try_from(read::<Login>(reply?).await?.token).ok(),
                };
                token.iter_mut().for_each(|token| token.set_sensitive(true));
                self.token.lock().clone_from(&token);
                self.post(endpoint, path, body, token).await
            }
            (reply, _) => reply,
        }
    }

    async fn post(
        &self,
        endpoint: &str,
        path: &str,
        body: &Value,
        token: Option<HeaderValue>,
    ) -> Result<Incoming, Failure> {
        let request = Request::post(format!("{endpoint}/v3/{path}")).header(REQUIRE_LEADER, "true");
        let request = (token.into_iter())
            .fold(request, |request, token| request.header(AUTHORIZATION, token))
            .body(Full::from(body.to_string()))
            .map_err(|cause| Failure::Away(cause.to_string()))?;
        let response = self.network.send(request, Instant::now() + TIMEOUT).await;
        let response: Response<Incoming> = response
            .map_err(|(Miss::NotSent(cause) | Miss::NoReply(cause))| Failure::Away(cause))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response.into_body());
        }
        Err(match read::<wire::Failure>(response.into_body()).await.map(Status::from) {
            Ok(failure) if status.is_client_error() && !failure.is_passing() => {
                Failure::Refused(failure)
            }
            Ok(failure) => Failure::Away(format!("{:?}", failure.message)),
            Err(_) => Failure::Away(format!(
                "it answered {status}; is it etcd 3.4 or later, with its gRPC gateway on?"
            )),
        })
    }

    fn refusal(&self, cause: impl fmt::Debug) -> Error {
        Error::new(Code::Failed, format!("{self} refused: {cause:?}"))
    }
}

async fn read<T: DeserializeOwned>(body: Incoming) -> Result<T, Failure> {
    let (mut reply, deadline) = (Vec::new(), Instant::now() + TIMEOUT);
    outbound::read(body, &mut reply, MAX_REPLY_BYTES, deadline).await.map_err(Failure::Away)?;
    parse(&reply)
}

pub(super) fn parse<T: DeserializeOwned>(reply: &[u8]) -> Result<T, Failure> {
    serde_json::from_slice(reply).map_err(|_| Failure::Away("its answer is not etcd's".into()))
}

impl Display for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "etcd at {}", self.endpoints.join(","))
    }
}
