//! Replays what the journal has of logs.

use std::mem;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;

use super::target::Target;
use crate::format::{
    Cursor, DEAD_DIR, Extent, FileKind, Header, SegmentName, Slots, TopicDir, WATERMARK_POSITION,
    Watermark, names_in,
};
use crate::fs::{Access, MapBudget};
use crate::segment::{ScannedSegment, SegmentDir};
use crate::types::{Offset, Result, SegmentId, best_effort, if_found};

/// A replay writes about this much at once.
const RUN_BYTES: usize = 1 << 20;

/// Restores one segment. Each frame gives an end, and the bytes that come just before it.
/// The next segment that the journal has starts at `next`.
pub(super) fn replay_records(
    target: &Target,
    dir: &Path,
    name: SegmentName,
    frames: &[(Cursor, Bytes)],
    next: Option<Offset>,
) -> Result<()> {
    let (disk, path) = (&*target.disk, name.path(dir, FileKind::Named));
    let (file, kind) = match if_found(name.open(disk, dir, Access::Write))? {
        Some(found) => found,
        // The log's new start is durable before any segment is removed.
        None if Extent::beside_owner(disk, dir)?.is_some_and(|it| name.base < it.first) => {
            return Ok(());
        }
        None => (target.with_room(|| disk.create(&path))?, FileKind::Named),
    };

    let (mut start, mut run) = (0, Vec::new());
    for (end, bytes) in frames {
        // A commit whose write failed may be there, and then the next has some of the same bytes.
        let fresh = end.position.saturating_sub(start + run.len()).min(bytes.len());
        if fresh > 0 && (end.position - fresh != start + run.len() || run.len() >= RUN_BYTES) {
            target.write(&*file, start, &mem::take(&mut run))?;
            start = end.position - fresh;
        }
        run.extend_from_slice(&bytes[bytes.len() - fresh..]);
    }
    target.write(&*file, start, &run)?;

    // Only a pending segment needs to know its predecessor.
    if Header::read(&*file, name)?.is_none() {
        let header = Header { name, predecessor: SegmentId(0) };
        target.with_room(|| header.write(&*file))?;
    }
    let mut slots = Slots::read(&*file, WATERMARK_POSITION)?;
    let marked = slots.value().and_then(Watermark::decode).map(|mark| mark.end.offset);
    let end = frames.iter().map(|&(end, _)| end).max_by_key(|end| end.offset);
    if let Some(end) = end.filter(|end| Some(end.offset) > marked) {
        let mark = Watermark { end, closed_file: None }.encode();
        match target.is_overlay() {
            // The other slot shows through, so a watermark that the owner writes later prevails.
            true => slots.write(&*file, mark)?,
            false => target.with_room(|| slots.write_both(&*file, mark))?,
        }
    }
    if !target.is_overlay() {
        file.rewrite(0..WATERMARK_POSITION + Slots::BYTES)?;
    }
    if let Some(end) = end.filter(|end| Some(end.offset) == next) {
        best_effort(file.truncate(end.position));
    }
    file.sync()?;
    if kind == FileKind::Pending {
        target.with_room(|| file.rename(&path))?;
    }
    Ok(())
}

/// Has every whole append of a transaction count as committed. A commit that is lost to damage may
/// have spoken of any log, and it is far likelier that there was one than that there was none.
pub(super) fn commit_all_transactions(target: &Target, topics: &Path) -> Result<()> {
    let disk = &*target.disk;
    for topic in names_in(disk, topics)?.iter().map(|name| TopicDir::new(topics, name)) {
        let Some(stored) = topic.describe(disk)? else { continue };
        let groups = topic.group_names(disk)?;
        for queue in stored.options.queue_ids() {
            let letters = groups.iter().map(|group| topic.ledger(group, queue).join(DEAD_DIR));
            letters.chain([topic.queue(queue)]).try_for_each(|dir| commit_in_log(target, &dir))?;
        }
    }
    Ok(())
}

fn commit_in_log(target: &Target, dir: &Path) -> Result<()> {
    let entries = if_found(target.disk.list(dir))?.unwrap_or_default();
    let mappings = Arc::new(MapBudget::new(0));
    let dir = SegmentDir { disk: target.disk.clone(), mappings, path: dir.into() };
    let last = FileKind::Named.among(&entries).pop();
    last.into_iter().chain(FileKind::Pending.among(&entries)).try_for_each(|name| {
        let scan = || ScannedSegment::open(&dir, name, Access::Write, (Offset::ALL.end, None));
        target.with_room(|| scan()?.commit_transactions())
    })
}
