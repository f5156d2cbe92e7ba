//! The STORE argument.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use ferrylog::{Repair, Store, StoreOptions, Verification};

use crate::recovery;

/// Long enough for an owner that was just killed to be gone.
const WAIT_FOR_OWNER: Duration = Duration::from_millis(500);

#[derive(Clone, clap::Args)]
pub struct Location {
    /// The store's directory
    store: PathBuf,
}

/// For arguments of another name than STORE.
impl From<OsString> for Location {
    fn from(path: OsString) -> Self {
        Self { store: path.into() }
    }
}

impl Location {
    pub fn own(&self, create: bool) -> Result<Store> {
        let store = self.open(as_owner().create(create))?;
        recovery::report_unclosed(store.recovery());
        Ok(store)
    }

    pub fn view(&self) -> Result<Store> {
        self.open(StoreOptions::new().read_only(true))
    }

    /// Says nothing of the damage that [`Self::view`] has reported.
    pub fn view_again(&self) -> Result<Store> {
        Ok(StoreOptions::new().read_only(true).open(self.directory()?)?)
    }

    pub fn verify(&self) -> Result<Verification> {
        Ok(StoreOptions::new().verify(self.directory()?)?)
    }

    pub fn repair(&self) -> Result<Repair> {
        Ok(as_owner().repair(self.directory()?)?)
    }

    pub fn directory(&self) -> Result<&Path> {
        let text = self.store.to_string_lossy();
        ensure!(!text.is_empty(), "the directory's name is empty");
        ensure!(!text.contains("://"), "{text} is a URL, and a store must be a directory");
        Ok(&self.store)
    }

    fn open(&self, options: StoreOptions) -> Result<Store> {
        let store = options.open(self.directory()?)?;
        recovery::report_damage(store.recovery());
        Ok(store)
    }
}

fn as_owner() -> StoreOptions {
    StoreOptions::new().wait_for_owner(WAIT_FOR_OWNER)
}
