//! When the groups of a topic last finished a message in each segment, as retention has seen it.
//!
//! An entry that is missing or out of date only makes its segment last longer.

use std::collections::BTreeMap;
use std::path::Path;

use super::block::Magic;
use super::segment_name::SegmentName;
use crate::fs::Disk;
use crate::types::{Offset, QueueId, Result, SegmentId, Timestamp};

const MAGIC: Magic = Magic::first(b"ferryfin");

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct FinishTime {
    /// The time holds for as long as the segment has this end, and this many unfinished messages.
    pub end: Offset,
    pub unfinished: u64,
    pub time: Timestamp,
    /// The lowest that the clock is known to have been since.
    pub lowest: Timestamp,
    /// A rewrite would have kept this many bytes, when `unfinished` was the second number.
    pub measured: Option<(u64, u64)>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct FinishTimes(pub BTreeMap<(QueueId, SegmentName), FinishTime>);

impl FinishTimes {
    pub fn save(&self, disk: &dyn Disk, path: &Path) -> Result<()> {
        let words = self.0.iter().flat_map(|((queue, name), entry)| {
            let (FinishTime { end, unfinished, time, lowest, .. }, queue) =
                (*entry, queue.0.into());
            let (bytes, then) = entry.measured.unwrap_or_default();
            [queue, name.base.0, name.id.0, end.0, unfinished, time.0, lowest.0, bytes, then]
        });
        disk.swap_in(path, &MAGIC.encode(&Vec::from_iter(words)))
    }

    pub fn load(disk: &dyn Disk, path: &Path) -> Result<Self> {
        let words = MAGIC.decode(&disk.read_file(path)?, path)?;
        let entry = |&[queue, base, id, end, unfinished, time, lowest, bytes, then]: &[u64; 9]| {
            let name = SegmentName { base: Offset(base), id: SegmentId(id) };
            let (end, time, lowest) = (Offset(end), Timestamp(time), Timestamp(lowest));
            let measured = Some((bytes, then)).filter(|_| then > 0);
            ((QueueId(queue as u32), name), FinishTime { end, unfinished, time, lowest, measured })
        };
        Ok(Self(words.as_chunks().0.iter().map(entry).collect()))
    }
}
