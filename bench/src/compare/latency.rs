//! How long single messages take, at a steady rate that is well within what each side can do.

use std::hint::{black_box, spin_loop};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ferrylog::{Delivery, Dispatcher, Durability, Message, Producer};
use ferrylog_bench::rounds::{Rounds, median};
use ferrylog_bench::{BODY, Bench, TOPIC};

use crate::peers::commitlog;
use crate::report::{Row, Target::AtMost, Unit};

/// 200,000 a second for five seconds, which includes a roll.
const APPENDS: Pace = Pace { interval: Duration::from_micros(5), count: 1_000_000 };
/// 10,000 a second for three seconds.
const SENDS: Pace = Pace { interval: Duration::from_micros(100), count: 30_000 };

#[derive(Clone, Copy)]
struct Pace {
    interval: Duration,
    count: u32,
}

impl Pace {
    /// Calls `act` with the time at which each call was due. It spins, since a sleep would be late
    /// by more than what is measured.
    fn run(self, mut act: impl FnMut(Instant) -> Result<()>) -> Result<()> {
        let started = Instant::now();
        (0..self.count).try_for_each(|number| {
            let due = started + self.interval * number;
            while Instant::now() < due {
                spin_loop();
            }
            act(due)
        })
    }
}

/// The latencies of one round, sorted.
struct Latencies(Vec<Duration>);

impl Latencies {
    fn new(mut each: Vec<Duration>) -> Self {
        each.sort_unstable();
        Self(each)
    }
}

/// The median, over the rounds, of the latency at this rank.
fn at(rank: f64, rounds: &[Latencies]) -> f64 {
    median(rounds.iter().map(|round| round.0[(round.0.len() as f64 * rank) as usize].as_secs_f64()))
}

pub fn append(rounds: Rounds) -> Result<Row> {
    let [ours, theirs] = rounds.in_warm_memory().alternate([&our_appends, &commitlog_appends])?;
    Ok(Row::new(Unit::Seconds, at(0.99, &ours), ("commitlog median", at(0.5, &theirs)))
        .beside("commitlog p99", at(0.99, &theirs))
        .beside("commitlog p99.9", at(0.999, &theirs))
        .beside("commitlog p99.99", at(0.9999, &theirs))
        .beside("ferrylog median", at(0.5, &ours))
        .beside("ferrylog p99.9", at(0.999, &ours))
        .beside("ferrylog p99.99", at(0.9999, &ours))
        .note("ferrylog's p99; time in the call")
        .target(AtMost(1.0)))
}

fn our_appends() -> Result<Latencies> {
    let (bench, mut each) = (Bench::new(1, Durability::Interval)?, Vec::new());
    let queue = &bench.topic.queues()[0];
    bench.time_appends(APPENDS.count.into(), &BODY, || {
        each = time_each(|| Ok(queue.append(Message::new(black_box(&BODY))).map(drop)?))?;
        Ok(())
    })?;
    Ok(Latencies::new(each))
}

fn commitlog_appends() -> Result<Latencies> {
    let (mut log, _dir) = commitlog::open(&BODY)?;
    let mut buffer = Default::default();
    let each = time_each(|| commitlog::append_batch(&mut log, &mut buffer, 1, &BODY))?;
    ensure!(commitlog::count(&log)? == u64::from(APPENDS.count), "commitlog lost messages");
    Ok(Latencies::new(each))
}

fn time_each(mut append: impl FnMut() -> Result<()>) -> Result<Vec<Duration>> {
    let mut each = Vec::with_capacity(APPENDS.count as usize);
    APPENDS.run(|_| ferrylog_bench::timed(&mut append).map(|elapsed| each.push(elapsed)))?;
    Ok(each)
}

pub fn delivery(rounds: Rounds) -> Result<Row> {
    let [ours, bare] = rounds.alternate([&our_deliveries, &channel_deliveries])?;
    Ok(Row::new(Unit::Seconds, at(0.99, &ours), ("channel p99", at(0.99, &bare)))
        .beside("channel median", at(0.5, &bare))
        .beside("channel p99.9", at(0.999, &bare))
        .beside("ferrylog median", at(0.5, &ours))
        .beside("ferrylog p99.9", at(0.999, &ours))
        .note("ferrylog's p99; time since due")
        .target(AtMost(3.0)))
}

fn our_deliveries() -> Result<Latencies> {
    let bench = Bench::new(1, Durability::Interval)?;
    let (producer, dispatcher) = (Producer::new(&bench.store), Dispatcher::new(&bench.store));
    let arrivals: Arc<[OnceLock<Instant>]> = (0..SENDS.count).map(|_| OnceLock::new()).collect();
    let noted = arrivals.clone();
    dispatcher.subscribe(bench.new_group(), move |delivery: &Delivery| {
        noted[delivery.offset().0 as usize].get_or_init(Instant::now);
        Ok(())
    })?;
    let mut dues = Vec::with_capacity(arrivals.len());
    SENDS.run(|due| {
        producer.send(TOPIC, Message::new(&BODY))?;
        dues.push(due);
        Ok(())
    })?;
    dispatcher.wait_idle(Duration::MAX)?;
    dispatcher.shutdown(Duration::MAX)?;
    let each = arrivals.iter().zip(dues).map(|(arrival, due)| Some(*arrival.get()? - due));
    Ok(Latencies::new(each.collect::<Option<_>>().context("messages were not handled")?))
}

fn channel_deliveries() -> Result<Latencies> {
    let (sender, receiver) = crossbeam_channel::unbounded::<(Instant, [u8; BODY.len()])>();
    let receiving = thread::spawn(move || receiver.iter().map(|(due, _)| due.elapsed()).collect());
    SENDS.run(move |due| Ok(sender.send((due, BODY))?))?;
    let each: Vec<Duration> = receiving.join().ok().context("the receiver panicked")?;
    ensure!(each.len() == SENDS.count as usize, "the channel lost messages");
    Ok(Latencies::new(each))
}
