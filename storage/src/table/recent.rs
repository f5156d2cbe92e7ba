//! The entries of the newest records, which no table covers yet. The store's owner keeps them on
//! the heap from the first lookup until the next table is saved, so that it reads each record once.

use crate::format::TableKind;
use crate::log::{LogView, ReadHead, RecentEntries};
use crate::segment::Span;
use crate::types::Offset;

/// This many take 8 MiB. Any later records are read at each lookup.
const MAX_ENTRIES: usize = 1 << 20;

/// Returns the offsets from `start` on that have one of these sorted hashes, and how far that list
/// reaches. A snapshot has none, since it is seldom asked twice.
pub(super) fn recent_offsets(
    log: &LogView,
    span: &Span,
    (kind, hashes): (TableKind, &[u64]),
    start: Offset,
) -> Option<(Vec<Offset>, Offset)> {
    if log.is_snapshot() || span.is_sealed {
        return None;
    }
    let (segment, mut all) = (span.name(), log.recent_entries.lock());
    let fresh = || RecentEntries { segment, offsets: start..start, words: Vec::new() };
    let recent = all.entry(kind).or_insert_with(fresh);
    if recent.segment != segment || recent.offsets.start != start {
        *recent = fresh();
    }
    // It stops before any record that cannot be read, so that the caller's reader meets that.
    let mut head = ReadHead::new(recent.offsets.end);
    while head.next < span.offsets.end
        && recent.words.len() < MAX_ENTRIES
        && let Ok(Some(record)) = head.read_ref(log)
        && record.offset() < span.offsets.end
    {
        recent.words.extend(kind.entry(record, segment).map(|[word, ..]| word));
        recent.offsets.end = head.next;
    }
    let parts = recent.words.iter().map(|&word| TableKind::split(word));
    let wanted = parts.filter(|(hash, _)| hashes.binary_search(hash).is_ok());
    Some((wanted.map(|(_, place)| segment.base + place).collect(), recent.offsets.end))
}
