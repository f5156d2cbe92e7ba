//! Joining the other brokers, in etcd.

use std::net::TcpListener;
use std::sync::mpsc::Receiver;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ferrylog_net::api::text::parse_duration;
use ferrylog_net::{Client, Etcd, HttpOptions, Membership, Service};

use super::listening::Bound;
use crate::environment;
use crate::exit::Problem;

const LOOK_EVERY: Duration = Duration::from_millis(10);

#[derive(clap::Args)]
#[group(id = "joining")]
pub struct Flags {
    /// Register with this etcd, get every topic that is there, and follow the groups' settings
    ///
    /// Several members have commas between them, and a path is the prefix of the keys.
    /// FERRYLOG_ETCD_USER and _PASSWORD say who connects; _CA, _CERT and _KEY name the files for TLS.
    /// FERRYLOG_ETCD_BROKER_HOSTS lists the hosts at which brokers may be.
    #[arg(long, value_name = "URL", requires = "name")]
    etcd: Option<String>,
    /// The URL at which producers reach this broker [default: where it listens]
    #[arg(long, value_name = "URL", requires = "etcd")]
    advertise: Option<String>,
    /// How long etcd takes it for alive after it was last heard from, from 2s to 1h [default: 5s]
    #[arg(long, value_name = "D", requires = "etcd", value_parser = parse_lease)]
    etcd_lease: Option<Duration>,
}

pub struct Joining {
    etcd: Etcd,
    url: String,
}

impl Flags {
    /// `None` for a broker that is on its own.
    pub fn prepare(&self, socket: &Bound) -> Result<Option<Joining>> {
        let Some(etcd) = &self.etcd else { return Ok(None) };
        ensure!(
            self.advertise.is_some() || !socket.address.ip().is_unspecified(),
            Problem::Usage(
                "it listens on every address, so name one for producers with --advertise"
            )
        );
        let url = self.advertise.clone().unwrap_or_else(|| socket.url());
        Client::new(&url).context("in --advertise")?;
        let options =
            self.etcd_lease.iter().fold(environment::for_etcd()?, |all, &one| all.lease(one));
        Ok(Some(Joining { etcd: Etcd::with_options(etcd, options)?, url }))
    }
}

impl Joining {
    /// Producers come as soon as it has joined, so nothing may stand between the two.
    pub fn join_and_listen(
        self,
        service: &Service,
        socket: Bound,
        interrupted: &Receiver<()>,
    ) -> Result<(Option<Membership>, (TcpListener, HttpOptions))> {
        let service = service.clone();
        let join = move || {
            let membership = self.etcd.join(&service, &self.url).context("cannot register")?;
            Ok((Some(membership), socket.listen()?))
        };
        let joining = thread::Builder::new().spawn(join).context("cannot start a thread")?;
        while !joining.is_finished() {
            ensure!(interrupted.recv_timeout(LOOK_EVERY).is_err(), "interrupted while registering");
        }
        joining.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

fn parse_lease(text: &str) -> Result<Duration, &'static str> {
    let time = parse_duration(text)?;
    let is_fit = (2..=3600).contains(&time.as_secs()) && time.subsec_nanos() == 0;
    is_fit.then_some(time).ok_or("it is not whole seconds from 2s to 1h")
}
