use std::thread;
use std::time::Duration;

use ferrylog::{Durability, Error, Message, Offset, StoreOptions, TopicOptions};
use ferrylog_tests::{
    Fixture, Inbox, PATIENCE, SMALL_SEGMENT, SetClock, TOPIC, files, read_all, texts,
};

#[test]
fn seeking_works_with_the_index_whole_damaged_or_missing() {
    let (clock, options) = SetClock::with_options();
    let fixture = Fixture::with(options, TopicOptions::new().segment_bytes(SMALL_SEGMENT));
    // Every so often the clock steps back.
    let seconds: Vec<u64> = (0..3000).map(|number| 1000 + number - number / 700 * 300).collect();
    for (number, &second) in seconds.iter().enumerate() {
        clock.set(second);
        fixture.send([format!("{number:100}")]);
    }
    let check = |fixture: &Fixture| {
        for offset in (0..3000).step_by(37) {
            let record = fixture.queue().reader(Offset(offset)).read().unwrap().unwrap();
            assert_eq!(record.body(), format!("{offset:100}").as_bytes());
            let first_so_late =
                seconds.iter().position(|&second| second >= offset + 500).unwrap_or(3000);
            assert_eq!(
                fixture.queue().offset_at(clock.set(offset + 500)).unwrap().0,
                first_so_late as u64
            );
        }
    };
    check(&fixture);
    let fixture = fixture.reopen();
    check(&fixture);
    check(&fixture.after_crash(|dir| {
        let indexes = files::find(dir, &["idx"]);
        files::edit(&indexes[0], |bytes| bytes[30] ^= 1);
        std::fs::remove_file(&indexes[1]).unwrap();
        std::fs::copy(&indexes[3], &indexes[2]).unwrap();
    }));
}

#[test]
fn a_waiting_reader_misses_no_append() {
    for (durability, rounds) in [(Durability::Interval, 20_000), (Durability::Sync, 300)] {
        let (fixture, read) =
            (Fixture::new(TopicOptions::new().durability(durability)), Inbox::default());
        thread::scope(|scope| {
            scope.spawn(|| {
                let mut reader = fixture.queue().reader(Offset(0));
                // No timeout, which would hide a lost wake-up. Closing ends the wait.
                while let Ok(record) = reader.read_timeout(Duration::MAX) {
                    read.put(record.unwrap().offset());
                }
            });
            let _ends_the_reader = CloseOnDrop(&fixture);
            for _ in 0..rounds {
                let appended = fixture.queue().append(Message::new("ping")).unwrap();
                assert_eq!(read.take(), appended.offset);
            }
        });
    }
}

struct CloseOnDrop<'a>(&'a Fixture);

impl Drop for CloseOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store.close().unwrap();
    }
}

#[test]
fn a_wait_ends_with_nothing_at_its_timeout() {
    let fixture = Fixture::default();
    assert!(
        fixture.queue().reader(Offset(0)).read_timeout(Duration::from_millis(1)).unwrap().is_none()
    );
}

#[test]
fn the_flusher_syncs_without_being_asked() {
    let fixture = Fixture::new(TopicOptions::new().durability(Durability::Sync));
    let mut reader = fixture.queue().reader(Offset(0));
    for body in ["one", "two"] {
        fixture.queue().append_deferred(Message::new(body)).unwrap();
        assert_eq!(reader.read_timeout(PATIENCE).unwrap().unwrap().body(), body.as_bytes());
    }
}

#[test]
fn a_read_only_store_sees_what_is_there_and_changes_nothing() {
    let fixture = Fixture::without_flusher();
    let bodies = ["a", "b", "c"].map(|letter| letter.repeat(40_000));
    fixture.send(&bodies);
    let before = files::contents(&fixture.path());

    let view = StoreOptions::new().read_only(true).open(fixture.path()).unwrap();
    let queue = view.topic(TOPIC).unwrap().queues()[0].clone();
    assert!(matches!(queue.append(Message::new("d")), Err(Error::ReadOnly)));
    assert!(matches!(view.ensure_topic("other", TopicOptions::new()), Err(Error::ReadOnly)));
    assert!(matches!(view.claim_group(TOPIC, "billing"), Err(Error::ReadOnly)));
    assert_eq!(texts(&queue), bodies);
    view.close().unwrap();
    assert!(files::contents(&fixture.path()) == before);
}

#[test]
fn a_read_only_store_opens_whole_while_segments_are_being_named() {
    let fixture = Fixture::without_flusher();
    fixture.send(vec!["x".repeat(40_000); 400]);
    thread::scope(|scope| {
        let naming = scope.spawn(|| fixture.store.flush().unwrap());
        while !naming.is_finished() {
            let view = StoreOptions::new().read_only(true).open(fixture.path()).unwrap();
            assert_eq!(read_all(&view.topic(TOPIC).unwrap().queues()[0]).len(), 400);
        }
    });
}
