//! The flags of `topic create` and `topic set`, and the options that they ask for.

use std::time::Duration;

use anyhow::{Result, ensure};
use ferrylog::{TopicOptions, WhenFull};
use ferrylog_net::api::text::{millis, parse_duration};
use ferrylog_net::api::{self, TopicSettings};

use crate::exit::{self, Problem};
use crate::units::{parse_memory_size, parse_size};

pub const NO_CAP: &str = "none";
pub const UNLIMITED: &str = "unlimited";
pub const FOREVER: &str = "forever";

#[derive(Default, PartialEq, clap::Args)]
pub struct Settings {
    /// The number of queues, which is fixed for the topic's life [default: 1]
    #[arg(long, value_name = "N")]
    queues: Option<u32>,
    /// Count a message as sent only once it is on the disk [default]
    #[arg(long, overrides_with = "no_sync")]
    sync: bool,
    /// Sync in the background instead: faster, but power loss can take the last messages
    #[arg(long)]
    no_sync: bool,
    /// The size that a log file grows to, from 64KiB to 1GiB [default: 64MiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_memory_size)]
    segment_size: Option<usize>,
    /// The limit on a message's body, up to 63MiB [default: 4MiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_memory_size)]
    max_body_size: Option<usize>,
    /// A cap on all the topic's files, of at least 256KiB a queue [default: none]
    #[arg(long, value_name = "SIZE|none", value_parser = parse_cap)]
    max_size: Option<Cap>,
    /// What a send does at the cap [default: reject]
    #[arg(long, value_enum, value_name = "ACTION")]
    when_full: Option<Action>,
    /// How long `--when-full block` waits for room [default: 3s]
    #[arg(long, value_name = "D|forever", value_parser = parse_period)]
    block_for: Option<Duration>,
    /// How long to keep messages once every group has finished them [default: 72h]
    #[arg(long, value_name = "D|forever", value_parser = parse_period)]
    keep_for: Option<Duration>,
    /// How much of those to keep at most [default: 1GiB]
    #[arg(long, value_name = "SIZE|unlimited", value_parser = parse_limit)]
    keep_size: Option<u64>,
    /// Compress each segment with LZ4 once it is full, in the background
    #[arg(long, overrides_with = "no_compress")]
    compress: bool,
    /// Compress no more segments; those that are compressed stay readable [default]
    #[arg(long)]
    no_compress: bool,
    /// How long a queue remembers a message's `dedup_id`; 0s turns that off [default: 10m]
    #[arg(long, value_name = "D|forever", value_parser = parse_period)]
    dedup_for: Option<Duration>,
    /// How many of the latest ids each queue remembers at most [default: all, or 100000 with
    /// `--dedup-for forever`]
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
    /// Only what a flag was given for.
    pub fn asked(&self) -> TopicSettings {
        let period = |period: Duration| (period < Duration::MAX).then(|| millis(period));
        let mut asked = TopicSettings::default();
        asked.queues = self.queues;
        asked.sync = (self.sync || self.no_sync).then_some(self.sync);
        asked.segment_size = self.segment_size;
        asked.max_body_size = self.max_body_size;
        asked.max_size = self.max_size.map(|Cap(bytes)| bytes);
        asked.when_full = self.when_full.map(|action| match action {
            Action::Reject => api::WhenFull::Reject,
            Action::Block => api::WhenFull::Block,
            Action::DropOldest => api::WhenFull::DropOldest,
        });
        asked.block_for_ms = self.block_for.map(period);
        asked.keep_for_ms = self.keep_for.map(period);
        asked.keep_size = self.keep_size.map(Some);
        asked.compress = (self.compress || self.no_compress).then_some(self.compress);
        asked.dedup_for_ms = self.dedup_for.map(period);
        asked.dedup_ids = self.dedup_ids;
        asked
    }

    /// Checks them as changes to these options.
    pub fn check(&self, current: TopicOptions) -> Result<()> {
        let blocks = match self.when_full {
            Some(action) => action == Action::Block,
            None => matches!(current.get_when_full(), WhenFull::Block(_)),
        };
        ensure!(
            blocks || self.block_for.is_none(),
            Problem::Usage("--block-for needs --when-full block")
        );
        Ok(self.asked().apply_to(current).map(drop)?)
    }

    pub fn warn_if_moot(&self, options: TopicOptions) {
        if self.when_full.is_some() && options.get_max_bytes().is_none() {
            exit::report("--when-full has no effect until the topic has a --max-size");
        }
    }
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
