//! Calls a handler for the messages of a group that lives elsewhere.

mod attempt;
mod events;
mod forwarding;
mod held;
mod keeper;
mod link;
mod pipe;
mod run;
mod settings;

use std::fmt;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use ferrylog::{Failure, Order, Position};

use crate::api::text::millis;
use crate::api::{GroupSettings, Receive};
use crate::{Access, Result};
pub use attempt::Attempt;
pub use events::{Ending, Event};
use link::Link;
pub use pipe::Pipe;
use settings::{HEARTBEAT_MS, Settings};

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
pub struct Consumer(Settings);

impl Consumer {
    /// The default settings for `group` on `topic`.
    pub fn new(topic: impl Into<String>, group: impl Into<String>) -> Self {
        Self(Settings {
            topic: topic.into(),
            group: group.into(),
            request: Receive { heartbeat_ms: NonZeroU64::new(HEARTBEAT_MS), ..Receive::default() },
            workers: std::thread::available_parallelism().map_or(0, usize::from).max(4),
            timeout: None,
            limit: u64::MAX,
            reconnects: true,
            observer: None,
            shared: Arc::default(),
        })
    }

    /// Which messages run one at a time; [`Order::Key`] by default. A group's consumers must agree.
    pub fn order(mut self, order: Order) -> Self {
        self.0.request.order = order.into();
        self
    }

    /// Takes only the messages whose tag fits this expression, such as `paid || refunded`. The others
    /// count as done. A group's consumers must agree.
    pub fn tags(mut self, expression: impl Into<String>) -> Self {
        self.0.request.tags = Some(expression.into());
        self
    }

    /// Where the group starts if it is new; [`Position::Earliest`] by default.
    pub fn start_at(mut self, start: Position) -> Self {
        self.0.request.from = start;
        self
    }

    /// The settings that it asks of the whole group, such as its attempts and backoff. Their timeout
    /// lengthens this consumer's [default](Self::timeout), and shortens its leases if it is under 5 s.
    pub fn group_settings(mut self, settings: GroupSettings) -> Self {
        self.0.request.settings = settings;
        self
    }

    /// Has its leases last at least this long, up to 12 hours, as for a link that can be down
    /// for more than a few seconds. Its messages then wait that long if it dies.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.0.request.lease_ms = Some(millis(lease));
        self
    }

    /// Whether a run ends once every message is done, dead, or held behind a dead letter.
    pub fn drain(mut self, drain: bool) -> Self {
        self.0.request.drain = drain;
        self
    }

    /// How many calls run at once, from 1 to 4,096; by default one for each core, and at least 4.
    pub fn workers(self, workers: usize) -> Self {
        Self(Settings { workers: workers.clamp(1, 4096), ..self.0 })
    }

    /// How long a call may take, with [`Duration::MAX`] for no limit. By default it is 60 s, or the
    /// group's timeout if that is longer.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self(Settings { timeout: Some(timeout.min(Duration::from_secs(1 << 30))), ..self.0 })
    }

    /// Ends once this many messages are done or dead by its calls, over its runs one after another. It waits for
    /// the retry of one that has failed, rather than begin more than it is to finish.
    pub fn limit(self, messages: u64) -> Self {
        Self(Settings { limit: messages, ..self.0 })
    }

    /// Whether a run waits for a broker that goes away, which is the default, or ends with the
    /// error. One that cannot be reached at the start is an error either way.
    pub fn reconnect(self, reconnects: bool) -> Self {
        Self(Settings { reconnects, ..self.0 })
    }

    /// Has events go to `observer`, in place of `tracing`.
    pub fn on_event(self, observer: impl Fn(Event<'_>) + Send + Sync + 'static) -> Self {
        Self(Settings { observer: Some(Arc::new(observer)), ..self.0 })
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
        Link::run(&self.0, broker, |link| run::run(link, max.clamp(1, 4096) as u64, &handler))
    }

    /// As [`Self::run`], but each message is written to `pipe`, and is done once the reader is past it.
    /// The run is stopped when the pipe fails.
    #[doc(hidden)]
    pub fn run_into(&self, broker: &dyn Access, pipe: &mut dyn Pipe) -> Result<Ending> {
        Link::run(&self.0, broker, |link| pipe::run(link, pipe))
    }

    /// Has any run of it, or of a clone, start no more calls, for good. That takes up to a quarter of a second.
    pub fn stop(&self) {
        self.0.shared.is_stopped.store(true, Ordering::SeqCst);
    }
}

impl fmt::Debug for Consumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
