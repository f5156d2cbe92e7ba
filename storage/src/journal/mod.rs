//! The journal's two files: writing commits to them in turn, and reading those back.
//!
//! What goes into a commit is up to `commit`, and what is done with one after a crash is up to
//! `replay`. `docs/journal.md` has the protocols of all three.

mod commits;
mod file;
mod header;
mod reader;
mod writer;

pub(crate) use file::JournalFile;
pub(crate) use reader::{JournalContents, JournalReader};
pub(crate) use writer::Journal;
