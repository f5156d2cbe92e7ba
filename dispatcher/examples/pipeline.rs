//! Three handlers pass orders along: price, bill, ship. Their process is killed again and again, and
//! every order still comes out exactly once, in the order of its customer's others.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result, ensure};
use ferrylog::{Dispatcher, Message, Producer, Store, StoreOptions, Subscription};

const ORDERS: usize = 5000;
const CUSTOMERS: usize = 100;
const KILLS: usize = 5;
/// Each step's group, the topic that it reads, and the topic that it sends to.
const STEPS: [(&str, &str, &str); 3] = [
    ("priced", "orders", "prices"),
    ("billed", "prices", "bills"),
    ("shipped", "bills", "parcels"),
];

fn main() -> Result<()> {
    if let Some(dir) = env::args_os().nth(1) {
        return run_pipeline(Path::new(&dir));
    }
    let dir = tempfile::tempdir()?;
    send_orders(dir.path())?;
    for run in 0..=KILLS {
        let mut child =
            Command::new(env::current_exe()?).arg(dir.path()).stdout(Stdio::piped()).spawn()?;
        let mut calls = BufReader::new(child.stdout.take().context("no pipe")?).lines();
        if run < KILLS {
            calls.nth(ORDERS / KILLS / 2);
            child.kill()?;
        }
        calls.for_each(drop);
        let status = child.wait()?;
        println!("{status}; {} orders have come out", read_parcels(dir.path())?.len());
    }

    let mut parcels = read_parcels(dir.path())?;
    // The sort is stable, so each customer's parcels stay in the order in which they came out.
    parcels.sort_by_key(|&(customer, _)| customer);
    let orders = (0..CUSTOMERS).flat_map(|customer| (customer..ORDERS).step_by(CUSTOMERS));
    let expected = orders.map(|order| format!("{order} priced billed shipped"));
    ensure!(
        parcels.into_iter().map(|(_, body)| body).eq(expected),
        "lost, doubled or out of order"
    );
    println!("\nall checks passed");
    Ok(())
}

/// The process that is killed. It prints a line for each call.
fn run_pipeline(dir: &Path) -> Result<()> {
    let store = Store::open(dir)?;
    let dispatcher = Dispatcher::new(&store);
    let mut handles = Vec::new();
    for (step, from, to) in STEPS {
        handles.push(dispatcher.subscribe(Subscription::new(from, step), move |order| {
            let body = format!("{} {step}", str::from_utf8(order.body())?);
            // This is stored only together with the order's completion.
            order.send(to, Message::new(&body).key(order.key().unwrap_or("")))?;
            thread::sleep(Duration::from_micros(100));
            println!("{body}");
            Ok(())
        })?);
    }
    // A wait covers what was sent before it, so the steps are waited for in turn.
    for handle in handles {
        handle.wait_drained(Duration::from_secs(120))?;
    }
    dispatcher.shutdown(Duration::from_secs(5))?;
    Ok(store.close()?)
}

fn send_orders(dir: &Path) -> Result<()> {
    let store = Store::open(dir)?;
    store.ensure_topic("parcels", Default::default())?;
    let producer = Producer::new(&store);
    for order in 0..ORDERS {
        let message = Message::new(order.to_string()).key((order % CUSTOMERS).to_string());
        producer.send_deferred("orders", message)?;
    }
    Ok(store.close()?)
}

/// Returns the customer and the body of each message in the last topic.
fn read_parcels(dir: &Path) -> Result<Vec<(usize, String)>> {
    let topic = StoreOptions::new().read_only(true).open(dir)?.topic("parcels")?;
    let (queue, mut parcels) = (&topic.queues()[0], Vec::new());
    let mut reader = queue.reader(queue.first());
    while let Some(record) = reader.read()? {
        let customer = record.key().context("no key")?.parse()?;
        parcels.push((customer, str::from_utf8(record.body())?.to_owned()));
    }
    Ok(parcels)
}
