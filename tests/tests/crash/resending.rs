//! A sender that starts again from its first message after every kill.

use std::collections::BTreeMap;
use std::process::Command;
use std::time::Duration;

use ferrylog::{Durability, Store};
use ferrylog_tests::child::{Child, Ended};
use ferrylog_tests::report::Report;
use ferrylog_tests::workload::SENDERS;
use ferrylog_tests::{SMALL_SEGMENT, TOPIC, stored};

use crate::{four_queues, kills};

/// How many more messages each thread has to send in each run.
const STEP: u32 = 100;

fn resend_through_kills(durability: Durability) {
    let dir = tempfile::tempdir().unwrap();
    let topic = four_queues(durability).segment_bytes(SMALL_SEGMENT);
    let topic = topic.dedup_for(Duration::MAX).dedup_ids(100_000_000);
    Store::open(&dir).unwrap().ensure_topic(TOPIC, topic).unwrap();
    let start = |messages: u32| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_crash-child"));
        Child::spawn(command.arg("--dedup").arg(dir.path()).args(["1", &messages.to_string()]))
    };
    let mut confirmed = BTreeMap::new();
    let mut confirm = |ended: Ended| {
        for report in ended.reports {
            if let Report::Sent { name, id, .. } = report {
                assert_eq!(*confirmed.entry(name).or_insert(id), id, "{name} has two receipts");
            }
        }
    };
    for run in 0..kills() {
        let child = start((run + 1) * STEP);
        child.wait_for_reports(((run * STEP + fastrand::u32(..STEP)) * SENDERS) as usize);
        confirm(child.kill());
    }
    confirm(start(kills() * STEP).finish());
    assert_eq!(confirmed.len() as u32, kills() * STEP * SENDERS);
    assert!(stored::by_name(dir.path()) == confirmed);
}

#[test]
fn all_that_is_sent_again_after_kills_is_stored_once() {
    resend_through_kills(Durability::Interval);
}

#[test]
fn all_that_is_synced_and_sent_again_after_kills_is_stored_once() {
    resend_through_kills(Durability::Sync);
}
