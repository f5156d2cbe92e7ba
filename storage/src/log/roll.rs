//! The roll from one segment to the next, and what a crash during it leaves.
//!
//! A roll syncs nothing, so that an append need not wait. Its steps are:
//!
//! 1. The appender creates `<base>-<id>.new`, writes a header that names the predecessor's id, and
//!    writes the first append. Only then does the segment join the log, so none is ever empty.
//! 2. The log's next sync of its own files makes the predecessor durable, and then the new segment.
//! 3. It renames the new segment to `.log`, and syncs the directory. If the first append is of an
//!    undecided transaction, it only syncs the directory.
//! 4. It raises the log's extent, with no sync.
//!
//! This file has step 1, and `Log::sync_segment` in `owned.rs` has the others.
//!
//! | A crash leaves | [Recovery](super::recovery) |
//! |---|---|
//! | `.new`, whole, after a predecessor that ends at its base | syncs it and names it |
//! | `.new`, torn in its header or first append | removes it, with all after it |
//! | `.new`, after a predecessor that lost its end | removes it, with all after it |
//! | `.log` | trusts it and all before it: what is missing there is damage |
//!
//! No record in a removed `.new` was reported durable. That happens only after step 3, or after a
//! commit, and a replay names each segment that a commit speaks of.

use std::sync::Arc;

use super::context::StoreContext;
use super::view::LogView;
use crate::format::{FileKind, Header, SegmentName};
use crate::fs::WriteMethod;
use crate::segment::{AppendRequest, Tail};
use crate::space::Charges;
use crate::types::{Offset, Result, SegmentId, best_effort};

/// Creates a segment with room for the `first` append. An error leaves no trace.
#[cold]
pub(super) fn begin_roll(
    log: &LogView,
    context: &StoreContext,
    charges: &Arc<Charges>,
    (base, predecessor): (Offset, SegmentId),
    first: AppendRequest,
) -> Result<(Tail, WriteMethod)> {
    let name = SegmentName { base, id: SegmentId(context.random.lock().u64(1..)) };
    let header = Header { name, predecessor };
    Tail::create(log.dir(), charges, &context.prefaulter, header, first)
        .and_then(|mut tail| tail.prepare(first).map(|method| (tail, method)))
        .inspect_err(|_| undo_roll(log, charges, name))
}

/// Removes a segment that has not joined the log.
#[cold]
pub(super) fn undo_roll(log: &LogView, charges: &Charges, name: SegmentName) {
    charges.release(name.base);
    best_effort(log.disk().remove(&log.dir().file(name, FileKind::Pending)));
}
