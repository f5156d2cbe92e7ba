//! What a consumer has been told to do, which every part of a run reads.

use std::collections::HashSet;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use ferrylog::{MessageId, Subscription};
use parking_lot::Mutex;

use super::events::Event;
use crate::api::Receive;

/// How long a lease lasts without word from its consumer, unless the group's timeout is shorter.
pub(super) const HEARTBEAT_MS: u64 = 5000;
/// A wait for messages is never broken off, since one might be on its way and would then cost an
/// attempt. So it is short.
pub(super) const POLL: Duration = Duration::from_millis(250);

pub(super) type Observer = dyn Fn(Event<'_>) + Send + Sync;

#[derive(Clone)]
pub(super) struct Settings {
    pub topic: String,
    pub group: String,
    pub request: Receive,
    pub workers: usize,
    pub timeout: Option<Duration>,
    pub limit: u64,
    pub reconnects: bool,
    pub observer: Option<Arc<Observer>>,
    pub shared: Arc<Shared>,
}

/// What a consumer's clones have in common, and what carries over from one run to the next.
#[derive(Default)]
pub(super) struct Shared {
    pub is_stopped: AtomicBool,
    pub finished: AtomicU64,
    /// Under a limit, the messages that have failed here and have not come back yet.
    pub failed: Mutex<HashSet<MessageId>>,
    /// The message that a pipe's reader is working on. It outlasts its lease, so that a restart of
    /// the broker does not have it written again.
    pub with_reader: Mutex<Option<MessageId>>,
}

/// The time that one call has.
#[derive(Debug, Clone, Copy)]
pub(super) struct Timeout {
    pub deadline: Instant,
    #[cfg_attr(not(any(feature = "webhook", feature = "nats")), expect(dead_code))]
    pub is_default: bool,
}

impl Settings {
    pub fn is_stopped(&self) -> bool {
        self.shared.is_stopped.load(Ordering::SeqCst)
    }

    /// The timeout of a call that begins now. A group's shorter timeout only makes the leases shorter.
    pub fn timeout_from(&self, now: Instant, of_group: Duration) -> Timeout {
        let chosen =
            self.timeout.or((of_group > Subscription::DEFAULT_TIMEOUT).then_some(of_group));
        let deadline = now + chosen.unwrap_or(Subscription::DEFAULT_TIMEOUT);
        Timeout { deadline, is_default: chosen.is_none() }
    }

    pub fn tell(&self, event: Event<'_>) {
        match &self.observer {
            // A panic there must not take a worker down.
            Some(observer) => drop(catch_unwind(AssertUnwindSafe(|| observer(event)))),
            None => tracing::warn!(topic = self.topic, group = self.group, ?event),
        }
    }
}

impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Consumer")
            .field("topic", &self.topic)
            .field("group", &self.group)
            .finish_non_exhaustive()
    }
}
