//! The figures for scripts.

use ferrylog::{GroupStats, Loss, LossCause, Pinned, QueueStats, TopicStats};
use serde_json::{Value, json};

use super::oldest_age;

pub fn topic(topic: &TopicStats) -> Value {
    json!({
        "name": topic.name,
        "messages": topic.messages,
        "bytes": topic.bytes,
        "file_bytes": topic.file_bytes,
        "dropped": topic.dropped,
        "losses": topic.losses.iter().map(loss).collect::<Value>(),
        "pinned": topic.pinned.as_ref().map(pinned),
        "queues": topic.queues.iter().map(queue).collect::<Value>(),
        "groups": topic.groups.iter().map(group).collect::<Value>(),
    })
}

pub fn group(group: &GroupStats) -> Value {
    json!({
        "name": group.name,
        "pending": group.pending,
        "in_flight": group.in_flight,
        "retrying": group.retrying,
        "dead": group.dead,
        "oldest_age_ms": oldest_age(group).map(|age| age.as_millis() as u64),
        "lost": group.lost,
        "losses": group.losses.iter().map(loss).collect::<Value>(),
    })
}

fn queue(queue: &QueueStats) -> Value {
    json!({ "queue": queue.queue.0, "first": queue.first.0, "end": queue.end.0 })
}

fn loss(loss: &Loss) -> Value {
    json!({
        "queue": loss.queue.0,
        "first": loss.offsets.start.0,
        "end": loss.offsets.end.0,
        "messages": loss.messages,
        "cause": match loss.cause {
            LossCause::Dropped => "dropped",
            LossCause::Damaged => "damaged",
            LossCause::DamagedDeadLetters => "damaged_dead_letters",
            _ => "other",
        },
    })
}

fn pinned(pinned: &Pinned) -> Value {
    json!({
        "group": pinned.group,
        "queue": pinned.queue.0,
        "offset": pinned.offset.0,
        "id": pinned.id.map(|id| id.to_string()),
    })
}
