//! A topic's count of its own bytes, held against its cap.
//!
//! A segment is charged when it grows, for itself and for the largest index and status files that
//! it can come to have. So appends in between cost nothing, and status is never refused.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use crate::context::Context;
use crate::log::FIRST_POSITION;
use crate::record::HEAD_BYTES;
use crate::{Error, Result, TopicOptions, WhenFull};

/// A status word, and the eighth by which its file may run ahead.
const STATUS_BYTES_PER_MESSAGE: u64 = 9;
/// A status file's last page; also a group's checkpoint and losses in one queue.
const SMALL_FILE_BYTES: u64 = 4 << 10;
/// An index and its replacement.
const SEGMENT_BYTES_PER_INDEX_BYTE: u64 = 256;
const INDEX_HEAD_BYTES: u64 = 128;
/// Appends leave this share of the cap for dead letters, so that a full topic can be drained.
const HEADROOM_SHARE: u64 = 8;
/// Dead letters are never dropped, so a topic that drops lets them take only this share.
const DEAD_LETTER_SHARE: u64 = 4;

/// A cap must leave room for a segment of this size.
const LEAST_USEFUL_BYTES: usize = 64 << 10;

/// What a log holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Tenant {
    Messages,
    DeadLetters,
}

/// The size of some segments.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Footprint {
    segments: u64,
    pub(super) bytes: u64,
    /// The most messages that they can come to hold without growing.
    messages: u64,
}

impl Footprint {
    pub fn of_segment(bytes: usize, messages: u64) -> Self {
        // The offsets of a lost segment count with the one before it, and have no status.
        Self { segments: 1, bytes: bytes as u64, messages: messages.min(bytes as u64) }
    }

    /// A segment that is no larger than this append needs.
    pub fn of_append(len: usize, records: usize) -> Self {
        let bytes = (FIRST_POSITION + len).next_multiple_of(FIRST_POSITION);
        Self::of_segment(bytes, (records + FIRST_POSITION / HEAD_BYTES) as u64)
    }

    /// What a log of dead letters grows by at most, for `messages` records that take `bytes`.
    pub fn of_letters(bytes: u64, messages: u64, segment_limit: usize) -> Self {
        let segments = messages.min(1 + bytes / segment_limit as u64 * 2);
        Self { segments, bytes: bytes + segments * 2 * SMALL_FILE_BYTES, messages }
    }

    pub fn plus(mut self, other: Self) -> Self {
        self.replace(Self::default(), other);
        self
    }

    pub(super) fn replace(&mut self, before: Self, after: Self) {
        self.segments = self.segments.saturating_sub(before.segments) + after.segments;
        self.bytes = self.bytes.saturating_sub(before.bytes) + after.bytes;
        self.messages = self.messages.saturating_sub(before.messages) + after.messages;
    }

    fn cost(self, groups: u64) -> u64 {
        let indexes = self.bytes / SEGMENT_BYTES_PER_INDEX_BYTE + self.segments * INDEX_HEAD_BYTES;
        let status = self.messages * STATUS_BYTES_PER_MESSAGE + self.segments * SMALL_FILE_BYTES;
        (self.bytes + indexes).saturating_add(status.saturating_mul(groups))
    }
}

pub(crate) struct Quota {
    pub context: Arc<Context>,
    pub(super) topic: String,
    pub(super) account: Mutex<Account>,
    changed: Condvar,
}

#[derive(Clone, Copy)]
pub(super) struct Account {
    pub(super) options: TopicOptions,
    groups: u64,
    messages: Footprint,
    letters: Footprint,
    /// How many writers have met the cap, and are trying to get past it.
    pressing: usize,
    /// Whether retention last left a finished segment for its dedup ids.
    spares_ids: bool,
    /// Counts the times that there may have come to be more room.
    changes: u64,
}

impl Account {
    pub(super) fn footprint(&mut self, tenant: Tenant) -> &mut Footprint {
        match tenant {
            Tenant::Messages => &mut self.messages,
            Tenant::DeadLetters => &mut self.letters,
        }
    }

    fn cost_without_letters(&self) -> u64 {
        // A topic with no group has room for its first.
        let groups = self.groups.max(1);
        let small_files = u64::from(self.options.queues) * (groups + 1) * SMALL_FILE_BYTES;
        self.messages.cost(groups).saturating_add(small_files)
    }

    pub(super) fn is_within_cap(&self, tenant: Tenant) -> bool {
        let Some(cap) = self.options.max_bytes else { return true };
        let used = self.cost_without_letters().saturating_add(self.letters.cost(1));
        match (tenant, self.options.when_full) {
            (Tenant::Messages, _) => used <= cap - cap / HEADROOM_SHARE,
            (_, WhenFull::DropOldest) => {
                used <= cap && self.letters.cost(1) <= cap / DEAD_LETTER_SHARE
            }
            _ => used <= cap,
        }
    }
}

impl Quota {
    pub fn new(context: &Arc<Context>, topic: &str, options: TopicOptions) -> Arc<Self> {
        let (messages, letters, spares_ids) = Default::default();
        let account =
            Account { options, groups: 0, messages, letters, pressing: 0, spares_ids, changes: 0 };
        Arc::new(Self {
            context: context.clone(),
            topic: topic.to_owned(),
            account: Mutex::new(account),
            changed: Condvar::new(),
        })
    }

    pub fn options(&self) -> TopicOptions {
        self.account.lock().options
    }

    pub fn configure(&self, options: TopicOptions) {
        self.account.lock().options = options;
    }

    pub fn set_groups(&self, groups: usize) {
        self.account.lock().groups = groups as u64;
    }

    pub fn set_spares_ids(&self, spares_ids: bool) {
        self.account.lock().spares_ids = spares_ids;
    }

    /// A segment that is kept for its ids is room for whoever waits, who has to come and take it.
    pub fn offer_spared_room(&self) {
        let Account { spares_ids, pressing, .. } = *self.account.lock();
        if spares_ids && pressing > 0 {
            self.announce_change();
        }
    }

    /// The size of the segments that hold messages.
    pub fn log_bytes(&self) -> u64 {
        self.account.lock().messages.bytes
    }

    /// Whether this segment would fit if every other message were gone.
    pub fn could_hold(&self, messages: Footprint) -> bool {
        Account { messages, ..*self.account.lock() }.is_within_cap(Tenant::Messages)
    }

    /// Whether these messages can fit only once others have been finished.
    pub fn is_full_for(&self, messages: Footprint) -> bool {
        let mut account = *self.account.lock();
        account.messages.replace(Footprint::default(), messages);
        let can_free = account.spares_ids || account.options.when_full == WhenFull::DropOldest;
        // Unless it is pressed, it may still be keeping segments for replay.
        !can_free && !account.is_within_cap(Tenant::Messages) && self.is_pressed()
    }

    /// False if dead letters have all their share to themselves, so that no removal can help one.
    pub fn may_crowd_out_letters(&self) -> bool {
        let account = self.account.lock();
        let TopicOptions { max_bytes, when_full, .. } = account.options;
        let leaves_share = |cap| account.cost_without_letters() <= cap - cap / DEAD_LETTER_SHARE;
        !(when_full == WhenFull::DropOldest && max_bytes.is_some_and(leaves_share))
    }

    /// Whether these dead letters would fit in place of this segment.
    pub fn could_trade(&self, segment: Footprint, letters: Footprint) -> bool {
        let mut account = *self.account.lock();
        account.messages.replace(segment, Footprint::default());
        account.letters.replace(Footprint::default(), letters);
        account.is_within_cap(Tenant::DeadLetters)
    }

    /// Refuses a cap that the groups' own files would leave no room under.
    pub fn check_room_for(&self, options: TopicOptions, groups: usize) -> Result<()> {
        let (messages, letters) =
            (Footprint::of_segment(LEAST_USEFUL_BYTES, 0), Footprint::default());
        let account =
            Account { options, groups: groups as u64, messages, letters, ..*self.account.lock() };
        let rule = format!(
            "it is too small for {groups} groups, which take 4 KiB each for every queue and segment"
        );
        account
            .is_within_cap(Tenant::Messages)
            .then_some(())
            .ok_or(Error::InvalidSetting { setting: "cap on the topic's size", rule })
    }

    /// Nothing is kept for replay for as long as the result lives.
    pub fn press(&self) -> Pressure<'_> {
        self.account.lock().pressing += 1;
        Pressure(self)
    }

    /// Whether the topic is so near its cap that nothing should be kept for replay.
    pub fn is_pressed(&self) -> bool {
        let mut after_a_roll = *self.account.lock();
        let segment = Footprint::of_segment(after_a_roll.options.segment_limit(), 0);
        after_a_roll.messages.replace(Footprint::default(), segment);
        after_a_roll.pressing > 0 || !after_a_roll.is_within_cap(Tenant::Messages)
    }

    pub fn changes(&self) -> u64 {
        self.account.lock().changes
    }

    /// Tells those who wait for room to try again.
    pub fn announce_change(&self) {
        self.account.lock().changes += 1;
        self.changed.notify_all();
    }

    pub fn wait_for_change(&self, seen: u64, timeout: Duration) {
        self.changed.wait_while_for(
            &mut self.account.lock(),
            |account| account.changes == seen,
            timeout,
        );
    }
}

pub(crate) struct Pressure<'a>(&'a Quota);

impl Drop for Pressure<'_> {
    fn drop(&mut self) {
        self.0.account.lock().pressing -= 1;
    }
}

#[cfg(test)]
mod tests {
    use crate::{Message, Store, TopicOptions};

    #[test]
    fn a_sender_that_waits_keeps_up_the_pressure_while_others_grow_their_logs() {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::open(dir.path()).unwrap();
        let topic = store.ensure_topic("t", TopicOptions::new().max_bytes(1 << 20)).unwrap();
        let quota = &topic.queues()[0].log.home.quota;
        let waiting = quota.press();
        topic.queues()[0].append(Message::new("small")).unwrap();
        assert!(quota.is_pressed());
        drop(waiting);
        assert!(!quota.is_pressed());
    }
}
