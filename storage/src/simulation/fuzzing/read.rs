//! Reads all that a store has, as one who only looks.

use std::ops::Range;

use super::sample::{self, DEAD_KEY, GROUP, KEY, SESSIONS};
use super::trial::Trial;
use crate::{Error, Offset, Queue, Record, Result, Store, Topic};

/// Far more than the sample has records.
const MAX_STEPS: usize = 1000;

pub(super) fn store(trial: &Trial, store: &Store) -> Result<()> {
    for topic in store.topics()? {
        trial.judge(topic.stats());
        trial.judge(letters(trial, &topic));
        trial.judge(search(trial, &topic));
        for queue in topic.queues() {
            for session in [1, 2, SESSIONS] {
                trial.judge(queue.offset_at(sample::time(session)));
            }
            let records = records(trial, queue, |_| Ok(()))?;
            seek_backwards(trial, queue, &records)?;
        }
    }
    Ok(())
}

fn letters(trial: &Trial, topic: &Topic) -> Result<()> {
    for letter in past_damage(topic.group(GROUP)?.dead_letters())? {
        touch(&letter.record);
        trial.original().inspect(|original| original.check_letter(&letter));
    }
    Ok(())
}

fn search(trial: &Trial, topic: &Topic) -> Result<()> {
    for found in past_damage(topic.find(KEY).chain(topic.find(DEAD_KEY)))? {
        trial.original().inspect(|original| original.check_found(&found));
    }
    Ok(())
}

fn past_damage<T>(items: impl Iterator<Item = Result<T>>) -> Result<Vec<T>> {
    let items: Vec<Result<T>> = items.take(MAX_STEPS).collect();
    assert!(items.len() < MAX_STEPS, "a listing does not end");
    items.into_iter().filter(|item| !matches!(item, Err(Error::DamagedRecords { .. }))).collect()
}

/// Every record that can be read, going on past each range that is given to `on_damage`.
pub(super) fn records(
    trial: &Trial,
    queue: &Queue,
    on_damage: impl Fn(Range<Offset>) -> Result<()>,
) -> Result<Vec<Record>> {
    trial.original().inspect(|original| original.check_end(queue));
    let (mut reader, mut records) = (queue.reader(queue.first()), Vec::new());
    for step in 0.. {
        assert!(step < MAX_STEPS, "reading does not end: {reader:?}");
        match reader.read() {
            Ok(None) => break,
            Ok(Some(record)) => {
                touch(&record);
                trial.original().inspect(|original| original.check_record(&record));
                records.push(record);
            }
            Err(Error::DamagedRecords { offsets, .. }) => {
                reader.seek(offsets.end);
                on_damage(offsets)?;
            }
            Err(error) => return Err(error),
        }
    }
    Ok(records)
}

/// Fields are parsed again when they are asked for.
pub(super) fn touch(record: &Record) {
    let (id, timestamp, headers) = (record.id(), record.timestamp(), record.headers().count());
    std::hint::black_box((
        id,
        timestamp,
        headers,
        record.key(),
        record.tag(),
        record.due(),
        record.body(),
    ));
}

/// Only a seek goes by the index.
fn seek_backwards(trial: &Trial, queue: &Queue, records: &[Record]) -> Result<()> {
    let mut reader = queue.reader(queue.first());
    for record in records.iter().rev() {
        reader.seek(record.offset());
        let found = reader.read()?;
        if let Some(original) = trial.original() {
            assert_eq!(found.as_ref().map(Record::offset), Some(record.offset()));
            found.inspect(|found| original.check_record(found));
        }
    }
    Ok(())
}
