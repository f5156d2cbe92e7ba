//! Tells of the messages that a topic's cap has dropped.

use ferrylog::WhenFull;
use ferrylog_net::Access;
use ferrylog_net::api::{Growth, Loss, LossCause, QueueStats, TopicInfo};

use crate::exit;
use crate::units::counted;

/// Where each queue of a topic began before a send, if the topic drops messages.
pub struct Starts(Option<Vec<QueueStats>>);

impl Starts {
    pub fn of(store: &dyn Access, topic: &TopicInfo) -> Self {
        let drops = topic.options.get_when_full() == WhenFull::DropOldest;
        Self(drops.then(|| store.queues(&topic.name, &Growth::default()).ok()).flatten())
    }

    pub fn report_drops_since(&self, store: &dyn Access, topic: &str) {
        let Some(starts) = &self.0 else { return };
        let mut drops = store.topic_stats(topic).map(|stats| stats.losses).unwrap_or_default();
        drops.retain(|loss| loss.cause == LossCause::Dropped);
        let is_new = |loss: &Loss| {
            starts.get(loss.queue.index()).is_some_and(|start| start.first < loss.end)
        };
        if drops.iter().any(is_new) {
            let total = drops.iter().map(|loss| loss.messages).fold(0, u64::saturating_add);
            let total = counted(total, "message");
            exit::report(format_args!(
                "topic {topic:?} has so far had {total} dropped to make room"
            ));
        }
    }
}
