//! Threads that send in every form, while brokers refuse, lose replies, freeze and fill.
//!
//! `FERRYLOG_RUNS=2000` makes it a soak. A failure prints its seed, and `FERRYLOG_SEED` repeats
//! that run's choices, though not the turns that its threads take.

mod audit;
mod cluster;
mod sender;

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{env, thread};

use fastrand::Rng;
use ferrylog_tests::PATIENCE;
use tokio::runtime::{Builder, Handle};

use crate::{assert_holds_nothing, is_unknown};
use cluster::Cluster;
use sender::{Sender, Sent};

const THREADS: usize = 3;
const SENDS_IN_TROUBLE: usize = 120;
const SENDS_IN_PEACE: usize = 20;
/// Senders that are silent for this long may be waiting for the clock. It only sets the pace.
const LULL: Duration = Duration::from_millis(1);

fn setting(name: &str) -> Option<u64> {
    env::var(name).ok().map(|value| value.parse().unwrap())
}

#[test]
fn no_promise_breaks_whatever_the_brokers_do() {
    let runtime = Builder::new_multi_thread().worker_threads(1).build().unwrap();
    let runs = setting("FERRYLOG_RUNS").unwrap_or(12);
    let (mut confirmed, mut refused, mut unknown) = (0, 0, 0);
    for seed in (0..runs).map(|run| setting("FERRYLOG_SEED").unwrap_or(run)) {
        let run = catch_unwind(AssertUnwindSafe(|| run(seed, runtime.handle())));
        let sends = run.unwrap_or_else(|panic| {
            eprintln!("FERRYLOG_SEED={seed}");
            resume_unwind(panic)
        });
        for result in sends.iter().filter_map(|sent| sent.result.as_ref()) {
            match result {
                Ok(_) => confirmed += 1,
                _ if is_unknown(result) => unknown += 1,
                _ => refused += 1,
            }
        }
    }
    println!("{confirmed} confirmed, {refused} not stored, {unknown} unknown");
    assert!(setting("FERRYLOG_SEED").is_some() || confirmed.min(refused).min(unknown) > 0);
}

fn run(seed: u64, runtime: &Handle) -> Vec<Sent> {
    let mut random = Rng::with_seed(seed);
    let mut cluster = Cluster::new(random.fork());
    let sender = |thread| Sender::new(thread, random.fork(), &cluster.producer, runtime);
    let senders = Vec::from_iter((0..THREADS).map(sender));

    let senders = play(senders, SENDS_IN_TROUBLE, true, |is_lull| match is_lull {
        true => cluster.let_time_pass(),
        false => cluster.maybe_make_trouble(),
    });
    cluster.heal();
    // The clock stands still, so no timeout can make up for a lost wake-up.
    let senders = play(senders, SENDS_IN_PEACE, false, |_| {});
    // Some of the neglected sends may have failed.
    let idle = cluster.producer.wait_idle(PATIENCE);
    assert!(matches!(idle, Ok(()) | Err(ferrylog::Error::DroppedSends { .. })), "{idle:?}");
    assert_holds_nothing(&cluster.producer);

    let sends = Vec::from_iter(senders.into_iter().flat_map(|sender| sender.sent));
    audit::check(&sends, &cluster.logs(), cluster.max_copies);
    sends
}

/// Has each sender make some sends and see them end. Calls `direct` after each send or lull.
fn play(
    senders: Vec<Sender>,
    sends: usize,
    may_neglect: bool,
    mut direct: impl FnMut(bool),
) -> Vec<Sender> {
    let (tick, ticks) = mpsc::sync_channel(THREADS);
    let threads = Vec::from_iter(senders.into_iter().map(|mut sender| {
        let tick = tick.clone();
        thread::spawn(move || {
            for _ in 0..sends {
                sender.send(may_neglect);
                tick.send(()).unwrap();
            }
            sender.settle();
            sender
        })
    }));
    drop(tick);
    let started = Instant::now();
    loop {
        assert!(started.elapsed() < PATIENCE, "a send never ends");
        match ticks.recv_timeout(LULL) {
            Err(RecvTimeoutError::Disconnected) => break,
            tick => direct(tick.is_err()),
        }
    }
    threads.into_iter().map(|thread| thread.join().unwrap()).collect()
}
