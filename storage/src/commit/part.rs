//! What a commit asks of a log or a status index, and the syncs of such a part's own files.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use crossbeam_channel::Sender;
use parking_lot::Mutex;

use crate::format::Frames;
use crate::runtime::Waiters;
use crate::types::{Error, Result};

pub(crate) type Part = Arc<dyn Durable>;
pub(super) type WeakPart = Weak<dyn Durable>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum SyncKind {
    /// Someone is waiting, so only the data is synced.
    Request,
    /// The part also records how far it is durable, which shortens its recovery.
    Flush,
    Close,
}

/// What it takes to make durable all that a part had when a commit gathered it.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Gathered {
    /// The part's frames hold only once it has synced its own files.
    pub needs_own_sync: bool,
    /// The frames have data that is durable only with the commit.
    pub has_copied: bool,
    /// The frames have a part of a transaction.
    pub decides: bool,
    /// That part is a completion.
    pub completes: bool,
}

/// A log or a status index. It counts its writes, and a position is a value of that count.
pub(crate) trait Durable: Send + Sync {
    fn state(&self) -> &PartState;

    /// The position after the last write.
    fn written(&self) -> u64;

    /// Whether it had better sync its own files than have over `max_bytes` copied to the journal.
    fn is_larger_than(&self, max_bytes: usize) -> bool;

    /// Whether it has a part of a transaction that is yet to be committed.
    fn is_undecided(&self) -> bool;

    /// Notes a flush, by the flusher or on request. Returns whether it has files to tidy, by syncing its own.
    fn begin_round(&self) -> bool;

    /// Adds its frames to a commit. It copies no more than `max_bytes` of its data.
    fn gather(&self, frames: &mut Frames, max_bytes: usize) -> Gathered;

    /// Learns that what it last gathered is durable, and whether its frames were written. Returns
    /// that position, and whom to wake for it.
    fn settle(&self, was_written: bool) -> (u64, Waiters);

    /// Syncs its own files. Returns the position that this has made durable, which is short of any
    /// undecided transaction, and whom to wake for it.
    fn sync_files(&self, kind: SyncKind) -> Result<(u64, Waiters)>;

    fn refuse_writes(&self, reason: &Error);

    /// Lets go of its files, after the last sync.
    fn release_files(&self, reason: &Error);

    fn is_dirty(&self) -> bool {
        self.state().durable() < self.written()
    }
}

/// How far one part is durable, and who has been asked to see to the rest.
pub(crate) struct PartState {
    part: WeakPart,
    flusher: Sender<WeakPart>,
    durable: AtomicU64,
    pub(super) is_reported: AtomicBool,
    /// Whether it is in the list for the next commit. It changes under the lock of that list.
    pub(super) is_requested: AtomicBool,
    /// The number of the last generation of the journal that may have frames of it, or 0.
    pub(super) generation: AtomicU64,
    /// It is held while the part syncs its own files, and is true once it has for the last time.
    is_closed: Mutex<bool>,
    /// Why what the part lacks will never be durable.
    failure: OnceLock<Error>,
}

impl PartState {
    pub(super) fn new(part: WeakPart, durable: u64, flusher: Sender<WeakPart>) -> Self {
        let (is_reported, is_requested, generation, is_closed, failure) = Default::default();
        Self {
            part,
            flusher,
            durable: durable.into(),
            is_reported,
            is_requested,
            generation,
            is_closed,
            failure,
        }
    }

    pub(super) fn part(&self) -> Option<Part> {
        self.part.upgrade()
    }

    pub(super) fn check(&self) -> Result<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    pub(super) fn fail(&self, error: &Error) {
        self.failure.get_or_init(|| error.clone());
    }

    /// The writes before this position are on the disk.
    pub fn durable(&self) -> u64 {
        self.durable.load(Ordering::Acquire)
    }

    pub(super) fn raise_durable(&self, position: u64) {
        self.durable.fetch_max(position, Ordering::Release);
    }

    /// Has the flusher come to the part. Call this after a write, under the lock that a commit takes
    /// to see what is written: then either that round covers the write, or the part is reported anew.
    #[inline]
    pub fn mark_dirty(&self) {
        if !self.is_reported.load(Ordering::Relaxed) {
            self.is_reported.store(true, Ordering::Relaxed);
            // The store may be gone, and then the part is closed.
            let _ = self.flusher.send(self.part.clone());
        }
    }
}

/// Has a part sync its own files. It does nothing once the part is closed, but report a failure.
pub(super) fn sync_own_files(part: &dyn Durable, kind: SyncKind) -> Result<Waiters> {
    let (state, wanted) = (part.state(), part.written());
    let mut is_closed = state.is_closed.lock();
    state.check()?;
    // Another thread's sync may have covered it while this one waited.
    if *is_closed || (kind == SyncKind::Request && state.durable() >= wanted) {
        return Ok(Waiters::default());
    }
    match part.sync_files(kind) {
        Ok((position, waiters)) => {
            state.raise_durable(position);
            *is_closed = kind == SyncKind::Close;
            Ok(waiters)
        }
        Err(error) if error.is_failed_sync() || kind == SyncKind::Close => {
            part.refuse_writes(&error);
            state.fail(&error);
            Err(error)
        }
        Err(error) => {
            state.mark_dirty();
            Err(error)
        }
    }
}
