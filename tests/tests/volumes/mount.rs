//! A mount that needs no device.

use std::path::Path;
use std::process::Command;
use std::{fs, thread};

use tempfile::TempDir;

use crate::system::run;

pub struct Mount(TempDir);

impl Mount {
    pub fn tmpfs(bytes: u64) -> Self {
        Self::new("tmpfs", &format!("size={bytes},nr_inodes=0"))
    }

    /// An overlay whose layers are in `dir`, as a container's files are.
    pub fn overlay(dir: &Path) -> Self {
        let layers = ["lowerdir", "upperdir", "workdir"].map(|layer| {
            fs::create_dir(dir.join(layer)).unwrap();
            format!("{layer}={}", dir.join(layer).display())
        });
        Self::new("overlay", &layers.join(","))
    }

    /// Shows `dir` through FUSE. The option `subtype=NAME` makes its type `fuse.NAME`.
    pub fn fuse(dir: &Path, option: &str) -> Self {
        let mounted = tempfile::tempdir().unwrap();
        run(Command::new("bindfs").args(["-o", option]).args([dir, mounted.path()])).unwrap();
        Self(mounted)
    }

    fn new(kind: &str, options: &str) -> Self {
        let dir = tempfile::tempdir().unwrap();
        run(Command::new("mount").args(["-t", kind, "-o", options, kind]).arg(dir.path())).unwrap();
        Self(dir)
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        // Lazily, since a test that failed may still have files open.
        if let Err(error) = run(Command::new("umount").arg("--lazy").arg(self.path())) {
            assert!(thread::panicking(), "{error:#}");
        }
    }
}
