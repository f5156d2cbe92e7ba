//! Where a replay writes.

use std::sync::Arc;

use crate::fs::{Disk, File};
use crate::space::{Priority, Reserve};
use crate::types::{Error, Result};

#[derive(Clone)]
pub(super) struct Target {
    pub disk: Arc<dyn Disk>,
    /// An overlay needs no room, and so has none.
    pub reserve: Option<Arc<Reserve>>,
}

impl Target {
    pub fn is_overlay(&self) -> bool {
        self.reserve.is_none()
    }

    /// Runs `work` again, with room from the reserve, for as long as it meets a full disk.
    pub fn with_room<T>(&self, mut work: impl FnMut() -> Result<T>) -> Result<T> {
        match &self.reserve {
            Some(reserve) => reserve.draw(Priority::Progress, work),
            None => work(),
        }
    }

    /// Writes even bytes that the file seems to have, since a failed sync leaves some in the cache
    /// alone. A full copy-on-write disk must do without that, or it could never be drained.
    pub fn write(&self, file: &dyn File, position: usize, bytes: &[u8]) -> Result<()> {
        self.with_room(|| match file.write(position, bytes) {
            Err(Error::DiskFull { .. }) if file.read(position, bytes.len())? == bytes => Ok(()),
            written => written,
        })
    }
}
