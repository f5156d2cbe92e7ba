//! The pull front: calls are started for the program, which runs them on its own threads or tasks.
//!
//! A call starts only when a taker is there to have it. If the taker leaves, or is slow to collect
//! the call, the call is given back at no cost, so giving up a wait loses nothing.

use ferrylog_storage::{Offset, Result};

use super::active::Active;
use super::committing::AckAnswer;
use super::lock::Locked;
use super::mailbox::Mailbox;
use crate::delivery::Delivery;
use crate::scheduler::{Gathered, LONG_SEARCH, SHORT_SEARCH, Scheduler, Token};
use crate::types::{Failure, Next, Sends};

pub(crate) struct PullFront<'a, 'l> {
    pub(super) state: &'a mut Locked<'l>,
    pub(super) mailbox: &'a Mailbox,
}

impl PullFront<'_, '_> {
    /// Starts a call on this thread, if there is one.
    pub fn take(&mut self) -> Result<Option<Delivery>> {
        let is_ready = self.search(|active| active.gather(true, LONG_SEARCH));
        self.start_if(is_ready)
    }

    /// As [`Self::take`], but the key of this running call does not hold its next message back. The
    /// flag says whether a pause or the rate limit holds more back.
    pub fn take_behind(&mut self, call: Token) -> Result<(Option<Delivery>, bool)> {
        let (mut successor, mut has_more) = (None, false);
        let is_ready = self.search(|active| {
            let gathered = active.gather_behind(call, &mut successor);
            if let Some(scheduler) = active.scheduler() {
                has_more = scheduler.has_more_behind(call);
                scheduler.want_successor(None);
            }
            gathered
        });
        Ok((if successor.is_some() { successor } else { self.start_if(is_ready)? }, has_more))
    }

    /// Starts a call only for a message that has failed before.
    pub fn take_retry(&mut self) -> Result<Option<Delivery>> {
        self.search(|active| active.gather(true, LONG_SEARCH));
        self.state.scheduler().into_iter().for_each(Scheduler::prefer_retry);
        let is_ready = self.gather_briefly(true)
            && self.state.scheduler().is_some_and(|scheduler| scheduler.is_next_a_retry());
        self.start_if(is_ready)
    }

    /// How many of the messages that are there now wait for another attempt.
    pub fn retrying(&mut self) -> usize {
        self.search(|active| active.gather(true, LONG_SEARCH));
        self.state.scheduler().map_or(0, |scheduler| scheduler.retrying())
    }

    /// Takes an answer, and runs any dead letter, sync or hook that follows it before returning.
    pub(super) fn answer(
        &mut self,
        call: Token,
        outcome: Result<Vec<Sends>, Failure>,
    ) -> Result<Option<Next>> {
        self.state.answer(call, outcome)?;
        let mut next = None;
        if let Some(effect) = self.state.scheduler().and_then(|it| it.effect_of(call)) {
            next = effect.failed_call().map(|failed| failed.next);
            self.state.run_effect(effect);
        }
        self.state.lifecycle().result().map(|()| next)
    }

    /// Takes a success. Returns what to wait for, if it has yet to be committed.
    pub(super) fn ack(&mut self, call: Token, sends: Vec<Sends>) -> Result<Option<AckAnswer>> {
        let answered = self.answer(call, Ok(sends));
        let parts = self.state.active().and_then(Active::scheduler_and_committing);
        if let Some((scheduler, committing)) = parts
            && scheduler.is_committing(call)
        {
            return Ok(Some(committing.await_commit(call)));
        }
        answered.map(|_| None)
    }

    pub(super) fn give_back(&mut self, call: Token) {
        self.state.tell(|scheduler| scheduler.give_back(call));
    }

    /// Ends a call that will get no answer.
    pub(super) fn abandon(&mut self, call: Token) {
        // After a stop the program is on its way out, which is not the message's fault.
        if self.state.lifecycle().has_stopped() {
            return self.give_back(call);
        }
        let _ = self.state.answer(call, Err("the lease was dropped".into()));
    }

    /// Serves the takers who wait, as a worker, which also runs effects and long searches.
    pub(super) fn serve(&mut self) {
        while self.state.prepare_call(|| self.mailbox.next_taker().is_some()) {
            self.serve_next_taker();
            if self.state.requeue_if_others_wait() {
                return self.state.after_change();
            }
        }
    }

    /// Serves the takers who wait, and gets the next call ready, on a thread of the program's.
    pub(super) fn serve_briefly(&mut self) {
        while self.gather_briefly(self.mailbox.next_taker().is_some()) {
            self.serve_next_taker();
        }
        self.state.after_change();
    }

    /// Starts the ready call, and any others that the next taker wants and can have at once.
    fn serve_next_taker(&mut self) {
        let Some((number, demand)) = self.mailbox.next_taker() else { return };
        let (mut calls, mut bytes) = (Vec::new(), 0);
        while let Some(call) = self.state.step(Active::start_one).flatten() {
            bytes += call.content_bytes();
            calls.push(call);
            if calls.len() >= demand.calls || bytes >= demand.bytes || !self.gather_briefly(true) {
                break;
            }
        }
        self.state.deliver(number, demand.collect_within, calls);
    }

    /// Gathers as far as the messages that are there now. Returns whether a call may start.
    fn search(&mut self, mut gather: impl FnMut(&mut Active) -> Result<Gathered>) -> bool {
        self.state.catch_up();
        let mut ends: Option<Vec<Offset>> = None;
        loop {
            self.state.tell(Scheduler::follow_changes);
            match self.state.step(&mut gather) {
                Some(Gathered::Yield) => {}
                gathered => return matches!(gathered, Some(Gathered::Call { .. })),
            }
            let feed = self.state.scheduler().map(|scheduler| scheduler.backlog());
            if feed.is_none_or(|feed| feed.has_read_past(ends.get_or_insert_with(|| feed.ends()))) {
                return false;
            }
            self.state.pause_search();
        }
    }

    /// Gathers for a few steps. Returns whether a call may start.
    fn gather_briefly(&mut self, has_taker: bool) -> bool {
        self.state.follow_changes();
        let gathered = self.state.step(|active| active.gather(has_taker, SHORT_SEARCH));
        if gathered == Some(Gathered::Yield) {
            self.state.hand_over_search();
        }
        matches!(gathered, Some(Gathered::Call { .. }))
    }

    /// Starts the call if one is ready. If none starts after a stop, the error says why.
    fn start_if(&mut self, is_ready: bool) -> Result<Option<Delivery>> {
        match is_ready.then(|| self.state.step(Active::start_one)?).flatten() {
            None => self.state.running().map(|_| None),
            taken => Ok(taken),
        }
    }
}
