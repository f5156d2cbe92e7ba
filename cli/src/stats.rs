//! `ferrylog stats`.

use std::io::{self, BufWriter, Write};

use anyhow::{Context, Result};
use ferrylog::{GroupStats, Topic, TopicStats};
use serde_json::{Value, json};

use crate::exit;
use crate::location::Location;
use crate::output::print_json;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    location: Location,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let topics = args.location.view()?.topics()?;
    let topics = topics.iter().map(Topic::stats).collect::<Result<Vec<TopicStats>, _>>()?;
    let mut out = BufWriter::new(io::stdout().lock());
    let printed = if args.json {
        print_json(&mut out, &json!({ "topics": topics.iter().map(as_json).collect::<Value>() }))
    } else {
        topics.iter().try_for_each(|topic| print_text(&mut out, topic))
    };
    if topics.is_empty() && !args.json {
        exit::report("the store has no topics");
    }
    exit::unless_pipe_closed(printed.and_then(|()| out.flush()).context("cannot print"))
}

fn as_json(topic: &TopicStats) -> Value {
    let queues = topic
        .queues
        .iter()
        .map(|queue| json!({ "queue": queue.queue.0, "first": queue.first.0, "end": queue.end.0 }));
    let groups = topic.groups.iter().map(|group| {
        json!({
            "name": group.name,
            "pending": group.pending,
            "in_flight": group.in_flight,
            "retrying": group.retrying,
            "dead": group.dead,
        })
    });
    json!({
        "name": topic.name,
        "messages": topic.messages,
        "bytes": topic.bytes,
        // No setting lets a topic drop a message.
        "dropped": 0,
        "queues": queues.collect::<Value>(),
        "groups": groups.collect::<Value>(),
    })
}

fn print_text(out: &mut impl Write, topic: &TopicStats) -> io::Result<()> {
    writeln!(out, "topic {}: {} messages, {} bytes", topic.name, topic.messages, topic.bytes)?;
    let width = topic.groups.iter().map(|group| group.name.len()).fold("queue".len(), usize::max);
    writeln!(out, "  {:width$} {:>11} {:>11}", "queue", "first", "end")?;
    for queue in &topic.queues {
        writeln!(out, "  {:<width$} {:>11} {:>11}", queue.queue, queue.first, queue.end)?;
    }
    if !topic.groups.is_empty() {
        writeln!(
            out,
            "  {:width$} {:>11} {:>11} {:>11} {:>11}",
            "group", "pending", "in flight", "retrying", "dead"
        )?;
    }
    for GroupStats { name, pending, in_flight, retrying, dead, .. } in &topic.groups {
        writeln!(out, "  {name:width$} {pending:>11} {in_flight:>11} {retrying:>11} {dead:>11}")?;
    }
    Ok(())
}
