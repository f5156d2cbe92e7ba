//! A segment's files: their names, and what comes before the records.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::block::Magic;
use crate::disk::{Access, Disk, File, SECTOR_BYTES};
use crate::error::if_found;
use crate::id::SegmentId;
use crate::slots::SlotValue;
use crate::{Error, Offset, Result};

const MAGIC: Magic = Magic(b"ferrylog");
pub(super) const WATERMARK_POSITION: usize = SECTOR_BYTES;
/// Records start on a page of their own, so writing the watermark never disturbs them.
pub(super) const FIRST_POSITION: usize = 4096;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum FileKind {
    /// A segment whose header, first append and predecessors are all durable.
    Named,
    /// A segment not yet known to be so. Power loss may leave any part of it.
    Pending,
    Index,
}

impl FileKind {
    fn extension(self) -> &'static str {
        match self {
            Self::Named => "log",
            Self::Pending => "new",
            Self::Index => "idx",
        }
    }

    pub fn path(self, dir: &Path, base: Offset) -> PathBuf {
        dir.join(format!("{:020}.{}", base.0, self.extension()))
    }

    /// The first offsets of the files of this kind among `names`, in order.
    pub fn bases(self, names: &[String]) -> Vec<Offset> {
        let base = |name: &String| {
            let digits = name.strip_suffix(self.extension())?.strip_suffix('.')?;
            let is_ours = digits.len() == 20 && digits.bytes().all(|byte| byte.is_ascii_digit());
            digits.parse().ok().filter(|_| is_ours).map(Offset)
        };
        let mut bases: Vec<Offset> = names.iter().filter_map(base).collect();
        bases.sort_unstable();
        bases.dedup();
        bases
    }
}

/// Opens the segment that starts at `base`, whichever kind it is.
pub(super) fn open_segment(
    disk: &dyn Disk,
    dir: &Path,
    base: Offset,
    access: Access,
) -> Result<(Arc<dyn File>, FileKind)> {
    let open = |kind: FileKind| disk.open(&kind.path(dir, base), access).map(|file| (file, kind));
    // A pending segment may be given its name between any two of these tries.
    for kind in [FileKind::Named, FileKind::Pending] {
        if let Some(found) = if_found(open(kind))? {
            return Ok(found);
        }
    }
    open(FileKind::Named)
}

/// A record's offset, and its byte position in its segment.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Cursor {
    pub offset: Offset,
    pub position: usize,
}

impl Cursor {
    /// The cursor after a record of `len` bytes here.
    #[inline]
    pub fn after(self, len: usize) -> Self {
        Self { offset: self.offset + 1, position: self.position + len }
    }
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Header {
    pub id: SegmentId,
    /// The first offset here, which is where the predecessor ends.
    pub base: Offset,
    /// Zero for a log's first segment.
    pub predecessor: SegmentId,
}

impl Header {
    pub fn start(self) -> Cursor {
        Cursor { offset: self.base, position: FIRST_POSITION }
    }

    pub fn write(self, file: &dyn File) -> Result<()> {
        file.write(0, &MAGIC.encode(&[self.id.0, self.base.0, self.predecessor.0]))
    }

    /// Reads the header of a file whose name says that it starts at `base`.
    pub fn read(file: &dyn File, base: Offset) -> Result<Self> {
        let path = file.path();
        let [id, found, predecessor] = MAGIC.decode_array(&file.read(0, SECTOR_BYTES)?, &path)?;
        if found != base.0 {
            return Err(Error::damaged(
                &path,
                format!("its header says it starts at offset {found}"),
            ));
        }
        Ok(Self { id: SegmentId(id), base, predecessor: SegmentId(predecessor) })
    }
}

/// How far a segment is known to be durable. It is written after the sync that it describes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Watermark {
    pub end: Cursor,
    /// The identity of the file when it was closed. Nothing was ever written to that file beyond
    /// `end`, so writing may go on there. In a copy it may not: its status files could be newer.
    pub closed_file: Option<u64>,
}

impl Watermark {
    pub fn encode(self) -> SlotValue {
        [self.end.offset.0, self.end.position as u64, self.closed_file.unwrap_or(0)]
    }

    pub fn decode([offset, position, closed]: SlotValue) -> Option<Self> {
        let position = usize::try_from(u32::try_from(position).ok()?).ok()?;
        let end = Cursor { offset: Offset(offset), position };
        (position >= FIRST_POSITION)
            .then_some(Self { end, closed_file: (closed != 0).then_some(closed) })
    }
}
