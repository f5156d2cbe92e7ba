//! Reads a status index from its files, which works beside a running group or another process.

use std::io::ErrorKind;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rangemap::RangeSet;

use super::checkpoint::CheckpointFile;
use crate::format::{FileKind, SegmentName, SlotValue, WORD_BYTES, each_word, status_files};
use crate::fs::{Access, File};
use crate::log::LogView;
use crate::types::{Error, Offset, Result, Status, beside_owner, count_offsets, if_found};

/// Some messages, by status.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Counts {
    /// All that are not finished, the next four included.
    pub unfinished: u64,
    pub in_flight: u64,
    pub retrying: u64,
    pub redriven: u64,
    /// These are dead, and there has been no room to copy them to the dead letters.
    pub uncopied: u64,
    /// The uncopied all lie in this range.
    pub uncopied_within: Option<Range<Offset>>,
    /// The first that is not finished.
    pub oldest: Option<Offset>,
}

pub(crate) struct StatusView {
    log: Arc<LogView>,
    dir: PathBuf,
    /// The segments that have a status file.
    names: Vec<SegmentName>,
    /// These count as finished, whatever their words say. So does all before the floor.
    lost: RangeSet<Offset>,
    floor: Offset,
    /// What the floor comes from. Checking it can take opening the log again, so that is done once.
    checkpoint: Option<SlotValue>,
    /// The segment that [`Self::get`] was last asked about, if it has a file.
    last: Option<(SegmentName, Arc<dyn File>)>,
}

impl StatusView {
    pub(super) fn new(
        log: &Arc<LogView>,
        dir: &Path,
        names: Vec<SegmentName>,
        lost: RangeSet<Offset>,
        floor: Offset,
    ) -> Self {
        let (log, dir) = (log.clone(), dir.to_owned());
        Self { log, dir, names, lost, floor, checkpoint: None, last: None }
    }

    /// Opens the index of `log` that `group` has in `dir`.
    pub fn open(log: &Arc<LogView>, dir: &Path, group: &str) -> Result<Self> {
        // They are listed first, since a file is removed only after a checkpoint has passed it.
        let names = status_files(&**log.disk(), dir)?;
        let mut view = Self::new(log, dir, names, log.losses().gaps(group), log.first());
        view.read_floor().map(|()| view)
    }

    /// Opens the index for `read`, and again if the owner removes what that was reading.
    pub fn read<T>(
        log: &Arc<LogView>,
        dir: &Path,
        group: &str,
        read: impl Fn(&Self) -> Result<T>,
    ) -> Result<T> {
        beside_owner(|| {
            let view = Self::open(log, dir, group)?;
            let seen = read(&view)?;
            // The words of a segment that went meanwhile may have been passed over.
            let gone = || Error::io("count the status in", dir, ErrorKind::NotFound.into());
            (view.floor >= log.first()).then_some(seen).ok_or_else(gone)
        })
    }

    /// Every message before this is finished. It follows the checkpoint as files are opened.
    pub fn floor(&self) -> Offset {
        self.floor
    }

    fn read_floor(&mut self) -> Result<()> {
        let file = CheckpointFile::open(&self.log, &self.dir, Access::Read)?;
        if file.value() != self.checkpoint {
            let first = self.log.first();
            self.floor = file.floor_beside_owner()?.max(first);
            self.checkpoint = file.value();
        }
        Ok(())
    }

    /// A message that is lost, or below the floor, reads as [`Status::Done`].
    pub fn get(&mut self, offset: Offset) -> Result<Status> {
        let Some(span) = self.log.span(offset).filter(|_| offset >= self.floor) else {
            return Ok(Status::Done);
        };
        if self.last.as_ref().is_none_or(|(last, _)| *last != span.name()) {
            self.last = if_found(self.open_file(span.name()))?.map(|file| (span.name(), file));
            // It is read second, since a file is removed only after a checkpoint has passed it.
            self.read_floor()?;
        }
        if offset < self.floor || self.lost.contains(&offset) {
            return Ok(Status::Done);
        }
        let mut status = Status::NEW;
        if let Some((name, file)) = &self.last {
            each_word(&**file, *name, offset..offset + 1, |address, word| {
                status = word.decode(address);
                Ok(())
            })?;
        }
        Ok(status)
    }

    pub fn count(&self, offsets: Range<Offset>) -> Result<Counts> {
        let unfinished = count_offsets(&self.not_lost(&offsets));
        let mut counts = Counts { unfinished, ..Counts::default() };
        let past_lost = |offset: Offset| self.lost.get(&offset).map_or(offset, |lost| lost.end);
        let mut oldest = past_lost(offsets.start.max(self.floor));
        self.each_status(offsets.clone(), |offset, status| match status {
            Status::Waiting { .. } => {}
            Status::InFlight(_) => counts.in_flight += 1,
            Status::Retry(..) => counts.retrying += 1,
            Status::Redriven(_) => counts.redriven += 1,
            Status::Condemned { .. } => {
                counts.uncopied += 1;
                counts.uncopied_within.get_or_insert(offset..offset).end = offset + 1;
            }
            Status::Done | Status::Dead => {
                counts.unfinished -= 1;
                if offset == oldest {
                    oldest = past_lost(offset + 1);
                }
            }
        })?;
        Ok(Counts { oldest: (oldest < offsets.end).then_some(oldest), ..counts })
    }

    pub fn count_all(&self) -> Result<Counts> {
        self.count(self.floor..self.log.end())
    }

    pub fn unfinished(&self, offsets: Range<Offset>) -> Result<RangeSet<Offset>> {
        let mut unfinished = self.not_lost(&offsets);
        self.each_status(offsets, |offset, status| {
            if status.is_finished() {
                unfinished.remove(offset..offset + 1);
            }
        })?;
        Ok(unfinished)
    }

    pub(super) fn not_lost(&self, offsets: &Range<Offset>) -> RangeSet<Offset> {
        let offsets = offsets.start.max(self.floor)..offsets.end;
        if offsets.is_empty() { RangeSet::new() } else { self.lost.gaps(&offsets).collect() }
    }

    /// Visits in order the messages that have a word, and are neither lost nor below the floor.
    pub fn each_status(
        &self,
        offsets: Range<Offset>,
        mut visit: impl FnMut(Offset, Status),
    ) -> Result<()> {
        for &name in &self.names {
            let end = self.log.span_of(name).map_or(Offset(0), |span| span.offsets.end);
            let shared = offsets.start.max(self.floor).max(name.base)..offsets.end.min(end);
            if !shared.is_empty() {
                each_word(&*self.open_file(name)?, name, shared, |address, word| {
                    if !self.lost.contains(&address.offset) {
                        visit(address.offset, word.decode(address));
                    }
                    Ok(())
                })?;
            }
        }
        Ok(())
    }

    /// The offsets that each file has words for. Any number of offsets can be missing between two.
    pub(super) fn covered(&self) -> impl Iterator<Item = Result<Range<Offset>>> {
        self.names.iter().map(|name| {
            let bytes = self.log.disk().tree_bytes(&name.path(&self.dir, FileKind::Status))?;
            Ok(name.base..name.base + bytes.div_ceil(WORD_BYTES as u64))
        })
    }

    fn open_file(&self, name: SegmentName) -> Result<Arc<dyn File>> {
        self.log.disk().open(&name.path(&self.dir, FileKind::Status), Access::Read)
    }
}
