//! SIGINT, SIGTERM, SIGHUP and SIGXFSZ.

use std::sync::Arc;
use std::{process, thread};

use anyhow::{Context, Result};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;

use crate::{exit, log};

/// Runs `action` on a thread at the first signal. A second one ends the process at once.
pub fn on_interrupt(action: impl FnOnce() + Send + 'static) -> Result<()> {
    let mut signals = Signals::new([SIGINT, SIGTERM]).context("cannot handle signals")?;
    let wait = move || {
        let mut arrivals = signals.forever();
        arrivals.next();
        log::hurry();
        // On a thread of its own, so that a second signal gets through while it is stuck.
        let _ = thread::Builder::new().spawn(action);
        arrivals.next();
        process::exit(exit::FAILURE.into());
    };
    thread::Builder::new().spawn(wait).map(drop).context("cannot start a thread")
}

/// Operators send it to have a server read its file again, which the broker does unasked.
pub fn survive_hangup() -> Result<()> {
    signal_hook::flag::register(SIGHUP, Arc::default()).map(drop).context("cannot handle signals")
}

/// A write past `ulimit -f` then fails with an error. The signal is caught rather than ignored,
/// since the commands that are started would inherit the latter.
pub fn survive_file_size_limit() {
    // It fails only for a signal that cannot be caught.
    let _ = signal_hook::flag::register(SIGXFSZ, Arc::default());
}
