//! Runs the child process again and again on one store, and checks the store against its reports.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::process::Command;
use std::thread;
use std::time::Duration;

use ferrylog::{MessageId, Store, TopicOptions};
use ferrylog_tests::child::{Child, Ended};
use ferrylog_tests::report::Report;
use ferrylog_tests::workload::{Name, WORKERS};
use ferrylog_tests::{SMALL_SEGMENT, TOPIC, stored};
use tempfile::TempDir;

pub struct History {
    dir: TempDir,
    runs: u32,
    confirmed: BTreeMap<Name, MessageId>,
    calls: BTreeMap<String, Vec<Call>>,
}

#[derive(Debug)]
struct Call {
    name: Name,
    attempt: u32,
    /// It was its thread's last call before a kill, so its outcome may not have been recorded.
    was_in_flight: bool,
}

impl History {
    pub fn new(options: TopicOptions) -> Self {
        let dir = tempfile::tempdir().unwrap();
        Store::open(&dir)
            .unwrap()
            .ensure_topic(TOPIC, options.segment_bytes(SMALL_SEGMENT))
            .unwrap();
        Self { dir, runs: 0, confirmed: BTreeMap::new(), calls: BTreeMap::new() }
    }

    pub fn path(&self) -> &Path {
        self.dir.path()
    }

    pub fn run_to_the_end(&mut self, messages: u32, group: Option<&str>) {
        let ended = self.start(messages, group).finish();
        self.record(ended, group);
    }

    /// One kill in five comes while the child starts up, and the others some way into its work.
    pub fn run_and_kill(&mut self, messages: u32, group: Option<&str>) {
        let lines = if self.runs % 5 == 4 { 0 } else { fastrand::usize(200..600) };
        let delay = Duration::from_micros(fastrand::u64(..if lines == 0 { 20_000 } else { 500 }));
        self.run_and_kill_after(messages, group, lines, |_| thread::sleep(delay));
    }

    /// Kills the child once it has reported so many lines, and `meanwhile` has had its pid.
    pub fn run_and_kill_after(
        &mut self,
        messages: u32,
        group: Option<&str>,
        lines: usize,
        meanwhile: impl FnOnce(u32),
    ) {
        let child = self.start(messages, group);
        child.wait_for_reports(lines);
        meanwhile(child.id());
        self.record(child.kill(), group);
    }

    fn start(&mut self, messages: u32, group: Option<&str>) -> Child {
        self.runs += 1;
        Child::spawn(
            Command::new(env!("CARGO_BIN_EXE_crash-child"))
                .arg(self.path())
                .args([self.runs, messages].map(|number| number.to_string()))
                .args(group),
        )
    }

    fn record(&mut self, Ended { reports, was_killed }: Ended, group: Option<&str>) {
        let calls = self.calls.entry(group.unwrap_or_default().to_owned()).or_default();
        let mut last_of_thread: BTreeMap<String, usize> = BTreeMap::new();
        for report in reports {
            match report {
                Report::Sent { name, id, .. } => {
                    self.confirmed.insert(name, id);
                }
                Report::Called { name, attempt, thread, .. } => {
                    last_of_thread.insert(thread, calls.len());
                    calls.push(Call { name, attempt, was_in_flight: false });
                }
                Report::Flushing | Report::Flushed => {}
            }
        }
        last_of_thread.into_values().for_each(|index| calls[index].was_in_flight = was_killed);
    }

    /// Each confirmed message is there under its id, and no sender's messages have a gap.
    pub fn check_the_log(&self) -> BTreeMap<Name, MessageId> {
        let stored = stored::by_name(self.path());
        for (name, id) in &self.confirmed {
            assert_eq!(stored.get(name), Some(id), "{name} is lost");
        }
        for name in stored.keys().filter(|name| name.number > 0) {
            assert!(
                stored.contains_key(&Name { number: name.number - 1, ..*name }),
                "a gap before {name}"
            );
        }
        let ids: BTreeSet<String> = stored.values().map(MessageId::to_string).collect();
        assert_eq!(ids.len(), stored.len());
        stored
    }

    /// Each key's calls are exactly its planned attempts in order, but for repeats of a call that
    /// was in flight at a kill.
    pub fn check_the_calls(&self, group: &str) {
        let mut planned: BTreeMap<String, Vec<(Name, u32)>> = BTreeMap::new();
        for name in self.check_the_log().into_keys() {
            planned
                .entry(name.key())
                .or_default()
                .extend((1..=name.failures() + 1).map(|attempt| (name, attempt)));
        }
        let mut made: BTreeMap<String, Vec<(Name, u32)>> = BTreeMap::new();
        let (mut previous, mut repeats): (BTreeMap<String, &Call>, usize) = (BTreeMap::new(), 0);
        for call in &self.calls[group] {
            match previous.insert(call.name.key(), call) {
                Some(before) if (before.name, before.attempt) == (call.name, call.attempt) => {
                    assert!(before.was_in_flight, "{call:?} repeats a call that had finished");
                    repeats += 1;
                }
                _ => made.entry(call.name.key()).or_default().push((call.name, call.attempt)),
            }
        }
        assert!(repeats <= WORKERS * self.runs as usize);
        for (key, planned) in &planned {
            let first_difference =
                planned.iter().zip(&made[key]).find(|(planned, made)| planned != made);
            assert_eq!((first_difference, made[key].len()), (None, planned.len()));
        }
        assert_eq!(made.len(), planned.len());
    }
}
