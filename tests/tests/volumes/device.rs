//! An image file, mounted through a loop device.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;

use crate::file_system::FileSystem;
use crate::system::{retry, run};

/// The kernel frees the loop device with the mount. Detaching it by name could hit a device that
/// has passed to someone else.
pub struct Device {
    image: PathBuf,
    /// `None` once unmounted.
    mount_point: Option<PathBuf>,
    /// Its directory in `/sys/block`.
    sys: PathBuf,
}

impl Device {
    pub fn mount(kind: FileSystem, image: &Path, mount_point: &Path) -> Self {
        run(Command::new("mount")
            .args(["-t", kind.name(), "-o", "loop"])
            .args([image, mount_point]))
        .unwrap();
        // Built first, so that a failure below unmounts.
        let mut device = Self {
            image: image.into(),
            mount_point: Some(mount_point.into()),
            sys: "/sys/block".into(),
        };
        let node = run(Command::new("findmnt").args(["-no", "SOURCE"]).arg(mount_point)).unwrap();
        device.sys.push(node.strip_prefix("/dev/").unwrap());
        device
    }

    /// Returns once the file system is gone, which a copy with the same UUID needs to be mounted.
    pub fn unmount(&mut self) {
        let mount_point = self.mount_point.as_ref().unwrap();
        // A process that another test is starting holds our descriptors until its `exec`.
        retry(|| run(Command::new("umount").arg(mount_point)));
        self.mount_point = None;
    }

    /// Calls `first` and copies the image. Fails unless the device wrote nothing throughout, so
    /// that the copy is the disk at one instant.
    pub fn copy_if_quiet(&self, copy: &Path, first: impl FnOnce()) -> Result<()> {
        let before = self.changes_if_idle()?;
        first();
        copy_sparse(&self.image, copy);
        ensure!(self.changes_if_idle()? == before, "the device wrote during the copy");
        Ok(())
    }

    /// The writes, discards and flushes completed so far, with the sectors of the first two.
    fn changes_if_idle(&self) -> Result<[u64; 5]> {
        assert_eq!(self.numbers("queue/iostats"), [1], "the device counts nothing");
        // In this order, a request that completes between the two reads is seen by the second.
        ensure!(self.numbers("inflight") == [0, 0], "the device is busy");
        let stat = self.numbers("stat");
        Ok([4, 6, 11, 13, 15].map(|field| stat[field]))
    }

    fn numbers(&self, file: &str) -> Vec<u64> {
        let text = fs::read_to_string(self.sys.join(file)).unwrap();
        text.split_whitespace().map(|number| number.parse().unwrap()).collect()
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        let Some(mount_point) = &self.mount_point else { return };
        // Lazily, since a test that failed may still have files open.
        if let Err(error) = run(Command::new("umount").arg("--lazy").arg(mount_point)) {
            assert!(std::thread::panicking(), "{error:#}");
        }
    }
}

/// Skips holes, and makes holes of zeros, such as the 64 MiB that XFS writes for its log.
fn copy_sparse(from: &Path, to: &Path) {
    static ZEROS: [u8; 64 << 10] = [0; _];
    let (from, to) = (File::open(from).unwrap(), File::create(to).unwrap());
    to.set_len(from.metadata().unwrap().len()).unwrap();
    let (mut buffer, mut position) = (vec![0; ZEROS.len()], 0);
    loop {
        position = match seek(&from, SeekFrom::Data(position)) {
            Err(Errno::NXIO) => return,
            found => found.unwrap(),
        };
        let len = from.read_at(&mut buffer, position).unwrap();
        if buffer[..len] != ZEROS[..len] {
            to.write_all_at(&buffer[..len], position).unwrap();
        }
        position += len as u64;
    }
}
