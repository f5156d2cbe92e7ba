//! The flags of `ferrylog read`, and the messages that they pick.

use std::str::FromStr;
use std::time::SystemTime;

use anyhow::{Context, Result};
use ferrylog::{Offset, Queue, Record, Tags, Topic};

use crate::location::Location;
use crate::output::Format;
use crate::units::parse_time;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    pub location: Location,
    /// The topic
    pub topic: String,
    /// How to print a message
    #[arg(long, value_enum, default_value_t)]
    pub format: Format,
    /// Only this queue, counted from 0
    #[arg(long, value_name = "N")]
    queue: Option<usize>,
    /// Start each queue at this offset, or at a time such as 2026-03-01T12:00:00Z
    #[arg(long, value_name = "OFFSET|TIME")]
    pub from: Option<Start>,
    /// Only messages with this key
    #[arg(long, value_name = "K")]
    key: Option<String>,
    /// Only messages with one of these tags, as in 'paid || refunded'
    #[arg(long, value_name = "TAGS")]
    tags: Option<Tags>,
    /// Stop after this many messages
    #[arg(long, value_name = "N")]
    pub limit: Option<u64>,
    /// Go on to print new messages, until SIGINT or SIGTERM
    #[arg(long, short)]
    pub follow: bool,
}

#[derive(Clone, Copy)]
pub enum Start {
    Offset(Offset),
    Time(SystemTime),
}

impl FromStr for Start {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        (text.parse().ok().map(Offset).map(Self::Offset))
            .or_else(|| parse_time(text).map(Self::Time))
            .ok_or("expected an offset, or a time with its zone such as 2026-03-01T12:00:00Z")
    }
}

impl Args {
    pub fn queues<'a>(&self, topic: &'a Topic) -> Result<&'a [Queue]> {
        let all = topic.queues();
        let Some(queue) = self.queue else { return Ok(all) };
        all.get(queue..=queue).with_context(|| {
            format!("topic {:?} has no queue {queue}; its last is {}", self.topic, all.len() - 1)
        })
    }

    pub fn picks(&self, record: &Record) -> bool {
        self.key.as_deref().is_none_or(|key| record.key().unwrap_or("") == key)
            && self.tags.as_ref().is_none_or(|tags| tags.matches(record.tag()))
    }
}
