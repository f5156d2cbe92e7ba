//! The file that keeps a topic's settings.
//!
//! A new setting goes at the end of [`values`], which gives it the next tag. A file that lacks a tag
//! has that setting's default.

use std::path::Path;
use std::time::Duration;

use super::block::{Magic, Tagged, wrong_length};
use super::marker::Format;
use crate::types::{Durability, Error, Result, Stated, TopicOptions, WhenFull};

const MAGIC: Magic = Magic::first(b"ferrytop");
const TAGGED_VERSION: u32 = 2;
/// Version 1 has this many values, in the order of their tags and without them.
const UNTAGGED_VALUES: usize = 11;

fn values(options: TopicOptions) -> [u64; 12] {
    let (when_full, timeout) = match options.when_full {
        WhenFull::Reject => (0, Duration::ZERO),
        WhenFull::Block(timeout) => (1, timeout),
        WhenFull::DropOldest => (2, Duration::ZERO),
    };
    [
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
        if options.dedup_ids == usize::MAX { u64::MAX } else { options.dedup_ids as u64 },
        options.compress.into(),
    ]
}

pub(super) fn encode(options: TopicOptions, format: Format) -> Vec<u8> {
    match format {
        Format::One => {
            // Release 0.1 needs a number, and holds that many ids in memory.
            let endless = options.dedup_for(TopicOptions::FOREVER);
            MAGIC.encode(&values(options.dedup_ids(endless.dedup_limit()))[..UNTAGGED_VALUES])
        }
        Format::Two => MAGIC.in_version(TAGGED_VERSION).encode(Tagged::of(values(options)).words()),
    }
}

/// `path` is for the error.
pub(super) fn decode(bytes: &[u8], path: &Path) -> Result<TopicOptions> {
    let defaults = values(TopicOptions::new());
    let fields = match MAGIC.in_version(TAGGED_VERSION).decode_with_version(bytes, path)? {
        (TAGGED_VERSION, words) => Tagged::decode(&words, defaults.len() as u64, path)?,
        (_, words) if words.len() == UNTAGGED_VALUES => Tagged::of(words),
        _ => return Err(wrong_length(path)),
    };
    let mut values = (1..).zip(defaults).map(|(tag, default)| fields.get(tag).unwrap_or(default));
    let mut next = || values.next().unwrap_or(0);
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
        compress: next() != 0,
        stated: Stated::ALL,
    };
    options.check().map_err(|error| Error::damaged(path, error.to_string()))?;
    Ok(options)
}
