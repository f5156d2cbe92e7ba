//! This module remembers what the sample held before it was edited, and checks what is read against
//! that.

use std::collections::{BTreeMap, BTreeSet};

use ferrylog_storage::{
    DeadLetter, Found, LossCause, Offset, Progress, Queue, Record, Result, Stage, Status,
    TopicStats,
};

use super::sample;

#[derive(Default)]
pub(super) struct Original {
    records: BTreeMap<Offset, Record>,
    unfinished: BTreeMap<Offset, Status>,
    /// The store makes dead letters of these by itself, with a verdict of its own.
    given_up: BTreeSet<Offset>,
    /// The end is known only if the store was closed. Otherwise damage to its last records may pass
    /// for a torn tail.
    durable_end: Option<Offset>,
}

impl Original {
    pub fn of(progress: &Progress, is_closed: bool) -> Result<Self> {
        let queue = progress.queue();
        let mut original = Self { durable_end: is_closed.then(|| queue.end()), ..Self::default() };
        let mut reader = queue.reader(queue.first());
        while let Some(record) = reader.read()? {
            let offset = record.offset();
            match progress.status(offset)? {
                Status::Done | Status::Dead => {}
                Status::Condemned { .. } => drop(original.given_up.insert(offset)),
                status => drop(original.unfinished.insert(offset, status)),
            }
            original.records.insert(offset, record);
        }
        Ok(original)
    }

    pub fn check_end(&self, queue: &Queue) {
        let end = queue.end();
        assert_eq!(end, self.durable_end.unwrap_or(end), "damage passed for a torn tail");
    }

    pub fn check_record(&self, record: &Record) {
        let original = self.check_message(record, record.offset());
        assert_eq!(record.due(), original.due(), "a damaged record was read");
    }

    pub fn check_letter(&self, letter: &DeadLetter) {
        let offset = letter.record.offset();
        self.check_message(&letter.record, offset);
        if !self.given_up.contains(&offset) {
            assert_eq!(letter.verdict, sample::verdict(offset), "a damaged verdict was read");
        }
    }

    /// What was unfinished and is still there must not pass for done.
    pub fn check_found(&self, found: &Found) {
        self.check_record(&found.record);
        let is_done = found.groups.iter().any(|(_, stage)| *stage == Stage::Done);
        let offset = found.record.offset();
        assert!(!(is_done && self.unfinished.contains_key(&offset)), "{found:?} is not done");
    }

    fn check_message(&self, record: &Record, offset: Offset) -> &Record {
        let original = self.records.get(&offset).expect("a record was read where none was sent");
        let [read, sent] = [record, original].map(|record| {
            (
                record.id(),
                record.timestamp(),
                record.body(),
                record.key(),
                record.tag(),
                Vec::from_iter(record.headers()),
            )
        });
        assert!(read == sent, "a damaged record was read: {record:?}, and not {original:?}");
        original
    }

    pub fn check_status(&self, progress: &Progress, stats: &TopicStats) -> Result<()> {
        let losses = stats.groups.iter().flat_map(|group| &group.losses);
        let losses = losses.filter(|loss| loss.cause != LossCause::DamagedDeadLetters);
        for (&offset, &was) in self.unfinished.range(..progress.queue().end()) {
            let is_lost = losses.clone().any(|loss| loss.offsets.contains(&offset));
            let status = progress.status(offset)?;
            let is_true = is_lost || [was, Status::NEW].contains(&status);
            assert!(is_true, "offset {offset} was {was:?}, and reads as {status:?}");
        }
        Ok(())
    }
}
