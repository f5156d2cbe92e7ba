//! Thinning a segment to the messages that must stay, and compressing one.
//!
//! The groups' status [shrinks](crate::status::Shrinking) first, and then the log is
//! [rewritten](Rewrite). No seek or new group can come between, since those need the topic's
//! maintenance too. Nothing depends on a rewrite, so one that fails is only put off.

use std::ops::Range;

use super::readers::Readers;
use super::removal::make_hole;
use crate::format::{Format, WHOLE_LOG};
use crate::log::Rewrite;
use crate::segment::Span;
use crate::status::Shrinking;
use crate::topic::{Maintenance, OwnedTopic, RewriteKind};
use crate::types::{Error, LogKind, Offset, Result, union_of};

/// Whatever a rewrite copies, its syncs cost about as much as this many bytes.
const MIN_COST_BYTES: u64 = 1 << 20;

pub(super) struct Rewriter<'a, 'm> {
    maintenance: &'a mut Maintenance<'m>,
    /// The rewrites so far have cost about as much as reading this many bytes.
    pub cost: u64,
}

impl<'a, 'm> Rewriter<'a, 'm> {
    pub fn new(maintenance: &'a mut Maintenance<'m>) -> Self {
        Self { maintenance, cost: 0 }
    }

    /// Thins a segment and returns true, if that is worth the work.
    pub fn thin(&mut self, readers: &Readers, span: &Span, kind: RewriteKind) -> bool {
        let (topic, queue) = (self.maintenance.topic, readers.log.queue);
        if !span.is_sealed {
            readers.log.note_end();
        }
        // With half, all the rewrites of a segment together copy less than its size.
        let quarters = if kind == RewriteKind::Pressing { 3 } else { 2 };
        let most_bytes = span.segment.record_bytes() as u64 / 4 * quarters;
        let is_worth_it = |bytes: u64| bytes <= most_bytes;
        let fits = |bytes| readers.log.manifest.reserve().could_draw(bytes);
        if topic
            .finishes
            .lock()
            .kept_bytes(queue, span)
            .is_some_and(|it| !is_worth_it(it) || !fits(it))
        {
            return false;
        }
        self.attempt(span, kind, |this| {
            let indexes = readers.begin_shrinking(&span.offsets)?;
            let unfinished = indexes.iter().flat_map(|index| index.unfinished.clone());
            let kept = union_of(unfinished.chain([readers.history_in(&span.offsets)]));
            let rewrite = this.measure(readers, span, kept)?;
            let bytes = rewrite.pack.bytes as u64;
            topic.finishes.lock().note_kept_bytes(queue, span, bytes);
            // Dead letters come here by their count, and no more often than that halves.
            let is_wanted = is_worth_it(bytes) || readers.log.kind == LogKind::DeadLetters;
            Ok(is_wanted && this.carry_out(readers, span, &rewrite, &indexes)?)
        })
    }

    pub fn compress(&mut self, readers: impl Fn() -> Readers, span: &Span) -> bool {
        self.attempt(span, RewriteKind::Compression, |this| {
            // Measuring would read all of it.
            check_room(this.maintenance.topic, span, span.segment.record_bytes(), false)?;
            this.copy_whole(readers, span)
        })
    }

    /// Rewrites a segment with all the records that it has. The readers are got anew once all groups
    /// are open, which they need to be only if the rewrite lacks some offsets.
    pub fn copy_whole(&mut self, readers: impl Fn() -> Readers, span: &Span) -> Result<bool> {
        let log = readers().log;
        let from_first = span.offsets.start.max(log.first())..span.offsets.end;
        let kept = log.losses().gaps(WHOLE_LOG).gaps(&from_first).collect();
        let rewrite = self.measure(&readers(), span, kept)?;
        if rewrite.pack.records == span.records() {
            return self.carry_out(&readers(), span, &rewrite, &[]);
        }
        self.maintenance.open_all_groups()?;
        let readers = readers();
        self.carry_out(&readers, span, &rewrite, &readers.begin_shrinking(&span.offsets)?)
    }

    fn attempt(
        &mut self,
        span: &Span,
        kind: RewriteKind,
        work: impl FnOnce(&mut Self) -> Result<bool>,
    ) -> bool {
        let topic = self.maintenance.topic;
        let now = topic.context.clock.monotonic();
        // Release 0.1 would take a pack for damage.
        if topic.context.committer.format() == Format::One
            || topic.finishes.lock().is_put_off((span.name(), kind), now)
        {
            return false;
        }
        work(self).unwrap_or_else(|error| {
            tracing::debug!(%error, "a segment is not rewritten for now");
            if kind != RewriteKind::Pressing || !error.is_lack_of_room() {
                topic.finishes.lock().put_off((span.name(), kind), now, !error.is_lack_of_room());
            }
            false
        })
    }

    fn measure(
        &mut self,
        readers: &Readers,
        span: &Span,
        kept: Vec<Range<Offset>>,
    ) -> Result<Rewrite> {
        // A pack that lost its compression could grow.
        let compresses = self.maintenance.topic.quota.options().compress
            || span.segment.pack.is_some_and(|pack| pack.is_compressed);
        let rewrite = Rewrite::measure(&readers.log, span, kept, compresses);
        self.cost += rewrite.as_ref().map_or(0, |it| it.pack.bytes as u64).max(MIN_COST_BYTES);
        span.segment.close_once_idle();
        rewrite
    }

    fn carry_out(
        &mut self,
        readers: &Readers,
        span: &Span,
        rewrite: &Rewrite,
        indexes: &[Shrinking<'_>],
    ) -> Result<bool> {
        let (log, pack) = (&readers.log, rewrite.pack);
        let removes = pack.records < span.records();
        check_room(self.maintenance.topic, span, pack.bytes, removes)?;
        if !log.seal_before(span.offsets.end)? {
            return Ok(false);
        }
        self.maintenance.notify(&readers.indexes);
        if pack.is_hole() {
            return make_hole(readers, span.offsets.clone()).map(|()| true);
        }
        if removes {
            readers.preserve_ids(span.offsets.clone())?;
            // If a crash undid the rest, a sparse status would count all that is appended as finished.
            span.segment.forbid_resuming()?;
            indexes.iter().try_for_each(|index| index.prepare(Some(span.name())))?;
        }
        rewrite.carry_out(log)?;
        log.manifest.delete_removed().map(|()| true)
    }
}

/// Only a rewrite that frees room may draw on the reserve.
fn check_room(topic: &OwnedTopic, span: &Span, bytes: usize, frees_room: bool) -> Result<()> {
    let (reserve, bytes) = (&topic.context.reserve, bytes as u64);
    match if frees_room { reserve.could_draw(bytes) } else { reserve.can_spare(bytes) } {
        true => Ok(()),
        false => Err(Error::DiskFull { action: "rewrite", path: span.segment.path() }),
    }
}
