//! `ferrylog serve`.

mod allocator;
mod config;
mod descriptors;
mod joining;
mod listening;
mod subscriptions;

use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::Result;
use clap::ValueHint;
use ferrylog::{BrokerName, StoreOptions};
use ferrylog_net::api::text::parse_duration;
use ferrylog_net::{Membership, Service, ServiceOptions};

use crate::location::{Location, NetworkFs};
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
    network: NetworkFs,
    #[command(flatten)]
    listening: listening::Flags,
    /// A TOML file of subscriptions, to webhooks, commands or NATS. It is read again when it changes
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The broker's name, as a topic's route gives it. Keys belong to the name
    #[arg(long, value_name = "NAME")]
    name: Option<BrokerName>,
    #[command(flatten)]
    joining: joining::Flags,
    /// How long SIGINT or SIGTERM waits for the messages that are out
    #[arg(long, value_name = "D", default_value = "10s", value_parser = parse_duration)]
    drain_timeout: Duration,
}

pub fn run(args: &Args) -> Result<()> {
    allocator::keep_little();
    // First, so that a refusal leaves no store behind.
    args.dir.directory()?;
    let mut config = args.config.as_deref().map(Config::load).transpose()?;
    let pushed = config.iter().flat_map(|config| &config.subscriptions);
    let socket = args.listening.bind(pushed.map(|(delivery, _)| delivery))?;
    let (url, joining) = (socket.url(), args.joining.prepare(&socket)?);
    let (interrupt, interrupted) = mpsc::channel();
    signals::on_interrupt(move || interrupt.send(()).unwrap_or(()))?;
    signals::survive_hangup()?;

    let store =
        args.dir.open(args.network.apply(StoreOptions::new()).wait_for_owner(WAIT_FOR_OWNER))?;
    recovery::report_unclosed(store.recovery());
    let named = args.name.into_iter().fold(ServiceOptions::new(), ServiceOptions::name);
    let service = Service::with_options(&store, named);
    let opened = match joining {
        Some(joining) => joining.join_and_listen(&service, socket, &interrupted),
        None => socket.listen().map(|listening| (None, listening)),
    };
    let (membership, (socket, options)) = opened.inspect_err(|_| drop(store.close()))?;
    let mut subscriptions = Subscriptions::new(&store, &service);
    // Before any consumer can come and take their groups.
    config.iter().for_each(|config| subscriptions.follow(&config.subscriptions));
    let shared = service.share().map_err(exit::report);
    let _listener = service.listen(socket, &options)?;
    exit::report(format_args!("listening on {url}"));

    let is_member = || membership.as_ref().map_or(Ok(()), Membership::check);
    let rest = if config.is_some() || membership.is_some() { LOOK_EVERY } else { Duration::MAX };
    while interrupted.recv_timeout(rest) == Err(RecvTimeoutError::Timeout) && is_member().is_ok() {
        if let Some(config) = &mut config {
            config.reload_if_changed();
            subscriptions.follow(&config.subscriptions);
        }
    }
    exit::report("draining");
    let drained = service.shutdown(args.drain_timeout).map_err(Into::into);
    let stopped = subscriptions.give_up();
    let ended = exit::both(is_member().map_err(Into::into), drained.and(stopped));
    drop((shared, membership));
    exit::both(ended, store.close().map_err(Into::into))
}
