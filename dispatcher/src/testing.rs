//! For testing a program's own handlers. It needs the feature `testing`.
//!
//! ```
//! use ferrylog::testing::MadeUp;
//! use ferrylog::{Delivery, Failure, FailureKind, Message};
//!
//! fn charge(delivery: &Delivery) -> Result<(), Failure> {
//!     let _cents: u64 = str::from_utf8(delivery.body())?.parse().map_err(Failure::reject)?;
//!     Ok(())
//! }
//!
//! let delivery = MadeUp::new(Message::new("lots").key("order-17"))?.attempt(3).delivery();
//! assert_eq!(charge(&delivery).unwrap_err().kind(), FailureKind::Reject);
//! # Ok::<(), ferrylog::Error>(())
//! ```

use std::fmt;
use std::ops::Deref;
use std::sync::{Arc, Weak};
use std::task::Waker;
use std::time::{Duration, Instant, SystemTime};

use ferrylog_storage::{Clock, Error, Message, QueueId, Result, Store, StoreOptions, SystemClock};
use parking_lot::Mutex;
use tempfile::TempDir;

use crate::delivery::{Batch, Control, Delivery, Scope};
use crate::runtime::FOREVER;
use crate::scheduler::{Offer, Token};
use crate::types::{Outgoing, Subscription};

/// A store in a directory of its own, which is removed when this is dropped. It dereferences to the
/// [`Store`]. It skips syncs, so tests stay quick whatever the durability of their topics.
#[derive(Debug)]
pub struct TempStore {
    store: Store,
    options: StoreOptions,
    dir: TempDir,
}

impl TempStore {
    /// Opens a store with the default options.
    pub fn new() -> Result<Self> {
        Self::with(StoreOptions::new())
    }

    /// Opens a store with these options, such as a [`ManualClock`].
    pub fn with(options: StoreOptions) -> Result<Self> {
        let (action, path) = ("create a directory in", std::env::temp_dir());
        let dir =
            TempDir::new().map_err(|cause| Error::Io { action, path, cause: cause.into() })?;
        let options = options.skip_syncs(true);
        Ok(Self { store: options.open(&dir)?, options, dir })
    }

    /// Closes the store and opens it again, as a restart would.
    pub fn reopen(&mut self) -> Result<()> {
        self.store.close()?;
        self.store = self.options.open(&self.dir)?;
        Ok(())
    }
}

impl Deref for TempStore {
    type Target = Store;

    fn deref(&self) -> &Store {
        &self.store
    }
}

impl Drop for TempStore {
    fn drop(&mut self) {
        // Other handles may live, and would write into the directory as it is removed.
        let _ = self.store.close();
    }
}

/// A clock that moves only when it is told to. Timeouts, backoff, delays, schedules and rate limits
/// follow it; the timeout of a wait is real time.
#[derive(Debug)]
pub struct ManualClock(Mutex<Time>);

#[derive(Debug)]
struct Time {
    wall: SystemTime,
    monotonic: Instant,
    watchers: Vec<Waker>,
}

impl ManualClock {
    /// A clock that is stopped at the present time, and ready for [`StoreOptions::clock`].
    pub fn new() -> Arc<Self> {
        let now = Time { wall: SystemTime::now(), monotonic: Instant::now(), watchers: Vec::new() };
        Arc::new(Self(Mutex::new(now)))
    }

    /// Lets time pass, up to 30 years at once. A later `wait_idle` waits for all that is then due.
    pub fn advance(&self, time: Duration) {
        let mut now = self.0.lock();
        now.wall += time.min(FOREVER);
        now.monotonic += time.min(FOREVER);
        let watchers = now.watchers.clone();
        drop(now);
        watchers.into_iter().for_each(Waker::wake);
    }

    /// Sets the time of day, with no time passing.
    pub fn set_wall(&self, time: SystemTime) {
        self.0.lock().wall = time;
    }
}

impl Clock for ManualClock {
    fn wall(&self) -> SystemTime {
        self.0.lock().wall
    }

    fn monotonic(&self) -> Instant {
        self.0.lock().monotonic
    }

    fn watch(&self, waker: Waker) {
        self.0.lock().watchers.push(waker);
    }
}

/// Makes a [`Delivery`] that comes from no store. The [module's page](self) has an example.
#[must_use]
pub struct MadeUp {
    offer: Offer,
    scope: Scope,
    timeout: Duration,
    is_cancelled: bool,
}

impl MadeUp {
    /// The first attempt at `message`, from the topic `topic` to the group `group`, with the
    /// [default timeout](Subscription::DEFAULT_TIMEOUT) to go.
    ///
    /// # Errors
    ///
    /// If no store would take the message.
    pub fn new(message: Message<'_>) -> Result<Self> {
        let offer = Offer { queue: QueueId(0), message: message.try_into()?, attempt: 1 };
        let (topic, group, clock) = ("topic".into(), "group".into(), Arc::new(SystemClock));
        let (has_default_timeout, owner, destinations) = (false.into(), None, Weak::new());
        let scope = Scope { topic, group, clock, has_default_timeout, owner, destinations };
        Ok(Self { offer, scope, timeout: Subscription::DEFAULT_TIMEOUT, is_cancelled: false })
    }

    /// Sets the topic and the group.
    pub fn subscription(mut self, topic: impl Into<String>, group: impl Into<String>) -> Self {
        (self.scope.topic, self.scope.group) = (topic.into(), group.into());
        self
    }

    /// Sets which attempt it is.
    pub fn attempt(mut self, attempt: u32) -> Self {
        self.offer.attempt = attempt;
        self
    }

    /// Sets how far off its deadline is.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: timeout.min(FOREVER), ..self }
    }

    /// Makes the delivery one that has been cancelled already.
    pub fn cancelled(self) -> Self {
        Self { is_cancelled: true, ..self }
    }

    /// Makes the delivery.
    pub fn delivery(self) -> Delivery {
        let control = Control::new(&Arc::new(self.scope));
        if self.is_cancelled {
            control.cancel();
        }
        let deadline = Instant::now() + self.timeout;
        Delivery { offer: self.offer, deadline, token: Token::default(), index: 0, control }
    }

    /// Makes a batch of several made-up deliveries.
    pub fn batch(deliveries: impl IntoIterator<Item = Self>) -> Batch {
        Batch::new(deliveries.into_iter().map(Self::delivery).collect())
    }
}

/// A message that a handler has attached to its delivery.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Sent {
    /// The topic that it is for.
    pub topic: String,
    /// The message.
    pub message: Message<'static>,
}

/// What a handler has [sent](Delivery::send) with a [made-up](MadeUp) delivery, in order.
///
/// ```
/// use ferrylog::Message;
/// use ferrylog::testing::{MadeUp, sent};
///
/// let delivery = MadeUp::new(Message::new("paid"))?.delivery();
/// delivery.send("invoices", Message::new("17"))?;
/// assert_eq!(sent(&delivery)[0].message.get_body(), b"17");
/// # Ok::<(), ferrylog::Error>(())
/// ```
pub fn sent(delivery: &Delivery) -> Vec<Sent> {
    let copy = |it: &Outgoing| Sent { topic: it.topic.to_string(), message: it.message.clone() };
    delivery.control.with_sends(delivery.index, |sends| sends.iter().map(copy).collect())
}

impl fmt::Debug for MadeUp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MadeUp").field("record", &self.offer.message).finish_non_exhaustive()
    }
}
