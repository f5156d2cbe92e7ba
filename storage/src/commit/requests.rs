//! What has been asked of the next commit.

use std::mem;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use super::outcome::Commit;
use super::part::{Part, PartState};
use crate::types::{Error, Result};

#[derive(Default)]
pub(super) struct Requests(Mutex<Queue>);

#[derive(Default)]
struct Queue {
    /// The parts that the next commit is to cover, each once.
    parts: Vec<Part>,
    next: Commit,
    /// The latest commit that is awaited by somebody who will not lead it.
    unled: Option<Commit>,
    /// Whether a thread of the pool is seeing to that.
    has_helper: bool,
    /// Why there will be no more commits.
    refusal: Option<Error>,
}

impl Queue {
    fn add<'p>(&mut self, parts: impl IntoIterator<Item = &'p PartState>) -> Result<()> {
        self.refusal.clone().map_or(Ok(()), Err)?;
        for state in parts.into_iter().filter(|state| !state.is_requested.load(Relaxed)) {
            state.is_requested.store(true, Relaxed);
            self.parts.extend(state.part());
        }
        Ok(())
    }
}

impl Requests {
    /// Asks for the parts to be in the next commit, and returns that. It starts nothing.
    pub fn add<'p>(&self, parts: impl IntoIterator<Item = &'p PartState>) -> Result<Commit> {
        let mut queue = self.0.lock();
        queue.add(parts).map(|()| queue.next.clone())
    }

    /// As [`Self::add`], for a caller who will not lead. If the flag is set, it must start a helper.
    #[inline]
    pub fn add_unled<'p>(
        &self,
        parts: impl IntoIterator<Item = &'p PartState>,
    ) -> Result<(Commit, bool)> {
        let mut queue = self.0.lock();
        queue.add(parts)?;
        if !queue.unled.as_ref().is_some_and(|unled| unled.is(&queue.next)) {
            queue.unled = Some(queue.next.clone());
        }
        Ok((queue.next.clone(), !mem::replace(&mut queue.has_helper, true)))
    }

    /// Returns the commit that the helper is to see to next. With none, the helper must end.
    pub fn next_unled(&self) -> Option<Commit> {
        let mut queue = self.0.lock();
        queue.has_helper = queue.unled.is_some();
        queue.unled.take()
    }

    /// Does without the helper, which could not be started.
    pub fn leave_to_flusher(&self) {
        let mut queue = self.0.lock();
        (queue.unled, queue.has_helper) = (None, false);
        queue.parts.iter().for_each(|part| part.state().mark_dirty());
    }

    /// Gives the leader the parts and their commit. Later requests are for another.
    pub fn take(&self) -> (Vec<Part>, Commit) {
        let mut queue = self.0.lock();
        queue.parts.iter().for_each(|part| part.state().is_requested.store(false, Relaxed));
        let room = Vec::with_capacity(queue.parts.len());
        (mem::replace(&mut queue.parts, room), mem::take(&mut queue.next))
    }

    pub fn next(&self) -> Commit {
        self.0.lock().next.clone()
    }

    pub fn check(&self) -> Result<()> {
        self.0.lock().refusal.clone().map_or(Ok(()), Err)
    }

    /// Takes no more requests. The first reason stands.
    pub fn refuse(&self, reason: &Error) {
        self.0.lock().refusal.get_or_insert_with(|| reason.clone());
    }
}
