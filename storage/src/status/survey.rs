//! Reads a status index from its files, which works beside a running group or another process.

use std::io::ErrorKind;
use std::ops::Range;
use std::path::Path;

use rangemap::RangeSet;

use super::checkpoint::CheckpointFile;
use super::files::{WORD_BYTES, position};
use super::word::{Place, Word};
use super::{Status, Tries};
use crate::disk::{Access, Disk, File};
use crate::error::{beside_owner, if_found};
use crate::log::{FileKind, Log, SegmentName};
use crate::{Error, Offset, Result, loss};

const READ_BYTES: usize = 256 << 10;

/// Some messages, by status.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Counts {
    /// All that are not finished, the next four included.
    pub unfinished: u64,
    pub in_flight: u64,
    pub retrying: u64,
    pub redriven: u64,
    pub condemned: u64,
    /// The condemned all lie in this range.
    pub condemned_within: Option<Range<Offset>>,
    /// The first that is not finished.
    pub oldest: Option<Offset>,
}

/// Counts the messages of `group`, whose index is in `dir`.
pub(crate) fn count(log: &Log, dir: &Path, group: &str) -> Result<Counts> {
    look(log, dir, group, |survey, open| survey.count(open))
}

/// Whether it has finished all of these.
pub(crate) fn are_finished(
    log: &Log,
    dir: &Path,
    group: &str,
    offsets: &Range<Offset>,
) -> Result<bool> {
    look(log, dir, group, |survey, open| {
        Ok(survey.count(offsets.start.max(open.start)..offsets.end)?.unfinished == 0)
    })
}

/// Its messages that are [`Status::Condemned`], each with its tries and whether it holds.
pub(crate) fn condemned(log: &Log, dir: &Path, group: &str) -> Result<Vec<(Offset, Tries, bool)>> {
    look(log, dir, group, |survey, open| {
        let mut found = Vec::new();
        survey.each_status(open, |offset, status| {
            if let Status::Condemned { tries, holds } = status {
                found.push((offset, tries, holds));
            }
        })?;
        Ok(found)
    })
}

/// `read` is given the offsets outside which every message is finished.
fn look<T>(
    log: &Log,
    dir: &Path,
    group: &str,
    read: impl Fn(&Survey<'_>, Range<Offset>) -> Result<T>,
) -> Result<T> {
    beside_owner(|| {
        let (disk, first) = (&*log.context.disk, log.first());
        // Listed first, since a file is removed only after a checkpoint has passed it.
        let names = list(disk, dir)?;
        let floor = CheckpointFile::open(disk, dir, Access::Read)?.floor_beside_owner(log)?;
        let survey = Survey { log, dir, names: &names, lost: &log.losses().gaps(group) };
        let seen = read(&survey, floor.max(first)..log.visible_end())?;
        // The words of a segment that went meanwhile may have been passed over.
        let is_stale = floor.max(first) < log.first();
        if is_stale {
            Err(Error::io("count the status in", dir, ErrorKind::NotFound.into()))
        } else {
            Ok(seen)
        }
    })
}

/// The segments that have a status file in `dir`, in order.
pub(super) fn list(disk: &dyn Disk, dir: &Path) -> Result<Vec<SegmentName>> {
    Ok(FileKind::Status.among(&if_found(disk.list(dir))?.unwrap_or_default()))
}

/// Visits the words that the file of the segment `name` has for `offsets`, except for zeros.
pub(super) fn each_word(
    file: &dyn File,
    name: SegmentName,
    offsets: Range<Offset>,
    mut visit: impl FnMut(Place, Word) -> Result<()>,
) -> Result<()> {
    let end = file.size()?.min(position(name, offsets.end));
    for start in (position(name, offsets.start)..end).step_by(READ_BYTES) {
        let mut bytes = file.read(start, READ_BYTES.min(end - start))?;
        // A word that the file cuts short is completed with zeros once the file is mapped.
        bytes.resize(bytes.len().next_multiple_of(WORD_BYTES), 0);
        for (index, word) in bytes.as_chunks().0.iter().enumerate() {
            let word = u64::from_le_bytes(*word);
            if word != 0 {
                let offset = name.base + (start / WORD_BYTES + index) as u64;
                visit(Place { segment: name.id, offset }, Word(word))?;
            }
        }
    }
    Ok(())
}

/// Where the records that a file speaks for end, or `None` if the log does not have its segment.
pub(super) fn records_end(log: &Log, name: SegmentName) -> Option<Offset> {
    log.span(name.base).filter(|span| span.name == name).map(|span| span.offsets.end)
}

pub(super) struct Survey<'a> {
    pub log: &'a Log,
    pub dir: &'a Path,
    pub names: &'a [SegmentName],
    /// These count as finished, whatever their words say.
    pub lost: &'a RangeSet<Offset>,
}

impl Survey<'_> {
    pub fn count(&self, offsets: Range<Offset>) -> Result<Counts> {
        let unfinished = loss::count(&self.not_lost(&offsets));
        let mut counts = Counts { unfinished, ..Counts::default() };
        let past_lost = |offset: Offset| self.lost.get(&offset).map_or(offset, |lost| lost.end);
        let mut oldest = past_lost(offsets.start);
        self.each_status(offsets.clone(), |offset, status| match status {
            Status::Waiting { .. } => {}
            Status::InFlight(_) => counts.in_flight += 1,
            Status::Retry(..) => counts.retrying += 1,
            Status::Redriven(_) => counts.redriven += 1,
            Status::Condemned { .. } => {
                counts.condemned += 1;
                counts.condemned_within.get_or_insert(offset..offset).end = offset + 1;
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

    pub fn unfinished(&self, offsets: Range<Offset>) -> Result<RangeSet<Offset>> {
        let mut unfinished = self.not_lost(&offsets);
        self.each_status(offsets, |offset, status| {
            if status.is_finished() {
                unfinished.remove(offset..offset + 1);
            }
        })?;
        Ok(unfinished)
    }

    fn not_lost(&self, offsets: &Range<Offset>) -> RangeSet<Offset> {
        if offsets.is_empty() { RangeSet::new() } else { self.lost.gaps(offsets).collect() }
    }

    /// Visits in order the messages that are not lost, and that something has happened to.
    pub fn each_status(
        &self,
        offsets: Range<Offset>,
        mut visit: impl FnMut(Offset, Status),
    ) -> Result<()> {
        for &name in self.names {
            let end = records_end(self.log, name).unwrap_or_default();
            let shared = offsets.start.max(name.base)..offsets.end.min(end);
            if !shared.is_empty() {
                let file = self
                    .log
                    .context
                    .disk
                    .open(&name.path(self.dir, FileKind::Status), Access::Read)?;
                each_word(&*file, name, shared, |place, word| {
                    if !self.lost.contains(&place.offset) {
                        visit(place.offset, word.decode(place));
                    }
                    Ok(())
                })?;
            }
        }
        Ok(())
    }
}
