//! Reads a status index from its files, to count or to recover it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Status;
use super::checkpoint::{Checkpoint, CheckpointFile};
use super::files::{FileName, WORD_BYTES};
use super::word::{Place, Word};
use crate::disk::{Access, File};
use crate::error::if_found;
use crate::log::Log;
use crate::{Offset, Result};

const READ_BYTES: usize = 256 << 10;
const MAX_COUNT_TRIES: usize = 10;

/// The messages from the floor on, by status.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Counts {
    /// All that are not finished, the next three included.
    pub unfinished: u64,
    pub in_flight: u64,
    pub retrying: u64,
    pub condemned: u64,
}

/// Counts by reading the files, so it works beside a running group or another process.
pub(crate) fn count(log: &Log, dir: &Path) -> Result<Counts> {
    // If the floor rises meanwhile, a file may be gone, and a fresh look has the new floor.
    for _ in 0..MAX_COUNT_TRIES {
        if let Some(counts) = if_found(Survey::new(log, dir)?.count())? {
            return Ok(counts);
        }
    }
    Survey::new(log, dir)?.count()
}

pub(super) struct Survey<'a> {
    log: &'a Log,
    dir: PathBuf,
    pub end: Offset,
    pub names: Vec<FileName>,
    pub checkpoint_file: CheckpointFile,
    pub checkpoint: Checkpoint,
}

impl<'a> Survey<'a> {
    pub fn new(log: &'a Log, dir: &Path) -> Result<Self> {
        // Listed first, since a file is removed only after a checkpoint has passed it.
        let names = if_found(log.context.disk.list(dir))?.unwrap_or_default();
        let names = names.iter().filter_map(|name| FileName::parse(name)).collect();
        let checkpoint_file = CheckpointFile::open(log, dir)?;
        let checkpoint = checkpoint_file.read(log)?;
        Ok(Self {
            log,
            dir: dir.to_owned(),
            end: log.visible_end(),
            names,
            checkpoint_file,
            checkpoint,
        })
    }

    pub fn open(&self, name: FileName, access: Access) -> Result<Arc<dyn File>> {
        self.log.context.disk.open(&name.path(&self.dir), access)
    }

    /// Where the records that a file speaks for end, or `None` if their segment was lost.
    pub fn records_end(&self, name: FileName) -> Result<Option<Offset>> {
        if !(self.log.first()..self.end).contains(&name.base) {
            return Ok(None);
        }
        let span = self.log.span(name.base)?;
        Ok((span.segment == name.segment).then_some(span.offsets.end.min(self.end)))
    }

    /// Visits the file's words from the floor on, except those that are zero.
    pub fn each_word(
        &self,
        name: FileName,
        file: &dyn File,
        mut visit: impl FnMut(Place, Word) -> Result<()>,
    ) -> Result<()> {
        let size = file.size()?;
        let below_floor = usize::try_from(self.checkpoint.floor - name.base).unwrap_or(usize::MAX);
        for position in (below_floor.saturating_mul(WORD_BYTES)..size).step_by(READ_BYTES) {
            let bytes = file.read(position, READ_BYTES.min(size - position))?;
            for (index, word) in bytes.as_chunks().0.iter().enumerate() {
                let word = u64::from_le_bytes(*word);
                if word != 0 {
                    let offset = name.base + (position / WORD_BYTES + index) as u64;
                    visit(Place { segment: name.segment, offset }, Word(word))?;
                }
            }
        }
        Ok(())
    }

    pub fn count(&self) -> Result<Counts> {
        let mut counts =
            Counts { unfinished: self.end - self.checkpoint.floor, ..Counts::default() };
        for &name in &self.names {
            let Some(end) = self.records_end(name)? else { continue };
            self.each_word(name, &*self.open(name, Access::Read)?, |place, word| {
                match word.decode(place) {
                    _ if place.offset >= end => {}
                    Status::Waiting { .. } => {}
                    Status::InFlight(_) => counts.in_flight += 1,
                    Status::Retry(..) => counts.retrying += 1,
                    Status::Condemned { .. } => counts.condemned += 1,
                    Status::Done | Status::Dead => {
                        counts.unfinished = counts.unfinished.saturating_sub(1)
                    }
                }
                Ok(())
            })?;
        }
        Ok(counts)
    }
}
