//! `ferrylog group`.

use anyhow::Result;
use ferrylog::{Error, GroupStats, Topic, check_group_name};

use crate::consent::Consent;
use crate::location::Location;
use crate::output::Listing;
use crate::stats;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show a topic's groups, and how far each has got
    List(ListArgs),
    /// Delete a group with its progress and its dead letters
    ///
    /// Messages that only this group had not finished may then be removed.
    Delete(DeleteArgs),
}

#[derive(clap::Args)]
pub struct ListArgs {
    #[command(flatten)]
    location: Location,
    /// The topic
    topic: String,
    /// Only this group
    #[arg(long, value_name = "G")]
    group: Option<String>,
    #[command(flatten)]
    listing: Listing,
}

#[derive(clap::Args)]
pub struct DeleteArgs {
    #[command(flatten)]
    location: Location,
    /// The topic
    topic: String,
    /// The consumer group
    #[arg(long, value_name = "G")]
    group: String,
    #[command(flatten)]
    consent: Consent,
}

pub fn run(command: &Command) -> Result<()> {
    match command {
        Command::List(args) => list(args),
        Command::Delete(args) => delete(args),
    }
}

fn list(args: &ListArgs) -> Result<()> {
    let topic = args.location.view()?.topic(&args.topic)?;
    let groups = match &args.group {
        Some(group) => vec![find(&topic, group)?],
        None => topic.stats()?.groups,
    };
    args.listing.print("groups", &groups, stats::json::group, |out, groups| {
        stats::text::print_groups(out, "", groups)
    })
}

pub fn find(topic: &Topic, group: &str) -> ferrylog::Result<GroupStats> {
    check_group_name(group)?;
    let found = topic.stats()?.groups.into_iter().find(|stats| stats.name == group);
    found.ok_or_else(|| Error::GroupNotFound { topic: topic.name().into(), group: group.into() })
}

fn delete(DeleteArgs { location, topic: name, group, consent }: &DeleteArgs) -> Result<()> {
    check_group_name(group)?;
    consent.check_obtainable()?;
    let store = location.own(false)?;
    let topic = store.topic(name)?;
    consent.obtain(&format!(
        "Delete group {group:?} of topic {name:?}, with its progress and its dead letters?"
    ))?;
    topic.delete_group(group)?;
    Ok(store.close()?)
}
