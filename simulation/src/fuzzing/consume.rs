//! This module works through a topic as its owner: it finishes what is there, and sends more.

use ferrylog_storage::{
    Message, Offset, Position, Progress, Result, Status, Store, Topic, WhenFull,
};

use super::case::Case;
use super::read;
use super::sample::{self, GROUP, SESSIONS, TRIES};

pub(super) fn topic(case: &Case, store: &Store, topic: &Topic) -> Result<()> {
    // A forged timeout is valid, and may last for centuries.
    if let WhenFull::Block(_) = topic.options().get_when_full() {
        store.ensure_topic(topic.name(), topic.options().when_full(WhenFull::Reject))?;
    }
    for progress in store.claim_group(topic.name(), GROUP)?.open()? {
        let queue = progress.queue();
        let records = read::records(case, queue, |offsets| progress.record_damage(offsets))?;
        if let Some(original) = case.original() {
            original.check_status(&progress, &topic.stats()?)?;
        }
        case.check(redrive_and_fail_again(case, &progress));
        case.check(remove_letters(case, &progress));
        case.check(send_and_give_up(case, &progress));
        for record in records {
            let offset = record.offset();
            match progress.status(offset)? {
                Status::Retry(_, due) => {
                    std::hint::black_box(due.remaining(sample::time(SESSIONS)));
                    case.check(progress.bury(&record, &sample::verdict(offset)));
                }
                Status::Condemned { .. } => {}
                _ => progress.set_status(offset, Status::Done)?,
            }
        }
        progress.pending_before(queue.end())?;
    }
    case.check(seek(case, store, topic));
    // A small limit gives the store something to reclaim.
    store.ensure_topic(topic.name(), topic.options().keep_bytes(20 << 10)).map(drop)
}

/// Redrives every dead letter, and makes it a dead letter again.
fn redrive_and_fail_again(case: &Case, progress: &Progress) -> Result<()> {
    let mut letters = Vec::new();
    progress.redrive(|letter| {
        letters.push(letter.clone());
        true
    })?;
    for letter in letters {
        case.original().inspect(|original| original.check_letter(&letter));
        letter
            .copy
            .map_or(Ok(()), |copy| progress.replace_letter(copy, &letter.verdict).map(drop))?;
    }
    Ok(())
}

/// Seeks to a time. Every message that can be read from there on must be new.
fn seek(case: &Case, store: &Store, topic: &Topic) -> Result<()> {
    let (group, time) = (topic.group(GROUP)?, sample::time(2));
    group.seek(Position::Time(time))?;
    let queues = store.claim_group(topic.name(), GROUP)?.open()?;
    for progress in queues.iter().filter(|_| !case.is_forged) {
        let queue = progress.queue();
        let from = queue.offset_at(time)?;
        for offset in (from.0..queue.end().0).map(Offset) {
            let is_new = progress.status(offset)? == Status::NEW;
            assert!(is_new || !read::is_readable(queue, offset)?, "a seek skips offset {offset}");
        }
    }
    group.purge(|_| true).map(drop)
}

fn remove_letters(case: &Case, progress: &Progress) -> Result<()> {
    progress.each_holder(read::touch)?;
    for letter in progress.dead_letters() {
        let letter = letter?;
        case.original().inspect(|original| original.check_letter(&letter));
        letter.copy.map_or(Ok(()), |copy| progress.remove_letter(copy))?;
    }
    Ok(())
}

/// Sends a message and gives up on it. The message lands beyond any offsets that a file claims, and
/// the store must find it to make it a dead letter.
fn send_and_give_up(case: &Case, progress: &Progress) -> Result<()> {
    let sent = progress.queue().append(Message::new("!"))?;
    let read = progress.queue().reader(sent.offset).read();
    let is_there = matches!(&read, Ok(Some(record)) if record.id() == sent.id);
    // A forged index or watermark can lead a seek astray.
    assert!(is_there || case.is_forged, "{sent:?} reads back as {read:?}");
    let status = progress.status(sent.offset)?;
    assert!(status == Status::NEW || case.is_forged, "{sent:?} starts as {status:?}");
    progress.set_status(sent.offset, Status::Condemned { tries: TRIES, holds: false })
}
