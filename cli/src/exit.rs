//! Messages on standard error, and the exit status.

use std::fmt::{self, Display};
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use ferrylog::Error;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

pub const FAILURE: u8 = 1;
const USAGE: u8 = 2;
const DAMAGE: u8 = 3;

/// The tracing targets of the events that the commands report in their own words.
const REPORTED_BY_COMMANDS: [&str; 4] =
    ["ferrylog::attempt", "ferrylog::stopped", "ferrylog::loss", "ferrylog::recovery"];

/// An error of the command's own that has another status than [`FAILURE`].
#[derive(Debug)]
pub enum Problem {
    Usage(&'static str),
    Damage(&'static str),
}

impl Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Usage(text) | Self::Damage(text)) = self;
        f.write_str(text)
    }
}

impl std::error::Error for Problem {}

/// Writes a line to standard error, in one piece. Unlike `eprintln!`, it survives that being
/// closed.
pub fn report(message: impl Display) {
    let _ = io::stderr().write_all(format!("ferrylog: {message}\n").as_bytes());
}

/// Reports the engine's other warnings.
pub fn report_warnings() {
    let wanted = Targets::new()
        .with_default(LevelFilter::WARN)
        .with_targets(REPORTED_BY_COMMANDS.map(|target| (target, LevelFilter::OFF)));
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
            report("`read`, `stats`, `verify`, `backup` and the `list` commands open it read-only");
            FAILURE
        }
        _ => match error.downcast_ref() {
            Some(Problem::Usage(_)) => USAGE,
            Some(Problem::Damage(_)) => DAMAGE,
            None => FAILURE,
        },
    })
}

/// Whoever reads the output has seen enough, as `head` does. That is no failure.
pub fn unless_pipe_closed(result: Result<()>) -> Result<()> {
    let is_closed = |error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe;
    result.or_else(
        |error| if error.downcast_ref().is_some_and(is_closed) { Ok(()) } else { Err(error) },
    )
}
