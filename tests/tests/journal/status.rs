//! A replay takes no status back, and leaves none behind.

use std::time::{Duration, SystemTime};

use ferrylog_storage::seams::checkpoint;
use ferrylog_storage::{Due, Message, Offset, Status, TopicOptions, Tries};

use crate::rig::Rig;

fn failed(failed: u16) -> Tries {
    Tries { failed, interrupted: 0 }
}

fn retry(attempts: u16, seconds: u64) -> Status {
    Status::Retry(
        failed(attempts),
        Due::after(SystemTime::UNIX_EPOCH, Duration::from_secs(seconds)),
    )
}

fn statuses() -> [Status; 8] {
    [
        Status::NEW,
        Status::InFlight(failed(0)),
        retry(0, 1),
        retry(1, 1),
        retry(1, 5),
        Status::InFlight(failed(1)),
        Status::Waiting { tries: failed(1), next: None },
        Status::Condemned { tries: failed(2), holds: true },
    ]
}

/// Gives a message one status and syncs that, and then gives it another.
fn changed(seed: u64, synced: Status, later: Status) -> Rig {
    let rig = Rig::new(seed, TopicOptions::new());
    rig.send("a", "m");
    let progress = rig.progress().remove(0);
    progress.set_status(Offset(0), synced).unwrap();
    rig.store.flush().unwrap();
    progress.set_status(Offset(0), later).unwrap();
    rig
}

fn status_in(rig: &Rig) -> Status {
    rig.progress()[0].status(Offset(0)).unwrap()
}

#[test]
fn a_kill_keeps_the_latest_status_whatever_the_journal_has() {
    for synced in statuses() {
        for later in statuses().into_iter().chain([Status::Done]) {
            assert_eq!(
                status_in(&changed(0, synced, later).after_kill()),
                later,
                "after {synced:?}"
            );
        }
    }
}

#[test]
fn a_power_cut_keeps_all_that_was_flushed_but_for_the_marks_of_calls() {
    for (synced, seed) in statuses().into_iter().cycle().zip(0..32) {
        for later in statuses().into_iter().chain([Status::Done]) {
            let rig = changed(seed, synced, later);
            rig.store.flush().unwrap();
            let found = status_in(&rig.after_power_cut());
            let is_mark = matches!(later, Status::InFlight(_) | Status::Waiting { .. });
            let is_right = found == later || is_mark && found.tries() == later.tries();
            assert!(is_right, "{synced:?} and then {later:?} reads as {found:?}");
        }
    }
}

#[test]
fn a_completion_keeps_those_before_it_and_costs_none_after_it() {
    for seed in 0..32 {
        let rig = Rig::new(seed, TopicOptions::new());
        // There are so many that their words lie in different sectors.
        (0..200).for_each(|_| rig.send("a", "m"));
        let finish = |offsets: std::ops::Range<u64>| {
            let progress = rig.progress().remove(0);
            offsets.for_each(|offset| progress.set_status(Offset(offset), Status::Done).unwrap());
        };
        finish(0..100);
        rig.forward(100, "forwarded").unwrap();
        finish(101..200);
        let (killed, cut) = (seed % 2 == 0, Offset(101)..=Offset(200));
        let floor =
            if killed { rig.after_kill() } else { rig.after_power_cut() }.progress()[0].floor();
        assert!(if killed { floor == Offset(200) } else { cut.contains(&floor) }, "{floor}");
    }
}

#[test]
fn a_message_that_is_dead_in_its_queue_never_outlasts_an_earlier_completion() {
    let (first, later) = (Offset(0), Offset(999));
    let condemned = Status::Condemned { tries: failed(1), holds: false };
    let outcomes = (0..64).map(|seed| {
        let rig = Rig::new(seed, TopicOptions::new());
        rig.queue("a").append_batch(&vec![Message::new("m"); 1000]).unwrap();
        let progress = rig.progress().remove(0);
        progress.set_status(later, retry(1, 1)).unwrap();
        rig.store.flush().unwrap();
        checkpoint(&rig.store).unwrap();
        progress.set_status(first, Status::Done).unwrap();
        progress.set_status(later, condemned).unwrap();
        drop(progress);
        let progress = rig.after_power_cut().progress().remove(0);
        [first, later].map(|offset| progress.status(offset).unwrap())
    });
    let before_condemned = Vec::from_iter(outcomes.filter(|it| it[1] == condemned).map(|it| it[0]));
    assert!(!before_condemned.is_empty());
    assert!(before_condemned.iter().all(|status| *status == Status::Done));
}
