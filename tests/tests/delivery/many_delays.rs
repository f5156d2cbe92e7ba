//! More delays than a subscription keeps in memory, through restarts, damage and losses.

use std::ops::Range;
use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use ferrylog::testing::ManualClock;
use ferrylog::{
    Clock, Error, Failure, LossCause, Message, OnDamage, Order, StoreOptions, Subscription,
    TopicOptions, WhenFull,
};
use ferrylog_storage::seams::step_background;
use ferrylog_tests::{Fixture, PATIENCE, SMALL_SEGMENT, files, unsynced};
use futures_util::FutureExt;

use crate::steps::{calls, restart};
use crate::{GROUP, HOUR, SECOND, Watched, subscription};

/// This is more than a subscription keeps in memory, and fills three blocks of a segment and more.
const MANY: u64 = 200_000;
/// These fill several small segments.
const SOME: u64 = 10_000;
const LARGE_SEGMENT: usize = 6 << 20;

struct Scene {
    fixture: Fixture,
    clock: Arc<ManualClock>,
    count: u64,
}

impl Scene {
    fn empty(topic: TopicOptions, count: u64) -> Self {
        let clock = ManualClock::new();
        let options = StoreOptions::new().clock(clock.clone());
        Self { fixture: Fixture::with(options, topic), clock, count }
    }

    fn filled(segment_bytes: usize, count: u64) -> Self {
        let scene = Self::empty(unsynced().segment_bytes(segment_bytes), count);
        scene.fill();
        scene.build_tables();
        scene
    }

    /// The message with this number is due so many seconds after the start, and no two at once.
    fn seconds(&self, number: u64) -> u64 {
        1 + number * 7919 % self.count
    }

    /// Sends messages of one key, with both kinds of delay. A third have the tag `skip`.
    fn fill(&self) {
        let message = |number: u64| {
            let delay = Duration::from_secs(self.seconds(number));
            let tag = if number.is_multiple_of(3) { "skip" } else { "take" };
            let message = Message::new(format!("<{number}>")).key("k").tag(tag);
            match number % 2 {
                0 => message.delay(delay),
                _ => message.delay_until(self.clock.wall() + delay),
            }
        };
        for first in (0..self.count).step_by(100) {
            self.fixture
                .queue()
                .append_batch(&Vec::from_iter((first..first + 100).map(message)))
                .unwrap();
        }
    }

    fn build_tables(&self) {
        self.fixture.queue().sync().unwrap();
        step_background(&self.fixture.store);
        assert!(!files::find(&self.fixture.path(), &["due"]).is_empty());
    }

    fn watch(&self, subscription: Subscription) -> Watched {
        Watched::new(&self.fixture, subscription, |_| Ok(()))
    }

    /// The numbers of the messages that fall due in these seconds after the start, in that order.
    fn due(&self, seconds: Range<u64>) -> Vec<u64> {
        let is_due = |&number: &u64| seconds.contains(&(self.seconds(number) - 1));
        let mut numbers = Vec::from_iter((0..self.count).filter(is_due));
        numbers.sort_by_key(|&number| self.seconds(number));
        numbers
    }

    /// Lets these seconds pass, and checks that just their messages arrive, in order.
    #[track_caller]
    fn pass(&self, seconds: Range<u64>, watched: &Watched) {
        self.clock.advance(Duration::from_secs(seconds.end - seconds.start));
        assert_same(&arrivals(watched), &self.due(seconds.clone()));
        assert_eq!(delayed(watched), self.count - seconds.end);
    }
}

fn arrivals(watched: &Watched) -> Vec<u64> {
    let number = |call: &String| call[1..].strip_suffix(">#1").unwrap().parse().unwrap();
    calls(watched).iter().map(number).collect()
}

#[track_caller]
fn assert_same(arrived: &[u64], expected: &[u64]) {
    let differs_at = arrived.iter().zip(expected).position(|(one, other)| one != other);
    assert_eq!((arrived.len(), differs_at), (expected.len(), None));
}

#[track_caller]
fn delayed(watched: &Watched) -> u64 {
    let idle = watched.dispatcher.wait_idle(PATIENCE).unwrap();
    assert_eq!((idle.held, idle.delayed), (0, watched.handle.stats().unwrap().delayed));
    idle.delayed
}

/// Changes a byte of this message's body.
fn damage(store: &Path, number: u64) {
    let body = format!("<{number}>");
    for segment in files::segments(store) {
        let bytes = std::fs::read(&segment).unwrap();
        if let Some(at) = bytes.windows(body.len()).position(|bytes| bytes == body.as_bytes()) {
            files::overwrite(&segment, at, b"!");
        }
    }
}

fn remove_tables(store: &Path) {
    files::find(store, &["due"]).iter().for_each(|table| std::fs::remove_file(table).unwrap());
}

fn lost(watched: &Watched) -> Vec<u64> {
    let losses = watched.losses.drain().into_iter();
    let damaged = losses.inspect(|loss| assert_eq!(loss.cause, LossCause::Damaged));
    damaged.flat_map(|loss| loss.offsets.start.0..loss.offsets.end.0).collect()
}

#[test]
fn they_arrive_in_order_and_on_time_through_a_restart_and_a_kill() {
    let mut scene = Scene::empty(unsynced().segment_bytes(LARGE_SEGMENT), MANY);
    let watched = scene.watch(subscription().max_tracked(100));
    scene.fill();
    scene.pass(0..MANY / 4, &watched);

    scene.fixture = restart(scene.fixture, watched);
    let watched = scene.watch(subscription());
    scene.pass(MANY / 4..MANY / 2, &watched);

    let killed = scene.fixture.after_crash(|_| {});
    restart(std::mem::replace(&mut scene.fixture, killed), watched);
    scene.pass(MANY / 2..MANY, &scene.watch(subscription()));
    assert_eq!(scene.fixture.stats(GROUP).pending, 0);
}

#[test]
fn a_restart_reads_none_of_those_that_wait_or_are_finished_even_among_other_messages() {
    let mut scene = Scene::empty(unsynced(), 2 * SOME);
    for number in 0..scene.count {
        let message = Message::new(format!("<{number}>")).key("k");
        let delay = [24 * HOUR, HOUR, Duration::ZERO][number as usize % 3];
        scene.fixture.queue().append(message.delay(delay)).unwrap();
    }
    let watched = scene.watch(subscription());
    scene.clock.advance(HOUR);
    let waiting = scene.count - calls(&watched).len() as u64;
    watched.dispatcher.shutdown(PATIENCE).unwrap();
    // With every record but the first destroyed, a restart that read any would report a loss.
    scene.fixture = scene.fixture.reopen_after(|store| {
        files::edit(&files::segments(store)[0], |bytes| {
            let bodies = bytes.iter_mut().skip(files::FIRST_POSITION + 100);
            bodies.filter(|byte| **byte == b'>').for_each(|byte| *byte = b'!');
        })
    });
    scene.fixture.send(["k:fresh"]);
    let watched = scene.watch(subscription().on_damage(OnDamage::Stop));
    assert_eq!(calls(&watched), ["fresh#1"]);
    assert_eq!(delayed(&watched), waiting);

    scene.clock.advance(24 * HOUR);
    assert!(matches!(watched.dispatcher.wait_idle(PATIENCE), Err(Error::DamagedRecords { .. })));
}

#[test]
fn after_being_down_for_longer_than_every_delay_all_arrive_but_one_that_is_damaged() {
    for has_tables in [true, false] {
        let mut scene = Scene::filled(LARGE_SEGMENT, MANY);
        scene.fixture = scene.fixture.reopen_after(|store| {
            damage(store, 77_777);
            if !has_tables {
                remove_tables(store);
            }
        });
        scene.clock.advance(1000 * HOUR);
        scene.fixture.send([format!("k:<{MANY}>")]);
        let (watched, mut expected) = (scene.watch(subscription()), scene.due(0..MANY));
        expected.retain(|&number| number != 77_777);
        expected.push(MANY);
        assert_same(&arrivals(&watched), &expected);
        assert_eq!((lost(&watched), scene.fixture.stats(GROUP).pending), (vec![77_777], 0));
    }
}

#[test]
fn tables_that_go_bad_or_go_away_while_they_are_in_use_lose_nothing() {
    let scene = Scene::filled(LARGE_SEGMENT, MANY);
    let watched = scene.watch(subscription());
    scene.pass(0..10, &watched);
    for table in files::find(&scene.fixture.path(), &["due"]) {
        let len = table.metadata().unwrap().len() as usize;
        (2000..len).step_by(50_000).for_each(|at| files::overwrite(&table, at, b"damage"));
    }
    scene.pass(10..MANY * 3 / 4, &watched);
    remove_tables(&scene.fixture.path());
    scene.pass(MANY * 3 / 4..MANY, &watched);
}

#[test]
fn one_that_is_damaged_while_it_waits_with_no_table_is_reported_as_lost() {
    let scene = Scene::filled(SMALL_SEGMENT, SOME);
    let watched = scene.watch(subscription());
    assert_eq!(delayed(&watched), SOME);
    remove_tables(&scene.fixture.path());
    damage(&scene.fixture.path(), 3000);
    scene.clock.advance(1000 * HOUR);
    assert_eq!(arrivals(&watched).len() as u64, SOME - 1);
    assert_eq!((lost(&watched), scene.fixture.stats(GROUP).pending), (vec![3000], 0));
}

#[test]
fn one_that_was_damaged_before_its_table_was_built_is_reported_as_lost() {
    let mut scene = Scene::filled(SMALL_SEGMENT, SOME);
    scene.fixture = scene.fixture.reopen_after(|store| {
        damage(store, 3000);
        remove_tables(store);
    });
    scene.build_tables();
    let watched = scene.watch(subscription());
    assert_eq!((delayed(&watched), lost(&watched)), (SOME - 1, vec![3000]));
    scene.clock.advance(1000 * HOUR);
    assert_eq!(arrivals(&watched).len() as u64, SOME - 1);
}

#[test]
fn those_that_a_filter_refuses_are_finished_before_they_are_due() {
    let scene = Scene::filled(SMALL_SEGMENT, SOME);
    let (watched, mut taken) = (scene.watch(subscription().tags("take")), scene.due(0..SOME));
    taken.retain(|number| !number.is_multiple_of(3));
    assert_eq!([delayed(&watched), scene.fixture.stats(GROUP).pending], [taken.len() as u64; 2]);
    scene.clock.advance(1000 * HOUR);
    assert_same(&arrivals(&watched), &taken);
}

#[test]
fn those_that_a_cap_drops_are_lost_and_no_longer_delayed() {
    let topic = unsynced().max_bytes(1 << 20).when_full(WhenFull::DropOldest);
    let scene = Scene::empty(topic, 5 * SOME);
    let watched = scene.watch(subscription());
    scene.fill();
    let waiting = delayed(&watched);
    let first = scene.fixture.queue().first().0;
    assert!(first > 0 && waiting == scene.count - first, "{waiting} wait from {first} on");
    scene.clock.advance(1000 * HOUR);
    let mut kept = scene.due(0..scene.count);
    kept.retain(|&number| number >= first);
    assert_same(&arrivals(&watched), &kept);
}

#[test]
fn a_drain_ends_when_the_last_one_falls_due_in_a_held_queue() {
    let scene = Scene::empty(unsynced(), 0);
    for delay in [Duration::ZERO, SECOND, HOUR] {
        scene.fixture.queue().append(Message::new("m").delay(delay)).unwrap();
    }
    let settings = subscription().order(Order::Queue);
    let watched = Watched::new(&scene.fixture, settings, |_| Err(Failure::give_up("no")));
    scene.clock.advance(SECOND);
    assert_eq!(calls(&watched), ["m#1"]);
    let mut drained = pin!(watched.handle.wait_drained_async());
    assert!(drained.as_mut().now_or_never().is_none());
    scene.clock.advance(HOUR);
    assert_eq!(futures_executor::block_on(drained).unwrap().held, 2);
}
