//! A file of the journal has a header that names its `generation`, and then one commit after
//! another. A commit is a list of `frames`.

mod frames;
mod generation;

pub(crate) use frames::{Change, CompletionCounts, Frame, Frames, PartName, decode_frames};
pub(crate) use generation::{COMMIT_HEAD_BYTES, Generation};
pub use generation::{FIRST_COMMIT, JOURNAL_FILES};
