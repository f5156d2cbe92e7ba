//! All that can be asked of a store, here or elsewhere.

use std::fmt::Debug;
use std::time::Duration;

use ferrylog::{MessageId, Position, QueueId};

use crate::Result;
use crate::api::{
    Answered, Changed, Compacted, Fail, Forward, GroupSettings, GroupStats, Growth, LeaseToken,
    LetterFilter, LetterPage, LetterQuery, Live, Page, QueueStats, ReadQuery, Receipt, Receive,
    Received, SendBatch, SendTransaction, Stored, TopicInfo, TopicSettings, TopicStats, Truncate,
    Truncated,
};

pub(crate) mod sealed {
    pub trait Sealed {}
}

/// The broker's API. A `Service` does it in this process, and a `Client` asks another to.
///
/// Each method blocks. Only this crate implements the trait, so that it can grow.
///
/// ```no_run
/// # #[cfg(feature = "client")] {
/// use ferrylog_net::api::LetterFilter;
/// use ferrylog_net::{Access, Client};
///
/// let broker = Client::new("http://127.0.0.1:7677")?;
/// if broker.group_stats("orders", "billing")?.dead > 0 {
///     broker.redrive("orders", "billing", &LetterFilter::default())?;
/// }
/// # }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
///
/// An error's [`code`](crate::Error::code) says what kind it is. After
/// [`OutcomeUnknown`](crate::Code::OutcomeUnknown) the request may have taken effect.
pub trait Access: sealed::Sealed + Debug + Send + Sync {
    /// Succeeds if the store takes work.
    fn health(&self) -> Result<()>;

    /// Every topic with its settings, by name.
    fn topics(&self) -> Result<Vec<TopicInfo>>;

    /// A topic that exists.
    fn topic(&self, topic: &str) -> Result<TopicInfo>;

    /// The topic as it is, or a new one with these settings.
    fn topic_or_create(&self, topic: &str, settings: &TopicSettings) -> Result<TopicInfo>;

    /// Changes the settings that are given, and no others.
    fn change_topic(&self, topic: &str, settings: &TopicSettings) -> Result<TopicInfo>;

    /// Deletes a topic with its messages and groups, unless one of those has consumers.
    fn delete_topic(&self, topic: &str) -> Result<()>;

    /// Removes a queue's oldest messages for good, finished or not. Each group counts those that it
    /// had not finished as lost. A repeat removes nothing more.
    fn truncate(&self, topic: &str, queue: QueueId, request: &Truncate) -> Result<Truncated>;

    /// Removes, thins and compresses now all that the store would in the background. That takes as
    /// long as copying the topic may, so a client waits for up to a day, whatever its timeout.
    fn compact(&self, topic: &str) -> Result<Compacted>;

    /// The figures of every topic.
    fn stats(&self) -> Result<Vec<TopicStats>>;

    /// Those of one topic.
    fn topic_stats(&self, topic: &str) -> Result<TopicStats>;

    /// Stores messages in order, and stops at the first that is refused. The error then has the
    /// [receipts](crate::Error::receipts) of those before it. A missing topic is created.
    fn send(&self, topic: &str, batch: &SendBatch) -> Result<Vec<Receipt>>;

    /// Stores messages for any topics, all of them or none, and returns once they are on the disk.
    /// Missing topics are created.
    fn send_transaction(&self, transaction: &SendTransaction) -> Result<Vec<Receipt>>;

    /// Returns once all that has been sent to the topic is on the disk.
    fn sync(&self, topic: &str) -> Result<()>;

    /// Where each queue begins and ends, after waiting for one to grow if that is asked for.
    fn queues(&self, topic: &str, growth: &Growth) -> Result<Vec<QueueStats>>;

    /// The next part of a queue. It changes nothing.
    fn read(&self, topic: &str, queue: QueueId, query: &ReadQuery) -> Result<Page>;

    /// The message with this id, while its queue has it or it is some group's dead letter.
    fn message(&self, topic: &str, id: MessageId) -> Result<Stored>;

    /// Leases messages to a consumer of the group, which is created if need be.
    fn receive(&self, topic: &str, group: &str, request: &Receive) -> Result<Received>;

    /// The messages of these leases are done.
    fn ack(&self, topic: &str, group: &str, leases: &[LeaseToken]) -> Result<Answered> {
        self.ack_and_send(topic, group, leases, &[])
    }

    /// As [`Self::ack`], and each lease's sends are stored in one commit with its completion. It
    /// returns once they are on the disk. A lease that has expired, or is refused, stores nothing.
    fn ack_and_send(
        &self,
        topic: &str,
        group: &str,
        leases: &[LeaseToken],
        sends: &[Forward],
    ) -> Result<Answered>;

    /// These attempts have failed.
    fn fail(&self, topic: &str, group: &str, fail: &Fail) -> Result<Answered>;

    /// Has each lease last for at least `time` from now.
    fn extend(
        &self,
        topic: &str,
        group: &str,
        leases: &[LeaseToken],
        time: Duration,
    ) -> Result<Answered>;

    /// The figures of a group that exists.
    fn group_stats(&self, topic: &str, group: &str) -> Result<GroupStats>;

    /// How the group is being consumed, and the settings that an operator has given it.
    fn live(&self, topic: &str, group: &str) -> Result<Live>;

    /// Puts these settings in place of any that an operator gave before. They win over those of the
    /// group's consumers, take effect at once, and last until the broker ends.
    fn override_settings(&self, topic: &str, group: &str, settings: &GroupSettings) -> Result<()>;

    /// Moves a group that has no consumers.
    fn seek(&self, topic: &str, group: &str, to: Position) -> Result<GroupStats>;

    /// Deletes a group that has no consumers, with its dead letters.
    fn delete_group(&self, topic: &str, group: &str) -> Result<()>;

    /// The next part of a group's dead letters.
    fn dead_letters(&self, topic: &str, group: &str, query: &LetterQuery) -> Result<LetterPage>;

    /// Has dead letters delivered again.
    fn redrive(&self, topic: &str, group: &str, filter: &LetterFilter) -> Result<Changed>;

    /// Deletes dead letters, and lets go what they held back.
    fn purge(&self, topic: &str, group: &str, filter: &LetterFilter) -> Result<Changed>;
}
