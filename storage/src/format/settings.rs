//! The file that keeps a topic's settings.

use std::path::Path;
use std::time::Duration;

use super::block::Magic;
use crate::fs::Disk;
use crate::types::{Durability, Error, Result, Stated, TopicOptions, WhenFull};

const MAGIC: Magic = Magic(b"ferrytop");

pub(crate) fn save_settings(disk: &dyn Disk, path: &Path, options: TopicOptions) -> Result<()> {
    let (when_full, timeout) = match options.when_full {
        WhenFull::Reject => (0, Duration::ZERO),
        WhenFull::Block(timeout) => (1, timeout),
        WhenFull::DropOldest => (2, Duration::ZERO),
    };
    let words = [
        options.queues.into(),
        u64::from(options.durability == Durability::Sync),
        options.segment_bytes as u64,
        options.max_body_bytes as u64,
        options.max_bytes.unwrap_or(0),
        when_full,
        timeout.as_nanos() as u64,
        options.keep_for.as_nanos() as u64,
        options.keep_bytes,
        options.dedup_for.as_nanos() as u64,
        options.dedup_ids as u64,
    ];
    disk.replace_file(path, &MAGIC.encode(&words))
}

pub(crate) fn load_settings(disk: &dyn Disk, path: &Path) -> Result<TopicOptions> {
    let [
        queues,
        sync,
        segment_bytes,
        max_body_bytes,
        cap,
        when_full,
        timeout,
        keep_for,
        keep_bytes,
        dedup_for,
        dedup_ids,
    ] = MAGIC.decode_array(&disk.read_file(path)?, path)?;
    let options = TopicOptions {
        queues: queues.try_into().unwrap_or(0),
        durability: if sync == 0 { Durability::Interval } else { Durability::Sync },
        segment_bytes: segment_bytes.try_into().unwrap_or(0),
        max_body_bytes: max_body_bytes.try_into().unwrap_or(0),
        max_bytes: (cap != 0).then_some(cap),
        when_full: match when_full {
            0 => WhenFull::Reject,
            1 => WhenFull::Block(Duration::from_nanos(timeout)),
            2 => WhenFull::DropOldest,
            _ => return Err(Error::damaged(path, "it names no known way to be full")),
        },
        keep_for: Duration::from_nanos(keep_for),
        keep_bytes,
        dedup_for: Duration::from_nanos(dedup_for),
        dedup_ids: dedup_ids.try_into().unwrap_or(usize::MAX),
        stated: Stated::ALL,
    };
    options.check().map_err(|error| Error::damaged(path, error.to_string()))?;
    Ok(options)
}
