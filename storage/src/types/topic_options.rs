//! A topic's settings.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::error::{Error, Result};
use super::id::QueueId;
use super::stated::Stated;

pub(crate) const QUEUES: RangeInclusive<usize> = 1..=TopicOptions::MAX_QUEUES as usize;
const SEGMENT_BYTES: RangeInclusive<usize> = 64 << 10..=1 << 30;
/// With all its fields, and as a dead letter, the largest message is still a legal batch.
const MAX_BODY_BYTES: RangeInclusive<usize> = 1..=63 << 20;
const DEDUP_IDS: RangeInclusive<usize> = 0..=100_000_000;
const DEAD_LETTER_SEGMENT_BYTES: usize = 4 << 20;
/// Room comes back a segment at a time, so each queue's share of a cap is cut into this many.
const SEGMENTS_UNDER_CAP: u64 = 8;
const MIN_CAP_BYTES_PER_QUEUE: u64 = 256 << 10;

/// What a message survives once sending it has returned. It always survives the death of the
/// process.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Durability {
    /// Sending waits for no sync. One starts in the background every
    /// [`flush_interval`](crate::StoreOptions::flush_interval), and power loss can take the end of
    /// each queue, sent since the last completed sync began.
    Interval,
    /// Sending waits for a sync, which concurrent senders share. Power loss takes nothing, and
    /// a message is not readable before it is durable.
    #[default]
    Sync,
}

/// What a send does when the topic has reached its [`max_bytes`](TopicOptions::max_bytes), and
/// nothing finished is left to remove.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum WhenFull {
    /// It fails with [`Error::TopicFull`].
    #[default]
    Reject,
    /// It waits this long for groups to finish messages, and then fails.
    Block(Duration),
    /// It removes the oldest segment, finished or not. What that costs each group is a
    /// [`Loss`](crate::Loss).
    DropOldest,
}

/// The settings of a topic. They are stored with it.
///
/// A setting is stated by calling its method, even with the default. A new topic has the defaults for
/// the rest, and [`ensure_topic`](crate::Store::ensure_topic) leaves them as they are. Options are
/// equal if their values are, stated or not.
///
/// ```
/// # use ferrylog_storage::{Durability, TopicOptions, WhenFull};
/// let clicks = TopicOptions::new().durability(Durability::Interval);
/// let readings = TopicOptions::new().max_bytes(200 << 20).when_full(WhenFull::DropOldest);
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[must_use]
pub struct TopicOptions {
    pub(crate) queues: u32,
    pub(crate) durability: Durability,
    pub(crate) segment_bytes: usize,
    pub(crate) max_body_bytes: usize,
    pub(crate) max_bytes: Option<u64>,
    pub(crate) when_full: WhenFull,
    pub(crate) keep_for: Duration,
    pub(crate) keep_bytes: u64,
    pub(crate) dedup_for: Duration,
    pub(crate) dedup_ids: usize,
    pub(crate) stated: Stated,
}

/// What a log holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum LogKind {
    Messages,
    DeadLetters,
}

impl Default for TopicOptions {
    fn default() -> Self {
        Self {
            queues: 1,
            durability: Durability::default(),
            segment_bytes: 64 << 20,
            max_body_bytes: 4 << 20,
            max_bytes: None,
            when_full: WhenFull::Reject,
            keep_for: Duration::from_secs(72 * 3600),
            keep_bytes: 1 << 30,
            dedup_for: Duration::from_secs(600),
            dedup_ids: 100_000,
            stated: Stated::default(),
        }
    }
}

impl TopicOptions {
    /// The most queues that a topic can have.
    pub const MAX_QUEUES: u32 = 4096;
    /// The longest duration that a topic stores, 584 years. A longer one is cut to this.
    pub const FOREVER: Duration = Duration::from_nanos(u64::MAX);

    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// The number of queues, from 1 (the default) to 4,096. It is fixed for the topic's life.
    pub fn queues(self, queues: u32) -> Self {
        Self { queues, stated: Stated { queues: true, ..self.stated }, ..self }
    }

    /// What a sent message survives; [`Durability::Sync`] by default.
    pub fn durability(self, durability: Durability) -> Self {
        Self { durability, stated: Stated { durability: true, ..self.stated }, ..self }
    }

    /// The size that a segment file grows to, from 64 KiB to 1 GiB; 64 MiB by default. A larger
    /// message or batch gets a segment to itself.
    pub fn segment_bytes(self, segment_bytes: usize) -> Self {
        Self { segment_bytes, stated: Stated { segment_bytes: true, ..self.stated }, ..self }
    }

    /// The limit on a message's body, up to 63 MiB; 4 MiB by default.
    pub fn max_body_bytes(self, max_body_bytes: usize) -> Self {
        Self { max_body_bytes, stated: Stated { max_body_bytes: true, ..self.stated }, ..self }
    }

    /// A cap on all the topic's files together, status and dead letters included; none by default.
    /// It must be at least 256 KiB for each queue. Segments shrink to suit it, and one append may
    /// take half of it at most.
    pub fn max_bytes(self, max_bytes: impl Into<Option<u64>>) -> Self {
        Self {
            max_bytes: max_bytes.into(),
            stated: Stated { max_bytes: true, ..self.stated },
            ..self
        }
    }

    /// What a send does at the cap; [`WhenFull::Reject`] by default. Without a
    /// [cap](Self::max_bytes) this has no effect, not even on a full disk.
    pub fn when_full(self, when_full: WhenFull) -> Self {
        let when_full = match when_full {
            WhenFull::Block(timeout) => WhenFull::Block(timeout.min(Self::FOREVER)),
            other => other,
        };
        Self { when_full, stated: Stated { when_full: true, ..self.stated }, ..self }
    }

    /// How long after its last append a segment that every group has finished is kept for replay;
    /// 72 hours by default. Near the cap, or on a full disk, none is kept for that.
    ///
    /// With [`Self::FOREVER`] here and `u64::MAX` for [`Self::keep_bytes`], the topic keeps every
    /// message, and sends are refused instead. Only [`WhenFull::DropOldest`] then removes any.
    pub fn keep_for(self, keep_for: Duration) -> Self {
        Self {
            keep_for: keep_for.min(Self::FOREVER),
            stated: Stated { keep_for: true, ..self.stated },
            ..self
        }
    }

    /// How much is kept for replay at most; 1 GiB by default.
    pub fn keep_bytes(self, keep_bytes: u64) -> Self {
        Self { keep_bytes, stated: Stated { keep_bytes: true, ..self.stated }, ..self }
    }

    /// How long a queue remembers a [dedup id](Message::dedup_id); 10 minutes by default. Zero
    /// turns deduplication off.
    ///
    /// An id is stored only in its message, whose segment is kept meanwhile. If the segment has to
    /// go to make room, the id is known only until the store is closed.
    pub fn dedup_for(self, dedup_for: Duration) -> Self {
        Self {
            dedup_for: dedup_for.min(Self::FOREVER),
            stated: Stated { dedup_for: true, ..self.stated },
            ..self
        }
    }

    /// How many of the latest dedup ids each queue remembers, up to 100 million; 100,000 by
    /// default. Each takes about 100 bytes of memory.
    pub fn dedup_ids(self, dedup_ids: usize) -> Self {
        Self { dedup_ids, stated: Stated { dedup_ids: true, ..self.stated }, ..self }
    }

    /// See [`Self::queues`].
    pub fn get_queues(&self) -> u32 {
        self.queues
    }

    /// See [`Self::durability`].
    pub fn get_durability(&self) -> Durability {
        self.durability
    }

    /// See [`Self::segment_bytes`].
    pub fn get_segment_bytes(&self) -> usize {
        self.segment_bytes
    }

    /// See [`Self::max_body_bytes`].
    pub fn get_max_body_bytes(&self) -> usize {
        self.max_body_bytes
    }

    /// See [`Self::max_bytes`].
    pub fn get_max_bytes(&self) -> Option<u64> {
        self.max_bytes
    }

    /// See [`Self::when_full`].
    pub fn get_when_full(&self) -> WhenFull {
        self.when_full
    }

    /// See [`Self::keep_for`].
    pub fn get_keep_for(&self) -> Duration {
        self.keep_for
    }

    /// See [`Self::keep_bytes`].
    pub fn get_keep_bytes(&self) -> u64 {
        self.keep_bytes
    }

    /// See [`Self::dedup_for`].
    pub fn get_dedup_for(&self) -> Duration {
        self.dedup_for
    }

    /// See [`Self::dedup_ids`].
    pub fn get_dedup_ids(&self) -> usize {
        self.dedup_ids
    }

    /// The settings that these state, and those of `base` for the rest.
    pub(crate) fn over(self, base: Self) -> Self {
        let stated = self.stated;
        let pick = |is_stated| if is_stated { &self } else { &base };
        Self {
            queues: pick(stated.queues).queues,
            durability: pick(stated.durability).durability,
            segment_bytes: pick(stated.segment_bytes).segment_bytes,
            max_body_bytes: pick(stated.max_body_bytes).max_body_bytes,
            max_bytes: pick(stated.max_bytes).max_bytes,
            when_full: pick(stated.when_full).when_full,
            keep_for: pick(stated.keep_for).keep_for,
            keep_bytes: pick(stated.keep_bytes).keep_bytes,
            dedup_for: pick(stated.dedup_for).dedup_for,
            dedup_ids: pick(stated.dedup_ids).dedup_ids,
            stated: Stated::ALL,
        }
    }

    /// Checks that each setting is within its range.
    pub fn check(&self) -> Result<()> {
        for (setting, value, range) in [
            ("number of queues", self.queues as usize, QUEUES),
            ("segment size", self.segment_bytes, SEGMENT_BYTES),
            ("limit on message bodies", self.max_body_bytes, MAX_BODY_BYTES),
            ("number of dedup ids", self.dedup_ids, DEDUP_IDS),
        ] {
            if !range.contains(&value) {
                let rule = format!("{value} is not from {} to {}", range.start(), range.end());
                return Err(Error::InvalidSetting { setting, rule });
            }
        }
        let least = MIN_CAP_BYTES_PER_QUEUE * u64::from(self.queues);
        if let Some(cap) = self.max_bytes.filter(|&cap| cap < least) {
            let rule = format!(
                "{cap} bytes is too small to work: it takes 256 KiB for each queue, so {least}"
            );
            return Err(Error::InvalidSetting { setting: "cap on the topic's size", rule });
        }
        Ok(())
    }

    /// Whether finished messages stay even when there is no room for new ones.
    pub(crate) fn keeps_every_message(self) -> bool {
        self.keep_for == Self::FOREVER && self.keep_bytes == u64::MAX
    }

    pub(crate) fn queue_ids(self) -> impl Iterator<Item = QueueId> {
        (0..self.queues).map(QueueId)
    }

    /// The size that a segment of messages grows to.
    pub(crate) fn segment_limit(self) -> usize {
        self.segment_bytes.min(self.share_of_cap(SEGMENTS_UNDER_CAP * u64::from(self.queues)))
    }

    /// The size at which a segment of this kind of log takes no more records.
    pub(crate) fn segment_limit_of(self, kind: LogKind) -> usize {
        match kind {
            LogKind::Messages => self.segment_limit(),
            LogKind::DeadLetters => self.segment_limit().min(DEAD_LETTER_SEGMENT_BYTES),
        }
    }

    /// The most that one append may take.
    pub(crate) fn append_limit(self) -> usize {
        self.share_of_cap(2)
    }

    fn share_of_cap(self, shares: u64) -> usize {
        let share = self.max_bytes.and_then(|cap| cap.checked_div(shares));
        share.and_then(|bytes| usize::try_from(bytes).ok()).unwrap_or(usize::MAX)
    }
}
