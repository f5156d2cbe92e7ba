//! A pipeline to kill: `pipeline-child DIR MINUTES drain|stay|hang`.
//!
//! A plain handler forwards `orders` to `second`. A batch handler forwards that to `third` and to
//! `audit`, and a puller forwards `third` to `last`. Some first attempts fail after they have sent.
//! The clock is so many minutes ahead, and the first handler prints a line for each call.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};
use std::{env, thread};

use anyhow::{Result, bail};
use ferrylog::{
    Backoff, Batching, Clock, Delivery, Dispatcher, Failure, Lease, Message, StoreOptions,
    Subscription,
};
use ferrylog_tests::report::Report;
use ferrylog_tests::workload::Name;
use ferrylog_tests::{GROUP, PATIENCE, TOPIC};

#[derive(Debug)]
struct Ahead(Duration);

impl Clock for Ahead {
    fn wall(&self) -> SystemTime {
        SystemTime::now() + self.0
    }

    fn monotonic(&self) -> Instant {
        Instant::now()
    }
}

fn main() -> Result<()> {
    let [_, dir, minutes, mode] = &Vec::from_iter(env::args())[..] else { bail!("bad arguments") };
    let clock = Ahead(Duration::from_secs(60 * minutes.parse::<u64>()?));
    let store = StoreOptions::new().clock(Arc::new(clock)).open(dir)?;
    let (dispatcher, hangs) = (Dispatcher::new(&store), mode == "hang");
    // Kills in a row might hit one message, which is not to become a dead letter for that.
    let step = |topic| {
        Subscription::new(topic, GROUP).backoff(Backoff::fixed(Duration::ZERO)).out_of_process(true)
    };
    let first = dispatcher.subscribe(step(TOPIC), move |delivery| {
        let outcome = forward(delivery, &["second"]);
        report(delivery)?;
        if hangs {
            thread::sleep(PATIENCE);
        }
        outcome
    })?;
    let second = dispatcher.subscribe_batch(step("second"), Batching::up_to(20), |batch| {
        for (index, delivery) in batch.iter().enumerate() {
            forward(delivery, &["third", "audit"]).unwrap_or_else(|it| batch.fail(index, it));
        }
        Ok(())
    })?;
    let third = dispatcher.subscribe_pull(step("third").workers(8))?;
    for receiver in vec![third.clone(); 8] {
        thread::spawn(move || {
            while let Ok(Some(lease)) = receiver.receive(Duration::MAX) {
                let _ = answer(lease);
            }
        });
    }
    for step in [first, second, third.handle()] {
        step.wait_drained(PATIENCE)?;
    }
    if mode != "drain" {
        thread::sleep(PATIENCE);
    }
    dispatcher.shutdown(PATIENCE)?;
    Ok(store.close()?)
}

fn forward(delivery: &Delivery, topics: &[&str]) -> Result<(), Failure> {
    for topic in topics {
        delivery.send(topic, Message::new(delivery.body()).key(delivery.key().unwrap_or("")))?;
    }
    let fails = delivery.attempt() == 1 && Name::of(delivery).number % 10 == 9;
    if fails { Err("as planned".into()) } else { Ok(()) }
}

fn answer(lease: Lease) -> ferrylog::Result<()> {
    match forward(&lease, &["last"]) {
        Ok(()) => lease.ack(),
        Err(failure) => lease.fail(failure).map(drop),
    }
}

fn report(delivery: &Delivery) -> io::Result<()> {
    let (name, thread) = (Name::of(delivery), format!("{:?}", thread::current().id()));
    let report = Report::Called { name, id: delivery.id(), attempt: delivery.attempt(), thread };
    // In one write, which a pipe keeps whole.
    io::stdout().write_all(format!("{report}\n").as_bytes())
}
