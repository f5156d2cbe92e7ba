//! Acknowledging leases, with what is sent for each.

use std::collections::{HashMap, HashSet};

use ferrylog::{AckError, Failure, Lease, Target, check_topic_name};

use crate::api::{Answered, Fate, Forward, LeaseToken, Refused};
use crate::{Code, Error, Result};

/// A request's sends, by lease.
pub(super) struct Sends<'a>(HashMap<LeaseToken, Vec<&'a Forward>>);

impl<'a> Sends<'a> {
    /// Refuses a request that is malformed, before any of its leases is answered.
    pub fn new(leases: &[LeaseToken], sends: &'a [Forward]) -> Result<Self> {
        let mut by_lease: HashMap<_, Vec<_>> = HashMap::new();
        for forward in sends {
            check_topic_name(&forward.topic)?;
            by_lease.entry(forward.lease).or_default().push(forward);
        }
        let acked: HashSet<_> = leases.iter().filter(|it| by_lease.contains_key(it)).collect();
        if acked.len() < by_lease.len() {
            return Err(Error::new(Code::Invalid, "a lease in `sends` is not among the `leases`"));
        }
        Ok(Self(by_lease))
    }

    /// Acknowledges the leases that are still out, with one sync for all their sends.
    pub fn ack(&self, leases: Vec<(LeaseToken, Option<Lease>)>) -> Result<Answered> {
        let (mut failed, mut tokens, mut accepted) = (Vec::new(), Vec::new(), Vec::new());
        for (token, lease) in leases {
            match self.attach(token, lease) {
                Ok(lease) => {
                    tokens.push(token);
                    accepted.push(lease);
                }
                Err(error) => failed.push((token, error)),
            }
        }
        let acks = tokens.into_iter().zip(Lease::ack_all(accepted));
        failed.extend(acks.filter_map(|(token, ack)| Some((token, ack.err()?))));
        let mut answered = Answered::default();
        for (token, AckError { error, next }) in failed {
            match (error, next) {
                (error, Some(next)) => {
                    answered.refused.push(Refused::new(token, &error.into()));
                    answered.fates.push(Fate::of(token, next));
                }
                (error, None) if is_too_late(&error) => answered.expired.push(token),
                // The sends of the other leases may have been committed.
                (error, None) if !self.0.is_empty() => return Err(error.into_unknown().into()),
                (error, None) => return Err(error.into()),
            }
        }
        Ok(answered)
    }

    /// Fails the lease if one of its sends is refused at once.
    fn attach(&self, token: LeaseToken, lease: Option<Lease>) -> Result<Lease, AckError> {
        let lease = lease.ok_or(ferrylog::Error::LeaseExpired)?;
        let send = |Forward { topic, messages, queue, .. }: &&Forward| {
            let target = || queue.map_or_else(|| topic.into(), |it| Target::queue(topic, it));
            messages.iter().try_for_each(|message| lease.send(target(), message.clone()))
        };
        let Err(error) = self.0.get(&token).into_iter().flatten().try_for_each(send) else {
            return Ok(lease);
        };
        // With nothing to follow, the message has been lost meanwhile.
        let next = lease.fail(Failure::of_refused_sends(&error))?;
        Err(AckError { error, next: Some(next.ok_or(ferrylog::Error::LeaseExpired)?) })
    }
}

fn is_too_late(error: &ferrylog::Error) -> bool {
    matches!(error, ferrylog::Error::LeaseExpired | ferrylog::Error::AlreadyFinished { .. })
}
