//! Holds a store that has just been opened to the model, and settles what was uncertain.

use std::collections::{BTreeMap, BTreeSet};

use ferrylog::{Error, Loss, Offset, Queue, Record, Result, Topic, TopicStats, WhenFull};
use ferrylog_storage::{Progress, Status};

use crate::letters::unfinished_letters;
use crate::model::{Failures, Handling, Sent, Sure};
use crate::plan::Trouble;
use crate::run::{Open, Run};
use crate::steps::KEYS;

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
        self.coverage.look(&self.disk.files(), &self.path);
        for (index, queue) in open.queues().enumerate() {
            self.audit_records(index, queue, Sure::Durably)?;
            self.coverage.note_opening(index);
        }
        // A script would take twice as many steps.
        if self.trouble == Trouble::AtRandom { self.audit_search(&open.topic) } else { Ok(()) }
    }

    /// A search finds just those messages of a key that are kept, whatever tables there are.
    pub fn audit_search(&mut self, topic: &Topic) -> Result<()> {
        let (key, mut expected) = (self.random.u8(..KEYS), Vec::new());
        for (queue, model) in topic.queues().iter().zip(&self.model.queues) {
            let readable = &model.messages[model.first..queue.end().0 as usize];
            let kept = readable.iter().filter(|sent| sent.key == key && sent.removed == Sure::No);
            expected.extend(kept.map(|sent| sent.serial));
        }
        let found = topic.find(&key.to_string()).map(|found| Ok(serial_of(&found?.record)));
        let mut found = found.collect::<Result<Vec<u32>>>()?;
        [&mut found, &mut expected].into_iter().for_each(|serials| serials.sort_unstable());
        assert_eq!(found, expected, "a search for key {key} is wrong");
        Ok(())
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
        self.follow_start(index, queue.first());
        self.model.queues[index].truncated = 0;
    }

    /// Reads all of a queue. What it lacks is removed, as surely as this.
    pub fn audit_records(&mut self, index: usize, queue: &Queue, sure: Sure) -> Result<()> {
        let mut next = self.model.queues[index].first.max(queue.first().0 as usize);
        let (mut reader, mut notices, mut has_holes) =
            (queue.reader(Offset(next as u64)), 0, false);
        loop {
            let record = match reader.read() {
                Err(Error::Removed { .. }) => {
                    notices += 1;
                    continue;
                }
                read => read?,
            };
            let offset = record.as_ref().map_or(queue.end(), Record::offset).0 as usize;
            assert!(record.is_none() || next <= offset, "offset {offset} is out of order");
            (next..offset).for_each(|missing| self.note_missing(index, missing, sure));
            (has_holes, next) = (has_holes || next < offset, offset + 1);
            let Some(record) = record else { break };
            self.audit_record(index, &record);
        }
        assert_eq!(notices, u32::from(has_holes), "a reader is told of holes once");
        Ok(())
    }

    fn audit_record(&mut self, index: usize, record: &Record) {
        let offset = record.offset();
        let sent = &mut self.model.queues[index].messages[offset.0 as usize];
        assert_eq!(serial_of(record), sent.serial, "a stale record is back at offset {offset}");
        let expected = sent.message();
        assert!(record.body() == expected.get_body() && record.key() == expected.get_key());
        assert!(
            sent.id.map_or_else(|| self.model.ids.insert(record.id()), |id| id == record.id()),
            "offset {offset} has the wrong id"
        );
        sent.id = Some(record.id());
        assert!(sent.removed <= Sure::Maybe, "offset {offset} was removed, and is back");
        if std::mem::take(&mut sent.removed) == Sure::Maybe {
            // The power has undone a rewrite whose sync had failed.
            let undo = |it: &mut Handling| (it.finished, it.may_be_overtaken) = (Sure::Maybe, true);
            sent.groups.iter_mut().filter(|it| it.is_passed_over).for_each(undo);
        }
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
        if self.is_faulty && stats.messages != self.count_kept(&stats) {
            // A drop that has failed can hide a rewrite of its segment from a copy of the disk.
            for (index, queue) in topic.queues().iter().enumerate() {
                self.audit_records(index, queue, Sure::UnlessPowerFails)?;
            }
        }
        assert_eq!(stats.messages, self.count_kept(&stats));
        assert!(stats.reclaimable_bytes <= stats.file_bytes, "{stats:?}");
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
        let may_drop =
            self.model.was_truncated || self.plan.topic.get_when_full() == WhenFull::DropOldest;
        assert!(counted.lost <= stats.dropped && (stats.dropped == 0 || may_drop));
        (model.exists, model.lost) = (true, counted.lost..=counted.lost);
        Ok(())
    }

    fn count_kept(&self, stats: &TopicStats) -> u64 {
        let queues = stats.queues.iter().zip(&self.model.queues);
        let readable =
            queues.flat_map(|(it, model)| &model.messages[model.first..it.end.0 as usize]);
        readable.filter(|sent| sent.removed == Sure::No).count() as u64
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
            assert!(
                handling.is_passed_over || !oldest_unfinished.contains_key(&sent.key),
                "message {serial} is finished before an earlier one of its key"
            );
            // A dead letter stands in for a mark that is not synced yet.
            handling.finished = Sure::Durably;
        } else {
            assert_eq!(sent.removed, Sure::No, "message {serial} is removed, and waits");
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
