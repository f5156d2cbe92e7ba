//! Calls that the program takes for itself, on its own threads or tasks.
//!
//! A call starts only when a taker is there to have it. If that leaves, or is slow to collect it,
//! the call is given back at no cost, so giving up a wait loses nothing.

use std::mem;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use ferrylog_storage::{Error, Offset, Result};

use super::active::Active;
use super::lock::Locked;
use super::mailbox::{Note, Wish};
use super::{Consumer, State};
use crate::delivery::{Control, Delivery};
use crate::runtime::FOREVER;
use crate::scheduler::{Effect, Gathered, LONG_SEARCH, SHORT_SEARCH, Scheduler, Token, earlier};
use crate::types::{Failure, Next};

/// A future that is not being polled keeps calls from other takers for this long.
const FIRST_PATIENCE: Duration = Duration::from_millis(100);

/// A wait for calls. It uses only the mailbox.
pub(crate) struct Taker<'a> {
    consumer: &'a Arc<Consumer>,
    number: Option<u64>,
    wish: Wish,
}

impl<'a> Taker<'a> {
    /// It takes calls until it has so many, or their messages have so many bytes.
    pub fn new(consumer: &'a Arc<Consumer>, calls: usize, bytes: usize) -> Self {
        Self { consumer, number: None, wish: Wish { calls, bytes, patience: FIRST_PATIENCE } }
    }

    /// Gives one call at least. An error means that the subscription has stopped.
    pub fn poll(&mut self, context: &Context<'_>) -> Poll<Result<Vec<Delivery>>> {
        let (mailbox, was_waiting) = (&self.consumer.mailbox, self.number.is_some());
        let (polled, is_new) = mailbox.collect(&mut self.number, self.wish, context.waker());
        if is_new {
            self.consumer.waker.wake_by_ref();
        }
        // Its calls were taken back. On a busy executor that must not happen for ever.
        if is_new && was_waiting {
            self.wish.patience = (self.wish.patience * 2).min(FOREVER);
        }
        polled
    }
}

impl Drop for Taker<'_> {
    fn drop(&mut self) {
        if let Some(number) = self.number {
            self.consumer.mailbox.leave(number);
            // It may have left calls, or a suspect's place at the gate.
            self.consumer.waker.wake_by_ref();
        }
    }
}

/// The right and the duty to say how a call went.
pub(crate) struct Responder {
    consumer: Arc<Consumer>,
    token: Option<Token>,
}

impl Responder {
    pub fn new(consumer: &Arc<Consumer>, delivery: &Delivery) -> Self {
        Self { consumer: consumer.clone(), token: Some(delivery.token) }
    }

    /// Leaves the answer for a worker.
    pub fn post(mut self, outcome: Result<(), Failure>) {
        if let Some(token) = self.token.take() {
            self.consumer.mailbox.post(Note::Answer(token, outcome));
            self.consumer.waker.wake_by_ref();
        }
    }

    /// Any dead letter, sync or hook is done here, so that the answer has taken effect on return.
    pub fn give(mut self, outcome: Result<(), Failure>) -> Result<Option<Next>> {
        let (consumer, mut state) = (&self.consumer, self.consumer.lock());
        let token = self.token.take().ok_or(Error::LeaseExpired)?;
        let answered = consumer.answer(&mut state, token, outcome).and_then(|()| {
            let effect = state.scheduler().and_then(|scheduler| scheduler.effect_of(token));
            let next = if let Some(Effect::RecordFailure(setback)) = &effect {
                Some(setback.next)
            } else {
                None
            };
            consumer.do_chosen_effect(&mut state, |_| effect);
            state.result().map(|()| next)
        });
        consumer.pass_on(state);
        answered
    }

    /// Ends the call at no cost to its message.
    pub fn give_back(mut self) {
        let Some(token) = self.token.take() else { return };
        let mut state = self.consumer.lock();
        self.consumer.tell(&mut state, |scheduler| scheduler.give_back(token));
        self.consumer.pass_on(state);
    }

    /// Returns the new deadline, unless the call has ended.
    pub fn shorten(&self, time: Duration) -> Option<Instant> {
        let mut state = self.consumer.lock();
        let deadline = state.scheduler()?.shorten(self.token?, time);
        self.consumer.after_change(&mut state);
        deadline
    }
}

impl Drop for Responder {
    fn drop(&mut self) {
        let Some(token) = self.token else { return };
        let mut state = self.consumer.lock();
        // The program is on its way out, which is not the message's fault.
        if state.stop.is_some() {
            self.consumer.tell(&mut state, |scheduler| scheduler.give_back(token));
        } else {
            let _ = self.consumer.answer(&mut state, token, Err("the lease was dropped".into()));
        }
        self.consumer.pass_on(state);
    }
}

impl Consumer {
    /// Gets a call ready on this thread, reading as far as the messages that are there now.
    /// Returns whether it may start.
    pub(super) fn search_here(&self, state: &mut Locked<'_>) -> bool {
        self.search_by(state, |active| active.gather(true, LONG_SEARCH))
    }

    fn search_by(
        &self,
        state: &mut Locked<'_>,
        mut gather: impl FnMut(&mut Active) -> Result<Gathered>,
    ) -> bool {
        self.catch_up(state);
        let mut ends: Option<Vec<Offset>> = None;
        loop {
            self.tell(state, Scheduler::follow_changes);
            match self.step(state, &mut gather) {
                Some(Gathered::Yield) => {}
                gathered => return matches!(gathered, Some(Gathered::Call { .. })),
            }
            let feed = state.scheduler().map(|scheduler| scheduler.backlog());
            if feed.is_none_or(|feed| feed.has_read_past(ends.get_or_insert_with(|| feed.ends()))) {
                return false;
            }
            self.pause_search(state);
        }
    }

    /// Takes the call that the last answer got ready, which saves a task two changes of thread.
    pub(super) fn take_at_once(&self) -> Option<Delivery> {
        self.state.try_lock()?.active.as_mut()?.start_at_once(&self.scope)
    }

    /// Starts a call on this thread, if there is one.
    pub(super) fn take_here(&self) -> Result<Option<Delivery>> {
        let mut state = self.lock();
        let taken = self.search_here(&mut state).then(|| self.start_one(&mut state)).flatten();
        self.conclude_take(state, taken)
    }

    /// The same, and the key of this running call does not hold its next message back. The flag says
    /// whether a pause or the rate limit holds more back.
    pub(super) fn take_behind(&self, call: Token) -> Result<(Option<Delivery>, bool)> {
        let (mut state, mut successor, mut has_more) = (self.lock(), None, false);
        let is_ready = self.search_by(&mut state, |active| {
            let gathered = active.gather_behind(call, &self.scope, &mut successor);
            if let Some(scheduler) = &mut active.scheduler {
                has_more = scheduler.has_more_behind(call);
                scheduler.look_behind(None);
            }
            gathered
        });
        let taken = is_ready.then(|| self.start_one(&mut state)).flatten();
        Ok((self.conclude_take(state, taken.or(successor))?, has_more))
    }

    /// Starts a call only for a message that has failed before.
    pub(super) fn take_retry(&self) -> Result<Option<Delivery>> {
        let mut state = self.lock();
        self.search_here(&mut state);
        state.scheduler().into_iter().for_each(Scheduler::prefer_retry);
        let is_ready = self.gather_here(&mut state, true)
            && state.scheduler().is_some_and(|scheduler| scheduler.is_next_a_retry());
        let taken = is_ready.then(|| self.start_one(&mut state)).flatten();
        self.conclude_take(state, taken)
    }

    fn conclude_take(
        &self,
        mut state: Locked<'_>,
        taken: Option<Delivery>,
    ) -> Result<Option<Delivery>> {
        let stopped = state.running().err().filter(|_| taken.is_none());
        self.pass_on(state);
        stopped.map_or(Ok(taken), Err)
    }

    /// Returns whether a call may start. A long search is left to a worker.
    fn gather_here(&self, state: &mut State, has_taker: bool) -> bool {
        if state.result().is_ok() {
            self.tell(state, Scheduler::follow_changes);
        }
        let gathered = self.step(state, |active| active.gather(has_taker, SHORT_SEARCH));
        if gathered == Some(Gathered::Yield) && !state.is_searching {
            self.waker.wake_by_ref();
        }
        matches!(gathered, Some(Gathered::Call { .. }))
    }

    fn start_one(&self, state: &mut State) -> Option<Delivery> {
        let (control, mut offers) = (Control::new(&self.scope), Vec::new());
        let (token, deadline) =
            self.step(state, |active| active.start(&control, &mut offers))??;
        Some(Delivery { offer: offers.pop()?, deadline, token, control })
    }

    /// Starts the call that is ready, and any others that the next taker wants and can have at once.
    pub(super) fn serve_a_taker(&self, state: &mut State) {
        let Some((number, wish)) = self.mailbox.next_taker() else { return };
        let (mut calls, mut bytes) = (Vec::new(), 0);
        while let Some(call) = self.start_one(state) {
            bytes += call.content_bytes();
            calls.push(call);
            if calls.len() >= wish.calls || bytes >= wish.bytes || !self.gather_here(state, true) {
                break;
            }
        }
        // With none, an error has stopped the subscription, and the taker has been told.
        let Some(deadline) = calls.iter().map(|call| call.deadline).min() else { return };
        let until = deadline.min(self.clock.monotonic() + wish.patience);
        match self.mailbox.deliver(number, until, calls) {
            Ok(waker) => state.afterwards.push(|| waker.wake()),
            Err(calls) => self.give_back(state, calls),
        }
        if let Some(active) = &mut state.active {
            active.next_recall = earlier(active.next_recall, Some(until));
        }
    }

    /// Takes back the calls that were to be collected by `now`, or all, and reads the notes.
    pub(super) fn empty_mailbox(&self, state: &mut State, now: Option<Instant>) {
        if let Some(active) = state.active.as_mut().filter(|active| active.next_recall.is_some()) {
            let calls = self.mailbox.recall(now);
            active.next_recall = self.mailbox.next_recall();
            self.give_back(state, calls);
        }
        self.read_notes(state);
    }

    fn give_back(&self, state: &mut State, calls: Vec<Delivery>) {
        // The last that is given back is the next to go.
        for call in calls.iter().rev() {
            self.tell(state, |scheduler| scheduler.give_back(call.token));
        }
    }

    #[inline]
    pub(super) fn read_notes(&self, state: &mut State) {
        if self.mailbox.has_notes() {
            self.mailbox.take_notes().into_iter().for_each(|note| self.follow_note(state, note));
        }
    }

    fn follow_note(&self, state: &mut State, note: Note) {
        match note {
            // An error has stopped the subscription, and is returned at its end.
            Note::Answer(token, outcome) => drop(self.answer(state, token, outcome)),
            Note::Extend(token, until) => _ = self.tell(state, |it| Ok(it.extend(token, until))),
            Note::GiveBack(token) => _ = self.tell(state, |it| it.give_back(token)),
        }
    }

    fn answer(
        &self,
        state: &mut State,
        token: Token,
        mut outcome: Result<(), Failure>,
    ) -> Result<()> {
        let outcome_of = |_| mem::replace(&mut outcome, Ok(()));
        match self.tell(state, |scheduler| scheduler.returned(token, outcome_of)) {
            Some(true) => Ok(()),
            _ => state.result().and(Err(Error::LeaseExpired)),
        }
    }

    /// Serves the takers who wait, and gets the next call ready.
    fn pass_on(&self, mut state: Locked<'_>) {
        while self.gather_here(&mut state, self.mailbox.next_taker().is_some()) {
            self.serve_a_taker(&mut state);
        }
        self.after_change(&mut state);
        self.end_if_stopped(state);
    }
}
