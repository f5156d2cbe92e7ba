//! `ferrylog stats`.

pub mod json;
pub mod text;

use anyhow::Result;
use ferrylog::{Topic, TopicStats};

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
