//! The commands that work on every byte of a store.

pub mod backup;
pub mod repair;
pub mod verify;

use std::io::Write;

use anyhow::Result;
use ferrylog::{Damage, Verification};

use crate::output;
use crate::units::counted;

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
