//! Real file systems on loop devices, which run full and lose power.
//!
//! As root: `cargo test -p ferrylog-tests --test volumes -- --ignored`.
//! `FERRYLOG_POWER_CUTS` sets the number of cuts in each test. `FERRYLOG_SEED` repeats the moments
//! that a failed test chose for them, though not how the threads were scheduled.

#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, clippy::panic, reason = "a failure here is a failed test")]

/// Makes a test on each file system out of each function, which takes the `FileSystem`.
macro_rules! on_each_file_system {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            on_each_file_system!(@one $test, ext4, Ext4);
            on_each_file_system!(@one $test, xfs, Xfs);
            on_each_file_system!(@one $test, btrfs, Btrfs);
        }
    )+};
    (@one $test:ident, $name:ident, $kind:ident) => {
        #[test]
        #[ignore = "needs root and loop devices"]
        fn $name() {
            super::$test(crate::file_system::FileSystem::$kind);
        }
    };
}

mod backlog;
mod callers;
mod calls;
mod consumer;
mod cuts;
mod device;
mod drain;
mod file_system;
mod filler;
mod full_disk;
mod mappings;
mod mount;
mod network;
mod other_users;
mod power_cut;
mod readme;
mod replay;
mod self_filled;
mod sends;
mod served;
mod shared_blocks;
mod stream;
mod system;
mod transactions;
mod volume;
mod writeback;
