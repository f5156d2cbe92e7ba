//! What a consumer's handler is given.

use std::ops::Deref;
use std::time::Instant;

use ferrylog::{QueueId, Record};

use super::held::Held;
use super::settings::{Settings, Timeout};
use crate::Access;
use crate::api::Leased;

/// One attempt at one message. It dereferences to the message's [`Record`].
#[derive(Debug)]
pub struct Attempt<'a> {
    pub(super) consumer: &'a Settings,
    pub(super) message: &'a Leased,
    pub(super) timeout: Timeout,
    pub(super) held: &'a Held,
    #[cfg_attr(not(feature = "webhook"), expect(dead_code))]
    pub(crate) broker: &'a dyn Access,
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
