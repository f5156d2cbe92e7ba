//! Ids outlast their messages, and keep no segment.

use std::sync::Arc;
use std::task::{Wake, Waker};
use std::thread;
use std::time::Duration;

use ferrylog::{Offset, StoreOptions};
use ferrylog_simulation::{Fault, step_background};
use ferrylog_tests::{Fixture, GROUP, Inbox, finish, unsynced, until};

use crate::rig::{
    INSTANT, Rig, WINDOW, keeping_nothing, large, message, repeat_of, with_and_without_restart,
};

#[test]
fn a_finished_segment_goes_at_once_and_its_ids_count_until_their_time_is_up() {
    with_and_without_restart(|restart| {
        for topic in [keeping_nothing(), unsynced().keep_bytes(0)] {
            let rig = Rig::with(topic);
            let first = rig.queue().append(large("a")).unwrap();
            rig.at(WINDOW / 2).send_large("- b -");
            let rig = restart(&rig);
            rig.drain();
            let rig = restart(rig.at(WINDOW - INSTANT));
            assert_eq!((rig.send("a"), rig.repeats("b")), (repeat_of(first), "b".into()));
            assert_eq!(restart(rig.at(WINDOW)).repeats("a b"), "b");
        }
    });
}

#[test]
fn a_table_goes_with_its_last_id() {
    with_and_without_restart(|restart| {
        let rig = Rig::with(keeping_nothing());
        rig.send("a");
        rig.at(WINDOW / 2).send("b");
        rig.drain();
        let rig = restart(rig.at(WINDOW / 2 * 3 - INSTANT));
        rig.drain();
        assert_eq!(rig.tables().len(), 1);
        rig.at(WINDOW / 2 * 3).drain();
        assert_eq!(rig.tables().len(), 0);
    });
}

#[test]
fn a_table_goes_once_later_ids_have_pushed_out_its_own() {
    with_and_without_restart(|restart| {
        let mut rig = Rig::with(keeping_nothing().dedup_ids(2));
        for id in ["a", "b", "c", "d"] {
            rig.send(id);
            rig = restart(&rig);
            rig.drain();
        }
        assert_eq!((rig.tables().len(), rig.repeats("d c b")), (2, "d c".into()));
    });
}

#[test]
fn turning_the_window_off_removes_the_tables() {
    let rig = Rig::with(keeping_nothing());
    rig.send_large("a b");
    rig.drain();
    rig.configure(|topic| topic.dedup_for(Duration::ZERO));
    rig.drain();
    assert_eq!(rig.tables().len(), 0);
}

#[test]
fn messages_without_ids_and_ids_whose_time_is_up_leave_no_table() {
    with_and_without_restart(|restart| {
        let rig = Rig::with(keeping_nothing());
        rig.send("a");
        rig.at(WINDOW).send_large("- - -");
        let rig = restart(&rig);
        rig.drain();
        assert_eq!(rig.tables().len(), 0);
    });
}

#[test]
fn the_ids_that_a_wider_window_takes_in_outlast_their_segments() {
    let rig = Rig::with(keeping_nothing().dedup_ids(1));
    rig.send_large("a b c");
    rig.configure(|topic| topic.dedup_ids(2));
    rig.drain();
    assert_eq!(rig.after_power_cut().repeats("c b a"), "c b");
}

#[test]
fn an_id_from_before_the_clock_was_set_back_outlasts_its_segment_for_one_window_more() {
    with_and_without_restart(|restart| {
        let rig = Rig::with(keeping_nothing());
        rig.at(1000 * WINDOW).send_large("ahead");
        rig.at(Duration::ZERO).send_large("- -");
        rig.drain();
        let rig = restart(rig.at(WINDOW - INSTANT));
        assert_eq!(rig.repeats("ahead"), "ahead");
        let rig = restart(rig.at(WINDOW));
        rig.drain();
        assert_eq!((rig.tables().len(), rig.repeats("ahead")), (0, String::new()));
    });
}

#[test]
fn no_failure_at_any_step_of_preserving_and_merging_ids_costs_one() {
    for fault in [Fault::Once, Fault::ForGood, Fault::Crash] {
        for step in 0.. {
            let rig = Rig::seeded(step, keeping_nothing());
            for id in ["a", "b", "c"] {
                rig.send(id);
                rig.drain();
            }
            rig.send_large("d e");
            rig.finish_all();
            rig.store.flush().unwrap();
            // Half of the time, the ids have to be read back first.
            let rig = if step % 2 == 0 { rig.after_kill() } else { rig };
            let at = rig.disk.operations() + step / 2;
            rig.disk.fail_at(at, fault);
            let _cut_short = rig.store.reclaim();
            if rig.disk.operations() <= at && step % 2 == 0 {
                assert_eq!((rig.segments().len(), rig.tables().len()), (0, 1));
                break;
            }
            let rig = rig.after_power_cut();
            assert_eq!(rig.repeats("a b c d e"), "a b c d e", "{fault:?} at {step}");
            rig.drain();
            assert_eq!(rig.reopen().repeats("a b c d e"), "a b c d e", "{fault:?} at {step}");
            assert_eq!(rig.options().verify(rig.store.path()).unwrap().damage, []);
        }
    }
}

#[test]
fn a_table_has_no_id_whose_message_a_power_cut_can_take() {
    for seed in 0..20 {
        let rig = Rig::seeded(seed, unsynced());
        rig.send_large("a b c");
        rig.store.reclaim().unwrap();
        assert_eq!(rig.tables().len(), 1);
        let rig = rig.after_power_cut();
        let survivors = rig.stored();
        assert!(survivors.starts_with("a b"), "seed {seed}");
        assert_eq!(rig.repeats("a b c"), survivors, "seed {seed}");
    }
}

#[test]
fn a_table_goes_without_being_asked_when_its_last_id_ends() {
    let options = StoreOptions::new().flush_interval(Duration::from_millis(1));
    let fixture = Fixture::with(options, keeping_nothing());
    let has_table = || {
        let files = fixture.path().join("topics/orders/queues/0").read_dir().unwrap();
        files.map(|file| file.unwrap().path()).any(|it| it.extension() == Some("ids".as_ref()))
    };
    fixture.queue().append(message("a")).unwrap();
    finish(&fixture.progress(GROUP), 0..1);
    until(|| fixture.queue().first() == Offset(1));
    assert!(has_table());
    let soon = keeping_nothing().dedup_for(Duration::from_millis(500));
    fixture.store.ensure_topic(fixture.topic.name(), soon).unwrap();
    until(|| !has_table());
}

/// Holds up the append that wakes it.
struct Slow {
    woken: Inbox<()>,
    released: Inbox<()>,
}

impl Wake for Slow {
    fn wake(self: Arc<Self>) {
        self.woken.put(());
        self.released.take();
    }
}

#[test]
fn an_append_with_an_id_that_is_held_up_holds_up_no_pass_that_leaves_its_queue_alone() {
    let rig = Rig::with(keeping_nothing());
    rig.send_large("a");
    let slow = Arc::new(Slow { woken: Inbox::default(), released: Inbox::default() });
    assert!(rig.queue().watch(Offset(1), &Waker::from(slow.clone())));
    thread::scope(|scope| {
        scope.spawn(|| rig.send_large("b"));
        slow.woken.take();
        assert_eq!(rig.kept(), "a b");
        rig.finish_all();
        scope.spawn(|| step_background(&rig.store));
        slow.released.put(());
    });
    rig.drain();
    assert_eq!(rig.after_kill().repeats("a b"), "a b");
}
