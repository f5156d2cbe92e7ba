//! One queue of a topic.

use std::borrow::Borrow;
use std::sync::Arc;
use std::task::Waker;
use std::time::SystemTime;
use std::{fmt, iter};

use crate::flusher::Flush;
use crate::log::{Log, Manner};
use crate::record::{Draft, batch_len};
use crate::topic::TopicState;
use crate::{Error, Message, MessageId, Offset, QueueId, Reader, Result, Store};

/// A queue: one commit log, which any number of threads may append to and read.
#[derive(Clone)]
pub struct Queue {
    id: QueueId,
    pub(crate) log: Arc<Log>,
    topic: Arc<TopicState>,
    pub(crate) store: Store,
}

/// Where a message was stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Appended {
    /// The message's id.
    pub id: MessageId,
    /// Its queue.
    pub queue: QueueId,
    /// Its place in that queue.
    pub offset: Offset,
}

/// Where each message of a batch was stored, in order.
#[derive(Debug, Clone)]
pub struct AppendedBatch {
    next: Option<Appended>,
    remaining: usize,
}

impl Iterator for AppendedBatch {
    type Item = Appended;

    fn next(&mut self) -> Option<Appended> {
        self.remaining = self.remaining.checked_sub(1)?;
        let this = self.next?;
        self.next = Some(Appended { id: this.id.next_in_batch(), offset: this.offset + 1, ..this });
        Some(this)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.remaining, Some(self.remaining))
    }
}

impl ExactSizeIterator for AppendedBatch {}

impl Queue {
    pub(crate) fn new(store: &Store, topic: &Arc<TopicState>, id: QueueId) -> Self {
        Self { id, log: topic.logs[id.index()].clone(), topic: topic.clone(), store: store.clone() }
    }

    /// The queue's number in its topic.
    pub fn id(&self) -> QueueId {
        self.id
    }

    /// Appends a message. On return it is as safe as the topic's
    /// [`Durability`](crate::Durability) says.
    ///
    /// # Errors
    ///
    /// [`Error::TopicFull`] or [`Error::DiskFull`] if there is no room even with all that is finished
    /// removed. After any error but [`Error::OutcomeUnknown`], nothing was stored.
    #[inline]
    pub fn append<'a>(&self, message: impl Borrow<Message<'a>>) -> Result<Appended> {
        self.append_one(message.borrow(), Manner::AsTopic)
    }

    /// Appends a message without waiting for the disk, even on a `Sync` topic.
    ///
    /// On return it survives the death of the process; after [`Self::sync`], power loss too. So
    /// one thread can share a sync among many messages.
    pub fn append_deferred<'a>(&self, message: impl Borrow<Message<'a>>) -> Result<Appended> {
        self.append_one(message.borrow(), Manner::Deferred)
    }

    /// Appends messages at consecutive offsets, up to 64 MiB in all. Readers, and any crash, leave
    /// all of them or none.
    pub fn append_batch<'a, M: Borrow<Message<'a>>>(
        &self,
        messages: &[M],
    ) -> Result<AppendedBatch> {
        if messages.is_empty() {
            return Ok(AppendedBatch { next: None, remaining: 0 });
        }
        let max_body_bytes = self.topic.max_body_bytes();
        messages.iter().try_for_each(|message| message.borrow().check(max_body_bytes))?;
        let first = self.append_drafts(
            messages.iter().map(|message| message.borrow().draft()),
            Manner::AsTopic,
        )?;
        Ok(AppendedBatch { next: Some(self.appended(first)), remaining: messages.len() })
    }

    #[inline]
    fn append_one(&self, message: &Message<'_>, manner: Manner) -> Result<Appended> {
        message.check(self.topic.max_body_bytes())?;
        self.append_drafts(iter::once(message.draft()), manner).map(|id| self.appended(id))
    }

    #[inline]
    fn append_drafts<'a>(
        &self,
        drafts: impl ExactSizeIterator<Item = Draft<'a>> + Clone,
        manner: Manner,
    ) -> Result<MessageId> {
        match self.log.append(drafts.clone(), manner) {
            Err(error) if error.is_lack_of_room() => self.append_when_full(drafts, manner),
            Err(error) => Err(error),
            Ok(id) => Ok(id),
        }
    }

    #[cold]
    #[inline(never)]
    fn append_when_full<'a>(
        &self,
        drafts: impl ExactSizeIterator<Item = Draft<'a>> + Clone,
        manner: Manner,
    ) -> Result<MessageId> {
        let len = batch_len(drafts.clone())?;
        let append = || self.store.with_room_on_disk(|| self.log.append(drafts.clone(), manner));
        self.topic.append_when_full(append, || self.log.could_hold(len, drafts.len()))
    }

    /// Runs a write that may neither wait for room nor drop messages to make some.
    pub(crate) fn with_room<T>(&self, write: impl Fn() -> Result<T>) -> Result<T> {
        match self.store.with_room_on_disk(&write) {
            Err(Error::TopicFull { .. }) => {
                self.topic.make_room();
                write()
            }
            written => written,
        }
    }

    #[inline]
    fn appended(&self, id: MessageId) -> Appended {
        Appended { id, queue: self.id, offset: id.offset() }
    }

    /// Returns once all that was appended before the call is on the disk.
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

    /// A reader that starts at `from`, or at the oldest message if that is later.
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
    /// The waker runs on the thread that appended or synced. It should be quick, and not write to
    /// the store.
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
