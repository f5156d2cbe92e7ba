//! Gathers the lines that arrive together, and has them sent as one.

use anyhow::Result;
use ferrylog::TopicOptions;
use ferrylog_net::api::MessageFields;

use super::Args;
use super::destination::Destination;
use super::gathered::{Gathered, Receipts};
use super::to_cluster::ToCluster;
use super::to_store::ToStore;
use crate::exit;
use crate::input::Position;
use crate::input::text::{HOW_TO_CONVERT, is_text};
use crate::output::Format;
use crate::units::counted;

/// The store and the topic are created only for a line that can be sent, so that bad input leaves
/// nothing behind.
pub struct Sender {
    args: Args,
    destination: Box<dyn Destination>,
    /// The topic's, or until it is open those that it will get.
    options: TopicOptions,
    is_open: bool,
    gathered: Gathered,
    receipts: Receipts,
    /// Whether a body that is not UTF-8 text is yet to be reported.
    expects_utf8: bool,
    /// All before it has been sent or gathered.
    pub unsent: Position,
}

impl Sender {
    pub fn new(args: Args, options: TopicOptions) -> Result<Self> {
        let destination: Box<dyn Destination> = match args.location.cluster()? {
            Some(etcd) => Box::new(ToCluster::new(etcd)),
            None => Box::new(ToStore::new(&args)?),
        };
        let mut sender = Self {
            receipts: Receipts { are_printed: args.receipts, duplicates: 0 },
            expects_utf8: args.format == Format::Lines,
            args,
            destination,
            options,
            is_open: false,
            gathered: Gathered::default(),
            unsent: Position::FIRST,
        };
        if sender.destination.has_topic(&sender.args)? {
            sender.open_topic()?;
        }
        Ok(sender)
    }

    pub fn max_body_bytes(&self) -> usize {
        self.options.get_max_body_bytes()
    }

    pub fn open_topic(&mut self) -> Result<()> {
        if self.is_open {
            return Ok(());
        }
        (self.options, self.is_open) = (self.destination.open_topic(&self.args)?, true);
        let (name, queues) = (&self.args.topic, self.options.get_queues());
        if self.args.queues.is_some_and(|wanted| wanted != queues) {
            exit::report(format_args!("--queues is ignored: topic {name:?} exists, with {queues}"));
        }
        Ok(())
    }

    pub fn gather(&mut self, at: Position, fields: MessageFields) -> Result<()> {
        let message = self.args.label(fields)?;
        self.options.check_batch(&[&message])?;
        self.open_topic()?;
        if self.expects_utf8 && !is_text(message.get_body()) {
            self.expects_utf8 = false;
            exit::report(format_args!(
                "{at} is not UTF-8 text; such lines are stored as they are, unless you \
                {HOW_TO_CONVERT}"
            ));
        }
        self.gathered.push(at, message);
        Ok(())
    }

    pub fn has_full_batch(&self) -> bool {
        self.gathered.is_full()
    }

    /// Sends what has been gathered, and prints the receipts. After an error the rest is dropped.
    pub fn send_gathered(&mut self) -> Result<()> {
        let sent = self.destination.send(&self.args, &mut self.gathered, &mut self.receipts);
        if let (Err(_), Some(&first)) = (&sent, self.gathered.positions.first()) {
            self.unsent = first;
        }
        self.gathered.clear();
        sent
    }

    pub fn finish(&mut self) -> Result<()> {
        if self.receipts.duplicates > 0 {
            let duplicates = counted(self.receipts.duplicates, "duplicate");
            exit::report(format_args!("skipped {duplicates}, by \"dedup_id\""));
        }
        self.destination.finish(&self.args)
    }
}
