use std::collections::HashSet;
use std::thread;

use ferrylog::{Durability, Message, Offset, TopicOptions};
use ferrylog_tests::files::{self, FIRST_POSITION, RECORD_HEAD};
use ferrylog_tests::{Fixture, SMALL_SEGMENT, TOPIC, read_all, texts};
use proptest::prelude::*;

#[test]
fn a_message_comes_back_with_all_its_parts() {
    let fixture = Fixture::default();
    let message = Message::new(b"\0\xff").key("clé").tag("paid").header("a", "1").header("a", "");
    let appended = fixture.queue().append(message).unwrap();
    fixture.queue().append(Message::new("").key("")).unwrap();

    let records = read_all(fixture.reopen().queue());
    let [full, empty] = &records[..] else { panic!("{records:?}") };
    assert_eq!((full.id(), full.offset(), full.body()), (appended.id, Offset(0), &b"\0\xff"[..]));
    assert_eq!((full.key(), full.tag(), full.header("a")), (Some("clé"), Some("paid"), Some("1")));
    assert!(full.headers().eq([("a", "1"), ("a", "")]));
    assert_eq!(
        (empty.body(), empty.key(), empty.tag(), empty.headers().count()),
        (&[][..], None, None, 0)
    );
}

#[test]
fn records_may_end_before_at_and_after_the_end_of_a_segment() {
    for (spare, segments) in [(2, 2), (1, 2), (0, 3)] {
        let fixture = Fixture::default();
        let filler = "x".repeat(SMALL_SEGMENT - FIRST_POSITION - 2 * RECORD_HEAD - spare);
        let bodies = [&*filler, "y", &"z".repeat(SMALL_SEGMENT)];
        fixture.send(bodies);
        assert_eq!(texts(fixture.queue()), bodies);
        let fixture = fixture.reopen();
        assert_eq!(texts(fixture.queue()), bodies);
        assert_eq!(files::segments(&fixture.path()).len(), segments);
    }
}

#[test]
fn batches_from_many_threads_are_never_interleaved_or_seen_in_part() {
    for durability in [Durability::Interval, Durability::Sync] {
        let fixture = Fixture::new(TopicOptions::new().durability(durability));
        let queue = fixture.queue();
        thread::scope(|scope| {
            for sender in 0..4 {
                scope.spawn(move || {
                    for round in 0..100 {
                        queue
                            .append_batch(&vec![Message::new(format!("{sender} {round:200}")); 5])
                            .unwrap();
                        assert_eq!(queue.end().0 % 5, 0);
                    }
                });
            }
        });
        let bodies = texts(queue);
        assert!(bodies.chunks(5).all(|batch| batch.iter().all(|body| *body == batch[0])));
        assert_eq!((bodies.len(), bodies.iter().collect::<HashSet<_>>().len()), (2000, 400));
    }
}

#[test]
fn a_deferred_append_to_a_sync_topic_is_readable_once_flushed() {
    let fixture = Fixture::without_flusher();
    fixture.store.ensure_topic(TOPIC, TopicOptions::new().durability(Durability::Sync)).unwrap();
    fixture.queue().append_deferred(Message::new("one")).unwrap();
    assert_eq!(fixture.queue().end(), Offset(0));
    fixture.store.flush().unwrap();
    assert_eq!(texts(fixture.queue()), ["one"]);
}

#[derive(Debug, Clone)]
enum Step {
    Append(Vec<usize>),
    Flush,
    Reopen,
    Kill,
    Configure { segment_bytes: usize, sync: bool },
}

fn step() -> impl Strategy<Value = Step> {
    let len = prop_oneof![10 => 0..300usize, 3 => 0..20_000usize, 1 => 0..200_000usize];
    prop_oneof![
        12 => prop::collection::vec(len, 0..6).prop_map(Step::Append),
        1 => Just(Step::Flush),
        1 => Just(Step::Reopen),
        1 => Just(Step::Kill),
        1 => (SMALL_SEGMENT..300_000, any::<bool>())
            .prop_map(|(segment_bytes, sync)| Step::Configure { segment_bytes, sync }),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(60))]

    #[test]
    fn a_log_is_a_list_whatever_is_done_to_it(steps in prop::collection::vec(step(), 1..60)) {
        let (mut fixture, mut expected) = (Fixture::without_flusher(), Vec::new());
        for step in steps {
            match step {
                Step::Append(lens) => {
                    let batch: Vec<_> =
                        lens.iter().map(|&len| Message::new(vec![len as u8; len])).collect();
                    expected.extend(fixture.queue().append_batch(&batch).unwrap().zip(lens));
                }
                Step::Flush => fixture.store.flush().unwrap(),
                Step::Reopen => fixture = fixture.reopen(),
                Step::Kill => fixture = fixture.after_crash(|_| {}),
                Step::Configure { segment_bytes, sync } => {
                    let durability = if sync { Durability::Sync } else { Durability::Interval };
                    let options =
                        TopicOptions::new().segment_bytes(segment_bytes).durability(durability);
                    fixture.store.ensure_topic(TOPIC, options).unwrap();
                }
            }
        }
        assert_eq!(read_all(fixture.queue()).len(), expected.len());
        let mut reader = fixture.queue().reader(Offset(0));
        for &(appended, len) in expected.iter().rev() {
            reader.seek(appended.offset);
            let record = reader.read().unwrap().unwrap();
            assert_eq!((record.id(), record.body()), (appended.id, &*vec![len as u8; len]));
        }
        let bytes: usize = expected.iter().map(|(_, len)| RECORD_HEAD + len).sum();
        assert_eq!(fixture.topic.stats().unwrap().bytes, bytes as u64);
    }
}
