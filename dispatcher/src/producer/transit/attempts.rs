//! What an outlet hands to a broker, and what it makes of the answers.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use ferrylog_storage::{Error, QueueId, Result};

use super::lane::{MAX_PARCELS, Unsynced};
use super::outlet::Outlet;
use crate::broker::{BrokerName, Origin, Parcel, Request, Written};
use crate::routing::Link;

const MAX_REQUEST_BYTES: usize = 4 << 20;

/// A call to a broker.
pub(in crate::producer) struct Call {
    pub link: Arc<Link>,
    pub request: Request,
    started: Duration,
}

impl Outlet {
    /// `None` if no send is left for it, which ends the effect.
    pub fn start_write(&mut self, broker: BrokerName, now: Duration) -> Option<Call> {
        let lane = self.lanes.get_mut(&broker)?;
        let (mut parcels, mut bytes) = (Vec::new(), 0);
        let origin = Origin {
            producer: self.common.id,
            call: self.common.calls.fetch_add(1, Ordering::Relaxed),
            settled_below: self.sends.keys().next().copied().unwrap_or_default(),
        };
        while let Some((number, send)) = lane.next(&self.sends, &self.unrouted)
            && let Some((_, queue)) = send.place
        {
            bytes += send.bytes;
            if parcels.len() == lane.max_parcels
                || (bytes > MAX_REQUEST_BYTES && !parcels.is_empty())
            {
                break;
            }
            lane.waiting.pop_first();
            let time_left = send.attempt_deadline.saturating_sub(now);
            let has_untried = send.attempt < self.common.options.retries
                && (self.table.as_ref()).is_some_and(|table| {
                    table.members.len() > 1
                        && table.has_other_than(
                            &send.choice,
                            &[&send.failed_on, &[broker][..]].concat(),
                        )
                });
            // A little less than all, so that the sender hears why rather than of a timeout.
            let max_wait_for_room = if send.waits_for_room && !has_untried {
                (time_left / 10 * 9).min(self.common.options.max_wait_for_room)
            } else {
                Duration::ZERO
            };
            let (attempt, load) = (send.attempt, send.load.clone());
            let doubt = send.doubts.iter().find(|(doubted, _)| *doubted == Some(broker));
            parcels.push(Parcel {
                number,
                attempt,
                load,
                queue,
                time_left,
                max_wait_for_room,
                in_doubt_since: doubt.map(|&(_, call)| call),
            });
        }
        lane.is_writing = !parcels.is_empty();
        lane.must_write = !lane.waiting.is_empty();
        // Only a local store can be called off once it has been called.
        if let Link::Other(_) = *lane.link {
            for parcel in &parcels {
                parcel.commit();
                self.sends.entry(parcel.number).and_modify(|send| send.call = origin.call);
            }
        }
        let request = Request { topic: self.topic.clone(), queues: lane.queues, parcels, origin };
        lane.is_writing.then(|| Call { link: lane.link.clone(), request, started: now })
    }

    /// `answers` are for a prefix of the parcels.
    pub fn end_write(
        &mut self,
        broker: BrokerName,
        &Call { ref link, ref request, started }: &Call,
        answers: Result<Vec<Result<Written>>>,
        now: Duration,
    ) {
        let Some(lane) = self.lanes.get_mut(&broker) else { return };
        lane.is_writing = false;
        lane.health.note_latency(now.saturating_sub(started), now);
        let fails_as_one = answers.is_err();
        let answers = answers
            .unwrap_or_else(|error| request.parcels.iter().map(|_| Err(error.clone())).collect());
        lane.refusal = (answers.last().and_then(|last| last.as_ref().err()))
            .filter(|error| matches!(error, Error::TopicFull { .. } | Error::DiskFull { .. }))
            .cloned();
        let (parcels, answered) = (&request.parcels, answers.len());
        lane.must_write |= answered < parcels.len();
        lane.max_parcels =
            if answered < parcels.len() { answered } else { MAX_PARCELS.min(2 * lane.max_parcels) };
        let is_current = |outlet: &Self, parcel: &Parcel| {
            outlet.sends.get(&parcel.number).is_some_and(|send| send.attempt == parcel.attempt)
        };
        for (index, (parcel, answer)) in parcels.iter().zip(answers).enumerate() {
            // Otherwise a retry would come after a later send that may be stored.
            let keeps_order = fails_as_one || index + 1 == answered;
            match answer {
                // Even from an attempt that was given up on: it may spare the next a second copy.
                Ok(Written { places, owes_sync: false }) => {
                    self.end(parcel.number, Ok((broker, places)))
                }
                _ if !is_current(self, parcel) => {}
                Ok(Written { places, .. }) => {
                    let unsynced = Unsynced { link: link.clone(), places, since: started };
                    self.lanes.entry(broker).and_modify(|lane| {
                        lane.unsynced.insert(parcel.number, unsynced);
                    });
                }
                Err(error) => self.fail(parcel.number, error, keeps_order, now),
            }
        }
        // They pick again, since the route or the bench may have changed during the call.
        for parcel in parcels.iter().skip(answered) {
            if is_current(self, parcel) {
                parcel.load.open_for(parcel.attempt);
                self.displace(parcel.number);
                self.place(parcel.number, now);
            }
        }
    }

    /// The store and the queues to sync. `None` if no send is left for it, which ends the effect.
    pub fn start_sync(&mut self, broker: BrokerName) -> Option<(Arc<Link>, BTreeSet<QueueId>)> {
        let lane = self.lanes.get_mut(&broker)?;
        let oldest = lane.unsynced.values().next();
        lane.syncing_since = oldest.map(|oldest| oldest.since);
        let link = oldest?.link.clone();
        lane.syncing = mem::take(&mut lane.unsynced);
        if lane.syncing.values().any(|send| !Arc::ptr_eq(&send.link, &link)) {
            let sends = mem::take(&mut lane.syncing).into_iter();
            (lane.syncing, lane.unsynced) =
                sends.partition(|(_, send)| Arc::ptr_eq(&send.link, &link));
        }
        let queues = lane.syncing.values().filter_map(|send| Some(send.places.first()?.queue));
        Some((link, queues.collect()))
    }

    pub fn end_sync(
        &mut self,
        broker: BrokerName,
        failures: &BTreeMap<QueueId, Error>,
        now: Duration,
    ) {
        let Some(lane) = self.lanes.get_mut(&broker) else { return };
        let since = lane.syncing_since.take().unwrap_or(now);
        lane.health.note_latency(now.saturating_sub(since), now);
        for (number, Unsynced { places, .. }) in mem::take(&mut lane.syncing) {
            match places.first().and_then(|place| failures.get(&place.queue)) {
                Some(error) => self.fail(number, error.clone(), false, now),
                None => self.end(number, Ok((broker, places))),
            }
        }
    }
}
