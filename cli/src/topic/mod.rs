//! `ferrylog topic`.

mod describe;
mod settings;

use anyhow::{Result, ensure};
use ferrylog::{TopicOptions, WhenFull, check_topic_name};

use crate::consent::Consent;
use crate::exit::{self, Problem};
use crate::location::Location;
use crate::output::Listing;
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
        Command::Delete(args) => delete(args),
    }
}

fn create(SettingsArgs { location, topic, settings }: &SettingsArgs) -> Result<()> {
    // Checked first, so that a refusal leaves no store behind.
    check_topic_name(topic)?;
    let options = settings.apply_to(TopicOptions::new())?;
    options.check()?;

    let store = location.own(true)?;
    let actual = store.topic_or_create(topic, options)?.options();
    let wanted = settings.apply_to(actual)?;
    ensure!(
        actual == wanted,
        "topic {topic:?} exists with {}; `ferrylog topic set` changes any setting but the queues",
        describe::differences(actual, wanted)
    );
    settings.warn_if_moot(actual);
    Ok(store.close()?)
}

fn set(SettingsArgs { location, topic, settings }: &SettingsArgs) -> Result<()> {
    ensure!(
        *settings != Settings::default(),
        Problem::Usage("name a setting to change; `ferrylog topic set --help` lists them")
    );
    let store = location.own(false)?;
    let options = settings.apply_to(store.topic(topic)?.options())?;
    let file_bytes = store.ensure_topic(topic, options)?.stats()?.file_bytes;
    settings.warn_if_moot(options);
    if options.get_when_full() == WhenFull::DropOldest
        && options.get_max_bytes().is_some_and(|cap| cap < file_bytes)
    {
        exit::report(format_args!(
            "topic {topic:?} is over this cap: the next send drops whole segments, which may hold all its messages"
        ));
    }
    Ok(store.close()?)
}

fn list(args: &ListArgs) -> Result<()> {
    let store = args.location.view()?;
    let topics = match &args.topic {
        Some(topic) => vec![store.topic(topic)?],
        None => store.topics()?,
    };
    args.listing.print("topics", &topics, describe::as_json, describe::print_table)
}

fn delete(DeleteArgs { location, topic, consent }: &DeleteArgs) -> Result<()> {
    consent.check_obtainable()?;
    let store = location.own(false)?;
    // So that nobody is asked about a topic that is not there.
    store.topic(topic)?;
    consent.obtain(&format!("Delete topic {topic:?}, with all its messages and groups?"))?;
    store.delete_topic(topic)?;
    Ok(store.close()?)
}
