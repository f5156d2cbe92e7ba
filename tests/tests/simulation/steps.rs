//! What a run does to its store, as senders and a dispatcher would.

use std::time::{Duration, SystemTime};

use ferrylog::{Clock, Durability, Error, Offset, Result, WhenFull};
use ferrylog_simulation::step_background;
use ferrylog_storage::{Due, Progress, Status, Tries, Verdict};
use ferrylog_tests::TOPIC;

use crate::audit::serial_of;
use crate::model::{Handling, Letter, Sent, Sure};
use crate::plan::Step;
use crate::run::{Open, Run};

/// They are few, so that a record often takes the very place of a lost one.
const LENGTHS: [usize; 6] = [8, 8, 486, 486, 486, 9000];
const KEYS: u8 = 4;

impl Run {
    pub fn take(&mut self, step: Step, open: &mut Open) {
        let queue = self.random.usize(..self.model.queues.len());
        match step {
            Step::Send => (0..self.random.usize(1..5)).for_each(|_| self.send(open, queue, None)),
            Step::SendMuch => (0..2).for_each(|_| self.send(open, queue, Some(25_000))),
            Step::Flush => {
                if self.expect(open.store.flush()).is_some() {
                    self.model.synced(|group| open.groups[group].is_some());
                }
            }
            Step::Background => {
                step_background(&open.store);
                if !self.is_faulty && !self.is_disk_limited {
                    self.model.synced(|group| open.groups[group].is_some());
                }
            }
            Step::PassTime => {
                let now = self.clock.wall().duration_since(SystemTime::UNIX_EPOCH).unwrap();
                self.clock.set(now.as_secs() + 50 * 3600);
            }
            Step::ArmFault => self.arm_at_random(),
            Step::FillOrFreeDisk => {
                let free_bytes = (!self.is_disk_limited).then(|| self.random.u64(..3) * 20_000);
                self.limit_disk(free_bytes);
            }
            _ if self.plan.groups == 0 => {}
            Step::Seek => self.seek(open),
            _ => {
                let group = self.random.usize(..self.plan.groups);
                if let Some(progress) = self.open_group(open, group) {
                    let consumed = match step {
                        // Making a dead letter syncs before it finds that there is no room.
                        Step::Condemn => (open.store.flush())
                            .and_then(|()| self.consume(step, &progress[queue], group)),
                        Step::RemoveLetter => self.remove_letter(&progress[queue], group),
                        Step::Redrive => self.redrive(&open.topic, group),
                        Step::Redeliver => self.redeliver(&progress[queue], group),
                        Step::Purge => self.purge(&open.topic, group),
                        _ => self.consume(step, &progress[queue], group),
                    };
                    self.expect(consumed);
                }
            }
        }
        self.follow(open);
    }

    pub fn open_group(&mut self, open: &mut Open, group: usize) -> Option<Vec<Progress>> {
        if open.groups[group].is_none() {
            let opened =
                open.store.claim_group(TOPIC, &group.to_string()).and_then(|claim| claim.open());
            self.follow(open);
            let audited = opened.and_then(|progress| {
                self.audit_group(&open.topic, &progress, group).map(|()| progress)
            });
            open.groups[group] = self.expect(audited);
        }
        open.groups[group].clone()
    }

    /// Takes note of what the store has done by itself.
    pub fn follow(&mut self, open: &Open) {
        for (index, queue) in open.topic.queues().iter().enumerate() {
            self.model.removed_before(index, queue.first().0 as usize, self.has_been_sound);
            if self.plan.topic.get_durability() == Durability::Sync {
                let readable = &mut self.model.queues[index].messages[..queue.end().0 as usize];
                readable.iter_mut().for_each(|sent| sent.stored = Sure::Durably);
            }
        }
        let may_drop = self.plan.topic.get_when_full() == WhenFull::DropOldest;
        assert!(
            may_drop || self.model.groups.iter().all(|group| *group.lost.start() == 0),
            "an unfinished message was removed"
        );
        if let Some(cap) = self.plan.topic.get_max_bytes().filter(|_| self.has_been_sound) {
            let files = self
                .disk
                .files()
                .into_iter()
                .filter(|(path, _)| path.starts_with(self.path.join("topics")));
            let files: Vec<_> = files.collect();
            assert!(
                files.iter().map(|(_, size)| size).sum::<u64>() <= cap,
                "over the cap: {files:?}"
            );
        }
    }

    fn send(&mut self, open: &Open, queue: usize, len: Option<usize>) {
        let count =
            if len.is_none() && self.random.u8(..4) == 0 { self.random.usize(2..5) } else { 1 };
        let mut batch: Vec<Sent> =
            (0..count).map(|index| self.new_message(len, index == 0)).collect();
        let messages: Vec<_> = batch.iter().map(Sent::message).collect();
        let (target, is_deferred) =
            (&open.topic.queues()[queue], count == 1 && self.random.u8(..4) == 0);
        let was_dead = self.disk.has_crashed();
        let result = if is_deferred {
            target.append_deferred(&messages[0]).map(|sent| vec![sent])
        } else {
            target.append_batch(&messages).map(Vec::from_iter)
        };
        let may_be_stored = matches!(result, Ok(_) | Err(Error::OutcomeUnknown { .. }))
            || self.disk.has_crashed() && !was_dead;
        let is_synced = !is_deferred && self.plan.topic.get_durability() == Durability::Sync;
        let receipts = self.expect(result).unwrap_or_default();
        let stored = &mut self.model.queues[queue].messages;
        for ((sent, receipt), offset) in batch.iter_mut().zip(receipts).zip(stored.len() as u64..) {
            assert_eq!(receipt.offset, Offset(offset));
            assert!(self.model.ids.insert(receipt.id), "the id {} was given out twice", receipt.id);
            (sent.id, sent.stored) =
                (Some(receipt.id), if is_synced { Sure::Durably } else { Sure::UnlessPowerFails });
        }
        stored.extend(batch.into_iter().filter(|_| may_be_stored));
    }

    fn new_message(&mut self, len: Option<usize>, starts_batch: bool) -> Sent {
        self.model.serials += 1;
        Sent {
            serial: self.model.serials,
            key: self.random.u8(..KEYS),
            len: len.unwrap_or_else(|| LENGTHS[self.random.usize(..LENGTHS.len())]),
            starts_batch,
            id: None,
            stored: Sure::Maybe,
            groups: vec![Handling::default(); self.plan.groups],
        }
    }

    fn consume(&mut self, step: Step, progress: &Progress, group: usize) -> Result<()> {
        let attempts = match step {
            Step::Drain => usize::MAX,
            Step::Deliver => self.random.usize(1..8),
            _ => 1,
        };
        for _ in 0..attempts {
            let Some(offset) = self.next_in_turn(progress)? else { break };
            progress.set_status(offset, Status::InFlight(Tries::default()))?;
            match (step, self.random.u8(..6)) {
                (Step::Bury | Step::Condemn, _) => self.bury(step, progress, group, offset)?,
                (Step::Deliver, 0) => {
                    let due = Due::after(self.clock.wall(), Duration::from_secs(1));
                    progress.set_status(
                        offset,
                        Status::Retry(Tries { failed: 1, interrupted: 0 }, due),
                    )?;
                }
                _ => {
                    *self.handling(progress, group, offset) = Handling {
                        finished: Sure::Maybe,
                        needs_letter: false,
                        ..*self.handling(progress, group, offset)
                    };
                    progress.set_status(offset, Status::Done)?;
                    self.handling(progress, group, offset).finished = Sure::UnlessPowerFails;
                }
            }
        }
        Ok(())
    }

    /// The oldest unfinished message of some key.
    fn next_in_turn(&mut self, progress: &Progress) -> Result<Option<Offset>> {
        let (queue, wanted) = (progress.queue(), self.random.u8(..KEYS));
        let mut oldest = None;
        for offset in (progress.floor().0..queue.end().0).map(Offset) {
            if matches!(
                progress.status(offset)?,
                Status::Waiting { .. } | Status::InFlight(_) | Status::Retry(..)
            ) {
                oldest = oldest.or(Some(offset));
                if self.model.queues[queue.id().index()].messages[offset.0 as usize].key == wanted {
                    return Ok(Some(offset));
                }
            }
        }
        Ok(oldest)
    }

    fn bury(
        &mut self,
        step: Step,
        progress: &Progress,
        group: usize,
        offset: Offset,
    ) -> Result<()> {
        let record = progress.queue().reader(offset).read()?.unwrap();
        let serial = serial_of(&record);
        self.model.groups[group].letters.insert(serial, Letter::standing(Sure::Maybe));
        *self.handling(progress, group, offset) = Handling {
            finished: Sure::Maybe,
            needs_letter: true,
            may_be_overtaken: true,
            is_lost: false,
        };
        let verdict = Verdict::new(1, "no");
        if matches!(step, Step::Condemn) || self.expect(progress.bury(&record, &verdict)).is_none()
        {
            return progress
                .set_status(offset, Status::Condemned { tries: Tries::default(), holds: false });
        }
        self.model.groups[group].letters.insert(serial, Letter::standing(Sure::Durably));
        *self.handling(progress, group, offset) =
            Handling { finished: Sure::Durably, needs_letter: true, ..Handling::default() };
        Ok(())
    }

    pub fn handling(&mut self, progress: &Progress, group: usize, offset: Offset) -> &mut Handling {
        &mut self.model.queues[progress.queue().id().index()].messages[offset.0 as usize].groups
            [group]
    }
}
