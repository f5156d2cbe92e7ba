//! Making a log durable. One thread syncs at a time, for all who wait, and appends go on meanwhile.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use parking_lot::{Mutex, MutexGuard};

use super::Log;
use super::extent::Extent;
use super::index::STRIDE_BYTES;
use super::layout::{Cursor, FIRST_POSITION, Watermark};
use super::segment::{Content, Segment};
use super::segment_file::SegmentFile;
use crate::disk::{Disk, Map};
use crate::error::best_effort;
use crate::flusher::Flush;
use crate::space::Quota;
use crate::wait::Waiters;
use crate::{Error, Offset, Result};

/// A crash leaves at most about this much of a segment to be indexed again.
const MAX_UNINDEXED_BYTES: usize = 4 << 20;

/// A segment that has been written in this run, as the syncing thread sees it.
pub(super) struct Unsynced {
    segment: Arc<Segment>,
    content: Arc<Content>,
    file: SegmentFile,
    indexed_position: usize,
}

impl Unsynced {
    pub fn new(segment: Arc<Segment>, content: Arc<Content>, file: SegmentFile) -> Self {
        Self { segment, content, file, indexed_position: FIRST_POSITION }
    }

    /// Saves the index, if it has fallen `lag` bytes behind.
    fn save_index(&mut self, disk: &dyn Disk, end: Cursor, lag: usize) -> Result<()> {
        if end.position >= self.indexed_position + lag {
            self.content.save_index(disk, end.offset)?;
            self.indexed_position = end.position;
        }
        Ok(())
    }

    /// Tidies a segment that is durable and takes no more records.
    fn finish(&mut self, quota: &Quota, watermark: Watermark) {
        best_effort(self.file.mark(watermark));
        let end = watermark.end;
        best_effort(
            self.file.trim(end, quota).map(|()| self.segment.record_final_size(end, end.position)),
        );
        best_effort(self.save_index(&*quota.context.disk, end, STRIDE_BYTES));
    }
}

/// A segment's records up to some moment.
#[derive(Clone)]
pub(super) struct Written {
    pub segment: Arc<Mutex<Unsynced>>,
    pub map: Arc<dyn Map>,
    pub end: Cursor,
    pub sync_len: usize,
}

/// Whose turn it is to sync.
#[derive(Default)]
pub(super) struct Turn {
    taken: bool,
    /// Why there will be no more syncs.
    ended: Option<Error>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Occasion {
    /// Someone is waiting, so only the records are written.
    Request,
    Interval,
    Close,
}

impl Log {
    /// Returns once the records before `end` are durable.
    pub fn sync_to(&self, end: Offset) -> Result<()> {
        let mut turn = self.turn.lock();
        while self.durable_end() < end {
            if !turn.taken {
                return self.take_turn(turn, Occasion::Request);
            }
            self.turn_over.wait(&mut turn);
        }
        Ok(())
    }

    fn wait_for_turn(&self, occasion: Occasion) -> Result<()> {
        let mut turn = self.turn.lock();
        self.turn_over.wait_while(&mut turn, |turn| turn.taken);
        match turn.ended {
            Some(Error::Closed { .. }) => Ok(()),
            _ => self.take_turn(turn, occasion),
        }
    }

    fn take_turn(&self, mut turn: MutexGuard<'_, Turn>, occasion: Occasion) -> Result<()> {
        if let Some(reason) = &turn.ended {
            return Err(reason.clone());
        }
        turn.taken = true;
        let synced = MutexGuard::unlocked(&mut turn, || self.sync_written(occasion));
        turn.taken = false;
        turn.ended = match &synced {
            Err(failure @ Error::SyncFailed { .. }) => Some(failure.clone()),
            _ => (occasion == Occasion::Close).then_some(Error::STORE_CLOSED),
        };
        drop(turn);
        self.turn_over.notify_all();
        synced.map(Waiters::wake)
    }

    /// Syncs all that has been appended. Returns the watchers that this gives something to read.
    fn sync_written(&self, occasion: Occasion) -> Result<Waiters> {
        let mut writer = self.writer.lock();
        let (end, retired) = (writer.end, writer.retired.clone());
        let tail = writer.tail.as_mut().map(|tail| tail.written());
        if end > self.durable_end() {
            writer.pace.end_period();
        }
        writer.flush_is_scheduled &= occasion == Occasion::Request;

        let synced = writer.check_no_sync_failed().and_then(|()| {
            MutexGuard::unlocked(&mut writer, || self.sync_segments(&retired, tail, occasion))
        });
        if let Err(error) = synced {
            match error {
                Error::SyncFailed { .. } => writer.refusal = Some(error.clone()),
                // Such as a lack of descriptors: nothing is lost, and it can be tried again.
                _ => self.schedule_flush(&mut writer),
            }
            return Err(error);
        }
        writer.retired.drain(..retired.len());
        // Visible first: a sender who sees its record durable may read it at once.
        let was_hidden = self.visible.fetch_max(end.0, Ordering::Release) < end.0;
        self.durable.store(end.0, Ordering::Release);
        let must_wake = was_hidden && occasion != Occasion::Close;
        let watchers = if must_wake { mem::take(&mut writer.watchers) } else { Waiters::default() };
        // Unlock before `retired` unmaps its segments.
        drop(writer);
        Ok(watchers)
    }

    fn sync_segments(
        &self,
        retired: &[Written],
        tail: Option<Written>,
        occasion: Occasion,
    ) -> Result<()> {
        let disk = &*self.context.disk;
        for written in retired {
            self.make_durable(written)?
                .finish(&self.home.quota, Watermark { end: written.end, closed_file: None });
        }
        let Some(written) = tail else { return Ok(()) };
        let mut segment = self.make_durable(&written)?;
        let watermark = Watermark { end: written.end, closed_file: None };
        match occasion {
            Occasion::Request => {}
            Occasion::Interval => {
                best_effort(segment.file.mark(watermark));
                best_effort(segment.save_index(disk, written.end, MAX_UNINDEXED_BYTES));
            }
            Occasion::Close => {
                let closed_file = segment.file.file.identity().ok();
                segment.finish(&self.home.quota, Watermark { closed_file, ..watermark });
                segment.file.file.sync()?;
                self.raise_extent(written.end.offset);
            }
        }
        Ok(())
    }

    fn make_durable<'a>(&self, written: &'a Written) -> Result<MutexGuard<'a, Unsynced>> {
        if written.end.offset > self.durable_end() {
            written.map.sync(written.sync_len)?;
            // An appender's own sync of the file may have used up the report of a failure.
            self.writer.lock().check_no_sync_failed()?;
        }
        let mut segment = written.segment.lock();
        if !segment.file.has_its_name() {
            segment.file.name(&self.context, &self.dir)?;
            self.raise_extent(written.end.offset);
        }
        Ok(segment)
    }

    fn raise_extent(&self, end: Offset) {
        let extent = Extent { end, ..Extent::default() };
        best_effort(self.extent.lock().raise(&*self.context.disk, &self.dir, extent));
    }
}

impl Flush for Log {
    fn is_dirty(&self) -> bool {
        self.durable_end() < self.appended_end()
    }

    fn sync(&self) -> Result<()> {
        self.sync_to(self.appended_end())
    }

    fn flush(&self) -> Result<()> {
        self.wait_for_turn(Occasion::Interval)
    }

    fn close(&self, reason: &Error) -> Result<()> {
        self.writer.lock().refusal.get_or_insert_with(|| reason.clone());
        let closed = self.wait_for_turn(Occasion::Close);
        let mut writer = self.writer.lock();
        let _ = self.closed.set(reason.clone());
        (writer.tail, writer.retired) = (None, Vec::new());
        closed
    }
}
