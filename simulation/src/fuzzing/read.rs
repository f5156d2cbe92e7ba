//! This module reads all that a store has, and changes nothing.

use std::ops::Range;

use ferrylog_storage::{Error, Offset, Queue, Record, Result, Store, Topic};

use super::case::Case;
use super::sample::{self, DEAD_KEY, GROUP, KEY, SESSIONS};
use super::sealed;

/// A loop of this many steps is endless, since the sample has far fewer records.
pub(super) const MAX_STEPS: usize = 1000;

pub(super) fn store(case: &Case, store: &Store) -> Result<()> {
    for topic in store.topics()? {
        if topic.name() == sealed::TOPIC {
            case.check(sealed::read(case, &topic));
            continue;
        }
        case.check(topic.stats());
        case.check(letters(case, &topic));
        case.check(search(case, &topic));
        for queue in topic.queues() {
            for session in [1, 2, SESSIONS] {
                case.check(queue.offset_at(sample::time(session)));
            }
            let records = records(case, queue, |_| Ok(()))?;
            seek_backwards(case, queue, &records)?;
        }
    }
    Ok(())
}

fn letters(case: &Case, topic: &Topic) -> Result<()> {
    for letter in past_damage(topic.group(GROUP)?.dead_letters())? {
        touch(&letter.record);
        case.original().inspect(|original| original.check_letter(&letter));
    }
    Ok(())
}

fn search(case: &Case, topic: &Topic) -> Result<()> {
    for found in past_damage(topic.find(KEY).chain(topic.find(DEAD_KEY)))? {
        case.original().inspect(|original| original.check_found(&found));
    }
    Ok(())
}

pub(super) fn past_damage<T>(items: impl Iterator<Item = Result<T>>) -> Result<Vec<T>> {
    let items: Vec<Result<T>> = items.take(MAX_STEPS).collect();
    assert!(items.len() < MAX_STEPS, "a listing does not end");
    items.into_iter().filter(|item| !matches!(item, Err(Error::DamagedRecords { .. }))).collect()
}

/// Returns every record that can be read, going on past each range that is given to `on_damage`.
pub(super) fn records(
    case: &Case,
    queue: &Queue,
    on_damage: impl Fn(Range<Offset>) -> Result<()>,
) -> Result<Vec<Record>> {
    case.original().inspect(|original| original.check_end(queue));
    let (mut reader, mut records) = (queue.reader(queue.first()), Vec::new());
    for step in 0.. {
        assert!(step < MAX_STEPS, "reading does not end: {reader:?}");
        match reader.read() {
            Ok(None) => break,
            Ok(Some(record)) => {
                touch(&record);
                case.original().inspect(|original| original.check_record(&record));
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

/// Returns whether the queue has an intact record at exactly `offset`.
pub(super) fn is_readable(queue: &Queue, offset: Offset) -> Result<bool> {
    match queue.reader(offset).read() {
        Err(Error::DamagedRecords { .. } | Error::Removed { .. }) => Ok(false),
        read => Ok(read?.is_some_and(|record| record.offset() == offset)),
    }
}

/// Asks for every field, since fields are parsed again when they are asked for.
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

/// Seeks to every record, since only a seek goes by the index.
fn seek_backwards(case: &Case, queue: &Queue, records: &[Record]) -> Result<()> {
    let mut reader = queue.reader(queue.first());
    for record in records.iter().rev() {
        reader.seek(record.offset());
        let found = reader.read()?;
        if let Some(original) = case.original() {
            assert_eq!(found.as_ref().map(Record::offset), Some(record.offset()));
            found.inspect(|found| original.check_record(found));
        }
    }
    Ok(())
}
