//! The directory of a log, with all that it takes to open the segments in it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::format::{FileKind, SegmentName};
use crate::fs::{Access, Disk, File, MapBudget};
use crate::types::Result;

pub(crate) struct SegmentDir {
    pub disk: Arc<dyn Disk>,
    pub mappings: Arc<MapBudget>,
    pub path: Arc<Path>,
}

impl SegmentDir {
    pub fn file(&self, name: SegmentName, kind: FileKind) -> PathBuf {
        name.path(&self.path, kind)
    }

    pub fn open(&self, name: SegmentName, access: Access) -> Result<(Arc<dyn File>, FileKind)> {
        name.open(&*self.disk, &self.path, access)
    }
}
