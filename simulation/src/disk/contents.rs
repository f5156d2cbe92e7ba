//! A file has bytes in the cache, bytes on the medium, and unsynced changes between the two.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::mem;
use std::ops::Range;
use std::sync::Arc;

use fastrand::Rng;
use ferrylog_storage::seams::SECTOR_BYTES;

use super::blocks::{Blocks, Freed, Room};
use super::call::eio;
use super::image::{Image, Sector, Truncation, covering};
use super::odds::{Cut, Odds};

#[derive(Clone, Default)]
pub(super) struct Contents {
    cache: Image,
    medium: Image,
    dirty: BTreeMap<usize, Versions>,
    /// These changes of size are unsynced, and the oldest comes first.
    resizes: Vec<Resize>,
    /// The epoch counts how often the file was truncated.
    epoch: u64,
    blocks: Blocks,
    spoiled: BTreeSet<usize>,
}

/// A sector has held these versions since its last sync.
#[derive(Clone)]
struct Versions {
    newest: Arc<Sector>,
    /// This is one of the earlier versions, each of which is equally likely.
    earlier: Option<Arc<Sector>>,
    count: u64,
}

#[derive(Clone)]
enum Resize {
    Grow(usize),
    Shrink(Truncation, Freed),
}

impl Contents {
    pub fn size(&self) -> usize {
        self.cache.size
    }

    pub fn blocks(&self) -> u64 {
        self.blocks.taken()
    }

    /// Returns the bytes in the cache, whether or not their sectors are spoiled.
    pub fn peek(&self, range: Range<usize>) -> Vec<u8> {
        self.cache.read(self.clip(range))
    }

    pub fn check_readable(&self, range: Range<usize>) -> io::Result<()> {
        let mut spoiled = self.spoiled.range(covering(self.clip(range), SECTOR_BYTES));
        spoiled.next().map_or(Ok(()), |_| Err(eio()))
    }

    pub fn spoil(&mut self, position: usize) {
        self.spoiled.insert(position / SECTOR_BYTES);
    }

    /// Writes to the cache. On a full disk it writes as much as fits, and fails.
    pub fn write(
        &mut self,
        position: usize,
        bytes: &[u8],
        room: Room,
        random: &mut Rng,
    ) -> io::Result<()> {
        let end = self.blocks.take_for_write(position..position + bytes.len(), room);
        let fitting = &bytes[..end - position];
        for index in covering(position..end, SECTOR_BYTES) {
            let sector = self.cache.patched(index, position, fitting, self.epoch);
            self.cache.put(index, sector.clone());
            self.spoiled.remove(&index);
            self.note_version(index, sector, random);
        }
        if !fitting.is_empty() {
            self.grow(end);
        }
        if fitting.len() == bytes.len() { Ok(()) } else { Err(ErrorKind::StorageFull.into()) }
    }

    /// Gives the file blocks up to `size`. On a full disk it keeps those that it got, and fails.
    pub fn reserve(&mut self, size: usize, room: Room) -> io::Result<()> {
        let reached = self.blocks.reserve(size, room);
        self.grow(reached);
        if reached == size { Ok(()) } else { Err(ErrorKind::StorageFull.into()) }
    }

    pub fn resize(&mut self, size: usize) {
        if size >= self.size() {
            return self.grow(size);
        }
        self.epoch += 1;
        let truncation = Truncation { size, epoch: self.epoch };
        self.cache.truncate(truncation);
        self.spoiled.retain(|index| index * SECTOR_BYTES < size);
        self.resizes.push(Resize::Shrink(truncation, self.blocks.truncate(size)));
    }

    /// Makes the size durable, and the sectors that hold the first `len` bytes.
    pub fn sync(&mut self, len: usize) {
        self.clean(len, || true);
        for resize in mem::take(&mut self.resizes) {
            self.persist(&resize);
        }
    }

    /// Fails a sync as Linux does. The sectors count as clean whether or not they arrived. The size
    /// stays unsynced.
    pub fn fail_sync(&mut self, len: usize, random: &mut Rng) {
        let odds = Odds::draw(random);
        self.clean(len, || odds.keeps(random));
    }

    pub fn cut_power(&mut self, cut: Cut, random: &mut Rng) {
        let odds = cut.odds(random);
        for (index, versions) in mem::take(&mut self.dirty) {
            if odds.keeps(random) {
                self.medium.put(index, versions.newest);
            } else if let Some(earlier) = versions.earlier
                && odds != Odds::NONE
                && random.bool()
            {
                self.medium.put(index, earlier);
            }
        }
        let odds = cut.odds(random);
        for resize in mem::take(&mut self.resizes) {
            if odds.keeps(random) {
                self.persist(&resize);
            } else if let Resize::Shrink(_, freed) = &resize {
                self.blocks.restore(freed);
            }
        }
        // Sectors that arrived beyond a growth that did not are out of reach for good.
        self.medium.truncate(Truncation { size: self.medium.size, epoch: u64::MAX });
        self.blocks.truncate(self.medium.size);
        self.medium.written().for_each(|index| self.blocks.mark_synced(index));
        self.cache = self.medium.clone();
    }

    fn clip(&self, range: Range<usize>) -> Range<usize> {
        let end = range.end.min(self.size());
        range.start.min(end)..end
    }

    fn grow(&mut self, size: usize) {
        if size > self.size() {
            self.cache.size = size;
            self.resizes.push(Resize::Grow(size));
        }
    }

    fn note_version(&mut self, index: usize, sector: Arc<Sector>, random: &mut Rng) {
        let Some(versions) = self.dirty.get_mut(&index) else {
            self.dirty.insert(index, Versions { newest: sector, earlier: None, count: 1 });
            return;
        };
        let replaced = mem::replace(&mut versions.newest, sector);
        if random.u64(..versions.count) == 0 {
            versions.earlier = Some(replaced);
        }
        versions.count += 1;
    }

    fn clean(&mut self, len: usize, mut arrives: impl FnMut() -> bool) {
        let beyond = self.dirty.split_off(&len.div_ceil(SECTOR_BYTES));
        for (index, versions) in mem::replace(&mut self.dirty, beyond) {
            if arrives() {
                self.medium.put(index, versions.newest);
            }
            // A sector that was truncated away is still listed, but has no block.
            if self.cache.holds(index) {
                self.blocks.mark_synced(index);
            }
        }
    }

    fn persist(&mut self, resize: &Resize) {
        match *resize {
            Resize::Grow(size) => self.medium.size = self.medium.size.max(size),
            Resize::Shrink(truncation, _) => {
                self.medium.truncate(truncation);
                // What the truncation cut off must not come back with a sector that is still dirty.
                for (&index, versions) in self.dirty.range_mut(truncation.size / SECTOR_BYTES..) {
                    truncation.apply(index, &mut versions.newest);
                    versions.earlier.iter_mut().for_each(|sector| truncation.apply(index, sector));
                }
            }
        }
    }
}
