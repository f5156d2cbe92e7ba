//! Calls that the program takes for itself, on its own threads or tasks.
//!
//! A lease starts only when a taker is there to have it, so giving up a wait loses nothing.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use super::lock::Locked;
use super::{Consumer, State};
use crate::delivery::Control;
use crate::scheduler::{Chore, Gathered, LONG_SEARCH, SHORT_SEARCH, Scheduler, Token};
use crate::{Delivery, Error, Failure, Next, Offset, Result};

/// Those who wait for a call, oldest first. One that has been woken has no waker.
#[derive(Default)]
pub(super) struct Takers {
    waiting: BTreeMap<u64, Option<Waker>>,
    last_number: u64,
}

impl Takers {
    pub fn has_any(&self) -> bool {
        !self.waiting.is_empty()
    }
}

impl State {
    /// Whoever takes the call, or stops waiting, wakes the next.
    pub(super) fn wake_a_taker(&mut self) {
        if let Some(waker) = self.takers.waiting.values_mut().find_map(Option::take) {
            self.afterwards.push(|| waker.wake());
        }
    }

    pub(super) fn wake_all_takers(&mut self) {
        for waker in self.takers.waiting.values_mut().filter_map(Option::take) {
            self.afterwards.push(|| waker.wake());
        }
    }

    fn discard(&mut self, waker: Option<Option<Waker>>) {
        waker.into_iter().flatten().for_each(|waker| self.afterwards.push(|| drop(waker)));
    }
}

/// A wait for calls.
pub(super) struct Taker<'a> {
    consumer: &'a Arc<Consumer>,
    number: Option<u64>,
}

impl<'a> Taker<'a> {
    pub fn new(consumer: &'a Arc<Consumer>) -> Self {
        Self { consumer, number: None }
    }

    /// An error means that the subscription has stopped.
    pub fn poll(&mut self, context: &Context<'_>) -> Poll<Result<(Delivery, Responder)>> {
        let (consumer, mut state) = (self.consumer, self.consumer.lock());
        let taken = consumer
            .gather_here(&mut state, true)
            .then(|| consumer.start_here(&mut state))
            .flatten();
        let polled = match taken {
            Some(taken) => Poll::Ready(Ok(taken)),
            None => state.running().err().map_or(Poll::Pending, |error| Poll::Ready(Err(error))),
        };
        if polled.is_pending() {
            let Takers { waiting, last_number } = &mut state.takers;
            *last_number += 1;
            let old = waiting
                .insert(*self.number.get_or_insert(*last_number), Some(context.waker().clone()));
            state.discard(old);
            consumer.after_change(&mut state);
            consumer.end_if_stopped(state);
        } else {
            self.leave(state);
        }
        polled
    }

    fn leave(&mut self, mut state: Locked<'_>) {
        let old = self.number.take().and_then(|number| state.takers.waiting.remove(&number));
        state.discard(old);
        self.consumer.pass_on(state);
    }
}

impl Drop for Taker<'_> {
    fn drop(&mut self) {
        if self.number.is_some() {
            self.leave(self.consumer.lock());
        }
    }
}

/// The right and the duty to say how a call went.
pub(super) struct Responder {
    consumer: Arc<Consumer>,
    token: Option<Token>,
}

impl Responder {
    /// Any dead letter, sync or hook that follows is left to a worker.
    pub fn give(self, outcome: Result<(), Failure>) -> Result<()> {
        self.give_then(outcome, |_, _, _| {})
    }

    /// Those are done here, so that the answer has taken effect on return.
    pub fn give_and_file(self, outcome: Result<(), Failure>) -> Result<Option<Next>> {
        let mut next = None;
        self.give_then(outcome, |consumer, state, token| {
            let Some(chore) = state.scheduler().and_then(|scheduler| scheduler.chore_of(token))
            else {
                return;
            };
            if let Chore::File(setback) = &chore {
                next = Some(setback.next);
            }
            consumer.do_chosen_chore(state, |_| Some(chore));
        })?;
        Ok(next)
    }

    /// Returns the new deadline, unless the call has ended.
    pub fn shorten(&self, time: Duration) -> Option<Instant> {
        let mut state = self.consumer.lock();
        let deadline = state.scheduler()?.shorten(self.token?, time);
        self.consumer.after_change(&mut state);
        deadline
    }

    fn give_then(
        mut self,
        outcome: Result<(), Failure>,
        then: impl FnOnce(&Consumer, &mut Locked<'_>, Token),
    ) -> Result<()> {
        let (consumer, mut state) = (&self.consumer, self.consumer.lock());
        let token = self.token.take().ok_or(Error::LeaseExpired)?;
        let answered = consumer.answer(&mut state, token, outcome).and_then(|()| {
            then(consumer, &mut state, token);
            state.result()
        });
        consumer.pass_on(state);
        answered
    }
}

impl Drop for Responder {
    fn drop(&mut self) {
        let Some(token) = self.token else { return };
        let mut state = self.consumer.lock();
        // The program is on its way out, which is not the message's fault.
        if state.stop.is_some() {
            self.consumer.tell(&mut state, |scheduler| scheduler.abandon(Some(token)));
        }
        let _ = self.consumer.answer(&mut state, token, Err("the lease was dropped".into()));
        self.consumer.pass_on(state);
    }
}

impl Consumer {
    /// Gets a call ready on this thread, reading as far as the messages that are there now.
    pub(super) fn search_here(&self) {
        let mut state = self.lock();
        self.catch_up(&mut state);
        self.tell(&mut state, Scheduler::follow_changes);
        let mut ends: Option<Vec<Offset>> = None;
        while self.step(&mut state, |active| active.gather(true, LONG_SEARCH))
            == Some(Gathered::Yield)
            && let Some(feed) = state.scheduler().map(|scheduler| scheduler.backlog())
            && !feed.has_read_past(ends.get_or_insert_with(|| feed.ends()))
        {
            self.pause_search(&mut state);
        }
    }

    pub(super) fn take_retry(self: &Arc<Self>) -> Result<Option<(Delivery, Responder)>> {
        let mut state = self.lock();
        state.running()?;
        state.scheduler().into_iter().for_each(Scheduler::prefer_retry);
        let is_ready = self.gather_here(&mut state, true)
            && state.scheduler().is_some_and(|scheduler| scheduler.is_next_a_retry());
        let taken = is_ready.then(|| self.start_here(&mut state)).flatten();
        self.pass_on(state);
        Ok(taken)
    }

    /// Returns whether a call may start. A long search is left to a worker.
    fn gather_here(&self, state: &mut State, has_taker: bool) -> bool {
        let gathered = self.step(state, |active| active.gather(has_taker, SHORT_SEARCH));
        if gathered == Some(Gathered::Yield) && !state.is_searching {
            self.waker.wake_by_ref();
        }
        matches!(gathered, Some(Gathered::Call { .. }))
    }

    fn start_here(self: &Arc<Self>, state: &mut State) -> Option<(Delivery, Responder)> {
        let (control, mut offers) = (Control::new(&self.scope), Vec::new());
        let (token, deadline) =
            self.step(state, |active| active.start(&control, &mut offers))??;
        let delivery = Delivery { offer: offers.pop()?, deadline, token, control };
        Some((delivery, Responder { consumer: self.clone(), token: Some(token) }))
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

    /// Gets the next call ready, for the next taker.
    fn pass_on(&self, mut state: Locked<'_>) {
        let has_taker = state.takers.has_any();
        if self.gather_here(&mut state, has_taker) {
            state.wake_a_taker();
        }
        self.after_change(&mut state);
        self.end_if_stopped(state);
    }
}
