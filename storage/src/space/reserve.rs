//! Room that the store holds in a file of no content, so that a full disk can be drained.
//!
//! Finishing messages takes room before it frees any. Whatever is needed for that draws on the
//! reserve when it meets a full disk, and no message is appended until the reserve is whole again.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use parking_lot::{Mutex, MutexGuard};

use super::spares::{SPARES, Spares};
use crate::fs::{Access, Disk, File};
use crate::types::{Error, Result, best_effort, if_found};

const RESERVE_FILE: &str = "ferrylog-reserve";
/// This much is for directories and small files. With less than this free, a disk counts as full.
const BASE_BYTES: u64 = 1 << 20;
/// The status of the smallest record is a third of its size.
const LOG_BYTES_PER_RESERVED_BYTE: u64 = 3;
const GROWTH_STEP_BYTES: u64 = 256 << 10;
/// The reserve is given up in this many parts, in case another program takes whatever becomes free.
const PARTS: u64 = 16;
/// An append waits this many milliseconds at most for the writes that are drawing on the reserve.
const MAX_WAITS_FOR_DRAWS: u32 = 1000;

/// What a write is for. The number is how many parts of the reserve it must leave alone.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Priority {
    /// A dead letter can wait, since its message stays in the queue meanwhile.
    DeadLetter = 8,
    /// These dead letters, this pack or this table of ids let a segment go.
    Freeing = 4,
    /// Recording status, and opening the store, must work for it to be drained.
    Progress = 2,
    /// Removing a segment gives room back.
    Removal = 0,
}

pub(crate) struct Reserve {
    disk: Arc<dyn Disk>,
    dir: PathBuf,
    max_bytes: u64,
    min_free_bytes: u64,
    log_bytes: AtomicU64,
    /// A replay of the journal may need this much, which is held besides `max_bytes`.
    for_replay: AtomicU64,
    held: Mutex<ReserveFile>,
    growth: Mutex<()>,
    is_drawn_on: AtomicBool,
    /// How many threads are about to use what they have drawn.
    drawing: AtomicUsize,
    /// The disk has been full, and no log has grown since.
    was_full: AtomicBool,
    /// A segment has been trimmed since the disk's count was last looked at.
    has_freed: AtomicBool,
}

#[derive(Default)]
struct ReserveFile {
    file: Option<Arc<dyn File>>,
    bytes: u64,
    spares: Spares,
    /// The bytes taken since the disk's count was last settled; `None` if none were taken or freed.
    unsettled: Option<u64>,
}

impl Reserve {
    pub fn open(disk: Arc<dyn Disk>, dir: &Path, max_bytes: u64, min_free: u64) -> Result<Self> {
        let file = if_found(disk.open(&dir.join(RESERVE_FILE), Access::Write))?;
        let bytes = file.as_ref().map_or(Ok(0), |file| file.size())?;
        if let Some(file) = file.as_ref().filter(|_| bytes > 0) {
            // In a copy of the store it may be one large hole.
            best_effort(file.occupy(bytes));
        }
        let spares = Spares::open(&*disk, dir, max_bytes > 0)?;
        Ok(Self {
            disk,
            dir: dir.to_owned(),
            max_bytes,
            min_free_bytes: min_free,
            log_bytes: 0.into(),
            for_replay: 0.into(),
            held: Mutex::new(ReserveFile { file, bytes: bytes as u64, spares, unsettled: Some(0) }),
            growth: Mutex::default(),
            // The last run may have left it short.
            is_drawn_on: true.into(),
            drawing: 0.into(),
            was_full: false.into(),
            has_freed: false.into(),
        })
    }

    pub(super) fn count_log_bytes(&self, before: u64, after: u64) {
        self.log_bytes.fetch_add(after.wrapping_sub(before), Relaxed);
    }

    fn wanted_bytes(&self) -> u64 {
        let for_status = self.log_bytes.load(Relaxed) / LOG_BYTES_PER_RESERVED_BYTE;
        let for_draining = (BASE_BYTES + for_status).next_multiple_of(GROWTH_STEP_BYTES);
        for_draining.min(self.max_bytes) + self.for_replay.load(Relaxed)
    }

    /// Holds room for a replay that writes `bytes`. A short one can make do with the rest.
    pub fn hold_for_replay(&self, bytes: u64) -> Result<()> {
        let beyond_a_part = bytes.saturating_sub(BASE_BYTES.min(self.max_bytes) / 4);
        let wanted = beyond_a_part.next_multiple_of(GROWTH_STEP_BYTES);
        let before = self.for_replay.load(Relaxed);
        if self.max_bytes > 0 && (wanted > before || self.is_drawn_on()) {
            self.for_replay.store(wanted.max(before), Relaxed);
            self.admit_growth(0).inspect_err(|_| self.for_replay.store(before, Relaxed))?;
        }
        Ok(())
    }

    /// Gives that room back, since the journal is empty.
    pub fn release_for_replay(&self) -> Result<()> {
        if self.for_replay.swap(0, Relaxed) > 0 { self.trim() } else { Ok(()) }
    }

    /// Whether it must be made whole before the next append. On a copy-on-write disk each takes room.
    #[inline]
    pub fn is_drawn_on(&self) -> bool {
        self.is_drawn_on.load(Relaxed)
    }

    /// Returns a lock if room is to be left free. A log must hold that from asking to grow until it
    /// has taken its blocks, or two could be granted the same room.
    pub fn lock_growth(&self) -> Option<MutexGuard<'_, ()>> {
        (self.min_free_bytes > 0).then(|| self.growth.lock())
    }

    /// Makes the reserve whole, and checks that a log may then take `bytes` more.
    #[cold]
    pub fn admit_growth(&self, bytes: u64) -> Result<()> {
        self.await_draws_if_room_is_back();
        let mut held = self.held.lock();
        let wanted = self.wanted_bytes();
        let lacking = wanted.saturating_sub(held.bytes);
        let is_short = lacking > 0 || held.spares.are_lacking();
        // Taking back just what was drawn would starve whatever drew it.
        let starves_another = is_short && self.is_drawn_on() && {
            let needed = lacking + wanted / PARTS;
            self.settle_if_in_doubt(&mut held, needed);
            self.drawing.load(Relaxed) > 0 || self.has_less_than(needed)
        };
        if starves_another || !self.leaves_enough_free(&mut held, lacking + bytes)? {
            return Err(Error::DiskFull { action: "add to", path: self.dir.clone() });
        }
        held.spares.refill(&*self.disk)?;
        if lacking > 0 {
            let create = || self.disk.create(&self.dir.join(RESERVE_FILE));
            let file = held.file.clone().map_or_else(create, Ok)?;
            held.file = Some(file.clone());
            file.occupy(wanted as usize)
                .inspect_err(|_| best_effort(file.truncate(held.bytes as usize)))?;
            held.bytes = wanted;
        }
        self.is_drawn_on.store(false, Relaxed);
        Ok(())
    }

    /// Once room is back, a write that is still drawing will succeed, so an append waits for it.
    fn await_draws_if_room_is_back(&self) {
        for _ in 0..MAX_WAITS_FOR_DRAWS {
            if self.drawing.load(Relaxed) == 0 || self.has_less_than(2 * self.wanted_bytes()) {
                return;
            }
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
    }

    /// Whether taking `bytes` leaves `min_free_bytes`. If so, they count as taken.
    fn leaves_enough_free(&self, held: &mut ReserveFile, bytes: u64) -> Result<bool> {
        if self.min_free_bytes == 0 {
            return Ok(true);
        }
        // The extra part is for indexes and rewritten blocks, which are written without asking.
        let needed = self.min_free_bytes.saturating_add(bytes + self.wanted_bytes() / PARTS);
        self.settle_if_in_doubt(held, needed);
        let is_enough = self.disk.available(&self.dir)? >= needed;
        if is_enough {
            *held.unsettled.get_or_insert(0) += bytes;
        }
        Ok(is_enough)
    }

    /// The disk's count of free bytes may not yet show what the store has taken and freed.
    fn settle_if_in_doubt(&self, held: &mut ReserveFile, needed: u64) {
        if self.has_freed.swap(false, Relaxed) {
            held.unsettled.get_or_insert(0);
        }
        if held.unsettled.is_some_and(|taken| self.has_less_than(needed.saturating_add(taken))) {
            best_effort(self.disk.settle(&self.dir));
            held.unsettled = None;
        }
    }

    /// This takes no lock, since a sender may hold the reserve's through a sync of the whole file
    /// system.
    pub fn note_freed(&self) {
        self.has_freed.store(true, Relaxed);
    }

    /// Gives back what the logs, now smaller, no longer call for.
    pub fn trim(&self) -> Result<()> {
        let mut held = self.held.lock();
        held.unsettled.get_or_insert(0);
        held.shrink_to(self.wanted_bytes())
    }

    /// Runs `work` again for as long as it meets a full disk and a part of the reserve can go.
    #[inline]
    pub fn draw<T>(&self, priority: Priority, mut work: impl FnMut() -> Result<T>) -> Result<T> {
        let mut result = work();
        if matches!(result, Err(Error::DiskFull { .. })) {
            self.set_disk_is_full(true);
            self.drawing.fetch_add(1, Relaxed);
            while matches!(result, Err(Error::DiskFull { .. })) && self.give_up_a_part(priority) {
                result = work();
            }
            self.drawing.fetch_sub(1, Relaxed);
        }
        result
    }

    #[cold]
    fn give_up_a_part(&self, priority: Priority) -> bool {
        let mut held = self.held.lock();
        // The first draws come before the logs have been counted.
        let part = self.wanted_bytes().max(held.bytes).div_ceil(PARTS);
        let left = held.bytes.saturating_sub(part).max(part * priority as u64);
        self.is_drawn_on.store(true, Relaxed);
        let files = SPARES / PARTS;
        let gave_files = held.spares.give_up(&*self.disk, files, files * priority as u64);
        (left < held.bytes && held.shrink_to(left).is_ok()) || gave_files
    }

    pub fn set_disk_is_full(&self, is_full: bool) {
        self.was_full.store(is_full, Relaxed);
    }

    /// Whether the disk is so short of room that nothing should be kept for replay.
    pub fn is_disk_full(&self) -> bool {
        if self.has_less_than(self.min_free_bytes.saturating_add(BASE_BYTES.min(self.max_bytes))) {
            self.set_disk_is_full(true);
        }
        self.was_full.load(Relaxed)
    }

    /// Whether a file of this size may fit, with what a write that frees room can draw.
    pub fn could_draw(&self, bytes: u64) -> bool {
        let left_alone = self.wanted_bytes() / PARTS * Priority::Freeing as u64;
        !self.has_less_than(bytes.saturating_sub(self.held.lock().bytes.saturating_sub(left_alone)))
    }

    /// Whether the disk has room for a file that the store could do without.
    pub fn can_spare(&self, bytes: u64) -> bool {
        let lacking = self.wanted_bytes().saturating_sub(self.held.lock().bytes);
        let needed = bytes + lacking + BASE_BYTES.min(self.max_bytes);
        !self.has_less_than(self.min_free_bytes.saturating_add(needed))
    }

    /// Lets go of the file, which is about to be the next owner's.
    pub fn close(&self) {
        *self.held.lock() = ReserveFile::default();
    }

    fn has_less_than(&self, bytes: u64) -> bool {
        self.disk.available(&self.dir).is_ok_and(|available| available < bytes)
    }
}

impl ReserveFile {
    fn shrink_to(&mut self, bytes: u64) -> Result<()> {
        if let Some(file) = self.file.as_ref().filter(|_| bytes < self.bytes) {
            file.truncate(bytes as usize)?;
            self.bytes = bytes;
            // Some file systems reuse blocks only once their release is durable.
            best_effort(file.sync());
        }
        Ok(())
    }
}
