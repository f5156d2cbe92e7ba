//! The keys that are busy, and the line of messages behind each.
//!
//! Memory holds only the ends of a line, and each waiting message's status links to the next. So a
//! line of any length costs one entry, and is searched only where damage has taken a link.

use std::collections::hash_map::Entry;
use std::num::NonZeroU32;

use ferrylog_storage::{Offset, QueueId, Result, Status};

use crate::scheduler::backlog::{Backlog, Place, tries_so_far};
use crate::scheduler::key::{Key, KeyMaker, KeyMap};

#[derive(Debug, Clone, Copy)]
pub(super) struct Line {
    pub queue: QueueId,
    /// If that message no longer waits, the true first is found by [`Lines::relink`].
    first: Offset,
    pub last: Offset,
    /// The length is too high once messages in the line have been lost.
    pub len: NonZeroU32,
}

#[derive(Default)]
pub(super) struct Lines {
    pub maker: KeyMaker,
    busy: KeyMap<Option<Line>>,
}

impl Lines {
    pub fn new(maker: KeyMaker) -> Self {
        Self { maker, busy: KeyMap::default() }
    }

    #[inline]
    pub fn busy_keys(&self) -> usize {
        self.busy.len()
    }

    /// Whether messages are in line for `key`, or `None` if the key is free.
    pub fn has_line(&self, key: Key) -> Option<bool> {
        self.busy.get(&key).map(Option::is_some)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Key, Line)> {
        self.busy.iter().filter_map(|(&key, &line)| Some((key, line?)))
    }

    /// Makes `key` busy, and says whether it was free.
    #[inline]
    pub fn occupy(&mut self, key: Key) -> bool {
        let Entry::Vacant(entry) = self.busy.entry(key) else { return false };
        entry.insert(None);
        true
    }

    /// Frees `key` and returns true, unless it has a line.
    #[inline]
    pub fn free(&mut self, key: Key) -> bool {
        match self.busy.entry(key) {
            Entry::Occupied(entry) if entry.get().is_some() => false,
            Entry::Occupied(entry) => entry.remove().is_none(),
            Entry::Vacant(_) => true,
        }
    }

    /// Gives `key` to the message at `place` and returns true, or puts the message in its line.
    #[inline]
    pub fn acquire(&mut self, key: Key, place: Place, backlog: &mut impl Backlog) -> Result<bool> {
        let line = match self.busy.entry(key) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                entry.insert(None);
                return Ok(true);
            }
        };
        if let Some(Line { last, .. }) = *line {
            let last = Place { offset: last, ..place };
            match backlog.status(last)? {
                // The whole line has been dropped.
                Status::Done if last.offset < backlog.floor(place.queue) => *line = None,
                status => {
                    let (tries, next) = (tries_so_far(status), Some(place.offset));
                    backlog.set_status(last, Status::Waiting { tries, next })?
                }
            }
        }
        let (first, len) = line.map_or((place.offset, NonZeroU32::MIN), |line| {
            (line.first, line.len.saturating_add(1))
        });
        *line = Some(Line { queue: place.queue, first, last: place.offset, len });
        Ok(false)
    }

    /// Takes the first message out of the line, if it is before `end`. The key stays busy.
    #[inline]
    pub fn pop(
        &mut self,
        key: Key,
        end: Offset,
        backlog: &mut impl Backlog,
    ) -> Result<Option<Place>> {
        while let Some(entry) = self.busy.get_mut(&key)
            && let Some(line) = entry.filter(|line| line.first < end)
        {
            let place = Place::new(line.queue, line.first);
            let len = NonZeroU32::new(line.len.get() - 1).unwrap_or(NonZeroU32::MIN);
            *entry = match backlog.status(place)? {
                status if status.is_settled() => {
                    self.relink(key, line, backlog)?;
                    continue;
                }
                _ if line.first == line.last => None,
                Status::Waiting { next: Some(first), .. } => Some(Line { first, len, ..line }),
                // The link was too long to store.
                _ => search(self.maker, key, Line { len, ..line }, backlog)?,
            };
            return Ok(Some(place));
        }
        Ok(None)
    }

    /// Finds the first waiting message of a line that starts with one that waits no more.
    #[cold]
    fn relink(&mut self, key: Key, line: Line, backlog: &mut impl Backlog) -> Result<()> {
        let (queue, floor) = (line.queue, backlog.floor(line.queue));
        // A drop cuts many lines at once, and says where each goes on.
        for offset in backlog.take_cut_links(queue) {
            if let Some(owner) = key_of_waiting(self.maker, Place::new(queue, offset), backlog)?
                && let Some(Some(cut)) = self.busy.get_mut(&owner)
                && cut.first < floor
                && offset <= cut.last
            {
                cut.first = offset;
            }
        }
        if self.busy.get(&key).copied().flatten().is_none_or(|now| now.first == line.first) {
            self.busy.insert(key, search(self.maker, key, line, backlog)?);
        }
        Ok(())
    }
}

/// Finds, by reading, what is left of a line after its first message.
#[cold]
fn search(maker: KeyMaker, key: Key, line: Line, from: &mut impl Backlog) -> Result<Option<Line>> {
    let mut first = line.first;
    loop {
        first = from.pass_removed(Place::new(line.queue, first + 1))?;
        if first > line.last {
            return Ok(None);
        }
        if key_of_waiting(maker, Place::new(line.queue, first), from)? == Some(key) {
            return Ok(Some(Line { first, ..line }));
        }
    }
}

/// The key of a message that is in a line. A message that is settled, or was delayed, is in none.
fn key_of_waiting(maker: KeyMaker, place: Place, from: &mut impl Backlog) -> Result<Option<Key>> {
    if from.status(place)?.is_settled() {
        return Ok(None);
    }
    let message = from.fetch(place)?.filter(|message| message.due().is_none());
    Ok(message.and_then(|message| maker.of(place.queue, message.key_bytes())))
}
