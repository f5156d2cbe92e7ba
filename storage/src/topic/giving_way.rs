//! Finished segments that are kept for their dedup ids go when a write is refused for lack of room:
//! one at a time, oldest first.

use std::sync::Arc;

use parking_lot::Mutex;

use super::TopicState;
use crate::{Error, Result};

/// Lets one writer at a time take room from ids, or each would remove a segment for the same need.
#[derive(Default)]
pub(crate) struct GivingWay(Mutex<()>);

impl GivingWay {
    /// Runs `write`, and again after each segment of `topics` that goes because it `lacks_room`.
    pub fn run<T>(
        &self,
        topics: &[Arc<TopicState>],
        lacks_room: impl Fn(&Error) -> bool,
        write: impl Fn() -> Result<T>,
    ) -> Result<T> {
        let mut written = write();
        if !written.as_ref().is_err_and(&lacks_room) || by_oldest_finished(topics).is_empty() {
            return written;
        }
        let _turn = self.0.lock();
        loop {
            written = write();
            if !(written.as_ref().is_err_and(&lacks_room) && remove_oldest_finished(topics)) {
                return written;
            }
        }
    }
}

fn by_oldest_finished(topics: &[Arc<TopicState>]) -> Vec<&TopicState> {
    let mut ranked = Vec::from_iter(topics.iter().filter_map(|topic| {
        let oldest = topic.removing(|_| topic.oldest_finished()).ok()?;
        Some((oldest.first()?.0, &**topic))
    }));
    ranked.sort_by_key(|(rank, _)| *rank);
    ranked.into_iter().map(|(_, topic)| topic).collect()
}

/// A failure is left for the next pass of retention to report.
fn remove_oldest_finished(topics: &[Arc<TopicState>]) -> bool {
    let gives_way = |topic: &TopicState| topic.removing(|woken| topic.give_way(woken));
    by_oldest_finished(topics).into_iter().any(|topic| gives_way(topic).unwrap_or(false))
}
