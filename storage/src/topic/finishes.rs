//! What retention remembers of a topic's segments: since when each has been as finished as it is,
//! and what a rewrite of it would keep.
//!
//! It is saved now and then, and as the store closes. What a crash loses of it is seen anew, and so
//! counts from later on.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::format::{FinishTime, FinishTimes, SegmentName};
use crate::fs::{Disk, draft_of, parent};
use crate::segment::Span;
use crate::types::{Offset, QueueId, Result, SegmentId, Timestamp, best_effort, if_found};

const SAVE_EVERY: Duration = Duration::from_secs(60);
/// A rewrite that has failed is not tried again for this long, at first and at most.
const PUT_OFF_FOR: Duration = Duration::from_secs(10);
const MAX_PUT_OFF_FOR: Duration = Duration::from_secs(3600);

/// Each kind of rewrite is put off by itself, since one may work where another cannot.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum RewriteKind {
    Compression,
    Thinning,
    /// This thinning is for a write that has been refused.
    Pressing,
}

pub(crate) struct Finishes {
    disk: Arc<dyn Disk>,
    path: PathBuf,
    times: FinishTimes,
    unsaved: Unsaved,
    last_save: Option<Instant>,
    /// By segment, when its rewrite has failed, and for how long it is put off.
    failures: BTreeMap<(SegmentName, RewriteKind), (Instant, Duration)>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Unsaved {
    Nothing,
    /// These change at every pass, and are not worth a write before the store closes.
    LastSegments,
    Sealed,
}

impl Finishes {
    /// A file that cannot be read counts as absent.
    pub(super) fn load(disk: &Arc<dyn Disk>, path: PathBuf) -> Self {
        best_effort(disk.remove(&draft_of(&path)));
        let times = FinishTimes::load(&**disk, &path).unwrap_or_default();
        let (disk, failures) = (disk.clone(), BTreeMap::new());
        Self { disk, path, times, unsaved: Unsaved::Nothing, last_save: None, failures }
    }

    /// Notes what the clock shows, in case it has been set back.
    pub fn note_time(&mut self, now: Timestamp) {
        for entry in self.times.0.values_mut().filter(|entry| entry.lowest > now) {
            (entry.lowest, self.unsaved) = (now, Unsaved::Sealed);
        }
    }

    /// Takes all the segments of a queue that have finished messages, each with a count of the
    /// others. Returns since when each has been so.
    pub fn update<'a>(
        &mut self,
        queue: QueueId,
        seen: impl Iterator<Item = (&'a Span, u64)>,
        now: Timestamp,
    ) -> Vec<Timestamp> {
        let from = (queue, SegmentName { base: Offset(0), id: SegmentId(0) });
        let known = self.times.0.range(from..).take_while(|((of, _), _)| *of == queue);
        let mut old = BTreeMap::from_iter(known.map(|(&key, &entry)| (key, entry)));
        let times = Vec::from_iter(seen.map(|(span, unfinished)| {
            let (key, end) = ((queue, span.name()), span.offsets.end);
            let old = old.remove(&key).filter(|old| old.end == end);
            match old.filter(|old| old.unfinished == unfinished) {
                // The clock has been set back, and may take years to reach that time again.
                Some(same) if same.time > now => same.lowest,
                Some(same) => same.time,
                None => {
                    let measured = old.and_then(|old| old.measured);
                    let entry = FinishTime { end, unfinished, time: now, lowest: now, measured };
                    self.times.0.insert(key, entry);
                    self.note_change(span);
                    now
                }
            }
        }));
        for key in old.keys() {
            self.times.0.remove(key);
            self.unsaved = self.unsaved.max(Unsaved::LastSegments);
        }
        times
    }

    fn note_change(&mut self, span: &Span) {
        let change = if span.is_sealed { Unsaved::Sealed } else { Unsaved::LastSegments };
        self.unsaved = self.unsaved.max(change);
    }

    /// The bytes that a rewrite would keep, unless an eighth of its messages have been finished since
    /// that was measured. So a segment is not read again for each one.
    pub fn kept_bytes(&self, queue: QueueId, span: &Span) -> Option<u64> {
        let entry = self.times.0.get(&(queue, span.name()))?;
        let (bytes, then) = entry.measured?;
        (then - then / 8..=then).contains(&entry.unfinished).then_some(bytes)
    }

    pub fn note_kept_bytes(&mut self, queue: QueueId, span: &Span, bytes: u64) {
        if let Some(entry) = self.times.0.get_mut(&(queue, span.name())) {
            entry.measured = Some((bytes, entry.unfinished));
            self.note_change(span);
        }
    }

    /// A fault that `may_last`, such as damage, doubles the wait each time.
    pub fn put_off(&mut self, rewrite: (SegmentName, RewriteKind), now: Instant, may_last: bool) {
        let last = self.failures.get(&rewrite).filter(|_| may_last);
        let wait = last.map_or(PUT_OFF_FOR, |&(_, wait)| MAX_PUT_OFF_FOR.min(2 * wait));
        self.failures.insert(rewrite, (now, wait));
    }

    pub fn is_put_off(&self, rewrite: (SegmentName, RewriteKind), now: Instant) -> bool {
        self.failures.get(&rewrite).is_some_and(|&(failed, wait)| now < failed + wait)
    }

    /// Saves the changes to sealed segments, unless the last save was too recent. Returns how soon
    /// there is a save, or a rewrite that was put off, to try.
    pub fn save_if_due(&mut self, now: Instant) -> Option<Duration> {
        let wait = |last: Instant| (last + SAVE_EVERY).saturating_duration_since(now);
        if self.unsaved == Unsaved::Sealed && self.last_save.is_none_or(|it| wait(it).is_zero()) {
            self.last_save = Some(now);
            best_effort(self.save());
        }
        self.failures.retain(|_, (failed, _)| now < *failed + 2 * MAX_PUT_OFF_FOR);
        let retries = self.failures.values().map(|&(failed, wait)| failed + wait);
        let retries = retries.filter(|&retry| retry > now).map(|retry| retry - now);
        let save = self.last_save.filter(|_| self.unsaved == Unsaved::Sealed).map(wait);
        save.into_iter().chain(retries).min()
    }

    pub fn save(&mut self) -> Result<()> {
        match self.unsaved {
            Unsaved::Nothing => {}
            _ if self.times.0.is_empty() => self.disk.remove(&self.path)?,
            _ => self.times.save(&*self.disk, &self.path)?,
        }
        self.unsaved = Unsaved::Nothing;
        Ok(())
    }

    /// Durably forgets all, since a group may be about to finish the same messages again.
    pub(super) fn clear(&mut self) -> Result<()> {
        (self.times, self.unsaved) = (FinishTimes::default(), Unsaved::Nothing);
        if if_found(self.disk.size(&self.path))?.is_some() {
            self.disk.remove(&self.path)?;
            self.disk.sync_dir(parent(&self.path))?;
        }
        Ok(())
    }
}
