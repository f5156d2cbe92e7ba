//! Transactions over both topics, and holding each to whole or absent.

use std::mem;

use ferrylog::{Error, Message, Offset, Result, WhenFull};
use ferrylog_storage::{Appended, Progress, seams};

use crate::audit::serial_of;
use crate::coverage::Reached;
use crate::model::{Model, Sent, Sure};
use crate::plan::{Shape, Size, Step};
use crate::run::{Open, Run};

/// A transaction that has been written, and is not known to be committed.
#[derive(Debug)]
pub struct Undecided {
    /// The queue and the offset of each message that it has added.
    pub sends: Vec<(usize, usize)>,
    pub completion: Option<Completion>,
}

#[derive(Debug, Clone, Copy)]
pub struct Completion {
    pub group: usize,
    serial: u32,
    of: Completed,
}

#[derive(Debug, Clone, Copy)]
enum Completed {
    /// The last two fields say what the model had before the transaction.
    Message {
        queue: usize,
        offset: usize,
        finished: Sure,
        needs_letter: bool,
    },
    Letter {
        copy: Offset,
        exists: Sure,
    },
}

/// One message that a transaction is given.
enum Addition {
    New(Sent),
    /// It has the dedup id of the message at this offset.
    Repeat(usize),
}

impl Undecided {
    fn begin(self, model: &mut Model) {
        match self.completion {
            Some(Completion { group, of: Completed::Message { queue, offset, .. }, .. }) => {
                let handling = &mut model.queues[queue].messages[offset].groups[group];
                (handling.finished, handling.needs_letter) = (Sure::Maybe, false);
                handling.is_completing = true;
            }
            Some(Completion { group, serial, .. }) => {
                model.removed_letter(group, serial, false);
                model.letter(group, serial).is_completing = true;
            }
            None => {}
        }
        model.undecided.push(self);
    }

    /// From now on it is promised, with the record that it has completed, and all before those.
    pub fn commit(mut self, model: &mut Model) {
        match self.completion {
            Some(Completion { group, of: Completed::Message { queue, offset, .. }, .. }) => {
                model.queues[queue].messages[offset].groups[group].finished = Sure::Durably;
                self.sends.push((queue, offset));
            }
            Some(Completion { group, serial, .. }) => model.removed_letter(group, serial, true),
            None => {}
        }
        for (queue, offset) in self.sends {
            let messages = &mut model.queues[queue].messages[..=offset];
            messages.iter_mut().for_each(|sent| sent.stored = Sure::Durably);
        }
    }

    /// Its sends are absent, so what it was to complete must be unfinished.
    fn abort(self, model: &mut Model) {
        let Some(Completion { group, serial, of }) = self.completion else { return };
        match of {
            Completed::Message { queue, offset, finished, needs_letter } => {
                let handling = &mut model.queues[queue].messages[offset].groups[group];
                (handling.finished, handling.needs_letter) = (finished, needs_letter);
            }
            Completed::Letter { exists, .. } => model.letter(group, serial).exists = exists,
        }
    }

    /// Whether its sends can be read, which must be true of all or none. `None` if it has none.
    fn is_readable(&self, open: &Open) -> Option<bool> {
        let is_readable = |&(queue, offset): &_| Offset(offset as u64) < open.queue(queue).end();
        let first = is_readable(self.sends.first()?);
        assert!(
            self.sends.iter().all(|send| is_readable(send) == first),
            "half of {self:?} is there"
        );
        Some(first)
    }
}

impl Run {
    pub fn forward(
        &mut self,
        open: &Open,
        shape: Shape,
        progress: &Progress,
        group: usize,
    ) -> Result<()> {
        let Some((offset, _)) = self.start_call(Step::Forward(shape), progress, group)? else {
            return Ok(());
        };
        let (queue, offset) = (progress.queue().id().index(), offset.0 as usize);
        let sent = &self.model.queues[queue].messages[offset];
        let (finished, needs_letter) =
            (sent.groups[group].finished, sent.groups[group].needs_letter);
        let (of, serial) =
            (Completed::Message { queue, offset, finished, needs_letter }, sent.serial);
        self.coverage.note_finished(Reached::StragglerForwarded, queue, offset as u64);
        self.transact(open, shape, Some((progress, Completion { group, serial, of })));
        Ok(())
    }

    pub fn forward_letter(
        &mut self,
        open: &Open,
        shape: Shape,
        progress: &Progress,
        group: usize,
    ) -> Result<()> {
        let Some(letter) = self.start_letter(progress, group)? else { return Ok(()) };
        let (serial, copy) = (serial_of(&letter.record), letter.copy.unwrap());
        let of = Completed::Letter { copy, exists: self.model.letter(group, serial).exists };
        self.transact(open, shape, Some((progress, Completion { group, serial, of })));
        Ok(())
    }

    pub fn transact(
        &mut self,
        open: &Open,
        shape: Shape,
        completes: Option<(&Progress, Completion)>,
    ) {
        let is_bare = completes.is_some() && shape.size == Size::Small && self.random.u8(..10) == 0;
        let additions = if is_bare { Vec::new() } else { self.new_additions(shape.size) };
        let (mut transaction, mut ends) = (open.store.transaction(), self.ends());
        for (queue, addition) in &additions {
            // An id is its message's offset, so one that is lost or refused is soon given again.
            let message = match addition {
                Addition::New(sent) if sent.has_dedup_id => {
                    sent.message().dedup_id(ends[*queue].to_string())
                }
                Addition::New(sent) => sent.message(),
                Addition::Repeat(offset) => Message::new("again").dedup_id(offset.to_string()),
            };
            ends[*queue] += usize::from(matches!(addition, Addition::New(_)));
            transaction.append(open.queue(*queue), message);
        }
        if let Some((progress, completion)) = completes {
            match completion.of {
                Completed::Message { offset, .. } => {
                    transaction.complete(progress, Offset(offset as u64))
                }
                Completed::Letter { copy, .. } => transaction.complete_letter(progress, copy),
            };
        }

        // One that is refused leaves the model as it is, so no trace of it may ever be found.
        let written = seams::write_transaction(&transaction);
        match (&written, completes) {
            (Err(Error::TooLarge { .. }), _) if shape.size == Size::Huge => {
                return assert!(self.plan.output.get_max_bytes().is_some());
            }
            // Making room for its sends has dropped the message that it completes.
            (Err(Error::AlreadyFinished { offset, .. }), Some((progress, completion))) => {
                let is_letter = matches!(completion.of, Completed::Letter { .. });
                assert_eq!(self.plan.topic.get_when_full(), WhenFull::DropOldest);
                return assert!(!is_letter && *offset < progress.queue().first());
            }
            _ => {}
        }
        let Some((places, commit)) = self.expect(written) else { return };
        assert_eq!(places.len(), additions.len());
        let sends = additions.into_iter().zip(places).filter_map(|(it, place)| self.add(it, place));
        let (sends, completion) = (sends.collect(), completes.map(|(_, completion)| completion));
        Undecided { sends, completion }.begin(&mut self.model);
        if shape.is_awaited && self.expect(seams::lead_commit(&open.store, &commit)).is_some() {
            self.confirm_transactions(open, completion);
        }
    }

    /// The first goes to the output topic and has the size, and the second to the first topic.
    fn new_additions(&mut self, size: Size) -> Vec<(usize, Addition)> {
        let (sources, all) = (self.model.sources, self.model.queues.len());
        let mut additions: Vec<(usize, Addition)> = Vec::new();
        for index in 0..self.random.usize(2..5) {
            let (queue, len) = match (index, size) {
                // A few of these fill the cap.
                (0, Size::Rolling) if self.plan.output.get_max_bytes().is_some() => {
                    (sources, Some(170_000))
                }
                (0, Size::Rolling) => (sources, Some(33_000)),
                (0, Size::Huge) => (sources, Some(270_000)),
                (0, Size::Small) => (self.random.usize(sources..all), None),
                (1, _) => (self.random.usize(..sources), None),
                _ => (self.random.usize(..all), None),
            };
            let has_dedup_id = queue >= sources && self.random.bool();
            let repeated = self.model.queues[queue].messages.iter().rposition(|it| it.has_dedup_id);
            let addition = match repeated.filter(|_| len.is_none() && self.random.u8(..4) == 0) {
                Some(offset) => Addition::Repeat(offset),
                None => Addition::New(Sent { has_dedup_id, ..self.new_message(queue, len, true) }),
            };
            additions.push((queue, addition));
        }
        additions
    }

    fn ends(&self) -> Vec<usize> {
        self.model.queues.iter().map(|queue| queue.messages.len()).collect()
    }

    /// Checks a message's place, and returns that unless the message is a repeat.
    fn add(
        &mut self,
        (queue, addition): (usize, Addition),
        place: Appended,
    ) -> Option<(usize, usize)> {
        let messages = &mut self.model.queues[queue].messages;
        match addition {
            Addition::Repeat(offset) => {
                assert_eq!((place.duplicate, Some(place.id)), (true, messages[offset].id));
                None
            }
            Addition::New(sent) => {
                assert_eq!((place.duplicate, place.offset), (false, Offset(messages.len() as u64)));
                assert!(self.model.ids.insert(place.id), "the id {} was given out twice", place.id);
                messages.push(Sent { id: Some(place.id), ..sent });
                Some((queue, messages.len() - 1))
            }
        }
    }

    /// A commit has every transaction that was written before it, and the earlier changes to the
    /// status of a message that it completes.
    fn confirm_transactions(&mut self, open: &Open, completion: Option<Completion>) {
        for transaction in mem::take(&mut self.model.undecided) {
            assert_ne!(
                transaction.is_readable(open),
                Some(false),
                "{transaction:?} is not readable"
            );
            transaction.commit(&mut self.model);
        }
        if let Some(Completion { group, of: Completed::Message { queue, .. }, .. }) = completion {
            self.model.queues[queue]
                .messages
                .iter_mut()
                .for_each(|sent| sent.groups[group].synced());
        }
    }

    /// Whatever can be read of a transaction is promised.
    pub fn follow_transactions(&mut self, open: &Open) {
        for transaction in mem::take(&mut self.model.undecided) {
            match transaction.is_readable(open) {
                Some(true) => transaction.commit(&mut self.model),
                _ => self.model.undecided.push(transaction),
            }
        }
    }

    /// Settles each transaction by its sends. The audits that follow hold the rest of it to that.
    pub fn audit_transactions(&mut self, open: &Open) {
        self.follow_transactions(open);
        let undecided = mem::take(&mut self.model.undecided).into_iter();
        undecided.filter(|it| !it.sends.is_empty()).for_each(|it| it.abort(&mut self.model));
    }
}
