//! What the segments of one queue hold, and how much of that need not stay.

use std::ops::Range;
use std::sync::Arc;

use crate::format::WHOLE_LOG;
use crate::group::LedgerView;
use crate::log::LogView;
use crate::segment::Span;
use crate::types::{Offset, Result, beside_owner, count_offsets, union_of};

#[derive(Default)]
pub(super) struct Usage {
    pub messages: u64,
    pub bytes: u64,
    pub reclaimable_bytes: u64,
    pub saved_bytes: u64,
}

impl Usage {
    /// With no `ledgers`, nothing counts as finished.
    pub fn of(log: &Arc<LogView>, ledgers: &[LedgerView]) -> Result<Self> {
        // The owner may be removing or rewriting what this reads.
        beside_owner(|| log.follow_owner().and_then(|()| Self::count(log, ledgers)))
    }

    fn count(log: &LogView, ledgers: &[LedgerView]) -> Result<Self> {
        let statuses = ledgers.iter().map(LedgerView::statuses).collect::<Result<Vec<_>>>()?;
        let starts = ledgers.iter().map(LedgerView::start).collect::<Result<Vec<_>>>()?;
        let history_end = starts.into_iter().min().unwrap_or(Offset::ALL.end);
        let (first, gaps, mut usage) = (log.first(), log.losses().gaps(WHOLE_LOG), Self::default());
        // How many records a segment has at these offsets.
        let records_in = |span: &Span, offsets: Range<Offset>| -> Result<u64> {
            let runs = match span.segment.is_thinned() {
                _ if offsets.is_empty() => Vec::new(),
                true if offsets == span.offsets => return Ok(span.records()),
                _ => span.kept()?,
            };
            let runs = union_of(
                runs.iter().map(|it| it.start.max(offsets.start)..it.end.min(offsets.end)),
            );
            Ok(count_offsets(&Vec::from_iter(runs.iter().flat_map(|run| gaps.gaps(run)))))
        };
        for span in log.spans().filter(|span| !span.segment.is_hole()) {
            let (start, end) = (span.offsets.start.max(first), span.offsets.end);
            let (messages, bytes) =
                (records_in(&span, start..end)?, span.segment.record_bytes() as u64);
            let file_bytes = match span.segment.pack.filter(|pack| pack.is_compressed) {
                Some(pack) => log.disk().size(&pack.path(log.path()))?.unwrap_or(bytes),
                None => bytes,
            };
            let mut unfinished = Vec::new();
            for view in &statuses {
                unfinished.extend(view.unfinished(start.max(history_end)..end)?);
            }
            let kept = records_in(&span, start..end.min(history_end))?
                + count_offsets(&union_of(unfinished));
            usage.messages = usage.messages.saturating_add(messages);
            usage.bytes +=
                if start > span.offsets.start { span.share_of(bytes, messages) } else { bytes };
            usage.saved_bytes += bytes.saturating_sub(file_bytes);
            let truncated = if start > span.offsets.start {
                span.records() - messages.min(span.records())
            } else {
                0
            };
            usage.reclaimable_bytes +=
                span.share_of(file_bytes, truncated + messages.saturating_sub(kept));
        }
        Ok(usage)
    }
}
