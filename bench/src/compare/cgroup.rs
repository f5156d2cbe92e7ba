//! A Linux control group that limits memory, the page cache included.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::{fs, process};

use anyhow::{Context, Result};

/// It is removed when dropped, by when its processes must have ended.
pub struct Cgroup {
    path: PathBuf,
    peak_file: &'static str,
}

impl Cgroup {
    pub fn create(limit_bytes: u64) -> Result<Self> {
        let own = read(Path::new("/proc/self/cgroup"))?;
        let own =
            |kind: &str| own.lines().find_map(|line| Some(Path::new(line.split_once(kind)?.1)));
        let (parent, limit_file, peak_file) = match own(":memory:/") {
            // Version 1. Inside this process's own group, whose limits then still hold.
            Some(own) => (
                Path::new("/sys/fs/cgroup/memory").join(own),
                "memory.limit_in_bytes",
                "memory.max_usage_in_bytes",
            ),
            // Version 2. Beside it, since a group with processes cannot have limited children.
            None => {
                let own = own("0::/").context("no cgroup controls this process's memory")?;
                let parent = Path::new("/sys/fs/cgroup").join(own.parent().unwrap_or(own));
                (parent, "memory.max", "memory.peak")
            }
        };
        let path = parent.join(format!("ferrylog-bench-{}", process::id()));
        fs::create_dir(&path).with_context(|| format!("cannot create {}", path.display()))?;
        let cgroup = Self { path, peak_file };
        write(&cgroup.path.join(limit_file), limit_bytes)?;
        Ok(cgroup)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn peak_bytes(&self) -> Result<u64> {
        Ok(read(&self.path.join(self.peak_file))?.trim().parse()?)
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        if let Err(error) = fs::remove_dir(&self.path) {
            eprintln!("cannot remove {}: {error}", self.path.display());
        }
    }
}

/// Moves this process into the group at `path`.
pub fn join(path: &Path) -> Result<()> {
    write(&path.join("cgroup.procs"), process::id().into())
}

fn read(path: &Path) -> Result<String> {
    fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
}

/// Never creates the file: only the kernel's own means anything.
fn write(path: &Path, number: u64) -> Result<()> {
    let file = fs::File::options().write(true).open(path);
    file.and_then(|mut file| file.write_all(number.to_string().as_bytes()))
        .with_context(|| format!("cannot write {}", path.display()))
}
