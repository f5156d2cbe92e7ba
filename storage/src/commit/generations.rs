//! The journal together with the parts that have frames in it, and the checkpoint that empties it.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};

use super::part::{Part, PartState, SyncKind, sync_own_files};
use crate::format::{Format, Frames};
use crate::journal::{Journal, JournalFile};
use crate::runtime::{Pool, Waiters};
use crate::space::Reserve;
use crate::types::{Error, Result};

/// A checkpoint is due this long after a generation's first commit. Linux writes a page back by
/// itself after as long, so a later one would save no writes.
const CHECKPOINT_AFTER: Duration = Duration::from_secs(30);

pub(super) struct Generations {
    /// The leader of a commit holds this from its gathering to its end.
    current: Mutex<Current>,
    /// A checkpoint holds this. If one fails, it leaves here what the next must finish first.
    older: Mutex<Option<Older>>,
    reserve: Arc<Reserve>,
    /// Whether the journal is open and not full. A transaction reads it without a lock.
    has_room: AtomicBool,
    /// Whether the store is in format 2. Retention reads it without waiting for a commit.
    is_upgraded: AtomicBool,
}

pub(super) struct Current {
    pub journal: Journal,
    number: u64,
    parts: Vec<Part>,
    older_parts: usize,
    due: Option<Instant>,
    /// This wakes the thread that makes checkpoints.
    checkpointer: Waker,
}

struct Older {
    file: JournalFile,
    /// These are yet to sync their own files.
    parts: Vec<Part>,
}

impl Current {
    /// Takes the room for a commit of `len` bytes that has frames of these parts.
    pub fn make_room<'p>(
        &mut self,
        len: usize,
        parts: impl Iterator<Item = &'p Part>,
    ) -> Result<()> {
        let new = parts.filter(|part| !self.has(part)).count();
        let made = self.journal.make_room(len, self.older_parts + self.parts.len() + new);
        if made.is_err() && self.journal.is_begun() {
            self.checkpoint_by(Instant::now());
        }
        made
    }

    /// Writes a commit that has frames of these parts, and syncs it.
    pub fn commit<'p>(
        &mut self,
        frames: &mut Frames,
        parts: impl Iterator<Item = &'p Part>,
    ) -> Result<()> {
        // They count even if the write fails, since the commit may be whole all the same.
        for part in parts {
            if !self.has(part) {
                part.state().generation.store(self.number, Relaxed);
                self.parts.push(part.clone());
            }
        }
        if self.due.is_none() {
            self.checkpoint_by(Instant::now() + CHECKPOINT_AFTER);
        }
        self.journal.commit(frames)?;
        if self.journal.wants_checkpoint() {
            self.checkpoint_by(Instant::now());
        }
        Ok(())
    }

    fn has(&self, part: &Part) -> bool {
        part.state().generation.load(Relaxed) == self.number
    }

    fn checkpoint_by(&mut self, time: Instant) {
        if self.due.is_none_or(|due| time < due) {
            self.due = Some(time);
            self.checkpointer.wake_by_ref();
        }
    }
}

impl Generations {
    pub fn new(journal: Journal, reserve: Arc<Reserve>, checkpointer: Waker) -> Self {
        let has_room = journal.is_open().into();
        let is_upgraded = (journal.format() == Format::Two).into();
        let current = Current {
            journal,
            number: 1,
            parts: Vec::new(),
            older_parts: 0,
            due: None,
            checkpointer,
        };
        Self {
            current: Mutex::new(current),
            older: Mutex::default(),
            reserve,
            has_room,
            is_upgraded,
        }
    }

    /// Works on the current generation, between two commits or for one.
    pub fn with_current<T>(&self, work: impl FnOnce(&mut Current) -> T) -> T {
        let mut current = self.current.lock();
        let result = work(&mut current);
        self.has_room.store(current.journal.is_open() && !current.journal.is_full(), Relaxed);
        self.is_upgraded.store(current.journal.format() == Format::Two, Relaxed);
        // A checkpoint would otherwise have to win the lock from one commit after another.
        MutexGuard::unlock_fair(current);
        result
    }

    #[inline]
    pub fn has_room(&self) -> bool {
        self.has_room.load(Relaxed)
    }

    pub fn format(&self) -> Format {
        if self.is_upgraded.load(Relaxed) { Format::Two } else { Format::One }
    }

    /// When the next checkpoint is due, if the journal holds anything.
    pub fn due(&self) -> Option<Instant> {
        self.current.lock().due
    }

    /// Whether a replay could write to this part's files.
    pub fn may_hold(&self, part: &PartState) -> bool {
        self.with_current(|current| {
            let oldest = current.number - u64::from(current.older_parts > 0);
            part.generation.load(Relaxed) >= oldest
        })
    }

    /// Returns once the journal has none of the commits that had ended before the call.
    /// `stop` is told if a sync of the journal itself fails.
    pub fn checkpoint(&self, pool: &Pool, stop: impl Fn(&Error)) -> Result<()> {
        let (mut older, mut woken) = (self.older.lock(), Vec::new());
        let outcome = self.finish(&mut older, pool, &stop, &mut woken).and_then(|()| {
            *older = self.switch();
            self.finish(&mut older, pool, &stop, &mut woken)
        });
        drop(older);
        woken.into_iter().for_each(Waiters::wake);
        outcome
    }

    fn switch(&self) -> Option<Older> {
        self.with_current(|current| {
            current.due = None;
            let file = current.journal.is_begun().then(|| current.journal.switch())??;
            (current.number, current.older_parts) = (current.number + 1, current.parts.len());
            Some(Older { file, parts: mem::take(&mut current.parts) })
        })
    }

    fn finish(
        &self,
        older: &mut Option<Older>,
        pool: &Pool,
        stop: impl Fn(&Error),
        woken: &mut Vec<Waiters>,
    ) -> Result<()> {
        let Some(Older { file, parts }) = older else { return Ok(()) };
        let flush = |part: Part| (sync_own_files(&*part, SyncKind::Flush), part);
        let mut outcome = Ok(());
        for (synced, part) in pool.map(mem::take(parts), flush) {
            parts.extend(synced.is_err().then_some(part));
            outcome = outcome.and(synced.map(|waiters| woken.push(waiters)));
        }
        outcome?;
        file.empty(&self.reserve).inspect_err(|error| {
            if error.is_failed_sync() {
                stop(error);
            }
        })?;
        self.with_current(|current| {
            older.take().into_iter().for_each(|older| current.journal.end_checkpoint(older.file));
            current.older_parts = 0;
        });
        Ok(())
    }

    /// Lets go of the journal's files and of the parts, whatever they still hold.
    pub fn close(&self) {
        *self.older.lock() = None;
        self.with_current(|current| {
            current.journal.close();
            (current.parts, current.due) = (Vec::new(), None);
        });
    }
}
