//! Listing, redriving and purging dead letters.

use std::collections::HashSet;
use std::fmt::{self, Display};
use std::str::FromStr;

use ferrylog::{DeadLetter, Group, MessageId, Offset, QueueId, Selection};

use super::limits::{MAX_REPLY_BYTES, page_size};
use crate::api::{self, Changed, DamagedLetters, LetterFilter, LetterPage, LetterQuery};
use crate::{Code, Error, Result};

/// A place in the list. Within a queue, messages that have no copy yet come first.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Cursor {
    queue: u32,
    is_copy: bool,
    offset: u64,
}

impl Cursor {
    fn at(letter: &DeadLetter) -> Self {
        let Offset(offset) = letter.copy.unwrap_or(letter.record.offset());
        Self { queue: letter.queue.0, is_copy: letter.copy.is_some(), offset }
    }
}

impl Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}{}", self.queue, if self.is_copy { 'c' } else { 'm' }, self.offset)
    }
}

impl FromStr for Cursor {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = |mark: &str, is_copy: bool| {
            let (queue, offset) = text.split_once(mark)?;
            Some(Self { queue: queue.parse().ok()?, is_copy, offset: offset.parse().ok()? })
        };
        (parse(".c", true).or_else(|| parse(".m", false)))
            .ok_or_else(|| Error::new(Code::Invalid, "`from` is not the `next` of an earlier part"))
    }
}

pub(super) fn page(group: &Group, queues: u32, query: &LetterQuery) -> Result<LetterPage> {
    let from: Cursor = query.from.as_deref().map(str::parse).transpose()?.unwrap_or_default();
    let letters = (from.queue..queues).flat_map(|queue| {
        let copy = (queue == from.queue && from.is_copy).then_some(Offset(from.offset));
        group.dead_letters_in(QueueId(queue), copy)
    });
    let (mut page, mut bytes) = (LetterPage::default(), 0);
    for found in letters {
        let Some(letter) = past_damage(found, &mut page.damaged)? else { continue };
        let at = Cursor::at(&letter);
        if at < from {
            continue;
        }
        if page.letters.len() >= page_size(query.limit) || bytes >= MAX_REPLY_BYTES {
            page.next = Some(at.to_string());
            break;
        }
        let DeadLetter { record, queue, verdict, .. } = letter;
        bytes += record.content_bytes() + verdict.reason.len();
        let (attempts, reason) = (verdict.attempts, verdict.reason);
        page.letters.push(api::DeadLetter { record, queue, attempts, reason });
    }
    Ok(page)
}

/// It looks at the letters first, so that a wrong id stops all of the change. That also names
/// damage, which the change would only record.
pub(super) fn change(
    group: &Group,
    filter: &LetterFilter,
    change: impl FnOnce(&Group, &Selection) -> ferrylog::Result<u64>,
) -> Result<Changed> {
    let (selection, mut changed) = (filter.selection(), Changed::default());
    let mut unmatched: HashSet<MessageId> = filter.ids.iter().flatten().copied().collect();
    for found in group.selected_dead_letters(&selection) {
        if let Some(DeadLetter { record, .. }) = past_damage(found, &mut changed.damaged)? {
            unmatched.remove(&record.id());
            changed.letters += 1;
        }
    }
    if let Some(missing) = filter.describe_unmatched(group.name(), unmatched) {
        return Err(Error::new(Code::LetterNotFound, format!("no letter was changed: {missing}")));
    }
    if !filter.dry_run {
        changed.letters = change(group, &selection).map_err(|cause| {
            let cause = Error::from(cause);
            Error::new(cause.code(), format!("some of the letters may have been changed: {cause}"))
        })?;
    }
    Ok(changed)
}

fn past_damage(
    found: ferrylog::Result<DeadLetter>,
    damaged: &mut Vec<DamagedLetters>,
) -> Result<Option<DeadLetter>> {
    match found {
        // The offsets are places in the log of letters, so only its file makes sense of them.
        Err(error @ ferrylog::Error::DamagedRecords { .. }) => {
            damaged.push(DamagedLetters { message: error.to_string() })
        }
        found => return Ok(Some(found?)),
    }
    Ok(None)
}
