//! Printing a topic's messages, from one look at the store after another.

use std::io::{self, BufWriter, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, ensure};
use ferrylog_net::Access;
use ferrylog_net::api::{Growth, QueueStats};

use super::Args;
use super::place::Place;
use crate::damage::DamageReport;

pub struct Reading<'a> {
    pub args: &'a Args,
    /// One for each queue that is read, from the first snapshot on.
    pub places: Vec<Place>,
    /// The sum of all queues' ends at the last look.
    total: Option<u64>,
    remaining: u64,
    pub is_interrupted: Arc<AtomicBool>,
    pub damage: DamageReport,
}

impl<'a> Reading<'a> {
    pub fn new(args: &'a Args) -> Self {
        Self {
            args,
            places: Vec::new(),
            total: None,
            remaining: args.limit.unwrap_or(u64::MAX),
            is_interrupted: Arc::default(),
            damage: DamageReport::default(),
        }
    }

    pub fn is_over(&self) -> bool {
        self.remaining == 0 || self.is_interrupted.load(Ordering::Relaxed)
    }

    pub fn print_stored(&mut self, store: &dyn Access) -> Result<()> {
        let queues = self.look(store, 0)?;
        self.places = queues.iter().map(|queue| Place::new(queue, self.args.from)).collect();
        self.print(store)
    }

    /// Prints what has come since, after waiting that long for anything to.
    pub fn print_added(&mut self, store: &dyn Access, wait_ms: u64) -> Result<()> {
        let (topic, queues) = (&self.args.topic, self.look(store, wait_ms)?);
        let mut is_same = queues.len() == self.places.len();
        for (place, queue) in self.places.iter_mut().zip(&queues) {
            is_same &= place.carry_over(store, topic, queue)?;
        }
        ensure!(is_same, "topic {topic:?} was deleted or replaced while it was being followed");
        self.print(store)
    }

    /// The queues that are to be read.
    fn look(&mut self, store: &dyn Access, wait_ms: u64) -> Result<Vec<QueueStats>> {
        let mut growth = Growth::default();
        (growth.total, growth.wait_ms) = (self.total, (wait_ms > 0).then_some(wait_ms));
        let all = store.queues(&self.args.topic, &growth)?;
        self.total = Some(all.iter().map(|queue| queue.end.0).fold(0, u64::saturating_add));
        Ok(self.args.queues(&all)?.into())
    }

    fn print(&mut self, store: &dyn Access) -> Result<()> {
        let (args, mut out) = (self.args, BufWriter::new(io::stdout().lock()));
        for index in 0..self.places.len() {
            while !self.is_over()
                && let Some(messages) =
                    self.places[index].read(store, args, self.remaining, &self.damage)?
            {
                for message in &messages {
                    args.format
                        .print(&mut out, &message.record, || message)
                        .context("cannot print")?;
                }
                self.remaining = self.remaining.saturating_sub(messages.len() as u64);
            }
        }
        out.flush().context("cannot print")
    }
}
