//! How a running call and its subscription hear from each other.

use std::mem;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Instant;

use ferrylog_storage::internals::Waiters;
use ferrylog_storage::{Clock, Error, MessageId, Result};
use parking_lot::Mutex;

use super::destinations::Destinations;
use crate::runtime::Event;
use crate::scheduler::Token;
use crate::types::{Outgoing, Sends};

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
    /// These keep the store open, which a handle or a delivery must not.
    pub destinations: Weak<Destinations>,
}

/// The cancellation, the extension and the sends of one call. A worker reuses a control that has
/// been neither cancelled nor extended.
pub(crate) struct Control {
    pub scope: Arc<Scope>,
    is_touched: AtomicBool,
    cancelled: Event,
    extended_to: Mutex<Option<Instant>>,
    /// The sends of each of the call's messages, by its index.
    sends: Mutex<Vec<Sends>>,
    /// This flag spares a call that has sent nothing the lock on `sends`.
    has_sends: AtomicBool,
    is_closed: AtomicBool,
}

impl Control {
    pub fn new(scope: &Arc<Scope>) -> Arc<Self> {
        let (is_touched, cancelled, extended_to, sends, has_sends, is_closed) = Default::default();
        let scope = scope.clone();
        Arc::new(Self { scope, is_touched, cancelled, extended_to, sends, has_sends, is_closed })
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

    pub fn attach(&self, index: usize, outgoing: Outgoing) -> Result<()> {
        let mut sends = self.sends.lock();
        // The flag is set first, so whoever closes the control either sees it or is seen here.
        self.has_sends.store(true, Ordering::SeqCst);
        if self.is_closed.load(Ordering::SeqCst) {
            return Err(Error::LeaseExpired);
        }
        if sends.len() <= index {
            sends.resize_with(index + 1, Sends::default);
        }
        sends[index].push(outgoing)
    }

    /// Refuses sends from now on, for a delivery that can outlive its call.
    pub fn close(&self) {
        self.is_closed.store(true, Ordering::SeqCst);
    }

    #[inline]
    pub fn has_sends(&self) -> bool {
        self.has_sends.load(Ordering::SeqCst)
    }

    #[inline]
    pub fn take_sends(&self) -> Vec<Sends> {
        if !self.has_sends() {
            return Vec::new();
        }
        let mut sends = self.sends.lock();
        self.has_sends.store(false, Ordering::Relaxed);
        mem::take(&mut sends)
    }

    #[cfg(any(test, feature = "testing"))]
    pub fn with_sends<T>(&self, index: usize, look: impl FnOnce(&[Outgoing]) -> T) -> T {
        look(self.sends.lock().get(index).map_or(&[], Sends::list))
    }
}
