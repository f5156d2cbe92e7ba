//! Redriving and purging dead letters. Each is one word of a letter's status, so a crash leaves a
//! letter changed or not. A redriven message is delivered from its letter, so it is never in two
//! places.

use std::sync::Arc;

use super::ledger::Ledger;
use super::letters::StoredLetter;
use crate::commit::Part;
use crate::format::DeadLetter;
use crate::status::GroupEvents;
use crate::table::Selection;
use crate::types::{Offset, Result, Status, Tries};

/// Redrives the letters that are selected and picked, of those that have been copied.
pub(crate) fn redrive(
    ledgers: &[Arc<Ledger>],
    selection: &Selection,
    mut pick: impl FnMut(&DeadLetter) -> bool,
) -> Result<u64> {
    durably(ledgers, |ledger, events| {
        let status = Status::Redriven(Tries::default());
        change_letters(ledger, status, selection, &mut pick, |copy, _| {
            events.redriven.get_or_insert(copy..copy).end = copy + 1;
        })
    })
}

pub(crate) fn purge(
    ledgers: &[Arc<Ledger>],
    selection: &Selection,
    mut pick: impl FnMut(&DeadLetter) -> bool,
) -> Result<u64> {
    // Otherwise power loss could bring back an earlier message of a key, and not the purged one.
    sync_status(ledgers)?;
    durably(ledgers, |ledger, events| {
        let mut note = |letter: &DeadLetter| {
            events.freed.extend(letter.verdict.holds.then(|| letter.record.offset()));
        };
        let is_uncopied = |old| matches!(old, Status::Condemned { .. });
        let mut purged = 0;
        ledger.each_uncopied(Offset::ALL.end, |letter| {
            if selection.matches(&letter.record)
                && pick(letter)
                && ledger.finish(letter.record.offset(), Status::Dead, is_uncopied)?
            {
                note(letter);
                purged += 1;
            }
            Ok(())
        })?;
        let copied = change_letters(ledger, Status::Done, selection, &mut pick, |_, it| note(it))?;
        Ok(purged + copied)
    })
}

/// Gives `status` to the standing letters that are selected and picked, and returns how many there were.
fn change_letters(
    ledger: &Ledger,
    status: Status,
    selection: &Selection,
    mut pick: impl FnMut(&DeadLetter) -> bool,
    mut note: impl FnMut(Offset, &DeadLetter),
) -> Result<u64> {
    let Some(index) = ledger.letters.index()? else { return Ok(0) };
    ledger.dead_lettering.await_marks()?;
    // A letter that is redriven here may die again before the last is read.
    let (end, mut changed) = (index.log.end(), 0);
    for stored in ledger.letters.selected(Offset(0)..end, selection) {
        let stored = stored?;
        let StoredLetter { copy, status: seen, .. } = stored;
        let Some(letter) = stored.into_standing().filter(&mut pick) else { continue };
        // Another thread may have changed it while the caller's code ran.
        if index.set_if(copy, status, |old| old == seen)? {
            note(copy, &letter);
            changed += 1;
        }
    }
    Ok(changed)
}

/// Changes each ledger, and syncs that at once even if it failed half way. Only then does it tell
/// the group's subscription.
fn durably(
    ledgers: &[Arc<Ledger>],
    mut change: impl FnMut(&Ledger, &mut GroupEvents) -> Result<u64>,
) -> Result<u64> {
    let mut events = vec![GroupEvents::default(); ledgers.len()];
    let changed =
        ledgers.iter().zip(&mut events).map(|(ledger, events)| change(ledger, events)).sum();
    let synced = sync_status(ledgers);
    for (ledger, events) in ledgers.iter().zip(events) {
        if events != GroupEvents::default() {
            ledger.events().post_letter_changes(events);
            ledger.events().take_waiters().wake();
        }
    }
    synced.and(changed)
}

fn sync_status(ledgers: &[Arc<Ledger>]) -> Result<()> {
    let indexes = ledgers.iter().flat_map(|ledger| ledger.indexes()).map(|index| index as Part);
    ledgers.first().map_or(Ok(()), |ledger| ledger.status.committer.sync_all(indexes))
}
