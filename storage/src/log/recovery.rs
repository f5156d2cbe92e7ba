//! Finds where a log ends, and makes that end durable before anything relies on it.

use std::path::Path;
use std::sync::Arc;

use super::layout::{Cursor, FIRST_POSITION, FileKind, Header, Watermark};
use super::scan::Scan;
use super::segment::{Content, Source};
use super::segment_file::SegmentFile;
use crate::context::Context;
use crate::disk::Access;
use crate::error::best_effort;
use crate::id::SegmentId;
use crate::{Error, Offset, Result};

/// How often a read-only open starts again because the owner changed the directory under it.
const MAX_SNAPSHOT_TRIES: usize = 100;

#[derive(Default)]
pub(super) struct Recovered {
    pub bases: Vec<Offset>,
    pub last_segment: SegmentId,
    pub end: Offset,
    /// Where the last segment's records end.
    pub end_position: usize,
    /// Whether appends may go on in the last segment. After an unclean end they may not: stale
    /// records could turn valid again, and stale status would claim the new messages.
    pub resumable: bool,
    pub first_examined: Offset,
    /// The bytes of the records from `first_examined` on.
    pub examined_bytes: u64,
}

pub(super) fn recover(context: &Context, dir: &Arc<Path>) -> Result<Recovered> {
    let list = || {
        let names = context.disk.list(dir)?;
        Ok::<_, Error>([FileKind::Named, FileKind::Pending].map(|kind| kind.bases(&names)))
    };
    let mut listing = list()?;
    for _ in 0..MAX_SNAPSHOT_TRIES {
        let recovered = recover_listed(context, dir, &listing[0], &listing[1]);
        if !context.read_only {
            return recovered;
        }
        // A listing taken during a rename can miss the file, or name one that is then gone.
        let fresh = list()?;
        let overtaken =
            listing[1].iter().any(|base| !fresh[1].contains(base)) && recovered.is_err();
        if !overtaken && fresh[0].starts_with(&listing[0]) {
            return recovered;
        }
        listing = fresh;
    }
    recover_listed(context, dir, &listing[0], &listing[1])
}

fn recover_listed(
    context: &Context,
    dir: &Arc<Path>,
    named: &[Offset],
    pending: &[Offset],
) -> Result<Recovered> {
    let mut log = Recovered::default();
    // A name vouches for all earlier segments, so only the last named one is looked at.
    if let Some((&last, earlier)) = named.split_last() {
        (log.bases, log.first_examined) = (earlier.to_vec(), last);
        Examined::open(context, dir, last, FileKind::Named)?.join(context, dir, &mut log)?;
    }
    for &base in pending {
        match Examined::open(context, dir, base, FileKind::Pending) {
            Ok(segment) if segment.continues(&log) => segment.join(context, dir, &mut log)?,
            // Its header, its first append or the end of its predecessor never reached the disk.
            Ok(_) | Err(Error::Damaged { .. }) if !context.read_only => {
                context.disk.remove(&FileKind::Pending.path(dir, base))?;
            }
            Ok(_) | Err(Error::Damaged { .. }) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(log)
}

/// A segment, and the longest run of whole batches in it.
struct Examined {
    file: SegmentFile,
    header: Header,
    end: Cursor,
    was_closed: bool,
}

impl Examined {
    fn open(context: &Context, dir: &Arc<Path>, base: Offset, kind: FileKind) -> Result<Self> {
        let access = if context.read_only { Access::Read } else { Access::Write };
        let file = context.disk.open(&kind.path(dir, base), access)?;
        let header = Header::read(&*file, base)?;
        let segment_file = SegmentFile::found(file.clone(), base, kind)?;
        let watermark = segment_file.watermark().filter(|mark| mark.end.offset > base);

        // Below the watermark a bad record is damage, for readers to report. Above, it is the end.
        let mut end = watermark.map_or(header.start(), |mark| mark.end);
        let mut scan =
            Scan::new(Content::new(dir, header, Source::Copied(file.clone()), None), end);
        while let Some((head, _)) = scan.next()? {
            if head.ends_batch() {
                end = scan.cursor;
            }
        }
        let size = file.size()?;
        if kind == FileKind::Named && end == header.start() {
            // Its name says that its first record was durable, so that one is damaged, not torn.
            end = Cursor { offset: base + 1, position: size.max(end.position) };
        }
        let was_closed = kind == FileKind::Named
            && watermark == Some(Watermark { end, closed: true })
            && size == end.position;
        Ok(Self { file: segment_file, header, end, was_closed })
    }

    fn continues(&self, log: &Recovered) -> bool {
        let Header { base, predecessor, .. } = self.header;
        base == log.end && predecessor == log.last_segment && self.end.offset > base
    }

    fn join(mut self, context: &Context, dir: &Path, log: &mut Recovered) -> Result<()> {
        if !self.was_closed && !context.read_only {
            // The page cache outlives a killed process: what was just read may not be on the disk.
            self.file.file.sync()?;
            self.file.name(&*context.disk, dir)?;
            best_effort(self.file.mark(Watermark { end: self.end, closed: false }));
            best_effort(self.file.trim(self.end));
            tracing::info!(log = %dir.display(), end = self.end.offset.0, "recovered a segment");
        }
        log.bases.push(self.header.base);
        log.last_segment = self.header.id;
        (log.end, log.end_position) = (self.end.offset, self.end.position);
        log.resumable = self.was_closed;
        log.examined_bytes += (self.end.position - FIRST_POSITION) as u64;
        Ok(())
    }
}
