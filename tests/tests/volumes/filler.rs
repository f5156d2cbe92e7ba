//! Another writer on the volume, who takes its space.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;

use rustix::fs::{FallocateFlags, XattrFlags, fallocate, fsetxattr, statvfs, syncfs};

use crate::file_system::FileSystem;

const BLOCK_BYTES: u64 = 4096;
/// Nearly a whole node of btrfs metadata.
static ATTRIBUTE: [u8; 15_000] = [1; _];

/// All of its state is on the volume, so it carries on after a power cut.
pub struct Filler {
    kind: FileSystem,
    dir: PathBuf,
}

impl Filler {
    pub fn new(kind: FileSystem, dir: PathBuf) -> Self {
        let filler = Self { kind, dir };
        fs::create_dir(&filler.dir).unwrap();
        File::create_new(filler.bulk()).unwrap();
        fs::create_dir(filler.crumbs()).unwrap();
        filler
    }

    /// One file that takes the data blocks.
    fn bulk(&self) -> PathBuf {
        self.dir.join("bulk")
    }

    /// Many files that take the inodes and the space for metadata.
    fn crumbs(&self) -> PathBuf {
        self.dir.join("crumbs")
    }

    /// Syncs the volume, which gives back what was set aside for delayed allocations.
    pub fn settle(&self) {
        syncfs(File::open(&self.dir).unwrap()).unwrap();
    }

    pub fn available(&self) -> u64 {
        let stats = statvfs(&self.dir).unwrap();
        stats.f_bavail * stats.f_frsize
    }

    pub fn take_all(&self) {
        match self.kind {
            // Its inodes are fixed in number, and naming them all takes blocks.
            FileSystem::Ext4 => _ = self.scatter_crumbs(0),
            // Its metadata has space of its own, which would take 65,000 empty files to fill. It
            // would also grow into whatever the data had not taken.
            FileSystem::Btrfs => _ = self.take_blocks(u64::MAX) + self.scatter_crumbs(16),
            FileSystem::Xfs => {}
        }
        self.until_none_is_left(|| self.take_free_blocks() + self.scatter_crumbs(0));
    }

    pub fn take_all_blocks(&self) {
        self.until_none_is_left(|| self.take_free_blocks());
    }

    /// Space comes back as the file system settles, so only a round that got none is the last.
    fn until_none_is_left(&self, take: impl Fn() -> u64) {
        self.settle();
        while take() > 0 {
            self.settle();
        }
    }

    /// Writes until it is refused, and does not try again.
    pub fn take_free_blocks(&self) -> u64 {
        self.take_blocks(u64::MAX) + self.append_blocks()
    }

    pub fn take_all_but(&self, bytes: u64) {
        self.give_back();
        assert!(self.available() >= bytes, "only {} bytes are free", self.available());
        while self.take_blocks(self.available().saturating_sub(bytes)) > 0 {
            self.settle();
        }
    }

    pub fn give_back(&self) {
        // The crumbs first: btrfs needs space for metadata to truncate a file.
        for crumb in fs::read_dir(self.crumbs()).unwrap() {
            fs::remove_file(crumb.unwrap().path()).unwrap();
        }
        self.settle();
        // Not removed, since XFS frees the blocks of a removed file in the background.
        File::create(self.bulk()).unwrap();
        self.settle();
    }

    /// Takes up to `limit` bytes without writing them, which keeps the image sparse.
    fn take_blocks(&self, limit: u64) -> u64 {
        let bulk = File::options().write(true).open(self.bulk()).unwrap();
        let (start, mut taken, mut step) = (bulk.metadata().unwrap().len(), 0, 64 << 20);
        while step >= BLOCK_BYTES {
            let allocate = || Ok(fallocate(&bulk, FallocateFlags::empty(), start + taken, step)?);
            if step <= limit - taken && fits(allocate()) { taken += step } else { step /= 2 }
        }
        taken
    }

    /// A write may get what `fallocate` did not: it makes XFS reclaim what it reserved for others.
    fn append_blocks(&self) -> u64 {
        let mut bulk = File::options().append(true).open(self.bulk()).unwrap();
        (0..).take_while(|_| fits(bulk.write_all(&[1; BLOCK_BYTES as usize]))).count() as u64
    }

    /// Makes empty files while it can, each with so many large attributes. Returns how many.
    fn scatter_crumbs(&self, attributes: u32) -> u64 {
        let make = |number: usize| {
            let crumb = File::create_new(self.crumbs().join(number.to_string()))?;
            (0..attributes).try_for_each(|name| {
                Ok(fsetxattr(&crumb, format!("user.{name}"), &ATTRIBUTE, XattrFlags::empty())?)
            })
        };
        let first = fs::read_dir(self.crumbs()).unwrap().count();
        (first..).take_while(|&number| fits(make(number))).count() as u64
    }
}

/// False if the call failed for lack of space. It may fail for no other reason.
pub fn fits(result: io::Result<()>) -> bool {
    result.inspect_err(|error| assert_eq!(error.kind(), ErrorKind::StorageFull, "{error}")).is_ok()
}
