//! A frame says what has changed in one file. A commit needs no other to be understood.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::{Buf, Bytes};

use super::generation::{COMMIT_HEAD_BYTES, Generation};
use crate::format::record::HEAD_BYTES;
use crate::format::segment_header::{Cursor, FIRST_POSITION};
use crate::format::segment_name::SegmentName;
use crate::format::status::Word;
use crate::format::topic_dir::{DEAD_DIR, TopicDir};
use crate::types::{
    LogKind, MAX_SEGMENT_BYTES, Offset, QueueId, Result, SegmentId, check_group_name,
    check_topic_name,
};

const NAME: u8 = 1;
const RECORDS: u8 = 2;
const WORDS: u8 = 3;
const COUNTS: u8 = 4;
/// A word is stored after its offset in its segment.
const ENTRY_BYTES: usize = 12;

/// Names a log, or with a group also the status index that the group keeps for that log.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct PartName {
    pub topic: Arc<str>,
    /// It is empty for the log of a queue.
    pub group: Arc<str>,
    pub queue: QueueId,
    pub kind: LogKind,
}

impl PartName {
    pub fn of_queue(topic: &str, queue: QueueId) -> Self {
        Self { topic: topic.into(), group: Arc::default(), queue, kind: LogKind::Messages }
    }

    /// Returns the part's directory in a store whose topics are in `topics_dir`.
    pub fn dir(&self, topics_dir: &Path) -> PathBuf {
        let topic = TopicDir::new(topics_dir, &self.topic);
        match self.kind {
            _ if self.group.is_empty() => topic.queue(self.queue),
            LogKind::Messages => topic.ledger(&self.group, self.queue),
            LogKind::DeadLetters => topic.ledger(&self.group, self.queue).join(DEAD_DIR),
        }
    }
}

/// The number of the last completion in each of a ledger's two indexes.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct CompletionCounts {
    pub messages: u64,
    pub letters: u64,
}

/// A commit that is being put together.
pub(crate) struct Frames {
    bytes: Vec<u8>,
    /// The frames that follow are of this topic, group and kind of log, in any queue.
    named: Option<PartName>,
}

impl Default for Frames {
    fn default() -> Self {
        Self { bytes: vec![0; COMMIT_HEAD_BYTES], named: None }
    }
}

impl Frames {
    pub const BYTES_PER_WORD: usize = ENTRY_BYTES;

    pub fn clear(&mut self) {
        self.bytes.truncate(COMMIT_HEAD_BYTES);
        self.named = None;
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.len() == COMMIT_HEAD_BYTES
    }

    /// Returns the length of the whole commit.
    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    /// Returns the commit, for `position` in this generation.
    pub fn sealed(&mut self, generation: Generation, position: usize) -> &[u8] {
        generation.seal(&mut self.bytes, position);
        &self.bytes
    }

    /// Says that a segment is durable up to `end`. `copy` appends the last bytes before that, if
    /// only the journal will have them. If it fails, the frame has none.
    pub fn add_records(
        &mut self,
        (part, segment): (&PartName, SegmentName),
        end: Cursor,
        copy: impl FnOnce(&mut Vec<u8>) -> Result<()>,
    ) -> Result<()> {
        self.begin(RECORDS, part, segment);
        self.bytes.extend(((end.offset - segment.base) as u32).to_le_bytes());
        self.bytes.extend((end.position as u32).to_le_bytes());
        self.bytes.extend([0; 4]);
        let start = self.bytes.len();
        copy(&mut self.bytes).inspect_err(|_| self.bytes.truncate(start))?;
        let len = (self.bytes.len() - start) as u32;
        self.bytes[start - 4..start].copy_from_slice(&len.to_le_bytes());
        Ok(())
    }

    pub fn add_words(
        &mut self,
        (part, segment): (&PartName, SegmentName),
        words: impl ExactSizeIterator<Item = (Offset, Word)>,
    ) {
        self.begin(WORDS, part, segment);
        self.bytes.extend((words.len() as u32).to_le_bytes());
        for (offset, word) in words {
            self.bytes.extend(((offset - segment.base) as u32).to_le_bytes());
            self.bytes.extend(word.0.to_le_bytes());
        }
    }

    pub fn add_counts(&mut self, (part, segment): (&PartName, SegmentName), of: CompletionCounts) {
        self.begin(COUNTS, part, segment);
        self.bytes.extend(of.messages.to_le_bytes());
        self.bytes.extend(of.letters.to_le_bytes());
    }

    fn begin(&mut self, kind: u8, part: &PartName, segment: SegmentName) {
        let is_named = |it: &PartName| {
            it.kind == part.kind && it.topic == part.topic && it.group == part.group
        };
        if !self.named.as_ref().is_some_and(is_named) {
            self.bytes.extend([NAME, u8::from(part.kind == LogKind::DeadLetters)]);
            for name in [&part.topic, &part.group] {
                self.bytes.push(name.len() as u8);
                self.bytes.extend(name.as_bytes());
            }
            self.named = Some(part.clone());
        }
        self.bytes.push(kind);
        self.bytes.extend((part.queue.0 as u16).to_le_bytes());
        self.bytes.extend(segment.base.0.to_le_bytes());
        self.bytes.extend(segment.id.0.to_le_bytes());
    }
}

pub(crate) struct Frame {
    /// This is the number of the generation that has it.
    pub generation: u64,
    pub part: PartName,
    pub segment: SegmentName,
    pub change: Change,
}

pub(crate) enum Change {
    /// The segment is durable up to `end`, and `bytes` come just before that.
    Records {
        end: Cursor,
        bytes: Bytes,
    },
    Words(Vec<(Offset, Word)>),
    /// These plain completions came before the commit, which has a transaction's completion in the
    /// same ledger. Only a backup needs to know.
    Counts(CompletionCounts),
}

/// Returns `None` unless all of a commit's frames make sense.
pub(crate) fn decode_frames(mut bytes: Bytes, generation: u64) -> Option<Vec<Frame>> {
    let (mut frames, mut named) = (Vec::new(), None);
    while let Ok(kind) = bytes.try_get_u8() {
        if kind == NAME {
            named = Some(decode_name(&mut bytes)?);
            continue;
        }
        let queue = QueueId(bytes.try_get_u16_le().ok()?.into());
        let part = PartName { queue, ..named.clone()? };
        let base = Offset::stored(bytes.try_get_u64_le().ok()?)?;
        let segment = SegmentName { base, id: SegmentId(bytes.try_get_u64_le().ok()?) };
        let change = match kind {
            RECORDS if part.group.is_empty() == (part.kind == LogKind::Messages) => {
                decode_records(&mut bytes, segment)?
            }
            WORDS if !part.group.is_empty() => decode_words(&mut bytes, base)?,
            COUNTS if !part.group.is_empty() => Change::Counts(CompletionCounts {
                messages: bytes.try_get_u64_le().ok()?,
                letters: bytes.try_get_u64_le().ok()?,
            }),
            _ => return None,
        };
        frames.push(Frame { generation, part, segment, change });
    }
    Some(frames)
}

fn take(bytes: &mut Bytes, len: usize) -> Option<Bytes> {
    (len <= bytes.len()).then(|| bytes.split_to(len))
}

/// The names are checked, so that no frame leads out of the store.
fn decode_name(bytes: &mut Bytes) -> Option<PartName> {
    let kinds = [LogKind::Messages, LogKind::DeadLetters];
    let kind = *kinds.get(usize::from(bytes.try_get_u8().ok()?))?;
    let mut text = || {
        let len = bytes.try_get_u8().ok()?;
        str::from_utf8(&take(bytes, len.into())?).ok().map(Arc::<str>::from)
    };
    let topic = text().filter(|topic| check_topic_name(topic).is_ok())?;
    let group = text().filter(|group| group.is_empty() || check_group_name(group).is_ok())?;
    Some(PartName { topic, group, queue: QueueId(0), kind })
}

fn decode_records(bytes: &mut Bytes, segment: SegmentName) -> Option<Change> {
    let mut number = || bytes.try_get_u32_le().ok();
    let (records, position, len) = (number()?, number()? as usize, number()? as usize);
    let end = Cursor { offset: segment.base + records.into(), position };
    let is_possible = records > 0
        && end.is_possible_in(segment)
        && position <= MAX_SEGMENT_BYTES
        && position.checked_sub(len)? >= FIRST_POSITION;
    Some(Change::Records { end, bytes: take(bytes, len).filter(|_| is_possible)? })
}

fn decode_words(bytes: &mut Bytes, base: Offset) -> Option<Change> {
    let len = (bytes.try_get_u32_le().ok()? as usize).checked_mul(ENTRY_BYTES)?;
    let entries = take(bytes, len)?;
    let words = entries.chunks_exact(ENTRY_BYTES).map(|mut entry| {
        let (index, word) = (entry.get_u32_le(), Word(entry.get_u64_le()));
        (index as usize <= MAX_SEGMENT_BYTES / HEAD_BYTES).then(|| (base + index.into(), word))
    });
    words.collect::<Option<_>>().map(Change::Words)
}
