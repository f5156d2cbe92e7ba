//! A handler that posts each message to a URL.

mod address;
mod endpoint;
mod health;
mod reply;
mod request;
mod signature;
mod source;

use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use ferrylog::{Delivery, Failure};
use parking_lot::Mutex;

use crate::handler::{Call, ahead_of};
use crate::outbound::{Miss, Network};
use crate::runtime;
pub use endpoint::Endpoint;
use health::{Cost, Health, Hold, Outcome};
pub use signature::Secret;
use source::Source;

/// It does not name the address, since a reason may be shown to whoever chose the URL.
const NOT_PUBLIC: &str = "its address is not public; `Webhook::allow_addresses` can allow it";

type Lookup = dyn Fn(&str) -> Result<Endpoint, Failure> + Send + Sync;

/// Posts messages, signed as [Standard Webhooks](https://www.standardwebhooks.com) specifies.
///
/// | The endpoint | The message |
/// |---|---|
/// | answers 2xx | is done |
/// | answers 400, 413, 415 or 422 | is rejected |
/// | answers 410 | is rejected, and the endpoint is not called while that dead letter stands |
/// | answers 429, 502, 503 or 504 | waits, as do the endpoint's others; it loses no attempt unless those succeed, or this lasts a day |
/// | cannot be connected to | loses no attempt; the group pauses, or with [`Self::by_key`] the key |
/// | does anything else, a redirect included | is retried |
///
/// A wait is the longer of the backoff and any `Retry-After`, which counts for up to an hour.
///
/// ```
/// use ferrylog::{Dispatcher, Store, Subscription};
/// use ferrylog_net::{Endpoint, Webhook};
///
/// # let dir = tempfile::tempdir()?;
/// # let secret = "whsec_c2VjcmV0";
/// let dispatcher = Dispatcher::new(&Store::open(dir.path())?);
/// let shop = Endpoint::new("http://127.0.0.1:8080/hook")?.signed(secret.parse()?);
/// dispatcher.subscribe(Subscription::new("orders", "shop"), Webhook::to(shop).handler())?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Webhook {
    network: Arc<Network>,
    lookup: Arc<Lookup>,
    health: Arc<Mutex<Health>>,
    hasher: RandomState,
    is_by_key: bool,
    waits_out_outages: bool,
}

impl Webhook {
    /// How long a post may take, unless its subscription or its consumer has been given a timeout:
    /// 30 s.
    pub const DEFAULT_TIMEOUT: Duration = source::DEFAULT_TIMEOUT;

    /// Posts every message to one endpoint, at any address.
    pub fn to(endpoint: Endpoint) -> Self {
        Self::new(Arc::new(move |_| Ok(endpoint.clone())), false)
    }

    /// Posts each message to the endpoint of its key, or of `""` if it has none. `lookup` is asked
    /// at every attempt, and must not block. Keys with the same URL share an endpoint.
    ///
    /// Since your users may choose the URLs, it connects only to public addresses, unless you
    /// [allow others](Self::allow_addresses).
    pub fn by_key(
        lookup: impl Fn(&str) -> Result<Endpoint, Failure> + Send + Sync + 'static,
    ) -> Self {
        Self::new(Arc::new(lookup), true).allow_addresses(|_| false)
    }

    fn new(lookup: Arc<Lookup>, is_by_key: bool) -> Self {
        Self {
            network: Arc::new(Network::new()),
            lookup,
            health: Arc::default(),
            hasher: RandomState::new(),
            is_by_key,
            waits_out_outages: true,
        }
    }

    /// Connects only to public addresses, and to those that `allow` picks. It is asked for each new
    /// connection, and must not block. Any other address is one that cannot be connected to.
    pub fn allow_addresses(self, allow: impl Fn(IpAddr) -> bool + Send + Sync + 'static) -> Self {
        // The connections that were made under another rule stay behind with the old network.
        let network = Network::filtered(move |address| {
            let is_allowed = address::is_public(address) || allow(address.to_canonical());
            is_allowed.then_some(()).ok_or_else(|| io::Error::other(NOT_PUBLIC))
        });
        Self { network: Arc::new(network), ..self }
    }

    /// Whether an endpoint that cannot be connected to is waited for without end, which is the
    /// default. If not, that is a failed attempt like any other, so that the messages of one that is
    /// gone for good become dead letters.
    pub fn wait_out_outages(self, waits_out_outages: bool) -> Self {
        Self { waits_out_outages, ..self }
    }

    /// For [`Dispatcher::subscribe_async`](ferrylog::Dispatcher::subscribe_async), on any runtime.
    pub fn async_handler(self) -> impl Fn(Delivery) -> Call + Send + Sync + 'static {
        let webhook = Arc::new(self.afresh());
        move |delivery| {
            let webhook = webhook.clone();
            Box::pin(async move { runtime::within(webhook.call(&delivery)).await? })
        }
    }

    /// For [`Dispatcher::subscribe`](ferrylog::Dispatcher::subscribe).
    pub fn handler(self) -> impl Fn(&Delivery) -> Result<(), Failure> + Send + Sync + 'static {
        let webhook = self.afresh();
        move |delivery| runtime::block_on(webhook.call(delivery))?
    }

    /// For a [`Consumer`](crate::Consumer)'s handler. It blocks while it posts, until no later than
    /// the deadline. Make a `Webhook` for each broker, since it remembers that one's dead letters.
    #[cfg(feature = "api")]
    pub fn post(&self, attempt: &crate::Attempt<'_>) -> Result<(), Failure> {
        runtime::block_on(self.call(attempt))?
    }

    /// A subscription must not be stopped for the dead letter of another, which a clone may serve.
    fn afresh(self) -> Self {
        Self { health: Arc::default(), ..self }
    }

    async fn call(&self, source: &impl Source) -> Result<(), Failure> {
        let deadline = ahead_of(source.post_deadline());
        let endpoint = (self.lookup)(source.key().unwrap_or(""))?;
        let id = self.hasher.hash_one((source.topic(), source.group(), &endpoint.url));
        let host = endpoint.host();
        // The lock is not held while the letter is looked for.
        let letter = self.health.lock().letter_to_check(id, source.now());
        if let Some(letter) = letter
            && !source.may_have_letter(letter).await
        {
            self.health.lock().resume(id, letter);
        }
        let admitted = self.health.lock().admit(id, source.id(), source.now());
        let post = admitted.map_err(|hold| self.held(host, hold))?;

        let request = request::request(&endpoint, source, source.topic(), source.attempt())?;
        let sent = self.network.send(request, deadline).await;
        let reply = sent.map_err(|miss| self.missed(host, miss))?;
        let (outcome, asked) = (reply::outcome(&reply), reply::retry_after(reply.headers()));
        // The other workers learn of it before the body is waited for.
        let cost = self.health.lock().note(post, outcome, asked, source.now());
        let (status, body) = (reply.status(), reply::read(reply, deadline).await);
        if outcome == Outcome::Done {
            return Ok(());
        }
        let reason = match reply::quote(&body, &endpoint).as_str() {
            "" => format!("{host} answered {status}"),
            quoted => format!("{host} answered {status}: {quoted:?}"),
        };
        Err(match cost {
            Cost::Letter(guard) => Failure::reject(reason).with_guard(guard),
            // The next try finds the stop, and a long backoff would outlast a prompt redrive.
            Cost::Nothing => self.unavailable(reason).retry_after(Duration::ZERO),
            Cost::Wait(wait) => self.unavailable(reason).wait_at_least(wait),
            Cost::Attempt if outcome == Outcome::Rejected => Failure::reject(reason),
            Cost::Attempt => asked.into_iter().fold(Failure::new(reason), Failure::wait_at_least),
        })
    }

    fn held(&self, host: &str, Hold { wait, letter }: Hold) -> Failure {
        let failure = self.unavailable(match letter {
            Some(letter) => format!(
                "{host} is not called after its 410, until dead letter {letter} is redriven or purged"
            ),
            None => format!("{host} is not called while it is overloaded"),
        });
        // Keys back off, or all of them would come again for each call that one of them can make.
        let backs_off = self.is_by_key && letter.is_none();
        if backs_off { failure.wait_at_least(wait) } else { failure.retry_after(wait) }
    }

    fn missed(&self, host: &str, miss: Miss) -> Failure {
        match miss {
            Miss::NotSent(cause) => {
                let reason = format!("cannot connect to {host}: {cause}");
                if self.waits_out_outages { self.unavailable(reason) } else { Failure::new(reason) }
            }
            Miss::NoReply(cause) => Failure::new(format_args!("{host} did not answer: {cause}")),
        }
    }

    /// It pauses no more than the endpoint's messages.
    fn unavailable(&self, reason: String) -> Failure {
        if self.is_by_key { Failure::key_unavailable(reason) } else { Failure::unavailable(reason) }
    }
}

impl fmt::Debug for Webhook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Webhook").field("is_by_key", &self.is_by_key).finish_non_exhaustive()
    }
}
