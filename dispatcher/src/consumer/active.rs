//! What a subscription holds until it ends: its scheduler, and what each call needs to start.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Waker;
use std::time::Instant;

use ferrylog_storage::internals::Waiters;
use ferrylog_storage::{Result, Store};

use super::committing::Committing;
use super::effects::Effects;
use super::isolation::{Isolation, Participant, Want};
use crate::delivery::{Batch, Control, Delivery, Destinations, Scope};
use crate::feed::{ClaimedGroup, Feed};
use crate::runtime::{BoundedPool, Timers, WakeTimer};
use crate::scheduler::{Gathered, LONG_SEARCH, Offer, Scheduler, Token, earlier};
use crate::types::{Batching, Failure, Hooks, Subscription, SubscriptionStats};

pub(super) type Handler<T> = Arc<dyn Fn(&T) -> Result<(), Failure> + Send + Sync>;

/// The token and the deadline of a call that has started.
pub(super) type StartedCall = (Token, Instant);

/// Who takes a subscription's calls.
#[derive(Clone)]
pub(crate) enum Front {
    Single(Handler<Delivery>),
    Batch(Handler<Batch>, Batching),
    /// The program takes the calls, and its leases are void once they time out.
    Pull,
    /// A future takes the calls, and answers for each only once it has dropped it.
    Async,
}

/// What the subscriptions of a dispatcher share. It outlives the dispatcher until they have ended.
#[derive(Clone)]
pub(super) struct Resources {
    pub pool: Arc<BoundedPool>,
    pub timers: Arc<Timers>,
    pub isolation: Arc<Isolation>,
    pub destinations: Arc<Destinations>,
}

pub(super) struct Active {
    pub front: Front,
    pub effects: Arc<Effects>,
    pub committing: Committing,
    pub timer: WakeTimer,
    /// There is no scheduler while the topic does not exist.
    scheduler: Option<Scheduler<Feed>>,
    settings: Subscription,
    scope: Arc<Scope>,
    is_paused: bool,
    /// The control of each call is at the slot of its token.
    controls: Vec<Arc<Control>>,
    /// This buffer is empty between calls, and is kept to save an allocation for each.
    offers: Vec<Offer>,
    isolation: Participant,
    claim: ClaimedGroup,
    /// The subscription keeps the pool alive, since its waker does not.
    _pool: Arc<BoundedPool>,
    has_warned_of_limit: bool,
}

impl Active {
    pub fn new(
        claim: ClaimedGroup,
        settings: Subscription,
        front: Front,
        scope: &Arc<Scope>,
        resources: Resources,
        waker: &Waker,
    ) -> Self {
        Self {
            scheduler: None,
            effects: Arc::new(Effects::new(scope.clone(), settings.hooks.clone())),
            committing: Committing::new(resources.destinations, waker.clone()),
            settings,
            front,
            scope: scope.clone(),
            is_paused: false,
            controls: Vec::new(),
            offers: Vec::new(),
            isolation: Participant::new(resources.isolation, waker.clone()),
            timer: WakeTimer::new(resources.timers, waker.clone()),
            claim,
            _pool: resources.pool,
            has_warned_of_limit: false,
        }
    }

    /// Opens the group if its topic exists by now. If not, the subscription is woken when it may.
    pub fn attach(&mut self) -> Result<()> {
        self.claim.check_open()?;
        if self.scheduler.is_some() {
            return Ok(());
        }
        let Some((feed, seed)) = self.claim.open(&self.settings)? else { return Ok(()) };
        let batching = if let Front::Batch(_, many) = self.front { many } else { Batching::SINGLE };
        let (queues, policy) = (feed.queue_ids(), self.settings.policy.clone());
        let mut scheduler = Scheduler::new(feed, self.scope.clock.clone(), policy, batching, seed);
        scheduler.set_paused(self.is_paused);
        queues.into_iter().try_for_each(|queue| scheduler.open_queue(queue))?;
        self.scheduler = Some(scheduler);
        Ok(())
    }

    #[inline]
    pub fn scheduler(&mut self) -> Option<&mut Scheduler<Feed>> {
        self.scheduler.as_mut()
    }

    pub fn scheduler_and_committing(&mut self) -> Option<(&mut Scheduler<Feed>, &mut Committing)> {
        Some((self.scheduler.as_mut()?, &mut self.committing))
    }

    pub fn store(&self) -> Store {
        self.claim.store().clone()
    }

    pub fn settings(&self) -> Subscription {
        self.settings.clone()
    }

    /// Whether dropping this may run a destructor of the program's.
    pub fn has_program_code(&self) -> bool {
        matches!(self.front, Front::Single(_) | Front::Batch(..))
            || self.settings.hooks != Hooks::default()
    }

    pub fn set_settings(&mut self, settings: Subscription) {
        self.scheduler.iter_mut().for_each(|it| it.set_policy(settings.policy.clone()));
        self.scope.has_default_timeout.store(!settings.has_chosen_timeout, Ordering::Relaxed);
        self.settings = settings;
    }

    pub fn set_paused(&mut self, is_paused: bool) {
        self.is_paused = is_paused;
        self.scheduler.iter_mut().for_each(|scheduler| scheduler.set_paused(is_paused));
    }

    /// Returns the figures that are not in the store.
    pub fn stats(&mut self) -> Result<SubscriptionStats> {
        let mut stats = SubscriptionStats {
            is_paused: self.is_paused,
            timeout: self.settings.policy.timeout.1,
            has_suspect: self.isolation.has_suspect(),
            recent_failures: self.effects.recent_failures(),
            ..SubscriptionStats::default()
        };
        self.scheduler.iter_mut().try_for_each(|scheduler| scheduler.describe(&mut stats))?;
        Ok(stats)
    }

    /// Gathers the next call. It is ready only if it has a taker, and the dispatcher lets it start.
    #[inline]
    pub fn gather(&mut self, has_taker: bool, steps: usize) -> Result<Gathered> {
        let Some(scheduler) = &mut self.scheduler else { return Ok(Gathered::Nothing) };
        if self.settings.oldest_first {
            scheduler.set_demand(has_taker);
        }
        let gathered = scheduler.gather(steps);
        let want = match gathered {
            Ok(Gathered::Call { is_suspect: true }) => Want::Alone,
            Ok(Gathered::Call { .. }) => Want::Share,
            _ => Want::Nothing,
        };
        let is_admitted =
            self.isolation.admit(want, has_taker, scheduler.is_running(), &self.scope);
        match gathered? {
            Gathered::Nothing if !self.has_warned_of_limit && !scheduler.can_track_more() => {
                self.has_warned_of_limit = true;
                let Subscription { topic, group, policy, .. } = &self.settings;
                let limit = policy.max_tracked;
                tracing::warn!(
                    topic,
                    group,
                    limit,
                    "too many busy keys and timers: no longer reading ahead"
                );
                Ok(Gathered::Nothing)
            }
            Gathered::Call { .. } if !is_admitted => Ok(Gathered::Nothing),
            gathered => Ok(gathered),
        }
    }

    /// As [`Self::gather`], but the next message of this call's key may start, in `successor`.
    pub fn gather_behind(
        &mut self,
        call: Token,
        successor: &mut Option<Delivery>,
    ) -> Result<Gathered> {
        for _ in 0..LONG_SEARCH {
            let Some(scheduler) = &mut self.scheduler else { break };
            scheduler.set_demand(true);
            scheduler.want_successor(Some(call));
            if !self.isolation.has_suspect()
                && let Some((offer, token, deadline)) = scheduler.start_successor(call)?
            {
                *successor = Some(self.new_delivery(offer, (token, deadline)));
                return Ok(Gathered::Nothing);
            }
            match self.gather(true, 1)? {
                Gathered::Yield => {}
                gathered => return Ok(gathered),
            }
        }
        Ok(Gathered::Yield)
    }

    /// Whoever has ended a call, and will not [gather](Self::gather) at once, must call this.
    pub fn release_isolation_if_idle(&mut self) {
        if self.scheduler.as_ref().is_some_and(|scheduler| !scheduler.is_running()) {
            self.isolation.ask(Want::Nothing, false);
        }
    }

    /// Starts the call that is ready, which will hear of its cancellation through `control`.
    #[inline]
    pub fn start(
        &mut self,
        control: &Arc<Control>,
        offers: &mut Vec<Offer>,
    ) -> Result<Option<StartedCall>> {
        let Some(scheduler) = &mut self.scheduler else { return Ok(None) };
        let (token, deadline) = scheduler.start(offers)?;
        self.set_control(token, control);
        Ok(Some((token, deadline)))
    }

    /// Starts the call that is ready, which has one message, with a control of its own.
    pub fn start_one(&mut self) -> Result<Option<Delivery>> {
        let Some(scheduler) = &mut self.scheduler else { return Ok(None) };
        let call = scheduler.start(&mut self.offers)?;
        Ok(self.offers.pop().map(|offer| self.new_delivery(offer, call)))
    }

    /// Starts a call that has been gathered already, unless that could wait for the disk.
    pub fn start_at_once(&mut self) -> Option<Delivery> {
        let (place, tries) = self.scheduler.as_ref()?.ready_message()?;
        if place.is_letter || !matches!(self.gather(true, 1), Ok(Gathered::Call { .. })) {
            return None;
        }
        let marked = self.scheduler.as_mut().filter(|it| it.backlog().start_at_once(place, tries));
        let call = marked?.start_marked(&mut self.offers);
        self.keep_timer();
        self.offers.pop().map(|offer| self.new_delivery(offer, call))
    }

    fn new_delivery(&mut self, offer: Offer, (token, deadline): StartedCall) -> Delivery {
        let control = Control::new(&self.scope);
        self.set_control(token, &control);
        Delivery { offer, deadline, token, index: 0, control }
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

    /// Takes a delivery's success, and [if it can](Scheduler::finish_and_start) makes it the next.
    #[inline(always)]
    pub fn finish_and_start(&mut self, delivery: &mut Delivery) -> Result<bool> {
        let Some(scheduler) = &mut self.scheduler else { return Ok(false) };
        if !self.isolation.has_share() || delivery.control.is_touched() {
            return scheduler.returned(delivery.token, |_| Ok(())).map(|_| false);
        }
        let next = scheduler.finish_and_start(delivery.token, &mut delivery.offer)?;
        let Some(call) = next else { return Ok(false) };
        (delivery.token, delivery.deadline) = call;
        Ok(true)
    }

    /// Tells the calls that the scheduler has cancelled. Returns their waiters, to be woken later.
    pub fn signal_cancelled(&self) -> Vec<Waiters> {
        let tokens = self.scheduler.iter().flat_map(Scheduler::cancelled);
        tokens.filter_map(|token| Some(self.controls.get(token.slot)?.cancel())).collect()
    }

    /// Ends the pulled calls that have been cancelled, since nobody may be left to answer for them.
    pub fn void_expired_leases(&mut self) -> Result<()> {
        if let (Some(scheduler), Front::Pull) = (&mut self.scheduler, &self.front) {
            for token in Vec::from_iter(scheduler.cancelled()) {
                scheduler.returned(token, |_| Err("expired".into()))?;
            }
        }
        Ok(())
    }

    /// Makes sure that the subscription is woken no later than time alone gives it work.
    #[inline]
    pub fn keep_timer(&mut self) {
        let wanted = self.scheduler.as_ref().and_then(Scheduler::next_timer);
        self.timer.fire_by(earlier(wanted, self.isolation.place_kept_until()));
    }
}
