//! A producer's settings. They live in the program, not in any store.

use std::sync::Arc;
use std::time::Duration;

use ferrylog_storage::{Clock, TopicOptions};

use crate::routing::FaultAvoidance;
use crate::runtime::FOREVER;

const MAX_RETRIES: u32 = 1000;

/// The settings of a [`Producer`](crate::Producer).
#[derive(Debug, Clone)]
#[must_use]
pub struct ProducerOptions {
    pub(super) timeout: Duration,
    pub(super) max_wait_for_room: Duration,
    pub(super) retries: u32,
    pub(super) new_topics: Option<TopicOptions>,
    pub(super) fault_avoidance: FaultAvoidance,
    pub(super) refresh_routes_every: Duration,
    pub(super) buffer_bytes: usize,
    pub(super) clock: Option<Arc<dyn Clock>>,
}

impl Default for ProducerOptions {
    fn default() -> Self {
        Self {
            timeout: Duration::from_secs(3),
            max_wait_for_room: Duration::MAX,
            retries: 2,
            new_topics: Some(TopicOptions::new()),
            fault_avoidance: FaultAvoidance::default(),
            refresh_routes_every: Duration::from_secs(30),
            buffer_bytes: 32 << 20,
            clock: None,
        }
    }
}

impl ProducerOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// The time for one send, with all its attempts and all that it waits for; 3 s by default.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: timeout.min(FOREVER), ..self }
    }

    /// How much of that a send may spend waiting on a full topic that blocks; all by default.
    pub fn max_wait_for_room(self, max_wait_for_room: Duration) -> Self {
        Self { max_wait_for_room, ..self }
    }

    /// How many more attempts follow one that fails, up to 1,000; 2 by default.
    pub fn retries(self, retries: u32) -> Self {
        Self { retries: retries.min(MAX_RETRIES), ..self }
    }

    /// The settings of a topic that a send creates; the default ones by default. With `None`, a
    /// send to a missing topic is [`Error::TopicNotFound`](crate::Error::TopicNotFound).
    pub fn create_topics(self, options: impl Into<Option<TopicOptions>>) -> Self {
        Self { new_topics: options.into(), ..self }
    }

    /// How long a slow or failing broker is avoided.
    pub fn fault_avoidance(self, fault_avoidance: FaultAvoidance) -> Self {
        Self { fault_avoidance, ..self }
    }

    /// How old a route may be before a send has it refetched in the background; 30 s by default.
    pub fn refresh_routes_every(self, period: Duration) -> Self {
        Self { refresh_routes_every: period.min(FOREVER), ..self }
    }

    /// How much memory the sends that wait for a broker may take together; 32 MiB by default. Each
    /// counts as 1 KiB, and as its messages too unless it was written at its call. A larger send is
    /// let in alone. Beyond that, sends wait in line, each for only as long as its caller's thread
    /// or future does.
    pub fn buffer_bytes(self, buffer_bytes: usize) -> Self {
        Self { buffer_bytes, ..self }
    }

    /// The source of time for timeouts, fault avoidance and routes. By default it is that of the
    /// producer's one store, or else the system's.
    pub fn clock(self, clock: Arc<dyn Clock>) -> Self {
        Self { clock: Some(clock), ..self }
    }

    /// The wait is a little less than all the time, so that the sender hears why it failed.
    pub(super) fn wait_for_room_within(&self, time_left: Duration) -> Duration {
        (time_left / 10 * 9).min(self.max_wait_for_room)
    }

    /// A lookup gets a share of the timeout, so that it leaves time for another, or for the send.
    pub(super) fn lookup_timeout(&self) -> Duration {
        self.timeout / 3
    }
}
