//! The one owner of durability: when a log or a status index is synced, and by which thread.
//!
//! Either is a [`Durable`] part, which knows only how to sync its own files. The rules are here:
//!
//! - One thread at a time syncs a part, for all who wait, and writes go on meanwhile. A sync starts
//!   at once: on a fast disk, gathering more writers takes as long as another sync.
//! - A sync that fails is never retried, because the kernel has marked its pages clean, and a
//!   second try could report success for data that is gone. The part refuses all further writes.
//!   Any other error, such as a lack of descriptors, loses nothing, and the flusher tries again.
//! - A part reports its first write since its last flush to the [`Committer`], whose flusher syncs
//!   it within an interval. So an idle store does nothing.
//!
//! An appender itself syncs a segment's file only to resume it or to undo a failed write.

mod committer;
mod group_commit;

pub(crate) use committer::Committer;
pub(crate) use group_commit::{Durable, GroupCommit, SyncKind};
