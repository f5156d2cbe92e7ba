//! A real file system of a test's own, which can run full and lose power.

use std::path::{Path, PathBuf};
use std::{fs, io};

use ferrylog_tests::child::{Child, Ended};
use tempfile::TempDir;

use crate::device::Device;
use crate::file_system::{FileSystem, MIB};
use crate::filler::{Filler, fits};
use crate::system::{retry, stop};

const IMAGE: &str = "image";
const MOUNT_POINT: &str = "mounted";

pub struct Volume {
    kind: FileSystem,
    path: PathBuf,
    filler: Filler,
    /// Before `dir`, to be unmounted before that is removed.
    device: Device,
    dir: TempDir,
}

impl Volume {
    pub fn new(kind: FileSystem, bytes: u64) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let (image, root) = (dir.path().join(IMAGE), dir.path().join(MOUNT_POINT));
        kind.make(&image, bytes);
        fs::create_dir(&root).unwrap();
        let device = Device::mount(kind, &image, &root);
        let (path, filler) = (root.join("data"), Filler::new(kind, root.join("filler")));
        fs::create_dir(&path).unwrap();
        filler.settle();
        Self { kind, path, filler, device, dir }
    }

    pub fn smallest(kind: FileSystem) -> Self {
        Self::new(kind, kind.smallest_bytes())
    }

    /// A volume on which about so many bytes are free.
    pub fn with_room(kind: FileSystem, bytes: u64) -> Self {
        let volume = Self::new(kind, kind.smallest_bytes() + bytes);
        volume.leave_free(bytes);
        volume
    }

    /// A directory on the volume, empty at first. Its path stays the same through power cuts.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The bytes that the file system says are free for data.
    pub fn available(&self) -> u64 {
        self.filler.available()
    }

    /// The same once the volume is synced: btrfs counts only what it has committed.
    pub fn settled_available(&self) -> u64 {
        self.filler.settle();
        self.available()
    }

    /// Takes every block, and then makes files until no more can be made. Syncs the volume.
    pub fn fill(&self) {
        self.filler.take_all();
    }

    /// As `fill`, but btrfs keeps room for metadata: without that it refuses even a rename.
    pub fn fill_but_for_btrfs_metadata(&self) {
        if self.kind == FileSystem::Btrfs { self.filler.take_all_blocks() } else { self.fill() }
    }

    /// Takes every block, and leaves the inodes. Syncs the volume.
    pub fn take_all_blocks(&self) {
        self.filler.take_all_blocks();
    }

    /// Takes every block that is free, as a program would that stops when it is refused.
    pub fn take_free_blocks(&self) {
        self.filler.take_free_blocks();
    }

    /// Leaves about so many bytes for data, whatever was taken before. Syncs the volume.
    pub fn leave_free(&self, bytes: u64) {
        self.filler.take_all_but(bytes);
    }

    /// Undoes `fill` and `leave_free`. Syncs the volume.
    pub fn unfill(&self) {
        self.filler.give_back();
    }

    /// Ends `writer`, and leaves only what had reached the device when it stopped. Nobody else may
    /// have a file open on the volume.
    ///
    /// The cut falls between system calls, and the device keeps all that it was given: writes are
    /// lost, but not torn.
    pub fn cut_power(&mut self, writer: Child) -> Ended {
        let [image, copy, root] =
            [IMAGE, "copy", MOUNT_POINT].map(|name| self.dir.path().join(name));
        let witness = root.join("witness");
        stop(&writer);
        // On a full volume, the very attempt to write makes the device busy.
        let mut has_room = self.available() >= MIB;
        let mut unsynced = String::new();
        retry(|| {
            // The witness is written in the quiet time, so that no writeback can save it.
            self.device.copy_if_quiet(&copy, || {
                unsynced = fastrand::u64(..).to_string().repeat(500);
                has_room = has_room && fits(write_anew(&witness, &unsynced));
            })
        });

        let ended = writer.kill();
        self.device.unmount();
        fs::rename(copy, &image).unwrap();
        self.device = Device::mount(self.kind, &image, &root);

        let was_spared = fs::read(&witness).is_ok_and(|found| found == unsynced.as_bytes());
        assert!(!was_spared, "the cut spared a file that was never synced");
        ended
    }
}

/// File systems start to write a file back at once if it replaces another's contents.
fn write_anew(path: &Path, contents: &str) -> io::Result<()> {
    if path.exists() {
        fs::remove_file(path)?;
    }
    fs::write(path, contents)
}
