//! Copies a log that may be in use, from one snapshot after another.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rangemap::RangeSet;

use super::ids::copy_ids;
use crate::engine::StoreDir;
use crate::format::{
    ClockStep, Cursor, Extent, ExtentFile, FIRST_POSITION, FileKind, Header, Index, Losses,
    SegmentName,
};
use crate::fs::{Access, COPY_BYTES, Disk};
use crate::log::{LogEnd, LogView};
use crate::types::{Error, Offset, QueueId, Result, SegmentId, if_found};

/// A copy in the making. Damaged records are copied as they are.
#[derive(Default)]
pub(super) struct LogCopy {
    dir: PathBuf,
    /// How far each segment has been copied.
    segments: BTreeMap<SegmentName, Cursor>,
    /// The start and the losses go with the groups' progress, and may be older than the records.
    first: Offset,
    losses: Arc<Losses>,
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
            self.start_at(&**log.disk(), Offset(u64::MAX))?;
            copy_ids(log, &self.dir, Offset(0))?;
        }
        (self.losses, self.seen) = (log.losses(), log.last_end());
        self.note_end(log);
        self.start_at(&**log.disk(), log.first())
    }

    /// Whether the start and the losses are the same in this later snapshot.
    pub fn starts_as(&self, log: &LogView) -> bool {
        self.is_continued_by(log) && self.first == log.first() && self.losses == log.losses()
    }

    /// Copies the records that are new in this snapshot. Returns false if any from `needed` on
    /// were removed before they could be copied.
    pub fn catch_up(&mut self, log: &LogView, store: &StoreDir, needed: Offset) -> Result<bool> {
        if !self.is_continued_by(log) {
            return Ok(false);
        }
        self.note_end(log);
        for span in Vec::from_iter(log.spans()) {
            store.count_progress(self.copy_segment(log, span.name(), span.end())?);
        }
        if copy_ids(log, &self.dir, self.end)? && !self.is_continued_by(&*log.snapshot_again()?) {
            return Ok(false);
        }
        let copied = self.segments.iter().map(|(name, end)| name.base..end.offset);
        let copied: RangeSet<Offset> = copied.filter(|offsets| !offsets.is_empty()).collect();
        if copied.gaps(&(self.first..self.end)).next().is_none() {
            return Ok(true);
        }
        // A segment that was not found is damage, unless the log has moved past it or is gone.
        let now = log.snapshot_again()?;
        if !self.is_continued_by(&now) {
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
            && self.last.is_none_or(|last| last.base < log.first() || log.span_of(last).is_some())
    }

    fn note_end(&mut self, log: &LogView) {
        (self.end, self.last) = (log.end(), log.spans().last().map(|span| span.name()));
    }

    fn start_at(&mut self, disk: &dyn Disk, first: Offset) -> Result<()> {
        self.first = first;
        while let Some(entry) = self.segments.first_entry().filter(|it| it.key().base < first) {
            let (name, _) = entry.remove_entry();
            disk.remove(&name.path(&self.dir, FileKind::Index))?;
            disk.remove(&name.path(&self.dir, FileKind::Named))?;
        }
        Ok(())
    }

    /// Returns how many bytes it has copied.
    fn copy_segment(&mut self, log: &LogView, name: SegmentName, end: Cursor) -> Result<u64> {
        let (disk, copied) = (&**log.disk(), self.segments.get(&name));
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
        let bytes = end.position.saturating_sub(done);
        // Otherwise a large backup would fill the cache with unwritten pages, and delay the owner's
        // syncs.
        if bytes >= COPY_BYTES { target.sync() } else { target.sync_or_defer() }?;
        if let Ok(index) = Index::load(disk, name, &log.dir().file(name, FileKind::Index)) {
            let target = disk.create(&name.path(&self.dir, FileKind::Index))?;
            target.write(0, &index.encode(end.offset))?;
            target.sync_or_defer()?;
        }
        self.segments.insert(name, end);
        Ok(bytes as u64)
    }
}
