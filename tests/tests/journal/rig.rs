//! A store on a simulated disk, with the topics `a` and `b`, and a group `g` of `a`.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};

use ferrylog_simulation::{Call, Fault, SimulatedDisk};
use ferrylog_storage::{Message, Offset, Progress, Queue, Result, Store, TopicOptions};
use ferrylog_tests::texts;

pub struct Rig {
    pub disk: SimulatedDisk,
    pub store: Store,
}

impl Rig {
    pub fn new(seed: u64, options: TopicOptions) -> Self {
        Self::on(SimulatedDisk::new(seed), options)
    }

    pub fn on(disk: SimulatedDisk, options: TopicOptions) -> Self {
        // Groups are claimed by the store's path, for the whole process.
        static STORES: AtomicU64 = AtomicU64::new(0);
        let store =
            disk.options().open(format!("/{}", STORES.fetch_add(1, Ordering::Relaxed))).unwrap();
        for name in ["a", "b"] {
            store.ensure_topic(name, options).unwrap();
        }
        disk.record_calls();
        Self { disk, store }
    }

    pub fn queue(&self, topic: &str) -> Queue {
        self.store.topic(topic).unwrap().queues()[0].clone()
    }

    pub fn send(&self, topic: &str, body: &str) {
        self.queue(topic).append(Message::new(body)).unwrap();
    }

    pub fn texts(&self, topic: &str) -> Vec<String> {
        texts(&self.queue(topic))
    }

    pub fn progress(&self) -> Vec<Progress> {
        self.store.claim_group("a", "g").unwrap().open().unwrap()
    }

    /// Completes a message of `a`, and sends `body` to `b` with that.
    pub fn forward(&self, offset: u64, body: &str) -> Result<()> {
        let (progress, to) = (self.progress(), self.queue("b"));
        let mut transaction = self.store.transaction();
        transaction.complete(&progress[0], Offset(offset)).append(&to, Message::new(body));
        transaction.commit().map(drop)
    }

    /// The syncs of files and directories since the last call.
    pub fn syncs(&self) -> usize {
        let calls = self.disk.take_calls().into_iter();
        calls.filter(|call| matches!(call, Call::Sync | Call::SyncDir)).count()
    }

    pub fn journal_files(&self) -> Vec<(PathBuf, u64)> {
        self.files_named("ferrylog-journal")
    }

    pub fn journal_bytes(&self) -> u64 {
        self.journal_files().iter().map(|(_, bytes)| bytes).sum()
    }

    pub fn files_named(&self, part: &str) -> Vec<(PathBuf, u64)> {
        let files = self.disk.files().into_iter();
        files.filter(|(path, _)| path.to_string_lossy().contains(part)).collect()
    }

    pub fn read_only(&self) -> Self {
        let store = self.disk.options().read_only(true).open(self.store.path()).unwrap();
        Self { disk: self.disk.clone(), store }
    }

    /// Opens the store again, after its process has ended.
    pub fn reopened(&self) -> Self {
        let store = self.disk.options().open(self.store.path()).unwrap();
        Self { disk: self.disk.clone(), store }
    }

    pub fn after_kill(&self) -> Self {
        self.disk.kill();
        self.reopened()
    }

    pub fn after_power_cut(&self) -> Self {
        self.disk.cut_power();
        self.reopened()
    }
}

/// Cuts the power at each step of `act` in turn, and after its last, and checks the store each time.
pub fn cut_at_every_step(
    prepare: impl Fn(u64) -> Rig,
    act: impl Fn(&Rig) -> Result<()>,
    check: impl Fn(&Rig, bool),
) {
    for seed in 0..4 {
        for step in 0.. {
            let rig = prepare(seed << 32 | step);
            rig.disk.fail_at(rig.disk.operations() + step, Fault::Crash);
            let has_returned = act(&rig).is_ok() && !rig.disk.has_crashed();
            let after = rig.after_power_cut();
            assert!(after.store.recovery().damage.is_empty(), "at step {step}");
            check(&after, has_returned);
            if has_returned {
                assert!(step > 0, "it has made no call");
                break;
            }
        }
    }
}
