//! An agent with little flash records readings through an outage of its uplink. The outage spends
//! no attempts, the topic stays under its cap, and every reading is either uploaded or reported
//! lost.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Result, ensure};
use ferrylog::{
    Backoff, Batch, Batching, Dispatcher, Durability, Failure, Message, Order, Producer, Store,
    Subscription, TopicOptions, WhenFull,
};

const READINGS: u64 = 10_000;
const CAP_BYTES: u64 = 512 << 10;
const PATIENCE: Duration = Duration::from_secs(60);

static IS_ONLINE: AtomicBool = AtomicBool::new(false);

fn main() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let store = Store::open(dir.path())?;
    let capped = TopicOptions::new().max_bytes(CAP_BYTES).when_full(WhenFull::DropOldest);
    // A sync for each reading would wear the flash. A power cut may take the last tenth of a second.
    let topic = store.ensure_topic("readings", capped.durability(Durability::Interval))?;

    let (uplink, cloud) = mpsc::channel();
    let (probed, probes) = mpsc::channel();
    let subscription = Subscription::new("readings", "uplink")
        .order(Order::Queue)
        // So a single attempt spent on the outage would show as a dead letter.
        .max_attempts(1)
        .backoff(Backoff::exponential(Duration::from_millis(50), Duration::from_millis(400)))
        .on_failure(move |failed| drop(probed.send(failed.clone())));
    let dispatcher = Dispatcher::new(&store);
    dispatcher
        .subscribe_batch(subscription, Batching::up_to(500), move |batch| upload(batch, &uplink))?;

    let producer = Producer::new(&store);
    for number in 0..READINGS {
        producer.send("readings", Message::new(format!("{number:>100}")))?;
    }
    let used_bytes = topic.stats()?.file_bytes;
    println!("recorded {READINGS} readings in {} of {} KiB", used_bytes >> 10, CAP_BYTES >> 10);
    for _ in 0..3 {
        let probe = probes.recv_timeout(PATIENCE)?;
        println!("attempt {}: {}; {:.0?}", probe.attempt, probe.reason, probe.next);
    }

    println!("the uplink is back");
    IS_ONLINE.store(true, Ordering::Relaxed);
    dispatcher.wait_drained(PATIENCE)?;
    dispatcher.shutdown(PATIENCE)?;

    let batches: Vec<Vec<u64>> = cloud.try_iter().collect();
    let (uploaded, group) = (batches.concat(), topic.group("uplink")?.stats()?);
    println!();
    println!("{:>6} readings uploaded, in {} batches", uploaded.len(), batches.len());
    println!("{:>6} of the oldest dropped at the cap", group.lost);
    println!("{:>6} dead letters", group.dead);

    ensure!(used_bytes <= CAP_BYTES && group.lost > 0, "the cap was passed, or never reached");
    ensure!(group.dead == 0, "the outage spent an attempt");
    ensure!(uploaded.into_iter().eq(group.lost..READINGS), "a reading is missing or out of order");
    println!("\nall checks passed");
    Ok(store.close()?)
}

/// One request for the whole batch.
fn upload(batch: &Batch, uplink: &mpsc::Sender<Vec<u64>>) -> Result<(), Failure> {
    if !IS_ONLINE.load(Ordering::Relaxed) {
        // No fault of these readings: the group pauses, and probes until the uplink answers.
        return Err(Failure::unavailable("no route to the cloud"));
    }
    let mut readings = Vec::new();
    for reading in batch {
        readings.push(str::from_utf8(reading.body())?.trim().parse()?);
    }
    Ok(uplink.send(readings)?)
}

#[test]
fn the_story_comes_true() -> Result<()> {
    main()
}
