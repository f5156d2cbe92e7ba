//! Finds where a log starts and ends, and makes that durable before anything relies on it.

use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;

use super::Home;
use super::examined::Examined;
use super::extent::{Extent, ExtentFile};
use super::layout::Cursor;
use super::losses::Losses;
use super::names::{FileKind, Listing, SegmentName};
use crate::context::Context;
use crate::disk::DRAFT_SUFFIX;
use crate::error::{beside_owner, best_effort, if_found};
use crate::id::SegmentId;
use crate::space::{Need, Quota};
use crate::{Error, Offset, QueueId, Result};

/// What recovery found, and did, in one log.
#[derive(Debug, Clone, Default)]
pub(crate) struct Findings {
    pub end: Offset,
    /// Records beyond the watermark that proved whole.
    pub salvaged: u64,
    pub torn: bool,
    pub discarded_segments: u64,
    pub damage: Vec<Error>,
}

pub(super) struct FoundSegment {
    pub name: SegmentName,
    /// Where its records end, at the most.
    pub end_position: usize,
    pub file_bytes: usize,
}

pub(super) struct Recovered {
    pub first: Offset,
    pub segments: Vec<FoundSegment>,
    /// Whether appends may go on in the last segment. After an unclean end they may not: stale
    /// records could turn valid again, and stale status would claim the new messages.
    pub resumable: bool,
    pub extent: ExtentFile,
    pub losses: Losses,
    pub findings: Findings,
}

pub(super) fn recover(home: &Home, dir: &Arc<Path>) -> Result<Recovered> {
    let context = &home.quota.context;
    let once = || context.reserve.draw(Need::Progress, || recover_once(home, dir));
    if context.read_only { beside_owner(once) } else { once() }
}

fn recover_once(Home { quota, queue, .. }: &Home, dir: &Arc<Path>) -> Result<Recovered> {
    let context = &*quota.context;
    let list = if context.read_only { Listing::beside_owner } else { Listing::read };
    let listing = match list(&*context.disk, dir) {
        Err(error) if context.read_only && error.is_io(ErrorKind::NotFound) => Listing::default(),
        listing => listing?,
    };
    let mut log = Recovered::start(context, dir, *queue, &listing)?;
    // Offsets below this have been durable, or been called lost: none may be given out again.
    let known_end = listing.extent.unwrap_or_default().end.max(log.losses.highest_end());

    // A name vouches for all earlier segments, so only the last named one is looked at.
    let named = FileKind::Named.among(&listing.entries);
    let last_named = listing.last_named.filter(|last| last.base >= log.first);
    if let Some(last) = last_named {
        for &name in named.iter().filter(|name| (log.first..last.base).contains(&name.base)) {
            let size = if_found(context.disk.size(&name.path(dir, FileKind::Named)))?;
            let file_bytes = size.flatten().unwrap_or(0) as usize;
            log.segments.push(FoundSegment { name, end_position: file_bytes, file_bytes });
        }
        log.segments.dedup_by_key(|found| found.name.base);
    }
    let mut last = last_named.map(|last| Examined::open(context, dir, last)).transpose()?;
    let mut later = [named, FileKind::Pending.among(&listing.entries)].concat();
    later.sort_unstable();
    for name in later {
        let end = last.as_ref().map_or(log.first, |last| last.end.offset);
        if name.base != end && name.base != end.max(known_end) {
            continue;
        }
        // Else its header, its first append or the end of its predecessor never reached the disk.
        let next = Examined::open(context, dir, name)?;
        if next.continues(last.as_ref()) {
            last.replace(next).map_or(Ok(()), |last| log.join(quota, dir, last, name.base))?;
        }
    }
    last.map_or(Ok(()), |last| log.join(quota, dir, last, known_end))?;
    log.cover_missing_start(dir, known_end);
    if !context.read_only {
        log.remove_leftovers(context, dir, &listing.entries)?;
    }
    Ok(log)
}

impl Recovered {
    fn start(context: &Context, dir: &Path, queue: QueueId, listing: &Listing) -> Result<Self> {
        let mut findings = Findings::default();
        let losses = match if_found(Losses::load(&*context.disk, dir, queue)) {
            Ok(None) => Losses::default(),
            Ok(Some(losses)) => {
                // Groups are about to pass these offsets, and a kill may have left this unsynced.
                if !context.read_only {
                    context.disk.sync_dir(dir)?;
                }
                losses
            }
            Err(damage @ Error::Damaged { .. }) => {
                findings.damage.push(damage);
                Losses::default()
            }
            Err(error) => return Err(error),
        };
        // A drop is complete once it is recorded, even if a crash kept its segments.
        let first = listing.extent.unwrap_or_default().first.max(losses.dropped_end());
        findings.end = first;
        let extent = ExtentFile::found(listing.extent);
        Ok(Self { first, segments: Vec::new(), resumable: false, extent, losses, findings })
    }

    /// Adds a segment that is known to have reached `known_end`.
    fn join(
        &mut self,
        quota: &Quota,
        dir: &Path,
        mut segment: Examined,
        known_end: Offset,
    ) -> Result<()> {
        let name = segment.name;
        if segment.end.offset < known_end {
            self.report_missing(name, dir, segment.end.offset, known_end);
            segment.extend_over_damage(known_end);
        }
        if !quota.context.read_only {
            segment.make_durable(quota, dir)?;
        }
        let Examined { end: Cursor { offset, position }, file_bytes, .. } = segment;
        self.segments.push(FoundSegment { name, end_position: position, file_bytes });
        self.resumable = segment.was_closed;
        self.findings.end = offset;
        self.findings.salvaged += segment.salvaged;
        self.findings.torn |= segment.is_torn;
        Ok(())
    }

    /// Stands a segment with no file in for offsets that have none, so that they read as damage.
    fn cover_missing_start(&mut self, dir: &Path, known_end: Offset) {
        self.findings.end = self.findings.end.max(known_end);
        let start = self.segments.first().map_or(self.findings.end, |found| found.name.base);
        if self.first < start {
            let name = SegmentName { base: self.first, id: SegmentId(0) };
            self.report_missing(name, dir, self.first, start);
            self.segments.insert(0, FoundSegment { name, end_position: 0, file_bytes: 0 });
        }
    }

    fn report_missing(&mut self, name: SegmentName, dir: &Path, start: Offset, end: Offset) {
        let (path, repaired) =
            (name.path(dir, FileKind::Named), self.losses.gaps(super::WHOLE_LOG));
        let missing = start..end;
        let damage = repaired
            .gaps(&missing)
            .map(|offsets| Error::DamagedRecords { path: path.clone(), offsets });
        self.findings.damage.extend(damage);
    }

    /// Removes what a crash left behind: lost segments, reclaimed ones, and drafts.
    fn remove_leftovers(
        &mut self,
        context: &Context,
        dir: &Path,
        entries: &[String],
    ) -> Result<()> {
        let disk = &*context.disk;
        let is_gone = |name: &SegmentName| {
            self.segments.binary_search_by_key(name, |found| found.name).is_err()
        };
        let mut leftovers: Vec<_> = entries
            .iter()
            .filter(|entry| entry.ends_with(DRAFT_SUFFIX))
            .map(|entry| dir.join(entry))
            .collect();
        for kind in [FileKind::Named, FileKind::Pending, FileKind::Index] {
            for name in kind.among(entries).into_iter().filter(is_gone) {
                if kind != FileKind::Named || name.base < self.first {
                    leftovers.push(name.path(dir, kind));
                }
                self.findings.discarded_segments += u64::from(kind == FileKind::Pending);
            }
        }
        if !leftovers.is_empty() {
            self.extent.save_first(disk, dir, self.first)?;
            leftovers.iter().try_for_each(|path| disk.remove(path))?;
            // A lost segment must not come back to rival the one that takes its place.
            disk.sync_dir(dir)?;
        }
        best_effort(self.extent.raise(
            disk,
            dir,
            Extent { first: self.first, end: self.findings.end },
        ));
        Ok(())
    }
}
