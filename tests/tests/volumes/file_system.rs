//! The file systems under test, and how each is made.

use std::fs::File;
use std::path::Path;
use std::process::Command;

use crate::system::run;

pub const MIB: u64 = 1 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FileSystem {
    Ext4,
    Xfs,
    Btrfs,
}

impl FileSystem {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ext4 => "ext4",
            Self::Xfs => "xfs",
            Self::Btrfs => "btrfs",
        }
    }

    /// The least that has the usual layout: below it, ext4 has no journal, and btrfs must mix data
    /// with metadata.
    pub fn smallest_bytes(self) -> u64 {
        match self {
            Self::Ext4 => 8 * MIB,
            Self::Xfs => 300 * MIB,
            Self::Btrfs => 109 * MIB,
        }
    }

    /// Creates a sparse image with an empty file system.
    pub fn make(self, image: &Path, bytes: u64) {
        assert!(bytes >= self.smallest_bytes(), "{bytes} bytes are too few for {}", self.name());
        File::create_new(image).unwrap().set_len(bytes).unwrap();
        let options: &[&str] = match self {
            // The blocks and journal of a large disk, no reserve for root (who runs the tests), and
            // no initialising in the background.
            Self::Ext4 => &["-b4096", "-j", "-m0", "-Elazy_itable_init=0,lazy_journal_init=0"],
            Self::Xfs | Self::Btrfs => &[],
        };
        run(Command::new(format!("mkfs.{}", self.name())).arg("-q").args(options).arg(image))
            .unwrap();
    }
}
