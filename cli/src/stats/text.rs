//! The figures for people.

use std::io::{self, Write};

use ferrylog::{GroupStats, QueueStats, TopicStats};

use super::oldest_age;
use crate::output::Out;
use crate::table;
use crate::units::{age_text, counted};

const INDENT: &str = "  ";

pub fn print_topics(out: &mut Out, topics: &[TopicStats]) -> io::Result<()> {
    topics.iter().try_for_each(|topic| print_topic(out, topic))
}

fn print_topic(out: &mut Out, topic: &TopicStats) -> io::Result<()> {
    let TopicStats { name, bytes, file_bytes, dropped, .. } = topic;
    let messages = counted(topic.messages, "message");
    let dropped = if *dropped > 0 { format!(", {dropped} dropped") } else { String::new() };
    writeln!(out, "topic {name}: {messages}, {bytes} bytes ({file_bytes} in files){dropped}")?;
    let row = |queue: &QueueStats| {
        [queue.queue.0.into(), queue.first.0, queue.end.0].map(|number| number.to_string())
    };
    table::print(out, INDENT, ["queue", "first", "end"], topic.queues.iter().map(row))?;
    topic.losses.iter().try_for_each(|loss| writeln!(out, "{INDENT}{loss}"))?;
    if !topic.groups.is_empty() {
        print_groups(out, INDENT, &topic.groups)?;
    }
    topic.pinned.iter().try_for_each(|pinned| writeln!(out, "{INDENT}pinned: {pinned}"))
}

pub fn print_groups(out: &mut Out, indent: &str, groups: &[GroupStats]) -> io::Result<()> {
    let row = |group: &GroupStats| {
        let [pending, in_flight, retrying, dead, lost] =
            [group.pending, group.in_flight, group.retrying, group.dead, group.lost]
                .map(|count| count.to_string());
        let oldest = oldest_age(group).map_or("-".into(), age_text);
        [group.name.clone(), pending, in_flight, retrying, dead, lost, oldest]
    };
    let headings = ["group", "pending", "in flight", "retrying", "dead", "lost", "oldest"];
    table::print(out, indent, headings, groups.iter().map(row))?;
    for GroupStats { name, losses, .. } in groups {
        losses.iter().try_for_each(|loss| writeln!(out, "{indent}group {name}, {loss}"))?;
    }
    Ok(())
}
