//! Random sends, clock steps, settings and restarts, against a list of all that was stored.

use std::time::Duration;

use fastrand::Rng;
use ferrylog::{Appended, Message, Offset, TopicOptions};
use ferrylog_simulation::step_background;
use ferrylog_tests::unsynced;

use crate::rig::{Rig, repeat_of};

const SEEDS: u64 = 60;
const STEPS: usize = 300;

/// A message with an id. Times are in seconds.
struct Stored {
    id: u8,
    receipt: Appended,
    stamp: u64,
    /// The time that has passed since. None does while the clock is set back.
    age: u64,
}

struct Model {
    stored: Vec<Stored>,
    now: u64,
    seconds: u64,
    ids: usize,
}

impl Model {
    fn new(random: &mut Rng) -> Self {
        let (seconds, ids) = (random.u64(1..20), random.usize(1..15));
        Self { stored: Vec::new(), now: 10_000, seconds, ids }
    }

    fn apply(&self, topic: TopicOptions) -> TopicOptions {
        topic.dedup_for(Duration::from_secs(self.seconds)).dedup_ids(self.ids)
    }

    fn is_on(&self) -> bool {
        self.seconds > 0 && self.ids > 0
    }

    fn pass(&mut self, seconds: u64) {
        self.now += seconds;
        self.stored.iter_mut().for_each(|stored| stored.age += seconds);
    }

    /// The answers that a send may get, where `None` is to be stored. Only setting the clock back
    /// makes for more than one: an id that was out of the window may then be in it again, or not.
    fn answers(&self, id: u8) -> Vec<Option<Appended>> {
        let mut answers = Vec::new();
        for (index, stored) in self.stored.iter().enumerate().rev() {
            let (later, end) = (&self.stored[index + 1..], stored.stamp + self.seconds);
            let outlasts =
                |later: &&Stored| later.stamp >= stored.stamp && later.age < self.seconds;
            let outlasting = || later.iter().filter(outlasts).count();
            if self.is_on() && stored.id == id && self.now < end && outlasting() < self.ids {
                answers.push(Some(repeat_of(stored.receipt)));
                let is_latest = later.iter().all(|later| later.id != id);
                if is_latest && stored.age < self.seconds && later.len() < self.ids {
                    return answers;
                }
            }
        }
        answers.push(None);
        answers
    }

    fn send(&mut self, rig: &Rig, random: &mut Rng) {
        let ids = Vec::from_iter((0..random.u8(1..5)).map(|_| random.u8(..20)));
        let batch = ids.iter().map(|&id| {
            let text = if id == 0 { String::new() } else { id.to_string() };
            Message::new(vec![id; random.usize(..10_000)]).dedup_id(text)
        });
        let (mut next, mut new): (Offset, Vec<Stored>) = (rig.queue().end(), Vec::new());
        let receipts = rig.queue().append_batch(&Vec::from_iter(batch)).unwrap();
        assert_eq!(receipts.len(), ids.len());
        for (id, receipt) in ids.into_iter().zip(receipts) {
            let answers = match new.iter().find(|first| first.id == id && self.is_on()) {
                Some(first) => vec![Some(repeat_of(first.receipt))],
                None => self.answers(id),
            };
            let answer = receipt.duplicate.then_some(receipt);
            assert!(answers.contains(&answer), "id {id} got {receipt:?}, not one of {answers:?}");
            if !receipt.duplicate {
                assert_eq!(receipt.offset, next);
                next = next + 1;
                new.extend((id != 0).then_some(Stored { id, receipt, stamp: self.now, age: 0 }));
            }
        }
        assert_eq!(rig.queue().end(), next);
        self.stored.extend(new);
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Twist {
    /// A group finishes all, and nothing is kept for replay.
    Retention,
    Settings,
    ClockGoesBack,
}

fn run(seed: u64, twists: &[Twist]) {
    println!("seed {seed}");
    let mut random = Rng::with_seed(seed);
    let mut model = Model::new(&mut random);
    let mut rig = Rig::seeded(seed, model.apply(unsynced().keep_for(Duration::ZERO)));
    for _ in 0..STEPS {
        rig.at(Duration::from_secs(model.now));
        match random.u8(..20) {
            0 => rig = rig.reopen(),
            1 => rig = rig.after_kill(),
            2 => step_background(&rig.store),
            3 | 4 if twists.contains(&Twist::Retention) => rig.finish_all(),
            5 if twists.contains(&Twist::Settings) => {
                (model.seconds, model.ids) = (random.u64(..20), random.usize(..15));
                rig.configure(|topic| model.apply(topic));
            }
            6 if twists.contains(&Twist::ClockGoesBack) => model.now -= random.u64(..20),
            7..=10 => model.pass(random.u64(..6)),
            _ => model.send(&rig, &mut random),
        }
    }
    assert_eq!(rig.queue().first() > Offset(0), twists.contains(&Twist::Retention));
}

#[test]
fn restarts_and_retention_change_no_answer() {
    (0..SEEDS).for_each(|seed| run(seed, &[Twist::Retention]));
}

#[test]
fn the_answers_follow_the_settings_of_the_moment() {
    (0..SEEDS).for_each(|seed| run(seed, &[Twist::Settings]));
}

#[test]
fn a_clock_that_goes_back_and_forth_costs_no_id_that_never_left_the_window() {
    for seed in 0..SEEDS {
        run(seed, &[Twist::ClockGoesBack, [Twist::Retention, Twist::Settings][seed as usize % 2]]);
    }
}
