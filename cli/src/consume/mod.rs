//! `ferrylog consume`. It is one of the group's consumers even where it owns the store, so that
//! another terminal can share the group.

mod losses;
mod pipe;
mod printer;
mod report;

use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use ferrylog::Failure;
use ferrylog_net::api::{GroupStats, TopicSettings};
use ferrylog_net::{Access, Code, Consumer, Ending};
use parking_lot::Mutex;

use crate::delivery::Delivery;
use crate::location::Location;
use crate::output::Format;
use crate::progress::Bar;
use crate::session::Session;
use crate::{exit, signals};
use losses::LossReport;
use printer::Printer;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    location: Location,
    #[command(flatten)]
    delivery: Delivery,
    /// How to print a message
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// Exit once this many messages are done or dead
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
    /// Exit once every message is done or dead; with status 1 if some are held behind dead letters
    #[arg(long)]
    drain: bool,
    /// Create the store and the topic if need be
    #[arg(long)]
    create: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let Delivery { topic, group, timeout, .. } = &args.delivery;
    args.delivery.check()?;
    let (handler, losses) = (args.delivery.handler()?, Arc::new(LossReport::default()));
    let sharing = report::sharing(&args.delivery, losses.clone());
    let mut session = Session::shared(&args.location, args.create, sharing)?;
    if args.create {
        session.call(|store| store.topic_or_create(topic, &TopicSettings::default()))?;
    }
    let before = session.access().group_stats(topic, group);
    // An owner hears of every loss. A guest can tell the new ones only if it knows the old.
    let must_count_again = !session.is_owner()
        && before.as_ref().err().is_none_or(|error| error.code() == Code::GroupNotFound);
    let before = before.ok();
    before.iter().for_each(|stats| losses.begin(stats));

    let mut consumer = args.delivery.consumer().drain(args.drain);
    let split = handler.as_ref().zip(args.delivery.workers()).map(|(by, all)| by.split(all));
    consumer = split.iter().map(|&(threads, _)| threads).fold(consumer, Consumer::workers);
    consumer = timeout.iter().copied().fold(consumer, Consumer::timeout);
    consumer = args.limit.into_iter().fold(consumer, Consumer::limit);
    consumer = consumer.on_event(report::events(handler.is_some(), losses.clone()));
    if handler.is_none() {
        // A slow reader of the output is no reason to fail a message.
        consumer = consumer.workers(1).timeout(Duration::MAX);
    }
    let interrupted = consumer.clone();
    signals::on_interrupt(move || interrupted.stop())?;

    let bar = args.bar(&session, before);
    let printer = Mutex::new(Printer::new(args.format, &bar));
    let ending = consume(&mut session, &consumer, |consumer, store| match &handler {
        Some(handler) => consumer.run_batches(store, split.map_or(1, |(_, max)| max), |attempts| {
            let outcomes = handler.handle(attempts, store);
            bar.inc(outcomes.iter().flatten().count() as u64);
            outcomes
        }),
        None if pipe::is_output_a_pipe() => {
            consumer.run_into(store, &mut pipe::Output::new(&mut printer.lock()))
        }
        None => consumer.run(store, |attempt| {
            if printer.lock().print(attempt, |_| {}) {
                return Ok(());
            }
            consumer.stop();
            Err(Failure::unavailable("cannot print"))
        }),
    });
    let printed = printer.into_inner().finish().context("cannot print");
    drop(bar);
    // A run that was stopped must not wait for a broker.
    let has_finished = matches!(ending, Ok(Ending::Drained { .. } | Ending::LimitReached));
    let count = || session.access().group_stats(topic, group).ok();
    let after = (must_count_again && has_finished).then(count).flatten();
    let ended = ending.and_then(|ending| printed.and_then(|()| args.judge(ending)));
    let closed = session.close();
    after.iter().for_each(|stats| losses.end(stats));
    exit::both(exit::unless_pipe_closed(ended), closed)?;
    losses.conclude()
}

/// Goes on through any number of owners.
fn consume(
    session: &mut Session,
    consumer: &Consumer,
    run: impl Fn(&Consumer, &dyn Access) -> ferrylog_net::Result<Ending>,
) -> Result<Ending> {
    loop {
        // The owner cannot die without its store, nor need its leases end while it is suspended.
        let lease = if session.is_owner() { Duration::MAX } else { Duration::ZERO };
        let consumer = consumer.clone().lease(lease).reconnect(session.is_remote());
        match run(&consumer, session.access()) {
            Err(error) if session.succeed_if_left(&error)? => {}
            ending => return Ok(ending?),
        }
    }
}

impl Args {
    fn judge(&self, ending: Ending) -> Result<()> {
        match ending {
            Ending::Stopped if self.drain => bail!("interrupted before the group was drained"),
            Ending::Drained { held: held @ 1.., .. } => bail!(
                "messages are held behind dead letters: {held}; see `ferrylog dead` to redrive or purge those"
            ),
            _ => Ok(()),
        }
    }

    /// For work that has an end, and whose output does not show its progress anyway.
    fn bar(&self, session: &Session, group: Option<GroupStats>) -> Bar {
        let stored = || Some(session.access().topic_stats(&self.delivery.topic).ok()?.messages);
        Bar::of_messages("delivering", || {
            let pending = self.drain.then(|| group.map(|group| group.pending).or_else(stored));
            let total = pending.flatten().into_iter().chain(self.limit).min();
            total.filter(|_| !io::stdout().is_terminal() || self.delivery.is_remote())
        })
    }
}
