//! The flags of `topic create` and `topic set`, and the options that they ask for.

use std::time::Duration;

use anyhow::{Result, bail};
use ferrylog::{Durability, TopicOptions, WhenFull};

use crate::exit::{self, Problem};
use crate::units::{parse_duration, parse_size};

pub const NO_CAP: &str = "none";
pub const UNLIMITED: &str = "unlimited";
pub const FOREVER: &str = "forever";
const DEFAULT_BLOCK_FOR: Duration = Duration::from_secs(3);

#[derive(Default, PartialEq, clap::Args)]
#[command(after_help = "Sizes read like 64KiB, 1.5GiB, 10MB or 65536, and durations like 250ms, \
                        5s or 72h. The defaults are those of a new topic.")]
pub struct Settings {
    /// The number of queues, which is fixed for the topic's life [default: 1]
    #[arg(long, value_name = "N")]
    queues: Option<u32>,
    /// Count a message as sent only once it is on the disk
    #[arg(long, overrides_with = "no_sync")]
    sync: bool,
    /// Sync in the background instead [default]
    #[arg(long)]
    no_sync: bool,
    /// The size that a log file grows to, from 64KiB to 1GiB [default: 64MiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_memory_size)]
    segment_size: Option<usize>,
    /// The limit on a message's body, up to 63MiB [default: 4MiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_memory_size)]
    max_message_size: Option<usize>,
    /// A cap on all the topic's files, of at least 256KiB a queue [default: none]
    #[arg(long, value_name = "SIZE|none", value_parser = parse_cap)]
    max_size: Option<Cap>,
    /// What a send does at the cap [default: reject]
    #[arg(long, value_enum, value_name = "ACTION")]
    when_full: Option<Action>,
    /// How long `--when-full block` waits for room [default: 3s]
    #[arg(long, value_name = "D|forever", value_parser = parse_period)]
    block_for: Option<Duration>,
    /// How long to keep messages that every group has finished [default: 72h]
    #[arg(long, value_name = "D|forever", value_parser = parse_period)]
    keep_for: Option<Duration>,
    /// How much of those to keep at most [default: 1GiB]
    #[arg(long, value_name = "SIZE|unlimited", value_parser = parse_limit)]
    keep_size: Option<u64>,
    /// How long a queue remembers a message's `dedup_id`; 0s turns that off [default: 10m]
    #[arg(long, value_name = "D|forever", value_parser = parse_period)]
    dedup_for: Option<Duration>,
    /// How many of the latest ids each queue remembers at most [default: 100000]
    #[arg(long, value_name = "N")]
    dedup_ids: Option<usize>,
}

#[derive(Clone, Copy, PartialEq)]
struct Cap(Option<u64>);

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Action {
    Reject,
    Block,
    DropOldest,
}

impl Settings {
    /// Changes only what a flag was given for.
    pub fn apply_to(&self, mut options: TopicOptions) -> Result<TopicOptions> {
        let durability =
            self.sync.then_some(Durability::Sync).or(self.no_sync.then_some(Durability::Interval));
        options = self.queues.into_iter().fold(options, TopicOptions::queues);
        options = durability.into_iter().fold(options, TopicOptions::durability);
        options = self.segment_size.into_iter().fold(options, TopicOptions::segment_bytes);
        options = self.max_message_size.into_iter().fold(options, TopicOptions::max_body_bytes);
        options = self.max_size.map_or(options, |Cap(bytes)| options.max_bytes(bytes));
        options = self.keep_for.into_iter().fold(options, TopicOptions::keep_for);
        options = self.keep_size.into_iter().fold(options, TopicOptions::keep_bytes);
        options = self.dedup_for.into_iter().fold(options, TopicOptions::dedup_for);
        options = self.dedup_ids.into_iter().fold(options, TopicOptions::dedup_ids);
        Ok(options.when_full(self.when_full(options.get_when_full())?))
    }

    fn when_full(&self, current: WhenFull) -> Result<WhenFull> {
        let chosen = match (self.when_full, current) {
            (None, _) | (Some(Action::Block), WhenFull::Block(_)) => current,
            (Some(Action::Block), _) => WhenFull::Block(DEFAULT_BLOCK_FOR),
            (Some(Action::Reject), _) => WhenFull::Reject,
            (Some(Action::DropOldest), _) => WhenFull::DropOldest,
        };
        match (self.block_for, chosen) {
            (None, _) => Ok(chosen),
            (Some(timeout), WhenFull::Block(_)) => Ok(WhenFull::Block(timeout)),
            (Some(_), _) => bail!(Problem::Usage("--block-for needs --when-full block")),
        }
    }

    pub fn warn_if_moot(&self, options: TopicOptions) {
        if self.when_full.is_some() && options.get_max_bytes().is_none() {
            exit::report("--when-full has no effect until the topic has a --max-size");
        }
    }
}

fn parse_memory_size(text: &str) -> Result<usize, &'static str> {
    parse_size(text).map(|bytes| bytes.try_into().unwrap_or(usize::MAX))
}

fn parse_cap(text: &str) -> Result<Cap, &'static str> {
    let is_capped = ![NO_CAP, UNLIMITED].contains(&text);
    is_capped.then(|| parse_size(text)).transpose().map(Cap)
}

fn parse_limit(text: &str) -> Result<u64, &'static str> {
    match text {
        UNLIMITED => Ok(u64::MAX),
        NO_CAP => Err("say 0 to keep nothing, or `unlimited` to keep all"),
        size => parse_size(size),
    }
}

fn parse_period(text: &str) -> Result<Duration, &'static str> {
    if text == FOREVER { Ok(Duration::MAX) } else { parse_duration(text) }
}
