//! A topic, a status index and a clock in memory, with a scheduler running on them.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use ferrylog_storage::Status;
use parking_lot::Mutex;

use crate::scheduler::{
    Backlog, Call, Idle, Patience, Place, Scheduler, Setback, Token, Work, is_settled,
};
use crate::subscription::Policy;
use crate::{Clock, Next, Offset, QueueId, Result, Subscription};

#[derive(Debug)]
pub struct ManualClock(Instant, Mutex<Duration>);

impl Clock for ManualClock {
    fn wall(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_secs(1_800_000_000) + *self.1.lock()
    }

    fn monotonic(&self) -> Instant {
        self.0 + *self.1.lock()
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Entry {
    pub place: Place,
    pub key: Option<&'static str>,
    pub status: Status,
}

/// What survives a restart.
#[derive(Default)]
pub struct Stored {
    pub queues: Vec<Vec<Entry>>,
    /// Whether each dead letter holds. A letter has the offset of its message.
    pub letters: BTreeMap<Place, bool>,
    pub loses_links: bool,
    pub lost: BTreeSet<Place>,
    pub unreported: Vec<Place>,
    pub cut_links: BTreeSet<Place>,
    pub reads: u64,
}

impl Stored {
    pub fn entry(&mut self, place: Place) -> &mut Entry {
        &mut self.queues[place.queue.index()][place.offset.0 as usize]
    }

    /// As a cap or damage would.
    pub fn lose(&mut self, queue: QueueId, offsets: Range<usize>) {
        for entry in &mut self.queues[queue.index()][offsets.clone()] {
            self.lost.insert(entry.place);
            if let Status::Waiting { next: Some(offset), .. } = entry.status
                && offsets.start == 0
                && offset.0 >= offsets.end as u64
            {
                self.cut_links.insert(Place { queue, offset });
            }
            if !entry.status.is_finished() {
                entry.status = Status::Done;
                self.unreported.push(entry.place);
            }
        }
    }

    pub fn holds(&self, entry: &Entry) -> bool {
        self.letters.get(&entry.place) == Some(&true)
            || matches!(entry.status, Status::Condemned { holds: true, .. })
    }
}

pub struct Memory {
    stored: Rc<RefCell<Stored>>,
    unread: Vec<Offset>,
    turns: Vec<QueueId>,
}

impl Memory {
    fn next_turn(&self) -> Option<usize> {
        let queues = &self.stored.borrow().queues;
        self.turns
            .iter()
            .position(|queue| self.unread[queue.index()].0 < queues[queue.index()].len() as u64)
    }
}

impl Backlog for Memory {
    type Message = Entry;
    type Loss = ();

    fn key(message: &Entry) -> Option<&str> {
        message.key
    }

    fn read_on(&mut self, queue: QueueId) {
        assert!(!self.turns.contains(&queue), "a queue was given two turns");
        self.turns.push(queue);
    }

    fn next_unread(&mut self) -> Result<Option<(Place, Entry)>> {
        let Some(queue) = self.next_turn().map(|turn| self.turns.remove(turn)) else {
            return Ok(None);
        };
        let place = Place { queue, offset: self.unread[queue.index()] };
        self.unread[queue.index()] = place.offset + 1;
        let entry = self.fetch(place)?;
        if entry.is_none() {
            self.read_on(queue);
        }
        Ok(entry.map(|entry| (place, entry)))
    }

    fn has_unread(&self) -> bool {
        self.next_turn().is_some()
    }

    fn unread_from(&self, queue: QueueId) -> Offset {
        self.unread[queue.index()]
    }

    fn fetch(&mut self, place: Place) -> Result<Option<Entry>> {
        let mut stored = self.stored.borrow_mut();
        stored.reads += 1;
        Ok(Some(*stored.entry(place)).filter(|_| !stored.lost.contains(&place)))
    }

    fn status(&self, place: Place) -> Result<Status> {
        Ok(self.stored.borrow_mut().entry(place).status)
    }

    fn set_status(&mut self, place: Place, status: Status) -> Result<()> {
        let mut stored = self.stored.borrow_mut();
        let status = match status {
            Status::Waiting { tries, .. } if stored.loses_links => {
                Status::Waiting { tries, next: None }
            }
            status => status,
        };
        if stored.lost.contains(&place) {
            return Ok(());
        }
        let entry = stored.entry(place);
        assert!(!entry.status.is_finished(), "{entry:?} was set to {status:?}");
        entry.status = status;
        Ok(())
    }

    fn floor(&self, queue: QueueId) -> Offset {
        let entries = &self.stored.borrow().queues[queue.index()];
        Offset(entries.iter().take_while(|entry| entry.status.is_finished()).count() as u64)
    }

    fn pending_before(&self, end: Place) -> Result<u64> {
        let entries = &self.stored.borrow().queues[end.queue.index()][..end.offset.0 as usize];
        Ok(entries.iter().filter(|entry| !is_settled(entry.status)).count() as u64)
    }

    fn each_held_key(&self, queue: QueueId, visit: impl FnMut(Option<&str>)) -> Result<()> {
        let stored = self.stored.borrow();
        stored.queues[queue.index()]
            .iter()
            .filter(|entry| stored.holds(entry))
            .map(|entry| entry.key)
            .for_each(visit);
        Ok(())
    }

    fn may_have_losses(&self) -> bool {
        !self.stored.borrow().unreported.is_empty()
    }

    fn take_losses(&mut self) -> Option<(Place, Vec<()>)> {
        self.stored.borrow_mut().unreported.pop().map(|place| (place, vec![()]))
    }

    fn is_losing(&self) -> bool {
        false
    }

    fn take_cut_links(&mut self, queue: QueueId) -> Vec<Offset> {
        let links = &mut self.stored.borrow_mut().cut_links;
        let taken =
            links.iter().filter(|link| link.queue == queue).map(|link| link.offset).collect();
        links.retain(|link| link.queue != queue);
        taken
    }
}

pub struct Model {
    pub scheduler: Scheduler<Memory>,
    pub stored: Rc<RefCell<Stored>>,
    pub clock: Arc<ManualClock>,
    pub policy: Policy,
}

impl Model {
    pub fn new(queues: usize, settings: impl FnOnce(Subscription) -> Subscription) -> Self {
        let stored =
            Rc::new(RefCell::new(Stored { queues: vec![Vec::new(); queues], ..Stored::default() }));
        let clock = Arc::new(ManualClock(Instant::now(), Mutex::default()));
        let policy = settings(Subscription::new("t", "g").workers(4)).policy;
        Self { scheduler: Self::start(&stored, &clock, policy), stored, clock, policy }
    }

    fn start(
        stored: &Rc<RefCell<Stored>>,
        clock: &Arc<ManualClock>,
        policy: Policy,
    ) -> Scheduler<Memory> {
        let queues = stored.borrow().queues.len();
        let memory =
            Memory { stored: stored.clone(), unread: vec![Offset(0); queues], turns: Vec::new() };
        let mut scheduler = Scheduler::new(memory, clock.clone(), policy, 1);
        (0..queues as u32).for_each(|queue| scheduler.open_queue(QueueId(queue)).unwrap());
        scheduler
    }

    /// As after a killed process.
    pub fn restart(&mut self) {
        self.scheduler = Self::start(&self.stored, &self.clock, self.policy);
    }

    pub fn send(&mut self, queue: u32, key: Option<&'static str>) {
        let entries = &mut self.stored.borrow_mut().queues[queue as usize];
        let place = Place { queue: QueueId(queue), offset: Offset(entries.len() as u64) };
        entries.push(Entry { place, key, status: Status::NEW });
    }

    pub fn now(&self) -> Instant {
        self.clock.monotonic()
    }

    pub fn advance(&mut self, time: Duration) {
        *self.clock.1.lock() += time;
        if self.scheduler.may_have_expired(self.now()) {
            self.scheduler.expire(self.now()).unwrap();
        }
    }

    /// Whether there would be work after this long, if nothing else happened.
    pub fn has_work_in(&self, time: Duration) -> bool {
        *self.clock.1.lock() += time;
        let has_work = self.scheduler.has_work();
        *self.clock.1.lock() -= time;
        has_work
    }

    /// Returns false if there is no alarm.
    pub fn advance_to_alarm(&mut self) -> bool {
        let alarm = self.scheduler.next_alarm();
        alarm.map(|alarm| self.advance(alarm.saturating_duration_since(self.now()))).is_some()
    }

    pub fn file(&mut self, setback: &Setback<Entry>, has_room: bool) {
        let place = setback.message.place;
        let letter = match setback.next {
            Next::Dead { holds } if has_room && !self.stored.borrow().lost.contains(&place) => {
                let mut stored = self.stored.borrow_mut();
                assert!(stored.letters.insert(place, holds).is_none(), "buried twice");
                stored.entry(place).status = Status::Dead;
                Some(place.offset)
            }
            _ => None,
        };
        self.scheduler.filed(setback.token, letter).unwrap();
    }

    pub fn pardon(&mut self, token: Token, place: Place, letter: Option<Offset>) {
        let mut stored = self.stored.borrow_mut();
        assert_eq!(stored.letters.remove(&place).is_some(), letter.is_some());
        if letter.is_none() {
            stored.entry(place).status = Status::Done;
        }
        drop(stored);
        self.scheduler.filed(token, None).unwrap();
    }

    /// The next call, with any chores before it done.
    pub fn call(&mut self) -> Option<Call<Entry>> {
        loop {
            match self.scheduler.next_work().unwrap()? {
                Work::Call(call) => return Some(call),
                Work::File(setback) => self.file(&setback, true),
                Work::Pardon { token, place, letter } => self.pardon(token, place, letter),
                Work::Report(_) => self.scheduler.reported(),
                Work::Yield => {}
            }
        }
    }

    pub fn idle(&self, patience: Patience) -> Option<Idle> {
        let ends: Vec<Offset> =
            self.stored.borrow().queues.iter().map(|queue| Offset(queue.len() as u64)).collect();
        self.scheduler.idle(&ends, patience).map(Result::unwrap)
    }
}
