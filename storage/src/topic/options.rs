//! A topic's settings, and the file that keeps them.

use std::borrow::Borrow;
use std::ops::RangeInclusive;
use std::path::Path;

use crate::block::Magic;
use crate::disk::Disk;
use crate::log::LogSettings;
use crate::record::batch_len;
use crate::{Error, Message, Result};

const FILE_NAME: &str = "settings";
const MAGIC: Magic = Magic(b"ferrytop");

const QUEUES: RangeInclusive<usize> = 1..=4096;
const SEGMENT_BYTES: RangeInclusive<usize> = 64 << 10..=1 << 30;
/// With all its fields, and as a dead letter, the largest message is still a legal batch.
const MAX_BODY_BYTES: RangeInclusive<usize> = 1..=63 << 20;

/// What a message survives once sending it has returned. It always survives the death of the
/// process.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Durability {
    /// A background sync starts every [`flush_interval`](crate::StoreOptions::flush_interval).
    /// Power loss can take the end of each queue, sent since the last completed sync began.
    #[default]
    Interval,
    /// Sending waits for a sync, which concurrent senders share. Power loss takes nothing, and
    /// a message is not readable before it is durable.
    Sync,
}

/// The settings of a topic. They are stored with it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[must_use]
pub struct TopicOptions {
    pub(crate) queues: u32,
    pub(crate) durability: Durability,
    pub(crate) segment_bytes: usize,
    pub(crate) max_body_bytes: usize,
}

impl Default for TopicOptions {
    fn default() -> Self {
        Self {
            queues: 1,
            durability: Durability::Interval,
            segment_bytes: 64 << 20,
            max_body_bytes: Self::DEFAULT_MAX_BODY_BYTES,
        }
    }
}

impl TopicOptions {
    /// The limit on a message's body, unless another is set.
    pub const DEFAULT_MAX_BODY_BYTES: usize = 4 << 20;

    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// The number of queues, from 1 (the default) to 4,096. It is fixed for the topic's life.
    pub fn queues(self, queues: u32) -> Self {
        Self { queues, ..self }
    }

    /// What a sent message survives; [`Durability::Interval`] by default.
    pub fn durability(self, durability: Durability) -> Self {
        Self { durability, ..self }
    }

    /// The size that a segment file grows to, from 64 KiB to 1 GiB; 64 MiB by default. A larger
    /// message or batch gets a segment to itself.
    pub fn segment_bytes(self, segment_bytes: usize) -> Self {
        Self { segment_bytes, ..self }
    }

    /// The limit on a message's body, up to 63 MiB; 4 MiB by default.
    pub fn max_body_bytes(self, max_body_bytes: usize) -> Self {
        Self { max_body_bytes, ..self }
    }

    /// Checks that each setting is within its range.
    pub fn check(&self) -> Result<()> {
        for (setting, value, range) in [
            ("number of queues", self.queues as usize, QUEUES),
            ("segment size", self.segment_bytes, SEGMENT_BYTES),
            ("limit on message bodies", self.max_body_bytes, MAX_BODY_BYTES),
        ] {
            if !range.contains(&value) {
                let rule = format!("{value} is not from {} to {}", range.start(), range.end());
                return Err(Error::InvalidSetting { setting, rule });
            }
        }
        Ok(())
    }

    /// Checks that a topic with these settings would take these messages in one append.
    pub fn check_batch<'a, M: Borrow<Message<'a>>>(&self, messages: &[M]) -> Result<()> {
        messages.iter().try_for_each(|message| message.borrow().check(self.max_body_bytes))?;
        batch_len(messages.iter().map(|message| message.borrow().draft())).map(drop)
    }

    pub(crate) fn log_settings(self) -> LogSettings {
        LogSettings { durability: self.durability, segment_bytes: self.segment_bytes }
    }

    pub(super) fn save(self, disk: &dyn Disk, dir: &Path) -> Result<()> {
        let sync = u64::from(self.durability == Durability::Sync);
        let words =
            [self.queues.into(), sync, self.segment_bytes as u64, self.max_body_bytes as u64];
        disk.replace_file(dir, FILE_NAME, &MAGIC.encode(&words))
    }

    pub(super) fn load(disk: &dyn Disk, dir: &Path) -> Result<Self> {
        let path = dir.join(FILE_NAME);
        let [queues, sync, segment_bytes, max_body_bytes] =
            MAGIC.decode_array(&disk.read_file(&path)?, &path)?;
        let options = Self {
            queues: queues.try_into().unwrap_or(0),
            durability: if sync == 0 { Durability::Interval } else { Durability::Sync },
            segment_bytes: segment_bytes.try_into().unwrap_or(0),
            max_body_bytes: max_body_bytes.try_into().unwrap_or(0),
        };
        options.check().map_err(|error| Error::damaged(&path, error.to_string()))?;
        Ok(options)
    }
}
