//! The process that the crash tests kill: `crash-child DIR RUN MESSAGES [GROUP]`.
//!
//! Each of its threads sends MESSAGES, while GROUP, if given, consumes. It prints a line for each
//! send that has returned and each call of the handler, and exits once all is sent and handled.

use std::io::{self, Write};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result, anyhow};
use ferrylog::{Backoff, Delivery, Dispatcher, Failure, Message, Producer, Store, Subscription};
use ferrylog_tests::TOPIC;
use ferrylog_tests::workload::{Name, SENDERS, WORKERS};

fn main() -> Result<()> {
    let args: Vec<String> = env::args().skip(1).collect();
    let ([dir, run, messages], group) = args.split_first_chunk().context("too few arguments")?;
    let (run, messages): (u32, u32) = (run.parse()?, messages.parse()?);

    let store = Store::open(dir)?;
    let dispatcher = Dispatcher::new(&store);
    if let Some(group) = group.first() {
        let backoff = Backoff::exponential(Duration::from_millis(1), Duration::from_millis(4));
        let subscription = Subscription::new(TOPIC, group).workers(WORKERS).backoff(backoff);
        dispatcher.subscribe(subscription.timeout(Duration::MAX), handle)?;
    }
    let senders: Vec<_> = (0..SENDERS)
        .map(|sender| {
            let store = store.clone();
            thread::spawn(move || send(&store, Name { run, sender, number: 0 }, messages))
        })
        .collect();
    for sender in senders {
        sender.join().map_err(|_| anyhow!("a sender panicked"))??;
    }
    dispatcher.wait_drained(Duration::MAX)?;
    dispatcher.shutdown(Duration::MAX)?;
    Ok(store.close()?)
}

fn send(store: &Store, mut next: Name, messages: u32) -> Result<()> {
    let producer = Producer::new(store);
    while next.number < messages {
        let names = next.batch();
        let batch: Vec<Message<'_>> = names.iter().map(|name| name.message()).collect();
        let stored = match &batch[..] {
            [message] => vec![producer.send(TOPIC, message)?],
            _ => producer.send_batch(TOPIC, &batch)?.collect(),
        };
        for (name, stored) in names.iter().zip(stored) {
            report(format!("sent {name} {}", stored.id))?;
        }
        next.number += names.len() as u32;
    }
    Ok(())
}

fn handle(delivery: &Delivery) -> Result<(), Failure> {
    let name = Name::of(delivery);
    report(format!("called {name} {} {:?}", delivery.attempt(), thread::current().id()))?;
    if delivery.attempt() <= name.failures() { Err("as planned".into()) } else { Ok(()) }
}

/// In one write, which a pipe keeps whole.
fn report(line: String) -> io::Result<()> {
    io::stdout().write_all((line + "\n").as_bytes())
}
