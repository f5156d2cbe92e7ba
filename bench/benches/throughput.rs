//! Append, read and dispatch throughput.

#![allow(missing_docs, reason = "criterion's macros make public functions")]
#![allow(clippy::expect_used, reason = "criterion has no way to return an error")]

use std::time::Duration;

use anyhow::Result;
use criterion::{Criterion, SamplingMode, Throughput, criterion_group, criterion_main};
use ferrylog::Durability;
use ferrylog_bench::{BODY, Bench};

/// Measures `round`, which moves this many messages and times itself.
fn measure(
    criterion: &mut Criterion,
    group: &str,
    name: &str,
    messages: u64,
    round: impl Fn() -> Result<Duration>,
) {
    let mut group = criterion.benchmark_group(group);
    group
        .sampling_mode(SamplingMode::Flat)
        .sample_size(10)
        .throughput(Throughput::Elements(messages));
    group.warm_up_time(Duration::from_secs(1)).measurement_time(Duration::from_secs(5));
    group.bench_function(name, |bencher| {
        bencher.iter_custom(|rounds| (0..rounds).map(|_| round().expect("the round failed")).sum());
    });
}

fn append(criterion: &mut Criterion) {
    let fresh = |queues: u32| Bench::new(queues, Durability::Interval);
    measure(criterion, "append", "100 B", 2_000_000, || fresh(1)?.append(2_000_000, &BODY));
    measure(criterion, "append", "1 KiB", 250_000, || fresh(1)?.append(250_000, &[7; 1024]));
    measure(criterion, "append", "batches of 100", 2_000_000, || {
        fresh(1)?.append_batches(20_000, 100, &BODY)
    });
    measure(criterion, "append", "4 threads", 1_000_000, || {
        fresh(1)?.append_together(4, 250_000, &BODY)
    });

    let synced = || Bench::new(1, Durability::Sync);
    measure(criterion, "synced append", "1 thread", 2_000, || synced()?.append(2_000, &BODY));
    measure(criterion, "synced append", "16 threads", 8_000, || {
        synced()?.append_together(16, 500, &BODY)
    });
}

fn consume(criterion: &mut Criterion) {
    const MESSAGES: u64 = 1_000_000;
    for (name, keys) in [("no keys", 0), ("10,000 keys", 10_000), ("4 keys", 4)] {
        let bench = Bench::new(1, Durability::Interval).expect("the store did not open");
        bench.fill(MESSAGES, keys, &BODY).expect("the backlog was not stored");
        if keys == 0 {
            measure(criterion, "read", "100 B", MESSAGES, || bench.read());
        }
        measure(criterion, "dispatch", name, MESSAGES, || bench.dispatch());
    }
}

criterion_group!(benches, append, consume);
criterion_main!(benches);
