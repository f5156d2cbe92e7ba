//! An append from start to end: checking the messages, leaving out repeats, making room, syncing.

use std::borrow::Borrow;
use std::slice;
use std::sync::Arc;
use std::time::Duration;

use super::open::Engine;
use crate::dedup::Deduplicated;
use crate::format::{Draft, Message, batch_len};
use crate::log::{Log, Written};
use crate::reclaim::Purpose;
use crate::space::Footprint;
use crate::topic::OwnedTopic;
use crate::types::{
    AppendOptions, Appended, AppendedBatch, Durability, Error, Ids, MessageId, Offset, QueueId,
    Result,
};

/// The way in to one queue of an owned topic.
pub(crate) struct Appender<'e> {
    engine: &'e Engine,
    topic: &'e Arc<OwnedTopic>,
    log: &'e Log,
    queue: QueueId,
}

/// What any message of an append asks for.
#[derive(Default)]
struct Asked {
    sync: bool,
    dedup: bool,
}

#[inline(always)]
pub(crate) fn drafts<'a: 'm, 'm, M: Borrow<Message<'a>>>(
    messages: &'m [M],
) -> impl ExactSizeIterator<Item = Draft<'m>> + Clone {
    messages.iter().map(
        #[inline(always)]
        |message| message.borrow().draft(),
    )
}

impl<'e> Appender<'e> {
    #[inline]
    pub fn new(engine: &'e Engine, topic: &'e Arc<OwnedTopic>, queue: QueueId) -> Self {
        Self { engine, topic, log: &topic.logs[queue.index()], queue }
    }

    #[inline]
    pub fn append(&self, message: &Message<'_>, options: &AppendOptions<'_>) -> Result<Appended> {
        let messages = slice::from_ref(message);
        let asked = self.check(messages)?;
        let options = if asked.sync { &options.raised() } else { options };
        if asked.dedup {
            let appended = self.append_unless_repeated(drafts(messages), options)?.next();
            // A batch has a place for each of its messages.
            return appended.ok_or_else(|| Error::OffsetNotFound { offset: self.log.end() });
        }
        let (id, _) = self.append_all(drafts(messages), options)?;
        Ok(Appended::new(id, self.queue, false))
    }

    pub fn append_batch<'a, M: Borrow<Message<'a>>>(
        &self,
        messages: &[M],
        options: &AppendOptions<'_>,
    ) -> Result<AppendedBatch> {
        let (asked, queue) = (self.check(messages)?, self.queue);
        let options = if asked.sync { &options.raised() } else { options };
        if messages.is_empty() {
            Ok(AppendedBatch { queue, ids: Ids::Listed(Default::default()), owes_sync: false })
        } else if asked.dedup {
            self.append_unless_repeated(drafts(messages), options)
        } else {
            let (first, owes_sync) = self.append_all(drafts(messages), options)?;
            let ids = Ids::Consecutive { first, indexes: 0..messages.len() as u64 };
            Ok(AppendedBatch { queue, ids, owes_sync })
        }
    }

    /// Whether these messages cannot be appended before others are finished.
    pub fn is_full_for<'a, M: Borrow<Message<'a>>>(&self, messages: &[M]) -> bool {
        let is_full_for =
            |len| self.topic.quota.is_full_for(Footprint::of_append(len, messages.len()));
        batch_len(drafts(messages)).is_ok_and(|len| {
            let outgrows_tail = |unused| len > unused && is_full_for(len - unused);
            is_full_for(len) && self.log.unused_bytes().is_some_and(outgrows_tail)
        })
    }

    #[inline(always)]
    fn check<'a, M: Borrow<Message<'a>>>(&self, messages: &[M]) -> Result<Asked> {
        let (max_body_bytes, mut asked) = (self.topic.max_body_bytes(), Asked::default());
        for message in messages.iter().map(Borrow::borrow) {
            message.check(max_body_bytes)?;
            asked.dedup |= message.get_dedup_id().is_some();
            asked.sync |= message.get_durability() == Durability::Sync;
        }
        Ok(asked)
    }

    /// Returns the first id, and whether a sync is left to the caller.
    #[inline(always)]
    fn append_all<'a>(
        &self,
        drafts: impl ExactSizeIterator<Item = Draft<'a>> + Clone,
        options: &AppendOptions<'_>,
    ) -> Result<(MessageId, bool)> {
        let count = drafts.len() as u64;
        let Written { id, owes_sync, .. } =
            self.log.append(drafts.clone(), options).or_else(|error| {
                self.retry(error, drafts.clone(), options, &|| {
                    self.log.append(drafts.clone(), options)
                })
            })?;
        Ok((id, owes_sync && self.sync_or_owe(id.offset() + count, options)?))
    }

    #[inline(never)]
    fn append_unless_repeated<'a>(
        &self,
        drafts: impl ExactSizeIterator<Item = Draft<'a>> + Clone,
        options: &AppendOptions<'_>,
    ) -> Result<AppendedBatch> {
        let append = || self.topic.dedup[self.queue.index()].append(drafts.clone(), options);
        let Deduplicated { ids, owes_sync } =
            append().or_else(|error| self.retry(error, drafts.clone(), options, &append))?;
        // The first of a duplicate may have been sent with less durability than is asked now.
        let end = ids.iter().map(|(id, _)| id.offset() + 1).max().unwrap_or_default();
        let owes_sync = owes_sync && self.sync_or_owe(end, options)?;
        Ok(AppendedBatch { queue: self.queue, ids: Ids::Listed(ids.into_iter()), owes_sync })
    }

    /// If `append` failed for lack of room, makes some and tries again.
    #[cold]
    #[inline(never)]
    fn retry<'a, T>(
        &self,
        error: Error,
        drafts: impl ExactSizeIterator<Item = Draft<'a>> + Clone,
        options: &AppendOptions<'_>,
        append: &dyn Fn() -> Result<T>,
    ) -> Result<T> {
        if !error.is_lack_of_room() {
            return Err(error);
        }
        options.may_wait_for("room")?;
        let max_wait = options.max_wait_for_room.unwrap_or(Duration::MAX);
        let footprint = Footprint::of_drafts(drafts.clone(), batch_len(drafts)?);
        let purpose = Purpose::Append { topic: self.topic, footprint, max_wait };
        self.engine.owner()?.reclaimer.retry(purpose, error, append)
    }

    /// Returns whether the records before `end` are left for the caller to sync.
    fn sync_or_owe(&self, end: Offset, options: &AppendOptions<'_>) -> Result<bool> {
        if !options.leaves_sync {
            self.log.sync_to(end).map_err(Error::into_unknown)?;
        }
        Ok(options.leaves_sync)
    }
}
