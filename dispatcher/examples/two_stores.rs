//! One producer spreads a topic over two stores, as it would over two disks. When the small one is
//! full, it is avoided and the large one takes its sends. No send fails, and none is lost.

use anyhow::{Result, ensure};
use ferrylog::{Brokers, Message, Producer, ProducerOptions, Store, TopicOptions};

const CLICKS: usize = 2000;
const ROUND: usize = 400;

fn main() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let large = Store::open(dir.path().join("large"))?;
    let small = Store::open(dir.path().join("small"))?;
    large.ensure_topic("clicks", TopicOptions::new())?;
    small.ensure_topic("clicks", TopicOptions::new().max_bytes(512 << 10))?;

    let brokers = Brokers::new().with("large", large.clone())?.with("small", small.clone())?;
    let producer = Producer::with_name_server(brokers, ProducerOptions::new());
    for first in (0..CLICKS).step_by(ROUND) {
        let mut on_small = 0;
        for click in first..first + ROUND {
            // It has no key, so it can go to either store. One with a key would never move.
            let receipt = producer.send("clicks", Message::new(format!("{click:>1000}")))?;
            on_small += usize::from(receipt.broker == "small");
        }
        println!("{:>4} clicks to large, {on_small:>4} to small", ROUND - on_small);
    }

    println!();
    for broker in producer.stats().brokers {
        if let (Some(time), Some(error)) = (broker.benched_for, broker.last_error) {
            println!("{} is avoided for {time:.0?}: {error}", broker.name);
        }
    }

    let (on_large, on_small) = (read_clicks(&large)?, read_clicks(&small)?);
    ensure!((1..CLICKS / 2).contains(&on_small.len()), "the small store was unused, or never full");
    let mut stored = [on_large, on_small].concat();
    stored.sort_unstable();
    // A send that timed out on one store and went to the other may be in both.
    stored.dedup();
    ensure!(stored.into_iter().eq(0..CLICKS), "a click is missing");
    println!("\nall checks passed");
    large.close()?;
    Ok(small.close()?)
}

fn read_clicks(store: &Store) -> Result<Vec<usize>> {
    let queue = store.topic("clicks")?.queues()[0].clone();
    let mut reader = queue.reader(queue.first());
    let mut clicks = Vec::new();
    while let Some(record) = reader.read()? {
        clicks.push(str::from_utf8(record.body())?.trim().parse()?);
    }
    Ok(clicks)
}

#[test]
fn the_story_comes_true() -> Result<()> {
    main()
}
