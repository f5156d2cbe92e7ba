//! The sends in transit to one topic: where each is, and how it fails or ends.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::lane::Lane;
use super::pending::Ended;
use super::{Common, Litter, Outcome, Pending};
use crate::producer::errors::{Remedy, is_unknown, unknown};
use crate::producer::routing::{Marks, Table};
use crate::{BrokerName, Error, QueueId};

/// What an outlet wants done. It does not ask again before it has heard how that went.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::producer) enum Chore {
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
        let Pending { choice, load, failed_on, .. } = &mut **send;
        let pick =
            self.table.as_ref().map(|table| table.pick(choice, &load.messages, failed_on, now));
        match pick.transpose().map(Option::flatten) {
            Ok(pick) => {
                let place = pick.map(|(member, queue)| (member.holder.name, queue));
                let can_move = self.can_leave(number, place.map(|(broker, _)| broker));
                self.begin_attempt(number, place, can_move, now);
            }
            Err(error) => self.end(number, Err(error)),
        }
    }

    /// Whether the send could go to another broker than this one.
    fn can_leave(&self, number: u64, broker: Option<BrokerName>) -> bool {
        (self.table.as_ref().zip(broker).zip(self.sends.get(&number)))
            .is_some_and(|((table, broker), send)| table.has_other_than(&send.choice, &[broker]))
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
                lane.has_deferred |= send.load.is_deferred;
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
        let Pending { reply, bytes, is_in_doubt, choice, load, .. } = *send;
        self.litter.push(Box::new((choice, load)));
        let outcome = outcome.map_err(|error| if is_in_doubt { unknown(error) } else { error });
        self.ended.push((number, Ended { reply, bytes, outcome }));
    }

    /// Ends the current attempt. `keeps_order` says whether another in the same queue would.
    pub(super) fn fail(&mut self, number: u64, error: Error, keeps_order: bool, now: Duration) {
        let Some(send) = self.sends.get(&number) else { return };
        let (broker, remedy) = (send.place.map(|(broker, _)| broker), Remedy::of(&error));
        // A send that has spent its time elsewhere, such as in line, shows nothing by running out
        // here.
        let had_no_chance = now >= send.attempt_deadline
            && now.saturating_sub(send.attempt_start)
                < self.common.options.timeout / (self.common.options.retries + 1) / 2;
        if let Some(broker) = broker.filter(|_| remedy != Remedy::Nowhere && !had_no_chance) {
            self.blame(broker, &error, now);
        }
        self.displace(number);
        let can_move = self.can_leave(number, broker);
        let Some(send) = self.sends.get_mut(&number) else { return };
        send.attempt += 1;
        send.load.open_for(send.attempt);
        send.is_in_doubt |= is_unknown(&error);
        send.failed_on.extend(broker);
        let may_help = match remedy {
            Remedy::Nowhere => false,
            Remedy::Elsewhere => can_move,
            Remedy::Anywhere | Remedy::NewRoute => can_move || keeps_order,
        };
        if !may_help || send.attempt > self.common.options.retries || now >= send.deadline {
            self.end(number, Err(error));
        } else if remedy == Remedy::NewRoute && !can_move {
            // If no new route comes in time, the next attempt takes the old one.
            self.begin_attempt(number, None, self.table.is_some(), now);
        } else {
            self.place(number, now);
        }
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
                unknown(timed_out)
            } else {
                refusal.unwrap_or(timed_out)
            };
            self.fail(number, error, true, now);
        }
    }

    /// Call this after every event.
    pub(super) fn plan(&mut self, mut start: impl FnMut(Chore)) {
        if !self.is_fetching && (self.wants_fetch || !self.unrouted.is_empty()) {
            (self.is_fetching, self.wants_fetch) = (true, false);
            start(Chore::Fetch);
        }
        let members = self.table.as_ref().map_or(&[][..], |table| &table.members);
        self.lanes.retain(|&broker, lane| {
            if let (None, Some(oldest)) = (lane.syncing_since, lane.unsynced.values().next()) {
                lane.syncing_since = Some(oldest.since);
                start(Chore::Sync(broker));
            }
            lane.has_deferred &= !lane.waiting.is_empty();
            if !lane.is_writing
                && lane.next(&self.sends, &self.unrouted).is_some()
                && !lane.gathers()
            {
                lane.is_writing = true;
                start(Chore::Write(broker));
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
