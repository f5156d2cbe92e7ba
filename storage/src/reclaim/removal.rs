//! Removing whole segments that all who read their log have finished. The log's start moves past
//! the oldest, and any others become holes.

use std::ops::Range;

use super::readers::Readers;
use crate::format::Format;
use crate::log::Rewrite;
use crate::topic::Maintenance;
use crate::types::{Offset, Result, union_of};

pub(super) struct Removal {
    pub readers: Readers,
    /// These are the offsets of the segments that are to go, in any order.
    pub segments: Vec<Range<Offset>>,
}

impl Removal {
    /// Returns whether any segment went.
    fn carry_out(mut self, may_leave_holes: bool) -> Result<bool> {
        let (readers, log) = (&self.readers, &self.readers.log);
        self.segments.sort_by_key(|offsets| offsets.start);
        // The last segment may be the tail, and have grown since.
        while let Some(last) = self.segments.last()
            && !log.seal_before(last.end)?
        {
            self.segments.pop();
        }
        let mut has_removed = false;
        for mut run in union_of(self.segments) {
            // The running counts have picked these segments, and the status itself must agree.
            if !readers.have_finished(&run)? {
                continue;
            }
            if run.start <= log.first() {
                readers.preserve_ids(run.clone())?;
                while let Some(hole) = log.span(run.end).filter(|span| span.segment.is_hole()) {
                    run.end = hole.offsets.end;
                }
                log.manifest.advance(run.end, run.end, Vec::new())?;
                readers.delete_files()?;
            } else if may_leave_holes {
                make_hole(readers, run)?;
            } else {
                break;
            }
            has_removed = true;
        }
        Ok(has_removed)
    }
}

pub(super) fn make_hole(readers: &Readers, offsets: Range<Offset>) -> Result<()> {
    let Some(first) = readers.log.span(offsets.start) else { return Ok(()) };
    readers.preserve_ids(offsets.clone())?;
    let indexes = readers.begin_shrinking(&offsets)?;
    indexes.iter().try_for_each(|index| index.prepare(None))?;
    Rewrite::hole(&first, offsets.end).carry_out(&readers.log)?;
    readers.log.disk().sync_dir(readers.log.path())?;
    indexes.iter().try_for_each(|index| index.complete_hole())?;
    readers.log.manifest.delete_removed()
}

/// Returns whether any segment went.
pub(super) fn remove(
    maintenance: &mut Maintenance<'_>,
    mut removals: Vec<Removal>,
) -> Result<bool> {
    let topic = maintenance.topic;
    removals.retain(|removal| !removal.segments.is_empty());
    let indexes = Vec::from_iter(removals.iter().flat_map(|it| it.readers.indexes.clone()));
    // Release 0.1 would take a hole for damage.
    let may_leave_holes = topic.context.committer.format() == Format::Two;
    let removed = topic.context.pool.try_map(removals, move |it| it.carry_out(may_leave_holes));
    maintenance.notify(&indexes);
    let has_removed = removed?.contains(&true);
    // An earlier failure may have left files behind.
    topic.all_logs().iter().try_for_each(|log| log.manifest.delete_removed())?;
    Ok(has_removed)
}
