//! Order events go to a billing service that fails, hangs and is killed. None is lost, and each
//! order's events stay in order.
//!
//! This program sends the events, then runs itself as the billing service, kills that part-way,
//! runs it again, and checks what it did.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result, ensure};
use ferrylog::{
    Backoff, Delivery, Dispatcher, Failure, GroupStats, Message, Producer, Store, StoreOptions,
    Subscription, TopicOptions,
};

const ORDERS: usize = 250;
const EVENTS: [&str; 4] = ["created", "paid", "shipped", "refunded"];

fn main() -> Result<()> {
    if let Some(dir) = env::args_os().nth(1) {
        return bill(Path::new(&dir));
    }
    let (dir, total) = (tempfile::tempdir()?, ORDERS * EVENTS.len());
    send_orders(dir.path())?;
    println!("sent {total} events of {ORDERS} orders to 4 queues, each synced to the disk");

    let mut journal = run_billing(dir.path(), Some(total / 2))?;
    let GroupStats { pending, in_flight, retrying, .. } = billing_stats(dir.path())?;
    println!("killed billing with {pending} pending: {in_flight} in flight, {retrying} retrying");

    journal.extend(run_billing(dir.path(), None)?);
    println!("restarted billing, and it finished");
    check(&journal, in_flight, &billing_stats(dir.path())?)
}

fn send_orders(dir: &Path) -> Result<()> {
    let store = Store::open(dir)?;
    store.ensure_topic("orders", TopicOptions::new().queues(4))?;
    let producer = Producer::new(&store);
    for event in EVENTS {
        for order in 0..ORDERS {
            producer.send("orders", Message::new(event).key(format!("order-{order}")))?;
        }
    }
    Ok(store.close()?)
}

/// The billing service. Its standard output is the journal of what it did.
fn bill(dir: &Path) -> Result<()> {
    let store = Store::open(dir)?;
    let subscription = Subscription::new("orders", "billing")
        .workers(8)
        .timeout(Duration::from_millis(200))
        .backoff(Backoff::exponential(Duration::from_millis(20), Duration::from_secs(1)))
        .on_failure(|failed| println!("failed {}", failed.reason));

    let dispatcher = Dispatcher::new(&store);
    dispatcher.subscribe(subscription, |delivery: &Delivery| {
        call_payment_provider(delivery)?;
        println!("billed {} {}", delivery.key().unwrap_or(""), str::from_utf8(delivery.body())?);
        Ok(())
    })?;
    dispatcher.wait_drained(Duration::from_secs(60))?;
    dispatcher.shutdown(Duration::from_secs(5))?;
    Ok(store.close()?)
}

/// One first attempt in ten fails, and one in fifty hangs until it is cancelled.
fn call_payment_provider(delivery: &Delivery) -> Result<(), Failure> {
    thread::sleep(Duration::from_millis(2));
    match (delivery.attempt(), delivery.offset().0 % 50) {
        (1, 0..5) => Err("the provider refused".into()),
        (1, 25) if delivery.wait_cancelled(Duration::MAX) => Err("gave up".into()),
        _ => Ok(()),
    }
}

/// Runs the billing service as a child process, and returns its journal.
fn run_billing(dir: &Path, kill_after_lines: Option<usize>) -> Result<Vec<String>> {
    let mut child = Command::new(env::current_exe()?).arg(dir).stdout(Stdio::piped()).spawn()?;
    let mut journal = Vec::new();
    for line in BufReader::new(child.stdout.take().context("no output")?).lines() {
        journal.push(line?);
        if Some(journal.len()) == kill_after_lines {
            child.kill()?;
        }
    }
    let status = child.wait()?;
    ensure!(status.success() == kill_after_lines.is_none(), "billing ended with {status}");
    Ok(journal)
}

fn billing_stats(dir: &Path) -> Result<GroupStats> {
    let store = StoreOptions::new().read_only(true).open(dir)?;
    Ok(store.topic("orders")?.group("billing")?.stats()?)
}

fn check(journal: &[String], in_flight_at_the_kill: u64, end: &GroupStats) -> Result<()> {
    let mut billed: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    let mut failures: BTreeMap<&str, usize> = BTreeMap::new();
    for line in journal {
        if let Some(reason) = line.strip_prefix("failed ") {
            *failures.entry(reason).or_default() += 1;
        } else if let ["billed", order, event] = line.split(' ').collect::<Vec<&str>>()[..] {
            billed.entry(order).or_default().push(event);
        }
    }
    let calls: usize = billed.values().map(Vec::len).sum();
    billed.values_mut().for_each(Vec::dedup);
    let events: usize = billed.values().map(Vec::len).sum();
    let in_order = billed.values().filter(|events| **events == EVENTS).count();
    let repeats = (calls - events) as u64;

    println!();
    println!("{events:>6} events billed");
    println!("{in_order:>6} orders complete and in order");
    for (reason, count) in failures {
        println!("{count:>6} attempts retried: {reason}");
    }
    println!("{repeats:>6} events billed twice, of {in_flight_at_the_kill} in flight at the kill");
    println!("{:>6} dead letters", end.dead);

    ensure!(in_order == ORDERS, "an order is incomplete or out of order");
    ensure!(repeats <= in_flight_at_the_kill, "an event that was not in flight was repeated");
    ensure!(end.pending + end.dead == 0, "an event is not done");
    println!("\nall checks passed");
    Ok(())
}
