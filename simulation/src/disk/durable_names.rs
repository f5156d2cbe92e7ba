//! This module tracks the names on the medium, and the changes to them that are not durable yet.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::mem;

use fastrand::Rng;

use super::odds::Cut;

pub(super) type Inode = u64;
pub(super) type Entries = BTreeMap<OsString, Inode>;

pub(super) const ROOT: Inode = 2;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Name {
    pub dir: Inode,
    pub entry: OsString,
}

/// A creation has no `from` and a removal no `to`. A rename has both, which makes it atomic.
#[derive(Clone)]
pub(super) struct Change {
    pub inode: Inode,
    pub from: Option<Name>,
    pub to: Option<Name>,
}

impl Change {
    fn names(&self) -> impl Iterator<Item = &Name> {
        self.from.iter().chain(&self.to)
    }

    /// Returns whether a file or directory lost its name.
    pub fn apply(&self, dirs: &mut BTreeMap<Inode, Entries>) -> bool {
        if let Some(from) = &self.from {
            dirs.entry(from.dir).or_default().remove(&from.entry);
        }
        self.to.as_ref().is_none_or(|to| {
            dirs.entry(to.dir).or_default().insert(to.entry.clone(), self.inode).is_some()
        })
    }
}

#[derive(Clone, Default)]
pub(super) struct DurableNames {
    pub durable: BTreeMap<Inode, Entries>,
    /// The oldest change comes first.
    pub unsynced: Vec<Change>,
}

impl DurableNames {
    /// Makes the changes to some names durable. Returns whether anything lost its name.
    pub fn sync(&mut self, covers: impl Fn(&Name) -> bool) -> bool {
        self.persist(|change| change.names().any(&covers))
    }

    pub fn cut_power(&mut self, cut: Cut, random: &mut Rng) {
        let mut odds = BTreeMap::new();
        self.persist(|change| {
            let dir = change.names().last().map(|name| name.dir);
            odds.entry(dir).or_insert_with(|| cut.odds(random)).keeps(random)
        });
        self.unsynced.clear();
    }

    /// Forgets what no power cut can give a name any more, and returns the rest.
    pub fn prune(&mut self) -> BTreeSet<Inode> {
        let (mut reachable, mut found) = (BTreeSet::new(), vec![ROOT]);
        while !found.is_empty() {
            while let Some(inode) = found.pop() {
                if reachable.insert(inode) {
                    found.extend(self.durable.get(&inode).into_iter().flat_map(Entries::values));
                }
            }
            let named = self.unsynced.iter().filter(|change| is_in(change, &reachable));
            found.extend(named.map(|change| change.inode).filter(|new| !reachable.contains(new)));
        }
        self.durable.retain(|dir, _| reachable.contains(dir));
        self.unsynced.retain(|change| is_in(change, &reachable));
        reachable
    }

    /// Makes the chosen changes durable, with all earlier ones on the same names. Otherwise a
    /// change could replace a file that had been renamed out of its way.
    fn persist(&mut self, mut chosen: impl FnMut(&Change) -> bool) -> bool {
        let mut names = BTreeSet::new();
        let mut kept = vec![false; self.unsynced.len()];
        for (change, kept) in self.unsynced.iter().zip(&mut kept).rev() {
            *kept = chosen(change) || change.names().any(|name| names.contains(name));
            if *kept {
                names.extend(change.names());
            }
        }
        let mut unnamed = false;
        for (change, kept) in mem::take(&mut self.unsynced).into_iter().zip(kept) {
            if kept {
                unnamed |= change.apply(&mut self.durable);
            } else {
                self.unsynced.push(change);
            }
        }
        unnamed
    }
}

fn is_in(change: &Change, dirs: &BTreeSet<Inode>) -> bool {
    change.names().any(|name| dirs.contains(&name.dir))
}
