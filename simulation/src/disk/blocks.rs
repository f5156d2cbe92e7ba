//! This module counts the blocks that a file takes.

use std::ops::Range;

use ferrylog_storage::seams::SECTOR_BYTES;

use super::image::covering;

pub(super) const BLOCK_BYTES: usize = 4 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Rewrites {
    InPlace,
    ByCopy,
}

/// A write is told how many blocks are free, and whether a rewrite needs one.
#[derive(Clone, Copy)]
pub(super) struct Room {
    pub free_blocks: u64,
    pub rewrites: Rewrites,
}

impl Room {
    pub const AMPLE: Self = Self { free_blocks: u64::MAX, rewrites: Rewrites::InPlace };
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Block {
    Hole,
    /// The block is reserved, or was written since the last sync, so any file system can write it
    /// without more room.
    Open,
    Synced,
}

#[derive(Clone, Default)]
pub(super) struct Blocks {
    states: Vec<Block>,
    taken: u64,
}

/// A truncation freed these blocks. They return if a power cut undoes the truncation.
#[derive(Clone)]
pub(super) struct Freed {
    first: usize,
    states: Vec<Block>,
}

impl Blocks {
    pub fn taken(&self) -> u64 {
        self.taken
    }

    /// Makes `bytes` writable as far as there is room, and returns where that ends.
    pub fn take_for_write(&mut self, bytes: Range<usize>, mut room: Room) -> usize {
        for index in covering(bytes.clone(), BLOCK_BYTES) {
            let state = self.get(index);
            let is_copied = state == Block::Synced && room.rewrites == Rewrites::ByCopy;
            if (state == Block::Hole || is_copied) && room.free_blocks == 0 {
                return bytes.start.max(index * BLOCK_BYTES);
            }
            room.free_blocks -= u64::from(state == Block::Hole);
            self.set(index, Block::Open);
        }
        bytes.end
    }

    /// Fills the holes before `size` as far as there is room, and returns where that ends.
    pub fn reserve(&mut self, size: usize, mut room: Room) -> usize {
        for index in covering(0..size, BLOCK_BYTES) {
            if self.get(index) == Block::Hole {
                let Some(left) = room.free_blocks.checked_sub(1) else {
                    return index * BLOCK_BYTES;
                };
                room.free_blocks = left;
                self.set(index, Block::Open);
            }
        }
        size
    }

    pub fn mark_synced(&mut self, sector: usize) {
        self.set(sector * SECTOR_BYTES / BLOCK_BYTES, Block::Synced);
    }

    pub fn truncate(&mut self, size: usize) -> Freed {
        let first = size.div_ceil(BLOCK_BYTES).min(self.states.len());
        let states = self.states.split_off(first);
        self.taken -= states.iter().filter(|&&state| state != Block::Hole).count() as u64;
        Freed { first, states }
    }

    pub fn restore(&mut self, freed: &Freed) {
        for (index, &state) in (freed.first..).zip(&freed.states) {
            if state != Block::Hole {
                self.set(index, state);
            }
        }
    }

    fn get(&self, index: usize) -> Block {
        self.states.get(index).copied().unwrap_or(Block::Hole)
    }

    /// `state` is never a hole.
    fn set(&mut self, index: usize, state: Block) {
        if self.states.len() <= index {
            self.states.resize(index + 1, Block::Hole);
        }
        self.taken += u64::from(self.states[index] == Block::Hole);
        self.states[index] = state;
    }
}
