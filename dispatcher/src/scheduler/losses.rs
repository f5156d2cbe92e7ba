//! What follows when messages are taken from under the scheduler, by a cap or by damage.
//!
//! One that is with a handler keeps its key until the call returns. One that is ready, or in a
//! line, is passed over when its turn comes.

use super::keys::{Key, KeyMap};
use super::{Backlog, Scheduler, Work};
use crate::{QueueId, Result};

impl<B: Backlog> Scheduler<B> {
    /// Frees the keys that would wait for lost messages, and has the losses reported.
    #[cold]
    pub(super) fn follow_losses(&mut self) -> Result<()> {
        while let Some((start, losses)) = self.backlog.take_losses() {
            let queue = start.queue;
            self.unreported.get_or_insert((start, Vec::new())).1.extend(losses);
            self.report_if_free();
            let (floor, mut freed) = (self.backlog.floor(queue), Vec::<Key>::new());
            self.timers.retain(|(_, place), key| {
                let is_lost = place.queue == queue && place.offset < floor;
                freed.extend(key.filter(|_| is_lost));
                !is_lost
            });
            freed.into_iter().try_for_each(|key| self.release(Some(key), queue))?;
            self.release_lost_holds(queue)?;
        }
        Ok(())
    }

    /// Says that a [`Work::Report`] is done.
    pub fn reported(&mut self) {
        self.reporting = None;
        self.report_if_free();
    }

    /// One report at a time keeps them in order, and a slow hook to one thread.
    fn report_if_free(&mut self) {
        if let Some((start, losses)) = self.unreported.take_if(|_| self.reporting.is_none()) {
            self.reporting = Some(start);
            self.chores.push_back(Work::Report(losses));
        }
    }

    /// A dead message that could not be copied is lost with its segment, and then holds nothing.
    pub(super) fn release_lost_holds(&mut self, queue: QueueId) -> Result<()> {
        let held_here = self.keys.held.iter().filter(|(_, held_in)| **held_in == queue);
        let mut unfounded: KeyMap<()> = held_here.map(|(&key, _)| (key, ())).collect();
        if !unfounded.is_empty() {
            self.backlog.each_held_key(queue, |key| {
                self.keys.of(queue, key).and_then(|key| unfounded.remove(&key));
            })?;
        }
        unfounded.into_keys().try_for_each(|key| {
            self.keys.held.remove(&key);
            self.release(Some(key), queue)
        })
    }
}
