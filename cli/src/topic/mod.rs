//! `ferrylog topic`.

mod describe;
mod place;
mod settings;
mod space;

use anyhow::{Result, ensure};
use ferrylog::{TopicOptions, WhenFull, check_topic_name};

use crate::consent::Consent;
use crate::exit::{self, Problem};
use crate::location::Location;
use crate::output::Listing;
use crate::session::Session;
use place::Place;
use settings::Settings;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create a topic, and the store if need be
    ///
    /// If the topic exists, this succeeds only if it has the settings given.
    Create(SettingsArgs),
    /// Change the settings given, and leave the others as they are
    Set(SettingsArgs),
    /// Show topics and their settings
    List(ListArgs),
    /// Remove a queue's oldest messages, finished or not
    ///
    /// Each group counts those that it had not finished as lost. Dead letters stay.
    Truncate(space::TruncateArgs),
    /// Do now all the removing and compressing that the store does in the background
    ///
    /// It removes only what the topic's settings let go, and compresses only with --compress set.
    Compact(space::CompactArgs),
    /// Delete a topic with its messages and groups
    Delete(DeleteArgs),
}

#[derive(clap::Args)]
pub struct SettingsArgs {
    #[command(flatten)]
    location: Location,
    /// The topic
    topic: String,
    #[command(flatten)]
    settings: Settings,
}

#[derive(clap::Args)]
pub struct ListArgs {
    #[command(flatten)]
    location: Location,
    /// Only this topic
    topic: Option<String>,
    #[command(flatten)]
    listing: Listing,
}

#[derive(clap::Args)]
pub struct DeleteArgs {
    #[command(flatten)]
    location: Location,
    /// The topic
    topic: String,
    #[command(flatten)]
    consent: Consent,
}

pub fn run(command: &Command) -> Result<()> {
    match command {
        Command::Create(args) => create(args),
        Command::Set(args) => set(args),
        Command::List(args) => list(args),
        Command::Truncate(args) => space::truncate(args),
        Command::Compact(args) => space::compact(args),
        Command::Delete(args) => delete(args),
    }
}

fn create(SettingsArgs { location, topic, settings }: &SettingsArgs) -> Result<()> {
    // Checked first, so that a refusal leaves no store behind.
    check_topic_name(topic)?;
    let asked = settings.asked();
    settings.check(TopicOptions::new())?;

    let mut place = Place::open(location, || Session::brief(location, true))?;
    let actual = place.topic_or_create(topic, &asked)?.options;
    let wanted = asked.apply_to(actual)?;
    ensure!(
        actual == wanted,
        "topic {topic:?} exists with {}; `ferrylog topic set` changes any setting but the queues",
        describe::differences(actual, wanted)
    );
    settings.warn_if_moot(actual);
    place.close()
}

fn set(SettingsArgs { location, topic, settings }: &SettingsArgs) -> Result<()> {
    ensure!(
        *settings != Settings::default(),
        Problem::Usage("name a setting to change; `ferrylog topic set --help` lists them")
    );
    let mut place = Place::open(location, || Session::brief(location, false))?;
    settings.check(place.topic(topic)?.options)?;
    let options = place.change_topic(topic, &settings.asked())?.options;
    settings.warn_if_moot(options);
    if let (WhenFull::DropOldest, Some(cap)) = (options.get_when_full(), options.get_max_bytes())
        && let Place::Store(session) = &mut place
        && cap < session.call(|store| store.topic_stats(topic))?.file_bytes
    {
        exit::report(format_args!(
            "topic {topic:?} is over this cap: the next send drops whole segments, which may hold all its messages"
        ));
    }
    place.close()
}

fn list(args: &ListArgs) -> Result<()> {
    let topics = match (args.location.cluster()?, &args.topic) {
        (Some(etcd), Some(topic)) => vec![etcd.topic(topic)?],
        (Some(etcd), None) => etcd.topics()?,
        (None, Some(topic)) => vec![args.location.view()?.topic(topic)?],
        (None, None) => args.location.view()?.topics()?,
    };
    args.listing.print("topics", &topics, describe::print_table)
}

fn delete(DeleteArgs { location, topic, consent }: &DeleteArgs) -> Result<()> {
    let mut place = Place::open(location, || Session::asking(location, consent))?;
    // So that nobody is asked about a topic that is not there.
    place.topic(topic)?;
    consent.obtain(&format!("Delete topic {topic:?}, with all its messages and groups?"))?;
    place.delete_topic(topic)?;
    place.close()
}
