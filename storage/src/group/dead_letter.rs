//! A message that a group gave up on, as it is kept in that group's own log.

use std::fmt;
use std::sync::Arc;

use crate::log::{Manner, ReadHead};
use crate::record::{Draft, Field};
use crate::status::StatusIndex;
use crate::{Error, Offset, Record, Result};

/// Why a message is a dead letter.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Verdict {
    /// How many attempts were made.
    pub attempts: u32,
    /// What went wrong in the last one. Only the first 4 KiB are kept.
    pub reason: String,
    /// Whether the messages that are ordered after it wait for it.
    pub holds: bool,
}

impl Verdict {
    const MAX_REASON_BYTES: usize = 4 << 10;

    fn encode(&self) -> Vec<u8> {
        let fits = |&end: &usize| self.reason.is_char_boundary(end);
        let end = (0..=Self::MAX_REASON_BYTES.min(self.reason.len())).rfind(fits).unwrap_or(0);
        [&self.attempts.to_le_bytes()[..], &[self.holds.into()], &self.reason.as_bytes()[..end]]
            .concat()
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let (attempts, rest) = bytes.split_first_chunk()?;
        let (holds, reason) = rest.split_first()?;
        let reason = str::from_utf8(reason).ok()?.to_owned();
        Some(Self { attempts: u32::from_le_bytes(*attempts), reason, holds: *holds != 0 })
    }
}

/// A copy of a message that a group gave up on.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct DeadLetter {
    /// The message, with its original id. The record's offset and timestamp are the copy's.
    pub record: Record,
    /// Where the message is, or was, in its queue.
    pub original_offset: Offset,
    /// Why it was given up on.
    pub verdict: Verdict,
}

/// Appends a copy of `record` to the log that `letters` indexes, unsynced, and returns its offset.
pub(super) fn append(
    letters: &StatusIndex,
    record: &Record,
    verdict: &Verdict,
    manner: Manner,
) -> Result<Offset> {
    with_draft(record, verdict, |draft| {
        Ok(letters.log.append(std::iter::once(draft), manner)?.offset())
    })
}

pub(super) fn with_draft<T>(
    record: &Record,
    verdict: &Verdict,
    use_it: impl FnOnce(Draft<'_>) -> T,
) -> T {
    let (id, verdict) = (record.id().to_bits().to_le_bytes(), verdict.encode());
    use_it(record.draft().with(Field::OriginalId, &id).with(Field::Verdict, &verdict))
}

/// The dead letters of one group and queue, oldest first. Those that are damaged are recorded as
/// lost, and passed over. It ends at the first error.
pub struct DeadLetters(Option<(Arc<StatusIndex>, ReadHead)>);

impl DeadLetters {
    pub(super) fn new(letters: Option<Arc<StatusIndex>>, from: Offset) -> Self {
        Self(letters.map(|letters| {
            let head = ReadHead::new(letters.floor().max(from));
            (letters, head)
        }))
    }

    fn read(&mut self) -> Result<Option<DeadLetter>> {
        let Some((letters, head)) = &mut self.0 else { return Ok(None) };
        loop {
            let damaged = match head.read(&letters.log) {
                Ok(None) => return Ok(None),
                Ok(Some(record)) if letters.get(record.offset())?.is_finished() => continue,
                Ok(Some(record)) => match Verdict::decode(record.field(Field::Verdict)) {
                    Some(verdict) => {
                        return Ok(Some(DeadLetter {
                            original_offset: record.id().offset(),
                            record,
                            verdict,
                        }));
                    }
                    None => record.offset()..head.next,
                },
                Err(Error::DamagedRecords { offsets, .. }) => offsets,
                Err(error) => return Err(error),
            };
            head.next = damaged.end;
            letters.record_damage(damaged)?;
        }
    }
}

impl Iterator for DeadLetters {
    type Item = Result<DeadLetter>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read().inspect_err(|_| self.0 = None).transpose()
    }
}

impl fmt::Debug for DeadLetters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeadLetters").finish_non_exhaustive()
    }
}
