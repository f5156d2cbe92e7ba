//! The simulated disk allows every outcome that it promises, and no other.

mod data;
mod faults;
mod fidelity;
mod names;
mod space;

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use ferrylog_storage::seams::{Access, Disk, File, MapShare, MapWriter, SECTOR_BYTES, map_budget};

use super::process::Process;
use super::simulated_disk::SimulatedDisk;

const SEEDS: u64 = 1000;

fn path(text: &str) -> &Path {
    Path::new(text)
}

fn share(bytes: usize) -> MapShare {
    map_budget(bytes)(bytes).unwrap()
}

/// Returns one sector for each letter, filled with it.
fn sectors(letters: &str) -> Vec<u8> {
    letters.bytes().flat_map(|letter| [letter; SECTOR_BYTES]).collect()
}

/// Reverses [`sectors`], with a dot for zeros.
fn letters(disk: &SimulatedDisk, file: &str) -> String {
    let letter = |sector: &[u8]| {
        assert_eq!(sector, [sector[0]; SECTOR_BYTES], "a torn sector");
        if sector[0] == 0 { '.' } else { char::from(sector[0]) }
    };
    disk.read(file).unwrap().chunks(SECTOR_BYTES).map(letter).collect()
}

/// Creates the durable file `/f`, and opens it for writing.
fn file_of(disk: &SimulatedDisk, letters: &str) -> Arc<dyn File> {
    disk.write("/f", &sectors(letters));
    disk.process().open(path("/f"), Access::Write).unwrap()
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
