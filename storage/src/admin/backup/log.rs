//! Copies a log that may be in use, from one snapshot after another.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rangemap::RangeSet;

use super::ids::copy_ids;
use crate::engine::StoreDir;
use crate::format::{
    ClockStep, Cursor, Extent, ExtentFile, FIRST_POSITION, FileKind, Header, Index, Losses, Pack,
    SegmentName,
};
use crate::fs::{Access, COPY_BYTES, Disk, File};
use crate::log::{LogEnd, LogView};
use crate::segment::{Span, index_path, records_path};
use crate::types::{Error, Offset, QueueId, Result, SegmentId, if_found};

/// A copy in the making. Damaged records are copied as they are.
#[derive(Default)]
pub(super) struct LogCopy {
    dir: PathBuf,
    /// How far each segment has been copied, and as which pack.
    segments: BTreeMap<SegmentName, (Cursor, Option<Pack>)>,
    /// The start and the losses go with the groups' progress, and may be older than the records.
    first: Offset,
    losses: Arc<Losses>,
    /// The groups' progress has finished all that these lack.
    packs: Vec<Pack>,
    /// The end and the last segment of the latest snapshot.
    end: Offset,
    last: Option<SegmentName>,
    /// The snapshot that goes with the groups' progress ends here.
    pub seen: Option<LogEnd>,
}

impl LogCopy {
    pub fn new(dir: PathBuf) -> Self {
        Self { dir, ..Self::default() }
    }

    /// Takes the start and the losses that the log has in this snapshot.
    pub fn start_as(&mut self, log: &LogView) -> Result<()> {
        if !self.is_continued_by(log) {
            self.remove_in(&**log.disk(), Offset::ALL)?;
            copy_ids(log, &self.dir, Offset(0))?;
        }
        (self.losses, self.seen, self.packs) = (log.losses(), log.last_end(), log.packs());
        self.note_end(log);
        // The groups have no status for a hole, so its messages would come again.
        holes(log).into_iter().try_for_each(|hole| self.copy_pack(log, hole).map(drop))?;
        self.start_at(&**log.disk(), log.first())
    }

    /// Whether the start, the losses and the holes are the same in this later snapshot.
    pub fn starts_as(&self, log: &LogView) -> bool {
        self.is_continued_by(log)
            && (self.first, &self.losses) == (log.first(), &log.losses())
            && self.packs.iter().copied().filter(|pack| pack.is_hole()).eq(holes(log))
    }

    /// Copies the records that are new in this snapshot. Returns false if any from `needed` on
    /// were removed before they could be copied.
    pub fn catch_up(&mut self, log: &LogView, store: &StoreDir, needed: Offset) -> Result<bool> {
        if !self.is_continued_by(log) {
            return Ok(false);
        }
        self.note_end(log);
        let mut is_whole = true;
        for span in Vec::from_iter(log.spans()) {
            let bytes = match span.segment.pack {
                None => self.copy_segment(log, span.name(), span.end())?,
                Some(pack) if self.has_all(&span.offsets) || pack.end <= self.first => 0,
                // The copy is to end within it, or its progress may wait for what it lacks.
                Some(pack) if pack.end > span.offsets.end => return Ok(false),
                Some(pack) => {
                    is_whole &= !pack.is_thinned()
                        || pack.end <= needed
                        || self.packs.binary_search(&pack).is_ok();
                    self.copy_pack(log, pack)?
                }
            };
            store.count_progress(bytes);
        }
        if !is_whole {
            return Ok(false);
        }
        if copy_ids(log, &self.dir, self.end)? && !self.is_continued_by(&*log.snapshot_again()?) {
            return Ok(false);
        }
        let copied = self.segments.iter().map(|(name, (end, _))| name.base..end.offset);
        let copied: RangeSet<Offset> = copied.filter(|offsets| !offsets.is_empty()).collect();
        if copied.gaps(&(self.first..self.end)).next().is_none() {
            return Ok(true);
        }
        // A segment that was not found is damage, unless the log has moved past it or is gone.
        let now = log.snapshot_again()?;
        if !self.is_continued_by(&now) || now.packs() != log.packs() {
            return Ok(false);
        }
        match copied.gaps(&(self.first..now.first().min(self.end))).last() {
            Some(gap) if gap.end > needed => Ok(false),
            Some(gap) => self.start_at(&**log.disk(), gap.end).map(|()| true),
            None => Ok(true),
        }
    }

    /// Writes all but the segments. `source` is the log's own directory.
    pub fn finish(&self, disk: &dyn Disk, source: &Path, queue: QueueId) -> Result<()> {
        if *self.losses != Losses::default() {
            self.losses.save(disk, &self.dir)?;
        } else if let Err(Error::Damaged { path, .. }) = Losses::load(disk, source, queue) {
            disk.swap_in(&Losses::path(&self.dir), &disk.read_file(&path)?)?;
        }
        ClockStep::load(disk, source).map_or(Ok(()), |step| step.save(disk, &self.dir))?;
        ExtentFile::found(None).raise(disk, &self.dir, Extent { first: self.first, end: self.end })
    }

    /// Returns false if the log was deleted, or another has taken its place.
    fn is_continued_by(&self, log: &LogView) -> bool {
        self.first <= log.first()
            && self.end <= log.end()
            && self.last.is_none_or(|last| {
                let is_same = |span: Span| span.name() == last || span.segment.is_hole();
                last.base < log.first() || log.span(last.base).is_some_and(is_same)
            })
    }

    fn note_end(&mut self, log: &LogView) {
        (self.end, self.last) = (log.end(), log.spans().last().map(|span| span.name()));
    }

    fn start_at(&mut self, disk: &dyn Disk, first: Offset) -> Result<()> {
        self.first = first;
        let kept = self.segments.iter().find(|(_, (end, _))| end.offset > first);
        self.remove_in(disk, Offset(0)..kept.map_or(first, |(name, _)| name.base.min(first)))
    }

    /// Removes the segments that start at these offsets.
    fn remove_in(&mut self, disk: &dyn Disk, offsets: Range<Offset>) -> Result<()> {
        let names = self.segments.range(lowest_name(offsets.start)..lowest_name(offsets.end));
        for (name, pack) in Vec::from_iter(names.map(|(&name, &(_, pack))| (name, pack))) {
            disk.remove(&index_path(&self.dir, name, pack))?;
            disk.remove(&records_path(&self.dir, name, pack))?;
            self.segments.remove(&name);
        }
        Ok(())
    }

    /// Whether the copy has these offsets, in segments of any kind.
    fn has_all(&self, offsets: &Range<Offset>) -> bool {
        let copied = self.segments.range(lowest_name(offsets.start)..lowest_name(offsets.end));
        let pass = |next, (name, (end, _)): (&SegmentName, &(Cursor, _))| {
            (name.base <= next).then_some(end.offset)
        };
        copied.into_iter().try_fold(offsets.start, pass).is_some_and(|end| end >= offsets.end)
    }

    /// Copies a pack in place of all else that has its offsets. Returns how many bytes that took.
    fn copy_pack(&mut self, log: &LogView, pack: Pack) -> Result<u64> {
        let (disk, end) =
            (&**log.disk(), Cursor { offset: pack.end, position: pack.end_position() });
        if self.segments.get(&pack.name) == Some(&(end, Some(pack))) {
            return Ok(0);
        }
        let Some(file) = if_found(disk.open(&pack.path(log.path()), Access::Read))? else {
            return Ok(0);
        };
        self.remove_in(disk, pack.offsets())?;
        let (target, size) = (disk.create(&pack.path(&self.dir))?, file.size()?);
        file.copy_to(&*target, 0..size)?;
        self.finish_segment(log, &*target, size, (pack.name, end, Some(pack)))
    }

    /// Returns how many bytes it has copied.
    fn copy_segment(&mut self, log: &LogView, name: SegmentName, end: Cursor) -> Result<u64> {
        let (disk, copied) = (&**log.disk(), self.segments.get(&name).map(|(end, _)| end));
        if copied.is_some_and(|copied| copied.offset >= end.offset) {
            return Ok(0);
        }
        let Some((file, _)) = if_found(log.dir().open(name, Access::Read))? else { return Ok(0) };
        let path = name.path(&self.dir, FileKind::Named);
        let (target, done) = match copied {
            Some(copied) => (disk.open(&path, Access::Write)?, copied.position),
            None => (disk.create(&path)?, 0),
        };
        // The header is read only to refuse a newer format. Its page may be changing, and may say
        // "closed".
        Header::read(&*file, name)?;
        let earlier = self.segments.range(..name).next_back();
        let predecessor = earlier.map_or(SegmentId(0), |(earlier, _)| earlier.id);
        target.write(0, &Header { name, predecessor }.page(end))?;
        file.copy_to(&*target, done.max(FIRST_POSITION)..end.position)?;
        self.finish_segment(log, &*target, end.position.saturating_sub(done), (name, end, None))
    }

    /// Syncs a file that has had `bytes` copied to it, and copies its index. Returns `bytes`.
    fn finish_segment(
        &mut self,
        log: &LogView,
        target: &dyn File,
        bytes: usize,
        (name, end, pack): (SegmentName, Cursor, Option<Pack>),
    ) -> Result<u64> {
        // Otherwise a large backup would fill the cache with unwritten pages, and delay the owner's
        // syncs.
        if bytes >= COPY_BYTES { target.sync() } else { target.sync_or_defer() }?;
        let (disk, is_thinned) = (&**log.disk(), pack.is_some_and(Pack::is_thinned));
        if let Ok(index) = Index::load(disk, name, &index_path(log.path(), name, pack), is_thinned)
        {
            let target = disk.create(&index_path(&self.dir, name, pack))?;
            target.write(0, &index.encode(end.offset))?;
            target.sync_or_defer()?;
        }
        self.segments.insert(name, (end, pack));
        Ok(bytes as u64)
    }
}

fn holes(log: &LogView) -> Vec<Pack> {
    log.packs().into_iter().filter(|pack| pack.is_hole()).collect()
}

fn lowest_name(base: Offset) -> SegmentName {
    SegmentName { base, id: SegmentId(0) }
}
