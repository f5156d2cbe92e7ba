//! Checks every byte of a log.

use std::ops::Range;
use std::path::Path;

use super::pack::verify_pack;
use crate::engine::StoreDir;
use crate::format::{
    Cursor, FIRST_POSITION, FileKind, Header, IdTable, Index, Losses, TableKind, WHOLE_LOG,
};
use crate::fs::{Access, COPY_BYTES, Disk, File};
use crate::log::LogView;
use crate::segment::{Scan, Span};
use crate::types::{Damage, Offset, Remedy, Result, SegmentId, Verification, if_found, if_intact};

pub(super) fn verify_log(log: &LogView, store: &StoreDir) -> Result<Verification> {
    let losses = Losses::load(&**log.disk(), log.path(), log.queue);
    let what = "the record of earlier losses fails its checksum";
    let mut found = verify_file(&**log.disk(), &Losses::path(log.path()), losses, what)?;
    let mut predecessor = SegmentId(0);
    let mut next = log.first();
    while let Some(span) = log.spans_in(next..Offset::ALL.end).next() {
        let checked = match span.segment.pack {
            Some(pack) => verify_pack(&span, pack),
            None => verify_segment(log, &span, predecessor),
        };
        let mut part = if_found(checked)?.unwrap_or_else(|| {
            let damage = lost_in(log, &span.segment.path(), 0..0, span.offsets.clone());
            Verification { damage, ..Verification::default() }
        });
        let (index, what) = (span.segment.index_path(), "the index fails its checksum");
        let loaded = Index::load(&**log.disk(), span.name(), &index, span.segment.is_thinned());
        part.absorb(verify_file(&**log.disk(), &index, loaded, what)?);
        store.count_progress(part.bytes);
        // The owner may have removed or rewritten it meanwhile.
        if !part.damage.is_empty() {
            log.follow_owner()?;
        }
        if !span.segment.is_gone() {
            found.absorb(part);
            (next, predecessor) = (span.offsets.end, span.name().id);
        }
    }
    found.absorb(verify_tables(log)?);
    Ok(found)
}

fn verify_tables(log: &LogView) -> Result<Verification> {
    let (disk, dir) = (&**log.disk(), log.path());
    let entries = if_found(disk.list(dir))?.unwrap_or_default();
    let mut found = Verification::default();
    for &kind in TableKind::ALL {
        for name in FileKind::Table(kind).among(&entries) {
            let path = log.dir().file(name, FileKind::Table(kind));
            let checked = log.dir().table(name, kind).and_then(|table| table.verify());
            found.absorb(verify_file(disk, &path, checked, "the table fails its checksum")?);
        }
    }
    for offsets in if_found(IdTable::list(disk, dir))?.unwrap_or_default() {
        let checked = IdTable::open(disk, dir, &offsets, Access::Read).and_then(|it| it.verify());
        let what =
            "the table fails its checksum, which costs the dedup ids of messages that are gone";
        found.absorb(verify_file(disk, &IdTable::path(dir, &offsets), checked, what)?);
    }
    Ok(found)
}

fn verify_segment(log: &LogView, span: &Span, predecessor: SegmentId) -> Result<Verification> {
    let (name, end, mut found) = (span.name(), span.offsets.end, Verification::default());
    let (file, _) = log.dir().open(name, Access::Read)?;
    let (path, size) = (file.path(), file.size()?);
    found.count_file(size);
    if !Header::is_intact_page(&file.read(0, FIRST_POSITION)?, name, &path)? {
        let remedy = Remedy::Overwrite(Header { name, predecessor }.page(span.end()));
        let what = "the header fails its check";
        found.damage.push(Damage::new(&path, 0..FIRST_POSITION, what, remedy));
    }
    let mut scan = Scan::new(span.segment.open()?, Cursor::start_of(name));
    let mut expected = scan.cursor;
    while expected.offset < end {
        let next = scan.next_readable(end)?;
        let reached = next.unwrap_or(Cursor { offset: end, position: size });
        if reached.offset > expected.offset {
            found.damage.extend(verify_gap(log, &*file, expected..reached)?);
        }
        found.records += u64::from(next.is_some());
        expected = if next.is_some() { scan.cursor } else { reached };
    }
    Ok(found)
}

/// Judges a file of metadata that need not exist by how loading it has gone.
pub(super) fn verify_file<T>(
    disk: &dyn Disk,
    path: &Path,
    loaded: Result<T>,
    what: &'static str,
) -> Result<Verification> {
    let mut found = Verification::default();
    if let Some(intact) = if_found(if_intact(loaded))? {
        found.note_file(path, disk.tree_bytes(path)?, intact.is_none().then_some(what));
    }
    Ok(found)
}

/// A gap between records is damage, unless a repair has recorded it and left it empty.
fn verify_gap(log: &LogView, file: &dyn File, gap: Range<Cursor>) -> Result<Vec<Damage>> {
    let (path, bytes) = (file.path(), gap.start.position..gap.end.position.max(gap.start.position));
    let lost = lost_in(log, &path, bytes.clone(), gap.start.offset..gap.end.offset);
    for position in bytes.clone().step_by(COPY_BYTES).take_while(|_| lost.is_empty()) {
        let read = file.read(position, COPY_BYTES.min(bytes.end - position))?;
        if read.iter().any(|&byte| byte != 0) {
            let what = "a gap that a repair left is not empty";
            return Ok(vec![Damage::new(&path, bytes, what, Remedy::Zero)]);
        }
    }
    Ok(lost)
}

/// The damage at those of these offsets that no repair has dealt with.
fn lost_in(log: &LogView, path: &Path, bytes: Range<usize>, offsets: Range<Offset>) -> Vec<Damage> {
    let damage = |offsets| Damage::of_records(path, bytes.clone(), offsets);
    log.losses().gaps(WHOLE_LOG).gaps(&offsets).map(damage).collect()
}
