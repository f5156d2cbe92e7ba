//! Checks every byte of a log, and makes the indexes that it lacks.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use super::Log;
use super::index::{Index, STRIDE_BYTES};
use super::layout::{Cursor, FIRST_POSITION, Header};
use super::losses::{Losses, WHOLE_LOG};
use super::names::FileKind;
use super::scan::Scan;
use super::segment::Segment;
use crate::damage::{Remedy, Verification};
use crate::disk::{Access, COPY_BYTES, File};
use crate::error::{if_found, if_intact};
use crate::id::SegmentId;
use crate::{Damage, Offset, Result};

impl Log {
    /// Call this on a snapshot.
    pub fn inspect(&self, found: &mut Verification) -> Result<()> {
        let disk = &*self.context.disk;
        let losses = Losses::load(disk, &self.dir, self.home.queue);
        self.inspect_file(
            &Losses::path(&self.dir),
            losses,
            "the record of earlier losses fails its checksum",
            found,
        )?;
        let mut predecessor = SegmentId(0);
        for (segment, end) in self.segments_with_ends() {
            let mut part = Verification::default();
            if if_found(self.inspect_segment(&segment, predecessor, end, &mut part))?.is_none() {
                part = Verification::default();
                let path = segment.name.path(&self.dir, FileKind::Named);
                self.report_records(&path, 0..0, segment.name.base..end, &mut part);
            }
            self.context.count_progress(part.bytes);
            // The owner may have reclaimed it meanwhile.
            self.follow_owner()?;
            if end > self.first() {
                found.absorb(part);
            }
            predecessor = segment.name.id;
        }
        Ok(())
    }

    /// Each segment, and where its records end.
    pub(super) fn segments_with_ends(&self) -> Vec<(Arc<Segment>, Offset)> {
        std::iter::successors(self.readable_segment(self.first()), |(_, end)| {
            self.readable_segment(*end)
        })
        .collect()
    }

    fn inspect_file<T>(
        &self,
        path: &Path,
        loaded: Result<T>,
        what: &'static str,
        found: &mut Verification,
    ) -> Result<()> {
        if let Some(intact) = if_found(if_intact(loaded))? {
            let size = self.context.disk.tree_bytes(path)?;
            found.count_file(size as usize);
            found.damage.extend(intact.is_none().then(|| Damage::of_file(path, size, what)));
        }
        Ok(())
    }

    fn inspect_segment(
        &self,
        segment: &Segment,
        predecessor: SegmentId,
        end: Offset,
        found: &mut Verification,
    ) -> Result<()> {
        let (disk, name) = (&*self.context.disk, segment.name);
        let (file, _) = name.open(disk, &self.dir, Access::Read)?;
        let (path, size) = (file.path(), file.size()?);
        found.count_file(size);
        let page = file.read(0, FIRST_POSITION)?;
        if !Header::is_intact_page(&page, name, &path)? {
            let page = Header { name, predecessor }.page(segment.end(end));
            found.damage.push(Damage::new(
                &path,
                0..FIRST_POSITION,
                "the header fails its check",
                Remedy::Overwrite(page),
            ));
        }

        let mut scan =
            Scan::new(segment.content(&self.context, &self.dir)?, Cursor::start_of(name));
        let mut expected = scan.cursor;
        while expected.offset < end {
            let next = scan.next_readable(end)?;
            let reached = next.unwrap_or(Cursor { offset: end, position: size });
            if reached.offset > expected.offset {
                self.inspect_gap(&*file, expected..reached, found)?;
            }
            found.records += u64::from(next.is_some());
            expected = if next.is_some() { scan.cursor } else { reached };
        }

        let index = name.path(&self.dir, FileKind::Index);
        self.inspect_file(
            &index,
            Index::load(disk, name, &index),
            "the index fails its checksum",
            found,
        )
    }

    fn inspect_gap(
        &self,
        file: &dyn File,
        gap: Range<Cursor>,
        found: &mut Verification,
    ) -> Result<()> {
        let (path, bytes) =
            (file.path(), gap.start.position..gap.end.position.max(gap.start.position));
        if self.report_records(&path, bytes.clone(), gap.start.offset..gap.end.offset, found) {
            return Ok(());
        }
        for position in bytes.clone().step_by(COPY_BYTES) {
            if file
                .read(position, COPY_BYTES.min(bytes.end - position))?
                .iter()
                .any(|&byte| byte != 0)
            {
                found.damage.push(Damage::new(
                    &path,
                    bytes,
                    "a gap that a repair left is not empty",
                    Remedy::Zero,
                ));
                break;
            }
        }
        Ok(())
    }

    /// Reports the offsets that no repair has dealt with, and returns whether there are any.
    fn report_records(
        &self,
        path: &Path,
        bytes: Range<usize>,
        offsets: Range<Offset>,
        found: &mut Verification,
    ) -> bool {
        let (repaired, before) = (self.losses().gaps(WHOLE_LOG), found.damage.len());
        found.damage.extend(
            repaired.gaps(&offsets).map(|offsets| Damage::of_records(path, bytes.clone(), offsets)),
        );
        found.damage.len() > before
    }

    /// Saves an index for each segment that is long enough to want one, and has none.
    pub fn rebuild_indexes(&self) -> Result<()> {
        let disk = &*self.context.disk;
        for (segment, end) in self.segments_with_ends() {
            let path = segment.name.path(&self.dir, FileKind::Index);
            if segment.record_bytes() >= STRIDE_BYTES as u64
                && if_found(disk.size(&path))?.is_none()
            {
                segment.content(&self.context, &self.dir)?.save_index(disk, end)?;
            }
        }
        Ok(())
    }
}
