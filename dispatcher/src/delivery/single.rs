//! What a handler of single messages is given.

use std::fmt;
use std::ops::Deref;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use ferrylog_storage::internals::block_on;
use ferrylog_storage::{Error, Message, MessageId, QueueId, Record, Result, check_topic_name};

use super::control::Control;
use crate::routing::Target;
use crate::runtime::FOREVER;
use crate::scheduler::{Offer, Token};
use crate::types::Outgoing;

/// One attempt at one message. It dereferences to the message's [`Record`].
pub struct Delivery {
    pub(crate) offer: Offer,
    /// The deadline that the call started with, before any extension.
    pub(crate) deadline: Instant,
    pub(crate) token: Token,
    /// Which of its call's messages it is.
    pub(crate) index: usize,
    pub(crate) control: Arc<Control>,
}

impl Delivery {
    /// The topic that the message is from.
    pub fn topic(&self) -> &str {
        &self.control.scope.topic
    }

    /// The group that the message is delivered to.
    pub fn group(&self) -> &str {
        &self.control.scope.group
    }

    /// The message's queue.
    #[inline]
    pub fn queue(&self) -> QueueId {
        self.offer.queue
    }

    /// Which attempt this is, from 1. One that a crash cut short is made again under its number.
    pub fn attempt(&self) -> u32 {
        self.offer.attempt
    }

    /// When the attempt times out, by the store's clock.
    pub fn deadline(&self) -> Instant {
        self.control.extended_to().unwrap_or(self.deadline)
    }

    /// The present time by the store's clock.
    #[doc(hidden)]
    pub fn now(&self) -> Instant {
        self.control.scope.clock.monotonic()
    }

    /// Returns a search of the group's dead letters for this message. It waits for the disk.
    #[doc(hidden)]
    pub fn letter_search(&self, id: MessageId) -> impl FnOnce() -> Result<bool> + Send + use<> {
        let owner = self.control.scope.owner.as_ref().and_then(Weak::upgrade);
        move || owner.map_or(Ok(false), |owner| owner.has_letter(id))
    }

    /// Whether the program has set no timeout or extension, so a handler may use its own default.
    #[doc(hidden)]
    pub fn has_default_timeout(&self) -> bool {
        self.control.extended_to().is_none()
            && self.control.scope.has_default_timeout.load(Ordering::Relaxed)
    }

    /// Attaches a message for a topic of the same store. If this attempt is the one that finishes
    /// the delivered message, that and all its sends are one synced commit. Otherwise none of them is
    /// stored. So a pipeline inside a store forwards each message exactly once, in key order.
    ///
    /// ```
    /// use ferrylog::{Message, Subscription};
    ///
    /// # let dir = tempfile::tempdir()?;
    /// # let store = ferrylog::Store::open(dir.path())?;
    /// # let dispatcher = ferrylog::Dispatcher::new(&store);
    /// dispatcher.subscribe(Subscription::new("orders", "billing"), |order| {
    ///     order.send("invoices", Message::new(order.body()).key(order.key().unwrap_or("")))?;
    ///     Ok(())
    /// })?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// It never waits. The queue is picked as a [`Producer`](crate::Producer) would pick it, and the
    /// commit creates a missing topic with the default settings. If the commit finds a topic or the
    /// disk full, the attempt counts as [unavailable](crate::Failure::unavailable).
    ///
    /// # Errors
    ///
    /// [`Error::InvalidName`], [`Error::QueueNotFound`] or [`Error::ContainsNul`].
    /// [`Error::TooLarge`] for a message over its topic's limits, or over 64 MiB of sends.
    /// [`Error::LeaseExpired`] once the call has ended. The earlier sends stay attached.
    pub fn send<'t>(&self, target: impl Into<Target<'t>>, message: Message<'_>) -> Result<()> {
        let (target, scope) = (target.into(), &self.control.scope);
        let outgoing = match scope.destinations.upgrade() {
            Some(destinations) => destinations.route(target, message)?,
            None if scope.owner.is_some() => return Err(Error::LeaseExpired),
            None => without_store(target.topic, message)?,
        };
        self.control.attach(self.index, outgoing)
    }

    /// Moves the deadline to `time` from now, unless it is later already. In a batch, that holds
    /// for the whole call.
    ///
    /// # Errors
    ///
    /// [`Error::LeaseExpired`] if the attempt has been cancelled or has ended.
    pub fn extend(&self, time: Duration) -> Result<()> {
        let until = self.now() + time.min(FOREVER);
        let deadline = match &self.control.scope.owner {
            Some(owner) => owner.upgrade().and_then(|owner| owner.extend(self.token, until)),
            None => Some(until),
        };
        let deadline = deadline.filter(|_| !self.is_cancelled());
        self.control.extend_to(deadline.ok_or(Error::LeaseExpired)?.max(self.deadline));
        Ok(())
    }

    /// Whether the attempt has timed out, or a shutdown has stopped waiting for it. A handler that
    /// sees this should return soon.
    pub fn is_cancelled(&self) -> bool {
        self.control.cancelled().is_set()
    }

    /// Sleeps for `timeout`, or until the attempt is cancelled. Returns whether it is.
    pub fn wait_cancelled(&self, timeout: Duration) -> bool {
        block_on(self.control.cancelled().wait(), timeout).is_some() || self.is_cancelled()
    }
}

/// A delivery that a test has made up refuses only what every store would.
fn without_store(topic: &str, message: Message<'_>) -> Result<Outgoing> {
    check_topic_name(topic)?;
    Record::try_from(message.clone())?;
    Ok(Outgoing {
        topic: topic.into(),
        queue: QueueId(0),
        queues: 1,
        message: message.into_owned(),
    })
}

impl Deref for Delivery {
    type Target = Record;

    fn deref(&self) -> &Record {
        &self.offer.message
    }
}

impl fmt::Debug for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Delivery")
            .field("topic", &self.topic())
            .field("queue", &self.queue())
            .field("attempt", &self.attempt())
            .field("record", &self.offer.message)
            .finish_non_exhaustive()
    }
}
