//! `ferrylog group`.

use anyhow::Result;
use ferrylog::{GroupStats, Position, Topic};

use crate::consent::Consent;
use crate::location::{GroupLocation, Location};
use crate::output::Listing;
use crate::units::{counted, parse_position};
use crate::{exit, stats};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show a topic's groups, and how far each has got
    List(ListArgs),
    /// Move a group: all before the position is done, and all from there on is delivered afresh
    ///
    /// A dead letter whose message is to be delivered again is removed. The others stand.
    Seek(SeekArgs),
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
pub struct SeekArgs {
    #[command(flatten)]
    group: GroupLocation,
    /// The oldest message kept, the end, or a time such as 2026-03-01T12:00:00Z
    #[arg(long, value_name = "earliest|latest|TIME", value_parser = parse_position)]
    to: Position,
}

#[derive(clap::Args)]
pub struct DeleteArgs {
    #[command(flatten)]
    group: GroupLocation,
    #[command(flatten)]
    consent: Consent,
}

pub fn run(command: &Command) -> Result<()> {
    match command {
        Command::List(args) => list(args),
        Command::Seek(args) => seek(args),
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
    topic.group(group)?.stats()
}

fn seek(SeekArgs { group, to }: &SeekArgs) -> Result<()> {
    let (store, group) = group.own()?;
    group.seek(*to)?;
    let pending = counted(group.stats()?.pending, "message");
    store.close()?;
    exit::report(format_args!("group {:?} now has {pending} pending", group.name()));
    Ok(())
}

fn delete(DeleteArgs { group: location, consent }: &DeleteArgs) -> Result<()> {
    consent.check_obtainable()?;
    let ((store, group), topic) = (location.own()?, &location.topic);
    consent.obtain(&format!(
        "Delete group {:?} of topic {topic:?}, with its progress and its dead letters?",
        group.name()
    ))?;
    store.topic(topic)?.delete_group(group.name())?;
    Ok(store.close()?)
}
