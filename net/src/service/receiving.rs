//! A request for messages: it takes what is there, and otherwise waits for the first.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use ferrylog::Lease;

use super::limits::{LEAST_BYTES_A_SECOND, MAX_REPLY_BYTES, bounded_wait};
use super::pulled::{Pulled, Visit};
use super::shared::Core;
use crate::Result;
use crate::api::text::millis;
use crate::api::{Drained, MAX_LEASE, Receive, Received};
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

/// One request, and its reply so far.
pub(crate) struct Receiving {
    core: Arc<Core>,
    request: Receive,
    received: Received,
    /// Whether the request waits for only a [`MOMENT`].
    is_brief: bool,
}

impl Receiving {
    pub fn new(core: Arc<Core>, request: Receive) -> Self {
        Self { core, request, received: Received::default(), is_brief: false }
    }

    /// Giving up the wait loses nothing. `permit` is dropped before it, with the leases to acknowledge.
    pub async fn run(
        mut self,
        thread: Thread,
        topic: &str,
        group: &str,
        permit: impl Send + 'static,
    ) -> Result<Received> {
        let (topic, group) = (topic.to_owned(), group.to_owned());
        let begin = move || {
            let pulled = self.take_at_once(&topic, &group)?;
            drop((mem::take(&mut self.request.ack), permit));
            self.plan_wait(pulled.as_deref());
            Ok((self, pulled))
        };
        let (mut this, pulled) = thread.run(begin).await?;
        let Some(pulled) = pulled else { return Ok(this.received) };
        let Received { messages, drained, .. } = &this.received;
        let mut leases = Vec::new();
        if messages.is_empty() && drained.is_none() && this.request.limit != Some(0) {
            leases = this.wait(&pulled).await?;
        }
        this.received.losses = mem::take(&mut pulled.untold_losses.lock());
        if leases.is_empty() {
            return Ok(this.received);
        }
        let lend = move || {
            this.lend(&pulled, leases);
            Ok(this.received)
        };
        thread.run(lend).await
    }

    fn take_at_once(&mut self, topic: &str, group: &str) -> Result<Option<Visit>> {
        let Self { core, request, received, .. } = self;
        if !request.ack.is_empty() {
            received.expired = core.groups.leases(topic, group)?.ack(&request.ack, &[])?.expired;
        }
        let taken = core.check_takes_work().and_then(|()| {
            let pulled = core.groups.pull(topic, group, request)?;
            // One that is behind a lease cannot answer that without the next.
            let is_behind = request.behind.is_some_and(|lease| pulled.leases.find(lease).is_some());
            let room = pulled.leases.room(&core.memory.groups).max(is_behind.into());
            let wanted = request.limit.unwrap_or(1);
            if wanted > 0 && room == 0 && request.ack.is_empty() {
                return Err(core.memory.groups.busy());
            }
            request.limit = Some(wanted.min(room));
            Ok((take_available(&pulled, request, &mut received.more)?, pulled))
        });
        match taken {
            Ok((leases, pulled)) => {
                self.lend(&pulled, leases);
                Ok(Some(pulled))
            }
            // The caller must hear that its leases were answered. The next request is refused.
            Err(_) if !request.ack.is_empty() && core.closing.is_cancelled() => Ok(None),
            Err(error) => Err(error),
        }
    }

    fn plan_wait(&mut self, pulled: Option<&Pulled>) {
        let Self { request, received, .. } = self;
        if !received.expired.is_empty() {
            request.wait_ms = 0;
        }
        let unserved = pulled.filter(|_| received.messages.is_empty());
        self.is_brief = request.behind.is_some()
            || unserved.is_some_and(|pulled| wants_only_retries(pulled, request));
        // This is asked now, since a request with little time could end before an async wait begins.
        if let Some(pulled) = unserved.filter(|_| request.drain && request.limit != Some(0)) {
            let idle = pulled.receiver.handle().wait_drained(Duration::ZERO);
            received.drained = idle.ok().map(|idle| Drained { held: idle.held });
        }
    }

    async fn wait(&mut self, pulled: &Pulled) -> Result<Vec<Lease>> {
        let Self { core, request, received, is_brief } = self;
        if request.wait_ms == 0 {
            return Ok(Vec::new());
        }
        if *is_brief {
            tokio::time::sleep(bounded_wait(request.wait_ms).min(MOMENT)).await;
            return Ok(Vec::new());
        }
        let (receiver, handle) = (&pulled.receiver, pulled.receiver.handle());
        let outcome = tokio::select! {
            biased;
            () = core.closing.cancelled() => Ok(Vec::new()),
            // Many at once, or each of the other consumers that are waiting would get one message.
            leases = receiver.receive_many_async(request.limit.unwrap_or(1), MAX_REPLY_BYTES) => leases,
            idle = handle.wait_drained_async(), if request.drain => idle.map(|idle| {
                received.drained = Some(Drained { held: idle.held });
                Vec::new()
            }),
            () = tokio::time::sleep(bounded_wait(request.wait_ms)) => Ok(Vec::new()),
        };
        match outcome {
            Err(_) if core.closing.is_cancelled() => Ok(Vec::new()),
            outcome => Ok(outcome?),
        }
    }

    fn lend(&mut self, pulled: &Pulled, mut leases: Vec<Lease>) {
        let Self { core, request, received, .. } = self;
        // Other requests may have used up the room while this one waited.
        let kept = pulled.leases.room(&core.memory.groups).max(1).min(leases.len());
        leases.drain(kept..).rev().for_each(Lease::release);
        received.timeout_ms = millis_left(core, &leases);
        leases.iter_mut().for_each(|lease| set_length(lease, request));
        received.lease_ms = millis_left(core, &leases);
        let bytes: usize = leases.iter().map(|lease| lease.content_bytes()).sum();
        let transfer = Duration::from_secs((bytes / LEAST_BYTES_A_SECOND) as u64);
        if request.alias.is_none() && !transfer.is_zero() {
            let time = Duration::from_millis(received.lease_ms) + transfer;
            leases.iter().for_each(|lease| _ = lease.extend(time));
        }
        received.messages = pulled.leases.hand_out(leases, request.alias);
    }
}

fn millis_left(core: &Core, leases: &[Lease]) -> u64 {
    let (now, end) = (core.store.clock().monotonic(), leases.iter().map(|one| one.deadline()));
    end.min().map_or(0, |end| millis(end.saturating_duration_since(now)))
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
