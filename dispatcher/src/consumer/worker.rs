//! A worker's time with one subscription.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use ferrylog_storage::Record;

use super::active::Active;
use super::lock::Locked;
use super::standby::Stint;
use super::{Consumer, Front, Handler, State};
use crate::delivery::{Batch, Control, Delivery};
use crate::runtime::{Job, caught};
use crate::scheduler::{Gathered, LONG_SEARCH, Offer, Place, Scheduler, Token};

impl Job for Consumer {
    fn run(self: Arc<Self>) {
        let mut state = self.lock();
        // Before looking, so that whatever happens after the look wakes it again. It is a swap, to
        // see all that was done by those who found the flag set and so did not submit it.
        self.is_woken.swap(false, Ordering::AcqRel);
        let Some(front) = state.active.as_ref().map(|active| active.front.clone()) else { return };
        state.workers += 1;
        self.catch_up(&mut state);
        match front {
            Front::Single(handler) => self.serve_singly(&mut state, handler),
            Front::Batch(handler, _) => self.serve_batches(&mut state, handler),
            Front::Pull | Front::Async => {
                while self.get_call_ready(&mut state, || self.mailbox.next_taker().is_some()) {
                    self.serve_a_taker(&mut state);
                }
            }
        }
        state.workers -= 1;
        self.end_if_stopped(state);
    }
}

impl Consumer {
    /// Does the effects, and gathers. Returns whether a call may start.
    #[inline]
    fn get_call_ready(&self, state: &mut Locked<'_>, has_taker: impl Fn() -> bool) -> bool {
        loop {
            self.read_notes(state);
            if state.result().is_ok() {
                self.tell(state, Scheduler::follow_changes);
            }
            if self.do_effect(state) {
                continue;
            }
            let has_taker = has_taker();
            match self.step(state, |active| active.gather(has_taker, LONG_SEARCH)) {
                Some(Gathered::Call { .. }) => return true,
                Some(Gathered::Yield) if !state.is_searching => self.pause_search(state),
                _ => {
                    self.after_change(state);
                    return false;
                }
            }
        }
    }

    /// One search at a time is as fast as many.
    pub(super) fn pause_search(&self, state: &mut Locked<'_>) {
        self.after_change(state);
        state.is_searching = true;
        state.let_others_in();
        state.is_searching = false;
    }

    /// Starts a call, and sees to it that nothing else is left waiting while this worker runs it.
    #[inline]
    fn take_call(
        &self,
        state: &mut Locked<'_>,
        control: &mut Arc<Control>,
        offers: &mut Vec<Offer<Record>>,
    ) -> Option<(Token, Instant)> {
        if !self.get_call_ready(state, || true) {
            return None;
        }
        if control.is_touched() {
            *control = Control::new(&self.scope);
        }
        let call = self.step(state, |active| active.start(control, offers)).flatten();
        self.call_for_help(state);
        call
    }

    /// For a worker that is about to let go of the lock.
    #[inline]
    pub(super) fn call_for_help(&self, state: &mut State) {
        self.wake_if_there_is_work(state);
        self.after_change(state);
    }

    #[inline(always)]
    fn wake_if_there_is_work(&self, state: &mut State) {
        if !state.has_standby && state.scheduler().is_some_and(|scheduler| scheduler.has_work()) {
            self.waker.wake_by_ref();
        }
    }

    /// One hold of the lock both records a call's outcome and starts the next call.
    fn serve_singly(&self, state: &mut Locked<'_>, handler: Handler<Delivery>) {
        let (mut control, mut offers) = (Control::new(&self.scope), Vec::new());
        let mut stint = Stint::default();
        while let Some((token, deadline)) = self.take_call(state, &mut control, &mut offers)
            && let Some(offer) = offers.pop()
        {
            // The control is lent, which saves counting its references.
            let mut delivery = Delivery { offer, deadline, token, control };
            let is_in_the_way =
                self.deliver_while_plain(state, &handler, &mut delivery, &mut stint);
            control = delivery.control;
            // Or a standby would keep the record's segment on the disk.
            drop(delivery.offer);
            if is_in_the_way && !self.step_aside(state) {
                return;
            }
        }
    }

    /// Makes this call, and those that the scheduler's shortcut leads on to. Returns whether the
    /// worker is only in the others' way.
    fn deliver_while_plain(
        &self,
        state: &mut Locked<'_>,
        handler: &Handler<Delivery>,
        delivery: &mut Delivery,
        stint: &mut Stint,
    ) -> bool {
        loop {
            self.starts.count_one();
            let has_company = state.workers > 1 + usize::from(state.has_standby);
            let mut is_in_the_way = false;
            let outcome = state.unlocked(|| {
                let started = if has_company { stint.start_call() } else { None };
                let outcome = caught(|| handler(delivery)).flatten();
                let took = started.map(|started| started.elapsed());
                is_in_the_way = has_company && stint.end_call(took, &self.starts);
                outcome
            });
            if outcome.is_err() || is_in_the_way {
                let mut failure = outcome.err();
                let outcome_of = |_| failure.take().map_or(Ok(()), Err);
                self.tell(state, |scheduler| scheduler.returned(delivery.token, outcome_of));
                return is_in_the_way;
            }
            if self.step(state, |active| active.carry_on(delivery)) != Some(true) {
                return false;
            }
            self.wake_if_there_is_work(state);
            // One call has taken another's place, so there is rarely anything to settle.
            let has_alarm = |active: &Active| active.has_alarm_by(delivery.deadline);
            let place = Place::new(delivery.queue(), delivery.offset());
            if !(state.active.as_ref().is_some_and(has_alarm) && state.all_wait_for(place)) {
                self.after_change(state);
            }
        }
    }

    fn serve_batches(&self, state: &mut Locked<'_>, handler: Handler<Batch>) {
        let (mut control, mut offers) = (Control::new(&self.scope), Vec::new());
        while let Some((token, deadline)) = self.take_call(state, &mut control, &mut offers) {
            let (outcome, mut failures) = state.unlocked(|| {
                let deliver = |offer| Delivery { offer, deadline, token, control: control.clone() };
                let batch = Batch::new(offers.drain(..).map(deliver).collect());
                (caught(|| handler(&batch)).flatten(), batch.into_failures())
            });
            let outcome_of = |index| failures.remove(&index).map_or_else(|| outcome.clone(), Err);
            self.tell(state, |scheduler| scheduler.returned(token, outcome_of));
        }
    }
}
