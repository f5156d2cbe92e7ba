//! One queue of a topic.

mod append;
mod appended;

use std::fmt;
use std::sync::Arc;
use std::task::Waker;
use std::time::SystemTime;

use crate::flusher::Flush;
use crate::log::Log;
use crate::topic::TopicState;
use crate::{Error, Offset, QueueId, Reader, Result, Store};
pub use appended::{Appended, AppendedBatch};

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
    id: QueueId,
    pub(crate) log: Arc<Log>,
    topic: Arc<TopicState>,
    pub(crate) store: Store,
}

impl Queue {
    pub(crate) fn new(store: &Store, topic: &Arc<TopicState>, id: QueueId) -> Self {
        Self { id, log: topic.logs[id.index()].clone(), topic: topic.clone(), store: store.clone() }
    }

    /// The queue's number in its topic.
    pub fn id(&self) -> QueueId {
        self.id
    }

    /// Runs a write that may neither wait for room nor drop messages to make some.
    pub(crate) fn with_room<T>(&self, write: impl Fn() -> Result<T>) -> Result<T> {
        match self.store.with_room_on_disk(&write) {
            Err(Error::TopicFull { .. }) => {
                self.topic.make_room();
                self.topic.at_cost_of_ids(write)
            }
            written => written,
        }
    }

    /// Returns once all that was appended before the call is on the disk.
    ///
    /// # Errors
    ///
    /// [`Error::SyncFailed`], after which the queue takes no appends until the store is opened again.
    pub fn sync(&self) -> Result<()> {
        self.log.sync()
    }

    /// The offset of the oldest message kept.
    pub fn first(&self) -> Offset {
        self.log.first()
    }

    /// The offset after the last readable message. On a `Sync` topic, a message is readable only
    /// once it is on the disk.
    pub fn end(&self) -> Offset {
        self.log.visible_end()
    }

    /// A reader that starts at `from`. If that is before [`Self::first`], its first read is
    /// [`Error::Removed`].
    pub fn reader(&self, from: Offset) -> Reader {
        Reader::new(self.clone(), from)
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
        self.log.watch(offset, waker)
    }

    /// Withdraws a waker given to [`Self::watch`].
    pub fn unwatch(&self, waker: &Waker) {
        self.log.unwatch(waker);
    }
}

impl fmt::Debug for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Queue")
            .field("topic", &self.topic.name)
            .field("id", &self.id)
            .finish_non_exhaustive()
    }
}
