//! The STORE argument.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use ferrylog::{Store, StoreOptions};

/// Long enough for an owner that was just killed to be gone.
const WAIT_FOR_OWNER: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Location {
    /// The store's directory
    store: PathBuf,
}

impl Location {
    pub fn own(&self, create: bool) -> Result<Store> {
        self.open(StoreOptions::new().create(create).wait_for_owner(WAIT_FOR_OWNER))
    }

    pub fn view(&self) -> Result<Store> {
        self.open(StoreOptions::new().read_only(true))
    }

    fn open(&self, options: StoreOptions) -> Result<Store> {
        let text = self.store.to_string_lossy();
        ensure!(!text.contains("://"), "{text} is a URL, and a store must be a directory");
        Ok(options.open(&self.store)?)
    }
}
