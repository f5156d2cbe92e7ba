//! A topic at its cap, that rejects or blocks; and the limit on mapped bytes.

use std::thread;
use std::time::Duration;

use ferrylog::{Delivery, Durability, Error, Failure, Message, Offset, TopicOptions, WhenFull};
use ferrylog_simulation::SimulatedDisk;
use ferrylog_storage::internals::block_on;
use ferrylog_storage::{Status, Tries};
use ferrylog_tests::{
    Fixture, GROUP, PATIENCE, SMALL_SEGMENT, TOPIC, Watched, finish, numbered, read_all,
    subscription, unsynced,
};

use crate::{CAP, bury, capped, send_until_refused};

#[test]
fn a_cap_too_small_to_work_and_an_append_too_large_for_it_are_refused() {
    let fixture = Fixture::new(capped(WhenFull::DropOldest));
    let error =
        fixture.store.ensure_topic("other", unsynced().queues(3).max_bytes(CAP)).unwrap_err();
    assert!(
        matches!(error, Error::InvalidSetting { .. }) && error.to_string().contains("786432"),
        "{error}"
    );
    fixture.send(["kept"]);
    let error = fixture.queue().append(Message::new(vec![0; CAP as usize / 2])).unwrap_err();
    assert!(matches!(error, Error::TooLarge { .. }), "{error}");
    assert_eq!(read_all(fixture.queue()).len(), 1);
}

#[test]
fn a_full_topic_names_what_pins_it_and_takes_sends_once_that_is_finished() {
    let fixture = Fixture::still(capped(WhenFull::Reject));
    let (fast, slow) = (fixture.progress("fast"), fixture.progress("slow"));
    send_until_refused(fixture.queue());
    let end = fixture.queue().end().0;
    finish(&fast, 0..end);
    finish(&slow, 0..3);

    let error = send_until_refused(fixture.queue());
    let (stats, id) = (fixture.topic.stats().unwrap(), read_all(fixture.queue())[3].id());
    let named = format!("group \"slow\" has not finished offset 3 of queue 0 (message {id})");
    assert!(error.to_string().ends_with(&named), "{error}");
    assert!(
        matches!(error, Error::TopicFull { pinned: Some(pinned), .. } if Some(&*pinned) == stats.pinned.as_ref())
    );
    assert!((CAP * 2 / 3..=CAP).contains(&stats.file_bytes), "{stats:?}");

    finish(&slow, 3..end);
    fixture.send(numbered(0..200));
    assert_eq!(fixture.topic.stats().unwrap().dropped, 0);
}

#[test]
fn a_full_topic_names_the_start_of_the_backlog_and_not_a_straggler() {
    let fixture = Fixture::still(capped(WhenFull::Reject));
    let progress = fixture.progress("g");
    send_until_refused(fixture.queue());
    let end = fixture.queue().end().0;
    finish(&progress, (0..end).filter(|&offset| offset != 3));
    let error = send_until_refused(fixture.queue());
    assert!(error.to_string().contains(&format!("not finished offset {end} ")), "{error}");
}

#[test]
fn the_status_of_the_smallest_messages_fits_under_the_cap() {
    let fixture = Fixture::still(capped(WhenFull::Reject));
    let groups = ["a", "b", "c"].map(|group| fixture.progress(group));
    while fixture.queue().append(Message::new("")).is_ok() {}
    groups.iter().for_each(|progress| finish(progress, 1..fixture.queue().end().0));
    assert!((CAP / 2..=CAP).contains(&fixture.topic.stats().unwrap().file_bytes));
}

#[test]
fn dead_letters_count_even_before_their_group_is_opened() {
    let fixture = Fixture::still(capped(WhenFull::Reject));
    let progress = fixture.progress("g");
    while fixture.queue().append(Message::new(vec![0; 20_000])).is_ok() {
        bury(&progress, fixture.queue().end().0 - 1).unwrap();
    }
    drop(progress);
    let fixture = fixture.reopen();
    assert!(matches!(send_until_refused(fixture.queue()), Error::TopicFull { .. }));
    assert!(fixture.topic.stats().unwrap().file_bytes <= CAP);
}

#[test]
fn a_full_topic_in_which_every_message_fails_loses_none() {
    let fixture = Fixture::still(capped(WhenFull::Reject));
    send_until_refused(fixture.queue());
    let watched = Watched::new(&fixture, subscription().workers(1), |_| Err(Failure::reject("no")));
    watched.dispatcher.wait_drained(PATIENCE).unwrap();
    fixture.store.reclaim().unwrap();
    let stats = fixture.topic.stats().unwrap();
    assert_eq!((stats.groups[0].dead, stats.groups[0].pending), (fixture.queue().end().0, 0));
    assert!(stats.file_bytes <= CAP);
}

#[test]
fn a_message_that_could_not_be_copied_keeps_its_segment_until_it_can_be() {
    let fixture = Fixture::still(capped(WhenFull::Reject).keep_for(Duration::ZERO));
    let (progress, _other) = (fixture.progress("g"), fixture.progress("other"));
    fixture.send(vec!["x".repeat(200_000); 2]);
    assert!(matches!(bury(&progress, 0), Err(Error::TopicFull { .. })));
    let tries = Tries { failed: 3, interrupted: 0 };
    progress.set_status(Offset(0), Status::Condemned { tries, holds: true }).unwrap();
    fixture.store.reclaim().unwrap();
    assert_eq!((progress.floor(), fixture.stats("g").dead), (Offset(0), 1));

    fixture.store.ensure_topic(TOPIC, fixture.topic.options().max_bytes(None)).unwrap();
    fixture.store.reclaim().unwrap();
    let verdict = progress.dead_letters().next().unwrap().unwrap().verdict;
    assert_eq!((progress.floor(), verdict.attempts, verdict.holds), (Offset(1), 3, true));
    // Its call may yet succeed.
    progress.complete_late(Offset(0)).unwrap();
    assert_eq!(fixture.stats("g").dead, 0);
}

#[test]
fn dead_messages_with_no_room_for_their_letters_do_not_keep_a_topic_full() {
    // One large message fails, or a run of small ones.
    for (first_bytes, failing) in [(150_000, 1), (100, 500)] {
        let fixture = Fixture::still(capped(WhenFull::Reject));
        fixture.send(["x".repeat(first_bytes)]);
        while fixture.queue().append(Message::new([b'x'; 100].as_slice())).is_ok() {}
        let fails = move |delivery: &Delivery| {
            if delivery.offset().0 < failing { Err(Failure::reject("no")) } else { Ok(()) }
        };
        Watched::new(&fixture, subscription(), fails).dispatcher.wait_drained(PATIENCE).unwrap();

        fixture.send(numbered(0..100));
        let stats = fixture.topic.stats().unwrap();
        assert!(stats.groups[0].dead == failing && stats.file_bytes <= CAP, "{stats:?}");
    }
}

#[test]
fn power_loss_does_not_give_back_to_a_segment_the_room_that_another_has_taken() {
    for seed in 0..5 {
        let disk = SimulatedDisk::new(seed);
        let store = disk.options().reserve_bytes(0).open("/trimmed").unwrap();
        let topic = store.ensure_topic(TOPIC, capped(WhenFull::Reject)).unwrap();
        // Each leaves nearly half of its segment to be trimmed.
        while topic.queues()[0].append(Message::new(vec![0; 33_000])).is_ok() {}
        disk.cut_power();
        assert!(disk.files().iter().map(|(_, size)| size).sum::<u64>() <= CAP, "seed {seed}");
    }
}

#[test]
fn a_cap_has_room_for_only_so_many_groups() {
    let fixture = Fixture::still(unsynced().max_bytes(256 << 10).when_full(WhenFull::DropOldest));
    let open = |group: u32| fixture.store.claim_group(TOPIC, &group.to_string()).unwrap().open();
    let error = (0..100).find_map(|group| open(group).err()).unwrap();
    assert!(matches!(error, Error::InvalidSetting { .. }), "{error}");
    fixture.send(numbered(0..100));
}

#[test]
fn blocked_senders_go_on_as_a_group_makes_room() {
    let fixture = Fixture::new(capped(WhenFull::Block(PATIENCE)));
    let watched = Watched::new(&fixture, subscription(), |_| Ok(()));
    thread::scope(|scope| {
        (0..3).for_each(|_| drop(scope.spawn(|| fixture.send(numbered(0..1000)))))
    });
    watched.dispatcher.wait_drained(PATIENCE).unwrap();
    assert_eq!((watched.calls.drain().len(), fixture.stats(GROUP).lost), (3000, 0));
}

#[test]
fn a_sender_that_waits_hears_of_a_finished_segment_before_the_next_flush() {
    let never_flushing = ferrylog::StoreOptions::new().flush_interval(Duration::from_secs(86_400));
    let fixture = Fixture::with(never_flushing, capped(WhenFull::Reject));
    let progress = fixture.progress(GROUP);
    send_until_refused(fixture.queue());
    let mut demand = fixture.topic.demand_room().unwrap();
    finish(&progress, 0..fixture.queue().end().0);
    // A segment is trimmed before it is removed, and the sender hears of both.
    loop {
        block_on(demand.changed(), PATIENCE).expect("the sender heard of no removal");
        demand.look();
        if fixture.queue().first() > Offset(0) {
            break;
        }
    }
}

#[test]
fn a_blocked_send_ends_at_its_timeout_or_when_the_store_closes() {
    let fixture = Fixture::new(capped(WhenFull::Block(Duration::from_millis(20))));
    assert!(matches!(send_until_refused(fixture.queue()), Error::TopicFull { .. }));
    fixture.store.ensure_topic(TOPIC, capped(WhenFull::Block(Duration::MAX))).unwrap();
    thread::scope(|scope| {
        let sender = scope.spawn(|| send_until_refused(fixture.queue()));
        fixture.store.close().unwrap();
        assert!(matches!(sender.join().unwrap(), Error::Closed { .. }));
    });
}

#[cfg(target_os = "linux")]
#[test]
fn no_more_is_mapped_than_the_limit_even_while_every_record_is_held() {
    const LIMIT: usize = 300_000;
    let options = ferrylog::StoreOptions::new().max_mapped_bytes(LIMIT);
    let fixture = Fixture::with(options, unsynced().segment_bytes(SMALL_SEGMENT));
    fixture.send(numbered(0..1000));
    let records = read_all(fixture.queue());
    finish(&fixture.progress("g"), 1..1000);
    let (maps, dir) = (
        std::fs::read_to_string("/proc/self/maps").unwrap(),
        fixture.store.path().to_str().unwrap(),
    );
    let address = |text: &str| usize::from_str_radix(text, 16).unwrap();
    let ranges = maps
        .lines()
        .filter(|line| line.contains(dir))
        .map(|line| line.split([' ', '-']).take(2).map(address).collect::<Vec<_>>());
    assert!((1..=LIMIT).contains(&ranges.map(|range| range[1] - range[0]).sum()));
    assert!(
        records.iter().map(|record| record.body()).eq(numbered(0..1000).map(String::into_bytes))
    );
}

#[test]
fn a_topic_is_called_full_no_earlier_than_it_says() {
    for (groups, durability) in
        [(1, Durability::Interval), (1, Durability::Sync), (3, Durability::Sync)]
    {
        for cap in (1 << 20..3 << 20).step_by(300_000) {
            let store = SimulatedDisk::new(0).options().open("/nearly-full").unwrap();
            let options = TopicOptions::new().max_bytes(cap).durability(durability);
            let topic = store.ensure_topic("t", options).unwrap();
            for group in 0..groups {
                store.claim_group("t", &group.to_string()).unwrap().open().unwrap();
            }
            let (queue, batch) = (&topic.queues()[0], [Message::new(&[0; 1000])]);
            let fill = || {
                Some(queue.is_full_for(&batch)).filter(|_| queue.append_deferred(&batch[0]).is_ok())
            };
            let early_kib = std::iter::from_fn(fill).filter(|&is_full| is_full).count();
            assert!(early_kib <= 8 + 6 * groups, "{early_kib} KiB early for {options:?}");
            assert!(queue.is_full_for(&batch), "{options:?}");
        }
    }
}
