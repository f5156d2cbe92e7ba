//! A process implements the engine's calls on paths.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ferrylog_storage::Result;
use ferrylog_storage::seams::{Access, Disk, File, Lock, WriteCheck};

use super::blocks::BLOCK_BYTES;
use super::call::Call;
use super::file::OpenFile;
use super::machine::Machine;
use super::odds::Odds;
use super::process::Process;
use super::tree::{Kind, canonical};

impl Process {
    fn on_path<T>(
        &self,
        call: Call,
        action: &'static str,
        path: &Path,
        work: impl FnOnce(&mut Machine) -> io::Result<T>,
    ) -> Result<T> {
        self.call(call, work).map_err(|cause| call.error(action, path, cause))
    }
}

impl Disk for Process {
    fn create_dir(&self, path: &Path) -> Result<()> {
        self.on_path(Call::Create, "create", path, |machine| {
            machine.find_or_create(path, Kind::Directory).map(drop)
        })
    }

    fn list(&self, dir: &Path) -> Result<Vec<String>> {
        self.on_path(Call::Other, "list", dir, |Machine { tree, random, .. }| {
            let entries = tree.entries(tree.find(dir)?)?.keys();
            let mut names: Vec<_> = entries.map(|name| name.to_string_lossy().into()).collect();
            random.shuffle(&mut names);
            Ok(names)
        })
    }

    fn size(&self, path: &Path) -> Result<Option<u64>> {
        self.on_path(Call::Other, "measure", path, |Machine { tree, .. }| {
            Ok(tree.file(tree.find(path)?).ok().map(|file| file.size() as u64))
        })
    }

    fn available(&self, dir: &Path) -> Result<u64> {
        self.on_path(Call::Other, "measure the room in", dir, |machine| {
            machine.tree.find(dir).map(|_| machine.room().free_blocks * BLOCK_BYTES as u64)
        })
    }

    fn rename_dir(&self, from: &Path, to: &Path) -> Result<()> {
        self.on_path(Call::Rename, "rename", from, |machine| machine.tree.rename(from, to))
    }

    fn remove(&self, path: &Path) -> Result<()> {
        let removed = self.call_or_part(
            Call::Other,
            |Machine { tree, .. }| tree.name(path).map(|name| tree.remove(name, &mut || false)),
            |Machine { tree, random, .. }| {
                let odds = Odds::draw(random);
                tree.empty(tree.find(path)?, &mut || odds.keeps(random));
                Ok(())
            },
        );
        match removed {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed.map_err(|cause| Call::Other.error("remove", path, cause)),
        }
    }

    fn sync_dir(&self, dir: &Path) -> Result<()> {
        self.on_path(Call::SyncDir, "sync", dir, |Machine { tree, .. }| {
            let dir = tree.find(dir)?;
            tree.entries(dir)?;
            tree.sync_names(|name| name.dir == dir);
            Ok(())
        })
    }

    fn canonical(&self, path: &Path) -> Result<PathBuf> {
        self.on_path(Call::Other, "resolve", path, |machine| {
            machine.tree.find(path).map(|_| canonical(path))
        })
    }

    fn lock(&self, path: &Path) -> Result<Lock> {
        self.on_path(Call::Other, "lock", path, |machine| {
            let inode = machine.find_or_create(path, Kind::File)?;
            machine.tree.file(inode)?;
            let path = canonical(path);
            Ok(if machine.locks.insert(path.clone()) {
                Lock::Acquired(Box::new(HeldLock { process: self.clone(), path }))
            } else {
                Lock::Busy { pid: None }
            })
        })
    }

    fn create(&self, path: &Path) -> Result<Arc<dyn File>> {
        self.on_path(Call::Create, "create", path, |machine| {
            let inode = machine.find_or_create(path, Kind::File)?;
            machine.tree.file(inode)?.resize(0);
            Ok(OpenFile::open(self, machine, path, inode, Access::Write))
        })
    }

    fn open(&self, path: &Path, access: Access) -> Result<Arc<dyn File>> {
        self.on_path(Call::Other, "open", path, |machine| {
            let inode = machine.tree.find(path)?;
            machine.tree.file(inode)?;
            Ok(OpenFile::open(self, machine, path, inode, access))
        })
    }

    fn settle(&self, _dir: &Path) -> Result<()> {
        Ok(())
    }

    fn counts_files(&self, _dir: &Path) -> bool {
        false
    }

    fn network_file_system(&self, _dir: &Path) -> Option<String> {
        None
    }

    fn lend(&self, dir: &Path, work: &mut dyn FnMut(&Path)) -> Result<()> {
        work(dir);
        Ok(())
    }

    fn watch_writes(&self, _dir: &Path) -> Result<WriteCheck> {
        Ok(Box::new(|| Ok(())))
    }
}

struct HeldLock {
    process: Process,
    path: PathBuf,
}

impl Drop for HeldLock {
    fn drop(&mut self) {
        if let Ok(mut machine) = self.process.machine() {
            machine.locks.remove(&self.path);
        }
    }
}
