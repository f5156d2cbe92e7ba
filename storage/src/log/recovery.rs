//! Finds where a log starts and ends. Its owner makes that durable before anything relies on it.
//!
//! A named segment vouches for all before it, so only the last named one and the pending ones are
//! read. The [roll](super::roll) tells what a crash can leave of those.
//!
//! After an unclean end, the next append starts a new segment. Pages reach the disk in any order,
//! so writing on after a torn end could make stale records valid again, and old status would claim
//! the reused offsets. Checksums, message ids and status files are bound to a segment's random id,
//! so in a new segment neither can happen.

use std::ops::Range;

use super::listing::Listing;
use crate::format::{Extent, ExtentFile, FileKind, Losses, SegmentName, WHOLE_LOG};
use crate::fs::{Access, DRAFT_SUFFIX};
use crate::segment::{ScannedSegment, SegmentDir};
use crate::space::Charges;
use crate::types::{Error, Offset, QueueId, Result, SegmentId, best_effort, if_found};

/// What recovery found, and did, in one log.
#[derive(Debug, Clone, Default)]
pub(crate) struct LogRecovery {
    pub end: Offset,
    /// How many records beyond the watermark proved whole.
    pub salvaged: u64,
    pub torn: bool,
    pub discarded_segments: u64,
    pub damage: Vec<Error>,
}

pub(super) struct FoundSegment {
    pub name: SegmentName,
    /// Where its records end, at the most.
    pub end_position: usize,
    pub file_bytes: usize,
}

#[derive(Default)]
pub(super) struct FoundLog {
    pub first: Offset,
    pub segments: Vec<FoundSegment>,
    /// Whether appends may go on in the last segment.
    pub is_resumable: bool,
    pub losses: Losses,
    pub recovery: LogRecovery,
}

impl FoundLog {
    /// Looks at a log without changing it. One with no directory is empty.
    pub fn beside_owner(dir: &SegmentDir, queue: QueueId) -> Result<Self> {
        let listing = if_found(Listing::beside_owner(&*dir.disk, &dir.path))?.unwrap_or_default();
        let mut log = Self::default();
        log.load_losses(dir, queue)?;
        log.find_segments(dir, &listing, Access::Read, |_| Ok(())).map(|()| log)
    }

    /// Recovers a log for its owner.
    pub fn recover(
        dir: &SegmentDir,
        queue: QueueId,
        charges: &Charges,
    ) -> Result<(Self, ExtentFile)> {
        let (listing, mut log) = (Listing::read(&*dir.disk, &dir.path)?, Self::default());
        if log.load_losses(dir, queue)? {
            // Groups are about to pass these offsets, and a kill may have left the file unsynced.
            dir.disk.sync_dir(&dir.path)?;
        }
        log.find_segments(dir, &listing, Access::Write, |it| it.make_durable(dir, charges))?;
        let mut extent = ExtentFile::found(listing.extent);
        log.remove_leftovers(dir, &listing.entries, &mut extent)?;
        Ok((log, extent))
    }

    /// Returns whether there is an intact record of losses.
    fn load_losses(&mut self, dir: &SegmentDir, queue: QueueId) -> Result<bool> {
        match if_found(Losses::load(&*dir.disk, &dir.path, queue)) {
            Ok(losses) => return Ok(losses.map(|losses| self.losses = losses).is_some()),
            Err(damage @ Error::Damaged { .. }) => self.recovery.damage.push(damage),
            Err(error) => return Err(error),
        }
        Ok(false)
    }

    /// `accept` is given each segment that had to be read, once it is known to belong to the log.
    fn find_segments(
        &mut self,
        dir: &SegmentDir,
        listing: &Listing,
        access: Access,
        accept: impl Fn(&mut ScannedSegment) -> Result<()>,
    ) -> Result<()> {
        let extent = listing.extent.unwrap_or_default();
        // A drop is complete once it is recorded, even if a crash kept its segments.
        let first = extent.first.max(self.losses.dropped_end());
        // Offsets below this have been durable, or been called lost: none may be given out again.
        let known_end = extent.end.max(self.losses.highest_end());
        (self.first, self.recovery.end) = (first, first);

        let named = FileKind::Named.among(&listing.entries);
        let last_named = listing.last_named.filter(|last| last.base >= first);
        let trusted = first..last_named.map_or(first, |last| last.base);
        for &name in named.iter().filter(|name| trusted.contains(&name.base)) {
            let size = if_found(dir.disk.size(&dir.file(name, FileKind::Named)))?;
            let file_bytes = size.flatten().unwrap_or(0) as usize;
            self.segments.push(FoundSegment { name, end_position: file_bytes, file_bytes });
        }
        self.segments.dedup_by_key(|found| found.name.base);

        let mut last =
            last_named.map(|last| ScannedSegment::open(dir, last, access)).transpose()?;
        let mut later = [named, FileKind::Pending.among(&listing.entries)].concat();
        later.sort_unstable();
        for name in later {
            let end = last.as_ref().map_or(first, |last| last.end.offset);
            if name.base != end && name.base != end.max(known_end) {
                continue;
            }
            let next = ScannedSegment::open(dir, name, access)?;
            if next.continues(last.as_ref()) {
                last.replace(next)
                    .map_or(Ok(()), |last| self.add(dir, last, name.base, &accept))?;
            }
        }
        last.map_or(Ok(()), |last| self.add(dir, last, known_end, &accept))?;

        // A segment with no file stands in for missing first offsets, so that they read as damage.
        self.recovery.end = self.recovery.end.max(known_end);
        let start = self.segments.first().map_or(self.recovery.end, |found| found.name.base);
        if first < start {
            let name = SegmentName { base: first, id: SegmentId(0) };
            self.report_missing(dir, name, first..start);
            self.segments.insert(0, FoundSegment { name, end_position: 0, file_bytes: 0 });
        }
        Ok(())
    }

    /// Adds a segment that is known to have reached `known_end`.
    fn add(
        &mut self,
        dir: &SegmentDir,
        mut segment: ScannedSegment,
        known_end: Offset,
        accept: impl Fn(&mut ScannedSegment) -> Result<()>,
    ) -> Result<()> {
        if segment.end.offset < known_end {
            self.report_missing(dir, segment.name, segment.end.offset..known_end);
            segment.extend_over_damage(known_end);
        }
        accept(&mut segment)?;
        let ScannedSegment { name, end, file_bytes, .. } = segment;
        self.segments.push(FoundSegment { name, end_position: end.position, file_bytes });
        (self.is_resumable, self.recovery.end) = (segment.was_closed, end.offset);
        self.recovery.salvaged += segment.salvaged;
        self.recovery.torn |= segment.is_torn;
        Ok(())
    }

    fn report_missing(&mut self, dir: &SegmentDir, name: SegmentName, missing: Range<Offset>) {
        let (path, repaired) = (dir.file(name, FileKind::Named), self.losses.gaps(WHOLE_LOG));
        let damage = |offsets| Error::DamagedRecords { path: path.clone(), offsets };
        self.recovery.damage.extend(repaired.gaps(&missing).map(damage));
    }

    /// Removes what a crash left behind: lost segments, reclaimed ones, and drafts.
    fn remove_leftovers(
        &mut self,
        dir: &SegmentDir,
        entries: &[String],
        extent: &mut ExtentFile,
    ) -> Result<()> {
        let (disk, first) = (&*dir.disk, self.first);
        let is_gone = |name: &_| self.segments.binary_search_by_key(name, |it| it.name).is_err();
        let drafts = entries.iter().filter(|entry| entry.ends_with(DRAFT_SUFFIX));
        let mut leftovers = Vec::from_iter(drafts.map(|entry| dir.path.join(entry)));
        for kind in [FileKind::Named, FileKind::Pending, FileKind::Index] {
            for name in kind.among(entries).into_iter().filter(is_gone) {
                if kind != FileKind::Named || name.base < first {
                    leftovers.push(dir.file(name, kind));
                }
                self.recovery.discarded_segments += u64::from(kind == FileKind::Pending);
            }
        }
        if !leftovers.is_empty() {
            extent.save_first(disk, &dir.path, first)?;
            leftovers.iter().try_for_each(|path| disk.remove(path))?;
            // A lost segment must not come back to rival the one that takes its place.
            disk.sync_dir(&dir.path)?;
        }
        best_effort(extent.raise(disk, &dir.path, Extent { first, end: self.recovery.end }));
        Ok(())
    }
}
