//! The files of a log's tables, as its owner keeps them: which there are, and their room.
//!
//! A table is written as a draft, synced, and renamed, so a crash leaves the old one or the new.
//! The rename and the removal of a segment's tables take one lock, and the rename is made only if
//! the segment is still in the log. So no table is left behind for a segment that has gone.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use super::view::LogView;
use crate::format::{FileKind, SegmentName, TableHead, TableKind};
use crate::fs::{File, draft_of};
use crate::space::Charges;
use crate::types::{Offset, Result, Timestamp, best_effort, if_found};

pub(crate) struct Tables {
    log: Arc<LogView>,
    charges: Arc<Charges>,
    files: Mutex<Files>,
    /// Whoever builds tables holds this throughout, and gives up soon once the log is closed.
    building: Mutex<Schedule>,
}

#[derive(Default)]
struct Files {
    bytes: BTreeMap<(SegmentName, TableKind), u64>,
    /// The segments that start here have lost a table since the builder last asked.
    lacking: BTreeSet<Offset>,
}

/// What the builder remembers of a log from one pass to the next.
#[derive(Default)]
pub(crate) struct Schedule {
    /// The segments before this offset have all their tables, but for those that are to be revisited.
    pub complete_before: Offset,
    pub to_revisit: BTreeSet<Offset>,
    /// When a build last failed.
    pub failed_at: Option<Timestamp>,
    /// When the last segment was last looked at, and where the log then ended.
    pub tail_seen: Option<(Timestamp, Offset)>,
    /// Whether the last segment then had enough new records for its tables to be extended.
    pub tail_lags: bool,
}

impl Tables {
    /// Charges for the tables among the `entries` of a recovered log's directory, and removes those
    /// whose segments have gone.
    pub(super) fn recover(
        log: &Arc<LogView>,
        charges: &Arc<Charges>,
        entries: &[String],
    ) -> Result<Self> {
        let (files, building) = Default::default();
        let tables = Self { log: log.clone(), charges: charges.clone(), files, building };
        for &kind in TableKind::ALL {
            for segment in FileKind::Table(kind).among(entries) {
                let path = log.dir().file(segment, FileKind::Table(kind));
                // A segment that was put back to an earlier state will use these offsets again.
                let is_ahead =
                    || log.dir().table(segment, kind).is_ok_and(|it| it.head.end > log.end());
                let span = log.span_of(segment).filter(|span| !span.segment.is_hole());
                if span.is_none() {
                    log.disk().remove(&path)?;
                } else if span.is_some_and(|span| !span.is_sealed) && is_ahead() {
                    log.disk().remove(&path)?;
                    log.disk().sync_dir(log.path())?;
                } else if let Some(Some(bytes)) = if_found(log.disk().size(&path))? {
                    tables.files.lock().bytes.insert((segment, kind), bytes);
                    charges.resize_table(0, bytes);
                }
            }
        }
        Ok(tables)
    }

    /// Takes the sole right to build this log's tables.
    pub fn begin_building(&self) -> Result<MutexGuard<'_, Schedule>> {
        let mut schedule = self.building.lock();
        self.log.check_open()?;
        schedule.to_revisit.append(&mut self.files.lock().lacking);
        Ok(schedule)
    }

    /// Waits until nothing more is written. The log must be closed.
    pub(super) fn close(&self) {
        drop((self.building.lock(), self.files.lock()));
    }

    /// Puts a table in place of any older one, if it fits. The caller has the right to build.
    pub fn save(
        &self,
        head: &TableHead,
        write: impl FnOnce(&dyn File) -> Result<()>,
    ) -> Result<()> {
        let (disk, bytes) = (self.log.disk(), head.file_bytes() as u64);
        let path = self.log.dir().file(head.segment, FileKind::Table(head.kind));
        let draft = draft_of(&path);
        self.charges.request_table(bytes, &path)?;
        let swap = || {
            let file = disk.create(&draft)?;
            write(&*file)?;
            file.sync()?;
            let mut files = self.files.lock();
            if self.log.span_of(head.segment).is_none_or(|it| it.segment.is_hole()) {
                return Ok(None);
            }
            file.rename(&path)?;
            Ok(Some(files.bytes.insert((head.segment, head.kind), bytes).unwrap_or(0)))
        };
        let replaced = swap();
        let freed = replaced.clone().ok().flatten().unwrap_or_else(|| {
            best_effort(disk.remove(&draft));
            bytes
        });
        self.give_back(freed);
        self.forget_recent(head.segment);
        replaced.map(drop)
    }

    /// Removes a table. If its segment is still in the log, the table is built again.
    pub fn remove(&self, segment: SegmentName, kind: TableKind) -> Result<()> {
        let mut files = self.files.lock();
        let Some(&bytes) = files.bytes.get(&(segment, kind)) else { return Ok(()) };
        self.log.check_open()?;
        self.log.disk().remove(&self.log.dir().file(segment, FileKind::Table(kind)))?;
        files.bytes.remove(&(segment, kind));
        if self.log.span_of(segment).is_some() {
            files.lacking.insert(segment.base);
        }
        drop(files);
        self.give_back(bytes);
        Ok(())
    }

    /// Removes the tables of a segment that has gone or been thinned.
    pub fn remove_with(&self, segment: SegmentName) -> Result<()> {
        self.forget_recent(segment);
        TableKind::ALL.iter().try_for_each(|&kind| self.remove(segment, kind))
    }

    /// It does not wait for a lookup, since stale entries cost only memory.
    fn forget_recent(&self, segment: SegmentName) {
        if let Some(mut all) = self.log.recent_entries.try_lock() {
            all.retain(|_, recent| recent.segment > segment);
        }
    }

    fn give_back(&self, bytes: u64) {
        if bytes > 0 {
            self.charges.resize_table(bytes, 0);
            self.charges.quota.announce_change();
        }
    }
}
