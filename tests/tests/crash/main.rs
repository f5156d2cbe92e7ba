//! Real child processes, killed at random moments.
//!
//! `FERRYLOG_KILLS` sets the number of kills in each test.

#![allow(clippy::unwrap_used, reason = "a failure here is a failed test")]

mod aborts;
mod history;
mod letters;
mod pipeline;
mod resending;
mod unmarked;

use ferrylog::{Durability, Error, Store, TopicOptions};
use ferrylog_tests::{files, stored, unsynced};
use history::History;

const ENDLESS: u32 = u32::MAX;

fn kills() -> u32 {
    std::env::var("FERRYLOG_KILLS").map_or(25, |kills| kills.parse().unwrap())
}

fn four_queues(durability: Durability) -> TopicOptions {
    TopicOptions::new().queues(4).durability(durability)
}

fn kill_while_sending(durability: Durability) {
    let mut history = History::new(four_queues(durability));
    for _ in 0..kills() {
        history.run_and_kill(ENDLESS, None);
        history.check_the_log();
    }
    history.run_to_the_end(10, None);
    history.check_the_log();
    assert!(
        files::segments(history.path()).len() > 4 * kills() as usize,
        "too few rolls to mean much"
    );
}

#[test]
fn every_send_that_returned_survives_kills() {
    kill_while_sending(Durability::Interval);
}

#[test]
fn every_synced_send_that_returned_survives_kills() {
    kill_while_sending(Durability::Sync);
}

#[test]
fn a_backlog_is_handled_in_order_through_kills_and_again_by_a_second_group() {
    let mut history = History::new(four_queues(Durability::Interval));
    history.run_to_the_end(400 * kills(), None);
    for _ in 0..kills() {
        history.run_and_kill(0, Some("billing"));
    }
    for group in ["billing", "mail"] {
        history.run_to_the_end(0, Some(group));
        history.check_the_calls(group);
    }
}

#[test]
fn sending_and_consuming_at_once_survive_kills() {
    for durability in [Durability::Interval, Durability::Sync] {
        let mut history = History::new(four_queues(durability));
        for _ in 0..kills() {
            history.run_and_kill(ENDLESS, Some("billing"));
        }
        history.run_to_the_end(10, Some("billing"));
        history.check_the_calls("billing");
    }
}

#[test]
fn another_process_owns_the_store_until_it_is_killed() {
    let mut history = History::new(unsynced());
    let path = history.path().to_owned();
    history.run_and_kill_after(ENDLESS, None, 1, |child| {
        let error = Store::open(&path).unwrap_err();
        assert!(matches!(error, Error::Locked { pid: Some(pid), .. } if pid == child), "{error}");
    });
    Store::open(&path).unwrap();
}

#[test]
fn a_store_that_is_being_written_can_be_read_from_outside() {
    let mut history = History::new(four_queues(Durability::Sync));
    let path = history.path().to_owned();
    for _ in 0..5 {
        // Not endless, or a reader that is slower than the writer would have ever more to read.
        history.run_and_kill_after(3000, Some("billing"), 50, |_| {
            let counts: Vec<usize> = (0..3).map(|_| stored::by_name(&path).len()).collect();
            assert!(counts[0] > 0 && counts.is_sorted(), "{counts:?}");
        });
    }
}
