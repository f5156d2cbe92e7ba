//! One run: a store that is used, ended and opened again, step by step.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use fastrand::Rng;
use ferrylog::{Error, Queue, Result, Store, StoreOptions, Topic};
use ferrylog_simulation::{Fault, SimulatedDisk};
use ferrylog_storage::Progress;
use ferrylog_tests::{SetClock, TOPIC};

use crate::coverage::{Coverage, Reached};
use crate::model::Model;
use crate::plan::{self, Blow, Ending, OUTPUT, Plan, Step, Trouble};
use crate::remaking::Deletion;

const AMPLE_BYTES: u64 = 1 << 40;
/// How many steps follow the one that is struck, in a run with one fault.
const STEPS_AFTER_FAULT: usize = 3;

#[derive(Debug, PartialEq, Eq)]
pub struct Summary {
    pub cuts: u64,
    pub operations: u64,
    /// The steps that may rewrite or truncate segments have made these operations.
    pub rewriting: Vec<Range<u64>>,
    pub reached: BTreeSet<Reached>,
    files: Vec<(PathBuf, u64)>,
}

/// The store while it is open.
pub struct Open {
    pub store: Store,
    pub topic: Topic,
    pub output: Topic,
    /// A group is opened only when it is used, so that its status can grow stale.
    pub groups: Vec<Option<Vec<Progress>>>,
}

impl Open {
    /// All the queues, in the order of the model's.
    pub fn queues(&self) -> impl Iterator<Item = &Queue> {
        self.topic.queues().iter().chain(self.output.queues())
    }

    pub fn queue(&self, index: usize) -> &Queue {
        self.queues().nth(index).unwrap()
    }
}

pub struct Run {
    seed: u64,
    pub trouble: Trouble,
    script: Option<Vec<Step>>,
    pub coverage: Coverage,
    pub plan: Plan,
    pub random: Rng,
    pub model: Model,
    pub disk: SimulatedDisk,
    pub clock: Arc<SetClock>,
    pub path: PathBuf,
    /// Whether a fault may have struck this process.
    pub is_faulty: bool,
    pub is_disk_limited: bool,
    /// Whether the disk has done nothing worse so far than lose power between steps.
    pub has_been_sound: bool,
    pub has_had_no_fault: bool,
    /// It has failed, so the process ends, and the next finds out what became of it.
    pub in_doubt: Option<Deletion>,
    /// Whether the cache may hold bytes that no sync will write.
    may_have_failed_sync: bool,
    history: Vec<String>,
    cuts: u64,
}

impl Run {
    pub fn new(seed: u64, trouble: Trouble) -> Self {
        Self::with_plan(seed, trouble, Plan::new)
    }

    pub fn of_rewrites(seed: u64, trouble: Trouble, script: Vec<Step>) -> Self {
        let mut run = Self::with_plan(seed, trouble, Plan::of_rewrites);
        run.script = Some(script);
        run
    }

    fn with_plan(seed: u64, trouble: Trouble, plan: fn(u64, &mut Rng) -> Plan) -> Self {
        // Groups are claimed by the store's path, for the whole process.
        static RUNS: AtomicU64 = AtomicU64::new(0);
        let mut random = Rng::with_seed(seed);
        let plan = plan(seed, &mut random);
        let disk_seed =
            if let Trouble::At { operation, .. } = trouble { seed << 32 | operation } else { seed };
        Self {
            seed,
            trouble,
            script: None,
            coverage: Coverage::default(),
            plan,
            random,
            model: Model::new(plan),
            disk: if plan.copy_on_write {
                SimulatedDisk::copy_on_write(disk_seed)
            } else {
                SimulatedDisk::new(disk_seed)
            },
            clock: SetClock::with_options().0,
            path: format!("/run/{}", RUNS.fetch_add(1, Relaxed)).into(),
            is_faulty: false,
            is_disk_limited: false,
            has_been_sound: true,
            has_had_no_fault: true,
            in_doubt: None,
            may_have_failed_sync: false,
            history: vec![format!("{plan:?}, with trouble {trouble:?}")],
            cuts: 0,
        }
    }

    pub fn play(mut self) -> Summary {
        let mut open = self.open(None);
        let (mut steps_after_fault, mut rewriting, script) = (0, Vec::new(), self.script.take());
        for step in script.unwrap_or_else(|| plan::steps(self.seed, self.trouble, &mut self.random))
        {
            self.history.push(format!("{step:?}"));
            let ending = match step {
                Step::Restart(ending) => Some(ending),
                _ => {
                    let before = self.disk.operations();
                    self.take(step, &mut open);
                    if matches!(step, Step::Background | Step::Compact | Step::Truncate(_)) {
                        rewriting.push(before..self.disk.operations());
                    }
                    let must_end = self.disk.has_crashed() || self.in_doubt.is_some();
                    must_end.then(|| self.ending_of_crash())
                }
            };
            if let Some(ending) = ending {
                open = self.restart(open, ending);
            }
            steps_after_fault += usize::from(
                matches!(self.trouble, Trouble::At { operation, .. } if operation < self.disk.operations()),
            );
            if steps_after_fault > STEPS_AFTER_FAULT {
                break;
            }
        }
        let operations = self.disk.operations();
        self.conclude(open);
        let files = self
            .disk
            .files()
            .into_iter()
            .map(|(path, size)| (path.strip_prefix(&self.path).unwrap().to_owned(), size));
        let reached = self.coverage.reached.clone();
        Summary { cuts: self.cuts, operations, rewriting, reached, files: files.collect() }
    }

    /// With the disk sound again, every group is checked, and the store must be whole and usable.
    fn conclude(&mut self, open: Open) {
        self.disk.interrupt_at(u64::MAX, || {});
        self.limit_disk(None);
        self.trouble = Trouble::None;
        let mut open = self.restart(open, Ending::PowerCut);
        self.audit_search(&open.topic).unwrap();
        for group in 0..self.plan.groups {
            assert!(self.open_group(&mut open, group).is_some());
        }
        assert_eq!(self.options().verify(&self.path).unwrap().damage, []);
        self.take(Step::Send, &mut open);
        assert_eq!(self.disk.signals(), 0, "a real process would have died of a signal");
    }

    pub fn options(&self) -> StoreOptions {
        let options = self.disk.options().clock(self.clock.clone()).reserve_bytes(256 << 10);
        if self.plan.is_mapped { options } else { options.max_mapped_bytes(0) }
    }

    fn restart(&mut self, open: Open, ending: Ending) -> Open {
        let is_closed = ending == Ending::Close && self.expect(open.store.close()).is_some();
        if is_closed {
            self.model.synced(|group| open.groups[group].is_some());
        }
        let is_known = !self.is_faulty && !self.is_disk_limited;
        let ending = match ending {
            _ if self.disk.has_crashed() => self.ending_of_crash(),
            // All that a close has promised must outlast the power.
            Ending::Close if self.random.bool() => Ending::PowerCut,
            ending => ending,
        };
        self.end_process(ending);
        drop(open);
        self.open(is_known.then_some(is_closed))
    }

    fn ending_of_crash(&mut self) -> Ending {
        match self.trouble {
            Trouble::At { ending, .. } => ending,
            _ => [Ending::Kill, Ending::PowerCut, Ending::PowerCut][self.random.usize(..3)],
        }
    }

    fn end_process(&mut self, ending: Ending) {
        self.history.push(format!(
            "the process ends by {ending:?} at operation {}",
            self.disk.operations()
        ));
        if ending == Ending::PowerCut {
            self.disk.cut_power()
        } else {
            self.disk.kill()
        }
        self.cuts += u64::from(ending == Ending::PowerCut);
        self.model.ended(ending);
        self.is_faulty = false;
        self.may_have_failed_sync &= ending != Ending::PowerCut;
    }

    /// Tries until it opens and has been checked. `was_closed` is what it must then report.
    fn open(&mut self, mut was_closed: Option<bool>) -> Open {
        loop {
            let options = self.options();
            // Before its fault, a run is much like the one with no trouble, which has the previews.
            let is_early = matches!(self.trouble, Trouble::At { operation, .. } if operation >= self.disk.operations());
            let preview = if is_early { None } else { self.preview() };
            match self.trouble {
                Trouble::At { operation, blow, .. } if is_early => match blow {
                    Blow::Fault(fault) => self.arm(operation, fault),
                    Blow::FullDisk => self.fill_disk_at(operation),
                },
                Trouble::AtRandom if !self.has_been_sound && self.random.u8(..3) == 0 => {
                    self.arm_at_random()
                }
                _ => {}
            }
            let opened = options.open(&self.path).and_then(|store| {
                if let Some(preview) = preview {
                    assert_eq!(preview, self.view(&store)?, "the owner finds what no reader saw");
                }
                self.audit_deletion(&store)?;
                let topic = store.ensure_topic(TOPIC, self.plan.topic)?;
                let output = store.ensure_topic(OUTPUT, self.plan.output)?;
                let open = Open { store, topic, output, groups: vec![None; self.plan.groups] };
                self.audit_queues(&open, was_closed).map(|()| open)
            });
            if let Some(mut open) = self.expect(opened) {
                for group in 0..self.plan.groups {
                    if !self.model.groups[group].exists {
                        self.open_group(&mut open, group);
                    }
                }
                return open;
            }
            let ending = self.ending_of_crash();
            self.end_process(ending);
            self.limit_disk(None);
            was_closed = None;
        }
    }

    pub fn arm_at_random(&mut self) {
        let fault = [Fault::Crash, Fault::Crash, Fault::Once, Fault::Once, Fault::ForGood]
            [self.random.usize(..5)];
        let distance = 1 << self.random.u32(2..8);
        let operation = self.disk.operations() + self.random.u64(..distance);
        self.arm(operation, fault);
    }

    fn arm(&mut self, operation: u64, fault: Fault) {
        self.history.push(format!("{fault:?} is armed for operation {operation}"));
        self.disk.fail_at(operation, fault);
        (self.is_faulty, self.has_been_sound, self.has_had_no_fault) = (true, false, false);
        self.may_have_failed_sync |= fault != Fault::Crash;
        if self.plan.copy_on_write && self.may_have_failed_sync {
            self.limit_disk(None);
        }
    }

    fn fill_disk_at(&mut self, operation: u64) {
        let disk = self.disk.clone();
        self.disk.interrupt_at(operation, move || disk.set_capacity(0));
        (self.is_disk_limited, self.has_been_sound) = (true, false);
    }

    pub fn limit_disk(&mut self, free_bytes: Option<u64>) {
        // Outside the guarantees: recovery would have no room to write those bytes again.
        let free_bytes =
            free_bytes.filter(|_| !(self.plan.copy_on_write && self.may_have_failed_sync));
        self.disk.set_capacity(free_bytes.map_or(AMPLE_BYTES, |free| self.disk.used() + free));
        self.is_disk_limited = free_bytes.is_some();
        self.has_been_sound &= free_bytes.is_none();
    }

    /// Checks that an error has a cause in what was done to the store.
    pub fn expect<T>(&mut self, result: Result<T>) -> Option<T> {
        let error = match result {
            Ok(value) => return Some(value),
            Err(error) => error,
        };
        self.history.push(format!("  {error}"));
        let cause = if let Error::OutcomeUnknown { cause } = &error { cause } else { &error };
        let has_cause = match cause {
            Error::TopicFull { topic, .. } if topic == OUTPUT => {
                self.plan.output.get_max_bytes().is_some()
            }
            Error::TopicFull { .. } => self.plan.topic.get_max_bytes().is_some(),
            Error::DiskFull { .. } => self.is_disk_limited || self.is_faulty,
            Error::Io { .. } | Error::SyncFailed { .. } => self.is_faulty,
            _ => false,
        };
        assert!(has_cause, "an error with no cause: {error}");
        None
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}\nreplay with FERRYLOG_SEED={}", self.history.join("\n"), self.seed);
        }
    }
}
