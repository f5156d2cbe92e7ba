//! `ferrylog read`.

mod args;
mod follow;
mod place;
mod stamps;

use std::io::{self, BufWriter, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, ensure};
use ferrylog::Topic;

use crate::damage::DamageReport;
use crate::exit;
pub use args::Args;
use place::Place;

pub fn run(args: &Args) -> Result<()> {
    let mut reading = Reading::new(args);
    let read = if args.follow { follow::run(&mut reading) } else { reading.print_stored() };
    exit::unless_pipe_closed(read)?;
    reading.damage.conclude()
}

struct Reading<'a> {
    args: &'a Args,
    /// One for each queue that is read, from the first snapshot on.
    places: Vec<Place>,
    remaining: u64,
    is_interrupted: Arc<AtomicBool>,
    damage: DamageReport,
}

impl<'a> Reading<'a> {
    fn new(args: &'a Args) -> Self {
        Self {
            args,
            places: Vec::new(),
            remaining: args.limit.unwrap_or(u64::MAX),
            is_interrupted: Arc::default(),
            damage: DamageReport::default(),
        }
    }

    fn is_over(&self) -> bool {
        self.remaining == 0 || self.is_interrupted.load(Ordering::Relaxed)
    }

    fn print_stored(&mut self) -> Result<()> {
        let Args { location, topic, from, .. } = self.args;
        let topic = location.view()?.topic(topic)?;
        let places = self.args.queues(&topic)?.iter().map(|queue| Place::new(queue, *from));
        self.places = places.collect::<Result<_>>()?;
        self.print(&topic)
    }

    /// Prints what a newer snapshot adds.
    fn print_added(&mut self, topic: &Topic) -> Result<()> {
        let queues = self.args.queues(topic)?;
        ensure!(
            queues.len() == self.places.len()
                && self.places.iter_mut().zip(queues).all(|(place, queue)| place.carry_over(queue)),
            "topic {:?} was deleted or replaced while it was being followed",
            topic.name()
        );
        self.print(topic)
    }

    fn print(&mut self, topic: &Topic) -> Result<()> {
        let (args, mut out) = (self.args, BufWriter::new(io::stdout().lock()));
        for (index, queue) in args.queues(topic)?.iter().enumerate() {
            let mut reader = self.places[index].reader(queue);
            while !self.is_over()
                && let Some(record) = self.places[index].read(queue, &mut reader, &self.damage)?
            {
                if args.picks(&record) {
                    args.format
                        .print(&mut out, &record, queue.id(), None)
                        .context("cannot print")?;
                    self.remaining -= 1;
                }
            }
        }
        out.flush().context("cannot print")
    }
}
