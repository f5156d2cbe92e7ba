//! The flags of `ferrylog read`, and the messages that they pick.

use anyhow::{Context, Result};
use ferrylog::{MessageId, Tags};
use ferrylog_net::api::{QueueStats, ReadQuery, Start};

use crate::location::Location;
use crate::output::Format;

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
    /// Only the message with this id, which may be a dead letter and must be there
    #[arg(long, value_name = "ID", conflicts_with_all = ["queue", "from", "key", "tags", "limit", "follow"])]
    pub id: Option<MessageId>,
    /// Only messages with one of these tags, as in 'paid || refunded'
    #[arg(long, value_name = "TAGS", value_parser = checked_tags)]
    tags: Option<String>,
    /// Stop after this many messages
    #[arg(long, value_name = "N")]
    pub limit: Option<u64>,
    /// Go on to print new messages, until SIGINT or SIGTERM
    #[arg(long, short)]
    pub follow: bool,
}

impl Args {
    pub fn queues<'a>(&self, all: &'a [QueueStats]) -> Result<&'a [QueueStats]> {
        let Some(queue) = self.queue else { return Ok(all) };
        all.get(queue..=queue).with_context(|| {
            let last = all.len().saturating_sub(1);
            format!("topic {:?} has no queue {queue}; its last is {last}", self.topic)
        })
    }

    pub fn query(&self, from: Start, limit: u64) -> ReadQuery {
        let mut query = ReadQuery::default();
        (query.from, query.limit) = (Some(from), Some(limit.try_into().unwrap_or(usize::MAX)));
        (query.key, query.tags) = (self.key.clone(), self.tags.clone());
        query
    }
}

fn checked_tags(text: &str) -> ferrylog::Result<String> {
    text.parse::<Tags>().map(|_| text.to_owned())
}
