//! Changing a store: as its owner, through its owner, or through a broker.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ferrylog::{Error, Store, StoreOptions};
use ferrylog_net::{Access, Client, ClientOptions, Code, Listener, Service, ServiceOptions};

use crate::consent::Consent;
use crate::location::Location;
use crate::recovery;

/// For an owner that is just starting, or was just killed.
pub const WAIT_FOR_OWNER: Duration = Duration::from_secs(2);
/// For another command that has won the race to take over, and is recovering the store.
const WAIT_FOR_SUCCESSOR: Duration = Duration::from_secs(60);
const LOOK_EVERY: Duration = Duration::from_millis(10);
const PAUSE_DURING_DRAIN: Duration = Duration::from_millis(100);
/// How long an owner that ends waits for the other commands' calls that are running.
const DRAIN_FOR: Duration = Duration::from_secs(60);

pub struct Session {
    location: Location,
    /// Those of the service that it offers to others, if it ever owns the store.
    sharing: Option<ServiceOptions>,
    role: Role,
}

enum Role {
    Owner {
        store: Store,
        service: Service,
        socket: Option<Listener>,
    },
    /// Another process on this machine owns the directory.
    Guest(Client),
    Remote(Client),
}

impl Session {
    /// For a command that is soon over, and so lets the others wait.
    pub fn brief(location: &Location, create: bool) -> Result<Self> {
        Self::open(location, create, None)
    }

    /// For one that may wait for an answer at the terminal.
    pub fn asking(location: &Location, consent: &Consent) -> Result<Self> {
        consent.check_obtainable()?;
        Self::open(location, false, consent.is_yet_to_be_asked().then(ServiceOptions::new))
    }

    pub fn shared(location: &Location, create: bool, options: ServiceOptions) -> Result<Self> {
        Self::open(location, create, Some(options))
    }

    fn open(location: &Location, create: bool, sharing: Option<ServiceOptions>) -> Result<Self> {
        let role = match location.broker()? {
            Some(client) => Role::Remote(client),
            None => Role::find(location, create, sharing.as_ref(), WAIT_FOR_OWNER)?,
        };
        Ok(Self { location: location.clone(), sharing, role })
    }

    pub fn access(&self) -> &dyn Access {
        match &self.role {
            Role::Owner { service, .. } => service,
            Role::Guest(client) | Role::Remote(client) => client,
        }
    }

    pub fn is_owner(&self) -> bool {
        matches!(self.role, Role::Owner { .. })
    }

    pub fn is_remote(&self) -> bool {
        matches!(self.role, Role::Remote(_))
    }

    /// Makes a request, and again if the owner had left before it could.
    pub fn call<T>(
        &mut self,
        request: impl Fn(&dyn Access) -> ferrylog_net::Result<T>,
    ) -> Result<T> {
        loop {
            match request(self.access()) {
                Err(error)
                    if error.code() != Code::OutcomeUnknown && self.succeed_if_left(&error)? => {}
                result => return Ok(result?),
            }
        }
    }

    /// If `error` is because the owner has left or is leaving, takes over or finds who has, and
    /// returns true.
    pub fn succeed_if_left(&mut self, error: &ferrylog_net::Error) -> Result<bool> {
        let is_leaving = error.code() == Code::Closed;
        let has_left = matches!(self.role, Role::Guest(_)) && (is_leaving || error.is_unanswered());
        if has_left {
            if is_leaving {
                thread::sleep(PAUSE_DURING_DRAIN);
            }
            self.role =
                Role::find(&self.location, false, self.sharing.as_ref(), WAIT_FOR_SUCCESSOR)
                    .context("the store's owner has ended, and this cannot take over")?;
        }
        Ok(has_left)
    }

    /// An owner lets the others finish what they have begun, and puts everything on the disk.
    pub fn close(&mut self) -> Result<()> {
        let Role::Owner { store, service, socket } = &mut self.role else { return Ok(()) };
        let drained = service.shutdown(DRAIN_FOR);
        drop(socket.take());
        store.close()?;
        Ok(drained?)
    }
}

impl Role {
    fn find(
        location: &Location,
        create: bool,
        sharing: Option<&ServiceOptions>,
        patience: Duration,
    ) -> Result<Self> {
        let client = |timeout| {
            let options = ClientOptions::new().timeout(timeout);
            location.directory().map(|directory| Client::of_owner(directory, options))
        };
        let (probe, mut owner, mut since) = (client(patience)?, None, Instant::now());
        loop {
            let locked = match location.open(StoreOptions::new().create(create)) {
                Ok(store) => return Ok(Self::own(store, sharing)),
                Err(error) => error,
            };
            let Some(&Error::Locked { pid, .. }) = locked.downcast_ref() else {
                return Err(locked);
            };
            match probe.health() {
                Err(error) if error.is_unanswered() || error.code() == Code::Busy => {
                    if owner.replace(pid) != Some(pid) {
                        since = Instant::now();
                    } else if since.elapsed() >= patience {
                        return Err(locked.context(error));
                    }
                }
                // Even one that is draining takes sends. It is on this machine, so no reply can be
                // lost: it is worth waiting for.
                _ => return Ok(Self::Guest(client(Duration::MAX)?)),
            }
            thread::sleep(LOOK_EVERY);
        }
    }

    fn own(store: Store, sharing: Option<&ServiceOptions>) -> Self {
        recovery::report_unclosed(store.recovery());
        let service = Service::with_options(&store, sharing.cloned().unwrap_or_default());
        // A full disk has no room for a socket, and must be drained all the same. Any command that
        // then misses it says so.
        let socket = sharing.and_then(|_| service.share().ok());
        Self::Owner { store, service, socket }
    }
}
