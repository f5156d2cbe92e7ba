//! How a running call and its subscription hear from each other.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Instant;

use ferrylog_storage::internals::Waiters;
use ferrylog_storage::{Clock, MessageId, Result};
use parking_lot::Mutex;

use crate::runtime::Event;
use crate::scheduler::Token;

/// What a call can ask of the subscription that made it.
pub(crate) trait Owner: Send + Sync {
    /// Returns a time until which the call may go on, unless the call is known to have ended.
    fn extend(&self, call: Token, until: Instant) -> Option<Instant>;

    /// Whether the message is among the group's dead letters that can be read.
    fn has_letter(&self, id: MessageId) -> Result<bool>;
}

/// What the deliveries of one subscription share.
pub(crate) struct Scope {
    pub topic: String,
    pub group: String,
    pub clock: Arc<dyn Clock>,
    pub has_default_timeout: AtomicBool,
    /// A delivery that a test has made up has no owner.
    pub owner: Option<Weak<dyn Owner>>,
}

/// The cancellation and extension of one call. A worker reuses a control that neither has touched.
pub(crate) struct Control {
    pub scope: Arc<Scope>,
    is_touched: AtomicBool,
    cancelled: Event,
    extended_to: Mutex<Option<Instant>>,
}

impl Control {
    pub fn new(scope: &Arc<Scope>) -> Arc<Self> {
        let (is_touched, cancelled, extended_to) = Default::default();
        Arc::new(Self { scope: scope.clone(), is_touched, cancelled, extended_to })
    }

    #[inline]
    pub fn is_touched(&self) -> bool {
        self.is_touched.load(Ordering::Relaxed)
    }

    /// Returns those who wait for the cancellation, for the caller to wake.
    pub fn cancel(&self) -> Waiters {
        self.is_touched.store(true, Ordering::Relaxed);
        self.cancelled.set()
    }

    pub fn cancelled(&self) -> &Event {
        &self.cancelled
    }

    pub fn extend_to(&self, deadline: Instant) {
        self.is_touched.store(true, Ordering::Relaxed);
        let mut extended_to = self.extended_to.lock();
        *extended_to = extended_to.max(Some(deadline));
    }

    pub fn extended_to(&self) -> Option<Instant> {
        *self.extended_to.lock()
    }
}
