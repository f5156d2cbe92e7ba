//! Waiting for room in a topic that is full and blocks.
//!
//! A send tries again after a pause, rather than wait in the engine. So it holds no thread and none
//! of the producer's buffer, and ends when its caller hangs up or the broker drains.

use std::time::{Duration, Instant};

use ferrylog::WhenFull;

use super::Core;
use crate::api::MAX_WAIT;
use crate::{Code, Error, Result};

const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// What one try at a send has come to.
pub(crate) enum Step<T> {
    Done(T),
    AgainAfter(Duration),
}

impl<T> Step<T> {
    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Step<U> {
        match self {
            Self::Done(result) => Step::Done(change(result)),
            Self::AgainAfter(pause) => Step::AgainAfter(pause),
        }
    }
}

pub(crate) struct RoomWait {
    started: Instant,
    /// The topic's limit is for each message.
    stalled_since: Instant,
    pub(super) has_paused: bool,
    /// The size of the request, which is kept meanwhile.
    held_bytes: usize,
}

impl RoomWait {
    pub fn new(held_bytes: usize) -> Self {
        let started = Instant::now();
        Self { started, stalled_since: started, has_paused: false, held_bytes }
    }

    pub(super) fn note_progress(&mut self) {
        self.stalled_since = Instant::now();
    }

    /// The pause before the next try, or else the error that the send ends with.
    pub(super) fn pause_after(
        &mut self,
        refusal: Error,
        core: &Core,
        topic: &str,
        wait_ms: Option<u64>,
    ) -> Result<Duration> {
        let when_full = core.store.topic(topic).map(|topic| topic.options().get_when_full());
        let (Code::TopicFull, Ok(WhenFull::Block(limit))) = (refusal.code(), when_full) else {
            return Err(refusal);
        };
        let (asked, stalled) =
            (wait_ms.map_or(MAX_WAIT, super::bounded_wait), self.stalled_since.elapsed());
        let left = asked.saturating_sub(self.started.elapsed()).min(limit.saturating_sub(stalled));
        let has_memory = core.memory.requests.held.may_wait_with(self.held_bytes);
        if left.is_zero() || !has_memory || core.closing.is_cancelled() {
            return Err(refusal);
        }
        self.has_paused = true;
        Ok((stalled / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE).min(left))
    }
}
