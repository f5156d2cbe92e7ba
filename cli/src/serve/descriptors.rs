//! Sharing out the descriptors, so that connections cannot take those that the store needs.

use anyhow::{Result, bail};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::delivery::Delivery;
use crate::exit;

/// The 64 that a store keeps open, those of its flushes, and the process's own.
const FOR_THE_STORE: u64 = 100;
/// A command that is being started has the most: its body, and the ends of its pipes.
const FOR_A_COMMAND: u64 = 10;
const FOR_A_WEBHOOK_CALL: u64 = 2;
/// A request that is at work may have a file of its own open, but only so many have a thread.
const MAX_AT_WORK: u64 = 512;
/// For subscriptions that are added to the file later.
const SPARE: u64 = 1024;
const FEWEST_CONNECTIONS: u64 = 8;

/// Raises the limit on descriptors. Returns how many connections there is room for.
pub fn make_room_for<'a>(
    connections: u64,
    deliveries: impl Iterator<Item = &'a Delivery>,
) -> Result<u64> {
    let handlers = deliveries.map(needed_by).fold(0, u64::saturating_add);
    let needed = |connections| limit_for(connections, handlers);
    let limit = raise_limit(needed(connections).saturating_add(SPARE));
    let fewest = FEWEST_CONNECTIONS.min(connections);
    let Some(room) = (fewest..=connections).rev().find(|&room| needed(room) <= limit) else {
        let (least, or) = (needed(fewest), if handlers > 0 { ", or fewer workers" } else { "" });
        bail!("`ulimit -n` is {limit}, and the broker needs at least {least}{or}");
    };
    if room < connections {
        exit::report(format_args!("`ulimit -n` leaves room for only {room} connections"));
    }
    Ok(room)
}

fn needed_by(delivery: &Delivery) -> u64 {
    let cores = std::thread::available_parallelism().map_or(0, usize::from);
    let workers = delivery.workers().unwrap_or(cores.max(4)) as u64;
    match (delivery.has_command(), &delivery.webhook) {
        (true, _) => workers.saturating_mul(FOR_A_COMMAND),
        (_, Some(_)) => workers.saturating_mul(FOR_A_WEBHOOK_CALL),
        // A relay has one connection, and another while it replaces that.
        _ => 2,
    }
}

/// The least limit under which all of these can be at work at once.
fn limit_for(connections: u64, handlers: u64) -> u64 {
    let refusals = (connections / 8).clamp(4, 64);
    let own = FOR_THE_STORE + connections + connections.min(MAX_AT_WORK) + refusals;
    // The store's socket takes up to an eighth of the limit, and an eighth of that to refuse.
    own.saturating_add(handlers).saturating_mul(6) / 5
}

/// Returns the limit that is then in force.
fn raise_limit(wanted: u64) -> u64 {
    let limit = getrlimit(Resource::Nofile);
    let current = limit.current.unwrap_or(u64::MAX);
    let raised = wanted.min(limit.maximum.unwrap_or(u64::MAX)).max(current);
    let set = || setrlimit(Resource::Nofile, Rlimit { current: Some(raised), ..limit });
    if raised > current && set().is_ok() { raised } else { current }
}
