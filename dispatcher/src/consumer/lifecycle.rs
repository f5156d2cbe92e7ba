//! A subscription runs, then stops starting calls, and ends once its last call has returned.

use ferrylog_storage::{Error, Offset, QueueId, Result};

use crate::types::Idle;

pub(crate) const UNSUBSCRIBED: Error = Error::Closed { what: "subscription" };

/// A call of a handler, or of a hook, that had not returned when a shutdown stopped waiting.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct RunningCall {
    /// The message's topic.
    pub topic: String,
    /// The group, which cannot be subscribed again in this process until the call returns.
    pub group: String,
    /// The message's queue.
    pub queue: QueueId,
    /// The message's offset in that queue.
    pub offset: Offset,
}

/// Why a subscription starts no more calls.
pub(super) enum Stop {
    Requested,
    LimitReached,
    Failed(Error),
}

#[derive(Default)]
pub(crate) struct Lifecycle {
    stop: Option<Stop>,
    is_unsubscribed: bool,
}

impl Lifecycle {
    /// The first reason stands, unless an error follows it.
    pub(super) fn stop(&mut self, reason: Stop) {
        self.is_unsubscribed |= matches!(reason, Stop::Requested);
        if self.stop.is_none() || matches!(reason, Stop::Failed(_)) {
            self.stop = Some(reason);
        }
    }

    pub fn has_stopped(&self) -> bool {
        self.stop.is_some()
    }

    pub fn is_unsubscribed(&self) -> bool {
        self.is_unsubscribed
    }

    /// The error that stopped the subscription, if one did.
    pub fn result(&self) -> Result<()> {
        match &self.stop {
            Some(Stop::Failed(error)) => Err(error.clone()),
            _ => Ok(()),
        }
    }

    /// The answer to a wait for idleness that has no running scheduler to wait for.
    pub fn idle_answer(&self) -> Result<Idle> {
        match self.stop {
            Some(Stop::Requested) => Err(UNSUBSCRIBED),
            _ => self.result().map(|()| Idle::default()),
        }
    }
}
