//! The broker beside NATS JetStream, each in a process of its own, over loopback.

mod jetstream;
mod ours;
mod process;

use std::time::Duration;

use anyhow::Result;
use ferrylog_bench::rounds::Rounds;

use ours::Waiters;

const ROUNDS: u8 = 5;
const MESSAGES: usize = 1_000_000;
const SINGLE_MESSAGES: usize = 20_000;
const BATCH: usize = 1000;
const KEYS: usize = 10_000;
const BODY: [u8; 100] = [b'x'; 100];

fn main() -> Result<()> {
    if let Some(directory) = std::env::args_os().nth(1) {
        return ours::serve(directory.as_ref());
    }
    let rounds = Rounds::new(ROUNDS);
    let rate = |messages: usize, time: Result<Duration>| Ok(messages as f64 / time?.as_secs_f64());
    println!(
        "{:<34}{:>12}{:>12}{:>8}{:>8}",
        "messages a second", "ferrylog", "beside", "ratio", "target"
    );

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

fn print(work: &str, ours: f64, beside: f64, target: &str) {
    println!("{work:<34}{ours:>12.0}{beside:>12.0}{:>8.2}{target:>8}", ours / beside);
}
