//! Reading messages and dead letters a part at a time.

use std::thread;

use ferrylog::{Failure, Message, Offset, QueueId};
use ferrylog_net::api::{Fail, Growth, LetterFilter, LetterQuery, ReadQuery, Start};
use ferrylog_net::{Access, Code, HttpOptions};
use ferrylog_tests::{GROUP, TOPIC, unsynced, until};

use crate::Served;

#[test]
fn large_messages_end_a_page_and_a_receive_early() {
    let served = Served::new();
    for _ in 0..5 {
        served.fixture.queue().append(Message::new(vec![0xff; 3 << 20])).unwrap();
    }
    let mut query = ReadQuery::default();
    for (messages, next) in [(2, 2), (2, 4), (1, 5), (0, 5)] {
        let page = served.client.read(TOPIC, QueueId(0), &query).unwrap();
        assert_eq!((page.messages.len(), page.next.0, page.end.0), (messages, next, 5));
        assert_eq!(served.available().len(), messages);
        query.from = Some(Start::Offset(page.next));
    }
}

#[test]
fn a_page_of_one_key_goes_past_any_number_of_other_messages() {
    let served = Served::new();
    let (queue, others) = (served.fixture.queue(), vec![Message::new("").key("other"); 60_000]);
    for _ in 0..3 {
        queue.append(Message::new("").key("k")).unwrap();
        queue.append_batch(&others).unwrap();
    }
    let mut query = ReadQuery::default();
    (query.key, query.from) = (Some("k".into()), Some(Start::Offset(Offset(1))));
    // The tables are built in the background.
    until(|| served.client.read(TOPIC, QueueId(0), &query).unwrap().next == queue.end());
    query.limit = Some(1);
    for expected in [&[60_001][..], &[120_002], &[]] {
        let page = served.client.read(TOPIC, QueueId(0), &query).unwrap();
        assert_eq!(Vec::from_iter(page.messages.iter().map(|it| it.record.offset().0)), expected);
        query.from = Some(Start::Offset(page.next));
    }
}

#[test]
fn a_message_is_got_by_its_id() {
    let served = Served::with(unsynced().queues(2), HttpOptions::new());
    let id = served.fixture.topic.queues()[1].append(Message::new("m")).unwrap().id;
    let message = served.client.message(TOPIC, id).unwrap();
    assert_eq!(
        (message.record.id(), message.record.body(), message.queue),
        (id, &b"m"[..], QueueId(1))
    );
    let refusal = served.client.message(TOPIC, "0".repeat(32).parse().unwrap()).unwrap_err();
    assert_eq!(refusal.code(), Code::MessageNotFound);
}

#[test]
fn a_wait_for_growth_ends_with_a_message_in_any_queue() {
    let served = Served::with(unsynced().queues(3), HttpOptions::new());
    let mut growth = Growth::default();
    (growth.total, growth.wait_ms) = (Some(0), Some(60_000));
    let queues = thread::scope(|scope| {
        let reader = scope.spawn(|| served.client.queues(TOPIC, &growth).unwrap());
        served.fixture.topic.queues()[2].append(Message::new("m")).unwrap();
        reader.join().unwrap()
    });
    assert_eq!(Vec::from_iter(queues.iter().map(|queue| queue.end.0)), [0, 0, 1]);
}

#[test]
fn pages_of_any_size_give_each_dead_letter_once() {
    let served = Served::with(unsynced().queues(3), HttpOptions::new());
    served.fixture.send((0..20).map(|number| format!("{number}:m")));
    let leases = Vec::from_iter(served.available().iter().map(|message| message.lease));
    served.client.fail(TOPIC, GROUP, &Fail::new(leases, &Failure::reject("no"))).unwrap();
    let list = |limit: usize| {
        let (mut query, mut ids) = (LetterQuery::default(), Vec::new());
        query.limit = Some(limit);
        loop {
            let page = served.client.dead_letters(TOPIC, GROUP, &query).unwrap();
            assert!(page.letters.len() <= limit);
            ids.extend(page.letters.iter().map(|letter| letter.record.id()));
            query.from = page.next;
            if query.from.is_none() {
                return ids;
            }
        }
    };
    let all = list(100);
    assert_eq!((all.len(), list(1), list(7)), (20, all.clone(), all.clone()));

    let mut filter = LetterFilter::default();
    filter.ids = Some(all[..2].to_vec());
    assert_eq!(served.client.purge(TOPIC, GROUP, &filter).unwrap().letters, 2);
    filter.ids = Some(all[1..3].to_vec());
    let refusal = served.client.redrive(TOPIC, GROUP, &filter).unwrap_err();
    assert_eq!((refusal.code(), list(3)), (Code::LetterNotFound, all[2..].to_vec()));
}
