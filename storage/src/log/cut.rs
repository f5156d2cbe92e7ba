//! Ends a snapshot where its log stood at one commit, as far as transactions go.

use super::view::{LogEnd, LogView};
use crate::format::Cursor;
use crate::segment::Scan;
use crate::types::Result;

/// Ends the snapshot before its first transaction that lies beyond both `seen`, where an earlier
/// snapshot ended, and the place that it was told is committed. Plain appends before that stay.
pub(crate) fn cut_later_transactions(log: &LogView, seen: Option<LogEnd>) -> Result<()> {
    // One that is not in the log lies before its start, or is of a deleted log of the same name.
    let known = seen.into_iter().chain(log.committed).filter(|it| log.span_of(it.0).is_some());
    let known = known.max_by_key(|(_, end)| end.offset);
    let start = known.map_or(log.first(), |(_, end)| end.offset);
    for span in Vec::from_iter(log.spans().filter(|span| span.offsets.end > start)) {
        let from = known.filter(|(name, _)| *name == span.name() && span.segment.pack.is_none());
        let from = from.map_or(Cursor::start_of(span.name()), |(_, end)| end);
        let mut scan = Scan::new(span.segment.open()?, from);
        while let Some((at, head)) = scan.next_intact(span.offsets.end)? {
            if head.is_in_transaction() && at.offset >= start {
                log.truncate((span.name(), at));
                return Ok(());
            }
        }
    }
    Ok(())
}
