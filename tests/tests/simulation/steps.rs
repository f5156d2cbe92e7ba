//! What a run does to its store, as senders and a dispatcher would.

use std::path::Path;

use ferrylog::{Durability, Error, Offset};
use ferrylog_simulation::step_background;
use ferrylog_storage::{Progress, seams};
use ferrylog_tests::TOPIC;

use crate::model::{Handling, Sent, Sure};
use crate::plan::Step;
use crate::run::{Open, Run};

/// They are few, so that a record often takes the very place of a lost one.
const LENGTHS: [usize; 6] = [8, 8, 486, 486, 486, 9000];
pub const KEYS: u8 = 4;

impl Run {
    pub fn take(&mut self, step: Step, open: &mut Open) {
        let queue = self.random.usize(..self.model.sources);
        match step {
            Step::Send if self.random.u8(..6) == 0 => {
                let output = self.random.usize(self.model.sources..self.model.queues.len());
                self.send(open, output, None);
            }
            Step::Send => (0..self.random.usize(1..5)).for_each(|_| self.send(open, queue, None)),
            Step::SendMuch => (0..2).for_each(|_| self.send(open, queue, Some(25_000))),
            Step::Fill(keys) => {
                let new = |index: usize| {
                    let sent = self.new_message(queue, Some(9000), index == 0);
                    Sent { key: keys.map_or(sent.key, |keys| keys[index]), ..sent }
                };
                let batch = (0..6).map(new).collect();
                self.send_batch(open, queue, batch);
            }
            Step::Compact => drop(self.expect(open.topic.compact())),
            Step::Truncate(offset) => self.truncate(open, queue, offset),
            Step::SwitchCompression => self.switch_compression(open),
            Step::Read => {
                let read = self.audit_records(queue, open.queue(queue), Sure::UnlessPowerFails);
                let searched = read.and_then(|()| self.audit_search(&open.topic));
                self.expect(searched);
            }
            Step::Transact(shape) => self.transact(open, shape, None),
            Step::Checkpoint => drop(self.expect(seams::checkpoint(&open.store))),
            Step::StallCheckpoint => drop(self.expect(self.disk.stall_checkpoint(&open.store))),
            Step::RemakeOutput => self.remake_output(open),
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
            Step::PassTime => self.clock.run_until(self.now().as_secs() + 50 * 3600),
            Step::ArmFault => self.arm_at_random(),
            Step::FillOrFreeDisk => {
                let free_bytes = (!self.is_disk_limited).then(|| self.random.u64(..3) * 20_000);
                self.limit_disk(free_bytes);
            }
            _ if self.plan.groups == 0 => {}
            Step::Seek => self.seek(open),
            Step::RemakeGroup => self.remake_group(open),
            Step::Overtake(_) => {
                for group in 0..self.plan.groups {
                    if let Some(progress) = self.open_group(open, group) {
                        let consumed = self.consume(step, &progress[queue], group);
                        self.expect(consumed);
                    }
                }
            }
            _ => {
                let group = self.random.usize(..self.plan.groups);
                if let Some(progress) = self.open_group(open, group) {
                    let consumed = match step {
                        // Making a dead letter syncs before it finds that there is no room.
                        Step::Condemn => (open.store.flush())
                            .and_then(|()| self.consume(step, &progress[queue], group)),
                        Step::Forward(shape) => self.forward(open, shape, &progress[queue], group),
                        Step::ForwardLetter(shape) => {
                            self.forward_letter(open, shape, &progress[queue], group)
                        }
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
        if self.in_doubt.is_none() {
            self.follow(open);
        }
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
        self.follow_transactions(open);
        for (index, queue) in open.queues().enumerate() {
            self.follow_start(index, queue.first());
            if self.durability_of(index) == Durability::Sync {
                let readable = &mut self.model.queues[index].messages[..queue.end().0 as usize];
                readable.iter_mut().for_each(|sent| sent.stored = Sure::Durably);
            }
        }
        let (dir, mut files) = (self.path.join("topics").join(TOPIC), self.disk.files());
        files.retain(|(path, _)| path.starts_with(&dir));
        self.follow_rewrites(&files);
        self.model.note_time(self.now());
        // A group's own drafts go when it is opened.
        let closed = (0..self.plan.groups).filter(|&group| open.groups[group].is_none());
        let closed = Vec::from_iter(closed.map(|group| dir.join(format!("groups/{group}"))));
        let is_draft = |path: &Path| {
            path.extension().is_some_and(|it| it == "tmp")
                && !closed.iter().any(|group| path.starts_with(group))
                && (self.has_had_no_fault && self.has_been_sound
                    || path.starts_with(dir.join("queues")))
        };
        let draft = files.iter().find(|(path, _)| is_draft(path));
        assert!(self.is_faulty || draft.is_none(), "{draft:?} is left behind");
        if let Some(cap) = self.plan.topic.get_max_bytes().filter(|_| self.has_been_sound) {
            assert!(
                files.iter().map(|(_, size)| size).sum::<u64>() <= cap,
                "over the cap: {files:?}"
            );
        }
    }

    fn durability_of(&self, queue: usize) -> Durability {
        (if queue < self.model.sources { self.plan.topic } else { self.plan.output })
            .get_durability()
    }

    fn send(&mut self, open: &Open, queue: usize, len: Option<usize>) {
        let count =
            if len.is_none() && self.random.u8(..4) == 0 { self.random.usize(2..5) } else { 1 };
        let batch = (0..count).map(|index| self.new_message(queue, len, index == 0)).collect();
        self.send_batch(open, queue, batch);
    }

    fn send_batch(&mut self, open: &Open, queue: usize, mut batch: Vec<Sent>) {
        let messages: Vec<_> = batch.iter().map(Sent::message).collect();
        let (target, is_deferred) =
            (open.queue(queue), batch.len() == 1 && self.random.u8(..4) == 0);
        let was_dead = self.disk.has_crashed();
        let result = if is_deferred {
            target.append_deferred(&messages[0]).map(|sent| vec![sent])
        } else {
            target.append_batch(&messages).map(Vec::from_iter)
        };
        let may_be_stored = matches!(result, Ok(_) | Err(Error::OutcomeUnknown { .. }))
            || self.disk.has_crashed() && !was_dead;
        let is_synced = !is_deferred && self.durability_of(queue) == Durability::Sync;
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

    pub fn new_message(&mut self, queue: usize, len: Option<usize>, starts_batch: bool) -> Sent {
        self.model.serials += 1;
        Sent {
            serial: self.model.serials,
            key: self.random.u8(..KEYS),
            len: len.unwrap_or_else(|| LENGTHS[self.random.usize(..LENGTHS.len())]),
            starts_batch,
            id: None,
            stored: Sure::Maybe,
            removed: Sure::No,
            last_unfinished: self.now(),
            has_dedup_id: false,
            groups: vec![
                Handling::default();
                if queue < self.model.sources { self.plan.groups } else { 0 }
            ],
        }
    }
}
