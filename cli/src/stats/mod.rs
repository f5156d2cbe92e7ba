//! `ferrylog stats`.

pub mod json;
pub mod text;

use std::time::Duration;

use anyhow::Result;
use ferrylog::{GroupStats, Topic, TopicStats};

use crate::location::Location;
use crate::output::Listing;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    location: Location,
    #[command(flatten)]
    listing: Listing,
}

pub fn run(args: &Args) -> Result<()> {
    let topics = args.location.view()?.topics()?;
    let topics = topics.iter().map(Topic::stats).collect::<Result<Vec<TopicStats>, _>>()?;
    args.listing.print("topics", &topics, json::topic, text::print_topics)
}

/// Of the group's oldest unfinished message. It is zero if the clock has been set back past that.
fn oldest_age(group: &GroupStats) -> Option<Duration> {
    group.oldest.map(|sent| sent.elapsed().unwrap_or_default())
}
