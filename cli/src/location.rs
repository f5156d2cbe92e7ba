//! The STORE argument, and those that name a group in it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use ferrylog::{Group, Repair, Store, StoreOptions, Verification, check_group_name};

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

#[derive(clap::Args)]
pub struct GroupLocation {
    #[command(flatten)]
    location: Location,
    /// The topic
    pub topic: String,
    /// The consumer group
    #[arg(long, value_name = "G")]
    group: String,
}

impl GroupLocation {
    pub fn view(&self) -> Result<Group> {
        self.open(Location::view).map(|(_, group)| group)
    }

    pub fn own(&self) -> Result<(Store, Group)> {
        self.open(|location| location.own(false))
    }

    fn open(&self, open: impl FnOnce(&Location) -> Result<Store>) -> Result<(Store, Group)> {
        check_group_name(&self.group)?;
        let store = open(&self.location)?;
        let group = store.topic(&self.topic)?.group(&self.group)?;
        Ok((store, group))
    }
}
