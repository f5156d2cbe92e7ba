//! Redriven dead letters, on their way back to a handler.
//!
//! Letters lie in the order of their deaths, and go back in that of their sends. So all that have
//! been redriven are read before another call is gathered.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use ferrylog_storage::{Offset, QueueId, Result};

use super::keys::Keys;
use crate::scheduler::backlog::{Backlog, Place};
use crate::scheduler::calls::Claim;

#[derive(Default)]
pub(super) struct Letters {
    /// Where there may be redriven letters that have not been read.
    unread: BTreeMap<QueueId, Range<Offset>>,
    taken: BTreeSet<Place>,
}

impl Letters {
    /// How many letters have been read, and are not finished.
    pub fn len(&self) -> usize {
        self.taken.len()
    }

    pub fn has_unread(&self) -> bool {
        !self.unread.is_empty()
    }

    pub fn add_unread(&mut self, queue: QueueId, letters: Range<Offset>) {
        let unread = self.unread.entry(queue).or_insert(letters.clone());
        *unread = unread.start.min(letters.start)..unread.end.max(letters.end);
    }

    /// Reads one letter, and has it wait for its key. Returns the message that this makes ready.
    pub fn read(&mut self, keys: &mut Keys, backlog: &mut impl Backlog) -> Result<Option<Claim>> {
        let Some(mut unread) = self.unread.first_entry() else { return Ok(None) };
        let place = Place::letter(*unread.key(), unread.get().start);
        unread.get_mut().start =
            backlog.pass_removed(Place { offset: place.offset + 1, ..place })?;
        if unread.get().is_empty() {
            unread.remove();
        }
        if !backlog.status(place)?.is_redriven() || self.taken.contains(&place) {
            return Ok(None);
        }
        let Some((message, _)) = backlog.fetch_unsettled(place)? else { return Ok(None) };
        self.taken.insert(place);
        let key = keys.of(place.queue, message.key_bytes());
        let ready = match key {
            None => Some(place),
            Some(key) if keys.add_letter(key, message.offset(), place) => {
                keys.release(key, backlog)?
            }
            Some(_) => None,
        };
        Ok(ready.map(|place| Claim::new(place, key)))
    }

    #[inline]
    pub fn forget(&mut self, place: Place) {
        if place.is_letter {
            self.taken.remove(&place);
        }
    }
}
