//! `ferrylog group`.

use anyhow::Result;
use ferrylog::Position;
use ferrylog_net::api::text::parse_position;

use crate::consent::Consent;
use crate::location::{GroupLocation, Location};
use crate::output::Listing;
use crate::session::Session;
use crate::units::counted;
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

fn list(ListArgs { location, topic, group, listing }: &ListArgs) -> Result<()> {
    let store = location.view()?;
    let groups = match group {
        Some(group) => vec![store.group_stats(topic, group)?],
        None => store.topic_stats(topic)?.groups,
    };
    listing.print("groups", &groups, |out, groups| stats::text::print_groups(out, "", groups))
}

fn seek(SeekArgs { group, to }: &SeekArgs) -> Result<()> {
    let (location, topic, group) = group.checked()?;
    let mut session = Session::brief(location, false)?;
    let pending = counted(session.call(|store| store.seek(topic, group, *to))?.pending, "message");
    session.close()?;
    exit::report(format_args!("group {group:?} now has {pending} pending"));
    Ok(())
}

fn delete(DeleteArgs { group, consent }: &DeleteArgs) -> Result<()> {
    let (location, topic, group) = group.checked()?;
    let mut session = Session::asking(location, consent)?;
    // So that nobody is asked about a group that is not there.
    session.call(|store| store.group_stats(topic, group))?;
    consent.obtain(&format!(
        "Delete group {group:?} of topic {topic:?}, with its progress and its dead letters?"
    ))?;
    session.call(|store| store.delete_group(topic, group))?;
    session.close()
}
