//! Reading a queue in order.

use std::fmt;
use std::time::Duration;

use super::queue::Queue;
use crate::format::Record;
use crate::log::ReadHead;
use crate::runtime::{block_on, wait_while};
use crate::types::{Offset, Result};

/// A position in a queue. Reading changes nothing in the store.
///
/// This one goes on past damage, and past messages that are removed before it gets to them:
///
/// ```
/// # use ferrylog_storage::{Error, Store, TopicOptions};
/// # let dir = tempfile::tempdir()?;
/// # let topic = Store::open(dir.path())?.ensure_topic("orders", TopicOptions::new())?;
/// let queue = &topic.queues()[0];
/// let mut reader = queue.reader(queue.first());
/// loop {
///     match reader.read() {
///         Ok(Some(record)) => println!("{}: {:?}", record.offset(), record.key()),
///         Ok(None) => break,
///         Err(Error::Removed { offsets, .. }) => eprintln!("missed {offsets:?}"),
///         Err(Error::DamagedRecords { offsets, .. }) => reader.seek(offsets.end),
///         Err(error) => return Err(error.into()),
///     }
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Reader {
    pub(super) queue: Queue,
    pub(super) head: ReadHead,
}

impl Reader {
    /// The next record, or `None` if there is none yet. It passes over gaps that a repair has left.
    ///
    /// # Errors
    ///
    /// [`Error::Removed`](crate::Error::Removed), if retention, a cap or a truncation has removed the
    /// next messages. The next call goes on after them. Unfinished messages outlast their finished
    /// neighbours, so there may be further holes: the one error stands for all that are there by then.
    ///
    /// [`Error::DamagedRecords`](crate::Error::DamagedRecords) at damage, where it stays. To go on,
    /// [seek](Self::seek) to the end of the range that the error names.
    #[inline(always)]
    pub fn read(&mut self) -> Result<Option<Record>> {
        self.head.read(&self.queue.log)
    }

    /// As [`Self::read`], but faster for small records, since it lends them. Clone one to keep it.
    #[inline(always)]
    pub fn read_ref(&mut self) -> Result<Option<&Record>> {
        self.head.read_ref(&self.queue.log)
    }

    /// The next record, waiting up to `timeout` for one to be appended.
    pub fn read_timeout(&mut self, timeout: Duration) -> Result<Option<Record>> {
        if let Some(record) = self.read()? {
            return Ok(Some(record));
        }
        let (queue, offset) = (&self.queue, self.offset());
        let grown = wait_while(|waker| queue.watch(offset, waker), |waker| queue.unwatch(waker));
        block_on(grown, timeout);
        self.read()
    }

    /// The offset of the next record.
    #[inline]
    pub fn offset(&self) -> Offset {
        self.head.next
    }

    /// Moves to `offset`. If that has been removed, the next [read](Self::read) says so.
    pub fn seek(&mut self, offset: Offset) {
        self.head.seek(&self.queue.log, offset);
    }
}

impl fmt::Debug for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (queue, offset) = (&self.queue, self.offset());
        f.debug_struct("Reader").field("queue", queue).field("offset", &offset).finish()
    }
}
