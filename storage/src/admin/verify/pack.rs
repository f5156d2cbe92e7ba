//! Checks every byte of a pack. A repair writes a damaged one anew, so none has a gap to excuse.

use std::ops::Range;
use std::path::Path;

use crate::format::{BLOCK_BYTES, Cursor, Directory, FIRST_POSITION, Pack};
use crate::fs::File;
use crate::segment::{Blocks, Scan, Span};
use crate::types::{Damage, Remedy, Result, Verification};

pub(super) fn verify_pack(span: &Span, pack: Pack) -> Result<Verification> {
    let (file, mut found) = (span.segment.open_file()?, Verification::default());
    let (path, size) = (file.path(), file.size()?);
    found.count_file(size);
    let read = |range: Range<usize>| file.read(range.start, range.len());
    let blocks = if pack.is_compressed { Blocks::open((pack, &path, size), read)? } else { None };
    let directory = blocks.as_ref().map(Blocks::directory);
    // Where in the file the records at these positions are.
    let place = |Range { start, end }: Range<usize>| match directory {
        Some(it) => it.place(start / BLOCK_BYTES).start..it.place((end - 1) / BLOCK_BYTES).end,
        None if pack.is_compressed => 0..size,
        None => start - FIRST_POSITION..end - FIRST_POSITION,
    };

    let mut scan = Scan::new(span.segment.open()?, Cursor::start_of(pack.name));
    while scan.pass_removed()? < span.offsets.end {
        let expected = scan.cursor;
        let next = scan.next_readable(span.offsets.end)?;
        let end = Cursor { offset: span.offsets.end, position: pack.end_position() };
        let reached = next.unwrap_or(end);
        if reached.offset > expected.offset {
            let bytes = place(expected.position..reached.position.max(expected.position + 1));
            let bytes = bytes.start.min(size)..bytes.end.min(size);
            let damage = Damage::of_records(&path, bytes, expected.offset..reached.offset);
            found.damage.push(damage.with_remedy(Remedy::Rewrite));
        }
        if next.is_none() {
            break;
        }
        found.records += 1;
    }
    if found.damage.is_empty() {
        found.damage = verify_frame(&*file, &path, pack, directory)?;
    }
    Ok(found)
}

/// Checks all that the file has besides its records.
fn verify_frame(
    file: &dyn File,
    path: &Path,
    pack: Pack,
    directory: Option<&Directory>,
) -> Result<Vec<Damage>> {
    let (size, mut end, mut found) = (file.size()?, pack.bytes, Vec::new());
    let mut note = |bytes: Range<usize>, what| {
        found.push(Damage::new(
            path,
            bytes.start.min(size)..bytes.end.min(size),
            what,
            Remedy::Rewrite,
        ));
    };
    if let Some(directory) = directory {
        let intact = directory.encode();
        for start in [0, directory.end()] {
            end = start + intact.len();
            if file.read(start, intact.len())? != intact {
                note(start..end, "one of the two directories of its blocks fails its checksum");
            }
        }
    }
    if size > end {
        note(end..size, "bytes follow its end");
    }
    Ok(found)
}
