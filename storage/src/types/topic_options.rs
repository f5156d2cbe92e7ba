//! A topic's settings.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::error::{Error, Result};
use super::id::QueueId;

const QUEUES: RangeInclusive<usize> = 1..=TopicOptions::MAX_QUEUES as usize;
pub(crate) const MAX_SEGMENT_BYTES: usize = 1 << 30;
const SEGMENT_BYTES: RangeInclusive<usize> = 64 << 10..=MAX_SEGMENT_BYTES;
/// With all its fields, and as a dead letter, the largest message is still a legal batch.
const MAX_BODY_BYTES: RangeInclusive<usize> = 1..=63 << 20;
const DEDUP_IDS: RangeInclusive<usize> = 0..=100_000_000;
/// This stands for a number of dedup ids that nobody has given.
const DEFAULT_DEDUP_IDS: usize = usize::MAX;
/// Time ends no id of an endless window, so by default only this many count.
pub(crate) const ENDLESS_DEDUP_IDS: usize = 100_000;
const DEAD_LETTER_SEGMENT_BYTES: usize = 4 << 20;
/// Room comes back a segment at a time, so each queue's share of a cap is cut into this many.
const SEGMENTS_UNDER_CAP: u64 = 8;
const MIN_CAP_BYTES_PER_QUEUE: u64 = 256 << 10;

/// What a message survives once sending it has returned. It always survives the process's death.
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
    /// It removes the oldest segment, finished or not, and groups count the [`Loss`](crate::Loss).
    DropOldest,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum LogKind {
    Messages,
    DeadLetters,
}

/// Declares [`TopicOptions`] from a table. Each row gives a setting's method and what that takes,
/// its getter and type, its default, optionally a function that limits the value, and optionally
/// one that stands in for the getter. A new setting also needs a tag in `format/settings.rs`.
macro_rules! topic_options {
    (@get $options:ident.$name:ident) => { $options.$name };
    (@get $options:ident.$name:ident => $shown:ident) => { $shown($options) };
    ($(#[$about:meta])* TopicOptions;
     $($(#[$doc:meta])* $name:ident($given:ty), $getter:ident -> $type:ty = $default:expr
       $(, $limit:ident)? $(=> $shown:ident)?;)*) => {
        $(#[$about])*
        #[derive(Debug, Clone, Copy)]
        #[must_use]
        pub struct TopicOptions {
            $(pub(crate) $name: $type,)*
            pub(crate) stated: Stated,
        }

        /// Each flag says whether a caller has given the setting of that name.
        #[derive(Debug, Clone, Copy, Default)]
        pub struct Stated {
            $(pub $name: bool,)*
        }

        impl Stated {
            pub(crate) const ALL: Self = Self { $($name: true,)* };
        }

        impl PartialEq for TopicOptions {
            fn eq(&self, other: &Self) -> bool {
                $(self.$getter() == other.$getter())&&*
            }
        }

        impl Eq for TopicOptions {}

        impl Default for TopicOptions {
            fn default() -> Self {
                Self { $($name: $default,)* stated: Stated::default() }
            }
        }

        impl TopicOptions {
            $(
                $(#[$doc])*
                pub fn $name(mut self, $name: $given) -> Self {
                    self.$name = $($limit)?($name.into());
                    self.stated.$name = true;
                    self
                }

                #[doc = concat!("See [`Self::", stringify!($name), "`].")]
                pub fn $getter(&self) -> $type {
                    topic_options!(@get self.$name $(=> $shown)?)
                }
            )*

            /// Returns the settings that these state, and those of `base` for the rest.
            pub(crate) fn over(self, base: Self) -> Self {
                Self {
                    $($name: if self.stated.$name { self.$name } else { base.$name },)*
                    stated: Stated::ALL,
                }
            }
        }
    };
}

topic_options! {
    /// The settings of a topic. They are stored with it.
    ///
    /// A setting is stated by calling its method, even with the default. A new topic has the defaults
    /// for the rest, and [`ensure_topic`](crate::Store::ensure_topic) leaves them as they are.
    /// Options are equal if their values are, stated or not.
    ///
    /// ```
    /// # use ferrylog_storage::{Durability, TopicOptions, WhenFull};
    /// let clicks = TopicOptions::new().durability(Durability::Interval);
    /// let readings = TopicOptions::new().max_bytes(200 << 20).when_full(WhenFull::DropOldest);
    /// ```
    TopicOptions;

    /// The number of queues, from 1 (the default) to 4,096. It is fixed for the topic's life.
    queues(u32), get_queues -> u32 = 1;

    /// What a sent message survives; [`Durability::Sync`] by default.
    durability(Durability), get_durability -> Durability = Durability::default();

    /// The size that a segment file grows to, from 64 KiB to 1 GiB; 64 MiB by default. A larger
    /// message or batch gets a segment to itself.
    segment_bytes(usize), get_segment_bytes -> usize = 64 << 20;

    /// The limit on a message's body, up to 63 MiB; 4 MiB by default.
    max_body_bytes(usize), get_max_body_bytes -> usize = 4 << 20;

    /// A cap on all the topic's files, status and dead letters included; none by default. The least
    /// is 256 KiB for each queue. Segments shrink to suit it, and one append may take up to half
    /// of the cap.
    max_bytes(impl Into<Option<u64>>), get_max_bytes -> Option<u64> = None;

    /// What a send does at the cap; [`WhenFull::Reject`] by default. Without a
    /// [cap](Self::max_bytes) this has no effect, not even on a full disk.
    when_full(WhenFull), get_when_full -> WhenFull = WhenFull::default(), storable_timeout;

    /// How long messages are kept for replay, once the last group has finished them;
    /// 72 hours by default. Near the cap, or on a full disk, none is kept for that.
    ///
    /// With [`Self::FOREVER`] here and `u64::MAX` for [`Self::keep_bytes`], the topic keeps every
    /// message, and sends are refused instead. Only [`WhenFull::DropOldest`] then removes any.
    keep_for(Duration), get_keep_for -> Duration = Duration::from_secs(72 * 3600), storable;

    /// How much is kept for replay at most; 1 GiB by default.
    keep_bytes(u64), get_keep_bytes -> u64 = 1 << 30;

    /// Whether sealed segments are compressed with LZ4, in the background; off by default. It costs
    /// an append nothing. A damaged block then costs all the messages in its 64 KiB.
    compress(bool), get_compress -> bool = false;

    /// How long a queue remembers a [dedup id](crate::Message::dedup_id); 10 minutes by default.
    /// Zero turns deduplication off.
    ///
    /// An id outlasts its message, and takes 50 bytes of the disk and of the topic's cap meanwhile.
    dedup_for(Duration), get_dedup_for -> Duration = Duration::from_secs(600), storable;

    /// Has only this many of each queue's latest dedup ids count, up to 100 million.
    ///
    /// By default all count that are within [`Self::dedup_for`], however many, which reads as
    /// 100 million. If that is [`Self::FOREVER`], the default is 100,000.
    dedup_ids(usize), get_dedup_ids -> usize = DEFAULT_DEDUP_IDS => shown_dedup_ids;
}

fn storable(duration: Duration) -> Duration {
    duration.min(TopicOptions::FOREVER)
}

fn storable_timeout(when_full: WhenFull) -> WhenFull {
    let WhenFull::Block(timeout) = when_full else { return when_full };
    WhenFull::Block(storable(timeout))
}

fn shown_dedup_ids(options: &TopicOptions) -> usize {
    match options.dedup_ids {
        DEFAULT_DEDUP_IDS => options.dedup_limit().min(*DEDUP_IDS.end()),
        given => given,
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

    /// Checks that each setting is within its range.
    pub fn check(&self) -> Result<()> {
        for (setting, value, range) in [
            ("number of queues", self.queues as usize, QUEUES),
            ("segment size", self.segment_bytes, SEGMENT_BYTES),
            ("limit on message bodies", self.max_body_bytes, MAX_BODY_BYTES),
            ("number of dedup ids", self.get_dedup_ids(), DEDUP_IDS),
        ] {
            if !range.contains(&value) {
                let rule = format!("{value} is not from {} to {}", range.start(), range.end());
                return Err(Error::InvalidSetting { setting, rule });
            }
        }
        let least = MIN_CAP_BYTES_PER_QUEUE * u64::from(self.queues);
        if let Some(cap) = self.max_bytes.filter(|&cap| cap < least) {
            let need = format!("it takes 256 KiB for each queue, so {least}");
            let rule = format!("{cap} bytes is too small to work: {need}");
            return Err(Error::InvalidSetting { setting: "cap on the topic's size", rule });
        }
        Ok(())
    }

    /// Returns whether finished messages stay even when there is no room for new ones.
    pub(crate) fn keeps_every_message(self) -> bool {
        self.keep_for == Self::FOREVER && self.keep_bytes == u64::MAX
    }

    /// Returns how many of a queue's latest dedup ids may count.
    pub(crate) fn dedup_limit(self) -> usize {
        match (self.dedup_ids, self.dedup_for) {
            (DEFAULT_DEDUP_IDS, Self::FOREVER) => ENDLESS_DEDUP_IDS,
            (ids, _) => ids,
        }
    }

    pub(crate) fn queue_ids(self) -> impl Iterator<Item = QueueId> {
        (0..self.queues).map(QueueId)
    }

    pub(crate) fn segment_limit(self) -> usize {
        self.segment_bytes.min(self.share_of_cap(SEGMENTS_UNDER_CAP * u64::from(self.queues)))
    }

    /// Returns the size at which a segment of this kind of log takes no more records.
    pub(crate) fn segment_limit_of(self, kind: LogKind) -> usize {
        match kind {
            LogKind::Messages => self.segment_limit(),
            LogKind::DeadLetters => self.segment_limit().min(DEAD_LETTER_SEGMENT_BYTES),
        }
    }

    pub(crate) fn append_limit(self) -> usize {
        self.share_of_cap(2)
    }

    fn share_of_cap(self, shares: u64) -> usize {
        let share = self.max_bytes.and_then(|cap| cap.checked_div(shares));
        share.and_then(|bytes| usize::try_from(bytes).ok()).unwrap_or(usize::MAX)
    }
}
