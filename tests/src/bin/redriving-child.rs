//! A process to kill among its dead letters: `redriving-child DIR by-hand|by-schedule`.
//!
//! A message has one attempt, and fails its first [`Name::failures`] calls in this process. Each
//! dead letter is soon redriven. It prints a line for each call, and exits once every message is
//! done.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::Mutex;
use std::time::Duration;
use std::{env, thread};

use anyhow::{Result, bail};
use ferrylog::{Delivery, Dispatcher, Error, Failure, Store};
use ferrylog_tests::report::Report;
use ferrylog_tests::workload::{Name, WORKERS};
use ferrylog_tests::{GROUP, Inbox, PATIENCE, TOPIC, subscription};

fn main() -> Result<()> {
    let [_, dir, way] = &Vec::from_iter(env::args())[..] else { bail!("expected DIR and a way") };
    let (store, by_hand) = (Store::open(dir)?, way == "by-hand");
    let (dispatcher, (deaths, deaths_noted)) =
        (Dispatcher::new(&store), crossbeam_channel::unbounded());
    let mut settings = subscription().workers(WORKERS).max_attempts(1);
    settings = match by_hand {
        true => settings.on_dead_letter(move |_| deaths.send(()).unwrap_or(())),
        false => settings.redrive_after(Duration::from_millis(2), u32::MAX),
    };
    let (calls, counts) = (Inbox::default(), Mutex::default());
    let noted = calls.clone();
    dispatcher.subscribe(settings, move |delivery| {
        noted.put(());
        handle(delivery, &counts)
    })?;

    let group = store.topic(TOPIC)?.group(GROUP)?;
    if by_hand {
        let group = group.clone();
        // The first time is for the letters of an earlier run.
        let mut times = [()].into_iter().chain(deaths_noted);
        thread::spawn(move || match times.try_for_each(|()| group.redrive(|_| true).map(drop)) {
            Ok(()) | Err(Error::Closed { .. }) => {}
            Err(error) => eprintln!("a redrive failed: {error}"),
        });
    }
    loop {
        calls.drain();
        dispatcher.wait_drained(PATIENCE)?;
        // Five kills in a row might hit one message, and no schedule would redrive that.
        group.redrive(|letter| letter.verdict.reason == "interrupted")?;
        let stats = group.stats()?;
        if stats.pending + stats.dead == 0 {
            break;
        }
        calls.take();
    }
    dispatcher.shutdown(PATIENCE)?;
    Ok(store.close()?)
}

fn handle(delivery: &Delivery, counts: &Mutex<BTreeMap<Name, u32>>) -> Result<(), Failure> {
    let (name, thread) = (Name::of(delivery), format!("{:?}", thread::current().id()));
    let report = Report::Called { name, id: delivery.id(), attempt: delivery.attempt(), thread };
    // In one write, which a pipe keeps whole.
    io::stdout().write_all(format!("{report}\n").as_bytes())?;
    let count = *counts.lock()?.entry(name).and_modify(|count| *count += 1).or_insert(1);
    if count <= name.failures() { Err("as planned".into()) } else { Ok(()) }
}
