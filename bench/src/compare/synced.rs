//! The workloads in which every message is confirmed on the disk.

use std::time::Duration;

use anyhow::Result;
use ferrylog::Durability;
use ferrylog_bench::rounds::Rounds;
use ferrylog_bench::{BODY, Bench};

use crate::peers::raft_engine::{self, Work};
use crate::peers::{okaywal, sqlite};
use crate::report::{Row, Target::AtLeast};
use crate::throughput::rate;
use crate::{bare, kernel};

const RAFT_ENGINE: &str = "raft-engine";
const MANY_QUEUES: usize = 1_000;
const THREADS: u64 = 16;
/// The messages of a transaction, or the futures that are under way.
const TOGETHER: usize = 256;
/// Untimed, and the same for every side, so that a round starts well into its files.
pub const LEAD_IN: u64 = 2_000;
/// The bodies of so many messages fill a generation of the journal, so a round of ferrylog's that
/// has them includes a checkpoint.
pub const GENERATION: u64 = (32 << 20) / BODY.len() as u64;
/// The round of a peer that makes no checkpoint, where a sync confirms only a message or a few.
pub const SHORT_ROUND: u64 = 8_000;

pub fn sync_1(rounds: Rounds) -> Result<Row> {
    let alone = Work { queues: 1, threads: 1, writes: SHORT_ROUND, size: 1 };
    let [ours, okaywal, raft_engine, sqlite, bare] = rounds.medians([
        &|| from_threads(1, 1),
        &|| rate(SHORT_ROUND, okaywal::append(LEAD_IN, 1, SHORT_ROUND, &BODY)),
        &|| in_raft_engine(alone),
        &|| rate(SHORT_ROUND, sqlite::append_synced(LEAD_IN, 1, SHORT_ROUND, &BODY)),
        &|| rate(SHORT_ROUND, bare::append_direct(SHORT_ROUND, &BODY)),
    ])?;
    let peers = [("okaywal", okaywal), (RAFT_ENGINE, raft_engine), ("SQLite", sqlite)];
    Ok(Row::against_peers(ours, peers).target_beside_bare_loop(0.95, bare))
}

pub fn sync_16(rounds: Rounds) -> Result<Row> {
    let each = SHORT_ROUND / THREADS;
    let [ours, okaywal, sqlite] = rounds.medians([
        &|| from_threads(1, THREADS),
        &|| rate(8 * SHORT_ROUND, okaywal::append(LEAD_IN, THREADS, 8 * each, &BODY)),
        &|| rate(SHORT_ROUND, sqlite::append_synced(LEAD_IN, THREADS, each, &BODY)),
    ])?;
    Ok(Row::against_peers(ours, [("okaywal", okaywal), ("SQLite", sqlite)]).target(AtLeast(1.3)))
}

pub fn sync_16_many(rounds: Rounds) -> Result<Row> {
    let writes = GENERATION.div_ceil(THREADS);
    let work = Work { queues: MANY_QUEUES, threads: THREADS, writes, size: 1 };
    let [ours, raft_engine, bare] = rounds.medians([
        &|| from_threads(MANY_QUEUES, THREADS),
        &|| in_raft_engine(work),
        &|| rate(work.messages(), bare::journal(work, &BODY)),
    ])?;
    Ok(Row::against_peers(ours, [(RAFT_ENGINE, raft_engine)]).target_beside_bare_loop(1.3, bare))
}

pub fn sync_batch_many(rounds: Rounds) -> Result<Row> {
    let commit = |bench: &Bench, work: Work| bench.commit(work.writes, TOGETHER as u64, &BODY);
    Ok(together(rounds, MANY_QUEUES, commit)?.target(AtLeast(1.3)))
}

pub fn sync_256(rounds: Rounds) -> Result<Row> {
    futures(rounds, 1)
}

pub fn sync_256_many(rounds: Rounds) -> Result<Row> {
    futures(rounds, MANY_QUEUES)
}

/// The peer has the easier job, since it is given the messages as one batch.
fn futures(rounds: Rounds, queues: usize) -> Result<Row> {
    let send = |bench: &Bench, work: Work| bench.send_async(work.messages(), TOGETHER, &BODY);
    Ok(together(rounds, queues, send)?.target(AtLeast(0.8)))
}

fn together(
    rounds: Rounds,
    queues: usize,
    send: fn(&Bench, Work) -> Result<Duration>,
) -> Result<Row> {
    let work =
        Work { queues, threads: 1, writes: 4 * GENERATION / TOGETHER as u64, size: TOGETHER };
    let ferrylog = || {
        let bench = synced(queues)?;
        // This grows both files of the journal, as the others' are filled beforehand.
        send(&bench, Work { writes: work.writes / 2, ..work })?;
        kernel::sync_all()?;
        send(&bench, work)
    };
    let [ours, raft_engine, bare] = rounds.in_warm_memory().medians([
        &|| rate(work.messages(), ferrylog()),
        &|| in_raft_engine(work),
        &|| rate(work.messages(), bare::journal(work, &BODY)),
    ])?;
    Ok(Row::against_peers(ours, [(RAFT_ENGINE, raft_engine)]).beside(bare::NAME, bare))
}

fn synced(queues: usize) -> Result<Bench> {
    let bench = Bench::new(queues.try_into()?, Durability::Sync)?;
    bench.append(LEAD_IN, &BODY)?;
    kernel::sync_all()?;
    Ok(bench)
}

fn from_threads(queues: usize, threads: u64) -> Result<f64> {
    let each = GENERATION.div_ceil(threads);
    rate(threads * each, synced(queues)?.append_together(threads, each, &BODY))
}

fn in_raft_engine(work: Work) -> Result<f64> {
    rate(work.messages(), raft_engine::append(LEAD_IN, work, &BODY))
}
