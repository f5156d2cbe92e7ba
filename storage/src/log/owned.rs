//! A log as its owner has it: one that is appended to and synced.

use std::mem;
use std::ops::Deref;
use std::path::Path;
use std::sync::{Arc, Weak};
use std::task::Waker;

use parking_lot::{Mutex, MutexGuard};

use super::context::StoreContext;
use super::manifest::Manifest;
use super::view::LogView;
use super::writer::{Writer, Written};
use crate::commit::{Durable, GroupCommit, SyncKind};
use crate::format::{Draft, batch_len};
use crate::runtime::Waiters;
use crate::segment::{SegmentDir, Tail, Unsynced};
use crate::space::{Charges, Priority, Quota};
use crate::types::{AppendOptions, Error, LogKind, Offset, QueueId, Result};

/// It reads as the [`LogView`] that it derefs to.
pub(crate) struct Log {
    view: Arc<LogView>,
    writer: Mutex<Writer>,
    commit: GroupCommit,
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
        (queue, kind): (QueueId, LogKind),
    ) -> Result<Arc<Self>> {
        let (disk, mappings) = (context.disk.clone(), context.mappings.clone());
        let dir = Arc::new(SegmentDir { disk, mappings, path: dir.into() });
        let charges = Charges::new(quota, &context.reserve, kind);
        let recover = || LogView::new(dir.clone(), queue, kind, false).recover(&charges);
        let (view, extent) = context.reserve.draw(Priority::Progress, recover)?;
        Ok(Arc::new_cyclic(|this: &Weak<Self>| Self {
            writer: Mutex::new(Writer::new(&view, context, &charges)),
            commit: context.committer.register(this.clone(), view.end().0),
            manifest: Manifest::new(view.clone(), charges, extent),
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
        self.commit.mark_dirty();
        if writer.publish_unsynced() {
            wake_readers(writer);
        }
        Ok(written)
    }

    pub fn admit(&self, options: &AppendOptions<'_>) -> Result<bool> {
        options.lock(&self.writer)?.admit(options)
    }

    pub fn durable_end(&self) -> Offset {
        Offset(self.commit.durable())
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
        if let Some(tail) = self.writer.lock().tail() {
            tail.note_end();
        }
    }

    /// The room in the last segment that is charged for already, unless an append is held up.
    pub fn unused_bytes(&self) -> Option<usize> {
        let writer = AppendOptions::new().at_once().lock(&self.writer).ok()?;
        Some(writer.tail().map_or(0, Tail::unused_bytes))
    }

    /// Syncs and trims the segments that take no more records, if that is yet to be done.
    pub fn flush_retired(&self) -> Result<()> {
        if self.writer.lock().oldest_retired_end().is_some() { self.flush() } else { Ok(()) }
    }

    /// Readies all before `end` for removal, and returns false if a segment no longer ends there.
    pub fn seal_before(&self, end: Offset) -> Result<bool> {
        let mut writer = self.writer.lock();
        if writer.end() == end {
            writer.retire_tail();
        } else if !self.has_segment_at(end) {
            return Ok(false);
        }
        let is_sealed = writer.oldest_retired_end().is_none_or(|oldest| oldest > end);
        drop(writer);
        // A sync may have sealed them and not yet count as done. The flush then waits for it.
        if is_sealed && end <= self.durable_end() { Ok(true) } else { self.flush().map(|()| true) }
    }

    /// Takes steps 2 to 4 of a [roll](super::roll) for one segment, as far as they are yet to do.
    fn sync_segment(&self, segment: &Unsynced) -> Result<()> {
        if segment.end.offset > self.durable_end() {
            segment.sync_records()?;
            // An appender's own sync of the file may have used up the report of a failure.
            self.writer.lock().check_no_sync_failed()?;
        }
        if segment.commit_name()? {
            self.manifest.raise_end(segment.end.offset);
        }
        Ok(())
    }
}

impl Durable for Log {
    fn group_commit(&self) -> &GroupCommit {
        &self.commit
    }

    fn written(&self) -> u64 {
        self.writer.lock().end().0
    }

    fn sync_files(&self, kind: SyncKind) -> Result<(u64, Waiters)> {
        let mut writer = self.writer.lock();
        writer.check_no_sync_failed()?;
        let (end, (retired, tail)) = (writer.end(), writer.begin_sync(self.durable_end()));
        drop(writer);
        for segment in &retired {
            self.sync_segment(segment)?;
            segment.seal(None);
        }
        if let Some(tail) = tail {
            self.sync_segment(&tail)?;
            match kind {
                SyncKind::Request => {}
                SyncKind::Flush => tail.mark(),
                SyncKind::Close => tail.close().map(|()| self.manifest.raise_end(end))?,
            }
        }
        // The records are readable before they count as durable, so a sender can read its own.
        let mut writer = self.writer.lock();
        let must_wake = writer.end_sync(end, retired.len()) && kind != SyncKind::Close;
        Ok((end.0, if must_wake { mem::take(&mut writer.readers) } else { Waiters::default() }))
    }

    fn refuse_writes(&self, reason: &Error) {
        self.writer.lock().refuse(reason);
    }

    fn release_files(&self, reason: &Error) {
        let mut writer = self.writer.lock();
        self.stop_reads(reason);
        writer.release_files();
    }
}

#[inline(never)]
fn wake_readers(mut writer: MutexGuard<'_, Writer>) {
    let readers = mem::take(&mut writer.readers);
    drop(writer);
    readers.wake();
}
