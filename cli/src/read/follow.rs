//! `--follow`. A read-only store is a snapshot, so it is opened again and again. That costs in
//! proportion to the whole store, so while the files look the same it is done ever more rarely.

use std::io;
use std::sync::atomic::Ordering;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::stamps::Stamps;
use super::{Args, Reading};
use crate::signals;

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
    reading.print_stored()?;

    let Args { location, topic, .. } = reading.args;
    let (directory, mut patience) = (location.directory()?, SHORTEST_PAUSE);
    while !reading.is_over() {
        // Taken first, so that no write falls between them and the snapshot.
        let stamps = Stamps::take(directory, topic, reading.places.iter().map(|place| place.queue));
        let started = Instant::now();
        let snapshot = location.view_again()?.topic(topic)?;
        let cost = started.elapsed();
        reading.print_added(&snapshot)?;
        // Its open files would keep the blocks of removed segments in use.
        drop(snapshot);

        patience = match wait(reading, &stamps, patience)? {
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

fn wait(reading: &Reading<'_>, stamps: &Stamps, patience: Duration) -> io::Result<Wake> {
    let (started, mut pause) = (Instant::now(), SHORTEST_PAUSE);
    while !reading.is_over() && started.elapsed() < patience {
        thread::park_timeout(pause.min(patience.saturating_sub(started.elapsed())));
        check_output_is_read()?;
        let looked = Instant::now();
        if stamps.have_changed() {
            return Ok(Wake::Changed);
        }
        pause = (2 * pause).min(REST_FACTOR * looked.elapsed()).max(SHORTEST_PAUSE);
    }
    Ok(Wake::Unchanged)
}

/// With nothing to write, a closed pipe would go unnoticed, and `| head` would never end.
fn check_output_is_read() -> io::Result<()> {
    let out = io::stdout();
    let mut polled = [PollFd::new(&out, PollFlags::OUT)];
    let is_closed = poll(&mut polled, Some(&Timespec::default())).is_ok()
        && polled[0].revents().intersects(PollFlags::ERR | PollFlags::HUP);
    if is_closed { Err(io::ErrorKind::BrokenPipe.into()) } else { Ok(()) }
}
