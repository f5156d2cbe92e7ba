//! The kinds of table, and what each keeps of a record.

use super::due::{DelayKind, DueBlock};
use crate::format::record::{Field, Record};
use crate::format::segment_name::SegmentName;
use crate::types::LogKind;

/// Entries sort by their words in turn. A kind may store only the first, and then the other is zero.
pub(crate) type Entry = [u64; 2];

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum TableKind {
    Keys,
    /// This kind finds a dead letter by its message's id.
    Originals,
    DueTimes,
}

/// What sets one kind of table apart.
pub(crate) struct Layout {
    pub extension: &'static str,
    /// How many words of each entry are stored.
    pub words: usize,
    /// Only records with this field have entries, so a segment with none has no table.
    pub field: Field,
    pub logs: &'static [LogKind],
}

impl TableKind {
    pub const ALL: &[Self] = &[Self::Keys, Self::Originals, Self::DueTimes];

    pub const fn layout(self) -> Layout {
        match self {
            Self::Keys => Layout {
                extension: "keys",
                words: 1,
                field: Field::Key,
                logs: &[LogKind::Messages, LogKind::DeadLetters],
            },
            Self::Originals => Layout {
                extension: "originals",
                words: 1,
                field: Field::OriginalId,
                logs: &[LogKind::DeadLetters],
            },
            Self::DueTimes => {
                Layout { extension: "due", words: 2, field: Field::Due, logs: &[LogKind::Messages] }
            }
        }
    }

    /// Returns the entry for a record of this segment, if it has one.
    #[inline]
    pub fn entry(self, record: &Record, segment: SegmentName) -> Option<Entry> {
        let value = Some(record.field(self.layout().field)).filter(|value| !value.is_empty())?;
        let place = record.offset() - segment.base;
        match self {
            Self::Keys | Self::Originals => Some([Self::hash(value) | place, 0]),
            Self::DueTimes => {
                let (block, due) = (DueBlock::of(record.offset(), segment.base), record.due()?);
                Some(block.due_entry(DelayKind::of(record), due.into(), record.offset()))
            }
        }
    }

    /// Returns the mark for a record that has an entry, if this kind has marks. Marks are entries
    /// too, and those with the same first word may be stored as one, with the bits of both.
    #[inline]
    pub fn mark(self, record: &Record, segment: SegmentName) -> Option<Entry> {
        let block =
            (self == Self::DueTimes).then(|| DueBlock::of(record.offset(), segment.base))?;
        Some(block.mark(DelayKind::of(record), record.offset()))
    }

    /// Returns the high half of the entry for a key or an original id. The low half is the record's
    /// place in its segment, so the records of one value are listed in order.
    #[inline]
    pub fn hash(value: &[u8]) -> u64 {
        u64::from(crc32fast::hash(value)) << 32
    }

    /// Takes such an entry apart, into its hash and its place.
    #[inline]
    pub fn split(word: u64) -> (u64, u64) {
        (word >> 32 << 32, u64::from(word as u32))
    }
}
