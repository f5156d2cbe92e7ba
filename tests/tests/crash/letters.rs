//! Kills while a dispatcher writes dead letters and has them redriven.

use std::collections::{BTreeMap, VecDeque};
use std::process::Command;
use std::thread;
use std::time::Duration;

use ferrylog::{MessageId, Stage, StoreOptions, Topic};
use ferrylog_tests::child::{Child, Ended};
use ferrylog_tests::report::Report;
use ferrylog_tests::workload::Name;
use ferrylog_tests::{Fixture, GROUP, TOPIC};

use crate::kills;

/// One key, as far as the reports tell.
#[derive(Default)]
struct Line {
    /// The messages that the store has not been seen to finish, in order.
    unfinished: VecDeque<(Name, MessageId)>,
    /// Whether the last call of the first of those succeeded. A kill may have lost that outcome.
    has_succeeded: bool,
}

struct Lines(BTreeMap<String, Line>);

impl Lines {
    /// A key's calls go on to its next message after a success, and only then.
    fn follow(&mut self, ended: Ended) {
        let mut counts: BTreeMap<Name, u32> = BTreeMap::new();
        for report in ended.reports {
            let Report::Called { name, id, attempt, .. } = report else { continue };
            let line = self.0.get_mut(&name.key()).unwrap();
            if line.has_succeeded {
                line.unfinished.pop_front();
            }
            assert_eq!((Some(&(name, id)), attempt), (line.unfinished.front(), 1), "out of turn");
            let count = counts.entry(name).or_default();
            *count += 1;
            line.has_succeeded = *count > name.failures();
        }
    }

    /// Each message is done, or a dead letter, or still to be delivered, and every way of asking
    /// says the same. Returns how many are dead.
    fn check_the_store(&mut self, topic: &Topic) -> u64 {
        let (mut dead, mut unfinished) = (Vec::new(), 0);
        for (key, line) in &mut self.0 {
            let found = topic.find(key).map(Result::unwrap);
            let stages = found.map(|found| (Name::of(&found.record), found.groups[0].1));
            let left = Vec::from_iter(stages.skip_while(|&(_, stage)| stage == Stage::Done));
            if std::mem::take(&mut line.has_succeeded) {
                if left.len() < line.unfinished.len() {
                    line.unfinished.pop_front();
                } else {
                    assert_eq!(left[0].1, Stage::InFlight, "{} has succeeded", left[0].0);
                }
            }
            assert_eq!(left.len(), line.unfinished.len(), "{key} is at {:?}", left.first());
            assert_eq!(left.iter().skip(1).find(|(_, stage)| *stage != Stage::Waiting), None);
            dead.extend(left.iter().filter(|(_, stage)| *stage == Stage::Dead).map(|left| left.0));
            unfinished += left.len() as u64;
        }
        let group = topic.group(GROUP).unwrap();
        let mut letters =
            Vec::from_iter(group.dead_letters().map(|letter| Name::of(&letter.unwrap().record)));
        letters.sort();
        dead.sort();
        assert_eq!(letters, dead);
        let (stats, dead) = (group.stats().unwrap(), dead.len() as u64);
        assert_eq!((stats.dead, stats.pending, stats.lost), (dead, unfinished - dead, 0));
        dead
    }
}

/// A copy, so that the next child has a recovery to do too.
fn recovered_copy(fixture: &Fixture) -> Fixture {
    let copy = fixture.after_crash(|_| {});
    drop(copy.progress(GROUP));
    copy
}

fn kill_while_redriving(way: &str) {
    let (fixture, mut lines) = (Fixture::default(), Lines(BTreeMap::new()));
    // Each round has two recoveries, and a sync for every step of every letter.
    let kills = kills().div_ceil(2);
    // Of each three, one succeeds at once, one dies twice and one dies once.
    for number in (0..12 * kills).flat_map(|three| [0, 3, 14].map(|rest| three * 77 + rest)) {
        let name = Name { run: 0, sender: 0, number };
        let id = fixture.queue().append(name.message()).unwrap().id;
        lines.0.entry(name.key()).or_default().unfinished.push_back((name, id));
    }
    drop(fixture.progress(GROUP));
    fixture.store.close().unwrap();
    let dir = fixture.path();
    let start =
        || Child::spawn(Command::new(env!("CARGO_BIN_EXE_redriving-child")).arg(&dir).arg(way));

    let mut letters_seen = 0;
    for _ in 0..kills {
        let child = start();
        child.wait_for_reports(fastrand::usize(1..100));
        thread::sleep(Duration::from_micros(fastrand::u64(..2000)));
        lines.follow(child.kill());
        letters_seen += lines.check_the_store(&recovered_copy(&fixture).topic);
        let unrecovered = StoreOptions::new().read_only(true).open(&dir).unwrap();
        lines.check_the_store(&unrecovered.topic(TOPIC).unwrap());
    }
    lines.follow(start().finish());
    assert_eq!(lines.check_the_store(&recovered_copy(&fixture).topic), 0);
    assert!(lines.0.values().all(|line| line.unfinished.is_empty()));
    assert!(letters_seen > 0, "no kill came among dead letters");
}

#[test]
fn each_message_has_one_state_and_keys_keep_their_order_through_kills_while_redriving_by_hand() {
    kill_while_redriving("by-hand");
}

#[test]
fn each_message_has_one_state_and_keys_keep_their_order_through_kills_while_redriving_on_time() {
    kill_while_redriving("by-schedule");
}
