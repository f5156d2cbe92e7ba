//! `ferrylog stats`.

pub mod text;

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant, SystemTime};
use std::{process, thread};

use anyhow::Result;
use ferrylog_net::api::TopicStats;
use ferrylog_net::api::text::parse_duration;

use crate::location::Location;
use crate::output::{self, Listing, check_output_is_read};
use crate::{exit, signals};

const SHORTEST_INTERVAL: Duration = Duration::from_millis(50);
/// Moves to the top left, and erases from there on.
const CLEAR_SCREEN: &str = "\x1b[H\x1b[J";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    location: Location,
    #[command(flatten)]
    listing: Listing,
    /// Show them again and again, until SIGINT or SIGTERM. The tables then have rates too
    #[arg(long, short)]
    watch: bool,
    /// The pause between two showings
    #[arg(long, value_name = "D", default_value = "1s", value_parser = parse_duration, requires = "watch")]
    interval: Duration,
}

pub fn run(args: &Args) -> Result<()> {
    if args.watch {
        return exit::unless_pipe_closed(watch(args));
    }
    let topics = args.location.view()?.stats()?;
    args.listing.print("topics", &topics, |out, topics| text::print_topics(out, topics, None))
}

fn watch(Args { location, listing, interval, .. }: &Args) -> Result<()> {
    signals::on_interrupt(|| {
        // Not in the middle of a line.
        let _out = io::stdout().lock();
        process::exit(0)
    })?;
    let mut earlier: Option<(Instant, Vec<TopicStats>)> = None;
    loop {
        check_output_is_read()?;
        match location.view().and_then(|store| Ok(store.stats()?)) {
            Ok(topics) => {
                let now = Instant::now();
                if !listing.json {
                    print_heading()?;
                }
                let since = earlier.as_ref().map(|(then, topics)| (now - *then, &topics[..]));
                listing.print("topics", &topics, |out, topics| {
                    text::print_topics(out, topics, since)
                })?;
                earlier = Some((now, topics));
            }
            // A broker that restarts is just what one watches for.
            Err(error)
                if earlier.is_some()
                    && error.downcast_ref().is_some_and(ferrylog_net::Error::is_outage) =>
            {
                exit::report(error);
            }
            Err(error) => return Err(error),
        }
        thread::sleep(SHORTEST_INTERVAL.max(*interval));
    }
}

fn print_heading() -> Result<()> {
    let start = if io::stdout().is_terminal() { CLEAR_SCREEN } else { "\n" };
    let now = humantime::format_rfc3339_seconds(SystemTime::now().max(SystemTime::UNIX_EPOCH));
    output::print(|out| writeln!(out, "{start}{now}"))
}
