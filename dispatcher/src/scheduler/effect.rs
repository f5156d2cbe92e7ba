//! Work other than calls. It waits for the disk or runs a hook, so the scheduler's owner does it.

use std::sync::Arc;

use ferrylog_storage::Offset;

use super::backlog::{Backlog, Place};
use super::calls::{Lease, LeaseId, Token};
use crate::types::{Failure, FailureKind, Next, Redrive};

pub(crate) enum Effect<B: Backlog> {
    /// Write the dead letter if there is one, report the failure, then call `failure_recorded`.
    RecordFailure(Box<FailedCall<B::Message>>),
    /// Finish what is at `place` and remove its `letter`, then call `failure_recorded`.
    CompleteLate { lease: LeaseId, place: Place, letter: Option<Offset> },
    /// Tell the program, then call `losses_reported`.
    ReportLosses(Vec<B::Loss>),
    /// Redrive the dead letters whose time has come, then call `redriven`.
    Redrive(Redrive),
}

impl<B: Backlog> Effect<B> {
    pub(super) fn is_for(&self, call: Token) -> bool {
        match self {
            Self::RecordFailure(failed) => failed.lease.0 == call,
            Self::CompleteLate { lease, .. } => lease.0 == call,
            Self::ReportLosses(_) | Self::Redrive(_) => false,
        }
    }
}

/// An attempt that did not succeed.
pub(crate) struct FailedCall<M> {
    pub lease: LeaseId,
    pub place: Place,
    pub message: M,
    pub attempt: u32,
    pub reason: String,
    pub next: Next,
    /// If the message is dead, no schedule is to redrive it.
    pub is_final: bool,
    /// This is false if the attempt has only met an outage that another call has reported.
    pub should_log: bool,
    /// The handler's [guard](crate::Failure::with_guard) is kept until the failure is recorded.
    pub guard: Option<Arc<()>>,
}

impl<M> FailedCall<M> {
    pub(super) fn new(id: LeaseId, lease: &Lease, message: M, why: Failure, next: Next) -> Self {
        let (place, attempt) = (lease.claim.place, lease.attempt());
        let (is_final, guard) = (why.kind() == FailureKind::Reject, why.guard());
        let reason = why.into_reason();
        Self { lease: id, place, message, attempt, reason, next, is_final, should_log: true, guard }
    }
}
