//! The push front: a worker of the pool runs the handler, for one call after another.

use std::sync::Arc;

use super::active::{Handler, StartedCall};
use super::lock::Locked;
use super::standby::{Sample, Starts, cost};
use crate::delivery::{Batch, Control, Delivery, Scope};
use crate::runtime::may_block;
use crate::scheduler::Offer;
use crate::types::Failure;

pub(super) struct PushFront<'a, 'l> {
    state: &'a mut Locked<'l>,
    offers: Vec<Offer>,
    sample: Sample,
}

impl<'a, 'l> PushFront<'a, 'l> {
    pub fn new(state: &'a mut Locked<'l>) -> Self {
        Self { state, offers: Vec::new(), sample: Sample::default() }
    }

    /// Starts a call, and sees to it that nothing else is left waiting while this worker runs it.
    #[inline]
    fn take_call(&mut self, control: &mut Arc<Control>) -> Option<StartedCall> {
        if !self.state.prepare_call(|| true) {
            return None;
        }
        if control.is_touched() {
            *control = Control::new(&control.scope);
        }
        let call = self.state.step(|active| active.start(control, &mut self.offers)).flatten();
        may_block();
        self.state.wake_if_there_is_work();
        self.state.after_change();
        call
    }

    /// One hold of the lock both records a call's outcome and starts the next call.
    pub fn serve_singly(mut self, handler: Handler<Delivery>, scope: &Arc<Scope>, starts: &Starts) {
        let mut control = Control::new(scope);
        while let Some((token, deadline)) = self.take_call(&mut control)
            && let Some(offer) = self.offers.pop()
        {
            // The control is lent, which saves counting its references.
            let mut delivery = Delivery { offer, deadline, token, index: 0, control };
            let in_the_way = self.deliver_while_plain(&handler, &mut delivery, starts);
            control = delivery.control;
            // A standby that kept the record would keep its segment on the disk.
            drop(delivery.offer);
            if in_the_way
                .is_some_and(|cost| !self.state.step_aside(|| starts.wait_until_slow(cost)))
            {
                return;
            }
        }
    }

    /// Makes this call and the fast path's next ones. If the worker is in the way, it returns
    /// the [`cost`] of its last call.
    fn deliver_while_plain(
        &mut self,
        handler: &Handler<Delivery>,
        delivery: &mut Delivery,
        starts: &Starts,
    ) -> Option<u32> {
        let (state, sample) = (&mut *self.state, &mut self.sample);
        loop {
            starts.count_one();
            let (has_company, mut is_in_the_way) = (state.has_company(), false);
            let outcome = state.unlocked(|| {
                let started = if has_company { sample.start_call() } else { None };
                let outcome = Failure::catch(|| handler(delivery)).flatten();
                let took = started.map(|started| started.elapsed());
                is_in_the_way = has_company
                    && sample.end_call(took, cost(delivery.control.has_sends()), starts);
                outcome
            });
            let has_sends = delivery.control.has_sends();
            if outcome.is_err() || is_in_the_way || has_sends {
                // The sends are taken after a failure too, since the control serves the next call.
                let sends = delivery.control.take_sends();
                let _ = state.answer(delivery.token, outcome.map(|()| sends));
                return is_in_the_way.then(|| cost(has_sends));
            }
            if state.step(|active| active.finish_and_start(delivery)) != Some(true) {
                return None;
            }
            state.wake_if_there_is_work();
            if !state.is_settled_for(delivery) {
                state.after_change();
            }
        }
    }

    pub fn serve_batches(mut self, handler: Handler<Batch>, scope: &Arc<Scope>) {
        let mut control = Control::new(scope);
        while let Some((token, deadline)) = self.take_call(&mut control) {
            let (outcome, mut failures) = self.state.unlocked(|| {
                let deliver = |(index, offer)| Delivery {
                    offer,
                    deadline,
                    token,
                    index,
                    control: control.clone(),
                };
                let batch = Batch::new(self.offers.drain(..).enumerate().map(deliver).collect());
                (Failure::catch(|| handler(&batch)).flatten(), batch.into_failures())
            });
            let outcome_of = |index| failures.remove(&index).map_or_else(|| outcome.clone(), Err);
            let sends = control.take_sends();
            self.state.tell(|scheduler| {
                scheduler.attach(token, sends);
                scheduler.returned(token, outcome_of)
            });
        }
    }
}
