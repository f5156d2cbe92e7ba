//! The workloads that count messages a second, and are safe from a killed process.

use std::thread;
use std::time::Duration;

use anyhow::Result;
use ferrylog::Durability;
use ferrylog_bench::rounds::Rounds;
use ferrylog_bench::{BODY, Bench};

use crate::bare;
use crate::peers::{commitlog, sqlite, yaque};
use crate::report::{Row, Target::AtLeast};

const KIB_BODY: [u8; 1024] = [7; 1024];
/// The bodies of an unsynced round: enough to meet the flusher and several rolls.
const STREAM_BYTES: u64 = 512 << 20;
const STREAM: u64 = STREAM_BYTES / BODY.len() as u64;
const BATCH: usize = 100;
const BACKLOG: u64 = 2_000_000;
/// SQLite would take minutes over a round of the others' length.
const SQLITE_ROUND: u64 = 100_000;

pub fn append_100(rounds: Rounds) -> Result<Row> {
    Ok(append(rounds, &BODY)?.target(AtLeast(8.0)))
}

pub fn append_1k(rounds: Rounds) -> Result<Row> {
    Ok(append(rounds, &KIB_BODY)?.target(AtLeast(3.0)))
}

fn append(rounds: Rounds, body: &[u8]) -> Result<Row> {
    let count = STREAM_BYTES / body.len() as u64;
    let [ours, yaque, commitlog, sqlite, bare] = rounds.in_warm_memory().medians([
        &|| rate(count, unsynced(1)?.append(count, body)),
        &|| rate(count, yaque::append(count, body)),
        &|| rate(count, commitlog::append(count, 1, body)),
        &|| rate(SQLITE_ROUND, sqlite::append(SQLITE_ROUND, 1, body)),
        &|| rate(count, bare::append(count, 1, body)),
    ])?;
    let peers = [("yaque", yaque), ("commitlog", commitlog), ("SQLite", sqlite)];
    Ok(Row::against_peers(ours, peers).beside(bare::NAME, bare))
}

pub fn append_batch(rounds: Rounds) -> Result<Row> {
    let batches = STREAM / BATCH as u64;
    let count = batches * BATCH as u64;
    let [ours, yaque, commitlog, sqlite, bare] = rounds.in_warm_memory().medians([
        &|| rate(count, unsynced(1)?.append_batches(batches, BATCH, &BODY)),
        &|| rate(count, yaque::append_batches(batches, BATCH, &BODY)),
        &|| rate(count, commitlog::append(batches, BATCH, &BODY)),
        &|| rate(count / 5, sqlite::append(batches / 5, BATCH, &BODY)),
        &|| rate(count, bare::append(batches, BATCH, &BODY)),
    ])?;
    let peers = [("yaque", yaque), ("commitlog", commitlog), ("SQLite", sqlite)];
    Ok(Row::against_peers(ours, peers).beside(bare::NAME, bare).target(AtLeast(1.3)))
}

pub fn read(rounds: Rounds) -> Result<Row> {
    let [ours, owned, commitlog, bare] = rounds.in_warm_memory().medians([
        &|| rate(STREAM, backlog(STREAM, 0)?.read()),
        &|| rate(STREAM, backlog(STREAM, 0)?.read_owned()),
        &|| rate(STREAM, commitlog::read(STREAM, &BODY)),
        &|| rate(STREAM, bare::read(STREAM, &BODY)),
    ])?;
    let row = Row::against_peers(ours, [("commitlog", commitlog)]).beside("ferrylog, owned", owned);
    Ok(row.beside(bare::NAME, bare).target(AtLeast(1.1)))
}

pub fn dispatch(rounds: Rounds) -> Result<Row> {
    Ok(dispatch_over(rounds, 0)?.target(AtLeast(3.0)))
}

pub fn dispatch_keyed(rounds: Rounds) -> Result<Row> {
    Ok(dispatch_over(rounds, 10_000)?.target(AtLeast(2.0)))
}

/// The peers have no keys. With one consumer they keep every order anyway.
fn dispatch_over(rounds: Rounds, keys: u64) -> Result<Row> {
    let ours = || {
        let bench = backlog(BACKLOG, keys)?;
        rate(BACKLOG, bench.dispatch(bench.new_group(), || {}))
    };
    let [ours, yaque, sqlite, bare] = rounds.in_warm_memory().medians([
        &ours,
        &|| rate(BACKLOG, yaque::receive(BACKLOG, &BODY)),
        &|| rate(SQLITE_ROUND, sqlite::receive(SQLITE_ROUND, &BODY)),
        &|| rate(BACKLOG, bare::dispatch(BACKLOG, &BODY)),
    ])?;
    Ok(Row::against_peers(ours, [("yaque", yaque), ("SQLite", sqlite)]).beside(bare::NAME, bare))
}

pub fn sustained(rounds: Rounds) -> Result<Row> {
    const COUNT: u64 = (4 << 30) / KIB_BODY.len() as u64;
    let [ours, plain] = rounds
        .in_warm_memory()
        .medians([&|| rate(COUNT, unsynced(1)?.append_and_sync(COUNT, &KIB_BODY)), &|| {
            rate(COUNT, bare::write_and_sync(COUNT * KIB_BODY.len() as u64))
        }])?;
    Ok(Row::rate(ours, ("plain write and sync", plain)).target(AtLeast(0.8)))
}

pub fn many_queues(rounds: Rounds) -> Result<Row> {
    let [many, one] = rounds.in_warm_memory().medians([&|| stream(1000), &|| stream(1)])?;
    Ok(Row::rate(many, ("one queue", one)).target(AtLeast(0.3)))
}

pub fn send_100(rounds: Rounds) -> Result<Row> {
    let [send, direct, send_async] = rounds.in_warm_memory().medians([
        &|| rate(STREAM, unsynced(1)?.send(STREAM, &BODY)),
        &|| stream(1),
        &|| rate(STREAM, unsynced(1)?.send_async(STREAM, 1, &BODY)),
    ])?;
    Ok(Row::rate(send, ("append-100", direct)).beside("send_async", send_async))
}

pub fn slow_handlers(rounds: Rounds) -> Result<Row> {
    const CALL: Duration = Duration::from_millis(10);
    const WORKERS: usize = 64;
    const COUNT: u64 = 32_000;
    let [ours] = rounds.medians([&|| {
        let bench = backlog(COUNT, 1_000)?;
        rate(COUNT, bench.dispatch(bench.new_group().workers(WORKERS), || thread::sleep(CALL)))
    }])?;
    let limit = WORKERS as f64 / CALL.as_secs_f64();
    Ok(Row::rate(ours, ("every worker busy", limit)).target(AtLeast(0.9)))
}

pub fn rate(messages: u64, elapsed: Result<Duration>) -> Result<f64> {
    Ok(messages as f64 / elapsed?.as_secs_f64())
}

fn unsynced(queues: u32) -> Result<Bench> {
    Bench::new(queues, Durability::Interval)
}

fn backlog(messages: u64, keys: u64) -> Result<Bench> {
    let bench = unsynced(1)?;
    bench.fill(messages, keys, &BODY)?;
    Ok(bench)
}

fn stream(queues: u32) -> Result<f64> {
    rate(STREAM, unsynced(queues)?.append(STREAM, &BODY))
}
