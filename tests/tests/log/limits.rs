//! A store in a process that has resource limits.

#![cfg(target_os = "linux")]

use std::fs;
use std::io::ErrorKind;

use ferrylog::{Durability, Error, Message, Offset, StoreOptions, TopicOptions};
use ferrylog_storage::seams::checkpoint;
use ferrylog_tests::child::has_passed_alone;
use ferrylog_tests::{Fixture, unsynced};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

const MIB: usize = 1 << 20;

/// Runs the calling test again in a process of its own, and only there calls `test`.
fn alone(stack_bytes: usize, test: impl FnOnce()) {
    let stack_bytes = stack_bytes.to_string();
    // Each arena of glibc's allocator takes 64 MiB of addresses, as its thread first needs it.
    if !has_passed_alone(&[("RUST_MIN_STACK", &stack_bytes), ("MALLOC_ARENA_MAX", "1")]) {
        test();
    }
}

fn leave_addresses_for(bytes: usize) {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let size = status.lines().find_map(|line| line.strip_prefix("VmSize:")).unwrap();
    let used = size.trim_end_matches("kB").trim().parse::<u64>().unwrap() << 10;
    limit(Resource::As, used + bytes as u64);
}

fn limit(resource: Resource, to: u64) {
    setrlimit(resource, Rlimit { current: Some(to), ..getrlimit(resource) }).unwrap();
}

#[test]
fn a_limit_on_address_space_fails_no_call_and_leaves_the_program_its_heap() {
    alone(2 * MIB, || {
        let options = TopicOptions::new().durability(Durability::Interval);
        let mut fixture = Fixture::with(StoreOptions::new(), options.queues(8));
        let body = vec![7; MIB];
        leave_addresses_for(96 * MIB);
        for _ in 0..2 {
            for queue in fixture.topic.queues() {
                (0..10).for_each(|_| _ = queue.append(Message::new(&body)).unwrap());
                let mut reader = queue.reader(Offset(0));
                while let Some(record) = reader.read().unwrap() {
                    assert!(record.body() == body);
                }
                Vec::<u8>::new().try_reserve(40 * MIB).unwrap();
            }
            fixture = fixture.reopen();
        }
    });
}

#[test]
fn a_limit_on_file_size_is_an_error_and_not_a_signal() {
    alone(2 * MIB, || {
        limit(Resource::Fsize, 4 * MIB as u64);
        let fixture = Fixture::with(StoreOptions::new(), TopicOptions::new());
        let body = vec![7; MIB];
        let refusal = (0..5).find_map(|_| fixture.queue().append(Message::new(&body)).err());
        let Some(Error::Io { cause, .. }) = &refusal else { panic!("{refusal:?}") };
        assert_eq!(cause.kind(), ErrorKind::FileTooLarge);
        fixture.store.close().unwrap();
    });
}

#[test]
fn threads_that_help_to_sync_leave_the_program_its_heap() {
    // A large stack stands in for an arena. The store has four threads of its own.
    alone(32 * MIB, || {
        leave_addresses_for(4 * 32 * MIB + 64 * MIB);
        let fixture = Fixture::still(unsynced().queues(32));
        for queue in fixture.topic.queues() {
            queue.append(Message::new("m")).unwrap();
        }
        fixture.store.flush().unwrap();
        checkpoint(&fixture.store).unwrap();
        Vec::<u8>::new().try_reserve(48 * MIB).unwrap();
    });
}
