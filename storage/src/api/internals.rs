//! What ferrylog's other crates need of this one, and no user does: a few types, and the handles'
//! hidden methods. It may change in any release, so those crates depend on an exact version.

use std::borrow::Borrow;
use std::ops::Range;
use std::path::Path;
use std::slice;
use std::task::Waker;
use std::time::SystemTime;

use super::group::Group;
use super::progress::Progress;
use super::queue::Queue;
use super::reader::Reader;
pub use super::snapshots::Snapshots;
use super::store::Store;
use super::topic::Topic;
pub use crate::admin::{ChangeHint, Prefix};
use crate::admin::{count_prefix, count_truncated, suggest_truncation};
pub use crate::commit::Commit;
pub use crate::delay::{DelaySummary, DelaySurvey, Delayed, OffsetSet};
use crate::delay::{block_start, list_delayed, newest_from, survey_block};
use crate::engine::{StoreDir, drafts};
pub use crate::format::DelayKind;
use crate::format::{DeadLetter, Message, Record, Verdict, batch_len};
use crate::group::{StoredLetter, redrive};
use crate::log::check_append_size;
use crate::reclaim::Purpose;
pub use crate::runtime::{Event, Job, Pool, Waiters, block_on, spawn_thread, wait_while, waker_fn};
pub use crate::space::RoomDemand;
pub use crate::status::GroupEvents;
pub use crate::table::Lookup;
use crate::table::Selection;
pub use crate::types::AppendOptions;
use crate::types::{
    Appended, AppendedBatch, Error, Offset, QueueId, Result, Stated, Status, TopicOptions, Tries,
};

#[doc(hidden)]
impl Store {
    /// A number from the owner's source of randomness, which a simulation seeds.
    pub fn random(&self) -> u64 {
        self.0.owner().map_or(0, |owner| owner.context.random.lock().u64(..))
    }

    /// Arranges to wake `waker` once, when any topic is created or the store closes. Returns false,
    /// and arranges nothing, if the topic `name` exists or the store closed already.
    pub fn watch_topic(&self, name: &str, waker: &Waker) -> bool {
        self.0.catalog.watch(name, waker)
    }

    /// If the topic does not exist yet, durably has it begin with this group, which then gets all
    /// of its messages. Both names have been checked.
    pub fn await_topic(&self, topic: &str, group: &str) -> Result<()> {
        let add_group = |_| self.0.while_open(|owner| owner.await_topic(topic, group));
        self.0.catalog.get(topic).map(drop).or_else(add_group)
    }

    /// Arranges to wake `waker` just before the store closes, while it can still be written.
    pub fn watch_close(&self, waker: &Waker) -> Result<()> {
        self.0.catalog.watch_close(waker)
    }

    /// Withdraws a waker given to [`Self::watch_topic`] or [`Self::watch_close`].
    pub fn unwatch(&self, waker: &Waker) {
        self.0.catalog.unwatch(waker);
    }

    /// Runs `work` in the owned store's directory, wherever that has been moved, and with the rights
    /// of the store's user. The path that it gets is good only for that long.
    pub fn in_directory<T>(&self, mut work: impl FnMut(&Path) -> T) -> Result<T> {
        let (StoreDir { disk, path, .. }, mut result) = (&self.0.dir, None);
        self.0.while_open(|_| disk.lend(path, &mut |dir| result = Some(work(dir))))?;
        result.ok_or(Error::STORE_CLOSED)
    }

    /// Fails with [`Error::Closed`] if the store is closed.
    pub fn check_open(&self) -> Result<()> {
        self.0.catalog.check_open()
    }

    /// As [`Self::check_open`], and [`Error::ReadOnly`] if this process is not its owner.
    pub fn check_owned(&self) -> Result<()> {
        self.0.while_open(|_| Ok(()))
    }
}

#[doc(hidden)]
impl TopicOptions {
    /// Which settings have been stated.
    pub fn stated(&self) -> Stated {
        self.stated
    }

    /// Checks that these settings, which it takes to be valid, allow these messages in one append.
    pub fn check_batch<'a, M: Borrow<Message<'a>>>(&self, messages: &[M]) -> Result<()> {
        messages.iter().try_for_each(|message| message.borrow().check(self.max_body_bytes))?;
        check_append_size(batch_len(drafts(messages))?, self.append_limit())
    }
}

#[doc(hidden)]
impl Topic {
    /// Gives it the settings that `change` makes of the current ones, with no other change between.
    /// `change` runs under the topic's lock, and so must not use the store.
    pub fn change_options(
        &self,
        change: impl FnOnce(TopicOptions) -> Result<TopicOptions>,
    ) -> Result<()> {
        self.maintain(|maintenance| maintenance.configure(change(self.open.options())?))
    }

    /// As [`Queue::sync`] for these queues, with one commit.
    pub fn sync_queues(&self, ids: impl IntoIterator<Item = QueueId>) -> Result<()> {
        let queues = ids.into_iter().map(|id| self.queue(id)).collect::<Result<Vec<_>>>()?;
        let logs = queues.iter().filter_map(|queue| Some(queue.owned_log()?.clone() as _));
        self.store.0.owner().map_or(Ok(()), |owner| owner.context.committer.sync_all(logs))
    }

    /// For a sender that waits for room itself, and not in an append.
    pub fn demand_room(&self) -> Result<RoomDemand> {
        Ok(self.open.owned()?.quota.demand_room())
    }

    /// A queue, and an offset to truncate it before that costs no group a message.
    pub fn suggest_truncation(&self) -> Result<Option<(QueueId, Offset)>> {
        suggest_truncation(self.open.owned()?)
    }
}

#[doc(hidden)]
impl Queue {
    /// As [`Self::append`], with a say in what it waits for.
    pub fn append_with(
        &self,
        message: &Message<'_>,
        options: &AppendOptions<'_>,
    ) -> Result<Appended> {
        self.appender()?.append(message, options)
    }

    /// As [`Self::append_batch`], with a say in what it waits for.
    pub fn append_batch_with<'a, M: Borrow<Message<'a>>>(
        &self,
        messages: &[M],
        options: &AppendOptions<'_>,
    ) -> Result<AppendedBatch> {
        self.appender()?.append_batch(messages, options)
    }

    /// Has all that was appended so far put in the next commit, which a thread of the store's
    /// leads. It never waits for the disk.
    #[inline]
    pub fn start_sync(&self) -> Result<Commit> {
        self.owned_log().ok_or(Error::ReadOnly)?.start_sync()
    }

    /// Whether the topic is at its cap, so that these messages cannot be appended before others are
    /// finished. It reads nothing from the disk, and so takes none of them for a duplicate. It may
    /// say so early, by up to 8 KiB and 6 KiB for each group.
    pub fn is_full_for<'a, M: Borrow<Message<'a>>>(&self, messages: &[M]) -> bool {
        self.appender().is_ok_and(|appender| appender.is_full_for(messages))
    }

    /// Counts what [`Self::truncate_before`] would remove, or fails as that would.
    pub fn count_before(&self, offset: Offset) -> Result<Prefix> {
        count_prefix(self.topic.view(), &self.log, offset)
    }

    /// How many messages a group has lost to truncations of this queue.
    pub fn truncated_for(&self, group: &str) -> u64 {
        count_truncated(&self.log, group)
    }

    /// Where the block with this offset starts. Delayed messages are listed a block at a time.
    pub fn block_of(&self, offset: Offset) -> Offset {
        block_start(&self.log, offset)
    }

    /// A high timestamp that is no lower than that of the message at `offset`, and the offset of a
    /// message from there on that has it.
    pub fn newest_from(&self, offset: Offset) -> Result<(SystemTime, Offset)> {
        newest_from(&self.log, offset)
    }
}

#[doc(hidden)]
impl Reader {
    /// The last [`Error::Removed`] stands for the holes before this offset too.
    pub fn told_until(&self) -> Offset {
        self.head.told.end
    }

    /// Takes over from another reader, which has been [told](Self::told_until) so far.
    pub fn assume_told_until(&mut self, end: Offset) {
        self.head.told = self.head.next..end;
    }

    /// As [`Self::read`], in place of a record that is no longer needed, which is as fast as
    /// [`Self::read_ref`]. Unless it returns true, `record` is left as it was.
    #[inline(always)]
    pub fn read_into(&mut self, record: &mut Record) -> Result<bool> {
        self.head.read_into(&self.queue.log, record)
    }

    /// A lookup for [`Self::skip_others`], unless every record would have to be read anyway.
    pub fn lookup(&self, selection: &Selection) -> Option<Lookup> {
        Lookup::new(selection, self.queue.log.kind)
    }

    /// Moves past records that are surely not selected. The next one may still not be.
    pub fn skip_others(&mut self, lookup: &mut Lookup) {
        self.head.next = lookup.next_candidate(&self.queue.log, self.head.next, &self.head.told);
    }
}

#[doc(hidden)]
impl Group {
    /// One queue's dead letters, or to read them in parts, only the copies from `from` on.
    pub fn dead_letters_in(
        &self,
        queue: QueueId,
        from: Option<Offset>,
    ) -> impl Iterator<Item = Result<DeadLetter>> + use<> {
        self.letters_in(queue, from, &Selection::ALL)
    }
}

/// Starting calls, and hearing of what happens to the group's messages.
#[doc(hidden)]
impl Progress {
    /// Marks a message [`Status::InFlight`] and returns true, if its status is [`Status::NEW`].
    /// Whatever that is, it first marks the message `after` [`Status::Done`].
    #[inline]
    pub fn start_if_new(&self, offset: Offset, after: Option<Offset>) -> Result<bool> {
        (self.ledger.status.start_if_new(offset, after))
            .or_else(|error| self.retry(error, &move |index| index.start_if_new(offset, after)))
    }

    /// Marks an unfinished message [`Status::InFlight`] and returns true, if that takes no system
    /// call and no wait for a lock.
    pub fn start_at_once(&self, offset: Offset, tries: Tries) -> bool {
        self.ledger.status.start_at_once(offset, tries)
    }

    /// Whether any of these messages is unfinished.
    pub fn needs_any(&self, offsets: Range<Offset>) -> Result<bool> {
        Ok(self.ledger.status.count(offsets)?.unfinished > 0)
    }

    /// Returns what has happened since the last call, or since the store was opened. Arranges to
    /// wake `waker` once, at the next such event or removal of a segment.
    ///
    /// A [`Reader`] that is idle should then [seek](Reader::seek), or it keeps the room of the
    /// segment that it is in.
    pub fn take_events(&self, waker: &Waker) -> GroupEvents {
        self.ledger.events().take(waker)
    }

    /// Withdraws a waker given to [`Self::take_events`].
    pub fn unwatch(&self, waker: &Waker) {
        self.ledger.status.events.unwatch(waker);
    }

    /// Whether [`Self::take_events`] has losses to return, which its waker may not have heard of yet.
    pub fn has_unreported_losses(&self) -> bool {
        self.ledger.events().has_losses()
    }

    /// The messages that dropped ones had as their [`next`](Status::Waiting), in order, once each.
    pub fn take_cut_links(&self) -> Vec<Offset> {
        self.ledger.events().take_cut_links()
    }
}

/// The delayed messages that are neither finished nor dead.
#[doc(hidden)]
impl Progress {
    /// Describes the messages from `from` on in its block, if a table spares reading them.
    pub fn survey_delays(&self, from: Offset) -> Result<Option<DelaySurvey>> {
        survey_block(&self.ledger.status, from)
    }

    /// The first `most` of one kind at these offsets of one block, in order and from `from` on.
    /// Damage is an error until it has been [recorded](Self::record_damage).
    pub fn delayed(
        &self,
        offsets: Range<Offset>,
        kind: DelayKind,
        from: Delayed,
        most: usize,
    ) -> Result<Vec<Delayed>> {
        let list = |status: &_| list_delayed(status, offsets.clone(), (kind, from), most);
        list(&self.ledger.status).or_else(|error| self.retry(error, &list))
    }
}

/// The dead letters, each known by the offset of its copy.
#[doc(hidden)]
impl Progress {
    /// The copied letters that stand, oldest first. Damaged ones are recorded as lost instead.
    pub fn dead_letters(&self) -> impl Iterator<Item = Result<DeadLetter>> + use<> {
        let letters = self.ledger.letters.unfinished(Offset::ALL);
        letters.filter_map(|stored| stored.map(StoredLetter::into_standing).transpose())
    }

    /// Visits once each dead message that holds back those ordered after it.
    pub fn each_holder(&self, visit: impl FnMut(&Record)) -> Result<()> {
        self.ledger.each_holder(visit)
    }

    /// As [`Group::redrive`], for this queue and the letters that have been copied.
    pub fn redrive(&self, pick: impl FnMut(&DeadLetter) -> bool) -> Result<u64> {
        redrive(slice::from_ref(&self.ledger), &Selection::ALL, pick)
    }

    /// The offsets outside which every letter is finished.
    pub fn open_letters(&self) -> Range<Offset> {
        let index = self.ledger.letters.if_open();
        index.map(|index| index.floor()..index.log.end()).unwrap_or_default()
    }

    /// Passes the finished messages, or letters, from `offset` on whose status has been removed.
    pub fn pass_removed(&self, offset: Offset, of_letters: bool) -> Result<Offset> {
        let index = if of_letters { &self.ledger.letters.open()? } else { &self.ledger.status };
        index.first_with_word(offset)
    }

    /// A dead letter, redriven or not, unless it is finished or lost.
    pub fn letter(&self, copy: Offset) -> Result<Option<DeadLetter>> {
        self.ledger.letters.get(copy)
    }

    /// A letter stands unless its status is finished or [redriven](Status::is_redriven).
    pub fn letter_status(&self, copy: Offset) -> Result<Status> {
        self.ledger.letters.open()?.get(copy)
    }

    /// Records what has happened to a redriven letter. To finish it, [remove](Self::remove_letter) it.
    pub fn set_letter_status(&self, copy: Offset, status: Status) -> Result<()> {
        let set = || self.ledger.letters.open()?.set(copy, status);
        self.queue().store.0.owner()?.reclaimer.with_room(Purpose::Metadata, set)
    }

    /// As [`Self::bury`], for a redriven letter. The new letter replaces it.
    pub fn replace_letter(&self, copy: Offset, verdict: &Verdict) -> Result<Offset> {
        self.queue().with_room(|| self.ledger.dead_lettering.add_again(copy, verdict))
    }

    /// Durably removes a dead letter.
    pub fn remove_letter(&self, copy: Offset) -> Result<()> {
        self.ledger.dead_lettering.remove(copy)
    }

    /// Finishes a message that was handled after all, and for which [`Self::bury`] has failed.
    pub fn complete_late(&self, offset: Offset) -> Result<()> {
        self.ledger.complete_late(offset)
    }
}
