//! Runs the child process again and again on one store, and checks the store against its reports.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::Duration;

use ferrylog::{MessageId, Store, StoreOptions, TopicOptions};
use ferrylog_tests::workload::{Name, WORKERS};
use ferrylog_tests::{Inbox, SMALL_SEGMENT, TOPIC, read_all};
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

/// Every message in the store, checked to be whole, single, and in the order of its key.
pub fn stored(dir: &Path) -> BTreeMap<Name, MessageId> {
    // Read-only, so that the recovery is left to the next child, who may be killed during it.
    let topic = StoreOptions::new().read_only(true).open(dir).unwrap().topic(TOPIC).unwrap();
    let (mut stored, mut last_of_key) = (BTreeMap::new(), BTreeMap::new());
    for record in topic.queues().iter().flat_map(read_all) {
        let name = Name::of(&record);
        assert!(last_of_key.insert(name.key(), name) < Some(name), "{name} is repeated or late");
        stored.insert(name, record.id());
    }
    for name in stored.keys() {
        assert!(
            name.batch().iter().all(|other| stored.contains_key(other)),
            "{name}'s batch is torn"
        );
    }
    assert_eq!(topic.stats().unwrap().messages, stored.len() as u64);
    stored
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
        self.run(messages, group, |child, _| assert!(child.wait().unwrap().success()));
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
        self.run(messages, group, |child, progress| {
            // A child that has finished its work gives no more lines.
            (0..lines).take_while(|_| progress.take()).count();
            meanwhile(child.id());
            child.kill().unwrap();
            assert!(matches!(child.wait().unwrap().code(), None | Some(0)), "the child failed");
        });
    }

    fn run(
        &mut self,
        messages: u32,
        group: Option<&str>,
        end: impl FnOnce(&mut Child, &Inbox<bool>),
    ) {
        self.runs += 1;
        let mut command = Command::new(env!("CARGO_BIN_EXE_crash-child"));
        command
            .arg(self.path())
            .args([self.runs, messages].map(|number| number.to_string()))
            .args(group);
        let mut child = KilledOnDrop(command.stdout(Stdio::piped()).spawn().unwrap());
        let (output, progress) = (BufReader::new(child.0.stdout.take().unwrap()), Inbox::default());
        let reader = thread::spawn({
            let progress = progress.clone();
            move || {
                let lines: Vec<String> =
                    output.lines().map(Result::unwrap).inspect(|_| progress.put(true)).collect();
                progress.put(false);
                lines
            }
        });
        end(&mut child.0, &progress);
        let was_killed = !child.0.wait().unwrap().success();
        self.record(&reader.join().unwrap(), group.unwrap_or_default(), was_killed);
    }

    fn record(&mut self, lines: &[String], group: &str, was_killed: bool) {
        let calls = self.calls.entry(group.to_owned()).or_default();
        let mut last_of_thread: BTreeMap<&str, usize> = BTreeMap::new();
        for line in lines {
            match line.split(' ').collect::<Vec<_>>()[..] {
                ["sent", name, id] => {
                    self.confirmed.insert(name.parse().unwrap(), id.parse().unwrap());
                }
                ["called", name, attempt, thread] => {
                    last_of_thread.insert(thread, calls.len());
                    calls.push(Call {
                        name: name.parse().unwrap(),
                        attempt: attempt.parse().unwrap(),
                        was_in_flight: false,
                    });
                }
                _ => panic!("the child said {line:?}"),
            }
        }
        last_of_thread.into_values().for_each(|index| calls[index].was_in_flight = was_killed);
    }

    /// Each confirmed message is there under its id, and no sender's messages have a gap.
    pub fn check_the_log(&self) -> BTreeMap<Name, MessageId> {
        let stored = stored(self.path());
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

/// So that a failed test leaves no child behind.
struct KilledOnDrop(Child);

impl Drop for KilledOnDrop {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
