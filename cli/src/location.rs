//! The STORE argument, and those that name a group in it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::ValueHint;
use ferrylog::{Store, StoreOptions, check_group_name, check_topic_name};
use ferrylog_net::{Access, Client, Etcd, Service};

use crate::exit::Problem;
use crate::{environment, recovery};

const ONE_BROKER: &str = "only `send` and `topic create|set|list|delete` take all the brokers of an \
    etcd; give the URL of one, which `ferrylog brokers` lists";

#[derive(Clone, clap::Args)]
pub struct Location {
    /// The store's directory, or the URL of `ferrylog serve`
    #[arg(value_hint = ValueHint::DirPath)]
    store: PathBuf,
    #[command(flatten)]
    network: NetworkFs,
}

#[derive(Clone, Default, clap::Args)]
pub struct NetworkFs {
    /// Write to a store on NFS, SMB or the like, where locks and syncs may not hold
    #[arg(long)]
    allow_network_fs: bool,
}

impl NetworkFs {
    pub fn apply(&self, options: StoreOptions) -> StoreOptions {
        if self.allow_network_fs { options.allow_network_fs(true) } else { options }
    }
}

/// For arguments of another name than STORE.
impl From<OsString> for Location {
    fn from(path: OsString) -> Self {
        Self { store: path.into(), network: NetworkFs::default() }
    }
}

impl Location {
    /// For looking. A directory is opened read-only, as it is at this moment.
    pub fn view(&self) -> Result<Box<dyn Access>> {
        Ok(match self.broker()? {
            Some(client) => Box::new(client),
            None => Box::new(Service::new(&self.open(StoreOptions::new().read_only(true))?)),
        })
    }

    pub fn open(&self, options: StoreOptions) -> Result<Store> {
        let store = self.network.apply(options).open(self.directory()?)?;
        recovery::report_damage(store.recovery());
        Ok(store)
    }

    /// `None` for a directory.
    pub fn broker(&self) -> Result<Option<Client>> {
        let Some(url) = self.url() else { return Ok(None) };
        ensure!(!is_of_etcd(url), Problem::Usage(ONE_BROKER));
        Ok(Some(Client::with_options(url, environment::for_brokers()?)?))
    }

    /// `None` for a directory, or for one broker.
    pub fn cluster(&self) -> Result<Option<Etcd>> {
        let Some(url) = self.url().filter(|url| is_of_etcd(url)) else { return Ok(None) };
        Ok(Some(Etcd::with_options(url, environment::for_etcd()?)?))
    }

    /// As a shell would need it typed.
    pub fn quoted(&self) -> String {
        let text = self.store.to_string_lossy();
        match text.chars().all(|it| it.is_alphanumeric() || "/._-:".contains(it)) {
            true => text.into(),
            false => format!("'{}'", text.replace('\'', r"'\''")),
        }
    }

    pub fn directory(&self) -> Result<&Path> {
        ensure!(!self.store.as_os_str().is_empty(), "the directory's name is empty");
        ensure!(self.url().is_none(), Problem::Usage("this takes a directory, and that is a URL"));
        Ok(&self.store)
    }

    fn url(&self) -> Option<&str> {
        self.store.to_str().filter(|text| text.contains("://"))
    }
}

fn is_of_etcd(url: &str) -> bool {
    url.starts_with("etcd://") || url.starts_with("etcds://")
}

#[derive(clap::Args)]
pub struct GroupLocation {
    #[command(flatten)]
    pub location: Location,
    /// The topic
    pub topic: String,
    /// The consumer group
    #[arg(long, value_name = "G")]
    pub group: String,
}

impl GroupLocation {
    /// Its parts, once the names are known to be good.
    pub fn checked(&self) -> Result<(&Location, &str, &str)> {
        check_topic_name(&self.topic).and(check_group_name(&self.group))?;
        Ok((&self.location, &self.topic, &self.group))
    }
}
