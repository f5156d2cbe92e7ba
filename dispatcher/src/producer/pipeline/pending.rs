//! One send in the pipeline, and the rules for its attempts.

use std::sync::Arc;
use std::time::Duration;

use ferrylog_storage::{Error, Message, QueueId, Result};

use super::actions::SendOutcome;
use super::completions::Reply;
use super::context::{Context, SEND_BYTES};
use crate::broker::{BrokerName, Parcel, Payload, Remedy, is_unknown};
use crate::routing::{Choice, RouteTable};

/// The ways in which a caller can wait for a send.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    /// The caller's thread may wait for anything.
    Blocking,
    /// The send blocks, and wants no sync.
    Deferred,
    /// The send may wait for anything, but not on the caller's thread.
    Async,
    /// The send is async, and is refused where it would wait for room.
    Try,
}

impl Mode {
    #[inline]
    pub fn blocks(self) -> bool {
        matches!(self, Self::Blocking | Self::Deferred)
    }
}

pub(crate) struct PendingSend {
    pub(super) number: u64,
    pub(super) payload: Arc<Payload>,
    pub(super) bytes: usize,
    pub(super) mode: Mode,
    choice: Choice,
    reply: Reply,
    deadline: Duration,
    attempt: SendAttempt,
    failed_on: Vec<BrokerName>,
    /// The send's broker when the topic's queues changed. At any other, later sends may be ahead.
    tied_to: Option<BrokerName>,
    /// The brokers and calls of the earlier attempts that may have stored the send.
    doubts: Vec<(Option<BrokerName>, u64)>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct SendAttempt {
    /// How many attempts have failed before this one.
    pub number: u32,
    pub start: Duration,
    pub deadline: Duration,
    /// The broker is `None` while the attempt waits for a route.
    pub broker: Option<BrokerName>,
    queue: QueueId,
    /// The last call that carried the send.
    call: u64,
}

impl PendingSend {
    pub fn new(payload: Arc<Payload>, choice: Choice, reply: Reply, mode: Mode) -> Self {
        let size = |message: &Message<'_>| message.stored_bytes() + size_of::<Message<'_>>();
        Self {
            number: 0,
            bytes: payload.messages.iter().map(size).sum::<usize>() + SEND_BYTES,
            payload,
            choice,
            reply,
            mode,
            deadline: Duration::ZERO,
            attempt: SendAttempt::default(),
            failed_on: Vec::new(),
            tied_to: None,
            doubts: Vec::new(),
        }
    }

    /// Gives the send its place in the order, and starts its time.
    pub(super) fn start(&mut self, number: u64, cx: &Context) {
        self.number = number;
        self.deadline = cx.now + cx.options.timeout;
        self.start_attempt(false, cx);
    }

    pub(super) fn attempt(&self) -> SendAttempt {
        self.attempt
    }

    pub(super) fn is_unordered(&self) -> bool {
        self.choice.is_unordered()
    }

    /// Keeps a send that has an order to the broker that it has been handed to.
    pub(super) fn tie_to_broker(&mut self) {
        self.tied_to = self.attempt.broker.filter(|_| !self.is_unordered());
    }

    /// Picks a queue for the current attempt, which without a good enough route waits for one.
    pub(super) fn pick(&mut self, table: Option<&RouteTable>, cx: &Context) -> Result<()> {
        let mut has_fallback = false;
        self.attempt.broker = None;
        if let Some(table) = table
            && let Some((member, queue)) =
                table.pick(&mut self.choice, &self.payload.messages, &self.failed_on, cx.now)?
        {
            let broker = member.holder.name;
            if self.tied_to.is_some_and(|tie| tie != broker) {
                return Err(table.refusal("its queues changed during the send".into()));
            }
            (self.attempt.broker, self.attempt.queue) = (Some(broker), queue);
            has_fallback = table.has_fallback(&self.choice, broker, &[]);
        }
        self.start_attempt(has_fallback, cx);
        Ok(())
    }

    /// An attempt with a fallback gets only its share of the time, or a frozen peer could use it all.
    fn start_attempt(&mut self, has_fallback: bool, cx: &Context) {
        let shares = if has_fallback { cx.options.retries + 1 - self.attempt.number } else { 1 };
        self.attempt.start = cx.now;
        self.attempt.deadline = cx.now + self.deadline.saturating_sub(cx.now) / shares;
    }

    fn has_fallback(&self, table: Option<&RouteTable>, failed: &[BrokerName]) -> bool {
        (table.zip(self.attempt.broker))
            .is_some_and(|(table, broker)| table.has_fallback(&self.choice, broker, failed))
    }

    pub(super) fn parcel(&self, table: Option<&RouteTable>, cx: &Context) -> Parcel {
        let SendAttempt { number: attempt, deadline, broker, queue, .. } = self.attempt;
        let time_left = deadline.saturating_sub(cx.now);
        let has_untried = attempt < cx.options.retries && self.has_fallback(table, &self.failed_on);
        let max_wait_for_room = match self.mode != Mode::Try && !has_untried {
            true => cx.options.wait_for_room_within(time_left),
            false => Duration::ZERO,
        };
        let in_doubt_since = self.doubts.iter().find(|(at, _)| *at == broker).map(|doubt| doubt.1);
        let (number, payload) = (self.number, self.payload.clone());
        Parcel { number, attempt, payload, queue, time_left, max_wait_for_room, in_doubt_since }
    }

    pub(super) fn note_call(&mut self, call: u64) {
        self.attempt.call = call;
    }

    /// Keeps the current attempt from storing the send. Returns whether it has begun to already.
    pub(super) fn cancel_attempt(&self) -> bool {
        self.payload.allow_attempt(self.attempt.number + 1)
    }

    /// Starts the next attempt after a failure, or returns the error that the send ends with.
    /// `keeps_order` says whether another attempt in the same queue would keep the order of sends.
    pub(super) fn retry(
        &mut self,
        error: Error,
        keeps_order: bool,
        table: Option<&RouteTable>,
        cx: &Context,
    ) -> Result<()> {
        self.cancel_attempt();
        self.attempt.number += 1;
        self.doubts.extend(is_unknown(&error).then_some((self.attempt.broker, self.attempt.call)));
        self.failed_on.extend(self.attempt.broker);
        let (remedy, has_untried) = (Remedy::of(&error), self.has_fallback(table, &self.failed_on));
        let may_help = match remedy {
            Remedy::Nowhere => false,
            Remedy::Elsewhere => has_untried,
            Remedy::Anywhere | Remedy::NewRoute => keeps_order || self.has_fallback(table, &[]),
        };
        let (failures, retries) = (self.attempt.number, cx.options.retries);
        if !may_help || failures > retries || cx.now >= self.deadline {
            Err(error)
        } else if remedy == Remedy::NewRoute && (!has_untried || failures == retries) {
            // If no new route comes in time, the next attempt takes the old one.
            self.attempt.broker = None;
            self.start_attempt(table.is_some(), cx);
            Ok(())
        } else {
            self.pick(table, cx)
        }
    }

    /// Ends the send. A failure becomes an unknown outcome if an earlier attempt may have stored it.
    pub(super) fn end(self, outcome: SendOutcome, cx: &mut Context) {
        self.cancel_attempt();
        let Self { number, reply, doubts, choice, payload, .. } = self;
        cx.actions.drop_later((choice, payload));
        let outcome =
            outcome.map_err(|error| if doubts.is_empty() { error } else { error.into_unknown() });
        cx.completions.add(number, reply, outcome, &mut cx.actions);
    }
}
