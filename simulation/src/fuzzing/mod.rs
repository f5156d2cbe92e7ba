//! These checks cover every parser of the store's files. They serve the fuzz targets and the seeded
//! tests.
//!
//! Each check takes any bytes, lets them choose edits to a small valid store, puts that store to
//! every use, and panics if the engine misbehaves.
//!
//! Whatever the edits, the engine must not panic, raise a signal, fill the disk, or take a step for
//! each offset that a file claims.
//!
//! Edits that leave every checksum they touch broken are *damage*. Then no call may fail, each
//! record that is read is the original, an unfinished message keeps its status or starts anew
//! unless it is reported lost, a new one reads back, and a repair leaves nothing to find.
//!
//! Other edits are *forgery*. They reach the logic behind the checksums, but the engine cannot know
//! that they are false. Only a forged commit of the journal may fill the disk.

#![allow(clippy::expect_used, reason = "a check reports by panicking")]

mod case;
mod consume;
mod edit;
mod exercise;
mod input;
mod original;
mod read;
mod rename;
mod sample;
mod seal;
mod sealed;
#[cfg(test)]
mod tests;
mod text;

use case::Case;
use ferrylog_storage::seams::JOURNAL_FILES;
use input::Input;

/// Edits the logs of messages and of dead letters: headers, watermarks, records, verdicts and packs.
pub fn segments(input: &[u8]) {
    edit_contents(input, &[".log", ".new", ".pack", ".lz4"]);
}

/// Edits the store's marker, a topic's settings, a sparse index, each kind of table, and the records
/// of losses and of finishes.
pub fn metadata(input: &[u8]) {
    let tables = [".keys", ".originals", ".due", ".ids"];
    edit_contents(
        input,
        &[&["ferrylog-store", "settings", ".idx", "losses", "finished"][..], &tables].concat(),
    );
}

/// Edits status words and checkpoints.
pub fn status(input: &[u8]) {
    edit_contents(input, &[".status", "checkpoint"]);
}

/// Edits the journal: its headers, the heads of its commits, and their frames.
pub fn journal(input: &[u8]) {
    edit_contents(input, &JOURNAL_FILES);
}

/// Renames, copies and removes files and directories, and parses names and message ids.
pub fn names(input: &[u8]) {
    let mut input = Input::new(input);
    text::check(&input.text());
    let mut case = Case::new(&mut input);
    input.repeat(|input| rename::apply(&mut case, input));
    exercise::run(&case);
}

fn edit_contents(input: &[u8], endings: &[&str]) {
    let mut input = Input::new(input);
    let mut case = Case::new(&mut input);
    input.repeat(|input| edit::apply(&mut case, input, endings));
    exercise::run(&case);
}
