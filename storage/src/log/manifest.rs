//! Recording where a log starts and ends and what it has lost, and deleting what it has moved past.
//!
//! Segments are removed in two steps. First the new start is made durable, by one rename: of the
//! extent if the segments are finished, and otherwise of the record of losses. Only then are files
//! deleted. A crash in between leaves files before the start, which recovery deletes. So a segment
//! that is missing after the start is always damage.

use std::mem;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

use super::tables::Tables;
use super::view::LogView;
use crate::format::{Extent, ExtentFile, FileKind, Losses, WHOLE_LOG};
use crate::segment::{Segment, Span};
use crate::space::{Charges, Priority};
use crate::types::{Loss, Offset, Result, best_effort};

pub(crate) struct Manifest {
    log: Arc<LogView>,
    charges: Arc<Charges>,
    extent: Mutex<ExtentFile>,
    pub tables: Tables,
    /// Segments before the start whose files are yet to be deleted.
    removed: Mutex<Vec<Arc<Segment>>>,
}

impl Manifest {
    pub(super) fn new(
        log: Arc<LogView>,
        charges: Arc<Charges>,
        (extent, tables): (ExtentFile, Tables),
    ) -> Self {
        Self { log, charges, extent: extent.into(), tables, removed: Mutex::default() }
    }

    pub fn file_bytes(&self, span: &Span) -> u64 {
        self.charges.file_bytes(span.offsets.start)
    }

    /// Notes, with no sync, that all before `end` has been durable.
    pub(super) fn raise_end(&self, end: Offset) {
        let extent = Extent { end, ..Extent::default() };
        best_effort(self.extent.lock().raise(&**self.log.disk(), self.log.path(), extent));
    }

    /// Durably changes the record of losses.
    pub fn change_losses(&self, change: impl FnOnce(&mut Losses)) -> Result<()> {
        let mut current = self.log.lock_losses();
        let mut losses = Losses::clone(&current);
        change(&mut losses);
        if losses != **current {
            self.log.check_open()?;
            let save = || losses.save(&**self.log.disk(), self.log.path());
            self.charges.reserve.draw(Priority::Removal, save)?;
            *current = Arc::new(losses);
        }
        Ok(())
    }

    /// Records that damaged records are gone for every reader.
    pub fn record_gap(&self, offsets: Range<Offset>) -> Result<()> {
        let (queue, cause, first) = (self.log.queue, self.log.damage_cause(), self.log.first());
        self.change_losses(|losses| {
            for offsets in losses.gaps(WHOLE_LOG).gaps(&offsets) {
                let messages = offsets.end - offsets.start;
                losses.add(WHOLE_LOG, Loss { queue, offsets, messages, cause }, first);
            }
        })
    }

    /// Durably moves the log's start to `first`, which is sealed. `lost` is what each group, or the
    /// whole log, loses by it. The files stay until [`Self::delete_removed`].
    pub fn advance(&self, first: Offset, lost: Vec<(&str, Loss)>) -> Result<()> {
        if lost.is_empty() {
            self.save_first(first)?;
        }
        self.change_losses(|losses| {
            lost.into_iter().for_each(|(group, loss)| losses.add(group, loss, first))
        })?;
        let removed = self.log.detach_before(first);
        self.removed.lock().extend(removed);
        Ok(())
    }

    fn save_first(&self, first: Offset) -> Result<()> {
        let save = || self.extent.lock().save_first(&**self.log.disk(), self.log.path(), first);
        self.charges.reserve.draw(Priority::Removal, save)
    }

    /// Deletes the files of the segments that the log has moved past.
    pub fn delete_removed(&self) -> Result<()> {
        let (mut removed, dir) = (self.removed.lock(), self.log.dir());
        if removed.is_empty() {
            return Ok(());
        }
        self.save_first(self.log.first())?;
        while let Some(segment) = removed.last() {
            // Not every system deletes a file that is mapped.
            segment.close_once_idle();
            self.tables.remove_with(segment.name)?;
            for kind in [FileKind::Index, FileKind::Named] {
                dir.disk.remove(&dir.file(segment.name, kind))?;
            }
            // A removed file keeps its blocks for as long as it is mapped.
            segment.close_once_idle();
            self.charges.release(segment.name.base);
            removed.pop();
        }
        if self.charges.reserve.is_disk_full() {
            // Some file systems reuse blocks only once their release is durable.
            best_effort(dir.disk.sync_dir(&dir.path));
        }
        self.charges.quota.announce_change();
        self.charges.reserve.trim()
    }

    /// Lets go of all the log's room, once it is closed for good.
    pub fn release(&self) {
        let removed = mem::take(&mut *self.removed.lock());
        let segments = self.log.spans().map(|span| span.segment).chain(removed);
        segments.for_each(|segment| segment.close_once_idle());
        self.charges.release_all();
    }
}
