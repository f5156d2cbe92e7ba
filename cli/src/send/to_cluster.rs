//! Sending to the brokers that have joined an etcd.

use anyhow::{Context, Result};
use ferrylog::{Durability, Error, Producer, ProducerOptions, TopicOptions};
use ferrylog_net::{Code, Etcd};

use super::Args;
use super::destination::{Destination, WAIT_FOR_BROKER};
use super::gathered::{Gathered, Receipts, Sent};
use crate::units::counted;

pub struct ToCluster {
    etcd: Etcd,
    producer: Producer,
}

impl ToCluster {
    pub fn new(etcd: Etcd) -> Self {
        // A topic that is deleted under it must not come back with other settings.
        let options = ProducerOptions::new().timeout(WAIT_FOR_BROKER).create_topics(None);
        Self { producer: Producer::with_name_server(etcd.clone(), options), etcd }
    }
}

impl Destination for ToCluster {
    fn has_topic(&mut self, args: &Args) -> Result<bool> {
        match self.etcd.topic(&args.topic) {
            Err(error) if error.code() == Code::TopicNotFound => Ok(false),
            found => Ok(found.map(|_| true)?),
        }
    }

    fn open_topic(&mut self, args: &Args) -> Result<TopicOptions> {
        Ok(self.etcd.topic_or_create(&args.topic, &args.new_topic())?.options)
    }

    /// The brokers do not wait for each other, so lines after one that fails may be stored.
    fn send(&mut self, args: &Args, lines: &mut Gathered, receipts: &mut Receipts) -> Result<()> {
        // Each is synced now, since its broker may be gone by the end.
        let messages = lines.batch.messages.drain(..).map(|one| one.durability(Durability::Sync));
        let results = self.producer.send_each(&args.topic, messages);
        let results = || lines.positions.iter().copied().zip(&results);
        let sent = Vec::from_iter(results().filter_map(|(at, result)| {
            let receipt = result.as_ref().ok()?;
            Some(Sent { line: at.line, receipt: (*receipt).into(), broker: Some(&receipt.broker) })
        }));
        let printed = receipts.take(&sent);
        let mut failed = results().filter_map(|(at, result)| Some((at, result.as_ref().err()?)));
        let Some((first, error)) = failed.next() else { return printed };
        let is_unknown = |error: &Error| matches!(error, Error::OutcomeUnknown { .. });
        let fate = if is_unknown(error) { "may or may not be stored" } else { "was not sent" };
        let later = results().filter(|&(at, result)| at > first && result.is_ok());
        let unknown = failed.filter(|(_, one)| is_unknown(one));
        let others = match (later.count(), unknown.count()) {
            (0, 0) => String::new(),
            (later, 0) => {
                format!(", and {} after it, which --receipts shows", counted(later, "line"))
            }
            (later, unknown) => format!(
                ", and {} after it, which --receipts shows; {unknown} more may be",
                counted(later, "line")
            ),
        };
        Err(error.clone()).context(format!(
            "{first} {fate} (the {} before it are stored{others})",
            first.predecessors()
        ))
    }

    fn finish(&mut self, _: &Args) -> Result<()> {
        Ok(())
    }
}
