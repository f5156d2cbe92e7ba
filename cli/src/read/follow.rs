//! `--follow`.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};
use std::{io, mem, thread};

use anyhow::Result;
use ferrylog::StoreOptions;
use ferrylog_net::{Client, Service};
use ferrylog_storage::internals::{ChangeHint, Snapshots};

use super::Args;
use super::reading::Reading;
use crate::output::check_output_is_read;
use crate::{exit, signals};

/// A signal or a closed pipe is noticed between two such waits.
const BROKER_WAIT: Duration = Duration::from_millis(500);

const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
/// How long the files' times are trusted at most.
const LONGEST_PATIENCE: Duration = Duration::from_secs(10);
/// When nothing happens, each kind of look is followed by this many times its own duration of rest.
const REST_FACTOR: u32 = 100;

pub(super) fn run(reading: &mut Reading<'_>) -> Result<()> {
    let (is_interrupted, main) = (reading.is_interrupted.clone(), thread::current());
    signals::on_interrupt(move || {
        is_interrupted.store(true, Ordering::Relaxed);
        main.unpark();
    })?;
    reading.print_stored(&*reading.args.location.view()?)?;
    match reading.args.location.broker()? {
        Some(client) => follow_broker(reading, &client),
        None => follow_directory(reading),
    }
}

fn follow_broker(reading: &mut Reading<'_>, client: &Client) -> Result<()> {
    let mut is_in_outage = false;
    while !reading.is_over() {
        check_output_is_read()?;
        match reading.print_added(client, BROKER_WAIT.as_millis() as u64) {
            Err(error) if error.downcast_ref().is_some_and(ferrylog_net::Error::is_outage) => {
                if !mem::replace(&mut is_in_outage, true) {
                    exit::report(format_args!("{error}; waiting for it"));
                }
                thread::park_timeout(BROKER_WAIT);
            }
            printed => is_in_outage = printed.map(|()| false)?,
        }
    }
    Ok(())
}

/// A read-only store is a snapshot, so it is opened again and again. That costs in proportion to the
/// whole store, so while the files look the same it is done ever more rarely.
fn follow_directory(reading: &mut Reading<'_>) -> Result<()> {
    let Args { location, topic, .. } = reading.args;
    let (directory, mut patience) = (location.directory()?, SHORTEST_PAUSE);
    let mut snapshots = Snapshots::new(directory, StoreOptions::new());
    while !reading.is_over() {
        // Taken first, so that no write falls between them and the snapshot.
        let stamps =
            ChangeHint::take(directory, topic, reading.places.iter().map(|place| place.queue));
        let started = Instant::now();
        let snapshot = Service::new(&snapshots.open()?);
        let cost = started.elapsed();
        reading.print_added(&snapshot, 0)?;
        // Its open files would keep the blocks of removed segments in use.
        drop(snapshot);

        let has_changed = || stamps.have_changed() || snapshots.has_new_commits(topic);
        patience = match wait(reading, has_changed, patience)? {
            Wake::Changed => SHORTEST_PAUSE,
            Wake::Unchanged => {
                (2 * patience).min(REST_FACTOR * cost).clamp(SHORTEST_PAUSE, LONGEST_PATIENCE)
            }
        };
    }
    Ok(())
}

enum Wake {
    Changed,
    Unchanged,
}

fn wait(
    reading: &Reading<'_>,
    mut has_changed: impl FnMut() -> bool,
    patience: Duration,
) -> io::Result<Wake> {
    let (started, mut pause) = (Instant::now(), SHORTEST_PAUSE);
    while !reading.is_over() && started.elapsed() < patience {
        thread::park_timeout(pause.min(patience.saturating_sub(started.elapsed())));
        check_output_is_read()?;
        let looked = Instant::now();
        if has_changed() {
            return Ok(Wake::Changed);
        }
        pause = (2 * pause).min(REST_FACTOR * looked.elapsed()).max(SHORTEST_PAUSE);
    }
    Ok(Wake::Unchanged)
}
