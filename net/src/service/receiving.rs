//! A request for messages: it takes what is there, and otherwise waits for the first.

use std::mem;
use std::time::Duration;

use ferrylog::Lease;

use super::pulled::{Pulled, Visit};
use super::{Core, LEAST_BYTES_A_SECOND, MAX_REPLY_BYTES, Service, bounded_wait};
use crate::Result;
use crate::api::text::millis;
use crate::api::{Drained, LeaseToken, MAX_LEASE, Receive, Received};
use crate::runtime::blocking;

/// The wait of a request that wants only retries, or is behind a lease. Neither can wait in line,
/// where all requests get the same messages.
const MOMENT: Duration = Duration::from_millis(10);

/// Where the part that may wait for the disk is done.
pub(crate) enum Thread {
    This,
    /// The caller is a task, and must not block.
    Another,
}

impl Thread {
    async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        match self {
            Self::This => work(),
            Self::Another => blocking(work).await,
        }
    }
}

impl Service {
    /// Giving up the wait loses nothing. `turn` is dropped before it, with the leases to acknowledge.
    pub(crate) async fn receive_on(
        &self,
        thread: Thread,
        topic: &str,
        group: &str,
        mut request: Receive,
        turn: impl Send + 'static,
    ) -> Result<Received> {
        let (core, topic, group) = (self.0.clone(), topic.to_owned(), group.to_owned());
        let begin = move || {
            let (mut received, pulled) = core.take_at_once(&topic, &group, &mut request)?;
            drop((mem::take(&mut request.ack), turn));
            if !received.expired.is_empty() {
                request.wait_ms = 0;
            }
            let unserved = pulled.as_ref().filter(|_| received.messages.is_empty());
            let is_brief = request.behind.is_some()
                || unserved.is_some_and(|pulled| wants_only_retries(pulled, &request));
            // Here, since a request with little time could end before an async wait has begun.
            if let Some(pulled) = unserved.filter(|_| request.drain && request.limit != Some(0)) {
                let idle = pulled.receiver.handle().wait_drained(Duration::ZERO);
                received.drained = idle.ok().map(|idle| Drained { held: idle.held });
            }
            Ok((received, pulled, is_brief, request))
        };
        let (mut received, pulled, is_brief, request) = thread.run(begin).await?;
        let Some(pulled) = pulled else { return Ok(received) };
        let mut leases = Vec::new();
        if received.messages.is_empty() && received.drained.is_none() && request.limit != Some(0) {
            leases = self.0.wait(&pulled, &request, is_brief, &mut received).await?;
        }
        received.losses = mem::take(&mut pulled.untold_losses.lock());
        if leases.is_empty() {
            return Ok(received);
        }
        let core = self.0.clone();
        thread.run(move || Ok(core.lend(&pulled, &request, leases, received))).await
    }
}

impl Core {
    /// For messages that could not be put in a reply. It costs them no attempt.
    pub fn give_back(&self, topic: &str, group: &str, leases: &[LeaseToken]) {
        // The last that is released is the next to go. An error means that they are gone already.
        let reversed = Vec::from_iter(leases.iter().rev().copied());
        let _ = self.groups.leases(topic, group).and_then(|out| out.fail(&reversed, None));
    }

    fn take_at_once(
        &self,
        topic: &str,
        group: &str,
        request: &mut Receive,
    ) -> Result<(Received, Option<Visit>)> {
        let mut received = Received::default();
        if !request.ack.is_empty() {
            received.expired = self.groups.leases(topic, group)?.ack(&request.ack)?.expired;
        }
        let taken = self.check_takes_work().and_then(|()| {
            let pulled = self.groups.pull(topic, group, request)?;
            // One that is behind a lease cannot answer that without the next.
            let is_behind = request.behind.is_some_and(|lease| pulled.leases.find(lease).is_some());
            let room = pulled.leases.room(&self.memory.groups).max(is_behind.into());
            let wanted = request.limit.unwrap_or(1);
            if wanted > 0 && room == 0 && request.ack.is_empty() {
                return Err(self.memory.groups.busy());
            }
            request.limit = Some(wanted.min(room));
            Ok((take_available(&pulled, request, &mut received.more)?, pulled))
        });
        match taken {
            Ok((leases, pulled)) => {
                Ok((self.lend(&pulled, request, leases, received), Some(pulled)))
            }
            // The caller must hear that its leases were answered. The next request is refused.
            Err(_) if !request.ack.is_empty() && self.closing.is_cancelled() => {
                Ok((received, None))
            }
            Err(error) => Err(error),
        }
    }

    async fn wait(
        &self,
        pulled: &Pulled,
        request: &Receive,
        is_brief: bool,
        received: &mut Received,
    ) -> Result<Vec<Lease>> {
        if request.wait_ms == 0 {
            return Ok(Vec::new());
        }
        if is_brief {
            tokio::time::sleep(bounded_wait(request.wait_ms).min(MOMENT)).await;
            return Ok(Vec::new());
        }
        let (receiver, handle) = (&pulled.receiver, pulled.receiver.handle());
        let outcome = tokio::select! {
            biased;
            () = self.closing.cancelled() => Ok(Vec::new()),
            // Many at once, or each of the other consumers that are waiting would get one message.
            leases = receiver.receive_many_async(request.limit.unwrap_or(1), MAX_REPLY_BYTES) => leases,
            idle = handle.wait_drained_async(), if request.drain => idle.map(|idle| {
                received.drained = Some(Drained { held: idle.held });
                Vec::new()
            }),
            () = tokio::time::sleep(bounded_wait(request.wait_ms)) => Ok(Vec::new()),
        };
        match outcome {
            Err(_) if self.closing.is_cancelled() => Ok(Vec::new()),
            outcome => Ok(outcome?),
        }
    }

    fn lend(
        &self,
        pulled: &Pulled,
        request: &Receive,
        mut leases: Vec<Lease>,
        mut received: Received,
    ) -> Received {
        // Other requests may have used up the room while this one waited.
        let kept = pulled.leases.room(&self.memory.groups).max(1).min(leases.len());
        leases.drain(kept..).rev().for_each(Lease::release);
        received.timeout_ms = self.millis_left(&leases);
        leases.iter_mut().for_each(|lease| set_length(lease, request));
        received.lease_ms = self.millis_left(&leases);
        let bytes: usize = leases.iter().map(|lease| lease.content_bytes()).sum();
        let transfer = Duration::from_secs((bytes / LEAST_BYTES_A_SECOND) as u64);
        if request.alias.is_none() && !transfer.is_zero() {
            let time = Duration::from_millis(received.lease_ms) + transfer;
            leases.iter().for_each(|lease| _ = lease.extend(time));
        }
        received.messages = pulled.leases.hand_out(leases, request.alias);
        received
    }

    fn millis_left(&self, leases: &[Lease]) -> u64 {
        let (now, end) = (self.store.clock().monotonic(), leases.iter().map(|one| one.deadline()));
        end.min().map_or(0, |end| millis(end.saturating_duration_since(now)))
    }
}

fn take_available(pulled: &Pulled, request: &Receive, more: &mut bool) -> Result<Vec<Lease>> {
    let (mut leases, mut bytes): (Vec<Lease>, usize) = (Vec::new(), 0);
    let mut behind = request.behind.and_then(|token| pulled.leases.find(token));
    while leases.len() < request.limit.unwrap_or(1) && bytes < MAX_REPLY_BYTES {
        let next = match behind.take() {
            _ if wants_only_retries(pulled, request) => pulled.receiver.receive_retry(),
            Some(earlier) => pulled.receiver.receive_behind(earlier).map(|(lease, has_more)| {
                *more = has_more;
                lease
            }),
            None => pulled.receiver.receive(Duration::ZERO),
        };
        let lease = match next {
            Ok(Some(lease)) => lease,
            Err(error) if leases.is_empty() => return Err(error.into()),
            // The next request meets any error again.
            _ => break,
        };
        bytes += lease.content_bytes();
        leases.push(lease);
    }
    Ok(leases)
}

/// The heartbeat applies from the start, since a consumer can die before its first extension.
fn set_length(lease: &mut Lease, request: &Receive) {
    if let Some(heartbeat_ms) = request.heartbeat_ms {
        lease.shorten(Duration::from_millis(heartbeat_ms.get()));
    }
    if let Some(lease_ms) = request.lease_ms {
        // One that has expired already is found to be so when it is answered.
        let _ = lease.extend(Duration::from_millis(lease_ms).min(MAX_LEASE));
    }
}

fn wants_only_retries(pulled: &Pulled, request: &Receive) -> bool {
    request.max_retrying.is_some_and(|most| pulled.receiver.retrying() >= most)
}
