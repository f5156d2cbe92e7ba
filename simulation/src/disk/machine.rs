//! A machine holds all the state of a simulated disk, and of the process that is using it.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use fastrand::Rng;

use super::blocks::{Rewrites, Room};
use super::durable_names::Inode;
use super::fault::Faults;
use super::tree::{Kind, Tree};

/// A disk without a capacity has this many blocks free, which is far from overflowing as a count of
/// bytes.
const UNLIMITED_BLOCKS: u64 = 1 << 48;

#[derive(Clone)]
pub(super) struct Machine {
    pub tree: Tree,
    pub random: Rng,
    pub rewrites: Rewrites,
    pub capacity_blocks: Option<u64>,
    pub faults: Faults,
    /// The generation counts the processes that have died.
    pub generation: u64,
    pub crashed: bool,
    pub locks: BTreeSet<PathBuf>,
    pub signals: u64,
    pub bytes_read: u64,
}

impl Machine {
    pub fn new(seed: u64, rewrites: Rewrites) -> Self {
        Self {
            tree: Tree::new(),
            random: Rng::with_seed(seed),
            rewrites,
            capacity_blocks: None,
            faults: Faults::default(),
            generation: 0,
            crashed: false,
            locks: BTreeSet::new(),
            signals: 0,
            bytes_read: 0,
        }
    }

    pub fn kill(&mut self) {
        self.generation += 1;
        self.faults.disarm();
        self.locks.clear();
        self.tree.pins.clear();
    }

    pub fn crash(&mut self) {
        self.kill();
        self.crashed = true;
    }

    pub fn cut_power(&mut self) {
        self.kill();
        self.tree.cut_power(&mut self.random);
    }

    pub fn room(&self) -> Room {
        let left = |capacity: u64| capacity.saturating_sub(self.tree.used_blocks());
        let free_blocks = self.capacity_blocks.map_or(UNLIMITED_BLOCKS, left);
        Room { free_blocks, rewrites: self.rewrites }
    }

    /// Creates `path` unless it exists. What exists may be of either kind.
    pub fn find_or_create(&mut self, path: &Path, kind: Kind) -> io::Result<Inode> {
        if let Ok(inode) = self.tree.find(path) {
            return Ok(inode);
        }
        let name = self.tree.name(path)?;
        if self.room().free_blocks == 0 {
            return Err(ErrorKind::StorageFull.into());
        }
        Ok(self.tree.create(name, kind))
    }

    pub fn write(&mut self, inode: Inode, position: usize, bytes: &[u8]) -> io::Result<()> {
        let room = self.room();
        self.tree.file(inode)?.write(position, bytes, room, &mut self.random)
    }

    pub fn write_prefix(&mut self, inode: Inode, position: usize, bytes: &[u8]) -> io::Result<()> {
        let all = bytes.len() as u64;
        let len = match self.random.u8(..4) {
            0 => 0,
            1 => all,
            _ => self.random.u64(..=all),
        };
        self.write(inode, position, &bytes[..len as usize])
    }

    pub fn reserve(&mut self, inode: Inode, size: usize) -> io::Result<()> {
        let room = self.room();
        self.tree.file(inode)?.reserve(size, room)
    }

    pub fn fail_sync(&mut self, inode: Inode, len: usize) -> io::Result<()> {
        self.tree.file(inode).map(|file| file.fail_sync(len, &mut self.random))
    }

    /// Records what a real process would not have survived.
    pub fn signal(&mut self, what: &str) -> io::Error {
        self.signals += 1;
        io::Error::new(ErrorKind::InvalidInput, format!("simulated SIGBUS: {what}"))
    }
}
