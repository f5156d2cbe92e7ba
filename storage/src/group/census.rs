//! Counting a group's messages in one queue, while they move to its dead letters.

use std::sync::Arc;

use super::dead_lettering::MAX_UNMARKED;
use super::view::LedgerView;
use crate::format::DeadLetter;
use crate::log::LogView;
use crate::status::{Counts, StatusView};
use crate::types::{Offset, Result, Status};

/// A group whose messages die all the time would never hold still.
const MAX_TRIES: usize = 3;

pub(crate) struct Census {
    pub messages: Counts,
    /// The log of dead letters, as it was when the count began.
    pub letter_log: Arc<LogView>,
    pub letters: Counts,
    /// The letters that were added since. Each may be of a message that was counted already.
    pub later_letters: u64,
    /// The status of each message or letter that was counted beside the letter that succeeds it.
    pub unmarked: Vec<Status>,
}

impl Census {
    /// It misses no unfinished message. While some keep dying, it can count those more than once.
    pub fn of(ledger: &LedgerView) -> Result<Self> {
        let mut tries = 1..MAX_TRIES;
        loop {
            let letter_log = ledger.letter_log()?;
            let (dir, group) = (letter_log.path(), &ledger.group);
            let count_letters = || StatusView::read(&letter_log, dir, group, StatusView::count_all);
            let (mut letters, mut before) = (count_letters()?, Vec::new());
            // Finding the unmarked reads letters, so it is spared where there can be none.
            if letters.unfinished > 0
                && (letters.redriven_letters() > 0 || ledger.statuses()?.floor() < ledger.log.end())
            {
                before = unmarked(ledger, &letter_log)?;
                letters = count_letters()?;
            }
            let messages = ledger.count_messages(Offset(0)..ledger.log.end())?;
            let unmarked =
                if before.is_empty() { Vec::new() } else { unmarked(ledger, &letter_log)? };
            let later_letters = ledger.letter_log()?.end().0.saturating_sub(letter_log.end().0);
            if (later_letters == 0 && unmarked == before) || tries.next().is_none() {
                return Ok(Self { messages, letter_log, letters, later_letters, unmarked });
            }
        }
    }
}

/// The status of each original that has a letter in `letters`, and is not yet marked so.
fn unmarked(ledger: &LedgerView, letters: &Arc<LogView>) -> Result<Vec<Status>> {
    let mut of_letters = StatusView::open(letters, letters.path(), &ledger.group)?;
    let (mut of_messages, end, mut unmarked) = (ledger.statuses()?, letters.end(), Vec::new());
    let start = of_letters.floor().max(Offset(end.0.saturating_sub(MAX_UNMARKED as u64)));
    // Damage is for a listing to report.
    let copies = letters.records(start..end).flatten();
    for letter in copies.filter_map(|copy| DeadLetter::decode(copy, letters.queue)) {
        let (offset, id) = (letter.record.offset(), letter.record.id());
        let status = match letter.replaces {
            Some(replaced) => of_letters.get(replaced)?,
            None => of_messages.get(offset)?,
        };
        // Power loss may have given the offset to another message.
        let is_there = || matches!(ledger.log.get(offset), Ok(Some(record)) if record.id() == id);
        if !status.is_finished()
            && (letter.replaces.is_some() || is_there())
            && !of_letters.get(letter.copy.unwrap_or_default())?.is_finished()
        {
            unmarked.push(status);
        }
    }
    Ok(unmarked)
}
