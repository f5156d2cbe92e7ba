//! The kinds of table, and what each keeps of a record.

use crate::format::record::{Field, Record};
use crate::format::segment_name::SegmentName;
use crate::types::LogKind;

/// Entries sort by their words in turn. A kind stores its first few, and the rest are zero.
pub(crate) type Entry = [u64; 4];

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum TableKind {
    Keys,
    /// This kind finds a dead letter by its message's id.
    Originals,
}

/// What sets one kind of table apart.
pub(crate) struct Layout {
    pub extension: &'static str,
    /// How many words of each entry are stored.
    pub words: usize,
    /// Only records with this field have entries, so a segment with none has no table.
    pub field: Field,
    pub logs: &'static [LogKind],
    /// Whether a segment that still grows gets a table of its records so far.
    pub follows_tail: bool,
    /// Whether the table stays when its segment goes, until its user removes it.
    pub outlives_segment: bool,
}

impl TableKind {
    pub const ALL: &[Self] = &[Self::Keys, Self::Originals];

    pub const fn layout(self) -> Layout {
        match self {
            Self::Keys => Layout {
                extension: "keys",
                words: 1,
                field: Field::Key,
                logs: &[LogKind::Messages, LogKind::DeadLetters],
                follows_tail: true,
                outlives_segment: false,
            },
            Self::Originals => Layout {
                extension: "originals",
                field: Field::OriginalId,
                logs: &[LogKind::DeadLetters],
                ..Self::Keys.layout()
            },
        }
    }

    /// Returns the entry for a record of this segment, if it has one.
    #[inline]
    pub fn entry(self, record: &Record, segment: SegmentName) -> Option<Entry> {
        let value = Some(record.field(self.layout().field)).filter(|value| !value.is_empty())?;
        let place = record.offset() - segment.base;
        match self {
            Self::Keys | Self::Originals => Some([Self::hash(value) | place, 0, 0, 0]),
        }
    }

    /// Returns the high half of the entry for a key or an original id. The low half is the record's
    /// place in its segment, so the records of one value are listed in order.
    #[inline]
    pub fn hash(value: &[u8]) -> u64 {
        u64::from(crc32fast::hash(value)) << 32
    }
}
