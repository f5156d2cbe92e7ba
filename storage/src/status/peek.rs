//! Reads the status of single messages from the files, beside a running group or another process.

use std::path::PathBuf;
use std::sync::Arc;

use rangemap::RangeSet;

use super::Status;
use super::checkpoint::CheckpointFile;
use super::survey::each_word;
use crate::disk::{Access, File};
use crate::error::if_found;
use crate::log::{FileKind, Log, SegmentName};
use crate::slots::SlotValue;
use crate::{Offset, Result};

pub(crate) struct Peek {
    log: Arc<Log>,
    dir: PathBuf,
    lost: RangeSet<Offset>,
    floor: Offset,
    /// What `floor` comes from. Checking it can take opening the log again, so that is done once.
    checkpoint: Option<SlotValue>,
    /// The segment that was asked about last, if it has a file.
    last: Option<(SegmentName, Arc<dyn File>)>,
}

impl Peek {
    /// For `group`, whose index of `log` is in `dir`.
    pub fn new(log: &Arc<Log>, dir: PathBuf, group: &str) -> Result<Self> {
        let lost = log.losses().gaps(group);
        let mut peek =
            Self { log: log.clone(), dir, lost, floor: Offset(0), checkpoint: None, last: None };
        peek.read_floor().map(|()| peek)
    }

    /// Every message before this is finished. It rises as files are read.
    pub fn floor(&self) -> Offset {
        self.floor
    }

    /// A message that is lost, or below the floor, reads as [`Status::Done`].
    pub fn get(&mut self, offset: Offset) -> Result<Status> {
        let Some(span) = self.log.span(offset).filter(|_| offset >= self.floor) else {
            return Ok(Status::Done);
        };
        if self.last.as_ref().is_none_or(|(last, _)| *last != span.name) {
            let path = span.name.path(&self.dir, FileKind::Status);
            let file = if_found(self.log.context.disk.open(&path, Access::Read))?;
            self.last = file.map(|file| (span.name, file));
            // Second, since a file is removed only after a checkpoint has passed it.
            self.read_floor()?;
        }
        if offset < self.floor || self.lost.contains(&offset) {
            return Ok(Status::Done);
        }
        let mut status = Status::NEW;
        if let Some((name, file)) = &self.last {
            each_word(&**file, *name, offset..offset + 1, |place, word| {
                status = word.decode(place);
                Ok(())
            })?;
        }
        Ok(status)
    }

    fn read_floor(&mut self) -> Result<()> {
        let file = CheckpointFile::open(&*self.log.context.disk, &self.dir, Access::Read)?;
        if file.slots.value() != self.checkpoint {
            self.floor = file.floor_beside_owner(&self.log)?;
            self.checkpoint = file.slots.value();
        }
        Ok(())
    }
}
