//! A message that a group gave up on, as it is kept in that group's own log.

use std::time::SystemTime;

use super::record::{Draft, Field, Record};
use crate::types::{Offset, QueueId, Status, Timestamp, Tries};

const MAX_REASON_BYTES: usize = 4 << 10;
const UNKNOWN_REASON: &str = "the reason could not be stored";
const HOLDS: u8 = 1;
const IS_FINAL: u8 = 2;

/// Why a message is a dead letter.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Verdict {
    /// How many attempts were made.
    pub attempts: u32,
    /// What went wrong in the last one. Only the first 4 KiB are kept.
    pub reason: String,
    /// Whether the messages that are ordered after it wait for it.
    pub holds: bool,
    /// Whether trying again is pointless or dangerous, so that it is redriven only by hand.
    pub is_final: bool,
}

impl Verdict {
    /// One that holds nothing, and is not final.
    pub fn new(attempts: u32, reason: impl Into<String>) -> Self {
        Self { attempts, reason: reason.into(), holds: false, is_final: false }
    }

    /// Sets [`Self::holds`].
    #[must_use]
    pub fn holding(self, holds: bool) -> Self {
        Self { holds, ..self }
    }

    /// The status of an uncopied message tells only this. It may have been rejected, so it is final.
    pub(crate) fn of_uncopied(tries: Tries, holds: bool) -> Self {
        Self { holds, is_final: true, ..Self::new(tries.failed.into(), UNKNOWN_REASON) }
    }
}

/// A message that a group gave up on.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct DeadLetter {
    /// The message, with the id, offset and timestamp that it had in its queue.
    pub record: Record,
    /// That queue.
    pub queue: QueueId,
    /// Why it was given up on.
    pub verdict: Verdict,
    /// How often it has been redriven.
    pub rounds: u32,
    /// Its place in the group's log of dead letters; `None` for as long as there is no room there.
    pub copy: Option<Offset>,
    /// When it was put there.
    pub copied_at: Option<SystemTime>,
    /// The place of the letter that was redriven, and became this one.
    pub(crate) replaces: Option<Offset>,
}

impl DeadLetter {
    /// Makes the letter of a message that is still in its queue.
    pub(crate) fn uncopied(record: Record, queue: QueueId, verdict: Verdict) -> Self {
        Self { record, queue, verdict, rounds: 0, copy: None, copied_at: None, replaces: None }
    }

    /// Returns `None` if the record is no dead letter.
    pub(crate) fn decode(copy: Record, queue: QueueId) -> Option<Self> {
        let (attempts, rest) = copy.field(Field::Verdict).split_first_chunk()?;
        let (flags, rest) = rest.split_first()?;
        let (rounds, rest) = rest.split_first_chunk()?;
        let (sent, rest) = rest.split_first_chunk()?;
        let (replaces, reason) = rest.split_first_chunk()?;
        let verdict = Verdict {
            attempts: u32::from_le_bytes(*attempts),
            reason: str::from_utf8(reason).ok()?.to_owned(),
            holds: flags & HOLDS != 0,
            is_final: flags & IS_FINAL != 0,
        };
        let (rounds, sent) = (u32::from_le_bytes(*rounds), Timestamp(u64::from_le_bytes(*sent)));
        let (offset, copied_at) = (copy.offset(), Some(copy.timestamp()));
        let replaces = u64::from_le_bytes(*replaces).checked_sub(1).map(Offset);
        let replaces = replaces.filter(|&replaced| replaced < offset);
        let record = copy.into_original(sent);
        Some(Self { record, queue, verdict, rounds, copy: Some(offset), copied_at, replaces })
    }

    pub(crate) fn with_draft<T>(&self, use_it: impl FnOnce(Draft<'_>) -> T) -> T {
        let Verdict { attempts, reason, holds, is_final } = &self.verdict;
        let fits = |&end: &usize| reason.is_char_boundary(end);
        let end = (0..=MAX_REASON_BYTES.min(reason.len())).rfind(fits).unwrap_or(0);
        let verdict = [
            &attempts.to_le_bytes()[..],
            &[u8::from(*holds) * HOLDS + u8::from(*is_final) * IS_FINAL],
            &self.rounds.to_le_bytes(),
            &Timestamp::from(self.record.timestamp()).0.to_le_bytes(),
            &self.replaces.map_or(0, |replaced| replaced.0 + 1).to_le_bytes(),
            &reason.as_bytes()[..end],
        ]
        .concat();
        let id = self.record.id().to_bits().to_le_bytes();
        let fields = Field::ALL.map(|field| match field {
            Field::OriginalId => (field, &id[..]),
            Field::Verdict => (field, &verdict[..]),
            // The delay has passed. Every other field goes with the letter.
            Field::Due => (field, &[][..]),
            _ => (field, self.record.field(field)),
        });
        use_it(Draft::new(self.record.body(), &fields))
    }

    /// Returns this letter, unless `status` says that it is gone or on its way to a handler.
    pub(crate) fn if_standing(mut self, status: Status) -> Option<Self> {
        // It died again, and there was no room for a new letter.
        if let Status::Condemned { tries, holds } = status {
            self.verdict = Verdict::of_uncopied(tries, holds);
            self.rounds = self.rounds.saturating_add(1);
        }
        (!status.is_finished() && !status.is_redriven()).then_some(self)
    }
}
