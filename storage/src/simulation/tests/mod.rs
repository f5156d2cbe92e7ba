//! The simulated disk allows every outcome that it promises, and no other.

mod data;
mod faults;
mod names;
mod seam;
mod space;

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use super::{Process, SimulatedDisk};
use crate::disk::{Access, Disk, File, MapBudget, MapShare, MapWriter, SECTOR_BYTES};

const SEEDS: u64 = 1000;

fn path(text: &str) -> &Path {
    Path::new(text)
}

fn share(bytes: usize) -> MapShare {
    MapBudget::new(bytes).take(bytes).unwrap()
}

/// One sector for each letter, filled with it.
fn sectors(letters: &str) -> Vec<u8> {
    letters.bytes().flat_map(|letter| [letter; SECTOR_BYTES]).collect()
}

/// The reverse of [`sectors`], with a dot for zeros.
fn letters(disk: &SimulatedDisk, file: &str) -> String {
    let letter = |sector: &[u8]| {
        assert_eq!(sector, [sector[0]; SECTOR_BYTES], "a torn sector");
        if sector[0] == 0 { '.' } else { char::from(sector[0]) }
    };
    disk.read(file).unwrap().chunks(SECTOR_BYTES).map(letter).collect()
}

/// The durable file `/f`, open for writing.
fn file_of(disk: &SimulatedDisk, letters: &str) -> Arc<dyn File> {
    disk.write("/f", &sectors(letters));
    Process::join(disk).open(path("/f"), Access::Write).unwrap()
}

fn mapped(file: &Arc<dyn File>) -> Box<dyn MapWriter> {
    file.clone().map_for_writing(share(file.size().unwrap())).unwrap()
}

/// Checks the set of all results over many seeds.
#[track_caller]
fn assert_outcomes(expected: &[&str], run: impl Fn(&SimulatedDisk) -> String) {
    let seen: BTreeSet<_> = (0..SEEDS).map(|seed| run(&SimulatedDisk::new(seed))).collect();
    assert_eq!(seen, expected.iter().map(|&outcome| outcome.to_owned()).collect());
}
