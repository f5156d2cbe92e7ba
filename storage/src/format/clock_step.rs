//! The file in which a log notes that the time of day has stepped back.

use std::path::Path;

use super::block::Magic;
use crate::fs::Disk;
use crate::types::{Offset, Result, Timestamp};

const FILE_NAME: &str = "clock";
const MAGIC: Magic = Magic::first(b"ferryclk");

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct ClockStep {
    /// How far the clock had got before it stepped back.
    pub reached: Timestamp,
    /// The records from here on may have been written after the step.
    pub start: Offset,
    /// All before `end` had been written by `time`.
    pub end: Offset,
    pub time: Timestamp,
}

impl ClockStep {
    /// Returns `None` if there has been no step, or its file cannot be read.
    pub fn load(disk: &dyn Disk, dir: &Path) -> Option<Self> {
        let path = dir.join(FILE_NAME);
        let [reached, start, end, time] =
            MAGIC.decode_array(&disk.read_file(&path).ok()?, &path).ok()?;
        let (start, end) = (Offset::stored(start)?, Offset::stored(end)?);
        Some(Self { reached: Timestamp(reached), start, end, time: Timestamp(time) })
    }

    pub fn save(self, disk: &dyn Disk, dir: &Path) -> Result<()> {
        let words = [self.reached.0, self.start.0, self.end.0, self.time.0];
        disk.swap_in(&dir.join(FILE_NAME), &MAGIC.encode(&words))
    }
}
