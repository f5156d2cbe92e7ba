//! The figures for people.

use std::io::{self, Write};
use std::time::Duration;

use ferrylog_net::api::{GroupStats, QueueStats, TopicStats};

use crate::output::Out;
use crate::table;
use crate::units::{age_text, counted, rounded_size_text};

const INDENT: &str = "  ";

/// `since` is how long ago some earlier figures were taken, and those.
pub fn print_topics(
    out: &mut Out,
    topics: &[TopicStats],
    since: Option<(Duration, &[TopicStats])>,
) -> io::Result<()> {
    topics.iter().try_for_each(|topic| {
        let rate = since.and_then(|(time, earlier)| {
            let earlier = earlier.iter().find(|earlier| earlier.name == topic.name)?;
            Some((ever_sent(topic) - ever_sent(earlier)).max(0.0) / time.as_secs_f64())
        });
        print_topic(out, topic, rate)
    })
}

fn ever_sent(topic: &TopicStats) -> f64 {
    topic.queues.iter().map(|queue| queue.end.0 as f64).sum()
}

fn print_topic(out: &mut Out, topic: &TopicStats, rate: Option<f64>) -> io::Result<()> {
    let TopicStats { name, dropped, .. } = topic;
    let messages = counted(topic.messages, "message");
    let bytes = rounded_size_text(topic.bytes);
    let files =
        files_text(topic.file_bytes, topic.reclaimable_bytes, topic.compression_saved_bytes);
    let dropped = if *dropped > 0 { format!(", {dropped} dropped") } else { String::new() };
    let rate = rate.map(|rate| format!(", {rate:.0} sent a second")).unwrap_or_default();
    writeln!(out, "topic {name}: {messages}, {bytes} ({files}){dropped}{rate}")?;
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

/// Such as `3.0 MiB in files, 1.0 MiB reclaimable, 9.0 MiB saved by compression`.
pub fn files_text(file_bytes: u64, reclaimable_bytes: u64, saved_bytes: u64) -> String {
    let mut text = format!("{} in files", rounded_size_text(file_bytes));
    for (bytes, what) in [(reclaimable_bytes, "reclaimable"), (saved_bytes, "saved by compression")]
    {
        if bytes > 0 {
            text += &format!(", {} {what}", rounded_size_text(bytes));
        }
    }
    text
}

pub fn print_groups(out: &mut Out, indent: &str, groups: &[GroupStats]) -> io::Result<()> {
    let row = |group: &GroupStats| {
        let [pending, in_flight, retrying, dead, lost] =
            [group.pending, group.in_flight, group.retrying, group.dead, group.lost]
                .map(|count| count.to_string());
        let oldest = group.oldest_age_ms.map(Duration::from_millis).map_or("-".into(), age_text);
        [group.name.clone(), pending, in_flight, retrying, dead, lost, oldest]
    };
    let headings = ["group", "pending", "in flight", "retrying", "dead", "lost", "oldest"];
    table::print(out, indent, headings, groups.iter().map(row))?;
    for GroupStats { name, losses, .. } in groups {
        losses.iter().try_for_each(|loss| writeln!(out, "{indent}group {name}, {loss}"))?;
    }
    Ok(())
}
