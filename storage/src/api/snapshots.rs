//! Opens a store read-only again and again, for a process that follows it.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::store::Store;
use crate::engine::{Engine, Follower, StoreDir, StoreOptions};
use crate::format::PartName;
use crate::types::Result;

/// Each opening after the first reads only what is new in the journal.
pub struct Snapshots {
    path: PathBuf,
    options: StoreOptions,
    follower: Option<Follower>,
}

impl Snapshots {
    /// Prepares to open the store at `path`, read-only whatever `options` say.
    pub fn new(path: &Path, options: StoreOptions) -> Self {
        Self { path: path.to_owned(), options: options.read_only(true), follower: None }
    }

    /// Opens the store as it is now, with the errors of [`StoreOptions::open`].
    pub fn open(&mut self) -> Result<Store> {
        let (dir, _) = StoreDir::enter(&self.path, &self.options)?;
        Ok(Store(Arc::new(Engine::open_read_only(dir, &mut self.follower, &self.options)?)))
    }

    /// Whether a transaction may have been committed to `topic` since the last opening or call. Its
    /// records were written earlier, so the topic's own files do not tell.
    pub fn has_new_commits(&mut self, topic: &str) -> bool {
        let Some(Ok(journal)) = self.follower.as_mut().map(Follower::read_on) else { return true };
        let is_of_topic = |part: &PartName| *part.topic == *topic && part.group.is_empty();
        journal.was_outrun || journal.frames.iter().any(|frame| is_of_topic(&frame.part))
    }
}

impl fmt::Debug for Snapshots {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Snapshots").field("path", &self.path).finish_non_exhaustive()
    }
}
