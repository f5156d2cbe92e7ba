//! These methods look at files and damage them without the store's knowledge. None of them counts
//! as an operation.

use std::path::{Path, PathBuf};

use super::blocks::Room;
use super::durable_names::{Name, ROOT};
use super::machine::Machine;
use super::simulated_disk::SimulatedDisk;
use super::tree::{Kind, steps};

impl SimulatedDisk {
    /// Returns every file with its size, sorted by path.
    pub fn files(&self) -> Vec<(PathBuf, u64)> {
        let tree = &mut self.machine.lock().tree;
        let (mut files, mut unseen) = (Vec::new(), vec![(PathBuf::from("/"), ROOT)]);
        while let Some((path, inode)) = unseen.pop() {
            if let Ok(entries) = tree.entries(inode) {
                unseen.extend(entries.iter().map(|(name, &inode)| (path.join(name), inode)));
            } else if let Ok(file) = tree.file(inode) {
                files.push((path, file.size() as u64));
            }
        }
        files.sort();
        files
    }

    /// Returns a file's bytes as the cache shows them, spoiled sectors included.
    pub fn read(&self, path: impl AsRef<Path>) -> Option<Vec<u8>> {
        let tree = &mut self.machine.lock().tree;
        let inode = tree.find(path.as_ref()).ok()?;
        Some(tree.file(inode).ok()?.peek(0..usize::MAX))
    }

    /// Gives a file these bytes durably, even beyond the capacity. It creates the parents, and
    /// removes whatever is in their way or its own. A file that exists keeps its identity.
    pub fn write(&self, path: impl AsRef<Path>, bytes: &[u8]) {
        let Machine { tree, random, .. } = &mut *self.machine.lock();
        let steps = steps(path.as_ref());
        let mut inode = ROOT;
        for (depth, &entry) in (1..).zip(&steps) {
            let kind = if depth == steps.len() { Kind::File } else { Kind::Directory };
            let name = Name { dir: inode, entry: entry.to_owned() };
            inode = tree.at(&name).filter(|&found| tree.kind(found) == kind).unwrap_or_else(|| {
                tree.remove(name.clone(), &mut || false);
                tree.create(name.clone(), kind)
            });
            tree.sync_names(|changed| *changed == name);
        }
        if let Ok(file) = tree.file(inode) {
            file.resize(0);
            let _cannot_fail = file.write(0, bytes, Room::AMPLE, random);
            file.sync(usize::MAX);
        }
    }

    /// Durably removes a file, or a directory with all that it holds.
    pub fn remove(&self, path: impl AsRef<Path>) {
        let tree = &mut self.machine.lock().tree;
        if let Ok(name) = tree.name(path.as_ref()) {
            tree.remove(name.clone(), &mut || false);
            tree.sync_names(|changed| *changed == name);
        }
    }

    /// Makes reads of the sector that holds `position` fail with `EIO`, until it is written to or
    /// truncated away.
    pub fn spoil_sector(&self, path: impl AsRef<Path>, position: usize) {
        let tree = &mut self.machine.lock().tree;
        if let Ok(file) = tree.find(path.as_ref()).and_then(|inode| tree.file(inode)) {
            file.spoil(position);
        }
    }
}
