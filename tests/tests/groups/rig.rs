//! A store on the simulated disk, where nothing happens unless the test does it.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, mpsc};

use ferrylog::{
    DeadLetter, Group, Message, Offset, Queue, Record, Result, Stage, Store, StoreOptions, Topic,
    TopicOptions, Verdict,
};
use ferrylog_simulation::SimulatedDisk;
use ferrylog_storage::{Progress, Status, Tries};
use ferrylog_tests::{GROUP, SMALL_SEGMENT, SetClock, TOPIC, unsynced};

pub const KEY: &str = "order-17";
pub const CAP: u64 = 512 << 10;
/// Two fill a segment.
pub const LARGE: usize = 25_000;
pub const TRIES: Tries = Tries { failed: 3, interrupted: 0 };
pub const CONDEMNED: Status = Status::Condemned { tries: TRIES, holds: true };

/// Where a message is, for the group.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum State {
    Pending,
    /// A dead letter, copied or not.
    Standing,
    Redriven,
    Finished,
}

#[derive(Clone)]
pub struct Rig {
    pub disk: SimulatedDisk,
    pub clock: Arc<SetClock>,
    pub store: Store,
    pub topic: Topic,
}

impl Rig {
    /// With small segments, and the group.
    pub fn new() -> Self {
        Self::with(0, unsynced())
    }

    pub fn with(seed: u64, topic: TopicOptions) -> Self {
        // Groups are claimed by the store's path, for the whole process.
        static STORES: AtomicU64 = AtomicU64::new(0);
        let (disk, clock) = (SimulatedDisk::new(seed), SetClock::with_options().0);
        let store = options(&disk, &clock).open(format!("/{}", STORES.fetch_add(1, Relaxed)));
        let store = store.unwrap();
        let topic = store.ensure_topic(TOPIC, topic.segment_bytes(SMALL_SEGMENT)).unwrap();
        store.claim_group(TOPIC, GROUP).unwrap().open().unwrap();
        Self { disk, clock, store, topic }
    }

    /// With two messages that leave no room for a letter, both condemned.
    pub fn too_full_for_letters() -> Self {
        let rig = Self::with(0, unsynced().max_bytes(CAP));
        // Or the store would trade their segments for their letters.
        rig.store.claim_group(TOPIC, "slow").unwrap().open().unwrap();
        rig.send(2, 200_000);
        (0..2).for_each(|offset| rig.progress().set_status(Offset(offset), CONDEMNED).unwrap());
        rig
    }

    pub fn options(&self) -> StoreOptions {
        options(&self.disk, &self.clock)
    }

    fn open(&self, options: StoreOptions) -> Self {
        let store = options.open(self.store.path()).unwrap();
        Self { topic: store.topic(TOPIC).unwrap(), store, ..self.clone() }
    }

    pub fn read_only(&self) -> Self {
        self.open(self.options().read_only(true))
    }

    pub fn after_close(&self) -> Self {
        self.store.close().unwrap();
        self.open(self.options())
    }

    pub fn after_kill(&self) -> Self {
        self.disk.kill();
        self.open(self.options())
    }

    pub fn after_power_cut(&self) -> Self {
        self.disk.cut_power();
        self.open(self.options())
    }

    pub fn queue(&self) -> &Queue {
        &self.topic.queues()[0]
    }

    pub fn group(&self) -> Group {
        self.topic.group(GROUP).unwrap()
    }

    /// Claims the group for as long as the result lives.
    pub fn progress(&self) -> Progress {
        self.store.claim_group(TOPIC, GROUP).unwrap().open().unwrap().remove(0)
    }

    /// Sends messages of one key to the first queue, each stamped with its offset in seconds.
    pub fn send(&self, messages: usize, bytes: usize) {
        for _ in 0..messages {
            self.clock.set(self.queue().end().0);
            self.queue().append(Message::new(vec![7; bytes]).key(KEY)).unwrap();
        }
    }

    /// Buries these messages as holders, and returns their letters.
    pub fn bury(&self, offsets: impl IntoIterator<Item = u64>) -> Vec<Offset> {
        let progress = self.progress();
        offsets.into_iter().map(|offset| bury(&progress, offset).unwrap()).collect()
    }

    /// The offsets of the messages that the group lists as dead letters.
    pub fn listed(&self) -> Vec<u64> {
        self.group().dead_letters().map(|letter| letter.unwrap().record.offset().0).collect()
    }

    /// What a search says of each message that it finds.
    pub fn stages(&self) -> Vec<Stage> {
        self.topic.find(KEY).map(|found| found.unwrap().groups[0].1).collect()
    }

    /// The state of each message sent to the first queue, which must have exactly one.
    pub fn states(&self) -> Vec<State> {
        let progress = self.progress();
        let in_queue = |offset| match progress.status(Offset(offset)).unwrap() {
            Status::Condemned { .. } => State::Standing,
            status if status.is_finished() => State::Finished,
            _ => State::Pending,
        };
        let mut states: Vec<State> = (0..self.queue().end().0).map(in_queue).collect();
        let copies = progress.open_letters();
        for copy in (copies.start.0..copies.end.0).map(Offset) {
            let Some(letter) = progress.letter(copy).unwrap() else { continue };
            let state = &mut states[letter.record.offset().0 as usize];
            assert_eq!(*state, State::Finished, "it also has a letter: {letter:?}");
            let is_redriven = progress.letter_status(copy).unwrap().is_redriven();
            *state = if is_redriven { State::Redriven } else { State::Standing };
        }
        states
    }

    /// Runs `look`, with `act` before its disk operation of this number. Returns whether it got so far.
    pub fn interrupts(&self, step: u64, act: fn(&Self), look: impl FnOnce()) -> bool {
        let (this, (acted, has_acted)) = (self.clone(), mpsc::channel());
        self.disk.interrupt_at(self.disk.operations() + step, move || {
            act(&this);
            acted.send(()).unwrap();
        });
        println!("interrupting at step {step}");
        look();
        self.disk.interrupt_at(u64::MAX, || {});
        let has_acted = has_acted.try_recv().is_ok();
        assert!(has_acted || step > 0, "it never used the disk");
        has_acted
    }

    /// The files whose paths end like this, in order.
    pub fn files(&self, ending: &str) -> Vec<PathBuf> {
        let paths = self.disk.files().into_iter().map(|(path, _)| path);
        paths.filter(|path| path.to_str().unwrap().ends_with(ending)).collect()
    }

    pub fn flip(&self, path: &PathBuf, position: usize) {
        let mut bytes = self.disk.read(path).unwrap();
        bytes[position] ^= 1;
        self.disk.write(path, &bytes);
    }
}

fn options(disk: &SimulatedDisk, clock: &Arc<SetClock>) -> StoreOptions {
    disk.options().reserve_bytes(0).clock(clock.clone())
}

pub fn verdict() -> Verdict {
    Verdict::new(3, "no answer").holding(true)
}

pub fn record(queue: &Queue, offset: u64) -> Result<Record> {
    queue.reader(Offset(offset)).read().map(Option::unwrap)
}

pub fn bury(progress: &Progress, offset: u64) -> Result<Offset> {
    progress.bury(&record(progress.queue(), offset)?, &verdict())
}

/// Picks the letter of one message.
pub fn of(offset: u64) -> impl Fn(&DeadLetter) -> bool {
    move |letter| letter.record.offset().0 == offset
}

pub fn holders(progress: &Progress) -> Vec<u64> {
    let mut offsets = Vec::new();
    progress.each_holder(|record| offsets.push(record.offset().0)).unwrap();
    offsets
}
