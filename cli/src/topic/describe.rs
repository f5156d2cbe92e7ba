//! A topic's settings as text, under the names of their flags.

use std::io;
use std::time::Duration;

use ferrylog::{Durability, TopicOptions, WhenFull};
use ferrylog_net::api::TopicInfo;

use super::settings::{FOREVER, NO_CAP, UNLIMITED};
use crate::output::Out;
use crate::table;
use crate::units::{duration_text, size_text};

const HEADINGS: [&str; 12] = [
    "topic",
    "queues",
    "sync",
    "segment-size",
    "max-body-size",
    "max-size",
    "when-full",
    "keep-for",
    "keep-size",
    "dedup-for",
    "dedup-ids",
    "compress",
];

pub fn print_table(out: &mut Out, topics: &[TopicInfo]) -> io::Result<()> {
    table::print(out, "", HEADINGS, topics.iter().map(|topic| row(&topic.name, topic.options)))
}

/// Such as `queues 4 (not 2), sync no (not yes)`.
pub fn differences(actual: TopicOptions, wanted: TopicOptions) -> String {
    let pairs = HEADINGS.iter().zip(row("", actual).into_iter().zip(row("", wanted)));
    let differing = pairs
        .filter(|(_, (actual, wanted))| actual != wanted)
        .map(|(name, (actual, wanted))| format!("{name} {actual} (not {wanted})"));
    differing.collect::<Vec<_>>().join(", ")
}

fn row(name: &str, options: TopicOptions) -> [String; HEADINGS.len()] {
    let period = |duration| finite(duration).map_or(FOREVER.into(), duration_text);
    [
        name.into(),
        options.get_queues().to_string(),
        yes_or_no(options.get_durability() == Durability::Sync),
        size_text(options.get_segment_bytes() as u64),
        size_text(options.get_max_body_bytes() as u64),
        options.get_max_bytes().map_or(NO_CAP.into(), size_text),
        match when_full(options) {
            (action, Some(timeout)) => format!("{action} {}", period(timeout)),
            (action, None) => action.into(),
        },
        period(options.get_keep_for()),
        keep_size(options).map_or(UNLIMITED.into(), size_text),
        period(options.get_dedup_for()),
        options.get_dedup_ids().to_string(),
        yes_or_no(options.get_compress()),
    ]
}

fn yes_or_no(is_on: bool) -> String {
    if is_on { "yes" } else { "no" }.into()
}

fn when_full(options: TopicOptions) -> (&'static str, Option<Duration>) {
    match options.get_when_full() {
        WhenFull::Reject => ("reject", None),
        WhenFull::Block(timeout) => ("block", Some(timeout)),
        WhenFull::DropOldest => ("drop-oldest", None),
        _ => ("other", None),
    }
}

fn keep_size(options: TopicOptions) -> Option<u64> {
    Some(options.get_keep_bytes()).filter(|&bytes| bytes < u64::MAX)
}

/// A topic stores "forever" as the longest duration that it can.
fn finite(duration: Duration) -> Option<Duration> {
    (duration < TopicOptions::new().keep_for(Duration::MAX).get_keep_for()).then_some(duration)
}
