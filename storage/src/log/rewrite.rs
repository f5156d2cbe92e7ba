//! Rewriting a sealed segment into a pack: with fewer records, compressed, or both.
//!
//! 1. The records that are to stay are read and measured. Damage among them ends the rewrite, so
//!    that no rewrite makes damage pass for removal.
//! 2. The pack is written under a draft's name, synced and renamed. **From the rename on it counts.**
//! 3. The log's readers turn to it. One that is in the old file keeps that for as long as it stays.
//! 4. The directory is synced, and only then are the old files [deleted](super::manifest).
//!
//! So a crash leaves a draft, which recovery removes, or both files, of which it takes the pack that
//! has come furthest. A segment with nothing to keep becomes a hole, an empty file that is just
//! created, and that takes in the holes beside it.

use std::ops::Range;

use super::owned::Log;
use super::read::ReadHead;
use super::view::LogView;
use crate::format::{Pack, Record, STRIDE_BYTES};
use crate::segment::{PackWriter, Span};
use crate::space::Priority;
use crate::types::{Error, Offset, Result, best_effort};

/// A rewrite that has been measured.
pub(crate) struct Rewrite {
    pub pack: Pack,
    /// These offsets stay, in order, as far as they have records.
    kept: Vec<Range<Offset>>,
}

impl Rewrite {
    /// `span` takes no more records, unless this is only to learn how much would stay.
    pub fn measure(
        log: &LogView,
        span: &Span,
        kept: Vec<Range<Offset>>,
        compresses: bool,
    ) -> Result<Self> {
        let mut pack = Pack::hole(span.name(), span.offsets.end);
        each_record(log, &kept, |record| {
            (pack.records, pack.bytes) =
                (pack.records + 1, pack.bytes + record.stored_bytes().len());
            Ok(())
        })?;
        Ok(Self { pack: Pack { is_compressed: compresses && !pack.is_hole(), ..pack }, kept })
    }

    /// Makes the rewrite of a row of whole segments that keeps nothing.
    pub fn hole(first: &Span, end: Offset) -> Self {
        Self { pack: Pack::hole(first.name(), end), kept: Vec::new() }
    }

    /// Takes steps 2 and 3. The caller holds the topic's maintenance, and has sealed the segment.
    pub fn carry_out(&self, log: &Log) -> Result<()> {
        let (disk, reserve) = (log.disk(), log.manifest.reserve());
        let pack = if self.pack.is_hole() { widened(log, self.pack) } else { self.pack };
        let path = pack.path(log.path());
        let write = || {
            disk.swap_in_with(&path, |file| {
                let mut writer = PackWriter::new(pack, file);
                each_record(log, &self.kept, |record| writer.add(record.stored_bytes()))?;
                writer.finish()
            })
        };
        let written = match pack.is_thinned() {
            _ if pack.is_hole() => reserve.draw(Priority::Removal, || disk.create(&path).map(drop)),
            true => reserve.draw(Priority::Freeing, write),
            false => write(),
        };
        // A call that fails may yet have given the file its name, which the next run would go by.
        if written.is_err() && !log.packs().contains(&pack) {
            best_effort(disk.remove(&path).and_then(|()| disk.sync_dir(log.path())));
        }
        written?;
        let segment = log.manifest.adopt(pack);
        if pack.bytes >= STRIDE_BYTES {
            best_effort(segment.open().and_then(|open| open.save_index(pack.end, 0)));
            segment.close_once_idle();
        }
        Ok(())
    }
}

/// Returns one hole for this one and those beside it.
fn widened(log: &LogView, hole: Pack) -> Pack {
    let hole_at = |span: Option<Span>| span?.segment.pack.filter(|pack| pack.is_hole());
    let name = hole_at(log.span_before(hole.name.base)).unwrap_or(hole).name;
    Pack::hole(name, hole_at(log.span(hole.end)).unwrap_or(hole).end)
}

fn each_record(
    log: &LogView,
    runs: &[Range<Offset>],
    mut visit: impl FnMut(&Record) -> Result<()>,
) -> Result<()> {
    let mut head = ReadHead::new(Offset(0));
    for run in runs {
        head.next = run.start;
        while head.next < run.end {
            match head.read_ref(log) {
                Ok(Some(record)) if record.offset() < run.end => visit(record)?,
                Ok(_) => break,
                Err(Error::Removed { .. }) => {}
                Err(Error::DamagedRecords { offsets, .. }) if offsets.start >= run.end => break,
                Err(error) => return Err(error),
            }
        }
    }
    Ok(())
}
