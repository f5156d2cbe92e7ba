//! Reading a queue in order.

use std::fmt;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};

use crossbeam_channel::Sender;

use crate::log::ReadHead;
use crate::{Offset, Queue, Record, Result};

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
    queue: Queue,
    head: ReadHead,
}

impl Reader {
    pub(crate) fn new(queue: Queue, from: Offset) -> Self {
        Self { head: ReadHead::new(from), queue }
    }

    /// The next record, or `None` if there is none yet.
    ///
    /// It passes over the gaps that a repair has left.
    ///
    /// # Errors
    ///
    /// [`Error::Removed`](crate::Error::Removed), once, if retention or a cap has removed the next
    /// messages. The next call goes on after them.
    ///
    /// [`Error::DamagedRecords`](crate::Error::DamagedRecords) at damage, where it stays. To go on,
    /// [seek](Self::seek) to the end of the range that the error names.
    #[inline(always)]
    pub fn read(&mut self) -> Result<Option<Record>> {
        self.head.read(&self.queue.log)
    }

    /// As [`Self::read`], but the record is only lent, which is faster for small ones. Clone it to
    /// keep it.
    #[inline(always)]
    pub fn read_ref(&mut self) -> Result<Option<&Record>> {
        self.head.read_ref(&self.queue.log)
    }

    /// As [`Self::read`], in place of a record that is no longer needed, which is as fast as
    /// [`Self::read_ref`]. Unless it returns true, `record` is left as it was.
    #[doc(hidden)]
    #[inline(always)]
    pub fn read_into(&mut self, record: &mut Record) -> Result<bool> {
        self.head.read_into(&self.queue.log, record)
    }

    /// The next record, waiting up to `timeout` for one to be appended.
    pub fn read_timeout(&mut self, timeout: Duration) -> Result<Option<Record>> {
        if let Some(record) = self.read()? {
            return Ok(Some(record));
        }
        let started = Instant::now();
        let (sender, woken) = crossbeam_channel::bounded(1);
        let waker = Waker::from(Arc::new(Signal(sender)));
        while self.queue.watch(self.offset(), &waker) {
            if woken.recv_timeout(timeout.saturating_sub(started.elapsed())).is_err() {
                self.queue.unwatch(&waker);
                break;
            }
        }
        self.read()
    }

    /// The offset of the next record.
    #[inline]
    pub fn offset(&self) -> Offset {
        self.head.next
    }

    /// Moves to `offset`. If that has been removed, the next [read](Self::read) says so.
    pub fn seek(&mut self, offset: Offset) {
        self.head.next = offset;
        self.head.let_go_of_removed(&self.queue.log);
    }
}

impl fmt::Debug for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reader")
            .field("queue", &self.queue)
            .field("offset", &self.offset())
            .finish()
    }
}

struct Signal(Sender<()>);

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        let _ = self.0.try_send(());
    }
}
