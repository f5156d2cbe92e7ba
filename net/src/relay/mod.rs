//! A handler that publishes each message to NATS JetStream.
//!
//! Publishes overlap only where the engine's leases do. Were two of one key under way, a change of
//! the stream's leader could lose the first and keep the second.

mod headers;
mod link;
mod options;
mod reply;

use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use async_nats::{Request, RequestErrorKind, Subject};
use ferrylog::{Delivery, Dispatcher, Failure, Record, Subscription, SubscriptionHandle};
use futures_util::future::join_all;
use tokio::time::timeout_at;

use crate::handler::{Call, ahead_of};
use crate::runtime;
use link::Link;
pub use options::RelayOptions;
use reply::Reply;

/// A server closes the connection over a protocol line of more than 4 KiB.
const MAX_SUBJECT_BYTES: usize = 1024;

/// Publishes messages to a subject that a JetStream stream listens to. It connects when it is first
/// used, and its clones share their connection.
///
/// | JetStream | The message |
/// |---|---|
/// | acknowledges it, also as a duplicate | is done |
/// | finds it too large | is rejected |
/// | is away, has no stream for the subject, does not answer or has no room | loses no attempt; the group pauses |
///
/// ```no_run
/// use ferrylog::{Dispatcher, Store, Subscription};
/// use ferrylog_net::Relay;
///
/// let dispatcher = Dispatcher::new(&Store::open("data")?);
/// let relay = Relay::new("nats://127.0.0.1:4222", "shop.orders")?;
/// relay.subscribe(&dispatcher, Subscription::new("orders", "relay"))?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Relay {
    link: Arc<Link>,
    subject: Subject,
}

impl Relay {
    /// A relay with the default options. `servers` is one `nats://` or `tls://` URL, or several
    /// with commas between them. One may have `USER:PASSWORD@` or `TOKEN@` before its host.
    ///
    /// # Errors
    ///
    /// [`InvalidSetting`](ferrylog::Error::InvalidSetting) for a bad URL or subject.
    pub fn new(servers: &str, subject: &str) -> ferrylog::Result<Self> {
        Self::with_options(servers, subject, RelayOptions::new())
    }

    /// As [`Self::new`], with options.
    pub fn with_options(
        servers: &str,
        subject: &str,
        options: RelayOptions,
    ) -> ferrylog::Result<Self> {
        check_subject(subject)?;
        Ok(Self { link: Arc::new(Link::new(options.resolve(servers)?)), subject: subject.into() })
    }

    /// Starts relaying, on this crate's runtime. The subscription's `workers`, 256 by default, are
    /// the publishes that may be under way at once.
    pub fn subscribe(
        self,
        dispatcher: &Dispatcher,
        subscription: Subscription,
    ) -> ferrylog::Result<SubscriptionHandle> {
        let runtime = runtime::handle()?;
        let (handle, calls) =
            dispatcher.subscribe_async(subscription.out_of_process(true), self.async_handler())?;
        // The handle has any error that ends it.
        runtime.spawn(calls);
        Ok(handle)
    }

    /// For [`Dispatcher::subscribe_async`], on any runtime.
    pub fn async_handler(self) -> impl Fn(Delivery) -> Call + Send + Sync + 'static {
        let relay = Arc::new(self);
        move |delivery| {
            let relay = relay.clone();
            Box::pin(async move {
                runtime::within(relay.publish(&delivery, ahead_of(delivery.deadline()))).await?
            })
        }
    }

    /// Makes one attempt at each record, and blocks until no later than `deadline`. They are all
    /// under way at once, and so keep no order among themselves.
    pub fn publish_each<'r>(
        &self,
        records: impl IntoIterator<Item = &'r Record>,
        deadline: Instant,
    ) -> Vec<Result<(), Failure>> {
        let deadline = ahead_of(deadline);
        let calls = Vec::from_iter(records.into_iter().map(|one| self.publish(one, deadline)));
        let count = calls.len();
        runtime::block_on(join_all(calls))
            .unwrap_or_else(|cause| vec![Err(Failure::unavailable(cause)); count])
    }

    async fn publish(&self, record: &Record, deadline: Instant) -> Result<(), Failure> {
        let (link, subject) = (&self.link, &self.subject);
        let request =
            Request::new().headers(headers::of(record)).payload(record.body_bytes()).timeout(None);
        let exchange =
            link.while_up(async |client| client.send_request(subject.clone(), request).await);
        let reply = match timeout_at(deadline.into(), exchange).await {
            Ok(Ok(Ok(reply))) => Reply::read(&reply.payload),
            Ok(Ok(Err(error))) => match error.kind() {
                RequestErrorKind::MaxPayloadExceeded => Reply::TooLarge(error.to_string()),
                RequestErrorKind::NoResponders => Reply::Outage(format!(
                    "no stream takes subject \"{subject}\", or its stream has no leader"
                )),
                _ => Reply::Outage(error.to_string()),
            },
            Ok(Err(trouble)) => Reply::Outage(trouble),
            Err(_) => Reply::Outage("no acknowledgement came in time".into()),
        };
        match reply {
            Reply::Stored => {
                link.end_outage();
                Ok(())
            }
            Reply::TooLarge(cause) => {
                Err(Failure::reject(format_args!("it is too large for {link}: {cause}")))
            }
            Reply::InDoubt => Err(Failure::key_unavailable(format_args!(
                "{link} has not yet decided on an earlier attempt"
            ))
            .retry_after(link::SETTLING_TIME)),
            Reply::Outage(cause) => {
                Err(Failure::unavailable(format_args!("{link}: {cause}")).retry_after(link.pause()))
            }
        }
    }
}

fn check_subject(subject: &str) -> ferrylog::Result<()> {
    let is_word = |word: &str| {
        !matches!(word, "" | "*" | ">")
            && !word.contains(|one: char| one.is_whitespace() || one.is_control())
    };
    if subject.len() <= MAX_SUBJECT_BYTES && subject.split('.').all(is_word) {
        return Ok(());
    }
    let rule = "use up to 1,024 bytes of words with dots between them, and no space or wildcard";
    Err(ferrylog::Error::InvalidSetting { setting: "subject", rule: rule.into() })
}

impl fmt::Debug for Relay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Relay({:?} of {})", self.subject.as_str(), self.link)
    }
}
