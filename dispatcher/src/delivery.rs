//! What a handler is given.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use crate::scheduler::Token;
use crate::{QueueId, Record};

/// One attempt at one message. It dereferences to the message's [`Record`].
pub struct Delivery {
    pub(crate) record: Record,
    pub(crate) queue: QueueId,
    pub(crate) attempt: u32,
    pub(crate) deadline: Instant,
    pub(crate) token: Token,
    pub(crate) scope: Arc<Scope>,
}

impl Delivery {
    /// The topic that the message is from.
    pub fn topic(&self) -> &str {
        &self.scope.topic
    }

    /// The group that it is delivered to.
    pub fn group(&self) -> &str {
        &self.scope.group
    }

    /// Its queue.
    pub fn queue(&self) -> QueueId {
        self.queue
    }

    /// Which attempt this is, from 1. One that a crash cut short is made again under its number.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// When the attempt times out.
    pub fn deadline(&self) -> Instant {
        self.deadline
    }

    /// Whether the attempt has timed out, or a shutdown has stopped waiting for it. A handler that
    /// sees this should return soon.
    pub fn is_cancelled(&self) -> bool {
        self.scope.cancelled.lock().contains(&self.token)
    }

    /// Sleeps for `timeout`, or until the attempt is cancelled. Returns whether it is.
    pub fn wait_cancelled(&self, timeout: Duration) -> bool {
        let mut cancelled = self.scope.cancelled.lock();
        self.scope.changed.wait_while_for(
            &mut cancelled,
            |tokens| !tokens.contains(&self.token),
            timeout,
        );
        cancelled.contains(&self.token)
    }
}

impl Deref for Delivery {
    type Target = Record;

    fn deref(&self) -> &Record {
        &self.record
    }
}

impl fmt::Debug for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Delivery")
            .field("topic", &self.topic())
            .field("queue", &self.queue)
            .field("attempt", &self.attempt)
            .field("record", &self.record)
            .finish_non_exhaustive()
    }
}

/// What the deliveries of one subscription share. A call that is never cancelled costs it nothing.
pub(crate) struct Scope {
    pub topic: String,
    pub group: String,
    cancelled: Mutex<Vec<Token>>,
    changed: Condvar,
}

impl Scope {
    pub fn new(topic: String, group: String) -> Self {
        Self { topic, group, cancelled: Mutex::default(), changed: Condvar::new() }
    }

    /// Cancels these calls. The list replaces the last one, so it never outgrows the workers.
    pub fn set_cancelled(&self, calls: impl Iterator<Item = Token>) {
        let mut cancelled = self.cancelled.lock();
        cancelled.clear();
        cancelled.extend(calls);
        self.changed.notify_all();
    }
}
