//! A process to cut the power under: `transacting-child DIR RUN COUNT`.
//!
//! Each sender commits `COUNT` transactions, which put one message in the first topic and its copy in
//! the `COPIES` topic. A thread for each step of the pipeline forwards messages, each in one commit
//! with its completion. It reports each transaction of a sender, and ends once all is forwarded.

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Result, bail};
use ferrylog::{Message, Queue, Store, Topic};
use ferrylog_tests::GROUP;
use ferrylog_tests::report::Report;
use ferrylog_tests::workload::{COPIES, Name, PIPELINE, SENDERS};

fn main() -> Result<()> {
    let [_, dir, run, count] = &Vec::from_iter(env::args())[..] else {
        bail!("expected DIR, RUN and COUNT")
    };
    let (store, run, count) = (&Store::open(dir)?, run.parse()?, count.parse()?);
    let is_complete = &PIPELINE.map(|_| AtomicBool::new(false));
    thread::scope(|scope| {
        for step in 1..PIPELINE.len() {
            scope.spawn(move || {
                or_exit(forward(store, step, &is_complete[step - 1]));
                is_complete[step].store(true, SeqCst);
            });
        }
        thread::scope(|scope| {
            for sender in 0..SENDERS {
                let mut names = (0..count).map(move |number| Name { run, sender, number });
                scope.spawn(move || or_exit(names.try_for_each(|name| send(store, name))));
            }
        });
        is_complete[0].store(true, SeqCst);
    });
    Ok(store.close()?)
}

/// Other threads would wait for the one that has failed.
fn or_exit(outcome: Result<()>) {
    if let Err(error) = outcome {
        eprintln!("{error:#}");
        std::process::exit(2);
    }
}

/// Every topic has a sender's messages in one queue, and so in order.
fn queue_of(topic: &Topic, name: Name) -> &Queue {
    &topic.queues()[name.sender as usize]
}

fn send(store: &Store, name: Name) -> Result<()> {
    let (topics, mut transaction) =
        ([store.topic(PIPELINE[0])?, store.topic(COPIES)?], store.transaction());
    for topic in &topics {
        transaction.append(queue_of(topic, name), name.message());
    }
    let sent = transaction.commit()?[0];
    let report = Report::Sent { name, id: sent.id, queue: sent.queue, offset: sent.offset };
    // In one write, which a pipe keeps whole.
    Ok(io::stdout().write_all(format!("{report}\n").as_bytes())?)
}

fn forward(store: &Store, step: usize, is_source_complete: &AtomicBool) -> Result<()> {
    let (target, queues) =
        (store.topic(PIPELINE[step])?, store.claim_group(PIPELINE[step - 1], GROUP)?.open()?);
    loop {
        let (is_last_round, mut is_idle) = (is_source_complete.load(SeqCst), true);
        for progress in &queues {
            // It goes by the status alone, so a completion that is lost shows as a repeat.
            let Some(record) = progress.queue().reader(progress.floor()).read()? else { continue };
            let mut transaction = store.transaction();
            transaction.append(queue_of(&target, Name::of(&record)), Message::from(&record));
            transaction.complete(progress, record.offset()).commit()?;
            is_idle = false;
        }
        match (is_idle, is_last_round) {
            (true, true) => return Ok(()),
            (true, false) => thread::sleep(Duration::from_micros(200)),
            (false, _) => {}
        }
    }
}
