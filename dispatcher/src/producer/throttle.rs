//! A limit on the threads that a producer takes, however many topics it sends to.

use std::collections::{BTreeMap, VecDeque};

use super::pipeline::{Job, JobKind};

/// Lookups, and each broker's writes, each have this limit, so a hang holds up no other.
const MAX_CALLS: usize = 64;

#[derive(Default)]
pub(super) struct Throttle(BTreeMap<JobKind, Callee>);

#[derive(Default)]
struct Callee {
    calls: usize,
    waiting: VecDeque<Job>,
}

impl Throttle {
    fn callee(&mut self, job: &Job) -> Option<&mut Callee> {
        let Job::Step(_, step) = job else { return None };
        Some(self.0.entry(*step).or_default())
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
