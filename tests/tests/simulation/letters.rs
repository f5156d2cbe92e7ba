//! What a run does to its dead letters, as an operator and a dispatcher would.

use std::collections::BTreeSet;

use ferrylog::{DeadLetter, Error, Offset, Result, Topic, Verdict};
use ferrylog_storage::{Progress, Status, Tries};

use crate::audit::serial_of;
use crate::model::Sure;
use crate::run::Run;

/// The letters that are not finished, and whether each is redriven.
pub fn unfinished_letters(progress: &Progress) -> Result<Vec<(DeadLetter, bool)>> {
    let (copies, mut letters) = (progress.open_letters(), Vec::new());
    for copy in (copies.start.0..copies.end.0).map(Offset) {
        if let Some(letter) = progress.letter(copy)? {
            letters.push((letter, progress.letter_status(copy)?.is_redriven()));
        }
    }
    Ok(letters)
}

impl Run {
    pub fn remove_letter(&mut self, progress: &Progress, group: usize) -> Result<()> {
        let Some(letter) = progress.dead_letters().next().transpose()? else { return Ok(()) };
        self.finish_letter(progress, group, &letter)
    }

    pub fn redrive(&mut self, topic: &Topic, group: usize) -> Result<()> {
        let (spared, mut picked) = (self.random.u32(..4), BTreeSet::new());
        let redriven = topic.group(&group.to_string())?.redrive(picker(spared, &mut picked));
        for &serial in &picked {
            let letter = self.model.letter(group, serial);
            letter.is_redriven = redriven.is_ok().then_some(true);
            letter.exists = if redriven.is_ok() { Sure::Durably } else { letter.exists };
        }
        redriven.map(|count| assert_eq!(count, picked.len() as u64))
    }

    pub fn purge(&mut self, topic: &Topic, group: usize) -> Result<()> {
        let (spared, mut picked) = (self.random.u32(..4), BTreeSet::new());
        let (handle, mut listed) = (topic.group(&group.to_string())?, BTreeSet::new());
        for letter in handle.dead_letters() {
            let serial = serial_of(&letter?.record);
            assert!(listed.insert(serial), "message {serial} is listed twice");
        }
        let purged = handle.purge(picker(spared, &mut picked));
        assert!(picked.is_subset(&listed), "{picked:?} are not all among {listed:?}");
        picked.iter().for_each(|&serial| self.model.removed_letter(group, serial, purged.is_ok()));
        purged.map(|count| assert_eq!(count, picked.len() as u64))
    }

    /// Starts a call with the oldest redriven letter, if there is one.
    pub fn start_letter(
        &mut self,
        progress: &Progress,
        group: usize,
    ) -> Result<Option<DeadLetter>> {
        let mut letters = unfinished_letters(progress)?.into_iter();
        let Some((letter, _)) = letters.find(|(_, is_redriven)| *is_redriven) else {
            return Ok(None);
        };
        if self.model.letter(group, serial_of(&letter.record)).is_completing {
            return Ok(None);
        }
        progress.set_letter_status(letter.copy.unwrap(), Status::InFlight(Tries::default()))?;
        Ok(Some(letter))
    }

    pub fn redeliver(&mut self, progress: &Progress, group: usize) -> Result<()> {
        let Some(letter) = self.start_letter(progress, group)? else { return Ok(()) };
        let (copy, tries) = (letter.copy.unwrap(), Tries::default());
        match self.random.u8(..4) {
            0 => progress.set_letter_status(copy, Status::Redriven(tries)),
            1 => self.finish_letter(progress, group, &letter),
            _ => {
                let replaced = progress.replace_letter(copy, &Verdict::new(1, "no again"));
                let model = self.model.letter(group, serial_of(&letter.record));
                model.is_redriven = replaced.is_ok().then_some(false);
                model.is_completing = matches!(replaced, Err(Error::OutcomeUnknown { .. }));
                if self.expect(replaced).is_some() {
                    return Ok(());
                }
                progress.set_letter_status(copy, Status::Condemned { tries, holds: false })
            }
        }
    }

    fn finish_letter(
        &mut self,
        progress: &Progress,
        group: usize,
        letter: &DeadLetter,
    ) -> Result<()> {
        let removed = progress.remove_letter(letter.copy.unwrap());
        self.model.removed_letter(group, serial_of(&letter.record), removed.is_ok());
        removed
    }
}

/// Picks three letters in four, and notes their serials.
fn picker(spared: u32, picked: &mut BTreeSet<u32>) -> impl FnMut(&DeadLetter) -> bool {
    move |letter| {
        let serial = serial_of(&letter.record);
        picked.extend((serial % 4 != spared).then_some(serial));
        serial % 4 != spared
    }
}
