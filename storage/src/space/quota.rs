//! A topic's count of its own bytes, held against its cap.
//!
//! A segment is charged when it grows, for itself and for the largest index and status files that
//! it can come to have. So appends in between cost nothing, and status is never refused.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::Waker;
use std::{fmt, mem};

use parking_lot::Mutex;

use super::footprint::{Footprint, SMALL_FILE_BYTES};
use crate::format::check_size;
use crate::runtime::{Waiters, wait_while};
use crate::types::{Error, LogKind, QueueId, Result, TopicOptions, WhenFull};

/// Appends leave this share of the cap for dead letters, so that a full topic can be drained.
const HEADROOM_SHARE: u64 = 8;
/// Dead letters are never dropped, so a topic that drops lets them take only this share.
const DEAD_LETTER_SHARE: u64 = 4;
/// Dedup ids that may give way do so once they take more than this share.
const ID_SHARE: u64 = 2;
/// A cap must leave room for a segment of this size.
const LEAST_USEFUL_BYTES: usize = 64 << 10;

pub(crate) struct Quota {
    topic: String,
    account: Mutex<Account>,
    /// How many writers have met the cap, and are trying to get past it.
    demands: AtomicUsize,
    /// Counts the times that there may have come to be more room.
    changes: Mutex<(u64, Waiters)>,
    /// The queues whose oldest segment is worth less than its dead letters, as of which change.
    refused_trades: Mutex<BTreeMap<QueueId, u64>>,
    reclaimer: Waker,
}

#[derive(Clone, Copy, Default)]
struct Account {
    options: TopicOptions,
    /// Whether the options stand in for settings that are damaged.
    is_guess: bool,
    groups: u64,
    messages: Footprint,
    letters: Footprint,
    /// What the tables of dedup ids take, with those that are yet to be written.
    id_bytes: u64,
}

impl Account {
    fn has_room_for(self, more: Footprint) -> bool {
        Self { messages: self.messages.plus(more), ..self }.is_within_cap(LogKind::Messages)
    }

    fn cost_without_letters(&self) -> u64 {
        // A topic with no group has room for its first.
        let groups = self.groups.max(1);
        let small_files = u64::from(self.options.queues) * (groups + 1) * SMALL_FILE_BYTES;
        self.messages.cost(groups).saturating_add(small_files + self.id_bytes)
    }

    fn ids_crowd_out(self, messages: Footprint) -> bool {
        let TopicOptions { max_bytes, when_full, dedup_for, .. } = self.options;
        (when_full == WhenFull::DropOldest || dedup_for == TopicOptions::FOREVER)
            && self.id_bytes > 0
            && (max_bytes.is_some_and(|cap| self.id_bytes > cap / ID_SHARE)
                || !Self { messages, ..self }.is_within_cap(LogKind::Messages))
    }

    fn is_within_cap(&self, kind: LogKind) -> bool {
        let Some(cap) = self.options.max_bytes else { return true };
        let letters = self.letters.cost(1);
        let used = self.cost_without_letters().saturating_add(letters);
        match (kind, self.options.when_full) {
            (LogKind::Messages, _) => used <= cap - cap / HEADROOM_SHARE,
            (_, WhenFull::DropOldest) => used <= cap && letters <= cap / DEAD_LETTER_SHARE,
            _ => used <= cap,
        }
    }
}

impl Quota {
    pub fn new(
        topic: &str,
        (options, is_guess): (TopicOptions, bool),
        reclaimer: Waker,
    ) -> Arc<Self> {
        let account = Mutex::new(Account { options, is_guess, ..Account::default() });
        let (topic, changes, refused_trades) = (topic.into(), Mutex::default(), Mutex::default());
        Arc::new(Self { topic, account, demands: 0.into(), changes, refused_trades, reclaimer })
    }

    pub fn options(&self) -> TopicOptions {
        self.account.lock().options
    }

    /// Also returns whether they are a guess.
    pub fn options_or_guess(&self) -> (TopicOptions, bool) {
        let account = self.account.lock();
        (account.options, account.is_guess)
    }

    pub fn configure(&self, options: TopicOptions) {
        let mut account = self.account.lock();
        (account.options, account.is_guess) = (options, false);
    }

    pub fn set_groups(&self, groups: usize) {
        self.account.lock().groups = groups as u64;
    }

    /// Books a segment's change of size. If it `must_fit`, one that passes the cap is refused.
    pub(super) fn book(
        &self,
        kind: LogKind,
        before: Footprint,
        after: Footprint,
        must_fit: bool,
    ) -> Result<()> {
        let mut account = self.account.lock();
        let mut changed = *account;
        match kind {
            LogKind::Messages => changed.messages = account.messages.replace(before, after),
            LogKind::DeadLetters => changed.letters = account.letters.replace(before, after),
        }
        if must_fit && !changed.is_within_cap(kind) {
            return Err(self.refusal(&account));
        }
        *account = changed;
        Ok(())
    }

    /// Books a change in what dedup ids take.
    pub fn book_ids(&self, before: u64, after: u64) {
        let mut account = self.account.lock();
        account.id_bytes = account.id_bytes.saturating_sub(before) + after;
    }

    /// Books the ids of an append whose records take `record_bytes`, unless they pass the cap.
    pub fn admit_ids(&self, id_bytes: u64, record_bytes: usize) -> Result<()> {
        let mut account = self.account.lock();
        let most = account.options.max_bytes.and_then(|cap| (cap - cap / 4).try_into().ok());
        let what = "append with its dedup ids, for this topic's cap,";
        check_size(what, id_bytes as usize + record_bytes, most.unwrap_or(usize::MAX))?;
        let changed = Account { id_bytes: account.id_bytes + id_bytes, ..*account };
        if !changed.is_within_cap(LogKind::Messages) {
            return Err(self.refusal(&account));
        }
        *account = changed;
        Ok(())
    }

    fn refusal(&self, account: &Account) -> Error {
        let max_bytes = account.options.max_bytes.unwrap_or(u64::MAX);
        Error::TopicFull { topic: self.topic.clone(), max_bytes, pinned: None }
    }

    /// Whether a table of ids may be written beside those that it replaces. It borrows from the room
    /// that appends leave, and is small enough to give way by itself.
    pub fn can_merge_ids(&self, bytes: u64) -> bool {
        let account = *self.account.lock();
        let used = account.cost_without_letters().saturating_add(account.letters.cost(1));
        let shares = 2 * HEADROOM_SHARE * u64::from(account.options.queues);
        let fits = |cap| bytes <= cap / shares && used.saturating_add(bytes) <= cap;
        account.options.max_bytes.is_none_or(fits)
    }

    /// Whether dedup ids must give way to these messages, which the cap has refused.
    pub fn ids_crowd_out(&self, messages: Footprint) -> bool {
        self.account.lock().ids_crowd_out(messages)
    }

    /// Whether most of what the topic takes is dedup ids that time never ends.
    pub fn endless_ids_outweigh_messages(&self) -> bool {
        let account = self.account.lock();
        account.options.dedup_for == TopicOptions::FOREVER
            && account.id_bytes > account.messages.bytes
    }

    /// The size of the segments that hold messages.
    pub fn log_bytes(&self) -> u64 {
        self.account.lock().messages.bytes
    }

    /// Whether this segment would fit if every other message, and every dedup id, were gone.
    pub fn could_hold(&self, messages: Footprint) -> bool {
        Account { messages, id_bytes: 0, ..*self.account.lock() }.is_within_cap(LogKind::Messages)
    }

    /// Whether these messages can fit only once others have been finished.
    pub fn is_full_for(&self, messages: Footprint) -> bool {
        let account = *self.account.lock();
        let can_free =
            account.options.when_full == WhenFull::DropOldest || account.ids_crowd_out(messages);
        // Unless it is short of room, it may still be keeping segments for replay.
        !can_free && !account.has_room_for(messages) && self.is_short_of_room()
    }

    /// Whether some dead letters would fit in place of the oldest segment of `queue`. `measure`
    /// reads that segment, so a refusal is remembered until the next change.
    pub fn could_trade(
        &self,
        queue: QueueId,
        measure: impl FnOnce() -> Result<Option<(Footprint, Footprint)>>,
    ) -> Result<bool> {
        let changes = self.changes.lock().0;
        if self.refused_trades.lock().get(&queue) == Some(&changes) {
            return Ok(false);
        }
        let Some((segment, letters)) = measure()? else { return Ok(false) };
        let mut account = *self.account.lock();
        account.messages = account.messages.replace(segment, Footprint::default());
        account.letters = account.letters.plus(letters);
        let fits = account.is_within_cap(LogKind::DeadLetters);
        if !fits {
            self.refused_trades.lock().insert(queue, changes);
        }
        Ok(fits)
    }

    /// Refuses a cap that the groups' own files would leave no room under.
    pub fn check_room_for(&self, options: TopicOptions, groups: usize) -> Result<()> {
        let empty = Account { options, groups: groups as u64, ..Account::default() };
        if empty.has_room_for(Footprint::of_segment(LEAST_USEFUL_BYTES, 0)) {
            return Ok(());
        }
        let rule = format!(
            "it is too small for {groups} groups, which take 4 KiB each for every queue and segment"
        );
        Err(Error::InvalidSetting { setting: "cap on the topic's size", rule })
    }

    /// Whether the topic is so near its cap that nothing should be kept for replay.
    pub fn is_short_of_room(&self) -> bool {
        self.is_in_demand() || self.is_near_cap()
    }

    /// Whether the cap leaves no room for another whole segment.
    pub fn is_near_cap(&self) -> bool {
        let account = *self.account.lock();
        !account.has_room_for(Footprint::of_segment(account.options.segment_limit(), 0))
    }

    pub fn demand_room(self: &Arc<Self>) -> RoomDemand {
        self.demands.fetch_add(1, Ordering::SeqCst);
        RoomDemand { quota: self.clone(), seen: self.changes.lock().0 }
    }

    #[inline]
    pub fn is_in_demand(&self) -> bool {
        self.demands.load(Ordering::SeqCst) > 0
    }

    /// Wakes the reclaimer, so that whoever waits for room need not wait for the next flush too.
    #[inline]
    pub fn note_finished_segment(&self) {
        if self.is_in_demand() {
            self.reclaimer.wake_by_ref();
        }
    }

    /// Tells those who wait for room to try again.
    pub fn announce_change(&self) {
        let mut changes = self.changes.lock();
        changes.0 += 1;
        let waiters = mem::take(&mut changes.1);
        drop(changes);
        waiters.wake();
    }
}

/// A writer's want of room in a full topic. While it lasts, the topic keeps nothing for replay.
pub struct RoomDemand {
    quota: Arc<Quota>,
    seen: u64,
}

impl RoomDemand {
    /// Forgets the changes so far. Call this before each try at the write.
    pub fn look(&mut self) {
        self.seen = self.quota.changes.lock().0;
    }

    pub(crate) fn has_changed(&self) -> bool {
        self.quota.changes.lock().0 != self.seen
    }

    /// Waits until there may be more room than at the last look, or the topic is closed.
    pub async fn changed(&self) {
        let watch = |waker: &Waker| {
            let (changes, waiters) = &mut *self.quota.changes.lock();
            (*changes == self.seen).then(|| waiters.add(waker)).is_some()
        };
        wait_while(watch, |waker| self.quota.changes.lock().1.remove(waker)).await;
    }
}

impl Drop for RoomDemand {
    fn drop(&mut self) {
        self.quota.demands.fetch_sub(1, Ordering::SeqCst);
    }
}

impl fmt::Debug for RoomDemand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RoomDemand").field(&self.quota.topic).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_demand_for_room_lasts_while_logs_grow() {
        let quota =
            Quota::new("t", (TopicOptions::new().max_bytes(1 << 20), false), Waker::noop().clone());
        let waiting = quota.demand_room();
        let grown = Footprint::of_segment(64 << 10, 1);
        quota.book(LogKind::Messages, Footprint::default(), grown, true).unwrap();
        assert!(quota.is_short_of_room());
        drop(waiting);
        assert!(!quota.is_short_of_room());
    }
}
