//! Calls a handler for the messages of a group that lives elsewhere.

mod held;
mod keeper;
mod link;
mod pipe;
mod run;

use std::collections::HashSet;
use std::fmt;
use std::num::NonZeroU64;
use std::ops::Deref;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use ferrylog::{Failure, MessageId, Next, Order, Position, QueueId, Record, Subscription};
use parking_lot::Mutex;

use crate::api::text::millis;
use crate::api::{GroupSettings, Leased, Loss, Receive};
use crate::{Access, Error, Result};
use held::Held;
use link::Link;
pub use pipe::Pipe;

/// How long a lease lasts without word from its consumer, unless the group's timeout is shorter.
const HEARTBEAT_MS: u64 = 5000;
/// A wait for messages is never broken off, since one might be on its way and would then cost an
/// attempt. So it is short.
const POLL: Duration = Duration::from_millis(250);

type Observer = dyn Fn(Event<'_>) + Send + Sync;

/// One of a group's consumers, with threads that each take a message, call a handler and answer.
/// Any number may share the group, in any processes, and each key's order holds.
///
/// Its leases last 5 s, and it keeps extending them while a call is within its timeout. So a consumer
/// that dies keeps its messages from the others for only that long, however long a call may take.
///
/// ```no_run
/// # #[cfg(feature = "client")] {
/// use ferrylog_net::{Client, Consumer};
///
/// let client = Client::new("http://127.0.0.1:7677")?;
/// Consumer::new("orders", "billing").workers(8).run(&client, |attempt| {
///     println!("{:?} was {}", attempt.key(), str::from_utf8(attempt.body())?);
///     Ok(())
/// })?;
/// # }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Consumer {
    topic: String,
    group: String,
    request: Receive,
    workers: usize,
    timeout: Option<Duration>,
    limit: u64,
    reconnects: bool,
    observer: Option<Arc<Observer>>,
    shared: Arc<Shared>,
}

/// What a consumer's clones have in common, and what carries over from one run to the next.
#[derive(Default)]
struct Shared {
    is_stopped: AtomicBool,
    finished: AtomicU64,
    /// Under a limit, the messages that have failed here and have not come back yet.
    failed: Mutex<HashSet<MessageId>>,
    /// The message that a pipe's reader is working on. It outlasts its lease, so that a restart of
    /// the broker does not have it written again.
    with_reader: Mutex<Option<MessageId>>,
}

/// One attempt at one message. It dereferences to the message's [`Record`].
#[derive(Debug)]
pub struct Attempt<'a> {
    consumer: &'a Consumer,
    message: &'a Leased,
    timeout: Timeout,
    held: &'a Held,
    #[cfg_attr(not(feature = "webhook"), expect(dead_code))]
    pub(crate) broker: &'a dyn Access,
}

/// The time that one call has.
#[derive(Debug, Clone, Copy)]
struct Timeout {
    deadline: Instant,
    #[cfg_attr(not(any(feature = "webhook", feature = "nats")), expect(dead_code))]
    is_default: bool,
}

impl Attempt<'_> {
    /// The topic that the message is from.
    pub fn topic(&self) -> &str {
        &self.consumer.topic
    }

    /// The group that it is delivered to.
    pub fn group(&self) -> &str {
        &self.consumer.group
    }

    /// Its queue.
    pub fn queue(&self) -> QueueId {
        self.message.queue
    }

    /// Which attempt this is, from 1.
    pub fn attempt(&self) -> u32 {
        self.message.attempt
    }

    /// A call that goes on beyond this loses its lease, and the next attempt may overlap it.
    pub fn deadline(&self) -> Instant {
        self.timeout.deadline
    }

    /// Whether the consumer has set no timeout, and the group none that is longer than the default.
    #[cfg(any(feature = "webhook", feature = "nats"))]
    pub(crate) fn has_default_timeout(&self) -> bool {
        self.timeout.is_default
    }

    /// Whether its lease has ended, or could not be extended in time. The call should then stop,
    /// since the message may be with another consumer.
    pub fn is_cancelled(&self) -> bool {
        !self.held.has(self.message.lease)
    }
}

impl Deref for Attempt<'_> {
    type Target = Record;

    fn deref(&self) -> &Record {
        &self.message.record
    }
}

/// Something that a consumer has to tell.
#[derive(Debug)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each comment explains its fields")]
pub enum Event<'a> {
    /// An attempt has failed. There is no `next` if its lease had ended, or the broker is away.
    #[non_exhaustive]
    Failed { message: &'a Leased, reason: &'a str, next: Option<Next> },
    /// A call succeeded, but the broker has not confirmed that, so its message may come again.
    #[non_exhaustive]
    TooLate { message: &'a Leased },
    /// The group has lost messages to a cap or to damage.
    #[non_exhaustive]
    Lost { loss: Loss },
    /// The broker is away, and is being waited for. This is told once for each outage.
    #[non_exhaustive]
    Outage { error: &'a Error },
}

/// Why a run has ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ending {
    /// It was told to.
    Stopped,
    /// It has finished as many messages as it was to.
    LimitReached,
    /// It was to [drain](Consumer::drain), and only messages that dead letters hold are left.
    #[non_exhaustive]
    Drained {
        /// How many.
        held: u64,
    },
}

impl Consumer {
    /// The default settings for `group` on `topic`.
    pub fn new(topic: impl Into<String>, group: impl Into<String>) -> Self {
        Self {
            topic: topic.into(),
            group: group.into(),
            request: Receive { heartbeat_ms: NonZeroU64::new(HEARTBEAT_MS), ..Receive::default() },
            workers: std::thread::available_parallelism().map_or(0, usize::from).max(4),
            timeout: None,
            limit: u64::MAX,
            reconnects: true,
            observer: None,
            shared: Arc::default(),
        }
    }

    /// Which messages run one at a time; [`Order::Key`] by default. A group's consumers must agree.
    pub fn order(mut self, order: Order) -> Self {
        self.request.order = order.into();
        self
    }

    /// Takes only the messages whose tag fits this expression, such as `paid || refunded`. The others
    /// count as done. A group's consumers must agree.
    pub fn tags(mut self, expression: impl Into<String>) -> Self {
        self.request.tags = Some(expression.into());
        self
    }

    /// Where the group starts if it is new; [`Position::Earliest`] by default.
    pub fn start_at(mut self, start: Position) -> Self {
        self.request.from = start;
        self
    }

    /// The settings that it asks of the whole group, such as its attempts and backoff. Their timeout
    /// lengthens this consumer's [default](Self::timeout), and shortens its leases if it is under 5 s.
    pub fn group_settings(mut self, settings: GroupSettings) -> Self {
        self.request.settings = settings;
        self
    }

    /// Has its leases last at least this long, up to 12 hours, as for a link that can be down
    /// for more than a few seconds. Its messages then wait that long if it dies.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.request.lease_ms = Some(millis(lease));
        self
    }

    /// Whether a run ends once every message is done, dead, or held behind a dead letter.
    pub fn drain(mut self, drain: bool) -> Self {
        self.request.drain = drain;
        self
    }

    /// How many calls run at once, from 1 to 4,096; by default one for each core, and at least 4.
    pub fn workers(self, workers: usize) -> Self {
        Self { workers: workers.clamp(1, 4096), ..self }
    }

    /// How long a call may take, with [`Duration::MAX`] for no limit. By default it is 60 s, or the
    /// group's timeout if that is longer.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout.min(Duration::from_secs(1 << 30))), ..self }
    }

    /// Ends once this many messages are done or dead by its calls, over its runs one after another. It waits for
    /// the retry of one that has failed, rather than begin more than it is to finish.
    pub fn limit(self, messages: u64) -> Self {
        Self { limit: messages, ..self }
    }

    /// Whether a run waits for a broker that goes away, which is the default, or ends with the
    /// error. One that cannot be reached at the start is an error either way.
    pub fn reconnect(self, reconnects: bool) -> Self {
        Self { reconnects, ..self }
    }

    /// Has events go to `observer`, in place of `tracing`.
    pub fn on_event(self, observer: impl Fn(Event<'_>) + Send + Sync + 'static) -> Self {
        Self { observer: Some(Arc::new(observer)), ..self }
    }

    /// Blocks until it is [stopped](Self::stop), drained or at its limit, and its calls have
    /// returned. A handler that panics has failed.
    ///
    /// # Errors
    ///
    /// The first that the broker refuses a request with, such as for a topic that does not exist.
    pub fn run(
        &self,
        broker: &dyn Access,
        handler: impl Fn(&Attempt<'_>) -> Result<(), Failure> + Sync,
    ) -> Result<Ending> {
        self.run_batches(broker, 1, |attempts| attempts.iter().map(&handler).collect())
    }

    /// As [`Self::run`], but a call gets as many messages as are there, up to `max`, for the price
    /// of one request. None of them is ordered after another. The handler returns each one's result,
    /// and the timeout is for the whole call.
    pub fn run_batches(
        &self,
        broker: &dyn Access,
        max: usize,
        handler: impl Fn(&[Attempt<'_>]) -> Vec<Result<(), Failure>> + Sync,
    ) -> Result<Ending> {
        Link::run(self, broker, |link| run::run(link, max.clamp(1, 4096) as u64, &handler))
    }

    /// As [`Self::run`], but each message is written to `pipe`, and is done once the reader is past it.
    /// The run is stopped when the pipe fails.
    #[doc(hidden)]
    pub fn run_into(&self, broker: &dyn Access, pipe: &mut dyn Pipe) -> Result<Ending> {
        Link::run(self, broker, |link| pipe::run(link, pipe))
    }

    /// Has any run of it, or of a clone, start no more calls, for good. That takes up to a quarter of a second.
    pub fn stop(&self) {
        self.shared.is_stopped.store(true, Ordering::SeqCst);
    }

    fn is_stopped(&self) -> bool {
        self.shared.is_stopped.load(Ordering::SeqCst)
    }

    /// For a call that begins now. A group's shorter timeout only makes the leases shorter.
    fn timeout_from(&self, now: Instant, of_group: Duration) -> Timeout {
        let chosen =
            self.timeout.or((of_group > Subscription::DEFAULT_TIMEOUT).then_some(of_group));
        let deadline = now + chosen.unwrap_or(Subscription::DEFAULT_TIMEOUT);
        Timeout { deadline, is_default: chosen.is_none() }
    }

    fn tell(&self, event: Event<'_>) {
        match &self.observer {
            // A panic there must not take a worker down.
            Some(observer) => drop(catch_unwind(AssertUnwindSafe(|| observer(event)))),
            None => tracing::warn!(topic = self.topic, group = self.group, ?event),
        }
    }
}

impl fmt::Debug for Consumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Consumer")
            .field("topic", &self.topic)
            .field("group", &self.group)
            .finish_non_exhaustive()
    }
}
