//! Holds a store that has just been opened to the model, and settles what was uncertain.

use std::collections::{BTreeMap, BTreeSet};

use ferrylog::{Loss, Offset, Queue, Record, Result, Topic, WhenFull};
use ferrylog_storage::{Progress, Status};

use crate::letters::unfinished_letters;
use crate::model::{Failures, Sent, Sure};
use crate::run::{Open, Run};

pub fn serial_of(record: &Record) -> u32 {
    u32::from_le_bytes(*record.body().first_chunk().unwrap())
}

impl Run {
    pub fn audit_queues(&mut self, open: &Open, was_closed: Option<bool>) -> Result<()> {
        let recovery = open.store.recovery();
        assert!(recovery.damage.is_empty(), "a crash passes for damage: {:?}", recovery.damage);
        assert!(was_closed.is_none_or(|was_closed| was_closed == recovery.was_closed));
        for report in &recovery.queues {
            let end = open.store.topic(&report.topic)?.queue(report.queue)?.end();
            assert_eq!(report.last.map_or(Offset(0), |last| last + 1), end);
        }
        self.audit_transactions(open);
        open.queues().enumerate().for_each(|(index, queue)| self.audit_ends(index, queue));
        open.queues().enumerate().try_for_each(|(index, queue)| self.audit_records(index, queue))
    }

    /// Only a suffix is gone, of whole batches, none of them promised.
    fn audit_ends(&mut self, index: usize, queue: &Queue) {
        let end = queue.end().0 as usize;
        let messages = &mut self.model.queues[index].messages;
        assert!(end <= messages.len(), "the queue ends at {end}, beyond all that was sent");
        let gone = messages.split_off(end);
        assert!(gone.first().is_none_or(|sent| sent.starts_batch), "a batch is torn at {end}");
        assert!(
            gone.iter().all(|sent| sent.stored == Sure::Maybe),
            "a confirmed message after {end} is gone"
        );
        messages.iter_mut().for_each(|sent| sent.stored = Sure::Durably);
        self.model.removed_before(index, queue.first().0 as usize, self.has_been_sound);
    }

    fn audit_records(&mut self, index: usize, queue: &Queue) -> Result<()> {
        let (model, mut reader) = (&mut self.model.queues[index], queue.reader(queue.first()));
        for (sent, offset) in model.messages.iter_mut().zip(0..).skip(model.first) {
            let (record, expected) = (reader.read()?.unwrap(), sent.message());
            assert_eq!(
                (record.offset(), serial_of(&record)),
                (Offset(offset), sent.serial),
                "a stale record is back"
            );
            assert!(record.body() == expected.get_body() && record.key() == expected.get_key());
            assert!(
                sent.id.map_or_else(|| self.model.ids.insert(record.id()), |id| id == record.id()),
                "offset {offset} has the wrong id"
            );
            sent.id = Some(record.id());
        }
        Ok(())
    }

    pub fn audit_group(&mut self, topic: &Topic, queues: &[Progress], group: usize) -> Result<()> {
        let (letters, redriven) = self.audit_letters(queues, group)?;
        let (mut pending, mut condemned) = (0, 0);
        for progress in queues {
            let model = &mut self.model.queues[progress.queue().id().index()];
            let offsets = (model.first as u64..progress.queue().end().0).map(Offset);
            let statuses =
                offsets.map(|offset| progress.status(offset)).collect::<Result<Vec<Status>>>()?;
            audit_statuses(&mut model.messages[model.first..], &statuses, group, &letters);
            condemned +=
                statuses.iter().filter(|status| matches!(status, Status::Condemned { .. })).count()
                    as u64;
            pending += statuses.iter().filter(|status| !status.is_finished()).count() as u64;
        }

        let stats = topic.stats()?;
        let counted =
            stats.groups.iter().find(|counted| counted.name == group.to_string()).unwrap();
        assert_eq!(
            (counted.pending, counted.dead),
            (pending - condemned + redriven, letters.len() as u64 - redriven + condemned)
        );
        for (queue, model) in (0..).zip(&self.model.queues[..self.model.sources]) {
            for (offset, _) in
                (0..).zip(&model.messages).filter(|(_, sent)| sent.groups[group].is_lost)
            {
                let names =
                    |loss: &Loss| loss.queue.0 == queue && loss.offsets.contains(&Offset(offset));
                assert!(counted.losses.iter().any(names), "no loss names offset {offset}");
            }
        }
        let model = &mut self.model.groups[group];
        assert!(
            model.lost.contains(&counted.lost),
            "{} are counted as lost, not {:?}",
            counted.lost,
            model.lost
        );
        assert!(
            counted.lost <= stats.dropped
                && (stats.dropped == 0 || self.plan.topic.get_when_full() == WhenFull::DropOldest)
        );
        (model.exists, model.lost) = (true, counted.lost..=counted.lost);
        Ok(())
    }

    /// Returns the serials of the letters that there are, and how many are redriven.
    fn audit_letters(&mut self, queues: &[Progress], group: usize) -> Result<(BTreeSet<u32>, u64)> {
        let expected = &mut self.model.groups[group].letters;
        let (mut found, mut redriven) = (BTreeSet::new(), 0);
        for progress in queues {
            for (letter, is_redriven) in unfinished_letters(progress)? {
                let serial = serial_of(&letter.record);
                let Some(model) = expected.get_mut(&serial) else {
                    panic!("message {serial} should have no dead letter")
                };
                assert!(found.insert(serial), "message {serial} has two dead letters");
                assert_eq!(
                    *model.is_redriven.get_or_insert(is_redriven),
                    is_redriven,
                    "whether the letter of message {serial} is redriven has changed"
                );
                redriven += u64::from(is_redriven);
            }
        }
        for (serial, letter) in expected {
            assert!(
                letter.exists == Sure::Maybe || found.contains(serial),
                "the dead letter of message {serial} is gone"
            );
        }
        Ok((found, redriven))
    }
}

fn audit_statuses(
    messages: &mut [Sent],
    statuses: &[Status],
    group: usize,
    letters: &BTreeSet<u32>,
) {
    let mut oldest_unfinished: BTreeMap<u8, u32> = BTreeMap::new();
    for (sent, status) in messages.iter_mut().zip(statuses) {
        let (serial, handling) = (sent.serial, &mut sent.groups[group]);
        if status.is_finished() {
            assert!(
                handling.finished > Sure::No,
                "message {serial} is skipped: stale status claims it"
            );
            assert!(
                !handling.needs_letter || letters.contains(&serial),
                "message {serial} is dead, and has no letter"
            );
            assert_eq!(
                oldest_unfinished.get(&sent.key),
                None,
                "message {serial} is finished before an earlier one of its key"
            );
            // A dead letter stands in for a mark that is not synced yet.
            handling.finished = Sure::Durably;
        } else {
            assert!(
                handling.finished <= Sure::Maybe,
                "message {serial} was finished, and comes again"
            );
            assert!(
                !letters.contains(&serial),
                "message {serial} has a dead letter, and comes again"
            );
            let (failed, failures) = (status.tries().failed, handling.failures);
            assert!(
                failures.may_be(failed),
                "message {serial} has failed {failed} times, not {failures:?}"
            );
            handling.failures = Failures::durably(failed);
            if !handling.may_be_overtaken {
                handling.finished = Sure::No;
                oldest_unfinished.entry(sent.key).or_insert(serial);
            }
        }
    }
}
