//! The messages of one append, told apart into new ones and repeats.

use std::collections::HashMap;
use std::task::Waker;

use parking_lot::MutexGuard;

use super::bounds::Bounds;
use super::recent::SeenId;
use super::window::Window;
use crate::format::{Digest, Draft, batch_len};
use crate::log::Written;
use crate::types::{MessageId, Result};

/// The record that a message is, or repeats.
enum FirstSend {
    Stored(MessageId),
    /// It is the new record with this index.
    InBatch(u64),
}

/// A window whose charge is put right as it is unlocked, whether or not the new ids got into it.
struct Charged<'w>(MutexGuard<'w, Window>);

impl Drop for Charged<'_> {
    fn drop(&mut self) {
        self.0.update_charge();
    }
}

/// It keeps the window locked until the new ids are in it. Dropping it leaves the window as it was.
pub(crate) struct Sifted<'w, 'a> {
    window: Charged<'w>,
    bounds: Bounds,
    /// This wakes the thread that writes tables.
    background: &'w Waker,
    fresh: Vec<Draft<'a>>,
    /// These are the ids of the fresh ones, by index.
    new_ids: Vec<(u64, Digest)>,
    /// Each message has an entry, which also says whether it is a repeat.
    originals: Vec<(FirstSend, bool)>,
}

impl<'w, 'a> Sifted<'w, 'a> {
    /// `find` returns the message that came with an id, if that still counts.
    pub(super) fn new(
        (mut window, bounds, background): (MutexGuard<'w, Window>, Bounds, &'w Waker),
        drafts: impl Iterator<Item = Draft<'a>>,
        mut find: impl FnMut(&mut Window, Digest) -> Result<Option<MessageId>>,
    ) -> Result<Self> {
        let (mut fresh, mut new_ids, mut originals) = (Vec::new(), Vec::new(), Vec::new());
        let mut indexes: HashMap<Digest, u64> = HashMap::new();
        for draft in drafts {
            let next = fresh.len() as u64;
            let dedup_id = draft.dedup_id();
            let digest = (!dedup_id.is_empty() && !bounds.is_off()).then(|| Digest::of(dedup_id));
            if let Some(first) = digest.map_or(Ok(None), |digest| find(&mut window, digest))? {
                originals.push((FirstSend::Stored(first), true));
                continue;
            }
            let index = digest.map_or(next, |digest| *indexes.entry(digest).or_insert(next));
            if index == next {
                fresh.push(draft);
                new_ids.extend(digest.map(|digest| (index, digest)));
            }
            originals.push((FirstSend::InBatch(index), index != next));
        }
        if !new_ids.is_empty() {
            window.charge_for_more(new_ids.len(), batch_len(fresh.iter().copied())?)?;
        }
        Ok(Self { window: Charged(window), bounds, background, fresh, new_ids, originals })
    }

    pub(super) fn has_new_ids(&self) -> bool {
        !self.new_ids.is_empty()
    }

    /// The records to append.
    pub fn fresh(&self) -> &[Draft<'a>] {
        &self.fresh
    }

    /// Learns where the fresh records went, if there were any. Returns each message's id, and
    /// whether that is the id of an earlier message which it repeats.
    pub fn remember(self, written: Option<Written>) -> Vec<(MessageId, bool)> {
        let Self { window: mut charged, bounds, .. } = self;
        let window = &mut *charged.0;
        if let Some(Written { id, timestamp: stamp, .. }) = written {
            let wanted_table = window.recent.want_table(bounds);
            window.end = id.offset() + self.fresh.len() as u64;
            for (index, digest) in self.new_ids {
                let id = id.later_in_batch(index);
                window.recent.push(SeenId { digest, id, stamp, seen: stamp });
            }
            window.recent.forget(bounds);
            if !wanted_table && window.recent.want_table(bounds) {
                self.background.wake_by_ref();
            }
        }
        let ids = self.originals.into_iter().filter_map(|(original, is_repeat)| match original {
            FirstSend::Stored(id) => Some((id, is_repeat)),
            FirstSend::InBatch(index) => Some((written?.id.later_in_batch(index), is_repeat)),
        });
        ids.collect()
    }
}
