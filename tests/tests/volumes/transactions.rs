//! A child process commits transactions and runs a pipeline, and the power fails again and again.

use std::path::Path;
use std::process::Command;
use std::thread;
use std::time::Duration;

use ferrylog::{Durability, Offset, Position, Store, StoreOptions};
use ferrylog_tests::child::{Child, Ended};
use ferrylog_tests::report::Report;
use ferrylog_tests::workload::{COPIES, Name, PIPELINE, SENDERS};
use ferrylog_tests::{GROUP, SMALL_SEGMENT, read_all, unsynced};

use crate::backlog::read_only;
use crate::cuts;
use crate::file_system::{FileSystem, MIB};
use crate::volume::Volume;

/// Each cut copies and reads the whole store, so a long test starts afresh after this many.
const CUTS_PER_VOLUME: u32 = 16;
/// For each sender. However late the cuts come, the volume does not run full.
const TRANSACTIONS_PER_RUN: u32 = 1000;
const VOLUME_BYTES: u64 = 512 * MIB;

on_each_file_system!(each_is_whole_and_a_pipeline_forwards_each_message_once);

fn each_is_whole_and_a_pipeline_forwards_each_message_once(kind: FileSystem) {
    let (count, mut random) = (cuts::count(), cuts::random());
    for done in (0..count).step_by(CUTS_PER_VOLUME as usize) {
        let (mut volume, mut seen) = (Volume::new(kind, VOLUME_BYTES), Seen::default());
        create_topics(volume.path());
        for run in 0..CUTS_PER_VOLUME.min(count - done) {
            let child = start(volume.path(), run, TRANSACTIONS_PER_RUN);
            // Every third cut comes while the child replays the journal of the last.
            let (reports, jitter_micros) =
                if run % 3 == 2 { (0, 40_000) } else { (random.usize(1..400), 2000) };
            child.wait_for_reports(reports);
            // Not a wait for anything: it moves the cut away from the moment of a report.
            thread::sleep(Duration::from_micros(random.u64(..jitter_micros)));
            let ended = volume.cut_power(child);
            seen.check(volume.path(), &ended);
        }
        seen.check(volume.path(), &start(volume.path(), CUTS_PER_VOLUME, 10).finish());
        assert!(seen.0.iter().all(|topic| *topic == seen.0[0]), "not all has been forwarded");
    }
}

fn create_topics(dir: &Path) {
    let store = Store::open(dir).unwrap();
    let options = unsynced().queues(SENDERS).segment_bytes(SMALL_SEGMENT);
    store.ensure_topic(COPIES, options.durability(Durability::Sync)).unwrap();
    for name in PIPELINE {
        store.ensure_topic(name, options).unwrap().ensure_group(GROUP, Position::Earliest).unwrap();
    }
    store.close().unwrap();
}

fn start(dir: &Path, run: u32, transactions: u32) -> Child {
    let mut command = Command::new(env!("CARGO_BIN_EXE_transacting-child"));
    Child::spawn(command.arg(dir).args([run, transactions].map(|number| number.to_string())))
}

/// What each queue of each topic of the pipeline held at the last look.
#[derive(Default)]
struct Seen([Vec<Vec<Name>>; PIPELINE.len()]);

impl Seen {
    /// It only reads, so the replay is left to the next child, who may lose power during it.
    fn check(&mut self, dir: &Path, Ended { reports, .. }: &Ended) {
        assert_eq!(StoreOptions::new().verify(dir).unwrap().damage, []);
        let store = read_only(dir);
        let found = PIPELINE.map(|topic| names_in(&store, topic));
        assert!(found[0] == names_in(&store, COPIES), "half of a transaction is there");
        assert!(found[0].iter().all(|names| names.is_sorted_by(|a, b| a < b)), "one is repeated");
        for report in reports {
            let Report::Sent { name, queue, offset: Offset(offset), .. } = report else { continue };
            assert_eq!(
                found[0][queue.index()].get(*offset as usize),
                Some(name),
                "it was confirmed"
            );
        }
        for (now, before) in found.iter().zip(&self.0) {
            assert!(
                now.iter().zip(before).all(|(now, before)| now.starts_with(before)),
                "one is gone"
            );
        }
        for (step, topic) in PIPELINE.iter().enumerate().take(PIPELINE.len() - 1) {
            let mut unforwarded = 0;
            for (source, target) in found[step].iter().zip(&found[step + 1]) {
                assert!(source.starts_with(target), "{topic} is not forwarded once and in order");
                unforwarded += (source.len() - target.len()) as u64;
            }
            let group = store.topic(topic).unwrap().group(GROUP).unwrap().stats().unwrap();
            assert_eq!(group.pending, unforwarded, "completions and sends of {topic} disagree");
        }
        self.0 = found;
    }
}

fn names_in(store: &Store, topic: &str) -> Vec<Vec<Name>> {
    let topic = store.topic(topic).unwrap();
    topic.queues().iter().map(|queue| read_all(queue).iter().map(Name::of).collect()).collect()
}
