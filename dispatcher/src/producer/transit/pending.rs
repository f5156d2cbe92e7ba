//! One send in transit.

use std::sync::Arc;
use std::time::Duration;

use ferrylog_storage::{Appended, Message, QueueId, Result};
use futures_channel::oneshot::Sender;

use super::buffer::SEND_BYTES;
use crate::broker::{BrokerName, Load};
use crate::routing::Choice;

pub(crate) type Outcome = Result<(BrokerName, Vec<Appended>)>;
pub(in crate::producer) type Callback = Box<dyn FnOnce(Outcome) + Send>;

pub(crate) enum Reply {
    Future(Sender<Outcome>),
    Callback(Callback),
}

pub(crate) struct Pending {
    pub(super) load: Arc<Load>,
    pub(super) choice: Choice,
    pub(super) reply: Reply,
    pub(super) bytes: usize,
    pub(super) waits_for_room: bool,
    pub(super) deadline: Duration,
    /// How many attempts have failed, which is the number of the current one.
    pub(super) attempt: u32,
    pub(super) attempt_start: Duration,
    pub(super) attempt_deadline: Duration,
    /// Where the current attempt goes, once that is known.
    pub(super) place: Option<(BrokerName, QueueId)>,
    pub(super) failed_on: Vec<BrokerName>,
    /// The broker that had it when the topic's queues changed. At any other, later sends may be
    /// ahead.
    pub(super) tied_to: Option<BrokerName>,
    /// The last call that carried it.
    pub(super) call: u64,
    /// The brokers and calls of the earlier attempts that may have stored it.
    pub(super) doubts: Vec<(Option<BrokerName>, u64)>,
}

impl Pending {
    pub fn new(
        load: Arc<Load>,
        choice: Choice,
        reply: Reply,
        waits_for_room: bool,
        deadline: Duration,
    ) -> Self {
        let bytes = |message: &Message<'_>| message.stored_bytes() + size_of::<Message<'_>>();
        Self {
            bytes: load.messages.iter().map(bytes).sum::<usize>() + SEND_BYTES,
            load,
            choice,
            reply,
            waits_for_room,
            deadline,
            attempt: 0,
            attempt_start: Duration::ZERO,
            attempt_deadline: deadline,
            place: None,
            failed_on: Vec::new(),
            tied_to: None,
            call: 0,
            doubts: Vec::new(),
        }
    }
}

pub(super) struct Ended {
    pub reply: Reply,
    pub bytes: usize,
    pub outcome: Outcome,
}
