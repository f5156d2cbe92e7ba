//! A request for messages: it takes what is there, and otherwise waits for the first.

use std::mem;
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use ferrylog::Lease;

use super::pulled::{Pulled, Visit};
use super::{Core, MAX_REPLY_BYTES, Service, bounded_wait, weight};
use crate::api::text::millis;
use crate::api::{Drained, MAX_LEASE, Receive, Received};
use crate::runtime::blocking;
use crate::{Error, Result};

/// A request that wants only retries cannot wait in line, where it might be woken for any message.
const MOMENT: Duration = Duration::from_millis(10);

/// Where the part that may wait for the disk is done.
pub(crate) enum Thread {
    This,
    /// The caller is a task, and must not block.
    Another,
}

impl Service {
    /// Giving up the wait loses nothing.
    pub(crate) async fn receive_on(
        &self,
        thread: Thread,
        topic: &str,
        group: &str,
        request: Receive,
    ) -> Result<Received> {
        let (core, topic, group) = (self.0.clone(), topic.to_owned(), group.to_owned());
        let begin = move || core.take_at_once(&topic, &group, &request).map(|got| (got, request));
        let ((mut received, pulled), request) = match thread {
            Thread::This => begin(),
            Thread::Another => blocking(begin).await,
        }?;
        let Some(pulled) = pulled else { return Ok(received) };
        if received.messages.is_empty() && request.limit != Some(0) {
            self.0.wait(&pulled, &request, &mut received).await?;
        }
        received.losses = mem::take(&mut pulled.untold_losses.lock());
        Ok(received)
    }
}

impl Core {
    fn take_at_once(
        &self,
        topic: &str,
        group: &str,
        request: &Receive,
    ) -> Result<(Received, Option<Visit>)> {
        let mut received = Received::default();
        if !request.ack.is_empty() {
            received.expired = self.groups.leases(topic, group)?.ack(&request.ack)?.expired;
        }
        let pulled = self.check_takes_work().and_then(|()| {
            let pulled = self.groups.pull(topic, group, request)?;
            self.fill(&pulled, request, &mut received, || {
                match wants_only_retries(&pulled, request) {
                    true => pulled.receiver.receive_retry(),
                    false => pulled.receiver.receive(Duration::ZERO),
                }
            })?;
            Ok(pulled)
        });
        match pulled {
            // The caller must hear that its leases were answered. The next request is refused.
            Err(_) if !request.ack.is_empty() && self.closing.is_cancelled() => {
                Ok((received, None))
            }
            pulled => Ok((received, Some(pulled?))),
        }
    }

    async fn wait(
        &self,
        pulled: &Pulled,
        request: &Receive,
        received: &mut Received,
    ) -> Result<()> {
        if request.wait_ms == 0 && !request.drain {
            return Ok(());
        }
        if wants_only_retries(pulled, request) {
            tokio::time::sleep(bounded_wait(request.wait_ms).min(MOMENT)).await;
            return Ok(());
        }
        let (receiver, handle) = (&pulled.receiver, pulled.receiver.handle());
        let outcome = tokio::select! {
            biased;
            () = self.closing.cancelled() => Ok(()),
            first = receiver.receive_async() => first.map_err(Error::from).and_then(|first| {
                // At once, or each of the other consumers that are waiting would get one message.
                let mut first = Some(first);
                let mut next = || first.take().map(Ok).or_else(|| if_ready(receiver.receive_async()));
                self.fill(pulled, request, received, || next().transpose())
            }),
            idle = handle.wait_drained_async(), if request.drain => {
                idle.map(|idle| received.drained = Some(Drained { held: idle.held })).map_err(Error::from)
            }
            () = tokio::time::sleep(bounded_wait(request.wait_ms)) => Ok(()),
        };
        if self.closing.is_cancelled() { Ok(()) } else { outcome }
    }

    fn fill(
        &self,
        pulled: &Pulled,
        request: &Receive,
        received: &mut Received,
        mut next: impl FnMut() -> ferrylog::Result<Option<Lease>>,
    ) -> Result<()> {
        let (mut leases, mut bytes): (Vec<Lease>, usize) = (Vec::new(), 0);
        while leases.len() < request.limit.unwrap_or(1) && bytes < MAX_REPLY_BYTES {
            let lease = match next() {
                Ok(Some(lease)) => lease,
                Err(error) if leases.is_empty() => return Err(error.into()),
                // The next request meets any error again.
                _ => break,
            };
            bytes += weight(&lease);
            leases.push(lease);
        }
        received.timeout_ms = self.millis_left(&leases);
        leases.iter_mut().for_each(|lease| set_length(lease, request));
        received.lease_ms = self.millis_left(&leases);
        received.messages = pulled.leases.hand_out(leases);
        Ok(())
    }

    fn millis_left(&self, leases: &[Lease]) -> u64 {
        let (now, end) = (self.store.clock().monotonic(), leases.iter().map(|one| one.deadline()));
        end.min().map_or(0, |end| millis(end.saturating_duration_since(now)))
    }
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

fn if_ready<T>(future: impl Future<Output = T>) -> Option<T> {
    match pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(value) => Some(value),
        Poll::Pending => None,
    }
}
