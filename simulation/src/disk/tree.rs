//! The tree finds files and directories by name.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};

use fastrand::Rng;

use super::contents::Contents;
use super::durable_names::{Change, DurableNames, Entries, Inode, Name, ROOT};
use super::odds::Cut;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    File,
    Directory,
}

#[derive(Clone)]
pub(super) struct Tree {
    dirs: BTreeMap<Inode, Entries>,
    files: BTreeMap<Inode, Contents>,
    /// These have no name, but are kept while they are pinned or a power cut could bring them back.
    removed: BTreeSet<Inode>,
    /// This counts how many mappings and readers each file has.
    pub pins: BTreeMap<Inode, usize>,
    durable_names: DurableNames,
    last_inode: Inode,
}

/// Returns the names in `path` from the root down. The root is also the working directory.
pub(super) fn steps(path: &Path) -> Vec<&OsStr> {
    let mut steps = Vec::new();
    for component in path.components() {
        match component {
            Component::Normal(name) => steps.push(name),
            Component::ParentDir => drop(steps.pop()),
            _ => {}
        }
    }
    steps
}

pub(super) fn canonical(path: &Path) -> PathBuf {
    [OsStr::new("/")].into_iter().chain(steps(path)).collect()
}

impl Tree {
    pub fn new() -> Self {
        Self {
            dirs: BTreeMap::from([(ROOT, Entries::new())]),
            files: BTreeMap::new(),
            removed: BTreeSet::new(),
            pins: BTreeMap::new(),
            durable_names: DurableNames::default(),
            last_inode: ROOT,
        }
    }

    pub fn find(&self, path: &Path) -> io::Result<Inode> {
        self.descend(&steps(path))
    }

    /// Returns the place of `path` in its directory, which must exist.
    pub fn name(&self, path: &Path) -> io::Result<Name> {
        let mut steps = steps(path);
        let entry = steps.pop().ok_or(ErrorKind::IsADirectory)?.to_owned();
        let dir = self.descend(&steps)?;
        self.entries(dir).map(|_| Name { dir, entry })
    }

    pub fn at(&self, name: &Name) -> Option<Inode> {
        self.dirs.get(&name.dir)?.get(&name.entry).copied()
    }

    pub fn kind(&self, inode: Inode) -> Kind {
        if self.dirs.contains_key(&inode) { Kind::Directory } else { Kind::File }
    }

    pub fn entries(&self, dir: Inode) -> io::Result<&Entries> {
        self.dirs.get(&dir).ok_or(ErrorKind::NotADirectory.into())
    }

    pub fn file(&mut self, inode: Inode) -> io::Result<&mut Contents> {
        self.files.get_mut(&inode).ok_or(ErrorKind::IsADirectory.into())
    }

    pub fn used_blocks(&self) -> u64 {
        let counts = |inode| !self.removed.contains(inode) || self.pins.contains_key(inode);
        let files = self.files.iter().filter(|(inode, _)| counts(*inode));
        let dirs = self.dirs.keys().filter(|inode| counts(*inode));
        files.map(|(_, file)| 1 + file.blocks()).sum::<u64>() + dirs.count() as u64
    }

    /// Creates a file or directory under `name`, which must be free.
    pub fn create(&mut self, name: Name, kind: Kind) -> Inode {
        self.last_inode += 1;
        let inode = self.last_inode;
        match kind {
            Kind::File => drop(self.files.insert(inode, Contents::default())),
            Kind::Directory => drop(self.dirs.insert(inode, Entries::new())),
        }
        self.change(Change { inode, from: None, to: Some(name) });
        inode
    }

    pub fn rename(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        let (inode, old, new) = (self.find(from)?, self.name(from)?, self.name(to)?);
        if old == new {
            return Ok(());
        }
        if steps(to).starts_with(&steps(from)) {
            return Err(ErrorKind::InvalidInput.into());
        }
        if let Some(replaced) = self.at(&new) {
            match (self.kind(inode), self.kind(replaced)) {
                (Kind::File, Kind::File) => {}
                (Kind::File, Kind::Directory) => return Err(ErrorKind::IsADirectory.into()),
                (Kind::Directory, _) if self.entries(replaced)?.is_empty() => {}
                (Kind::Directory, _) => return Err(ErrorKind::DirectoryNotEmpty.into()),
            }
            self.removed.insert(replaced);
        }
        self.change(Change { inode, from: Some(old), to: Some(new) });
        Ok(())
    }

    /// Removes what `name` holds, entry by entry. What `spares` picks stays, with its parents.
    pub fn remove(&mut self, name: Name, spares: &mut impl FnMut() -> bool) {
        let Some(inode) = self.at(&name) else { return };
        self.empty(inode, spares);
        if self.dirs.get(&inode).is_none_or(Entries::is_empty) && !spares() {
            self.removed.insert(inode);
            self.change(Change { inode, from: Some(name), to: None });
        }
    }

    /// Calls [`Self::remove`] for each entry, if `dir` is a directory.
    pub fn empty(&mut self, dir: Inode, spares: &mut impl FnMut() -> bool) {
        for entry in self.dirs.get(&dir).cloned().unwrap_or_default().into_keys() {
            self.remove(Name { dir, entry }, spares);
        }
    }

    pub fn sync_names(&mut self, covers: impl Fn(&Name) -> bool) {
        if self.durable_names.sync(covers) {
            self.prune();
        }
    }

    /// Loses any part of what is unsynced. Nothing may be pinned.
    pub fn cut_power(&mut self, random: &mut Rng) {
        let cut = Cut::draw(random);
        self.durable_names.cut_power(cut, random);
        self.prune();
        self.removed.clear();
        for (dir, entries) in &mut self.dirs {
            *entries = self.durable_names.durable.get(dir).cloned().unwrap_or_default();
        }
        self.files.values_mut().for_each(|file| file.cut_power(cut, random));
    }

    fn descend(&self, steps: &[&OsStr]) -> io::Result<Inode> {
        steps.iter().try_fold(ROOT, |dir, &entry| {
            self.entries(dir)?.get(entry).copied().ok_or(ErrorKind::NotFound.into())
        })
    }

    fn change(&mut self, change: Change) {
        change.apply(&mut self.dirs);
        self.durable_names.unsynced.push(change);
    }

    fn prune(&mut self) {
        let mut kept = self.durable_names.prune();
        kept.extend(self.pins.keys());
        self.dirs.retain(|inode, _| kept.contains(inode));
        self.files.retain(|inode, _| kept.contains(inode));
        self.removed.retain(|inode| kept.contains(inode));
    }
}
