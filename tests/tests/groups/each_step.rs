//! A crash, a power cut and a failed call, at each step of each change to a group.

use std::time::{Duration, SystemTime};

use ferrylog::{Offset, Position, Result};
use ferrylog_simulation::{Fault, step_background};
use ferrylog_storage::{Progress, Status};
use ferrylog_tests::{GROUP, TOPIC, finish, unsynced};

use crate::rig::State::{self, Finished, Pending, Redriven, Standing};
use crate::rig::{CONDEMNED, LARGE, Rig, TRIES, bury, verdict};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Ending {
    /// The process goes on.
    None,
    Kill,
    PowerCut,
}

/// A power cut keeps other sectors under each seed.
const BLOWS: [(Fault, Ending); 8] = [
    (Fault::Crash, Ending::Kill),
    (Fault::Crash, Ending::Kill),
    (Fault::Crash, Ending::PowerCut),
    (Fault::Crash, Ending::PowerCut),
    (Fault::Crash, Ending::PowerCut),
    (Fault::Crash, Ending::PowerCut),
    (Fault::Once, Ending::PowerCut),
    (Fault::Once, Ending::None),
];

/// Strikes each step of `act`, and the moment after it. `check` gets the store as it is then, and
/// whether `act` succeeded.
fn at_each_step(
    prepare: impl Fn(u64) -> Rig,
    act: impl Fn(&Rig) -> Result<()>,
    check: impl Fn(Rig, Ending, bool),
) {
    for step in 0.. {
        let mut is_past_the_end = false;
        for (seed, (fault, ending)) in (step * 100..).zip(BLOWS) {
            let rig = prepare(seed);
            let struck = rig.disk.operations() + step;
            rig.disk.fail_at(struck, fault);
            let result = act(&rig);
            is_past_the_end = rig.disk.operations() <= struck;
            println!("{fault:?} at step {step}, then {ending:?}: {result:?}");
            assert!(result.is_ok() || !is_past_the_end);
            rig.disk.fail_at(u64::MAX, fault);
            let rig = match ending {
                Ending::None => rig,
                Ending::Kill => rig.after_kill(),
                Ending::PowerCut => rig.after_power_cut(),
            };
            check(rig, ending, result.is_ok());
        }
        if is_past_the_end {
            return;
        }
    }
}

/// The states after a restart, which a listing foretells and another power cut does not change.
fn settled_states(rig: Rig, ending: Ending) -> (Rig, Vec<State>) {
    let mut listed = rig.read_only().listed();
    listed.sort_unstable();
    assert!(listed.is_sorted_by(|one, next| one < next), "one is listed twice: {listed:?}");
    // What a failed sync has stopped stays so until then.
    let rig = if ending == Ending::None { rig.after_kill() } else { rig };
    let states = rig.states();
    let standing = (0..).zip(&states).filter(|(_, state)| **state == Standing);
    assert_eq!(listed, Vec::from_iter(standing.map(|(offset, _)| offset)));
    let rig = rig.after_power_cut();
    assert_eq!(rig.states(), states);
    assert_eq!(rig.options().verify(rig.store.path()).unwrap().damage, []);
    (rig, states)
}

/// Each message is as it was `before` or will be `after`, and the latter if the call succeeded.
fn is_between(before: &[State], after: &[State]) -> impl Fn(Rig, Ending, bool) {
    move |rig, ending, has_succeeded| {
        let (_, states) = settled_states(rig, ending);
        let is_either = |at: usize| states[at] == before[at] || states[at] == after[at];
        assert!((0..after.len()).all(is_either), "{states:?}");
        assert!(!has_succeeded || states == after, "{states:?}");
    }
}

/// Messages of one key, two to a segment, so that their words reach the disk in any order.
fn sent(seed: u64, messages: usize) -> Rig {
    let rig = Rig::with(seed, unsynced());
    rig.send(messages, LARGE);
    rig.store.flush().unwrap();
    rig
}

fn claim(rig: &Rig) -> Result<Progress> {
    Ok(rig.store.claim_group(TOPIC, GROUP)?.open()?.remove(0))
}

/// One message, whose letter is redriven and in flight.
fn redriven(seed: u64) -> Rig {
    let rig = sent(seed, 1);
    let copy = rig.bury([0])[0];
    rig.group().redrive(|_| true).unwrap();
    rig.progress().set_letter_status(copy, Status::InFlight(TRIES)).unwrap();
    rig
}

#[test]
fn dead_lettering_leaves_a_message_in_one_state() {
    let act = |rig: &Rig| {
        let progress = claim(rig)?;
        bury(&progress, 0)
            .map(drop)
            .inspect_err(|_| drop(progress.set_status(Offset(0), CONDEMNED)))
    };
    at_each_step(|seed| sent(seed, 2), act, is_between(&[Pending; 2], &[Standing, Pending]));
}

#[test]
fn a_redrive_leaves_a_message_in_one_state() {
    let prepare = |seed| {
        let rig = sent(seed, 3);
        rig.progress().set_status(Offset(2), CONDEMNED).unwrap();
        rig.bury(0..2);
        rig
    };
    let act = |rig: &Rig| rig.topic.group(GROUP)?.redrive(|_| true).map(|n| assert_eq!(n, 3));
    at_each_step(prepare, act, is_between(&[Standing; 3], &[Redriven; 3]));
}

#[test]
fn dying_again_leaves_a_message_in_one_state() {
    let act = |rig: &Rig| {
        let progress = claim(rig)?;
        let replaced = progress.replace_letter(Offset(0), &verdict()).map(drop);
        if replaced.is_err() && progress.set_letter_status(Offset(0), CONDEMNED).is_ok() {
            assert_eq!(progress.dead_letters().count(), 1);
        }
        replaced
    };
    at_each_step(redriven, act, is_between(&[Redriven], &[Standing]));
}

#[test]
fn finishing_a_redriven_letter_leaves_a_message_in_one_state() {
    // In its second round, so that neither the message nor its first letter may come back.
    let prepare = |seed| {
        let rig = redriven(seed);
        rig.progress().replace_letter(Offset(0), &verdict()).unwrap();
        rig.group().redrive(|_| true).unwrap();
        rig
    };
    let act = |rig: &Rig| claim(rig)?.remove_letter(Offset(1)).and_then(|()| rig.store.reclaim());
    at_each_step(prepare, act, is_between(&[Redriven], &[Finished]));
}

#[test]
fn a_purge_leaves_a_message_in_one_state() {
    let prepare = |seed| {
        let rig = sent(seed, 4);
        rig.progress().set_status(Offset(2), CONDEMNED).unwrap();
        rig.bury(0..2);
        rig
    };
    let act = |rig: &Rig| rig.topic.group(GROUP)?.purge(|_| true).map(|n| assert_eq!(n, 3));
    let before = [Standing, Standing, Standing, Pending];
    at_each_step(prepare, act, is_between(&before, &[Finished, Finished, Finished, Pending]));
}

#[test]
fn a_purge_takes_no_message_out_of_the_middle_of_what_repeats() {
    let prepare = |seed| {
        let rig = sent(seed, 3);
        finish(&rig.progress(), 0..2);
        rig.progress().set_status(Offset(2), CONDEMNED).unwrap();
        rig
    };
    let act = |rig: &Rig| rig.topic.group(GROUP)?.purge(|_| true).map(drop);
    at_each_step(prepare, act, |rig, ending, _| {
        let (_, states) = settled_states(rig, ending);
        assert!(states[2] != Finished || states == [Finished; 3], "{states:?}");
    });
}

fn at_message(offset: u64) -> Position {
    Position::Time(SystemTime::UNIX_EPOCH + Duration::from_secs(offset))
}

/// Also checks that what repeats is a suffix, and that seeking again completes the move.
fn seek_at_each_step(prepare: fn(u64) -> Rig, target: u64, after: &[State]) {
    let before = prepare(0).states();
    let act = |rig: &Rig| rig.topic.group(GROUP)?.seek(at_message(target));
    at_each_step(prepare, act, |rig, ending, has_succeeded| {
        if ending == Ending::None {
            drop(rig.store.reclaim());
        }
        let (rig, states) = settled_states(rig, ending);
        let is_either = |at: usize| states[at] == before[at] || states[at] == after[at];
        assert!((0..after.len()).all(is_either), "{states:?}");
        assert!(!has_succeeded || states == after, "{states:?}");
        let mut suffix = states.iter().skip_while(|state| **state != Pending);
        assert!(suffix.all(|state| *state != Finished), "{states:?}");
        rig.group().seek(at_message(target)).unwrap();
        assert_eq!(rig.states(), after);
    });
}

#[test]
fn a_seek_back_skips_nothing_and_loses_no_letter() {
    let prepare = |seed| {
        let rig = sent(seed, 8);
        rig.bury([0, 2]);
        finish(&rig.progress(), [1, 3]);
        step_background(&rig.store);
        rig.progress().set_status(Offset(4), CONDEMNED).unwrap();
        finish(&rig.progress(), [5, 6]);
        rig.store.flush().unwrap();
        rig
    };
    seek_at_each_step(prepare, 1, &[&[Standing][..], &[Pending; 7]].concat());
}

#[test]
fn a_seek_ahead_skips_nothing_from_there_on_and_loses_no_letter() {
    let prepare = |seed| {
        let rig = sent(seed, 6);
        rig.progress().set_status(Offset(1), CONDEMNED).unwrap();
        rig.bury([0]);
        rig
    };
    seek_at_each_step(prepare, 4, &[Standing, Standing, Finished, Finished, Pending, Pending]);
}

#[test]
fn a_new_group_is_at_its_position_or_nowhere() {
    let prepare = |seed| {
        let rig = Rig::with(seed, unsynced().queues(2));
        rig.topic.delete_group(GROUP).unwrap();
        rig.send(3, 10);
        rig
    };
    for (start, floor) in [(Position::Latest, 3), (at_message(2), 2)] {
        let act = |rig: &Rig| rig.store.claim_group(TOPIC, GROUP)?.open_at(start).map(drop);
        at_each_step(prepare, act, |rig, ending, has_succeeded| {
            let exists = rig.read_only().topic.group(GROUP).is_ok();
            assert!(exists || !has_succeeded);
            let is_left_over = |path: &std::path::PathBuf| path.iter().any(|part| part == ".new");
            assert!(!rig.files("").iter().any(is_left_over));
            if exists {
                let rig = if ending == Ending::None { rig.after_kill() } else { rig };
                assert_eq!(rig.progress().floor(), Offset(floor));
                assert_eq!(rig.after_power_cut().progress().floor(), Offset(floor));
            }
        });
    }
}
