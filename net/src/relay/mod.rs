//! A handler that publishes each message to NATS JetStream.
//!
//! Publishes overlap only where the engine's leases do. Were two of one key under way, a change of
//! the stream's leader could lose the first and keep the second.

mod connection;
mod headers;
mod options;
mod pump;
mod reply;
mod size_limit;
mod window;

use std::fmt;
use std::time::{Duration, Instant};

use async_nats::Subject;
use ferrylog::{Delivery, Dispatcher, Failure, Record, Subscription, SubscriptionHandle};
use futures_channel::oneshot;
use futures_util::FutureExt;
use tokio::sync::mpsc;

use crate::handler::{Call, ahead_of};
use crate::runtime;
pub use options::RelayOptions;
use pump::Publish;

/// A server closes the connection over a protocol line of more than 4 KiB.
const MAX_SUBJECT_BYTES: usize = 1024;
/// The default timeout is no sign of a slow link, and must not put off leaving a silent server.
const DEFAULT_PATIENCE: Duration = Duration::from_secs(6);

/// Publishes messages to a subject that a JetStream stream listens to. It connects when it is first
/// used, and its clones share their connection.
///
/// | JetStream | The message |
/// |---|---|
/// | acknowledges it, also as a duplicate | is done |
/// | finds it too large, or has a `max_bytes` that is too low for it | is rejected |
/// | is away, has no stream for the subject, does not answer, has no room, or does not show [its limit](RelayOptions::max_bytes) | loses no attempt; the group pauses |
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
    pump: mpsc::UnboundedSender<Publish>,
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
        let (servers, (pump, publishes)) = (options.resolve(servers)?, mpsc::unbounded_channel());
        let subject = Subject::from(subject);
        runtime::handle()?.spawn(pump::run(servers, subject.clone(), publishes));
        Ok(Self { pump, subject })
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
        move |delivery| {
            let deadline = ahead_of(delivery.deadline());
            Box::pin(self.publish(
                &delivery,
                delivery.group(),
                deadline,
                delivery.has_default_timeout(),
            ))
        }
    }

    /// For [`Consumer::run_batches`](crate::Consumer::run_batches). It blocks until no later than
    /// their deadline. They are all under way at once, and so keep no order among themselves.
    #[cfg(feature = "api")]
    pub fn publish_each(&self, attempts: &[crate::Attempt<'_>]) -> Vec<Result<(), Failure>> {
        let Some(deadline) = attempts.first().map(|first| ahead_of(first.deadline())) else {
            return Vec::new();
        };
        let publish = |one: &crate::Attempt<'_>| {
            self.publish(one, one.group(), deadline, one.has_default_timeout())
        };
        let calls = Vec::from_iter(attempts.iter().map(publish));
        // The last first, which saves waking this thread for each.
        let mut outcomes = Vec::from_iter(calls.into_iter().rev().map(pollster::block_on));
        outcomes.reverse();
        outcomes
    }

    /// It starts at the call.
    fn publish(
        &self,
        record: &Record,
        group: &str,
        deadline: Instant,
        has_default_timeout: bool,
    ) -> impl Future<Output = Result<(), Failure>> + use<> {
        let (answer, outcome) = oneshot::channel();
        let since = Instant::now();
        let left = deadline.saturating_duration_since(since);
        let patience = if has_default_timeout { left.min(DEFAULT_PATIENCE) } else { left };
        let (headers, body) = (headers::of(record, group, &self.subject), record.body_bytes());
        let bytes = self.subject.len() + headers::bytes_of(&headers) + body.len();
        drop(self.pump.send(Publish { headers, body, bytes, since, deadline, patience, answer }));
        outcome.map(|outcome| {
            outcome.unwrap_or_else(|_| Err(Failure::unavailable("the relay has ended")))
        })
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
        f.debug_struct("Relay").finish_non_exhaustive()
    }
}
