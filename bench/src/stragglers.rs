//! A webhook sender with a cap, of whose endpoints 2% are dead throughout: whether a send is ever
//! refused, and how much is rewritten to prevent that.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ferrylog::{
    Delivery, Dispatcher, Durability, Failure, Message, Store, Subscription, TopicOptions,
};
use ferrylog_bench::{TOPIC, scratch_dir};

const CAP_BYTES: u64 = 256 << 20;
const TIMES_THE_CAP: u64 = 20;
const BODY_BYTES: u64 = 1000;
const KEYS: u64 = 20_000;
const DEAD_ONE_IN: u64 = 50;
/// The sender waits for the group after this many, so the healthy keys' backlog stays small.
const MESSAGES_PER_ROUND: u64 = 4000;

fn main() -> Result<()> {
    let dir = scratch_dir()?;
    let store = Store::open(dir.path())?;
    let options = TopicOptions::new().durability(Durability::Interval).max_bytes(CAP_BYTES);
    let (topic, dispatcher) = (store.ensure_topic(TOPIC, options)?, Dispatcher::new(&store));
    dispatcher.subscribe(Subscription::new(TOPIC, "sender"), |delivery: &Delivery| {
        delivery.tag().map_or(Ok(()), |_| Err(Failure::give_up("no answer")))
    })?;

    let (body, mut random) = ([7; BODY_BYTES as usize], fastrand::Rng::with_seed(1));
    let (mut sent, mut to_dead_keys, mut packs) = (0, 0, HashMap::new());
    let started = Instant::now();
    while sent * BODY_BYTES < TIMES_THE_CAP * CAP_BYTES {
        for key in (0..MESSAGES_PER_ROUND).map(|_| random.u64(..KEYS)) {
            let is_dead = key.is_multiple_of(DEAD_ONE_IN);
            let message = Message::new(&body).key(format!("endpoint-{key}"));
            topic.queues()[0].append(message.tag(if is_dead { "dead" } else { "" }))?;
            (sent, to_dead_keys) = (sent + 1, to_dead_keys + u64::from(is_dead));
        }
        dispatcher.wait_idle(Duration::MAX)?;
        note_packs(&dir.path().join("topics").join(TOPIC).join("queues/0"), &mut packs)?;
    }
    let (seconds, stats) = (started.elapsed().as_secs_f64(), topic.stats()?);
    let left = stats.groups[0].pending + stats.groups[0].dead;
    ensure!(left == to_dead_keys, "{left} of the dead keys' {to_dead_keys} messages are left");

    let mib = |bytes: u64| bytes as f64 / f64::from(1 << 20);
    println!("sent {:.0} MiB in {seconds:.1} s, and none was refused", mib(sent * BODY_BYTES));
    println!("{:.0} MiB wait for dead keys", mib(to_dead_keys * BODY_BYTES));
    println!("the files take {:.0} MiB of {:.0}", mib(stats.file_bytes), mib(CAP_BYTES));
    let rewritten = packs.values().sum::<u64>() as f64 / (sent * BODY_BYTES) as f64;
    println!("{rewritten:.3} bytes were rewritten for each byte sent");
    Ok(())
}

/// Each rewrite has a name of its own, so the sizes of all that have been seen add up to their work.
fn note_packs(dir: &Path, packs: &mut HashMap<OsString, u64>) -> Result<()> {
    for entry in std::fs::read_dir(dir)? {
        let entry = entry?;
        if entry.path().extension().is_some_and(|extension| extension == "pack")
            && let Ok(metadata) = entry.metadata()
        {
            packs.insert(entry.file_name(), metadata.len());
        }
    }
    Ok(())
}
