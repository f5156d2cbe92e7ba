//! Taking segments off the start of a log.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::Log;
use super::extent::Extent;
use super::losses::Losses;
use super::names::FileKind;
use super::segment::Segment;
use crate::error::{best_effort, if_found, if_intact};
use crate::flusher::Flush;
use crate::space::Need;
use crate::{Loss, Offset, Result};

impl Log {
    /// Whether `offset` was reclaimed or dropped, by this process or by the log's owner.
    pub(super) fn has_removed(&self, offset: Offset) -> Result<bool> {
        self.follow_owner().map(|()| offset < self.first())
    }

    /// In a read-only log, takes note of the segments that the owner has removed since.
    pub fn follow_owner(&self) -> Result<()> {
        if !self.context.read_only {
            return Ok(());
        }
        let disk = &*self.context.disk;
        // With no directory, the whole topic has been deleted.
        let extent = if_found(Extent::beside_owner(disk, &self.dir))?;
        let first = extent.map_or(self.visible_end(), |extent| extent.unwrap_or_default().first);
        if first > self.first() {
            if let Some(losses) =
                if_found(if_intact(Losses::load(disk, &self.dir, self.home.queue)))?.flatten()
            {
                *self.losses.lock() = Arc::new(losses);
            }
            self.detach_before(first.min(self.visible_end()));
        }
        Ok(())
    }

    /// Syncs and trims the segments that take no more records, if that is yet to be done.
    pub fn flush_retired(&self) -> Result<()> {
        let has_none = self.writer.lock().retired.is_empty();
        if has_none { Ok(()) } else { self.flush() }
    }

    /// Readies all before `end` for removal, and returns false if a segment no longer ends there.
    pub fn seal_before(&self, end: Offset) -> Result<bool> {
        let mut writer = self.writer.lock();
        if writer.end == end {
            writer.retire_tail();
            writer.resumable = None;
        } else if !self.has_segment_at(end) {
            return Ok(false);
        }
        let is_flushed = writer.retired.first().is_none_or(|written| written.end.offset > end);
        drop(writer);
        if is_flushed { Ok(true) } else { self.flush().map(|()| true) }
    }

    pub(super) fn has_segment_at(&self, base: Offset) -> bool {
        self.segments.read().binary_search_by_key(&base, |segment| segment.name.base).is_ok()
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
        let removed = self.detach_before(first);
        self.removed.lock().extend(removed);
        Ok(())
    }

    fn save_first(&self, first: Offset) -> Result<()> {
        let disk = &*self.context.disk;
        self.context
            .reserve
            .draw(Need::Removal, || self.extent.lock().save_first(disk, &self.dir, first))
    }

    /// Deletes the files of the segments that the log has moved past.
    pub fn delete_removed(&self) -> Result<()> {
        let mut removed = self.removed.lock();
        if removed.is_empty() {
            return Ok(());
        }
        self.save_first(self.first())?;
        while let Some(segment) = removed.last() {
            // Not every system deletes a file that is mapped.
            segment.close_once_idle(&self.context);
            for kind in [FileKind::Index, FileKind::Named] {
                self.context.disk.remove(&segment.name.path(&self.dir, kind))?;
            }
            segment.release(&self.context);
            removed.pop();
        }
        if self.context.reserve.is_pressed() {
            // Some file systems reuse blocks only once their release is durable.
            best_effort(self.context.disk.sync_dir(&self.dir));
        }
        self.home.quota.announce_change();
        self.context.reserve.trim()
    }

    fn detach_before(&self, first: Offset) -> Vec<Arc<Segment>> {
        let mut segments = self.segments.write();
        self.first.fetch_max(first.0, Ordering::Release);
        let kept_from = segments.partition_point(|segment| segment.name.base < first);
        segments.drain(..kept_from).collect()
    }

    /// Lets go of all its room, now that its directory is deleted.
    pub fn release(&self) {
        self.segments.read().iter().for_each(|segment| segment.release(&self.context));
        self.removed.lock().drain(..).for_each(|segment| segment.release(&self.context));
    }
}
