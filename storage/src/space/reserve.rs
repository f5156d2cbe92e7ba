//! Room that the store holds in a file of no content, so that a full disk can be drained.
//!
//! Finishing messages takes room before it frees any. Whatever is needed for that draws on the
//! reserve when it meets a full disk, and no message is appended until the reserve is whole again.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};

use parking_lot::{Mutex, MutexGuard};

use super::spares::{SPARES, Spares};
use crate::disk::{Access, Disk, File};
use crate::error::{best_effort, if_found};
use crate::{Error, Result};

const RESERVE_FILE: &str = "ferrylog-reserve";
/// For directories and small files. With less than this free, a disk counts as full.
const BASE_BYTES: u64 = 1 << 20;
/// The status of the smallest record is a third of its size.
const LOG_BYTES_PER_RESERVED_BYTE: u64 = 3;
const GROWTH_STEP_BYTES: u64 = 256 << 10;
/// It is given up in this many parts, in case another program takes whatever becomes free.
const PARTS: u64 = 16;
/// An append waits this many milliseconds at most for the writes that are drawing on the reserve.
const MAX_WAITS_FOR_DRAWS: u32 = 1000;

/// What room is wanted for, by how many parts of the reserve that must leave alone.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Need {
    /// A message can stay dead in its queue instead.
    DeadLetter = 8,
    /// The dead letters that are all that keeps a segment.
    LastLetters = 4,
    /// Status, and opening the store.
    Progress = 2,
    /// The step that gives room back.
    Removal = 0,
}

pub(crate) struct Reserve {
    disk: Arc<dyn Disk>,
    dir: PathBuf,
    max_bytes: u64,
    min_free_bytes: u64,
    /// The size of all the store's segments.
    log_bytes: AtomicU64,
    ballast: Mutex<Ballast>,
    growth: Mutex<()>,
    is_drawn_on: AtomicBool,
    /// How many threads are about to use what they have drawn.
    drawing: AtomicUsize,
    /// The disk has been full, and no log has grown since.
    is_pressed: AtomicBool,
    /// A segment has been trimmed since the disk's count was last looked at.
    has_freed: AtomicBool,
}

#[derive(Default)]
struct Ballast {
    file: Option<Arc<dyn File>>,
    bytes: u64,
    spares: Spares,
    /// The bytes taken since the disk's count was last settled; `None` if none were taken or freed.
    unsettled: Option<u64>,
}

impl Reserve {
    /// One that holds nothing, for a store that is not written.
    pub fn none(disk: Arc<dyn Disk>) -> Self {
        Self {
            disk,
            dir: PathBuf::new(),
            max_bytes: 0,
            min_free_bytes: 0,
            log_bytes: AtomicU64::new(0),
            ballast: Mutex::default(),
            growth: Mutex::default(),
            is_drawn_on: AtomicBool::new(false),
            drawing: AtomicUsize::new(0),
            is_pressed: AtomicBool::new(false),
            has_freed: AtomicBool::new(false),
        }
    }

    pub fn open(
        disk: Arc<dyn Disk>,
        dir: &Path,
        max_bytes: u64,
        min_free_bytes: u64,
    ) -> Result<Self> {
        let file = if_found(disk.open(&dir.join(RESERVE_FILE), Access::Write))?;
        let bytes = file.as_ref().map_or(Ok(0), |file| file.size())?;
        if let Some(file) = file.as_ref().filter(|_| bytes > 0) {
            // In a copy of the store it may be one large hole.
            best_effort(file.occupy(bytes));
        }
        let spares = Spares::open(&*disk, dir, max_bytes > 0)?;
        Ok(Self {
            dir: dir.to_owned(),
            max_bytes,
            min_free_bytes,
            ballast: Mutex::new(Ballast { file, bytes: bytes as u64, spares, unsettled: Some(0) }),
            // The last run may have left it short.
            is_drawn_on: AtomicBool::new(true),
            ..Self::none(disk)
        })
    }

    pub(super) fn count_log_bytes(&self, before: u64, after: u64) {
        self.log_bytes.fetch_add(after.wrapping_sub(before), Relaxed);
    }

    fn wanted_bytes(&self) -> u64 {
        let for_status = self.log_bytes.load(Relaxed) / LOG_BYTES_PER_RESERVED_BYTE;
        (BASE_BYTES + for_status).next_multiple_of(GROWTH_STEP_BYTES).min(self.max_bytes)
    }

    /// If so, it must be made whole before any append: on a copy-on-write disk each one takes room.
    #[inline]
    pub fn is_drawn_on(&self) -> bool {
        self.is_drawn_on.load(Relaxed)
    }

    /// `Some` if room is to be left free. A log must then hold this from asking to grow until it
    /// has taken its blocks, or two could be granted the same room.
    pub fn turn_to_grow(&self) -> Option<MutexGuard<'_, ()>> {
        (self.min_free_bytes > 0).then(|| self.growth.lock())
    }

    /// Makes the reserve whole, and checks that a log may then take `bytes` more.
    #[cold]
    pub fn admit_growth(&self, bytes: u64) -> Result<()> {
        self.await_draws_if_room_is_back();
        let mut ballast = self.ballast.lock();
        let wanted = self.wanted_bytes();
        let lacking = wanted.saturating_sub(ballast.bytes);
        let is_short = lacking > 0 || ballast.spares.are_lacking();
        let is_refill = is_short && self.is_drawn_on.load(Relaxed);
        // Taking back just what was drawn would starve whatever drew it.
        let starves_another = is_refill && {
            let needed = lacking + wanted / PARTS;
            self.settle_if_in_doubt(&mut ballast, needed);
            self.drawing.load(Relaxed) > 0 || self.has_less_than(needed)
        };
        if starves_another || !self.leaves_enough_free(&mut ballast, lacking + bytes)? {
            return Err(Error::DiskFull { action: "add to", path: self.dir.clone() });
        }
        ballast.spares.refill(&*self.disk)?;
        if lacking > 0 {
            let file = match ballast.file.clone() {
                Some(file) => file,
                None => {
                    ballast.file.insert(self.disk.create(&self.dir.join(RESERVE_FILE))?).clone()
                }
            };
            file.occupy(wanted as usize)
                .inspect_err(|_| best_effort(file.truncate(ballast.bytes as usize)))?;
            ballast.bytes = wanted;
        }
        self.is_drawn_on.store(false, Relaxed);
        Ok(())
    }

    /// A write that met a full disk may still be drawing after room has been freed. It is about to
    /// succeed, so an append waits for it instead of being refused.
    fn await_draws_if_room_is_back(&self) {
        for _ in 0..MAX_WAITS_FOR_DRAWS {
            if self.drawing.load(Relaxed) == 0 || self.has_less_than(2 * self.wanted_bytes()) {
                return;
            }
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
    }

    /// Whether taking `bytes` leaves `min_free_bytes`. If so, they count as taken.
    fn leaves_enough_free(&self, ballast: &mut Ballast, bytes: u64) -> Result<bool> {
        if self.min_free_bytes == 0 {
            return Ok(true);
        }
        // The extra part is for indexes and rewritten blocks, which are written without asking.
        let needed = self.min_free_bytes.saturating_add(bytes + self.wanted_bytes() / PARTS);
        self.settle_if_in_doubt(ballast, needed);
        let is_enough = self.disk.available(&self.dir)? >= needed;
        if is_enough {
            *ballast.unsettled.get_or_insert(0) += bytes;
        }
        Ok(is_enough)
    }

    /// The disk's count of free bytes may not yet show what the store has taken and freed.
    fn settle_if_in_doubt(&self, ballast: &mut Ballast, needed: u64) {
        if self.has_freed.swap(false, Relaxed) {
            ballast.unsettled.get_or_insert(0);
        }
        if ballast.unsettled.is_some_and(|taken| self.has_less_than(needed.saturating_add(taken))) {
            best_effort(self.disk.settle(&self.dir));
            ballast.unsettled = None;
        }
    }

    /// It takes no lock, since a sender may hold that through a sync of the whole file system.
    pub fn note_freed(&self) {
        self.has_freed.store(true, Relaxed);
    }

    /// Gives back what the logs, now smaller, no longer call for.
    pub fn trim(&self) -> Result<()> {
        let mut ballast = self.ballast.lock();
        ballast.unsettled.get_or_insert(0);
        ballast.shrink_to(self.wanted_bytes())
    }

    /// Runs `work`, and while that meets a full disk, gives up a part of the reserve and runs it
    /// again.
    #[inline]
    pub fn draw<T>(&self, need: Need, mut work: impl FnMut() -> Result<T>) -> Result<T> {
        let mut result = work();
        if matches!(result, Err(Error::DiskFull { .. })) {
            self.press();
            self.drawing.fetch_add(1, Relaxed);
            while matches!(result, Err(Error::DiskFull { .. })) && self.give_up_a_part(need) {
                result = work();
            }
            self.drawing.fetch_sub(1, Relaxed);
        }
        result
    }

    #[cold]
    fn give_up_a_part(&self, need: Need) -> bool {
        let mut ballast = self.ballast.lock();
        // The first draws come before the logs have been counted.
        let part = self.wanted_bytes().max(ballast.bytes).div_ceil(PARTS);
        let untouchable = part * need as u64;
        let left = ballast.bytes.saturating_sub(part).max(untouchable);
        self.is_drawn_on.store(true, Relaxed);
        let files = SPARES / PARTS;
        let gave_files = ballast.spares.give_up(&*self.disk, files, files * need as u64);
        (left < ballast.bytes && ballast.shrink_to(left).is_ok()) || gave_files
    }

    pub fn press(&self) {
        self.is_pressed.store(true, Relaxed);
    }

    pub(super) fn relax(&self) {
        self.is_pressed.store(false, Relaxed);
    }

    /// Whether the disk is so short of room that nothing should be kept for replay.
    pub fn is_pressed(&self) -> bool {
        if self.has_less_than(self.min_free_bytes.saturating_add(BASE_BYTES.min(self.max_bytes))) {
            self.press();
        }
        self.is_pressed.load(Relaxed)
    }

    /// Lets go of the file, which is about to be the next owner's.
    pub fn close(&self) {
        *self.ballast.lock() = Ballast::default();
    }

    fn has_less_than(&self, bytes: u64) -> bool {
        self.disk.available(&self.dir).is_ok_and(|available| available < bytes)
    }
}

impl Ballast {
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
