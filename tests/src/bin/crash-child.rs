//! The process that the crash tests kill:
//! `crash-child [--dedup] [--flush MILLIS] DIR RUN MESSAGES [GROUP]`.
//!
//! Each of its threads sends MESSAGES, while GROUP, if given, consumes. It prints a line for each
//! send that has returned and each call of the handler, and exits once all is sent and handled.
//! With `--flush`, background syncs start every MILLIS, and one thread also flushes the store now
//! and then, and reports that. With `--dedup`, each message's name is its dedup id.

use std::io::{self, Write};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result, anyhow};
use ferrylog::{
    Backoff, Delivery, Dispatcher, Failure, Message, Producer, Store, StoreOptions, Subscription,
};
use ferrylog_tests::TOPIC;
use ferrylog_tests::report::Report;
use ferrylog_tests::workload::{Name, SENDERS, WORKERS};

/// With `--flush`: the first thread's calls to send between two flushes.
const SENDS_PER_FLUSH: u32 = 100;

fn main() -> Result<()> {
    let mut args = env::args().skip(1).peekable();
    let has_ids = args.next_if_eq("--dedup").is_some();
    let flushes = args.next_if_eq("--flush").is_some();
    let mut options = StoreOptions::new();
    if flushes {
        let millis = args.next().context("--flush needs an interval")?.parse()?;
        options = options.flush_interval(Duration::from_millis(millis));
    }
    let args: Vec<String> = args.collect();
    let ([dir, run, messages], group) = args.split_first_chunk().context("too few arguments")?;
    let (run, messages): (u32, u32) = (run.parse()?, messages.parse()?);

    let store = options.open(dir)?;
    let dispatcher = Dispatcher::new(&store);
    if let Some(group) = group.first() {
        let backoff = Backoff::exponential(Duration::from_millis(1), Duration::from_millis(4));
        let subscription = Subscription::new(TOPIC, group).workers(WORKERS).backoff(backoff);
        dispatcher.subscribe(subscription.timeout(Duration::MAX), handle)?;
    }
    let senders: Vec<_> = (0..SENDERS)
        .map(|sender| {
            let store = store.clone();
            let first = Name { run, sender, number: 0 };
            thread::spawn(move || send(&store, first, messages, flushes && sender == 0, has_ids))
        })
        .collect();
    for sender in senders {
        sender.join().map_err(|_| anyhow!("a sender panicked"))??;
    }
    dispatcher.wait_drained(Duration::MAX)?;
    dispatcher.shutdown(Duration::MAX)?;
    Ok(store.close()?)
}

fn send(store: &Store, mut next: Name, messages: u32, flushes: bool, has_ids: bool) -> Result<()> {
    let producer = Producer::new(store);
    let message = |name: &Name| {
        if has_ids { name.message().dedup_id(name.to_string()) } else { name.message() }
    };
    let mut sends = 0;
    while next.number < messages {
        let names = next.batch();
        let batch: Vec<Message<'_>> = names.iter().map(message).collect();
        let stored = match &batch[..] {
            [message] => vec![producer.send(TOPIC, message)?],
            _ => producer.send_batch(TOPIC, &batch)?,
        };
        for (&name, stored) in names.iter().zip(stored) {
            report(Report::Sent {
                name,
                id: stored.id,
                queue: stored.queue,
                offset: stored.offset,
            })?;
        }
        next.number += names.len() as u32;
        sends += 1;
        if flushes && sends % SENDS_PER_FLUSH == 0 {
            report(Report::Flushing)?;
            store.flush()?;
            report(Report::Flushed)?;
        }
    }
    Ok(())
}

fn handle(delivery: &Delivery) -> Result<(), Failure> {
    let name = Name::of(delivery);
    let thread = format!("{:?}", thread::current().id());
    report(Report::Called { name, id: delivery.id(), attempt: delivery.attempt(), thread })?;
    if delivery.attempt() <= name.failures() { Err("as planned".into()) } else { Ok(()) }
}

/// In one write, which a pipe keeps whole.
fn report(report: Report) -> io::Result<()> {
    io::stdout().write_all(format!("{report}\n").as_bytes())
}
