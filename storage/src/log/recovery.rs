//! Finds where a log starts and ends. Its owner makes that durable before anything relies on it.
//!
//! A named segment shows that all before it is durable, so only the last named one and the pending
//! ones are read. The [roll](super::roll) tells what a crash can leave of those.
//!
//! After an unclean end, the next append starts a new segment. Pages reach the disk in any order,
//! so writing on after a torn end could make stale records valid again, and old status would claim
//! the reused offsets. Checksums, message ids and status files are bound to a segment's random id,
//! so in a new segment neither can happen.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use super::tables::Tables;
use super::view::{LogEnd, LogView};
use crate::format::{Extent, ExtentFile, FileKind, Losses, SegmentName, WHOLE_LOG};
use crate::fs::{Access, DRAFT_SUFFIX, Disk, MapBudget};
use crate::segment::{ScannedSegment, Segment, SegmentDir, Span};
use crate::space::{Charges, Footprint};
use crate::types::{
    Error, LogKind, Offset, QueueId, Result, SegmentId, beside_owner, best_effort, if_found,
};

impl LogView {
    /// Opens a log as it is now, whoever else has it open. One with no directory is empty.
    pub fn snapshot(
        disk: &Arc<dyn Disk>,
        dir: &Path,
        queue: QueueId,
        kind: LogKind,
    ) -> Result<Arc<Self>> {
        Self::snapshot_past(disk, dir, (queue, kind), None)
    }

    /// As [`Self::snapshot`], for a log that the journal says is `committed` up to some place.
    pub fn snapshot_past(
        disk: &Arc<dyn Disk>,
        dir: &Path,
        (queue, kind): (QueueId, LogKind),
        committed: Option<LogEnd>,
    ) -> Result<Arc<Self>> {
        // A mapping would raise a signal if the owner, another process, truncated the file.
        let mappings = Arc::new(MapBudget::new(0));
        let dir = Arc::new(SegmentDir { disk: disk.clone(), mappings, path: dir.into() });
        beside_owner(|| {
            let listing = if_found(Listing::beside_owner(&**disk, &dir.path))?.unwrap_or_default();
            let mut empty = Self::new(dir.clone(), queue, kind, true);
            empty.committed = committed;
            Ok(FoundLog::search(empty, &listing, None)?.into_view())
        })
    }

    pub fn snapshot_again(&self) -> Result<Arc<Self>> {
        Self::snapshot_past(self.disk(), self.path(), (self.queue, self.kind), self.committed)
    }

    /// Fills an empty view for the log's owner, and charges for its segments.
    pub(super) fn recover(
        self,
        charges: &Arc<Charges>,
    ) -> Result<(Arc<Self>, (ExtentFile, Tables))> {
        let listing = Listing::read(&**self.disk(), self.path())?;
        let mut found = FoundLog::search(self, &listing, Some(charges))?;
        let extent = found.remove_leftovers(&listing)?;
        let sizes = Vec::from_iter(found.segments.iter().map(|&(_, file_bytes)| file_bytes));
        let log = found.into_view();
        for (Span { offsets, .. }, bytes) in log.spans().zip(sizes) {
            charges.set(offsets.start, Footprint::of_segment(bytes, offsets.end - offsets.start));
        }
        let tables = Tables::recover(&log, charges, &listing.entries)?;
        Ok((log, (extent, tables)))
    }
}

#[derive(Default)]
struct Listing {
    entries: Vec<String>,
    /// The newest segment that surely has no unlisted one before it.
    last_named: Option<SegmentName>,
    extent: Option<Extent>,
}

impl Listing {
    fn read(disk: &dyn Disk, dir: &Path) -> Result<Self> {
        let entries = disk.list(dir)?;
        let last_named = FileKind::Named.among(&entries).pop();
        Ok(Self { extent: Extent::among(&entries), entries, last_named })
    }

    /// A listing can miss a file that the owner creates or renames meanwhile. So each step here
    /// finds all that the last one vouched for, and the final one says which of that was removed.
    fn beside_owner(disk: &dyn Disk, dir: &Path) -> Result<Self> {
        let before = Extent::beside_owner(disk, dir)?.unwrap_or_default();
        let Self { mut entries, last_named, .. } = Self::read(disk, dir)?;
        entries.extend(disk.list(dir)?);
        let extent = Extent::beside_owner(disk, dir)?
            .map(|after| Extent { end: before.end.max(after.first), ..after });
        Ok(Self { entries, last_named, extent })
    }
}

struct FoundLog<'a> {
    log: LogView,
    /// Each segment comes with the size of its file.
    segments: Vec<(Segment, usize)>,
    /// Only the owner has these, and only it makes durable what it finds.
    charges: Option<&'a Charges>,
}

impl<'a> FoundLog<'a> {
    fn search(mut log: LogView, listing: &Listing, charges: Option<&'a Charges>) -> Result<Self> {
        let dir = log.dir().clone();
        match if_found(Losses::load(&*dir.disk, &dir.path, log.queue)) {
            Ok(None) => {}
            Ok(Some(losses)) => {
                // Groups are about to pass these offsets, and a kill may have left it unsynced.
                charges.map_or(Ok(()), |_| dir.disk.sync_dir(&dir.path))?;
                *log.lock_losses() = Arc::new(losses);
            }
            Err(damage @ Error::Damaged { .. }) => log.recovery.damage.push(damage),
            Err(error) => return Err(error),
        }
        let (extent, losses) = (listing.extent.unwrap_or_default(), log.losses());
        // A drop is complete once it is recorded, even if a crash kept its segments.
        let first = extent.first.max(losses.dropped_end());
        // Offsets below this have been durable, or been called lost: none may be given out again.
        let known_end = extent.end.max(losses.highest_end()).max(first);
        log.detach_before(first);
        log.recovery.end = known_end;
        let mut found = Self { log, segments: Vec::new(), charges };

        let named = FileKind::Named.among(&listing.entries);
        let last_named = listing.last_named.filter(|last| last.base >= first);
        let trusted = first..last_named.map_or(first, |last| last.base);
        for &name in named.iter().filter(|name| trusted.contains(&name.base)) {
            let size = if_found(dir.disk.size(&dir.file(name, FileKind::Named)))?;
            let file_bytes = size.flatten().unwrap_or(0) as usize;
            found.segments.push((Segment::new(&dir, name, file_bytes), file_bytes));
        }
        found.segments.dedup_by_key(|(it, _)| it.name.base);

        let access = if charges.is_some() { Access::Write } else { Access::Read };
        let mut later = [named, FileKind::Pending.among(&listing.entries)].concat();
        later.sort_unstable();
        // The journal may speak of a deleted log that had the same name.
        let committed = found.log.committed.filter(|(name, _)| later.contains(name));
        let decided = committed.map_or(known_end, |(_, end)| end.offset.max(known_end));
        let reached = |name| committed.filter(|(last, _)| *last == name).map(|(_, end)| end);
        let scan = |name| ScannedSegment::open(&dir, name, access, (decided, reached(name)));
        let mut last = last_named.map(scan).transpose()?;
        for name in later {
            let end = last.as_ref().map_or(first, |last| last.end.offset);
            if name.base == end || name.base == end.max(known_end) {
                let next = scan(name)?;
                if next.continues(last.as_ref()) {
                    last.replace(next).map_or(Ok(()), |last| found.add(last, name.base))?;
                }
            }
        }
        last.map_or(Ok(()), |last| found.add(last, known_end))?;

        // A segment with no file stands in for missing first offsets, so that they read as damage.
        let start = found.segments.first().map_or(known_end, |(it, _)| it.name.base);
        if first < start {
            let name = SegmentName { base: first, id: SegmentId(0) };
            found.report_missing(name, first..start);
            found.segments.insert(0, (Segment::new(&dir, name, 0), 0));
        }
        Ok(found)
    }

    /// Adds a segment that is known to have reached `known_end`.
    fn add(&mut self, mut segment: ScannedSegment, known_end: Offset) -> Result<()> {
        if segment.end.offset < known_end {
            self.report_missing(segment.name, segment.end.offset..known_end);
            segment.extend_over_damage(known_end);
        }
        if let Some(charges) = self.charges {
            segment.make_durable(self.log.dir(), charges)?;
        }
        let ScannedSegment { name, end, file_bytes, .. } = segment;
        self.segments.push((Segment::new(self.log.dir(), name, end.position), file_bytes));
        (self.log.is_resumable, self.log.recovery.end) = (segment.was_closed, end.offset);
        self.log.recovery.salvaged += segment.salvaged;
        self.log.recovery.torn |= segment.is_torn;
        Ok(())
    }

    fn report_missing(&mut self, name: SegmentName, missing: Range<Offset>) {
        let path = self.log.dir().file(name, FileKind::Named);
        for offsets in self.log.losses().gaps(WHOLE_LOG).gaps(&missing) {
            self.log.recovery.damage.push(Error::DamagedRecords { path: path.clone(), offsets });
        }
    }

    /// Removes what a crash left behind: lost segments, reclaimed ones, and drafts.
    fn remove_leftovers(&mut self, listing: &Listing) -> Result<ExtentFile> {
        let (dir, first) = (self.log.dir().clone(), self.log.first());
        let is_gone = |name: &_| {
            self.segments.binary_search_by_key(name, |(segment, _)| segment.name).is_err()
        };
        let drafts = listing.entries.iter().filter(|entry| entry.ends_with(DRAFT_SUFFIX));
        let mut leftovers = Vec::from_iter(drafts.map(|entry| dir.path.join(entry)));
        for kind in [FileKind::Named, FileKind::Pending, FileKind::Index] {
            for name in kind.among(&listing.entries).into_iter().filter(is_gone) {
                if kind != FileKind::Named || name.base < first {
                    leftovers.push(dir.file(name, kind));
                }
                self.log.recovery.discarded_segments += u64::from(kind == FileKind::Pending);
            }
        }
        let (disk, mut extent) = (&*dir.disk, ExtentFile::found(listing.extent));
        if !leftovers.is_empty() {
            extent.save_first(disk, &dir.path, first)?;
            leftovers.iter().try_for_each(|path| disk.remove(path))?;
            // A lost segment must not come back to rival the one that takes its place.
            disk.sync_dir(&dir.path)?;
        }
        best_effort(extent.raise(disk, &dir.path, Extent { first, end: self.log.recovery.end }));
        Ok(extent)
    }

    fn into_view(self) -> Arc<LogView> {
        self.segments.into_iter().for_each(|(segment, _)| self.log.push(Arc::new(segment)));
        self.log.publish(self.log.recovery.end);
        Arc::new(self.log)
    }
}
