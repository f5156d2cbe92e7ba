//! Counting what a topic holds, and how far its groups have got. It neither opens nor changes them.

use super::usage::Usage;
use crate::format::WHOLE_LOG;
use crate::group::Census;
use crate::log::LogView;
use crate::topic::{OpenTopic, TopicView};
use crate::types::{GroupStats, Pinned, QueueStats, Result, Status, TopicStats};

pub(crate) fn topic_stats(open: &OpenTopic) -> Result<TopicStats> {
    let TopicView { name, dir, disk, logs, .. } = &**open.view();
    open.view().check_open()?;
    logs.iter().try_for_each(|log| log.follow_owner())?;
    open.owned().iter().flat_map(|topic| &topic.logs).for_each(|log| log.note_end());
    let mut oldest = Vec::new();
    let count = |group: String| count_group(open.view(), &group, &mut oldest);
    let names = dir.group_names(&**disk)?;
    let groups = names.iter().cloned().map(count).collect::<Result<_>>()?;
    let losses = Vec::from_iter(logs.iter().flat_map(|log| log.losses().of(WHOLE_LOG).to_vec()));
    let queue = |log: &LogView| QueueStats { queue: log.queue, first: log.first(), end: log.end() };
    let ledgers = |log: &LogView| {
        let names = names.iter().filter(|_| !open.options().keeps_every_message());
        Vec::from_iter(names.map(|group| open.view().ledger(group, log.queue)))
    };
    let usage = logs.iter().map(|log| Usage::of(log, &ledgers(log))).collect::<Result<Vec<_>>>()?;
    Ok(TopicStats {
        name: name.clone(),
        messages: sum(usage.iter().map(|it| it.messages)),
        bytes: sum(usage.iter().map(|it| it.bytes)),
        reclaimable_bytes: sum(usage.iter().map(|it| it.reclaimable_bytes)),
        compression_saved_bytes: sum(usage.iter().map(|it| it.saved_bytes)),
        file_bytes: disk.tree_bytes(&dir.0)?,
        dropped: sum(losses.iter().map(|loss| loss.messages)),
        losses,
        pinned: open.view().oldest_of(oldest),
        queues: logs.iter().map(|log| queue(log)).collect(),
        groups,
    })
}

pub(crate) fn group_stats(topic: &TopicView, group: &str) -> Result<GroupStats> {
    topic.check_group_is_stored(group)?;
    count_group(topic, group, &mut Vec::new())
}

/// Also adds the group's first unfinished message in each queue to `oldest`.
fn count_group(topic: &TopicView, group: &str, oldest: &mut Vec<Pinned>) -> Result<GroupStats> {
    let mut stats = GroupStats { name: group.to_owned(), ..GroupStats::default() };
    for log in &topic.logs {
        let Census { messages, letter_log, letters, later_letters, unmarked } =
            Census::of(&topic.ledger(group, log.queue))?;
        let redriven = letters.redriven_letters();
        stats.pending = sum([stats.pending, messages.unfinished - messages.uncopied, redriven]);
        stats.in_flight += messages.in_flight + letters.in_flight;
        stats.retrying += messages.retrying + letters.retrying;
        let standing = letters.unfinished - redriven;
        stats.dead = sum([stats.dead, standing, later_letters, messages.uncopied]);
        unmarked.into_iter().for_each(|status| discount(&mut stats, status));
        let losses = [log.losses(), letter_log.losses()];
        stats.losses.extend(losses.iter().flat_map(|losses| losses.of(group)).cloned());
        if let Some(offset) = messages.oldest {
            let sent = log.get(offset).ok().flatten().map(|record| record.timestamp());
            stats.oldest = stats.oldest.into_iter().chain(sent).min();
            let is_dead = messages.uncopied_within.is_some_and(|within| within.start == offset);
            oldest.push(Pinned {
                group: group.to_owned(),
                queue: log.queue,
                offset,
                id: None,
                is_dead,
            });
        }
    }
    Ok(GroupStats { lost: sum(stats.losses.iter().map(|loss| loss.messages)), ..stats })
}

/// Takes out a message with this status, which has been counted as a dead letter too.
fn discount(stats: &mut GroupStats, status: Status) {
    let one_fewer = |count: &mut u64| *count = count.saturating_sub(1);
    match status {
        Status::Condemned { .. } => return one_fewer(&mut stats.dead),
        Status::InFlight(_) => one_fewer(&mut stats.in_flight),
        Status::Retry(..) => one_fewer(&mut stats.retrying),
        _ => {}
    }
    one_fewer(&mut stats.pending);
}

/// The numbers come from files, and so can be anything.
fn sum(numbers: impl IntoIterator<Item = u64>) -> u64 {
    numbers.into_iter().fold(0, u64::saturating_add)
}
