//! `ferrylog serve`.

mod config;
mod listening;
mod subscriptions;

use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::Result;
use clap::ValueHint;
use ferrylog::{BrokerName, StoreOptions};
use ferrylog_net::api::text::parse_duration;
use ferrylog_net::{Service, ServiceOptions};

use crate::location::Location;
use crate::session::WAIT_FOR_OWNER;
use crate::{exit, recovery, signals};
use config::Config;
use subscriptions::Subscriptions;

const LOOK_EVERY: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct Args {
    /// The store's directory. It is created if need be
    #[arg(value_hint = ValueHint::DirPath)]
    dir: Location,
    #[command(flatten)]
    listening: listening::Flags,
    /// A TOML file of subscriptions, to webhooks, commands or NATS. It is read again when it changes
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The broker's name, as a topic's route gives it
    #[arg(long, value_name = "NAME")]
    name: Option<BrokerName>,
    /// How long SIGINT or SIGTERM waits for the messages that are out
    #[arg(long, value_name = "D", default_value = "10s", value_parser = parse_duration)]
    drain_timeout: Duration,
}

pub fn run(args: &Args) -> Result<()> {
    // First, so that a refusal leaves no store behind.
    args.dir.directory()?;
    let mut config = args.config.as_deref().map(Config::load).transpose()?;
    let (socket, options, url) = args.listening.bind()?;
    let (interrupt, interrupted) = mpsc::channel();
    signals::on_interrupt(move || interrupt.send(()).unwrap_or(()))?;
    signals::survive_hangup()?;

    let store = args.dir.open(StoreOptions::new().wait_for_owner(WAIT_FOR_OWNER))?;
    recovery::report_unclosed(store.recovery());
    let named = args.name.into_iter().fold(ServiceOptions::new(), ServiceOptions::name);
    let service = Service::with_options(&store, named);
    let mut subscriptions = Subscriptions::new(&store, &service);
    // Before any consumer can come and take their groups.
    config.iter().for_each(|config| subscriptions.follow(&config.subscriptions));
    let shared = service.share().map_err(exit::report);
    let _listener = service.listen(socket, &options)?;
    exit::report(format_args!("listening on {url}"));

    match &mut config {
        None => interrupted.recv()?,
        Some(config) => {
            while interrupted.recv_timeout(LOOK_EVERY) == Err(RecvTimeoutError::Timeout) {
                config.reload_if_changed();
                subscriptions.follow(&config.subscriptions);
            }
        }
    }
    exit::report("draining");
    let drained = service.shutdown(args.drain_timeout).map_err(Into::into);
    let stopped = subscriptions.give_up();
    drop(shared);
    exit::both(drained.and(stopped), store.close().map_err(Into::into))
}
