//! Appends to several queues, and completions of messages, that are stored together or not at all.

use std::borrow::Cow;
use std::sync::Arc;

use super::progress::Progress;
use super::queue::Queue;
use super::store::Store;
use crate::commit::Commit;
use crate::engine::{Addition, transact};
use crate::format::{MAX_BATCH_BYTES, Message};
use crate::topic::OwnedTopic;
use crate::transaction::{Completion, Leader};
use crate::types::{AppendOptions, Appended, Error, LogKind, Offset, Result, Status};

/// Appends to any queues of one store, and completions of its messages. A kill or a power cut leaves
/// all of them or none, and nothing of them can be read before they are on the disk.
///
/// This passes each message on exactly once, however often it is killed:
///
/// ```
/// use ferrylog_storage::{Message, Store, TopicOptions};
///
/// # let dir = tempfile::tempdir()?;
/// let store = Store::open(dir.path())?;
/// store.ensure_topic("orders", TopicOptions::new())?.queues()[0].append(Message::new("paid"))?;
/// let invoices = store.ensure_topic("invoices", TopicOptions::new())?;
///
/// let progress = &store.claim_group("orders", "billing")?.open()?[0];
/// let mut reader = progress.queue().reader(progress.floor());
/// while let Some(order) = reader.read()? {
///     let mut transaction = store.transaction();
///     transaction.append(&invoices.queues()[0], Message::from(&order));
///     transaction.complete(progress, order.offset()).commit()?;
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
#[must_use = "nothing is stored until it is committed"]
pub struct StoreTransaction<'a> {
    store: &'a Store,
    appends: Vec<(&'a Queue, Cow<'a, Message<'a>>)>,
    completions: Vec<(&'a Progress, Offset, LogKind)>,
}

impl Store {
    /// An empty transaction.
    pub fn transaction(&self) -> StoreTransaction<'_> {
        StoreTransaction { store: self, appends: Vec::new(), completions: Vec::new() }
    }
}

impl<'a> StoreTransaction<'a> {
    /// All its messages may take this many bytes together, as stored.
    pub const MAX_BYTES: usize = MAX_BATCH_BYTES;

    /// Adds a message. Those of one queue get consecutive offsets, and duplicates are left out.
    pub fn append(&mut self, queue: &'a Queue, message: Message<'a>) -> &mut Self {
        self.appends.push((queue, Cow::Owned(message)));
        self
    }

    /// As [`Self::append`], for a message that the caller keeps.
    #[doc(hidden)]
    pub fn append_ref(&mut self, queue: &'a Queue, message: &'a Message<'a>) -> &mut Self {
        self.appends.push((queue, Cow::Borrowed(message)));
        self
    }

    /// Marks a message [`Status::Done`] with the commit.
    pub fn complete(&mut self, progress: &'a Progress, offset: Offset) -> &mut Self {
        self.completions.push((progress, offset, LogKind::Messages));
        self
    }

    /// Removes a dead letter, redriven or not, with the commit.
    #[doc(hidden)]
    pub fn complete_letter(&mut self, progress: &'a Progress, copy: Offset) -> &mut Self {
        self.completions.push((progress, copy, LogKind::DeadLetters));
        self
    }

    /// Returns once all of it is on the disk, whatever the durability of its topics, with the place
    /// of each message in the order given.
    ///
    /// # Errors
    ///
    /// Those of [`Queue::append`]. [`Error::TooLarge`] beyond [`Self::MAX_BYTES`], or half of a
    /// topic's cap. [`Error::AlreadyFinished`] if a message that it completes is finished, or is
    /// being finished by another transaction. [`Error::InvalidSetting`] for a queue of another store.
    ///
    /// After [`Error::OutcomeUnknown`] all of it is stored or none. After any other error, none is.
    pub fn commit(&self) -> Result<Vec<Appended>> {
        self.commit_with(&AppendOptions::new())
    }

    /// As [`Self::commit`], with a say in what it waits for before it is written.
    #[doc(hidden)]
    pub fn commit_with(&self, options: &AppendOptions<'_>) -> Result<Vec<Appended>> {
        let (places, commit) = self.write(Leader::Caller, options)?;
        let committer = &self.store.0.owner()?.context.committer;
        committer.wait(&commit).map_err(Error::into_unknown).map(|()| places)
    }

    /// Writes all of it or nothing, and leaves the commit to a thread of the store's. From the
    /// return on, its messages have their places, and nothing else can finish those that it
    /// completes. They read as finished only with the commit.
    #[doc(hidden)]
    pub fn start_commit(&self, options: &AppendOptions<'_>) -> Result<(Vec<Appended>, Commit)> {
        self.write(Leader::Pool, options)
    }

    pub(super) fn write(
        &self,
        leader: Leader,
        options: &AppendOptions<'_>,
    ) -> Result<(Vec<Appended>, Commit)> {
        let owner = self.store.0.owner()?;
        let mut additions = Vec::with_capacity(self.appends.len());
        for (queue, message) in &self.appends {
            additions.push(Addition { topic: self.check(queue)?, queue: queue.id, message });
        }
        let mut letters = Vec::new();
        for (progress, _, kind) in &self.completions {
            self.check(progress.queue())?;
            letters.push(
                (*kind == LogKind::DeadLetters)
                    .then(|| progress.ledger.letters.open())
                    .transpose()?,
            );
        }
        let completions =
            self.completions.iter().zip(&letters).map(|(&(progress, offset, _), letters)| {
                let messages = &progress.ledger.status;
                Completion {
                    index: letters.as_ref().unwrap_or(messages),
                    offset,
                    status: Status::Done,
                    messages,
                }
            });
        transact(owner, &additions, &Vec::from_iter(completions), (leader, options))
    }

    fn check<'q>(&self, queue: &'q Queue) -> Result<&'q Arc<OwnedTopic>> {
        if !Arc::ptr_eq(&queue.store.0, &self.store.0) {
            let rule = format!("topic {:?} is of another store", queue.topic.view().name);
            return Err(Error::InvalidSetting { setting: "transaction", rule });
        }
        queue.topic.owned()
    }
}
