//! Appending through one queue's window of dedup ids, and keeping that as its records go.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};

use super::bounds::Bounds;
use super::files::{IdFiles, Room};
use super::read_back::may_have_ids;
use super::recent::MAX_RECENT_IDS;
use super::sifted::Sifted;
use super::tables::is_damage;
use super::window::Window;
use super::writer::IdWriter;
use crate::format::{Digest, Draft};
use crate::log::{Log, ReadHead, StoreContext};
use crate::segment::Span;
use crate::space::Quota;
use crate::types::{
    AppendOptions, Error, MessageId, Offset, Result, Timestamp, WhenFull, best_effort,
};

const LOOK_AGAIN: Duration = Duration::from_secs(1);
/// A pass holds the topic's maintenance and serves all topics, so it waits no longer for an append.
const MAX_WAIT: Duration = Duration::from_millis(100);
/// Nothing tells the store when there is room again, or a fault clears.
const RETRY: Duration = Duration::from_secs(5);
/// One append finds this many tables damaged at most, in case the disk damages each new one too.
const MAX_DAMAGED_TABLES: usize = 64;

/// What became of the messages of one append.
pub(crate) struct Deduplicated {
    /// Each message's id, and whether that is the id of an earlier message which it repeats.
    pub ids: Vec<(MessageId, bool)>,
    pub owes_sync: bool,
}

pub(crate) struct DedupFilter {
    pub(super) log: Arc<Log>,
    pub(super) quota: Arc<Quota>,
    context: Arc<StoreContext>,
    /// Whoever needs both locks takes this one first.
    pub(super) writer: Mutex<IdWriter>,
    pub(super) window: Mutex<Window>,
}

impl DedupFilter {
    pub fn new(log: &Arc<Log>, quota: &Arc<Quota>, context: &Arc<StoreContext>) -> Arc<Self> {
        let files = IdFiles { log: log.clone(), reserve: context.reserve.clone() };
        let (mut writer, mut window) =
            (IdWriter::new(files, quota), Window::unread(log.end(), quota));
        // Whoever needs the tables tries again, and reports the error.
        best_effort(writer.recover(&mut window));
        window.update_charge();
        let (log, quota, context) = (log.clone(), quota.clone(), context.clone());
        Arc::new(Self { log, quota, context, writer: writer.into(), window: window.into() })
    }

    /// As [`Log::append`], for those drafts whose dedup id is not in the window.
    pub fn append<'a>(
        &self,
        drafts: impl Iterator<Item = Draft<'a>> + Clone,
        options: &AppendOptions<'_>,
    ) -> Result<Deduplicated> {
        let sifted = self.sift(drafts, options)?;
        let written = match sifted.fresh() {
            [] => None,
            fresh => Some(self.log.append(fresh.iter().copied(), options)?),
        };
        let owes_sync = written.map_or_else(|| self.log.admit(options), |it| Ok(it.owes_sync))?;
        Ok(Deduplicated { ids: sifted.remember(written), owes_sync })
    }

    /// Locks the window, which appends without an id never do, and picks out the repeats.
    pub fn sift<'a>(
        &self,
        drafts: impl Iterator<Item = Draft<'a>> + Clone,
        options: &AppendOptions<'_>,
    ) -> Result<Sifted<'_, 'a>> {
        for _ in 0..MAX_DAMAGED_TABLES {
            match self.sift_once(drafts.clone(), options) {
                Err(error) if is_damage(&error) => {}
                sifted => return sifted,
            }
        }
        self.sift_once(drafts, options)
    }

    fn sift_once<'a>(
        &self,
        drafts: impl Iterator<Item = Draft<'a>>,
        options: &AppendOptions<'_>,
    ) -> Result<Sifted<'_, 'a>> {
        let (mut window, mut bounds) = (options.lock(&self.window)?, self.bounds());
        let mut heap_room = Ok(());
        window.forget(bounds);
        if window.is_short_of(bounds) || window.recent.len() > MAX_RECENT_IDS {
            options.may_wait_for_disk()?;
            let mut writer = MutexGuard::unlocked(&mut window, || self.writer.lock());
            if window.recent.len() > MAX_RECENT_IDS {
                let end = window.end;
                heap_room = writer.write_recent(&mut window, end, Room::Free);
            }
            bounds = self.fit(&mut writer, &mut window)?;
        }
        let mut reader = ReadHead::new(Offset(0));
        let find = |window: &mut Window, digest| match window.recent.find(digest, bounds) {
            None => self.find_in_tables(window, digest, (bounds, &mut reader), options),
            recent => Ok(recent),
        };
        let sifted = Sifted::new((window, bounds, &self.context.reclaimer), drafts, find)?;
        // A repeat needs no room.
        if sifted.has_new_ids() { heap_room.map(|()| sifted) } else { Ok(sifted) }
    }

    /// What could not be delivered is better sent again. So a message that is still in the log must
    /// prove intact, and one that is gone must not have been lost to damage.
    fn find_in_tables(
        &self,
        window: &mut Window,
        digest: Digest,
        (bounds, reader): (Bounds, &mut ReadHead),
        options: &AppendOptions<'_>,
    ) -> Result<Option<MessageId>> {
        let found = window.tables.find(digest, (bounds, window.recent.len() as u64), options);
        if found.as_ref().is_err_and(is_damage) {
            window.distrust();
        }
        let Some(id) = found? else { return Ok(None) };
        reader.next = id.offset();
        let is_thinned = || self.log.span(id.offset()).is_some_and(|it| it.segment.is_thinned());
        let is_intact = match reader.read_ref(&self.log) {
            Ok(Some(record)) if record.offset() == id.offset() => record.id() == id,
            // In a thinned segment, damage spans the removed messages around it too.
            Err(Error::DamagedRecords { offsets, .. })
                if offsets.contains(&id.offset()) && !is_thinned() =>
            {
                false
            }
            Ok(_) | Err(Error::Removed { .. } | Error::DamagedRecords { .. }) => {
                !self.log.losses().is_lost_to_damage(id.offset())
            }
            Err(error) => return Err(error),
        };
        Ok(is_intact.then_some(id))
    }

    /// Makes the ids of a sealed segment that still count durable without its records. Call it
    /// under the topic's maintenance, with no later lock, before any of them is removed.
    ///
    /// A full disk must be drained, and a topic that drops must not refuse. So there a failure is
    /// no error: the ids that are on the heap stay there, and are written as soon as they can be.
    pub fn preserve_ids(&self, span: &Span) -> Result<()> {
        let (mut writer, mut window) = (self.writer.lock(), self.window.lock());
        let mut read_back = || {
            let bounds = self.bounds();
            window.forget(bounds);
            let is_unread = window.is_short_of(bounds) && !window.tables.cover(&span.offsets);
            if is_unread && may_have_ids(span, bounds)? {
                self.fit(&mut writer, &mut window)?;
            }
            Ok(())
        };
        let preserved = read_back().and(writer.preserve(&mut window, span.offsets.end));
        self.update_charge(window);
        let drops = || self.quota.options().when_full == WhenFull::DropOldest;
        match preserved {
            Err(error) if error.is_lack_of_room() || drops() => {
                let dir = self.log.path().display();
                tracing::warn!(%error, %dir, "removing messages whose dedup ids cannot be saved now");
                Ok(())
            }
            preserved => preserved,
        }
    }

    /// Frees the ids whose time is up, and writes and merges tables. Returns how soon there may be
    /// more of that to do. Call it under the topic's maintenance.
    pub fn forget_expired(&self) -> Option<Duration> {
        // Other topics must not wait for these ids to be read back.
        let Some(mut writer) = self.writer.try_lock() else { return Some(LOOK_AGAIN) };
        let Some(mut window) = self.window.try_lock_for(MAX_WAIT) else { return Some(LOOK_AGAIN) };
        let bounds = self.bounds();
        let work = match writer.tend(&mut window, bounds) {
            Ok(has_more) => has_more.then_some(Duration::ZERO),
            Err(error) if is_damage(&error) => Some(LOOK_AGAIN),
            Err(error) => {
                best_effort(Err(error));
                Some(RETRY)
            }
        };
        let due = [work, window.tables.next_expiry(bounds), window.recent.remaining(bounds)];
        self.update_charge(window);
        due.into_iter().flatten().min()
    }

    /// Waits until nothing more is written, and lets go of the tables. The log must be closed.
    pub fn close(&self) {
        let mut writer = self.writer.lock();
        writer.close();
        *self.window.lock() = Window::unread(self.log.end(), &self.quota);
    }

    pub(super) fn update_charge(&self, mut window: MutexGuard<'_, Window>) {
        if window.update_charge() {
            drop(window);
            self.quota.announce_change();
        }
    }

    fn bounds(&self) -> Bounds {
        Bounds::new(&self.quota, Timestamp(self.context.clock.wall_nanos()))
    }

    /// Has the window hold just the ids within the bounds, and returns those.
    fn fit(&self, writer: &mut IdWriter, window: &mut MutexGuard<'_, Window>) -> Result<Bounds> {
        let bounds = self.bounds();
        if window.is_short_of(bounds) {
            writer.fill(window, bounds)?;
        }
        window.forget(bounds);
        window.update_charge();
        Ok(bounds)
    }
}
