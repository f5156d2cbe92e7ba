//! A child process sends and consumes, and the power fails again and again.

use std::process::Command;
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use ferrylog::{Durability, Store};
use ferrylog_tests::child::{Child, Ended};
use ferrylog_tests::report::Report;
use ferrylog_tests::{SMALL_SEGMENT, TOPIC, unsynced};

use crate::calls::Calls;
use crate::cuts;
use crate::file_system::{FileSystem, MIB};
use crate::sends::Sends;
use crate::volume::Volume;

/// Each cut copies and reads the whole store, so a long test starts afresh after this many.
const CUTS_PER_VOLUME: u32 = 16;
/// For each sender. However late the cuts come, the volume does not run full.
const MESSAGES_PER_RUN: u32 = 3000;
const VOLUME_BYTES: u64 = 512 * MIB;

on_each_file_system!(a_sync_topic_loses_nothing, an_interval_topic_loses_only_an_unflushed_suffix);

fn a_sync_topic_loses_nothing(kind: FileSystem) {
    cut_again_and_again(kind, Durability::Sync);
}

fn an_interval_topic_loses_only_an_unflushed_suffix(kind: FileSystem) {
    cut_again_and_again(kind, Durability::Interval);
}

fn cut_again_and_again(kind: FileSystem, durability: Durability) {
    let (cuts, mut random) = (cuts::count(), cuts::random());

    for done in (0..cuts).step_by(CUTS_PER_VOLUME as usize) {
        let mut history = History::new(kind, durability);
        for _ in 0..CUTS_PER_VOLUME.min(cuts - done) {
            history.run_and_cut(&mut random);
        }
        // Cuts that all happened to follow a sync would prove little.
        while durability == Durability::Interval && history.sends.lost == 0 {
            assert!(history.runs < 2 * CUTS_PER_VOLUME, "no cut cost a single send");
            history.run_and_cut(&mut random);
        }
        history.run_to_the_end();
    }
}

struct History {
    volume: Volume,
    durability: Durability,
    runs: u32,
    sends: Sends,
    calls: Calls,
}

impl History {
    fn new(kind: FileSystem, durability: Durability) -> Self {
        let volume = Volume::new(kind, VOLUME_BYTES);
        let topic = unsynced().queues(4).segment_bytes(SMALL_SEGMENT);
        let store = Store::open(volume.path()).unwrap();
        store.ensure_topic(TOPIC, topic.durability(durability)).unwrap();
        store.close().unwrap();
        let (sends, calls) = Default::default();
        Self { volume, durability, runs: 0, sends, calls }
    }

    fn run_and_cut(&mut self, random: &mut Rng) {
        let child = self.start(MESSAGES_PER_RUN);
        let jitter_micros = match self.runs % 4 {
            // While the child recovers from the last cut.
            0 => 40_000,
            // Anywhere in its work.
            2 => {
                child.wait_for_reports(random.usize(1..3000));
                2000
            }
            // Soon after a flush, which may take longer than any number of reports.
            _ => {
                (0..random.u32(1..=2)).for_each(|_| child.wait_for_a_flush());
                child.wait_for_reports(random.usize(..100));
                500
            }
        };
        // Not a wait for anything: it moves the cut away from the moment of a report.
        thread::sleep(Duration::from_micros(random.u64(..jitter_micros)));
        let ended = self.volume.cut_power(child);
        self.check(&ended);
    }

    fn run_to_the_end(&mut self) {
        let ended = self.start(10).finish();
        self.check(&ended);
        self.calls.check_all_were_handled();
    }

    fn start(&mut self, messages: u32) -> Child {
        self.runs += 1;
        let mut command = Command::new(env!("CARGO_BIN_EXE_crash-child"));
        // Often enough for a brief run to see some; at times never, so that they cannot make up for
        // what a flush missed.
        let background_sync_millis = if self.runs % 4 == 1 { "3600000" } else { "20" };
        command.args(["--flush", background_sync_millis]).arg(self.volume.path());
        Child::spawn(command.args([self.runs, messages].map(|n| n.to_string())).arg("billing"))
    }

    fn check(&mut self, Ended { reports, was_killed }: &Ended) {
        // A child that ended by itself has closed the store.
        let flushed =
            if *was_killed { before_the_last_flush(reports).unwrap_or(0) } else { reports.len() };
        let durable = if self.durability == Durability::Sync { reports.len() } else { flushed };
        println!("run {}: {} reports, {flushed} before a flush", self.runs, reports.len());
        self.sends.check(self.volume.path(), self.runs, reports, durable);
        self.calls.check(reports, flushed, &self.sends.survivors().collect());
    }
}

/// How many reports came before the start of the last flush that returned.
fn before_the_last_flush(reports: &[Report]) -> Option<usize> {
    let end = reports.iter().rposition(|report| matches!(report, Report::Flushed))?;
    reports[..end].iter().rposition(|report| matches!(report, Report::Flushing))
}
