//! The one owner of durability: when a log or a status index becomes durable, how, and on which
//! thread. `docs/journal.md` has the protocols.
//!
//! Either is a [`Durable`] part. It can add its recent writes to a commit of the journal, and it can
//! sync its own files. The rules are here:
//!
//! - One thread at a time leads a commit, for all who wait, and writes go on meanwhile.
//! - A part with much to make durable syncs its own files, and so does each part at a checkpoint.
//!   That never waits for a commit, so the leader of one may wait for it.
//! - A sync that fails is never retried, because the kernel has marked its pages clean, and a
//!   second try could report success for data that is gone. The part refuses all further writes,
//!   and if it was the journal's sync, every part does. Any other error, such as a lack of
//!   descriptors, loses nothing, and the flusher tries again.
//! - A part reports its first write since the last round to the [`Flusher`], which makes it durable
//!   within an interval. So an idle store does nothing.
//!
//! An appender itself syncs a segment's file only to resume it or to undo a failed write.

mod attempt;
mod committer;
mod flusher;
mod generations;
mod outcome;
mod part;
mod requests;

pub(crate) use committer::{Committer, MAX_REQUEST_BYTES};
pub(crate) use flusher::Flusher;
pub use outcome::Commit;
pub(crate) use part::{Durable, Gathered, Part, PartState, SyncKind};
