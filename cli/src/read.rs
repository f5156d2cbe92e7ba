//! `ferrylog read`.

use std::io::{self, BufWriter, Write};
use std::str::FromStr;
use std::time::SystemTime;

use anyhow::{Context, Result};
use ferrylog::{Error, Offset, Queue, Reader, Record};

use crate::damage::DamageReport;
use crate::exit;
use crate::location::Location;
use crate::output::Format;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    location: Location,
    /// The topic
    topic: String,
    /// How to print a message
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// Only this queue, counted from 0
    #[arg(long, value_name = "N")]
    queue: Option<usize>,
    /// Start each queue at this offset, or at a time such as 2026-03-01T12:00:00Z
    #[arg(long, value_name = "OFFSET|TIME")]
    from: Option<Start>,
    /// Only messages with this key
    #[arg(long, value_name = "K")]
    key: Option<String>,
    /// Stop after this many messages
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
}

#[derive(Clone, Copy)]
enum Start {
    Offset(Offset),
    Time(SystemTime),
}

impl FromStr for Start {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let time = || text.parse::<jiff::Timestamp>().and_then(SystemTime::try_from).ok();
        (text.parse().ok().map(Offset).map(Self::Offset))
            .or_else(|| time().map(Self::Time))
            .ok_or("expected an offset, or a time with its zone such as 2026-03-01T12:00:00Z")
    }
}

pub fn run(args: &Args) -> Result<()> {
    let topic = args.location.view()?.topic(&args.topic)?;
    let all = topic.queues();
    let queues = match args.queue {
        None => all,
        Some(queue) => all.get(queue..=queue).with_context(|| {
            format!("topic {:?} has no queue {queue}; its last is {}", args.topic, all.len() - 1)
        })?,
    };
    let damage = DamageReport::default();
    exit::unless_pipe_closed(print(args, queues, &damage))?;
    damage.conclude()
}

fn print(args: &Args, queues: &[Queue], damage: &DamageReport) -> Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    let mut remaining = args.limit.unwrap_or(u64::MAX);
    for queue in queues {
        let mut reader = queue.reader(match args.from {
            None => queue.first(),
            Some(Start::Offset(offset)) => offset,
            Some(Start::Time(time)) => queue.offset_at(time)?,
        });
        while remaining > 0
            && let Some(record) = read_past_damage(queue, &mut reader, damage)?
        {
            if args.key.as_deref().is_none_or(|key| record.key().unwrap_or("") == key) {
                args.format.print(&mut out, &record, queue.id(), None).context("cannot print")?;
                remaining -= 1;
            }
        }
    }
    out.flush().context("cannot print")
}

/// The next good record. The range of any that cannot be read before it is reported.
fn read_past_damage(
    queue: &Queue,
    reader: &mut Reader,
    damage: &DamageReport,
) -> Result<Option<Record>> {
    loop {
        match reader.read() {
            Err(Error::DamagedRecords { offsets, .. }) => {
                damage.add_range(queue.id(), &offsets);
                reader.seek(offsets.end);
            }
            record => return Ok(record?),
        }
    }
}
