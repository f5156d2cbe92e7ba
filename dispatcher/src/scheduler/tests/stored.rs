//! What survives a restart, in memory, and what a power cut makes of it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::SystemTime;

use fastrand::Rng;
use ferrylog_storage::internals::GroupEvents;
use ferrylog_storage::{Loss, LossCause, Message, Offset, QueueId, Record, Status, Tries};

use crate::scheduler::backlog::Place;

/// A message, or a dead letter.
#[derive(Debug, Clone, Copy)]
pub struct Entry {
    pub place: Place,
    /// Where the message is in its queue.
    pub origin: Place,
    pub key: Option<&'static str>,
    pub body_len: usize,
    pub sent: SystemTime,
    pub due: Option<SystemTime>,
    pub is_delayed_by_duration: bool,
    pub is_filtered_out: bool,
    pub status: Status,
    /// Whether a letter holds its key.
    pub holds: bool,
}

impl Entry {
    pub fn is_holder(&self) -> bool {
        match self.status {
            Status::Condemned { holds, .. } => holds,
            status => self.holds && !status.is_finished(),
        }
    }

    pub fn is_standing(&self) -> bool {
        matches!(self.status, Status::Condemned { .. })
            || (self.place.is_letter && self.status == Status::NEW)
    }
}

#[derive(Default)]
pub struct Stored {
    pub queues: Vec<Vec<Entry>>,
    pub letters: Vec<Vec<Entry>>,
    pub loses_links: bool,
    /// Each queue can be surveyed up to this offset.
    pub tables_end: Offset,
    pub lost: BTreeSet<Place>,
    pub cut_links: BTreeSet<Place>,
    pub changes: Vec<(QueueId, GroupEvents)>,
    pub reads: u64,
    /// Each entry that has been read, as it was then. Its record has the index for a tag.
    snapshots: Vec<Entry>,
    /// The writes since the last sync, with what each replaced.
    unsynced: Vec<(Place, Status, Status)>,
}

impl Stored {
    pub fn new(queues: usize) -> Self {
        Self {
            queues: vec![Vec::new(); queues],
            letters: vec![Vec::new(); queues],
            ..Self::default()
        }
    }

    pub fn entry(&mut self, place: Place) -> &mut Entry {
        let log = if place.is_letter { &mut self.letters } else { &mut self.queues };
        &mut log[place.queue.index()][place.offset.0 as usize]
    }

    /// Makes the record that a store would give for the entry.
    pub fn record_of(&mut self, entry: Entry) -> Record {
        let body = vec![0; entry.body_len];
        let message = Message::new(&body).key(entry.key.unwrap_or(""));
        let message = match entry.due {
            Some(due) if entry.is_delayed_by_duration => {
                message.delay(due.duration_since(entry.sent).unwrap())
            }
            Some(due) => message.delay_until(due),
            None => message,
        };
        let message = message.tag(self.snapshots.len().to_string());
        self.snapshots.push(entry);
        let id = format!("{:032x}", entry.origin.offset.0).parse().unwrap();
        Record::copy_of(&message, id, entry.sent).unwrap()
    }

    /// Returns the entry as it was when this record was made of it.
    pub fn entry_of(&self, record: &Record) -> Entry {
        self.snapshots[record.tag().unwrap().parse::<usize>().unwrap()]
    }

    /// The messages of a queue, and then its letters.
    pub fn all_of(&self, queue: QueueId) -> impl Iterator<Item = &Entry> {
        self.queues[queue.index()].iter().chain(&self.letters[queue.index()])
    }

    pub fn all(&self) -> impl Iterator<Item = &Entry> {
        self.queues.iter().chain(&self.letters).flatten()
    }

    /// Does nothing to what is finished.
    pub fn set(&mut self, place: Place, status: Status) {
        let old = self.entry(place).status;
        if !old.is_finished() {
            self.entry(place).status = status;
            self.unsynced.push((place, old, status));
        }
    }

    pub fn sync(&mut self) {
        self.unsynced.clear();
    }

    /// Each word is left with any value that it has had since the last sync. Recovery then keeps
    /// the completions up to some point, and none after it.
    pub fn cut_power(&mut self, random: &mut Rng) {
        let kept_before: Vec<usize> =
            self.queues.iter().map(|_| random.usize(..=self.unsynced.len())).collect();
        let mut values: BTreeMap<Place, Vec<Status>> = BTreeMap::new();
        for (index, (place, old, new)) in self.unsynced.drain(..).enumerate() {
            let values = values.entry(place).or_insert(vec![old]);
            match new {
                Status::Done if index >= kept_before[place.queue.index()] => {
                    values.push(Status::NEW)
                }
                Status::Done | Status::Dead => *values = vec![new],
                _ => values.push(new),
            }
        }
        for (place, values) in values {
            if !self.lost.contains(&place) {
                self.entry(place).status = values[random.usize(..values.len())];
            }
        }
    }

    /// Loses messages, as a cap or damage would.
    pub fn lose(&mut self, queue: QueueId, offsets: Range<usize>) {
        for entry in &mut self.queues[queue.index()][offsets.clone()] {
            self.lost.insert(entry.place);
            if let Status::Waiting { next: Some(offset), .. } = entry.status
                && offsets.start == 0
                && offset.0 >= offsets.end as u64
            {
                self.cut_links.insert(Place::new(queue, offset));
            }
            if !entry.status.is_finished() {
                entry.status = Status::Done;
                let offsets = entry.place.offset..entry.place.offset + 1;
                let mut changes = GroupEvents::default();
                changes.losses.push(Loss::new(queue, offsets, 1, LossCause::Dropped));
                self.changes.push((queue, changes));
            }
        }
    }

    /// Returns the letter's offset, unless there is no room for one or its source is gone.
    pub fn write_letter(&mut self, source: Place, holds: bool, has_room: bool) -> Option<Offset> {
        self.sync();
        let entry = *self.entry(source);
        if !has_room || entry.status.is_finished() {
            return None;
        }
        let letters = &mut self.letters[source.queue.index()];
        let place = Place::letter(source.queue, Offset(letters.len() as u64));
        letters.push(Entry { place, status: Status::NEW, holds, due: None, ..entry });
        self.set(source, Status::Dead);
        Some(place.offset)
    }

    pub fn redrive(&mut self, letter: Place) {
        self.entry(letter).holds = self.entry(letter).is_holder();
        self.set(letter, Status::Redriven(Tries::default()));
        // The range of a real one can take in other letters too.
        self.announce(letter.queue, Some(Offset(0)..letter.offset + 1), Vec::new());
    }

    pub fn purge(&mut self, place: Place) {
        let freed = Vec::from_iter(
            self.entry(place).is_holder().then_some(self.entry(place).origin.offset),
        );
        self.set(place, Status::Dead);
        self.announce(place.queue, None, freed);
    }

    fn announce(&mut self, queue: QueueId, redriven: Option<Range<Offset>>, freed: Vec<Offset>) {
        self.sync();
        let mut changes = GroupEvents::default();
        (changes.redriven, changes.freed) = (redriven, freed);
        self.changes.push((queue, changes));
    }
}
