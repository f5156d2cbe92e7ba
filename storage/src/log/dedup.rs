//! Appends that leave out repeats. The log is all that is stored of them: the window of ids is read
//! back from it when it is first needed.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::time::Duration;

use super::window::{Bounds, Digest, Entry, Window};
use super::{Log, Span};
use crate::clock::Timestamp;
use crate::queue::DISK;
use crate::record::{Draft, Field};
use crate::{AppendOptions, Error, MessageId, Offset, Result};

const LOOK_AGAIN: Duration = Duration::from_secs(1);

/// What became of the messages of one append.
pub(crate) struct Sifted {
    /// Each one's id, and whether that is the id of an earlier message which it repeats.
    pub ids: Vec<(MessageId, bool)>,
    pub owes_sync: bool,
}

enum Fate {
    Repeats(MessageId),
    /// It is, or repeats, the new record with this index.
    InBatch {
        index: u64,
        is_repeat: bool,
    },
}

impl Log {
    /// As [`Self::append`], for those drafts whose dedup id is not in the window.
    pub fn append_unless_repeated<'a>(
        &self,
        drafts: impl Iterator<Item = Draft<'a>>,
        options: &AppendOptions<'_>,
    ) -> Result<Sifted> {
        // Held until the new ids are in the window. Appends without an id never take it.
        let mut slot = options.lock(&self.dedup)?;
        if slot.is_none() {
            options.may_wait_for(DISK)?;
        }
        let bounds = self.dedup_bounds();
        let window = self.loaded(&mut slot, bounds)?;

        let (mut fresh, mut fates) = (Vec::new(), Vec::new());
        let mut new_ids: HashMap<Digest, u64> = HashMap::new();
        for draft in drafts {
            let (next, dedup_id) = (fresh.len() as u64, draft.field(Field::DedupId));
            let digest = (!dedup_id.is_empty()).then(|| window.digest(dedup_id));
            if let Some(first) = digest.and_then(|digest| window.find(digest, bounds)) {
                fates.push(Fate::Repeats(first));
                continue;
            }
            let index = digest.map_or(next, |digest| *new_ids.entry(digest).or_insert(next));
            if index == next {
                fresh.push((draft, digest));
            }
            fates.push(Fate::InBatch { index, is_repeat: index != next });
        }

        let taken = match fresh.is_empty() {
            true => None,
            false => Some(self.append(fresh.iter().map(|(draft, _)| *draft), options)?),
        };
        let owes_sync = match taken {
            Some(taken) => taken.owes_sync,
            None => options.lock(&self.writer)?.admit(options)?,
        };
        for ((_, digest), index) in fresh.iter().zip(0..) {
            if let Some((digest, taken)) = digest.zip(taken) {
                let id = taken.id.later_in_batch(index);
                window.push(Entry { digest, id, stamp: taken.timestamp }, bounds);
            }
        }
        let ids = fates.into_iter().filter_map(|fate| match fate {
            Fate::Repeats(first) => Some((first, true)),
            Fate::InBatch { index, is_repeat } => {
                Some((taken?.id.later_in_batch(index), is_repeat))
            }
        });
        Ok(Sifted { ids: ids.collect(), owes_sync })
    }

    /// Whether the segment, or an earlier one, has an id that must be known after a restart.
    pub fn holds_dedup_ids(&self, span: &Span) -> Result<bool> {
        let (mut slot, bounds) = (self.dedup.lock(), self.dedup_bounds());
        // A log that has no ids is never read further back than what is about to be removed.
        if slot.is_none() && self.read_ids(span, &Window::default(), bounds, 1)?.is_empty() {
            return Ok(false);
        }
        Ok(self.loaded(&mut slot, bounds)?.remaining_before(span.offsets.end, bounds).is_some())
    }

    /// Frees the ids whose time is up. Returns how soon those of the oldest segment will be, or else
    /// the rest.
    pub fn forget_dedup_ids(&self) -> Option<Duration> {
        // A sender that makes room comes here too, and must not wait for ids to be read back.
        let Some(mut slot) = self.dedup.try_lock() else { return Some(LOOK_AGAIN) };
        let (window, bounds) = (slot.as_mut()?, self.dedup_bounds());
        window.forget(bounds);
        let ends = self.spans().map(|span| span.offsets.end).take(1).chain([Offset(u64::MAX)]);
        ends.filter_map(|end| window.remaining_before(end, bounds)).next()
    }

    fn dedup_bounds(&self) -> Bounds {
        let (options, now) = (self.home.quota.options(), self.context.clock.wall_nanos());
        Bounds { now: Timestamp(now), time: options.dedup_for, ids: options.dedup_ids }
    }

    fn loaded<'w>(&self, slot: &'w mut Option<Window>, bounds: Bounds) -> Result<&'w mut Window> {
        let window = match slot {
            Some(window) => window,
            None => slot.insert(self.read_window(bounds)?),
        };
        window.forget(bounds);
        Ok(window)
    }

    /// Reads from the newest segment back, until the window is full.
    #[cold]
    fn read_window(&self, bounds: Bounds) -> Result<Window> {
        let (mut window, mut wanted, mut found) = (Window::default(), bounds.ids, Vec::new());
        for span in self.spans().collect::<Vec<Span>>().iter().rev() {
            let entries = self.read_ids(span, &window, bounds, wanted)?;
            wanted -= entries.len();
            found.push(entries);
        }
        found.into_iter().rev().flatten().for_each(|entry| window.push(entry, bounds));
        Ok(window)
    }

    /// The last `wanted` ids in a segment that count, of those from before the log was opened.
    fn read_ids(
        &self,
        span: &Span,
        window: &Window,
        bounds: Bounds,
        wanted: usize,
    ) -> Result<VecDeque<Entry>> {
        let mut entries = VecDeque::new();
        let offsets = Range { end: span.offsets.end.min(self.findings.end), ..span.offsets };
        let is_off = wanted == 0 || bounds.time.is_zero();
        if is_off || offsets.is_empty() || self.newest_time(span, bounds.start()) < bounds.start() {
            return Ok(entries);
        }
        for record in self.this.upgrade().iter().flat_map(|log| log.records(offsets.clone())) {
            let record = match record {
                // What cannot be delivered is better sent again.
                Err(Error::DamagedRecords { .. }) => continue,
                record => record?,
            };
            let (dedup_id, stamp) = (record.field(Field::DedupId), record.stamp());
            // The segment may just have been removed, and then this is a later one's record.
            if !dedup_id.is_empty() && stamp >= bounds.start() && offsets.contains(&record.offset())
            {
                entries.push_back(Entry {
                    digest: window.digest(dedup_id),
                    id: record.id(),
                    stamp,
                });
                entries.drain(..entries.len().saturating_sub(wanted));
            }
        }
        self.leave_behind(offsets.start);
        Ok(entries)
    }
}
