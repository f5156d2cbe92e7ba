//! `ferrylog consume`.

mod args;
mod exec;

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use ferrylog::{
    Delivery, Dispatcher, FailedAttempt, Failure, Next, SubscriptionHandle, TopicOptions,
};

use crate::damage::DamageReport;
use crate::output::Format;
use crate::{dropped, exit, signals};
pub use args::Args;

/// Takes the reason to end the command. The first one counts.
type Ending = Sender<Result<()>>;

pub fn run(args: &Args) -> Result<()> {
    let damage = Arc::new(DamageReport::default());
    let losses = damage.clone();
    let subscription = args.subscription()?.on_loss(move |loss| losses.add_loss(loss));
    let store = args.location.own(args.create)?;
    if args.create {
        store.topic_or_create(&args.topic, TopicOptions::new())?;
    }
    // The dispatcher would wait for a missing topic.
    let topic = store.topic(&args.topic)?;
    dropped::report_earlier_losses(&topic, &args.group);

    let (ending, ended) = mpsc::channel();
    let interrupted = ending.clone();
    let outcome =
        if args.drain { Err(anyhow!("interrupted before the group was drained")) } else { Ok(()) };
    signals::on_interrupt(move || drop(interrupted.send(outcome)))?;

    let dispatcher = Dispatcher::new(&store);
    let handle = if let Some(command) = args.exec.clone() {
        dispatcher.subscribe(subscription.on_failure(report), move |delivery| {
            exec::handle(&command, delivery)
        })?
    } else {
        // A slow reader of the output is no reason to fail a message.
        let subscription = subscription.workers(1).oldest_first(true).timeout(Duration::MAX);
        let (format, ending) = (args.format, ending.clone());
        // A message can be given up on for the crashes of earlier runs.
        dispatcher.subscribe(subscription.on_dead_letter(report), move |delivery| {
            print(format, delivery, &ending)
        })?
    };
    let drain = args.drain;
    thread::Builder::new()
        .spawn(move || ending.send(wait(&handle, drain)))
        .context("cannot start a thread")?;

    let outcome = ended.recv()?;
    let shut_down = dispatcher.shutdown(Duration::MAX);
    shut_down.and(store.close())?;
    exit::unless_pipe_closed(outcome)?;
    damage.conclude()
}

fn wait(handle: &SubscriptionHandle, drain: bool) -> Result<()> {
    if !drain {
        return Ok(handle.wait_stopped(Duration::MAX)?);
    }
    let held = handle.wait_drained(Duration::MAX)?.held;
    ensure!(
        held == 0,
        "messages are held behind dead letters: {held}; see `ferrylog dead` to redrive or purge those"
    );
    Ok(())
}

fn print(format: Format, delivery: &Delivery, ending: &Ending) -> Result<(), Failure> {
    // Gathered first, so that a message and its line end go out in one write.
    let mut text: Vec<u8> = Vec::new();
    format.print(&mut text, delivery, delivery.queue(), Some(delivery.attempt()))?;
    let mut out = io::stdout().lock();
    out.write_all(&text).and_then(|()| out.flush()).map_err(|error| {
        let failure = Failure::unavailable(&error);
        let _ = ending.send(Err(error).context("cannot print"));
        failure
    })
}

fn report(failed: &FailedAttempt) {
    let FailedAttempt { record, queue, attempt, reason, next, .. } = failed;
    let rounded = |delay: &Duration| {
        humantime::format_duration(Duration::from_millis(delay.as_millis() as u64))
    };
    let next = match next {
        Next::Retry(delay) => format!("retrying in {}", rounded(delay)),
        Next::Pause(delay) => format!("pausing for {} at no cost in attempts", rounded(delay)),
        Next::Dead { holds: true } => "it is a dead letter, and holds back what follows it".into(),
        _ => "it is a dead letter".into(),
    };
    let key = record.key().map(|key| format!(", key {key:?}")).unwrap_or_default();
    exit::report(format_args!(
        "queue {queue}, offset {}{key}: attempt {attempt} failed ({reason}); {next}",
        record.offset()
    ));
}
