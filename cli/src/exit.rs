//! Messages on standard error, and the exit status.

use std::fmt::{self, Display};
use std::io;
use std::process::ExitCode;

use anyhow::Result;
use ferrylog::Error;
use ferrylog_net::Code;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use crate::environment::TOKEN_VARIABLE;
use crate::log;

pub const FAILURE: u8 = 1;
const USAGE: u8 = 2;
const DAMAGE: u8 = 3;

/// The tracing targets of the events that the commands report in their own words.
const REPORTED_BY_COMMANDS: [&str; 3] =
    ["ferrylog::attempt", "ferrylog::stopped", "ferrylog::loss"];
const RECOVERY: &str = "ferrylog::recovery";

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

/// Writes a line to standard error.
pub fn report(message: impl Display) {
    log::line(&format!("ferrylog: {message}"));
}

/// Reports the engine's warnings. A broker has no words of its own for any but those of recovery.
pub fn report_warnings(is_broker: bool) {
    let reported = REPORTED_BY_COMMANDS.into_iter().filter(|_| !is_broker).chain([RECOVERY]);
    // The NATS client says again, and at every attempt to connect, what the relay reports.
    let wanted = Targets::new()
        .with_default(LevelFilter::WARN)
        .with_target("async_nats", LevelFilter::OFF)
        .with_target("ferrylog_net::etcd", LevelFilter::INFO)
        .with_targets(reported.map(|target| (target, LevelFilter::OFF)));
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(|| log::Events)
        .without_time()
        .with_target(false)
        .log_internal_errors(false);
    tracing_subscriber::registry().with(lines).with(wanted).init();
}

pub fn conclude(result: Result<()>) -> ExitCode {
    let Err(error) = result else { return ExitCode::SUCCESS };
    report(format_args!("{error:#}"));
    if let Some(Error::Locked { .. }) = error.downcast_ref() {
        report("`read`, `stats`, `verify`, `backup` and the `list` commands open it read-only");
        report(
            "the others but `repair` and `serve` go through an owner that calls `Service::share`",
        );
    }
    if let Some(Error::NetworkFileSystem { .. }) = error.downcast_ref() {
        report("`--allow-network-fs` allows it");
    }
    // The engine's error comes first, since one of a request may only be its context.
    let code =
        (error.downcast_ref::<Error>().map(|cause| ferrylog_net::Error::from(cause.clone())))
            .or_else(|| error.downcast_ref().cloned())
            .map(|cause| cause.code());
    if code == Some(Code::Unauthorized) {
        report(format_args!("set {TOKEN_VARIABLE} to the broker's token"));
    }
    ExitCode::from(match (code, error.downcast_ref()) {
        (Some(Code::Invalid), _) | (_, Some(Problem::Usage(_))) => USAGE,
        (Some(Code::Damaged), _) | (_, Some(Problem::Damage(_))) => DAMAGE,
        _ => FAILURE,
    })
}

/// If both have failed, the first is reported and the second returned.
pub fn both(first: Result<()>, second: Result<()>) -> Result<()> {
    if let (Err(error), Err(_)) = (&first, &second) {
        report(format_args!("{error:#}"));
    }
    second.and(first)
}

/// Whoever reads the output has seen enough, as `head` does. That is no failure.
pub fn unless_pipe_closed(result: Result<()>) -> Result<()> {
    let is_closed = |error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe;
    result.or_else(
        |error| if error.downcast_ref().is_some_and(is_closed) { Ok(()) } else { Err(error) },
    )
}
