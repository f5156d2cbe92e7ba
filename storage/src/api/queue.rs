//! One queue of a topic.

use std::borrow::Borrow;
use std::fmt;
use std::sync::Arc;
use std::task::Waker;
use std::time::SystemTime;

use super::reader::Reader;
use super::store::Store;
use crate::engine::Appender;
use crate::format::Message;
use crate::log::{Log, LogView, ReadHead};
use crate::reclaim::{Purpose, truncate};
use crate::topic::{Maintenance, OpenTopic};
#[cfg(doc)]
use crate::types::Error;
use crate::types::{AppendOptions, Appended, AppendedBatch, Offset, QueueId, Result};

/// A queue: one commit log, which any number of threads may append to and read.
///
/// ```
/// # use ferrylog_storage::{Message, Store, TopicOptions};
/// # let dir = tempfile::tempdir()?;
/// # let topic = Store::open(dir.path())?.ensure_topic("orders", TopicOptions::new())?;
/// let queue = &topic.queues()[0];
/// let appended = queue.append(Message::new("paid"))?;
/// assert!(queue.reader(appended.offset).read()?.is_some_and(|record| record.id() == appended.id));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Queue {
    /// This copy spares an append a cache line of the view.
    pub(super) id: QueueId,
    pub(super) log: Arc<LogView>,
    pub(super) topic: OpenTopic,
    pub(super) store: Store,
}

impl Queue {
    #[inline]
    pub(super) fn appender(&self) -> Result<Appender<'_>> {
        Ok(Appender::new(&self.store.0, self.topic.owned()?, self.id))
    }

    /// The log to write to, unless the store is read-only.
    pub(super) fn owned_log(&self) -> Option<&Arc<Log>> {
        self.topic.owned().ok().map(|topic| &topic.logs[self.id.index()])
    }

    /// Runs a write of dead letters, which may neither wait for room nor drop messages to make some.
    pub(super) fn with_room<T>(&self, write: impl Fn() -> Result<T>) -> Result<T> {
        self.store.0.owner()?.reclaimer.with_room(Purpose::DeadLetters(self.topic.owned()?), write)
    }

    /// The queue's number in its topic.
    pub fn id(&self) -> QueueId {
        self.id
    }

    /// Appends a message. On return it is as safe as the topic's [`Durability`](crate::Durability)
    /// says, or the message's if that is more.
    ///
    /// # Errors
    ///
    /// [`Error::TopicFull`] or [`Error::DiskFull`] if there is no room even with all that is
    /// finished removed. After any error but [`Error::OutcomeUnknown`], nothing was stored.
    #[inline]
    pub fn append<'a>(&self, message: impl Borrow<Message<'a>>) -> Result<Appended> {
        self.append_with(message.borrow(), &AppendOptions::new())
    }

    /// Appends a message without waiting for the disk, even on a `Sync` topic.
    ///
    /// On return it survives the death of the process; after [`Self::sync`], power loss too. So
    /// one thread can share a sync among many messages.
    pub fn append_deferred<'a>(&self, message: impl Borrow<Message<'a>>) -> Result<Appended> {
        self.append_with(message.borrow(), &AppendOptions::new().deferred())
    }

    /// Appends messages at consecutive offsets, up to 64 MiB in all. Readers, and any crash, leave
    /// all of them or none. Duplicates are left out.
    pub fn append_batch<'a, M: Borrow<Message<'a>>>(
        &self,
        messages: &[M],
    ) -> Result<AppendedBatch> {
        self.append_batch_with(messages, &AppendOptions::new())
    }

    /// Returns once all that was appended before the call is on the disk.
    ///
    /// # Errors
    ///
    /// [`Error::SyncFailed`], after which the queue takes no appends until the store is opened again.
    pub fn sync(&self) -> Result<()> {
        self.owned_log().map_or(Ok(()), |log| log.sync())
    }

    /// Removes the messages before `offset` for good, finished or not, and returns once that is
    /// durable. Each group counts those that it had not finished as a [`Loss`](crate::Loss). Dead
    /// letters stay.
    ///
    /// The room of whole segments is free on return. One that `offset` lies within is thinned later.
    ///
    /// # Errors
    ///
    /// [`Error::OffsetNotFound`] if `offset` is past the [end](Self::end). Nothing is removed then.
    pub fn truncate_before(&self, offset: Offset) -> Result<()> {
        let topic = self.topic.owned()?;
        let log = &topic.logs[self.id.index()];
        self.store.0.while_open(|_| truncate(&mut Maintenance::begin(topic)?, log, offset))
    }

    /// The offset of the oldest message kept.
    pub fn first(&self) -> Offset {
        self.log.first()
    }

    /// The offset after the last readable message. A `Sync` topic's are readable only once synced.
    pub fn end(&self) -> Offset {
        self.log.end()
    }

    /// A reader at `from`. If that is before [`Self::first`], its first read is [`Error::Removed`].
    pub fn reader(&self, from: Offset) -> Reader {
        Reader { queue: self.clone(), head: ReadHead::new(from) }
    }

    /// The offset of the first message stamped `time` or later; [`Self::end`] if there is none.
    pub fn offset_at(&self, time: SystemTime) -> Result<Offset> {
        self.log.offset_at(time.into())
    }

    /// Arranges to wake `waker` once, when the queue grows or the store closes. Returns false, and
    /// arranges nothing, if `offset` is readable or the store closed already.
    ///
    /// The waker runs on the thread that appended or synced. It should be quick, and must not write
    /// to the store: the append may still hold a lock.
    #[inline]
    pub fn watch(&self, offset: Offset, waker: &Waker) -> bool {
        self.log.end() <= offset && self.watch_end(offset, waker)
    }

    fn watch_end(&self, offset: Offset, waker: &Waker) -> bool {
        if let Some(log) = self.owned_log() {
            return log.watch(offset, waker);
        }
        let mut readers = self.log.snapshot_readers.lock();
        self.log.check_open().map(|()| readers.add(waker)).is_ok()
    }

    /// Withdraws a waker given to [`Self::watch`].
    pub fn unwatch(&self, waker: &Waker) {
        match self.owned_log() {
            Some(log) => log.unwatch(waker),
            None => self.log.snapshot_readers.lock().remove(waker),
        }
    }
}

impl fmt::Debug for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (topic, id) = (&self.topic.view().name, self.id());
        f.debug_struct("Queue").field("topic", topic).field("id", &id).finish_non_exhaustive()
    }
}
