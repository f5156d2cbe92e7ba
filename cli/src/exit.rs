//! Messages on standard error, and the exit status.

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use ferrylog::Error;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

pub const FAILURE: u8 = 1;
const USAGE: u8 = 2;
const DAMAGE: u8 = 3;

/// Writes a line to standard error, in one piece. Unlike `eprintln!`, it survives that being
/// closed.
pub fn report(message: impl Display) {
    let _ = io::stderr().write_all(format!("ferrylog: {message}\n").as_bytes());
}

/// Reports the engine's warnings, but for those that the commands report in their own words.
pub fn report_warnings() {
    let wanted = Targets::new().with_default(LevelFilter::WARN).with_targets(
        ["ferrylog::attempt", "ferrylog::stopped"].map(|target| (target, LevelFilter::OFF)),
    );
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(io::stderr)
        .without_time()
        .with_target(false)
        .log_internal_errors(false);
    tracing_subscriber::registry().with(lines).with(wanted).init();
}

pub fn conclude(result: Result<()>) -> ExitCode {
    let Err(error) = result else { return ExitCode::SUCCESS };
    report(format_args!("{error:#}"));
    ExitCode::from(match error.downcast_ref() {
        Some(Error::InvalidName { .. } | Error::InvalidSetting { .. }) => USAGE,
        Some(Error::Damaged { .. } | Error::DamagedRecords { .. }) => DAMAGE,
        Some(Error::Locked { .. }) => {
            report("`ferrylog read` and `ferrylog stats` open a store read-only");
            FAILURE
        }
        _ => FAILURE,
    })
}

/// Whoever reads the output has seen enough, as `head` does. That is no failure.
pub fn unless_pipe_closed(result: Result<()>) -> Result<()> {
    let is_closed = |error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe;
    result.or_else(
        |error| if error.downcast_ref().is_some_and(is_closed) { Ok(()) } else { Err(error) },
    )
}
