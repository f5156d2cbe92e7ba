//! The broker beside NATS JetStream, each in a process of its own, over loopback. With the argument
//! `relay`, the relay to JetStream beside a bare publisher.

mod jetstream;
mod ours;
mod process;
mod relay;

use std::time::Duration;

use anyhow::{Result, bail};
use ferrylog_bench::rounds::Rounds;

use ours::Waiters;
use relay::Work;

const ROUNDS: u8 = 5;
const MESSAGES: usize = 1_000_000;
const SINGLE_MESSAGES: usize = 20_000;
const BATCH: usize = 1000;
const KEYS: usize = 10_000;
const PUBLISHES_UNDER_WAY: usize = 1024;
const BODY: [u8; 100] = [b'x'; 100];

fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let compare = match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["serve", directory] => return ours::serve(directory.as_ref()),
        ["relay"] => compare_relay,
        [] => compare_broker,
        _ => bail!("the only argument is `relay`"),
    };
    println!(
        "{:<34}{:>12}{:>12}{:>8}{:>8}",
        "messages a second", "ferrylog", "beside", "ratio", "target"
    );
    compare(Rounds::new(ROUNDS))
}

fn compare_relay(rounds: Rounds) -> Result<()> {
    for (nodes, messages) in [(1, MESSAGES / 2), (3, MESSAGES / 5)] {
        let work = Work { nodes, messages, window: PUBLISHES_UNDER_WAY };
        let [relay, labelled, bare] = rounds.medians([
            &|| rate(messages, work.relay()),
            &|| rate(messages, work.publish(true)),
            &|| rate(messages, work.publish(false)),
        ])?;
        print(&format!("{nodes} node(s), no headers"), relay, bare, "0.7");
        print(&format!("{nodes} node(s), the same headers"), relay, labelled, "0.7");
    }
    Ok(())
}

fn compare_broker(rounds: Rounds) -> Result<()> {
    let [batches, producer, nats] = rounds.medians([
        &|| rate(MESSAGES, ours::send(MESSAGES, BATCH, Waiters::None)),
        &|| rate(MESSAGES, ours::produce()),
        &|| rate(MESSAGES, jetstream::send(MESSAGES, BATCH)),
    ])?;
    print("send, batched", batches, nats, "1");
    print("send, by a producer's send_each", producer, nats, "");

    let [single, nats] = rounds.medians([
        &|| rate(SINGLE_MESSAGES, ours::send(SINGLE_MESSAGES, 1, Waiters::None)),
        &|| rate(SINGLE_MESSAGES, jetstream::send(SINGLE_MESSAGES, 1)),
    ])?;
    print("send, one at a time", single, nats, "");

    let [plain, keyed, nats] = rounds.medians([
        &|| rate(MESSAGES, ours::receive(None)),
        &|| rate(MESSAGES, ours::receive(Some(KEYS))),
        &|| rate(MESSAGES, jetstream::receive()),
    ])?;
    print("receive and ack, batched", plain, nats, "1");
    print("the same, in order by key", keyed, nats, "");

    let [alone, elsewhere, filtering] = rounds.medians([
        &|| rate(MESSAGES, ours::send(MESSAGES, BATCH, Waiters::None)),
        &|| rate(MESSAGES, ours::send(MESSAGES, BATCH, Waiters::Elsewhere)),
        &|| rate(MESSAGES, ours::send(MESSAGES, BATCH, Waiters::Filtering)),
    ])?;
    print("send, 1,000 wait on another topic", elsewhere, alone, "0.8");
    print("send, 1,000 wait for another tag", filtering, alone, "0.8");
    Ok(())
}

fn rate(messages: usize, time: Result<Duration>) -> Result<f64> {
    Ok(messages as f64 / time?.as_secs_f64())
}

fn print(work: &str, ours: f64, beside: f64, target: &str) {
    println!("{work:<34}{ours:>12.0}{beside:>12.0}{:>8.2}{target:>8}", ours / beside);
}
