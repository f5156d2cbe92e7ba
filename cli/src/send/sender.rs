//! Sends lines, and confirms them in groups.

use std::io::{self, BufWriter, Write};
use std::time::Duration;

use anyhow::{Context, Result};
use ferrylog::{Durability, Error, Producer, ProducerOptions, Receipt, Store, Topic, TopicOptions};
use serde::Serialize;

use super::Args;
use crate::dropped::Starts;
use crate::exit;
use crate::input::json;
use crate::output::{Format, print_json};
use crate::units::counted;

#[derive(Serialize)]
struct ReceiptLine {
    line: u64,
    id: String,
    queue: u32,
    offset: u64,
    duplicate: bool,
}

struct Target {
    topic: Topic,
    producer: Producer,
    starts: Starts,
}

/// The store and the topic are created only for a line that can be sent, so that bad input leaves
/// nothing behind.
pub struct Sender {
    args: Args,
    store: Option<Store>,
    target: Option<Target>,
    /// Stored, by line, but not yet counted as sent.
    unconfirmed: Vec<(u64, Receipt)>,
    /// The lines dealt with, empty ones included.
    pub lines: u64,
    duplicates: u64,
}

impl Sender {
    pub fn new(args: Args) -> Result<Self> {
        let store = match args.location.own(false) {
            Err(error) if matches!(error.downcast_ref(), Some(Error::StoreNotFound { .. })) => None,
            store => Some(store?),
        };
        let topic_exists = store.as_ref().is_some_and(|store| store.topic(&args.topic).is_ok());
        let mut sender =
            Self { args, store, target: None, unconfirmed: Vec::new(), lines: 0, duplicates: 0 };
        if topic_exists {
            sender.open_topic()?;
        }
        Ok(sender)
    }

    pub fn max_line_bytes(&self) -> usize {
        let body = self
            .target
            .as_ref()
            .map_or(TopicOptions::DEFAULT_MAX_BODY_BYTES, |Target { topic, .. }| {
                topic.options().get_max_body_bytes()
            });
        if self.args.format == Format::Json { json::max_line_bytes(body) } else { body }
    }

    /// Creates whatever is missing.
    pub fn open_topic(&mut self) -> Result<()> {
        if self.target.is_some() {
            return Ok(());
        }
        let store = self.store.take().map_or_else(|| self.args.location.own(true), Ok)?;
        let store = self.store.insert(store);
        let topic = store.topic_or_create(&self.args.topic, self.args.new_topic())?;
        let queues = topic.queues().len();
        if self.args.queues.is_some_and(|wanted| wanted as usize != queues) {
            exit::report(format_args!(
                "--queues is ignored: topic {:?} exists, with {queues}",
                topic.name()
            ));
        }
        // Only the topic's `--block-for` limits a wait for room.
        let producer = Producer::with_options(store, ProducerOptions::new().timeout(Duration::MAX));
        self.target = Some(Target { starts: Starts::of(&topic), topic, producer });
        Ok(())
    }

    pub fn send(&mut self, line: &[u8]) -> Result<()> {
        if self.target.is_none()
            && let Some(first) = self.args.message(line)?
        {
            self.args.new_topic().check_batch(&[first])?;
            self.open_topic()?;
        }
        if let (Some(Target { topic, producer, .. }), Some(message)) =
            (&self.target, self.args.message(line)?)
        {
            let receipt = producer.send_deferred(topic.name(), message)?;
            self.duplicates += u64::from(receipt.duplicate);
            self.unconfirmed.push((self.lines + 1, receipt));
        }
        self.lines += 1;
        Ok(())
    }

    /// Syncs if need be, and prints the receipts.
    pub fn confirm(&mut self) -> Result<()> {
        let (Some(store), Some(Target { topic, .. })) = (&self.store, &self.target) else {
            return Ok(());
        };
        let messages = std::mem::take(&mut self.unconfirmed);
        if self.args.sync || topic.options().get_durability() == Durability::Sync {
            store.flush()?;
        }
        if !self.args.receipts {
            return Ok(());
        }
        let mut out = BufWriter::new(io::stdout().lock());
        let printed = messages.into_iter().try_for_each(
            |(line, Receipt { id, queue, offset, duplicate, .. })| {
                print_json(
                    &mut out,
                    &ReceiptLine {
                        line,
                        id: id.to_string(),
                        queue: queue.0,
                        offset: offset.0,
                        duplicate,
                    },
                )
            },
        );
        printed.and_then(|()| out.flush()).context("cannot print receipts")
    }

    /// Confirms what is stored, and puts it all on the disk.
    pub fn finish(&mut self) -> Result<()> {
        let confirmed = self.confirm();
        if self.duplicates > 0 {
            let duplicates = counted(self.duplicates, "duplicate");
            exit::report(format_args!("skipped {duplicates}, by \"dedup_id\""));
        }
        if let Some(Target { topic, starts, .. }) = &self.target {
            starts.report_drops_since(topic);
        }
        self.store
            .iter()
            .try_for_each(Store::close)
            .context("some of the lines may not be on the disk")?;
        confirmed
    }
}
