//! The file that keeps a topic's settings.

use std::path::Path;
use std::time::Duration;

use super::block::Magic;
use crate::types::{Durability, Error, Result, Stated, TopicOptions, WhenFull};

const MAGIC: Magic = Magic(b"ferrytop");

pub(super) fn encode(options: TopicOptions) -> Vec<u8> {
    let (when_full, timeout) = match options.when_full {
        WhenFull::Reject => (0, Duration::ZERO),
        WhenFull::Block(timeout) => (1, timeout),
        WhenFull::DropOldest => (2, Duration::ZERO),
    };
    MAGIC.encode(&[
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
    ])
}

/// Takes the words in the order in which [`encode`] gives them. `path` is for the error.
pub(super) fn decode(bytes: &[u8], path: &Path) -> Result<TopicOptions> {
    let mut words = MAGIC.decode_array::<11>(bytes, path)?.into_iter();
    let mut next = || words.next().unwrap_or(0);
    let options = TopicOptions {
        queues: next().try_into().unwrap_or(0),
        durability: if next() == 0 { Durability::Interval } else { Durability::Sync },
        segment_bytes: next().try_into().unwrap_or(0),
        max_body_bytes: next().try_into().unwrap_or(0),
        max_bytes: Some(next()).filter(|&cap| cap != 0),
        when_full: match (next(), next()) {
            (0, _) => WhenFull::Reject,
            (1, timeout) => WhenFull::Block(Duration::from_nanos(timeout)),
            (2, _) => WhenFull::DropOldest,
            _ => return Err(Error::damaged(path, "it names no known way to be full")),
        },
        keep_for: Duration::from_nanos(next()),
        keep_bytes: next(),
        dedup_for: Duration::from_nanos(next()),
        dedup_ids: next().try_into().unwrap_or(usize::MAX),
        stated: Stated::ALL,
    };
    options.check().map_err(|error| Error::damaged(path, error.to_string()))?;
    Ok(options)
}
