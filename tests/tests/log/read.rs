use std::thread;
use std::time::Duration;

use ferrylog::{Durability, Error, Message, Offset, Record, StoreOptions, TopicOptions, WhenFull};
use ferrylog_storage::seams::checkpoint;
use ferrylog_tests::{
    Fixture, Inbox, PATIENCE, SMALL_SEGMENT, SetClock, TOPIC, files, read_all, texts, unsynced,
};

#[test]
fn seeking_works_with_the_index_whole_damaged_or_missing() {
    let (clock, options) = SetClock::with_options();
    let fixture = Fixture::with(options, unsynced().segment_bytes(SMALL_SEGMENT));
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
fn every_way_to_read_gives_the_same_records_and_stops_at_the_same_damage() {
    let fixture = Fixture::without_flusher();
    let key = |number: u64| ["", "clé"][number as usize % 2];
    for number in 0..3000 {
        fixture.queue().append(Message::new(format!("{number:100}")).key(key(number))).unwrap();
    }
    let fixture = fixture.reopen_after(|dir| {
        files::edit(&files::segments(dir)[1], |bytes| {
            let body = format!("{:100}", 700);
            let at = bytes.windows(100).position(|bytes| bytes == body.as_bytes()).unwrap();
            bytes[at] ^= 1;
        });
    });
    let [mut owning, mut lending, mut reusing] =
        [Offset(0); 3].map(|at| fixture.queue().reader(at));
    let (mut reused, mut kept) = (Record::try_from(Message::new("other")).unwrap(), Vec::new());
    for number in 0..3000 {
        if number == 700 {
            let errors = [
                owning.read().err(),
                lending.read_ref().err(),
                reusing.read_into(&mut reused).err(),
            ];
            for error in errors {
                let Some(Error::DamagedRecords { offsets, .. }) = error else {
                    panic!("{error:?}")
                };
                assert_eq!(offsets, Offset(700)..Offset(701));
            }
            assert_eq!(reused.offset(), Offset(699));
            for reader in [&mut owning, &mut lending, &mut reusing] {
                reader.seek(Offset(701));
            }
            continue;
        }
        assert!(reusing.read_into(&mut reused).unwrap());
        let lent = lending.read_ref().unwrap().unwrap().clone();
        kept.push((number, [owning.read().unwrap().unwrap(), lent, reused.clone()]));
    }
    assert!(lending.read_ref().unwrap().is_none());
    assert!(!reusing.read_into(&mut reused).unwrap());
    assert_eq!(reused.offset(), Offset(2999));
    for (number, records) in kept {
        for record in &records {
            assert_eq!((record.id(), record.offset()), (records[0].id(), Offset(number)));
            assert_eq!(record.body(), format!("{number:100}").as_bytes());
            assert_eq!(record.key_bytes().unwrap_or_default(), key(number).as_bytes());
        }
    }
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
    assert!(matches!(view.ensure_topic("other", unsynced()), Err(Error::ReadOnly)));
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

/// A listing takes several calls, and misses some of what is created or renamed between them.
#[test]
fn a_snapshot_finds_no_damage_beside_an_owner_who_rolls_and_removes() {
    let topic = TopicOptions::new().durability(Durability::Sync);
    let fixture = Fixture::new(topic.max_bytes(1 << 20).when_full(WhenFull::DropOldest));
    fixture.send(["first"]);
    checkpoint(&fixture.store).unwrap();
    // Strangers with long names, to make each listing long.
    let extent = files::extent(&fixture.path());
    for number in 0..1000 {
        std::fs::write(extent.with_file_name(format!("{number:0200}")), "").unwrap();
    }
    thread::scope(|scope| {
        let owner = scope.spawn(|| {
            for _ in 0..1000 {
                fixture.queue().append(Message::new(&[7; 40_000])).unwrap();
            }
        });
        let mut is_last = false;
        while !is_last {
            is_last = owner.is_finished();
            let stored = fixture.queue().end();
            let view = StoreOptions::new().read_only(true).open(fixture.path()).unwrap();
            let queue = view.topic(TOPIC).unwrap().queues()[0].clone();
            assert!(queue.end() >= stored);
            read_all(&queue);
            let damage = &view.recovery().damage;
            assert!(damage.is_empty(), "{damage:?}");
            let damage = StoreOptions::new().verify(fixture.path()).unwrap().damage;
            assert!(damage.is_empty(), "{damage:?}");
        }
    });
    assert!(fixture.queue().first() > Offset(0));
}
