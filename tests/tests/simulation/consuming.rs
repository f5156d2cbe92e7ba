//! What a run does to the messages of a group, as a dispatcher would.

use std::time::Duration;

use ferrylog::{Clock, Error, Offset, Result};
use ferrylog_storage::{Due, Progress, Status, Tries, Verdict};

use crate::audit::serial_of;
use crate::coverage::Reached;
use crate::model::{Failures, Handling, Letter, Sure};
use crate::plan::Step;
use crate::run::Run;
use crate::steps::KEYS;

impl Run {
    pub fn consume(&mut self, step: Step, progress: &Progress, group: usize) -> Result<()> {
        let attempts = match step {
            Step::Drain | Step::Overtake(_) => usize::MAX,
            Step::BuryMany => self.random.usize(4..12),
            Step::Deliver => self.random.usize(1..8),
            _ => 1,
        };
        for _ in 0..attempts {
            let Some((offset, tries)) = self.start_call(step, progress, group)? else { break };
            let failed = (tries.failed + 1).min(Failures::MAX);
            match (step, self.random.u8(..6)) {
                (Step::Bury | Step::Condemn, _) => self.bury(step, progress, group, offset)?,
                (Step::BuryMany, _) => self.bury(Step::Bury, progress, group, offset)?,
                (Step::Forgive, _) => self.retry(progress, group, offset, 0)?,
                (Step::Retry, _) | (Step::Deliver, 0) => {
                    self.retry(progress, group, offset, failed)?
                }
                _ => {
                    let handling = self.handling(progress, group, offset);
                    (handling.finished, handling.needs_letter) = (Sure::Maybe, false);
                    // A completion that power loss undoes has replaced the count.
                    handling.failures.may_become(0);
                    progress.set_status(offset, Status::Done)?;
                    handling.finished = Sure::UnlessPowerFails;
                    let queue = progress.queue().id().index();
                    self.coverage.note_finished(Reached::StragglerFinished, queue, offset.0);
                }
            }
        }
        Ok(())
    }

    /// Starts a call with the oldest unfinished message of some key.
    pub fn start_call(
        &mut self,
        step: Step,
        progress: &Progress,
        group: usize,
    ) -> Result<Option<(Offset, Tries)>> {
        let (queue, wanted) = (progress.queue(), self.random.u8(..KEYS));
        let (mut chosen, mut is_held) = (None, [false; KEYS as usize]);
        if let Step::Overtake(keys) = step {
            is_held[..usize::from(keys)].fill(true);
        }
        for offset in (progress.floor().0..queue.end().0).map(Offset) {
            let (Status::Waiting { tries, .. } | Status::InFlight(tries) | Status::Retry(tries, _)) =
                progress.status(offset)?
            else {
                continue;
            };
            let sent = &self.model.queues[queue.id().index()].messages[offset.0 as usize];
            assert_eq!(sent.removed, Sure::No, "offset {offset} is removed, and waits");
            if sent.groups[group].is_completing {
                // Only another transaction is sure to be committed no sooner than that one.
                is_held[usize::from(sent.key)] = !matches!(step, Step::Forward(_));
            } else if !is_held[usize::from(sent.key)] {
                let is_wanted = if matches!(step, Step::Forgive) {
                    tries.failed > 0
                } else {
                    sent.key == wanted
                };
                chosen = chosen.filter(|_| !is_wanted).or(Some((offset, tries)));
                if is_wanted {
                    break;
                }
            }
        }
        if let Some((offset, tries)) = chosen {
            progress.set_status(offset, Status::InFlight(tries))?;
        }
        Ok(chosen)
    }

    fn retry(
        &mut self,
        progress: &Progress,
        group: usize,
        offset: Offset,
        failed: u16,
    ) -> Result<()> {
        let due = Due::after(self.clock.wall(), Duration::from_secs(1));
        let failures = &mut self.handling(progress, group, offset).failures;
        failures.may_become(failed);
        progress.set_status(offset, Status::Retry(Tries { failed, interrupted: 0 }, due))?;
        failures.has_become(failed);
        Ok(())
    }

    fn bury(
        &mut self,
        step: Step,
        progress: &Progress,
        group: usize,
        offset: Offset,
    ) -> Result<()> {
        let record = progress.queue().reader(offset).read()?.unwrap();
        let (serial, tries) = (serial_of(&record), progress.status(offset)?.tries());
        self.model.groups[group].letters.insert(serial, Letter::standing(Sure::Maybe));
        let handling = self.handling(progress, group, offset);
        (handling.finished, handling.needs_letter) = (Sure::Maybe, true);
        handling.may_be_overtaken = true;
        let buried =
            matches!(step, Step::Bury).then(|| progress.bury(&record, &Verdict::new(1, "no")));
        handling.is_completing = matches!(buried, Some(Err(Error::OutcomeUnknown { .. })));
        if buried.and_then(|buried| self.expect(buried)).is_none() {
            return progress.set_status(offset, Status::Condemned { tries, holds: false });
        }
        self.model.groups[group].letters.insert(serial, Letter::standing(Sure::Durably));
        let handling = self.handling(progress, group, offset);
        (handling.finished, handling.may_be_overtaken) = (Sure::Durably, false);
        Ok(())
    }

    pub fn handling(&mut self, progress: &Progress, group: usize, offset: Offset) -> &mut Handling {
        &mut self.model.queues[progress.queue().id().index()].messages[offset.0 as usize].groups
            [group]
    }
}
