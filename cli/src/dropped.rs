//! Tells of the messages that a topic's cap has dropped, or that a group has lost.

use ferrylog::{Loss, LossCause, Offset, Queue, Topic, WhenFull};

use crate::units::counted;
use crate::{exit, group};

/// Where each queue of a topic began before a send.
pub struct Starts(Vec<Offset>);

impl Starts {
    pub fn of(topic: &Topic) -> Self {
        Self(topic.queues().iter().map(Queue::first).collect())
    }

    pub fn report_drops_since(&self, topic: &Topic) {
        let is_new = |loss: &Loss| {
            self.0.get(loss.queue.index()).is_some_and(|&start| start < loss.offsets.end)
        };
        if can_drop(topic)
            && self.0 != Self::of(topic).0
            && let Ok(stats) = topic.stats()
            && drops(&stats.losses).any(is_new)
        {
            let total = drops(&stats.losses).map(|loss| loss.messages).fold(0, u64::saturating_add);
            exit::report(format_args!(
                "topic {:?} has so far had {} dropped to make room",
                topic.name(),
                counted(total, "message")
            ));
        }
    }
}

/// A subscription hears only of what is lost while this process owns the store.
pub fn report_earlier_losses(topic: &Topic, group: &str) {
    if let Ok(stats) = group::find(topic, group)
        && stats.lost > 0
    {
        let lost = counted(stats.lost, "message");
        exit::report(format_args!(
            "group {group:?} has so far lost {lost}; `ferrylog stats` names them"
        ));
    }
}

fn can_drop(topic: &Topic) -> bool {
    topic.options().get_when_full() == WhenFull::DropOldest
}

fn drops(losses: &[Loss]) -> impl Iterator<Item = &Loss> {
    losses.iter().filter(|loss| loss.cause == LossCause::Dropped)
}
