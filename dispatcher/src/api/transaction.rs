//! Messages that are stored together or not at all.

use std::fmt;
use std::sync::Arc;

#[cfg(doc)]
use ferrylog_storage::Error;
use ferrylog_storage::{Message, Result, StoreTransaction};

use crate::producer::{Mode, Receipt, SendPaths, Sending};
use crate::routing::{Target, Targets};

/// Messages for any topics of one store. Readers, and any crash, leave all of them or none.
///
/// It only collects them until it is committed, so it holds no lock, and dropping it sends nothing.
/// Its place among its thread's sends is that of the commit.
///
/// ```
/// use ferrylog::{Message, Producer};
///
/// # let dir = tempfile::tempdir()?;
/// # let store = ferrylog::Store::open(dir.path())?;
/// let producer = Producer::new(&store);
/// let mut transaction = producer.transaction();
/// transaction.send("orders", Message::new("paid").key("order-17"));
/// transaction.send("shipments", Message::new("pack").key("order-17"));
/// assert_eq!(transaction.commit()?.len(), 2);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "nothing is sent until it is committed"]
pub struct Transaction<'a> {
    paths: Arc<SendPaths>,
    targets: Targets,
    messages: Vec<Message<'a>>,
}

impl<'a> Transaction<'a> {
    /// All its messages may take this many bytes together, as stored.
    pub const MAX_BYTES: usize = StoreTransaction::MAX_BYTES;

    pub(super) fn new(paths: Arc<SendPaths>) -> Self {
        Self { paths, targets: Targets::default(), messages: Vec::new() }
    }

    /// Adds a message. The commit picks its queue and creates its topic, as a send would.
    #[inline]
    pub fn send<'t>(&mut self, target: impl Into<Target<'t>>, message: Message<'a>) -> &mut Self {
        self.targets.push(target.into());
        self.messages.push(message);
        self
    }

    /// Returns once all of it is on the disk, whatever its topics' durability, with a receipt for
    /// each message in the order given. Duplicates are left out.
    ///
    /// # Errors
    ///
    /// Those of [`Producer::send`](crate::Producer::send), for any of its messages.
    /// [`Error::TooLarge`] beyond [`Self::MAX_BYTES`], and [`Error::InvalidSetting`] if its messages
    /// belong to different brokers. After [`Error::OutcomeUnknown`], which the producer does not
    /// retry, all are stored or none. After any other error, none is.
    pub fn commit(self) -> Result<Vec<Receipt>> {
        if self.messages.is_empty() {
            return Ok(Vec::new());
        }
        self.paths.commit(self.targets, self.messages, Mode::Blocking)?.wait()
    }

    /// [`Self::commit`] as [`Producer::send_async`](crate::Producer::send_async) would do it.
    pub fn commit_async(self) -> Sending<Vec<Receipt>> {
        if self.messages.is_empty() {
            return Sending::done(Vec::new());
        }
        let sending = self.paths.commit(self.targets, self.messages, Mode::Async);
        sending.unwrap_or_else(|error| self.paths.rejected(error))
    }
}

impl fmt::Debug for Transaction<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transaction")
            .field("topics", &self.targets.topics())
            .field("messages", &self.messages.len())
            .finish_non_exhaustive()
    }
}
