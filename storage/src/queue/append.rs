//! Appending to a queue: checking, making room, and syncing.

use std::borrow::Borrow;
use std::slice;
use std::time::Duration;

use super::appended::Ids;
use crate::log::AppendOptions;
use crate::log::Taken;
use crate::record::{Draft, batch_len};
use crate::space::Footprint;
use crate::{
    Appended, AppendedBatch, Durability, Error, Message, MessageId, Offset, Queue, Result,
};

/// What any message of an append asks for.
#[derive(Default)]
struct Asked {
    sync: bool,
    dedup: bool,
}

#[inline(always)]
fn drafts<'a: 'm, 'm, M: Borrow<Message<'a>>>(
    messages: &'m [M],
) -> impl ExactSizeIterator<Item = Draft<'m>> + Clone {
    messages.iter().map(
        #[inline(always)]
        |message| message.borrow().draft(),
    )
}

impl Queue {
    /// Appends a message. On return it is as safe as the topic's [`Durability`] says, or the
    /// message's if that is more.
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

    /// As [`Self::append`], with a say in what it waits for.
    #[doc(hidden)]
    pub fn append_with(
        &self,
        message: &Message<'_>,
        options: &AppendOptions<'_>,
    ) -> Result<Appended> {
        let messages = slice::from_ref(message);
        let asked = self.check(messages)?;
        let options = if asked.sync { &options.raised() } else { options };
        if asked.dedup {
            let appended = self.append_unless_repeated(drafts(messages), options)?.next();
            // A batch has a place for each of its messages.
            return appended.ok_or_else(|| Error::OffsetNotFound { offset: self.end() });
        }
        let (id, _) = self.append_all(drafts(messages), options)?;
        Ok(Appended::new(id, self.id, false))
    }

    /// As [`Self::append_batch`], with a say in what it waits for.
    #[doc(hidden)]
    pub fn append_batch_with<'a, M: Borrow<Message<'a>>>(
        &self,
        messages: &[M],
        options: &AppendOptions<'_>,
    ) -> Result<AppendedBatch> {
        let asked = self.check(messages)?;
        let options = if asked.sync { &options.raised() } else { options };
        if messages.is_empty() {
            Ok(self.batch(Ids::Listed(Default::default()), false))
        } else if asked.dedup {
            self.append_unless_repeated(drafts(messages), options)
        } else {
            let (first, owes_sync) = self.append_all(drafts(messages), options)?;
            Ok(self.batch(Ids::Consecutive { first, indexes: 0..messages.len() as u64 }, owes_sync))
        }
    }

    /// Whether the topic is at its cap, so that these messages cannot be appended before others are
    /// finished. It reads nothing from the disk, and so takes none of them for a duplicate. It may
    /// say so early, by up to 8 KiB and 6 KiB for each group.
    #[doc(hidden)]
    pub fn is_full_for<'a, M: Borrow<Message<'a>>>(&self, messages: &[M]) -> bool {
        let is_full_for =
            |len| self.log.home.quota.is_full_for(Footprint::of_append(len, messages.len()));
        batch_len(drafts(messages)).is_ok_and(|len| {
            is_full_for(len)
                && self
                    .log
                    .unused_bytes()
                    .is_some_and(|unused| len > unused && is_full_for(len - unused))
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
        let Taken { id, owes_sync, .. } =
            self.log.append(drafts.clone(), options).or_else(|error| {
                self.make_room(error, drafts.clone(), options, || {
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
        let append = || self.log.append_unless_repeated(drafts.clone(), options);
        let sifted =
            append().or_else(|error| self.make_room(error, drafts.clone(), options, append))?;
        // The first of a duplicate may have been sent with less durability than is asked now.
        let end = sifted.ids.iter().map(|(id, _)| id.offset() + 1).max().unwrap_or_default();
        let owes_sync = sifted.owes_sync && self.sync_or_owe(end, options)?;
        Ok(self.batch(Ids::Listed(sifted.ids.into_iter()), owes_sync))
    }

    /// If `append` failed for lack of room, frees some or waits for it, and tries again.
    #[cold]
    #[inline(never)]
    fn make_room<'a, T>(
        &self,
        error: Error,
        drafts: impl ExactSizeIterator<Item = Draft<'a>>,
        options: &AppendOptions<'_>,
        append: impl Fn() -> Result<T>,
    ) -> Result<T> {
        if !error.is_lack_of_room() {
            return Err(error);
        }
        options.may_wait_for("room")?;
        let records = drafts.len();
        let footprint = Footprint::of_append(batch_len(drafts)?, records);
        self.topic.append_when_full(
            || self.store.with_room_on_disk(&append),
            || self.log.home.quota.could_hold(footprint),
            options.max_wait_for_room.unwrap_or(Duration::MAX),
        )
    }

    /// Returns whether the records before `end` are left for the caller to sync.
    fn sync_or_owe(&self, end: Offset, options: &AppendOptions<'_>) -> Result<bool> {
        if !options.leaves_sync {
            self.log.sync_to(end).map_err(Error::into_unknown)?;
        }
        Ok(options.leaves_sync)
    }

    #[inline]
    fn batch(&self, ids: Ids, owes_sync: bool) -> AppendedBatch {
        AppendedBatch { queue: self.id, ids, owes_sync }
    }
}
