//! Sharing the syncs of one log or status index among all who wait for them.

use std::sync::Weak;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use crossbeam_channel::Sender;
use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::runtime::Waiters;
use crate::types::{Error, Result};

pub(super) type WeakPart = Weak<dyn Durable>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum SyncKind {
    /// Someone is waiting, so only the data is synced.
    Request,
    /// The part also records how far it is durable, which shortens its recovery.
    Flush,
    Close,
}

/// A log or a status index. It counts its writes, and a position is a value of that count.
pub(crate) trait Durable: Send + Sync {
    fn group_commit(&self) -> &GroupCommit;

    /// The position after the last write.
    fn written(&self) -> u64;

    /// Syncs all that is written. Returns the position that this reached, and whom to wake for it.
    fn sync_files(&self, kind: SyncKind) -> Result<(u64, Waiters)>;

    fn refuse_writes(&self, reason: &Error);

    /// Lets go of its files, after the last sync.
    fn release_files(&self, reason: &Error);

    fn is_dirty(&self) -> bool {
        self.group_commit().durable() < self.written()
    }

    /// Returns once all that was written before the call is durable.
    fn sync(&self) -> Result<()> {
        self.sync_to(self.written())
    }

    /// Returns once the writes before `position` are durable.
    fn sync_to(&self, position: u64) -> Result<()> {
        let commit = self.group_commit();
        let mut state = commit.state.lock();
        while commit.durable() < position {
            if !state.is_syncing {
                return commit.lead(state, self, SyncKind::Request);
            }
            commit.sync_ended.wait(&mut state);
        }
        Ok(())
    }

    /// Syncs as the flusher does. It does nothing once the part is closed.
    fn flush(&self) -> Result<()> {
        self.group_commit().lead_next(self, None)
    }

    /// Syncs for the last time, and refuses all that follows with `reason`.
    fn close(&self, reason: &Error) -> Result<()> {
        self.refuse_writes(reason);
        let closed = self.group_commit().lead_next(self, Some(reason));
        self.release_files(reason);
        closed
    }
}

/// How far one part is durable, and whether it is being synced.
pub(crate) struct GroupCommit {
    part: WeakPart,
    flusher: Sender<WeakPart>,
    is_reported: AtomicBool,
    durable: AtomicU64,
    state: Mutex<State>,
    sync_ended: Condvar,
}

#[derive(Default)]
struct State {
    is_syncing: bool,
    failure: Option<Error>,
    closed_by: Option<Error>,
}

impl GroupCommit {
    pub(super) fn new(part: WeakPart, durable: u64, flusher: Sender<WeakPart>) -> Self {
        let (is_reported, state, sync_ended) = Default::default();
        Self { part, flusher, is_reported, durable: durable.into(), state, sync_ended }
    }

    /// The writes before this position are on the disk.
    pub fn durable(&self) -> u64 {
        self.durable.load(Ordering::Acquire)
    }

    /// Has the flusher sync the part. Call this after a write, under the lock that a sync takes to
    /// see what is written: then either that sync covers the write, or the part is reported anew.
    #[inline]
    pub fn mark_dirty(&self) {
        if !self.is_reported.load(Ordering::Relaxed) {
            self.is_reported.store(true, Ordering::Relaxed);
            // The store may be gone, and then the part is closed.
            let _ = self.flusher.send(self.part.clone());
        }
    }

    /// Waits for any sync under way, and then flushes or closes the part.
    fn lead_next(&self, part: &(impl Durable + ?Sized), closed_by: Option<&Error>) -> Result<()> {
        let mut state = self.state.lock();
        self.sync_ended.wait_while(&mut state, |state| state.is_syncing);
        if state.closed_by.is_some() {
            return Ok(());
        }
        state.closed_by = closed_by.cloned();
        self.is_reported.store(false, Ordering::Relaxed);
        self.lead(state, part, if closed_by.is_some() { SyncKind::Close } else { SyncKind::Flush })
    }

    /// Makes one sync, for all who wait. After the part is closed, only its last sync is allowed.
    fn lead(
        &self,
        mut state: MutexGuard<'_, State>,
        part: &(impl Durable + ?Sized),
        kind: SyncKind,
    ) -> Result<()> {
        let closed_by = state.closed_by.as_ref().filter(|_| kind != SyncKind::Close);
        if let Some(reason) = state.failure.as_ref().or(closed_by) {
            return Err(reason.clone());
        }
        state.is_syncing = true;
        drop(state);
        let synced = part.sync_files(kind);
        match &synced {
            Ok((position, _)) => self.durable.store(*position, Ordering::Release),
            Err(failure @ Error::SyncFailed { .. }) => {
                part.refuse_writes(failure);
                self.state.lock().failure = Some(failure.clone());
            }
            Err(_) => self.mark_dirty(),
        }
        self.state.lock().is_syncing = false;
        self.sync_ended.notify_all();
        synced.map(|(_, waiters)| waiters.wake())
    }
}
