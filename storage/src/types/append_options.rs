//! What an append may wait for.

use std::fmt;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};

use super::error::{Error, Result};
use super::topic_options::Durability;

/// This is long enough for many appends by other threads, but not for one that waits for the disk.
const BRIEFLY: Duration = Duration::from_micros(500);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum SyncMode {
    #[default]
    AsTopic,
    Synced,
    Deferred,
    /// The sync is deferred and the cap ignored, since the append frees more room than it takes.
    Overdrawing,
}

/// What a producer lets an append wait for. By default it waits for all that it needs.
#[derive(Clone, Copy, Default)]
#[must_use]
pub struct AppendOptions<'a> {
    pub(crate) mode: SyncMode,
    pub(crate) leaves_sync: bool,
    pub(crate) is_at_once: bool,
    pub(crate) max_wait_for_room: Option<Duration>,
    last_check: Option<&'a dyn Fn() -> Result<()>>,
}

impl<'a> AppendOptions<'a> {
    /// The defaults.
    #[inline]
    pub fn new() -> Self {
        Self::default()
    }

    /// Asks for no sync, whatever the topic or the message says.
    #[inline]
    pub fn deferred(self) -> Self {
        Self { mode: SyncMode::Deferred, ..self }
    }

    /// Leaves a sync that is asked for to the caller, who can then make one for many appends.
    /// [`AppendedBatch::owes_sync`](crate::AppendedBatch::owes_sync) says whether there is one, so
    /// this is for [`Queue::append_batch_with`](crate::Queue::append_batch_with).
    pub fn leave_sync(self) -> Self {
        Self { leaves_sync: true, ..self }
    }

    /// Only writes into the page cache, in room that the queue's file already has. Needing a sync,
    /// more room, or over 0.5 ms of another thread's append is [`Error::WouldWait`].
    #[inline]
    pub fn at_once(self) -> Self {
        Self { is_at_once: true, ..self }
    }

    /// Cuts short the wait of [`WhenFull::Block`](crate::WhenFull::Block).
    #[inline]
    pub fn max_wait_for_room(self, time: Duration) -> Self {
        Self { max_wait_for_room: Some(time), ..self }
    }

    /// Calls `check` once there is room, just before the bytes are written. An error ends the
    /// append with nothing stored, so another thread can call it off for certain. `check` must not
    /// use the store, and is called again if the write has to be repeated.
    pub fn last_check(self, check: &'a dyn Fn() -> Result<()>) -> Self {
        Self { last_check: Some(check), ..self }
    }

    /// Raises the durability, for a message that asks for a sync.
    #[inline]
    pub(crate) fn raised(self) -> Self {
        if self.mode == SyncMode::AsTopic { Self { mode: SyncMode::Synced, ..self } } else { self }
    }

    #[inline]
    pub(crate) fn owes_sync(
        &self,
        of_topic: Durability,
        is_behind_transaction: bool,
    ) -> Result<bool> {
        let owes = is_behind_transaction
            || self.mode == SyncMode::Synced
            || (self.mode == SyncMode::AsTopic && of_topic == Durability::Sync);
        if owes && !self.leaves_sync {
            self.may_wait_for("a sync")?;
        }
        Ok(owes)
    }

    #[inline]
    pub(crate) fn may_wait_for(&self, what: &'static str) -> Result<()> {
        if self.is_at_once { Err(Error::WouldWait { what }) } else { Ok(()) }
    }

    #[inline]
    pub(crate) fn may_wait_for_disk(&self) -> Result<()> {
        self.may_wait_for("the disk")
    }

    #[inline]
    pub(crate) fn lock<'m, T>(&self, mutex: &'m Mutex<T>) -> Result<MutexGuard<'m, T>> {
        if !self.is_at_once {
            return Ok(mutex.lock());
        }
        mutex.try_lock_for(BRIEFLY).ok_or(Error::WouldWait { what: "another append" })
    }

    #[inline]
    pub(crate) fn check_last(&self) -> Result<()> {
        self.last_check.map_or(Ok(()), |check| check())
    }
}

impl From<SyncMode> for AppendOptions<'_> {
    fn from(mode: SyncMode) -> Self {
        Self { mode, ..Self::default() }
    }
}

impl fmt::Debug for AppendOptions<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AppendOptions")
            .field("mode", &self.mode)
            .field("leaves_sync", &self.leaves_sync)
            .field("is_at_once", &self.is_at_once)
            .field("max_wait_for_room", &self.max_wait_for_room)
            .finish_non_exhaustive()
    }
}
