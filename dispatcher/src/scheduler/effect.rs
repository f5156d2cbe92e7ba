//! Work other than calls. It waits for the disk or runs a hook, so the scheduler's owner does it.

use std::mem;
use std::time::Duration;

use ferrylog_storage::{Loss, Offset, Record};

use super::backlog::Place;
use super::calls::{LeaseId, Leased, Token};
use crate::types::{Failure, Next, Redrive};

pub(crate) enum Effect {
    /// Write the dead letter if there is one, and report the failure.
    RecordFailure(Box<FailedCall>),
    /// Finish what is at `place`, and remove its `letter`.
    CompleteLate { lease: LeaseId, place: Place, letter: Option<Offset> },
    /// Tell the program of these losses.
    ReportLosses(Vec<Loss>),
    /// Redrive the dead letters whose time has come.
    Redrive(Redrive),
}

/// What the scheduler is told once an [`Effect`] is done.
pub(crate) enum Completion {
    /// A lease's effect is done, and has written this dead letter if any.
    Recorded(LeaseId, Option<Offset>),
    LossesReported,
    /// The next letter has yet to wait for this long.
    Redriven(Option<Duration>),
}

impl Effect {
    pub fn failed_call(&self) -> Option<&FailedCall> {
        if let Self::RecordFailure(failed) = self { Some(failed) } else { None }
    }

    pub(super) fn is_for(&self, call: Token) -> bool {
        match self {
            Self::RecordFailure(failed) => failed.lease.0 == call,
            Self::CompleteLate { lease, .. } => lease.0 == call,
            Self::ReportLosses(_) | Self::Redrive(_) => false,
        }
    }
}

pub(crate) struct FailedCall {
    pub lease: LeaseId,
    pub place: Place,
    pub message: Record,
    pub attempt: u32,
    pub failure: Failure,
    pub next: Next,
    /// This is false if the attempt has only met an outage that another call has reported.
    pub should_log: bool,
}

impl FailedCall {
    pub fn new(id: LeaseId, lease: &Leased, message: Record, failure: Failure, next: Next) -> Self {
        let (place, attempt) = (lease.claim.place, lease.attempt());
        Self { lease: id, place, message, attempt, failure, next, should_log: true }
    }
}

/// Losses are reported one list at a time, which keeps them in order and a slow hook to one thread.
#[derive(Default)]
pub(super) struct LossReports {
    waiting: Vec<Loss>,
    reporting: Option<Place>,
}

impl LossReports {
    /// Where the losses start whose report is with a worker.
    pub fn reporting(&self) -> Option<Place> {
        self.reporting
    }

    /// Adds losses, and returns a report to make unless one is being made.
    pub fn add(&mut self, losses: &[Loss]) -> Option<Effect> {
        self.waiting.extend_from_slice(losses);
        if self.reporting.is_none() { self.next_report() } else { None }
    }

    /// Ends any report that is being made, and returns the next.
    pub fn next_report(&mut self) -> Option<Effect> {
        self.reporting = self.waiting.first().map(|it| Place::new(it.queue, it.offsets.start));
        self.reporting.map(|_| Effect::ReportLosses(mem::take(&mut self.waiting)))
    }
}
