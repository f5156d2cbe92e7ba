//! Append, read and dispatch throughput.

#![allow(missing_docs, reason = "criterion's macros make public functions")]
#![allow(clippy::expect_used, reason = "criterion has no way to return an error")]

use std::fmt::Display;
use std::time::Duration;

use anyhow::Result;
use criterion::{Criterion, SamplingMode, Throughput, criterion_group, criterion_main};
use ferrylog::{Durability, Order, Subscription};
use ferrylog_bench::{BODY, Bench};

const MESSAGES: u64 = 1_000_000;

type Setting<'a> = &'a dyn Fn(Subscription) -> Subscription;

/// Measures `round`, which moves this many messages and times itself.
fn measure(
    criterion: &mut Criterion,
    group: &str,
    name: impl Display,
    messages: u64,
    round: impl Fn() -> Result<Duration>,
) {
    let mut group = criterion.benchmark_group(group);
    group
        .sampling_mode(SamplingMode::Flat)
        .sample_size(10)
        .throughput(Throughput::Elements(messages));
    group.warm_up_time(Duration::from_secs(1)).measurement_time(Duration::from_secs(3));
    group.bench_function(name.to_string(), |bencher| {
        bencher.iter_custom(|rounds| (0..rounds).map(|_| round().expect("the round failed")).sum());
    });
}

fn append(criterion: &mut Criterion) {
    let fresh = |queues: u32| Bench::new(queues, Durability::Interval);
    for bytes in [16, 100, 1 << 10, 16 << 10] {
        let (body, count) = (vec![7; bytes], (128 << 20) / (bytes as u64 + 32));
        measure(criterion, "append/bytes", bytes, count, || fresh(1)?.append(count, &body));
    }
    for size in [10, 100, 1000] {
        measure(criterion, "append/batch", size, MESSAGES, || {
            fresh(1)?.append_batches(MESSAGES / size as u64, size, &BODY)
        });
    }
    for threads in [2, 4, 16] {
        measure(criterion, "append/threads", threads, MESSAGES, || {
            fresh(1)?.append_together(threads, MESSAGES / threads, &BODY)
        });
    }
    for queues in [4, 16, 256] {
        measure(criterion, "append/queues", queues, MESSAGES, || {
            fresh(queues)?.append(MESSAGES, &BODY)
        });
    }
    for threads in [1, 4, 16, 64] {
        measure(criterion, "synced append/threads", threads, threads * 500, || {
            Bench::new(1, Durability::Sync)?.append_together(threads, 500, &BODY)
        });
    }
}

fn read(criterion: &mut Criterion) {
    for bytes in [100, 1 << 10] {
        let count = MESSAGES * 100 / bytes as u64;
        let bench = backlog(1, count, 0, &vec![7; bytes]);
        measure(criterion, "read/bytes", bytes, count, || bench.read());
    }
}

fn dispatch(criterion: &mut Criterion) {
    let mut case = |group: &str, name: &dyn Display, bench: Bench, set: Setting| {
        measure(criterion, group, name, bench.stored(), || {
            bench.dispatch(set(bench.new_group()), || {})
        });
    };
    for bytes in [100, 1 << 10, 16 << 10] {
        let bench = backlog(1, MESSAGES * 100 / bytes as u64, 0, &vec![7; bytes]);
        case("dispatch/bytes", &bytes, bench, &|group| group);
    }
    for keys in [4, 100, 10_000] {
        case("dispatch/keys", &keys, backlog(1, MESSAGES, keys, &BODY), &|group| group);
    }
    for queues in [4, 64] {
        case("dispatch/queues", &queues, backlog(queues, MESSAGES, 0, &BODY), &|group| group);
    }
    for workers in [1, 4, 64] {
        let bench = backlog(1, MESSAGES, 0, &BODY);
        case("dispatch/workers", &workers, bench, &|group| group.workers(workers));
    }
    for order in [Order::None, Order::Key, Order::Queue] {
        let bench = backlog(4, MESSAGES, 10_000, &BODY);
        case("dispatch/order", &format!("{order:?}"), bench, &|group| group.order(order));
    }
}

fn backlog(queues: u32, messages: u64, keys: u64, body: &[u8]) -> Bench {
    let bench = Bench::new(queues, Durability::Interval).expect("the store did not open");
    bench.fill(messages, keys, body).expect("the backlog was not stored");
    bench
}

criterion_group!(benches, append, read, dispatch);
criterion_main!(benches);
