//! Taking segments off the start of a log, and recording what that or damage has cost.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::losses::{Losses, WHOLE_LOG};
use super::names::{FileKind, Listing};
use super::segment::Segment;
use super::{Log, Span};
use crate::clock::Timestamp;
use crate::error::{best_effort, if_found, if_intact};
use crate::flusher::Flush;

use crate::space::{Need, Tenant};
use crate::{Loss, LossCause, Offset, Result, loss};

impl Log {
    pub fn losses(&self) -> Arc<Losses> {
        self.losses.lock().clone()
    }

    /// Durably changes the record of losses.
    pub fn change_losses(&self, change: impl FnOnce(&mut Losses)) -> Result<()> {
        let mut current = self.losses.lock();
        let mut losses = Losses::clone(&current);
        change(&mut losses);
        if losses != **current {
            self.check_open()?;
            self.context
                .reserve
                .draw(Need::Removal, || losses.save(&*self.context.disk, &self.dir))?;
            *current = Arc::new(losses);
        }
        Ok(())
    }

    /// Records that damaged records are gone for every reader.
    pub fn record_gap(&self, offsets: Range<Offset>) -> Result<()> {
        let (cause, first) = (self.damage_cause(), self.first());
        self.change_losses(|losses| {
            for offsets in losses.gaps(WHOLE_LOG).gaps(&offsets) {
                let messages = offsets.end - offsets.start;
                losses.add(
                    WHOLE_LOG,
                    Loss { queue: self.home.queue, offsets, messages, cause },
                    first,
                );
            }
        })
    }

    pub fn damage_cause(&self) -> LossCause {
        match self.home.tenant {
            Tenant::Messages => LossCause::Damaged,
            Tenant::DeadLetters => LossCause::DamagedDeadLetters,
        }
    }

    /// How many messages it holds.
    pub fn message_count(&self) -> u64 {
        let offsets = self.first()..self.visible_end();
        loss::count(&self.losses().gaps(WHOLE_LOG).gaps(&offsets).collect())
    }

    /// If `offset` was reclaimed, dropped or repaired away, the next offset that was not.
    pub(super) fn end_of_removed(&self, offset: Offset) -> Result<Option<Offset>> {
        self.follow_owner()?;
        let first = Some(self.first()).filter(|&first| offset < first);
        Ok(first.or_else(|| Some(self.losses().gaps(WHOLE_LOG).get(&offset)?.end)))
    }

    /// In a read-only log, takes note of the segments that the owner has removed since.
    pub fn follow_owner(&self) -> Result<()> {
        if !self.context.read_only {
            return Ok(());
        }
        let disk = &*self.context.disk;
        // With no directory, the whole topic has been deleted.
        let listing = if_found(Listing::read(disk, &self.dir, true))?;
        let first =
            listing.map_or(self.visible_end(), |listing| listing.extent.unwrap_or_default().first);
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

    /// The highest timestamp in the segment, or any lower one that is at least `enough`.
    pub fn newest_time(&self, span: &Span, enough: Timestamp) -> Timestamp {
        let Some((segment, end)) = self.readable_segment(span.offsets.start) else {
            return Timestamp(0);
        };
        if let Some(&newest) = segment.newest_time.get() {
            return newest;
        }
        let seen = Timestamp(segment.seen_time.load(Ordering::Relaxed));
        if seen >= enough {
            return seen;
        }
        let newest = match if_found(self.newest_in(&segment, end)) {
            // A segment that is missing has nothing to replay, and counts as old.
            Ok(newest) => newest.unwrap_or(seen),
            // The fault may pass, so it counts as young until it can be read.
            Err(_) => return Timestamp(self.context.clock.wall_nanos()),
        };
        segment.close_once_idle(&self.context);
        segment.seen_time.fetch_max(newest.0, Ordering::Relaxed);
        if self.has_segment_at(end) {
            segment.newest_time.get_or_init(|| newest);
        }
        newest
    }

    /// Some time at which the segment was written, to tell older segments from newer.
    pub fn age_rank(&self, span: &Span) -> Timestamp {
        self.newest_time(span, Timestamp(1))
    }

    /// Syncs and trims the segments that take no more records, if that is yet to be done.
    pub fn settle(&self) -> Result<()> {
        let is_settled = self.writer.lock().retired.is_empty();
        if is_settled { Ok(()) } else { self.flush() }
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
        let is_settled = writer.retired.first().is_none_or(|written| written.end.offset > end);
        drop(writer);
        if is_settled { Ok(true) } else { self.flush().map(|()| true) }
    }

    fn has_segment_at(&self, base: Offset) -> bool {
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
