//! A log as its owner has it: one that is appended to and synced.

use std::mem;
use std::ops::Deref;
use std::path::Path;
use std::sync::{Arc, Weak};
use std::task::Waker;

use parking_lot::{Mutex, MutexGuard};

use super::context::StoreContext;
use super::coverage::Coverage;
use super::manifest::Manifest;
use super::staged::StagedAppend;
use super::view::LogView;
use super::writer::{Writer, Written};
use crate::commit::{Commit, Committer, Durable, Gathered, PartState, SyncKind};
use crate::format::{Cursor, Draft, Frames, PartName, batch_len};
use crate::runtime::Waiters;
use crate::segment::{SegmentDir, Tail, Unsynced};
use crate::space::{Charges, Priority, Quota};
use crate::types::{AppendOptions, Error, Offset, Result};

/// It reads as the [`LogView`] that it derefs to.
pub(crate) struct Log {
    view: Arc<LogView>,
    writer: Mutex<Writer>,
    state: PartState,
    committer: Arc<Committer>,
    pub name: PartName,
    pub manifest: Manifest,
}

impl Deref for Log {
    type Target = Arc<LogView>;

    #[inline]
    fn deref(&self) -> &Arc<LogView> {
        &self.view
    }
}

impl Log {
    /// Opens the log in `dir`, and recovers it if it was not closed.
    pub fn open(
        context: &Arc<StoreContext>,
        quota: &Arc<Quota>,
        dir: &Path,
        name: PartName,
    ) -> Result<Arc<Self>> {
        context.committer.check()?;
        let PartName { queue, kind, .. } = name;
        let (disk, mappings) = (context.disk.clone(), context.mappings.clone());
        let dir = Arc::new(SegmentDir { disk, mappings, path: dir.into() });
        let charges = Charges::new(quota, &context.reserve, kind);
        let recover = || LogView::new(dir.clone(), queue, kind, false).recover(&charges);
        let (view, files) = context.reserve.draw(Priority::Progress, recover)?;
        Ok(Arc::new_cyclic(|this: &Weak<Self>| Self {
            writer: Mutex::new(Writer::new(&view, context, &charges)),
            state: context.committer.register(this.clone(), view.end().0),
            committer: context.committer.clone(),
            name,
            manifest: Manifest::new(view.clone(), charges, files),
            view,
        }))
    }

    pub fn configure(&self) {
        self.writer.lock().configure();
    }

    /// Appends one or more records atomically. It leaves any sync to the caller.
    #[inline(always)]
    pub fn append<'a>(
        &self,
        drafts: impl ExactSizeIterator<Item = Draft<'a>> + Clone,
        options: &AppendOptions<'_>,
    ) -> Result<Written> {
        let len = batch_len(drafts.clone())?;
        let mut writer = options.lock(&self.writer)?;
        let written = writer.append(drafts, len, options)?;
        self.state.mark_dirty();
        if writer.publish_unsynced() {
            wake_readers(writer);
        }
        Ok(written)
    }

    /// Waits for the disk now, if [`Self::stage`] would, since that holds up every commit.
    #[inline]
    pub fn get_ready(&self, options: &AppendOptions<'_>) -> Result<()> {
        options.lock(&self.writer)?.get_ready(options)
    }

    /// Locks the log, and prepares the room for a transaction's records.
    #[inline]
    pub fn stage(
        &self,
        drafts: &[Draft<'_>],
        options: &AppendOptions<'_>,
    ) -> Result<StagedAppend<'_>> {
        StagedAppend::new(options.lock(&self.writer)?, &self.state, drafts, options)
    }

    /// Returns once all that was appended before the call is durable.
    pub fn sync(&self) -> Result<()> {
        self.sync_to(Offset(self.written()))
    }

    pub fn sync_to(&self, end: Offset) -> Result<()> {
        self.committer.sync_to(self, end.0)
    }

    /// Has all that was appended so far put in the next commit, without waiting for that.
    #[inline]
    pub fn start_sync(&self) -> Result<Commit> {
        self.committer.start([&self.state])
    }

    pub fn close(&self, reason: &Error) -> Result<()> {
        let closed = self.committer.close_part(self, reason);
        self.manifest.tables.close();
        closed
    }

    pub fn admit(&self, options: &AppendOptions<'_>) -> Result<bool> {
        options.lock(&self.writer)?.admit(options)
    }

    pub fn durable_end(&self) -> Offset {
        Offset(self.state.durable())
    }

    /// Has `waker` woken once and returns true, unless `offset` is readable or the log is closed.
    pub fn watch(&self, offset: Offset, waker: &Waker) -> bool {
        let mut writer = self.writer.lock();
        let must_wait = self.end() <= offset && self.check_open().is_ok();
        if must_wait {
            writer.readers.add(waker);
        }
        must_wait
    }

    pub fn unwatch(&self, waker: &Waker) {
        self.writer.lock().readers.remove(waker);
    }

    /// Waking is a step apart from closing, so that the store can let go of its locks first.
    pub fn wake_readers(&self) {
        wake_readers(self.writer.lock());
    }

    /// Brings [`LogView::record_bytes`] up to date.
    pub fn note_end(&self) {
        if let Some(tail) = &self.writer.lock().tails.tail {
            tail.note_end();
        }
    }

    /// The room in the last segment that is charged for already, unless an append is held up.
    pub fn unused_bytes(&self) -> Option<usize> {
        let writer = AppendOptions::new().at_once().lock(&self.writer).ok()?;
        Some(writer.tails.tail.as_ref().map_or(0, Tail::unused_bytes))
    }

    /// Has the transactions that are committed count for a reader of the files too.
    pub fn raise_watermarks(&self) -> Result<()> {
        let writer = self.writer.lock();
        let (durable, segments) = (writer.coverage.durable(), writer.tails.unsynced());
        drop(writer);
        segments.iter().try_for_each(|segment| segment.raise_watermark(durable, true))
    }

    /// Syncs and trims the segments that take no more records, if that is yet to be done.
    pub fn flush_retired(&self) -> Result<()> {
        if self.writer.lock().tails.retired.is_empty() { Ok(()) } else { self.seal_retired() }
    }

    /// Readies all before `end` for removal, and returns false if a segment no longer ends there.
    pub fn seal_before(&self, end: Offset) -> Result<bool> {
        let mut writer = self.writer.lock();
        if writer.end() == end {
            writer.tails.retire_tail();
        } else if !self.has_segment_at(end) {
            return Ok(false);
        }
        let is_sealed = writer.tails.retired.first().is_none_or(|oldest| oldest.end.offset > end);
        drop(writer);
        // A sync may have sealed them and not yet count as done. The next one waits for it.
        if is_sealed && end <= self.durable_end() {
            Ok(true)
        } else {
            self.seal_retired().map(|()| true)
        }
    }

    fn seal_retired(&self) -> Result<()> {
        let end = Offset(self.written());
        loop {
            self.committer.sync_own(self, SyncKind::Flush)?;
            let oldest = self.writer.lock().tails.retired.first().map(|it| it.end.offset);
            if oldest.is_none_or(|oldest| oldest > end) {
                return Ok(());
            }
            // An undecided transaction has kept the sync from sealing it.
            self.sync_to(end)?;
        }
    }

    /// Takes steps 2 to 4 of a [roll](super::roll) for one segment, as far as they are yet to do.
    /// The log is durable up to `reached` once all its segments have been synced.
    fn sync_segment(&self, segment: &Unsynced, before: Coverage, reached: Cursor) -> Result<()> {
        segment.raise_watermark(before.durable(), before.has_transactions_in(segment.name()))?;
        segment.sync()?;
        // An appender's own sync of the file may have used up the report of a failure.
        self.writer.lock().check_no_sync_failed()?;
        let Some(end) = segment.end_before(reached) else {
            return self.disk().sync_dir(self.path());
        };
        if segment.commit_name()? {
            self.manifest.raise_end(end.offset);
        }
        Ok(())
    }
}

impl Durable for Log {
    fn state(&self) -> &PartState {
        &self.state
    }

    fn written(&self) -> u64 {
        self.writer.lock().end().0
    }

    fn is_larger_than(&self, max_bytes: usize) -> bool {
        let writer = self.writer.lock();
        writer.coverage.lacks_more_than(max_bytes, &writer.tails)
    }

    fn is_undecided(&self) -> bool {
        self.writer.lock().coverage.is_undecided()
    }

    fn begin_round(&self) -> bool {
        let mut writer = self.writer.lock();
        writer.end_period();
        !writer.tails.retired.is_empty()
    }

    fn gather(&self, frames: &mut Frames, max_bytes: usize) -> Gathered {
        let writer = &mut *self.writer.lock();
        if writer.tails.end().is_none() && writer.end() > writer.coverage.durable().offset {
            // It is closed, and its last sync has failed. Asking for another brings that to light.
            return Gathered { needs_own_sync: true, ..Gathered::default() };
        }
        let needs_own_sync = writer.check_no_sync_failed().is_err()
            || writer.coverage.lacks_more_than(max_bytes, &writer.tails);
        writer.coverage.gather((&self.name, &writer.tails), frames, needs_own_sync)
    }

    fn settle(&self, was_written: bool) -> (u64, Waiters) {
        let mut writer = self.writer.lock();
        writer.coverage.settle(was_written);
        let (durable, must_wake) = (writer.coverage.durable(), writer.publish_durable());
        let readers = writer.take_readers_if(must_wake);
        if !writer.tails.retired.is_empty() {
            self.state.mark_dirty();
        }
        (durable.offset.0, readers)
    }

    fn sync_files(&self, kind: SyncKind) -> Result<(u64, Waiters)> {
        let mut writer = self.writer.lock();
        writer.check_no_sync_failed()?;
        if kind == SyncKind::Request {
            writer.end_period();
        }
        let (before, segments) = (writer.coverage, writer.tails.unsynced());
        let (retired, end) = (writer.tails.retired.len(), writer.tails.end());
        drop(writer);

        let reached = end.filter(|_| !before.is_undecided()).unwrap_or(before.durable());
        let is_whole = |segment: &Unsynced| segment.end.offset <= reached.offset;
        let mut sealed = 0;
        for (index, segment) in segments.iter().enumerate() {
            self.sync_segment(segment, before, reached)?;
            if index < retired && is_whole(segment) {
                segment.seal(None);
                sealed += 1;
            } else if kind == SyncKind::Close && is_whole(segment) {
                segment.close()?;
                self.manifest.raise_end(reached.offset);
            } else if let Some(end) =
                segment.end_before(reached).filter(|_| kind == SyncKind::Flush)
            {
                segment.mark(end);
            }
        }
        // The records are readable before they count as durable, so a sender can read its own.
        let mut writer = self.writer.lock();
        writer.tails.retired.drain(..sealed);
        writer.coverage.raise(reached);
        // A store that closes wakes the readers once it has let go of its locks.
        let must_wake = writer.publish_durable() && kind != SyncKind::Close;
        Ok((reached.offset.0, writer.take_readers_if(must_wake)))
    }

    fn refuse_writes(&self, reason: &Error) {
        self.writer.lock().refuse(reason);
    }

    fn release_files(&self, reason: &Error) {
        let mut writer = self.writer.lock();
        self.stop_reads(reason);
        writer.tails.release_files();
    }
}

#[inline(never)]
fn wake_readers(mut writer: MutexGuard<'_, Writer>) {
    let readers = mem::take(&mut writer.readers);
    drop(writer);
    readers.wake();
}
