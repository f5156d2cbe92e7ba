//! Finds where a log ends, and makes that end durable before anything relies on it.

use std::path::Path;
use std::sync::Arc;

use super::layout::{Cursor, FIRST_POSITION, FileKind, Header, Watermark, open_segment};
use super::scan::Scan;
use super::segment::{Content, Source};
use super::segment_file::SegmentFile;
use crate::context::Context;
use crate::disk::Access;
use crate::error::{best_effort, if_found};
use crate::id::SegmentId;
use crate::{Error, Offset, Result};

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
    let mut names = context.disk.list(dir)?;
    let last_named = FileKind::Named.bases(&names).pop();
    if context.read_only {
        // A listing can miss a file that the owner renames meanwhile. The next one will not.
        names.extend(context.disk.list(dir)?);
    }
    let (mut named, pending) = (FileKind::Named.bases(&names), FileKind::Pending.bases(&names));
    let newest = named.last().max(pending.last()).copied();

    let mut log = Recovered::default();
    // A name vouches for all earlier segments, so only the last named one is looked at.
    if let Some(last) = last_named {
        named.retain(|&base| base < last);
        (log.bases, log.first_examined) = (named, last);
        Examined::open(context, dir, last)?.join(context, dir, &mut log)?;
    }
    while Some(log.end) <= newest {
        match if_found(Examined::open(context, dir, log.end)) {
            Ok(Some(next)) if next.continues(&log) => next.join(context, dir, &mut log)?,
            // Its header, its first append or the end of its predecessor never reached the disk.
            Ok(_) | Err(Error::Damaged { .. }) => break,
            Err(error) => return Err(error),
        }
    }
    if !context.read_only {
        for &lost in pending.iter().filter(|base| log.bases.binary_search(base).is_err()) {
            context.disk.remove(&FileKind::Pending.path(dir, lost))?;
        }
    }
    Ok(log)
}

/// A segment, and the longest run of whole batches in it.
struct Examined {
    file: SegmentFile,
    header: Header,
    /// The bytes before this position are known to be on the disk.
    durable: usize,
    end: Cursor,
    was_closed: bool,
}

impl Examined {
    fn open(context: &Context, dir: &Arc<Path>, base: Offset) -> Result<Self> {
        let access = if context.read_only { Access::Read } else { Access::Write };
        let (file, kind) = open_segment(&*context.disk, dir, base, access)?;
        let header = Header::read(&*file, base)?;
        let segment_file = SegmentFile::found(file.clone(), base, kind)?;
        let watermark = segment_file.watermark().filter(|mark| mark.end.offset > base);

        // Below the watermark a bad record is damage, for readers to report. Above, it is the end.
        let mut end = watermark.map_or(header.start(), |mark| mark.end);
        let content = Content::new(dir, header, Source::Copied(context.disk.clone()), None);
        let mut scan = Scan::new(content, end);
        while let Some((head, _)) = scan.next()? {
            if head.ends_batch() {
                end = scan.cursor;
            }
        }
        let size = file.size()?;
        if kind == FileKind::Named && end == header.start() {
            // Its name says that its first append was durable, so that is damaged, not torn.
            end = Cursor { offset: scan.cursor.offset + 1, position: size.max(end.position) };
        }
        let closed = Watermark { end, closed_file: Some(file.identity()?) };
        let was_closed =
            kind == FileKind::Named && watermark == Some(closed) && size == end.position;
        let durable = watermark.map_or(0, |mark| mark.end.position);
        Ok(Self { file: segment_file, header, durable, end, was_closed })
    }

    fn continues(&self, log: &Recovered) -> bool {
        self.header.predecessor == log.last_segment && self.end.offset > self.header.base
    }

    fn join(mut self, context: &Context, dir: &Path, log: &mut Recovered) -> Result<()> {
        if !self.was_closed && !context.read_only {
            // The page cache outlives a killed process: what was just read may not be on the disk.
            match self.file.rewrite(self.durable..self.end.position) {
                // A full copy-on-write disk must still open, or it could never be drained.
                Ok(()) | Err(Error::DiskFull { .. }) => {}
                Err(error) => return Err(error),
            }
            self.file.file.sync()?;
            self.file.name(&*context.disk, dir)?;
            best_effort(self.file.mark(Watermark { end: self.end, closed_file: None }));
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
