//! The waits for a subscription to catch up with what has been sent.
//!
//! They are checked after each step of the scheduler, so they need no polling.

use ferrylog_storage::Result;
use futures_channel::oneshot::{self, Sender};

use crate::scheduler::{Place, Wait};
use crate::types::Idle;

pub(super) type IdleAnswer = oneshot::Receiver<Result<Idle>>;

#[derive(Default)]
pub(super) struct IdleWaits(Vec<(Wait, Sender<Result<Idle>>)>);

impl IdleWaits {
    pub fn add(&mut self, wait: Wait) -> IdleAnswer {
        let (reply, answer) = oneshot::channel();
        self.0.push((wait, reply));
        answer
    }

    /// Whether no wait can end while this message is with a handler.
    #[inline]
    pub fn all_cover(&self, place: Place) -> bool {
        self.0.iter().all(|(wait, _)| wait.covers(place))
    }

    /// Ends the waits that have been given up, and those for which `check` has an answer.
    #[inline]
    pub fn answer(
        &mut self,
        deferred: &mut Deferred,
        check: impl Fn(&mut Wait) -> Option<Result<Idle>>,
    ) {
        for index in (0..self.0.len()).rev() {
            let (wait, reply) = &mut self.0[index];
            let given_up = reply.is_canceled().then_some(Ok(Idle::default()));
            if let Some(answer) = given_up.or_else(|| check(wait)) {
                let (_, reply) = self.0.swap_remove(index);
                deferred.push(Box::new(|| drop(reply.send(answer))));
            }
        }
    }
}

/// Work that is put off until the subscription's lock is released. Waking a task, or dropping its
/// waker, can run any code, and that code may use the subscription.
pub(super) type Deferred = Vec<Box<dyn FnOnce() + Send>>;
