//! What a subscription holds for as long as it runs.

use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use ferrylog_storage::{GroupClaim, Record, Result, Store};

use super::gate::{Pass, Want};
use super::{Commons, Consumer, Front};
use crate::delivery::{Control, Delivery, Scope};
use crate::feed::Feed;
use crate::runtime::Timer;
use crate::scheduler::{Gathered, LONG_SEARCH, Offer, Scheduler, Token, earlier};
use crate::types::Subscription;

/// How long a suspect keeps its place at the gate for a program that has stopped asking for it.
/// One that polls would otherwise never get its turn.
const PLACE_KEPT_FOR: Duration = Duration::from_secs(5);

pub(crate) struct Active {
    /// `None` while the topic does not exist.
    pub scheduler: Option<Scheduler<Feed>>,
    pub subscription: Subscription,
    pub front: Front,
    pub store: Store,
    /// No call in the mailbox is to be taken back before this. With `None` there is none.
    pub next_recall: Option<Instant>,
    is_paused: bool,
    /// By the slot of each call's token.
    controls: Vec<Arc<Control>>,
    pass: Pass,
    place_kept_until: Option<Instant>,
    claim: GroupClaim,
    commons: Arc<Commons>,
    waker: Waker,
    on_close: Waker,
    alarm: Option<Timer>,
    has_warned_of_limit: bool,
}

impl Active {
    pub fn new(
        store: &Store,
        commons: Arc<Commons>,
        subscription: Subscription,
        front: Front,
        consumer: &Arc<Consumer>,
    ) -> Result<Self> {
        let claim = store.claim_group(&subscription.topic, &subscription.group)?;
        store.await_topic(&subscription.topic, &subscription.group)?;
        let (waker, on_close) = (consumer.waker.clone(), consumer.on_close());
        store.watch_close(&on_close)?;
        Ok(Self {
            scheduler: None,
            subscription,
            front,
            store: store.clone(),
            next_recall: None,
            is_paused: false,
            controls: Vec::new(),
            pass: Pass::new(commons.gate.clone(), waker.clone()),
            place_kept_until: None,
            claim,
            commons,
            waker,
            on_close,
            alarm: None,
            has_warned_of_limit: false,
        })
    }

    /// Opens the group if its topic exists by now. If not, the subscription is woken when it may.
    pub fn attach(&mut self) -> Result<()> {
        self.store.check_open()?;
        if self.scheduler.is_some() || self.store.watch_topic(&self.subscription.topic, &self.waker)
        {
            return Ok(());
        }
        let queues = self.claim.open_at(self.subscription.start)?;
        let feed = Feed::new(&queues, &self.subscription, self.waker.clone())?;
        let (policy, batching) = (self.subscription.policy.clone(), self.front.batching());
        let mut scheduler =
            Scheduler::new(feed, self.store.clock(), policy, batching, self.store.random());
        scheduler.set_paused(self.is_paused);
        queues.iter().try_for_each(|progress| scheduler.open_queue(progress.queue().id()))?;
        self.scheduler = Some(scheduler);
        Ok(())
    }

    pub fn is_paused(&self) -> bool {
        self.is_paused
    }

    pub fn set_paused(&mut self, is_paused: bool) {
        self.is_paused = is_paused;
        self.scheduler.iter_mut().for_each(|scheduler| scheduler.set_paused(is_paused));
    }

    /// Gathers the next call. It is ready only if it has a taker, and the dispatcher lets it start.
    #[inline]
    pub fn gather(&mut self, has_taker: bool, steps: usize) -> Result<Gathered> {
        let Some(scheduler) = &mut self.scheduler else { return Ok(Gathered::Nothing) };
        if self.subscription.oldest_first {
            scheduler.set_demand(has_taker);
        }
        let gathered = scheduler.gather(steps);
        let is_suspect = matches!(gathered, Ok(Gathered::Call { is_suspect: true }));
        let place_kept_until = self.place_kept_until.take();
        if is_suspect && !has_taker && self.pass.wants_alone() {
            let now = self.store.clock().monotonic();
            self.place_kept_until =
                Some(place_kept_until.unwrap_or(now + PLACE_KEPT_FOR)).filter(|&until| now < until);
        }
        let want = match gathered {
            _ if is_suspect && (has_taker || self.place_kept_until.is_some()) => Want::Alone,
            Ok(Gathered::Call { .. }) if has_taker => Want::Share,
            _ => Want::Nothing,
        };
        if want == Want::Alone && !self.pass.wants_alone() {
            let Subscription { topic, group, .. } = &self.subscription;
            tracing::warn!(
                topic,
                group,
                "all other calls make way for a message that was in flight at the last crashes"
            );
        }
        match (self.pass.ask(want, scheduler.is_running()) && has_taker, gathered?) {
            (_, Gathered::Nothing) => {
                self.warn_once_if_at_limit();
                Ok(Gathered::Nothing)
            }
            (false, Gathered::Call { .. }) => Ok(Gathered::Nothing),
            (_, gathered) => Ok(gathered),
        }
    }

    /// As [`Self::gather`], but the next message of this call's key may go too. That one is started
    /// at once, and put in `successor`.
    pub fn gather_behind(
        &mut self,
        call: Token,
        scope: &Arc<Scope>,
        successor: &mut Option<Delivery>,
    ) -> Result<Gathered> {
        for _ in 0..LONG_SEARCH {
            let has_suspect = self.has_suspect();
            let Some(scheduler) = &mut self.scheduler else { break };
            scheduler.set_demand(true);
            scheduler.look_behind(Some(call));
            if !has_suspect
                && let Some((offer, token, deadline)) = scheduler.start_successor(call)?
            {
                let control = Control::new(scope);
                self.set_control(token, &control);
                *successor = Some(Delivery { offer, deadline, token, control });
                return Ok(Gathered::Nothing);
            }
            match self.gather(true, 1)? {
                Gathered::Yield => {}
                gathered => return Ok(gathered),
            }
        }
        Ok(Gathered::Yield)
    }

    pub fn has_suspect(&self) -> bool {
        self.commons.gate.is_wanted()
    }

    /// For whoever has ended a call, and will not [gather](Self::gather) at once.
    pub fn leave_gate_if_idle(&mut self) {
        if self.scheduler.as_ref().is_some_and(|scheduler| !scheduler.is_running()) {
            self.pass.ask(Want::Nothing, false);
        }
    }

    /// Starts the call that is ready, which will hear of its cancellation through `control`.
    #[inline]
    pub fn start(
        &mut self,
        control: &Arc<Control>,
        offers: &mut Vec<Offer<Record>>,
    ) -> Result<Option<(Token, Instant)>> {
        let Some(scheduler) = &mut self.scheduler else { return Ok(None) };
        let (token, deadline) = scheduler.start(offers)?;
        self.set_control(token, control);
        Ok(Some((token, deadline)))
    }

    /// Starts a call that has been gathered already, unless that could wait for the disk.
    pub fn start_at_once(&mut self, scope: &Arc<Scope>) -> Option<Delivery> {
        let (place, tries) = self.scheduler.as_ref()?.ready_message()?;
        let may_start =
            !place.is_letter && matches!(self.gather(true, 1), Ok(Gathered::Call { .. }));
        let (scheduler, mut offers) = (self.scheduler.as_mut().filter(|_| may_start)?, Vec::new());
        if !scheduler.backlog().progress(place.queue).start_at_once(place.offset, tries) {
            return None;
        }
        let ((token, deadline), control) =
            (scheduler.start_marked(&mut offers), Control::new(scope));
        self.set_control(token, &control);
        self.keep_alarm();
        Some(Delivery { offer: offers.pop()?, deadline, token, control })
    }

    #[inline]
    fn set_control(&mut self, token: Token, control: &Arc<Control>) {
        // A worker mostly gets the slot that it has just left.
        match self.controls.get_mut(token.slot) {
            Some(known) if Arc::ptr_eq(known, control) => {}
            Some(known) => *known = control.clone(),
            None => self.controls.resize(token.slot + 1, control.clone()),
        }
    }

    /// Takes the success of a delivery, and [if it can](Scheduler::carry_on) makes it the next one.
    #[inline(always)]
    pub fn carry_on(&mut self, delivery: &mut Delivery) -> Result<bool> {
        let Some(scheduler) = &mut self.scheduler else { return Ok(false) };
        if !self.pass.has_share() || delivery.control.is_touched() {
            return scheduler.returned(delivery.token, |_| Ok(())).map(|_| false);
        }
        let Some(call) = scheduler.carry_on(delivery.token, &mut delivery.offer)? else {
            return Ok(false);
        };
        (delivery.token, delivery.deadline) = call;
        Ok(true)
    }

    #[inline]
    pub fn has_alarm_by(&self, time: Instant) -> bool {
        self.alarm.is_some_and(|alarm| alarm.at <= time)
    }

    /// The controls of the calls that the scheduler has cancelled.
    pub fn cancelled(&self) -> Vec<Arc<Control>> {
        let tokens = self.scheduler.iter().flat_map(Scheduler::cancelled);
        tokens.filter_map(|token| self.controls.get(token.slot).cloned()).collect()
    }

    /// Nobody may be left to answer for a lease that was pulled.
    pub fn void_expired_leases(&mut self) -> Result<()> {
        let (Some(scheduler), Front::Pull) = (&mut self.scheduler, &self.front) else {
            return Ok(());
        };
        Vec::from_iter(scheduler.cancelled())
            .into_iter()
            .try_for_each(|token| scheduler.returned(token, |_| Err("expired".into())).map(drop))
    }

    pub fn forget_alarm_if_rung(&mut self, now: Instant) {
        self.alarm.take_if(|alarm| alarm.at <= now);
    }

    /// Makes sure that an alarm rings no later than the scheduler needs. One that rings too early
    /// is harmless, so a stream of quick calls sets one alarm for each timeout, not for each call.
    #[inline]
    pub fn keep_alarm(&mut self) {
        let wanted = self.scheduler.as_ref().and_then(Scheduler::next_alarm);
        if let Some(at) = earlier(wanted, earlier(self.place_kept_until, self.next_recall))
            && self.alarm.is_none_or(|alarm| at < alarm.at)
        {
            self.cancel_alarm();
            self.alarm = Some(self.commons.alarms.set(at, self.waker.clone()));
        }
    }

    fn cancel_alarm(&mut self) {
        if let Some(alarm) = self.alarm.take() {
            self.commons.alarms.cancel(alarm);
        }
    }

    fn warn_once_if_at_limit(&mut self) {
        if !self.has_warned_of_limit
            && self.scheduler.as_ref().is_some_and(|scheduler| !scheduler.can_track_more())
        {
            self.has_warned_of_limit = true;
            let Subscription { topic, group, policy, .. } = &self.subscription;
            tracing::warn!(
                topic,
                group,
                limit = policy.max_tracked,
                "too many busy keys and timers: no longer reading ahead"
            );
        }
    }
}

impl Drop for Active {
    fn drop(&mut self) {
        self.cancel_alarm();
        self.store.unwatch(&self.waker);
        self.store.unwatch(&self.on_close);
    }
}
