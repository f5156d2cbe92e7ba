//! What is compared with what.

use std::time::Duration;

use anyhow::Result;
use ferrylog::{Durability, TopicOptions};
use ferrylog_bench::{BODY, Bench};

use crate::{device, peers};

/// 512 MiB of bodies: long enough to meet the flusher and several rolls.
const STREAM: u64 = (512 << 20) / BODY.len() as u64;
const BACKLOG: u64 = 2_000_000;
const SYNCED_LEAD_IN: u64 = 2_000;
const SYNCED: u64 = 8_000;

/// One round of one side, giving a figure in the workload's unit.
pub type Round = fn() -> Result<f64>;

pub struct Workload {
    pub name: &'static str,
    pub unit: Unit,
    pub ours: Round,
    pub baselines: &'static [(&'static str, Round)],
}

#[derive(Clone, Copy)]
pub enum Unit {
    MessagesPerSecond,
    BytesPerMessage,
}

const YAQUE_RECEIVE: (&str, Round) =
    ("yaque", || rate(BACKLOG, peers::yaque_receive(BACKLOG, &BODY)));

pub const WORKLOADS: &[Workload] = &[
    Workload {
        name: "append-100",
        unit: Unit::MessagesPerSecond,
        ours: || stream(1),
        baselines: &[
            ("yaque", || rate(STREAM, peers::yaque_append(STREAM, &BODY))),
            ("commitlog", || rate(STREAM, peers::commitlog_append(STREAM, &BODY))),
        ],
    },
    Workload {
        name: "send-100",
        unit: Unit::MessagesPerSecond,
        ours: || rate(STREAM, Bench::new(1, Durability::Interval)?.send(STREAM, &BODY)),
        baselines: &[("append-100", || stream(1))],
    },
    Workload {
        name: "send-async",
        unit: Unit::MessagesPerSecond,
        ours: || rate(STREAM, Bench::new(1, Durability::Interval)?.send_async(STREAM, 1, &BODY)),
        baselines: &[("append-100", || stream(1))],
    },
    Workload {
        name: "dispatch",
        unit: Unit::MessagesPerSecond,
        ours: || dispatch(0),
        baselines: &[YAQUE_RECEIVE],
    },
    Workload {
        name: "dispatch-keyed",
        unit: Unit::MessagesPerSecond,
        ours: || dispatch(10_000),
        baselines: &[YAQUE_RECEIVE],
    },
    Workload {
        name: "sync-1",
        unit: Unit::MessagesPerSecond,
        ours: || synced(1, 1),
        baselines: &[("okaywal", || okaywal(1))],
    },
    Workload {
        name: "sync-16",
        unit: Unit::MessagesPerSecond,
        ours: || synced(1, 16),
        baselines: &[("okaywal", || okaywal(16))],
    },
    Workload {
        name: "sync-async-1",
        unit: Unit::MessagesPerSecond,
        ours: || synced_async(SYNCED, 1),
        baselines: &[("sync-1", || synced(1, 1))],
    },
    Workload {
        name: "sync-async-256",
        unit: Unit::MessagesPerSecond,
        ours: || synced_async(SYNCED * 32, 256),
        baselines: &[("sync-1", || synced(1, 1))],
    },
    Workload {
        name: "many-queues",
        unit: Unit::MessagesPerSecond,
        ours: || stream(1000),
        baselines: &[("one queue", || stream(1))],
    },
    Workload {
        name: "many-queues-synced",
        unit: Unit::MessagesPerSecond,
        ours: || synced(1000, 1),
        baselines: &[("one queue", || synced(1, 1)), ("16 queues", || synced(16, 1))],
    },
    Workload {
        name: "small-writes",
        unit: Unit::BytesPerMessage,
        ours: small_writes,
        baselines: &[],
    },
];

fn rate(messages: u64, elapsed: Result<Duration>) -> Result<f64> {
    Ok(messages as f64 / elapsed?.as_secs_f64())
}

fn stream(queues: u32) -> Result<f64> {
    rate(STREAM, Bench::new(queues, Durability::Interval)?.append(STREAM, &BODY))
}

fn dispatch(keys: u64) -> Result<f64> {
    let bench = Bench::new(1, Durability::Interval)?;
    bench.fill(BACKLOG, keys, &BODY)?;
    rate(BACKLOG, bench.dispatch())
}

fn synced(queues: u32, threads: u64) -> Result<f64> {
    let bench = Bench::new(queues, Durability::Sync)?;
    bench.append(SYNCED_LEAD_IN, &BODY)?;
    rate(SYNCED, bench.append_together(threads, SYNCED / threads, &BODY))
}

fn synced_async(messages: u64, in_flight: usize) -> Result<f64> {
    let bench = Bench::new(1, Durability::Sync)?;
    bench.append(SYNCED_LEAD_IN, &BODY)?;
    rate(messages, bench.send_async(messages, in_flight, &BODY))
}

fn okaywal(threads: u64) -> Result<f64> {
    rate(SYNCED, peers::okaywal_append(SYNCED_LEAD_IN, threads, SYNCED / threads, &BODY))
}

/// One synced message at a time, into the huge pages that streaming 40 MiB leaves behind.
fn small_writes() -> Result<f64> {
    const MESSAGES: u64 = 1_000;
    let bench = Bench::new(1, Durability::Interval)?;
    bench.fill((40 << 20) / BODY.len() as u64, 0, &BODY)?;
    bench
        .store
        .ensure_topic(bench.topic.name(), TopicOptions::new().durability(Durability::Sync))?;
    let bytes = device::bytes_written(|| bench.append(MESSAGES, &BODY).map(drop))?;
    Ok(bytes as f64 / MESSAGES as f64)
}
