//! What the hot paths do not do. These count; they do not time.

use ferrylog::{Message, Offset, Producer, StoreOptions};
use ferrylog_tests::files::RECORD_HEAD;
use ferrylog_tests::{Fixture, TOPIC, unsynced};

const MESSAGES: u64 = 100_000;

fn streamed() -> (Fixture, u64) {
    let fixture = Fixture::with(StoreOptions::new(), unsynced());
    let producer = Producer::new(&fixture.store);
    let sending = allocation_counter::measure(|| {
        for _ in 0..MESSAGES {
            producer.send(TOPIC, Message::new(&[7; 100]).key("k")).unwrap();
        }
    });
    (fixture, sending.count_total)
}

#[test]
fn sending_allocates_only_to_grow() {
    assert!(streamed().1 < MESSAGES / 100);
}

#[test]
fn reading_neither_allocates_nor_copies_for_each_record() {
    let (fixture, _) = streamed();
    let mut reader = fixture.queue().reader(Offset(0));
    let reading = allocation_counter::measure(|| while reader.read().unwrap().is_some() {});
    assert!(reading.count_total < MESSAGES / 100 && reading.bytes_total < MESSAGES);

    // Separate readers get the very same bytes, laid out as in the file.
    let [first, second] =
        [0, 1].map(|offset| fixture.queue().reader(Offset(offset)).read().unwrap().unwrap());
    assert_eq!(
        second.body_bytes().as_ptr().addr() - first.body().as_ptr().addr(),
        100 + RECORD_HEAD + 2
    );
}

#[test]
#[cfg(target_os = "linux")]
fn descriptors_do_not_grow_with_the_number_of_queues() {
    let fixture = Fixture::new(unsynced().queues(300));
    fixture.send(vec!["m"; 900]);
    let open_in_the_store = || {
        let targets = std::fs::read_dir("/proc/self/fd")
            .unwrap()
            .filter_map(|entry| entry.ok()?.path().read_link().ok());
        targets.filter(|target| target.starts_with(fixture.store.path())).count()
    };
    assert!((1..150).contains(&open_in_the_store()));
    fixture.store.close().unwrap();
    assert_eq!(open_in_the_store(), 0);

    let view =
        StoreOptions::new().read_only(true).open(fixture.path()).unwrap().topic(TOPIC).unwrap();
    let mut readers: Vec<_> = view.queues().iter().map(|queue| queue.reader(Offset(0))).collect();
    assert!(readers.iter_mut().all(|reader| reader.read().unwrap().is_some()));
    assert_eq!(open_in_the_store(), 0);
}
