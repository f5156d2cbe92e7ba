//! Looking at a store's files, and harming them.

use std::collections::BTreeMap;
use std::io::{Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::{fs, mem};

use crate::until;

/// Where the first record of a segment starts.
pub const FIRST_POSITION: usize = 4096;
/// The size of a record with an empty body and nothing else.
pub const RECORD_HEAD: usize = 24;

/// Everything under `dir`, in order, parents first.
fn walk(dir: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<PathBuf> =
        fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    let with_children = |path: PathBuf| {
        [vec![path.clone()], if path.is_dir() { walk(&path) } else { Vec::new() }].concat()
    };
    paths.into_iter().flat_map(with_children).collect()
}

/// `dir`, and everything under it.
pub fn tree(dir: &Path) -> Vec<PathBuf> {
    [vec![dir.to_owned()], walk(dir)].concat()
}

/// The files under `dir` with one of these extensions, in order.
pub fn find(dir: &Path, extensions: &[&str]) -> Vec<PathBuf> {
    let matches = |path: &PathBuf| {
        path.extension().is_some_and(|found| extensions.iter().any(|&wanted| found == wanted))
    };
    walk(dir).into_iter().filter(matches).collect()
}

/// The segments under `dir`, named or not, in order.
pub fn segments(dir: &Path) -> Vec<PathBuf> {
    find(dir, &["log", "new"])
}

/// What the name of a segment's file says.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SegmentFile {
    /// The file.
    pub path: PathBuf,
    /// Its first offset.
    pub base: u64,
    /// A pack stands for this many offsets, and has this many records.
    pub pack: Option<(u64, u64)>,
}

impl SegmentFile {
    /// Returns `None` for a file of any other kind.
    pub fn parse(path: &Path) -> Option<Self> {
        let fields = Vec::from_iter(path.file_name()?.to_str()?.split(['-', '.']));
        let pack = match fields[..] {
            [_, _, "log" | "new"] => None,
            [_, _, offsets, records, _, "pack" | "lz4"] => {
                Some((offsets.parse().ok()?, records.parse().ok()?))
            }
            _ => return None,
        };
        Some(Self { path: path.to_owned(), base: fields[0].parse().ok()?, pack })
    }

    /// Whether it is a pack with no records.
    pub fn is_hole(&self) -> bool {
        self.pack.is_some_and(|(_, records)| records == 0)
    }

    /// Whether it is a pack with some of its records.
    pub fn is_thinned(&self) -> bool {
        self.pack.is_some_and(|(offsets, records)| (1..offsets).contains(&records))
    }

    /// Whether it is a compressed pack.
    pub fn is_compressed(&self) -> bool {
        self.path.extension().is_some_and(|extension| extension == "lz4")
    }

    /// Whether it is a pack that stands for this offset.
    pub fn covers(&self, offset: u64) -> bool {
        self.pack.is_some_and(|(offsets, _)| (self.base..self.base + offsets).contains(&offset))
    }
}

/// The file under `dir` whose name says which offsets the first queue has had.
pub fn extent(dir: &Path) -> PathBuf {
    find(dir, &["extent"]).pop().unwrap()
}

/// Every name and byte under `dir`.
pub fn contents(dir: &Path) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
    walk(dir).into_iter().map(|path| (path.clone(), fs::read(path).ok())).collect()
}

/// Copies all that is under `from` into `to`, as it was at one moment. A store's own threads may be
/// at work on the files, so they are read until two readings agree.
pub fn copy_tree(from: &Path, to: &Path) {
    let mut seen = contents(from);
    until(|| mem::replace(&mut seen, contents(from)) == seen);
    fs::create_dir_all(to).unwrap();
    for (path, bytes) in seen {
        let target = to.join(path.strip_prefix(from).unwrap());
        bytes.map_or_else(|| fs::create_dir(&target), |bytes| fs::write(&target, bytes)).unwrap();
    }
}

/// Rewrites a file.
pub fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

/// Changes some bytes of a file in place, which a store may have mapped.
pub fn overwrite(path: &Path, position: usize, bytes: &[u8]) {
    let mut file = fs::File::options().write(true).open(path).unwrap();
    file.seek(SeekFrom::Start(position as u64)).unwrap();
    file.write_all(bytes).unwrap();
}
