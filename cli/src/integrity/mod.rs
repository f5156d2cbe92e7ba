//! The commands that work on every byte of a store.

pub mod backup;
pub mod repair;
pub mod verify;

use std::fs;
use std::io::Write;
use std::path::Path;

use anyhow::Result;
use ferrylog::{Damage, StoreOptions, Verification};
use indicatif::ProgressBar;

use crate::location::Location;
use crate::output;
use crate::progress::Bar;
use crate::units::counted;

fn verify(store: &Location) -> Result<Verification> {
    with_progress("verifying", store, |options| Ok(options.verify(store.directory()?)?))
}

fn with_progress<T>(
    doing: &'static str,
    store: &Location,
    work: impl FnOnce(StoreOptions) -> Result<T>,
) -> Result<T> {
    let topics = store.directory()?.join("topics");
    let bar = Bar::of_bytes(doing, || Some(log_bytes(&topics)));
    let meter = ProgressBar::clone(&bar);
    work(StoreOptions::new().on_progress(move |bytes| meter.inc(bytes)))
}

fn log_bytes(directory: &Path) -> u64 {
    let bytes = |entry: fs::DirEntry| match (entry.metadata(), entry.path()) {
        (Ok(found), path) if found.is_dir() => log_bytes(&path),
        (Ok(found), path) if has_records(&path) => found.len(),
        _ => 0,
    };
    fs::read_dir(directory).into_iter().flatten().flatten().map(bytes).sum()
}

fn has_records(file: &Path) -> bool {
    file.extension().is_some_and(|kind| kind == "log" || kind == "pack" || kind == "lz4")
}

fn print_damage(damage: &[Damage]) -> Result<()> {
    output::print(|out| damage.iter().try_for_each(|damage| writeln!(out, "{damage}")))
}

fn figures(Verification { records, files, bytes, damage, .. }: &Verification) -> String {
    let verdict = match damage.len() {
        0 => "no damage".into(),
        places => format!("damage in {}", counted(places, "place")),
    };
    let (records, files) = (counted(*records, "intact message"), counted(*files, "file"));
    format!("{records} in {files} of {bytes} bytes; {verdict}")
}
