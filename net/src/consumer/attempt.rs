//! What a consumer's handler is given.

use std::ops::Deref;
use std::time::Instant;

use ferrylog::{Message, QueueId, Record, TopicOptions, check_topic_name};
use parking_lot::Mutex;

use super::held::Held;
use super::settings::{Settings, Timeout};
use crate::api::{Forward, Leased, SendBatch};
use crate::{Access, Code, Error, Result};

/// One attempt at one message. It dereferences to the message's [`Record`].
#[derive(Debug)]
pub struct Attempt<'a> {
    pub(super) consumer: &'a Settings,
    pub(super) message: &'a Leased,
    pub(super) timeout: Timeout,
    pub(super) held: &'a Held,
    #[cfg_attr(not(feature = "webhook"), expect(dead_code))]
    pub(crate) broker: &'a dyn Access,
    /// Each has one message.
    pub(super) sends: Mutex<Vec<Forward>>,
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

    /// Attaches a message for a topic of the same broker, as [`ferrylog::Delivery::send`] does. It
    /// is stored in one commit with this attempt's success, or not at all.
    ///
    /// The sends go with the acknowledgement, and so must fit in one request. If the broker refuses
    /// them, the attempt has failed, which is told as an [`Event::Failed`](crate::Event::Failed).
    ///
    /// # Errors
    ///
    /// For a name or a message that no broker would take, or more than 100,000 messages.
    pub fn send(&self, topic: &str, message: Message<'_>) -> Result<()> {
        check_topic_name(topic)?;
        TopicOptions::new().max_body_bytes(usize::MAX).check_batch(&[&message])?;
        let mut sends = self.sends.lock();
        if sends.len() >= SendBatch::MAX_MESSAGES {
            return Err(Error::new(Code::TooLarge, "an attempt sends at most 100,000 messages"));
        }
        sends.push(Forward::new(self.message.lease, topic, vec![message.into_owned()]));
        Ok(())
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
