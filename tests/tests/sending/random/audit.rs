//! Holds what the brokers stored against what the senders were told.

use std::collections::BTreeMap;

use ferrylog::{Error, QueueId, Record};

use super::cluster::Logs;
use super::sender::Sent;
use crate::rig::FILLER;

/// One stored copy of a send.
#[derive(Debug)]
struct Stored<'a> {
    queue: (&'a str, QueueId),
    records: &'a [Record],
}

/// By thread and number.
type Copies<'a> = BTreeMap<(usize, usize), Vec<Stored<'a>>>;

pub fn check(sends: &[Sent], logs: &Logs, max_copies: usize) {
    let copies = find_whole_copies(sends, logs);
    let copies_of = |sent: &Sent| copies.get(&(sent.thread, sent.number)).map_or(&[][..], |c| c);
    let mut latest_of_key = BTreeMap::new();
    for sent in sends {
        let copies = copies_of(sent);
        assert!(copies.len() <= max_copies, "{} copies of {sent:?}", copies.len());
        check_result(sent, copies);

        let (Some(key), Some(first)) = (sent.key, copies.first()) else { continue };
        assert!(copies.iter().all(|copy| copy.queue == first.queue), "{sent:?} has moved");
        let place = (first.queue, first.records[0].offset(), sent);
        if let Some((queue, offset, earlier)) = latest_of_key.insert((sent.thread, key), place) {
            assert!(queue == place.0 && offset < place.1, "{sent:?} has passed {earlier:?}");
        }
    }
}

fn check_result(sent: &Sent, copies: &[Stored<'_>]) {
    match &sent.result {
        None | Some(Err(Error::OutcomeUnknown { .. })) => {}
        Some(Err(_)) => assert!(copies.is_empty(), "{sent:?} is stored"),
        Some(Ok(receipts)) => {
            let told = Vec::from_iter(
                receipts.iter().map(|it| ((it.broker.to_string(), it.queue), it.offset, it.id)),
            );
            let is_as_told = |copy: &Stored<'_>| {
                let queue = (copy.queue.0.to_owned(), copy.queue.1);
                told.iter()
                    .cloned()
                    .eq(copy.records.iter().map(|it| (queue.clone(), it.offset(), it.id())))
            };
            assert!(copies.iter().any(is_as_told), "{sent:?} is not where it was said to be");
        }
    }
}

fn find_whole_copies<'a>(sends: &[Sent], logs: &'a Logs) -> Copies<'a> {
    let by_id = BTreeMap::from_iter(sends.iter().map(|sent| ((sent.thread, sent.number), sent)));
    let mut copies = Copies::new();
    for (&queue, log) in logs {
        let mut rest = &log[..];
        while let Some(first) = rest.first() {
            let Some((thread, number, _)) = label(first) else {
                rest = &rest[1..];
                continue;
            };
            let sent = by_id[&(thread, number)];
            let records = rest.split_off(..sent.parts.min(rest.len())).unwrap();
            let whole = (0..sent.parts).map(|part| Some((thread, number, part)));
            assert!(records.iter().map(label).eq(whole), "a {:?} is torn: {sent:?}", sent.form);
            copies.entry((thread, number)).or_default().push(Stored { queue, records });
        }
    }
    copies
}

/// Its thread, number and part, unless it is filler.
fn label(record: &Record) -> Option<(usize, usize, usize)> {
    let text = str::from_utf8(record.body()).unwrap();
    let mut numbers = text.split_whitespace().take_while(|&word| word != FILLER);
    let mut next = || numbers.next().map(|word| word.parse().unwrap());
    Some((next()?, next()?, next()?))
}
