//! The sample's second topic, whose segments have been rewritten in every way, and its checks.

use std::time::Duration;

use ferrylog_storage::{
    Durability, Error, Message, Offset, Position, Record, Result, Status, Store, Topic,
    TopicOptions,
};

use super::case::Case;
use super::read::{self, MAX_STEPS};
use super::sample::{GROUP, KEY};

pub(super) const TOPIC: &str = "sealed";
/// The group starts here, so the messages before this stay.
const START: u64 = 2;
/// Each list is a segment's messages, by whether the group leaves them unfinished. That makes a pack
/// that is thinned and compressed, one that is compressed, a hole, and one that is thinned.
const SEGMENTS: [&[bool]; 4] = [
    &[true, false, false, false, true, false, false, false],
    &[true; 3],
    &[false; 2],
    &[false, true, false],
];

fn message(offset: u64) -> Message<'static> {
    let message = Message::new(body(offset)).key(KEY).dedup_id(offset.to_string());
    message.delay(Duration::from_secs(offset % 2 * 60))
}

fn body(offset: u64) -> String {
    format!("{offset:<100}")
}

fn is_unfinished(offset: Offset) -> bool {
    offset.0.checked_sub(START).is_some_and(|at| SEGMENTS.concat().get(at as usize) == Some(&true))
}

pub(super) fn build(store: &Store) -> Result<()> {
    let options = TopicOptions::new().durability(Durability::Interval).keep_for(Duration::ZERO);
    let topic = store.ensure_topic(TOPIC, options)?;
    let send = |count: usize| {
        let queue = &topic.queues()[0];
        queue.append_batch(&Vec::from_iter((queue.end().0..).take(count).map(message)))
    };
    send(START as usize)?;
    topic.ensure_group(GROUP, Position::Latest)?;
    let progress = store.claim_group(TOPIC, GROUP)?.open()?.remove(0);
    for (number, segment) in SEGMENTS.iter().enumerate() {
        for sent in send(segment.len())?.filter(|sent| !is_unfinished(sent.offset)) {
            progress.set_status(sent.offset, Status::Done)?;
        }
        store.ensure_topic(TOPIC, options.compress(number < 2))?;
        topic.compact()?;
    }
    Ok(())
}

/// Reads the topic, and returns the offsets that it gives, and those that it names as damaged.
pub(super) fn read(case: &Case, topic: &Topic) -> Result<(Vec<Offset>, Vec<Offset>)> {
    case.check(topic.stats());
    let check = |record: &Record| {
        read::touch(record);
        let is_original = record.body() == body(record.offset().0).as_bytes();
        assert!(case.is_forged || is_original, "a damaged record was read: {record:?}");
        record.offset()
    };
    let queue = &topic.queues()[0];
    let (mut reader, mut given, mut damaged) = (queue.reader(queue.first()), vec![], vec![]);
    for step in 0.. {
        assert!(step < MAX_STEPS, "reading does not end: {reader:?}");
        match reader.read() {
            Err(Error::Removed { .. }) => {}
            Err(Error::DamagedRecords { offsets, .. }) => {
                reader.seek(offsets.end);
                damaged.extend((offsets.start.0..offsets.end.0).take(MAX_STEPS).map(Offset));
            }
            Ok(None) => break,
            read => given.extend(read?.as_ref().map(check)),
        }
    }
    let found = read::past_damage(topic.find(KEY))?;
    let found = Vec::from_iter(found.iter().map(|found| check(&found.record)));
    assert!(case.is_forged || found == given, "a search finds {found:?}, and not {given:?}");
    Ok((given, damaged))
}

/// Checks that no straggler has gone without a word or passes for done. Then it finishes them all.
pub(super) fn consume(case: &Case, store: &Store, topic: &Topic) -> Result<()> {
    let progress = store.claim_group(topic.name(), GROUP)?.open()?.remove(0);
    let ((given, damaged), losses) = (read(case, topic)?, topic.stats()?.losses);
    let all = (0..START + SEGMENTS.concat().len() as u64).map(Offset);
    for offset in all.filter(|&offset| is_unfinished(offset) && !case.is_forged) {
        let is_lost =
            damaged.contains(&offset) || losses.iter().any(|it| it.offsets.contains(&offset));
        let waits = given.contains(&offset) && progress.status(offset)? == Status::NEW;
        assert!(waits || is_lost, "offset {offset} has gone without a word");
    }
    let (from, _) = (progress.queue().first(), progress.queue().append(message(0))?);
    case.check(progress.survey_delays(from));
    given.into_iter().try_for_each(|offset| progress.set_status(offset, Status::Done))?;
    progress.queue().truncate_before((from + 1).min(progress.queue().end()))?;
    topic.compact()
}
