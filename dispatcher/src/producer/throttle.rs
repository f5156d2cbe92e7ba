//! A limit on the threads that a producer takes, however many topics it sends to.

use std::collections::{BTreeMap, VecDeque};

use super::pipeline::{Job, JobKind};

/// Lookups, transactions and each broker's writes each have this limit, so a hang holds up no other.
const MAX_CALLS: usize = 64;

#[derive(Default)]
pub(super) struct Throttle {
    steps: BTreeMap<JobKind, Callee>,
    transactions: Callee,
}

#[derive(Default)]
struct Callee {
    calls: usize,
    waiting: VecDeque<Job>,
}

impl Throttle {
    fn callee(&mut self, job: &Job) -> Option<&mut Callee> {
        match job {
            Job::Step(_, step) => Some(self.steps.entry(*step).or_default()),
            Job::Transaction(_) => Some(&mut self.transactions),
            Job::Callbacks | Job::Committed(_) | Job::TransactionCommitted(_) => None,
        }
    }

    /// Gives the job back if it may run now.
    pub fn enter(&mut self, job: Job) -> Option<Job> {
        let Some(callee) = self.callee(&job) else { return Some(job) };
        if callee.calls == MAX_CALLS {
            callee.waiting.push_back(job);
            return None;
        }
        callee.calls += 1;
        Some(job)
    }

    /// Returns the job that may run in place of one that has ended.
    pub fn leave(&mut self, job: &Job) -> Option<Job> {
        let callee = self.callee(job)?;
        let next = callee.waiting.pop_front();
        callee.calls -= usize::from(next.is_none());
        next
    }
}
