//! Tells callers how their sends have ended, and keeps the failures that none has been told of.

use std::collections::BTreeMap;
use std::mem;

use ferrylog_storage::{Error, Result};
use futures_channel::oneshot::Sender;

use super::actions::{Actions, Job, SendOutcome};

/// Callbacks with their arguments, by the numbers of their sends.
type Callbacks = BTreeMap<u64, (Box<dyn FnOnce(SendOutcome) + Send>, SendOutcome)>;

pub(crate) enum Reply {
    Future(Sender<SendOutcome>),
    Callback(Box<dyn FnOnce(SendOutcome) + Send>),
}

#[derive(Default)]
pub(crate) struct Completions {
    callbacks: Callbacks,
    /// The lowest number among the callbacks that are being called.
    calling_from: Option<u64>,
    /// The failures that futures may yet report, by the numbers of their sends.
    unreported: BTreeMap<u64, Error>,
    /// How many failures have lost their futures, and the first of those.
    dropped: Option<(u64, Error)>,
}

impl Completions {
    pub fn add(&mut self, number: u64, reply: Reply, outcome: SendOutcome, actions: &mut Actions) {
        match reply {
            Reply::Callback(callback) => drop(self.callbacks.insert(number, (callback, outcome))),
            Reply::Future(sender) => {
                match &outcome {
                    Ok(_) => {}
                    Err(error) if sender.is_canceled() => self.add_dropped(1, error.clone()),
                    Err(error) => drop(self.unreported.insert(number, error.clone())),
                }
                actions.replies.push((sender, outcome));
            }
        }
    }

    pub(super) fn add_dropped(&mut self, count: u64, error: Error) {
        self.dropped.get_or_insert((0, error)).0 += count;
    }

    pub fn take_failure(&mut self, number: u64) -> Option<Error> {
        self.unreported.remove(&number)
    }

    /// Reports the failures that have lost their futures since the last call.
    pub fn report_dropped(&mut self) -> Result<()> {
        let Some((count, cause)) = self.dropped.take() else { return Ok(()) };
        Err(Error::DroppedSends { count, cause: Box::new(cause) })
    }

    /// Asks for one job at a time, so that callbacks never overlap.
    pub(super) fn plan(&mut self, actions: &mut Actions) {
        if let (None, Some(&first)) = (self.calling_from, self.callbacks.keys().next()) {
            self.calling_from = Some(first);
            actions.jobs.push(Job::Callbacks);
        }
    }

    pub(super) fn waiting_callbacks(&self) -> usize {
        self.callbacks.len()
    }

    pub fn start_callbacks(&mut self) -> Callbacks {
        self.calling_from = self.callbacks.keys().next().copied();
        mem::take(&mut self.callbacks)
    }

    pub fn end_callbacks(&mut self) {
        self.calling_from = None;
    }

    /// The number of the oldest send whose callback has yet to return.
    pub(super) fn oldest(&self) -> Option<u64> {
        self.calling_from.into_iter().chain(self.callbacks.keys().next().copied()).min()
    }
}
