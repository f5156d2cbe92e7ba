//! The sends in transit to one topic: where each is, and how it fails or ends.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use ferrylog_storage::{Error, QueueId};

use super::lane::Lane;
use super::pending::{Ended, Outcome, Pending};
use super::{Common, Litter};
use crate::broker::BrokerName;
use crate::producer::errors::{Remedy, is_unknown};
use crate::routing::{Marks, Table};

/// What an outlet wants done. It does not ask again before it has heard how that went.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Step {
    Fetch,
    Write(BrokerName),
    Sync(BrokerName),
}

pub(in crate::producer) struct Outlet {
    pub(super) topic: Arc<str>,
    pub(super) common: Arc<Common>,
    pub(super) table: Option<Arc<Table>>,
    pub(super) has_new_table: bool,
    pub(super) marks: Arc<Marks>,
    pub(super) wants_fetch: bool,
    pub(super) is_fetching: bool,
    /// Whether the name server has asked for the next fetch.
    pub(super) is_outdated: bool,
    /// When a failure last caused a fetch.
    pub(super) doubted_at: Option<Duration>,
    /// How many of its sends are in line for the buffer.
    pub(super) in_line: usize,
    pub(super) sends: BTreeMap<u64, Box<Pending>>,
    deadlines: BTreeSet<(Duration, u64)>,
    pub(super) unrouted: BTreeSet<u64>,
    pub(super) lanes: BTreeMap<BrokerName, Lane>,
    pub(super) ended: Vec<(u64, Ended)>,
    pub(super) litter: Litter,
}

impl Outlet {
    pub(super) fn new(topic: Arc<str>, common: Arc<Common>) -> Self {
        Self {
            topic,
            marks: Arc::new(Marks::new(common.first_turn)),
            common,
            table: None,
            has_new_table: false,
            wants_fetch: false,
            is_fetching: false,
            is_outdated: false,
            doubted_at: None,
            in_line: 0,
            sends: BTreeMap::new(),
            deadlines: BTreeSet::new(),
            unrouted: BTreeSet::new(),
            lanes: BTreeMap::new(),
            ended: Vec::new(),
            litter: Vec::new(),
        }
    }

    pub(super) fn add(&mut self, number: u64, send: Pending, now: Duration) {
        self.sends.insert(number, Box::new(send));
        self.place(number, now);
    }

    /// Puts a send that is nowhere into its lane, or among those that wait for a route.
    pub(super) fn place(&mut self, number: u64, now: Duration) {
        let Some(send) = self.sends.get_mut(&number) else { return };
        let Pending { choice, load, failed_on, tied_to, .. } = &mut **send;
        let Some(table) = &self.table else { return self.begin_attempt(number, None, false, now) };
        match table.pick(choice, &load.messages, failed_on, now) {
            Ok(None) => self.begin_attempt(number, None, false, now),
            Ok(Some((member, _))) if tied_to.is_some_and(|tie| tie != member.holder.name) => {
                self.end(number, Err(table.refusal("its queues changed during the send".into())));
            }
            Ok(Some((member, queue))) => {
                let broker = member.holder.name;
                let can_move = table.has_other_than(choice, &[broker]);
                self.begin_attempt(number, Some((broker, queue)), can_move, now);
            }
            Err(error) => self.end(number, Err(error)),
        }
    }

    /// An attempt that `has_fallback` gets only its share of the time, or a frozen peer could use
    /// it all.
    fn begin_attempt(
        &mut self,
        number: u64,
        place: Option<(BrokerName, QueueId)>,
        has_fallback: bool,
        now: Duration,
    ) {
        let Some(send) = self.sends.get_mut(&number) else { return };
        let shares = if has_fallback { self.common.options.retries + 1 - send.attempt } else { 1 };
        send.attempt_deadline = now + send.deadline.saturating_sub(now) / shares;
        (send.place, send.attempt_start) = (place, now);
        match place.and_then(|(broker, _)| self.lanes.get_mut(&broker)) {
            Some(lane) => {
                lane.must_write |= send.load.is_deferred;
                lane.waiting.insert(number)
            }
            None => self.unrouted.insert(number),
        };
        self.deadlines.insert((send.attempt_deadline, number));
    }

    /// Takes a send from wherever it waits. Returns whether it had been written.
    pub(super) fn displace(&mut self, number: u64) -> bool {
        let Some(send) = self.sends.get_mut(&number) else { return false };
        self.deadlines.remove(&(send.attempt_deadline, number));
        self.unrouted.remove(&number);
        let lane = send.place.take().and_then(|(broker, _)| self.lanes.get_mut(&broker));
        lane.is_some_and(|lane| lane.remove(number))
    }

    pub(super) fn end(&mut self, number: u64, outcome: Outcome) {
        self.displace(number);
        let Some(send) = self.sends.remove(&number) else { return };
        send.load.open_for(send.attempt + 1);
        let Pending { reply, bytes, doubts, choice, load, .. } = *send;
        self.litter.push(Box::new((choice, load)));
        let outcome =
            outcome.map_err(|error| if doubts.is_empty() { error } else { error.into_unknown() });
        self.ended.push((number, Ended { reply, bytes, outcome }));
    }

    /// Ends the current attempt. `keeps_order` says whether another in the same queue would.
    pub(super) fn fail(&mut self, number: u64, error: Error, keeps_order: bool, now: Duration) {
        let Some(send) = self.sends.get(&number) else { return };
        let (broker, remedy) = (send.place.map(|(broker, _)| broker), Remedy::of(&error));
        let is_at_fault = |broker: &BrokerName| {
            remedy != Remedy::Nowhere
                && !(now >= send.attempt_deadline && self.is_excused(send, *broker, now))
        };
        if let Some(broker) = broker.filter(is_at_fault) {
            self.blame(broker, &error, now);
        }
        self.displace(number);

        let Some(send) = self.sends.get_mut(&number) else { return };
        send.attempt += 1;
        send.load.open_for(send.attempt);
        send.doubts.extend(is_unknown(&error).then_some((broker, send.call)));
        send.failed_on.extend(broker);
        let has_other_than = |brokers: &[BrokerName]| {
            broker.is_some()
                && self
                    .table
                    .as_ref()
                    .is_some_and(|table| table.has_other_than(&send.choice, brokers))
        };
        let (has_untried, retries) = (has_other_than(&send.failed_on), self.common.options.retries);
        let may_help = match remedy {
            Remedy::Nowhere => false,
            Remedy::Elsewhere => has_untried,
            Remedy::Anywhere | Remedy::NewRoute => keeps_order || has_other_than(broker.as_slice()),
        };
        if !may_help || send.attempt > retries || now >= send.deadline {
            self.end(number, Err(error));
        } else if remedy == Remedy::NewRoute && (!has_untried || send.attempt == retries) {
            // If no new route comes in time, the next attempt takes the old one.
            self.begin_attempt(number, None, self.table.is_some(), now);
        } else {
            self.place(number, now);
        }
    }

    /// Whether a send that has run out of time spent it elsewhere: in line, or behind another's
    /// route.
    fn is_excused(&self, send: &Pending, broker: BrokerName, now: Duration) -> bool {
        let even_share = self.common.options.timeout / (self.common.options.retries + 1);
        let is_at_work = |lane: &Lane| lane.is_writing || lane.syncing_since.is_some();
        let is_held_up =
            !self.unrouted.is_empty() && !self.lanes.get(&broker).is_some_and(is_at_work);
        is_held_up || now.saturating_sub(send.attempt_start) < even_share / 2
    }

    pub(super) fn expire(&mut self, now: Duration) {
        while let Some(&(_, number)) = self.deadlines.first().filter(|(time, _)| *time <= now) {
            let Some(send) = self.sends.get(&number) else { break };
            let lane = send.place.and_then(|(broker, _)| self.lanes.get_mut(&broker));
            let what = if lane.is_some() { "the broker" } else { "the topic's route" };
            let timed_out = Error::TimedOut { what, after: self.common.options.timeout };
            let has_begun = send.load.open_for(send.attempt + 1);
            let (is_written, refusal) =
                lane.map_or((false, None), |lane| (lane.remove(number), lane.refusal.clone()));
            let error = if has_begun || is_written {
                timed_out.into_unknown()
            } else {
                refusal.unwrap_or(timed_out)
            };
            self.fail(number, error, true, now);
        }
    }

    /// Call this after every event.
    pub(super) fn plan(&mut self, mut start: impl FnMut(Step)) {
        if !self.is_fetching && (self.wants_fetch || !self.unrouted.is_empty()) {
            (self.is_fetching, self.wants_fetch) = (true, false);
            start(Step::Fetch);
        }
        let members = self.table.as_ref().map_or(&[][..], |table| &table.members);
        self.lanes.retain(|&broker, lane| {
            if let (None, Some(oldest)) = (lane.syncing_since, lane.unsynced.values().next()) {
                lane.syncing_since = Some(oldest.since);
                start(Step::Sync(broker));
            }
            lane.must_write &= !lane.waiting.is_empty();
            if !lane.is_writing
                && lane.next(&self.sends, &self.unrouted).is_some()
                && !lane.gathers()
            {
                lane.is_writing = true;
                start(Step::Write(broker));
            }
            let is_member = members.iter().any(|member| member.holder.name == broker);
            lane.signal(is_member && self.in_line == 0 && self.unrouted.is_empty());
            let stays = is_member || !lane.is_idle();
            if !stays {
                self.litter.push(Box::new(lane.link.clone()));
            }
            stays
        });
    }

    pub(super) fn next_deadline(&self) -> Option<Duration> {
        self.deadlines.first().map(|(time, _)| *time)
    }

    pub(super) fn oldest(&self) -> Option<u64> {
        self.sends.keys().next().copied()
    }

    pub(super) fn waiting(&self) -> usize {
        self.sends.len() + self.in_line
    }

    /// Whether all that it remembers is the way to a topic that has been deleted.
    pub(super) fn is_obsolete(&self) -> bool {
        let is_gone = |lane: &Lane| lane.link.is_deleted() && lane.is_idle();
        self.lanes.values().all(is_gone) && self.waiting() == 0 && !self.is_fetching
    }

    /// Whether there is nothing to remember, as after a send to a topic that does not exist.
    pub(super) fn is_blank(&self) -> bool {
        self.table.is_none() && self.lanes.is_empty() && self.waiting() == 0 && !self.is_fetching
    }
}
